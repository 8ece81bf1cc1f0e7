"""What the charge network is fitted to: the potential around each molecule, as a quadratic form."""

from dataclasses import dataclass, replace

import numpy as np
from ase.data import vdw_radii
from scipy.spatial.distance import cdist

from ase_orbml.models.charges.graph import ChargeGraph
from ase_orbml.structure.bonding.bonds import choose_bonds, find_contacts
from ase_orbml.structure.periodic import Pairs

# In van der Waals radii: where the atoms of neighbouring molecules lie.
_NEAREST, _FURTHEST = 1.6, 2.6
_RADII = np.nan_to_num(vdw_radii, nan=2.1)
_TRIES_PER_POINT = 6
# V. A weaker potential counts as this strong, or an alkane's would outweigh all the others.
_WEAKEST = 0.05


@dataclass(frozen=True)
class Target:
    """One molecule of n atoms. With q its charges, the error is |`response` @ q - `wanted`|.

    Attributes:
        response, wanted: (r, n) and (r,), with r at most n + 1, as shares of the potential's own size.
    """

    graph: ChargeGraph
    bonds: Pairs
    response: np.ndarray
    wanted: np.ndarray

    @property
    def heavy_atoms(self) -> int:
        ends = np.concatenate([self.graph.first, self.graph.second])
        return self.response.shape[1] - int((self.graph.numbers[ends] == 1).sum())

    def beyond(self, charges: np.ndarray) -> "Target":
        """What remains to be fitted on top of (n,) charges."""
        return replace(self, wanted=self.wanted - self.response @ charges.astype(np.float32))


def lone_bonds(numbers: np.ndarray, positions: np.ndarray) -> Pairs:
    numbers = numbers.astype(np.int64)
    return choose_bonds(numbers, find_contacts(numbers, positions.astype(float), np.empty((0, 3))))


def make_target(graph: ChargeGraph, bonds: Pairs, response: np.ndarray, volts: np.ndarray) -> Target:
    """From p readings of the potential: (p,) `volts`, and the (p, n) `response` of each to a unit charge."""
    size = max(float(np.linalg.norm(volts)), _WEAKEST * len(volts) ** 0.5)
    # The triangular factor has the same errors as all the readings, in fewer rows.
    factor = np.asarray(np.linalg.qr(np.column_stack([response, volts]) / size, mode="r"), np.float32)
    return Target(graph, bonds, factor[:, :-1], factor[:, -1])


def points_around(
    numbers: np.ndarray, positions: np.ndarray, each: int, rng: np.random.Generator
) -> np.ndarray:
    """(`each` n, 3) random points in a shell around a molecule of n atoms."""
    radii, count = _RADII[numbers], each * len(numbers)
    points = np.empty((0, 3))
    while len(points) < count:
        atoms = rng.integers(len(numbers), size=_TRIES_PER_POINT * count)
        arms = rng.normal(size=(len(atoms), 3))
        lengths = radii[atoms] * rng.uniform(_NEAREST, _FURTHEST, len(atoms))
        tried = positions[atoms] + arms * (lengths / np.linalg.norm(arms, axis=1))[:, None]
        points = np.vstack([points, tried[(cdist(tried, positions) > _NEAREST * radii).all(1)]])
    return points[:count]
