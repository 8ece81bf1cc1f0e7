"""Numbered lines of text, and errors that name them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TextIO

import numpy as np
from ase import Atoms

from ase_orbml.structure.checks import MAX_FRAME_ATOMS
from ase_orbml.structure.names import ANY_OTHER

LONGEST_LINE = 1_000_000
Frames = Iterator[Callable[[], Atoms]]
# Named structures that have nothing to do with each other, unlike the frames of a trajectory.
Structures = list[tuple[str, Callable[[], Atoms]]]


class FormatError(ValueError):
    """A fault whose cause the reader has named."""


@dataclass(frozen=True)
class Block:
    """Lines of a file with their line numbers."""

    lines: list[str]
    numbers: Sequence[int]

    def error(self, row: int, fault: str) -> FormatError:
        line = self.lines[row]
        return FormatError(f"line {self.numbers[row]} {fault}: {line.strip()[:80]!r}")

    def too_short(self, row: int, fault: str) -> FormatError:
        """A short line without a line end is where the file was cut."""
        cut = "" if self.lines[row].endswith("\n") else ", so the file is truncated"
        return self.error(row, fault + cut)

    def columns(self, width: int) -> list[Sequence[str]]:
        """The first `width` columns of lines whose fields are separated by blanks."""
        rows = [line.split() for line in self.lines]
        for row, fields in enumerate(rows):
            if len(fields) < width:
                raise self.too_short(row, f"has {len(fields)} fields where {width} are needed")
        return list(islice(zip(*rows), width))

    def fixed(self, start: int, stop: int) -> np.ndarray:
        """One fixed-width column, without its padding."""
        return np.array([line[start:stop].strip() for line in self.lines])

    def parse(self, column: Sequence[str] | np.ndarray, kind: type = float) -> np.ndarray:
        texts = iter(column.tolist() if isinstance(column, np.ndarray) else column)
        try:
            return np.fromiter(map(kind, texts), kind, len(column))
        except (ValueError, OverflowError):
            row = len(column) - 1 - sum(1 for _ in texts)
            wanted = "a whole number" if kind is int else "a number"
            raise self.error(row, f"has {str(column[row])[:30]!r} in place of {wanted}") from None

    def elements(
        self,
        column: Sequence[str],
        declared: Mapping[str, int],
        guess: Callable[[str], int | None],
        fault: str,
    ) -> np.ndarray:
        """The atomic number behind each text: as the user declared it, or else as `guess` has it."""
        found = {text: declared[text] if text in declared else guess(text) for text in dict.fromkeys(column)}
        for text, number in found.items():
            if number is None and ANY_OTHER not in declared:
                raise self.error(list(column).index(text), fault.format(text[:30]))
            found[text] = declared[ANY_OTHER] if number is None else number
        return np.array([found[text] for text in column])

    def check_complete(self) -> None:
        """A file cut within its last number still parses, but it has lost decimals and its line end."""
        if len(self.lines) > 1 and not self.lines[-1].endswith("\n"):
            *earlier, last = (decimals(line) for line in self.lines[-50:])
            if last < min(earlier):
                raise self.error(
                    -1,
                    "ends in a shorter number than the lines before it and has no line end, as if truncated "
                    "(if it is whole, add the line end)",
                )


class Lines:
    """Reads a file once, front to back. `number` is that of the last line read."""

    def __init__(
        self,
        file: TextIO,
        tail: Callable[[], Iterable[str]] = tuple,
        beside: "Callable[[str], Lines | None]" = lambda name: None,
    ) -> None:
        """`tail` gives the lines from the file's last frame on, or from any earlier line.

        `beside` gives those of another file in its folder, if there is one of that name.
        """
        self.beside = beside
        self.tail = tail
        self._lines = iter(partial(file.readline, LONGEST_LINE), "")
        self.number = 0

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        line = next(self._lines)
        self.number += 1
        if len(line) == LONGEST_LINE:
            raise FormatError(f"line {self.number} is longer than the limit of {LONGEST_LINE:,} characters")
        if "\0" in line:
            raise FormatError(f"line {self.number} is not UTF-8 text: the file is binary or UTF-16")
        return line

    def take(self, count: int) -> Block:
        first, lines = self.number + 1, list(islice(self, count))
        if len(lines) < count:
            raise self.truncated()
        return Block(lines, range(first, first + count))

    def truncated(self) -> FormatError:
        return FormatError(f"the file is truncated: it ends at line {self.number}, in the middle of a frame")

    def atom_count(self, line: str) -> int:
        """The number of atoms that `line`, the last one read, declares."""
        text = line.strip()
        if not (text.isdecimal() and len(text) < 100):
            raise Block([line], [self.number]).error(0, "should hold the number of atoms")
        if not int(text):
            raise FormatError(f"the frame at line {self.number} is empty: it has no atoms")
        self.check_size(int(text))
        return int(text)

    def check_size(self, n_atoms: int) -> None:
        if n_atoms > MAX_FRAME_ATOMS:
            raise FormatError(
                f"the frame at line {self.number} is too large: it has {n_atoms:,} atoms, and the limit is "
                f"{MAX_FRAME_ATOMS:,}"
            )


def decimals(line: str) -> int:
    """The count of characters after the point in a line's last field."""
    return len("".join(line.split()[-1:]).partition(".")[2])
