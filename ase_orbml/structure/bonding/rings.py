"""The smallest ring through a bond or an angle."""

from collections.abc import Collection

import numpy as np

from ase_orbml.structure.bonding.graphs import arm_lists

LARGEST_RING = 8
# No lattice vector is normal to this direction, to within the length in Å.
_ASKEW, _SAME_PLACE = np.array([1, 2**0.5 / 3, np.pi / 5]), 1e-6


class Rings:
    """The rings of up to `largest` atoms among (b, 2) bonds.

    Given the bonds' (b, 3) `vectors`, a path to a periodic image is no ring.
    """

    def __init__(
        self, bonds: np.ndarray, vectors: np.ndarray | None = None, largest: int = LARGEST_RING
    ) -> None:
        self._largest = largest
        self._ends: list[list[int]] = bonds.tolist()
        degree = np.bincount(bonds.ravel())
        inner = np.flatnonzero((degree[bonds] > 1).all(1))
        self._inner: list[int] = inner.tolist()
        self._arms = [
            [(other, self._inner[k]) for other, k in arms] for arms in arm_lists(len(degree), bonds[inner])
        ]
        # One number for each bond's vector, which a sum of them makes zero only around a true ring.
        self._steps: list[float] = [0.0] * len(bonds) if vectors is None else (vectors @ _ASKEW).tolist()

    def sizes(self) -> np.ndarray:
        """Per bond, the atoms of its smallest ring, or 0."""
        sizes = np.zeros(len(self._ends), int)
        sizes[self._inner] = [len(self._through_bond(bond)) for bond in self._inner]
        return sizes

    def cyclic(self) -> np.ndarray:
        """Per bond, whether a ring holds it."""
        found = np.zeros(len(self._ends), bool)
        for bond in self._inner:
            if not found[bond]:
                found[[own for _, own in self._through_bond(bond)]] = True
        return found

    def through_angle(self, centre: int, first: int, second: int) -> list[tuple[int, int]]:
        """The smallest ring through two bonds of an atom, as its atoms from `centre` on, each with the bond
        that leads to it. Empty if there is none."""
        left, right = (sum(self._ends[bond]) - centre for bond in (first, second))
        place = self._step(centre, second) - self._step(centre, first)
        barred = [bond for _, bond in self._arms[centre]]
        return self._closed([(centre, first), (right, second)], left, place, barred)

    def _through_bond(self, bond: int) -> list[tuple[int, int]]:
        i, j = self._ends[bond]
        return self._closed([(j, bond)], i, self._steps[bond], [bond])

    def _closed(
        self, start: list[tuple[int, int]], goal: int, place: float, barred: Collection[int]
    ) -> list[tuple[int, int]]:
        """The shortest continuation of a path, whose end lies at `place` from `goal`, to that atom."""
        paths, seen = [(start, place)], set()
        for path, place in paths:
            atom, last = path[-1]
            if atom == goal and abs(place) < _SAME_PLACE:
                return path
            if len(path) < self._largest and (image := (atom, round(place / _SAME_PLACE))) not in seen:
                seen.add(image)
                for arm in self._arms[atom]:
                    if arm[1] != last and arm[1] not in barred:
                        paths.append(([*path, arm], place + self._step(atom, arm[1])))
        return []

    def _step(self, atom: int, bond: int) -> float:
        return self._steps[bond] if self._ends[bond][0] == atom else -self._steps[bond]
