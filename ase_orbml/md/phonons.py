"""Harmonic vibrations of `ForceField`: of a crystal of finite molecules, or of one molecule."""

from functools import cached_property

import numpy as np
import openmm
from ase import Atoms, units
from ase.geometry import complete_cell
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.sparse import coo_matrix

from ase_orbml.environment.ewald import COULOMB
from ase_orbml.md.box import EV_PER_KJ, KJ_PER_KCAL, NM, get_positions, new_context, plain
from ase_orbml.md.force_field import CUTOFF, SWITCH, make_system
from ase_orbml.md.parameters import make_terms
from ase_orbml.structure.bonding.declared import declare_bonds
from ase_orbml.structure.molecules import frame_bonds
from ase_orbml.structure.periodic import close_pairs, connect, reduced_lattice, split_bonds

# eV/Å². At 300 K a molecule of a dozen atoms on such springs moves by 0.2 Å, as it does in a crystal.
SUPPORT = 0.05
# In a cell. The modes take time as the cube of it.
MOST_ATOMS = 600
# In eV times ASE's unit of time.
_HBAR = units._hbar * units.J * units.s
# eV. A softer mode swings so far that its neighbours' walls hold it, and not its curvature.
_SOFTEST = 0.0015
# Å: of finite differences, and how much nearer two atoms may come while they relax.
_STEP, _SKIN = 1e-4, 1.0
# eV/Å²: about what its neighbours add to the stiffness of a free molecule's atom.
_PACKED = 0.3


class Phonons:
    """The vibrations about the nearest minimum in the frame's own cell.

    Along an open axis, springs hold each heavy atom in place of the missing surroundings.

    atoms: whole molecules, none of them endless.
    """

    def __init__(self, atoms: Atoms) -> None:
        bonds = frame_bonds(atoms)
        molecule = connect(atoms.positions, bonds)[0]
        self._given = atoms.positions.copy()
        self._cell = complete_cell(atoms.cell.array * atoms.pbc[:, None])
        self._roots = np.sqrt(Atoms(atoms.numbers).get_masses()).repeat(3)
        self._molecules = [
            MoleculeTerms(atoms.numbers, self._given, members, own.ends)
            for members, _, own in split_bonds(molecule, bonds)
        ]
        normals = (self._cell / np.linalg.norm(self._cell, axis=1, keepdims=True))[~atoms.pbc]
        self._springs = SUPPORT * (atoms.numbers > 1)[:, None, None] * (normals.T @ normals)
        parameters = make_terms(atoms.numbers, bonds).atoms
        lattice = reduced_lattice(atoms.cell.array, atoms.pbc)
        self.positions = self._given
        for _ in range(2):
            self._contacts = _Contacts(self.positions, lattice, molecule, parameters)
            self.positions = self._relaxed(self.positions)
        self._modes: dict[tuple[float, ...], tuple[np.ndarray, np.ndarray]] = {}

    def energy(self, positions: np.ndarray) -> tuple[float, np.ndarray]:
        """In eV, with its (atoms, 3) gradient."""
        energy, gradient = self._contacts.energy(positions)
        pulls = np.einsum("axy,ay->ax", self._springs, positions - self._given)
        energy += np.sum(pulls * (positions - self._given)) / 2
        for molecule in self._molecules:
            own, slope = molecule.energy(positions[molecule.members])
            energy += own
            gradient[molecule.members] += slope
        return energy, gradient + pulls

    def modes(self, wave: tuple[float, ...] = (0, 0, 0)) -> tuple[np.ndarray, np.ndarray]:
        """The (m,) energies in eV and (3 atoms, m) unit vectors, at a fraction of the reciprocal cell."""
        if (opposite := tuple(np.negative(wave).round(9) % 1)) in self._modes:
            return self._modes[opposite][0], self._modes[opposite][1].conj()
        key = tuple(np.round(wave, 9) % 1)
        if key not in self._modes:
            phases = np.exp(2j * np.pi * self._contacts.offsets @ np.linalg.solve(self._cell, wave))
            between = _assembled(self._blocks * -phases[:, None, None], self._contacts.ends, len(self._given))
            matrix = (self._within + between + between.conj().T) / np.outer(self._roots, self._roots)
            squares, vectors = eigh(matrix.real if key == opposite else matrix, driver="evd")
            self._modes[key] = np.maximum(_HBAR * np.sqrt(abs(squares)), _SOFTEST), vectors
        return self._modes[key]

    def reorganizations(self, gradient: np.ndarray) -> np.ndarray:
        """(m,) each mode's part of a hop's λ in eV, from the (atoms, 3) gradient of a site's energy."""
        energies, vectors = self.modes()
        return ((gradient.ravel() / self._roots) @ vectors * _HBAR / energies) ** 2

    def displacements(self, noise: np.ndarray, temperature: float, lag: float = 0.0) -> np.ndarray:
        """Thermal displacements of a supercell, (frames, atoms, 3) in Å, from as much white noise.

        A mode swings as far as it exchanges heat: classically if it is slow, and not at all if it is fast.

        noise: (frames, *repeats, 3 atoms). lag: in fs, for what is left of the same ones after that time.
        """
        repeats = noise.shape[1:4]
        waves = np.fft.fftn(noise, axes=(1, 2, 3))
        for a, b, c in np.ndindex(repeats):
            energies, vectors = self.modes(tuple(np.divide((a, b, c), repeats)))
            stiffness = np.minimum(energies / (2 * units.kB * temperature), 100)
            swings = _HBAR / np.sqrt(2 * energies * np.sinh(stiffness))
            swings *= np.cos(energies / _HBAR * lag * units.fs)
            waves[:, a, b, c] = (waves[:, a, b, c] @ vectors.conj() * swings) @ vectors.T
        return (np.fft.ifftn(waves, axes=(1, 2, 3)).real / self._roots).reshape(len(noise), -1, 3)

    @cached_property
    def _blocks(self) -> np.ndarray:
        return self._contacts.curvatures(self.positions)

    @cached_property
    def _within(self) -> np.ndarray:
        """The part of the Hessian that no wave changes."""
        own = self._springs.copy()
        for end in self._contacts.ends:
            np.add.at(own, end, self._blocks)
        atoms = np.arange(len(own))
        hessian = _assembled(own, np.array([atoms, atoms]), len(own))
        for molecule in self._molecules:
            hessian[np.ix_(molecule.rows, molecule.rows)] += molecule.hessian(
                self.positions[molecule.members]
            )
        return hessian

    def _relaxed(self, start: np.ndarray) -> np.ndarray:
        """In coordinates that make a molecule's modes about equally stiff, which takes few steps."""
        scales = np.zeros((start.size, start.size))
        for molecule in self._molecules:
            stiffness, vectors = eigh(molecule.hessian(start[molecule.members]))
            scales[np.ix_(molecule.rows, molecule.rows)] = (
                vectors / np.sqrt(abs(stiffness) + _PACKED) @ vectors.T
            )

        def scaled(steps: np.ndarray) -> tuple[float, np.ndarray]:
            energy, gradient = self.energy(start + (scales @ steps).reshape(-1, 3))
            return energy, gradient.ravel() @ scales

        options = {"gtol": 2e-4, "ftol": 0, "maxiter": 500, "maxcor": 30}
        steps = minimize(scaled, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options).x
        return start + (scales @ steps).reshape(-1, 3)


class MoleculeTerms:
    """The terms within one molecule, from OpenMM in double precision."""

    def __init__(self, numbers: np.ndarray, positions: np.ndarray, members: np.ndarray, bonds: np.ndarray):
        self.members = members
        self.rows = (3 * members[:, None] + np.arange(3)).ravel()
        alone = Atoms(numbers[members], positions[members])
        declare_bonds(alone, bonds)
        self._context = new_context(make_system(alone), openmm.VerletIntegrator(1e-3), "Reference", None)

    @classmethod
    def of(cls, molecule: Atoms) -> "MoleculeTerms":
        return cls(molecule.numbers, molecule.positions, np.arange(len(molecule)), frame_bonds(molecule).ends)

    def energy(self, positions: np.ndarray) -> tuple[float, np.ndarray]:
        self._context.setPositions(positions / NM)
        state = self._context.getState(getEnergy=True, getForces=True)
        forces = plain(state.getForces(asNumpy=True))
        return plain(state.getPotentialEnergy()) * EV_PER_KJ, -forces * (EV_PER_KJ / NM)

    def minimum(self, positions: np.ndarray) -> np.ndarray:
        """The nearest one."""
        self._context.setPositions(positions / NM)
        openmm.LocalEnergyMinimizer.minimize(self._context, 0.5, 5000)
        return get_positions(self._context)

    def hessian(self, positions: np.ndarray) -> np.ndarray:
        steps = _STEP * np.eye(positions.size).reshape(-1, *positions.shape)
        rows = [self.energy(positions + step)[1] - self.energy(positions - step)[1] for step in steps]
        hessian = np.reshape(rows, (len(rows), -1)) / (2 * _STEP)
        return (hessian + hessian.T) / 2


class _Contacts:
    """The terms between molecules. OpenMM would need a supercell for them, and has no second derivatives.

    ends: (2, p) the atoms. offsets: (p, 3) the lattice vector by which the second one is moved.
    """

    def __init__(
        self, positions: np.ndarray, lattice: np.ndarray, molecule: np.ndarray, parameters: np.ndarray
    ):
        near = close_pairs(positions, lattice, CUTOFF + _SKIN)
        offsets = near.vectors - positions[near.j] + positions[near.i]
        apart = (molecule[near.i] != molecule[near.j]) | (abs(offsets).max(1) > 0.1)
        self.ends = near.ends[apart].T
        self.offsets = offsets[apart]
        charges, sigmas, epsilons = parameters.T[:, self.ends]
        self._coulomb = charges.prod(0) * COULOMB
        self._sizes = sigmas.mean(0) ** 6
        self._depths = 4 * np.sqrt(epsilons.prod(0)) * KJ_PER_KCAL * EV_PER_KJ

    def energy(self, positions: np.ndarray) -> tuple[float, np.ndarray]:
        directions, lengths = self._arms(positions)
        energies, slopes = self._potential(lengths)
        first, second = (
            np.array([np.bincount(end, own, len(positions)) for own in directions * slopes], float)
            for end in self.ends
        )
        return float(energies.sum()), (second - first).T

    def curvatures(self, positions: np.ndarray) -> np.ndarray:
        """(p, 3, 3) by each pair's vector."""
        directions, lengths = self._arms(positions)
        shorter, slopes, longer = (self._potential(lengths + step)[1] for step in (-_STEP, 0, _STEP))
        along = np.einsum("xp,yp->xyp", directions, directions)
        across = np.eye(3)[:, :, None] - along
        return np.moveaxis(along * (longer - shorter) / (2 * _STEP) + across * slopes / lengths, 2, 0)

    def _arms(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        axes = positions.T.copy()
        vectors = axes.take(self.ends[1], 1) - axes.take(self.ends[0], 1) + self.offsets.T
        lengths = np.sqrt(np.square(vectors).sum(0))
        return vectors / lengths, lengths

    def _potential(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The energies and their slopes: switched Lennard-Jones terms, and charges within a conductor."""
        r = np.minimum(lengths, CUTOFF)
        squares = r * r
        sixth = self._sizes / (squares * squares * squares)
        wells = self._depths * sixth * (sixth - 1)
        x = np.maximum(r - CUTOFF + SWITCH, 0) / SWITCH
        switch = 1 - x * x * x * (10 - x * (15 - 6 * x))
        energies = switch * wells + self._coulomb * (1 / r + squares / (2 * CUTOFF**3) - 1.5 / CUTOFF)
        slopes = (
            switch * self._depths * sixth * (6 - 12 * sixth) / r - wells * 30 * (x * (1 - x)) ** 2 / SWITCH
        )
        return energies, slopes + self._coulomb * (r / CUTOFF**3 - 1 / squares)


def _assembled(blocks: np.ndarray, ends: np.ndarray, atoms: int) -> np.ndarray:
    """The dense sum of (p, 3, 3) blocks between the (2, p) atoms."""
    rows, columns = ends
    i, j = np.broadcast_arrays(
        3 * rows[:, None, None] + np.arange(3)[:, None], 3 * columns[:, None, None] + np.arange(3)
    )
    return coo_matrix((blocks.ravel(), (i.ravel(), j.ravel())), (3 * atoms, 3 * atoms)).toarray()
