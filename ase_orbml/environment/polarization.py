"""Site energies in a polarisable medium: the frozen charges' screened field, and the carrier's own cloud.

A self-consistent solution for every site would cost a solve each. So the frozen field is screened once a
frame, and each site's cloud is a local sum, scaled to the full solution for one site of its species.
"""

from itertools import product

import numpy as np
from scipy.spatial import KDTree

from ase_orbml.environment.dipoles import DAMPING, InducedDipoles
from ase_orbml.environment.ewald import COULOMB, CoulombSum
from ase_orbml.environment.medium import Medium
from ase_orbml.hamiltonian.series import group_means

# Å. A full solution keeps the carrier this far from its images.
WIDTH = 30.0
# Å. The local sum reaches this far beyond a site's charge, and hands over to a continuum in its last stretch.
_REACH, _FADE = 9.0, 3.0
# Of a carrier. Atoms with less are left out of the local sum.
_FAINT = 2e-3
# Å. How far molecules are shaken to see how much of a fluctuation survives the screening.
_SHAKE = 0.1


class Polarization:
    """Calibrated on one geometry of a medium, whose `cloud` (n,) is the carrier's charge on every site.

    Attributes:
        dielectric: the mean optical dielectric constant, or None unless all axes are periodic.
    """

    def __init__(
        self, medium: Medium, cloud: np.ndarray, species: np.ndarray, whole: np.ndarray, lattice: np.ndarray
    ) -> None:
        self.medium = medium
        self.cloud = cloud
        self.species = species
        self.dielectric = None
        if len(lattice) == 3:
            self.dielectric = float(InducedDipoles(medium, whole, lattice).dielectric_tensor().trace() / 3)
        wide = InducedDipoles(*medium.widened(whole, lattice, WIDTH))
        # Dipoles weaken each other, so a denser place gains less than its sum: Clausius and Mossotti's slope.
        self.saturation = (self.dielectric + 2) / (3 * self.dielectric) if self.dielectric else 1.0
        local = self._local_energies(whole, lattice)
        self.scales = np.zeros(len(species))
        for kind in np.unique(species):
            copies = np.flatnonzero(species == kind)
            typical = copies[np.argsort(local[copies])[len(copies) // 2]]
            if local[typical] > 0:
                self.scales[copies] = self.full_energy(wide, typical) / local[typical]

    def full_energy(self, wide: InducedDipoles, site: int) -> float:
        """One site's polarisation energy in eV, from the dipoles of the widened medium."""
        charges = np.zeros(len(wide.whole))
        charges[: len(self.cloud)] = self.cloud * (self.medium.site == site)
        return wide.polarization_energy(charges, self.dielectric)

    def energies(self, whole: np.ndarray, lattice: np.ndarray) -> np.ndarray:
        """(sites,) each one's polarisation energy in eV, which is negative."""
        return self.scales * self._local_energies(whole, lattice)

    def screening(self, whole: np.ndarray, lattice: np.ndarray, coulomb: CoulombSum) -> np.ndarray:
        """(sites,) what the dipoles that the frozen charges induce add to each site's energy."""
        return _screening(InducedDipoles(self.medium, whole, lattice, coulomb), self.cloud)

    def surviving_share(self, whole: np.ndarray, lattice: np.ndarray) -> float:
        """How much of the bare shifts' disorder is left after screening. Shaking gives a crystal some."""
        medium, whole, lattice = self.medium.widened(whole, lattice, WIDTH)
        cloud = np.resize(self.cloud, len(whole))
        shaken = whole + np.random.default_rng(0).normal(0, _SHAKE, whole.shape)[medium.piece]
        dipoles = InducedDipoles(medium, shaken, lattice)
        bare = per_site(medium, cloud * dipoles.coulomb.potential(medium.charges))
        species = np.resize(self.species, len(bare))
        bare -= group_means(species, bare)
        return float(np.clip(1 + bare @ _screening(dipoles, cloud) / (bare @ bare + 1e-8), 0, 1))

    def _local_energies(self, whole: np.ndarray, lattice: np.ndarray) -> np.ndarray:
        """(sites,) in proportion to the energies, from induced dipoles that do not feel each other."""
        medium = self.medium
        charged = np.flatnonzero((medium.site >= 0) & (abs(self.cloud) > _FAINT))
        charged = charged[np.argsort(medium.site[charged], kind="stable")]
        members = np.split(charged, np.cumsum(np.bincount(medium.site[charged]))[:-1])
        centres = np.array(
            [abs(self.cloud[own]) @ whole[own] / abs(self.cloud[own]).sum() for own in members]
        )
        radii = _REACH + np.array(
            [np.linalg.norm(whole[o] - c, axis=1).max() for o, c in zip(members, centres)]
        )
        homes = np.floor(centres @ np.linalg.pinv(lattice)) @ lattice if len(lattice) else 0 * centres
        atoms, places = _with_halo(whole, lattice, radii.max())
        tree = KDTree(places)
        density = medium.polarizabilities.sum() / abs(np.linalg.det(lattice)) if len(lattice) == 3 else 0
        energies = 4 * np.pi * density / (radii - _FADE / 2)
        for site, own in enumerate(members):
            near = np.array(tree.query_ball_point(centres[site] - homes[site], radii[site]), int)
            others, at = atoms[near], places[near] + homes[site]
            outside = (medium.site[others] != site) | (abs(at - whole[others]).max(1) > 1e-3)
            others, at = others[outside], at[outside] - centres[site]
            sources = whole[own] - centres[site]
            squared = np.square(at).sum(1)
            cubed = (squared[:, None] + np.square(sources).sum(1) - 2 * at @ sources.T) ** 1.5
            sizes = np.sqrt(np.outer(medium.polarizabilities[others], medium.polarizabilities[own]))
            pulls = -np.expm1(-DAMPING * cubed / sizes) / cubed * (self.cloud[own] / self.cloud[own].sum())
            fields = at * pulls.sum(1, keepdims=True) - pulls @ sources
            weights = (
                np.clip((radii[site] - np.sqrt(squared)) / _FADE, 0, 1) * medium.polarizabilities[others]
            )
            energies[site] += weights @ np.square(fields).sum(1)
        return energies**self.saturation


def per_site(medium: Medium, values: np.ndarray) -> np.ndarray:
    """Sum (n,) values over each site's atoms."""
    return np.bincount(medium.site + 1, values)[1:]


def _screening(dipoles: InducedDipoles, cloud: np.ndarray) -> np.ndarray:
    induced = dipoles.induced_by(dipoles.field_of(dipoles.medium.charges))
    return COULOMB * per_site(dipoles.medium, cloud * dipoles.potential_of(induced))


def _with_halo(positions: np.ndarray, lattice: np.ndarray, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """The atoms, and the places of their images within `margin` of the cell."""
    if not len(lattice):
        return np.arange(len(positions)), positions
    dual = np.linalg.pinv(lattice)
    wrapped = positions - np.floor(positions @ dual) @ lattice
    fractions = wrapped @ dual
    reach = margin * np.linalg.norm(dual, axis=0)
    atoms, places = [], []
    for shift in product(*(range(-span, span + 1) for span in np.ceil(reach).astype(int))):
        inside = np.flatnonzero((abs(fractions + shift - 0.5) < 0.5 + reach).all(1))
        atoms.append(inside)
        places.append(wrapped[inside] + shift @ lattice)
    return np.concatenate(atoms), np.concatenate(places)
