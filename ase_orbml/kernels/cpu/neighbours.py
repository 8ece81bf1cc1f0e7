"""Which sites may touch. The search is cheap enough to redo for each frame, so no list can go stale."""

import numpy as np

from ase_orbml.kernels.cpu.lanes import (
    Value,
    difference,
    dot,
    entry,
    grown,
    inline,
    leaf,
    plus,
    vector,
)
from ase_orbml.kernels.cpu.orbitals import nearest_image
from ase_orbml.kernels.cpu.pieces import Layout, Sites, slab_fits
from ase_orbml.kernels.system import Lattice


@inline
def _may_touch(layout: Layout, sites: Sites, cutoff: float, i: int, j: int, d: Value) -> bool:
    squared = dot(d, d)
    if squared > (sites.radii[i] + sites.radii[j] + cutoff) ** 2:
        return False
    a, b = (layout.firsts[i], layout.firsts[i + 1]), (layout.firsts[j], layout.firsts[j + 1])
    return squared < cutoff**2 or not slab_fits(sites, a, b, d, d, cutoff)


@inline
def _height(lattice: Lattice, axis: int) -> float:
    return 1 / np.sqrt(lattice.dual[0, axis] ** 2 + lattice.dual[1, axis] ** 2 + lattice.dual[2, axis] ** 2)


@inline
def _along(lattice: Lattice, start: Value, x: float, y: float, z: float) -> Value:
    basis = lattice.basis
    return plus(plus(plus(start, x, vector(basis[0], 0)), y, vector(basis[1], 0)), z, vector(basis[2], 0))


@inline
def _bucket(x: int, y: int, z: int, mask: int) -> int:
    return (x * 73856093 + y * 19349663 + z * 83492791) & mask


@entry
def bin_sites(sites: Sites, lattice: Lattice, cutoff: float) -> Value:
    """A hashed cell list, whose size does not depend on how much empty space there is."""
    n = len(sites.radii)
    reach = cutoff
    mask = 1
    for i in range(n):
        reach = max(reach, cutoff + 2 * sites.radii[i])
    while mask < 2 * n:
        mask = 2 * mask + 1
    # Per axis: the bins in a period (0 if it is open), and how many bins the search must reach.
    grid = np.zeros((2, 3), np.int64)
    bins = np.empty((n, 3), np.int64)
    wraps = np.zeros((n, 3), np.int64)
    for axis in range(3):
        height = _height(lattice, axis)
        dual = lattice.dual[0, axis], lattice.dual[1, axis], lattice.dual[2, axis]
        count = max(1, int(height / reach)) if lattice.periodic[axis] else 0
        grid[0, axis], grid[1, axis] = count, int(np.ceil(reach * count / height)) if count else 1
        for i in range(n):
            place = int(np.floor(dot(vector(sites.centers[i], 0), dual) * (count if count else 1 / reach)))
            wraps[i, axis], bins[i, axis] = divmod(place, count) if count else (0, place)
    # Each bucket is a chain from its last site down, so a search for j >= i can stop early.
    heads = np.empty(mask + 1, np.int64)
    links = np.empty(n, np.int64)
    wrapped = np.empty((n, 3))
    for bucket in range(mask + 1):
        heads[bucket] = -1
    for i in range(n):
        bucket = _bucket(bins[i, 0], bins[i, 1], bins[i, 2], mask)
        links[i] = heads[bucket]
        heads[bucket] = i
        wrapped[i, 0], wrapped[i, 1], wrapped[i, 2] = _along(
            lattice, vector(sites.centers[i], 0), -wraps[i, 0], -wraps[i, 1], -wraps[i, 2]
        )
    return grid, bins, wraps, wrapped, heads, links


@inline
def _step(grid: Value, axis: int, place: int) -> Value:
    return divmod(place, grid[0, axis]) if grid[0, axis] else (0, place)


@leaf
def _search(
    layout: Layout,
    sites: Sites,
    cutoff: float,
    lattice: Lattice,
    cells: Value,
    molecule: Value,
    i: int,
    found: Value,
) -> int:
    """Rows (j, shift) for j >= i, sorted. Returns their number, even where `found` is too short for them."""
    grid, bins, wraps, wrapped, heads, links = cells
    count = 0
    for dx in range(-grid[1, 0], grid[1, 0] + 1):
        sx, x = _step(grid, 0, bins[i, 0] + dx)
        for dy in range(-grid[1, 1], grid[1, 1] + 1):
            sy, y = _step(grid, 1, bins[i, 1] + dy)
            for dz in range(-grid[1, 2], grid[1, 2] + 1):
                sz, z = _step(grid, 2, bins[i, 2] + dz)
                origin = _along(lattice, vector(wrapped[i], 0), -sx, -sy, -sz)
                following = heads[_bucket(x, y, z, len(heads) - 1)]
                while following >= i:
                    j = following
                    following = links[following]
                    if not _may_touch(layout, sites, cutoff, i, j, difference(vector(wrapped[j], 0), origin)):
                        continue
                    if bins[j, 0] != x or bins[j, 1] != y or bins[j, 2] != z:
                        continue
                    steps = difference((sx, sy, sz), difference(vector(wraps[j], 0), vector(wraps[i], 0)))
                    shift = (0, 0, 0)
                    for axis in range(3):
                        shift = plus(shift, steps[axis], vector(lattice.to_cell[axis], 0))
                    if (molecule[i] == molecule[j] and shift == (0, 0, 0)) or (i == j and shift < (0, 0, 0)):
                        continue
                    if count < len(found):
                        _insert(found, count, (j, shift[0], shift[1], shift[2]))
                    count += 1
    return count


@inline
def _insert(rows: Value, at: int, row: Value) -> None:
    while at > 0 and (rows[at - 1, 0], rows[at - 1, 1], rows[at - 1, 2], rows[at - 1, 3]) > row:
        for k in range(4):
            rows[at, k] = rows[at - 1, k]
        at -= 1
    rows[at, 0], rows[at, 1], rows[at, 2], rows[at, 3] = row


@entry
def list_neighbours(
    layout: Layout,
    sites: Sites,
    cutoff: float,
    lattice: Lattice,
    cell: Value,
    cells: Value,
    molecule: Value,
    start: int,
    stop: int,
) -> Value:
    """Pairs, shifts and vectors from the sites `start` to `stop`, in lexical order."""
    found = np.empty((48 * (stop - start), 4), np.int64)
    ends = np.zeros(stop - start + 1, np.int64)
    for i in range(start, stop):
        used = ends[i - start]
        end = used + _search(layout, sites, cutoff, lattice, cells, molecule, i, found[used:])
        if end > len(found):
            found = grown(found, used, end)
            _search(layout, sites, cutoff, lattice, cells, molecule, i, found[used:])
        ends[i - start + 1] = end
    pairs = np.empty((ends[-1], 2), np.int64)
    shifts = np.empty((ends[-1], 3), np.int64)
    vectors = np.empty((ends[-1], 3))
    for i in range(start, stop):
        for p in range(ends[i - start], ends[i - start + 1]):
            pairs[p, 0], pairs[p, 1] = i, found[p, 0]
            d = difference(vector(sites.centers[found[p, 0]], 0), vector(sites.centers[i], 0))
            for axis in range(3):
                shifts[p, axis] = found[p, 1 + axis]
                d = plus(d, found[p, 1 + axis], vector(cell[axis], 0))
            vectors[p, 0], vectors[p, 1], vectors[p, 2] = d
    return pairs, shifts, vectors


@entry
def place_pairs(
    layout: Layout, sites: Sites, cutoff: float, lattice: Lattice, molecule: Value, pairs: Value
) -> Value:
    """The rows of `pairs` whose nearest images may touch, and those images' vectors."""
    rows = np.empty(len(pairs), np.int64)
    vectors = np.empty((len(pairs), 3))
    count = 0
    thinnest = np.inf
    spans = int(lattice.periodic[0]), int(lattice.periodic[1]), int(lattice.periodic[2])
    for axis in range(3):
        thinnest = min(thinnest, _height(lattice, axis) if spans[axis] else np.inf)
    for p in range(len(pairs)):
        i, j = pairs[p, 0], pairs[p, 1]
        d = rounded = nearest_image(
            difference(vector(sites.centers[j], 0), vector(sites.centers[i], 0)), lattice
        )
        if min(dot(d, d), (sites.radii[i] + sites.radii[j] + cutoff) ** 2) > thinnest**2 / 4:
            for x in range(-spans[0], spans[0] + 1):
                for y in range(-spans[1], spans[1] + 1):
                    for z in range(-spans[2], spans[2] + 1):
                        other = _along(lattice, rounded, x, y, z)
                        d = other if dot(other, other) < dot(d, d) - 1e-9 else d
        if _may_touch(layout, sites, cutoff, i, j, d) and molecule[i] != molecule[j]:
            rows[count] = p
            vectors[count, 0], vectors[count, 1], vectors[count, 2] = d
            count += 1
    return rows[:count], vectors[:count]
