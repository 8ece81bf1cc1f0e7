"""Pack the network's answer for one species, with the graph facts that the kernels need beside it."""

import numpy as np
from ase.data import atomic_masses
from torch import Tensor

from ase_orbml.kernels.reference import Parameters
from ase_orbml.kernels.system import Template
from ase_orbml.models.coupling.graph import Graph
from ase_orbml.structure.bonding.bonds import LONG_BOND
from ase_orbml.structure.changes import bond_limits
from ase_orbml.structure.topology import Species

# An atom's four components in a signature: s, then p along its frame's first bond, across it, and normal.
S, ALONG, ACROSS, NORMAL = range(4)
# Below this share of the Hückel orbital, an atom lies on a node.
NODE = 1e-3
LONE_PAIR_ELEMENTS = (7, 8, 15, 16, 34)


def make_template(species: Species, graph: Graph, parameters: Parameters, carrier: int) -> Template:
    """`parameters` are those of this species alone, for `carrier`: 0 for holes or 1 for electrons."""
    masses = atomic_masses[species.numbers]
    watched, limits = _watched_pairs(species, graph)
    return Template(
        elements=graph.elements,
        n_heavy=graph.n_heavy,
        parents=species.parents.astype(np.int64),
        masses=masses / masses.sum(),
        edges=graph.edges,
        edge_classes=_edge_classes(species, graph),
        lengths=graph.lengths,
        onsite=_single(parameters.onsite[0]),
        charges=_single(parameters.charges[0]),
        hopping=_single(parameters.hopping),
        gains=_single(parameters.gains[0]),
        mixing=_single(parameters.mixing),
        shift=float(parameters.shifts[0]),
        frontier=graph.n_occupied - 1 + carrier,
        direction=2 * carrier - 1,
        multiplicity=int(graph.multiplicities[carrier]),
        frames=_frames(species, graph),
        anchors=_anchors(species, graph.frontier_weights[carrier]),
        watched=watched,
        limits=limits,
    )


def _single(term: Tensor) -> np.ndarray:
    return np.ascontiguousarray(term.numpy(), np.float32)


def _edge_classes(species: Species, graph: Graph) -> np.ndarray:
    """Edges are equivalent if their ends are, and the network sees the same features on them."""
    descriptions = np.column_stack([np.sort(species.classes[graph.edges], 1), graph.edge_features.round(3)])
    return np.unique(descriptions, axis=0, return_inverse=True)[1].ravel()


def _frames(species: Species, graph: Graph) -> np.ndarray:
    """Each atom takes its axes from the nearest atom whose bonds make an angle."""
    numbers = species.numbers
    bonded = graph.distances == 1
    degree = bonded.sum(1)
    # Two-bonded carbon is straight, and so is the nitrogen inside an azide, a diazo group or an isonitrile.
    straight = (numbers == 6) | ((numbers == 7) & (bonded @ ((degree == 1) & np.isin(numbers, (6, 7)))))
    bent = np.flatnonzero((degree > 2) | ((degree == 2) & ~straight))
    if not len(bent):
        return np.tile(np.array([0, bonded[0].argmax(), -1], np.int64), (len(numbers), 1))
    centres = bent[graph.distances[:, bent].argmin(1)]
    first_neighbours = np.argsort(~bonded[centres], axis=1, kind="stable")[:, :2]
    return np.column_stack([centres, first_neighbours])


def _anchors(species: Species, weights: np.ndarray) -> np.ndarray:
    """Normal components where the Hückel orbital is largest, then those of lone pairs and sigma bonds.

    The order comes from the graph alone, so thermal motion cannot change it.
    """
    # Rounding leaves equivalent atoms in their canonical order.
    by_weight = np.argsort(-weights.round(4), kind="stable")
    pi = 4 * by_weight[weights[by_weight] > NODE] + NORMAL
    rank = np.select([np.isin(species.numbers, LONE_PAIR_ELEMENTS), species.numbers > 1], [0, 1], 2)
    lone_pairs_first = np.argsort(rank, kind="stable")
    rest = (4 * lone_pairs_first[:, None] + [ALONG, ACROSS, NORMAL, S]).ravel()
    return np.concatenate([pi, rest[~np.isin(rest, pi)]])


def _watched_pairs(species: Species, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Bonds must hold, and no two heavy atoms may form a new one."""
    apart = np.argwhere(np.triu(graph.distances[: graph.n_heavy, : graph.n_heavy] > 1))
    unbonded = np.column_stack([LONG_BOND[tuple(species.numbers[apart].T)], np.full(len(apart), np.inf)])
    limits = np.concatenate([np.column_stack(bond_limits(species)), unbonded])
    return np.ascontiguousarray(np.concatenate([species.bonds, apart]), np.int64), limits**2
