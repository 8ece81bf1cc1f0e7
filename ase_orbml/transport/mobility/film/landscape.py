"""The statistics of a film's frozen site energies, from which a larger film's are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from ase import units
from scipy.fft import fftfreq, fftn, ifftn

from ase_orbml.environment.ewald import COULOMB
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.md.force_field import closed_cell

# Of the molecules' spacing: the width over which a carrier's charge is spread, and a grid's step.
_SPREAD, _STEP = 0.5, 0.4
# A species' variance is drawn towards that of all, as if it had this many more molecules with that one.
_PRIOR = 5
_MOST_PAIRS = 1_000_000
# K, at which a simulated melt's dipoles freeze. The result depends little on it.
_FREEZING = 600.0


@dataclass(frozen=True)
class Landscape:
    """Gaussian energies, in eV, that are the sum of three independent parts.

    One is each molecule's own, one comes from its neighbours, and one from dipoles. The last one's
    correlation falls as 1/r, so a small cell lacks some of its variance.

    Attributes:
        means, deviations: (species,) in the given cell. counts: (species,) of its molecules.
        parts: (3,) the sizes of the three, which add up to a variance of 1 in the given cell.
        spacing: in Å, between molecules.
        correlation: between the energies of molecules that lie a spacing apart.
        redundancy: by which the correlation divides the number of independent molecules.
    """

    means: np.ndarray
    deviations: np.ndarray
    counts: np.ndarray
    parts: np.ndarray
    spacing: float
    correlation: float
    redundancy: float

    @classmethod
    def of(cls, h: Hamiltonian, energies: np.ndarray, species: np.ndarray, dipolar: float) -> "Landscape":
        """energies, species: (molecules,) of `h`. dipolar: from `dipolar_covariance`."""
        counts = np.bincount(species)
        means = np.bincount(species, energies) / counts
        excess = energies - means[species]
        pooled = excess @ excess / max(len(species) - len(counts), 1)
        deviations = np.sqrt((np.bincount(species, excess**2) + _PRIOR * pooled) / (counts - 1 + _PRIOR))
        scores = excess / (deviations[species] + 1e-12)

        spacing = _spacing(h)
        grid = _Grid(h, spacing)
        origins = np.arange(len(scores))[:: -(-(len(scores) ** 2) // _MOST_PAIRS)]
        others = origins[:, None] != np.arange(len(scores))
        apart = (grid.places[origins, None] - grid.places)[others] % grid.shape
        covariances = ifftn(grid.spectra, axes=(1, 2, 3)).real
        shapes = covariances[:, *apart.T]
        floors = shapes.mean(1)
        products = (scores[origins, None] * scores)[others]
        short, long = shapes - floors[:, None]
        of_dipoles = 4 * np.pi * _SPREAD**2 * dipolar / (spacing * pooled + 1e-24)
        of_neighbours = max(short @ (products - of_dipoles * long) / (short @ short), 0)
        sizes = np.array([of_neighbours, of_dipoles])
        shares = sizes * (covariances[:, 0, 0, 0] - floors)
        sizes /= max(shares.sum(), 1)
        fitted = sizes @ (short, long)
        vectors = ((apart / grid.shape + 0.5) % 1 - 0.5) @ grid.cell
        distances = np.linalg.norm(vectors, axis=1)
        near = distances <= max(1.2 * spacing, distances.min())
        parts = np.array([max(1 - shares.sum(), 0), *sizes])
        redundancy = 1 + fitted @ fitted / len(origins)
        return cls(means, deviations, counts, parts, spacing, float(fitted[near].mean()), float(redundancy))

    @classmethod
    def mean(cls, landscapes: Sequence["Landscape"]) -> "Landscape":
        """Of one film at several times."""
        means, parts = (np.mean([getattr(own, name) for own in landscapes], 0) for name in ("means", "parts"))
        deviations = np.sqrt(np.mean([own.deviations**2 for own in landscapes], 0))
        return replace(landscapes[0], means=means, deviations=deviations, parts=parts)

    def scores(self, lattice: Hamiltonian, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """(molecules,) drawn energies in units of the `deviations`, and their expected standard deviation."""
        grid = _Grid(lattice, self.spacing)
        spectrum = np.tensordot(self.parts[1:], grid.spectra, 1)
        field = ifftn(fftn(rng.standard_normal(grid.shape)) * np.sqrt(spectrum)).real
        drawn = field[*grid.places.T] + np.sqrt(self.parts[0]) * rng.standard_normal(len(grid.places))
        deviation = np.sqrt(self.parts[0] + spectrum.mean())
        # The luck of one lattice is not the film's.
        return (drawn - drawn.mean()) * deviation / drawn.std(), float(deviation)


def dipolar_covariance(dipole_density: float, dielectric: float) -> float:
    """A in eV² Å, where A / r is the covariance of far sites' energies in a frozen polar liquid.

    A small cell has too few long waves to measure it, so Onsager's static dielectric constant gives it.

    dipole_density: the molecules' squared dipoles per volume, in e²/Å. dielectric: the optical constant.
    """
    thermal = units.kB * _FREEZING
    middle = dielectric + 4 * np.pi * COULOMB * dipole_density * (dielectric + 2) ** 2 / (9 * thermal)
    static = (middle + np.sqrt(middle**2 + 8 * dielectric**2)) / 4
    return float(max(thermal * COULOMB * (1 / dielectric - 1 / static), 0))


class _Grid:
    """Over a frame's cell.

    places: (molecules, 3) the nearest points. spectra: (2, *shape) of the short and the dipolar part.
    """

    def __init__(self, h: Hamiltonian, spacing: float) -> None:
        self.cell = closed_cell(h.cell, h.pbc, h.centers)
        self.shape = np.ceil(np.linalg.norm(self.cell, axis=1) / (_STEP * spacing)).astype(int)
        centres = h.centers[np.unique(h.molecule, return_index=True)[1]]
        self.places = np.rint(centres @ np.linalg.inv(self.cell) * self.shape).astype(int) % self.shape
        orders = np.stack(np.meshgrid(*(fftfreq(n, 1 / n) for n in self.shape), indexing="ij"), -1)
        squares = np.square(2 * np.pi * _SPREAD * spacing * orders @ np.linalg.inv(self.cell).T).sum(-1)
        squares[0, 0, 0] = np.inf
        per_molecule = self.shape.prod() * spacing**3 / abs(np.linalg.det(self.cell))
        self.spectra = per_molecule * np.exp(-squares) / np.array([np.ones(squares.shape), squares])


def _spacing(h: Hamiltonian) -> float:
    """The edge of the cube that a molecule fills."""
    cell = closed_cell(h.cell, h.pbc, h.centers)
    lengths = np.linalg.norm(cell, axis=1)
    # A layer is at least one molecule thick.
    filled = np.where(h.pbc, 1, (np.ptp(h.centers @ cell.T, axis=0) / lengths + 5) / lengths)
    return float((abs(np.linalg.det(cell)) * filled.prod() / (h.molecule.max() + 1)) ** (1 / 3))
