"""A dilute gas of molecules, none of which touches another. No ring can be threaded in it."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from scipy.spatial.transform import Rotation

# Å³ that an atom fills in a solid: hydrogen, one of the first row, and a heavier one.
_VOLUMES = np.array([5.0, 13.0, 30.0])
# Å: the width of a voxel, and of the empty shell around each molecule.
_VOXEL, _CLEARANCE = 1.0, 4.0
# Of the volume, over the solid's: at first, and the step by which a box that jams is grown.
_DILUTION, _GROWTH = 5.0, 1.3
_TRIES = 300


def solid_volume(numbers: np.ndarray) -> float:
    """In Å³, to about a tenth."""
    return float(_VOLUMES[np.searchsorted([2, 10], numbers)].sum())


def dilute_gas(molecules: Sequence[Atoms], rng: np.random.Generator) -> Atoms:
    """The molecules in their order, at random places and turns in a cubic box."""
    numbers = np.concatenate([own.numbers for own in molecules])
    shapes = [own.positions - own.positions.mean(0) for own in molecules]
    longest = 2 * max(np.linalg.norm(own, axis=1).max() for own in shapes)
    volume = max(_DILUTION * solid_volume(numbers), (longest + _CLEARANCE) ** 3)
    while True:
        voxels = int(np.ceil(volume ** (1 / 3) / _VOXEL))
        if (positions := _scattered(shapes, voxels, rng)) is not None:
            return Atoms(numbers, positions, cell=[voxels * _VOXEL] * 3, pbc=True)
        volume *= _GROWTH


def _scattered(shapes: Sequence[np.ndarray], voxels: int, rng: np.random.Generator) -> np.ndarray | None:
    """None if a molecule finds no room."""
    reach = int(_CLEARANCE / _VOXEL)
    ball = np.array(list(np.ndindex(*[2 * reach + 1] * 3))) - reach
    ball = ball[np.linalg.norm(ball, axis=1) <= reach]
    taken = np.zeros([voxels] * 3, bool)
    placed = {}
    # Small molecules still fit between large ones.
    for number in np.argsort([-len(own) for own in shapes], kind="stable").tolist():
        for _ in range(_TRIES):
            turn = Rotation.from_quat(rng.standard_normal(4))
            placed[number] = turn.apply(shapes[number]) + rng.uniform(0, voxels * _VOXEL, 3)
            own = np.floor(placed[number] / _VOXEL).astype(int)
            if not taken[tuple(own.T % voxels)].any():
                break
        else:
            return None
        taken[tuple((own[:, None] + ball).T % voxels)] = True
    return np.vstack([placed[number] for number in range(len(shapes))])
