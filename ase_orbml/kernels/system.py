"""The plain arrays that the compiled paths work on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from torch import Tensor

from ase_orbml.structure.periodic import reduced_lattice
from ase_orbml.structure.topology import Group, Topology

ArrayOrTensor: TypeAlias = np.ndarray | Tensor

# Å. Atoms of two molecules closer than this overlap or have bonded: both heavy, one heavy, neither.
CLASH = (1.6, 0.95, 0.5)
# Of a cut bond's two sites, the images within this many clash distances are the joined ones.
JOINED = 2.1
# Forces skip the parts of a carrier below this share of its largest, which single precision would lose.
NEGLIGIBLE = 1e-7
# A bond that needs a factor outside these to reach its fixed length has broken or collapsed.
STRETCH_LIMITS = (0.45, 1.7)
# eV. No level of the tight-binding matrices lies further from zero.
SPECTRUM_BOUND = 100.0
# Equivalent edges whose lengths differ by more than this share are cis and trans, not one vibrating edge.
SAME_EDGE = 0.1
# An orbital's sign is set on the first anchor that holds this share of its largest coefficient.
ANCHOR_SHARE = 0.25
# eV. Levels closer than this are one level to single precision, and their mixing gives no force.
DEGENERATE = 1e-4
# With the molecule's axis, this spans the frame of a linear molecule, which has no plane of its own.
LAB_DIRECTION = (0.2672612, 0.5345225, 0.8017837)


class Template(NamedTuple):
    """One species and carrier, in canonical atom order. See reference.Parameters for the model's terms.

    edges: (e, 2), the first `len(mixing)` of them bonds. edge_classes: (e,) equal for equivalent edges.
    frontier: the index of the HOMO or LUMO; `direction` leads away from the gap.
    multiplicity: how many frontier levels the bond graph's symmetry would make equal.
    frames: (n, 3) a centre and two of its neighbours, which span each atom's body-fixed axes; the last is
        -1 in a linear molecule. anchors: (4n,) components of a signature, the most dependable first.
    watched: (w, 2) atom pairs, and limits: (w, 2) the squared distances that they must stay between.
    """

    elements: np.ndarray
    n_heavy: int
    parents: np.ndarray
    masses: np.ndarray
    edges: np.ndarray
    edge_classes: np.ndarray
    lengths: np.ndarray
    onsite: np.ndarray
    charges: np.ndarray
    hopping: np.ndarray
    gains: np.ndarray
    mixing: np.ndarray
    shift: float
    frontier: int
    direction: int
    multiplicity: int
    frames: np.ndarray
    anchors: np.ndarray
    watched: np.ndarray
    limits: np.ndarray

    @property
    def n_basis(self) -> int:
        return len(self.elements) + 3 * self.n_heavy


class Lattice(NamedTuple):
    """basis: the shortest periodic vectors, completed by orthonormal ones. dual: its inverse.

    periodic: (3,) 1.0 or 0.0 for each row. to_cell: turns steps along `basis` into the caller's shifts.
    """

    basis: np.ndarray
    dual: np.ndarray
    periodic: np.ndarray
    to_cell: np.ndarray


class Box(NamedTuple):
    """A frame's (3, 3) cell, and the lattice that goes with it."""

    cell: ArrayOrTensor
    lattice: Lattice


def make_lattice(cell: np.ndarray, pbc: np.ndarray) -> Lattice:
    basis = np.eye(3)
    to_cell = np.eye(3, dtype=np.int64)
    if pbc.any():
        basis[pbc] = reduced_lattice(cell, pbc)
        basis[~pbc] = np.linalg.svd(basis[pbc])[2][pbc.sum() :]
        to_cell[np.ix_(pbc, pbc)] = np.rint(basis[pbc] @ np.linalg.pinv(cell[pbc]))
    return Lattice(basis, np.linalg.inv(basis), pbc.astype(float), to_cell)


OPEN = Box(np.zeros((3, 3)), make_lattice(np.zeros((3, 3)), np.zeros(3, bool)))


@dataclass(frozen=True, eq=False)
class Part:
    """The copies of one species, each with `n_orbitals` sites.

    guess: about where their matrices' frontier level lies, in eV. A good one saves time, and no more.
    """

    template: Template
    group: Group
    n_orbitals: int
    guess: float

    @property
    def levels(self) -> np.ndarray:
        return self.template.frontier + self.template.direction * np.arange(self.n_orbitals, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class System:
    """table: the radial functions, as in reference.couplings. Sites follow their molecules' order.

    topology: the frame's, or None for loose molecules that have been checked already.
    bonded_table: those for the joined images of sites that share a cut bond, or None to leave them out.
    """

    parts: tuple[Part, ...]
    table: np.ndarray
    cutoff: float
    topology: Topology | None = None
    bonded_table: np.ndarray | None = None

    @cached_property
    def part_of_molecule(self) -> np.ndarray:
        parts = np.empty(sum(len(part.group.molecules) for part in self.parts), np.int64)
        for k, part in enumerate(self.parts):
            parts[part.group.molecules] = k
        return parts

    @cached_property
    def molecule(self) -> np.ndarray:
        """(sites,)"""
        counts = np.array([part.n_orbitals for part in self.parts])[self.part_of_molecule]
        return np.repeat(np.arange(len(counts), dtype=np.int64), counts)

    @cached_property
    def bonded(self) -> np.ndarray:
        """(molecules, most) each molecule's partners across cut bonds, padded with -1."""
        cuts = np.zeros((0, 2), np.int64) if self.topology is None else self.topology.bonded
        own, other = np.unique(np.concatenate([cuts, cuts[:, ::-1]]), axis=0).T
        column = np.arange(len(own)) - np.searchsorted(own, own)
        table = np.full((len(self.part_of_molecule), column.max(initial=0) + 1), -1, np.int64)
        table[own, column] = other
        return table

    @cached_property
    def sites(self) -> tuple[np.ndarray, ...]:
        """Per part, (copies, n_orbitals)."""
        firsts = (np.searchsorted(self.molecule, part.group.molecules) for part in self.parts)
        return tuple(first[:, None] + np.arange(part.n_orbitals) for first, part in zip(firsts, self.parts))


class Sparse(NamedTuple):
    """A frame's site energies and its couplings, as arrays or tensors; see Hamiltonian."""

    site_energies: ArrayOrTensor
    centers: ArrayOrTensor
    molecule: ArrayOrTensor
    pairs: ArrayOrTensor
    shifts: ArrayOrTensor
    vectors: ArrayOrTensor
    couplings: ArrayOrTensor
    cell: ArrayOrTensor


class Weights(NamedTuple):
    """The coefficients of a sum to differentiate.

    pairs: (p,) of the couplings. levels: per part, (copies, k, k) of each molecule's own matrix.
    atoms: per part, (copies, n, 3) of the whole molecules' coordinates, or None for no such terms.
    """

    pairs: ArrayOrTensor
    levels: list[ArrayOrTensor]
    atoms: list[np.ndarray] | None = None
