"""Which sites surface hopping diagonalises: those that the carrier is on, or is about to reach."""

import numpy as np
from scipy.sparse.csgraph import dijkstra

from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.transport.constants import HBAR

MOST_SITES = 500
# So few sites cost nothing, and no approximation is made for them.
FEW_SITES = 64
# The share of the charge that makes a site matter.
LEAST_POPULATION = 1e-4
# eV. A neighbour is judged by the share that it would get across this gap.
_GAP = 0.05
# eV. Weaker couplings all count as this far away.
_FAINT = 1e-5


def is_small(h: Hamiltonian) -> bool:
    return len(h.molecule) <= FEW_SITES


def first_region(h: Hamiltonian, centre: int) -> np.ndarray:
    """The sites that the strongest couplings join to `centre`, which follow a layer or a stack."""
    if len(h.molecule) <= MOST_SITES:
        return np.arange(len(h.molecule))
    resistances = abs(h.to_scipy())
    resistances.data = 1 / np.maximum(resistances.data, _FAINT)
    return _best(h, -dijkstra(resistances, indices=centre), -np.inf)


def next_region(h: Hamiltonian, populations: np.ndarray, time: float) -> np.ndarray:
    """The sites that matter to (n_sites,) `populations` in a step of `time` fs."""
    if is_small(h):
        return np.arange(len(h.molecule))
    i, j = h.pairs.T
    mixing = np.square(h.couplings / _GAP, dtype=float)

    def spread(shares: np.ndarray) -> np.ndarray:
        return np.bincount(i, mixing * shares[j], len(shares)) + np.bincount(
            j, mixing * shares[i], len(shares)
        )

    beside = spread(populations)
    beyond = spread(beside) * (_GAP * time / (2 * HBAR)) ** 2
    return _best(h, populations + beside + beyond, LEAST_POPULATION)


def _best(h: Hamiltonian, scores: np.ndarray, least: float) -> np.ndarray:
    """A molecule's orbitals turn into each other, so they go in together."""
    of_molecule = np.full(h.molecule.max() + 1, -np.inf)
    np.maximum.at(of_molecule, h.molecule, scores)
    scores = of_molecule[h.molecule]
    sites = np.flatnonzero(scores >= least)
    return np.sort(sites[np.argsort(-scores[sites], kind="stable")[:MOST_SITES]])
