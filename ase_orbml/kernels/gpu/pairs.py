"""The two-centre sum over the atoms of two sites: one warp a pair. See cpu/pairs.py for the terms."""

import triton
import triton.language as tl

from ase_orbml.kernels import reference, system
from ase_orbml.kernels.gpu.orbitals import BAD_PAIR, CLASH, UNSOUND
from ase_orbml.kernels.gpu.vectors import Value, difference, dot, plus, read3, single, symmetric_times

RANGE = tl.constexpr(reference.RANGE)
TABLE_SIZE = tl.constexpr(reference.N_TERMS * len(reference.POWERS))
JOINED = tl.constexpr(system.JOINED)
BOTH_HEAVY, ONE_HEAVY, NONE_HEAVY = map(tl.constexpr, system.CLASH)


@triton.jit
def open_site(sites: Value, site: Value) -> Value:
    """(record, elements, heavy atoms, atoms)"""
    elements, heavy, n = read3(sites.shapes + 3 * site, 1)
    return sites.records + tl.load(sites.starts + site), sites.elements + elements, heavy, n


@triton.jit
def powers(squared: Value) -> Value:
    u = tl.maximum(1 - squared * (1 / (RANGE * RANGE)), 0.0)
    cube = u * u * u
    return u, cube, cube * cube, cube * cube * cube


@triton.jit
def radial(table: Value, term: Value, u: Value) -> Value:
    at = table + 5 * term
    tail = tl.load(at + 2) + u[2] * (tl.load(at + 3) + u[3] * tl.load(at + 4))
    return tl.load(at) + u[1] * (tl.load(at + 1) + u[1] * tail)


@triton.jit
def amplitudes(site: Value, atom: Value) -> Value:
    """(s, outer p, inner p, the diagonal of d, its mixed elements)"""
    at = site[0] + atom
    n = site[3]
    return (
        tl.load(at + 3 * n),
        read3(at + 4 * n, n),
        read3(at + 7 * n, n),
        read3(at + 10 * n, n),
        read3(at + 13 * n, n),
    )


@triton.jit
def projections(a: Value, d: Value) -> Value:
    return a[0], dot(a[1], d), dot(a[2], d)


@triton.jit
def _d_terms(table: Value, term: Value, u: Value, own: Value, p: Value, d: Value) -> Value:
    d_arm = symmetric_times(own[3], own[4], d)
    return radial(table, term, u) * dot(d_arm, d) * dot(p, d) + radial(table, term + 1, u) * dot(d_arm, p)


@triton.jit
def terms(
    table: Value, u: Value, a: Value, b: Value, d: Value, HEAVY_A: tl.constexpr, HEAVY_B: tl.constexpr
) -> Value:
    left = projections(a, d)
    right = projections(b, d)
    on_s = radial(table, 0, u) * right[0] + radial(table, 1, u) * right[1]
    on_outer = radial(table, 3, u) * right[0] + radial(table, 4, u) * right[1]
    value = radial(table, 9, u) * dot(a[1], b[1])
    if HEAVY_B:
        on_s += radial(table, 2, u) * right[2]
        on_outer += radial(table, 5, u) * right[2]
        value += radial(table, 10, u) * dot(a[1], b[2])
    if HEAVY_A:
        on_inner = radial(table, 6, u) * right[0] + radial(table, 7, u) * right[1]
        value += radial(table, 11, u) * dot(a[2], b[1])
        if HEAVY_B:
            on_inner += radial(table, 8, u) * right[2]
            value += radial(table, 12, u) * dot(a[2], b[2])
            value += _d_terms(table, 13, u, a, b[1], d) + _d_terms(table, 15, u, b, a[1], d)
        value += left[2] * on_inner
    return value + left[0] * on_s + left[1] * on_outer


@triton.jit
def meet(kinds: Value, a: Value, i: Value, b: Value, j: Value, offset: Value) -> Value:
    """The arm from atom i of a to atom j of b, and where their elements' radial functions start."""
    d = difference(plus(read3(b[0] + j, b[3]), 1, offset), read3(a[0] + i, a[3]))
    return d, (kinds * tl.load(a[1] + i) + tl.load(b[1] + j)) * TABLE_SIZE


@triton.jit
def _block_sum(
    model: Value,
    tables: Value,
    a: Value,
    b: Value,
    offset: Value,
    sums: Value,
    HEAVY_A: tl.constexpr,
    HEAVY_B: tl.constexpr,
) -> Value:
    """Add the atom pairs of one class to the sum, the contact and the clearance."""
    total, contact, clearance = sums
    count_a, count_b = a[2] if HEAVY_A else a[3] - a[2], b[2] if HEAVY_B else b[3] - b[2]
    limit: tl.constexpr = (
        (BOTH_HEAVY if HEAVY_B else ONE_HEAVY) if HEAVY_A else (ONE_HEAVY if HEAVY_B else NONE_HEAVY)
    )
    for first in range(0, count_a * count_b, 32):
        real = first + tl.arange(0, 32) < count_a * count_b
        flat = tl.where(real, first + tl.arange(0, 32), 0)
        i = flat // count_b + (0 if HEAVY_A else a[2])
        j = flat % count_b + (0 if HEAVY_B else b[2])
        d, start = meet(model.kinds, a, i, b, j, offset)
        squared = dot(d, d)
        table = tables + start
        left = amplitudes(a, i)
        right = amplitudes(b, j)
        u = powers(squared)
        value = terms(table, u, left, right, d, HEAVY_A, HEAVY_B)
        depth = tl.maximum(model.cutoff * model.cutoff - squared, 0.0) * model.switch_scale
        total += tl.where(real, value * u[1], 0.0)
        contact += tl.where(real, depth * depth, 0.0)
        clearance = tl.minimum(clearance, squared * (1 / (limit * limit)))
    return total, contact, clearance


@triton.jit
def sum_pairs(
    model: Value, sites: Value, rows: Value, status: Value, n: Value, count: Value, PAD: tl.constexpr
) -> None:
    """Couple the rows whose contact is set. With PAD, rows that do not touch become (0, 0) with no shift.

    A refused frame gives NaN, so that nothing wrong can be read before its error is raised.
    """
    refused = (tl.load(status + UNSOUND) + tl.load(status + BAD_PAIR)) > 0
    for index in range(tl.program_id(0), count, tl.num_programs(0)):
        row = tl.cast(index, tl.int64)
        raw = 0.0
        contact = 0.0
        table_start = 0
        # Sites that turn out to be joined are summed once more, with the through-bond functions.
        waiting = (tl.load(rows.contact + row) > 0) & ~refused
        while waiting:
            waiting = False
            i, j = tl.load(rows.pairs + 2 * row), tl.load(rows.pairs + 2 * row + 1)
            a = open_site(sites, i)
            b = open_site(sites, j)
            offset = single(read3(rows.vectors + 3 * row, 1))
            sums = tl.zeros((32,), tl.float32), tl.zeros((32,), tl.float32), tl.full((32,), 99, tl.float32)
            sums = _block_sum(model, model.table + table_start, a, b, offset, sums, True, True)
            sums = _block_sum(model, model.table + table_start, a, b, offset, sums, True, False)
            sums = _block_sum(model, model.table + table_start, a, b, offset, sums, False, True)
            sums = _block_sum(model, model.table + table_start, a, b, offset, sums, False, False)
            raw = tl.sum(sums[0])
            contact = tl.minimum(tl.sum(sums[1]), 1.0)
            clearance = tl.min(sums[2])
            if clearance < JOINED * JOINED:
                partners = model.bonded + tl.load(sites.molecule + i) * model.most_bonded
                cuts = 0
                for k in range(model.most_bonded):
                    cuts += (tl.load(partners + k) == tl.load(sites.molecule + j)).to(tl.int32)
                if cuts > 0:
                    waiting = table_start != model.bonded_start
                    table_start += tl.where(waiting, model.bonded_start, 0)
                    contact = tl.where(table_start > 0, contact, 0.0)
                elif clearance < 1:
                    tl.atomic_max(status + CLASH, i * n + j + 1, sem="relaxed")
                    raw = float("nan")
        tl.debug_barrier()
        tl.store(rows.raw + row, raw)
        tl.store(rows.table_starts + row, table_start)
        tl.store(rows.contact + row, contact)
        tl.store(rows.couplings + row, tl.where(refused, float("nan"), raw * contact * (2 - contact)))
        if (contact == 0) & PAD:
            part = tl.arange(0, 4)
            tl.store(rows.pairs + 2 * row + part, 0, part < 2)
            tl.store(rows.shifts + 3 * row + part, 0, part < 3)
            tl.store(rows.vectors + 3 * row + part, 0, part < 3)
