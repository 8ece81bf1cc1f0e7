from itertools import islice

import numpy as np
import pytest
from ase import units
from ase.build import molecule
from ase.md.nose_hoover_chain import NoseHooverChainNVT
from ase.md.npt import NPT
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS
from holstein import MASS, Holstein, model_run, ring_mobility
from lattices import model, rewrapped, ring
from samples import THIOPHENE, crystal, from_smiles, polythiophene
from scipy.special import softmax

from ase_orbml import HamiltonianBuilder
from ase_orbml.md import ForceField, OPLSCalculator, naphthalene, naphthalene_crystal
from ase_orbml.transport import (
    ChargeDynamics,
    EmbeddedBuilder,
    MeanFieldWarning,
    SurfaceHopping,
    reorganization_energy,
)
from ase_orbml.transport.dynamics import region
from ase_orbml.transport.dynamics.adiabatic import diagonalize
from ase_orbml.transport.dynamics.surfaces import HoppingCarrier

HBAR, KT = 0.6582119569, 0.025852


def energies_along(md, steps):
    energies = []
    md.attach(lambda: energies.append(md.atoms.get_total_energy()))
    md.run(steps)
    return np.array(energies)


def test_the_total_energy_is_conserved_through_hops(rng):
    chain = Holstein(8, 0.03, 0.1)
    md = VelocityVerlet(chain.atoms(rng), 0.5 * units.fs)
    charge = SurfaceHopping(md, chain, seed=0)
    assert np.ptp(energies_along(md, 2400)) < 2e-4
    assert charge.hops > 2 and charge.frustrated > 2


def test_states_are_filled_as_boltzmann_has_it():
    visits, expected = np.zeros((2, 6))
    excess = []
    for carrier in islice(model_run(Holstein(6, 0.015, 0.05), 1.0, 0), 10000):
        chances = softmax(-carrier.surfaces.energies / KT)
        visits[carrier.active] += 1
        expected += chances
        excess.append(carrier.energy - chances @ carrier.surfaces.energies)
    assert abs(np.mean(excess)) < KT / 4
    # The atoms' distribution is itself weighted by the carrier, so this holds frame by frame on average.
    assert visits / visits.sum() == pytest.approx(expected / expected.sum(), abs=0.05)


def test_a_rings_mobility_is_near_the_exact_one_however_long_it_is():
    (short, short_error), (long, long_error) = (ring_mobility(sites, 2.0, 16_000) for sites in (24, 48))
    assert abs(long - short) < 3 * np.hypot(short_error, long_error)
    # benchmarks/holstein_exact.py gives 1.08. Spurious long-range transfer makes this mean 3.
    assert 0.7 < (short + long) / 2 < 2


def test_decoherence_keeps_the_mean_populations_and_moves_no_charge_far(rng):
    h = ring(60, 0.025, energies=rng.normal(0, 0.02, 60))
    populations, far = [], []
    for _ in range(400):
        carrier = HoppingCarrier(h, 0, 300, rng)
        carrier.decohere(20.0, rng)
        populations.append(abs(carrier.amplitudes @ carrier.surfaces.states) ** 2)
        far.append(carrier.populations[10:51].sum())
    assert np.mean(populations, 0) == pytest.approx(carrier.surfaces.states[0] ** 2, abs=0.015)
    assert np.std(populations, 0).max() > 0.03 and max(far) < 1e-6


def crossing(coupling, time, speed=0.005):
    return model([(0, 0, 0), (30, 0, 0)], [(0, 1, (0, 0, 0), coupling)], energies=(speed * time, 0))


@pytest.mark.parametrize("step", [0.5, 2.0])
def test_a_weak_crossing_moves_the_landau_zener_share_of_the_charge(step, rng):
    carrier = HoppingCarrier(crossing(0.004, -200.3), "ground", 300, rng)
    for time in np.arange(-200.3 + step, 200, step):
        carrier.step(step, crossing(0.004, time))
    assert carrier.populations[1] == pytest.approx(-np.expm1(-2 * np.pi * 0.004**2 / HBAR / 0.005), rel=0.01)


@pytest.mark.parametrize("coupling", [0.004, 0.02])
def test_the_chances_of_hops_send_as_many_trajectories_across_as_the_wave_function(coupling, rng):
    """Fewest switches, summed over all histories. The wave function does not depend on the active state."""
    carrier = HoppingCarrier(crossing(coupling, -200.3), "ground", 300, rng)
    shares = np.array([1.0, 0.0])
    for time in np.arange(-199.8, 200, 0.5):
        branches = [carrier.copy() for _ in shares]
        later = np.zeros(2)
        for active, (branch, share) in enumerate(zip(branches, shares)):
            branch.active = active
            branch.step(0.5, crossing(coupling, time))
            later += share * branch.chances
            later[branch.active] += share * (1 - branch.chances.sum())
        carrier, shares = branches[0], later
    assert shares[0] == pytest.approx(-np.expm1(-2 * np.pi * coupling**2 / HBAR / 0.005), rel=0.03)


@pytest.mark.parametrize(("speed", "hops"), [(0.2, True), (0.02, False)])
def test_a_hop_is_paid_for_along_the_coupling_direction_or_bounces(speed, hops, rng):
    dimer = Holstein(2, 0.03, 0.1)
    atoms = dimer.atoms(rng)
    atoms.positions[:, 2] = 0
    # Only the atoms' motion against each other along z changes the two sites' gap.
    atoms.set_velocities([[0.01, 0.02, 0.03 + speed], [0.04, 0.05, 0.03 - speed]])
    charge = SurfaceHopping(VelocityVerlet(atoms, units.fs), dimer, start="ground", seed=0)
    charge._attempt(1)
    left = np.sqrt(speed**2 - 2 * 0.03 / MASS) if hops else -speed
    assert atoms.get_velocities() == pytest.approx(
        np.array([[0.01, 0.02, 0.03 + left], [0.04, 0.05, 0.03 - left]])
    )
    assert (charge.hops, charge.frustrated, charge.carrier.active) == (hops, not hops, hops)


def test_a_crossing_with_a_far_site_moves_no_charge(rng):
    carrier = HoppingCarrier(crossing(1e-9, -10.2), "ground", 300, rng)
    for time in np.arange(-9.2, 10):
        carrier.step(1.0, crossing(1e-9, time))
        assert carrier.chances.sum() < 1e-9
        carrier.decohere(1.0, rng)
    assert carrier.active == 1 and carrier.felt**2 == pytest.approx([1, 0]) and carrier.msd < 1e-9


def test_a_region_that_follows_the_charge_gives_what_the_whole_cell_gives(monkeypatch):
    def well(time):
        """It drags the charge one and a half times round the ring."""
        distance = (np.arange(60) - 0.3 * time + 30) % 60 - 30
        return rewrapped(ring(60, -0.2, energies=-0.5 * np.exp(-((distance / 3) ** 2))), int(time))

    found = []
    for few, most in ((60, 60), (0, 30)):
        monkeypatch.setattr(region, "FEW_SITES", few)
        monkeypatch.setattr(region, "MOST_SITES", most)
        rng = np.random.default_rng(0)
        carrier = HoppingCarrier(well(0), "ground", 300, rng)
        for time in range(1, 301):
            carrier.step(1.0, well(time))
            carrier.decohere(1.0, rng)
        found.append([carrier.energy, carrier.displacement[0] / 100, carrier.ipr])
    assert len(carrier.surfaces.sites) < 20
    assert found[0] == pytest.approx(found[1], abs=1e-3) and found[0][1] == pytest.approx(3.6, abs=0.05)


@pytest.mark.parametrize("carrier", ["hole", "electron"])
def test_a_polaron_binds_by_the_molecules_reorganisation_energy(carrier):
    atoms = naphthalene()
    atoms.calc = neutral = ForceField(platform="Reference")
    BFGS(atoms, logfile=None).run(fmax=1e-3)
    resting = atoms.get_potential_energy()
    SurfaceHopping(VelocityVerlet(atoms, units.fs), HamiltonianBuilder(atoms, carrier=carrier))
    vertical = atoms.get_potential_energy()
    BFGS(atoms, logfile=None).run(fmax=1e-3)
    total = vertical - atoms.get_potential_energy() + neutral.get_potential_energy(atoms) - resting
    assert total == pytest.approx(reorganization_energy(atoms, carrier), rel=0.05)


def test_a_reorganisation_energy_is_reached_or_refused():
    atoms = from_smiles("O=C1c2ccccc2C(=O)c2ccccc12")
    atoms.calc = ForceField(platform="Reference")
    try:
        table = SurfaceHopping(VelocityVerlet(atoms, units.fs), HamiltonianBuilder(atoms)).reorganization()
    except ValueError as error:
        assert "levels may cross" in str(error)
    else:
        assert table["in use"] == pytest.approx(table["target"], rel=0.2)
    atoms = naphthalene()
    atoms.calc = ForceField(platform="Reference")
    with pytest.raises(ValueError, match="cannot be given a reorganisation energy of 3.00"):
        SurfaceHopping(VelocityVerlet(atoms, units.fs), HamiltonianBuilder(atoms), reorganization_energy=3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_an_integrator_without_momenta_is_refused():
    atoms = molecule("C2H4", cell=(19, 19, 19), pbc=True)
    atoms.calc = ForceField()
    md = NPT(atoms, units.fs, temperature_K=300, externalstress=0, ttime=25 * units.fs)
    with pytest.raises(ValueError, match="keeps no momenta"):
        SurfaceHopping(md, HamiltonianBuilder(atoms))


def test_a_charge_that_fills_its_region_is_wide_in_any_cell(monkeypatch, rng):
    monkeypatch.setattr(region, "MOST_SITES", 30)
    spread = HoppingCarrier(ring(300, -0.1), np.exp(-(((np.arange(300) - 150) / 100) ** 2)), 300, rng)
    bound = HoppingCarrier(ring(300, -0.1), 150, 300, rng)
    assert spread.extent == pytest.approx([0.29, 0, 0], abs=0.02)
    assert bound.extent[0] < 0.01


def test_another_force_field_is_reported_and_matched_on_request():
    tables = []
    for target in (None, 0.11):
        atoms = naphthalene()
        atoms.calc = OPLSCalculator(platform="Reference")
        md = VelocityVerlet(atoms, units.fs)
        tables.append(
            SurfaceHopping(md, HamiltonianBuilder(atoms), reorganization_energy=target).reorganization()
        )
    plain, matched = tables
    assert (
        "would match" in plain.title
        and plain["in use"] == plain["unscaled"]
        and plain["unscaled"] > 1.1 * 0.11
    )
    assert matched["in use"] == pytest.approx([0.11], rel=0.03)


SYSTEMS = {
    "degenerate": (lambda: crystal("c1ccccc1", "c1ccccc1"), HamiltonianBuilder, {}),
    "σ and π": (lambda: crystal("C=C", "C=C"), HamiltonianBuilder, {"orbitals": 3}),
    "polarised": (naphthalene_crystal, EmbeddedBuilder, {}),
    "cut chain": (lambda: polythiophene(4, endless=True), EmbeddedBuilder, {"cut": "auto"}),
}


def warm(name):
    make, kind, options = SYSTEMS[name]
    atoms = make()
    atoms.calc = ForceField(threads=1)
    spreads = np.sqrt(400 * units.kB * atoms.get_masses())[:, None]
    atoms.set_momenta(np.random.default_rng(1).normal(0, spreads, (len(atoms), 3)))
    return atoms, kind(atoms, **options)


@pytest.mark.parametrize("name", SYSTEMS)
def test_real_molecules_conserve_energy_to_the_integrators_error(name):
    drifts = []
    for steps in (40, 80):
        atoms, builder = warm(name)
        md = VelocityVerlet(atoms, 16 / steps * units.fs)
        # Ethylene's predicted λ would tear it.
        charge = SurfaceHopping(md, builder, seed=0, reorganization_energy={"σ and π": 0.1}.get(name))
        drifts.append(np.ptp(energies_along(md, steps)))
        assert charge.history["populations"].sum(1) == pytest.approx(1)
    # Any force that is not the energy's slope would leave an error that does not fall with the step.
    assert drifts[1] < 2e-3 and drifts[0] / drifts[1] == pytest.approx(4, rel=0.05)


def test_a_checkpoint_goes_on_as_its_run_did(tmp_path):
    def thermostat():
        atoms, builder = warm("degenerate")
        return NoseHooverChainNVT(atoms, 0.5 * units.fs, temperature_K=400, tdamp=20 * units.fs), builder

    md, builder = thermostat()
    charge = SurfaceHopping(md, builder, temperature=400, seed=0)
    md.run(15)
    charge.save(tmp_path / "run.npz")
    md.run(45)
    again, builder = thermostat()
    with pytest.raises(ValueError, match="use SurfaceHopping.restore"):
        ChargeDynamics.restore(tmp_path / "run.npz", again, builder)
    restored = SurfaceHopping.restore(tmp_path / "run.npz", again, builder)
    again.run(45)
    assert restored._rng.random() == charge._rng.random()
    for name, values in charge.history.items():
        assert restored.history[name] == pytest.approx(values, abs=2e-4)


def test_held_electrostatics_give_the_run_of_fresh_ones_and_outlive_a_checkpoint(tmp_path):
    def unlike_pair():
        atoms = warm("polarised")[0]
        return atoms, EmbeddedBuilder(atoms, offsets=[0, 0.6])

    runs = []
    for interval in (0, 5):
        atoms, builder = unlike_pair()
        md = VelocityVerlet(atoms, 0.5 * units.fs)
        charge = SurfaceHopping(md, builder, seed=0, start="ground", electrostatics_interval=interval)
        runs.append((energies_along(md, 27), charge.carrier.hamiltonian.site_energies, atoms.get_momenta()))
    for fresh, held, tolerance in zip(*runs, (6e-3, 0.02, 0.005)):
        assert 0 < abs(fresh - held).max() < tolerance
    charge.save(tmp_path / "run.npz")
    atoms, builder = unlike_pair()
    again = VelocityVerlet(atoms, 0.5 * units.fs)
    restored = SurfaceHopping.restore(tmp_path / "run.npz", again, builder)
    for _ in range(6):
        md.run(1)
        again.run(1)
        assert restored.carrier.energy == pytest.approx(charge.carrier.energy, abs=2e-5)
        assert again.atoms.get_total_energy() == pytest.approx(md.atoms.get_total_energy(), abs=1e-4)


def test_a_large_cell_leaves_out_only_the_forces_of_faint_couplings(rng):
    h = ring(100, 0.03, energies=rng.normal(0, 0.05, 100))
    carrier = HoppingCarrier(h, "ground", 300, rng)
    whole = np.outer(carrier.felt, carrier.felt)
    assert carrier.density().diagonal() == pytest.approx(whole.diagonal())
    assert 0 < abs(carrier.density().toarray() - whole).max() <= 0.01
    assert carrier.density().nnz < 200


def test_regions_of_unlike_sizes_keep_their_own_states_in_one_batch(rng):
    rings = [ring(30, 0.1, energies=rng.normal(level, 0.1, 30)) for level in (5, -1)]
    regions = [np.arange(30), np.array([3, 4, 5, 20])]
    for h, (sites, energies, states) in zip(rings, diagonalize(rings, regions)):
        block = h.to_scipy().toarray()[np.ix_(sites, sites)]
        assert states * energies @ states.T == pytest.approx(block, abs=1e-6)


def test_the_gpu_path_takes_the_cpus_steps():
    found = []
    for device in ("cpu", "cuda"):
        atoms = from_smiles("C=C") + from_smiles("C=C")
        atoms.positions[6:] += (0.5, 0, 3.8)
        atoms.calc = ForceField(platform="Reference")
        md = VelocityVerlet(atoms, 0.5 * units.fs)
        charge = SurfaceHopping(
            md, HamiltonianBuilder(atoms, device=device), seed=0, reorganization_energy=0.1
        )
        md.run(1)
        found.append([charge.carrier.energy, *atoms.get_momenta().ravel()])
    assert found[0] == pytest.approx(found[1], abs=1e-4)


def test_mean_field_dynamics_warns_once_when_it_stops_being_physical(rng):
    chain = Holstein(12, 0.1, 0.05)
    md = chain.langevin(rng)
    ChargeDynamics(md, chain, start=0, ehrenfest=True)
    with pytest.warns(MeanFieldWarning, match="SurfaceHopping") as caught:
        md.run(200)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0}, "temperature"),
        ({"reorganization_energy": "auto"}, "predicted"),
        ({"start": 9}, "9"),
        ({"electrostatics_interval": -1}, "electrostatics interval"),
    ],
)
def test_bad_options_are_refused(options, message):
    atoms = from_smiles(THIOPHENE)
    atoms.calc = ForceField()
    with pytest.raises(ValueError, match=message):
        SurfaceHopping(VelocityVerlet(atoms, units.fs), HamiltonianBuilder(atoms), **options)
