import pickle

import numpy as np
import pytest
from ase.build import molecule
from samples import with_cell_basis
from scipy.spatial.transform import Rotation

from ase_orbml.md import OPLSCalculator, naphthalene, naphthalene_crystal, naphthalene_melt
from ase_orbml.structure.molecules import find_topology


@pytest.fixture(scope="module")
def crystal():
    atoms = naphthalene_crystal().repeat((3, 4, 3))
    atoms.rattle(0.02, seed=0)
    return atoms


def test_forces_are_the_gradient_of_the_energy(crystal):
    calculator = OPLSCalculator(platform="Reference")
    step, ahead, behind = (
        1e-5 * np.random.default_rng(0).normal(size=(len(crystal), 3)),
        crystal.copy(),
        crystal.copy(),
    )
    ahead.positions += step
    behind.positions -= step
    change = (calculator.get_potential_energy(ahead) - calculator.get_potential_energy(behind)) / 2
    assert -(calculator.get_forces(crystal) * step).sum() == pytest.approx(change, rel=1e-4)


def test_turning_wrapping_and_a_left_handed_cell_change_nothing(crystal):
    calculator = OPLSCalculator(platform="Reference")
    turn = Rotation.from_rotvec((0.4, 1.0, -0.7))
    energy, forces = calculator.get_potential_energy(crystal), calculator.get_forces(crystal)
    other = crystal.copy()
    other.set_cell(turn.apply([(0, 1, 0), (1, 0, 0), (0, 2, 1)] @ crystal.cell.array))
    other.positions = turn.apply(crystal.positions) + 3.3
    other.wrap()
    other.calc = pickle.loads(pickle.dumps(calculator))
    assert other.get_potential_energy() == pytest.approx(energy, abs=1e-6)
    assert other.get_forces() == pytest.approx(turn.apply(forces), abs=1e-6)


def test_a_wide_lattice_is_accepted_in_a_skewed_cell(crystal):
    calculator = OPLSCalculator(threads=1)
    skewed = with_cell_basis(crystal, [(1, 3, 0), (0, 1, 0), (0, 0, 1)])
    assert calculator.get_forces(skewed) == pytest.approx(calculator.get_forces(crystal), abs=2e-3)


def test_the_crystal_is_bound_by_about_its_heat_of_sublimation():
    calculator = OPLSCalculator(threads=1)
    packed = calculator.get_potential_energy(naphthalene_crystal().repeat((3, 4, 3))) / 72
    assert 0.6 < calculator.get_potential_energy(naphthalene()) - packed < 1.0


def test_the_melt_has_its_density_and_whole_molecules():
    melt = naphthalene_melt(32, density=0.9)
    (group,) = find_topology(melt).groups
    assert (group.species.formula, len(group.molecules)) == ("C10H8", 32)
    assert melt.get_masses().sum() / melt.get_volume() * 1.66054 == pytest.approx(0.9, rel=1e-4)
    assert abs(OPLSCalculator(threads=1).get_forces(melt)).max() < 10


@pytest.mark.parametrize(
    ("atoms", "message"), [(molecule("C2H4"), "aromatic hydrocarbons"), (naphthalene_crystal(), "repeat it")]
)
def test_what_the_force_field_cannot_do_is_refused(atoms, message):
    with pytest.raises(ValueError, match=message):
        OPLSCalculator().get_forces(atoms)
