"""A dimer's Kohn-Sham matrix between a few orbitals, for a frozen density.

Each block of integrals meets the orbitals as it is made and is then dropped, so memory stays small.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ase_orbml.labelling.dft.grid import basis_on_grid, make_grid, weighted_potential
from ase_orbml.labelling.dft.integrals import ThreeCentre
from ase_orbml.labelling.dft.kohn_sham import Functional, core_matrix, coulomb_metric

# Whose fitting functions make one block of integrals.
ATOMS_AT_ONCE = 6


def window_matrix(
    mol: Any, aux: Any, functional: Functional, omega: float, occupied: Tensor, window: Tensor
) -> np.ndarray:
    """(w, w) in hartree, for the (n_ao, w) `window` and orthonormal (n_ao, o) `occupied` orbitals."""
    core = torch.as_tensor(core_matrix(mol), device=window.device)
    coulomb, exchange = _two_electron(mol, aux, omega, occupied, window)
    matrix = window.T @ core @ window + coulomb - functional.exact_exchange * exchange
    matrix += _semilocal(mol, functional, omega, occupied, window)
    return ((matrix + matrix.T) / 2).cpu().numpy()


def _two_electron(
    mol: Any, aux: Any, omega: float, occupied: Tensor, window: Tensor
) -> tuple[Tensor, Tensor]:
    """The Coulomb and the long-range exchange matrix."""
    integrals = ThreeCentre(mol, aux, window.device)
    density = integrals.packed(2 * occupied @ occupied.T)
    both = torch.cat([window, occupied], 1)
    # For each basis function, the window's coefficients on those that it overlaps, and those pairs' rows.
    partners = [
        (window[rows < integrals.n_pairs].T, rows[rows < integrals.n_pairs]) for rows in integrals.index
    ]
    potentials, products = [], []
    for start in range(0, mol.natm, ATOMS_AT_ONCE):
        block = integrals.against(start, start + ATOMS_AT_ONCE)
        potentials.append(density @ block)
        half = torch.stack([coefficients @ block.index_select(0, rows) for coefficients, rows in partners], 1)
        products.append(both.T @ half)
    with_window, with_occupied = torch.cat(products, 2).tensor_split([window.shape[1]], 1)

    factor = torch.linalg.cholesky(torch.as_tensor(coulomb_metric(aux), device=window.device))
    coulomb = with_window @ torch.cholesky_solve(torch.cat(potentials)[:, None], factor)[:, 0]
    fitted = torch.cholesky_solve(with_occupied.flatten(0, 1).T, factor).T
    with aux.with_range_coulomb(omega):
        long_range = torch.as_tensor(aux.intor("int2c2e", hermi=1), device=window.device)
    by_orbital = window.shape[1], -1
    return coulomb, fitted.reshape(by_orbital) @ (fitted @ long_range).reshape(by_orbital).T


def _semilocal(mol: Any, functional: Functional, omega: float, occupied: Tensor, window: Tensor) -> Tensor:
    """Symmetric only once its transpose is averaged in."""
    blocks, weights = make_grid(mol, window.device)
    both = torch.cat([window, occupied], 1).T.float()
    sums, values = [], []
    for points in blocks:
        (functions,) = basis_on_grid(mol, [points])
        of_window, of_occupied = (both @ functions).tensor_split([window.shape[1]], 1)
        sums.append((of_occupied[0] * of_occupied).sum(1))
        values.append(of_window.double())
    orbitals = torch.cat(values, 2)
    potential, _ = weighted_potential(functional.semilocal, omega, torch.cat(sums, 1), weights)
    return 2 * orbitals[0] @ (orbitals * potential[:, None]).sum(0).T
