"""Site energies as a sum of terms, a user's among them."""

from copy import copy
from functools import partial

import numpy as np
import pytest
from ase import units
from ase.calculators.lj import LennardJones
from ase.md.verlet import VelocityVerlet
from samples import THIOPHENE, crystal, rattled

from ase_orbml import HamiltonianBuilder
from ase_orbml.hamiltonian.trajectory import write_hamiltonians
from ase_orbml.transport import ChargeDynamics, EmbeddedBuilder, SiteTerm, charge_mobility


class Spring(SiteTerm):
    """The first site's energy follows the first atom's height."""

    name = "spring"

    def __init__(self, slope):
        self.slope = slope

    def energies(self, geometry):
        return self.slope * geometry.positions[0, 2] * (geometry.molecule == 0)

    def forces(self, geometry, populations):
        forces = np.zeros(geometry.positions.shape)
        forces[0, 2] = -self.slope * populations[geometry.molecule == 0].sum()
        return forces

    def state(self):
        return {"slope": self.slope}

    def restore(self, state):
        self.slope = float(state["slope"])


class Trap(SiteTerm):
    name = "trap"

    def energies(self, geometry):
        return -0.2 * (geometry.molecule == 0)


def test_the_terms_add_up_to_the_site_energies():
    frame = crystal(second=THIOPHENE)
    builder = EmbeddedBuilder(frame, orbitals=2, offsets=[0, 0.3], terms=[Spring(0.5)])
    h = builder.build(frame)
    terms = builder.term_energies()
    assert list(terms) == ["level", "electrostatics", "polarization", "offsets", "spring"]
    assert sum(terms.values()) == pytest.approx(h.site_energies)
    assert terms["level"] == pytest.approx(HamiltonianBuilder(frame, orbitals=2).build(frame).site_energies)
    assert terms["offsets"].tolist() == [0, 0, 0.3, 0.3]
    assert terms["spring"] == pytest.approx(0.5 * frame.positions[0, 2] * np.array([1, 1, 0, 0]))
    assert terms["electrostatics"] + terms["polarization"] == pytest.approx(builder.last_shift)
    builder.build([frame, frame, frame])
    assert builder.term_energies()["spring"] == pytest.approx(np.tile(terms["spring"], (3, 1)))


def test_each_terms_forces_are_its_slope_and_they_add_up(rng):
    frame = crystal(second=THIOPHENE)
    # A molecule that couples to its own image would add to the force.
    frame.pbc = False
    builder = EmbeddedBuilder(frame, orbitals=1, offsets=[0, 0.3], terms=[Spring(0.5)])
    populations = np.array([0.3, 0.7])
    direction = rng.normal(size=frame.positions.shape)
    ends = []
    for step in (2e-4, -2e-4, 0):
        builder.build(frame.positions + step * direction)
        ends.append(builder.term_energies())
    total = 0
    for name, term in builder.terms.items():
        forces = term.forces(builder._geometries[0], populations)
        slope = populations @ (ends[0][name] - ends[1][name]) / 4e-4
        assert -(forces * direction).sum() == pytest.approx(slope, rel=0.01, abs=1e-9), name
        total += forces
    assert builder.forces(np.diag(populations)) == pytest.approx(total, abs=1e-5)
    assert copy(builder).forces(np.diag(populations)) == pytest.approx(total, abs=1e-5)


def test_a_checkpoint_restores_a_terms_state_and_misses_an_absent_one(tmp_path):
    def start(*terms):
        md = VelocityVerlet(crystal(), units.fs)
        md.atoms.calc = LennardJones(epsilon=0)
        return md, EmbeddedBuilder(md.atoms, electrostatics=False, terms=terms)

    run = ChargeDynamics(*start(Spring(0.5)))
    run.save(path := tmp_path / "run.npz")
    restored = ChargeDynamics.restore(path, *start(spring := Spring(0.0)))
    assert spring.slope == 0.5 and restored.carrier.energy == pytest.approx(run.carrier.energy)
    with pytest.raises(ValueError, match="added terms .'spring',., not"):
        ChargeDynamics.restore(path, *start())


def test_a_mobility_takes_a_term_and_a_file_does_not_forget_it(tmp_path, rng):
    frames = [rattled(crystal(), rng, 0.005) for _ in range(2)]
    write_hamiltonians(frames, path := tmp_path / "h.h5", partial(EmbeddedBuilder, terms=[Trap()]))
    expected = charge_mobility(frames, offsets=[-0.2, 0]).mobility.tensor
    assert charge_mobility(path, terms=[Trap()]).mobility.tensor == pytest.approx(expected)
    with pytest.raises(ValueError, match="written with the term 'trap'"):
        charge_mobility(path)


def test_faulty_terms_are_named():
    frame = crystal()
    builder = EmbeddedBuilder(frame, electrostatics=False, terms=[Trap()])
    builder.build(frame)
    with pytest.raises(ValueError, match="'trap' has no forces"):
        builder.forces([1, 0])
    with pytest.raises(ValueError, match="'spring' must give finite energies"):
        EmbeddedBuilder(frame, electrostatics=False, terms=[Spring(np.nan)]).build(frame)
    with pytest.raises(ValueError, match="a `name` of its own"):
        EmbeddedBuilder(frame, electrostatics=False, terms=[Trap(), Trap()])
