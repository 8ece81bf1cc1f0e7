"""The atoms and bonds of an RDKit molecule as arrays. Its own iterators take several times as long."""

import numpy as np
from rdkit import Chem

_ANY_BOND = Chem.MolFromSmarts("*~*")


def atomic_numbers(molecule: Chem.Mol) -> np.ndarray:
    atoms = map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
    return np.fromiter(map(Chem.Atom.GetAtomicNum, atoms), np.int64)


def bond_ends(molecule: Chem.Mol) -> np.ndarray:
    """(b, 2) in an order that depends on the atoms' order alone."""
    arms = molecule.GetSubstructMatches(_ANY_BOND, uniquify=False, maxMatches=2 * molecule.GetNumBonds())
    return np.array(sorted(arm for arm in arms if arm[0] < arm[1]), np.int64).reshape(-1, 2)
