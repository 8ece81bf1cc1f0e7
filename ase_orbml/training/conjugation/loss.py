"""How far the conjugation network is from a batch's labels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ase_orbml.models.conjugation.network import ConjugationNetwork, Output, layer_normed
from ase_orbml.models.conjugation.readout import PROPERTIES, SUMMARY_WIDTH
from ase_orbml.models.levels import Level
from ase_orbml.models.orbital.network import N_LOCAL_LEVELS
from ase_orbml.training.conjugation.batches import Labelled

# In the order of PROPERTIES. A molecule's levels weigh 1 in all.
_PROPERTY_WEIGHTS = (0.7, 0.7, 0.35, 0.35, 0.4, 0.3)
# Of the middle and the width of the gap of a molecule with properties.
_MIDPOINT_WEIGHT, _NOISY_GAP_WEIGHT = 0.4, 0.1
# Stretch and twist matter most. An atom's and an arm's errors weigh as in a molecule of 20 atoms.
_BOND_SHAPE_WEIGHTS = (0.012, 0.004, 0.002, 0.002, 0.0005, 0.0005)
_ATOM_SHAPE_WEIGHT = 0.001
# Of the squared corrections, which ties the heads together. Other methods' labels may differ more.
_TIE, _AUXILIARY_TIE = 0.3, 0.03
_ERROR_WEIGHT = 0.01


class Loss(nn.Module):
    """The network, with the `heads` for per-atom levels that only training needs: by default one a level."""

    ties: Tensor

    def __init__(
        self,
        network: ConjugationNetwork,
        levels: Sequence[Level],
        *,
        heads: int = 0,
        local_weight: float = 0.02,
    ) -> None:
        super().__init__()
        self.local_weight = local_weight
        self.network = network
        width = network.embedding.table.shape[1]
        self.local = nn.Parameter(torch.zeros(width + 1, (heads or len(levels)) * N_LOCAL_LEVELS))
        self.sensitivities = nn.Parameter(torch.zeros(SUMMARY_WIDTH + 1, 1 + len(PROPERTIES)))
        ties = [_AUXILIARY_TIE if level.auxiliary else _TIE for level in levels]
        self.register_buffer("ties", torch.tensor([*ties, _AUXILIARY_TIE]), persistent=False)
        self.offered = [k for k, level in enumerate(levels) if not level.auxiliary]

    def forward(self, output: Output, labelled: Labelled) -> Tensor:
        """The sum over the batch's molecules."""
        result = output.result
        energies = _errors(result.energies, labelled.energies)
        properties = _errors(result.properties, labelled.properties)
        known = labelled.energies.isfinite()
        # Auxiliary levels that come with properties are a tuned functional's, and mostly show its noise.
        is_tuned = labelled.properties.isfinite().any(1) & ~known[:, self.offered].any((1, 2))
        gap_shows_noise = is_tuned & known.all(2).any(1)
        known = known & ~is_tuned[:, None, None]
        loss = ((_soft_abs(energies) * known).sum((1, 2)) / known.sum((1, 2)).clamp_min(1)).sum()
        tuned = gap_shows_noise[:, None] * energies.sum(1)
        loss = loss + self._of_properties(result.summary, tuned, properties, labelled).sum()
        loss = loss + result.corrections.square().sum((0, 2)) @ self.ties

        # The likelihood of Laplace errors teaches the error head, which cannot disturb the trunk.
        errors = torch.cat([energies, energies.diff(dim=2)], dim=2)
        known = torch.cat([known, known.all(2, keepdim=True)], dim=2)
        mean_errors = (errors.abs() * known).sum(1) / known.sum(1)
        sizes = torch.cat([mean_errors, (result.properties - labelled.properties).abs()], dim=1).detach()
        log_errors = result.log_errors.clamp(-6, 2)
        likelihood = (sizes.nan_to_num() * torch.exp(-log_errors) + log_errors) * sizes.isfinite()
        return loss + _ERROR_WEIGHT * likelihood.sum() + self._per_atom(output, labelled)

    def _of_properties(
        self, summary: Tensor, levels: Tensor, properties: Tensor, labelled: Labelled
    ) -> Tensor:
        """(m,) from the errors of the properties, and of the (m, 2) levels if their functional is tuned.

        Its tuning scatters between like molecules, and moves all of a molecule's labels together. The gap's
        error shows by how much, so the other errors are taken without the part that follows it.
        """
        gap = levels.diff(dim=1)
        normed = layer_normed(summary.detach())
        slopes = 3 * self.sensitivities[0] + 0.1 * normed @ self.sensitivities[1:]
        errors = torch.cat([levels.mean(1, keepdim=True), properties], dim=1) - slopes * gap.detach()
        known = torch.cat([levels.any(1, keepdim=True), labelled.properties.isfinite()], dim=1)
        weights = errors.new_tensor([_MIDPOINT_WEIGHT, *_PROPERTY_WEIGHTS])
        return _soft_abs(known * errors) @ weights + _NOISY_GAP_WEIGHT * _soft_abs(gap[:, 0])

    def _per_atom(self, output: Output, labelled: Labelled) -> Tensor:
        batch = labelled.batch
        relaxed = labelled.relaxed[batch.molecule, None]
        atoms = _soft_abs(_errors(output.atom_shapes, batch.atom_shapes) * relaxed, 0.05)
        bonds = _soft_abs(_errors(output.bond_shapes, batch.bond_shapes) * relaxed[batch.own], 0.05)
        loss = _ATOM_SHAPE_WEIGHT * atoms.sum() + bonds.sum(0) @ bonds.new_tensor(_BOND_SHAPE_WEIGHTS)
        local = torch.addmm(self.local[0], output.atoms, self.local[1:]).unflatten(1, (-1, N_LOCAL_LEVELS))
        heads = labelled.head[batch.molecule, None, None].expand(-1, 1, N_LOCAL_LEVELS)
        errors = _errors(local.gather(1, heads)[:, 0], labelled.local_levels)
        return loss + self.local_weight * _soft_abs(errors).mean(1).sum()


def _errors(values: Tensor, labels: Tensor) -> Tensor:
    return (values - labels.nan_to_num()) * labels.isfinite()


def _soft_abs(errors: Tensor, rounding: float = 0.015) -> Tensor:
    return (errors.square() + rounding**2).sqrt() - rounding
