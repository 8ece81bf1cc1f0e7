"""The mobility of an endless film, on a lattice with a small one's couplings and newly drawn energies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ase import units
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, softmax

from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.transport.mobility.drift import Drift
from ase_orbml.transport.mobility.film.landscape import Landscape
from ase_orbml.transport.mobility.hopping import from_networks
from ase_orbml.transport.mobility.master import Network, free_energies
from ase_orbml.transport.mobility.patchwork import grown, patchwork
from ase_orbml.transport.mobility.rates import RateLaw
from ase_orbml.transport.mobility.tensor import Mobility

# Carriers per cm³ in a time-of-flight measurement: a twentieth of the charge of 2 μm at 3e5 V/cm. Up to
# 120 meV of disorder that is the dilute limit. Beyond, a lone carrier would wait in sites that no sample has.
TIME_OF_FLIGHT = 1e14
# Molecules in the lattice, and in the smaller one that gives slopes and the effect of a field.
MOLECULES, FEWER_MOLECULES = 60_000, 6_000
# A lattice holds no more pairs than this many for each of those molecules.
_PAIRS = 20
# eV. Weaker couplings carry nothing.
_FAINT = 2e-5
# Of the highest principal mobility over the lowest. A hundred molecules reach 2 by chance.
_ANISOTROPIC = 3.0
# The logarithm of the factor by which λ and the disorder are varied.
_VARIED = 0.05
# Species whose mean energies get an error of their own.
_MOST_VARIED = 3
_CM3 = 1e-24  # in one Å³


class Lattice(NamedTuple):
    """h: with each level's height in its molecule. scores, width: from `Landscape.scores`."""

    h: Hamiltonian
    species: np.ndarray
    scores: np.ndarray
    width: float


@dataclass(frozen=True)
class Bulk:
    """Attributes:
    film: the frozen levels, less their molecules' free energies, and the root mean square couplings.
    outer: the surroundings' λ in eV.
    carrier_density: per cm³, or 0 for a lone carrier.
    """

    film: Hamiltonian
    landscape: Landscape
    law: RateLaw
    outer: float
    carrier_density: float
    seed: int

    def mobility(self, temperature: float, field: float = 0.0) -> Mobility:
        """In a field, the mean over the axes. An isotropic film's tensor is a multiple of the unit matrix."""
        mobility = self._solved(self.lattice, temperature)
        values = np.linalg.eigvalsh(mobility.tensor)
        if values[-1] < _ANISOTROPIC * values[0]:
            mobility = replace(mobility, samples=mobility.mean * np.eye(3)[None], is_isotropic=True)
        if field and mobility.mean > 0:
            mobility = replace(mobility, samples=mobility.samples * self._gain(temperature, field))
        return mobility

    def statistical_error(self, temperature: float) -> tuple[float, int]:
        """Of the mobility's logarithm between films of this size, and the number of independent molecules."""
        landscape = self.landscape
        presence = self.presence(temperature)
        count = 1 / (presence @ (1 / np.maximum(landscape.counts - 1, 1))) / landscape.redundancy
        # What the bulk adds to the cell's variance is not sampled.
        of_disorder = self.disorder_slope(temperature) / (self.lattice.width**2 * np.sqrt(2 * count))
        of_means = [self._change(temperature, landscape=own) for own in self._with_other_means(presence)]
        # How far the axes differ by chance tells how well the film samples its couplings.
        values = np.linalg.eigvalsh(self._solved(self.lattice, temperature).tensor)
        is_isotropic = self.mobility(temperature).is_isotropic
        of_couplings = values.std() / values.mean() / np.sqrt(2) if is_isotropic else 0
        return float(np.linalg.norm([of_disorder, of_couplings, *of_means])), max(round(count), 2) + 1

    def disorder_slope(self, temperature: float) -> float:
        """Of the mobility's logarithm, by that of the disorder."""
        wider = replace(self.landscape, deviations=np.exp(_VARIED) * self.landscape.deviations)
        return self._change(temperature, landscape=wider) / _VARIED

    def reorganization_slope(self, temperature: float) -> float:
        """Of the mobility's logarithm, by that of the inner λ."""
        return self._change(temperature, law=self.law.scaled(np.exp(_VARIED))) / _VARIED

    def presence(self, temperature: float) -> np.ndarray:
        """(species,) a lone carrier's share of time on each."""
        thermal = units.kB * temperature
        exponents = (self.deviations / thermal) ** 2 / 2 - self.landscape.means / thermal
        return softmax(exponents + np.log(self.landscape.counts))

    @property
    def deviations(self) -> np.ndarray:
        """(species,) the frozen disorder of the bulk, in eV."""
        return self.landscape.deviations * self.lattice.width

    @cached_property
    def lattice(self) -> Lattice:
        return self._grown(MOLECULES)

    @cached_property
    def _smaller(self) -> Lattice:
        return self._grown(FEWER_MOLECULES)

    @cached_property
    def _memo(self) -> dict[tuple[int, float], Mobility]:
        return {}

    def _grown(self, molecules: int) -> Lattice:
        film, kept = self.film, abs(self.film.couplings) > _FAINT
        links = {name: getattr(film, name)[kept] for name in ("pairs", "shifts", "vectors", "couplings")}
        room = int(molecules / max(len(self.law.species), kept.sum() / _PAIRS))
        cube = np.where(film.pbc, 1e9 / (np.linalg.norm(film.cell, axis=1) + 1e-9), 1)
        tiles = grown(np.ones(3, int), cube, room)
        rng = np.random.default_rng(self.seed)
        h = patchwork([replace(film, **links)], tiles, rng)
        h = replace(h, site_energies=np.tile(film.site_energies, tiles.prod()))
        return Lattice(h, np.tile(self.law.species, tiles.prod()), *self.landscape.scores(h, rng))

    def _solved(self, lattice: Lattice, temperature: float) -> Mobility:
        """Paths are found at the same energy in any large lattice. The deep sites where a carrier waits are
        not, so the number of carriers comes from the Gaussians themselves."""
        key = len(lattice.scores), temperature
        if key not in self._memo:
            network, carriers = self._network(lattice, temperature)
            mobility = from_networks([(network, 1)], self.law.theory)
            share = np.exp(network.log_carriers - np.log(len(lattice.scores)) - carriers)
            self._memo[key] = replace(mobility, samples=share * mobility.samples, cell=self.film.cell)
        return self._memo[key]

    def _network(self, lattice: Lattice, temperature: float) -> tuple[Network, float]:
        """With the logarithm of what `Network.log_carriers` would be for each molecule of an endless one."""
        means, deviations = self.landscape.means, self.landscape.deviations
        energies = means[lattice.species] + deviations[lattice.species] * lattice.scores
        h = replace(lattice.h, site_energies=lattice.h.site_energies + energies[lattice.h.molecule])
        thermal = units.kB * temperature
        centres = (means[self.law.species] + free_energies(self.film, temperature)) / thermal
        widths = deviations[self.law.species] * lattice.width / thermal
        rates = self.law.rates(h, self.outer, temperature)
        if not self.carrier_density:
            return Network(h, rates), float(logsumexp(widths**2 / 2 - centres) - np.log(len(centres)))
        filling = self.carrier_density * _CM3 * self.landscape.spacing**3
        return Network(h, rates, thermal * _fermi_level(centres, widths, filling)), float(np.log(filling))

    def _gain(self, temperature: float, field: float) -> float:
        network = self._network(self._smaller, temperature)[0]
        drift = Drift(network, field)
        driven = np.mean([drift.mobility(axis) for axis in np.eye(3)])
        return float(driven / from_networks([(network, 1)], self.law.theory).mean)

    def _change(self, temperature: float, **changes: Landscape | RateLaw) -> float:
        """Of the mobility's logarithm, with the same random numbers."""
        other = replace(self, **changes)  # type: ignore[arg-type]
        before, after = (own._solved(self._smaller, temperature).mean + 1e-300 for own in (self, other))
        return float(np.log(after / before))

    def _with_other_means(self, presence: np.ndarray) -> Iterator[Landscape]:
        """Each has one species' mean a standard error higher. One species alone has no level to matter."""
        landscape = self.landscape
        errors = landscape.deviations / np.sqrt(landscape.counts)
        for kind in np.argsort(-presence)[: _MOST_VARIED * (len(presence) > 1)]:
            yield replace(landscape, means=landscape.means + errors * (np.arange(len(errors)) == kind))


def _fermi_level(centres: np.ndarray, widths: np.ndarray, filling: float) -> float:
    """In kT, of Gaussians with (molecules,) such centres and widths, of which that share is filled."""
    if filling >= 0.5:
        raise ValueError("the carrier density would fill over half of the molecules: give it per cm³")
    scores = np.linspace(-12, 12, 1201)
    some = slice(None, None, -(-len(centres) // 500))
    energies = centres[some, None] + widths[some, None] * scores
    weights = softmax(-(scores**2) / 2)
    return brentq(
        lambda level: np.mean(expit(level - energies) @ weights) / filling - 1,
        energies.min() - 200,
        energies.max() + 1,
    )
