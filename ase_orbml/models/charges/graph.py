"""The charge network's input: a bond graph in which atoms with the same surroundings share one node.

So the network runs once for each species, however many copies a frame has, and endless chains need no care.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ase_orbml.jit import cached_jit
from ase_orbml.structure.bonding.bonds import degrees
from ase_orbml.structure.periodic import Pairs

_SMALLEST_RING, _LARGEST_RING, _MOST_RINGS = 3, 7, 2
N_RING_SIZES = _LARGEST_RING - _SMALLEST_RING + 1
# Å². A path around a ring ends this close to its start, and one to a periodic image does not.
_CLOSED = 0.25
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class ChargeGraph(NamedTuple):
    """k nodes, e arms along which they hear each other, and b bonds. Hydrogens hear nothing.

    Attributes:
        numbers, degrees: (k,) each node's element and neighbours.
        own, other: (e,) the node that hears, and the one that it hears.
        first, second: (b,) the nodes at the ends of each bond.
        arm_rings, bond_rings: (e, N_RING_SIZES) and (b, N_RING_SIZES) the rings of each size that hold it.
    """

    numbers: Tensor
    degrees: Tensor
    own: Tensor
    other: Tensor
    first: Tensor
    second: Tensor
    arm_rings: Tensor
    bond_rings: Tensor


def build_graph(numbers: np.ndarray, bonds: Pairs, reach: int) -> ChargeGraph:
    """The graph for a network that sees `reach` bonds far."""
    arms = bonds.both_ways()
    counts = degrees(len(numbers), bonds)
    leaving = np.argsort(arms.i, kind="stable")
    rings = _count_rings(arms.i, arms.j, arms.vectors, leaving, np.concatenate([[0], counts.cumsum()]))
    arm_rings = np.tile(rings, (2, 1))
    hearing = numbers[arms.i] > 1
    colours = _colours(numbers, arms[hearing], arm_rings[hearing], reach)
    _, examples, node = np.unique(colours, return_index=True, return_inverse=True)
    kept = hearing & (examples[node[arms.i]] == arms.i)
    ends = (node[atoms] for atoms in (arms.i[kept], arms.j[kept], bonds.i, bonds.j))
    arrays = numbers[examples], counts[examples], *ends, arm_rings[kept], rings
    return ChargeGraph(*(torch.from_numpy(array.astype(np.int64)) for array in arrays))


def join_graphs(graphs: Sequence[ChargeGraph]) -> ChargeGraph:
    starts = np.cumsum([0, *(len(graph.numbers) for graph in graphs)]).tolist()
    moved = [
        graph._replace(**{name: getattr(graph, name) + start for name in ("own", "other", "first", "second")})
        for graph, start in zip(graphs, starts)
    ]
    return ChargeGraph(*map(torch.cat, zip(*moved)))


def _colours(numbers: np.ndarray, arms: Pairs, rings: np.ndarray, reach: int) -> np.ndarray:
    """(n,) a hash of all that lies within `reach` bonds of each atom, and of the bonds that lead on."""
    ring_codes = (rings @ (_MOST_RINGS + 1) ** np.arange(N_RING_SIZES)).astype(np.uint64)
    colours = numbers.astype(np.uint64)
    for _ in range(reach + 1):
        colours = _scrambled(colours)
        np.add.at(colours, arms.i, _scrambled(colours[arms.j] + ring_codes))
    return colours


def _scrambled(values: np.ndarray) -> np.ndarray:
    for shift in (29, 32):
        values = values * _SCRAMBLE
        values ^= values >> np.uint64(shift)
    return values


@cached_jit(nogil=True)
def _count_rings(
    own: np.ndarray, other: np.ndarray, vectors: np.ndarray, leaving: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """(b, N_RING_SIZES) from 2b arms, the second half of which mirrors the first.

    The arms that leave atom k are `leaving[starts[k] : starts[k + 1]]`.
    """
    n_bonds = len(own) // 2
    rings = np.zeros((n_bonds, N_RING_SIZES), np.int64)
    for bond in range(n_bonds):
        paths = [(np.int64(bond), 1, 0.0, 0.0, 0.0)]
        while paths:
            arm, size, x, y, z = paths.pop()
            x, y, z = x + vectors[arm, 0], y + vectors[arm, 1], z + vectors[arm, 2]
            atom = other[arm]
            if atom == own[bond] and x * x + y * y + z * z < _CLOSED:
                # A path that returns along the first bond has only circled a ring beyond it.
                if size >= _SMALLEST_RING and arm != bond + n_bonds:
                    rings[bond, size - _SMALLEST_RING] += 1
            elif size < _LARGEST_RING:
                for following in leaving[starts[atom] : starts[atom + 1]]:
                    if abs(following - arm) != n_bonds:
                        paths.append((following, size + 1, x, y, z))
    return np.minimum(rings, _MOST_RINGS)
