"""The coupling model in plain PyTorch. Training runs on it, and every compiled path is tested against it.

A molecule's tight-binding Hamiltonian has s and p functions on heavy atoms and s on hydrogens. Its
eigenvectors become thirteen amplitudes per atom (s, outer p, inner p, d), and two molecules' amplitudes meet
in a two-centre sum. Molecules of one call are padded to the same number of atoms.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# Å. Every radial function is zero beyond this distance of two atoms.
RANGE = 7.5
# Of the radial basis. Each is the last one plus 3, 6 or 9, so that kernels need few multiplications.
POWERS = (3, 6, 9, 15, 24)
# Å. A pair fades out over this last stretch before the cutoff.
SWITCH_WIDTH = 0.5
# Radial functions between (s, outer p . arm, inner p . arm) of two atoms, then between their two p vectors.
ALONG_TERMS = 9
ACROSS_TERMS = 4
# Then, for two heavy atoms: a's d with b's outer p, along the arm and across it, and b's d with a's.
D_TERMS = 4
N_TERMS = ALONG_TERMS + ACROSS_TERMS + D_TERMS
# Å. Each atom's charge is a cloud of about this size. Nearer effects are part of the atoms' own levels.
SOFTENING = 2.0
# For each of an atom's s and p amplitudes, its shell: s, outer p or inner p.
SHELL_OF_AMPLITUDE = [0, 1, 1, 1, 2, 2, 2]
SP_AMPLITUDES = len(SHELL_OF_AMPLITUDE)
# The d amplitudes follow them. They are the elements xx, yy, zz, xy, xz and yz of a symmetric matrix.
D_ROWS = [0, 1, 2, 0, 0, 1]
D_COLUMNS = [0, 1, 2, 1, 2, 2]
D_MATRIX = [[0, 3, 4], [3, 1, 5], [4, 5, 2]]
N_AMPLITUDES = SP_AMPLITUDES + len(D_ROWS)
# For each of an atom's four basis functions, its level: s or p.
_LEVEL_OF_SLOT = [0, 1, 1, 1]
# For each amplitude, a basis function that its atom must have: the inner p and the d need a p.
_SLOT_OF_AMPLITUDE = [0] * 4 + [1] * (N_AMPLITUDES - 4)
# eV. Padding rows get distinct levels far above the real ones, so that they never mix with them.
_PADDING_LEVEL = 60
_PADDING_SPACING = 1 / 8
# Smaller numbers would lead to denormal ones, which slow training severalfold.
_SMALLEST = 1e-20


@dataclass(frozen=True)
class Layout:
    """edges: (e, 2) directed, into the flattened (molecules * n) atoms; the first `n_bonds` are bonds.

    lengths: (e,) each edge's typical length.
    slots: (molecules, n, 4) the row of s, px, py and pz in the Hamiltonian, or `size` if there is none.
    """

    edges: Tensor
    n_bonds: int
    lengths: Tensor
    slots: Tensor
    size: int


@dataclass(frozen=True)
class Parameters:
    """What the network says of one carrier in some species. A block is five Slater-Koster numbers.

    onsite: (molecules, n, 2) s and p levels.
    charges: (molecules, n) in eV Å. Their potential adds to those levels: see `potentials`.
    hopping: (e, 2, 5, 2) the block towards the edge's far atom and the block on its own atom, each as
        x * (a + b * (x - 1)) with x = (typical length / length)².
    gains: (molecules, n, 3) of an atom's own coefficients in its s, outer and inner amplitudes.
    mixing: (bonds, 3, 2, 5) for the outer, the inner and the d shell, blocks on the far and the own atom.
    shifts: (molecules,) added to the eigenvalues.
    """

    onsite: Tensor
    charges: Tensor
    hopping: Tensor
    gains: Tensor
    mixing: Tensor
    shifts: Tensor


def basis_slots(n_atoms: int, n_heavy: int, absent: int) -> np.ndarray:
    """(n_atoms, 4): one molecule's `Layout.slots`. The heavy atoms come first, and a hydrogen has only s."""
    slots = np.full((n_atoms, 4), absent, np.int64)
    slots[:n_heavy] = np.arange(4 * n_heavy).reshape(-1, 4)
    slots[n_heavy:, 0] = 4 * n_heavy + np.arange(n_atoms - n_heavy)
    return slots


def blocks(numbers: Tensor, unit: Tensor) -> Tensor:
    """(..., 5) and unit vectors (..., 3) to (..., 4, 4): [[ss, sp u], [ps u, pi + delta u u]]."""
    ss, sp, ps, pi, delta = numbers[..., None, None].unbind(-3)
    row = unit[..., None, :]
    column = unit[..., :, None]
    identity = torch.eye(3, dtype=unit.dtype, device=unit.device)
    lower = torch.cat([ps * column, pi * identity + delta * (column * row)], -1)
    return torch.cat([torch.cat([ss, sp * row], -1), lower], -2)


def edge_geometry(layout: Layout, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Unit vectors (e, 3) and lengths (e,), from (molecules, n, 3) positions."""
    ends = positions.flatten(0, 1)[layout.edges]
    arms = ends[:, 1] - ends[:, 0]
    lengths = arms.norm(dim=1)
    return arms / lengths[:, None], lengths


def potentials(charges: Tensor, positions: Tensor) -> Tensor:
    """(molecules, n) an electron's energy at each atom, among its own molecule's charges."""
    squared = (positions[:, :, None] - positions[:, None]).square().sum(3)
    return ((squared + SOFTENING**2).rsqrt() @ charges[..., None])[..., 0]


def hamiltonians(
    layout: Layout, parameters: Parameters, positions: Tensor, unit: Tensor, lengths: Tensor
) -> Tensor:
    """(molecules, size, size), from (molecules, n, 3) positions and their `edge_geometry`."""
    n_molecules, n, _ = layout.slots.shape
    # One more row and column take the terms of basis functions that are absent.
    width = layout.size + 1
    x = (layout.lengths / lengths).square()[:, None, None]
    value, slope = parameters.hopping.unbind(3)
    terms = blocks(x * (value + slope * (x - 1)), unit[:, None])

    slots = layout.slots.flatten(0, 1)
    own = layout.edges[:, 0]
    rows = (own // n)[:, None] * width + slots[own]
    far_and_own_columns = slots[layout.edges.flip(1)]
    places = rows[:, None, :, None] * width + far_and_own_columns[:, :, None, :]
    matrix = terms.new_zeros(n_molecules * width**2).index_add(0, places.flatten(), terms.flatten())

    padding = _PADDING_LEVEL + _PADDING_SPACING * torch.arange(width, dtype=terms.dtype, device=terms.device)
    onsite = parameters.onsite + potentials(parameters.charges, positions)[..., None]
    levels = onsite[..., _LEVEL_OF_SLOT].flatten(1)
    diagonal = padding.expand(n_molecules, -1).scatter(1, layout.slots.flatten(1), levels)
    return (matrix.view(n_molecules, width, width) + torch.diag_embed(diagonal))[:, :-1, :-1]


def eigenstates(
    matrices: Tensor, levels: Tensor, softness: float = 1e-9, sizes: Sequence[int] = ()
) -> tuple[Tensor, Tensor]:
    """Energies (molecules, k) and vectors (molecules, size, k) of the (molecules, k) `levels`.

    Gradients come from first-order perturbation theory, damped between levels closer than `softness`.
    The matrices' `sizes` without their padding save time.
    """
    all_energies = matrices.new_zeros(matrices.shape[:2])
    all_vectors = torch.zeros_like(matrices)
    for k, size in enumerate(sizes or [matrices.shape[1]] * len(matrices)):
        own = matrices[k, :size, :size].detach()
        all_energies[k, :size], all_vectors[k, :size, :size] = torch.linalg.eigh(own)
    energies = all_energies.gather(1, levels)
    vectors = all_vectors.gather(2, levels[:, None].expand(-1, matrices.shape[1], -1))
    # Zero in value, but it carries the matrices' gradient.
    change = (matrices - matrices.detach()) @ vectors
    gaps = energies[:, None] - all_energies[:, :, None]
    response = all_vectors @ (gaps / (gaps**2 + softness**2) * (all_vectors.mT @ change))
    return energies + (vectors * change).sum(1), vectors + response


def atom_coefficients(layout: Layout, vectors: Tensor) -> Tensor:
    """(molecules, size, k) eigenvectors to (molecules, n, 4, k)."""
    padded = torch.nn.functional.pad(vectors, (0, 0, 0, 1))
    index = layout.slots.flatten(1)[..., None].expand(-1, -1, vectors.shape[2])
    return padded.gather(1, index).unflatten(1, (-1, 4))


def amplitudes(layout: Layout, gains: Tensor, mixing: Tensor, unit: Tensor, coefficients: Tensor) -> Tensor:
    """One carrier's (molecules, n, N_AMPLITUDES, k) amplitudes of (molecules, n, 4, k) coefficients.

    A hydrogen gets an outer p from its neighbour, which stands in for three-centre terms. It has no inner p
    and no d. Each bond gives its atom the d of a p that is moved along it.
    """
    bonds = layout.edges[: layout.n_bonds]
    unit = unit[: layout.n_bonds]
    flat = coefficients.flatten(0, 1)
    s_and_p_twice = torch.cat([flat, flat[:, 1:]], 1)
    own = gains.flatten(0, 1)[:, SHELL_OF_AMPLITUDE, None] * s_and_p_twice

    # From here on the last axis runs over the bonds, so that every product is one long loop.
    u = unit.T.contiguous()
    sources = flat.index_select(0, bonds.flip(1).flatten()).unflatten(0, (-1, 2))
    s, p = sources.permute(1, 3, 2, 0).contiguous().split([1, 3], 2)
    along = (p * u).sum(2, keepdim=True)
    ss, sp, ps, pi, delta = mixing.permute(3, 1, 2, 0).contiguous()[:, :, :, None, None].unbind()
    outer, inner, moved = ((pi * p).sum(1) + (ps * s + delta * along).sum(1) * u).unbind()
    d = moved[:, D_ROWS] * u[D_COLUMNS] + moved[:, D_COLUMNS] * u[D_ROWS]
    by_bond = torch.cat([(ss[0] * s + sp[0] * along).sum(0), outer, inner, d], 1).permute(2, 1, 0)

    total = torch.nn.functional.pad(own, (0, 0, 0, len(D_ROWS))).index_add(
        0, bonds[:, 0], by_bond.contiguous()
    )
    present = (layout.slots.flatten(0, 1) < layout.size)[:, _SLOT_OF_AMPLITUDE, None]
    return (total * present).unflatten(0, coefficients.shape[:2])


def radial_basis(squared: Tensor) -> Tensor:
    """Powers of 1 - (r / RANGE)²: close to Gaussians, and with no root or exponential to take."""
    u = (1 - squared / RANGE**2).clamp(min=0)
    return torch.stack([(u * (u > _SMALLEST ** (1 / power))) ** power for power in POWERS], -1)


def couplings(
    table: Tensor, elements_a: Tensor, elements_b: Tensor, arms: Tensor, a: Tensor, b: Tensor
) -> Tensor:
    """(..., p, k, l) couplings of a (..., p, n, N_AMPLITUDES, k) and b (..., p, m, N_AMPLITUDES, l).

    table: (..., elements, elements, N_TERMS, POWERS).
    elements_a: (p, n). elements_b: (p, m). arms: (p, n, m, 3), from a to b.
    """
    kinds = elements_a[:, :, None] * table.shape[-3] + elements_b[:, None]
    in_range = arms.square().sum(3) < RANGE**2
    both_heavy = in_range & (elements_a[:, :, None] > 0) & (elements_b[:, None] > 0)
    sp_table, d_table = table.flatten(-4, -3).split([N_TERMS - D_TERMS, D_TERMS], -2)
    s_and_p = (own[..., :SP_AMPLITUDES, :] for own in (a, b))
    outer_and_d = (torch.cat([own[..., 1:4, :], own[..., SP_AMPLITUDES:, :]], -2) for own in (a, b))
    without_d = _pair_sum(_sp_fields, sp_table, kinds, arms, in_range, *s_and_p)
    return without_d + _pair_sum(_d_fields, d_table, kinds, arms, both_heavy, *outer_and_d)


def _pair_sum(
    fields_of: Callable[[Sequence[Tensor], Tensor, Tensor], Tensor],
    tables: Tensor,
    kinds: Tensor,
    arms: Tensor,
    chosen: Tensor,
    a: Tensor,
    b: Tensor,
) -> Tensor:
    """Over the (p, n, m) `chosen` atom pairs. `fields_of` gives what multiplies each of a's amplitudes."""
    p, n, m = chosen.shape
    sorted_kinds, order = kinds[chosen].sort(stable=True)
    dimer, i, j = chosen.nonzero()[order].T
    # From here on the last axis runs over the atom pairs, so that every product is one long loop.
    arm = arms[dimer, i, j].T.contiguous()
    functions = _radial_values(tables, sorted_kinds, arm.square().sum(0))[..., None, :, :].split(1, -2)
    sources = b.movedim((-1, -2), (-4, -3)).flatten(-2)
    fields = fields_of(functions, arm, sources.gather(-1, (dimer * m + j).expand(*sources.shape[:-1], -1)))
    at_atoms = fields.new_zeros(*fields.shape[:-1], p * n)
    at_atoms = at_atoms.scatter_add(-1, (dimer * n + i).expand_as(fields), fields).unflatten(-1, (p, n))
    return torch.einsum("...pnck,...lcpn->...pkl", a, at_atoms)


def _sp_fields(functions: Sequence[Tensor], arm: Tensor, b: Tensor) -> Tensor:
    s, *shells = b.split([1, 3, 3], -2)
    along = [s, *(_along(shell, arm) for shell in shells)]
    on_s, *on_arm = (_combined(functions[row : row + 3], along) for row in range(0, ALONG_TERMS, 3))
    across = (functions[row : row + 2] for row in range(ALONG_TERMS, ALONG_TERMS + ACROSS_TERMS, 2))
    on_p = [_combined([pull, *row], [arm, *shells]) for pull, row in zip(on_arm, across)]
    return torch.cat([on_s, *on_p], -2)


def _d_fields(functions: Sequence[Tensor], arm: Tensor, b: Tensor) -> Tensor:
    """A d matrix times the arm meets the other atom's outer p as a p would."""
    outer, d = b.split([3, len(D_ROWS)], -2)
    elements = d.split(1, -2)
    axes = arm.split(1)
    d_arm = torch.cat([_combined([elements[k] for k in row], axes) for row in D_MATRIX], -2)
    on_d_arm, on_outer = (
        _combined([along * _along(source, arm), across], [arm, source])
        for source, (along, across) in zip((outer, d_arm), (functions[:2], functions[2:]))
    )
    pulls = on_d_arm.split(1, -2)
    mixed = [pulls[i] * axes[j] + pulls[j] * axes[i] for i, j in zip(D_ROWS[3:], D_COLUMNS[3:])]
    return torch.cat([on_outer, on_d_arm * arm, *mixed], -2)


def _along(vectors: Tensor, arm: Tensor) -> Tensor:
    return (vectors * arm).sum(-2, keepdim=True)


def _radial_values(tables: Tensor, kinds: Tensor, squared: Tensor) -> Tensor:
    """(..., terms, pairs), from (..., kinds, terms, POWERS) tables and atom pairs sorted by their kind."""
    present, counts = kinds.unique_consecutive(return_counts=True)
    by_kind = tables.index_select(-3, present).unbind(-3)
    bases = radial_basis(squared).T.split(counts.tolist(), 1)
    parts = [table @ basis for table, basis in zip(by_kind, bases)]
    return torch.cat([tables[..., 0, :, :0], *parts], -1)


def _combined(factors: Sequence[Tensor], terms: Sequence[Tensor]) -> Tensor:
    total = factors[0] * terms[0]
    for factor, term in zip(factors[1:], terms[1:]):
        total = total + factor * term
    return total


def p_vectors(amplitudes: Tensor) -> Tensor:
    """(molecules, n, N_AMPLITUDES, k) to the outer and inner p: (molecules, n, 2, 3, k)."""
    return amplitudes[:, :, 1:SP_AMPLITUDES].unflatten(2, (2, 3))


def switch_scale(cutoff: float) -> float:
    """Makes a contact's depth 1 at SWITCH_WIDTH inside the cutoff."""
    return 1 / (cutoff**2 - (cutoff - SWITCH_WIDTH) ** 2)


def contact_weight(arms: Tensor, cutoff: float) -> Tensor:
    """(p,): 1 once two atoms are SWITCH_WIDTH inside the cutoff, falling smoothly to 0 at the cutoff."""
    depth = (cutoff**2 - arms.square().sum(3)).clamp(min=0) * switch_scale(cutoff)
    contact = depth.square().sum((1, 2)).clamp(max=1)
    return contact * (2 - contact)
