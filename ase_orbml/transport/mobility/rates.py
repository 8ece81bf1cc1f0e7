"""Hopping rates, per fs. They obey detailed balance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from ase import units
from scipy.special import gammaln

from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.transport.constants import HBAR
from ase_orbml.transport.vibronic.spectrum import Spectrum

MARCUS, JORTNER, GOLDEN_RULE = "Marcus hopping", "Marcus-Levich-Jortner hopping", "golden-rule hopping"
# eV. The C-C stretches that carry most of a conjugated molecule's reorganisation energy.
VIBRATION = 0.17
# The share of it that bends and torsions carry, which are soft enough to count as classical.
CLASSICAL_SHARE = 0.25
_MOST_QUANTA = 40
# eV: the quantum of the surroundings' motion, and their least λ. Lone modes would give no rate between lines.
_SLOW, _LEAST_OUTER = 1e-4, 0.01
# In kT: the gaps at which the golden rule is tabulated. Further out it is lost in rounding.
_GAPS = np.linspace(0, 40, 801)


@dataclass(frozen=True)
class Rates:
    """Of p pairs.

    Attributes:
        couplings: (p,) in eV.
        inner: (p,) the two molecules' reorganisation energy. outer: that of their surroundings.
        quantum: Marcus-Levich-Jortner theory, in which the stretches tunnel, in place of Marcus theory.
    """

    couplings: np.ndarray
    inner: np.ndarray
    outer: float
    temperature: float
    quantum: bool

    def climbing(self, gaps: np.ndarray) -> np.ndarray:
        """(p,) for hops whose energy rises by `gaps`."""
        if not self.quantum:
            return self._marcus(gaps, self.inner + self.outer)
        classical = CLASSICAL_SHARE * self.inner + self.outer
        huang_rhys = (1 - CLASSICAL_SHARE) * self.inner / VIBRATION
        downhill = np.zeros(len(gaps))
        for quanta in range(_MOST_QUANTA):
            weight = np.exp(quanta * np.log(huang_rhys) - huang_rhys - gammaln(quanta + 1))
            downhill += weight * self._marcus(quanta * VIBRATION - abs(gaps), classical)
        return downhill * np.exp(-gaps.clip(0) / (units.kB * self.temperature))

    def _marcus(self, gaps: np.ndarray, reorganization: np.ndarray) -> np.ndarray:
        width = reorganization * units.kB * self.temperature
        activation = np.exp(-((gaps + reorganization) ** 2) / (4 * width))
        return self.couplings**2 / HBAR * np.sqrt(np.pi / width) * activation


@dataclass(frozen=True)
class GoldenRates(Rates):
    """The quantum golden rule, in which each of the two molecules' modes tunnels as far as it can.

    Attributes:
        spectra: each species' modes. kinds: (p, 2) the species of each pair.
    """

    spectra: Sequence[Spectrum]
    kinds: np.ndarray

    def climbing(self, gaps: np.ndarray) -> np.ndarray:
        steps = gaps / (units.kB * self.temperature)
        logs = np.zeros(len(gaps))
        for rows, table in self._tables:
            logs[rows] = np.interp(abs(steps[rows]), _GAPS, table, right=-np.inf)
        return self.couplings**2 * np.exp(logs - steps / 2)

    @cached_property
    def _tables(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each two species, their pairs and the logarithm of the geometric mean of both ways' rates."""
        keys = self.kinds.min(1) * len(self.spectra) + self.kinds.max(1)
        tables = []
        for key in np.flatnonzero(np.bincount(keys)).tolist():
            first, second = (self.spectra[own] for own in divmod(key, len(self.spectra)))
            both = first.halfway_to(second).with_mode(_SLOW, max(self.outer, _LEAST_OUTER))
            rates = both.golden_rule(_GAPS * units.kB * self.temperature, self.temperature)
            tables.append((np.flatnonzero(keys == key), np.log(rates + 1e-300) + _GAPS / 2))
        return tables


@dataclass(frozen=True)
class RateLaw:
    """A theory of hopping, and what it needs of the molecules.

    Attributes:
        inner: (species,) λ in eV. species: (molecules,) indices into it, which repeat in a larger lattice.
        spectra: for the golden rule, the shape of each species' modes.
    """

    theory: str
    inner: np.ndarray
    species: np.ndarray
    spectra: Sequence[Spectrum] = ()

    def rates(self, h: Hamiltonian, outer: float, temperature: float) -> Rates:
        kinds = self.species[h.molecule[h.pairs] % len(self.species)]
        shared = h.couplings, self.inner[kinds].mean(1), outer, temperature, self.theory != MARCUS
        if self.theory != GOLDEN_RULE:
            return Rates(*shared)
        return GoldenRates(*shared, list(map(Spectrum.scaled_to, self.spectra, self.inner)), kinds)

    def scaled(self, factor: float) -> "RateLaw":
        return replace(self, inner=factor * self.inner)
