"""Dynamics in which molecules move and turn as they should, but vibrate more slowly.

A C-C stretch has a quantum of 7 kT. As a classical motion it pumps the carrier into states that no thermal
energy reaches, and the mobility comes out several times too high. Slowed to about kT, it is a classical mode
with the same λ and the same Boltzmann distribution, which is what Marcus theory takes it for.

With S a projection on each molecule's rigid motions plus the rest over the slowing, dR/dt = Sᵀ p / m and
dp/dt = S F. That conserves the usual energy.
"""

import numpy as np
from ase import Atoms
from scipy.sparse import csr_array

from ase_orbml.structure.molecules import frame_bonds
from ase_orbml.structure.periodic import connect


class Molecules:
    """Which atoms move together. `atoms` must hold whole molecules, and stay unwrapped."""

    def __init__(self, atoms: Atoms) -> None:
        roots = connect(atoms.positions, frame_bonds(atoms))[0]
        self.of_atom = np.unique(roots, return_inverse=True)[1]
        self.masses = atoms.get_masses()[:, None]
        self.summing = csr_array((np.ones(len(atoms)), (self.of_atom, np.arange(len(atoms)))))
        self.shares = self.masses / (self.summing @ self.masses)[self.of_atom]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each atom, the sum of (n_atoms, k) values over its molecule."""
        return (self.summing @ values)[self.of_atom]


class Pose:
    """The rigid motions of the molecules at (n_atoms, 3) positions."""

    def __init__(self, molecules: Molecules, positions: np.ndarray) -> None:
        self._molecules = molecules
        self._arms = positions - molecules.totals(molecules.shares * positions)
        squares = (molecules.masses * self._arms)[:, :, None] * self._arms[:, None]
        moments = (molecules.summing @ squares.reshape(-1, 9)).reshape(-1, 3, 3)
        inertias = moments.trace(axis1=1, axis2=2)[:, None, None] * np.eye(3) - moments
        # A linear molecule does not turn about its axis.
        self._inverse_inertias = np.linalg.pinv(inertias, 1e-3, hermitian=True)

    def internal(self, momenta: np.ndarray) -> np.ndarray:
        """The part of (n_atoms, 3) momenta or forces that neither moves nor turns a molecule."""
        molecules = self._molecules
        torques = molecules.summing @ np.cross(self._arms, momenta)
        spins = np.einsum("mij,mj->mi", self._inverse_inertias, torques)
        turning = molecules.masses * np.cross(spins[molecules.of_atom], self._arms)
        return momenta - molecules.shares * molecules.totals(momenta) - turning

    def slowed(self, momenta: np.ndarray, slowing: float) -> np.ndarray:
        """Momenta or forces whose `internal` part is divided by `slowing`."""
        return momenta - (1 - 1 / slowing) * self.internal(momenta)
