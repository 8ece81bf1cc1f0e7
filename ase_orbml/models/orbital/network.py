"""The shipped HOMO and LUMO network: equivariant message passing between heavy atoms."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu, softplus

from ase_orbml.models.orbital.graph import (
    CUTOFF,
    N_ANGULAR_FEATURES,
    N_ATOM_FEATURES,
    N_SHELLS,
    Graph,
    build_graph,
)
from ase_orbml.models.orbital.messages import pass_messages

_NOBLE_GASES = np.array([0, 2, 10, 18, 36, 54, 86, 118])
_N_ELEMENTS, _N_PERIODS, _N_GROUPS = 119, 8, 8
# Bells over an edge's length in Å, from the shortest bond to the cutoff.
_N_RADIAL, _SHORTEST, _RADIAL_WIDTH = 14, 1.1, 0.3
# Narrower ones over its share of the single bond's length, from a triple bond to a strained single one.
_N_STRETCH, _STRETCH_RANGE, _STRETCH_WIDTH = 10, (0.76, 1.12), 0.06
# Å. An edge of this length has a weight of one, and longer ones less.
_TYPICAL_BOND = 1.5
_EDGE_HIDDEN, _EDGE_WIDTH = 64, 32
# Attention scores level off here, so that their exponentials stay finite.
_LARGEST_LOGIT = 12
# eV. The scale of what a level of theory adds of its own, and the log of a typical error.
_CORRECTION, _LOG_ERROR = 0.3, -2
_POOL_HEADS = 8
N_LOCAL_LEVELS = 7
# A level's own shift and gain learn slowly. Otherwise they, and not the trunk, would take up what sets its
# molecules apart, and the other levels would be wrong for those molecules.
_SLOW = 0.05


class Output(NamedTuple):
    """For m molecules with n heavy atoms, at l levels of theory.

    energies: (m, l, 2) HOMO and LUMO.
    corrections: (m, l, 2) the part of them that the levels do not share.
    log_errors: (m, 3) the expected error of HOMO, LUMO and gap, before calibration.
    summary: (m, width) the molecule as the heads see it.
    atoms, edges: (n, width) the atoms' features, and (e, _EDGE_WIDTH) those of the `graph`'s edges.
    """

    energies: Tensor
    corrections: Tensor
    log_errors: Tensor
    summary: Tensor
    atoms: Tensor
    edges: Tensor
    graph: Graph


class EquivariantNetwork(nn.Module):
    """Embed the atoms, pass messages, pool them, and give each level of theory its head.

    Args:
        n_levels: the levels of theory.
        width, vectors: scalars and vectors on each atom.
        layers: rounds of messages.
    """

    offset: Tensor

    def __init__(self, n_levels: int, *, width: int = 160, vectors: int = 32, layers: int = 6) -> None:
        super().__init__()
        if width % _POOL_HEADS or min(width, vectors, layers) < 1:
            raise ValueError(
                f"width, vectors and layers must be positive, and width a multiple of {_POOL_HEADS}"
            )
        self.width = width
        self.embedding = Embedding(width, vectors)
        self.layers = nn.ModuleList(Interaction(width, vectors) for _ in range(layers))
        self.context = Pool(width)
        self.broadcast = nn.Linear(width, width, bias=False)
        self.pool = Pool(width)
        self.shared = nn.Linear(width, 2)
        self.correction = nn.Linear(width, 2 * n_levels, bias=False)
        self.error = nn.Sequential(nn.Linear(width, 32), nn.SiLU(), nn.Linear(32, 3))
        self.register_buffer("offset", torch.zeros(n_levels, 2))
        self.shift = nn.Parameter(torch.zeros(n_levels, 2))
        self.gain = nn.Parameter(torch.zeros(n_levels, 2))
        # Used in training only. It stays in the file, so that fine-tuning can go on with it.
        self.local = nn.Sequential(
            nn.Linear(width, width), nn.SiLU(), nn.Linear(width, N_LOCAL_LEVELS * n_levels)
        )
        nn.init.zeros_(self.broadcast.weight)
        nn.init.zeros_(self.correction.weight)

    def forward(self, graph: Graph, n_molecules: int) -> Output:
        scalars, vectors, edges, units = self.embedding(graph)
        for k, layer in enumerate(self.layers):
            if k == 2 * len(self.layers) // 3:
                # Each atom learns how far the conjugation reaches and what the frontier orbitals are like.
                context = self.broadcast(self.context(scalars, graph.molecule, n_molecules))
                scalars = scalars + context.index_select(0, graph.molecule)
            scalars, vectors = layer(scalars, vectors, edges, units, graph.receiver, graph.sender)
        summary = self.pool(scalars, graph.molecule, n_molecules)
        corrections = _CORRECTION * self.correction(summary).unflatten(1, (-1, 2))
        shared = (1 + _SLOW * self.gain) * self.shared(summary)[:, None]
        energies = self.offset + _SLOW * self.shift + shared + corrections
        log_errors = self.error(summary.detach()) + _LOG_ERROR
        return Output(energies, corrections, log_errors, summary, scalars, edges, graph)

    def run(self, numbers: np.ndarray, positions: np.ndarray, n_atoms: np.ndarray) -> Output:
        return self(build_graph(numbers, positions, n_atoms).to(self.offset.device), len(n_atoms))


class Embedding(nn.Module):
    """An element is its group plus its period plus a remainder, so a rare one borrows from its neighbours."""

    kinds: Tensor
    radial: Tensor
    stretch: Tensor

    def __init__(self, width: int, vectors: int) -> None:
        super().__init__()
        numbers = np.arange(_N_ELEMENTS)
        period = np.searchsorted(_NOBLE_GASES, numbers)
        group = np.minimum(_NOBLE_GASES[period] - numbers, _N_GROUPS - 1)
        kinds = torch.tensor(
            np.hstack([np.eye(_N_ELEMENTS), np.eye(_N_PERIODS)[period], np.eye(_N_GROUPS)[group]]),
            dtype=torch.float32,
        )
        self.register_buffer("kinds", kinds, persistent=False)
        self.register_buffer("radial", torch.linspace(_SHORTEST, CUTOFF, _N_RADIAL), persistent=False)
        self.register_buffer("stretch", torch.linspace(*_STRETCH_RANGE, _N_STRETCH), persistent=False)
        self.table = nn.Parameter(0.3 * torch.randn(kinds.shape[1], width))
        self.atom = nn.Sequential(nn.Linear(N_ATOM_FEATURES, width), nn.SiLU(), nn.Linear(width, width))
        self.directions = nn.Linear(N_SHELLS, vectors, bias=False)
        self.ends = nn.Linear(width, 2 * _EDGE_HIDDEN, bias=False)
        self.edge_in = nn.Linear(_N_RADIAL + _N_STRETCH + N_ANGULAR_FEATURES, _EDGE_HIDDEN)
        self.edge_out = nn.Linear(_EDGE_HIDDEN, _EDGE_WIDTH)
        self.edge_radial = nn.Linear(_N_RADIAL, _EDGE_WIDTH, bias=False)

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        scalars = (self.kinds @ self.table).index_select(0, graph.numbers) + self.atom(graph.features)
        length, stretch, units, angular = graph.edges.split([1, 1, 3, N_ANGULAR_FEATURES], dim=1)
        radial = _bells((length - self.radial) / _RADIAL_WIDTH)
        bond = _bells((stretch - self.stretch) / _STRETCH_WIDTH)
        near, far = self.ends(scalars).chunk(2, dim=1)
        hidden = self.edge_in(torch.cat([2 * radial, 2 * bond, angular], dim=1))
        hidden = hidden + near.index_select(0, graph.receiver) + far.index_select(0, graph.sender)
        envelope = (1 - (length / CUTOFF) ** 6) ** 2 * (_TYPICAL_BOND / length)
        edges = (self.edge_out(silu(hidden)) + self.edge_radial(radial)) * envelope
        return scalars, self.directions(graph.directions), edges, units.contiguous()


class Interaction(nn.Module):
    """One round of messages. Vectors enter the scalars through their dot products only."""

    def __init__(self, width: int, vectors: int) -> None:
        super().__init__()
        self.send = nn.Linear(width, width + vectors)
        self.filter = nn.Linear(_EDGE_WIDTH, width + 3 * vectors, bias=False)
        self.mix = nn.Linear(vectors, 3 * vectors, bias=False)
        self.expand = nn.Linear(2 * width + 2 * vectors, 2 * width)
        self.contract = nn.Linear(width, width + vectors)

    def forward(
        self, scalars: Tensor, vectors: Tensor, edges: Tensor, units: Tensor, receiver: Tensor, sender: Tensor
    ) -> tuple[Tensor, Tensor]:
        width, n_vectors = scalars.shape[1], vectors.shape[2]
        normed = layer_norm(scalars, (width,))
        heard, arrows = pass_messages(self.filter(edges), self.send(normed), vectors, units, receiver, sender)
        vectors = vectors + arrows
        vectors = vectors * torch.rsqrt(1 + vectors.square().mean((1, 2), keepdim=True))
        left, right, turn = self.mix(vectors).chunk(3, dim=2)
        heard = torch.cat([heard, (left * right).sum(1)], dim=1)
        heard = heard * torch.rsqrt(1 + 0.25 * heard.square().mean(1, keepdim=True))
        gate, value = self.expand(torch.cat([normed, heard], dim=1)).chunk(2, dim=1)
        change, amount = self.contract(silu(gate) * value).split([width, n_vectors], dim=1)
        return scalars + change, vectors + torch.tanh(amount)[:, None] * turn


class Pool(nn.Module):
    """Weighted means over atoms, which side chains do not dilute, and sizes that level off in long chains."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.atom = nn.Linear(width, width + 2 * _POOL_HEADS)
        self.hidden = nn.Linear(width + _POOL_HEADS, 2 * width)
        self.out = nn.Linear(2 * width, width)

    def forward(self, scalars: Tensor, molecule: Tensor, n_molecules: int) -> Tensor:
        width = scalars.shape[1]
        values, logits, sizes = self.atom(layer_norm(scalars, (width,))).split([width, *[_POOL_HEADS] * 2], 1)
        weights = torch.exp(_LARGEST_LOGIT * torch.tanh(logits / _LARGEST_LOGIT))
        weighted = (values.unflatten(1, (_POOL_HEADS, -1)) * weights[:, :, None]).flatten(1)
        parts = torch.cat([weighted, weights, softplus(sizes)], dim=1)
        totals = parts.new_zeros(n_molecules, parts.shape[1]).index_add(0, molecule, parts)
        weighted, weights, sizes = totals.split([width, _POOL_HEADS, _POOL_HEADS], dim=1)
        means = (weighted.unflatten(1, (_POOL_HEADS, -1)) / weights[:, :, None].clamp_min(1e-6)).flatten(1)
        return means + self.out(silu(self.hidden(torch.cat([means, 16 / (4 + sizes)], dim=1))))


def _bells(x: Tensor) -> Tensor:
    # The floor keeps subnormal numbers, which are slow, out of the matrix products.
    return torch.exp(-x.square().clamp_max(30))
