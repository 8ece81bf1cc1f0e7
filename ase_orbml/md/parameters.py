"""Force-field terms from a frame's bond graph, in Å, radians and kcal/mol.

Bond lengths are those of the relaxed molecule, since levels and couplings follow them. The rest are rules in
the manner of OPLS-AA, by element and hybridisation. Bonds and angles have the energy k (x - x0)².
"""

from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
from ase.data import covalent_radii

from ase_orbml.environment.charges import derived_charges
from ase_orbml.md.chemistry import Chemistry
from ase_orbml.md.linkages import Quartet, linkage_terms
from ase_orbml.models.conjugation.lengths import relaxed_lengths
from ase_orbml.structure.checks import check_elements
from ase_orbml.structure.periodic import Pairs, connect, split_bonds

# Lennard-Jones sigma and epsilon: OPLS-AA's, and UFF's for B, Ge and Se. OpenMM takes the arithmetic mean of
# two sigmas, so hydrogen's are smaller, and give with carbon's the geometric mean that OPLS-AA takes.
LENNARD_JONES = {
    1: (2.42, 0.03), 5: (3.64, 0.095), 6: (3.5, 0.066), 7: (3.25, 0.17), 8: (2.96, 0.19), 9: (2.9, 0.06),
    14: (4.0, 0.1), 15: (3.74, 0.2), 16: (3.55, 0.3), 17: (3.4, 0.3), 32: (3.81, 0.3), 34: (3.75, 0.35),
    35: (3.47, 0.47),
}  # fmt: skip
UNSATURATED_CARBON, ITS_HYDROGEN, POLAR_HYDROGEN = (3.55, 0.07), (2.31, 0.03), (1.2, 0.02)

# A single C-C bond's stiffness and length. Shorter bonds are stiffer, and those of larger atoms softer.
SINGLE_BOND, CARBON_CARBON = 290.0, 1.52
SHORTENING_POWER, SIZE_POWER = 5.5, 1.5
HYDROGEN_BOND, CARBON_HYDROGEN = 355.0, 1.09
BEND, BEND_WITH_HYDROGEN, STRAIGHT_BEND = 63.0, 35.0, 25.0
# Degrees, by (element, neighbours), where no ring decides. Other atoms are trigonal or tetrahedral.
OPEN_ANGLES = {(7, 2): 116, (8, 2): 113, (15, 2): 101, (15, 3): 100, (16, 2): 101, (16, 3): 103, (34, 2): 98}
TETRAHEDRAL, PYRAMIDAL = 109.5, 118.5
# Degrees between the double bond of a phosphine oxide and its other bonds.
OXIDE = 116
# Degrees in a five-membered ring. Its other atoms share what is left of 540.
RING_ANGLES = {14: 92, 15: 91, 16: 91.5, 32: 89, 34: 87.5}
# Degrees at a conjugated carbon in a ring of seven or eight, where its neighbours repel each other.
WIDE_RING_ANGLES = {7: 122, 8: 125.5}
# As shares of a single bond: the double and single bonds of a ring that alternates; and an aromatic limit.
DOUBLE_SHARE, SINGLE_SHARE, AROMATIC_SHARE = 0.885, 0.965, 0.935

# The whole barrier of a bond to twisting, which its torsions share.
RING_BARRIER, DOUBLE_BARRIER, AMIDE_BARRIER, CONJUGATED_BARRIER = 29.0, 50.0, 18.0, 7.0
ANTIAROMATIC_BARRIER, PYRAMIDAL_BARRIER, STAGGERING_BARRIER = 2.5, 1.5, 2.7
# Keeps alkyl chains stretched.
GAUCHE = 1.1
OUT_OF_PLANE, CARBONYL_OUT_OF_PLANE = 2.2, 21.0


@dataclass(frozen=True)
class Terms:
    """A torsion has the energy barrier (1 + cos(periodicity φ - phase)) / 2.

    atoms: rows of charge, sigma and epsilon. bonds: (i, j, length, k). angles: (i, centre, j, angle, k).
    torsions: (i, j, k, l, periodicity, phase, barrier). linkages: from `linkage_terms`, in eV.
    rigid_ends: atoms three bonds apart across a bond that cannot turn. Their repulsion would only stretch it.
    alternates: whether a ring such as cyclooctatetraene's took its double bonds from the geometry.
    """

    atoms: np.ndarray
    bonds: list[tuple]
    angles: list[tuple]
    torsions: list[tuple]
    linkages: list[tuple[Quartet, np.ndarray]]
    rigid_ends: set[tuple[int, int]]
    alternates: bool


def make_terms(numbers: np.ndarray, bonds: Pairs) -> Terms:
    check_elements(numbers, LENNARD_JONES, "the frame")
    lengths = _relaxed_lengths(numbers, bonds)
    single = covalent_radii[numbers[bonds.ends]].sum(1)
    # A symmetric graph leaves open which bonds are the double ones. The geometry has chosen.
    graph = Chemistry(numbers, replace(bonds, lengths=(lengths + bonds.lengths) / 2))
    alternating = [bond for bond in graph.antiaromatic if all(graph.extra[end] for end in graph.ends[bond])]
    for bond in alternating:
        if graph.orders[bond] > 1:
            lengths[bond] = min(lengths[bond], DOUBLE_SHARE * single[bond])
        else:
            lengths[bond] = max(lengths[bond], SINGLE_SHARE * single[bond])
    torsions, rigid_ends = _torsions(graph, lengths / single)
    atoms = np.column_stack(
        [derived_charges(numbers, bonds), [_lennard_jones(graph, a) for a in graph.atoms]]
    )
    stretches = _stretches(numbers, bonds, lengths, single)
    torsions += _impropers(graph)
    linkages = linkage_terms(graph, lengths / single)
    return Terms(atoms, stretches, _angles(graph), torsions, linkages, rigid_ends, bool(alternating))


def _lennard_jones(graph: Chemistry, atom: int) -> tuple[float, float]:
    number = graph.numbers[atom]
    holder = graph.around[atom][0] if number == 1 else atom
    if graph.numbers[holder] == 6 and len(graph.around[holder]) < 4:
        return ITS_HYDROGEN if number == 1 else UNSATURATED_CARBON
    return POLAR_HYDROGEN if number == 1 and graph.numbers[holder] in (7, 8) else LENNARD_JONES[number]


def _relaxed_lengths(numbers: np.ndarray, bonds: Pairs) -> np.ndarray:
    lengths = np.zeros(len(bonds))
    for atoms, rows, own in split_bonds(connect(np.zeros((len(numbers), 3)), bonds)[0], bonds):
        lengths[rows] = relaxed_lengths(numbers[atoms], own.ends)
    return lengths


def _stretches(numbers: np.ndarray, bonds: Pairs, lengths: np.ndarray, single: np.ndarray) -> list[tuple]:
    heavy = SINGLE_BOND * (single / lengths) ** SHORTENING_POWER * (CARBON_CARBON / single) ** SIZE_POWER
    light = HYDROGEN_BOND * (CARBON_HYDROGEN / lengths) ** 2
    stiffness = np.where((numbers[bonds.ends] == 1).any(1), light, heavy)
    return list(zip(bonds.i.tolist(), bonds.j.tolist(), lengths.tolist(), stiffness.tolist()))


def _angles(graph: Chemistry) -> list[tuple]:
    angles = []
    for centre, around in enumerate(graph.around):
        corners = list(combinations(around, 2))
        heavy = [min(graph.numbers[left], graph.numbers[right]) > 1 for left, right in corners]
        rings = [graph.rings.get((left, centre, right)) for left, right in corners]
        in_ring = [_ring_angle(graph, ring) if ring else None for ring in rings]
        opened = _open_angle(graph, centre, [angle for angle in in_ring if angle is not None])
        for (left, right), both, angle in zip(corners, heavy, in_ring):
            stiffness = STRAIGHT_BEND if graph.straight[centre] else BEND if both else BEND_WITH_HYDROGEN
            oxide = graph.numbers[centre] == 15 and any(
                graph.extra[end] and len(graph.around[end]) == 1 for end in (left, right)
            )
            angles.append((left, centre, right, np.radians(angle or (OXIDE if oxide else opened)), stiffness))
    return angles


def _ring_angle(graph: Chemistry, ring: tuple[int, ...]) -> float:
    """At the ring's first atom."""
    if len(ring) < 5:
        return 180 - 360 / len(ring)
    if len(ring) > 6 and graph.numbers[ring[0]] == 6 and graph.flat[ring[0]]:
        return WIDE_RING_ANGLES[len(ring)]
    if len(ring) > 5:
        return _open_angle(graph, ring[0], [])
    fixed = [RING_ANGLES[graph.numbers[atom]] for atom in ring if graph.numbers[atom] in RING_ANGLES]
    shared = (540 - sum(fixed)) / max(5 - len(fixed), 1)
    return RING_ANGLES.get(graph.numbers[ring[0]], shared if graph.flat[ring[0]] else min(shared, 104))


def _open_angle(graph: Chemistry, centre: int, in_rings: list[float]) -> float:
    count = len(graph.around[centre])
    if graph.straight[centre]:
        return 180
    if graph.is_pyramidal(centre):
        return PYRAMIDAL
    if count == 3 and graph.flat[centre]:
        return (360 - sum(in_rings)) / max(3 - len(in_rings), 1)
    return OPEN_ANGLES.get((graph.numbers[centre], count), TETRAHEDRAL)


def _torsions(graph: Chemistry, shares: np.ndarray) -> tuple[list[tuple], set[tuple[int, int]]]:
    """`shares`: per bond, its length over a single bond's."""
    torsions = []
    rigid_ends = set()
    for bond, (j, k) in enumerate(graph.ends):
        ends = [(a, b) for a, b in product(graph.around[j], graph.around[k]) if len({a, j, k, b}) == 4]
        if graph.straight[j] or graph.straight[k] or not ends:
            continue
        cyclic = graph.cyclic[bond]
        if graph.flat[j] and graph.flat[k]:
            barrier = _conjugated_barrier(graph, bond, shares[bond])
            torsions += [(a, j, k, b, 2, np.pi, barrier / len(ends)) for a, b in ends]
            rigid_ends |= {(min(pair), max(pair)) for pair in ends if cyclic}
        elif not (graph.flat[j] or graph.flat[k]):
            torsions += [(a, j, k, b, 3, 0.0, STAGGERING_BARRIER / len(ends)) for a, b in ends]
            chain = [(a, b) for a, b in ends if all(graph.numbers[own] == 6 for own in (a, j, k, b))]
            torsions += [(a, j, k, b, 1, 0.0, GAUCHE) for a, b in chain if not cyclic]
    return torsions, rigid_ends


def _conjugated_barrier(graph: Chemistry, bond: int, share: float) -> float:
    j, k = graph.ends[bond]
    # Around a macrocycle double bonds can shift, so only its lengths tell whether it is aromatic.
    if bond in graph.rigid or (graph.macrocyclic[bond] and share < AROMATIC_SHARE):
        return RING_BARRIER
    if graph.orders[bond] > 1 and not graph.macrocyclic[bond]:
        return DOUBLE_BARRIER
    is_amide = any(graph.numbers[a] == 7 and graph.is_carbonyl(b) for a, b in ((j, k), (k, j)))
    if is_amide:
        return AMIDE_BARRIER
    if bond in graph.antiaromatic:
        return PYRAMIDAL_BARRIER if graph.is_pyramidal(j) or graph.is_pyramidal(k) else ANTIAROMATIC_BARRIER
    # An imide's carbonyls take its lone pair, and leave none to flatten an aryl group.
    return 0.0 if _is_imide(graph, j) or _is_imide(graph, k) else CONJUGATED_BARRIER


def _is_imide(graph: Chemistry, atom: int) -> bool:
    return graph.numbers[atom] == 7 and sum(graph.is_carbonyl(other) for other in graph.around[atom]) > 1


def _impropers(graph: Chemistry) -> list[tuple]:
    """All three orders of an atom's neighbours share its barrier, so their numbering does not matter."""
    torsions = []
    for centre, around in enumerate(graph.around):
        if len(around) == 3 and graph.flat[centre] and not graph.is_pyramidal(centre):
            barrier = CARBONYL_OUT_OF_PLANE if graph.is_carbonyl(centre) else OUT_OF_PLANE
            turns = (around[turn:] + around[:turn] for turn in range(3))
            torsions += [(a, hinge, centre, b, 2, np.pi, barrier / 3) for a, hinge, b in turns]
    return torsions
