"""The surroundings' electrostatics between two of its sums, which cost as much as the force field."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from ase_orbml.environment.embedded import EmbeddedBuilder
from ase_orbml.hamiltonian.series import image_shifts


class Surroundings(NamedTuple):
    """The molecules' electrostatic `energies`, and the carrier's `forces` from them, at some `positions`."""

    energies: np.ndarray
    forces: np.ndarray
    positions: np.ndarray

    def work(self, atoms: Atoms) -> float:
        """What the forces have done since, in eV. It comes off the energy."""
        moves = atoms.positions - self.positions
        moves -= image_shifts(moves, atoms.cell.array, atoms.pbc) @ atoms.cell.array
        # BLAS would wake its threads, which then spin on the force field's core.
        return float((self.forces * moves).sum())


def has_electrostatics(builder: Any) -> bool:
    return isinstance(builder, EmbeddedBuilder) and builder.options.electrostatics


def holding(builder: Any, surroundings: Surroundings | None) -> AbstractContextManager[None]:
    return nullcontext() if surroundings is None else builder.holding_electrostatics(surroundings.energies)
