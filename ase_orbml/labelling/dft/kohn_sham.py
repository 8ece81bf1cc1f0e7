"""Closed-shell, density-fitted Kohn-Sham theory on a torch device, in atomic units.

Large contractions run on the device. Functionals and small eigenproblems stay on the processor.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from ase.data import chemical_symbols
from pyscf import gto, scf
from scipy.linalg.lapack import dpstrf
from torch import Tensor

from ase_orbml.devices import resolve_device
from ase_orbml.labelling.dft.grid import basis_on_grid, make_grid, weighted_potential
from ase_orbml.labelling.dft.integrals import ThreeCentre

TOLERANCE = 5e-4


@dataclass(frozen=True)
class Functional:
    semilocal: str
    exact_exchange: float


@dataclass(frozen=True)
class Basis:
    """With `omega` (1/bohr), exact exchange acts at long range only."""

    orbital: str
    fitting: str
    omega: float | None = None


B3LYP = Functional("B3LYPG", 0.2)
PBE0 = Functional("PBE0", 0.25)
LC_BLYP = Functional("HYB_GGA_XC_LC_BLYP", 1.0)
SVP = Basis("def2-svp", "def2-svp-jkfit")
DZ_LONG_RANGE = Basis("dz*", "weigend", 0.26)


@cache
def shells(basis: str, number: int) -> list:
    if basis == "dz*":
        # Dunning's set ends at chlorine.
        basis = "dz" if number == 1 else "dzp_dunning" if number < 18 else "def2-svp"
    try:
        return gto.basis.load(basis, chemical_symbols[number])
    except (RuntimeError, AttributeError) as error:  # The second is PySCF 2.6's.
        raise ValueError(f"the basis {basis} has no functions for {chemical_symbols[number]}") from error


def pyscf_molecule(numbers: np.ndarray, positions: np.ndarray, basis: str) -> Any:
    mol = gto.Mole(verbose=0, spin=None)
    mol.atom = [(chemical_symbols[z], tuple(map(float, x))) for z, x in zip(numbers, positions)]
    mol.basis = {chemical_symbols[z]: shells(basis, int(z)) for z in set(numbers)}
    return mol.build(dump_input=False, parse_arg=False)


def core_matrix(mol: Any) -> np.ndarray:
    return mol.intor_symmetric("int1e_kin") + mol.intor_symmetric("int1e_nuc")


def coulomb_metric(aux: Any) -> np.ndarray:
    return aux.intor("int2c2e", hermi=1) + 1e-11 * np.eye(aux.nao)


class KohnSham:
    """The integrals of one geometry, given in Å."""

    def __init__(self, numbers: np.ndarray, positions: np.ndarray, basis: Basis, device: str) -> None:
        self.numbers = numbers
        self.basis = basis
        self.device = torch.device(resolve_device(device))
        self.mol = mol = pyscf_molecule(numbers, positions, basis.orbital)
        aux = pyscf_molecule(numbers, positions, basis.fitting)
        self.overlap = mol.intor_symmetric("int1e_ovlp")
        self.core = core_matrix(mol)

        metric = self._move(coulomb_metric(aux))
        identity = torch.eye(aux.nao, dtype=metric.dtype, device=self.device)
        half = torch.linalg.solve_triangular(torch.linalg.cholesky(metric), identity, upper=False)
        self.inverse_metric = half.T @ half
        if basis.omega:
            # The smooth erf kernel has low rank, and acts on the Coulomb-fitted pair densities.
            with aux.with_range_coulomb(basis.omega):
                factor, pivots, rank, _ = dpstrf(aux.intor("int2c2e", hermi=1), tol=1e-9)
            half = self._move(np.triu(factor[:rank])[:, np.argsort(pivots)]) @ half.T @ half
        self.integrals = ThreeCentre(mol, aux, self.device)
        self.index = self.integrals.index
        self.three = self.integrals.against(0, mol.natm)
        self.exchange_factors = [(part @ self.three.T).float()[:, self.index] for part in half.split(512)]
        blocks, self.weights = make_grid(mol, self.device)
        self.ao = basis_on_grid(mol, blocks)

    def _move(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(array), device=self.device)

    def fock(self, functional: Functional, occupied: np.ndarray) -> np.ndarray:
        """The Kohn-Sham matrix of the density 2 * occupied @ occupied.T."""
        return self._fock_and_rest(functional, occupied)[0]

    def total_energy(self, functional: Functional) -> float:
        occupied = self.converge(functional)[1][:, : self.mol.nelectron // 2]
        fock, rest = self._fock_and_rest(functional, occupied)
        return float(np.sum(occupied * ((self.core + fock) @ occupied)) + rest + self.mol.energy_nuc())

    def _fock_and_rest(self, functional: Functional, occupied: np.ndarray) -> tuple[np.ndarray, float]:
        """With the part of the functional's energy that the matrix does not give."""
        exact = self._move(occupied)
        density = 2 * exact @ exact.T
        c = exact.float()
        sums = torch.cat([_orbital_sums(c, block) for block in self.ao], 1)
        packed = self.integrals.packed(density)
        matrix = (self.three @ (self.inverse_metric @ (packed @ self.three)))[self.index]
        for factor in self.exchange_factors:
            half = torch.bmm(c.T.expand(len(factor), -1, -1), factor).flatten(0, 1)
            matrix.sub_(half.T @ half, alpha=functional.exact_exchange)

        potential, rest = weighted_potential(functional.semilocal, self.basis.omega, sums, self.weights)
        for block, v in zip(self.ao, potential.split(self.ao[0].shape[2], 1)):
            weighted = block[0] * v[0]
            for axis in (1, 2, 3):
                weighted.addcmul_(block[axis], v[axis])
            matrix.add_(block[0] @ weighted.T, alpha=2)
        return self.core + ((matrix + matrix.T) / 2).cpu().numpy(), rest

    def converge(
        self, functional: Functional, start: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Self-consistent energies and orbitals, from the orbitals `start` or from neutral atoms."""
        values, vectors = np.linalg.eigh(self.overlap)
        orthonormal = vectors[:, values > 1e-7] / np.sqrt(values[values > 1e-7])
        dual = orthonormal.T @ self.overlap
        n_occupied = self.mol.nelectron // 2
        if start is None:
            atoms = [
                torch.as_tensor(_atomic_density_factor(self.basis.orbital, int(z))) for z in self.numbers
            ]
            guess = self.fock(functional, torch.block_diag(*atoms).numpy())
            start = orthonormal @ np.linalg.eigh(orthonormal.T @ guess @ orthonormal)[1]
        occupied = start[:, :n_occupied]
        history: list[tuple[np.ndarray, np.ndarray]] = []
        for _ in range(60):
            fock = orthonormal.T @ self.fock(functional, occupied) @ orthonormal
            filled = dual @ occupied
            commutator = fock @ filled @ filled.T
            history = [*history[-9:], (fock, (commutator - commutator.T).ravel())]
            energies, vectors = np.linalg.eigh(_pulay(history))
            if np.linalg.norm(history[-1][1]) < TOLERANCE * max(1, len(fock) / 100):
                return energies, orthonormal @ vectors
            occupied = orthonormal @ vectors[:, :n_occupied]
        raise ArithmeticError("the self-consistent field did not converge")


def _orbital_sums(occupied: Tensor, block: Tensor) -> Tensor:
    """For `weighted_potential`. One component at a time stays in the cache."""
    projected = occupied @ (occupied.T @ block[0])
    return torch.stack([(projected * component).sum(0) for component in block])


def _pulay(history: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    errors = np.array([error for _, error in history])
    gram = errors @ errors.T
    scale = (gram.diagonal() + 1e-30) ** -0.5
    mix = scale * np.linalg.lstsq(gram * np.outer(scale, scale), scale, rcond=1e-12)[0]
    return np.tensordot(mix / mix.sum(), [fock for fock, _ in history], 1)


@cache
def _atomic_density_factor(basis: str, number: int) -> np.ndarray:
    atom = pyscf_molecule(np.array([number]), np.zeros((1, 3)), basis)
    values, vectors = np.linalg.eigh(np.asarray(scf.hf.init_guess_by_minao(atom)) / 2)
    return vectors[:, values > 1e-8] * np.sqrt(values[values > 1e-8])
