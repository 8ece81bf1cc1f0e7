"""The radial functions between the atoms of two molecules: a Gaussian overlap times a learned energy."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ase_orbml.kernels.reference import ACROSS_TERMS, ALONG_TERMS, N_TERMS, RANGE, radial_basis
from ase_orbml.models.coupling.elements import ELEMENTS, EXPONENTS
from ase_orbml.models.coupling.encoders import empty_weights
from ase_orbml.models.coupling.graph import CARRIERS

SP_TERMS = ALONG_TERMS + ACROSS_TERMS
# The term that each one becomes when the two atoms change places: the grids transposed, and the d swapped.
SWAPPED_TERMS = [
    *np.arange(ALONG_TERMS).reshape(3, 3).T.ravel().tolist(),
    *np.arange(ALONG_TERMS, SP_TERMS).reshape(2, 2).T.ravel().tolist(),
    *np.arange(SP_TERMS, N_TERMS).reshape(2, 2)[::-1].ravel().tolist(),
]

N_KNOTS = 5
KNOT_WIDTH = 0.9
# eV. As in extended Hückel theory, a coupling starts as an overlap times about a valence level.
TEXTBOOK_ENERGY = -8
ENERGY_SCALE = 3
# The fewer labels a table's row sees, the more slowly it learns.
CARRIER_SCALE = 0.5
ELEMENT_SCALE = 0.5
PAIR_SCALE = 0.2


class Span(NamedTuple):
    """The distances, in Å, for which radial functions are made.

    first_knot, last_knot: the energy is learned at N_KNOTS distances, and blended between them.
    closest: the kernels' polynomials are fitted to the functions from here outwards.
    power: of the distance, by which the fit's residuals count. Far atom pairs are many, and each is small.
    """

    first_knot: float
    last_knot: float
    closest: float
    power: int


THROUGH_SPACE = Span(2.6, 6.2, 2.4, 4)
THROUGH_BONDS = Span(1.2, 4.4, 1.0, 1)


class RadialFunctions(nn.Module):
    """The one part of the model that does not depend on the species, only on two atoms' elements."""

    def __init__(self, span: Span) -> None:
        super().__init__()
        self.span = span
        values = N_TERMS * N_KNOTS
        # A row that the carriers share, then one for each.
        self.by_carrier = empty_weights(1 + len(CARRIERS), values)
        self.by_element = empty_weights(len(ELEMENTS), values)
        self.by_pair = empty_weights(len(ELEMENTS) ** 2, values)

    def forward(self) -> Tensor:
        """(carriers, elements, elements, N_TERMS, POWERS): each carrier's table for `reference.couplings`."""
        carrier = self.by_carrier[0] + CARRIER_SCALE * self.by_carrier[1:]
        element = ELEMENT_SCALE * self.by_element
        pair = PAIR_SCALE * self.by_pair.view(len(ELEMENTS), len(ELEMENTS), -1)
        learned = (carrier[:, None, None] + element[:, None] + pair).unflatten(3, (N_TERMS, N_KNOTS))
        # V must not depend on which molecule comes first.
        swapped = learned.transpose(1, 2)[:, :, :, SWAPPED_TERMS]
        energies = TEXTBOOK_ENERGY - ENERGY_SCALE * (learned + swapped)
        return _tabulated(energies, self.span)


class CrossedFunctions(nn.Module):
    """What a HOMO's coupling to a LUMO has beyond the mean of the two carriers' functions."""

    def __init__(self) -> None:
        super().__init__()
        values = N_TERMS * N_KNOTS
        self.shared = empty_weights(values)
        # On the HOMO's side, then on the LUMO's.
        self.by_element = empty_weights(len(ELEMENTS), 2 * values)

    def forward(self, carriers: Tensor) -> Tensor:
        """One table, with the HOMO's molecule first, from the result of `RadialFunctions`."""
        first, second = (ELEMENT_SCALE * self.by_element).chunk(2, 1)
        learned = (self.shared + first[:, None] + second).unflatten(2, (N_TERMS, N_KNOTS))
        return carriers.mean(0) + _tabulated(-2 * ENERGY_SCALE * learned, THROUGH_SPACE)


def _tabulated(energies: Tensor, span: Span) -> Tensor:
    overlaps = _fitted_overlaps(span, energies.device).to(energies.dtype)
    return torch.einsum("...abtk,abtkm->...abtm", energies, overlaps)


def _overlaps(r: np.ndarray) -> np.ndarray:
    """(elements, elements, N_TERMS, distances): the terms of two atoms' normalised Gaussians' overlap."""
    a = EXPONENTS[:, None, :, None, None]
    b = EXPONENTS[None, :, None, :, None]
    ss = (2 * np.sqrt(a * b) / (a + b)) ** 1.5 * np.exp(-a * b / (a + b) * r**2)
    is_p = np.arange(3) > 0
    p_on_a = np.where(is_p[:, None, None], 2 * np.sqrt(a) * b / (a + b), 1)
    p_on_b = np.where(is_p[:, None], -2 * np.sqrt(b) * a / (a + b), 1)
    along = ss * p_on_a * p_on_b
    across = (ss * 2 * np.sqrt(a * b) / (a + b))[:, :, 1:, 1:]
    # A d is an inner p that has been moved, so its overlap with an outer p is about the slope of theirs.
    is_heavy = np.array(ELEMENTS) > 1
    d_on_a = (
        np.stack([along[:, :, 2, 1] / 2, across[:, :, 1, 0]], 2)
        * np.outer(is_heavy, is_heavy)[..., None, None]
    )
    grids = along, across, d_on_a, -d_on_a.swapaxes(0, 1)
    return np.concatenate([grid.reshape(*grid.shape[:2], -1, len(r)) for grid in grids], 2)


@cache
def _fitted_overlaps(span: Span, device: torch.device) -> Tensor:
    """(elements, elements, N_TERMS, knots, POWERS): each knot's share of each term, in the radial basis."""
    r = np.linspace(span.closest, RANGE, 52)
    knots = np.linspace(span.first_knot, span.last_knot, N_KNOTS)
    bumps = np.exp(-(((r - knots[:, None]) / KNOT_WIDTH) ** 2))
    shares = bumps / bumps.sum(0)
    weights = r[:, None] ** span.power
    basis = radial_basis(torch.as_tensor(r**2)).numpy()
    least_squares = weights * np.linalg.pinv(basis * weights).T
    return torch.as_tensor(_overlaps(r)[:, :, :, None] * shares @ least_squares, device=device)
