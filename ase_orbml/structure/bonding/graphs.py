"""Neighbours and paths in a graph, whose bonds are a (b, 2) array."""

from collections.abc import Sequence

import numpy as np

Neighbours = Sequence[Sequence[int]]


def arm_lists(n_atoms: int, bonds: np.ndarray) -> list[list[tuple[int, int]]]:
    """Per atom, each neighbour with the bond that leads to it, in the order of the bonds."""
    arms: list[list[tuple[int, int]]] = [[] for _ in range(n_atoms)]
    for bond, (i, j) in enumerate(bonds.tolist()):
        arms[i].append((j, bond))
        arms[j].append((i, bond))
    return arms


def neighbour_lists(n_atoms: int, bonds: np.ndarray) -> list[list[int]]:
    """Per atom, its neighbours in the order of the bonds."""
    return [[other for other, _ in arms] for arms in arm_lists(n_atoms, bonds)]


def breadth_first(neighbours: Neighbours, start: int) -> dict[int, int]:
    """Each atom's distance from `start` in bonds, nearest first."""
    distance, queue = {start: 0}, [start]
    for atom in queue:
        for other in neighbours[atom]:
            if other not in distance:
                distance[other] = distance[atom] + 1
                queue.append(other)
    return distance


def longest_path(neighbours: Neighbours, start: int) -> list[int]:
    """A shortest path between two atoms of `start`'s molecule that lie far apart: in a tree, the furthest."""
    distance = breadth_first(neighbours, next(reversed(breadth_first(neighbours, start))))
    path = [next(reversed(distance))]
    while distance[path[-1]]:
        path.append(min(neighbours[path[-1]], key=distance.__getitem__))
    return path


def span(neighbours: Neighbours, start: int) -> int:
    """The bonds between the two atoms of `start`'s molecule that lie furthest apart."""
    path = longest_path(neighbours, start)
    longest = len(path) - 1
    # A longer path has an end that is more than half its length from any atom.
    for atom, depth in reversed(breadth_first(neighbours, path[longest // 2]).items()):
        if 2 * depth <= longest:
            break
        longest = max(longest, *breadth_first(neighbours, atom).values())
    return longest
