"""Force-field terms from a frame's bond graph alone, in Å, radians and kcal/mol.

Bond lengths are those of the relaxed molecule, since levels and couplings follow them. The rest are rules in
the manner of OPLS-AA, by element and hybridisation. Bonds and angles have the energy k (x - x0)².
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from ase.data import covalent_radii

from ase_orbml.environment.charges import derived_charges
from ase_orbml.models.conjugation.graph import VALENCE_ELECTRONS
from ase_orbml.models.conjugation.lengths import relaxed_lengths
from ase_orbml.structure.bonding.orders import bond_orders
from ase_orbml.structure.bonding.rings import Rings
from ase_orbml.structure.checks import check_elements
from ase_orbml.structure.periodic import Pairs, connect

# Lennard-Jones sigma and epsilon: OPLS-AA's, and UFF's for B, Ge and Se.
LENNARD_JONES = {
    1: (2.5, 0.03), 5: (3.64, 0.095), 6: (3.5, 0.066), 7: (3.25, 0.17), 8: (2.96, 0.19), 9: (2.9, 0.06),
    14: (4.0, 0.1), 15: (3.74, 0.2), 16: (3.55, 0.3), 17: (3.4, 0.3), 32: (3.81, 0.3), 34: (3.75, 0.35),
    35: (3.47, 0.47),
}  # fmt: skip
UNSATURATED_CARBON, ITS_HYDROGEN, POLAR_HYDROGEN = (3.55, 0.07), (2.42, 0.03), (1.2, 0.02)

# A single C-C bond's stiffness and length. Shorter bonds are stiffer, and those of larger atoms softer.
SINGLE_BOND, CARBON_CARBON = 290.0, 1.52
SHORTENING_POWER, SIZE_POWER = 5.5, 1.5
HYDROGEN_BOND, CARBON_HYDROGEN = 355.0, 1.09
BEND, BEND_WITH_HYDROGEN, STRAIGHT_BEND = 63.0, 35.0, 25.0
# Degrees, by (element, neighbours), where no ring decides. Other atoms are trigonal or tetrahedral.
OPEN_ANGLES = {(7, 2): 116, (8, 2): 113, (15, 2): 101, (15, 3): 100, (16, 2): 101, (16, 3): 103, (34, 2): 98}
TETRAHEDRAL = 109.5
# Degrees in a five-membered ring. Its other atoms share what is left of 540.
RING_ANGLES = {14: 92, 15: 91, 16: 91.5, 32: 89, 34: 87.5}

# The whole barrier of a bond to twisting, which its torsions share.
RING_BARRIER, DOUBLE_BARRIER, AMIDE_BARRIER, CONJUGATED_BARRIER, STAGGERING_BARRIER = (
    29.0,
    50.0,
    18.0,
    7.0,
    2.7,
)
# Keeps alkyl chains stretched.
GAUCHE = 1.1
OUT_OF_PLANE, CARBONYL_OUT_OF_PLANE = 2.2, 21.0


@dataclass(frozen=True)
class Terms:
    """A torsion has the energy barrier (1 + cos(periodicity φ - phase)) / 2.

    atoms: rows of charge, sigma and epsilon. bonds: (i, j, length, k). angles: (i, centre, j, angle, k).
    torsions: (i, j, k, l, periodicity, phase, barrier).
    rigid_ends: atoms three bonds apart across a bond that cannot turn. Their repulsion would only stretch it.
    """

    atoms: np.ndarray
    bonds: list[tuple]
    angles: list[tuple]
    torsions: list[tuple]
    rigid_ends: set[tuple[int, int]]


def make_terms(numbers: np.ndarray, bonds: Pairs) -> Terms:
    check_elements(numbers, LENNARD_JONES, "the frame")
    graph = _Graph(numbers, bonds)
    torsions, rigid_ends = _torsions(graph)
    atoms = np.column_stack(
        [derived_charges(numbers, bonds), [_lennard_jones(graph, a) for a in graph.atoms]]
    )
    return Terms(atoms, _stretches(numbers, bonds), _angles(graph), torsions + _impropers(graph), rigid_ends)


class _Graph:
    def __init__(self, numbers: np.ndarray, bonds: Pairs) -> None:
        self.numbers: list[int] = numbers.tolist()
        self.atoms = range(len(numbers))
        orders = bond_orders(numbers, bonds, numbers > 0).tolist()
        cyclic = Rings(bonds.ends, bonds.vectors).cyclic().tolist()
        self.bonds = list(zip(bonds.i.tolist(), bonds.j.tolist(), orders, cyclic))
        self.around: list[list[int]] = [[] for _ in self.atoms]
        self.extra = [0] * len(numbers)
        for i, j, order, _ in self.bonds:
            for own, other in ((i, j), (j, i)):
                self.around[own].append(other)
                self.extra[own] += order - 1
        self.straight = [len(own) == 2 and self._is_straight(atom) for atom, own in enumerate(self.around)]
        self.flat = [self._is_flat(atom) for atom in self.atoms]

    def _is_straight(self, atom: int) -> bool:
        ends = [len(self.around[other]) == 1 and self.numbers[other] in (6, 7) for other in self.around[atom]]
        return self.numbers[atom] == 6 or (self.numbers[atom] == 7 and any(ends))

    def _is_flat(self, atom: int) -> bool:
        """Whether it has a p orbital that conjugates."""
        number, count = self.numbers[atom], len(self.around[atom])
        if not 1 < count < 4 or self.straight[atom] or (count == 3 and number > 10):
            return False
        return VALENCE_ELECTRONS[number] < 5 or any(self.extra[own] for own in (atom, *self.around[atom]))

    def ring_through(self, left: int, centre: int, right: int) -> tuple[int, ...]:
        """The smallest ring, of up to six atoms, that holds this angle; or none."""
        paths: list[tuple[int, ...]] = [(centre, left)]
        for path in paths:
            if path[-1] == right:
                return path
            if len(path) < 6:
                paths += [(*path, other) for other in self.around[path[-1]] if other not in path]
        return ()


def _lennard_jones(graph: _Graph, atom: int) -> tuple[float, float]:
    number = graph.numbers[atom]
    holder = graph.around[atom][0] if number == 1 else atom
    if graph.numbers[holder] == 6 and len(graph.around[holder]) < 4:
        return ITS_HYDROGEN if number == 1 else UNSATURATED_CARBON
    return POLAR_HYDROGEN if number == 1 and graph.numbers[holder] in (7, 8) else LENNARD_JONES[number]


def _stretches(numbers: np.ndarray, bonds: Pairs) -> list[tuple]:
    molecule = connect(np.zeros((len(numbers), 3)), bonds)[0]
    ends = np.column_stack([bonds.i, bonds.j])
    rows = defaultdict(list)
    for bond, own in enumerate(molecule[bonds.i].tolist()):
        rows[own].append(bond)
    lengths = np.zeros(len(bonds))
    for own in rows.values():
        atoms, local = np.unique(ends[own], return_inverse=True)
        lengths[own] = relaxed_lengths(numbers[atoms], local.reshape(-1, 2))
    single = covalent_radii[numbers[ends]].sum(1)
    heavy = SINGLE_BOND * (single / lengths) ** SHORTENING_POWER * (CARBON_CARBON / single) ** SIZE_POWER
    light = HYDROGEN_BOND * (CARBON_HYDROGEN / lengths) ** 2
    stiffness = np.where((numbers[ends] == 1).any(1), light, heavy)
    return list(zip(bonds.i.tolist(), bonds.j.tolist(), lengths.tolist(), stiffness.tolist()))


def _angles(graph: _Graph) -> list[tuple]:
    angles = []
    for centre, around in enumerate(graph.around):
        corners = list(combinations(around, 2))
        heavy = [min(graph.numbers[left], graph.numbers[right]) > 1 for left, right in corners]
        rings = [graph.ring_through(a, centre, b) if both else () for (a, b), both in zip(corners, heavy)]
        in_ring = [_ring_angle(graph, ring) if ring else None for ring in rings]
        opened = _open_angle(graph, centre, [angle for angle in in_ring if angle is not None])
        for (left, right), both, angle in zip(corners, heavy, in_ring):
            stiffness = STRAIGHT_BEND if graph.straight[centre] else BEND if both else BEND_WITH_HYDROGEN
            angles.append((left, centre, right, np.radians(angle or opened), stiffness))
    return angles


def _ring_angle(graph: _Graph, ring: tuple[int, ...]) -> float:
    """At the ring's first atom."""
    if len(ring) < 5:
        return 180 - 360 / len(ring)
    if len(ring) == 6:
        return _open_angle(graph, ring[0], [])
    fixed = [RING_ANGLES[graph.numbers[atom]] for atom in ring if graph.numbers[atom] in RING_ANGLES]
    shared = (540 - sum(fixed)) / max(5 - len(fixed), 1)
    return RING_ANGLES.get(graph.numbers[ring[0]], shared if graph.flat[ring[0]] else min(shared, 104))


def _open_angle(graph: _Graph, centre: int, in_rings: list[float]) -> float:
    count = len(graph.around[centre])
    if graph.straight[centre]:
        return 180
    if count == 3 and graph.flat[centre]:
        return (360 - sum(in_rings)) / max(3 - len(in_rings), 1)
    return OPEN_ANGLES.get((graph.numbers[centre], count), TETRAHEDRAL)


def _torsions(graph: _Graph) -> tuple[list[tuple], set[tuple[int, int]]]:
    torsions = []
    rigid_ends = set()
    for j, k, order, cyclic in graph.bonds:
        ends = [(a, b) for a, b in product(graph.around[j], graph.around[k]) if len({a, j, k, b}) == 4]
        if graph.straight[j] or graph.straight[k] or not ends:
            continue
        if graph.flat[j] and graph.flat[k]:
            barrier = (
                RING_BARRIER if cyclic else DOUBLE_BARRIER if order > 1 else _single_barrier(graph, j, k)
            )
            torsions += [(a, j, k, b, 2, np.pi, barrier / len(ends)) for a, b in ends]
            rigid_ends |= {(min(pair), max(pair)) for pair in ends if cyclic}
        elif not (graph.flat[j] or graph.flat[k]):
            torsions += [(a, j, k, b, 3, 0.0, STAGGERING_BARRIER / len(ends)) for a, b in ends]
            chain = [(a, b) for a, b in ends if all(graph.numbers[own] == 6 for own in (a, j, k, b))]
            torsions += [(a, j, k, b, 1, 0.0, GAUCHE) for a, b in chain if not cyclic]
    return torsions, rigid_ends


def _single_barrier(graph: _Graph, j: int, k: int) -> float:
    is_amide = any(graph.numbers[a] == 7 and _is_carbonyl(graph, b) for a, b in ((j, k), (k, j)))
    if is_amide:
        return AMIDE_BARRIER
    # An imide's carbonyls take its lone pair, and leave none to flatten an aryl group.
    return 0.0 if _is_imide(graph, j) or _is_imide(graph, k) else CONJUGATED_BARRIER


def _is_imide(graph: _Graph, atom: int) -> bool:
    return graph.numbers[atom] == 7 and sum(_is_carbonyl(graph, other) for other in graph.around[atom]) > 1


def _is_carbonyl(graph: _Graph, atom: int) -> bool:
    return any(graph.numbers[other] == 8 and len(graph.around[other]) == 1 for other in graph.around[atom])


def _impropers(graph: _Graph) -> list[tuple]:
    """All three orders of an atom's neighbours share its barrier, so their numbering does not matter."""
    torsions = []
    for centre, around in enumerate(graph.around):
        if len(around) == 3 and graph.flat[centre]:
            barrier = CARBONYL_OUT_OF_PLANE if _is_carbonyl(graph, centre) else OUT_OF_PLANE
            turns = (around[turn:] + around[:turn] for turn in range(3))
            torsions += [(a, hinge, centre, b, 2, np.pi, barrier / 3) for a, hinge, b in turns]
    return torsions
