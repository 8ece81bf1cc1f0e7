"""The conjugation network's input: heavy atoms and their bonds. Nothing here is learned.

Bond orders and formal charges are not part of it, so all resonance forms and spellings give the same graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from rdkit import Chem
from torch import Tensor

from ase_orbml.models.conjugation.shape import N_ATOM_SHAPES, N_BOND_SHAPES, measure_shape
from ase_orbml.models.conjugation.walks import N_RING_SIZES, count_rings, count_steps
from ase_orbml.structure.bonding.bonds import choose_bonds, find_contacts
from ase_orbml.structure.bonding.drawn import atomic_numbers, bond_ends
from ase_orbml.structure.bonding.motifs import is_ordinary

# The eigenproblem's time grows with the cube of this.
MAX_HEAVY_ATOMS = 1000
N_BOND_FEATURES = N_RING_SIZES + 1
_NOBLE_GASES = np.array([0, 2, 10, 18, 36, 54, 86, 118])
PERIODS = np.searchsorted(_NOBLE_GASES, np.arange(119))
# Of a main-group element. Metals count as having one.
VALENCE_ELECTRONS = np.maximum(8 - (_NOBLE_GASES[PERIODS] - np.arange(119)), 1)
# Å. Between two trigonal atoms, a shorter bond is a double bond.
_LONGEST_DOUBLE_BOND = 1.39
_OPEN_SPACE = np.empty((0, 3))


@dataclass(frozen=True, eq=False)
class BondGraph:
    """One molecule, of n heavy atoms with b bonds between them.

    Attributes:
        numbers, hydrogens, degrees: (n,) each atom's element, hydrogens and heavy neighbours.
        bonds: (b, 2).
        rings: (b, N_RING_SIZES) how many rings of each size hold the bond.
        cis: (b,) true for an open-chain double bond whose two substituents are on one side.
        steps: (n, n) bonds on the shortest path.
        positions, atom_shapes, bond_shapes: the geometry, as `measure_shape` gives it, or None.
        is_endless: whether it is a ring that stands for an endless chain.
        is_ordinary: whether a structural formula has ruled out `unusual_bonding`, which is slow to find.
    """

    numbers: np.ndarray
    hydrogens: np.ndarray
    degrees: np.ndarray
    bonds: np.ndarray
    rings: np.ndarray
    cis: np.ndarray
    steps: np.ndarray
    positions: np.ndarray | None = None
    atom_shapes: np.ndarray | None = None
    bond_shapes: np.ndarray | None = None
    is_endless: bool = False
    is_ordinary: bool = False

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def from_molecule(cls, molecule: Chem.Mol) -> "BondGraph":
        """The graph of an RDKit molecule. A double bond of unstated configuration is trans."""
        molecule = Chem.AddHs(molecule)
        numbers = atomic_numbers(molecule)
        graph = cls.from_bonds(numbers, bond_ends(molecule))
        cis = np.zeros_like(graph.cis)
        heavy = np.flatnonzero(numbers > 1)
        for bond in np.flatnonzero(graph._can_be_cis()):
            cis[bond] = _is_cis(molecule.GetBondBetweenAtoms(*heavy[graph.bonds[bond]].tolist()))
        return replace(graph, cis=cis, is_ordinary=is_ordinary(molecule))

    @classmethod
    def from_geometry(cls, numbers: np.ndarray, positions: np.ndarray, bonds: np.ndarray) -> "BondGraph":
        """The graph and shape of a whole molecule. `bonds`: (b, 2), those to hydrogen included."""
        numbers = np.asarray(numbers, np.int64)
        graph = cls.from_bonds(numbers, bonds)
        heavy = positions[numbers > 1]
        shape = measure_shape(numbers, positions, bonds)
        lengths = np.linalg.norm(heavy[graph.bonds[:, 0]] - heavy[graph.bonds[:, 1]], axis=1)
        return replace(
            graph,
            cis=shape.same_side & (lengths < _LONGEST_DOUBLE_BOND) & graph._can_be_cis(),
            positions=(heavy - heavy.mean(0)).astype(np.float32),
            atom_shapes=shape.atoms,
            bond_shapes=shape.bonds,
        )

    @classmethod
    def from_bonds(cls, numbers: np.ndarray, bonds: np.ndarray, limit: int = MAX_HEAVY_ATOMS) -> "BondGraph":
        heavy = numbers > 1
        n = int(heavy.sum())
        if n == 0:
            raise ValueError("the molecule holds only hydrogen: the model needs at least one heavier atom")
        if n > limit:
            raise ValueError(
                f"the molecule has {n} heavy atoms, and the limit is {limit}: shorten its chains"
            )
        inner = (np.cumsum(heavy) - 1)[bonds[heavy[bonds].all(1)]].astype(np.int64)
        degrees = np.bincount(inner.ravel(), minlength=n)
        hydrogens = np.bincount(bonds.ravel(), minlength=len(numbers))[heavy] - degrees
        cis = np.zeros(len(inner), bool)
        return cls(
            numbers[heavy], hydrogens, degrees, inner, count_rings(n, inner), cis, count_steps(n, inner)
        )

    @cached_property
    def pi_electrons(self) -> np.ndarray:
        """(n,) in each atom's one π orbital. A saturated atom has a filled one, for hyperconjugation."""
        valence = VALENCE_ELECTRONS[self.numbers]
        partners = self.degrees + self.hydrogens
        electrons = np.where(partners < 8 - valence, 1, 2)
        electrons[(valence == 3) & (partners == 3)] = 0
        # The oxygen of a sulfone or a phosphine oxide has no partner for a π bond.
        for end, centre in (self.bonds.T, self.bonds.T[::-1]):
            hypervalent = (PERIODS[self.numbers[centre]] > 2) & (partners[centre] > 8 - valence[centre])
            electrons[end[hypervalent & (partners[end] == 1)]] = 2
        return electrons

    @property
    def n_occupied(self) -> int:
        """Filled π orbitals. A four-bonded boron takes an electron from them; such a nitrogen gives one."""
        tetrahedral = self.degrees + self.hydrogens == 4
        given = (tetrahedral & (self.numbers == 7)).sum() - (tetrahedral & (self.numbers == 5)).sum()
        return int(np.clip((self.pi_electrons.sum() + given + 1) // 2, 1, len(self)))

    def _can_be_cis(self) -> np.ndarray:
        """(b,) open-chain bonds like CH=CH and N=N, where cis and trans need no rule of priority."""
        bent = (self.degrees == 2) & (self.degrees + self.hydrogens == 7 - VALENCE_ELECTRONS[self.numbers])
        return bent[self.bonds].all(1) & ~self.rings.any(1)


def perceive_graphs(numbers: np.ndarray, positions: np.ndarray, n_atoms: np.ndarray) -> list[BondGraph]:
    """The graphs of whole molecules whose atoms are concatenated."""
    graphs = []
    for end, count in zip(np.cumsum(n_atoms, dtype=np.int64), n_atoms):
        own = slice(end - count, end)
        elements, places = numbers[own].astype(np.int64), positions[own].astype(float)
        bonds = choose_bonds(elements, find_contacts(elements, places, _OPEN_SPACE))
        graphs.append(BondGraph.from_geometry(elements, places, np.column_stack([bonds.i, bonds.j])))
    return graphs


def _is_cis(bond: Chem.Bond) -> bool:
    """Whether the heavy substituents are on one side. RDKit may state the side of a hydrogen instead."""
    stereo = Chem.BondStereo
    same_side = {stereo.STEREOZ: 1, stereo.STEREOCIS: 1, stereo.STEREOE: 0, stereo.STEREOTRANS: 0}
    if bond.GetStereo() not in same_side:
        return False
    molecule = bond.GetOwningMol()
    hydrogens = sum(molecule.GetAtomWithIdx(k).GetAtomicNum() == 1 for k in bond.GetStereoAtoms())
    return (same_side[bond.GetStereo()] + hydrogens) % 2 == 1


class Batch(NamedTuple):
    """m molecules with n atoms and e arms. An arm is a bond seen from one end.

    The second half of the arms mirrors the first. Dense arrays have w places a molecule, at least one more
    than it has atoms.

    Attributes:
        numbers, hydrogens, degrees, pi_electrons, molecule: (n,).
        place: (n,) the atom's index in a flattened (m, w) array.
        own, other: (e,) the arm's atom, and the one that it leads to.
        bond_features: (e, N_BOND_FEATURES).
        atom_shapes, bond_shapes: (n, N_ATOM_SHAPES) and (e, N_BOND_SHAPES), NaN without a geometry.
        distances: (m, w, w) in Å: measured, or estimated from the bonds in between.
        sizes, n_occupied: (m,).
        given: (m,) true to use the geometry, and false to predict the relaxed one.
        gga: (m,) 1 for the minimum of a GGA functional, 0 for that of a hybrid.
    """

    numbers: Tensor
    hydrogens: Tensor
    degrees: Tensor
    pi_electrons: Tensor
    molecule: Tensor
    place: Tensor
    own: Tensor
    other: Tensor
    bond_features: Tensor
    atom_shapes: Tensor
    bond_shapes: Tensor
    distances: Tensor
    sizes: Tensor
    n_occupied: Tensor
    given: Tensor
    gga: Tensor


# Å. A fit to how far apart the atoms of conjugated molecules are, by the bonds between them.
_TYPICAL_DISTANCES = (1.4 * np.arange(256) ** 0.85).astype(np.float32)


def collate(graphs: Sequence[BondGraph], given: np.ndarray, gga: np.ndarray, device: torch.device) -> Batch:
    """Join graphs. `given` and `gga` are (m,), as in `Batch`."""
    sizes = np.array([len(graph) for graph in graphs])
    starts = sizes.cumsum() - sizes
    width = sizes.max() + 1
    molecule = np.repeat(np.arange(len(graphs)), sizes)
    bonds = np.concatenate([graph.bonds + start for graph, start in zip(graphs, starts)])
    # A given geometry shows its own configuration, and a flag would switch in the middle of a vibration.
    bond_features = np.concatenate(
        [np.column_stack([graph.rings, graph.cis & ~use]) for graph, use in zip(graphs, given)]
    )
    distances = np.zeros((len(graphs), width, width), np.float32)
    atom_shapes, bond_shapes = [], []
    for graph, use, block in zip(graphs, given, distances):
        n = len(graph)
        if use:
            assert graph.positions is not None
            block[:n, :n] = np.linalg.norm(graph.positions[:, None] - graph.positions, axis=2)
        else:
            block[:n, :n] = _TYPICAL_DISTANCES[graph.steps]
        atom_shapes.append(_or_unknown(graph.atom_shapes, (n, N_ATOM_SHAPES)))
        bond_shapes.append(_or_unknown(graph.bond_shapes, (2, len(graph.bonds), N_BOND_SHAPES)))

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(graph, name) for graph in graphs])

    arrays = (
        *map(joined, ("numbers", "hydrogens", "degrees", "pi_electrons")),
        molecule,
        np.arange(len(molecule)) + (width * molecule - starts[molecule]),
        bonds.T.ravel(),
        bonds.T[::-1].ravel(),
        np.tile(bond_features, (2, 1)).astype(np.float32),
        np.concatenate(atom_shapes),
        np.concatenate(bond_shapes, axis=1).reshape(-1, N_BOND_SHAPES),
        distances,
        sizes,
        np.array([graph.n_occupied for graph in graphs]),
        np.asarray(given, bool),
        np.asarray(gga, np.float32),
    )
    tensors = (torch.from_numpy(np.ascontiguousarray(array)) for array in arrays)
    return Batch(*(t.to(device, torch.int64 if t.dtype == torch.int32 else t.dtype) for t in tensors))


def _or_unknown(array: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    return np.full(shape, np.nan, np.float32) if array is None else array
