"""Where the missing hydrogens go: decided on one frame, and then placed alike in those that follow."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase import Atoms

from ase_orbml.structure import checks, hydrogens
from ase_orbml.structure.bonding import declared
from ase_orbml.structure.bonding.graphs import neighbour_lists
from ase_orbml.structure.notes import add_note
from ase_orbml.structure.periodic import Pairs, close_pairs, connect, minimum_image, reduced_lattice
from ase_orbml.structure.protonation.counts import Shape, count_hydrogens, measure, unit
from ase_orbml.structure.selection import file_ids

# With this many copies of a molecule, their mean geometry decides, which is free of thermal noise.
_ENOUGH_COPIES = 8
# Å, as the root mean square and the largest change of a molecule's bonds. Vibrations stay below both.
_THERMAL_SPREAD, _THERMAL_EXTREME = 0.07, 0.15
# Degrees between a hydrogen's bond and the axis that points away from the atom's other neighbours.
_TETRAHEDRAL, _TRIGONAL, _HALF_TETRAHEDRAL = 70.5, 60.0, 53.5
# Å. A hydroxyl's hydrogen turns towards N or O at the first distance, and from any atom within the second.
_HYDROGEN_BOND, _CONTACT = 1.85, 2.2


class _Hydrogen(NamedTuple):
    """A direction in axes that the holder's neighbours span.

    anchors: three atoms, padded with the holder. After a lone neighbour comes an atom that fixes the torsion.
    turns: the torsions among which its surroundings choose, as steps from `torsion`.
    """

    holder: int
    anchors: tuple[int, ...]
    degree: int
    length: float
    tilt: float
    torsion: float
    turns: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class _Plan:
    """The fields of each `_Hydrogen` as arrays, and the atoms and bonds that they were chosen for."""

    numbers: np.ndarray
    bonds: Pairs
    holders: np.ndarray
    anchors: np.ndarray
    degrees: np.ndarray
    lengths: np.ndarray
    tilts: np.ndarray
    torsions: np.ndarray

    def fits(self, frame: Atoms) -> bool:
        if not np.array_equal(frame.numbers, self.numbers):
            return False
        vectors = frame.positions[self.bonds.j] - frame.positions[self.bonds.i]
        lengths = np.linalg.norm(minimum_image(vectors, _lattice(frame)), axis=1)
        return bool(np.square(lengths - self.bonds.lengths).sum() <= len(lengths) * 0.1**2)

    def arms(self, frame: Atoms, torsions: np.ndarray) -> np.ndarray:
        """(..., h, 3) from each holder to its hydrogen, at (..., h) torsions."""
        vectors = frame.positions[self.anchors] - frame.positions[self.holders, None]
        first, second, third = unit(minimum_image(vectors, _lattice(frame))).transpose(1, 0, 2)
        normal = np.cross(second - first, third - first)
        normal *= np.where((normal * first).sum(1, keepdims=True) > 0, -1, 1)
        degree = self.degrees[:, None]
        axis = unit(
            np.select([degree == 0, degree == 1, degree == 2], [[0, 0, 1], -first, -first - second], normal)
        )
        side = np.where(degree == 2, np.cross(first, second), second)
        # Where no atom fixes the torsion, as in methane or propyne, a skew direction does.
        side = np.where(
            np.linalg.norm(np.cross(axis, side), axis=1, keepdims=True) < 1e-3, [0.3, 0.5, 0.8], side
        )
        across = unit(np.cross(axis, side))
        tilt, torsion = np.radians(self.tilts)[:, None], np.radians(torsions)[..., None]
        around = np.cos(torsion) * np.cross(across, axis) + np.sin(torsion) * across
        return self.lengths[:, None] * (np.cos(tilt) * axis + np.sin(tilt) * around)


class HydrogenAdder:
    """Called with each frame in turn, it returns the frame with its missing hydrogens appended.

    Args:
        one_system: Whether the frames are a trajectory. They then all get the first one's hydrogens, at the
            same torsions, for as long as their atoms and bonds are the same.
    """

    def __init__(self, *, one_system: bool = True) -> None:
        self._one_system = one_system
        self._plan: _Plan | None = None

    def __call__(self, frame: Atoms) -> Atoms:
        checks.check_frame(frame, "the frame", occupancies=False)
        if self._plan is None or not (self._one_system and self._plan.fits(frame)):
            self._plan = _make_plan(frame)
        plan, old = self._plan, len(frame)
        if not len(plan.holders):
            return frame
        atoms = frame[np.concatenate([np.arange(old), plan.holders])]
        atoms.numbers[old:] = 1
        atoms.positions[old:] += plan.arms(frame, plan.torsions)
        for name in ("initial_charges", "initial_magmoms", "momenta", declared.ID, declared.PARTNERS):
            if name in atoms.arrays:
                atoms.arrays[name][old:] = 0
        for name, value in (("masses", 1.008), ("atomnames", "H"), ("atomtypes", "H")):
            if name in atoms.arrays:
                atoms.arrays[name][old:] = value
        add_note(atoms, f"added {len(plan.holders):,} hydrogens, which makes {atoms.get_chemical_formula()}")
        return atoms


def _lattice(frame: Atoms) -> np.ndarray:
    return reduced_lattice(frame.cell.array, frame.pbc)


def _make_plan(frame: Atoms) -> _Plan:
    contacts = checks.checked_contacts(frame, "the frame")
    bonds = declared.find_bonds(frame, contacts, file_ids(frame))
    found: list[_Hydrogen] = []
    for members, edges, positions in _alike_molecules(frame, bonds):
        numbers = frame.numbers[members[0]]
        neighbours = neighbour_lists(len(numbers), edges)
        for copies, shape in _shapes(measure(positions, edges, _lattice(frame))):
            counts, pi = count_hydrogens(numbers, edges, shape)
            for atom in np.flatnonzero(counts).tolist():
                for own in _hydrogens_of(atom, counts[atom], numbers, neighbours, pi):
                    for atoms in members[copies]:
                        found.append(
                            own._replace(holder=atoms[atom], anchors=tuple(atoms[list(own.anchors)]))
                        )
    found.sort(key=lambda hydrogen: hydrogen.holder)
    columns = [np.array([hydrogen[field] for hydrogen in found]) for field in range(6)]
    plan = _Plan(frame.numbers.copy(), bonds, *columns)
    if any(len(hydrogen.turns) > 1 for hydrogen in found):
        _turn_rotors(frame, plan, [hydrogen.turns for hydrogen in found])
    return plan


def _alike_molecules(frame: Atoms, bonds: Pairs) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Per numbered bond graph: its (copies, n) atoms, (b, 2) bonds and (copies, n, 3) positions."""
    root = connect(frame.positions, bonds)[0]
    members: dict[int, list[int]] = defaultdict(list)
    edges: dict[int, list[tuple[int, int]]] = defaultdict(list)
    local = np.zeros(len(frame), int)
    for atom, first in enumerate(root.tolist()):
        local[atom] = len(members[first])
        members[first].append(atom)
    for first, i, j in zip(root[bonds.i].tolist(), local[bonds.i].tolist(), local[bonds.j].tolist()):
        edges[first].append((min(i, j), max(i, j)))
    residues = frame.arrays.get("residuenames", np.zeros(len(frame)))
    alike = defaultdict(list)
    for first, atoms in members.items():
        alike[frame.numbers[atoms].tobytes(), residues[first], tuple(sorted(edges[first]))].append(atoms)
    for (*_, graph), copies in alike.items():
        yield np.array(copies), np.array(graph, int).reshape(-1, 2), frame.positions[np.array(copies)]


def _shapes(fields: list[np.ndarray]) -> Iterator[tuple[np.ndarray, Shape]]:
    """Sets of copies, each with the shape that speaks for them. Unlike compounds may share one skeleton."""
    lengths = fields[0]
    left = np.arange(len(lengths))
    while len(left) >= _ENOUGH_COPIES:
        change = lengths[left] - np.median(lengths[left], axis=0)
        alike = np.square(change).sum(1) <= change.shape[1] * _THERMAL_SPREAD**2
        alike &= abs(change).max(1, initial=0) < _THERMAL_EXTREME
        # Two compounds in equal numbers put the median between them, but spread wider than heat does.
        if alike.sum() < _ENOUGH_COPIES or change[alike].std(0).max(initial=0) > 0.05:
            break
        yield left[alike], Shape(*(field[left[alike]].mean(0) for field in fields))
        left = left[~alike]
    # The symmetry images of a crystal are decided once.
    same = defaultdict(list)
    for copy in left.tolist():
        same[lengths[copy].round(3).tobytes()].append(copy)
    for copies in same.values():
        yield np.array(copies), Shape(*(field[copies[0]] for field in fields))


def _hydrogens_of(
    atom: int, count: int, numbers: np.ndarray, neighbours: list[list[int]], pi: np.ndarray
) -> list[_Hydrogen]:
    around = neighbours[atom]
    degree = len(around)
    conjugated = numbers[atom] in (7, 8) and bool(pi[around].any())
    flat = pi[atom] == 1 or conjugated or numbers[atom] == 5
    turns: tuple[float, ...] = (0.0,)
    if degree == 0:
        directions = [(_HALF_TETRAHEDRAL, 0.0), (_HALF_TETRAHEDRAL, 180.0)]
        directions += [(180 - _HALF_TETRAHEDRAL, 90.0), (180 - _HALF_TETRAHEDRAL, 270.0)]
        turns = tuple(range(0, 180, 30))
    elif degree == 3 or pi[atom] == 2 or (degree == 2 and flat):
        directions = [(0.0, 0.0)]
    elif degree == 2:
        directions = [(_HALF_TETRAHEDRAL, 0.0), (_HALF_TETRAHEDRAL, 180.0)]
        turns = (0.0, 180.0) if count == 1 else turns
    elif flat:
        directions = [(_TETRAHEDRAL if count == 1 else _TRIGONAL, torsion) for torsion in (180.0, 0.0)]
        turns = (0.0, 180.0) if count == 1 else turns
    else:
        directions = [(_TETRAHEDRAL, torsion) for torsion in (180.0, 60.0, 300.0)]
        turns = (0.0, 120.0, 240.0) if count < 3 else turns
    anchors = list(around)
    if degree == 1:
        anchors += _torsion_anchor(atom, numbers, neighbours, pi)
    padded = tuple([*anchors, atom, atom, atom][:3])
    length = float(hydrogens.standard_length(numbers[atom], degree + count))
    return [_Hydrogen(atom, padded, degree, length, *direction, turns) for direction in directions[:count]]


def _torsion_anchor(atom: int, numbers: np.ndarray, neighbours: list[list[int]], pi: np.ndarray) -> list[int]:
    """The nearest atom off the axis of a terminal atom's bond, and a carbon if there is a choice."""
    before, here = atom, neighbours[atom][0]
    while True:
        beyond = [other for other in neighbours[here] if other != before]
        if pi[here] < 2 or len(beyond) != 1:
            return sorted(beyond, key=lambda other: (numbers[other] != 6, other))[:1]
        before, here = here, beyond[0]


def _turn_rotors(frame: Atoms, plan: _Plan, turns: list[tuple[float, ...]]) -> None:
    """Turn each hydroxyl, amine and water in turn to where it bonds best and clashes least."""
    steps = np.array([np.resize(own, max(map(len, turns))) for own in turns]).T
    arms = plan.arms(frame, plan.torsions + steps)
    settled = np.array([len(own) == 1 for own in turns])
    choice = np.zeros(len(turns), int)
    near = close_pairs(frame.positions, _lattice(frame), _HYDROGEN_BOND + _CONTACT).both_ways()
    near = near[np.argsort(near.i, kind="stable")]
    atoms = np.arange(len(frame) + 1)
    pair_starts, hydrogen_starts = np.searchsorted(near.i, atoms), np.searchsorted(plan.holders, atoms)
    for holder in np.unique(plan.holders[~settled]).tolist():
        own = slice(*hydrogen_starts[holder : holder + 2])
        pairs = near[np.arange(*pair_starts[holder : holder + 2])]
        pairs = pairs[(pairs.lengths > 1.9) & (frame.numbers[pairs.j] > 0)]
        placed = [
            vector + arms[choice[row], row]
            for other, vector in zip(pairs.j.tolist(), pairs.vectors)
            for row in range(*hydrogen_starts[other : other + 2])
            if settled[row]
        ]
        others = np.concatenate([pairs.vectors, np.reshape(placed, (-1, 3))])
        acceptor = np.r_[np.isin(frame.numbers[pairs.j], (7, 8)), np.zeros(len(placed), bool)]
        distances = np.linalg.norm(arms[:, own, None] - others, axis=-1)
        attraction = np.exp(-np.square((distances - _HYDROGEN_BOND) / 0.5))
        strain = np.where(acceptor, -attraction, 4 * np.square(np.maximum(_CONTACT - distances, 0)))
        choice[own] = strain.sum((1, 2)).round(2).argmin()
        settled[own] = True
    plan.torsions[:] += steps[choice, np.arange(len(turns))]
