"""A candidate's own geometry, and the bond orders in it. Bad text raises ValueError with its reason."""

import io

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from rdkit import Chem
from rdkit.Chem import rdDetermineBonds

from ase_orbml.data.inchi import skeleton
from ase_orbml.md.conformers import to_atoms
from ase_orbml.structure.bonding.drawn import atomic_numbers
from ase_orbml.structure.formats.text import Lines
from ase_orbml.structure.formats.xyz import read_xyz

# A bond's length as a share of the single bond's, by its order.
_BOND_LENGTHS = {1.0: 0.98, 1.5: 0.92, 2.0: 0.87, 3.0: 0.79}


def parse_xyz(text: str) -> Atoms:
    count, *lines = text.removesuffix("\n").split("\n")
    if not count.strip().isdecimal():
        raise ValueError("the frame does not start with its number of atoms")
    if int(count) != len(lines) - 1:
        raise ValueError(f"the frame announces {int(count)} atoms and has {len(lines[1:])} lines of them")
    return next(read_xyz(Lines(io.StringIO(text)), {}))()


def perceive(atoms: Atoms) -> Chem.Mol | None:
    """The bond orders of a bare geometry, where RDKit finds them quickly."""
    molecule = skeleton(atoms.numbers, atoms.positions)
    conformer = Chem.Conformer(len(atoms))
    conformer.SetPositions(np.array(atoms.positions))
    molecule.AddConformer(conformer)
    try:
        rdDetermineBonds.DetermineBondOrders(molecule, maxIterations=2000)
        Chem.SanitizeMol(molecule)
    except (ValueError, RuntimeError):
        return None
    return molecule


def given_geometry(molecule: Chem.Mol) -> Atoms | None:
    """A file's own 3D coordinates, with any missing hydrogens placed."""
    if not molecule.GetNumConformers() or not molecule.GetConformer().Is3D():
        return None
    if _is_drawing(molecule):
        return None
    return to_atoms(Chem.AddHs(molecule, addCoords=True))


def _is_drawing(molecule: Chem.Mol) -> bool:
    """Programs often mark a drawing as 3D. It is flat, with bonds of one length or of wrong ones."""
    positions = molecule.GetConformer().GetPositions()
    if not np.isfinite(positions).all():
        return False
    centred = positions - positions.mean(0)
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    bonds = list(molecule.GetBonds())
    if not bonds or abs(centred @ normal).max() > 1e-3:
        return not positions.any()
    ends = np.array([(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds])
    lengths = np.linalg.norm(positions[ends[:, 0]] - positions[ends[:, 1]], axis=1)
    numbers = atomic_numbers(molecule)
    shares = np.array([_BOND_LENGTHS.get(bond.GetBondTypeAsDouble(), 1.0) for bond in bonds])
    expected = shares * covalent_radii[numbers[ends]].sum(1)
    misfit = abs(lengths / expected - 1)
    wrong = misfit.max() > 0.2 or (len(bonds) > 2 and np.median(misfit) > 0.06)
    # Only symmetry makes real bonds equal to a thousandth.
    equal = abs(lengths / max(np.median(lengths), 1e-6) - 1) < 1e-3
    ranks = np.array(Chem.CanonicalRankAtoms(molecule, breakTies=False))
    unlike = len(np.unique(np.sort(ranks[ends[equal]]), axis=0)) > 2 or len(set(expected[equal])) > 1
    return bool(wrong or (equal.mean() > 0.7 and unlike) or np.bincount(ends.ravel()).max() > 3)
