"""Part one conjugated system into its repeat units, whatever the order of its atoms.

Each ring system is a unit. What joins two of them, such as a vinylene, or hangs on one, is a linker.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ase_orbml.structure.bonding.canonical import canonical_ranks
from ase_orbml.structure.bonding.graphs import Neighbours, arm_lists, longest_path, neighbour_lists
from ase_orbml.structure.periodic import Pairs

# Conjugated systems with this many units in a row are checked for a repeat.
_FEWEST_UNITS = 3
_LONGEST_PERIOD = 12


@dataclass(frozen=True, eq=False)
class System:
    """n conjugated atoms.

    Attributes:
        numbers, degrees: (n,) their elements, and their bonds in the whole molecule.
        bonds: those among them.
        part: (n,) the first atom of each atom's unit or linker.
        is_unit: (n,) false in a linker.
    """

    numbers: np.ndarray
    degrees: np.ndarray
    bonds: Pairs
    part: np.ndarray
    is_unit: np.ndarray


class Chain:
    """A system of several parts, with every choice among them made by its bonds and not by its numbering."""

    def __init__(self, system: System) -> None:
        self._system = system
        links = _ordered_links(system)
        self._arms = arm_lists(len(system.part), system.part[links])
        self._links = links
        self._branches = np.bincount(system.bonds.ends.ravel())
        # A group that hangs on a unit, such as a nitrile, must not pass for the chain's end.
        in_chain = system.is_unit | np.array([len(arms) > 1 for arms in self._arms])
        ends = system.part[links]
        ends = ends[in_chain[ends].all(1)]
        start = ends[0, 0] if len(ends) else system.part[system.is_unit][0]
        backbone = longest_path(neighbour_lists(len(system.part), ends), int(start))
        self._backbone = [part for part in backbone if system.is_unit[part]]

    def repeats(self) -> bool:
        """Whether its units hold two periods, if need be without its end groups."""
        kinds = np.bincount(self._system.part, self._system.numbers)[self._backbone].tolist()
        return any(
            len(row) >= max(_FEWEST_UNITS, 2 * period) and row[period:] == row[:-period]
            for row in (kinds, kinds[1:-1])
            for period in range(1, min(len(row) // 2, _LONGEST_PERIOD) + 1)
        )

    def units(self) -> np.ndarray:
        """(n,) the first atom of the ring system that each atom goes with."""
        system = self._system
        unit = system.part.copy()
        neighbours = [[part for part, _ in arms] for arms in self._arms]
        for part, before in _depth_first(neighbours, self._backbone[0]):
            if not system.is_unit[part]:
                holders = self._holders(part)
                unit[part] = before if before in holders else holders[0]
        return unit[system.part]

    def _holders(self, linker: int) -> list[int]:
        """The units at a linker's heaviest, then most branched, ends.

        A lone pair or a nitrile moves the levels of the ring beside it, so they must stay together.
        """
        system = self._system
        weights = []
        for _, link in self._arms[linker]:
            i, j = self._links[link]
            end = i if system.part[i] == linker else j
            weights.append((system.numbers[end], self._branches[end]))
        return [unit for (unit, _), own in zip(self._arms[linker], weights) if own == max(weights)]


def _ordered_links(system: System) -> np.ndarray:
    """(links, 2) the bonds between parts, in an order of their atoms' ranks. Lengths part symmetric ones."""
    kinds = np.column_stack([system.numbers, system.degrees]).astype(np.int64)
    ranks = _ranks(kinds.tobytes(), system.bonds.ends.astype(np.int64).tobytes())
    bonds = system.bonds
    links = bonds[system.part[bonds.i] != system.part[bonds.j]]
    reach = np.bincount(bonds.ends.ravel(), bonds.lengths.repeat(2))
    ends = np.take_along_axis(links.ends, np.lexsort((reach[links.ends], ranks[links.ends])), axis=1)
    return ends[np.lexsort((links.lengths, *ranks[ends].T))]


@lru_cache(maxsize=256)
def _ranks(kind_bytes: bytes, bond_bytes: bytes) -> np.ndarray:
    kinds, bonds = (np.frombuffer(data, np.int64).reshape(-1, 2) for data in (kind_bytes, bond_bytes))
    return np.array(canonical_ranks(list(map(tuple, kinds.tolist())), neighbour_lists(len(kinds), bonds)))


def _depth_first(neighbours: Neighbours, start: int) -> Iterator[tuple[int, int]]:
    """Each node with the one that led to it. This order runs one way round an endless chain."""
    seen = set()
    stack = [(start, start)]
    while stack:
        node, before = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node, before
            stack += [(other, node) for other in neighbours[node]]
