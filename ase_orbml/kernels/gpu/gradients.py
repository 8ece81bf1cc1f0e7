"""The derivative of a weighted sum of couplings and site energies. See cpu/gradients.py for the algebra."""

import triton
import triton.language as tl

from ase_orbml.kernels import system
from ase_orbml.kernels.gpu.eigen import factorise, project_out, reflect, solve
from ase_orbml.kernels.gpu.pairs import (
    RANGE,
    amplitudes,
    meet,
    open_site,
    powers,
    projections,
    radial,
    terms,
)
from ase_orbml.kernels.gpu.vectors import (
    Value,
    add3,
    applied,
    coefficients,
    difference,
    dot,
    edge_block,
    elementwise,
    load3,
    measure_edge,
    mixed_products,
    mixing_block,
    plus,
    read3,
    scaled,
    single,
    slot,
    soft_arms,
    stretch,
    summed,
    symmetric_times,
)

DEGENERATE = tl.constexpr(system.DEGENERATE)


@triton.jit
def _radial_row(table: Value, term: Value, u: Value) -> Value:
    return radial(table, term, u), radial(table, term + 1, u), radial(table, term + 2, u)


@triton.jit
def _pull_d(own: Value, p: Value, along: Value, across: Value, d: Value) -> Value:
    """Of one atom's d with the other's outer p: the derivatives by d times the arm, p and the arm."""
    d_arm = symmetric_times(own[3], own[4], d)
    on_d_along = along * dot(p, d)
    on_p_along = along * dot(d_arm, d)
    on_d_arm = plus(scaled(on_d_along, d), across, p)
    on_arm = plus(plus(symmetric_times(own[3], own[4], on_d_arm), on_d_along, d_arm), on_p_along, p)
    return on_d_arm, plus(scaled(on_p_along, d), across, d_arm), on_arm


@triton.jit
def _pull_atoms(
    at: Value,
    n: Value,
    on_x: Value,
    pull: Value,
    d: Value,
    outer: Value,
    inner: Value,
    on_d_arm: Value,
    mask: Value,
    AXIS: tl.constexpr,
) -> None:
    """Sum a tile's derivatives over the other site's atoms, into these atoms' record."""
    add3(at, n, summed(on_x, AXIS), mask)
    tl.atomic_add(at + 3 * n, tl.sum(pull[0], AXIS), mask, sem="relaxed")
    add3(at + 4 * n, n, summed(plus(outer, pull[1], d), AXIS), mask)
    add3(at + 7 * n, n, summed(plus(inner, pull[2], d), AXIS), mask)
    add3(at + 10 * n, n, summed(elementwise(on_d_arm, d), AXIS), mask)
    add3(at + 13 * n, n, summed(mixed_products(on_d_arm, d), AXIS), mask)


@triton.jit
def pull_pairs(
    model: Value, sites: Value, rows: Value, weights: Value, on_records: Value, count: Value
) -> None:
    for index in range(tl.program_id(0), count, tl.num_programs(0)):
        row = tl.cast(index, tl.int64)
        contact = tl.load(rows.contact + row)
        weight = tl.load(weights + row).to(tl.float32)
        if (contact > 0) & (weight != 0):
            first = tl.load(rows.pairs + 2 * row)
            second = tl.load(rows.pairs + 2 * row + 1)
            a = open_site(sites, first)
            b = open_site(sites, second)
            offset = single(read3(rows.vectors + 3 * row, 1))
            table_start = tl.load(rows.table_starts + row)
            on_a = on_records + tl.load(sites.starts + first)
            on_b = on_records + tl.load(sites.starts + second)
            on_depth = (
                -8
                * weight
                * tl.load(rows.raw + row)
                * (1 - contact)
                * model.switch_scale
                * model.switch_scale
            )
            for start_a in range(0, a[3], 4):
                for start_b in range(0, b[3], 8):
                    i, j = start_a + tl.arange(0, 4), start_b + tl.arange(0, 8)
                    real = ((i < a[3])[:, None] & (j < b[3])[None, :]).to(tl.float32)
                    own = tl.minimum(i, a[3] - 1)[:, None]
                    other = tl.minimum(j, b[3] - 1)[None, :]
                    d, start = meet(model.kinds, a, own, b, other, offset)
                    start += table_start
                    left = amplitudes(a, own)
                    right = amplitudes(b, other)
                    table = model.table + start
                    u = powers(dot(d, d))
                    on_sum = real * weight * contact * (2 - contact)
                    w = on_sum * u[1]
                    top = _radial_row(table, 0, u)
                    middle = _radial_row(table, 3, u)
                    low = _radial_row(table, 6, u)
                    from_a, from_b = scaled(w, projections(left, d)), scaled(w, projections(right, d))
                    pull_a = dot(top, from_b), dot(middle, from_b), dot(low, from_b)
                    pull_b = plus(plus(scaled(from_a[0], top), from_a[1], middle), from_a[2], low)
                    change = (
                        terms(model.slopes + start, u, left, right, d, True, True)
                        * u[0]
                        * u[0]
                        * (-2 / (RANGE * RANGE))
                    )
                    depth = tl.maximum(model.cutoff * model.cutoff - dot(d, d), 0.0)
                    on_d = plus(
                        plus(scaled(on_sum * change + real * on_depth * depth, d), pull_a[1], left[1]),
                        pull_a[2],
                        left[2],
                    )
                    on_d = plus(plus(on_d, pull_b[1], right[1]), pull_b[2], right[2])
                    of_a = _pull_d(left, right[1], w * radial(table, 13, u), w * radial(table, 14, u), d)
                    of_b = _pull_d(right, left[1], w * radial(table, 15, u), w * radial(table, 16, u), d)
                    on_d = plus(plus(on_d, 1, of_a[2]), 1, of_b[2])
                    oo, oi = w * radial(table, 9, u), w * radial(table, 10, u)
                    io, ii = w * radial(table, 11, u), w * radial(table, 12, u)
                    outer = plus(plus(of_b[1], oo, right[1]), oi, right[2])
                    inner = plus(scaled(io, right[1]), ii, right[2])
                    _pull_atoms(
                        on_a + i, a[3], scaled(-1, on_d), pull_a, d, outer, inner, of_a[0], i < a[3], 1
                    )
                    outer = plus(plus(of_a[1], oo, left[1]), io, left[2])
                    inner = plus(scaled(oi, left[1]), ii, left[2])
                    _pull_atoms(on_b + j, b[3], on_d, pull_b, d, outer, inner, of_b[0], j < b[3], 0)


@triton.jit
def _turning(block: Value, unit: Value, s: Value, p: Value, other_s: Value, other_p: Value) -> Value:
    on_p = block[2] * other_s + block[4] * dot(unit, other_p)
    return plus(scaled(block[1] * s + block[4] * dot(unit, p), other_p), on_p, p)


@triton.jit
def _pull_edge(edge: Value, turning: Value, lengthening: Value, on_whole: Value, mask: Value) -> None:
    i, j, unit, inverse = edge
    on_arm = plus(scaled(inverse, turning), lengthening - inverse * dot(turning, unit), unit)
    add3(on_whole + 3 * j, 1, on_arm, mask)
    add3(on_whole + 3 * i, 1, scaled(-1, on_arm), mask)


@triton.jit
def _add_coefficients(t: Value, on_c: Value, atom: Value, s: Value, p: Value, mask: Value) -> None:
    at = on_c + slot(atom, t.n_heavy)
    tl.atomic_add(at, s, mask, sem="relaxed")
    add3(at + 1, 1, p, mask & (atom < t.n_heavy))


@triton.jit
def _pull_record(
    t: Value,
    local: Value,
    c: Value,
    sign: Value,
    on_record: Value,
    on_c: Value,
    on_whole: Value,
    N: tl.constexpr,
) -> None:
    atom = tl.arange(0, N)
    real = atom < t.n
    add3(on_whole + 3 * atom, 1, load3(on_record + atom, t.n, real), real)
    gains = load3(t.gains + 3 * atom, 1, real)
    outer = load3(on_record + 4 * t.n + atom, t.n, real)
    on_p = plus(scaled(gains[1], outer), gains[2], load3(on_record + 7 * t.n + atom, t.n, real))
    _add_coefficients(t, on_c, atom, gains[0] * tl.load(on_record + 3 * t.n + atom, real, 0), on_p, real)
    for first in range(0, t.n_bonds, 128):
        e = first + tl.arange(0, 128)
        bond = e < t.n_bonds
        edge = measure_edge(t, local, e, bond)
        for shell in tl.static_range(3):
            s = tl.load(on_record + 3 * t.n + edge[0], bond, 0) * (shell == 0)
            at = on_record + (4 + 3 * shell) * t.n + edge[0]
            present = bond & (edge[0] < (t.n_heavy if shell else t.n))
            p = load3(at, t.n, present)
            if shell == 2:
                diagonal, mixed = scaled(2, p), load3(at + 3 * t.n, t.n, present)
                p = symmetric_times(diagonal, mixed, edge[2])
            for side in tl.static_range(2):
                block = mixing_block(t, e, shell, side, bond)
                source = edge[1 - side]
                back_s, back_p = applied((block[0], block[2], block[1], block[3], block[4]), edge[2], s, p)
                _add_coefficients(t, on_c, source, back_s, back_p, bond)
                other_s, other_p = coefficients(c, source, t.n_heavy, bond)
                turning = _turning(block, edge[2], s, p, other_s, other_p)
                if shell == 2:
                    moved = applied(block, edge[2], other_s, other_p)[1]
                    turning = plus(turning, 1, symmetric_times(diagonal, mixed, moved))
                _pull_edge(edge, scaled(sign, turning), 0.0, on_whole, bond)


@triton.jit
def _pull_matrix(t: Value, local: Value, z: Value, c: Value, on_whole: Value) -> None:
    for first in range(0, t.n_edges, 128):
        e = first + tl.arange(0, 128)
        real = e < t.n_edges
        edge = measure_edge(t, local, e, real)
        x = stretch(t, e, edge[3], real)
        s, p = coefficients(z, edge[0], t.n_heavy, real)
        rate = -2 * x * edge[3]
        for side in tl.static_range(2):
            other_s, other_p = coefficients(c, edge[1 - side], t.n_heavy, real)
            turning = _turning(edge_block(t, e, side, x, x * (x - 1), real), edge[2], s, p, other_s, other_p)
            on_s, on_p = applied(
                edge_block(t, e, side, rate, rate * (2 * x - 1), real), edge[2], other_s, other_p
            )
            _pull_edge(edge, turning, s * on_s + dot(p, on_p), on_whole, real)


@triton.jit
def _density_and_charge(t: Value, z: Value, c: Value, atom: Value) -> Value:
    s, p = coefficients(z, atom, t.n_heavy, atom < t.n)
    other_s, other_p = coefficients(c, atom, t.n_heavy, atom < t.n)
    return s * other_s + dot(p, other_p), tl.load(t.charges + atom, atom < t.n, 0)


@triton.jit
def _pull_potentials(t: Value, local: Value, z: Value, c: Value, on_whole: Value, N: tl.constexpr) -> None:
    other = tl.arange(0, N)
    densities, charges = _density_and_charge(t, z, c, other)
    for first in range(0, t.n, 8):
        atom = first + tl.arange(0, 8)
        density, charge = _density_and_charge(t, z, c, atom)
        arm, inverse = soft_arms(t, local, atom, other)
        both = density[:, None] * charges[None, :] + charge[:, None] * densities[None, :]
        add3(on_whole + 3 * atom, 1, summed(scaled(both * inverse * inverse * inverse, arm), 1), atom < t.n)


@triton.jit
def pull_orbitals(
    t: Value,
    work: Value,
    starts: Value,
    on_records: Value,
    on_levels: Value,
    scratch: Value,
    on_frame: Value,
    DIABATIC: tl.constexpr,
    N: tl.constexpr,
    S: tl.constexpr,
) -> None:
    """`scratch` holds, for each copy, the 3n weights of its coordinates and then a zero vector an orbital."""
    copy = tl.program_id(0).to(tl.int64)
    index = tl.arange(0, S)
    count = t.n_orbitals
    local = work.local + copy * 3 * t.n
    matrix = work.matrices + copy * t.size * t.size
    vectors = work.vectors + copy * count * t.size
    on_whole = scratch + copy * (3 * t.n + count * t.size)
    for m in range(count):
        orbital = copy * count + m
        on_c = on_whole + 3 * t.n + m * t.size
        c = work.coefficients + orbital * t.size
        sign = tl.load(work.signs + orbital)
        level = tl.load(work.levels + orbital)
        _pull_record(
            t, local, c, sign, on_records + tl.load(starts + tl.load(t.site_of + orbital)), on_c, on_whole, N
        )
        tl.debug_barrier()
        y = reflect(matrix, -tl.load(on_c + index, index < t.size, 0), t.size, False, S).to(tl.float64)
        factors = factorise(work.tridiagonals + copy * 2 * t.size, t.size, level, S)
        z = project_out(
            solve(factors, project_out(y, vectors, count, t.size, S), S), vectors, count, t.size, S
        )
        for k in range(count):
            other = tl.load(vectors + k * t.size + index, index < t.size, 0)
            share = tl.load(on_levels + (copy * count + k) * count + m).to(tl.float64)
            if not DIABATIC:
                gap = tl.load(work.levels + copy * count + k) - level
                share = tl.where(
                    k == m, share, tl.sum(y * other) * gap / (gap * gap + DEGENERATE * DEGENERATE)
                )
            z += share * other
        tl.debug_barrier()
        tl.store(on_c + index, sign * reflect(matrix, z, t.size, True, S), index < t.size)
        tl.debug_barrier()
        _pull_matrix(t, local, on_c, c, on_whole)
        _pull_potentials(t, local, on_c, c, on_whole, N)
    tl.debug_barrier()

    atom = tl.arange(0, N)
    atoms = t.atoms + copy * t.n
    real = atom < t.n
    parent = tl.load(t.parents + atom, real, 0)
    factor = tl.load(work.stretches + copy * t.n + atom, real, 0)
    pull = load3(on_whole + 3 * atom, 1, real)
    arm = difference(load3(local + 3 * atom, 1, real), load3(local + 3 * parent, 1, real))
    across = scaled(factor, plus(pull, -dot(pull, arm) / (dot(arm, arm) + 1e-12), arm))
    on_parent = scaled(tl.where(factor > 0, 1.0, 0.0), difference(pull, across))
    add3(on_frame + 3 * tl.load(atoms + parent), 1, on_parent, factor > 0)
    add3(on_frame + 3 * tl.load(atoms + atom, real, 0), 1, difference(pull, on_parent), real)
