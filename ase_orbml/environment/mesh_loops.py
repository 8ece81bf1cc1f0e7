"""The compiled loops of the particle-mesh sum."""

from math import comb, factorial
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.polynomial import Polynomial

from ase_orbml.environment.near_pairs import NearPairs, arm, rows_of
from ase_orbml.jit import cached_jit

ORDER = 6
# Nodes that repeat the mesh's first ones, so that the loops need not wrap.
RIM = ORDER - 1
compiled = cached_jit(fastmath=True, nogil=True, error_model="numpy")


def _spline(node: int) -> np.ndarray:
    pieces = [(-1) ** k * comb(ORDER, k) * Polynomial([node - k, 1]) ** RIM for k in range(node + 1)]
    return np.sum([piece.coef for piece in pieces], 0) / factorial(RIM)


# (nodes, powers) the B-spline weights of a point's nodes, as polynomials in its distance below the first.
SPLINES = np.array([_spline(node) for node in range(ORDER)])
_SLOPES = -SPLINES[:, 1:] * np.arange(1, ORDER)


@njit(fastmath=True, forceinline=True)
def _weigh(table: np.ndarray, points: np.ndarray, atom: int, out: np.ndarray) -> None:
    """Fill in the (3, ORDER) weights or slopes of a point in mesh units."""
    for axis in range(3):
        u = np.ceil(points[atom, axis]) - points[atom, axis]
        for node in range(ORDER):
            value = 0.0
            for power in range(table.shape[1] - 1, -1, -1):
                value = value * u + table[node, power]
            out[axis, node] = value


@njit(inline="always", fastmath=True)
def _first_node(points: np.ndarray, atom: int, mesh: np.ndarray) -> tuple[Any, Any, Any]:
    return (
        np.uint64(int(np.ceil(points[atom, 0])) % (mesh.shape[0] - RIM)),
        np.uint64(int(np.ceil(points[atom, 1])) % (mesh.shape[1] - RIM)),
        np.uint64(int(np.ceil(points[atom, 2])) % (mesh.shape[2] - RIM)),
    )


@compiled
def spread(points: np.ndarray, sources: np.ndarray, mesh: np.ndarray) -> None:
    """Add (n, 1) charges or (n, 3) dipoles, in mesh units, to a mesh with a rim."""
    w = np.empty((3, ORDER))
    slopes = np.empty((3, ORDER))
    for atom in range(len(points)):
        if sources.shape[1] == 1 and sources[atom, 0] == 0:
            continue
        i, j, k = _first_node(points, atom, mesh)
        _weigh(SPLINES, points, atom, w)
        _weigh(_SLOPES, points, atom, slopes)
        for a in range(ORDER):
            for b in range(ORDER):
                share = sources[atom, 0] * w[0, a] * w[1, b]
                along_z = 0.0
                if sources.shape[1] == 3:
                    share = (
                        sources[atom, 0] * slopes[0, a] * w[1, b] + sources[atom, 1] * w[0, a] * slopes[1, b]
                    )
                    along_z = sources[atom, 2] * w[0, a] * w[1, b]
                for c in range(ORDER):
                    node = i + np.uint64(a), j + np.uint64(b), k + np.uint64(c)
                    mesh[node] += share * w[2, c] + along_z * slopes[2, c]


@compiled
def gather(points: np.ndarray, mesh: np.ndarray) -> np.ndarray:
    """(n,) a mesh's values at the points."""
    w = np.empty((3, ORDER))
    out = np.empty(len(points))
    for atom in range(len(points)):
        i, j, k = _first_node(points, atom, mesh)
        _weigh(SPLINES, points, atom, w)
        value = 0.0
        for a in range(ORDER):
            for b in range(ORDER):
                value += w[0, a] * w[1, b] * _along_z(mesh, i + np.uint64(a), j + np.uint64(b), k, w)
        out[atom] = value
    return out


@compiled
def gather_slopes(points: np.ndarray, mesh: np.ndarray) -> np.ndarray:
    """(n, 3) a mesh's slopes at the points, in mesh units."""
    w = np.empty((3, ORDER))
    slopes = np.empty((3, ORDER))
    out = np.empty((len(points), 3))
    for atom in range(len(points)):
        i, j, k = _first_node(points, atom, mesh)
        _weigh(SPLINES, points, atom, w)
        _weigh(_SLOPES, points, atom, slopes)
        by_x = by_y = by_z = 0.0
        for a in range(ORDER):
            for b in range(ORDER):
                line = _along_z(mesh, i + np.uint64(a), j + np.uint64(b), k, w)
                by_x += slopes[0, a] * w[1, b] * line
                by_y += w[0, a] * slopes[1, b] * line
                by_z += w[0, a] * w[1, b] * _along_z(mesh, i + np.uint64(a), j + np.uint64(b), k, slopes)
        out[atom, 0], out[atom, 1], out[atom, 2] = by_x, by_y, by_z
    return out


@njit(fastmath=True, forceinline=True)
def _along_z(mesh: np.ndarray, i: int, j: int, k: int, weights: np.ndarray) -> float:
    total = 0.0
    for c in range(ORDER):
        total += weights[2, c] * mesh[i, j, k + np.uint64(c)]
    return total


@register_jitable(fastmath=True, forceinline=True, error_model="numpy")
def pair_term(square: Any, cutoff: float, smooth: tuple[float, ...]) -> Any:
    """1/r minus what the mesh holds of it, which is the polynomial `smooth` in (r / cutoff)².

    `square` is r²: a number in the compiled loops, and a tensor on a GPU.
    """
    reduced = square * cutoff**-2
    value = 0.0
    for coefficient in smooth:
        value = value * reduced + coefficient
    return (reduced < 1) * (1 / square**0.5 - value)


@compiled
def add_near(
    pairs: NearPairs,
    wrapped: np.ndarray,
    cutoff: float,
    smooth: tuple[float, ...],
    charges: np.ndarray,
    out: np.ndarray,
) -> None:
    """The potential of each pair's `pair_term`."""
    # The arithmetic has a loop of its own, without indirection, so that it is vectorised.
    buffer = np.empty(np.diff(pairs.starts).max())
    for i in range(len(wrapped)):
        first = np.uint64(pairs.starts[i])
        for row in rows_of(pairs, i):
            x, y, z = arm(pairs, wrapped, i, row)
            buffer[row - first] = x * x + y * y + z * z
        for k in range(pairs.starts[i + 1] - pairs.starts[i]):
            buffer[k] = pair_term(buffer[k], cutoff, smooth)
        here = charges[i]
        total = 0.0
        for row in rows_of(pairs, i):
            j = pairs.partners[row]
            total += charges[j] * buffer[row - first]
            out[j] += here * buffer[row - first]
        out[i] += total


@compiled
def add_near_gradient(
    pairs: NearPairs,
    wrapped: np.ndarray,
    cutoff: float,
    smooth: tuple[float, ...],
    charges: np.ndarray,
    probes: np.ndarray,
    out: np.ndarray,
) -> None:
    """(n, 3) the gradient of `probes` times what `add_near` gives. Probes that are zero cost little."""
    scale = 1 / cutoff**2
    for i in range(len(wrapped)):
        for row in rows_of(pairs, i):
            j = pairs.partners[row]
            product = probes[i] * charges[j] + probes[j] * charges[i]
            if product == 0:
                continue
            x, y, z = arm(pairs, wrapped, i, row)
            square = x * x + y * y + z * z
            reduced = square * scale
            value = 0.0
            slope = 0.0
            for coefficient in smooth:
                slope = slope * reduced + value
                value = value * reduced + coefficient
            # A factor instead of a branch, which the processor could not predict.
            slope = (reduced < 1) * (-1 / (square * np.sqrt(square)) - 2 * scale * slope)
            _pull(i, j, x, y, z, product * slope, out)


@compiled
def remove_own(positions: np.ndarray, molecules: np.ndarray, charges: np.ndarray, out: np.ndarray) -> None:
    """Take away 1/r among the atoms in each row of `molecules`."""
    for atoms in molecules:
        for a, i in enumerate(atoms):
            for j in atoms[:a]:
                x, y, z = _between(positions, i, j)
                inverse = 1 / np.sqrt(x * x + y * y + z * z)
                out[i] -= charges[j] * inverse
                out[j] -= charges[i] * inverse


@compiled
def remove_own_gradient(
    positions: np.ndarray, molecules: np.ndarray, charges: np.ndarray, probes: np.ndarray, out: np.ndarray
) -> None:
    """(n, 3) the gradient of `probes` times what `remove_own` gives."""
    for atoms in molecules:
        for a, i in enumerate(atoms):
            for j in atoms[:a]:
                x, y, z = _between(positions, i, j)
                square = x * x + y * y + z * z
                product = probes[i] * charges[j] + probes[j] * charges[i]
                _pull(i, j, x, y, z, product / (square * np.sqrt(square)), out)


@njit(inline="always", fastmath=True)
def _between(positions: np.ndarray, i: int, j: int) -> tuple[float, float, float]:
    return (
        positions[j, 0] - positions[i, 0],
        positions[j, 1] - positions[i, 1],
        positions[j, 2] - positions[i, 2],
    )


@njit(inline="always", fastmath=True)
def _pull(i: int, j: int, x: float, y: float, z: float, slope: float, out: np.ndarray) -> None:
    """(x, y, z) runs from i to j, and `slope` is the energy's derivative by the distance, over it."""
    for axis, component in enumerate((x, y, z)):
        out[i, axis] -= slope * component
        out[j, axis] += slope * component
