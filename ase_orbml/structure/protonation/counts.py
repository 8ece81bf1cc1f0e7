"""How many hydrogens each atom of a neutral molecule lacks.

Lengths and angles are evidence for or against each double and triple bond. The set of them with the most
evidence, within every atom's valence, leaves the valences that hydrogens fill. Deciding a molecule as a whole
tells pyridine's nitrogen from pyrrole's, where no single length or angle does.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ase_orbml.structure.bonding.bonds import SINGLE_BOND, element_mask
from ase_orbml.structure.bonding.graphs import neighbour_lists
from ase_orbml.structure.bonding.rings import Rings
from ase_orbml.structure.periodic import minimum_image

_VALENCE = (
    4 * element_mask("C Si Ge") + 3 * element_mask("B N P As") + 2 * element_mask("O S Se Te")
).astype(int)
# Å, by atomic numbers: the length at which a bond is as likely double as single, and triple as double.
_DOUBLE = {(6, 6): 1.45, (6, 7): 1.39, (7, 7): 1.35, (6, 8): 1.32, (7, 8): 1.30, (6, 16): 1.74, (6, 34): 1.88}
_TRIPLE = {(6, 6): 1.27, (6, 7): 1.21, (7, 7): 1.17}
# Outside rings, and at a terminal nitrogen, a double bond is never averaged with a single one.
_OPEN_CHAIN_DOUBLE, _TERMINAL_IMINE = 1.43, 1.32
# Å for one unit of evidence. A bond to a terminal atom has no part in resonance, and is a sharper sign.
_SPREAD, _TERMINAL_SPREAD = 0.03, 0.02
# No one length or angle counts for more.
_STRONGEST = 5.0
# Degrees.
_LINEAR, _STRAINED_ALKYNE = 155, 140
# Degrees: the sum of three angles half way from tetrahedral to flat, and the most that a double bond twists.
_FLAT_SUM, _TWISTED = 346, 30
# Å under a single bond. An oxygen this close to S, P or N is an oxide, not a hydroxyl.
_OXIDE_SHORTENING = {7: 0.01, 15: 0.2, 16: 0.17, 33: 0.17, 34: 0.17}


@dataclass(frozen=True, eq=False)
class Shape:
    """What counts of one molecule's geometry.

    lengths: (b,) of the bonds, in Å.
    angles: (n,) the mean angle between each atom's bonds, in degrees; 0 for fewer than two bonds.
    twists: (b,) degrees by which the neighbours of a bond's ends miss one plane.
    """

    lengths: np.ndarray
    angles: np.ndarray
    twists: np.ndarray


def measure(positions: np.ndarray, bonds: np.ndarray, lattice: np.ndarray) -> list[np.ndarray]:
    """The fields of `Shape` for (copies, n, 3) positions, each with a leading axis of copies."""
    neighbours = neighbour_lists(positions.shape[1], bonds)
    vectors = minimum_image(positions[:, bonds[:, 1]] - positions[:, bonds[:, 0]], lattice)
    directions = {}
    for (i, j), direction in zip(bonds.tolist(), unit(vectors).transpose(1, 0, 2)):
        directions[i, j], directions[j, i] = direction, -direction

    def angle(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.degrees(np.arccos(np.clip((first * second).sum(-1), -1, 1)))

    angles = np.zeros(positions.shape[:2])
    for atom, around in enumerate(neighbours):
        if len(around) > 1:
            angles[:, atom] = np.mean(
                [angle(directions[atom, a], directions[atom, b]) for a, b in combinations(around, 2)], 0
            )
    twists = np.zeros((len(positions), len(bonds)))
    for bond, (i, j) in enumerate(bonds.tolist()):
        before, after = set(neighbours[i]) - {j}, set(neighbours[j]) - {i}
        if before and after:
            normals = [
                unit(np.cross(directions[i, j], directions[arm]))
                for arm in ((i, min(before)), (j, min(after)))
            ]
            twists[:, bond] = 90 - abs(90 - angle(*normals))
    return [np.linalg.norm(vectors, axis=-1), angles, twists]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def count_hydrogens(numbers: np.ndarray, bonds: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Per atom of one molecule: the hydrogens that it lacks, and its number of pi bonds."""
    count = len(numbers)
    neighbours = neighbour_lists(count, bonds)
    degree = np.bincount(bonds.ravel(), minlength=count)
    alkyne = bonds[(numbers[bonds] == 6).all(1) & (shape.lengths < _TRIPLE[6, 6] - _SPREAD)]
    straight = np.where(np.isin(np.arange(count), alkyne), _STRAINED_ALKYNE, _LINEAR)
    linear = (degree == 2) & (shape.angles > straight)
    free, takes_hydrogen = _free_valences(numbers, bonds, neighbours, linear, shape)
    rings = Rings(bonds).sizes()
    wish = _wish_for_pi_bond(numbers, bonds, degree, rings, shape) * ~linear + _STRONGEST * linear
    room = np.minimum(free, np.where(linear | (degree == 1), 2, 1))

    options = []
    for bond, (i, j) in enumerate(bonds.tolist()):
        pair = (int(min(numbers[i], numbers[j])), int(max(numbers[i], numbers[j])))
        if not (room[i] and room[j]):
            continue
        length = shape.lengths[bond]
        terminal = [int(numbers[atom]) for atom in (i, j) if degree[atom] == 1]
        even = _DOUBLE.get(pair, SINGLE_BOND[pair] - 0.12)
        if pair == (6, 6) and not rings[bond]:
            even = _OPEN_CHAIN_DOUBLE
        elif terminal == [7]:
            even = _TERMINAL_IMINE
        evidence = min((even - length) / (_TERMINAL_SPREAD if terminal else _SPREAD), _STRONGEST)
        if not (linear[i] or linear[j]):
            evidence -= max(shape.twists[bond] - _TWISTED, 0) / 10
        options.append((i, j, evidence + wish[i] + wish[j]))
        if min(room[i], room[j]) == 2 and pair in _TRIPLE:
            options.append((i, j, min((_TRIPLE[pair] - length) / _SPREAD, evidence) + wish[i] + wish[j]))
    pi = _best_bonds(options, room)
    # A plainly trigonal carbon that is left without a partner is a radical or an ion, and must show as one.
    pi = np.maximum(pi, (numbers == 6) & (wish > 2.5) & (room > 0))
    return (free - pi) * takes_hydrogen, pi


def _free_valences(
    numbers: np.ndarray, bonds: np.ndarray, neighbours: list[list[int]], linear: np.ndarray, shape: Shape
) -> tuple[np.ndarray, np.ndarray]:
    """Per atom: the valences that pi bonds and hydrogens share, and whether hydrogens may have them."""
    degree = np.array([len(around) for around in neighbours])
    free = np.maximum(_VALENCE[numbers] - degree, 0)
    takes_hydrogen = np.ones(len(numbers), bool)
    # Neutral groups with formal charges: a nitrogen with four bonds, and the atom that balances it.
    cation = (numbers == 7) & linear
    for (i, j), length in zip(bonds.tolist(), shape.lengths):
        for centre, end in ((i, j), (j, i)):
            shortening = SINGLE_BOND[numbers[centre], numbers[end]] - length
            if degree[end] == 1 and numbers[end] in (8, 16, 34) and degree[centre] > 2:
                # With four bonds, a nitrogen leaves no doubt. A terminal S or Se is shortened less than an O.
                certain = numbers[centre] == 7 and degree[centre] == 4
                limit = _OXIDE_SHORTENING.get(numbers[centre], np.inf) / (1 if numbers[end] == 8 else 2)
                if certain or shortening > limit:
                    free[end] = 0
                    cation[centre] |= numbers[centre] == 7
            if numbers[centre] == 7 and linear[centre] and shortening > 0.15:
                takes_hydrogen[end] &= degree[end] > 1
            cation[centre] |= numbers[centre] == 7 and numbers[end] == 5 and degree[end] == 4
    free[cation] = np.maximum(4 - degree[cation], 0)
    return free, takes_hydrogen & ~cation


def _wish_for_pi_bond(
    numbers: np.ndarray, bonds: np.ndarray, degree: np.ndarray, rings: np.ndarray, shape: Shape
) -> np.ndarray:
    """Per atom, the evidence of its own surroundings that it has a double bond."""
    ends = bonds.ravel()
    shortening = SINGLE_BOND[numbers[bonds[:, 0]], numbers[bonds[:, 1]]] - shape.lengths
    mean_shortening = np.bincount(ends, np.repeat(shortening, 2), len(numbers)) / np.maximum(degree, 1)
    ring = np.full(len(numbers), 9)
    np.minimum.at(ring, ends, np.repeat(np.where(rings > 0, rings, 9), 2))
    by_length = np.clip((mean_shortening - 0.05) / 0.025, -3, 3)
    # A small ring forces its angles.
    by_angle = np.clip((shape.angles - 117) / 4, -1.5, 1.5) * (ring > 5)
    flat = np.clip((3 * shape.angles - _FLAT_SUM) / 3, -_STRONGEST, _STRONGEST)
    carbon = np.select([degree == 2, degree == 3], [by_length + by_angle, flat], 0.0)
    # A lone pair takes more room than a hydrogen, and narrows a ring's angle at nitrogen.
    narrowing = np.select([ring == 5, ring == 6], [107 - shape.angles, 120 - shape.angles], 0.0)
    nitrogen = np.clip(narrowing / 3, -1.5, 1.0) * (degree == 2)
    return np.select([numbers == 6, numbers == 7], [carbon, nitrogen], 0.0)


def _best_bonds(options: list[tuple[int, int, float]], room: np.ndarray) -> np.ndarray:
    """Per atom, its number of pi bonds in the choice of (i, j, evidence) options with the most evidence."""
    from scipy.optimize import LinearConstraint, milp
    from scipy.sparse import csc_matrix

    useful = np.array([option for option in options if option[2] > 0]).reshape(-1, 3)
    ends = useful[:, :2].astype(np.int32).ravel()
    columns = np.repeat(np.arange(len(useful), dtype=np.int32), 2)
    incidence = csc_matrix((np.ones(len(ends)), (ends, columns)), (len(room), len(useful)))
    chosen = np.ones(len(useful))
    if (incidence @ chosen > room).any():
        limits = LinearConstraint(incidence, ub=room)
        chosen = milp(-useful[:, 2], constraints=limits, integrality=chosen, bounds=(0, 1)).x
    return np.rint(incidence @ chosen).astype(int)
