"""SchNet with the three readouts of Gaul and Cuesta-Lopez, "Machine Learning for Screening Large Organic
Molecules": the baseline."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from vesin import NeighborList

from ase_orbml.extras import require

READOUTS = ("set2set", "sum", "average")
TRUNKS = ("schnet", "schnetpack.SchNet", "schnetpack.PaiNN")


class BaselineNetwork(nn.Module):
    """HOMO, LUMO and gap at each level of theory. The paper trains the gap as an output of its own."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        n_levels: int,
        *,
        trunk: str = "schnet",
        readout: str = "set2set",
        width: int = 128,
        layers: int = 6,
        gaussians: int = 25,
        cutoff: float = 5.0,
    ) -> None:
        super().__init__()
        for name, value, known in (("trunk", trunk, TRUNKS), ("readout", readout, READOUTS)):
            if value not in known:
                raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")
        geometric: Any = require("torch_geometric", "baselines")
        self.scatter = geometric.utils.scatter
        self.cutoff = cutoff
        self.readout = readout
        sizes = (width, layers, gaussians, cutoff)
        self.trunk = SchNet(*sizes) if trunk == "schnet" else SchnetpackTrunk(trunk.partition(".")[2], *sizes)
        if readout == "set2set":
            self.set2set = geometric.nn.Set2Set(width, processing_steps=3)
            self.heads = nn.ModuleList([_two_layers(2 * width, 32, 3 * n_levels)])
        else:
            self.heads = nn.ModuleList(_two_layers(width, 64, 1) for _ in range(3 * n_levels))
        # Per atom for the sum readout, and per molecule for the others.
        self.register_buffer("mean", torch.zeros(3 * n_levels))
        self.register_buffer("deviation", torch.ones(3 * n_levels))

    def forward(self, numbers: np.ndarray, positions: np.ndarray, n_atoms: np.ndarray) -> Tensor:
        """(molecules, levels, 3) for molecules whose atoms are concatenated."""
        receiver, sender = _edges(positions, n_atoms, self.cutoff)
        offsets = (positions[sender] - positions[receiver]).astype(np.float32)
        arrays = (
            numbers.astype(np.int64),
            receiver,
            sender,
            offsets,
            np.repeat(np.arange(len(n_atoms), dtype=np.int64), n_atoms),
        )
        *graph, molecule = (torch.from_numpy(array).to(self.mean.device) for array in arrays)
        features = self.trunk(*graph)
        if self.readout == "set2set":
            features = self.set2set(features, molecule, dim_size=len(n_atoms))
        values = torch.cat([head(features) for head in self.heads], dim=1) * self.deviation + self.mean
        if self.readout != "set2set":
            reduction = "sum" if self.readout == "sum" else "mean"
            values = self.scatter(values, molecule, 0, len(n_atoms), reduction)
        return values.unflatten(1, (-1, 3))


class SchNet(nn.Module):
    centers: Tensor

    def __init__(self, width: int, layers: int, gaussians: int, cutoff: float) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.spacing = cutoff / (gaussians - 1)
        self.register_buffer("centers", torch.linspace(0, cutoff, gaussians), persistent=False)
        self.embedding = nn.Embedding(100, width)
        self.filters = nn.ModuleList(_two_layers(gaussians, width, width) for _ in range(layers))
        self.sends = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(layers))
        self.updates = nn.ModuleList(_two_layers(width, width, width) for _ in range(layers))

    def forward(self, numbers: Tensor, receiver: Tensor, sender: Tensor, offsets: Tensor) -> Tensor:
        lengths = offsets.norm(dim=1, keepdim=True)
        gaussians = torch.exp(-0.5 * ((lengths - self.centers) / self.spacing).square().clamp_max(60))
        envelope = (1 + torch.cos(lengths * (math.pi / self.cutoff))) / 2
        features = self.embedding(numbers)
        for make_filter, send, update in zip(self.filters, self.sends, self.updates):
            messages = send(features).index_select(0, sender) * make_filter(gaussians) * envelope
            features = features + update(torch.zeros_like(features).index_add(0, receiver, messages))
        return features


class SchnetpackTrunk(nn.Module):
    """One of schnetpack's representations, fed with this package's neighbour list."""

    def __init__(self, name: str, width: int, layers: int, gaussians: int, cutoff: float) -> None:
        super().__init__()
        schnetpack: Any = require("schnetpack", "schnetpack")
        names = schnetpack.properties
        self.keys = (names.Z, names.idx_i, names.idx_j, names.Rij)
        self.representation = getattr(schnetpack.representation, name)(
            n_atom_basis=width,
            n_interactions=layers,
            radial_basis=schnetpack.nn.GaussianRBF(gaussians, cutoff),
            cutoff_fn=schnetpack.nn.CosineCutoff(cutoff),
        )

    def forward(self, *graph: Tensor) -> Tensor:
        return self.representation(dict(zip(self.keys, graph)))["scalar_representation"]


class ShiftedSoftplus(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return softplus(x) - math.log(2)


def _two_layers(n_in: int, hidden: int, n_out: int) -> nn.Sequential:
    first = nn.Linear(n_in, hidden)
    second = nn.Linear(hidden, n_out)
    for layer in (first, second):
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, ShiftedSoftplus(), second)


def _edges(positions: np.ndarray, n_atoms: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
    """Both directions of each pair of atoms that share a molecule and lie within the cutoff."""
    # One search serves all the molecules, once they stand in a row and out of each other's reach.
    starts = np.cumsum(n_atoms) - n_atoms
    corners = np.minimum.reduceat(positions, starts).astype(float)
    widths = np.maximum.reduceat(positions[:, 0], starts) - corners[:, 0] + 2 * cutoff
    corners[:, 0] -= np.cumsum(widths) - widths
    in_a_row = positions - np.repeat(corners, n_atoms, 0)
    i, j = NeighborList(cutoff=cutoff, full_list=True).compute(in_a_row, np.zeros((3, 3)), False, "ij")
    return i.astype(np.int64), j.astype(np.int64)
