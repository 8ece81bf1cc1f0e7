"""One atom order for every numbering of a bond graph, by individualisation and refinement."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ase_orbml.structure.bonding.graphs import Neighbours, breadth_first, neighbour_lists
from ase_orbml.structure.topology import Species

# Per atom: its element and hydrogen count, and its sorted neighbours.
Skeleton = tuple[tuple[tuple[int, int], tuple[int, ...]], ...]


def canonical_species(numbers: np.ndarray, bonds: np.ndarray) -> tuple[Species, np.ndarray]:
    """The species of a connected graph, and the input atom behind each of its atoms.

    Where symmetry leaves a choice, the input's numbering decides it.
    """
    elements: list[int] = numbers.tolist()
    core = [atom for atom, z in enumerate(elements) if z != 1] or list(range(len(elements)))
    place = {atom: k for k, atom in enumerate(core)}
    around = neighbour_lists(len(elements), bonds)
    neighbours = [[place[other] for other in around[atom] if other in place] for atom in core]
    hydrogens = [[other for other in around[atom] if other not in place] for atom in core]
    kinds = [(elements[atom], len(own)) for atom, own in zip(core, hydrogens)]
    # Any one leaf of the search tree brings nearly all numberings to the same graph, so that the whole tree
    # is searched once per species.
    colours = canonical_ranks(kinds, neighbours)
    while cell := _target_cell(colours):
        colours = _individualise(colours, cell[0], neighbours)
    leaf = _order(colours)
    species, best = _search(_renumbered(kinds, neighbours, leaf))
    order = [leaf[k] for k in best]
    return species, np.array([core[k] for k in order] + [h for k in order for h in sorted(hydrogens[k])])


def canonical_ranks(kinds: Sequence, neighbours: Neighbours) -> list[int]:
    """Per atom, a rank that no numbering changes. Atoms share one if all their surroundings are alike."""
    return _refine(_ranks(kinds), neighbours)


def _ranks(values: Sequence) -> list[int]:
    """Each value's count of smaller ones. Splitting a colour then leaves the others as they are."""
    first: dict = {}
    for rank, value in enumerate(sorted(values)):
        first.setdefault(value, rank)
    return [first[value] for value in values]


def _refine(colours: list[int], neighbours: Neighbours, changed: Sequence[int] | None = None) -> list[int]:
    """Split colours until atoms of one colour have the same colours around them."""
    cells: dict[int, list[int]] = {}
    for atom, colour in enumerate(colours):
        cells.setdefault(colour, []).append(atom)
    changed = range(len(colours)) if changed is None else changed
    while changed:
        splits = []
        for colour in {colours[other] for atom in changed for other in neighbours[atom]}:
            if len(cell := cells[colour]) > 1:
                ranks = _ranks([tuple(sorted([colours[other] for other in neighbours[a]])) for a in cell])
                if any(ranks):
                    splits.append((colour, cell, ranks))
        changed = []
        for colour, cell, ranks in splits:
            cells[colour] = []
            for atom, rank in zip(cell, ranks):
                colours[atom] = colour + rank
                cells.setdefault(colour + rank, []).append(atom)
                if rank:
                    changed.append(atom)
    return colours


def _target_cell(colours: list[int]) -> list[int]:
    """The atoms of the first colour that several share."""
    used = set(colours)
    shared = next((c - 1 for c in range(len(colours)) if c not in used), None)
    return [] if shared is None else [atom for atom, colour in enumerate(colours) if colour == shared]


def _individualise(colours: list[int], atom: int, neighbours: Neighbours) -> list[int]:
    colours = colours.copy()
    colours[atom] += colours.count(colours[atom]) - 1
    return _refine(colours, neighbours, [atom])


def _order(colours: Sequence[int]) -> list[int]:
    return sorted(range(len(colours)), key=colours.__getitem__)


def _renumbered(kinds: Sequence[tuple[int, int]], neighbours: Neighbours, order: Sequence[int]) -> Skeleton:
    place = _order(order)
    return tuple((kinds[atom], tuple(sorted([place[other] for other in neighbours[atom]]))) for atom in order)


@lru_cache(maxsize=256)
def _search(skeleton: Skeleton) -> tuple[Species, list[int]]:
    """Find the leaf with the smallest graph. Two leaves with equal graphs reveal a symmetry, which prunes."""
    kinds, neighbours = [kind for kind, _ in skeleton], [around for _, around in skeleton]
    leaves: dict[Skeleton, tuple[list[int], list[int]]] = {}
    symmetries: list[dict[int, int]] = []

    def visit(colours: list[int], path: list[int]) -> int:
        """Returns the depth at which the search goes on."""
        cell = _target_cell(colours)
        if not cell:
            order = _order(colours)
            twin, twin_path = leaves.setdefault(_renumbered(kinds, neighbours, order), (order, path))
            if twin is order:
                return len(path)
            symmetries.append({a: b for a, b in zip(order, twin) if a != b})
            return next(depth for depth, (a, b) in enumerate(zip(path, twin_path)) if a != b)
        tried: list[int] = []
        for atom in cell:
            if tried:
                orbit = _orbits(len(colours), [s for s in symmetries if s.keys().isdisjoint(path)])
                if any(orbit[atom] == orbit[other] for other in tried):
                    continue
            tried.append(atom)
            depth = visit(_individualise(colours, atom, neighbours), [*path, atom])
            if depth < len(path):
                return depth
        return len(path)

    visit(canonical_ranks(kinds, neighbours), [])
    smallest = min(leaves)
    walk = breadth_first([around for _, around in smallest], 0)
    order = [leaves[smallest][0][atom] for atom in walk]
    orbit = _orbits(len(order), symmetries)
    return _species(_renumbered(kinds, neighbours, order), [orbit[atom] for atom in order]), order


def _orbits(n_atoms: int, symmetries: Sequence[dict[int, int]]) -> list[int]:
    moves = np.array([move for symmetry in symmetries for move in symmetry.items()], int)
    images, orbit = neighbour_lists(n_atoms, moves), [-1] * n_atoms
    for atom in range(n_atoms):
        if orbit[atom] < 0:
            for image in breadth_first(images, atom):
                orbit[image] = atom
    return orbit


def _species(skeleton: Skeleton, orbit: list[int]) -> Species:
    holders = [atom for atom, ((_, hydrogens), _) in enumerate(skeleton) for _ in range(hydrogens)]
    bonds = [(atom, other) for atom, (_, around) in enumerate(skeleton) for other in around if atom < other]
    bonds += [(holder, len(skeleton) + k) for k, holder in enumerate(holders)]
    classes: dict[int, int] = {}
    arrays = (
        np.array([z for (z, _), _ in skeleton] + [1] * len(holders)),
        np.array(sorted(bonds), int).reshape(-1, 2),
        np.array([-1] + [around[0] for _, around in skeleton[1:]] + holders),
        np.array([classes.setdefault(c, len(classes)) for c in orbit + [-1 - orbit[a] for a in holders]]),
    )
    return Species(*arrays)
