"""This file puts its folder on the import path, so that every test can import `samples`."""

import os

import numpy as np
import pytest
import torch

if not torch.cuda.is_available():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels():
    """With an empty cache, small jobs would otherwise test the reference against itself."""
    from ase_orbml.kernels.engines import PATIENCE, StarterEngine

    StarterEngine.calls = PATIENCE


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def dask_cluster():
    """Two worker processes on the loopback interface. Its threads allocate, so it must not outlive a file."""
    distributed = pytest.importorskip("distributed")
    options = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with distributed.LocalCluster(**options, memory_limit=0) as cluster:
        yield cluster


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr("ase_orbml.md.thermal.WARMING_FRAMES", 8)
    monkeypatch.setattr("ase_orbml.md.thermal.FILM_FRAMES", 6)


@pytest.fixture
def small_lattices(monkeypatch):
    monkeypatch.setattr("ase_orbml.transport.mobility.film.bulk.MOLECULES", 8000)
    monkeypatch.setattr("ase_orbml.transport.mobility.film.bulk.FEWER_MOLECULES", 1000)
