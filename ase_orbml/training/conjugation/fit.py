"""Train a conjugation model from a recipe."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import cycle
from pathlib import Path
from typing import cast

import numpy as np
import torch

from ase_orbml import __version__
from ase_orbml.models.conjugation.familiarity import count_motifs
from ase_orbml.models.conjugation.model import ConjugationModel
from ase_orbml.models.levels import Level
from ase_orbml.models.orbital.model import OrbitalModel
from ase_orbml.training.conjugation.batches import BatchSource
from ase_orbml.training.conjugation.calibration import calibrate
from ase_orbml.training.conjugation.loss import Loss
from ase_orbml.training.conjugation.sources import GraphSource, Rows, read_rows
from ase_orbml.training.loop import Schedule, member_checkpoint, run_schedule
from ase_orbml.training.orbital.recipe import Recipe, checked_options

# eV. Where a functional's HOMO and LUMO start, relative to B3LYP's. The heads only learn slowly from there.
_OFFSETS = {"pbe0": (-0.25, 0.15), "lc-wpbe": (-1.3, 1.3), "lc-blyp": (-2.0, 2.0), "gfn2": (-4.3, -5.3)}
_VERTICAL_OFFSETS = (-1.5, 1.5)


def train(
    recipe: Recipe,
    *,
    start: str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    progress: bool = False,
) -> ConjugationModel:
    """A model fitted to the sources' `train` rows, with error bars from their `valid` rows.

    Args:
        recipe: with `GraphSource`s, and the options of `Schedule` and of the network.
        start: a model file of the same shape and levels of theory, whose networks are trained further.
        checkpoint: a folder that the run keeps up to date, and resumes from.
        device: a torch device.
        progress: show a progress bar.
    """
    schedule = checked_options(Schedule, recipe.schedule)
    sets = read_sets(recipe, "train")
    model = initial_model(recipe, sets, schedule)
    if start is not None:
        take_weights(model, ConjugationModel.read(start))
    model.to(device)
    for member in range(schedule.networks):
        train_member(model, member, sets, schedule, checkpoint, progress)
    return finish(model, sets, read_sets(recipe, "valid"), schedule, device)


def read_sets(recipe: Recipe, split: str, viewer: OrbitalModel | None = None) -> list[Rows]:
    if not recipe.sources:
        raise ValueError("there is nothing to train on: name at least one data set")
    sets = [read_rows(cast(GraphSource, source), recipe.folders, split, viewer) for source in recipe.sources]
    for rows in sets:
        if split == "train" and not (len(rows) and rows.levels):
            raise ValueError(f"{rows.source.file} has no labelled rows with the split 'train'")
    return [rows for rows in sets if len(rows) and rows.levels]


def initial_model(recipe: Recipe, sets: Sequence[Rows], schedule: Schedule) -> ConjugationModel:
    levels = list(dict.fromkeys(level for rows in sets for level in rows.levels))
    offered = [rows for rows in sets if not rows.source.auxiliary]
    if not offered:
        raise ValueError("every source is auxiliary: the model would offer no level of theory")
    numbers = np.concatenate([graph.numbers for rows in offered for graph in rows.graphs])
    seeds = range(schedule.seed, schedule.seed + schedule.networks)
    model = ConjugationModel.untrained(recipe.network, levels, sorted({1, *numbers.tolist()}), seeds)
    offsets = [*(_OFFSETS.get(level.xc, (0.0, 0.0)) for level in levels), _VERTICAL_OFFSETS]
    for network in model.networks:
        network.readout.offset.copy_(torch.tensor(offsets))
    return model


def take_weights(model: ConjugationModel, start: ConjugationModel) -> None:
    """Give the model's networks the weights of those of `start`, and note where they came from."""
    if model.levels != start.levels:
        known = "; ".join(map(str, start.levels))
        raise ValueError(
            f"the sources must bring the starting model's levels of theory, in its order: {known}"
        )
    shape = {name: value for name, value in start.architecture.items() if name != "converging"}
    if not shape.items() <= model.architecture.items():
        raise ValueError(f"[network] must have the starting model's shape: {shape}")
    for network, trained in zip(model.networks, cycle(start.networks)):
        network.load_state_dict(trained.state_dict())
    model.provenance = {"start": start.provenance}


def train_member(
    model: ConjugationModel,
    member: int,
    sets: Sequence[Rows],
    schedule: Schedule,
    folder: str | os.PathLike[str] | None,
    progress: bool,
) -> None:
    """Train one network of the ensemble."""
    own = replace(schedule, seed=schedule.seed + member, networks=1)
    network = model.networks[member]
    device = network.readout.offset.device
    loss = Loss(network, model.levels).to(device)
    batches = BatchSource(sets, model.levels, own.batch_atoms, own.seed, device)

    def step_loss(step: int) -> torch.Tensor:
        losses = [loss(network(group.batch), group) for group in batches.step(step)]
        return torch.stack(losses).sum() / batches.molecules_per_step

    run_schedule(
        loss, step_loss, own, member_checkpoint(folder, member, identify(model, sets, own)), progress
    )


def finish(
    model: ConjugationModel, sets: Sequence[Rows], valid: Sequence[Rows], schedule: Schedule, device: str
) -> ConjugationModel:
    """Record what the networks were trained on, and calibrate them as they will be stored."""
    with_properties = [rows for rows in sets if np.isfinite(rows.properties[:, :4]).any(0).all()]
    by_dft = [rows for rows in sets if rows.levels[0].basis != "model-labelled"]
    described = [rows.source.description or str(rows.levels[0]) for rows in with_properties]
    model.property_level = " and ".join(dict.fromkeys(described))
    model.property_gga = any(rows.gga.all() for rows in with_properties)
    model.gga_bases = sorted({level.basis for level in model.offered if _has_gga_minima(level, sets)})
    model.motifs = {
        kind: count_motifs(graph for rows in chosen for graph in rows.graphs)
        for kind, chosen in (("levels", by_dft), ("properties", with_properties))
    }
    model.provenance |= {
        "version": __version__,
        "sources": [{**asdict(r.source), "file": Path(r.source.file).name, "rows": len(r)} for r in sets],
        "schedule": asdict(schedule),
    }
    model = ConjugationModel.from_file(model.to_file()).to(device)
    calibrate(model, sets, valid)
    return model


def _has_gga_minima(level: Level, sets: Sequence[Rows]) -> bool:
    return any(level in rows.levels and rows.gga.all() for rows in sets)


def identify(model: ConjugationModel, sets: Sequence[Rows], schedule: Schedule) -> str:
    """A digest of all that shapes a network's run."""
    sources = [replace(rows.source, file="", credit="", description="") for rows in sets]
    digest = hashlib.sha256(repr((schedule, model.architecture, model.levels, sources)).encode())
    digest.update(repr(model.provenance).encode())
    for rows in sets:
        digest.update(rows.energies.tobytes())
        digest.update(rows.properties.tobytes())
    return digest.hexdigest()
