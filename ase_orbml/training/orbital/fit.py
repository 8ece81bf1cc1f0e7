"""Train a HOMO and LUMO model from a recipe."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from ase_orbml import __version__
from ase_orbml.models.levels import Level
from ase_orbml.models.orbital.model import OrbitalModel
from ase_orbml.models.orbital.network import EquivariantNetwork
from ase_orbml.training.checkpoint import Checkpoint
from ase_orbml.training.orbital.baseline import run_plateau_schedule, standardize
from ase_orbml.training.orbital.batches import label_table
from ase_orbml.training.orbital.calibration import calibrate
from ase_orbml.training.orbital.loop import run_schedule
from ase_orbml.training.orbital.recipe import LoadedSource, PlateauSchedule, Recipe, Schedule, checked_options

FINE_TUNING = {"steps": 500, "learning_rate": 5e-4}


def train(
    recipe: Recipe,
    *,
    start: OrbitalModel | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    progress: bool = False,
) -> OrbitalModel:
    """A model fitted to the sources' `train` rows, with error bars from their `valid` rows.

    Args:
        recipe: the data sets, the network and the schedule.
        start: fine-tune a copy of this model. The result has the levels of theory of the recipe's sources.
        checkpoint: a folder that the run keeps up to date, and resumes from if it exists.
        device: a torch device.
        progress: show a progress bar.

    Raises:
        ValueError: an option or a data set is bad, or the checkpoint is another run's.
    """
    sources = recipe.load()
    model = _initial_model(recipe, sources, start)
    is_equivariant = isinstance(model.network, EquivariantNetwork)
    defaults = FINE_TUNING if is_equivariant and start else {}
    schedule = checked_options(Schedule if is_equivariant else PlateauSchedule, defaults | recipe.schedule)
    state = Checkpoint(None if checkpoint is None else Path(checkpoint), _identify(recipe, sources, model))
    model.to(device)
    if isinstance(model.network, EquivariantNetwork):
        counters = run_schedule(model.network, sources, model.levels, schedule, state, progress)
    else:
        counters = run_plateau_schedule(model.network, sources, model.levels, schedule, state, progress)
    model.provenance = {
        "version": __version__,
        "sources": [
            {**asdict(s.source), "file": Path(s.source.file).name, "rows": len(s.train)} for s in sources
        ],
        "schedule": asdict(schedule),
        "run": counters,
        "start": start and start.provenance,
    }
    # A fresh copy has none of the compiled code, which serves one batch shape only.
    model = OrbitalModel.from_file(model.to_file()).to(device)
    calibrate(model, sources)
    return model


def _initial_model(
    recipe: Recipe, sources: Sequence[LoadedSource], start: OrbitalModel | None
) -> OrbitalModel:
    levels = list(dict.fromkeys(level for source in sources for level in source.levels))
    elements = set(np.concatenate([s.train.numbers for s in sources]).tolist()) | set(
        start.elements if start else ()
    )
    architecture = start.architecture if start else {"kind": "equivariant", **recipe.network}
    if any(architecture.get(name) != value for name, value in recipe.network.items()):
        raise ValueError(f"the network options differ from those of the starting model, {architecture}")
    model = OrbitalModel.untrained(
        architecture, levels, sorted(elements), seed=recipe.schedule.get("seed", 0)
    )
    network = model.network
    with torch.no_grad():
        if isinstance(network, EquivariantNetwork):
            network.offset.copy_(torch.from_numpy(_offsets(sources, levels)))
        elif start is None:
            standardize(network, sources, levels)
        if start is not None:
            _inherit(model, start)
    return model


def _offsets(sources: Sequence[LoadedSource], levels: Sequence[Level]) -> np.ndarray:
    """(levels, 2) where the heads start. They differ as the methods do, not as their molecules do."""
    tables = [label_table(source.train, source.levels, levels) for source in sources]
    labels = np.ma.masked_invalid(np.concatenate(tables))
    offsets = labels.mean(0).filled(0)
    for k, level in enumerate(levels):
        paired = [j for j in range(k) if (labels[:, k] - labels[:, j]).count(0).all()]
        alike = [j for j in range(k) if levels[j].xc == level.xc]
        if paired:
            offsets[k] = offsets[paired[0]] + (labels[:, k] - labels[:, paired[0]]).mean(0)
        elif alike:
            offsets[k] = offsets[alike[0]]
    return offsets


def _inherit(model: OrbitalModel, start: OrbitalModel) -> None:
    """Copy the weights. A new level of theory starts from the head of the most similar old one."""

    def closest(level: Level) -> int:
        likeness = [(old == level, not old.auxiliary, old.xc == level.xc) for old in start.levels]
        return likeness.index(max(likeness))

    heads, weights = [closest(level) for level in model.levels], start.network.state_dict()
    if isinstance(start.network, EquivariantNetwork):
        for name in ("offset", "shift", "gain", "correction.weight", "local.2.weight", "local.2.bias"):
            weights[name] = weights[name].unflatten(0, (len(start.levels), -1))[heads].flatten(0, 1)
    elif heads != list(range(len(start.levels))):
        raise ValueError(
            f"a baseline is fine-tuned on all of its levels: {'; '.join(map(str, start.levels))}"
        )
    model.network.load_state_dict(weights)


def _identify(recipe: Recipe, sources: Sequence[LoadedSource], model: OrbitalModel) -> str:
    """A digest of all that shapes a run, other than its time on the clock and how it is sped up."""
    schedule = {
        name: value for name, value in recipe.schedule.items() if name not in ("seconds", "accelerate")
    }
    shares = [source.source.share for source in sources]
    digest = hashlib.sha256(
        repr((sorted(schedule.items()), model.architecture, model.levels, shares)).encode()
    )
    for array in model.to_file().arrays.values():
        digest.update(array.tobytes())
    for source in sources:
        digest.update(source.train.positions.tobytes())
        digest.update(label_table(source.train, source.levels, source.levels).tobytes())
    return digest.hexdigest()
