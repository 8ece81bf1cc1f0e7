"""From a frame's positions to each site's energy, signed orbital and amplitudes: one program a molecule.

A site's record is sixteen rows of n floats: positions about the centre of mass, then the amplitudes.
N and S are the powers of two that hold the atoms and the basis. See buffers.py for the tuples.
"""

import triton
import triton.language as tl

from ase_orbml.kernels import system
from ase_orbml.kernels.gpu.eigen import eigenvalue, eigenvector, reflect, tridiagonalise
from ase_orbml.kernels.gpu.vectors import (
    Value,
    applied,
    coefficients,
    cross,
    difference,
    dot,
    edge_block,
    elementwise,
    load3,
    measure_edge,
    mixed_products,
    mixing_block,
    nearest_steps,
    plus,
    read3,
    scaled,
    single,
    slot,
    soft_arms,
    stepped,
    store3,
    stretch,
    summed,
    unit_vector,
)

ANCHOR_SHARE = tl.constexpr(system.ANCHOR_SHARE)
SHORTEST, LONGEST = map(tl.constexpr, system.STRETCH_LIMITS)
LAB_X, LAB_Y, LAB_Z = map(tl.constexpr, system.LAB_DIRECTION)
# The entries of a call's status.
UNSOUND, NEIGHBOURS, CLASH, BAD_PAIR, RADIUS = map(tl.constexpr, range(5))


@triton.jit
def _unwrap(
    t: Value, copy: Value, frame: Value, lattice: Value, local: Value, stretches: Value, N: tl.constexpr
) -> Value:
    """Each atom adds up the bonds that lead to it. Returns the centre, the radius and any faults."""
    atom = tl.arange(0, N)
    atoms = t.atoms + copy * t.n
    fixed = t.fixed_lengths + copy * t.n
    real = atom < t.n
    own = read3(frame + 3 * tl.load(atoms + atom, real, 0), 1)
    arm = difference(own, read3(frame + 3 * tl.load(atoms + tl.load(t.parents + atom, real, 0)), 1))
    arm = stepped(arm, nearest_steps(arm, lattice), lattice)
    length = tl.load(fixed + atom, real, 0)
    factor = length / tl.sqrt(dot(arm, arm) + 1e-12)
    arm = scaled(tl.where(length > 0, factor, 1.0), arm)
    faults = tl.sum(((length > 0) & ~((factor > SHORTEST) & (factor < LONGEST))).to(tl.int32))
    tl.store(stretches + atom, factor, real)
    # Pointer jumping: every round doubles the stretch of the path that an atom has summed.
    above = tl.load(t.parents + atom, real, 0)
    x, y, z = tl.where(real, arm[0], 0.0), tl.where(real, arm[1], 0.0), tl.where(real, arm[2], 0.0)
    for _ in range(t.rounds):
        x, y, z = x + tl.gather(x, above, 0), y + tl.gather(y, above, 0), z + tl.gather(z, above, 0)
        above = tl.gather(above, above, 0)
    centre = summed(scaled(tl.load(t.masses + atom, real, 0), (x, y, z)), 0)
    about = difference((x, y, z), centre)
    store3(local + 3 * atom, 1, about, real)
    tl.debug_barrier()
    for first in range(0, t.n_watched, 128):
        w = first + tl.arange(0, 128)
        listed = w < t.n_watched
        i, j = tl.load(t.watched + 2 * w, listed, 0), tl.load(t.watched + 2 * w + 1, listed, 0)
        between = difference(read3(local + 3 * i, 1), read3(local + 3 * j, 1))
        squared = dot(between, between)
        sound = (tl.load(t.limits + 2 * w, listed, 0) < squared) & (
            squared < tl.load(t.limits + 2 * w + 1, listed, 0)
        )
        faults += tl.sum((listed & ~sound).to(tl.int32))
    radius = tl.sqrt(tl.max(tl.where(real, dot(about, about), 0.0)))
    return plus(centre, 1, read3(frame + 3 * tl.load(atoms), 1)), radius, faults


@triton.jit
def _element(block: Value, unit: Value, ROW: tl.constexpr, COLUMN: tl.constexpr) -> Value:
    if ROW == 0:
        value = block[0] if COLUMN == 0 else block[1] * unit[(COLUMN + 2) % 3]
    elif COLUMN == 0:
        value = block[2] * unit[ROW - 1]
    else:
        value = block[4] * unit[ROW - 1] * unit[COLUMN - 1]
        if ROW == COLUMN:
            value += block[3]
    return value


@triton.jit
def _assemble(t: Value, local: Value, matrix: Value, N: tl.constexpr, D: tl.constexpr) -> None:
    """Tiles of atoms by the D edges that each may have."""
    for first in range(0, t.size * t.size, 1024):
        at = first + tl.arange(0, 1024)
        tl.store(matrix + at, 0.0, at < t.size * t.size)
    tl.debug_barrier()
    other = tl.arange(0, N)
    charges = tl.load(t.charges + other, other < t.n, 0)
    for first in range(0, t.n, 128 // D):
        atom = first + tl.arange(0, 128 // D)
        e = tl.load(t.edges_of + atom[:, None] * D + tl.arange(0, D)[None, :], atom[:, None] < t.n, -1)
        i, j, unit, inverse = measure_edge(t, local, e, e >= 0)
        x = stretch(t, e, inverse, e >= 0)
        top = slot(atom, t.n_heavy)
        potential = tl.sum(charges[None, :] * soft_arms(t, local, atom, other)[1], 1)
        far = edge_block(t, e, 0, x, x * (x - 1), e >= 0)
        own = edge_block(t, e, 1, x, x * (x - 1), e >= 0)
        for row in tl.static_range(4):
            for column in tl.static_range(4):
                exists = (e >= 0) & (i < (t.n_heavy if row else t.n)) & (j < (t.n_heavy if column else t.n))
                at_far = matrix + (top[:, None] + row) * t.size + slot(j, t.n_heavy) + column
                tl.store(at_far, _element(far, unit, row, column), exists)
                value = tl.sum(_element(own, unit, row, column), 1)
                if row == column:
                    value += potential + tl.load(t.onsite + 2 * atom + (1 if row else 0), atom < t.n, 0)
                tl.store(
                    matrix + (top + row) * t.size + top + column,
                    value,
                    atom < (t.n_heavy if row + column else t.n),
                )
    tl.debug_barrier()


@triton.jit
def _track_sign(t: Value, local: Value, c: Value, signature: Value, earlier: Value, N: tl.constexpr) -> Value:
    """The sign that continues `signature`, or the anchors' if that is zero. The new signature replaces it."""
    atom = tl.arange(0, N)
    real = atom < t.n
    s, p = coefficients(c, atom, t.n_heavy, real)
    centre, first, second = load3(t.frames + 3 * atom, 1, real)
    origin = read3(local + 3 * centre, 1)
    along = unit_vector(single(difference(read3(local + 3 * first, 1), origin)))
    x, y, z = single(difference(read3(local + 3 * tl.maximum(second, 0), 1), origin))
    other = tl.where(second < 0, LAB_X, x), tl.where(second < 0, LAB_Y, y), tl.where(second < 0, LAB_Z, z)
    normal = unit_vector(cross(along, other))
    part = tl.arange(0, 4)[None, :]
    at = 4 * atom[:, None] + tl.arange(0, 4)[None, :]
    in_plane = tl.where(part == 1, dot(p, along)[:, None], dot(p, cross(normal, along))[:, None])
    now = tl.where(part == 0, s[:, None], tl.where(part == 3, dot(p, normal)[:, None], in_plane))
    before = tl.load(signature + at, real[:, None], 0)
    agreement = tl.sum(now * before)
    if tl.max(tl.abs(before)) == 0:
        # The tensor leads: in Triton 3.8's interpreter, a constexpr times a tensor is a constexpr.
        large = tl.abs(now) > tl.max(tl.abs(now)) * ANCHOR_SHARE
        rank = tl.where(large, tl.load(t.anchor_ranks + at, real[:, None], 0), 4 * N)
        agreement = tl.sum(tl.where(rank == tl.min(rank), now, 0.0))
    sign = tl.where(agreement < 0, -1.0, 1.0)
    tl.debug_barrier()
    tl.store(earlier + at, before, real[:, None])
    tl.store(signature + at, sign * now, real[:, None])
    return sign


@triton.jit
def _record(
    t: Value,
    local: Value,
    c: Value,
    sign: Value,
    record: Value,
    N: tl.constexpr,
    D: tl.constexpr,
    B: tl.constexpr,
) -> None:
    atom = tl.arange(0, N)
    real = atom < t.n
    store3(record + atom, t.n, single(load3(local + 3 * atom, 1, real)), real)
    s, p = coefficients(c, atom, t.n_heavy, real)
    e = tl.load(t.edges_of + atom[:, None] * D + tl.arange(0, B)[None, :], real[:, None], -1)
    bond = (e >= 0) & (e < t.n_bonds)
    i, j, unit, _ = measure_edge(t, local, e, bond)
    far_s, far_p = coefficients(c, j, t.n_heavy, bond)
    own_s, own_p = coefficients(c, i, t.n_heavy, bond)
    for shell in tl.static_range(3):
        s_a, p_a = applied(mixing_block(t, e, shell, 0, bond), unit, far_s, far_p)
        s_b, p_b = applied(mixing_block(t, e, shell, 1, bond), unit, own_s, own_p)
        by_bond = plus(p_a, 1, p_b)
        factor = tl.where(atom < (t.n_heavy if shell else t.n), sign, 0.0)
        at = record + (4 + 3 * shell) * t.n + atom
        if shell == 0:
            total = tl.load(t.gains + 3 * atom, real, 0) * s + tl.sum(s_a + s_b, 1)
            tl.store(record + 3 * t.n + atom, sign * total, real)
        if shell < 2:
            mixed = plus(summed(by_bond, 1), tl.load(t.gains + 3 * atom + 1 + shell, real, 0), p)
            store3(at, t.n, scaled(factor, mixed), real)
        else:
            store3(at, t.n, scaled(2 * factor, summed(elementwise(by_bond, unit), 1)), real)
            store3(at + 3 * t.n, t.n, scaled(factor, summed(mixed_products(by_bond, unit), 1)), real)


@triton.jit
def find_orbitals(
    t: Value,
    work: Value,
    signatures: Value,
    earlier: Value,
    frame: Value,
    lattice: Value,
    sites: Value,
    status: Value,
    N: tl.constexpr,
    S: tl.constexpr,
    D: tl.constexpr,
    B: tl.constexpr,
) -> None:
    copy = tl.program_id(0).to(tl.int64)
    index = tl.arange(0, S)
    local = work.local + copy * 3 * t.n
    matrix = work.matrices + copy * t.size * t.size
    tridiagonal = work.tridiagonals + copy * 2 * t.size
    vectors = work.vectors + copy * t.n_orbitals * t.size
    centre, radius, faults = _unwrap(t, copy, frame, lattice, local, work.stretches + copy * t.n, N)
    if faults > 0:
        tl.store(status + UNSOUND, 1)
    else:
        tl.atomic_max(status + RADIUS, tl.ceil(radius * 1024).to(tl.int64), sem="relaxed")
        _assemble(t, local, matrix, N, D)
        tridiagonalise(matrix, tridiagonal, work.coefficients + copy * t.n_orbitals * t.size, t.size, S)
        for m in range(t.n_orbitals):
            orbital = copy * t.n_orbitals + m
            site = tl.load(t.site_of + orbital)
            c = work.coefficients + orbital * t.size
            energy = eigenvalue(tridiagonal, t.size, t.frontier + t.direction * m)
            y = eigenvector(tridiagonal, t.size, energy, vectors, m, S)
            tl.store(c + index, reflect(matrix, y, t.size, True, S), index < t.size)
            tl.debug_barrier()
            sign = _track_sign(t, local, c, signatures + orbital * 4 * t.n, earlier + orbital * 4 * t.n, N)
            _record(t, local, c, sign, sites.records + tl.load(sites.starts + site), N, D, B)
            tl.store(vectors + m * t.size + index, sign * y, index < t.size)
            tl.store(work.signs + orbital, sign)
            tl.store(work.levels + orbital, energy)
            tl.store(sites.energies + site, t.direction * (energy + t.shift))
            tl.store(sites.radii + site, radius)
            store3(sites.centers + 3 * site, 1, centre, None)
            tl.debug_barrier()
