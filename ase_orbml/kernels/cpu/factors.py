"""Sparse L D L' factors of WIDTH symmetric matrices, laid out as `plans.Elimination` says.

A panel keeps its columns of L D, and the inverse pivots. Double precision makes up for not swapping rows.
"""

import numpy as np

from ase_orbml.kernels.cpu.lanes import Value, double, if_less, inline, leaf
from ase_orbml.kernels.cpu.plans import Elimination

_SMALLEST_PIVOT = 1e-10


@inline
def _step(plan: Elimination, factors: Value, step: int) -> Value:
    """Its panel, the functions of that panel's rows, and its width."""
    rows = plan.rows[plan.row_starts[step] : plan.row_starts[step + 1]]
    width = 4 if len(rows) > 1 and rows[1] == rows[0] + 1 else 1
    return factors[plan.panels[plan.order[step]] :], rows, width


@inline
def _row(panel: Value, p: int) -> Value:
    at = np.uintp(4 * p)
    return panel[at], panel[at + np.uintp(1)], panel[at + np.uintp(2)], panel[at + np.uintp(3)]


@inline
def _minus_dot(total: Value, a: Value, b: Value) -> Value:
    return total - a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3]


@inline
def _over_pivots(panel: Value, v: Value) -> Value:
    return v[0] * panel[0], v[1] * panel[5], v[2] * panel[10], v[3] * panel[15]


@leaf
def factorise(plan: Elimination, matrix: Value, sign: int, shift: Value, factors: Value) -> Value:
    """Of sign * matrix - shift. Returns how many of its levels are negative: as many as its pivots are."""
    for k in range(plan.size):
        factors[k] = sign * matrix[k]
    negative = double(0)
    done = np.uintp(0)
    for step in range(len(plan.order)):
        panel, rows, width = _step(plan, factors, step)
        for column in range(width):
            pivot = panel[column * (width + 1)] - shift
            inverse = 1 / if_less(pivot * pivot, _SMALLEST_PIVOT**2, _SMALLEST_PIVOT, pivot)
            negative += if_less(inverse, 0, 1, 0)
            panel[column * (width + 1)] = inverse
            for later in range(column + 1, width):
                factor = panel[4 * later + column] * inverse
                for p in range(later, len(rows)):
                    panel[np.uintp(4 * p + later)] -= panel[np.uintp(4 * p + column)] * factor
        for q in range(width, len(rows)):
            if width == 1:
                factor = panel[q] * panel[0]
                for p in range(q, len(rows)):
                    factors[plan.targets[done]] -= panel[np.uintp(p)] * factor
                    done += np.uintp(1)
            else:
                weights = _over_pivots(panel, _row(panel, q))
                for p in range(q, len(rows)):
                    target = plan.targets[done]
                    factors[target] = _minus_dot(factors[target], _row(panel, p), weights)
                    done += np.uintp(1)
    return negative


@leaf
def solve(plan: Elimination, factors: Value, y: Value) -> None:
    """Multiply the (4n,) `y` by the inverse of the matrix."""
    for step in range(len(plan.order)):
        panel, rows, width = _step(plan, factors, step)
        top = np.intp(rows[0])
        if width == 1:
            weight = y[top] * panel[0]
            for p in range(1, len(rows)):
                y[rows[p]] -= panel[p] * weight
        else:
            for column in range(3):
                weight = y[top + column] * panel[5 * column]
                for p in range(column + 1, 4):
                    y[top + p] -= panel[4 * p + column] * weight
            weights = _over_pivots(panel, _row(y[top:], 0))
            for p in range(4, len(rows)):
                y[rows[p]] = _minus_dot(y[rows[p]], _row(panel, p), weights)
    for step in range(len(plan.order) - 1, -1, -1):
        panel, rows, width = _step(plan, factors, step)
        top = np.intp(rows[0])
        if width == 1:
            s = y[top]
            for p in range(1, len(rows)):
                s -= panel[p] * y[rows[p]]
            y[top] = s * panel[0]
        else:
            s, px, py, pz = _row(y[top:], 0)
            for p in range(len(rows) - 1, 3, -1):
                line = _row(panel, p)
                known = y[rows[p]]
                s -= line[0] * known
                px -= line[1] * known
                py -= line[2] * known
                pz -= line[3] * known
            y[top], y[top + 1], y[top + 2], y[top + 3] = s, px, py, pz
            for column in range(3, -1, -1):
                y[top + column] *= panel[5 * column]
                for earlier in range(column):
                    y[top + earlier] -= panel[4 * column + earlier] * y[top + column]
