import numpy as np
import pytest
from ase import units
from ase.build import molecule
from ase.io import read
from ase.md.verlet import VelocityVerlet
from samples import moved, rattled
from scipy.linalg import expm

from ase_orbml import HamiltonianBuilder
from ase_orbml.md import OPLSCalculator, naphthalene, naphthalene_crystal
from ase_orbml.transport import ChargeDynamics, EmbeddedBuilder


def stack(single):
    atoms = single + moved(single, (0.9, 0.5, 3.6)) + moved(single, (1.2, 1.2, 7.3))
    return rattled(atoms, np.random.default_rng(0), 0.015)


def verlet(atoms, step=0.5, **options):
    atoms = atoms.copy()
    atoms.calc = OPLSCalculator(platform="Reference")
    return VelocityVerlet(atoms, step * units.fs, **options)


def energy_error(atoms, step, kind):
    md, energies = verlet(atoms, step), []
    ChargeDynamics(md, kind(md.atoms), ehrenfest=True)
    md.attach(lambda: energies.append(md.atoms.get_total_energy()))
    md.run(round(16 / step))
    return np.abs(np.subtract(energies, energies[0])).max()


@pytest.mark.parametrize(
    ("single", "kind"), [(naphthalene(), EmbeddedBuilder), (molecule("C6H6"), HamiltonianBuilder)]
)
def test_the_ehrenfest_energy_error_falls_as_the_square_of_the_step(single, kind):
    errors = [energy_error(stack(single), step, kind) for step in (0.8, 0.4, 0.2)]
    assert np.divide(errors[:-1], errors[1:]) == pytest.approx([4, 4], rel=0.1)


@pytest.mark.parametrize("carrier", ["hole", "electron"])
def test_the_classical_path_solves_schroedingers_equation_along_the_frames(carrier):
    md, frames = verlet(stack(naphthalene()), 0.25), []
    charge = ChargeDynamics(md, HamiltonianBuilder(md.atoms, carrier=carrier), start=1)
    md.attach(lambda: frames.append(md.atoms.copy()))
    md.run(40)
    hamiltonians = HamiltonianBuilder(frames[0], carrier=carrier).build_frames(frames)
    state = np.array([0, 1, 0])
    for before, after in zip(hamiltonians, hamiltonians[1:]):
        state = expm(-0.125j / 0.6582119569 * (before.to_dense() + after.to_dense())) @ state
    populations = abs(state) ** 2
    assert populations[1] < 0.9
    assert charge.carrier.populations == pytest.approx(populations, abs=1e-3)
    assert charge.carrier.energy == pytest.approx((state.conj() @ after.to_dense() @ state).real, abs=1e-4)
    squares = np.square(after.centers - hamiltonians[0].centers[1]).sum(1)
    assert charge.carrier.msd == pytest.approx(populations @ squares, rel=5e-3)


def test_only_ehrenfest_dynamics_moves_the_atoms():
    atoms = stack(naphthalene())
    free, passive, active = (verlet(atoms) for _ in range(3))
    charge = ChargeDynamics(passive, HamiltonianBuilder(atoms), interval=4)
    ChargeDynamics(active, HamiltonianBuilder(atoms), ehrenfest=True)
    for md in (free, passive, active):
        md.run(10), md.run(2)
    assert passive.atoms.positions == pytest.approx(free.atoms.positions, abs=1e-12)
    assert abs(active.atoms.positions - free.atoms.positions).max() > 5e-3
    assert charge.history["time"] == pytest.approx([0, 2, 4, 6])
    assert charge.history["populations"].sum(1) == pytest.approx(1, abs=1e-12)
    assert 1 - charge.carrier.populations[0] > 0.02 and charge.history["msd"][-1] > 0.2


@pytest.mark.parametrize("ehrenfest", [False, True])
@pytest.mark.parametrize("single", [naphthalene(), molecule("C6H6")])
def test_a_restarted_run_equals_an_unbroken_one(single, ehrenfest, tmp_path):
    atoms = stack(single)
    md, again = verlet(atoms), verlet(atoms)
    whole = ChargeDynamics(md, EmbeddedBuilder(atoms), ehrenfest=ehrenfest, interval=2)
    md.run(15)
    whole.save(tmp_path / "charge.npz")
    md.run(15)
    resumed = ChargeDynamics.restore(tmp_path / "charge.npz", again, EmbeddedBuilder(md.atoms))
    again.run(15)
    assert again.atoms.positions == pytest.approx(md.atoms.positions, abs=1e-6)
    for name, values in whole.history.items():
        assert resumed.history[name] == pytest.approx(values, abs=2e-4 if "msd" in name else 2e-5), name


def test_asking_for_other_geometries_does_not_advance_the_carrier(tmp_path):
    atoms = stack(molecule("C6H6"))
    quiet, busy = verlet(atoms), verlet(atoms, trajectory=tmp_path / "md.traj")
    runs = [ChargeDynamics(md, HamiltonianBuilder(atoms), ehrenfest=True) for md in (quiet, busy)]
    rng = np.random.default_rng(0)
    busy.attach(lambda: busy.atoms.calc.get_forces(rattled(busy.atoms, rng, 0.005)))
    quiet.run(10), busy.run(10)
    assert runs[1].carrier.time == pytest.approx(5)
    assert runs[1].carrier.populations == pytest.approx(runs[0].carrier.populations, abs=1e-3)
    assert read(tmp_path / "md.traj").get_potential_energy() == pytest.approx(
        quiet.atoms.get_potential_energy(), abs=2e-3
    )


def test_wrapping_a_drifting_crystal_leaves_the_spread_alone():
    atoms = naphthalene_crystal().repeat((3, 4, 3))
    atoms.set_velocities(np.tile([0.1 / units.fs, -0.05 / units.fs, 0], (len(atoms), 1)))
    runs = []
    for wrap in (False, True):
        md = VelocityVerlet(atoms.copy(), units.fs)
        md.atoms.calc = OPLSCalculator(threads=1)
        runs.append(ChargeDynamics(md, HamiltonianBuilder(atoms)))
        if wrap:
            md.attach(md.atoms.wrap)
        md.run(15)
    assert runs[0].carrier.msd > 10
    assert runs[1].carrier.msd_tensor == pytest.approx(runs[0].carrier.msd_tensor, abs=0.01)


def test_wrong_checkpoints_are_refused(tmp_path):
    atoms, path = stack(naphthalene()), tmp_path / "charge.npz"
    ChargeDynamics(verlet(atoms), HamiltonianBuilder(atoms)).save(path)
    with pytest.raises(ValueError, match="other atoms"):
        ChargeDynamics.restore(path, verlet(atoms[:36]), HamiltonianBuilder(atoms[:36]))
    with pytest.raises(ValueError, match="electron sites"):
        ChargeDynamics.restore(path, verlet(atoms), HamiltonianBuilder(atoms, carrier="electron"))
    np.savez(tmp_path / "newer.npz", orbml_checkpoint=6)
    path.write_bytes(path.read_bytes()[:500])
    for name, message in (("newer.npz", "newer format"), ("charge.npz", "damaged")):
        with pytest.raises(ValueError, match=message):
            ChargeDynamics.restore(tmp_path / name, verlet(atoms), HamiltonianBuilder(atoms))
