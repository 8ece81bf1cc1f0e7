"""Single, double and triple bonds of neutral molecules, from the bond graph alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from ase.data import atomic_numbers

from ase_orbml.structure.bonding.bonds import degrees
from ase_orbml.structure.bonding.rings import Rings
from ase_orbml.structure.periodic import Pairs

_VALENCES = {"C": 4, "N": 3, "O": 2, "S": 2, "Se": 2, "P": 3}
_VALENCE = np.zeros(len(atomic_numbers), int)
_VALENCE[[atomic_numbers[symbol] for symbol in _VALENCES]] = list(_VALENCES.values())


def bond_orders(numbers: np.ndarray, bonds: Pairs, wanted: np.ndarray) -> np.ndarray:
    """Per bond, 1, 2 or 3. Double bonds go into rings where they can, so that chains are not quinoid,
    and where that leaves a choice, into the shortest bonds.

    RDKit's own search takes exponential time in the number of sulfur atoms.
    """
    free = np.maximum(_VALENCE[numbers] - degrees(len(numbers), bonds), 0) * wanted
    orders = np.ones(len(bonds), int)
    # Sulfones, sulfoxides, phosphine oxides and nitro groups take more bonds than their centre's valence.
    on_nitrogen: set[int] = set()
    for centre, oxygen in ((bonds.i, bonds.j), (bonds.j, bonds.i)):
        loose = (numbers[oxygen] == 8) & (free[oxygen] == 1) & (free[centre] == 0) & (numbers[centre] > 6)
        for bond in np.flatnonzero(loose).tolist():
            free[oxygen[bond]] = 0
            if numbers[centre[bond]] != 7 or centre[bond] in on_nitrogen:
                orders[bond] = 2
            on_nitrogen.add(centre[bond])

    # Each free valence is a vertex, and each matched pair of them raises a bond's order.
    usable = np.flatnonzero((free[bonds.i] > 0) & (free[bonds.j] > 0) & (bonds.i != bonds.j))
    usable = usable[np.argsort(bonds.lengths[usable], kind="stable")]
    in_ring = Rings(bonds.ends, bonds.vectors).cyclic()[usable]
    neighbours: dict[int, list[int]] = defaultdict(list)
    bond_of: dict[tuple[int, int], int] = {}
    mate: dict[int, int] = {}
    for stage in (usable[in_ring], usable[~in_ring]):
        for bond, i, j in zip(stage.tolist(), bonds.i[stage].tolist(), bonds.j[stage].tolist()):
            for a in range(4 * i, 4 * i + free[i]):
                for b in range(4 * j, 4 * j + free[j]):
                    neighbours[a].append(b)
                    neighbours[b].append(a)
                    bond_of.setdefault((min(a, b), max(a, b)), bond)
        for vertex in neighbours:
            if vertex not in mate:
                _augment(vertex, neighbours, mate)
    np.add.at(orders, np.array([bond_of[a, b] for a, b in mate.items() if a < b], int), 1)
    return orders


def _augment(root: int, neighbours: Mapping[int, Sequence[int]], mate: dict[int, int]) -> None:
    """Match `root` along an alternating path, if there is one: one search of Edmonds' blossom algorithm."""
    parent: dict[int, int] = {}
    base = {root: root}
    queue, outer = [root], {root}

    def path_to_root(vertex: int) -> list[int]:
        path = [base[vertex]]
        while path[-1] != root:
            path.append(base[parent[mate[path[-1]]]])
        return path

    for vertex in queue:
        for other in neighbours[vertex]:
            if other in outer and base[vertex] != base[other]:
                above = set(path_to_root(vertex))
                stem = next(v for v in path_to_root(other) if v in above)
                blossom: set[int] = set()
                for v, child in ((vertex, other), (other, vertex)):
                    while base[v] != stem:
                        blossom.update((base[v], base[mate[v]]))
                        parent[v], child = child, mate[v]
                        v = parent[child]
                for v in [v for v in base if base[v] in blossom]:
                    base[v] = stem
                    if v not in outer:
                        outer.add(v)
                        queue.append(v)
            elif other not in base:
                parent[other] = vertex
                if other not in mate:
                    end: int | None = other
                    while end is not None:
                        mate[end], following = parent[end], mate.get(parent[end])
                        mate[parent[end]], end = end, following
                    return
                base[other], base[mate[other]] = other, mate[other]
                outer.add(mate[other])
                queue.append(mate[other])
