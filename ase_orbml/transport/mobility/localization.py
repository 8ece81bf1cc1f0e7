"""Mobility by transient localisation: a carrier spreads in frozen disorder until the disorder changes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from ase import units
from ase.cell import Cell
from scipy.linalg import eigh
from scipy.sparse import csr_matrix
from scipy.special import exprel, softmax

from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.hamiltonian.series import each_frame
from ase_orbml.transport.constants import HBAR
from ase_orbml.transport.mobility.tensor import Mobility, check_periodic, check_range

LOCALIZATION = "transient localisation"
MOST_SITES = 6000
# Beyond this many cell widths, the localisation length is set by the cell and not by the disorder.
LONGEST_SPREAD = 0.35
# Molecules that a thermal state must cover. On fewer, the carrier is a small polaron, and hops.
LEAST_PARTICIPATION = 3.0
# Sites. Larger matrices are diagonalised in single precision.
_LARGEST_IN_DOUBLE = 1000
# eV. Couplings below this carry nothing that a thin cell could lose.
_FAINT = 1e-5
_RIPPLE = 2.0  # Å


class SmallCellError(ValueError):
    """The cell, and not the disorder, would set the result."""


class Spread(NamedTuple):
    """Attributes:
    square: (3, 3) the mean squared displacement in Å².
    widths: (3,) the spread along each axis as a share of the cell's width, with what the cell hides of it.
    participation: the molecules under a thermal state.
    """

    square: np.ndarray
    widths: np.ndarray
    participation: float


def localization_mobility(
    hamiltonians: Hamiltonian | Iterable[Hamiltonian], *, fluctuation_time: float, temperature: float = 300.0
) -> Mobility:
    """The mobility by transient localisation: the mean over thermal snapshots of e L² / (2 τ k T).

    Args:
        hamiltonians: snapshots of a periodic supercell, with hundreds of molecules and up to 6,000 sites.
        fluctuation_time: τ, in which the disorder changes, in fs.
        temperature: in K.

    Returns:
        A `Mobility` in cm²/Vs, with one sample per snapshot. Its `notes` say if the theory does not apply.

    Raises:
        ValueError: if a parameter is out of range, the frames are open or differ in their sites, or the cell
            is too large, or too small for the carrier's spread.
    """
    check_range("fluctuation time", fluctuation_time, 2, 1e6, "fs")
    check_range("temperature", temperature, 1, 5000, "K")
    spreads = []
    for h in each_frame(hamiltonians):
        _check_cell(h)
        spreads.append(thermal_spread(h, fluctuation_time, temperature))
    if fault := cramped(h, spreads):
        raise SmallCellError(
            f"{fault}: transient localisation needs a larger cell, or frames with thermal disorder"
        )
    return from_spreads(spreads, h, fluctuation_time, temperature)


def from_spreads(
    spreads: Sequence[Spread], h: Hamiltonian, fluctuation_time: float, temperature: float
) -> Mobility:
    tensors = [spread.square / (2 * fluctuation_time) for spread in spreads]
    participation = float(np.mean([spread.participation for spread in spreads]))
    note = (
        f"Transient localisation does not apply: it needs a carrier on {LEAST_PARTICIPATION:g} molecules or "
        f"more, and here it covers {participation:.1f}."
    )
    mobility = Mobility.from_diffusion(tensors, [1] * len(tensors), LOCALIZATION, h, temperature)
    return replace(
        mobility, participation=participation, notes=(note,) * (participation < LEAST_PARTICIPATION)
    )


def thermal_spread(h: Hamiltonian, fluctuation_time: float, temperature: float) -> Spread:
    """The mean squared displacement is averaged over time with the weight exp(-t / τ)."""
    dtype = float if len(h.site_energies) <= _LARGEST_IN_DOUBLE else np.float32
    matrix = replace(h, site_energies=h.site_energies - h.site_energies.mean()).to_scipy().astype(dtype)
    energies, states = eigh(matrix.toarray(), overwrite_a=True, driver="evd")
    occupations = softmax(-energies / dtype(units.kB * temperature))
    count = np.count_nonzero(occupations > 10 * np.finfo(dtype).eps * occupations[0] + 1e-12)
    filled, occupations = states[:, :count], occupations[:count]

    def over_pairs(factors: np.ndarray) -> csr_matrix:
        return csr_matrix((h.couplings * factors, tuple(h.pairs.T)), states.shape, dtype)

    currents = np.array([((half - half.T) @ filled).T @ states for half in map(over_pairs, h.vectors.T)])
    gaps = energies - energies[:count, None]
    weights = 2 * occupations[:, None] / ((HBAR / fluctuation_time) ** 2 + gaps**2)
    square = np.tensordot(currents * weights, currents, ((1, 2), (1, 2))).astype(float)

    # In a cell so small that its levels are further apart than kT, a carrier is free and yet has no current.
    # The sum rule for the currents tells how much of its motion is hidden in that way.
    thermal = units.kB * temperature
    response = np.triu(2 * occupations[:, None] * exprel(-abs(gaps) / thermal) / thermal, 1)
    widths = np.zeros(3)
    for axis, normal in enumerate(_reciprocal(h)):
        whole = -2 * occupations @ (filled * (over_pairs((h.vectors @ normal) ** 2) @ filled)).sum(0)
        seen = np.sum(response * np.tensordot(normal.astype(dtype), currents, 1) ** 2, dtype=float)
        # A small share is the scatter between snapshots, and no free flight.
        share = min(abs(whole - seen) / (abs(whole) + 1e-30), 1)
        hidden = 2 * thermal * share * abs(whole - seen) * (fluctuation_time / HBAR) ** 2
        widths[axis] = np.sqrt(normal @ square @ normal + hidden)
    on_molecules = np.add.reduceat(filled**2, np.unique(h.molecule, return_index=True)[1])
    return Spread(square, widths, float(occupations @ (1 / np.square(on_molecules).sum(0))))


def thin_axes(h: Hamiltonian) -> np.ndarray:
    """(3,) where couplings that matter along an axis span half the cell. At k = 0 they carry no current."""
    reach = abs(h.vectors @ _reciprocal(h).T)
    carried = (h.couplings[:, None] * reach) ** 2 * (abs(h.couplings[:, None]) > _FAINT)
    # Pairs within a layer reach across it only as far as it ripples, and carry nothing along the axis.
    carried *= reach > _RIPPLE * np.linalg.norm(_reciprocal(h), axis=1)
    return (carried * (reach > 0.4)).sum(0) > 0.05 * carried.sum(0)


def cramped(h: Hamiltonian, spreads: Sequence[Spread]) -> str:
    """How the cell, and not the disorder, limits the carrier; or ""."""
    shares = np.sqrt(np.mean([spread.widths**2 for spread in spreads], axis=0))
    axis = shares.argmax()
    if shares[axis] <= LONGEST_SPREAD:
        return ""
    width = 1 / np.linalg.norm(_reciprocal(h)[axis])
    return (
        f"the carrier spreads {shares[axis] * width:.0f} Å along {'abc'[axis]}, in a cell {width:.0f} Å wide"
    )


def check_size(n_sites: int, theory: str = LOCALIZATION) -> None:
    if n_sites > MOST_SITES:
        raise ValueError(f"{theory} takes up to {MOST_SITES} sites, not {n_sites}: give a smaller cell")


def _check_cell(h: Hamiltonian) -> None:
    check_periodic(h)
    check_size(len(h.site_energies))
    if (thin := thin_axes(h)).any():
        raise SmallCellError(
            f"the cell is too small along {'abc'[thin.argmax()]} for transient localisation, which needs "
            "thermal snapshots of a supercell with hundreds of molecules, and three layers or more"
        )


def _reciprocal(h: Hamiltonian) -> np.ndarray:
    return Cell(h.cell * h.pbc[:, None]).reciprocal().array
