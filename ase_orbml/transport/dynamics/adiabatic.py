"""The adiabatic states of regions of sites, all diagonalised in one call."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ase_orbml.hamiltonian.result import Hamiltonian


class Surfaces(NamedTuple):
    """The (m,) `sites` of a region, and its m adiabatic `energies` and `states`, one in each column."""

    sites: np.ndarray
    energies: np.ndarray
    states: np.ndarray


def diagonalize(
    hamiltonians: Sequence[Hamiltonian], regions: Sequence[np.ndarray], device: str = "cpu"
) -> list[Surfaces]:
    """Each Hamiltonian's region, on a torch device. The arrays that come and go are NumPy's."""
    width = max(map(len, regions))
    matrices = np.array([_padded_block(h, sites, width) for h, sites in zip(hamiltonians, regions)])
    solution = torch.linalg.eigh(torch.from_numpy(matrices).to(device))
    energies, states = (own.cpu().numpy() for own in solution)
    return [
        Surfaces(sites, energies[k, : len(sites)], states[k, : len(sites), : len(sites)])
        for k, sites in enumerate(regions)
    ]


def _padded_block(h: Hamiltonian, sites: np.ndarray, width: int) -> np.ndarray:
    """The dense matrix of some sites, followed by uncoupled levels above all of theirs."""
    if not (np.isfinite(h.site_energies).all() and np.isfinite(h.couplings).all()):
        raise ValueError("the Hamiltonian holds NaN or infinite values")
    place = np.full(len(h.molecule), -1)
    place[sites] = np.arange(len(sites))
    i, j = place[h.pairs.T]
    inside = (i >= 0) & (j >= 0)
    half = np.bincount((i * width + j)[inside], h.couplings[inside], width**2).reshape(width, width)
    ceiling = h.site_energies.max() + 2 * abs(h.couplings[inside]).sum() + 1
    levels = np.full(width, ceiling, float)
    levels[: len(sites)] = h.site_energies[sites]
    return half + half.T + np.diag(levels)
