"""The integration grid, the basis functions on it, and the semilocal potential there."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from pyscf import dft, gto
from torch import Tensor

from ase_orbml.jit import cached_jit
from ase_orbml.labelling.dft.shells import cartesian_powers, hermite_powers, lowered, primitives

GRID_LEVEL = 1
_NEGLIGIBLE_WEIGHT = 1e-11
_NEGLIGIBLE_DENSITY = 1e-10


def make_grid(mol: Any, device: torch.device) -> tuple[Sequence[Tensor], np.ndarray]:
    """Blocks of (g, 3) points, of a size that suits the device, and all the points' weights."""
    grids = dft.Grids(mol)
    atomic = grids.gen_atomic_grids(mol, level=GRID_LEVEL, prune=grids.prune)
    centres = mol.atom_coords()
    spheres = [atomic[mol.atom_symbol(atom)] for atom in range(mol.natm)]
    points = np.concatenate([own + centre for (own, _), centre in zip(spheres, centres)])
    owners = np.repeat(np.arange(mol.natm), [len(own) for own, _ in spheres])
    weights = np.concatenate([own for _, own in spheres])
    weights = weights * _becke_shares(points, owners, centres, gto.inter_distance(mol))
    matters = abs(weights) > _NEGLIGIBLE_WEIGHT
    size = 2**15 if device.type == "cuda" else 2**8
    return torch.as_tensor(points[matters], device=device).split(size), weights[matters]


def weighted_potential(
    functional: str, omega: float | None, sums: Tensor, weights: np.ndarray
) -> tuple[Tensor, float]:
    """(4, g) factors on a function's value and gradient, whose products give half the potential's matrix.

    Also the functional's energy, less half of the density's energy in that potential.

    sums: (4, g) each occupied orbital's value times its value and gradient, summed over the orbitals.
    """
    field = sums.cpu().numpy() * np.array([[2.0], [4.0], [4.0], [4.0]])
    dense = field[0] > _NEGLIGIBLE_DENSITY
    per_electron, (by_density, by_gradient, *_) = dft.libxc.eval_xc(functional, field[:, dense], omega=omega)[
        :2
    ]
    potential = np.zeros_like(field, np.float32)
    potential[:, dense] = weights[dense] * np.vstack([by_density / 2, 2 * by_gradient * field[1:, dense]])
    energy = (weights * field[0])[dense] @ per_electron - np.sum(potential * field)
    return torch.as_tensor(potential, device=sums.device), float(energy)


def basis_on_grid(mol: Any, blocks: Sequence[Tensor]) -> list[Tensor]:
    """Values and gradients of the basis functions on each block of (g, 3) points: (4, n_ao, g), float32."""
    if blocks[0].is_cuda:
        return basis_on_device(mol, blocks)
    tables = (mol.eval_gto("GTOval_sph_deriv1", points.numpy(), cutoff=1e-8) for points in blocks)
    # The floor keeps far tails out of the slow denormal range.
    return [torch.from_numpy(table.transpose(0, 2, 1)).float().add_(1e-12) for table in tables]


def basis_on_device(mol: Any, blocks: Sequence[Tensor]) -> list[Tensor]:
    """`basis_on_grid` in torch, so that a GPU does not wait for the processor."""
    device = blocks[0].device
    tables = [torch.empty(4, mol.nao, len(points), dtype=torch.float32, device=device) for points in blocks]
    centres = torch.as_tensor(mol.atom_coords().T, device=device)
    for momentum, shell in primitives(mol).items():
        firsts, lead, owner = np.unique(shell.first, return_index=True, return_inverse=True)
        contraction = np.zeros((2, len(firsts), len(owner)), np.float32)
        contraction[:, owner, np.arange(len(owner))] = (
            shell.coefficient,
            -2 * shell.exponent * shell.coefficient,
        )
        arrays = contraction, shell.exponent.astype(np.float32), shell.atom, shell.atom[lead]
        contract, exponent, primitive_atom, atom = (torch.as_tensor(a, device=device) for a in arrays)
        functions = torch.as_tensor(firsts + np.arange(2 * momentum + 1)[:, None], device=device)
        harmonics = torch.as_tensor(_harmonics_and_gradients(momentum), dtype=torch.float32, device=device)
        for points, table in zip(blocks, tables):
            offset = (points.T[:, None] - centres[:, :, None]).float()
            gaussians = (-exponent[:, None] * offset.square().sum(0)[primitive_atom]).exp()
            radial, slope = contract @ gaussians
            monomials = offset.new_ones(len(hermite_powers(momentum)), *offset.shape[1:])
            for row, powers in enumerate(hermite_powers(momentum)[1:], 1):
                axis = int(np.argmax(powers))
                torch.mul(monomials[lowered(powers, axis, 1)], offset[axis], out=monomials[row])
            angular = torch.tensordot(harmonics, monomials, 1)[:, :, atom]
            values = angular * radial
            values[1:].addcmul_(angular[:1], (offset[:, atom] * slope)[:, None])
            table[:, functions] = values
    return tables


@cache
def _harmonics_and_gradients(momentum: int) -> np.ndarray:
    """(4, 2l + 1, monomials): the solid harmonics and their gradients as polynomials."""
    table = np.zeros((4, 2 * momentum + 1, len(hermite_powers(momentum))))
    for powers, weights in zip(cartesian_powers(momentum), gto.cart2sph(momentum)):
        table[0, :, lowered(powers, 0, 0)] = weights
        for axis in range(3):
            table[1 + axis, :, lowered(powers, axis, 1)] += powers[axis] * weights
    return table


@cached_jit(nogil=True, fastmath=True, error_model="numpy")
def _becke_shares(
    points: np.ndarray, owners: np.ndarray, centres: np.ndarray, spacings: np.ndarray
) -> np.ndarray:
    """Each point's share in its own atom's cell. Far cells are dropped, which saves a factor of the size."""
    shares = np.zeros(len(points))
    distances = np.empty(len(centres))
    for point in range(len(points)):
        for atom in range(len(centres)):
            squared = 0.0
            for axis in range(3):
                squared += (points[point, axis] - centres[atom, axis]) ** 2
            distances[atom] = np.sqrt(squared)
        nearest_first = np.argsort(distances)
        total = 0.0
        for atom in range(len(centres)):
            cell = 1.0
            for other in nearest_first:
                if other != atom:
                    step = (distances[atom] - distances[other]) / spacings[atom, other]
                    for _ in range(3):
                        step = (3 - step * step) * step / 2
                    cell *= (1 - step) / 2
                if cell < 1e-13:
                    cell = 0.0
                    break
            total += cell
            if atom == owners[point]:
                shares[point] = cell
        shares[point] /= total
    return shares
