"""The energy of a carrier in the field of the other molecules."""

from copy import copy
from typing import Any

import numpy as np

from ase_orbml.environment.ewald import SKIN, CoulombSum
from ase_orbml.environment.medium import Medium
from ase_orbml.environment.polarization import Polarization, per_site
from ase_orbml.environment.site_energies import group_means
from ase_orbml.kernels.system import NEGLIGIBLE
from ase_orbml.structure.periodic import minimum_image, reduced_lattice
from ase_orbml.structure.topology import Species, Topology

POLARIZATIONS = ("induced", "scaled", "none")


class ElectrostaticShift:
    """Args:
    medium: the frame's charges and polarisabilities.
    cloud: (n_atoms,) the charge that a carrier adds to each atom of its site.
    polarization: one of POLARIZATIONS; see `EmbeddedBuilder`.
    positions, cell: the geometry at which the polarisation is calibrated.
    """

    def __init__(
        self,
        topology: Topology,
        medium: Medium,
        cloud: np.ndarray,
        polarization: str,
        positions: np.ndarray,
        cell: np.ndarray,
    ) -> None:
        self.pbc = topology.pbc
        self.medium = medium
        self.cloud = cloud
        self.induced: Polarization | None = None
        self.dielectric: float | None = None
        # Dipoles keep more of each pair, and cost far more than listing the pairs anew.
        self._sum = CoulombSum(medium.pieces, skin=SKIN if polarization == "none" else 0)
        self._share = 1.0
        self._offsets = np.zeros(topology.n_molecules)
        if polarization == "none":
            return
        lattice = reduced_lattice(cell, self.pbc)
        whole = medium.whole(positions, lattice)
        species = topology.species_of_molecule
        full = Polarization(medium, cloud, species, whole, lattice)
        self.dielectric = full.dielectric
        if polarization == "induced":
            self.induced = full
            return
        share = full.surviving_share(whole, lattice)
        missing = (1 - share) * self.energies(positions, cell) + self._polarised(full, whole)
        self._offsets = group_means(species, missing)
        self._share = share
        self._sum = CoulombSum(medium.pieces)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_sum": copy(self._sum)}

    def energies(self, positions: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """(n_molecules,) in eV."""
        self._positions = positions.copy()
        self._lattice = reduced_lattice(cell, self.pbc)
        whole = self.medium.whole(positions, self._lattice)
        self._sum.move(whole, self._lattice)
        bare = per_site(self.medium, self.cloud * self._sum.potential(self.medium.charges))
        if self.induced is None:
            return self._share * bare + self._offsets
        return bare + self._polarised(self.induced, whole)

    def forces(self, populations: np.ndarray) -> np.ndarray:
        """Minus the gradient of `populations @ energies`, at the last geometry."""
        if self.induced is not None:
            raise ValueError('induced dipoles give no forces: use polarization="scaled"')
        medium = self.medium
        matters = abs(populations) > NEGLIGIBLE * abs(populations).max()
        forces = -self._sum.gradient(self._share * self.cloud * (matters * populations)[medium.site])
        # A hydrogen held at a fixed length can only swing: the rest of its force goes to its parent.
        arms = minimum_image(self._positions[medium.held] - self._positions[medium.holders], self._lattice)
        squares = (arms**2).sum(1, keepdims=True)
        pull = forces[medium.held]
        swing = pull - arms * (arms * pull).sum(1, keepdims=True) / squares
        forces[medium.held] = swing * medium.held_lengths[:, None] / np.sqrt(squares)
        np.add.at(forces, medium.holders, pull - forces[medium.held])
        return forces

    def _polarised(self, full: Polarization, whole: np.ndarray) -> np.ndarray:
        return full.screening(whole, self._lattice, self._sum) + full.energies(whole, self._lattice)


def carrier_cloud(topology: Topology, weights: list[np.ndarray], sign: int) -> np.ndarray:
    """(n_atoms,) from each group's (copies, n) orbital weights. A cap's share goes to the other atoms."""
    cloud = np.zeros(len(topology.numbers))
    for group, own in zip(topology.groups, weights):
        real = topology.numbers[group.atoms] == group.species.numbers
        shares = real * symmetrized(group.species, own)
        cloud[group.atoms[real]] = (sign * shares / shares.sum(1, keepdims=True))[real]
    return cloud


def symmetrized(species: Species, weights: np.ndarray) -> np.ndarray:
    """(copies, n) orbital weights, averaged over the copies and over equivalent atoms."""
    classes = np.unique(species.classes, return_inverse=True)[1]
    means = (np.bincount(classes, weights.mean(0)) / np.bincount(classes))[classes]
    return means / means.sum()
