"""SDF and MOL through RDKit. ASE reads only a file's first record, and none of its charges."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from ase import Atoms

from ase_orbml.structure.bonding.declared import declare_bonds
from ase_orbml.structure.bonding.drawn import atomic_numbers
from ase_orbml.structure.formats.text import FormatError, Frames, Lines


def read_sdf(lines: Lines, declared: Mapping[str, int]) -> Frames:
    record: list[str] = []
    for line in lines:
        record.append(line)
        if line.startswith("$$$$"):
            yield partial(_frame, record, lines.number - len(record) + 1)
            record = []
    if "".join(record).strip():
        yield partial(_frame, record, lines.number - len(record) + 1)


def _frame(record: list[str], first_line: int) -> Atoms:
    from rdkit import Chem, rdBase

    from ase_orbml.structure.formats.repeat_units import has_brackets
    from ase_orbml.structure.formats.shorthand import aliases

    with rdBase.BlockLogs():
        molecule = Chem.MolFromMolBlock("".join(record), sanitize=False, removeHs=False)
    if molecule is None or not molecule.GetNumAtoms():
        closed = any(line.startswith(("M  END", "$$$$")) for line in record)
        fault = "is empty or is not a valid MOL block" if closed else "is truncated: it has no M  END line"
        raise FormatError(f"the record at line {first_line} {fault}")
    positions = molecule.GetConformer().GetPositions()
    if record[1][20:22] == "2D" and not positions[:, 2].any():
        raise FormatError(f"the record at line {first_line} is a 2D drawing, not a 3D geometry")
    if has_brackets(molecule):
        raise FormatError(
            f"the record at line {first_line} is a repeat unit, not a geometry: give it to orbml screen"
        )
    if shown := aliases(molecule):
        atom, alias = shown.popitem()
        raise FormatError(
            f"atom {atom} of the record at line {first_line} is the alias {alias[:30]!r}, not a geometry"
        )
    info = {"name": record[0].strip(), "charge": Chem.GetFormalCharge(molecule)}
    if unpaired := sum(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms()):
        info["multiplicity"] = unpaired + 1
    atoms = Atoms(atomic_numbers(molecule), positions, info=info)
    # A salt's total charge is zero.
    if any(charges := [atom.GetFormalCharge() for atom in molecule.GetAtoms()]):
        atoms.set_initial_charges(charges)
    declare_bonds(atoms, np.array([(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in molecule.GetBonds()]))
    return atoms
