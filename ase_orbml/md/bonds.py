"""A frame's bonds, followed from one call of a calculator to the next."""

from dataclasses import dataclass

import numpy as np
from ase import Atoms

from ase_orbml.structure.checks import check_cell, check_coordinates, check_frame
from ase_orbml.structure.molecules import frame_bonds
from ase_orbml.structure.periodic import Pairs, connect, reduced_lattice

# Å. No step of MD or of an optimiser moves an atom this far, and no two atoms are this close.
_JUMP = 0.5


@dataclass(frozen=True, eq=False)
class BondedFrame:
    """n atoms and their b bonds, in a form that neither wrapping nor the choice of the cell changes.

    Attributes:
        numbers, pbc: the frame's.
        lattice: (p, 3) the vectors of its p periodic directions. basis: (p, p) these in terms of the cell's.
        positions: (n, 3) with each molecule in one piece.
        is_new: whether the bonds were found in this geometry, rather than kept from an earlier one.
    """

    numbers: np.ndarray
    pbc: np.ndarray
    lattice: np.ndarray
    basis: np.ndarray
    positions: np.ndarray
    bonds: Pairs
    is_new: bool

    @property
    def shifts(self) -> np.ndarray:
        """(b, p) the lattice steps to the image of each bond's atom j. Only endless molecules have any."""
        inside = self.positions[self.bonds.j] - self.positions[self.bonds.i]
        return _steps(self.bonds.vectors - inside, self.lattice)

    @property
    def key(self) -> bytes:
        """Equal for equal elements, periodic flags and bonds."""
        return b"".join(array.tobytes() for array in (self.numbers, self.pbc, self.bonds.ends, self.shifts))

    def repeated_bonds(self, repeats: np.ndarray) -> Pairs:
        """Those of the supercell with (p,) `repeats`, whose copies are in the order of `np.ndindex`."""
        copies = np.arange(repeats.prod()).reshape(repeats)
        shifts, n, parts = self.shifts, len(self.numbers), []
        for place in np.ndindex(*repeats):
            beside = copies[tuple(((place + shifts) % repeats).astype(int).T)]
            parts.append((self.bonds.i + n * copies[place], self.bonds.j + n * beside))
        i, j = np.concatenate(parts, axis=1)
        return Pairs(
            i, j, np.tile(self.bonds.vectors, (len(parts), 1)), np.tile(self.bonds.lengths, len(parts))
        )


def follow_bonds(last: BondedFrame | None, frame: Atoms) -> BondedFrame:
    """`frame` with the bonds of the `last` one, or with its own if it holds other molecules."""
    if last is None or not np.array_equal(last.numbers, frame.numbers) or (last.pbc != frame.pbc).any():
        return _with_own_bonds(frame)
    check_coordinates(frame.positions, "the frame")
    check_cell(frame.cell.array, frame.pbc, "the frame")
    moved = _with_bonds_of(last, frame)
    if _is_a_step(last, moved):
        return moved
    try:
        return _with_own_bonds(frame)
    except ValueError:
        # A line search or a scan may stretch a molecule beyond recognition, and it is still that molecule.
        return moved


def _with_own_bonds(frame: Atoms) -> BondedFrame:
    check_frame(frame, "the frame")
    bonds, lattice = frame_bonds(frame), reduced_lattice(frame.cell.array, frame.pbc)
    basis = _steps(lattice, frame.cell.array[frame.pbc])
    whole = connect(frame.positions, bonds)[1]
    return BondedFrame(frame.numbers.copy(), frame.pbc.copy(), lattice, basis, whole, bonds, True)


def _with_bonds_of(last: BondedFrame, frame: Atoms) -> BondedFrame:
    """Each bond leads to the image that is most like its last."""
    cell = frame.cell.array[frame.pbc]
    basis = _steps(last.lattice, cell)
    if abs(basis @ cell - last.lattice).max(initial=0) > _JUMP or round(abs(np.linalg.det(basis))) != 1:
        basis = last.basis
    lattice = basis @ cell
    i, j = last.bonds.i, last.bonds.j
    vectors = frame.positions[j] - frame.positions[i]
    vectors -= _steps(vectors - last.bonds.vectors, lattice) @ lattice
    bonds = Pairs(i, j, vectors, np.linalg.norm(vectors, axis=1))
    whole = connect(frame.positions, bonds)[1] if len(lattice) else frame.positions.copy()
    return BondedFrame(last.numbers, last.pbc, lattice, basis, whole, bonds, False)


def _is_a_step(last: BondedFrame, now: BondedFrame) -> bool:
    moves = now.positions - last.positions
    moves -= _steps(moves, now.lattice) @ now.lattice
    return np.linalg.norm(np.vstack([moves, now.lattice - last.lattice]), axis=1).max() < _JUMP


def _steps(vectors: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """(m, p) the whole numbers of lattice vectors that (m, 3) vectors round to."""
    return np.rint(vectors @ np.linalg.pinv(lattice)).astype(int)
