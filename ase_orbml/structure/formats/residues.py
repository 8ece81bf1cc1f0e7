"""GROMACS .gro and PDB: fixed columns with atom names and residues."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import partial

import numpy as np
from ase import Atoms
from ase.cell import Cell

from ase_orbml.structure.bonding.declared import declare_bonds
from ase_orbml.structure.crystal import disorder
from ase_orbml.structure.formats.text import Block, Frames, Lines, decimals
from ase_orbml.structure.names import element_of_symbol, numbers_from_names
from ase_orbml.structure.notes import add_note

# As a share of a length, and as an angle.
_SAME_CELL = 0.01


def read_gro(lines: Lines, declared: Mapping[str, int]) -> Frames:
    for title in lines:
        line = next(lines, "")
        while not title.strip() and line and not line.strip():
            line = next(lines, "")
        if not line:
            if title.strip():
                raise lines.truncated()
            return
        yield partial(_gro_frame, title, lines.take(lines.atom_count(line)), lines.take(1), declared)


def read_pdb(lines: Lines, declared: Mapping[str, int]) -> Frames:
    atoms: list[str] = []
    numbers: list[int] = []
    # A trajectory may give its cell only once, and its bonds only after the last model.
    crystal, links = None, None
    in_model = any_closed = False
    own_links: list[str] = []
    line = ""
    for line in lines:
        if line.startswith(("ATOM", "HETATM")):
            atoms.append(line)
            numbers.append(lines.number)
            lines.check_size(len(atoms))
        elif line.startswith("CRYST1"):
            crystal = Block([line], [lines.number])
        elif line.startswith(("SCALE1", "SCALE2", "SCALE3")) and crystal is not None:
            crystal = Block([*crystal.lines, line], [*crystal.numbers, lines.number])
        elif line.startswith("CONECT") and atoms:
            own_links.append(line)
        elif line.startswith("MODEL"):
            in_model = True
        elif line.startswith("END"):
            if links is None and line.startswith("ENDMDL"):
                links = _closing_links(lines)
            if atoms:
                yield partial(_pdb_frame, Block(atoms, numbers), crystal, own_links or links or [], declared)
            atoms, numbers, own_links = [], [], []
            in_model, any_closed = False, True
    if in_model or (atoms and (any_closed or _is_cut_short(line, atoms))):
        raise lines.truncated()
    if atoms:
        yield partial(_unclosed_frame, Block(atoms, numbers), crystal, own_links, declared)


def _is_cut_short(last: str, atoms: list[str]) -> bool:
    """Whether the file ends within an atom's record."""
    if last.endswith("\n") or not last.startswith(("A", "H")):
        return False
    return len(last) < min(len(line.rstrip()) for line in atoms[-50:-1] or atoms)


def _closing_links(lines: Lines) -> list[str]:
    """The CONECT records that follow the last model, and hold for all unless others have their own."""
    found: list[str] = []
    for line in lines.tail():
        if line.startswith("CONECT"):
            found.append(line)
        elif found and line.startswith(("ATOM", "HETATM")):
            return []
    return found


def _unclosed_frame(
    body: Block, crystal: Block | None, links: list[str], declared: Mapping[str, int]
) -> Atoms:
    atoms = _pdb_frame(body, crystal, links, declared)
    add_note(atoms, f"it has no END line: check that its {len(atoms):,} atoms are all there are")
    return atoms


def _gro_frame(title: str, body: Block, box: Block, declared: Mapping[str, int]) -> Atoms:
    # The distance between two decimal points gives the precision that the file was written with.
    points = [match.start() for match in re.finditer(r"\.", body.lines[0][20:])]
    width = points[1] - points[0] if len(points) > 1 else 8
    positions = _positions(body, 20, width)
    fields = box.lines[0].split()
    complete = box.lines[0].endswith("\n") or decimals(box.lines[0]) >= decimals("".join(fields[:1]))
    if len(fields) not in (3, 9) or not complete:
        raise box.too_short(0, "should hold the box, as 3 or 9 numbers")
    cell = np.zeros((3, 3))
    cell.flat[[0, 4, 8, 1, 2, 3, 5, 6, 7][: len(fields)]] = [10 * box.parse([field])[0] for field in fields]
    atoms = Atoms(positions=10 * positions, cell=cell, pbc=cell.any(1))
    _name_atoms(atoms, body, body.fixed(10, 15), body.fixed(5, 10), body.fixed(0, 10), declared)
    if time := re.search(r"\bt=\s*(-?\d+\.?\d*(?:[eE][-+]?\d+)?)", title):
        atoms.info["time_ps"] = float(time[1])
    return atoms


def _pdb_frame(body: Block, crystal: Block | None, links: list[str], declared: Mapping[str, int]) -> Atoms:
    atoms = Atoms(positions=_positions(body, 30, 8))
    if crystal is not None:
        _set_pdb_cell(atoms, crystal)
    atoms.arrays["occupancy"] = body.parse([text or "1" for text in body.fixed(54, 60).tolist()])
    stated = body.elements(body.fixed(76, 78).tolist(), {}, lambda text: element_of_symbol(text) or -1, "")
    _name_atoms(atoms, body, body.fixed(12, 16), body.fixed(17, 21), body.fixed(17, 27), declared, stated)
    kinds, kind = np.unique(body.fixed(77, 81), return_inverse=True)
    if any(charges := [_formal_charge(text) for text in kinds.tolist()]):
        atoms.set_initial_charges(np.array(charges)[kind])
    if links:
        declare_bonds(atoms, _linked_atoms(links, body.fixed(6, 11).tolist()))
    locations = body.fixed(16, 17)
    if not np.any(locations != ""):
        return atoms
    occupancy = atoms.arrays["occupancy"]
    occupancy[occupancy <= 0] = 1.0
    atoms.arrays[disorder.GROUP] = np.unique(np.append(locations, ""), return_inverse=True)[1][:-1]
    atoms.arrays[disorder.LABEL] = np.char.add(atoms.arrays["atomnames"], locations)
    return disorder.major_alternative(atoms)


def _formal_charge(text: str) -> int:
    """The standard has 2+, and some programs write +2 or a bare sign."""
    found = re.fullmatch(r"[A-Za-z]?\s*(\d?)([+-])(\d?)", text)
    return int(found[2] + (found[1] or found[3] or "1")) if found else 0


def _linked_atoms(links: list[str], serials: list[str]) -> np.ndarray:
    """Serial numbers wrap around in large files, and those that recur name no atom."""
    counts = Counter(serials)
    rows = {serial: row for row, serial in enumerate(serials) if counts[serial] == 1}
    bonds = []
    for line in links:
        # Later columns once held hydrogen bonds and salt bridges.
        first, *others = (line[start : start + 5].strip() for start in range(6, 31, 5))
        bonds += [(rows[first], rows[other]) for other in others if first in rows and other in rows]
    return np.array(bonds)


def _set_pdb_cell(atoms: Atoms, crystal: Block) -> None:
    """`crystal` holds the CRYST1 line, and any SCALE lines after it."""
    scale = Block(crystal.lines[1:4], crystal.numbers[1:4])
    crystal = Block(crystal.lines[:1], crystal.numbers[:1])
    edges = (6, 15, 24, 33, 40, 47, 54)
    parameters = np.array([crystal.parse(crystal.fixed(a, b))[0] for a, b in zip(edges, edges[1:])])
    # Edges of 0 or 1 Å are the convention for a structure without a cell.
    if (parameters[:3] <= 1).all():
        return
    if crystal.lines[0][55:66].replace(" ", "").strip() not in ("", "P1"):
        raise crystal.error(0, "names a space group other than P 1: save the whole cell, or the CIF")
    angles = parameters[3:]
    if not (np.isfinite(parameters).all() and 2 * angles.max() < angles.sum() < 360):
        raise crystal.error(0, "describes no cell")
    atoms.cell, atoms.pbc = Cell.fromcellpar(parameters), parameters[:3] > 0
    if len(scale.lines) == 3 and atoms.pbc.all():
        reciprocal = np.column_stack([scale.parse(scale.fixed(start, start + 10)) for start in (10, 20, 30)])
        atoms.cell = _turned(atoms.cell.array, reciprocal)


def _turned(cell: np.ndarray, reciprocal: np.ndarray) -> np.ndarray:
    """CRYST1 has more digits than SCALE, which only tells how the cell lies in the atoms' axes."""
    transposed = reciprocal.T @ cell
    if abs(transposed @ transposed.T - np.eye(3)).max() > _SAME_CELL:
        # A placeholder, or left from another cell.
        return cell
    left, _, right = np.linalg.svd(transposed)
    turn = (left @ right).T
    return cell if abs(turn - np.eye(3)).max() < _SAME_CELL else cell @ turn


def _positions(body: Block, start: int, width: int) -> np.ndarray:
    for row, line in enumerate(body.lines):
        if len(line.rstrip("\n")) < start + 3 * width:
            raise body.too_short(row, "is too short to hold a position in the format's fixed columns")
    starts = range(start, start + 3 * width, width)
    return np.stack([body.parse([line[a : a + width] for line in body.lines]) for a in starts], axis=1)


def _name_atoms(
    atoms: Atoms,
    body: Block,
    names: np.ndarray,
    residue_names: np.ndarray,
    residue_labels: np.ndarray,
    declared: Mapping[str, int],
    stated: np.ndarray | None = None,
) -> None:
    # Numbers wrap around in large files and recur in each chain. That is harmless, as bonds part such twins.
    residues = np.unique(residue_labels, return_inverse=True)[1]
    numbers = numbers_from_names(names, residues, declared)
    if stated is not None:
        numbers = np.where((stated < 0) | np.isin(names, list(declared)), numbers, stated)
    if (numbers < 0).any():
        row = int(numbers.argmin())
        raise body.error(
            row, f"has an atom name that tells no element (give it as --elements {names[row]}=C)"
        )
    atoms.numbers = numbers
    atoms.arrays.update({"mol-id": residues, "residuenames": residue_names, "atomnames": names})
