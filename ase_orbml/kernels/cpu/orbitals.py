"""From a frame's positions to each site's energy, signed orbital and amplitudes."""

from typing import NamedTuple

import numpy as np

from ase_orbml.kernels.cpu.eigen import eigenvector, inner, solver_work
from ase_orbml.kernels.cpu.lanes import (
    WIDTH,
    Value,
    accumulate,
    aligned,
    cross,
    difference,
    dot,
    double,
    elementwise,
    entry,
    if_less,
    inline,
    lane,
    lanes,
    largest,
    leaf,
    maximum,
    mixed_products,
    plus,
    scaled,
    sqrt,
    vector,
)
from ase_orbml.kernels.cpu.matrix import applied, assemble, load_positions, measure_edges, moved_p
from ase_orbml.kernels.cpu.pieces import Layout, Sites, outline
from ase_orbml.kernels.cpu.plans import Plan
from ase_orbml.kernels.system import ANCHOR_SHARE, LAB_DIRECTION, STRETCH_LIMITS, Lattice, Template

# eV. Where to look for a level, beyond the one before.
_NEXT_LEVEL = 0.05


class Copies(NamedTuple):
    """One species in one frame.

    local: (copies, n, 3) whole positions about the centre of mass.
    stretches: (copies, n) what each bond to a parent was multiplied by to reach its fixed length, or 0.
    signatures: (copies, k, 4n) the orbitals in body-fixed axes.
    For each WIDTH copies, vectors: (k, 4n, WIDTH) the signed orbitals, and levels: (k, WIDTH).
    """

    local: np.ndarray
    stretches: np.ndarray
    signatures: np.ndarray
    vectors: np.ndarray
    levels: np.ndarray


def empty_copies(copies: int, n: int, k: int) -> Copies:
    groups = -(-copies // WIDTH)
    return Copies(
        local=np.empty((copies, n, 3)),
        stretches=np.empty((copies, n)),
        signatures=np.empty((copies, k, 4 * n), np.float32),
        vectors=np.empty((groups, k, 4 * n, WIDTH)),
        levels=np.empty((groups, k, WIDTH)),
    )


@inline
def nearest_image(d: Value, lattice: Lattice) -> Value:
    """Exact for vectors shorter than half the cell's smallest height."""
    for axis in range(3):
        dual = lattice.dual[0, axis], lattice.dual[1, axis], lattice.dual[2, axis]
        d = plus(d, -np.rint(dot(d, dual)) * lattice.periodic[axis], vector(lattice.basis[axis], 0))
    return d


@leaf
def _unwrap(
    t: Template, frame: Value, lattice: Lattice, atoms: Value, fixed: Value, x: Value, stretches: Value
) -> Value:
    """Make one molecule whole in `x`. Returns its centre and radius."""
    centre = 0.0, 0.0, 0.0
    radius = 0.0
    x[0, 0], x[0, 1], x[0, 2] = 0.0, 0.0, 0.0
    stretches[0] = 0.0
    for atom in range(1, len(atoms)):
        parent = t.parents[atom]
        arm = nearest_image(
            difference(vector(frame[atoms[atom]], 0), vector(frame[atoms[parent]], 0)), lattice
        )
        stretches[atom] = fixed[atom] / np.sqrt(dot(arm, arm)) if fixed[atom] else 0.0
        position = plus(vector(x[parent], 0), stretches[atom] if fixed[atom] else 1.0, arm)
        x[atom, 0], x[atom, 1], x[atom, 2] = position
        centre = plus(centre, t.masses[atom], position)
    for atom in range(len(atoms)):
        accumulate(x[atom], 0, scaled(-1.0, centre))
        radius = max(radius, dot(vector(x[atom], 0), vector(x[atom], 0)))
    return plus(centre, 1.0, vector(frame[atoms[0]], 0)), np.sqrt(radius)


@leaf
def _is_sound(t: Template, x: Value, stretches: Value) -> bool:
    faults = double(0)
    for w in range(len(t.watched)):
        arm = difference(vector(x, 3 * t.watched[w, 0]), vector(x, 3 * t.watched[w, 1]))
        faults += if_less(t.limits[w, 0], dot(arm, arm), if_less(dot(arm, arm), t.limits[w, 1], 0, 1), 1)
    total = largest(faults)
    for copy in range(len(stretches)):
        for atom in range(stretches.shape[1]):
            factor = stretches[copy, atom]
            total += factor != 0 and not STRETCH_LIMITS[0] < factor < STRETCH_LIMITS[1]
    return total == 0


@leaf
def _signature(t: Template, x: Value, c: Value, out: Value) -> None:
    """Per atom: s, then p along the frame's first bond, across it, and normal to the frame."""
    for atom in range(len(t.elements)):
        out[4 * atom] = c[4 * atom]
    for atom in range(t.n_heavy):
        centre = vector(x, 3 * t.frames[atom, 0])
        p = vector(c, 4 * atom + 1)
        along = difference(vector(x, 3 * t.frames[atom, 1]), centre)
        other = double(LAB_DIRECTION[0]), double(LAB_DIRECTION[1]), double(LAB_DIRECTION[2])
        if t.frames[atom, 2] >= 0:
            other = difference(vector(x, 3 * t.frames[atom, 2]), centre)
        along = scaled(1 / sqrt(dot(along, along)), along)
        normal = cross(along, other)
        normal = scaled(1 / sqrt(dot(normal, normal) + 1e-12), normal)
        out[4 * atom + 1], out[4 * atom + 2] = dot(p, along), dot(p, cross(normal, along))
        out[4 * atom + 3] = dot(p, normal)


@leaf
def _anchor_value(t: Template, signature: Value) -> Value:
    largest = double(0)
    value = double(0)
    for k in range(len(signature)):
        largest = maximum(largest, signature[k] * signature[k])
    for rank in range(len(t.anchors) - 1, -1, -1):
        candidate = signature[t.anchors[rank]]
        value = if_less(ANCHOR_SHARE**2 * largest, candidate * candidate, candidate, value)
    return value


@leaf
def _record(t: Template, places: Value, x: Value, edges: Value, c: Value, out: Value) -> None:
    for atom in range(len(t.elements)):
        at = places[atom]
        out[at], out[at + 1], out[at + 2] = vector(x, 3 * atom)
        out[at + 3] = t.gains[atom, 0] * c[4 * atom]
        for k in range(6):
            out[at + 4 + k] = t.gains[atom, 1 + k // 3] * c[4 * atom + 1 + k % 3]
            if atom < t.n_heavy:
                out[at + 10 + k] = double(0)
    for e in range(len(t.mixing)):
        i = t.edges[e, 0]
        unit = vector(edges, 4 * e)
        at = places[i]
        for shell in range(2 if i < t.n_heavy else 1):
            for side in range(2):
                s, p = applied(t.mixing[e, shell, side], unit, c, t.edges[e, 1 - side])
                if shell == 0:
                    out[at + 3] += s
                accumulate(out, at + 4 + 3 * shell, p)
        if i < t.n_heavy:
            moved = moved_p(t, e, unit, c)
            accumulate(out, at + 10, scaled(2, elementwise(moved, unit)))
            accumulate(out, at + 13, mixed_products(moved, unit))


@entry
def find_orbitals(
    t: Template,
    plan: Plan,
    layout: Layout,
    frame: Value,
    lattice: Lattice,
    atoms: Value,
    fixed_lengths: Value,
    guess: float,
    site_of: Value,
    previous: Value,
    copies: Copies,
    sites: Sites,
    start: int,
    stop: int,
) -> bool:
    """Fill in copies `start` to `stop`; False if a bond has changed.

    Signs continue the signatures `previous`, or come from the anchors if that is empty.
    """
    n = len(t.elements)
    k_orbitals = site_of.shape[1]
    length = WIDTH * plan.partition.tiles[-1]
    matrix = lanes(aligned(plan.elimination.size, np.float64))
    work = solver_work(t, plan.elimination, k_orbitals)
    signature = aligned(4 * n, np.float64)
    before = aligned(4 * n, np.float64)
    record = aligned(length, np.float64)
    for first in range(start, stop, WIDTH):
        used = min(WIDTH, stop - first)
        for copy in range(first, first + used):
            centre, radius = _unwrap(
                t,
                frame,
                lattice,
                atoms[copy],
                fixed_lengths[copy],
                copies.local[copy],
                copies.stretches[copy],
            )
            for site in site_of[copy]:
                sites.centers[site, 0], sites.centers[site, 1], sites.centers[site, 2] = centre
                sites.radii[site] = radius
                outline(plan.partition, copies.local[copy], sites, layout.firsts[site])
        x = load_positions(copies.local[:stop], first)
        if not _is_sound(t, x, copies.stretches[first : first + used]):
            return False
        edges = measure_edges(t, x)
        assemble(t, plan.elimination, x, edges, matrix)
        level = double(guess)
        for m in range(k_orbitals):
            level = eigenvector(
                t, plan.elimination, matrix, level + _NEXT_LEVEL * t.direction * min(m, 1), m, work
            )
            c = work[1][m]
            _signature(t, x, c, lanes(signature))
            if len(previous):
                for k in range(used):
                    for j in range(4 * n):
                        before[j, k] = previous[first + k, m, j]
                sign = if_less(inner(lanes(signature), lanes(before)), 0, -1, 1)
            else:
                sign = if_less(_anchor_value(t, lanes(signature)), 0, -1, 1)
            for j in range(4 * n):
                c[j] *= sign
                lanes(copies.vectors)[first // WIDTH, m, j] = c[j]
            lanes(copies.levels)[first // WIDTH, m] = level
            _record(t, plan.partition.places, x, edges, c, lanes(record))
            for k in range(used):
                site = site_of[first + k, m]
                flip = lane(sign, k)
                sites.energies[site] = lane(level, k) + t.shift
                for j in range(4 * n):
                    copies.signatures[first + k, m, j] = flip * signature[j, k]
                own = sites.records[WIDTH * layout.tiles[layout.firsts[site]] :]
                for j in range(length):
                    own[j] = record[j, k]
    return True
