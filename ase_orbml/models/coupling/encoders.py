"""Message passing on the bond graph: a feature vector for each atom, then for each edge."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from ase_orbml.models.coupling.batch import GraphBatch
from ase_orbml.models.coupling.elements import ELEMENTS
from ase_orbml.models.coupling.graph import N_ATOM_FEATURES, N_EDGE_FEATURES, N_KERNELS

# The product of two atoms' features has heavier tails than their sum, and so counts for less.
PRODUCT_SCALE = 0.5


def empty_weights(*shape: int) -> nn.Parameter:
    """Zeros, to be filled from a file or by training. A matrix is (inputs, outputs)."""
    return nn.Parameter(torch.zeros(shape, dtype=torch.float32))


class MessageLayer(nn.Module):
    """A residual update of each atom, from itself and from what each of the graph's kernels brings it.

    Args:
        width: features per atom.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gather = empty_weights((N_KERNELS + 1) * width, width)
        self.bias = empty_weights(width)
        self.update = empty_weights(width, width)

    def forward(self, atoms: Tensor, kernels: Tensor) -> Tensor:
        """(molecules, n, width) to the same. kernels: (molecules, N_KERNELS, n, n)."""
        own = layer_norm(atoms, atoms.shape[-1:])
        messages = (kernels.flatten(1, 2) @ own).unflatten(1, (N_KERNELS, -1)).unbind(1)
        hidden = silu(torch.cat([own, *messages], 2) @ self.gather + self.bias)
        return atoms + hidden @ self.update


class AtomEncoder(nn.Module):
    """Describes each atom in its molecule.

    Args:
        width: features per atom.
        layers: rounds of messages.
    """

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.by_element = empty_weights(len(ELEMENTS), width)
        self.from_graph = empty_weights(N_ATOM_FEATURES, width)
        self.layers = nn.ModuleList(MessageLayer(width) for _ in range(layers))

    def forward(self, batch: GraphBatch) -> Tensor:
        """(molecules, n, width)"""
        atoms = self.by_element[batch.elements] + batch.atom_features @ self.from_graph
        for layer in self.layers:
            atoms = layer(atoms, batch.kernels)
        return layer_norm(atoms, atoms.shape[-1:])


class EdgeEncoder(nn.Module):
    """Describes each directed edge, from its two atoms and the path between them.

    Args:
        width: features per atom and per edge.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_atoms = empty_weights(width, 3 * width)
        self.from_graph = empty_weights(N_EDGE_FEATURES, width)
        self.update = empty_weights(width, width)

    def forward(self, atoms: Tensor, batch: GraphBatch, count: int | None = None) -> Tensor:
        """(molecules, n, width) to (e, width), or to the first `count` edges' features."""
        own, far = batch.layout.edges[:count].T
        as_own, as_far, as_factor = (atoms.flatten(0, 1) @ part for part in self.from_atoms.chunk(3, 1))
        ends = as_own.index_select(0, own) + as_far.index_select(0, far)
        linear = ends.addmm(batch.edge_features[:count], self.from_graph)
        factors = (PRODUCT_SCALE * as_factor).index_select(0, own), as_factor.index_select(0, far)
        edges = silu(linear + factors[0] * factors[1])
        return edges + silu(edges @ self.update)
