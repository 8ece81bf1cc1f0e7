"""A force field for every molecule that the models cover, evaluated by OpenMM."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openmm
from ase import Atoms
from ase.calculators.calculator import all_changes
from ase.geometry import complete_cell
from numpy.polynomial.chebyshev import cheb2poly

from ase_orbml.md.bonds import BondedFrame, follow_bonds
from ase_orbml.md.box import EV_PER_KJ, KJ_PER_KCAL, NM, plain, reduced_box
from ase_orbml.md.calculator import OpenMMCalculator
from ase_orbml.md.linkages import PERIODICITIES
from ase_orbml.md.parameters import Terms, make_terms
from ase_orbml.structure.molecules import frame_bonds

CUTOFF, SWITCH = 9.0, 1.0
# Å. A cell is repeated to this width, which leaves it room to shrink.
WIDTH = 2 * CUTOFF + 0.7
BONDED, NONBONDED = 0, 1
# A conductor beyond the cutoff takes the Coulomb force smoothly to zero there, so that MD conserves energy.
_CONDUCTOR = 1e8
_STRAIN = 1e-4
# Each cos nφ in the six powers of -cos φ that OpenMM takes.
_COSINES = np.array([np.pad(cheb2poly(np.eye(n + 1)[n]), (0, 5 - n)) * (-1) ** n for n in PERIODICITIES])
_VOIGT = ((0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1))


class ForceField(OpenMMCalculator):
    """Energy, forces and stress of neutral molecules of H, B, C, N, O, F, Si, P, S, Cl, Ge, Se and Br.

    Its parameters follow from the bond graph. Bonds are found at the first call, and again when the atoms
    have jumped into other sound molecules, which no step of MD or of an optimiser does. The frame may be
    open, or periodic along any axes in a cell of any size, wrapped or not, and may hold endless chains. A
    stress costs about seven times as much as the forces.

    Args:
        platform: OpenMM's, such as "CPU", "CUDA" or "CUDA:1". None takes the fastest that starts, or the one
            in OPENMM_DEFAULT_PLATFORM. GPUs use mixed precision. "Reference" is slow and in double precision.
        threads: of the "CPU" platform, which they choose if `platform` is None. None leaves them to OpenMM.

    Examples:
        >>> from ase.build import molecule
        >>> from ase.optimize import BFGS
        >>> atoms = molecule("C4H4S", calculator=ForceField())
        >>> _ = BFGS(atoms, logfile=None).run(fmax=0.01)
        >>> round(float(atoms.get_distance(0, 1)), 1)
        1.7
    """

    implemented_properties = ["energy", "free_energy", "forces", "stress"]
    # Set with the context: how often each lattice vector is repeated, and `Terms.alternates`.
    _repeats: np.ndarray
    _alternates = False

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        """Put the energy (eV), the forces (eV/Å) and, if asked, the stress (eV/Å³) into `results`.

        Args:
            atoms: the geometry.
            properties: the stress is only computed if it is among them.
            system_changes: ignored.

        Raises:
            ValueError: a molecule is charged, lacks hydrogens or has another element; or a stress is asked of
                a frame that is not periodic along all axes.
        """
        super().calculate(atoms, properties, system_changes)
        frame = self.atoms
        assert frame is not None
        if "stress" in properties and not frame.pbc.all():
            raise ValueError("a stress needs a frame that is periodic along all three axes")
        bonded = follow_bonds(self._bonded, frame)
        if not self._serves(bonded):
            self._prepare(bonded)
        self._bonded = bonded
        positions, cell = _repeated(bonded, self._repeats)
        self._place(positions, cell)
        self.results = self._results(self._repeats.prod())
        if "stress" in properties:
            assert cell is not None
            self.results["stress"] = self._stress(positions, cell)

    def _serves(self, bonded: BondedFrame) -> bool:
        """Whether the context has these bonds, and room for the cutoff."""
        if self._context is None or (bonded.is_new and (self._alternates or bonded.key != self._system_key)):
            return False
        if not bonded.pbc.any():
            return True
        cell = _closed_supercell(bonded, self._repeats)
        return self._has_cell(cell) or reduced_box(cell)[0].diagonal().min() > 2.01 * CUTOFF

    def _prepare(self, bonded: BondedFrame) -> None:
        periodic = len(bonded.lattice)
        repeats = repeats_needed(_closed_supercell(bonded, np.ones(periodic)))[:periodic]
        positions, cell = _repeated(bonded, repeats)
        large = Atoms(np.resize(bonded.numbers, len(positions)), cell=cell, pbc=np.arange(3) < periodic)
        terms = make_terms(large.numbers, bonded.repeated_bonds(repeats))
        self._start(_system_of(large, terms), bonded.key)
        self._repeats = repeats
        self._alternates = terms.alternates

    def _stress(self, positions: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """OpenMM has no virial. Stiff bonded terms get a central difference, the costly rest a plain one."""

        def energy(group: int, strain: np.ndarray) -> float:
            self._place(positions + positions @ strain, cell + cell @ strain)
            return plain(self._context.getState(getEnergy=True, groups={group}).getPotentialEnergy())

        resting = energy(NONBONDED, np.zeros((3, 3)))
        changes = []
        for row, column in _VOIGT:
            strain = np.zeros((3, 3))
            strain[row, column] += _STRAIN / 2
            strain[column, row] += _STRAIN / 2
            bonded = (energy(BONDED, strain) - energy(BONDED, -strain)) / 2
            changes.append(bonded + energy(NONBONDED, strain) - resting)
        return np.array(changes) * EV_PER_KJ / (_STRAIN * abs(np.linalg.det(cell)))


def repeats_needed(cell: np.ndarray) -> np.ndarray:
    """(3,) how often a cell must be repeated along each axis for the cutoff."""
    return np.ceil(WIDTH / reduced_box(cell)[0].diagonal()).astype(int)


def closed_cell(cell: np.ndarray, pbc: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`cell`, with each open axis so long that no atom feels an image along it."""
    cell = complete_cell(cell * pbc[:, None])
    # In whole steps, so that the box seldom changes.
    cell[~pbc] *= WIDTH * (2 + np.ceil(np.ptp(positions @ cell[~pbc].T, axis=0) / WIDTH))[:, None]
    return cell


def make_system(atoms: Atoms) -> Any:
    """The `openmm.System` of an open frame, or of a periodic one that is wide enough for the cutoff."""
    return _system_of(atoms, make_terms(atoms.numbers, frame_bonds(atoms)))


def _system_of(atoms: Atoms, terms: Terms) -> Any:
    system = openmm.System()
    stretch = openmm.HarmonicBondForce()
    bend = openmm.HarmonicAngleForce()
    twist = openmm.PeriodicTorsionForce()
    link = openmm.RBTorsionForce()
    nonbonded = openmm.NonbondedForce()
    for mass, (charge, sigma, epsilon) in zip(atoms.get_masses(), terms.atoms):
        system.addParticle(mass)
        nonbonded.addParticle(charge, sigma / NM, epsilon * KJ_PER_KCAL)
    for i, j, length, stiffness in terms.bonds:
        stretch.addBond(i, j, length / NM, 2 * stiffness * KJ_PER_KCAL * NM**2)
    for *corner, stiffness in terms.angles:
        bend.addAngle(*corner, 2 * stiffness * KJ_PER_KCAL)
    for *torsion, barrier in terms.torsions:
        twist.addTorsion(*torsion, barrier / 2 * KJ_PER_KCAL)
    for quartet, factors in terms.linkages:
        link.addTorsion(*quartet, *factors @ _COSINES / EV_PER_KJ)
    nonbonded.createExceptionsFromBonds([bond[:2] for bond in terms.bonds], 0.5, 0.5)
    for i, j in terms.rigid_ends:
        nonbonded.addException(i, j, 0, 1, 0, True)
    nonbonded.setForceGroup(NONBONDED)
    # An open frame gets the same cutoff, so that energies of molecules and crystals can be compared.
    nonbonded.setNonbondedMethod(nonbonded.CutoffPeriodic if atoms.pbc.any() else nonbonded.CutoffNonPeriodic)
    nonbonded.setCutoffDistance(CUTOFF / NM)
    nonbonded.setUseSwitchingFunction(True)
    nonbonded.setSwitchingDistance((CUTOFF - SWITCH) / NM)
    nonbonded.setReactionFieldDielectric(_CONDUCTOR)
    # The attraction beyond the cutoff goes by the cell's density, which a slab or a wire does not have.
    nonbonded.setUseDispersionCorrection(bool(atoms.pbc.all()))
    if atoms.pbc.any():
        system.setDefaultPeriodicBoxVectors(*reduced_box(atoms.cell.array)[0] / NM)
        nonbonded.setExceptionsUsePeriodicBoundaryConditions(True)
    for force in (stretch, bend, twist, link):
        force.setUsesPeriodicBoundaryConditions(bool(atoms.pbc.any()))
    for force in (stretch, bend, twist, link, nonbonded):
        system.addForce(force)
    return system


def _repeated(bonded: BondedFrame, repeats: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The positions and the cell of the supercell."""
    if not bonded.pbc.any():
        return bonded.positions, None
    positions = bonded.positions
    if repeats.prod() > 1:
        shifts = np.array(list(np.ndindex(*repeats))) @ bonded.lattice
        positions = (positions + shifts[:, None]).reshape(-1, 3)
    return positions, _closed_supercell(bonded, repeats)


def _closed_supercell(bonded: BondedFrame, repeats: np.ndarray) -> np.ndarray:
    """The repeated lattice, then the open axes."""
    lattice = repeats[:, None] * bonded.lattice
    if len(lattice) == 3:
        return lattice
    cell = np.pad(lattice, ((0, 3 - len(repeats)), (0, 0)))
    return closed_cell(cell, np.arange(3) < len(repeats), bonded.positions)
