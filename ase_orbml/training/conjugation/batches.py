"""Random batches of training molecules, in groups of like size so that little of them is padding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ase_orbml.models.conjugation.graph import Batch, BondGraph, collate
from ase_orbml.models.levels import Level
from ase_orbml.models.orbital.network import N_LOCAL_LEVELS
from ase_orbml.training.conjugation.sources import Rows

# So many steps are drawn at once and sorted by size. Each then takes a group of every size.
_STEPS_AT_ONCE = 8


class Labelled(NamedTuple):
    """A batch and its labels, NaN where unknown.

    Attributes:
        energies: (m, levels, 2); properties: (m, properties).
        relaxed: (m,) whether the batch's shapes are those of a minimum.
        local_levels: (n, N_LOCAL_LEVELS) less their source's mean; head: (m,) which head predicts them.
    """

    graphs: list[BondGraph]
    batch: Batch
    energies: Tensor
    properties: Tensor
    relaxed: Tensor
    local_levels: Tensor
    head: Tensor


def label_table(rows: Rows, levels: Sequence[Level]) -> np.ndarray:
    """(m, levels, 2) the rows' energies at their own levels, and NaN at the others."""
    table = np.full((len(rows), len(levels), 2), np.nan, np.float32)
    table[:, [levels.index(level) for level in rows.levels]] = rows.energies
    return table


class BatchSource:
    """`batch_atoms` heavy atoms a step, on average. A step depends on its number and `seed` alone.

    Args:
        heads: for each set, the head of its per-atom levels. By default, that of its first level of theory.
        groups: how many batches of different molecule sizes make a step.
    """

    def __init__(
        self,
        sets: Sequence[Rows],
        levels: Sequence[Level],
        batch_atoms: int,
        seed: int,
        device: torch.device,
        *,
        heads: Sequence[int] = (),
        groups: int = 3,
    ) -> None:
        self.groups = groups
        self.seed = seed
        self.device = device
        counts = np.array([len(rows) for rows in sets])
        shares = np.array([rows.source.share or len(rows) ** 0.5 for rows in sets])
        self.chances = np.repeat(shares / counts / shares.sum(), counts)
        self.graphs = [graph for rows in sets for graph in rows.graphs]
        self.sizes = np.array([len(graph) for graph in self.graphs])
        self.molecules_per_step = max(groups, round(batch_atoms / (self.chances @ self.sizes)))
        self.energies = np.concatenate([label_table(rows, levels) for rows in sets])
        self.properties = np.concatenate([rows.properties for rows in sets])
        self.relaxed = np.concatenate([rows.relaxed for rows in sets])
        self.gga = np.concatenate([rows.gga for rows in sets])
        how_often = np.repeat([rows.source.given * rows.has_geometry for rows in sets], counts)
        self.given = np.where(self.relaxed, how_often, 1)
        self.head = np.repeat(heads or [levels.index(rows.levels[0]) for rows in sets], counts)
        self.local_levels = _centred_local_levels(sets, self.head, self.sizes)
        self._drawn: tuple[int, list[np.ndarray]] = (-1, [])

    def step(self, number: int) -> list[Labelled]:
        block, offset = divmod(number, _STEPS_AT_ONCE)
        if self._drawn[0] != block:
            self._drawn = block, self._draw(np.random.default_rng([self.seed, block]))
        rng = np.random.default_rng([self.seed, block, offset + 1])
        return [self._labelled(rows, rng) for rows in self._drawn[1][offset::_STEPS_AT_ONCE]]

    def _draw(self, rng: np.random.Generator) -> list[np.ndarray]:
        rows = rng.choice(len(self.graphs), _STEPS_AT_ONCE * self.molecules_per_step, p=self.chances)
        rows = rows[np.argsort(self.sizes[rows], kind="stable")]
        atoms = self.sizes[rows].cumsum()
        cuts = np.searchsorted(atoms, np.linspace(0, atoms[-1], _STEPS_AT_ONCE * self.groups + 1)[1:-1])
        # A large molecule can span two cuts, and no group may be empty.
        groups = [own if len(own) else rng.choice(rows, 1) for own in np.split(rows, cuts)]
        order = rng.permuted(np.arange(len(groups)).reshape(self.groups, -1), axis=1)
        return [groups[k] for k in order.ravel()]

    def _labelled(self, rows: np.ndarray, rng: np.random.Generator) -> Labelled:
        given = rng.random(len(rows)) < self.given[rows]
        local = np.concatenate([self.local_levels[row] for row in rows])
        labels = self.energies[rows], self.properties[rows], self.relaxed[rows], local, self.head[rows]
        graphs = [self.graphs[row] for row in rows]
        batch = collate(graphs, given, self.gga[rows], self.device)
        return Labelled(graphs, batch, *(torch.from_numpy(array).to(self.device) for array in labels))


def _centred_local_levels(sets: Sequence[Rows], level: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    parts = [
        np.concatenate(rows.local_levels)
        if rows.local_levels
        else np.full((sum(map(len, rows.graphs)), N_LOCAL_LEVELS), np.nan, np.float32)
        for rows in sets
    ]
    targets = np.concatenate(parts)
    level = np.repeat(level, sizes)
    known = np.isfinite(targets).all(1)
    for k in np.unique(level[known]):
        targets[level == k] -= targets[known & (level == k)].mean(0, dtype=np.float64)
    # Charges vary less than energies do.
    targets[:, 0] *= 5
    return np.split(targets, sizes.cumsum()[:-1])
