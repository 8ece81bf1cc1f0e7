"""Chemistry that a model has not seen. A network's own error estimate is blind to it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache

import numpy as np
from ase.data import chemical_symbols

from ase_orbml.models.conjugation.graph import BondGraph
from ase_orbml.models.conjugation.walks import smallest_cycles
from ase_orbml.structure.bonding.motifs import CHARGE_SEPARATION, CUMULATED, unusual_bonding

# Training molecules that make a motif known. Cumulated double bonds need more: the model has one π system.
_ENOUGH, _ENOUGH_CUMULATED = 3, 10
# Atoms around the bridged ring of [3.3]paracyclophane. In a larger one the rings keep their distance.
_LARGEST_CYCLOPHANE = 14


def count_motifs(graphs: Iterable[BondGraph]) -> dict[str, int]:
    """How many of the molecules have each motif."""
    return dict(sorted(Counter(motif for graph in graphs for motif in find_motifs(graph)).items()))


def unfamiliar(motifs: Iterable[str], counts: Mapping[str, int]) -> list[str]:
    """Those of a molecule's motifs that too few training molecules had, the most telling first."""

    def is_known(motif: str) -> bool:
        needed = _ENOUGH_CUMULATED if motif.startswith(CUMULATED) else _ENOUGH
        # What decides a zwitterion's levels is how far its charges are apart, and no count covers that.
        return motif != CHARGE_SEPARATION and counts.get(motif, 0) >= needed

    return sorted(
        (motif for motif in motifs if not is_known(motif)), key=lambda m: (m.startswith("a bond"), m)
    )


def find_motifs(graph: BondGraph) -> frozenset[str]:
    """In words: the molecule's kinds of bonds, its cumulated double bonds, and any charge separation."""
    kinds = list(zip((graph.degrees + graph.hydrogens).tolist(), graph.numbers.tolist()))
    motifs = {_bond_name(*pair) for pair in {(kinds[i], kinds[j]) for i, j in graph.bonds.tolist()}}
    if len(graph) == 1:
        motifs.add(f"a lone {_atom_name(*kinds[0])}")
    if not graph.is_ordinary:
        arrays = graph.numbers, graph.hydrogens, graph.bonds
        motifs |= _unusual_bonding(*(array.astype(np.int64).tobytes() for array in arrays))
    return frozenset(motifs)


def crowded_shapes(graph: BondGraph) -> list[str]:
    """Where rings press on each other at the minimum. A bond graph does not show what that does to levels."""
    in_ring = np.zeros(len(graph), bool)
    in_ring[graph.bonds[graph.rings.any(1)]] = True
    trigonal = in_ring & (graph.degrees + graph.hydrogens == 3)
    shapes = ["a cyclophane"] if _is_cyclophane(graph, trigonal) else []
    for ends in graph.bonds[graph.cis]:
        if (trigonal & (graph.steps[ends] == 1)).any(1).all():
            return [*shapes, "a cis double bond between two rings"]
    return shapes


def _is_cyclophane(graph: BondGraph, trigonal: np.ndarray) -> bool:
    """Whether a short bridge spans a ring, from the ring's (n,) `trigonal` atoms that are no neighbours."""
    links = graph.bonds[~graph.rings.any(1) & trigonal[graph.bonds].any(1)]
    bridges = links[smallest_cycles(links, graph.bonds, graph.steps) <= _LARGEST_CYCLOPHANE]
    if not len(bridges):
        return False
    is_anchor = trigonal & np.isin(np.arange(len(graph)), bridges)
    fused = graph.bonds[is_anchor[graph.bonds].all(1) & graph.rings.any(1)]
    return len(np.unique(fused)) < is_anchor.sum()


def _atom_name(partners: int, number: int) -> str:
    return f"{partners}-coordinate {chemical_symbols[number]}"


@cache
def _bond_name(first: tuple[int, int], second: tuple[int, int]) -> str:
    return "a bond of {} to {}".format(*sorted([_atom_name(*first), _atom_name(*second)]))


# A molecule that moves keeps its bonds, and finding their orders takes milliseconds.
@lru_cache(maxsize=64)
def _unusual_bonding(*arrays: bytes) -> frozenset[str]:
    heavy, hydrogens, ends = (np.frombuffer(array, np.int64) for array in arrays)
    carriers = np.repeat(np.arange(len(heavy)), hydrogens)
    to_hydrogens = np.column_stack([carriers, len(heavy) + np.arange(len(carriers))])
    numbers = np.concatenate([heavy, np.ones(len(carriers), int)])
    return frozenset(unusual_bonding(numbers, np.concatenate([ends.reshape(-1, 2), to_hydrogens])))
