"""One run at a time writes an output, and what it has finished stays until that is written."""

import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from other_runs import claimed_elsewhere

from ase_orbml import HamiltonianBuilder
from ase_orbml.cli import mobility, polaron
from ase_orbml.cli.main import main
from ase_orbml.hamiltonian.storage import HamiltonianFile
from ase_orbml.hamiltonian.trajectory import write_hamiltonians
from ase_orbml.md import naphthalene_crystal
from ase_orbml.output import run_scope
from ase_orbml.progress import Progress
from ase_orbml.transport.polaron import ensemble


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    naphthalene_crystal().write("crystal.extxyz")
    Path("in.smi").write_text("CO\n")


def names():
    return sorted(path.name for path in Path().iterdir())


def test_a_second_run_on_an_output_is_refused_until_the_first_has_died(capsys):
    commands = [f"{name} crystal.extxyz" for name in ("hamiltonian", "polaron", "mobility", "sample -n 1")]
    commands += ["screen in.smi", "label crystal.extxyz"]
    with claimed_elsewhere("out") as other:
        for command in commands:
            assert main([*command.split(), "-o", "out", "--overwrite"]) == 1
            assert "another run is writing out" in capsys.readouterr().err, command
        other.kill()
    assert main(["hamiltonian", "crystal.extxyz", "-o", "out"]) == 0
    assert names() == ["crystal.extxyz", "in.smi", "out"]


def test_a_call_claims_its_file_before_its_first_frame():
    def frames():
        with ThreadPoolExecutor(1) as other:
            second = other.submit(write_hamiltonians, [naphthalene_crystal()], "h.h5", HamiltonianBuilder)
        assert "another run is writing" in str(second.exception())
        yield from [naphthalene_crystal()] * 2

    write_hamiltonians(frames(), "h.h5", HamiltonianBuilder)
    with HamiltonianFile("h.h5") as file:
        assert len(file) == 2


def test_a_polarons_trajectories_outlive_a_result_that_cannot_be_written(monkeypatch):
    started = []

    def walk(plan, tasks, report):
        (task,) = tasks
        started.append(task)
        steps = np.random.default_rng(task[1]).normal(size=(20, 3))
        still = {"time": 10.0 * np.arange(20), "extent": np.zeros((20, 3)), "ipr": np.ones(20)}
        return {task: {**still, "displacement": steps.cumsum(0)}}

    def full(path):
        raise OSError("no room")

    monkeypatch.setattr(ensemble, "run_trajectories", walk)
    monkeypatch.setattr(ensemble, "expected_seconds", lambda *_: 1.0)
    command = ["polaron", "crystal.extxyz", "--trajectories", "2", "--workers", "1", "--no-electrostatics"]
    with monkeypatch.context() as patch:
        patch.setattr(polaron, "replacing", full)
        assert main(command) == 1
    assert len(list(Path("polaron.json.progress").iterdir())) == 2
    assert main([*command, "--scale", "0.5", "-o", "other.json"]) == 0 and len(started) == 4
    assert main(command) == 0 and len(started) == 4
    assert names() == ["crystal.extxyz", "in.smi", "other.json", "polaron.json"]
    assert json.loads(Path("other.json").read_text())["options"]["scale"] == 0.5


def test_one_job_neither_reads_nor_deletes_the_pieces_of_another():
    Progress("shared", "first").write("piece", {"value": 1})
    with run_scope():
        second = Progress("shared", "second")
        assert "piece" not in second
        second.write("piece", {"value": 2})
    assert Progress("shared", "first").read("piece") == {"value": 1}
    assert "piece" not in second


def test_a_terminal_without_greek_letters_loses_nothing(monkeypatch):
    log = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", log)
    assert main(["mobility", "crystal.extxyz", "--static", "-o", "x.json"]) == 0
    assert "Marcus hopping" in json.loads(Path("x.json").read_text())["tensors"]
    assert b"dielectric constant" in log.buffer.getvalue()
    with pytest.raises(SystemExit, match="0"):
        main(["mobility", "--help"])


def test_the_file_is_written_before_anything_is_printed(monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(mobility, "print", closed, raising=False)
    assert main(["mobility", "crystal.extxyz", "--static", "--no-electrostatics", "-o", "x.json"]) == 1
    assert json.loads(Path("x.json").read_text())["options"]["electrostatics"] is False
