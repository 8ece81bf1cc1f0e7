"""Rings and shortest paths of a bond graph, whatever the order of its atoms."""

import numpy as np

from ase_orbml.jit import cached_jit

SMALLEST_RING, LARGEST_RING = 3, 8
N_RING_SIZES = LARGEST_RING - SMALLEST_RING + 1
_MOST_RINGS = 3
_MOST_STEPS = 255


@cached_jit(nogil=True)
def count_rings(n: int, bonds: np.ndarray) -> np.ndarray:
    """(b, N_RING_SIZES) the cycles of each size through each bond. All count, so none has to be chosen."""
    neighbours, degrees = _neighbours(n, bonds)
    rings = np.zeros((len(bonds), N_RING_SIZES), np.uint8)
    path = np.empty(LARGEST_RING, np.int64)
    tried = np.empty(LARGEST_RING, np.int64)
    on_path = np.zeros(n, np.bool_)
    for bond in range(len(bonds)):
        path[0] = bonds[bond, 0]
        path[1] = bonds[bond, 1]
        on_path[path[1]] = True
        tried[1] = 0
        last = 1
        while last > 0:
            atom = path[last]
            if tried[last] == degrees[atom]:
                on_path[atom] = False
                last -= 1
                continue
            following = neighbours[atom, tried[last]]
            tried[last] += 1
            if following == path[0]:
                size = last + 1 - SMALLEST_RING
                if size >= 0 and rings[bond, size] < _MOST_RINGS:
                    rings[bond, size] += 1
            elif last + 1 < LARGEST_RING and not on_path[following]:
                last += 1
                path[last] = following
                tried[last] = 0
                on_path[following] = True
    return rings


@cached_jit(nogil=True)
def count_steps(n: int, bonds: np.ndarray) -> np.ndarray:
    """(n, n) the bonds on the shortest path between two atoms, up to 255."""
    neighbours, degrees = _neighbours(n, bonds)
    steps = np.full((n, n), _MOST_STEPS, np.uint8)
    queue = np.empty(n, np.int64)
    for start in range(n):
        steps[start, start] = 0
        queue[0] = start
        head, tail = 0, 1
        while head < tail:
            atom = queue[head]
            head += 1
            for k in range(degrees[atom]):
                other = neighbours[atom, k]
                if steps[start, atom] + 1 < steps[start, other]:
                    steps[start, other] = steps[start, atom] + 1
                    queue[tail] = other
                    tail += 1
    return steps


@cached_jit(nogil=True)
def smallest_cycles(chosen: np.ndarray, bonds: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(c,) the atoms of the smallest cycle through each of (c, 2) bonds, up to 255. `steps`: as counted."""
    sizes = np.full(len(chosen), _MOST_STEPS)
    for k in range(len(chosen)):
        i, j = chosen[k]
        # A cycle crosses a second time from the atoms that are nearer to i to the others.
        for bond in range(len(bonds)):
            for end in range(2):
                a, b = bonds[bond, end], bonds[bond, 1 - end]
                if steps[i, a] < steps[j, a] and steps[i, b] >= steps[j, b] and (a != i or b != j):
                    sizes[k] = min(sizes[k], 2 + steps[i, a] + steps[j, b])
    return sizes


@cached_jit(nogil=True)
def _neighbours(n: int, bonds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, most neighbours) each atom's neighbours, and (n,) how many it has."""
    degrees = np.zeros(n, np.int64)
    most = 0
    for bond in range(len(bonds)):
        for end in range(2):
            degrees[bonds[bond, end]] += 1
            most = max(most, degrees[bonds[bond, end]])
    neighbours = np.empty((n, most), np.int64)
    filled = np.zeros(n, np.int64)
    for bond in range(len(bonds)):
        for end in range(2):
            atom = bonds[bond, end]
            neighbours[atom, filled[atom]] = bonds[bond, 1 - end]
            filled[atom] += 1
    return neighbours, degrees
