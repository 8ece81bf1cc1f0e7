"""Three-vectors as tuples of Triton tensors, and the Slater-Koster algebra on them."""

from typing import TYPE_CHECKING, Any

import triton
import triton.language as tl

from ase_orbml.kernels import reference

SOFTENING = tl.constexpr(reference.SOFTENING)

# A tensor, a pointer, or a tuple of them. Triton's compiler accepts only its own types in annotations.
if TYPE_CHECKING:
    Value = Any
else:
    Value = tl.tensor


@triton.jit
def load3(at: Value, step: Value, mask: Value) -> Value:
    return tl.load(at, mask, 0), tl.load(at + step, mask, 0), tl.load(at + 2 * step, mask, 0)


@triton.jit
def read3(at: Value, step: Value) -> Value:
    return tl.load(at), tl.load(at + step), tl.load(at + 2 * step)


@triton.jit
def store3(at: Value, step: Value, v: Value, mask: Value) -> None:
    for k in tl.static_range(3):
        tl.store(at + k * step, v[k], mask)


@triton.jit
def add3(at: Value, step: Value, v: Value, mask: Value) -> None:
    for k in tl.static_range(3):
        tl.atomic_add(at + k * step, v[k].to(at.dtype.element_ty), mask, sem="relaxed")


@triton.jit
def single(v: Value) -> Value:
    return v[0].to(tl.float32), v[1].to(tl.float32), v[2].to(tl.float32)


@triton.jit
def summed(v: Value, axis: tl.constexpr) -> Value:
    return tl.sum(v[0], axis), tl.sum(v[1], axis), tl.sum(v[2], axis)


@triton.jit
def dot(a: Value, b: Value) -> Value:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@triton.jit
def cross(a: Value, b: Value) -> Value:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@triton.jit
def difference(a: Value, b: Value) -> Value:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@triton.jit
def scaled(factor: Value, v: Value) -> Value:
    return factor * v[0], factor * v[1], factor * v[2]


@triton.jit
def plus(a: Value, factor: Value, b: Value) -> Value:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@triton.jit
def elementwise(a: Value, b: Value) -> Value:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@triton.jit
def mixed_products(a: Value, b: Value) -> Value:
    """The xy, xz and yz elements of the outer product of a and b plus that of b and a."""
    return a[0] * b[1] + a[1] * b[0], a[0] * b[2] + a[2] * b[0], a[1] * b[2] + a[2] * b[1]


@triton.jit
def symmetric_times(diagonal: Value, mixed: Value, v: Value) -> Value:
    """A symmetric matrix, given by its diagonal and its xy, xz and yz, times a vector."""
    x = dot((diagonal[0], mixed[0], mixed[1]), v)
    y = dot((mixed[0], diagonal[1], mixed[2]), v)
    return x, y, dot((mixed[1], mixed[2], diagonal[2]), v)


@triton.jit
def unit_vector(v: Value) -> Value:
    return scaled(1 / tl.sqrt(dot(v, v) + 1e-12), v)


@triton.jit
def times_matrix(v: Value, matrix: Value) -> Value:
    return dot(v, read3(matrix, 3)), dot(v, read3(matrix + 1, 3)), dot(v, read3(matrix + 2, 3))


@triton.jit
def nearest_steps(d: Value, lattice: Value) -> Value:
    """The whole steps along the lattice's basis that bring `d` nearest to zero, in a cell thick enough."""
    fraction = times_matrix(d, lattice.dual)
    periodic = read3(lattice.periodic, 1)
    x, y, z = tl.floor(0.5 - fraction[0]), tl.floor(0.5 - fraction[1]), tl.floor(0.5 - fraction[2])
    return x * periodic[0], y * periodic[1], z * periodic[2]


@triton.jit
def stepped(d: Value, steps: Value, lattice: Value) -> Value:
    return plus(d, 1, times_matrix(steps, lattice.basis))


@triton.jit
def slot(atom: Value, n_heavy: Value) -> Value:
    return atom + 3 * tl.minimum(atom, n_heavy)


@triton.jit
def coefficients(c: Value, atom: Value, n_heavy: Value, mask: Value) -> Value:
    """An atom's (s, p) out of a vector in the matrix's basis."""
    at = c + slot(atom, n_heavy)
    return tl.load(at, mask, 0), load3(at + 1, 1, mask & (atom < n_heavy))


@triton.jit
def measure_edge(t: Value, local: Value, e: Value, mask: Value) -> Value:
    """The edge's two atoms, its unit vector and its inverse length."""
    i, j = tl.load(t.edges + 2 * e, mask, 0), tl.load(t.edges + 2 * e + 1, mask, 1)
    arm = single(difference(read3(local + 3 * j, 1), read3(local + 3 * i, 1)))
    inverse = 1 / tl.sqrt(dot(arm, arm))
    return i, j, scaled(inverse, arm), inverse


@triton.jit
def soft_arms(t: Value, local: Value, atom: Value, other: Value) -> Value:
    """From each `atom` to each `other`: the arm, and its inverse length as `reference.potentials` has it."""
    own = read3(local + 3 * tl.minimum(atom, t.n - 1)[:, None], 1)
    arm = single(difference(read3(local + 3 * tl.minimum(other, t.n - 1)[None, :], 1), own))
    return arm, 1 / tl.sqrt(dot(arm, arm) + SOFTENING * SOFTENING)


@triton.jit
def stretch(t: Value, e: Value, inverse: Value, mask: Value) -> Value:
    ratio = tl.load(t.lengths + e, mask, 0) * inverse
    return ratio * ratio


@triton.jit
def load_block(at: Value, step: Value, mask: Value) -> Value:
    ss, sp, ps = load3(at, step, mask)
    return ss, sp, ps, tl.load(at + 3 * step, mask, 0), tl.load(at + 4 * step, mask, 0)


@triton.jit
def edge_block(t: Value, e: Value, side: Value, a: Value, b: Value, mask: Value) -> Value:
    at = t.hopping + 20 * e + 10 * side
    p, q = load_block(at, 2, mask), load_block(at + 1, 2, mask)
    return (
        a * p[0] + b * q[0],
        a * p[1] + b * q[1],
        a * p[2] + b * q[2],
        a * p[3] + b * q[3],
        a * p[4] + b * q[4],
    )


@triton.jit
def mixing_block(t: Value, e: Value, shell: Value, side: Value, mask: Value) -> Value:
    return load_block(t.mixing + 30 * e + 10 * shell + 5 * side, 1, mask)


@triton.jit
def applied(block: Value, unit: Value, s: Value, p: Value) -> Value:
    along = dot(unit, p)
    return block[0] * s + block[1] * along, plus(scaled(block[3], p), block[2] * s + block[4] * along, unit)
