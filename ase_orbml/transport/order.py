"""What a frame holds: along which axes it goes on, whether it is a crystal, and of which cell."""

from itertools import product

import numpy as np
from ase import Atoms
from ase.geometry import complete_cell
from scipy.spatial import KDTree

from ase_orbml.hamiltonian.options import CUTOFF
from ase_orbml.structure.molecules import frame_bonds, whole_positions
from ase_orbml.structure.periodic import cell_heights, close_pairs, connect, minimum_image, reduced_lattice
from ase_orbml.structure.topology import Topology

# Fewer molecules than this are no sample of a disordered material.
FEWEST_IN_A_FILM = 25
# A crystal's sites have no more kinds of surroundings than this.
_MOST_SURROUNDINGS = 24
# Å. Coordinates with two decimals, as in .gro and .xtc files, change two equal distances by up to 0.035.
_SAME_DISTANCE = 0.04
# Å. Two copies of an atom lie this close in such a file.
_SAME_PLACE = 0.05
# Å. Atoms further from every other molecule are buried, or face a void.
_CONTACT = 4.5


def vacuum_axes(frame: Atoms) -> np.ndarray:
    """(3,) the periodic axes that vacuum divides, unless that is all of them."""
    filled = _filled_axes(frame)
    return frame.pbc & ~filled & filled.any()


def opened(frame: Atoms, axes: np.ndarray) -> Atoms:
    """The frame in one piece along its `vacuum_axes`, and open there."""
    if not axes.any():
        return frame
    cell = complete_cell(frame.cell.array * frame.pbc[:, None])
    wraps = np.floor(frame.positions @ np.linalg.inv(cell) - _widest_gaps(frame)[1])
    slab = frame.copy()
    slab.calc = frame.calc
    slab.positions -= (wraps - wraps[0]) * axes @ cell
    slab.pbc = frame.pbc & ~axes
    return slab


def is_crystal(frame: Atoms, topology: Topology) -> bool:
    """Whether it is a solid or a layer whose sites touch, and have few kinds of surroundings."""
    if _filled_axes(frame).sum() < 2:
        return False
    contacts = _contacts(frame, topology)
    kinds = 0
    for group in topology.groups:
        # Sorted, so that it does not matter which of a molecule's equivalent atoms is which.
        left = np.sort(contacts[group.atoms], 1)
        if (left[:, 0] == _CONTACT).any():
            return False
        while len(left) and kinds <= _MOST_SURROUNDINGS:
            left = left[abs(left - left[0]).max(1) > _SAME_DISTANCE]
            kinds += 1
    count = topology.n_molecules
    return count <= _MOST_SURROUNDINGS or kinds <= min(_MOST_SURROUNDINGS, count / 2)


def primitive_cell(crystal: Atoms) -> Atoms:
    """The smallest cell of a crystal of whole, finite molecules. One that has no smaller is left as it is."""
    molecule = np.unique(connect(crystal.positions, frame_bonds(crystal))[0], return_inverse=True)[1]
    sizes = np.bincount(molecule)
    centres = np.column_stack([np.bincount(molecule, own) for own in crystal.positions.T]) / sizes[:, None]
    lattice = _shortest_translations(crystal, centres[sizes == sizes[0]] - centres[0])
    multiples = np.rint(crystal.cell.array[crystal.pbc] @ np.linalg.pinv(lattice))
    copies = round(abs(np.linalg.det(multiples)))
    lattice = np.linalg.solve(multiples, crystal.cell.array[crystal.pbc])
    kept = []
    left = np.arange(len(centres))
    while copies > 1 and len(left):
        kept.append(left[0])
        apart = np.linalg.norm(minimum_image(centres[left] - centres[left[0]], lattice), axis=1)
        left = left[apart > _SAME_PLACE]
    if len(kept) * copies != len(centres):
        return crystal
    cell = crystal[np.isin(molecule, kept)]
    cell.cell[crystal.pbc] = lattice
    return cell


def _shortest_translations(crystal: Atoms, candidates: np.ndarray) -> np.ndarray:
    """(periodic axes, 3) the shortest independent vectors that map the crystal onto itself."""
    lattice = reduced_lattice(crystal.cell.array, crystal.pbc)
    images = np.array(list(product((-1, 0, 1), repeat=len(lattice)))) @ lattice
    atoms = minimum_image(crystal.positions, lattice)
    # An element is a fourth coordinate, so that only like atoms are near.
    tree = KDTree(
        np.column_stack([(atoms + images[:, None]).reshape(-1, 3), np.tile(crystal.numbers, len(images))])
    )
    vectors = (minimum_image(candidates, lattice) + images[:, None]).reshape(-1, 3)
    found = np.zeros((0, 3))
    for vector in vectors[np.linalg.norm(vectors, axis=1).round(1).argsort(kind="stable")]:
        if np.linalg.norm(vector - vector @ np.linalg.pinv(found) @ found) > 1:
            moved = np.column_stack([minimum_image(atoms + vector, lattice), crystal.numbers])
            if tree.query(moved, distance_upper_bound=_SAME_PLACE)[0].max() < _SAME_PLACE:
                found = np.vstack([found, vector])
        if len(found) == len(lattice):
            break
    return found


def _filled_axes(frame: Atoms) -> np.ndarray:
    """(3,) the periodic axes along which heavy atoms stay within the range of the couplings."""
    return frame.pbc & (_widest_gaps(frame)[0] <= CUTOFF)


def _widest_gaps(frame: Atoms) -> tuple[np.ndarray, np.ndarray]:
    """(3,) the widest slab without heavy atoms across each axis in Å, and (3,) its middle as a fraction."""
    cell = complete_cell(frame.cell.array * frame.pbc[:, None])
    heavy = frame.numbers >= min(2, frame.numbers.max())
    fractions = np.sort(frame.positions[heavy] @ np.linalg.inv(cell) % 1, 0)
    gaps = np.diff(fractions, axis=0, append=fractions[:1] + 1)
    widest = gaps.argmax(0), range(3)
    return gaps[widest] * cell_heights(cell), fractions[widest] + gaps[widest] / 2


def _contacts(frame: Atoms, topology: Topology) -> np.ndarray:
    """(n_atoms,) the distance to the nearest atom outside its own site, up to _CONTACT."""
    lattice = reduced_lattice(frame.cell.array, frame.pbc)
    site = topology.molecule_of_atom()
    whole = frame.positions.copy()
    for group in topology.groups:
        real = frame.numbers[group.atoms] == group.species.numbers
        whole[group.atoms[real]] = whole_positions(group, frame.positions, lattice)[real]
    near = close_pairs(whole, lattice, _CONTACT)
    to_an_image = abs(whole[near.j] - whole[near.i] - near.vectors).max(1) > _SAME_DISTANCE
    near = near[(site[near.i] != site[near.j]) | to_an_image].both_ways()
    contacts = np.full(len(frame), _CONTACT)
    np.minimum.at(contacts, near.i, near.lengths)
    return contacts
