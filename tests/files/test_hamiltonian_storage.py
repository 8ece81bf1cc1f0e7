import errno
from dataclasses import fields

import h5py
import numpy as np
import pytest
from other_runs import claimed_elsewhere

from ase_orbml import HamiltonianOptions
from ase_orbml.hamiltonian import storage
from ase_orbml.hamiltonian.journal import JournaledFile
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.hamiltonian.storage import HamiltonianFile, HamiltonianWriter, Layout, Record
from ase_orbml.md import naphthalene


def record(k):
    """Made-up numbers, with no pairs at all in every fifth frame."""
    rng, count = np.random.default_rng(k), 7 * (k % 5)
    centers, cell = rng.normal(size=(4, 3)), rng.normal(size=(3, 3))
    pairs, shifts = rng.integers(4, size=(count, 2)), rng.integers(-2, 3, size=(count, 3))
    vectors = centers[pairs[:, 1]] + shifts @ cell - centers[pairs[:, 0]]
    energies, couplings, pbc = rng.normal(size=4), rng.normal(size=count), np.ones(3, bool)
    h = Hamiltonian(energies, centers, np.arange(4), pairs, shifts, vectors, couplings, cell, pbc, "hole")
    return Record(h, rng.normal(size=(4, 6)), k, 0.5 * k, None, rng.normal(size=(18, 3)))


def assert_holds(path, count):
    with HamiltonianFile(path) as file:
        assert file.times.tolist() == [0.5 * k for k in range(count)]
        for k, h in enumerate(file):
            for field in fields(Hamiltonian):
                assert np.array_equal(getattr(h, field.name), getattr(record(k).hamiltonian, field.name))


def write(path, count):
    with HamiltonianWriter.create(
        path, record(0), Layout(naphthalene(), ["C10H8"] * 4, HamiltonianOptions(), {}, {"cutoff": 5})
    ) as writer:
        for k in range(1, count):
            writer.append(record(k))


def test_round_trip_and_plain_hdf5(tmp_path):
    write(tmp_path / "h.h5", 7)
    assert_holds(tmp_path / "h.h5", 7)
    with HamiltonianFile(tmp_path / "h.h5") as file:
        assert (file.formulas, file.settings, file.electrostatics) == (["C10H8"] * 4, {"cutoff": 5}, False)
        assert (file[-1].couplings == file[6].couplings).all()
        with pytest.raises(IndexError):
            file[7]
    with h5py.File(tmp_path / "h.h5") as file:
        assert (file.attrs["format"], file["n_frames"][()]) == (3, 7)
        assert (file["couplings"][slice(*file["pair_offsets"][2:4])] == record(2).hamiltonian.couplings).all()
    assert [path.name for path in tmp_path.iterdir()] == ["h.h5"]


def test_a_kill_within_any_write_loses_no_finished_frame(tmp_path, monkeypatch):
    """Copies the file as it is in the middle of each write and after it. Chunks are so small that the last
    frame splits nodes of HDF5's indexes."""
    monkeypatch.setattr(storage, "_CHUNK_BYTES", 8)
    path, states, write_at = tmp_path / "h.h5", {}, JournaledFile._write_at
    write(path, 7)

    def watched(self, offset, data):
        for part in (data[: len(data) // 2], data):
            write_at(self, offset, part)
            states[path.read_bytes()] = None

    with monkeypatch.context() as patch, HamiltonianWriter(path) as writer:
        patch.setattr(JournaledFile, "_write_at", watched)
        writer.append(record(7))
    counts = []
    for state in states:
        path.write_bytes(state)
        with HamiltonianFile(path) as file:
            counts.append(len(file))
            assert (file[-1].couplings == record(len(file) - 1).hamiltonian.couplings).all()
        if len(counts) % 8 == 0:
            with HamiltonianWriter(path) as writer:
                assert (writer.signatures == record(len(writer) - 1).signatures).all()
                for k in range(len(writer), 9):
                    writer.append(record(k))
            assert_holds(path, 9)
    assert counts == sorted(counts) and set(counts) == {7, 8}


def test_files_that_cannot_be_read(tmp_path):
    path = tmp_path / "h.h5"
    write(path, 2)
    whole = path.read_bytes()
    for change, message in (({"format": 4}, "newer format 4"), ({"kind": "x"}, "not a Hamiltonian file")):
        with h5py.File(path, "r+") as file:
            file.attrs.update(change)
        with pytest.raises(ValueError, match=message):
            HamiltonianFile(path)
    for content in (whole[: len(whole) // 2], whole[:20]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or damaged"):
            HamiltonianFile(path)
    for content in (b"text", b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="h.h5 is not a Hamiltonian file"):
            HamiltonianFile(path)
    with pytest.raises(FileNotFoundError):
        HamiltonianFile(tmp_path / "missing.h5")


def test_a_file_that_the_system_cannot_read_is_not_called_damaged(tmp_path, monkeypatch):
    def fail(self, buffer):
        raise OSError(errno.EIO, "Input/output error")

    write(tmp_path / "h.h5", 1)
    monkeypatch.setattr(JournaledFile, "readinto", fail)
    with pytest.raises(OSError, match="Input/output error"):
        HamiltonianFile(tmp_path / "h.h5")


def test_a_file_that_is_being_written_is_not_called_damaged(tmp_path):
    path = tmp_path / "h.h5"
    write(path, 1)
    path.write_bytes(path.read_bytes()[:5000])
    with claimed_elsewhere(path), pytest.raises(ValueError, match="another run is writing"):
        HamiltonianFile(path)


def test_a_disk_that_fills_at_any_write_loses_no_finished_frame(tmp_path, monkeypatch):
    path = tmp_path / "h.h5"
    write_at = JournaledFile._write_at
    counts = set()

    def filling(self, offset, data):
        nonlocal room
        room -= 1
        write_at(self, offset, data if room >= 0 else data[: len(data) // 2])
        if room < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    for writes in range(0, 1000, 5):
        room = writes
        path.unlink(missing_ok=True)
        with monkeypatch.context() as patch:
            patch.setattr(JournaledFile, "_write_at", filling)
            try:
                write(path, 3)
                break
            except OSError as error:
                assert (error.errno, error.filename) == (errno.ENOSPC, str(path))
        assert set(tmp_path.iterdir()) <= {path}
        if path.exists():
            with HamiltonianWriter(path) as writer:
                counts.add(len(writer))
                for k in range(len(writer), 4):
                    writer.append(record(k))
            assert_holds(path, 4)
    assert counts == {1, 2, 3}
