import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from matplotlib import pyplot
from nbclient import NotebookClient

from ase_orbml.md import naphthalene_crystal

EXAMPLES = Path(__file__).parents[2] / "examples"
FIGURES = {
    "screen_acceptors": 1,
    "dimer_couplings": 2,
    "crystal_mobility": 6,
    "film_mobility": 1,
    "polaron": 1,
}
# The stored film takes minutes.
QUICK_FILM = """
from ase_orbml.md import thermal
from ase_orbml.transport.mobility.film import bulk
thermal.WARMING_FRAMES, thermal.FILM_FRAMES, bulk.MOLECULES, bulk.FEWER_MOLECULES = 8, 6, 2000, 500
smiles, options = "c1ccc2ccccc2c1", {"count": 48, "cooling_time": 1.5}
"""


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def test_the_main_example_saves_its_plot_and_keeps_an_old_one(tmp_path):
    command = [sys.executable, EXAMPLES / "md_hamiltonian.py", "--steps", "160"]
    first, second = (subprocess.run(command, cwd=tmp_path, capture_output=True, text=True) for _ in range(2))
    assert first.returncode == 0, first.stderr
    assert "72 sites" in first.stdout and first.stdout.count("meV") == 6
    assert (tmp_path / "couplings.png").read_bytes().startswith(b"\x89PNG")
    assert second.returncode and "--overwrite" in second.stderr


def test_the_gpu_example_runs_on_any_machine(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["md_on_gpu.py", "--steps", "3", "--repeat", "3", "4", "3"])
    runpy.run_path(EXAMPLES / "md_on_gpu.py", run_name="__main__")
    printed = capsys.readouterr().out
    disorder, couplings = map(float, re.findall(r"(\d+) meV", printed))
    assert "72 sites" in printed and 20 < disorder < 200 and 20 < couplings < 200


@pytest.mark.parametrize(("name", "figures"), FIGURES.items())
def test_notebooks_run_and_draw(name, figures, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = re.sub(r"smiles = .*\noptions = {}", QUICK_FILM, cell.source)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert count_figures(notebook) == figures
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", FIGURES)
def test_notebooks_are_stored_with_small_and_clean_outputs(name):
    path = EXAMPLES / f"{name}.ipynb"
    notebook = nbformat.read(path, as_version=4)
    assert count_figures(notebook) == FIGURES[name]
    assert path.stat().st_size < 500_000
    for output in outputs(notebook):
        assert output.get("name") != "stderr"
        assert not re.search(r"(^|[\s'])/\w+/", output.get("text", output.get("data", {}).get("text/plain")))


def test_the_crystal_notebook_reads_a_users_crystal_and_leaves_it_alone(tmp_path):
    path = tmp_path / "own.cif"
    naphthalene_crystal().repeat((1, 2, 1)).write(path)
    before = path.read_bytes()
    cell = nbformat.read(EXAMPLES / "crystal_mobility.ipynb", as_version=4).cells[1].source
    names = {}
    exec(cell.replace("path = None", f"path = {str(path)!r}"), names)
    assert len(names["h"].site_energies) == 4
    assert path.read_bytes() == before


@pytest.mark.parametrize("page", ["guide", "dynamics", "mobility", "analysis", "co-crystals", "ranking"])
def test_the_manuals_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(
        r"```python\n(.*?)```", (EXAMPLES.parent / f"docs/{page}.md").read_text("utf-8"), re.S
    )
    assert snippets
    exec("\n".join(snippets), {})
    pyplot.close("all")
