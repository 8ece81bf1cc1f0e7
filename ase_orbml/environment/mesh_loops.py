"""The compiled loops of the particle-mesh sum."""

from typing import Any

import numpy as np
from numba import njit

from ase_orbml.environment.near_pairs import NearPairs, arm
from ase_orbml.jit import cached_jit

ORDER = 6
# Nodes that repeat the mesh's first ones, so that the loops need not wrap.
RIM = ORDER - 1
compiled = cached_jit(fastmath=True, nogil=True, error_model="numpy")


@njit(inline="always", fastmath=True)
def _splines(point: np.ndarray, mesh: np.ndarray, w: np.ndarray, slopes: np.ndarray) -> tuple[Any, Any, Any]:
    """The first of the nodes of a point in mesh units. Fills in (3, ORDER) B-spline weights and slopes."""
    for axis in range(3):
        u = np.ceil(point[axis]) - point[axis]
        for k in range(ORDER):
            w[axis, k] = k == 0
        for degree in range(1, ORDER):
            if degree == ORDER - 1:
                for k in range(ORDER):
                    slopes[axis, k] = (w[axis, k - 1] if k else 0.0) - w[axis, k]
            scale = 1 / degree
            for k in range(degree, 0, -1):
                w[axis, k] = ((u + k) * w[axis, k] + (degree + 1 - u - k) * w[axis, k - 1]) * scale
            w[axis, 0] *= u * scale
    return (
        np.uint64(int(np.ceil(point[0])) % (mesh.shape[0] - RIM)),
        np.uint64(int(np.ceil(point[1])) % (mesh.shape[1] - RIM)),
        np.uint64(int(np.ceil(point[2])) % (mesh.shape[2] - RIM)),
    )


@compiled
def spread(points: np.ndarray, sources: np.ndarray, mesh: np.ndarray) -> None:
    """Add (n, 1) charges or (n, 3) dipoles, in mesh units, to a mesh with a rim."""
    w = np.empty((3, ORDER))
    slopes = np.empty((3, ORDER))
    for atom in range(len(points)):
        i, j, k = _splines(points[atom], mesh, w, slopes)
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
    """(n, 4) a mesh's values at the points, and its slopes in mesh units."""
    w = np.empty((3, ORDER))
    slopes = np.empty((3, ORDER))
    out = np.empty((len(points), 4))
    for atom in range(len(points)):
        i, j, k = _splines(points[atom], mesh, w, slopes)
        value = by_x = by_y = by_z = 0.0
        for a in range(ORDER):
            for b in range(ORDER):
                line = line_by_z = 0.0
                for c in range(ORDER):
                    node = mesh[i + np.uint64(a), j + np.uint64(b), k + np.uint64(c)]
                    line += w[2, c] * node
                    line_by_z += slopes[2, c] * node
                value += w[0, a] * w[1, b] * line
                by_x += slopes[0, a] * w[1, b] * line
                by_y += w[0, a] * slopes[1, b] * line
                by_z += w[0, a] * w[1, b] * line_by_z
        out[atom, 0], out[atom, 1], out[atom, 2], out[atom, 3] = value, by_x, by_y, by_z
    return out


@compiled
def add_near(
    pairs: NearPairs,
    wrapped: np.ndarray,
    cutoff: float,
    smooth: tuple[float, ...],
    charges: np.ndarray,
    out: np.ndarray,
) -> None:
    """1/r minus what the mesh holds of it, which is the polynomial `smooth` in (r / cutoff)²."""
    scale = 1 / cutoff**2
    # The arithmetic has a loop of its own, without indirection, so that it is vectorised.
    buffer = np.empty(np.diff(pairs.starts).max())
    for i in range(len(wrapped)):
        first = pairs.starts[i]
        count = pairs.starts[i + 1] - first
        for k in range(count):
            x, y, z = arm(pairs, wrapped, i, first + k)
            buffer[k] = x * x + y * y + z * z
        for k in range(count):
            reduced = buffer[k] * scale
            value = 0.0
            for coefficient in smooth:
                value = value * reduced + coefficient
            buffer[k] = (reduced < 1) * (1 / np.sqrt(buffer[k]) - value)
        here = charges[i]
        total = 0.0
        for k in range(count):
            j = pairs.partners[first + k]
            total += charges[j] * buffer[k]
            out[j] += here * buffer[k]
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
        for row in range(pairs.starts[i], pairs.starts[i + 1]):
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
