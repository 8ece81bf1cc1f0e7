"""The tight-binding matrices of WIDTH copies of a species, and the Slater-Koster algebra on their edges.

Positions are (3n,) lanes. Coefficients are (4n,) lanes, s and p for every atom; a hydrogen's p stay zero.
"""

import numpy as np

from ase_orbml.kernels.cpu.lanes import (
    WIDTH,
    Value,
    accumulate,
    aligned,
    allocating,
    difference,
    dot,
    double,
    inline,
    lanes,
    leaf,
    plus,
    scaled,
    single,
    sqrt,
    vector,
)
from ase_orbml.kernels.cpu.plans import Elimination
from ase_orbml.kernels.reference import SOFTENING
from ase_orbml.kernels.system import Template


@inline
def inverse_root(squared: Value) -> Value:
    """A Newton step is cheaper than a double root."""
    rough = double(1 / sqrt(single(squared)))
    return rough * (1.5 - 0.5 * squared * rough * rough)


@inline
def edge_block(hopping: Value, e: int, side: int, a: Value, b: Value) -> Value:
    h = hopping[e, side]
    return (
        a * h[0, 0] + b * h[0, 1],
        a * h[1, 0] + b * h[1, 1],
        a * h[2, 0] + b * h[2, 1],
        a * h[3, 0] + b * h[3, 1],
        a * h[4, 0] + b * h[4, 1],
    )


@inline
def stretch(t: Template, edges: Value, e: int) -> Value:
    ratio = t.lengths[e] * edges[4 * e + 3]
    return ratio * ratio


@inline
def applied(block: Value, unit: Value, c: Value, atom: int) -> Value:
    """The block times the atom's coefficients: (s, p)."""
    s = c[4 * atom]
    p = vector(c, 4 * atom + 1)
    along = dot(unit, p)
    return block[0] * s + block[1] * along, plus(scaled(block[3], p), block[2] * s + block[4] * along, unit)


@inline
def moved_p(t: Template, e: int, unit: Value, c: Value) -> Value:
    """The p whose shift along bond e gives its own atom a d."""
    from_far = applied(t.mixing[e, 2, 0], unit, c, t.edges[e, 1])[1]
    return plus(from_far, 1, applied(t.mixing[e, 2, 1], unit, c, t.edges[e, 0])[1])


@inline
def sandwiched(block: Value, unit: Value, left: Value, i: int, right: Value, j: int) -> Value:
    s, p = applied(block, unit, right, j)
    return left[4 * i] * s + dot(vector(left, 4 * i + 1), p)


@allocating
def load_positions(local: Value, first: int) -> Value:
    """Copies from `first` on, of (copies, n, 3). Spare lanes repeat the last copy."""
    n = local.shape[1]
    x = aligned(3 * n, np.float64)
    for k in range(WIDTH):
        copy = min(first + k, len(local) - 1)
        for atom in range(n):
            for axis in range(3):
                x[3 * atom + axis, k] = local[copy, atom, axis]
    return lanes(x)


@allocating
def measure_edges(t: Template, x: Value) -> Value:
    """Four lanes an edge: its unit vector and its inverse length."""
    edges = lanes(aligned(4 * len(t.edges), np.float64))
    for e in range(len(t.edges)):
        arm = difference(vector(x, 3 * t.edges[e, 1]), vector(x, 3 * t.edges[e, 0]))
        squared = dot(arm, arm)
        inverse = inverse_root(squared)
        edges[4 * e], edges[4 * e + 1], edges[4 * e + 2] = scaled(inverse, arm)
        edges[4 * e + 3] = inverse
    return edges


@leaf
def assemble(t: Template, plan: Elimination, positions: Value, edges: Value, a: Value) -> None:
    for k in range(plan.size):
        a[k] = double(0)
    # Each atom's first element gathers its potential from the atoms before it.
    for atom in range(len(t.elements)):
        potential = a[plan.panels[atom]] + t.charges[atom] / SOFTENING
        for other in range(atom + 1, len(t.elements)):
            arm = difference(vector(positions, 3 * other), vector(positions, 3 * atom))
            inverse = inverse_root(dot(arm, arm) + SOFTENING**2)
            potential += t.charges[other] * inverse
            a[plan.panels[other]] += t.charges[atom] * inverse
        for k in range(4 if atom < t.n_heavy else 1):
            a[plan.panels[atom] + 5 * k] = potential + t.onsite[atom, min(k, 1)]
    for e in range(len(t.edges)):
        i = t.edges[e, 0]
        x = stretch(t, edges, e)
        unit = vector(edges, 4 * e)
        for side in range(2):
            top = plan.panels[i] if side else plan.blocks[e]
            if top < 0:
                continue
            # Hydrogens are eliminated first, so a wide panel has rows for heavy atoms alone.
            width = 4 if t.edges[e, 1 - side] < t.n_heavy else 1
            ss, sp, ps, pi, delta = edge_block(t.hopping, e, side, x, x * (x - 1))
            a[top] += ss
            if i < t.n_heavy:
                for k in range(3):
                    a[top + width * (1 + k)] += ps * unit[k]
            if width == 4:
                accumulate(a, top + 1, scaled(sp, unit))
                for k in range(3):
                    accumulate(a, top + 5 + 4 * k, scaled(delta * unit[k], unit))
                    a[top + 5 + 5 * k] += pi
