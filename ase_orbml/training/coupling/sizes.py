"""The size of each labelled pair's frontier block, which does not care how near levels mix."""

from dataclasses import dataclass

import numpy as np

from ase_orbml.data.pairs import Pair, PairSet
from ase_orbml.models.coupling.frontier import LooseMolecules
from ase_orbml.models.coupling.graph import CARRIERS
from ase_orbml.models.coupling.model import CouplingModel
from ase_orbml.training.coupling.batches import LEVELS

# eV. A block ends at the first gap between DFT's levels that is wider than this in both molecules.
BLOCK_GAP = 0.25
# eV. Weaker couplings are measured against this.
FLOOR = 0.01


@dataclass(frozen=True, eq=False)
class Sizes:
    """For each of the `pairs`, the Frobenius norm in eV of the model's block and of DFT's."""

    pairs: list[Pair]
    predicted: np.ndarray
    reference: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return abs(self.predicted - self.reference)

    def by_species(self) -> dict[str, list[int]]:
        """The rows of each id up to its last slash."""
        rows: dict[str, list[int]] = {}
        for row, pair in enumerate(self.pairs):
            rows.setdefault(pair.id.rpartition("/")[0] or pair.id, []).append(row)
        return rows

    def relative_error(self, rows: list[int] | slice = slice(None)) -> float:
        """The mean error of these rows over their mean size."""
        return float(self.errors[rows].mean() / max(self.reference[rows].mean(), FLOOR))


def block_sizes(model: CouplingModel, data: PairSet, carrier: str, split: str) -> Sizes:
    """With one or two orbitals a side. Pairs that would need more are left out."""
    levels = LEVELS[CARRIERS.index(carrier)]
    pairs = []
    sizes = []
    for pair in data.pairs:
        gaps = np.min([abs(np.diff(data.monomers[k].energies[levels])) for k in (pair.a, pair.b)], 0)
        if pair.split == split and (gaps > BLOCK_GAP).any():
            count = 1 + int(np.argmax(gaps > BLOCK_GAP))
            (block,) = LooseMolecules(model, carrier, count, "cpu").blocks([data.dimer(pair)], [""], {})
            label = pair.label.couplings[np.ix_(levels[:count], levels[:count])]
            pairs.append(pair)
            sizes.append([np.linalg.norm(block), np.linalg.norm(label)])
    return Sizes(pairs, *np.reshape(sizes, (-1, 2)).T)
