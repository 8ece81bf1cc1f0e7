"""Fitted torsions about the single bonds that leave a conjugated ring, on top of the generic rules.

A dihedral's energy is a series of cosines. Each of its traits, such as the kinds of its atoms, adds to the
coefficients. A trait that the fit never met adds nothing, so a new linkage gets those of its relatives.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
from ase.data import chemical_symbols

from ase_orbml.md.chemistry import Chemistry
from ase_orbml.models.file import WEIGHTS, read_of_kind

KIND = "torsions"
SHIPPED = WEIGHTS / "torsions.safetensors"
PERIODICITIES = (1, 2, 3, 4)
# Of a linkage's relaxed length over a single bond's, and how far conjugation typically changes that.
_USUAL_SHARE, _SHARE_UNIT = 0.97, 0.01

Quartet = tuple[int, int, int, int]


def linkage_terms(graph: Chemistry, shares: np.ndarray) -> list[tuple[Quartet, np.ndarray]]:
    """Each dihedral's atoms, and the factors in eV of its cosines of PERIODICITIES."""
    table = fitted()
    nothing = np.zeros(len(PERIODICITIES))
    return [
        (quartet, sum((size * table.get(trait, nothing) for trait, size in traits.items()), nothing))
        for quartet, traits in linkage_traits(graph, shares)
    ]


@cache
def fitted() -> dict[str, np.ndarray]:
    file = read_of_kind(SHIPPED, KIND, "torsions")
    return dict(zip(file.meta["traits"], file.arrays["factors"].astype(float)))


def linkage_traits(graph: Chemistry, shares: np.ndarray) -> Iterator[tuple[Quartet, dict[str, float]]]:
    """`shares`: per bond, its relaxed length over a single bond's."""
    sizes = {ring[0]: len(ring) for ring in sorted(graph.rings.values(), key=len, reverse=True)}
    conjugated = {end for bond in graph.rigid for end in graph.ends[bond] if graph.flat[end]}
    for bond, (j, k) in enumerate(graph.ends):
        if graph.cyclic[bond] or graph.macrocyclic[bond] or graph.orders[bond] > 1:
            continue
        if not (_leaves_a_ring(graph, conjugated, j, k) or _leaves_a_ring(graph, conjugated, k, j)):
            continue
        family = "flat" if graph.flat[j] and graph.flat[k] else "bent"
        stretch = np.clip((shares[bond] - _USUAL_SHARE) / _SHARE_UNIT, -4, 4) * (family == "flat")
        for a, b in product(graph.around[j], graph.around[k]):
            if len({a, j, k, b}) == 4:
                sides = _side(graph, sizes, j, a), _side(graph, sizes, k, b)
                names = Counter(f"{family} {name}" for name in _names(*sides))
                yield (a, j, k, b), {**names, "stretch": float(stretch)}


def _leaves_a_ring(graph: Chemistry, conjugated: set[int], start: int, end: int) -> bool:
    """Methyl groups and the like have no conformers, and no alkyl group on a nitrogen was scanned."""
    goes_on = sum(graph.numbers[other] > 1 for other in graph.around[end]) > 1
    is_covered = graph.flat[end] or graph.numbers[start] == 6
    return start in conjugated and goes_on and is_covered and not graph.straight[end]


def _side(graph: Chemistry, sizes: dict[int, int], centre: int, end: int) -> tuple[str, str, str, str]:
    """Half of a dihedral: its centre's ring and kind, and its end's bulk and kind."""

    def kind(atom: int) -> str:
        return f"{chemical_symbols[graph.numbers[atom]]}{len(graph.around[atom])}"

    beyond = [other for other in graph.around[end] if other != centre]
    bulk, carried = ("tip", "bare", "fused", "tetrahedral")[min(len(beyond), 3)], ""
    outside = [other for other in beyond if not graph.cyclic[graph.bond(end, other)]]
    if len(beyond) == 2 and outside:
        lightest = min(map(kind, outside), key=lambda own: (own != "H1", own))
        bulk, carried = ("hydrogen", "") if lightest == "H1" else ("substituted", lightest)
    ring = f"r{sizes.get(centre, 0)}"
    return ring, ring + kind(centre), bulk, f"{kind(end)}{bulk}{carried}"


def _names(first: tuple[str, ...], second: tuple[str, ...]) -> Iterator[str]:
    """From the general to the particular. They do not depend on which side comes first."""
    yield "any"
    for (ring, centre, bulk, end), (far_ring, far_centre, far_bulk, far_end) in (
        (first, second),
        (second, first),
    ):
        yield centre
        yield f"{end}-{ring}"
        yield f"{centre}-{far_centre}"
        yield f"{end}-{centre}-{far_centre}"
        yield f"{bulk}..{far_bulk}"
        yield f"{end}..{far_bulk}"
        yield f"{bulk}-{ring}-{far_ring}-{far_bulk}"
        yield f"{end}-{ring}-{far_ring}-{far_bulk}"
        yield f"{end}-{centre}-{far_centre}-{far_end}"
