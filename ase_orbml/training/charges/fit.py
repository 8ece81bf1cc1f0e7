"""Train a charge model from a recipe.

DFT potentials are too few to teach how far a polar group draws charge through a π system. GFN2-xTB knows
that, and is cheap. So one network first learns what GFN2-xTB's charges lack, and those charges, so mended,
then label many more molecules.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import torch

from ase_orbml import __version__
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.data.pairs import PairSet
from ase_orbml.environment.potential import unit_potentials
from ase_orbml.models.charges.graph import build_graph, join_graphs
from ase_orbml.models.charges.model import ChargeModel, atom_kinds, gathered
from ase_orbml.models.charges.network import ChargeNetwork
from ase_orbml.training.charges.shifts import shift_targets
from ase_orbml.training.charges.targets import Target, lone_bonds, make_target, points_around
from ase_orbml.training.loop import Schedule, member_checkpoint, run_schedule
from ase_orbml.training.orbital.recipe import Recipe, Source, checked_options, find_file, read_with_geometries

Folder = str | os.PathLike[str] | None

# Of GFN2-xTB's Löwdin charges, which overstate how far charge moves.
_XTB_SHARE = 0.85
# What those lack is local and simple, and more training would only fit noise.
_MENDING_NETWORK = {"width": 48, "layers": 4}
_MENDING_STEPS, _MENDING_BATCH = 1000, 500
_POINTS_PER_ATOM = 4
# Shifts in dimers are few and noisy, so they join a short last run only: its share of the steps and the rate.
_LAST_STEPS, _LAST_RATE = 0.1, 0.15
# Of the squared transfers, in 1/e². The potential leaves those around a ring and to buried atoms free.
_RESTRAINT = 0.2


@dataclass(frozen=True, kw_only=True)
class ChargeSource(Source):
    """Molecules with the per-atom column `potential`, and with `charge_gfn2` if any source is auxiliary.

    Attributes:
        auxiliary: they have GFN2-xTB's `local_levels` instead.
        dimers: the file holds coupling labels, whose shifts of the HOMO and LUMO are fitted.
    """

    dimers: bool = False


@dataclass(frozen=True)
class _Labelled:
    source: Source
    targets: list[Target]


def train(recipe: Recipe, *, checkpoint: Folder = None, progress: bool = False) -> ChargeModel:
    """A model fitted to the sources' `train` rows.

    Args:
        recipe: with `ChargeSource`s, and the options of `Schedule` and of the network.
        checkpoint: a folder that the run keeps up to date, and resumes from.
        progress: show a progress bar.

    Raises:
        ValueError: an option or a data set is bad, or the checkpoint is another run's.
    """
    schedule = checked_options(Schedule, recipe.schedule)
    model = ChargeModel.untrained(recipe.network, range(schedule.seed, schedule.seed + schedule.networks))
    reach = max(model.reach, _MENDING_NETWORK["layers"])
    sources = cast(Sequence[ChargeSource], recipe.sources)
    molecules = [(source, _training_rows(source, recipe.folders)) for source in sources if not source.dimers]
    by_dft = [(source, data) for source, data in molecules if not source.auxiliary]
    if not by_dft:
        raise ValueError("there is nothing to train on: name a data set with potentials")
    sets = [_Labelled(source, _dft_targets(data, reach)) for source, data in by_dft]
    # A kind of atom is known only if DFT has labelled it.
    kinds = [
        atom_kinds(t.graph.numbers.numpy(), t.graph.degrees.numpy()) for own in sets for t in own.targets
    ]
    model.kinds = np.unique(np.concatenate(kinds)).tolist()
    shifts = [_dimer_targets(source, recipe.folders, reach) for source in sources if source.dimers]

    if by_xtb := [(source, data) for source, data in molecules if source.auxiliary]:
        mender = ChargeModel.untrained(_MENDING_NETWORK, [schedule.seed])
        remainders = [_beyond_xtb(own, data) for own, (_, data) in zip(sets, by_dft)]
        short = replace(schedule, steps=min(schedule.steps, _MENDING_STEPS), batch_atoms=_MENDING_BATCH)
        _fit(mender.networks[0], remainders, short, checkpoint, "mender", progress)
        sets += [_Labelled(source, _xtb_targets(data, reach, mender)) for source, data in by_xtb]
    for member, network in enumerate(model.networks):
        own = replace(schedule, seed=schedule.seed + member)
        _fit(network, sets, own, checkpoint, str(member), progress)
        if shifts:
            steps, rate = int(np.ceil(_LAST_STEPS * own.steps)), _LAST_RATE * own.learning_rate
            last = replace(own, steps=steps, learning_rate=rate)
            _fit(network, sets + shifts, last, checkpoint, f"{member}-last", progress)
    model.provenance = {
        "version": __version__,
        "sources": [
            {**asdict(own.source), "file": Path(own.source.file).name, "rows": len(own.targets)}
            for own in sets + shifts
        ],
        "schedule": asdict(schedule),
    }
    return model


def _training_rows(source: Source, folders: Sequence[Path]) -> MoleculeSet:
    data = read_with_geometries(source.file, folders).split("train")
    if not len(data):
        raise ValueError(f"{source.file} has no rows with the split 'train'")
    return data


def _per_molecule(data: MoleculeSet, column: str) -> list[np.ndarray]:
    if column not in data.atom_columns:
        raise ValueError(f"a data set of {len(data)} molecules lacks the per-atom column {column!r}")
    return np.split(data.atom_columns[column].astype(float), data.starts[1:-1])


def _xtb_part(charges: np.ndarray) -> np.ndarray:
    if not np.isfinite(charges).all():
        raise ValueError("every atom needs its GFN2-xTB charge, hydrogens included")
    return _XTB_SHARE * (charges - charges.mean())


def _dft_targets(data: MoleculeSet, reach: int) -> list[Target]:
    targets = []
    for atoms, samples in zip(data, _per_molecule(data, "potential")):
        samples, bonds = samples.reshape(-1, 4), lone_bonds(atoms.numbers, atoms.positions)
        response = unit_potentials(atoms.positions, samples[:, :3])
        targets.append(make_target(build_graph(atoms.numbers, bonds, reach), bonds, response, samples[:, 3]))
    return targets


def _dimer_targets(source: Source, folders: Sequence[Path], reach: int) -> _Labelled:
    targets = shift_targets(PairSet.read(find_file(source.file, folders)), reach)
    if not targets:
        raise ValueError(f"{source.file} has no labelled pairs with the split 'train'")
    return _Labelled(source, targets)


def _beyond_xtb(labelled: _Labelled, data: MoleculeSet) -> _Labelled:
    charges = map(_xtb_part, _per_molecule(data, "charge_gfn2"))
    return replace(labelled, targets=list(map(Target.beyond, labelled.targets, charges)))


def _xtb_targets(data: MoleculeSet, reach: int, mender: ChargeModel) -> list[Target]:
    rng, targets = np.random.default_rng(0), []
    for atoms, levels in zip(data, _per_molecule(data, "local_levels")):
        bonds = lone_bonds(atoms.numbers, atoms.positions)
        graph = build_graph(atoms.numbers, bonds, reach)
        charges = _xtb_part(levels[:, 0]) + gathered(len(atoms), bonds, mender.transfers(graph))
        points = points_around(atoms.numbers, atoms.positions, _POINTS_PER_ATOM, rng)
        response = unit_potentials(atoms.positions, points)
        targets.append(make_target(graph, bonds, response, response @ charges))
    return targets


def _fit(
    network: ChargeNetwork,
    sets: Sequence[_Labelled],
    schedule: Schedule,
    folder: Folder,
    name: str,
    progress: bool,
) -> None:
    targets = [target for own in sets for target in own.targets]
    counts = np.array([len(own.targets) for own in sets])
    shares = np.array([own.source.share or len(own.targets) ** 0.5 for own in sets])
    chances = np.repeat(shares / counts / shares.sum(), counts)
    heavy = np.array([target.heavy_atoms for target in targets])
    size = max(1, round(schedule.batch_atoms / (chances @ heavy)))

    def step_loss(step: int) -> torch.Tensor:
        rows = np.random.default_rng([schedule.seed, step]).choice(len(targets), size, p=chances)
        return _loss(network, [targets[row] for row in rows])

    digest = hashlib.sha256(repr((schedule, network, shares)).encode())
    for target in targets:
        digest.update(target.wanted.tobytes())
    run_schedule(network, step_loss, schedule, member_checkpoint(folder, name, digest.hexdigest()), progress)


def _loss(network: ChargeNetwork, targets: Sequence[Target]) -> torch.Tensor:
    """The mean relative error of the molecules' potentials, and the restraint."""
    transfers = network(join_graphs([target.graph for target in targets]))
    width = max(max(target.response.shape) for target in targets)
    response = np.zeros((len(targets), width, width), np.float32)
    wanted = np.zeros((len(targets), width), np.float32)
    for k, target in enumerate(targets):
        rows, atoms = target.response.shape
        response[k, :rows, :atoms], wanted[k, :rows] = target.response, target.wanted
    ends = np.hstack([np.stack([t.bonds.i, t.bonds.j]) + k * width for k, t in enumerate(targets)])
    charges = transfers.new_zeros(wanted.size).index_add(
        0, torch.from_numpy(ends.ravel()), torch.cat([transfers, -transfers])
    )
    volts = torch.from_numpy(response) @ charges.view(-1, width, 1)
    errors = (volts[..., 0] - torch.from_numpy(wanted)).norm(dim=1)
    return errors.mean() + _RESTRAINT * transfers.square().mean()
