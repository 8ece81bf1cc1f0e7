"""How much of a species the coupling model met in training."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any
from zlib import crc32

import numpy as np
from ase.data import chemical_symbols

from ase_orbml.models.coupling.graph import Graph
from ase_orbml.structure.bonding.graphs import neighbour_lists
from ase_orbml.structure.bonding.motifs import unusual_bonding
from ase_orbml.structure.topology import Species

# Bonds. An atom's surroundings are compared out to each distance up to this.
REACH = 3
# Conjugation is local enough for the model to serve systems this many times its largest.
SIZE_MARGIN = 2


def environments(species: Species) -> set[str]:
    """Each heavy atom's element and its neighbours', such as "S(C,C)". A hydrogen counts as a carbon."""
    symbols = [chemical_symbols[z] for z in species.numbers]
    neighbours = neighbour_lists(len(symbols), species.bonds)
    around = (sorted("C" if symbols[j] == "H" else symbols[j] for j in own) for own in neighbours)
    return {f"{own}({','.join(others)})" for own, others in zip(symbols, around) if own != "H"}


def doubts(species: Species, graph: Graph, meta: Mapping[str, Any]) -> list[str]:
    """What sets a species apart from all that the model of `meta` was trained on."""
    found = []
    if unseen := sorted(environments(species) - set(meta["environments"])):
        found.append(f"no training molecule has the bonding {', '.join(unseen)}")
    if _name(species) not in meta.get("surroundings", {}):
        found += [f"it has {motif}" for motif in sorted(unusual_bonding(species.numbers, species.bonds))]
    if graph.n_conjugated > SIZE_MARGIN * meta["largest"]:
        found.append(f"it has {graph.n_conjugated} conjugated atoms, and they have {meta['largest']} at most")
    return found


def count_surroundings(species: Iterable[Species], before: Mapping[str, int]) -> dict[str, int]:
    """How many species hold each kind of surroundings, with those `before`. A whole species is a kind too."""
    counts = Counter(before)
    for own in species:
        if _name(own) not in counts:
            counts.update({_name(own), *(kind for atom in _surroundings(own) for kind in atom)})
    return dict(sorted(counts.items()))


def rarities(species: Species, counts: Mapping[str, int]) -> np.ndarray:
    """For each heavy atom, from 0 to 1, how rare its surroundings are among the `count_surroundings`."""
    seen = np.array([[counts.get(kind, 0) for kind in atom] for atom in _surroundings(species)])
    return ((1 + seen) ** -0.5).reshape(-1, REACH).mean(1)


def _name(species: Species) -> str:
    return f"={crc32(species.key):x}"


def _surroundings(species: Species) -> list[tuple[str, ...]]:
    """For each heavy atom, a checksum of all that lies within one bond, within two, and so on."""
    neighbours = neighbour_lists(len(species.numbers), species.bonds)
    kinds = [f"{number}/{len(own)}" for number, own in zip(species.numbers.tolist(), neighbours)]
    rounds = []
    for _ in range(REACH):
        texts = (" ".join([kind, *sorted(kinds[j] for j in own)]) for kind, own in zip(kinds, neighbours))
        kinds = [f"{crc32(text.encode()):x}" for text in texts]
        rounds.append(kinds)
    return [own for own, number in zip(zip(*rounds), species.numbers) if number > 1]
