"""The atom pairs within reach in a periodic box, in five bytes each.

A general neighbour list takes several times that, and these pairs are most of the electrostatics' memory.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numba import njit

from ase_orbml.jit import cached_jit
from ase_orbml.structure.periodic import cell_heights


class NearPairs(NamedTuple):
    """Each pair stands once. Those of atom i are the rows starts[i] to starts[i + 1].

    partners: (p,) the other atoms. images: (p,) their rows of `offsets`, which are lattice vectors.
    homes: (n, 3) the lattice vectors that took the atoms out of the box. Pairs join positions less these.
    """

    starts: np.ndarray
    partners: np.ndarray
    images: np.ndarray
    offsets: np.ndarray
    homes: np.ndarray


def near_pairs(positions: np.ndarray, box: np.ndarray, reach: float) -> NearPairs:
    dual = np.linalg.inv(box)
    heights = cell_heights(box)
    shape = np.maximum(heights // reach, 1).astype(np.int64)
    spans = np.ceil(reach * shape / heights).astype(np.int64)
    wraps, bins = np.divmod(np.floor(positions @ dual * shape).astype(np.int64), shape)
    flat = np.ravel_multi_index(tuple(bins.T), shape)
    members = np.argsort(flat, kind="stable")
    firsts = np.searchsorted(flat[members], np.arange(shape.prod() + 1))
    steps = np.array(list(product(*(range(-span, span + 1) for span in spans))), np.int64)
    homes = wraps @ box
    grid = bins, shape, spans, steps, firsts, members, (positions - homes)[members]

    # A first pass counts the pairs, so that the second needs no spare room.
    small = np.min_scalar_type(len(steps))
    starts = np.zeros(len(positions) + 1, np.int64)
    pairs = NearPairs(starts, np.empty(0, np.uint32), np.empty(0, small), steps @ box, homes)
    starts[1:] = _search(*grid, reach, pairs).cumsum()
    pairs = pairs._replace(partners=np.empty(starts[-1], np.uint32), images=np.empty(starts[-1], small))
    _search(*grid, reach, pairs)
    return pairs


@njit(inline="always", fastmath=True)
def arm(pairs: NearPairs, wrapped: np.ndarray, i: int, row: int) -> tuple[float, float, float]:
    """From atom i to its partner in `row`."""
    j = pairs.partners[row]
    image = pairs.images[row]
    return (
        wrapped[j, 0] - wrapped[i, 0] + pairs.offsets[image, 0],
        wrapped[j, 1] - wrapped[i, 1] + pairs.offsets[image, 1],
        wrapped[j, 2] - wrapped[i, 2] + pairs.offsets[image, 2],
    )


@cached_jit(nogil=True, error_model="numpy")
def _search(
    bins: np.ndarray,
    shape: np.ndarray,
    spans: np.ndarray,
    steps: np.ndarray,
    firsts: np.ndarray,
    members: np.ndarray,
    places: np.ndarray,
    reach: float,
    pairs: NearPairs,
) -> np.ndarray:
    """Each atom's number of pairs. They are also listed, if `pairs` has room. `places` are the members'."""
    counts = np.zeros(len(members), np.int64)
    centre = len(steps) // 2
    for own_bin in range(len(firsts) - 1):
        if firsts[own_bin] == firsts[own_bin + 1]:
            continue
        # The steps before the centre are the opposites of those after it.
        for step in range(centre, len(steps)):
            other_bin = image = 0
            for axis in range(3):
                wrap, place = divmod(bins[members[firsts[own_bin]], axis] + steps[step, axis], shape[axis])
                other_bin = other_bin * shape[axis] + place
                image = image * (2 * spans[axis] + 1) + spans[axis] + wrap
            for a in range(firsts[own_bin], firsts[own_bin + 1]):
                i = members[a]
                x = places[a, 0] - pairs.offsets[image, 0]
                y = places[a, 1] - pairs.offsets[image, 1]
                z = places[a, 2] - pairs.offsets[image, 2]
                count = counts[i]
                for b in range(a + 1 if step == centre else firsts[other_bin], firsts[other_bin + 1]):
                    near = (places[b, 0] - x) ** 2 + (places[b, 1] - y) ** 2 + (
                        places[b, 2] - z
                    ) ** 2 < reach**2
                    if len(pairs.partners) and near:
                        pairs.partners[pairs.starts[i] + count] = members[b]
                        pairs.images[pairs.starts[i] + count] = image
                    count += near
                counts[i] = count
    return counts
