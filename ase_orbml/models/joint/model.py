"""A trained joint model. It reads the shipped orbital network's features, and so belongs to those weights."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from ase_orbml.models.conjugation.graph import BondGraph, collate
from ase_orbml.models.conjugation.model import ConjugationModel, size_groups
from ase_orbml.models.file import WEIGHTS, ModelFile, read_of_kind
from ase_orbml.models.joint.contacts import ViewedGraph, join_contacts
from ase_orbml.models.joint.network import JointNetwork
from ase_orbml.models.levels import Level

KIND = "joint"
SHIPPED = WEIGHTS / "joint.safetensors"


class JointModel(ConjugationModel):
    """It gives the levels of `ViewedGraph`s at their own geometries, and nothing else."""

    @classmethod
    def untrained(
        cls, architecture: dict[str, Any], levels: list[Level], elements: list[int], seeds: Sequence[int]
    ) -> "JointModel":
        model = cls([], architecture, levels, elements)
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            for seed in seeds:
                torch.default_generator.manual_seed(seed)
                model.networks.append(JointNetwork(len(levels), **architecture).float())
        return model

    @classmethod
    def read(cls, path: str | os.PathLike[str] | None = None) -> ConjugationModel:
        """The model in a file, or the shipped one."""
        return cls.from_file(read_of_kind(path or SHIPPED, KIND, "a joint model"))

    def to_file(self) -> ModelFile:
        return replace(super().to_file(), kind=KIND)

    def _run(self, graphs: Sequence[BondGraph], given: bool, gga: bool | np.ndarray) -> list[np.ndarray]:
        assert given, "the joint network has no relaxed levels"
        device = self.networks[0].readout.offset.device
        found: dict[int, tuple[np.ndarray, ...]] = {}
        for rows in size_groups(np.array([len(graph) for graph in graphs])):
            own = [cast(ViewedGraph, graphs[k]) for k in rows]
            batch = collate(own, np.ones(len(rows), bool), np.zeros(len(rows)), device)
            with torch.inference_mode():
                contacts = join_contacts(own, batch)
                results = [
                    cast(JointNetwork, net).at_geometry(batch, contacts).result for net in self.networks
                ]
            fields = ("energies", "properties", "log_errors", "summary")
            stacks = [torch.stack([getattr(r, name) for r in results], 1).cpu().numpy() for name in fields]
            found |= dict(zip(rows, zip(*stacks)))
        return [np.stack(column, 1, dtype=float) for column in zip(*(found[k] for k in range(len(graphs))))]
