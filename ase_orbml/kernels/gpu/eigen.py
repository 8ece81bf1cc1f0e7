"""Eigenvectors of one dense matrix a program: Householder reduction, Sturm counts, inverse iteration.

Phases hand over through global memory, with a barrier between a write and the reads of other threads.
"""

import triton
import triton.language as tl

from ase_orbml.kernels import system
from ase_orbml.kernels.gpu.vectors import Value

SPECTRUM_BOUND = tl.constexpr(system.SPECTRUM_BOUND)
LARGEST_IN_REGISTERS = tl.constexpr(128)
TILE = tl.constexpr(8192)


@triton.jit
def _reflector(x: Value, index: Value, k: Value, matrix_row: Value, tridiagonal: Value, size: Value) -> Value:
    """Row k, `x`, gives the reflector v of I - v v' and two elements of the tridiagonal matrix."""
    tl.store(tridiagonal + index, x, index == k)
    x = tl.where(index < k, x, 0.0)
    squared = tl.sum(x * x)
    last = tl.sum(tl.where(index == k - 1, x, 0.0))
    norm = tl.where(last < 0, tl.sqrt(squared), -tl.sqrt(squared))
    scale = tl.where(squared < 1e-30, 0.0, 1 / tl.sqrt(tl.maximum(squared - last * norm, 1e-30)))
    v = tl.where(index == k - 1, x - norm, x) * scale
    tl.store(tridiagonal + size + k, norm)
    tl.store(matrix_row + index, v, index < k)
    return v


@triton.jit
def tridiagonalise(matrix: Value, tridiagonal: Value, spare: Value, size: Value, S: tl.constexpr) -> None:
    """`tridiagonal` gets the diagonal, then the off-diagonal. `matrix` is left holding the reflectors."""
    index = tl.arange(0, S)
    if S <= LARGEST_IN_REGISTERS:
        inside = (index[:, None] < size) & (index[None, :] < size)
        a = tl.load(matrix + index[:, None] * size + index[None, :], inside, 0)
        tl.debug_barrier()
        for step in range(size):
            k = size - 1 - step
            x = tl.sum(tl.where(index[:, None] == k, a, 0.0), 0)
            v = _reflector(x, index, k, matrix + k * size, tridiagonal, size)
            w = tl.sum(a * v[:, None], 0)
            w -= 0.5 * tl.sum(w * v) * v
            a -= v[:, None] * w[None, :] + w[:, None] * v[None, :]
    else:
        for step in range(size):
            k = size - 1 - step
            x = tl.load(matrix + k * size + index, index <= k, 0)
            tl.debug_barrier()
            v = _reflector(x, index, k, matrix + k * size, tridiagonal, size)
            tl.debug_barrier()
            products = tl.zeros((TILE // S, S), tl.float32)
            for first in range(0, k, TILE // S):
                rows = first + tl.arange(0, TILE // S)[:, None]
                tile = tl.load(matrix + rows * size + index[None, :], (rows < k) & (index[None, :] < k), 0)
                products += tile * tl.load(matrix + k * size + rows, rows < k, 0)
            w = tl.sum(products, 0)
            w -= 0.5 * tl.sum(w * v) * v
            tl.store(spare + index, w, index < k)
            tl.debug_barrier()
            for first in range(0, k, TILE // S):
                rows = first + tl.arange(0, TILE // S)[:, None]
                at = matrix + rows * size + index[None, :]
                inside = (rows < k) & (index[None, :] < k)
                own_v = tl.load(matrix + k * size + rows, rows < k, 0)
                own_w = tl.load(spare + rows, rows < k, 0)
                tl.store(at, tl.load(at, inside, 0) - own_v * w[None, :] - own_w * v[None, :], inside)
            tl.debug_barrier()
    tl.debug_barrier()


@triton.jit
def eigenvalue(tridiagonal: Value, size: Value, level: Value) -> Value:
    """Four rounds of Sturm counts at 128 energies each."""
    low = tl.full((), -SPECTRUM_BOUND, tl.float32)
    step = tl.full((), 2 * SPECTRUM_BOUND, tl.float32)
    for _ in range(4):
        step = step / 129
        trials = low + step * (tl.arange(0, 128) + 1)
        pivot = tl.full((128,), 1, tl.float32)
        below = tl.zeros((128,), tl.int32)
        for k in tl.range(size, loop_unroll_factor=4):
            off = tl.load(tridiagonal + size + k)
            pivot = tl.load(tridiagonal + k) - trials - (off * off + 1e-20) / pivot
            pivot = tl.where(tl.abs(pivot) < 1e-20, 1e-20, pivot)
            below += (pivot < 0).to(tl.int32)
        low += step * tl.sum((below <= level).to(tl.int32))
    return low.to(tl.float64)


@triton.jit
def factorise(tridiagonal: Value, size: Value, shift: Value, S: tl.constexpr) -> Value:
    """T - shift as the factors of a forward recurrence, inverse pivots, and those of a backward one."""
    index = tl.arange(0, S)
    inverse = tl.zeros((), tl.float64)
    lower = tl.zeros((S,), tl.float64)
    pivots = tl.zeros((S,), tl.float64)
    for k in tl.range(size, loop_unroll_factor=4):
        off = tl.load(tridiagonal + size + k).to(tl.float64)
        lower = tl.where(index == k, -off * inverse, lower)
        pivot = tl.load(tridiagonal + k).to(tl.float64) - shift - off * off * inverse
        inverse = 1 / tl.where(tl.abs(pivot) < 1e-9, 1e-9, pivot)
        pivots = tl.where(index == k, inverse, pivots)
    upper = -pivots * tl.load(tridiagonal + size + index + 1, index + 1 < size, 0)
    return lower, pivots, tl.gather(upper, S - 1 - index, 0)


@triton.jit
def _chain(factor_a: Value, term_a: Value, factor_b: Value, term_b: Value) -> Value:
    return factor_a * factor_b, term_a * factor_b + term_b


@triton.jit
def solve(factors: Value, y: Value, S: tl.constexpr) -> Value:
    backwards = S - 1 - tl.arange(0, S)
    _, y = tl.associative_scan((factors[0], y), 0, _chain)
    _, y = tl.associative_scan((factors[2], tl.gather(y * factors[1], backwards, 0)), 0, _chain)
    return tl.gather(y, backwards, 0)


@triton.jit
def project_out(y: Value, vectors: Value, count: Value, size: Value, S: tl.constexpr) -> Value:
    index = tl.arange(0, S)
    for m in range(count):
        other = tl.load(vectors + m * size + index, index < size, 0)
        y -= tl.sum(y * other) * other
    return y


@triton.jit
def eigenvector(
    tridiagonal: Value, size: Value, shift: Value, earlier: Value, m: Value, S: tl.constexpr
) -> Value:
    """The tridiagonal matrix's vector at `shift`, orthogonal to the m `earlier` ones."""
    index = tl.arange(0, S)
    factors = factorise(tridiagonal, size, shift, S)
    y = tl.where(index < size, tl.sin((index + 1.3 + 0.37 * m) * (index + 2.9) * 0.731), 0.0).to(tl.float64)
    for _ in range(3):
        y = project_out(solve(factors, y, S), earlier, m, size, S)
        y = y / tl.sqrt(tl.sum(y * y))
    return y


@triton.jit
def reflect(matrix: Value, y: Value, size: Value, BACK: tl.constexpr, S: tl.constexpr) -> Value:
    """Carry `y` to the tridiagonal matrix's basis, or BACK from it."""
    index = tl.arange(0, S)
    y = y.to(tl.float32)
    for step in tl.range(1, size, loop_unroll_factor=4):
        k = step if BACK else size - step
        v = tl.load(matrix + k * size + index, index < k, 0)
        y -= tl.sum(y * v) * v
    return y
