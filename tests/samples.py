"""Small molecules, crystals and chains for tests, and ways to disguise them."""

import gc
import sys
import tracemalloc
from functools import cache

import numpy as np
from ase import Atoms
from ase.cell import Cell
from scipy.spatial.transform import Rotation

NAPHTHALENE = "c1ccc2ccccc2c1"
THIOPHENE = "c1ccsc1"


def from_smiles(smiles):
    """A force-field geometry, centred, with its long axis on x and its normal on z."""
    return _embedded(smiles).copy()


@cache
def _embedded(smiles):
    from rdkit import Chem
    from rdkit.Chem import AllChem

    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(molecule, randomSeed=1)
    if AllChem.MMFFOptimizeMolecule(molecule, maxIters=1000) < 0:
        AllChem.UFFOptimizeMolecule(molecule, maxIters=1000)
    positions = molecule.GetConformer().GetPositions()
    positions -= positions.mean(0)
    axes = np.linalg.svd(positions)[2]
    return Atoms([atom.GetAtomicNum() for atom in molecule.GetAtoms()], positions @ axes.T)


def moved(atoms, shift):
    atoms = atoms.copy()
    atoms.positions += shift
    return atoms


def rattled(atoms, rng, size=0.02):
    return moved(atoms, rng.normal(0, size, (len(atoms), 3)))


def rotated(atoms, rng):
    """The atoms and their cell, turned about the origin."""
    matrix = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    atoms = atoms.copy()
    atoms.positions, atoms.cell = atoms.positions @ matrix.T, atoms.cell.array @ matrix.T
    return atoms


def shuffled(atoms, rng):
    return atoms[rng.permutation(len(atoms))]


def wrapped(atoms):
    atoms = atoms.copy()
    atoms.wrap()
    return atoms


def with_cell_basis(atoms, matrix):
    """The same crystal in another cell. `matrix` has whole numbers and a determinant of 1 or -1."""
    atoms = atoms.copy()
    atoms.cell = np.array(matrix) @ atoms.cell.array
    return wrapped(atoms)


def with_ch_length(atoms, length):
    """A whole hydrocarbon frame with every C-H bond at this length."""
    atoms = atoms.copy()
    carbons = atoms.positions[atoms.numbers == 6]
    for atom in np.flatnonzero(atoms.numbers == 1):
        arms = atoms.positions[atom] - carbons
        arm = arms[np.linalg.norm(arms, axis=1).argmin()]
        atoms.positions[atom] += arm * (length / np.linalg.norm(arm) - 1)
    return atoms


def crystal(first=NAPHTHALENE, second=NAPHTHALENE):
    """Two whole, slightly distorted molecules in a triclinic cell so small that each touches its images."""
    rng = np.random.default_rng(7)
    cell = Cell.fromcellpar([9.4, 8.6, 6.0, 86, 98, 94])
    a, b = (rattled(from_smiles(smiles), rng, 0.01) for smiles in (first, second))
    a.rotate(62, "x")
    b.rotate(-62, "x")
    atoms = a + moved(b, np.array([0.05, 0.5, 0.5]) @ cell)
    atoms.cell, atoms.pbc = cell, True
    return atoms


def polythiophene(rings, *, endless=False):
    """A flat all-trans chain along x. An endless one needs an even number of rings."""
    ring = np.array(
        [[-1.24, 0.0], [-0.71, 1.27], [0.71, 1.27], [1.24, 0.0], [0.0, -1.21], [-1.34, 2.15], [1.34, 2.15]]
    )
    atoms = Atoms()
    for k in range(rings):
        flat = (ring + [3.9 * k, 0.15]) * [1, (-1) ** k]
        atoms += Atoms("C4SH2", np.c_[flat, np.zeros(7)])
    if endless:
        atoms.cell, atoms.pbc = [3.9 * rings, 0, 0], [True, False, False]
        return atoms
    first, last = atoms.positions[0], atoms.positions[-4]
    return atoms + Atoms("H2", [first + [-1.06, -0.22, 0], last + [1.06, 0.22 * (-1) ** rings, 0]])


def held_memory():
    """Traced bytes, less garbage and the names that Numba's calls leave in Python's bounded type cache."""
    gc.collect()
    sys._clear_type_cache()
    return tracemalloc.get_traced_memory()[0]


def steady_growth(held):
    """The bytes that a typical interval between readings of `held_memory` adds.

    A leak shows in every interval. But when Python rebuilds a table that is older than the tracing, such as
    that of its interned strings, megabytes appear at once, at a moment that earlier tests have decided.
    """
    return np.median(np.diff(held))
