"""Alchemy (Chen et al., arXiv:1906.09427, 2019): a table of labels, and one SDF file per molecule."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from ase import Atoms
from ase.units import Hartree
from rdkit import Chem, rdBase

from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.data.sources.common import Row, assemble, located, text_files
from ase_orbml.data.sources.qm9 import BASIS
from ase_orbml.output import PathLike
from ase_orbml.structure.bonding.drawn import atomic_numbers


def read_alchemy(
    path: PathLike, *, valid: PathLike | None = None, test: PathLike | None = None, progress: bool = False
) -> MoleculeSet:
    """Read Alchemy.

    Args:
        path: The release's zip file or folder.
        valid, test: The contest's sets, as archives or folders of SDF files, or as text files with one
            gdb_idx a line. Their molecules get that `split`.
        progress: Whether to show a progress bar.

    Returns:
        The molecules in Å, with B3LYP labels in eV.

    Raises:
        ValueError: The table of labels or an SDF file is missing or malformed.
    """
    splits = {
        index: name
        for name, source in (("valid", valid), ("test", test))
        if source
        for index in _indices(source)
    }
    return assemble(_rows(path, splits), path, BASIS, progress)


def _indices(path: PathLike) -> list[str]:
    found = []
    for name, text in text_files(path, ".sdf"):
        found += [Path(name).stem] if name.endswith(".sdf") else text.split()
    if not found or not all(index.isdecimal() for index in found):
        raise ValueError(f"{path} should hold SDF files named by gdb_idx, or one gdb_idx a line")
    return found


def _rows(path: PathLike, splits: dict[str, str]) -> Iterator[Row]:
    labels: dict[str, dict[str, float]] = {}
    for name, text in text_files(path, ".csv"):
        labels |= _labels(name, text)
    if not labels:
        raise ValueError(
            f"{path} has no table with the columns gdb_idx, HOMO and LUMO, as final_version.csv has"
        )
    if splits and splits.keys().isdisjoint(labels):
        raise ValueError(f"none of the contest's molecules is in {path}")
    for name, text in text_files(path, ".sdf"):
        if (index := Path(name).stem) in labels:
            with rdBase.BlockLogs():
                molecule = Chem.MolFromMolBlock(text, sanitize=False, removeHs=False)
            if molecule is None or not molecule.GetNumAtoms():
                raise ValueError(f"{name} is not a valid SDF file")
            numbers = atomic_numbers(molecule)
            atoms = Atoms(numbers, molecule.GetConformer().GetPositions())
            yield (
                atoms,
                {
                    "id": index,
                    "smiles": _smiles(molecule),
                    "split": splits.get(index, ""),
                    **labels.pop(index),
                },
            )
    if labels:
        raise ValueError(
            f"{path} lacks the SDF files of {len(labels)} molecules, such as {next(iter(labels))}.sdf"
        )


def _smiles(molecule: Chem.Mol) -> str:
    with rdBase.BlockLogs():
        return (
            "" if Chem.SanitizeMol(molecule, catchErrors=True) else Chem.MolToSmiles(Chem.RemoveHs(molecule))
        )


def _labels(name: str, text: str) -> dict[str, dict[str, float]]:
    """A heading is a name, then a line break and the unit, such as "HOMO\\n(Ha, energy of HOMO)"."""
    reader = csv.reader(io.StringIO(text, newline=""))
    names = [heading.partition("(")[0].strip().lower() for heading in next(reader, [])]
    if not {"gdb_idx", "homo", "lumo"} <= set(names):
        return {}
    labels = {}
    for cells in filter(any, reader):
        with located(f"{name}, line {reader.line_num}"):
            if len(cells) != len(names):
                raise ValueError(f"the row has {len(cells)} cells, and the heading {len(names)}")
            row = dict(zip(names, cells))
            labels[row["gdb_idx"].strip()] = {
                f"{key}_b3lyp": float(row[key]) * Hartree for key in ("homo", "lumo")
            }
    return labels
