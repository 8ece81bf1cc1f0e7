"""Between ASE's cells and units and OpenMM's."""

from typing import Any

import numpy as np
import openmm
from ase import units
from ase.cell import Cell

# OpenMM counts in nm and kJ/mol.
NM = 10.0
KJ_PER_KCAL = 4.184
EV_PER_KJ = units.kJ / units.mol


def reduced_box(cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower triangular cell with the least skew, which is all that OpenMM takes.

    Also the rotation: OpenMM's vectors, times it, are in ASE's axes.
    """
    lower, rotation = Cell(cell * Cell(cell).handedness).standard_form()
    box = np.tril(lower.array * np.sign(lower.array.diagonal())[:, None])
    for row, axis in ((2, 1), (2, 0), (1, 0)):
        box[row] -= np.round(box[row, axis] / box[axis, axis]) * box[axis]
        # At exactly half a vector, rounding may fall on the side that OpenMM refuses.
        box[row, axis] = np.clip(box[row, axis], *(0.4999999999 * box[axis, axis] * np.array([-1, 1])))
    return box, rotation


def new_context(system: Any, integrator: Any, platform: str, threads: int | None) -> Any:
    options = {"Threads": str(threads)} if threads and platform == "CPU" else {}
    return openmm.Context(system, integrator, openmm.Platform.getPlatformByName(platform), options)


def set_geometry(context: Any, positions: np.ndarray, cell: np.ndarray | None) -> np.ndarray:
    """Returns the rotation of `reduced_box`."""
    rotation = np.eye(3)
    if cell is not None:
        box, rotation = reduced_box(cell)
        context.setPeriodicBoxVectors(*box / NM)
    context.setPositions(positions @ rotation.T / NM)
    return rotation


def get_positions(context: Any) -> np.ndarray:
    """In Å, along OpenMM's axes."""
    return plain(context.getState(getPositions=True).getPositions(asNumpy=True)) * NM


def plain(quantity: Any) -> Any:
    return quantity.value_in_unit_system(openmm.unit.md_unit_system)
