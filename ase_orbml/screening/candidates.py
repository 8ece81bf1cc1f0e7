"""Cut a file of molecules into rows, lazily. A bad row is passed on, so that it can get its reason."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ase import Atoms

WORKBOOKS = (".xlsx", ".xlsm")
TABLES = (".smi", ".smiles", ".csv", ".tsv", ".tab", ".txt")
MOL_FILES = (".sdf", ".sd", ".mol")
XYZ_FILES = (".xyz", ".extxyz")
_COUNTS_LINE = re.compile(r"[ \d]{6,}V[23]000\s*")


@dataclass(frozen=True)
class Candidate:
    """`row` is a table's line, or a structure's place in its file, from 1.

    `kind` says what `text` is: "smiles", "mol", "xyz", or "unreadable" for the reason why there is none.
    Binary formats give `atoms` instead.
    """

    row: int
    name: str
    kind: str
    text: str = ""
    atoms: Atoms | None = None


def read_candidates(
    path: str | os.PathLike[str], *, smiles_column: str | None = None, name_column: str | None = None
) -> Iterator[Candidate]:
    from ase.io.formats import get_compression, open_with_compression

    from ase_orbml.screening.table import read_table, sheet_lines

    def table(lines: Iterator[str]) -> Iterator[Candidate]:
        plain = suffix in (".smi", ".smiles")
        for row, name, smiles, problem in read_table(lines, path, smiles_column, name_column, plain):
            yield Candidate(row, name, "unreadable" if problem else "smiles", problem or smiles)

    suffix = Path(get_compression(os.fspath(path))[0]).suffix.lower()
    if suffix in (".xls", ".ods"):
        raise ValueError(f"{path} is a spreadsheet of a kind that is not read: save it as XLSX or CSV UTF-8")
    if suffix in WORKBOOKS:
        yield from table(sheet_lines(path, smiles_column))
        return
    if suffix not in TABLES + MOL_FILES + XYZ_FILES:
        yield from _other_structures(path)
        return
    stream = open_with_compression(os.fspath(path), "rb")
    with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="backslashreplace") as file:
        try:
            first = file.readline()
            if "\0" in first:
                raise ValueError(f"{path} is not UTF-8 text: save it with that encoding")
            lines = chain([first], file)
            if suffix in TABLES:
                yield from table(lines)
            else:
                yield from _mol_blocks(lines) if suffix in MOL_FILES else _xyz_blocks(lines)
        except EOFError as error:
            raise ValueError(f"{path} is truncated") from error


def _mol_blocks(lines: Iterable[str]) -> Iterator[Candidate]:
    """A record starts three lines before its counts line, also where MOL files were joined without $$$$."""
    row, block, has_counts = 0, list[str](), False
    for line in chain(lines, ["$$$$"]):
        finished: list[str] = []
        if line.startswith("$$$$"):
            finished, block, has_counts = block, [], False
        elif _COUNTS_LINE.fullmatch(line):
            finished, block, has_counts = block[:-3] if has_counts else [], [*block[-3:], line], True
        else:
            block.append(line)
        if "".join(finished).strip():
            row += 1
            yield Candidate(row, finished[0].strip(), "mol", "".join(finished))


def _xyz_blocks(lines: Iterable[str]) -> Iterator[Candidate]:
    """A frame ends at the next atom count, so that one wrong count cannot spoil the frames after it."""
    row = 0
    block: list[str] = []
    for line in chain(lines, [None]):
        if block and (line is None or (line.strip().isdecimal() and len(block) > 1)):
            row += 1
            yield Candidate(row, _xyz_name("".join(block[1:2])), "xyz", "".join(block))
            block = []
        if line is not None and (line.strip() or len(block) == 1):
            block.append(line)


def _xyz_name(comment: str) -> str:
    for key in ("name", "id"):
        if found := re.search(rf'(?:^|\s){key}=(?:"((?:[^"\\]|\\.)*)"|(\S+))', comment, re.IGNORECASE):
            return re.sub(r"\\(.)", r"\1", found[1] or found[2] or "")
    return "" if "Properties=" in comment else comment.strip()


def _other_structures(path: str | os.PathLike[str]) -> Iterator[Candidate]:
    from ase_orbml.structure.frames import read_frames

    for row, atoms in enumerate(read_frames(path), 1):
        yield Candidate(row, str(atoms.info.get("name", "")), "atoms", atoms=atoms)
