import pytest

from ase_orbml.md import thermal
from ase_orbml.md.film import quench
from ase_orbml.transport.mobility.film import bulk


@pytest.fixture
def short_runs(monkeypatch):
    for stage, duration in {"PRESSING": 2.0, "MELTING": 0.5, "SETTLING": 0.3}.items():
        monkeypatch.setattr(quench, stage, duration)
    monkeypatch.setattr(thermal, "WARMING_FRAMES", 8)
    monkeypatch.setattr(thermal, "FILM_FRAMES", 6)


@pytest.fixture
def small_lattices(monkeypatch):
    monkeypatch.setattr(bulk, "MOLECULES", 8000)
    monkeypatch.setattr(bulk, "FEWER_MOLECULES", 1000)
