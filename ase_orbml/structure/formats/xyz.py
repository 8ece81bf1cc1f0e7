"""XYZ and extended XYZ."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from ase_orbml.structure.checks import STATE_SPELLINGS, state_quantity
from ase_orbml.structure.formats.text import Block, Frames, Lines
from ase_orbml.structure.names import element_of_name, element_of_symbol

_ARRAY_NAMES = {"pos": "positions", "Z": "numbers", "charge": "initial_charges", "charges": "initial_charges"}
_LAYOUT_KEYS = ("Lattice", "Properties", "pbc")
# One of those keys with a value of its form. "Lattice energy = -70" and "lattice=fcc" are free text.
_EXTENDED = re.compile(
    r"""(?<!\S)(
        lattice \s*=\s* ( ["'\[{] \W* \d | ([-+.\d]+ [\s,]+){3} )
        | properties \s*=\s* \S+ :
        | pbc \s*= \W* [TF01] (rue|alse)? \b
    )""",
    re.I | re.X,
)


def read_xyz(lines: Lines, declared: Mapping[str, int]) -> Frames:
    for line in lines:
        if line.strip():
            count = lines.atom_count(line)
            yield partial(_frame, lines.take(1), lines.take(count), declared)


def _frame(comment: Block, body: Block, declared: Mapping[str, int]) -> Atoms:
    info = _header(comment)
    layout = str(info.pop("Properties", "species:S:1:pos:R:3")).split(":")
    if len(layout) % 3 or not all(width.isdecimal() and int(width) for width in layout[2::3]):
        raise comment.error(0, "has Properties that are not a list of name:type:columns")
    widths = [int(width) for width in layout[2::3]]
    columns, arrays = iter(body.columns(sum(widths))), {}
    body.check_complete()
    for name, kind, width in zip(layout[::3], layout[1::3], widths):
        texts = [next(columns) for _ in range(width)]
        if name in ("species", "Z"):
            fault = "has {0!r} in place of an element (name it with --elements {0}=C)"
            arrays["numbers"] = body.elements(texts[0], declared, _element, fault)
            continue
        if kind in ("R", "I"):
            values = np.array([body.parse(column, float if kind == "R" else int) for column in texts])
        else:
            values = np.isin(texts, ("T", "True")) if kind == "L" else np.array(texts)
        arrays[_ARRAY_NAMES.get(name, name)] = values[0] if width == 1 else values.T.copy()
    if "numbers" not in arrays or np.shape(arrays.get("positions", [])) != (len(body.lines), 3):
        raise comment.error(0, "has Properties without species and pos")
    lattice = info.pop("Lattice", None)
    pbc = info.pop("pbc", lattice is not None)
    if np.shape(pbc) not in ((), (3,)) or np.asarray(pbc).dtype.kind not in "bi":
        raise comment.error(0, 'has a pbc that is not like "T T F"')
    cell = None if lattice is None else lattice.T
    atoms = Atoms(arrays.pop("numbers"), arrays.pop("positions"), cell=cell, pbc=pbc, info=info)
    atoms.arrays.update(arrays)
    return atoms


def _header(comment: Block) -> dict[str, Any]:
    """The keys of an extended XYZ comment, or what can be made of free text."""
    line = comment.lines[0].strip()
    if "=" not in line:
        return {"comment": line, **_stated(line)} if line else {}
    from ase.io.extxyz import key_val_str_to_dict

    extended = _EXTENDED.search(line)
    # The format allows a Lattice in nested brackets, and ASE does not.
    line = re.sub(r"(?<=Lattice=)\[\s*\[.*?\]\s*\]", lambda rows: _quoted_numbers(rows[0]), line)
    try:
        info = key_val_str_to_dict(line)
    except (ValueError, IndexError, OverflowError) as error:
        if extended:
            raise comment.error(0, f"cannot be read as key=value pairs ({error})") from None
        info = {"comment": line}
    # ASE takes each bare word for a key whose value is True.
    for key in _LAYOUT_KEYS:
        if not extended or (info.get(key) is True and not re.search(rf"{key}\s*=", line)):
            info.pop(key, None)
    if not extended:
        return {**{key: value for key, value in info.items() if not state_quantity(key)}, **_stated(line)}
    for key in _LAYOUT_KEYS:
        if key not in info and (other := re.search(rf"(?<!\S)({key})\s*=", line, re.I)) and other[1] != key:
            raise comment.error(0, f"must spell {other[1]} as {key}")
    if re.search(r"(?<!\S)Lattice\s*=", line) and np.asarray(info.get("Lattice")).dtype.kind not in "fi":
        raise comment.error(0, "has a Lattice that is not nine numbers in quotes")
    # Free text may stand among the keys. A key named q is the user's own.
    keyed = {state_quantity(key) for key, value in info.items() if value is not True}
    stated = _stated(re.sub(r"\bq=\S+", "", line))
    return info | {quantity: value for quantity, value in stated.items() if quantity not in keyed}


def _quoted_numbers(text: str) -> str:
    return '"' + re.sub(r"[][,]", " ", text) + '"'


def _stated(text: str) -> dict[str, float]:
    """The charge and spin in free text, such as `Charge: 2+` or `q=-1, mult 2`."""
    found = {}
    for quantity, words in STATE_SPELLINGS.items():
        start = rf"(?:{words})\s*(?:[=:]|is|of)?" + r"|q\s*=(?!\s*\S*\.)" * (quantity == "charge")
        value = r"""\s*["'(]?([+-]?)(\d+(?:\.\d*)?(?:e[+-]?\d+)?)([+-]?)(?:e|(?!\w))"""
        if match := re.search(rf"(?<![\w-])(?:{start}){value}", text, re.I):
            number = float((match[1] or match[3]) + match[2])
            found[quantity] = int(number) if number.is_integer() else number
    # Quantum chemistry programs take a comment of two numbers for the charge and the multiplicity.
    if match := re.fullmatch(r"([+-]?[0-4])[\s,]+([1-6])", text):
        found = {"charge": int(match[1]), "multiplicity": int(match[2])}
    return found


def _element(text: str) -> int | None:
    if text.isdecimal():
        return int(text) if len(text) < 4 and int(text) < len(chemical_symbols) else None
    # Trajectory viewers write atom names here, where CA is a carbon.
    return (
        element_of_name(text)
        if text.isupper() and (len(text) > 1 or text == "M")
        else element_of_symbol(text)
    )
