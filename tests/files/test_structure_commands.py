import csv
import io
import subprocess
import sys
import time
import tracemalloc

import ase.io
import numpy as np
import pytest
import texts
from samples import (
    NAPHTHALENE,
    THIOPHENE,
    crystal,
    from_smiles,
    held_memory,
    moved,
    polythiophene,
    rattled,
    steady_growth,
    wrapped,
)

from ase_orbml import CouplingCalculator, HamiltonianBuilder
from ase_orbml.cli.main import main
from ase_orbml.hamiltonian import trajectory
from ase_orbml.hamiltonian.storage import HamiltonianFile
from ase_orbml.structure.frames import read_frames


def orbml(*words):
    return main([str(word) for word in words])


def matrices(path):
    with HamiltonianFile(path) as file:
        return np.array([h.bloch([0.1, 0.2, 0.3]) for h in file])


@pytest.fixture(scope="module")
def md(tmp_path_factory):
    """A trajectory, and one builder's matrices. Benzene's two orbitals turn into each other as it vibrates,
    so that the tracked signs soon differ from a fresh builder's."""
    rng, clean = np.random.default_rng(3), crystal(NAPHTHALENE, "c1ccccc1")
    modes = rng.normal(0, 0.03, (2, len(clean), 3))
    frames = [
        wrapped(moved(clean, np.cos(t) * modes[0] + np.sin(t) * modes[1] + t)) for t in 0.3 * np.arange(40)
    ]
    path = tmp_path_factory.mktemp("md") / "md.extxyz"
    ase.io.write(path, frames)
    builder = HamiltonianBuilder(frames[0])
    expected = np.array([builder.build(frame).bloch([0.1, 0.2, 0.3]) for frame in frames])
    fresh = [(builder.reset(), builder.build(frame).bloch([0.1, 0.2, 0.3]))[1] for frame in frames]
    assert abs(fresh - expected).max() > 0.01
    return path, pytest.approx(expected, abs=5e-5)


def test_the_file_holds_what_one_builder_gives(md, tmp_path):
    assert orbml("hamiltonian", md[0], "-o", tmp_path / "h.h5") == 0
    assert matrices(tmp_path / "h.h5") == md[1]


def test_every_format_gives_the_same_hamiltonian(tmp_path):
    frame = wrapped(crystal())
    expected = HamiltonianBuilder(frame).build(frame).to_dense()
    for name, text in texts.all_formats(frame).items():
        (tmp_path / name).write_text(text)
        assert (
            orbml("hamiltonian", tmp_path / name, "--elements", "C,H", "-o", tmp_path / "h.h5", "--overwrite")
            == 0
        )
        with HamiltonianFile(tmp_path / "h.h5") as file:
            # PDB keeps three decimals.
            assert file[0].to_dense() == pytest.approx(expected, abs=5e-3 if "pdb" in name else 5e-4)


def test_nothing_is_overwritten_unless_told(md, tmp_path, capsys):
    out, bad = tmp_path / "h.h5", tmp_path / "bad.xyz"
    out.write_text("precious")
    from_smiles(NAPHTHALENE)[:10].write(bad)
    for words, message in [
        ([md[0], "-o", out], "exists"),
        ([md[0], "-o", out, "--resume"], "not a Hamiltonian file"),
        ([bad, "-o", out, "--overwrite"], "hydrogens are missing"),
        ([bad, "-o", bad, "--overwrite"], "also an input"),
    ]:
        assert orbml("hamiltonian", *words) == 1
        assert message in capsys.readouterr().err
    assert out.read_text() == "precious" and len(list(tmp_path.iterdir())) == 2


def test_a_truncated_trajectory_is_resumed_once_it_is_whole(md, tmp_path, capsys):
    out, cut = tmp_path / "h.h5", tmp_path / "cut.extxyz"
    for share in (0.29, 0.51, 0.77):
        cut.write_text(md[0].read_text()[: int(share * md[0].stat().st_size)])
        assert orbml("hamiltonian", cut, "-o", out, "--resume") == 1
        assert "truncated" in capsys.readouterr().err and len(matrices(out)) == int(40 * share)
    for words, message in [
        (["--carrier", "electron"], "carrier='hole'"),
        (["--frames", "1:"], "first frame"),
        (["--frames", "::2"], "its frame 1"),
        (["--frames", ":5"], "has 30 frames"),
    ]:
        assert orbml("hamiltonian", md[0], "-o", out, "--resume", *words) == 1
        assert message in capsys.readouterr().err
    for _ in range(2):
        assert orbml("hamiltonian", md[0], "-o", out, "--resume") == 0
        assert matrices(out) == md[1]


def test_a_killed_run_resumes(md, tmp_path):
    out, long = tmp_path / "h.h5", tmp_path / "long.extxyz"
    long.write_text(md[0].read_text() * 100)
    command = [sys.executable, "-m", "ase_orbml.cli", "hamiltonian", long, "-o", out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (out.exists() and out.stat().st_size > 400_000):
            time.sleep(0.01)
        process.kill()
    count = len(matrices(out))
    assert 0 < count < 4000
    for path, words in ((out, ["--resume"]), (tmp_path / "whole.h5", [])):
        assert orbml("hamiltonian", long, "--frames", f":{count + 5}", "-o", path, *words) == 0
    assert matrices(out) == pytest.approx(matrices(tmp_path / "whole.h5"), abs=5e-5)


def test_a_dask_cluster_gives_the_serial_output(md, tmp_path, monkeypatch, capsys):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(trajectory, "CHUNK_FRAMES", 4)
    out, cut = tmp_path / "h.h5", tmp_path / "cut.extxyz"
    cut.write_text(md[0].read_text()[: int(0.56 * md[0].stat().st_size)])
    options = {
        "n_workers": 1,
        "threads_per_worker": 2,
        "dashboard_address": "127.0.0.1:0",
        "host": "127.0.0.1",
    }
    with distributed.LocalCluster(**options) as cluster:
        assert orbml("hamiltonian", cut, "-o", out, "--cluster", cluster.scheduler_address) == 1
        assert "truncated" in capsys.readouterr().err and len(matrices(out)) == 22
        assert orbml("hamiltonian", md[0], "-o", out, "--cluster", cluster.scheduler_address, "--resume") == 0
    assert matrices(out) == md[1]


def test_memory_does_not_grow_with_the_frames(md, tmp_path):
    long, held = tmp_path / "long.extxyz", []
    long.write_text(md[0].read_text() * 3)

    def watched():
        for k, frame in enumerate(read_frames(long)):
            if k % 20 == 19:
                held.append(held_memory())
            yield frame

    tracemalloc.start()
    try:
        trajectory.write_hamiltonians(watched(), tmp_path / "h.h5", HamiltonianBuilder)
    finally:
        tracemalloc.stop()
    # The positions alone of 20 frames take 14 kB.
    assert steady_growth(held) < 4000


def test_electrostatic_shifts_are_stored_apart(md, tmp_path):
    for name, words in (("plain.h5", []), ("shifted.h5", ["--electrostatics"])):
        assert orbml("hamiltonian", md[0], "--frames", ":2", "-o", tmp_path / name, *words) == 0
    with HamiltonianFile(tmp_path / "plain.h5") as plain, HamiltonianFile(tmp_path / "shifted.h5") as shifted:
        shift = shifted.electrostatic_shift(1)
        assert abs(shift).min() > 1e-3
        assert shifted[1].site_energies - shift == pytest.approx(plain[1].site_energies, abs=5e-5)


def test_polymer_options(tmp_path, capsys):
    chain, sites = tmp_path / "chain.extxyz", tmp_path / "sites.txt"
    polythiophene(4, endless=True).write(chain)
    sites.write_bytes("\ufeff0,1,2,3,4\r\n\r\n14 15 16 17 18\r\n".encode())
    for words, formulas in [
        (["--cut", THIOPHENE, "--bonded", "omit"], ["C4H4S"] * 4),
        (["--cut-atoms", sites], ["C4H4S"] * 2),
        (["--cut", THIOPHENE, "--select", "0"], ["C4H4S"]),
    ]:
        assert orbml("hamiltonian", chain, "-o", tmp_path / "h.h5", "--overwrite", *words) == 0
        with HamiltonianFile(tmp_path / "h.h5") as file:
            assert file.formulas == formulas


def test_couple(tmp_path, monkeypatch, capsys, rng):
    monkeypatch.chdir(tmp_path)
    a = rattled(from_smiles(NAPHTHALENE), rng)
    others = [moved(from_smiles(NAPHTHALENE), [1, 0, z]) for z in (3.5, 4, 4.5)]
    expected = CouplingCalculator().get_couplings([(a, b) for b in others])
    for name, frames in (
        ("=a.xyz", a),
        ("b.xyz", others),
        ("ab.xyz", [a + b for b in others]),
        ("two.xyz", [a, a]),
    ):
        ase.io.write(name, frames)
    assert orbml("couple", "=a.xyz", "b.xyz") == 0 and orbml("couple", "ab.xyz", "-o", "v.csv") == 0
    printed = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert printed[0]["a"] == "'=a.xyz"
    for rows in (printed, csv.DictReader((tmp_path / "v.csv").read_text().splitlines())):
        assert [float(row["coupling_eV"]) for row in rows] == pytest.approx(expected, abs=2e-5)
    for words, message in [
        (["two.xyz", "b.xyz"], "two.xyz has 2 frames"),
        (["ab.xyz", "-o", "v.csv"], "exists"),
    ]:
        assert orbml("couple", *words) == 1
        assert message in capsys.readouterr().err
