"""The lattice, and which sites may touch. Nothing here depends on the host knowing the cell."""

import triton
import triton.language as tl

from ase_orbml.kernels.gpu.orbitals import BAD_PAIR, NEIGHBOURS, RADIUS, UNSOUND
from ase_orbml.kernels.gpu.vectors import (
    Value,
    cross,
    difference,
    dot,
    load3,
    nearest_steps,
    plus,
    read3,
    scaled,
    stepped,
    store3,
    times_matrix,
)

BLOCK = tl.constexpr(128)
MOST_IMAGES = tl.constexpr(40)
# In place of a listed pair's first shift.
NEAREST = tl.constexpr(2**31 - 1)


@triton.jit
def begin(lattice: Value, status: Value) -> None:
    """Clear the status, and bring the basis and its inverse up to date with the cell."""
    tl.store(status + tl.arange(0, 8), 0)
    for axis in tl.static_range(3):
        if tl.load(lattice.periodic + axis) > 0:
            store3(
                lattice.basis + 3 * axis,
                1,
                times_matrix(read3(lattice.to_cell + 3 * axis, 1), lattice.cell),
                None,
            )
    tl.debug_barrier()
    for axis in tl.static_range(3):
        normal = cross(
            read3(lattice.basis + 3 * ((axis + 1) % 3), 1), read3(lattice.basis + 3 * ((axis + 2) % 3), 1)
        )
        store3(
            lattice.dual + axis, 3, scaled(1 / dot(normal, read3(lattice.basis + 3 * axis, 1)), normal), None
        )


@triton.jit
def _span(lattice: Value, axis: Value, reach: Value) -> Value:
    """How many images either side of the nearest one can lie within reach."""
    dual = read3(lattice.dual + axis, 3)
    images = tl.floor(reach * tl.sqrt(dot(dual, dual)) + 0.5) * tl.load(lattice.periodic + axis)
    return tl.minimum(images, MOST_IMAGES).to(tl.int32)


@triton.jit
def list_neighbours(
    sites: Value, lattice: Value, rows: Value, status: Value, n: Value, capacity: Value, cutoff: Value
) -> None:
    """Site i fills its own `capacity` rows from the half of the sites that follow it round the circle."""
    i = tl.program_id(0)
    count = 0
    first_row = i.to(tl.int64) * capacity
    centre = read3(sites.centers + 3 * i, 1)
    reach = tl.load(sites.radii + i) + cutoff
    if tl.load(status + UNSOUND) == 0:
        furthest = reach + tl.load(status + RADIUS) / 1024
        own = tl.load(sites.molecule + i)
        span_x = _span(lattice, 0, furthest)
        span_y = _span(lattice, 1, furthest)
        span_z = _span(lattice, 2, furthest)
        last = tl.where(2 * i < n, n // 2, (n - 1) // 2)
        for first in range(0, last + 1, BLOCK):
            ahead = first + tl.arange(0, BLOCK)
            j = (i + ahead) % n
            d = difference(read3(sites.centers + 3 * j, 1), centre)
            nearest = nearest_steps(d, lattice)
            limit = reach + tl.load(sites.radii + j)
            for x in range(-span_x, span_x + 1):
                for y in range(-span_y, span_y + 1):
                    for z in range(-span_z, span_z + 1):
                        steps = nearest[0] + x, nearest[1] + y, nearest[2] + z
                        arm = stepped(d, steps, lattice)
                        near = (ahead <= last) & (dot(arm, arm) < limit * limit)
                        if tl.max(near.to(tl.int32)) > 0:
                            shift = times_matrix(steps, lattice.to_cell)
                            leading = tl.where(
                                shift[0] != 0, shift[0], tl.where(shift[1] != 0, shift[1], shift[2])
                            )
                            near &= ((tl.load(sites.molecule + j) != own) | (leading != 0)) & (
                                (j != i) | (leading > 0)
                            )
                            place = count + tl.cumsum(near.to(tl.int32), 0) - 1
                            row = first_row + place
                            fits = near & (place < capacity)
                            turn = tl.where(j < i, -1.0, 1.0)
                            tl.store(rows.pairs + 2 * row, tl.minimum(i, j), fits)
                            tl.store(rows.pairs + 2 * row + 1, tl.maximum(i, j), fits)
                            store3(rows.shifts + 3 * row, 1, scaled(turn, shift), fits)
                            store3(rows.vectors + 3 * row, 1, scaled(turn, arm), fits)
                            count += tl.sum(near.to(tl.int32))
    tl.atomic_max(status + NEIGHBOURS, tl.cast(count, tl.int64), sem="relaxed")
    for first in range(0, capacity, BLOCK):
        slots = first + tl.arange(0, BLOCK)
        tl.store(rows.contact + first_row + slots, (slots < count).to(tl.float32), slots < capacity)


@triton.jit
def place_pairs(
    sites: Value, lattice: Value, rows: Value, status: Value, n: Value, count: Value, cutoff: Value
) -> None:
    """The vectors to the named or the nearest images of the caller's pairs, and whether they may touch."""
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    i, j = tl.load(rows.pairs + 2 * row, row < count, 0), tl.load(rows.pairs + 2 * row + 1, row < count, 0)
    valid = (i >= 0) & (i < n) & (j >= 0) & (j < n)
    if tl.min(valid.to(tl.int32)) == 0:
        tl.atomic_max(status + BAD_PAIR, tl.max(tl.where(valid, 0, row + 1)), sem="relaxed")
    d = difference(load3(sites.centers + 3 * j, 1, valid), load3(sites.centers + 3 * i, 1, valid))
    rounded = stepped(d, nearest_steps(d, lattice), lattice)
    limit = tl.load(sites.radii + i, valid, 0) + tl.load(sites.radii + j, valid, 0) + cutoff
    furthest = tl.load(status + RADIUS) / 512 + cutoff
    span_x = _span(lattice, 0, furthest)
    span_y = _span(lattice, 1, furthest)
    span_z = _span(lattice, 2, furthest)
    best_x, best_y, best_z = rounded
    if (span_x + span_y + span_z > 0) & (tl.load(status + UNSOUND) == 0):
        for image in range(27):
            steps = (
                (image // 9 - 1) * tl.load(lattice.periodic),
                (image // 3 % 3 - 1) * tl.load(lattice.periodic + 1),
                (image % 3 - 1) * tl.load(lattice.periodic + 2),
            )
            other = plus(rounded, 1, times_matrix(steps, lattice.basis))
            closer = dot(other, other) < dot((best_x, best_y, best_z), (best_x, best_y, best_z)) - 1e-9
            best_x, best_y = tl.where(closer, other[0], best_x), tl.where(closer, other[1], best_y)
            best_z = tl.where(closer, other[2], best_z)
    shift = load3(rows.shifts + 3 * row, 1, valid)
    named = shift[0] != NEAREST
    cells = shift[0].to(tl.float64), shift[1].to(tl.float64), shift[2].to(tl.float64)
    placed = plus(d, 1, times_matrix(cells, lattice.cell))
    best_x, best_y = tl.where(named, placed[0], best_x), tl.where(named, placed[1], best_y)
    best_z = tl.where(named, placed[2], best_z)
    apart = tl.load(sites.molecule + i, valid, 0) != tl.load(sites.molecule + j, valid, 0)
    apart = apart | (named & (dot(cells, cells) > 0))
    near = apart & (dot((best_x, best_y, best_z), (best_x, best_y, best_z)) < limit * limit)
    store3(rows.vectors + 3 * row, 1, (best_x, best_y, best_z), near)
    tl.store(rows.contact + row, near.to(tl.float32), row < count)
