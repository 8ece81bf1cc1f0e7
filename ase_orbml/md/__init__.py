"""Force fields, amorphous films, and ready-made structures for the examples and benchmarks."""

from ase_orbml.md.film.making import amorphous_film
from ase_orbml.md.force_field import ForceField
from ase_orbml.md.langevin import LangevinRun
from ase_orbml.md.opls import OPLSCalculator
from ase_orbml.md.structures import naphthalene, naphthalene_crystal, naphthalene_melt

__all__ = [
    "ForceField",
    "LangevinRun",
    "OPLSCalculator",
    "amorphous_film",
    "naphthalene",
    "naphthalene_crystal",
    "naphthalene_melt",
]
