import pytest

from ase_orbml.md import thermal
from ase_orbml.transport.mobility.film import bulk


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(thermal, "WARMING_FRAMES", 8)
    monkeypatch.setattr(thermal, "FILM_FRAMES", 6)


@pytest.fixture
def small_lattices(monkeypatch):
    monkeypatch.setattr(bulk, "MOLECULES", 8000)
    monkeypatch.setattr(bulk, "FEWER_MOLECULES", 1000)
