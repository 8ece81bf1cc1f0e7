"""From atoms and Hückel orbitals to a molecule's levels and properties."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from ase_orbml.models.conjugation.convergence import LARGEST_SIZE, gain
from ase_orbml.models.conjugation.graph import Batch
from ase_orbml.models.conjugation.huckel import N_ORBITAL_MIXES, Orbitals

PROPERTIES = (
    "hole_reorganization",
    "electron_reorganization",
    "ionization_energy",
    "electron_affinity",
    "singlet",
    "triplet",
)
SUMMARY_WIDTH = 128
_CHANNELS = 16
_ATTENTION_HEADS = 4
_N_WEIGHTINGS = N_ORBITAL_MIXES + 4 + _ATTENTION_HEADS
# eV and 1/eV. Where the levels of lone pairs and σ bonds start, and how sharply the outermost one wins.
_LOCAL_LEVELS = (-7.5, 1.5)
_SHARPNESS = 10.0
# eV. Typical values, where the outputs start: the reorganisation energies, and the two excitation energies.
_REORGANIZATION = 0.4
_EXCITATIONS = (3.5, 2.5)
# A level's own terms learn slowly. Otherwise they, and not the trunk, would take up what sets its molecules
# apart, and the other levels would be wrong for those molecules.
_SLOW = 0.3
_N_TRENDS = 5


class Result(NamedTuple):
    """For m molecules, at l levels of theory.

    Attributes:
        energies: (m, l, 2) HOMO and LUMO.
        properties: (m, len(PROPERTIES)).
        corrections: (m, l + 1, 2) what a level, and last the vertical energies, share with no other.
        log_errors: (m, 3 + len(PROPERTIES)) the expected errors of HOMO, LUMO, gap and the properties.
        summary: (m, SUMMARY_WIDTH) the molecule as the heads see it.
    """

    energies: Tensor
    properties: Tensor
    corrections: Tensor
    log_errors: Tensor
    summary: Tensor


class Readout(nn.Module):
    """Sums over atoms, weighted by the frontier orbitals as in perturbation theory, and the heads on them."""

    offset: Tensor

    def __init__(self, width: int, n_levels: int, converging: bool) -> None:
        super().__init__()
        self.converging = converging
        # Minus the ionisation energy and the electron affinity are a HOMO and a LUMO of their own.
        n_heads = n_levels + 1
        self.values = nn.Linear(width, _N_WEIGHTINGS * _CHANNELS)
        self.scores = nn.Linear(width, _ATTENTION_HEADS + 2)
        self.hidden = nn.Linear(_N_WEIGHTINGS * _CHANNELS + N_ORBITAL_MIXES + 6, 2 * SUMMARY_WIDTH)
        self.summary = nn.Linear(2 * SUMMARY_WIDTH, SUMMARY_WIDTH)
        self.direct = nn.Linear(_N_WEIGHTINGS * _CHANNELS, SUMMARY_WIDTH, bias=False)
        self.shared = nn.Linear(SUMMARY_WIDTH, 2)
        self.correction = nn.Parameter(torch.zeros(SUMMARY_WIDTH, n_heads * 2))
        self.trends = nn.Parameter(torch.zeros(n_heads, 2, _N_TRENDS))
        self.register_buffer("offset", torch.zeros(n_heads, 2))
        self.free = nn.Sequential(
            nn.Linear(SUMMARY_WIDTH, SUMMARY_WIDTH), nn.SiLU(), nn.Linear(SUMMARY_WIDTH, 4)
        )
        self.error = nn.Sequential(
            nn.Linear(SUMMARY_WIDTH, 64), nn.SiLU(), nn.Linear(64, 3 + len(PROPERTIES))
        )
        nn.init.zeros_(self.shared.weight)

    def forward(self, batch: Batch, atoms: Tensor, orbitals: Orbitals, repulsions: Tensor) -> Result:
        signs = atoms.new_tensor([1.0, -1.0])
        attention, local = self.scores(atoms).split([_ATTENTION_HEADS, 2], dim=1)
        local = _SHARPNESS * signs * (local + atoms.new_tensor(_LOCAL_LEVELS))
        scores = torch.cat([2 * attention, local], dim=1)
        totals = _log_sum(batch, scores)
        shares = (scores - totals[batch.molecule]).clamp_min(-25).exp()
        attention, local_shares = shares.split([_ATTENTION_HEADS, 2], dim=1)
        outermost_local = totals[:, _ATTENTION_HEADS:]
        inverse_size = 1 / batch.sizes[:, None].float()
        if self.converging:
            outermost_local = torch.zeros_like(outermost_local).index_add(
                0, batch.molecule, local_shares * local
            )
            inverse_size = inverse_size * gain(inverse_size, 1 / LARGEST_SIZE)
        local_levels = signs * outermost_local / _SHARPNESS

        # A charge relaxes by the squared changes of the bond orders, and of the atoms' charges.
        changes = orbitals.bond_shares[:, :2].square()
        relaxation = changes.new_zeros(len(atoms), 2).index_add(0, batch.own, changes)
        gains = 8 * orbitals.gains[batch.molecule, :2]
        weights = [
            orbitals.densities,
            gains * relaxation,
            gains * orbitals.densities[:, :2].square(),
            attention,
        ]
        weighted = self.values(atoms).unflatten(1, (-1, _CHANNELS)) * torch.cat(weights, dim=1)[:, :, None]
        pooled = atoms.new_zeros(len(batch.sizes), _N_WEIGHTINGS * _CHANNELS)
        pooled = pooled.index_add(0, batch.molecule, weighted.flatten(1))

        smallness = inverse_size.sqrt()
        lead = torch.tanh(local_levels - orbitals.edges[:, :2])
        whole = [pooled, (orbitals.edges + 3.5) / 2, 10 * repulsions - 2.5, 8 * smallness - 2, lead]
        hidden = silu(self.hidden(torch.cat(whole, dim=1)))
        summary = self.direct(pooled) + self.summary(hidden)

        pi_levels = _SHARPNESS * signs * (orbitals.edges[:, :2] + self.shared(summary) / 3)
        outermost = torch.logaddexp(pi_levels, outermost_local)
        shared = signs * outermost / _SHARPNESS
        # Functionals differ by a share of the orbital's own repulsion, and most for a localised one.
        trends = torch.stack(
            torch.broadcast_tensors(
                torch.ones_like(shared),
                (shared + 3.5 + 2.2 * signs) / 2,
                10 * repulsions[:, :2] - 2.5,
                8 * smallness - 2,
                (pi_levels - outermost).exp() - 1,
            ),
            dim=2,
        )
        normed = layer_norm(summary, summary.shape[1:])
        corrections = 0.1 * (normed @ self.correction).unflatten(1, (-1, 2))
        energies = (
            shared[:, None] + self.offset + _SLOW * (trends[:, None] * self.trends).sum(3) + corrections
        )

        reorganization, excitations = self.free(summary).chunk(2, dim=1)
        properties = [
            _REORGANIZATION * torch.exp(2 * torch.tanh(reorganization / 4)),
            -energies[:, -1],
            excitations + atoms.new_tensor(_EXCITATIONS),
        ]
        log_errors = self.error(normed.detach()) - 2
        return Result(energies[:, :-1], torch.cat(properties, dim=1), corrections, log_errors, summary)


def _log_sum(batch: Batch, scores: Tensor) -> Tensor:
    """(m, c) the log of the sum of the exponentials of (n, c) scores, over each molecule."""
    m, width, _ = batch.distances.shape
    dense = scores.new_full((m * width, scores.shape[1]), -torch.inf).index_copy(0, batch.place, scores)
    return dense.view(m, width, -1).logsumexp(1)
