"""Train a joint model from a recipe, starting from the shipped conjugation model."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import numpy as np
import torch

from ase_orbml import __version__
from ase_orbml.models.conjugation.model import ConjugationModel
from ase_orbml.models.conjugation.network import Output
from ase_orbml.models.joint.contacts import ViewedGraph, join_contacts
from ase_orbml.models.joint.model import JointModel
from ase_orbml.models.joint.network import JointNetwork
from ase_orbml.models.orbital.model import SHIPPED as ORBITAL_WEIGHTS
from ase_orbml.models.orbital.model import OrbitalModel
from ase_orbml.progress import file_digest
from ase_orbml.training.conjugation.batches import BatchSource, Labelled
from ase_orbml.training.conjugation.calibration import calibrate
from ase_orbml.training.conjugation.fit import identify, read_sets
from ase_orbml.training.conjugation.loss import Loss
from ase_orbml.training.conjugation.sources import Rows
from ase_orbml.training.loop import Schedule, member_checkpoint, run_schedule
from ase_orbml.training.orbital.recipe import Recipe, checked_options

# The labels are few, so each atom's levels count for more than in the conjugation model's own run.
_LOCAL_WEIGHT = 0.1
# The per-atom heads start from a ridge regression on this many steps' molecules.
_RIDGE_STEPS, _RIDGE = 16, 10.0


def train(
    recipe: Recipe, *, checkpoint: str | os.PathLike[str] | None = None, progress: bool = False
) -> ConjugationModel:
    """A joint model fitted to the sources' `train` rows, with error bars from their `valid` rows.

    Args:
        recipe: with `GraphSource`s that have geometries, and the options of `Schedule`.
        checkpoint: a folder that the run keeps up to date, and resumes from.
        progress: show a progress bar.

    Raises:
        ValueError: an option or a data set is bad, or the checkpoint is another run's.
    """
    schedule = checked_options(Schedule, recipe.schedule)
    if recipe.network:
        raise ValueError("a joint model has the shape of the shipped conjugation model: leave [network] out")
    orbital = OrbitalModel.read()
    sets, valid = (read_sets(recipe, split, orbital) for split in ("train", "valid"))
    return fit(sets, valid, schedule, checkpoint, progress)


def fit(
    sets: Sequence[Rows],
    valid: Sequence[Rows],
    schedule: Schedule,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> ConjugationModel:
    """As `train`, on rows of `ViewedGraph`s."""
    model = _initial_model(sets, schedule)
    for member, network in enumerate(model.networks):
        own = replace(schedule, seed=schedule.seed + member, networks=1)
        run = _Run(cast(JointNetwork, network), model, sets, own)
        state = member_checkpoint(checkpoint, member, identify(model, sets, own))
        run_schedule(run.loss, run.step_loss, own, state, progress)
    model.provenance |= {
        "version": __version__,
        "sources": [{**asdict(r.source), "file": Path(r.source.file).name, "rows": len(r)} for r in sets],
        "schedule": asdict(schedule),
    }
    stored = JointModel.from_file(model.to_file())
    calibrate(stored, sets, valid, given_only=True)
    return stored


def _initial_model(sets: Sequence[Rows], schedule: Schedule) -> JointModel:
    start = ConjugationModel.read()
    trained = {level for rows in sets for level in rows.levels}
    if unknown := trained - set(start.levels):
        known = "; ".join(f"{level}{' (auxiliary)' * level.auxiliary}" for level in start.levels)
        raise ValueError(f"the conjugation model has no head for {unknown.pop()}. It has {known}")
    levels = [level if level in trained else replace(level, auxiliary=True) for level in start.levels]
    view = cast(ViewedGraph, sets[0].graphs[0]).view
    widths = {"viewed_width": view.atoms.shape[1], "viewed_edges": view.edges.shape[1]}
    seeds = range(schedule.seed, schedule.seed + schedule.networks)
    model = JointModel.untrained(start.architecture | widths, levels, start.elements, seeds)
    for seed, network in zip(seeds, model.networks):
        network.load_state_dict(start.networks[seed % len(start.networks)].state_dict(), strict=False)
    model.motifs = start.motifs
    model.provenance = {"start": start.provenance, "orbital_sha256": file_digest(ORBITAL_WEIGHTS)}
    return model


class _Run:
    """The batches and the loss of one network. Each source has per-atom heads of its own."""

    def __init__(
        self, network: JointNetwork, model: JointModel, sets: Sequence[Rows], schedule: Schedule
    ) -> None:
        self.network = network
        cpu = torch.device("cpu")
        self.batches = BatchSource(
            sets, model.levels, schedule.batch_atoms, schedule.seed, cpu, heads=range(len(sets)), groups=1
        )
        self.loss = Loss(network, model.levels, heads=len(sets), local_weight=_LOCAL_WEIGHT)
        with torch.no_grad():
            self._start_local_heads(len(sets))

    def step_loss(self, step: int) -> torch.Tensor:
        losses = [self.loss(self._output(group), group) for group in self.batches.step(step)]
        return torch.stack(losses).sum() / self.batches.molecules_per_step

    def _output(self, group: Labelled) -> Output:
        graphs = cast(list[ViewedGraph], group.graphs)
        return self.network.at_geometry(group.batch, join_contacts(graphs, group.batch))

    def _start_local_heads(self, n_heads: int) -> None:
        """The conjugation model's file lacks them, and untrained ones would disturb its features."""
        groups = [group for step in range(_RIDGE_STEPS) for group in self.batches.step(step)]
        features = torch.cat([self._output(group).atoms for group in groups]).numpy()
        features = np.column_stack([np.ones(len(features)), features])
        labels = torch.cat([group.local_levels for group in groups]).numpy()
        heads = torch.cat([group.head[group.batch.molecule] for group in groups]).numpy()
        for head, weights in enumerate(self.loss.local.chunk(n_heads, dim=1)):
            rows = (heads == head) & np.isfinite(labels).all(1)
            x = features[rows]
            fitted = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ labels[rows])
            weights.copy_(torch.from_numpy(fitted))
