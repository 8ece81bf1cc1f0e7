"""What the Triton kernels read and write, as named tuples of tensors and numbers."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ase_orbml.kernels.reference import N_AMPLITUDES, POWERS, switch_scale
from ase_orbml.kernels.system import Part, System

Shapes = dict[str, tuple[torch.dtype, tuple[int, ...]]]


class Species(NamedTuple):
    """A Template and its Group. edges_of: (n, D) each atom's edges, padded with -1."""

    parents: Tensor
    edges: Tensor
    edges_of: Tensor
    frames: Tensor
    anchor_ranks: Tensor
    watched: Tensor
    lengths: Tensor
    onsite: Tensor
    charges: Tensor
    hopping: Tensor
    gains: Tensor
    mixing: Tensor
    masses: Tensor
    limits: Tensor
    atoms: Tensor
    fixed_lengths: Tensor
    site_of: Tensor
    n: int
    n_heavy: int
    size: int
    n_edges: int
    n_bonds: int
    n_watched: int
    rounds: int
    n_orbitals: int
    frontier: int
    direction: int
    shift: float


class Work(NamedTuple):
    """What one species' programs leave behind for the gradients. `vectors` are signed, `coefficients` raw."""

    local: Tensor
    stretches: Tensor
    vectors: Tensor
    levels: Tensor
    matrices: Tensor
    tridiagonals: Tensor
    coefficients: Tensor
    signs: Tensor


class Model(NamedTuple):
    """bonded_start: where the through-bond functions follow the others in `table`, or 0 if there are none."""

    table: Tensor
    slopes: Tensor
    bonded: Tensor
    bonded_start: int
    kinds: int
    most_bonded: int
    cutoff: float
    switch_scale: float


class Lattice(NamedTuple):
    cell: Tensor
    basis: Tensor
    to_cell: Tensor
    periodic: Tensor
    dual: Tensor


class Sites(NamedTuple):
    """shapes: (sites, 3) where the site's `elements` start, and its heavy and all atoms."""

    molecule: Tensor
    starts: Tensor
    shapes: Tensor
    elements: Tensor
    energies: Tensor
    centers: Tensor
    radii: Tensor
    records: Tensor


class Rows(NamedTuple):
    pairs: Tensor
    shifts: Tensor
    vectors: Tensor
    couplings: Tensor
    raw: Tensor
    contact: Tensor
    table_starts: Tensor


class Arena:
    """Named tensors in one buffer, so that one copy saves a whole result from the next step."""

    def __init__(self, shapes: Shapes, device: str) -> None:
        self.places = {}
        size = 0
        for name, (dtype, shape) in shapes.items():
            length = math.prod(shape) * dtype.itemsize
            self.places[name] = dtype, shape, slice(size, size + length)
            size += -(-length // 256) * 256
        self.buffer = torch.zeros(size, dtype=torch.uint8, device=device)

    def __getitem__(self, name: str) -> Tensor:
        dtype, shape, place = self.places[name]
        return self.buffer[place].view(dtype).view(shape)

    def clone(self) -> "Arena":
        twin = object.__new__(Arena)
        twin.places = self.places
        twin.buffer = self.buffer.clone()
        return twin


def phase_shapes(species: list[Species]) -> Shapes:
    """Each species' present and earlier signatures."""
    return {
        f"{name} {k}": (torch.float32, (*t.site_of.shape, 4 * t.n))
        for k, t in enumerate(species)
        for name in ("signatures", "earlier")
    }


def frame_shapes(n_atoms: int, n_sites: int, n_floats: int, n_phase_bytes: int, n_rows: int) -> Shapes:
    double = torch.float64
    single = torch.float32
    whole = torch.int64
    return {
        "positions": (double, (n_atoms, 3)),
        "lattice": (double, (5, 3, 3)),
        "status": (whole, (8,)),
        "energies": (double, (n_sites,)),
        "centers": (double, (n_sites, 3)),
        "radii": (double, (n_sites,)),
        "records": (single, (n_floats,)),
        "phases_before": (torch.uint8, (n_phase_bytes,)),
        "molecule": (whole, (n_sites,)),
        "pairs": (whole, (n_rows, 2)),
        "shifts": (whole, (n_rows, 3)),
        "vectors": (double, (n_rows, 3)),
        "couplings": (double, (n_rows,)),
        "raw": (single, (n_rows,)),
        "contact": (single, (n_rows,)),
        "table_starts": (torch.int32, (n_rows,)),
    }


def _power_of_two(n: int) -> int:
    return 1 << (int(n) - 1).bit_length()


def upload_species(part: Part, site_of: np.ndarray, device: str) -> tuple[Species, dict[str, int]]:
    """Also the block sizes for its kernels: atoms, basis functions, and an atom's edges and bonds."""
    t = part.template
    n = len(part.template.elements)
    own = t.edges[:, 0]
    order = np.argsort(own, kind="stable")
    column = np.arange(len(own)) - np.searchsorted(own[order], own[order])
    edges_of = np.full((n, _power_of_two(max(16, column.max() + 1))), -1)
    edges_of[own[order], column] = order
    whole = t.parents.clip(0), t.edges, edges_of, t.frames, np.argsort(t.anchors), t.watched
    single = t.lengths, t.onsite, t.charges, t.hopping, t.gains, t.mixing
    arrays = [
        *(a.astype(np.int32) for a in whole),
        *(a.astype(np.float32) for a in single),
        t.masses,
        t.limits,
    ]
    arrays += [part.group.atoms, part.group.fixed_lengths, site_of]
    size = t.n_basis
    counts = n, t.n_heavy, size, len(t.edges), len(t.mixing), len(t.watched), n.bit_length(), part.n_orbitals
    tensors = (torch.tensor(np.ascontiguousarray(array), device=device) for array in arrays)
    bonds = max(4, np.bincount(own[: len(t.mixing)]).max())
    blocks = {"N": _power_of_two(max(32, n)), "S": _power_of_two(max(32, size)), "D": edges_of.shape[1]}
    return Species._make([*tensors, *counts, t.frontier, t.direction, t.shift]), blocks | {
        "B": _power_of_two(bonds)
    }


def make_work(t: Species) -> Work:
    copies, k = t.site_of.shape
    double = (t.n, 3), (t.n,), (k, t.size), (k,)
    single = (t.size, t.size), (2, t.size), (k, t.size), (k,)
    tensors = [t.masses.new_zeros(copies, *shape) for shape in double]
    return Work(*tensors, *(t.onsite.new_zeros(copies, *shape) for shape in single))


def upload_model(system: System, device: str) -> Model:
    coupled = system.bonded_table is not None
    table = np.stack([own for own in (system.table, system.bonded_table) if own is not None])
    arrays = table, table * np.array(POWERS, np.float32), system.bonded
    tensors = (torch.tensor(array, device=device) for array in arrays)
    counts = coupled * system.table.size, len(system.table), system.bonded.shape[1]
    return Model._make([*tensors, *counts, system.cutoff, switch_scale(system.cutoff)])


def upload_sites(system: System, device: str) -> tuple[list[Tensor], int]:
    """The fixed half of Sites, and the length of its records."""
    templates = [part.template for part in system.parts]
    counts = np.array([len(t.elements) for t in templates], np.int64)
    shapes = np.column_stack([counts.cumsum() - counts, [t.n_heavy for t in templates], counts])
    shapes = shapes[system.part_of_molecule[system.molecule]]
    lengths = (3 + N_AMPLITUDES) * shapes[:, 2]
    ends = lengths.cumsum()
    elements = np.concatenate([t.elements for t in templates])
    arrays = system.molecule, ends - lengths, shapes.astype(np.int32), elements.astype(np.int32)
    return [torch.tensor(array, device=device) for array in arrays], int(ends[-1])
