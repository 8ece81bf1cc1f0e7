"""Structural formulas: a SMILES or a MOL block as one neutral closed-shell molecule or repeat unit."""

import re
from collections.abc import Callable
from functools import partial

from rdkit import Chem
from rdkit.Chem import rdqueries

from ase_orbml.structure.bonding.drawn import atomic_numbers
from ase_orbml.structure.checks import check_metal_free
from ase_orbml.structure.formats.repeat_units import check_open_ends, with_open_ends
from ase_orbml.structure.formats.shorthand import spelled_out

MAX_SMILES_LENGTH = 10_000
_RADICAL = rdqueries.NumRadicalElectronsGreaterQueryAtom(0)


def parse_smiles(text: str) -> Chem.Mol:
    if not text:
        raise ValueError("the row has no SMILES")
    if len(text) > MAX_SMILES_LENGTH:
        raise ValueError(f"the SMILES has {len(text)} characters, and the limit is {MAX_SMILES_LENGTH}")
    # RDKit would read up to a space or a foreign character and take the rest for a name.
    invalid = "the SMILES is not valid"
    if not re.fullmatch(r"[!-~]+( \|[ -~]*\|)?", text):
        raise ValueError(invalid)
    return _parsed(partial(Chem.MolFromSmiles, text), invalid)


def parse_mol_block(text: str) -> Chem.Mol:
    return _parsed(partial(Chem.MolFromMolBlock, text, removeHs=False), "the record is not a valid MOL block")


def _parsed(read: Callable[..., Chem.Mol | None], invalid: str) -> Chem.Mol:
    if (molecule := read()) is not None:
        return _checked(_written_out(molecule))
    # The reader itself gives no reason.
    if (molecule := read(sanitize=False)) is None:
        raise ValueError(invalid)
    checked_formula(molecule)
    raise ValueError("RDKit cannot interpret the molecule")


def _written_out(molecule: Chem.Mol) -> Chem.Mol:
    # Brackets go first, since they would be lost with the atoms that an alias replaces.
    return spelled_out(with_open_ends(molecule))


def checked_formula(drawn: Chem.Mol) -> Chem.Mol:
    """A sanitised copy, without brackets and aliases."""
    return _checked(_written_out(Chem.Mol(drawn)), sanitize=True)


def _checked(molecule: Chem.Mol, sanitize: bool = False) -> Chem.Mol:
    check_metal_free(atomic_numbers(molecule), "the molecule")
    if sanitize:
        Chem.SanitizeMol(molecule)
    if molecule.GetNumAtoms() == 0:
        raise ValueError("the molecule has no atoms")
    check_open_ends(molecule)
    if (parts := len(Chem.GetMolFrags(molecule))) > 1:
        raise ValueError(f"the row holds {parts} separate molecules or ions, not one")
    if charge := Chem.GetFormalCharge(molecule):
        raise ValueError(f"the molecule has the charge {charge:+d}, and the model is for neutral ones")
    if len(molecule.GetAtomsMatchingQuery(_RADICAL)):
        raise ValueError("the molecule is a radical, and the model is for closed shells")
    return molecule
