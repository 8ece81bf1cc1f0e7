"""A force-field geometry for a SMILES. The same SMILES always gives the same geometry."""

from typing import Any

from ase import Atoms
from ase.data import covalent_radii
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers, rdMolDescriptors, rdMolTransforms

from ase_orbml.structure.bonding.drawn import atomic_numbers

MAX_ATOMS = 600
MAX_STEPS = 2000
# MMFF94 lacks Ge, As, Se and Te, and UFF lacks them in aromatic rings. A lighter relative stands in.
STAND_INS = {32: 14, 33: 15, 34: 16, 52: 16}


def lowest_conformer(smiles: str, conformers: int) -> tuple[Atoms, str]:
    """The lowest of some ETKDG conformers after relaxation, and the name of the force field."""
    molecule = Chem.MolFromSmiles(smiles)
    flexible = rdMolDescriptors.CalcNumRotatableBonds(molecule, strict=False) or any(
        atom.IsInRing() and atom.GetHybridization() == Chem.HybridizationType.SP3
        for atom in molecule.GetAtoms()
    )
    molecule = Chem.AddHs(molecule)
    if (size := molecule.GetNumAtoms()) > MAX_ATOMS:
        raise ValueError(f"conformers are made for up to {MAX_ATOMS} atoms, not {size}: give a geometry")
    numbers = atomic_numbers(molecule)
    for atom in molecule.GetAtoms():
        atom.SetAtomicNum(STAND_INS.get(atom.GetAtomicNum(), atom.GetAtomicNum()))
    made = _embed(molecule, conformers if flexible else 1)
    name = "MMFF94" if rdForceFieldHelpers.MMFFHasAllMoleculeParams(molecule) else "UFF"
    if name == "UFF" and not rdForceFieldHelpers.UFFHasAllMoleculeParams(molecule):
        raise ValueError("neither MMFF94 nor UFF has parameters for the molecule: give a geometry")
    best = min(made, key=lambda conformer: _relax(_force_field(molecule, name, conformer)))
    atoms = to_atoms(molecule, best)
    if (growth := covalent_radii[numbers] - covalent_radii[atoms.numbers]).any():
        field = _force_field(molecule, name, best)
        for i, j in ((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()):
            if growth[i] or growth[j]:
                length = (
                    rdMolTransforms.GetBondLength(molecule.GetConformer(best), i, j) + growth[i] + growth[j]
                )
                field.AddDistanceConstraint(i, j, length, length, 2e4)
        _relax(field)
        atoms = Atoms(numbers, molecule.GetConformer(best).GetPositions())
    return atoms, name


def to_atoms(molecule: Chem.Mol, conformer: int = -1) -> Atoms:
    numbers = atomic_numbers(molecule)
    return Atoms(numbers, molecule.GetConformer(conformer).GetPositions())


def _embed(molecule: Chem.Mol, count: int) -> list[int]:
    # Long side chains need random starting coordinates, and fullerenes need rings that may bend.
    for random_start, flat_rings in ((False, True), (True, True), (True, False)):
        options: Any = rdDistGeom.ETKDGv3()
        options.randomSeed, options.maxIterations, options.useRandomCoords = 1, 5, random_start
        options.useBasicKnowledge = options.useExpTorsionAnglePrefs = flat_rings
        if made := list(rdDistGeom.EmbedMultipleConfs(molecule, count, options)):
            return made
    raise ValueError("RDKit found no conformer")


def _force_field(molecule: Chem.Mol, name: str, conformer: int) -> Any:
    if name == "UFF":
        return rdForceFieldHelpers.UFFGetMoleculeForceField(molecule, confId=conformer)
    types = rdForceFieldHelpers.MMFFGetMoleculeProperties(molecule)
    return rdForceFieldHelpers.MMFFGetMoleculeForceField(molecule, types, confId=conformer)


def _relax(field: Any) -> float:
    field.Initialize()
    field.Minimize(maxIts=MAX_STEPS)
    return field.CalcEnergy()
