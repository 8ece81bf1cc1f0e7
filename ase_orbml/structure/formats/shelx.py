"""SHELX .res and .ins files. gemmi has no reader for them, but applies their symmetry."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import takewhile

import numpy as np
from ase import Atoms

from ase_orbml.structure.crystal import disorder, space_groups
from ase_orbml.structure.crystal.expansion import make_cell, whole_cell
from ase_orbml.structure.formats.text import Block, FormatError, Lines, Structures
from ase_orbml.structure.names import element_of_symbol

# Any other line that has an atom's numbers is an atom.
_INSTRUCTIONS = """ABIN ACTA AFIX ANIS ANSC ANSR BASF BEDE BIND BLOC BOND BUMP CELL CGLS CHIV CONF CONN DAMP
DANG DEFS DELU DFIX DISP EADP EGEN EQIV ESEL EXTI EXYZ FLAT FMAP FREE FVAR GRID HFIX HOPE HTAB INIT ISOR L.S.
LATT LAUE LIST LONE MERG MOLE MORE MPLA NCSY NEUT OMIT PART PATT PHAN PLAN PRIG RESI RIGU RTAB SADI SAME SFAC
SHEL SIMU SIZE SPEC STIR SUMP SWAT SYMM TEMP TEXP TIME TITL TREF TWIN TWST UNIT VECT WGHT WIGL WPDB XNPD
ZERR"""
_KNOWN = frozenset(_INSTRUCTIONS.split())
# An occupancy of 1, held fixed.
_FIXED_FULL = 11.0


def read_shelx(lines: Lines, declared: Mapping[str, int]) -> Structures:
    """One structure, or one for each TITL where files were joined."""
    records: list[list[Block]] = [[]]
    ended = in_fragment = False
    for card in _with_includes(lines, set()):
        name = _name(card)
        if name == "TITL" and ended:
            records.append([])
            ended = False
        # Peaks and the next cycle's weights follow the end.
        ended |= name in ("HKLF", "END")
        if not (ended or in_fragment or name == "FRAG"):
            records[-1].append(card)
        in_fragment = name == "FRAG" or (in_fragment and name != "FEND")
    if not ended:
        rows = [card.lines[0] for card in records[-1] if _name(card) not in _KNOWN and not _included(card)]
        Block(rows, [lines.number] * len(rows)).check_complete()
    return [(_title(cards), partial(_frame, cards, declared)) for cards in records]


def _with_includes(lines: Lines, seen: set[str]) -> Iterator[Block]:
    """A line +NAME stands for that file's cards, up to its END. It stays if the file is not at hand."""
    for card in _cards(lines):
        name = _included(card)
        included = lines.beside(name) if name and name not in seen else None
        if included is None:
            yield card
        else:
            seen.add(name)
            yield from takewhile(lambda own: _name(own) != "END", _with_includes(included, seen))


def _included(card: Block) -> str:
    return card.lines[0].lstrip("+").strip() if card.lines[0].startswith("+") else ""


def _cards(lines: Lines) -> Iterator[Block]:
    """Each instruction or atom as one line. An indented line that continues none is a comment."""
    for line in lines:
        number = lines.number
        if line[0].isspace() or line[:3].upper() == "REM" or line[0] in "!#":
            continue
        text = line.partition("!")[0]
        while text.rstrip().endswith("=") and text[:4].upper() != "TITL":
            text = text.rstrip()[:-1] + " " + lines.take(1).lines[0].partition("!")[0]
        yield Block([text], [number])


def _name(card: Block) -> str:
    """An instruction may carry a residue's name, as in SADI_THF."""
    return "".join(card.lines[0].split()[:1]).partition("_")[0][:4].upper()


def _title(cards: list[Block]) -> str:
    return next(("".join(card.lines[0].split()[1:2]) for card in cards if _name(card) == "TITL"), "")


def _values(card: Block, start: int, least: int, most: int | None = None) -> np.ndarray:
    card.columns(start + least)
    return np.array([card.parse([word])[0] for word in card.lines[0].split()[start:][:most]])


def _frame(cards: list[Block], declared: Mapping[str, int]) -> Atoms:
    def named(name: str) -> list[Block]:
        return [card for card in cards if _name(card) == name]

    if not named("CELL"):
        raise FormatError("it has no CELL line")
    if named("MOVE"):
        raise named("MOVE")[0].error(0, "moves atoms, which is not supported: use the refined .res file")
    lattice = int(_values(named("LATT")[0], 1, 1, 1)[0]) if named("LATT") else 1
    if not 1 <= abs(lattice) <= len(space_groups.CENTRINGS):
        raise named("LATT")[0].error(0, "names no lattice type")
    listed = space_groups.parse_operations(card.lines[0][4:].strip() for card in named("SYMM"))
    operations = space_groups.with_lattice(listed, space_groups.CENTRINGS[abs(lattice) - 1], lattice > 0)
    # The long form of SFAC follows one element with its coefficients.
    kinds = [word for card in named("SFAC") for word in re.findall(r"(?<=[\s$])[A-Za-z]\S*", card.lines[0])]
    variables = [value for card in named("FVAR") for value in _values(card, 1, 0)]
    sites = _sites(cards, kinds, variables, declared)
    sites.cell, sites.pbc = make_cell(_values(named("CELL")[0], 2, 6, 6)), True
    sites.set_scaled_positions(sites.positions)
    atoms = whole_cell(sites, {"listed": operations}, shared=True)
    absent = next((card for card in cards if _included(card)), None)
    if absent and named("UNIT"):
        # Most included files hold only restraints, and are left behind when a structure is passed on.
        counts = zip(kinds, _values(named("UNIT")[0], 1, 0))
        heavy = sum(count for kind, count in counts if element_of_symbol(kind) != 1)
        if np.count_nonzero(atoms.numbers > 1) < heavy - 0.5:
            raise absent.error(0, "includes a file that is not beside it, and UNIT counts more atoms: add it")
    return atoms


def _sites(
    cards: list[Block], kinds: list[str], variables: list[float], declared: Mapping[str, int]
) -> Atoms:
    rows = []
    part, part_occupancy = 0, _FIXED_FULL
    for card in cards:
        label = "".join(card.lines[0].split()[:1])
        if _name(card) == "PART":
            values = _values(card, 1, 1, 2)
            part = int(values[0])
            part_occupancy = values[1] if len(values) > 1 else _FIXED_FULL
        if _name(card) in _KNOWN or _included(card) or re.fullmatch(r"Q\d*", label, re.I):
            continue
        kind, *place, occupancy = [*_values(card, 1, 4, 5), _FIXED_FULL][:5]
        if kind not in range(1, len(kinds) + 1):
            raise card.error(0, f"has the scattering type {kind:g}, but SFAC lists {len(kinds)}")
        symbol = kinds[int(kind) - 1]
        number = declared.get(label, declared.get(symbol, element_of_symbol(symbol)))
        if number is None:
            raise card.error(0, f"has the type {symbol}, which is no element (give --elements {symbol}=C)")
        codes = [*place, occupancy if part_occupancy == _FIXED_FULL else part_occupancy]
        *place, occupancy = (_decoded(code, variables, card) for code in codes)
        if occupancy > 0:
            rows.append((label, number, place, occupancy, part))
    if not rows:
        raise FormatError("it holds no atoms")
    labels, numbers, places, occupancies, parts = map(np.array, zip(*rows))
    sites = Atoms(numbers, places)
    sites.arrays.update({"occupancy": occupancies, disorder.GROUP: parts, disorder.LABEL: labels})
    return sites


def _decoded(code: float, variables: list[float], card: Block) -> float:
    """10 m + p is p for m up to 1, p times free variable m above that, and p (variable - 1) for -m."""
    if not abs(code) < 10 * max(len(variables), 1) + 5:
        raise card.error(0, f"has {code:g}, which refers to a free variable that FVAR does not give")
    index = round(code / 10)
    factor = code - 10 * index
    return factor if abs(index) <= 1 else factor * (variables[abs(index) - 1] - (index < 0))
