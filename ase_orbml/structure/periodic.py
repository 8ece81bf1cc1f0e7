"""Distances under periodic boundaries, in any cell."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from vesin import NeighborList

# Å. Two images of an atom that lie closer than this cannot be matter.
THINNEST_CELL = 1.0
# In a cube as wide as the cutoff. Diamond has 5 at the longest bond's, and benzene 55 molecules at 20 Å.
MOST_IN_REACH = 300
# A distance matrix is quicker for this many atoms in open space.
_FEW_ATOMS = 100


class CrowdedError(ValueError):
    """The atoms are too dense to be matter, so that listing their neighbours would exhaust the memory."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """Atom pairs, each once. `vectors` lead from atom i to the image of atom j that is meant."""

    i: np.ndarray
    j: np.ndarray
    vectors: np.ndarray
    lengths: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Pairs":
        return Pairs(self.i[rows], self.j[rows], self.vectors[rows], self.lengths[rows])

    def __len__(self) -> int:
        return len(self.i)

    @property
    def ends(self) -> np.ndarray:
        """(pairs, 2) the atoms i and j."""
        return np.column_stack([self.i, self.j])

    def joined(self, other: "Pairs") -> "Pairs":
        return Pairs(
            np.concatenate([self.i, other.i]),
            np.concatenate([self.j, other.j]),
            np.concatenate([self.vectors, other.vectors]),
            np.concatenate([self.lengths, other.lengths]),
        )

    def both_ways(self) -> "Pairs":
        return self.joined(Pairs(self.j, self.i, -self.vectors, self.lengths))


def reduced_lattice(cell: np.ndarray, pbc: np.ndarray) -> np.ndarray:
    """(periodic directions, 3) the shortest vectors that span the same lattice."""
    if not np.any(pbc):
        return np.zeros((0, 3))
    from ase.geometry import minkowski_reduce

    pbc = np.asarray(pbc, bool)
    return np.asarray(minkowski_reduce(np.where(pbc[:, None], cell, 0.0), pbc)[0])[pbc]


def minimum_image(vectors: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """The shortest image of each of the (..., 3) vectors, given a `reduced_lattice`."""
    if not len(lattice):
        return vectors
    dual = np.linalg.pinv(lattice)
    vectors = vectors - np.rint(vectors @ dual) @ lattice
    # Rounding is exact only within half the cell's smallest height.
    unsure = _squares(vectors) > 0.25 / _squares(dual.T).max()
    if unsure.any():
        steps = np.array(list(product((-1, 0, 1), repeat=len(lattice)))) @ lattice
        far = vectors[unsure]
        vectors[unsure] = far + steps[(2 * far @ steps.T + _squares(steps)).argmin(1)]
    return vectors


def close_pairs(positions: np.ndarray, lattice: np.ndarray, cutoff: float) -> Pairs:
    """All pairs within `cutoff`, with i <= j and sorted, given a `reduced_lattice`.

    Raises:
        CrowdedError: The atoms or their images are too dense to be matter.
    """
    if not len(lattice) and len(positions) <= _FEW_ATOMS:
        i, j = np.nonzero(np.triu(distance_matrix(positions) < cutoff, 1))
        vectors = positions[j] - positions[i]
        return Pairs(i, j, vectors, np.sqrt(_squares(vectors)))
    points, box = _without_voids(positions, lattice, cutoff)
    _check_density(points, box, cutoff)
    search = NeighborList(cutoff=cutoff, full_list=False)
    i, j, vectors = search.compute(points=points, box=box, periodic=True, quantities="ijD")
    vectors = np.where((i > j)[:, None], -vectors, vectors)
    i, j = np.minimum(i, j).astype(np.int64), np.maximum(i, j).astype(np.int64)
    order = np.argsort(i * len(points) + j, kind="stable")
    return Pairs(i, j, vectors, np.sqrt(_squares(vectors)))[order]


def distance_matrix(positions: np.ndarray) -> np.ndarray:
    axes = positions.T.copy()
    differences = axes[:, :, None] - axes[:, None]
    return np.sqrt(np.einsum("xij,xij->ij", differences, differences))


def connect(positions: np.ndarray, bonds: Pairs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per atom: the first atom of its molecule, its position in the whole molecule, and whether the molecule
    is endless, that is, bonded to its own image."""
    root, offset = np.arange(len(positions)), np.zeros_like(positions)
    apart = np.arange(len(bonds))
    while len(apart := apart[root[bonds.i[apart]] != root[bonds.j[apart]]]):
        chosen = np.full(len(root), -1)
        chosen[np.maximum(root[bonds.i[apart]], root[bonds.j[apart]])] = apart
        moved = np.flatnonzero(chosen >= 0)
        links = bonds[chosen[moved]]
        root_to_root = offset[links.i] + links.vectors - offset[links.j]
        offset[moved] = np.where((root[links.j] == moved)[:, None], root_to_root, -root_to_root)
        root[moved] = np.minimum(root[links.i], root[links.j])
        while len(deep := np.flatnonzero(root[root] != root)):
            offset[deep] += offset[root[deep]]
            root[deep] = root[root[deep]]
    winds = _squares(offset[bonds.i] + bonds.vectors - offset[bonds.j]) > 0.25 * THINNEST_CELL**2
    endless = np.zeros(len(root), bool)
    endless[root[bonds.i[winds]]] = True
    return root, positions[root] + offset, endless[root]


def split_bonds(group: np.ndarray, bonds: Pairs) -> Iterator[tuple[np.ndarray, np.ndarray, Pairs]]:
    """For each group of atoms that has bonds: its atoms, its rows of `bonds`, and those numbered within it.

    group: per atom, equal at both ends of every bond.
    """
    owners = group[bonds.i]
    order = np.argsort(owners, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(order) else ():
        own = bonds[rows]
        atoms, local = np.unique(own.ends, return_inverse=True)
        i, j = local.reshape(-1, 2).T
        yield atoms, rows, Pairs(i, j, own.vectors, own.lengths)


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...x,...x->...", vectors, vectors)


def cell_heights(box: np.ndarray) -> np.ndarray:
    """(3,) the distances between opposite faces."""
    return 1 / np.linalg.norm(np.linalg.inv(box), axis=0)


def _without_voids(
    positions: np.ndarray, lattice: np.ndarray, cutoff: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points in a periodic box that have the same close pairs, with each empty slab shrunk to the cutoff.

    That closes the open directions, and keeps vesin's grid fine however much vacuum there is.
    """
    periodic = len(lattice)
    box = np.concatenate([lattice, np.linalg.svd(lattice)[2][periodic:]]) if periodic else np.eye(3)
    heights = cell_heights(box)
    if periodic and (thinnest := heights[:periodic].min()) < THINNEST_CELL:
        raise CrowdedError(f"the cell is only {thinnest:.2g} Å thick")
    fractions = positions @ np.linalg.inv(box)
    fractions[:, :periodic] %= 1.0
    lengths = np.ones(3)
    for axis, column in enumerate(fractions.T):
        order = np.argsort(column)
        end = column[order[0]] + 1 if axis < periodic else np.inf
        gaps = np.minimum(np.diff(column[order], append=end), 1.01 * cutoff / heights[axis])
        column[order] = np.cumsum(gaps) - gaps
        lengths[axis] = gaps.sum()
    return fractions @ box, lengths[:, None] * box


def _check_density(points: np.ndarray, box: np.ndarray, cutoff: float) -> None:
    x, y, z = np.floor((points - points.min(0)) / cutoff).astype(np.int64).T
    # Cubes share a key only in a frame that is millions of cutoffs wide.
    fullest = np.unique((x * (y.max() + 1) + y) * (z.max() + 1) + z, return_counts=True)[1].max()
    if fullest * np.maximum(cutoff / cell_heights(box), 1).prod() > MOST_IN_REACH:
        raise CrowdedError(f"hundreds of atoms lie within {2 * cutoff:.0f} Å of each other")
