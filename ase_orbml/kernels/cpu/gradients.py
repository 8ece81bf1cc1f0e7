"""The derivative of a weighted sum of couplings and site energies: the forward kernels, walked backwards."""

import numpy as np

from ase_orbml.kernels.cpu.eigen import TOLERANCE, inner, project_out
from ase_orbml.kernels.cpu.factors import factorise, solve
from ase_orbml.kernels.cpu.lanes import (
    WIDTH,
    Value,
    accumulate,
    aligned,
    difference,
    dot,
    double,
    elementwise,
    entry,
    inline,
    lane,
    lanes,
    leaf,
    maximum,
    mixed_products,
    plus,
    scaled,
    single,
    symmetric_times,
    transpose_tile,
    vector,
)
from ase_orbml.kernels.cpu.matrix import (
    assemble,
    edge_block,
    inverse_root,
    load_positions,
    measure_edges,
    moved_p,
    sandwiched,
    stretch,
)
from ase_orbml.kernels.cpu.orbitals import Copies
from ase_orbml.kernels.cpu.pairs import (
    Radial,
    d_times,
    load_pieces,
    pair_work,
    place,
    powers,
    projections,
    radial,
    record_buffer,
    record_tiles,
    terms,
)
from ase_orbml.kernels.cpu.pieces import Layout, Sites, meetings
from ase_orbml.kernels.cpu.plans import Plan
from ase_orbml.kernels.reference import RANGE, SOFTENING
from ase_orbml.kernels.system import DEGENERATE, Template


@inline
def _radial_row(table: Value, term: int, u: Value) -> Value:
    return radial(table, term, u), radial(table, term + 1, u), radial(table, term + 2, u)


@inline
def _pull_projections(record: Value, gradient: Value, at: int, pull: Value, d: Value, on_d: Value) -> Value:
    """Spread the derivative by an atom's three projections onto its amplitudes and onto d."""
    gradient[at + 3] += pull[0]
    accumulate(gradient, at + 4, scaled(pull[1], d))
    accumulate(gradient, at + 7, scaled(pull[2], d))
    return plus(plus(on_d, pull[1], vector(record, at + 4)), pull[2], vector(record, at + 7))


@inline
def _pull_dots(gradient: Value, at: int, outer: Value, inner_: Value, other: Value, j: int) -> None:
    accumulate(gradient, at, plus(scaled(outer, vector(other, j + 4)), inner_, vector(other, j + 7)))


@inline
def _pull_d(own: Value, other: Value, along: Value, across: Value, d: Value) -> Value:
    """Spread the terms of one atom's d with the other's outer p. Each is (record, gradient, place).

    Returns the derivative by d.
    """
    record, gradient, i = own
    p = vector(other[0], other[2] + 4)
    d_arm = d_times(record, i, d)
    on_d_along = along * dot(p, d)
    on_p_along = along * dot(d_arm, d)
    on_d_arm = plus(scaled(on_d_along, d), across, p)
    accumulate(gradient, i + 10, elementwise(on_d_arm, d))
    accumulate(gradient, i + 13, mixed_products(on_d_arm, d))
    accumulate(other[1], other[2] + 4, plus(scaled(on_p_along, d), across, d_arm))
    return plus(plus(d_times(record, i, on_d_arm), on_d_along, d_arm), on_p_along, p)


@leaf
def _pull_sum(
    model: Radial, slopes: Value, layout: Layout, kinds: Value, work: Value, weights: Value, gradients: Value
) -> None:
    """weights: the derivative by the raw sum and by the contact. slopes: the table times reference.POWERS."""
    kind_a, kind_b = kinds
    a, b = work[:2]
    ga, gb = gradients
    heavy_a = layout.shapes[kind_a, 0]
    heavy_b = layout.shapes[kind_b, 0]
    zero = single(0)
    on_sum = weights[0]
    on_depth = -4 * model.switch_scale**2 * weights[1]
    reach = single(model.cutoff**2)
    on_u = -2 / RANGE**2 * on_sum
    for atom in range(layout.shapes[kind_a, 1]):
        i = place(atom, heavy_a)
        element = layout.elements[kind_a, atom]
        origin = vector(a, i)
        on_origin = zero, zero, zero
        for other in range(layout.shapes[kind_b, 1]):
            j = place(other, heavy_b)
            facing = layout.elements[kind_b, other]
            table = model.table[element, facing]
            slope = slopes[element, facing]
            d = difference(vector(b, j), origin)
            on_d = zero, zero, zero
            squared = dot(d, d)
            u = powers(squared)
            w = on_sum * u[1]
            heavy = int(atom < heavy_a), int(other < heavy_b)
            change = terms(slope, u, a, i, b, j, d, heavy)
            left = scaled(w, projections(a, i, d))
            right = scaled(w, projections(b, j, d))
            top = _radial_row(table, 0, u)
            middle = _radial_row(table, 3, u)
            low = zero, zero, zero
            oo = w * radial(table, 9, u)
            oi = w * radial(table, 10, u)
            io = zero
            ii = zero
            if heavy[0]:
                low = _radial_row(table, 6, u)
                io = w * radial(table, 11, u)
                ii = w * radial(table, 12, u)
                _pull_dots(ga, i + 7, io, ii, b, j)
            if heavy[1]:
                _pull_dots(gb, j + 7, oi, ii, a, i)
            if heavy[0] and heavy[1]:
                of_a = _pull_d((a, ga, i), (b, gb, j), w * radial(table, 13, u), w * radial(table, 14, u), d)
                of_b = _pull_d((b, gb, j), (a, ga, i), w * radial(table, 15, u), w * radial(table, 16, u), d)
                on_d = plus(of_a, 1, of_b)
            _pull_dots(ga, i + 4, oo, oi, b, j)
            _pull_dots(gb, j + 4, oo, io, a, i)
            on_d = _pull_projections(
                a, ga, i, (dot(top, right), dot(middle, right), dot(low, right)), d, on_d
            )
            on_b = plus(plus(scaled(left[0], top), left[1], middle), left[2], low)
            on_d = _pull_projections(b, gb, j, on_b, d, on_d)
            on_d = plus(on_d, on_u * u[0] * u[0] * change + on_depth * maximum(reach - squared, 0), d)
            accumulate(gb, j, on_d)
            on_origin = difference(on_origin, on_d)
        accumulate(ga, i, on_origin)


@entry
def pull_pairs(
    model: Radial,
    slopes: Value,
    layout: Layout,
    sites: Sites,
    pairs: Value,
    vectors: Value,
    rows: Value,
    weights: Value,
    result: Value,
) -> None:
    """Add these `rows`' derivative by every record to `result`. weights: (pairs, 2), see `_pull_sum`."""
    records = lanes(sites.records.reshape(-1, WIDTH))
    totals = lanes(result.reshape(-1, WIDTH))
    work = pair_work()
    gradients = record_buffer(), record_buffer()
    own = aligned(2, np.float32)
    turned = lanes(aligned(WIDTH, np.float32))
    straight = np.empty(WIDTH, np.intp)
    for k in range(WIDTH):
        straight[k] = k
    waiting = meetings(layout, sites, pairs, vectors, rows, max(model.cutoff, RANGE))
    while len(waiting):
        used, kinds = load_pieces(layout, records, vectors, waiting, work)
        for k in range(used):
            own[0, k], own[1, k] = weights[waiting[k, 0], 0], weights[waiting[k, 0], 1]
        _pull_sum(model, slopes, layout, kinds, work, lanes(own), gradients)
        for side in range(2):
            gradient = gradients[side]
            starts = work[2][side]
            for tile in range(record_tiles(layout, kinds[side])):
                transpose_tile(gradient, straight, WIDTH * tile, turned, 0)
                for k in range(used):
                    totals[starts[k] + tile] += turned[k]
                for k in range(WIDTH):
                    gradient[WIDTH * tile + k] = single(0)
        waiting = waiting[used:]


@inline
def _turning(block: Value, unit: Value, s: Value, p: Value, c: Value, atom: int) -> Value:
    """The derivative of (s, p) . block . c[atom] by the unit vector."""
    own = vector(c, 4 * atom + 1)
    on_own = block[1] * s + block[4] * dot(unit, p)
    on_p = block[2] * c[4 * atom] + block[4] * dot(unit, own)
    return plus(scaled(on_own, own), on_p, p)


@inline
def _pull_edge(t: Template, edges: Value, e: int, turning: Value, lengthening: Value, on_x: Value) -> None:
    unit = vector(edges, 4 * e)
    inverse = edges[4 * e + 3]
    on_arm = plus(scaled(inverse, turning), lengthening - inverse * dot(turning, unit), unit)
    accumulate(on_x, 3 * t.edges[e, 1], on_arm)
    accumulate(on_x, 3 * t.edges[e, 0], scaled(-1, on_arm))


@leaf
def _pull_record(
    t: Template, places: Value, edges: Value, c: Value, on_record: Value, on_c: Value, on_x: Value
) -> None:
    zero = double(0)
    for atom in range(len(t.elements)):
        at = places[atom]
        accumulate(on_x, 3 * atom, vector(on_record, at))
        on_c[4 * atom] = t.gains[atom, 0] * on_record[at + 3]
        for k in range(3):
            on_c[4 * atom + 1 + k] = (
                t.gains[atom, 1] * on_record[at + 4 + k] + t.gains[atom, 2] * on_record[at + 7 + k]
            )
    for e in range(len(t.mixing)):
        i = t.edges[e, 0]
        unit = vector(edges, 4 * e)
        turning = zero, zero, zero
        at = places[i]
        for shell in range(3 if i < t.n_heavy else 1):
            s = zero if shell else on_record[at + 3]
            p = vector(on_record, at + 4 + 3 * shell)
            if shell == 2:
                diagonal, mixed = scaled(2, p), vector(on_record, at + 13)
                p = symmetric_times(diagonal, mixed, unit)
                turning = plus(turning, 1, symmetric_times(diagonal, mixed, moved_p(t, e, unit, c)))
            for side in range(2):
                block = t.mixing[e, shell, side]
                j = t.edges[e, 1 - side]
                on_c[4 * j] += block[0] * s + block[2] * dot(unit, p)
                accumulate(
                    on_c, 4 * j + 1, plus(scaled(block[3], p), block[1] * s + block[4] * dot(unit, p), unit)
                )
                turning = plus(turning, 1, _turning(block, unit, s, p, c, j))
        _pull_edge(t, edges, e, turning, zero, on_x)
    for atom in range(t.n_heavy, len(t.elements)):
        on_c[4 * atom + 1] = on_c[4 * atom + 2] = on_c[4 * atom + 3] = zero


@leaf
def _pull_matrix(t: Template, edges: Value, z: Value, c: Value, on_x: Value) -> None:
    """Add the derivative of z . H . c by the positions."""
    for e in range(len(t.edges)):
        i = t.edges[e, 0]
        x = stretch(t, edges, e)
        unit = vector(edges, 4 * e)
        zero = double(0)
        rate = -2 * x * edges[4 * e + 3]
        turning = zero, zero, zero
        lengthening = zero
        for side in range(2):
            j = t.edges[e, 1 - side]
            block = edge_block(t.hopping, e, side, x, x * (x - 1))
            turning = plus(turning, 1, _turning(block, unit, z[4 * i], vector(z, 4 * i + 1), c, j))
            lengthening += sandwiched(
                edge_block(t.hopping, e, side, rate, rate * (2 * x - 1)), unit, z, i, c, j
            )
        _pull_edge(t, edges, e, turning, lengthening, on_x)


@leaf
def _pull_potentials(t: Template, x: Value, densities: Value, on_x: Value) -> None:
    """Add the derivative of the atoms' potentials, each times its density."""
    for i in range(len(t.elements)):
        own = vector(on_x, 3 * i)
        for j in range(i + 1, len(t.elements)):
            arm = difference(vector(x, 3 * j), vector(x, 3 * i))
            inverse = inverse_root(dot(arm, arm) + SOFTENING**2)
            pull = (densities[i] * t.charges[j] + densities[j] * t.charges[i]) * inverse * inverse * inverse
            own = plus(own, pull, arm)
            accumulate(on_x, 3 * j, scaled(0 - pull, arm))
        on_x[3 * i], on_x[3 * i + 1], on_x[3 * i + 2] = own


@entry
def pull_orbitals(
    t: Template,
    plan: Plan,
    layout: Layout,
    site_of: Value,
    copies: Copies,
    on_records: Value,
    on_levels: Value,
    diabatic: bool,
    out: Value,
    start: int,
    stop: int,
) -> None:
    """The derivative by the whole positions, into `out` (copies, n, 3).

    on_levels: (copies, k, k) the weights of the molecule's own matrix. Its orbitals' mixing with each other
    counts unless `diabatic`; then the off-diagonal weights count instead.
    """
    n = len(t.elements)
    count = site_of.shape[1]
    on_record = aligned(WIDTH * plan.partition.tiles[-1], np.float64)
    own = aligned(count, np.float64)
    within = lanes(own)
    z = lanes(aligned(4 * n, np.float64))
    matrix = lanes(aligned(plan.elimination.size, np.float64))
    factors = lanes(aligned(plan.elimination.size, np.float64))
    for first in range(start, stop, WIDTH):
        used = min(WIDTH, stop - first)
        on_x = aligned(3 * n, np.float64)
        x = load_positions(copies.local[:stop], first)
        edges = measure_edges(t, x)
        densities = lanes(aligned(n, np.float64))
        assemble(t, plan.elimination, x, edges, matrix)
        vectors = lanes(copies.vectors)[first // WIDTH]
        levels = lanes(copies.levels)[first // WIDTH]
        for m in range(count):
            for k in range(used):
                source = on_records[WIDTH * layout.tiles[layout.firsts[site_of[first + k, m]]] :]
                for j in range(len(on_record)):
                    on_record[j, k] = source[j]
                for other in range(count):
                    own[other, k] = on_levels[first + k, other, m]
            _pull_record(t, plan.partition.places, edges, vectors[m], lanes(on_record), z, lanes(on_x))
            for other in range(count):
                if other != m and not diabatic:
                    gap = levels[m] - levels[other]
                    within[other] = inner(z, vectors[other]) * gap / (gap * gap + DEGENERATE**2)
            # The orbital's response to the matrix, through all the levels that are not sites.
            project_out(z, vectors, count)
            factorise(plan.elimination, matrix, np.intp(-1), 10 * TOLERANCE - levels[m], factors)
            solve(plan.elimination, factors, z)
            project_out(z, vectors, count)
            for other in range(count):
                for j in range(4 * n):
                    z[j] += within[other] * vectors[other, j]
            _pull_matrix(t, edges, z, vectors[m], lanes(on_x))
            for j in range(4 * n):
                densities[j // 4] += z[j] * vectors[m, j]
        _pull_potentials(t, x, densities, lanes(on_x))
        for k in range(used):
            for j in range(3 * n):
                out[first + k, j // 3, j % 3] = lane(lanes(on_x)[j], k)


@entry
def pull_frame(parents: Value, atoms: Value, copies: Copies, on_whole: Value, on_frame: Value) -> None:
    """Add the derivative by the frame's atoms. At a fixed length, only a bond's direction counts."""
    for copy in range(len(atoms)):
        for atom in range(len(parents)):
            pull = vector(on_whole[copy, atom], 0)
            factor = copies.stretches[copy, atom]
            if factor:
                arm = difference(
                    vector(copies.local[copy, atom], 0), vector(copies.local[copy, parents[atom]], 0)
                )
                across = scaled(factor, plus(pull, -dot(pull, arm) / dot(arm, arm), arm))
                accumulate(on_frame[atoms[copy, parents[atom]]], 0, difference(pull, across))
                pull = across
            accumulate(on_frame[atoms[copy, atom]], 0, pull)
