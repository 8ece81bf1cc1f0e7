"""Coupling labels as batches of tensors."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from ase import Atoms
from ase.units import Bohr
from scipy.spatial.distance import cdist
from torch import Tensor

from ase_orbml.data.pairs import Monomer, PairSet
from ase_orbml.kernels.system import CLASH
from ase_orbml.models.coupling.batch import GraphBatch, collate
from ase_orbml.models.coupling.elements import ELEMENTS, EXPONENTS
from ase_orbml.models.coupling.graph import Graph, make_graph
from ase_orbml.structure.checks import check_elements
from ase_orbml.structure.molecules import single_molecule
from ase_orbml.structure.topology import Species

# A monomer's orbitals are known at so many points, of which each batch draws N_PROBES anew.
STORED_PROBES = 1024
N_PROBES = 192
# About one in three random points lies clear of the other atoms.
_TRIALS = 6 * STORED_PROBES
# Dimers that are kept together for the sake of their shared monomers, at most.
_MOST_LINKED = 5
# HOMO, HOMO-1, HOMO-2 and LUMO, LUMO+1, LUMO+2 in a label's window.
LEVELS = np.array([[2, 1, 0], [3, 4, 5]])


@dataclass(frozen=True, eq=False)
class Molecule:
    """A labelled monomer in canonical atom order. Its orbitals are known by their values at probe points.

    energies: (carriers, 3). values: (carriers, STORED_PROBES, 3), already times `weights`.
    """

    species: Species
    graph: Graph
    positions: np.ndarray
    energies: np.ndarray
    probes: np.ndarray
    weights: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Dimer:
    """couplings: (3, 3, 3) for holes, for electrons, and from a's filled to b's empty levels."""

    a: Molecule
    b: Molecule
    rotation: np.ndarray
    shift: np.ndarray
    couplings: np.ndarray

    @cached_property
    def is_bonded(self) -> bool:
        """Whether these are two sites of one molecule, whose caps overlap the other."""
        return cdist(self.a.positions, self.b.positions @ self.rotation.T + self.shift).min() < CLASH[1]


Rows = tuple[list[Molecule], list[Dimer]]


@dataclass(frozen=True)
class Batch:
    """Molecules and their dimers. gaussians: (molecules, 3 shells, N_PROBES, n), already weighted."""

    graphs: GraphBatch
    positions: Tensor
    n_occupied: Tensor
    n_basis: Tensor
    energies: Tensor
    probes: Tensor
    gaussians: Tensor
    values: Tensor
    members: Tensor
    rotations: Tensor
    shifts: Tensor
    couplings: Tensor
    bonded: Tensor


def training_rows(sets: Sequence[PairSet]) -> Rows:
    """Every monomer and pair that may be trained on: none that a `test` pair touches."""
    rng = np.random.default_rng(0)
    graphs = dict[bytes, Graph]()
    molecules = list[Molecule]()
    dimers = list[Dimer]()
    for labels in sets:
        tested = {k for pair in labels.pairs if pair.split == "test" for k in (pair.a, pair.b)}
        rows = {
            k: _molecule(m, f"monomer {k}", graphs, rng)
            for k, m in enumerate(labels.monomers)
            if k not in tested
        }
        molecules += rows.values()
        for pair in labels.pairs:
            if pair.a in rows and pair.b in rows:
                block = pair.label.couplings[LEVELS[[0, 1, 0], :, None], LEVELS[[0, 1, 1], None]]
                dimers.append(Dimer(rows[pair.a], rows[pair.b], pair.rotation, pair.shift, block))
    return molecules, dimers


def _molecule(monomer: Monomer, label: str, graphs: dict[bytes, Graph], rng: np.random.Generator) -> Molecule:
    from ase_orbml.labelling.dft.labels import orbital_values

    check_elements(monomer.numbers, ELEMENTS, label)
    atoms = Atoms(monomer.numbers, monomer.positions)
    species, positions = single_molecule(atoms, label=label, normalize_hydrogens=False)
    if species.key not in graphs:
        graphs[species.key] = make_graph(species)
    # Couplings arise midway between two molecules, so that is where an orbital has to be right.
    depth = np.select([species.numbers == 1, species.numbers > 10], [-0.35, 0.15], 0)
    centres = rng.integers(len(positions), size=_TRIALS)
    directions = rng.normal(size=(_TRIALS, 3))
    heights = rng.uniform(1.25, 2.3, len(centres))
    directions *= ((heights + depth[centres]) / np.linalg.norm(directions, axis=1))[:, None]
    probes = positions[centres] + directions
    clearance = (cdist(probes, positions) - depth).min(1)
    chosen = np.argsort(clearance < heights - 0.15, kind="stable")[:STORED_PROBES]
    probes = probes[chosen]
    weights = np.exp(1.5 * (clearance[chosen] - 1.7))
    values = orbital_values(monomer, probes)[LEVELS].transpose(0, 2, 1) * weights[:, None]
    arrays = (a.astype(np.float32) for a in (positions, monomer.energies[LEVELS], probes, weights, values))
    return Molecule(species, graphs[species.key], *arrays)


def held_out(species: Species, fraction: float) -> bool:
    """A fixed, arbitrary `fraction` of all species."""
    return int.from_bytes(hashlib.sha256(species.key).digest()[:4]) < fraction * 2**32


def divided(
    molecules: Sequence[Molecule], dimers: Sequence[Dimer], size: int, rng: np.random.Generator
) -> list[Rows]:
    """One pass in a random order, in parts of about `size` molecules of like size."""
    parts: list[Rows] = []
    load = np.inf
    for members, pairs in sorted(
        _linked(molecules, dimers), key=lambda row: _largest(row) * rng.uniform(0.9, 1.1)
    ):
        if load >= size:
            parts.append(([], []))
            load = 0
        parts[-1][0].extend(members)
        parts[-1][1].extend(pairs)
        load += sum(max(1, m.graph.n_basis / 100) for m in members)
    return [parts[k] for k in rng.permutation(len(parts))]


def _largest(rows: Rows) -> int:
    return max(m.graph.n_basis for m in rows[0])


def _linked(molecules: Sequence[Molecule], dimers: Sequence[Dimer]) -> list[Rows]:
    """Lone monomers, and a few dimers at a time that share theirs."""
    paired = {molecule for dimer in dimers for molecule in (dimer.a, dimer.b)}
    rows: list[Rows] = [([m], []) for m in molecules if m not in paired]
    home: dict[Molecule, Rows] = {}
    for dimer in dimers:
        row = next(
            (home[m] for m in (dimer.a, dimer.b) if m in home and len(home[m][1]) < _MOST_LINKED), None
        )
        if row is None:
            rows.append(row := ([], []))
        row[0].extend(m for m in dict.fromkeys((dimer.a, dimer.b)) if m not in row[0])
        row[1].append(dimer)
        home[dimer.a] = home[dimer.b] = row
    return rows


def make_batch(
    molecules: list[Molecule], dimers: list[Dimer], rng: np.random.Generator, device: str
) -> Batch:
    def stack(values: list, *shape: int) -> Tensor:
        array = np.array(values).reshape(len(values), *shape)
        dtype = torch.float32 if array.dtype.kind == "f" else torch.int64
        return torch.as_tensor(array, dtype=dtype, device=device)

    graphs = collate([m.graph for m in molecules], device)
    n = graphs.elements.shape[1]
    place = {molecule: k for k, molecule in enumerate(molecules)}
    positions = stack([np.pad(m.positions, [(0, n - len(m.positions)), (0, 0)]) for m in molecules], n, 3)
    drawn = rng.choice(STORED_PROBES, N_PROBES, replace=False)
    probes = stack([m.probes[drawn] for m in molecules], N_PROBES, 3)
    exponents = positions.new_tensor(EXPONENTS)[graphs.elements].mT[:, :, None]
    norms = (2 * exponents * Bohr**2 / np.pi) ** 0.75
    norms[:, 1:] *= 2 * exponents[:, 1:].sqrt()
    gaussians = norms * (-exponents * torch.cdist(probes, positions).square()[:, None]).clamp(min=-30).exp()
    return Batch(
        graphs=graphs,
        positions=positions,
        n_occupied=stack([m.graph.n_occupied for m in molecules]),
        n_basis=stack([m.graph.n_basis for m in molecules]),
        energies=stack([m.energies for m in molecules], 2, 3),
        probes=probes,
        gaussians=gaussians * stack([m.weights[drawn] for m in molecules], 1, N_PROBES, 1),
        values=stack([m.values[:, drawn] for m in molecules], 2, N_PROBES, 3),
        members=stack([(place[d.a], place[d.b]) for d in dimers], 2).long(),
        rotations=stack([d.rotation for d in dimers], 3, 3),
        shifts=stack([d.shift for d in dimers], 1, 3),
        couplings=stack([d.couplings for d in dimers], 3, 3, 3),
        bonded=stack([d.is_bonded for d in dimers]).long(),
    )
