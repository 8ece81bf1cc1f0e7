"""Hückel theory on a batch: one π orbital an atom, and what the frontier orbitals look like.

An eigenvalue knows how far conjugation reaches, which no short-range network can see.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ase_orbml.models.conjugation.convergence import WIDEST_ORBITAL, gain
from ase_orbml.models.conjugation.graph import Batch

# eV. These put the levels of large arenes near B3LYP's.
CARBON_LEVEL, CARBON_HOPPING = -3.5, -3.0
# (element, π electrons): the atom's level below carbon's, in hoppings, and its share of a bond's hopping.
_HETEROATOMS = {
    (5, 0): (-0.5, 0.75),
    (6, 1): (0.0, 1.0),
    (7, 1): (0.5, 1.0),
    (7, 2): (1.3, 0.9),
    (8, 1): (1.0, 1.05),
    (8, 2): (1.9, 0.75),
    (9, 2): (2.6, 0.55),
    (15, 1): (0.1, 0.75),
    (16, 1): (0.45, 0.8),
    (16, 2): (1.0, 0.68),
    (17, 2): (1.6, 0.5),
    (34, 1): (0.35, 0.7),
    (34, 2): (0.9, 0.6),
    (35, 2): (1.3, 0.42),
}
_SATURATED = (2.0, 0.5)
# eV. Each molecule gets one empty level, which is the LUMO if it has no other. Padding lies out of reach.
_SPARE_LEVEL, _PADDING_LEVEL = 2.0, 40.0
# In 1/eV. The first picks out the frontier orbitals and is smooth where they cross; the second sees the band.
_SHARPNESS = (14.0, 2.5)
N_ORBITAL_MIXES = 2 * len(_SHARPNESS)
# eV. Closer levels count as degenerate in the gradient.
_BROADENING = 0.03


class Orbitals(NamedTuple):
    """The mixes are the HOMO, the LUMO, the top of the filled band and the bottom of the empty one.

    Attributes:
        edges: (m, N_ORBITAL_MIXES) their energies.
        densities: (n, N_ORBITAL_MIXES) each atom's share of them.
        bond_shares: (e, N_ORBITAL_MIXES) what an electron in them adds to each bond's order.
        charges: (n,) π charges.
        bond_orders: (e,) π bond orders.
        gains: (m, N_ORBITAL_MIXES) what keeps the shares of a wide orbital from vanishing.
    """

    edges: Tensor
    densities: Tensor
    bond_shares: Tensor
    charges: Tensor
    bond_orders: Tensor
    gains: Tensor


class TextbookParameters(nn.Module):
    """The levels (n,) and hoppings (e,) that the elements alone give, in eV."""

    table: Tensor

    def __init__(self) -> None:
        super().__init__()
        table = torch.tensor(_SATURATED, dtype=torch.float32).repeat(119, 3, 1)
        table[:, 0] = torch.tensor(_HETEROATOMS[5, 0])
        table[:, 1] = torch.tensor(_HETEROATOMS[15, 1])
        for kind, parameters in _HETEROATOMS.items():
            table[kind] = torch.tensor(parameters)
        self.register_buffer("table", table, persistent=False)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        depth, share = self.table[batch.numbers, batch.pi_electrons].unbind(1)
        return CARBON_LEVEL + CARBON_HOPPING * depth, CARBON_HOPPING * share[batch.own] * share[batch.other]


def solve(batch: Batch, levels: Tensor, hoppings: Tensor, converging: bool) -> Orbitals:
    """Fill the orbitals of the matrix with (n,) `levels` and (e,) symmetric `hoppings`."""
    m, width, _ = batch.distances.shape
    column = batch.place % width
    entries = torch.cat([batch.place * width + column, batch.place[batch.own] * width + column[batch.other]])
    index = torch.arange(width, device=levels.device)
    beyond = index - batch.sizes[:, None]
    padding = torch.where(beyond == 0, _SPARE_LEVEL, (beyond > 0) * (_PADDING_LEVEL + beyond))
    matrix = (
        torch.diag_embed(padding.to(levels.dtype))
        .flatten()
        .index_add(0, entries, torch.cat([levels, hoppings]))
    )
    energies, vectors = _Eigh.apply(matrix.view(m, width, width))

    filled = index < batch.n_occupied[:, None]
    slopes = levels.new_tensor([sign * sharpness for sharpness in _SHARPNESS for sign in (1, -1)])
    in_band = filled[:, None] == (slopes > 0)[:, None]
    exponents = torch.where(in_band, slopes[:, None] * energies[:, None], -torch.inf)
    totals = exponents.logsumexp(2, keepdim=True)
    # The floor keeps subnormal numbers, which are slow, out of the matrix products.
    mixes = torch.cat([(exponents - totals).clamp_min(-25).exp(), 2 * filled[:, None]], dim=1)
    matrices = (vectors[:, None] * mixes[:, :, None]).flatten(1, 2) @ vectors.mT
    elements = matrices.view(m, -1, width * width).mT.flatten(0, 1).index_select(0, entries)
    on_atoms, on_bonds = elements.split([len(levels), len(hoppings)])
    charges = batch.pi_electrons - on_atoms[:, -1]
    densities = on_atoms[:, :-1]
    if converging:
        edges = (mixes[:, :-1] * energies[:, None]).sum(2)
        concentrations = torch.zeros_like(edges).index_add(0, batch.molecule, densities.square())
        # The spare level lies on no atom.
        gains = gain(concentrations.clamp_min(1e-4), 1 / WIDEST_ORBITAL)
    else:
        edges = totals[..., 0] / slopes
        gains = torch.ones_like(edges)
    return Orbitals(edges, densities, on_bonds[:, :-1], charges, on_bonds[:, -1], gains)


class _Eigh(torch.autograd.Function):
    """`torch.linalg.eigh`, whose own gradient is infinite for a symmetric molecule."""

    @staticmethod
    def forward(context: Any, matrix: Tensor) -> tuple[Tensor, Tensor]:
        energies, vectors = torch.linalg.eigh(matrix)
        vectors = vectors * (vectors.abs() > 1e-8)
        context.save_for_backward(energies, vectors)
        return energies, vectors

    @staticmethod
    def backward(context: Any, d_energies: Tensor, d_vectors: Tensor) -> Tensor:
        energies, vectors = context.saved_tensors
        spacing = energies[:, None] - energies[:, :, None]
        mixing = (vectors.mT @ d_vectors) * spacing / (spacing.square() + _BROADENING**2)
        return vectors @ (mixing + torch.diag_embed(d_energies)) @ vectors.mT
