"""What the coupling model knows of a species before it sees a geometry."""

from dataclasses import dataclass

import numpy as np
from ase.data import covalent_radii
from scipy.sparse.csgraph import shortest_path

from ase_orbml.models.coupling.elements import VALENCE_ELECTRONS, element_rows
from ase_orbml.models.coupling.hueckel import PiSystem, solve_hueckel
from ase_orbml.structure.bonding.rings import Rings
from ase_orbml.structure.topology import Species

CARRIERS = ("hole", "electron")
N_ATOM_FEATURES = 20
N_EDGE_FEATURES = 8
N_KERNELS = 4
# Edges join heavy atoms up to this many bonds apart. Those with a hydrogen reach one bond less.
MOST_STEPS = 3

# For ends one, two and three bonds apart, an edge's typical length is a share of their covalent radii plus a
# stretch in Å. For carbon that is 1.52, 2.45 and 2.82 Å: the last two are benzene's meta and para distances.
_RADIUS_SHARES = np.array([1, 0.87, 0.87])
_STRETCHES = np.array([0, 1.13, 1.5])
# Brings Hückel's charges, shares and bond orders, mostly a few tenths, to the size of the other features.
_HUECKEL_SCALE = 3
_RING_SIZES = (3, 4, 5, 6, 7)


@dataclass(frozen=True, eq=False)
class Graph:
    """A species as the network reads it.

    elements: (n,) indices into ELEMENTS.
    edges: (e, 2) directed pairs up to MOST_STEPS bonds apart, bonds first. reverse: (e,) the opposite edge.
    steps: (e,) bonds between the ends. lengths: (e,) a typical distance between them.
    atom_features: (n, N_ATOM_FEATURES). edge_features: (e, N_EDGE_FEATURES).
    kernels: (N_KERNELS, n, n) matrices that carry messages between atoms.
    frontier_weights: (2, n) each atom's share of the Hückel HOMO and LUMO.
    distances: (n, n) in bonds. n_conjugated: the atoms of the pi system.
    hinges: (n,) whether an atom joins two parts of it by a bond in no ring.
    multiplicities: (2,) of the Hückel HOMO and LUMO where a three- or fivefold axis causes them, else 1.
    """

    elements: np.ndarray
    edges: np.ndarray
    reverse: np.ndarray
    steps: np.ndarray
    lengths: np.ndarray
    atom_features: np.ndarray
    edge_features: np.ndarray
    kernels: np.ndarray
    frontier_weights: np.ndarray
    distances: np.ndarray
    n_conjugated: int
    hinges: np.ndarray
    multiplicities: np.ndarray

    @property
    def n_heavy(self) -> int:
        return int(np.count_nonzero(self.elements))

    @property
    def n_basis(self) -> int:
        """s and p on each heavy atom, then s on each hydrogen."""
        return len(self.elements) + 3 * self.n_heavy

    @property
    def n_occupied(self) -> int:
        return int(VALENCE_ELECTRONS[self.elements].sum()) // 2


def make_graph(species: Species) -> Graph:
    numbers = species.numbers
    bonded = np.zeros((len(numbers), len(numbers)), np.float32)
    bonded[tuple(species.bonds.T)] = 1
    bonded += bonded.T
    distances = shortest_path(bonded, method="D", unweighted=True).astype(np.int64)
    rings = _ring_sizes(species, bonded)
    pi = solve_hueckel(numbers, bonded)

    edges = _edges(numbers, distances)
    own, far = edges.T
    steps = distances[own, far]
    edge_between = np.zeros(bonded.shape, np.int64)
    edge_between[own, far] = np.arange(len(edges))
    radii = covalent_radii[numbers]
    is_inner = pi.conjugated & (bonded.sum(1) > 1)
    return Graph(
        elements=element_rows(numbers),
        edges=edges,
        reverse=edge_between[far, own],
        steps=steps,
        lengths=(radii[own] + radii[far]) * _RADIUS_SHARES[steps - 1] + _STRETCHES[steps - 1],
        atom_features=_atom_features(numbers, bonded, rings, pi),
        edge_features=_edge_features(edges, steps, bonded, rings, pi),
        kernels=_kernels(bonded, distances, pi),
        frontier_weights=pi.weights,
        distances=distances,
        n_conjugated=int(pi.conjugated.sum()),
        hinges=is_inner & (bonded * (rings == 0) @ is_inner > 0),
        multiplicities=pi.multiplicities if _has_high_axis(species, pi) else np.ones(2, np.int64),
    )


def _edges(numbers: np.ndarray, distances: np.ndarray) -> np.ndarray:
    both_heavy = np.outer(numbers > 1, numbers > 1)
    reach = np.where(both_heavy, MOST_STEPS, MOST_STEPS - 1)
    edges = np.argwhere((distances > 0) & (distances <= reach))
    return np.ascontiguousarray(edges[np.argsort(distances[tuple(edges.T)], kind="stable")])


def _atom_features(numbers: np.ndarray, bonded: np.ndarray, rings: np.ndarray, pi: PiSystem) -> np.ndarray:
    # Both are about zero for a molecule of a common size.
    conjugated_size = pi.conjugated.sum() ** 0.5 / 4 - 1
    inverse_radius = len(numbers) ** (-1 / 3) * 3 - 1
    features = {
        "one to four neighbours": bonded.sum(1)[:, None] == np.arange(1, 5),
        "one to three hydrogens": (bonded @ (numbers == 1))[:, None] == np.arange(1, 4),
        "in a ring of each size": np.stack([(rings == size).any(1) for size in _RING_SIZES], 1),
        "conjugated": pi.conjugated,
        "excess electrons": _HUECKEL_SCALE * pi.excess,
        "share of the HOMO and LUMO": _HUECKEL_SCALE * pi.weights.T,
        "of the whole molecule": np.tile([*pi.levels, conjugated_size, inverse_radius], (len(numbers), 1)),
    }
    return np.column_stack(list(features.values())).astype(np.float32)


def _edge_features(
    edges: np.ndarray, steps: np.ndarray, bonded: np.ndarray, rings: np.ndarray, pi: PiSystem
) -> np.ndarray:
    own, far = edges.T
    two_step_paths = bonded @ bonded
    three_step_paths = two_step_paths @ bonded
    closes_ring = np.stack([rings > 0, two_step_paths > 1, three_step_paths > 1])
    in_five_ring = rings == 5
    features = {
        "bonds between the ends": steps[:, None] == np.arange(1, MOST_STEPS + 1),
        "in or across a ring": closes_ring[steps - 1, own, far],
        "along five-membered rings": (in_five_ring @ in_five_ring | in_five_ring)[own, far],
        "both conjugated": pi.conjugated[own] & pi.conjugated[far],
        "bond order": _HUECKEL_SCALE * pi.orders[own, far],
        "its square": _HUECKEL_SCALE * pi.orders[own, far] ** 2,
    }
    return np.column_stack(list(features.values())).astype(np.float32)


def _kernels(bonded: np.ndarray, distances: np.ndarray, pi: PiSystem) -> np.ndarray:
    """The factors keep each row's sum near one."""
    unbonded = distances > 1
    kernels = {
        "along bonds": bonded / 2,
        "along pi bonds": bonded * pi.orders,
        "through conjugation": 2 * pi.orders**2 * unbonded,
        "fading with distance": unbonded / (1 + distances) ** 1.5,
    }
    return np.stack(list(kernels.values())).astype(np.float32)


def _has_high_axis(species: Species, pi: PiSystem) -> bool:
    """Whether equivalent conjugated atoms all come in threes, or all in fives, as around such an axis."""
    equivalents = np.bincount(species.classes)[species.classes][pi.conjugated]
    off_axis = equivalents[equivalents > 1]
    return len(off_axis) > 0 and any(not (off_axis % fold).any() for fold in (3, 5))


def _ring_sizes(species: Species, bonded: np.ndarray) -> np.ndarray:
    """(n, n) the size of the smallest ring through each bond, or 0."""
    rings = np.zeros(bonded.shape, np.int64)
    rings[tuple(species.bonds.T)] = Rings(species.bonds).sizes()
    return rings + rings.T
