"""Rates, fields and Gaussian disorder, on lattices."""

from dataclasses import replace

import numpy as np
import pytest
from lattices import box, model, ring
from scipy.special import softmax

from ase_orbml.transport import marcus_mobility
from ase_orbml.transport.mobility.disorder import Disorder, Sample, Snapshot, fluctuation_time
from ase_orbml.transport.mobility.localization import localization_mobility
from ase_orbml.transport.mobility.master import Network
from ase_orbml.transport.mobility.patchwork import patchwork
from ase_orbml.transport.mobility.rates import Rates

KT, SPACING = 0.025852, 8.0


def cube(side, disorder, rng):
    places = np.array(list(np.ndindex(side, side, side)))
    bonds = [
        (site, np.ravel_multi_index((place + step) % side, [side] * 3), (place + step) // side, 0.01)
        for site, place in enumerate(places)
        for step in np.eye(3, dtype=int)
    ]
    energies = rng.normal(0, disorder, len(places))
    return model(SPACING * places, bonds, cell=np.eye(3) * SPACING * side, pbc=(True,) * 3, energies=energies)


def monte_carlo(h, force, rng, walkers=2000, steps=2500):
    """The walkers' displacements in Å after the same time, and that time in fs."""
    (i, j), arms = np.r_[h.pairs, h.pairs[:, ::-1]].T, np.r_[h.vectors, -h.vectors]
    gaps = h.site_energies[j] - h.site_energies[i] - arms @ force
    rates = 1e-4 / 0.6582119569 * np.sqrt(np.pi / (0.2 * KT)) * np.exp(-((gaps + 0.2) ** 2) / (0.8 * KT))
    exits = np.argsort(i, kind="stable").reshape(-1, 6)
    ladders = rates[exits].cumsum(1)
    occupations = softmax(-h.site_energies / KT)
    duration = steps / 3 / (occupations @ ladders[:, -1]) / (1 + 30 * np.linalg.norm(force) * SPACING)
    site, clock, moved = (
        rng.choice(len(exits), walkers, p=occupations),
        np.zeros(walkers),
        np.zeros((walkers, 3)),
    )
    while (clock := clock + rng.exponential(size=walkers) / ladders[site, -1]).min() < duration:
        hop = exits[site, (ladders[site] < rng.random((walkers, 1)) * ladders[site, -1:]).sum(1)]
        moved += arms[hop] * (clock < duration)[:, None]
        site = j[hop]
    return moved, duration


def test_the_master_equation_agrees_with_kinetic_monte_carlo_at_low_and_high_field(rng):
    h = cube(6, 0.05, rng)
    moved, time = monte_carlo(h, np.zeros(3), rng)
    low = marcus_mobility(h, reorganization_energy=0.2)
    assert low.mean == pytest.approx(0.1 * np.mean(moved**2) / (2 * time * KT), rel=0.08)
    assert marcus_mobility(h, reorganization_energy=0.2, field=100).tensor == pytest.approx(
        low.tensor, rel=1e-3
    )

    drifts = []
    for sign in (1, -1):
        moved, time = monte_carlo(h, np.array([sign * 0.01, 0, 0]), rng, walkers=500)
        drifts.append(0.1 * sign * moved[:, 0].mean() / time / 0.01)
    high = marcus_mobility(h, reorganization_energy=0.2, field=1e6).along("a")
    assert high == pytest.approx(np.mean(drifts), rel=0.04) and high > 1.2 * low.along("a")


@pytest.mark.parametrize("disorder", [0.01, 0.15, 0.3])
def test_the_iterations_solve_networks_of_any_disorder(disorder, rng):
    """Against a dense least-squares solution, and a weak field against that."""
    h = cube(7, disorder, rng)
    network = Network(h, Rates(h.couplings, np.full(len(h.couplings), 0.2), 0, 300, False))
    roots = np.sqrt(network.fluxes)[:, None]
    steps = roots * (np.eye(343)[h.pairs[:, 1]] - np.eye(343)[h.pairs[:, 0]])
    steps /= np.linalg.norm(steps, axis=0)
    hops = roots * h.vectors - steps @ np.linalg.lstsq(steps, roots * h.vectors)[0]
    expected = np.square(hops).sum(0)
    assert network.diffusion.diagonal() == pytest.approx(expected, rel=1e-3, abs=0)
    drift = network.velocity(np.array([1e-6, 0, 0]))[0]
    assert drift * KT / 1e-6 == pytest.approx(expected[0], rel=1e-2, abs=0)


def test_tunnelling_rates_obey_detailed_balance_and_lift_the_inverted_region():
    gaps = np.array([0.0, 0.1, 0.6])
    quantum, classical = (Rates(np.full(3, 0.01), np.full(3, 0.2), 0.05, 300, kind) for kind in (True, False))
    assert quantum.climbing(gaps) / quantum.climbing(-gaps) == pytest.approx(np.exp(-gaps / KT), rel=1e-3)
    assert quantum.climbing(-gaps)[2] > 10 * classical.climbing(-gaps)[2]
    # Every final state lies somewhere: the rate's integral over the driving force is 2 pi V² / ħ.
    falls = np.linspace(-0.5, 3, 3501)
    total = Rates(np.full(3501, 0.01), np.full(3501, 0.2), 0.05, 300, True).climbing(-falls).sum() * 1e-3
    assert total == pytest.approx(2 * np.pi * 1e-4 / 0.6582119569, rel=0.02)


def test_a_hop_takes_the_mean_of_its_molecules_energies_and_the_outer_one():
    blend = marcus_mobility(ring(2, 0.01), reorganization_energy=[0.1, 0.2], outer_reorganization_energy=0.05)
    assert blend.mean == pytest.approx(marcus_mobility(ring(2, 0.01), reorganization_energy=0.2).mean)


def test_the_result_says_when_hopping_fails_or_nothing_connects():
    assert not marcus_mobility(ring(4, 0.01), reorganization_energy=0.2).notes
    assert "does not apply" in repr(marcus_mobility(ring(4, 0.125), reorganization_energy=0.097))
    dimers = marcus_mobility(ring(4, (0.1, 0.0)), reorganization_energy=0.2, field=1e5)
    assert dimers.mean == 0 and "disconnected" in repr(dimers)


def test_cells_that_would_hide_the_current_are_refused(rng):
    chain = ring(200, rng.normal(0.05, 0.04, 200), energies=rng.normal(0, 0.05, 200))
    bonds = [(*pair, shift, v) for pair, shift, v in zip(chain.pairs, chain.shifts, chain.couplings)]
    bonds += [(site, site, (0, 1, 0), 0.001) for site in range(200)]
    layer = model(chain.centers, bonds, cell=np.diag([800, 12, 0]), pbc=(True, True, False))
    with pytest.raises(ValueError, match="too small along b"):
        localization_mobility(layer, fluctuation_time=100)
    # Its levels are so far apart that only the one at rest is filled.
    with pytest.raises(ValueError, match="larger cell"):
        localization_mobility(ring(4, -0.12), fluctuation_time=100)


def test_a_patchwork_of_one_frame_is_its_supercell(rng):
    cell = box((4, 5, 6), (0.05, -0.02, 0.01))
    levels = np.linalg.eigvalsh(patchwork([cell], np.array([3, 4, 1]), rng).to_dense())
    bands = [cell.bloch([a / 3, b / 4, 0]).real.item() for a, b in np.ndindex(3, 4)]
    assert levels == pytest.approx(np.sort(bands))


def shaking(frequency, times, rng):
    phases = rng.uniform(0, 2 * np.pi, 100)
    frames = (ring(100, 0.05 + 0.02 * np.cos(frequency * time + phases)) for time in times)
    return [Snapshot(h, np.zeros(100), time) for h, time in zip(frames, times)]


def test_the_fluctuation_time_is_that_of_the_vibration_or_unknown(rng):
    assert fluctuation_time(shaking(1 / 120, 45.0 * np.arange(70), rng)) == pytest.approx(120, rel=0.1)
    for times in (np.arange(70.0), 200.0 * np.arange(70), np.full(70, np.nan)):
        assert fluctuation_time(shaking(1 / 120, times, rng)) is None


def test_a_long_trajectory_is_thinned_evenly_and_still_timed(rng):
    sample = Sample.of(shaking(1 / 120, 45.0 * np.arange(1100), rng), lambda snapshot: snapshot)
    assert [snapshot.time for snapshot in sample.snapshots] == (360.0 * np.arange(138)).tolist()
    assert sample.fluctuation_time == pytest.approx(120, rel=0.1)


@pytest.mark.parametrize("frozen", [0.0, 0.06])
def test_fast_disorder_goes_into_the_outer_energy_and_only_there(frozen, rng):
    h = ring(400, 0.01, energies=rng.normal(0, frozen, 400))
    shifts = rng.normal(0, 0.05, (10, 400))
    stretch = [Snapshot(replace(h, site_energies=h.site_energies + own), own, np.nan) for own in shifts]
    found = Disorder.of(stretch, np.zeros(400, int), 300)
    assert found.frozen == pytest.approx(frozen, abs=0.007)
    assert found.outer == pytest.approx(0.05**2 / KT, rel=0.1)
    alone = Disorder.of(stretch[:1], np.zeros(400, int), 300)
    assert (alone.outer, alone.frozen) == (0, pytest.approx(np.hypot(frozen, 0.05), rel=0.1))
