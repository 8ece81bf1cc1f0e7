"""Match a SMARTS pattern in the molecules of a frame, endless chains included."""

from collections import defaultdict

import numpy as np
from rdkit import Chem, rdBase

from ase_orbml.structure.bonding.graphs import arm_lists
from ase_orbml.structure.bonding.rings import LARGEST_RING
from ase_orbml.structure.periodic import Pairs

_BOND_TYPES = {1: Chem.BondType.SINGLE, 2: Chem.BondType.DOUBLE, 3: Chem.BondType.TRIPLE}
# RDKit's ring search grows faster than the molecule, so long chains are matched a stretch at a time.
_STRETCH = 200
_MOST_IMAGES = 50_000


def find_matches(
    numbers: np.ndarray, bonds: Pairs, orders: np.ndarray, wanted: np.ndarray, smarts: str
) -> tuple[list, bool]:
    """The atoms of each match and False, or, where the pattern marks a bond, the marked bonds and True."""
    with rdBase.BlockLogs():
        pattern = Chem.MolFromSmarts(smarts)
    if pattern is None or len(Chem.GetMolFrags(pattern)) != 1:
        raise ValueError(f"cut={smarts!r} is not a valid SMARTS pattern of connected atoms")
    pattern = Chem.MergeQueryHs(pattern)
    marked = _marked_bond(pattern, smarts)

    heavy = (numbers[bonds.i] > 1) & (numbers[bonds.j] > 1)
    hydrogens = np.bincount(np.concatenate([bonds.i[~heavy], bonds.j[~heavy]]), minlength=len(numbers))
    inner = np.flatnonzero(heavy & wanted[bonds.i])
    bonds, orders = bonds[inner], orders[inner]
    arms = arm_lists(len(numbers), bonds.ends)

    found: set = set()
    done: set[int] = set()
    for start in np.unique(bonds.ends).tolist():
        if start in done:
            continue
        atoms, links, n_core = _unroll(bonds, arms, start, pattern.GetNumAtoms() + 2 * LARGEST_RING)
        done.update(atoms[:n_core])
        molecule = _rdkit_molecule(numbers[atoms], hydrogens[atoms], {k: orders[b] for k, b in links.items()})
        for match in molecule.GetSubstructMatches(pattern, uniquify=not marked, maxMatches=1_000_000):
            if min(match) < n_core and marked:
                found.add(int(inner[links[tuple(sorted(match[k] for k in marked))]]))
            elif min(match) < n_core:
                found.add(tuple(sorted(atoms[k] for k in match)))
    if not found:
        raise ValueError(f"cut={smarts!r} matches nothing in the frame")
    return sorted(found), bool(marked)


def _marked_bond(pattern: Chem.Mol, smarts: str) -> list[int]:
    """The pattern's atoms at the ends of the bond to cut; none if it describes a site."""
    if pattern.GetNumAtoms() == 2:
        return [0, 1]
    ends = [atom.GetIdx() for atom in pattern.GetAtoms() if atom.GetAtomMapNum()]
    if ends and (len(ends) != 2 or pattern.GetBondBetweenAtoms(*ends) is None):
        raise ValueError(f"cut={smarts!r} must number exactly two bonded atoms, or none")
    return ends


def _unroll(
    bonds: Pairs, arms: list[list[tuple[int, int]]], start: int, margin: int
) -> tuple[list[int], dict[tuple[int, ...], int], int]:
    """The atoms around `start`, each periodic image as an atom of its own, and the bonds among them.

    The count returned is that of the leading atoms, whose surroundings are complete for `margin` bonds.
    """
    atoms, places, depths = [start], [np.zeros(3)], [0]
    images: dict[int, list[int]] = defaultdict(list, {start: [0]})
    links: dict[tuple[int, ...], int] = {}
    core_depth = None
    for k, atom in enumerate(atoms):
        if core_depth is None and (k >= _STRETCH or len(images[atom]) > 1):
            core_depth = depths[k]
        if len(atoms) > _MOST_IMAGES:
            raise ValueError(f"atom {start} belongs to a dense network, which cannot be cut into sites")
        for other, bond in arms[atom]:
            place = places[k] + (bonds.vectors[bond] if atom == bonds.i[bond] else -bonds.vectors[bond])
            image = next((m for m in images[other] if abs(places[m] - place).max() < 0.25), None)
            if image is None and (core_depth is None or depths[k] < core_depth + margin):
                image = len(atoms)
                images[other].append(image)
                atoms.append(other)
                places.append(place)
                depths.append(depths[k] + 1)
            if image is not None:
                links[min(k, image), max(k, image)] = bond
    return atoms, links, sum(core_depth is None or depth <= core_depth for depth in depths)


def _rdkit_molecule(
    numbers: np.ndarray, hydrogens: np.ndarray, orders: dict[tuple[int, ...], int]
) -> Chem.Mol:
    molecule = Chem.RWMol()
    for number, count in zip(numbers.tolist(), hydrogens.tolist()):
        atom = Chem.Atom(number)
        atom.SetNoImplicit(True)
        atom.SetNumExplicitHs(count)
        molecule.AddAtom(atom)
    for (i, j), order in orders.items():
        molecule.AddBond(i, j, _BOND_TYPES[min(order, 3)])
    molecule.UpdatePropertyCache(strict=False)
    for atom in molecule.GetAtoms():
        if atom.GetAtomicNum() == 7 and atom.GetTotalValence() == 4:
            atom.SetFormalCharge(1)
            for other in atom.GetNeighbors():
                if other.GetAtomicNum() == 8 and other.GetTotalValence() == 1:
                    other.SetFormalCharge(-1)
    Chem.GetSymmSSSR(molecule)
    Chem.SetAromaticity(molecule)
    Chem.SetConjugation(molecule)
    Chem.SetHybridization(molecule)
    return molecule
