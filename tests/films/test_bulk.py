"""From a small film's statistics to the bulk, on lattices whose answers are known."""

from dataclasses import replace

import numpy as np
import pytest
from ase import units
from lattices import box
from scipy.fft import fftfreq, fftn, ifftn
from scipy.sparse import csr_matrix

from ase_orbml.transport import marcus_mobility
from ase_orbml.transport.mobility.film.bulk import Bulk
from ase_orbml.transport.mobility.film.landscape import Landscape, dipolar_covariance
from ase_orbml.transport.mobility.master import _steady_state
from ase_orbml.transport.mobility.patchwork import patchwork
from ase_orbml.transport.mobility.rates import GOLDEN_RULE, MARCUS, RateLaw
from ase_orbml.transport.vibronic.spectrum import Spectrum

SPACING, KT = 10.0, 300 * units.kB
# eV² Å: the covariance of `dipolar_energies` times the distance.
DIPOLAR = 0.12**2 * SPACING / (4 * np.pi)


def cubic(side, couplings=(0.005,) * 3):
    return patchwork([box([SPACING] * 3, couplings)], np.full(3, side), np.random.default_rng(0))


def dipolar_energies(side, rng):
    """The potential of randomly turned dipoles on a periodic cubic lattice, without a site's own."""
    waves = np.stack(np.meshgrid(*[2 * np.pi * fftfreq(side)] * 3, indexing="ij"))
    squares = np.square(2 * np.sin(waves / 2)).sum(0)
    squares[0, 0, 0] = np.inf
    dipoles = fftn(rng.standard_normal((3, side, side, side)), axes=(1, 2, 3))
    return 0.12 * ifftn((1j * np.sin(waves) * dipoles).sum(0) / squares).real.ravel()


def bulk_of(h, energies, species=None, density=0.0, dipolar=0.0):
    species = np.zeros(len(energies), int) if species is None else species
    law = RateLaw(MARCUS, np.full(species.max() + 1, 0.2), species)
    return Bulk(h, Landscape.of(h, energies, species, dipolar), law, 0.0, density, 0)


def direct(h, energies):
    return marcus_mobility(replace(h, site_energies=energies), reorganization_energy=0.2).mean


@pytest.mark.parametrize("kind", ["independent", "dipolar"])
def test_small_films_give_the_mobility_of_one_a_hundred_times_larger(kind, small_lattices, rng):
    def energies(side):
        return dipolar_energies(side, rng) if kind == "dipolar" else 0.06 * rng.standard_normal(side**3)

    large = energies(32)
    bulks = [bulk_of(cubic(6), energies(6), dipolar=DIPOLAR * (kind == "dipolar")) for _ in range(12)]
    logs = np.log([own.mobility(300).mean for own in bulks]) - np.log(direct(cubic(32), large))
    assert abs(logs.mean()) < 0.3
    assert np.mean([own.deviations for own in bulks]) == pytest.approx(large.std(), rel=0.05)
    assert (np.mean([own.landscape.correlation for own in bulks]) > 0.2) == (kind == "dipolar")
    assert 0.5 < logs.std(ddof=1) / np.mean([own.statistical_error(300)[0] for own in bulks]) < 1.7


def test_weak_dipoles_are_random_and_strong_ones_screen_each_other():
    coulomb = units.Hartree * units.Bohr
    assert dipolar_covariance(1e-7, 1.0) == pytest.approx(4 * np.pi / 3 * coulomb**2 * 1e-7, rel=1e-3)
    assert dipolar_covariance(10.0, 3.0) == pytest.approx(600 * units.kB * coulomb / 3, rel=1e-3)


def test_sites_too_deep_for_any_lattice_still_slow_the_carrier(small_lattices, rng):
    """A lone carrier's Marcus mobility falls as exp(-C (σ/kT)²), with C between 0.4 and 0.5."""
    scores = rng.standard_normal(216)
    narrow, wide = (bulk_of(cubic(6), size * KT * scores / scores.std()) for size in (4, 6))
    squares = (wide.deviations[0] ** 2 - narrow.deviations[0] ** 2) / KT**2
    assert 0.4 < np.log(narrow.mobility(300).mean / wide.mobility(300).mean) / squares < 0.6


def test_carriers_fill_the_traps_and_block_each_other(small_lattices, rng):
    energies = 0.1 * rng.standard_normal(216)
    lone, few, many = (bulk_of(cubic(6), energies, density=own).mobility(300).mean for own in (0, 1e12, 1e19))
    assert few == pytest.approx(lone, rel=0.02) and many > 5 * lone
    empty, filled = (bulk_of(cubic(6), 1e-6 * energies, density=own).mobility(300).mean for own in (0, 2e20))
    assert filled == pytest.approx(0.8 * empty, rel=1e-3)


def test_heat_and_a_field_help_and_a_weak_field_does_nothing(small_lattices, rng):
    bulk = bulk_of(cubic(6), 1.5 * dipolar_energies(6, rng), dipolar=1.5**2 * DIPOLAR)
    still, weak, strong = (bulk.mobility(300, field).mean for field in (0, 1e3, 5e5))
    assert weak == pytest.approx(still, rel=0.02) and min(strong, bulk.mobility(350).mean) > 1.5 * still


def test_two_deep_neighbours_that_keep_a_carrier_have_a_steady_state():
    rates = np.zeros((4, 4))
    rates[[0, 1, 2, 3, 2, 1], [1, 0, 3, 2, 1, 2]] = 1, 1, 1, 1, 1e-3, 1e-20
    populations = _steady_state(csr_matrix(rates), np.array([0.4, 0.4, 0.1, 0.1]))
    assert populations == pytest.approx([0, 0, 0.5, 0.5], abs=1e-9)


def test_a_dopant_traps_as_hoesterey_and_letson_say(small_lattices, rng):
    species = (np.arange(216) == 100).astype(int)
    energies = 1e-4 * rng.standard_normal(216)
    pure, doped = (bulk_of(cubic(6), energies - depth * species, species) for depth in (0, 0.2))
    expected = 1 / (1 + np.exp(0.2 / KT) / 215)
    assert doped.mobility(300).mean / pure.mobility(300).mean == pytest.approx(expected, rel=0.05)


def test_only_a_film_with_a_real_grain_has_directions(small_lattices, rng):
    energies = 0.05 * rng.standard_normal(216)
    plain, grained = (bulk_of(cubic(6, (0.005, 0.005, own)), energies).mobility(300) for own in (0.006, 0.02))
    assert plain.is_isotropic and plain.along("a") == plain.along("c")
    assert not grained.is_isotropic and grained.along("c") > 5 * grained.along("a")


def test_golden_rule_rates_are_balanced_and_marcus_rates_if_all_modes_are_slow():
    h = cubic(2)
    gaps = np.linspace(-0.4, 0.4, len(h.pairs))

    def rates(theory, quantum, gaps):
        spectra = [Spectrum(np.array([quantum]), np.ones(1))] * 2
        law = RateLaw(theory, np.array([0.1, 0.3]), np.arange(8) % 2, spectra)
        return law.rates(h, 0.05, 300).climbing(gaps)

    assert rates(GOLDEN_RULE, 1e-3, gaps) == pytest.approx(rates(MARCUS, 1e-3, gaps), rel=0.02, abs=1e-10)
    up, down = (rates(GOLDEN_RULE, 0.17, sign * gaps) for sign in (1, -1))
    assert up / down == pytest.approx(np.exp(-gaps / KT))
    assert (rates(GOLDEN_RULE, 0.17, 0 * gaps) > 1.3 * rates(MARCUS, 0.17, 0 * gaps)).all()
