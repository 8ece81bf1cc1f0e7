"""Between ASE's cells and units and OpenMM's."""

import os
from contextlib import suppress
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


def new_context(system: Any, integrator: Any, platform: str | None, threads: int | None) -> Any:
    """`platform` and `threads` are those of `ForceField`."""
    platform = platform or ("CPU" if threads else os.environ.get("OPENMM_DEFAULT_PLATFORM"))
    if platform:
        return _context_on(platform, system, integrator, threads)
    # OpenMM's own search for the fastest takes no options, and so would settle for single precision.
    *faster, slowest = _platform_names()
    for name in faster:
        with suppress(openmm.OpenMMException):
            return _context_on(name, system, integrator, threads)
    return _context_on(slowest, system, integrator, threads)


def platform_of(device: str) -> str:
    """OpenMM's name for one of `resolve_device`: "CPU" or "CUDA:N"."""
    return device.upper()


def _context_on(platform: str, system: Any, integrator: Any, threads: int | None) -> Any:
    name, _, index = platform.partition(":")
    if name not in _platform_names():
        raise ValueError(
            f"OpenMM has no platform {name!r} here, only {', '.join(_platform_names())}. "
            "CUDA needs an NVIDIA driver and the extra `gpu`"
        )
    chosen = openmm.Platform.getPlatformByName(name)
    # A stress is a small difference of energies, which single precision could not sum.
    wanted = {"Precision": "mixed", "DeviceIndex": index, "Threads": threads}
    options = {key: str(value) for key, value in wanted.items() if value and key in chosen.getPropertyNames()}
    return openmm.Context(system, integrator, chosen, options)


def _platform_names() -> list[str]:
    """The fastest first. A GPU's platform is among them even where it cannot start."""
    platforms = map(openmm.Platform.getPlatform, range(openmm.Platform.getNumPlatforms()))
    return [platform.getName() for platform in sorted(platforms, key=lambda own: -own.getSpeed())]


def set_box(context: Any, cell: np.ndarray | None) -> np.ndarray:
    """Returns the rotation of `reduced_box`."""
    if cell is None:
        return np.eye(3)
    box, rotation = reduced_box(cell)
    context.setPeriodicBoxVectors(*box / NM)
    return rotation


def set_positions(context: Any, positions: np.ndarray, rotation: np.ndarray) -> None:
    context.setPositions(positions @ np.ascontiguousarray(rotation.T / NM))


def set_geometry(context: Any, positions: np.ndarray, cell: np.ndarray | None) -> np.ndarray:
    """Returns the rotation of `reduced_box`."""
    rotation = set_box(context, cell)
    set_positions(context, positions, rotation)
    return rotation


def get_positions(context: Any) -> np.ndarray:
    """In Å, along OpenMM's axes."""
    return plain(context.getState(getPositions=True).getPositions(asNumpy=True)) * NM


def get_forces(context: Any, group: int) -> np.ndarray:
    """In eV/Å, along OpenMM's axes."""
    return plain(context.getState(getForces=True, groups={group}).getForces(asNumpy=True)) * (EV_PER_KJ / NM)


def plain(quantity: Any) -> Any:
    return quantity.value_in_unit_system(openmm.unit.md_unit_system)
