import json
from pathlib import Path

import numpy as np
import pytest
from ase.io import write
from samples import rattled

from ase_orbml import HamiltonianBuilder
from ase_orbml.cli.main import main
from ase_orbml.md import naphthalene_crystal
from ase_orbml.transport import marcus_mobility

OLD = str(Path(__file__).parents[1] / "stored/format1/hamiltonians.h5")
BOTH = ["--reorganization-energy", "0.185", "--fluctuation-time", "10"]


@pytest.fixture
def folder(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    naphthalene_crystal().write("crystal.cif")
    write("md.extxyz", [rattled(naphthalene_crystal().repeat((3, 5, 3)), rng) for _ in range(3)])
    return tmp_path


def tensors(folder, *words):
    assert main(["mobility", *words, "-o", "out.json", "--overwrite"]) == 0
    return np.array(list(json.loads((folder / "out.json").read_text())["tensors"].values()))


def test_a_cif_gives_the_librarys_tensor_and_a_plot(folder, capsys):
    (found,) = tensors(
        folder, "crystal.cif", "--reorganization-energy", "0.185", "--static", "--plot", "ab.png"
    )
    supercell = naphthalene_crystal().repeat((2, 1, 2))
    expected = marcus_mobility(HamiltonianBuilder(supercell).build(supercell), reorganization_energy=0.185)
    assert found == pytest.approx(expected.tensor, abs=2e-3)
    assert found[1, 1] > found[0, 0] > 0.01
    assert "Hole mobility by Marcus hopping, 300 K" in capsys.readouterr().out
    assert (folder / "ab.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("options", [[], ["--vibrations", "--no-electrostatics", "--frames", "1:"]])
def test_a_hamiltonian_file_gives_what_its_trajectory_gives(folder, options):
    assert main(["hamiltonian", "md.extxyz", "-o", "h.h5", *["--electrostatics"] * bool(options)]) == 0
    for theory in ("marcus", "localization"):
        direct = tensors(folder, "md.extxyz", *BOTH, "--theory", theory, *options)
        assert direct.shape == (1, 3, 3) and direct.max() > 0.1
        assert tensors(folder, "h.h5", *BOTH, "--theory", theory, *options) == pytest.approx(direct, abs=1e-3)


def test_a_theory_that_is_asked_for_is_the_recommended_one(folder):
    tensors(folder, "md.extxyz", "--theory", "jortner", "--fields", "1e5", "--report", "page.html")
    found = json.loads((folder / "out.json").read_text())
    assert list(found["tensors"]) == [found["recommended"]] == ["Marcus-Levich-Jortner hopping"]
    assert found["frames"] == 3 and found["scan"]["field (V/cm)"] == [1e5]
    assert "Levich" in (folder / "page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["crystal.cif", "--theory", "localization", "--static"], "cell is too small"),
        (["crystal.cif", "--reorganization-energy", "185"], "between 0.001 and 5 eV"),
        (["crystal.cif", *BOTH, "-o", "md.extxyz"], "--overwrite"),
        (["crystal.cif", *BOTH, "--offsets", "C6H6=0.1"], "the sites are C10H8"),
        (["h.h5", *BOTH, "--carrier", "electron"], "--carrier cannot change"),
        ([OLD], "no atoms to find λ from"),
    ],
)
def test_mistakes_get_a_message(folder, capsys, words, message):
    main(["hamiltonian", "crystal.cif", "-o", "h.h5"])
    assert main(["mobility", *words]) == 1
    assert message in capsys.readouterr().err
