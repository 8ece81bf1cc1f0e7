"""The bond graph of an endless chain: its repeat unit, several times over and closed on itself.

A ring has no ends, and its orbitals sample the chain's band. With an even number of units they include both
the centre and the edge of the zone, where a band has its top and its bottom.
"""

from dataclasses import replace
from math import ceil

import numpy as np
from rdkit import Chem

from ase_orbml.models.conjugation.graph import MAX_HEAVY_ATOMS, BondGraph
from ase_orbml.structure.bonding.drawn import atomic_numbers, bond_ends
from ase_orbml.structure.formats.repeat_units import open_ends

# Bonds around the ring. At the first the levels have converged. Heavy side chains may leave only the second.
_BACKBONE, _SHORTEST_BACKBONE = 72, 36


def endless_graph(written: Chem.Mol) -> BondGraph:
    """From a repeat unit with two open ends. Neither where it is cut nor how often it is written matters."""
    unit = Chem.AddHs(_shortest_unit(written))
    backbone = _backbone(unit)
    wanted, fewest = (2 * ceil(bonds / (len(backbone) - 2) / 2) for bonds in (_BACKBONE, _SHORTEST_BACKBONE))
    copies = min(wanted, MAX_HEAVY_ATOMS // unit.GetNumHeavyAtoms() // 2 * 2)
    if copies < fewest:
        raise ValueError(
            f"an endless chain takes {fewest} of these repeat units, and the limit is {MAX_HEAVY_ATOMS} "
            "heavy atoms: shorten the side chains"
        )
    numbers, ends = atomic_numbers(unit), bond_ends(unit)
    real = numbers > 0
    place = np.cumsum(real) - 1
    inner = place[ends[real[ends].all(1)]]
    firsts = np.arange(copies) * real.sum()
    links = np.column_stack([firsts + place[backbone[-2]], np.roll(firsts, -1) + place[backbone[1]]])
    bonds = np.concatenate([(inner + firsts[:, None, None]).reshape(-1, 2), links])
    ring = BondGraph.from_bonds(np.tile(numbers[real], copies), bonds)
    cis = np.r_[np.tile(_cis_bonds(unit), copies), np.zeros(copies, bool)]
    return replace(ring, cis=cis, is_endless=True)


def _backbone(unit: Chem.Mol) -> tuple[int, ...]:
    """The atoms on the shortest path from one open end to the other, those two included."""
    return Chem.GetShortestPath(unit, *(end.GetIdx() for end in open_ends(unit)))


def _shortest_unit(unit: Chem.Mol) -> Chem.Mol:
    """The first of the equal parts that a unit may consist of."""
    backbone = _backbone(unit)
    along = [unit.GetBondBetweenAtoms(i, j) for i, j in zip(backbone, backbone[1:])]
    joints = [k for k, bond in enumerate(along) if bond.GetBondType() == along[0].GetBondType()]
    joints = [k for k in joints if not along[k].IsInRing()]
    for period in joints[1:-1]:
        starts = range(0, len(along), period)
        if starts[-1] == joints[-1] and set(starts) <= set(joints):
            parts = _parts(unit, backbone, starts)
            if len({Chem.MolToSmiles(part) for part in parts}) == 1:
                return parts[0]
    return unit


def _parts(unit: Chem.Mol, backbone: tuple[int, ...], starts: range) -> list[Chem.Mol]:
    """The pieces between the bonds that follow those backbone atoms. Their heads and tails are labelled."""
    plain = Chem.Mol(unit)
    for atom in plain.GetAtoms():
        atom.SetChiralTag(Chem.ChiralType.CHI_UNSPECIFIED)
        atom.SetAtomMapNum(0)
        atom.SetIsotope(0)
    bonds = [plain.GetBondBetweenAtoms(backbone[k], backbone[k + 1]) for k in starts]
    # Each new wildcard takes the label of the atom that it stands for: 1 before the piece, and 2 after it.
    labels = [(1, 2) if bond.GetBeginAtomIdx() == backbone[k] else (2, 1) for k, bond in zip(starts, bonds)]
    cut = Chem.FragmentOnBonds(plain, [bond.GetIdx() for bond in bonds], dummyLabels=labels)
    return [piece for piece in Chem.GetMolFrags(cut, asMols=True) if piece.GetNumHeavyAtoms()]


def _cis_bonds(unit: Chem.Mol) -> np.ndarray:
    """`BondGraph.cis` of the bonds within a unit, whose neighbours count as substituents."""
    capped = Chem.RWMol(unit)
    ends = {end.GetIdx() for end in open_ends(unit)}
    for end in ends:
        capped.GetAtomWithIdx(end).SetAtomicNum(6)
        capped.GetAtomWithIdx(end).SetNoImplicit(True)
    heavy = np.flatnonzero(atomic_numbers(capped) > 1)
    graph = BondGraph.from_molecule(capped)
    return graph.cis[~np.isin(heavy[graph.bonds], list(ends)).any(1)]
