"""The vibrations that a carrier displaces, and the quantum golden rule for a hop among them."""

from dataclasses import dataclass

import numpy as np
from ase import units
from numpy.typing import ArrayLike

from ase_orbml.transport.constants import HBAR

# fs. The step resolves a C-H stretch, and the last time any line that is wider than 2 meV.
_TIMES = np.arange(0, 2000, 0.5)
# Of ħω / 2kT. A mode beyond it is in its ground state.
_FROZEN = 100


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Of m harmonic modes, in eV.

    Attributes:
        energies: (m,) ħω.
        reorganizations: (m,) what each adds to the λ of a hop between two such sites.
    """

    energies: np.ndarray
    reorganizations: np.ndarray

    @property
    def total(self) -> float:
        """λ."""
        return float(self.reorganizations.sum())

    def scaled_to(self, total: float) -> "Spectrum":
        return Spectrum(self.energies, self.reorganizations * (total / self.total))

    def with_mode(self, energy: float, reorganization: float) -> "Spectrum":
        return Spectrum(np.append(self.energies, energy), np.append(self.reorganizations, reorganization))

    def halfway_to(self, other: "Spectrum") -> "Spectrum":
        """Of a hop from such a site to the `other` kind."""
        halves = np.append(self.reorganizations, other.reorganizations) / 2
        return Spectrum(np.append(self.energies, other.energies), halves)

    def stiffness(self, temperature: float) -> np.ndarray:
        """(m,) ħω / 2kT."""
        return np.minimum(self.energies / (2 * units.kB * temperature), _FROZEN)

    def variances(self, temperature: float) -> np.ndarray:
        """(m,) of a site's energy in eV², as far as it can exchange heat. A classical mode gives λkT."""
        return self.reorganizations * self.energies / (2 * np.sinh(self.stiffness(temperature)))

    def activations(self, temperature: float) -> np.ndarray:
        """(m,) minus the logarithm of what each leaves of a hop's rate. A classical mode gives λ / 4kT."""
        return self.reorganizations / self.energies * np.tanh(self.stiffness(temperature) / 2)

    def golden_rule(self, gaps: ArrayLike, temperature: float, broadening: float = 0.0) -> np.ndarray:
        """The rate over V², per fs and eV², of hops whose energy rises by `gaps`.

        It obeys detailed balance, and is Marcus's rate if all modes are slow. Its precision falls with the
        rate, and is lost where a gap is many times λ.

        broadening: in eV, the half-width of every line. Lone modes need one. Slow ones give their own.
        """
        swings = 2 * self.variances(temperature) / self.energies**2
        exponents = (np.cos(np.outer(_TIMES, self.energies / HBAR)) - 1) @ swings - broadening / HBAR * _TIMES
        lasting = exponents > -30
        correlation = np.exp(exponents[lasting] - self.activations(temperature).sum())
        correlation[0] /= 2
        gaps = np.asarray(gaps, float)
        integrals = np.cos(np.multiply.outer(gaps / HBAR, _TIMES[lasting])) @ correlation * _TIMES[1]
        return 2 / HBAR**2 * integrals.clip(0) * np.exp(-gaps / (2 * units.kB * temperature))
