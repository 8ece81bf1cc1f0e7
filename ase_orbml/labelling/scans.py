"""Relaxed scans of the twist about one bond, by GFN2-xTB or by the force field."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.units import Bohr, Hartree
from scipy.interpolate import CubicSpline
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from ase_orbml.extras import require
from ase_orbml.md.chemistry import Chemistry
from ase_orbml.md.phonons import MoleculeTerms
from ase_orbml.output import PathLike
from ase_orbml.structure.bonding.graphs import neighbour_lists
from ase_orbml.structure.molecules import frame_bonds
from ase_orbml.structure.periodic import connect

ANGLES = np.radians(np.arange(0, 181, 15))
# eV/rad², of the spring that holds the twist.
_HOLD = 100.0
# eV/Å². It keeps the first steps along soft modes short.
_SOFTEST = 0.03

Energy = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Scan(NamedTuple):
    """geometries: (angles, atoms, 3). xtb, dft: (angles,) in eV above the lowest, or NaN where unknown."""

    smiles: str
    split: str
    numbers: np.ndarray
    geometries: np.ndarray
    xtb: np.ndarray
    dft: np.ndarray


def dihedrals(positions: np.ndarray, quartets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (t,) angles of (t, 4) atoms, and their (t, 4, 3) gradients by those atoms."""
    first, axis, last = np.diff(positions[quartets], axis=1).transpose(1, 0, 2)
    left, right = np.cross(first, axis), np.cross(axis, last)
    length = np.linalg.norm(axis, axis=1, keepdims=True)
    angles = np.arctan2((length * first * right).sum(1), (left * right).sum(1))
    start, end = (own * length / np.square(own).sum(1, keepdims=True) for own in (-left, right))
    before, after = ((own * axis).sum(1, keepdims=True) / length**2 for own in (first, last))
    lever = after * end - before * start
    return angles, np.stack([start, lever - start, -lever - end, end], 1)


class Twist:
    """The mean of all dihedral angles about a bond, which no atom can change by leaving its plane.

    It is zero where the first neighbours of the two ends eclipse each other.
    """

    def __init__(self, molecule: Atoms, bond: Sequence[int]) -> None:
        bonds = frame_bonds(molecule)
        around = neighbour_lists(len(molecule), bonds.ends)
        j, k = self._bond = list(bond)
        ends = product(sorted(set(around[j]) - {k}), sorted(set(around[k]) - {j}))
        self._quartets = np.array([(a, j, k, b) for a, b in ends])
        angles = dihedrals(molecule.positions, self._quartets)[0]
        self._offsets = np.round((angles - angles[0]) / (np.pi / 3)) * np.pi / 3
        side = connect(molecule.positions, bonds[np.flatnonzero(~np.isin(bonds.ends, bond).all(1))])[0]
        self._turning = side == side[k]

    def excess(self, positions: np.ndarray, angle: float) -> tuple[float, np.ndarray]:
        """The twist beyond `angle`, with its gradient."""
        angles, slopes = dihedrals(positions, self._quartets)
        gradient = np.zeros(positions.shape)
        np.add.at(gradient, self._quartets, slopes / len(angles))
        turns = np.exp(1j * (angles - self._offsets - angle))
        centre = turns.mean()
        return float(np.angle(centre) + np.angle(turns / centre).mean()), gradient

    def turned(self, positions: np.ndarray, angle: float) -> np.ndarray:
        start, end = positions[self._bond]
        axis = (end - start) / np.linalg.norm(end - start)
        turn = Rotation.from_rotvec(-self.excess(positions, angle)[0] * axis)
        return np.where(self._turning[:, None], turn.apply(positions - end) + end, positions)


def xtb_scan(molecule: Atoms, bond: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The energies and geometries at ANGLES. It goes both ways from a right angle, where little clashes."""
    twist, terms, energy = Twist(molecule, bond), MoleculeTerms.of(molecule), _xtb_energy(molecule)
    middle = len(ANGLES) // 2
    found = {}
    positions = molecule.positions
    for way in (range(middle, -1, -1), range(middle + 1, len(ANGLES))):
        for step in way:
            found[step] = _relaxed(energy, terms, twist.turned(positions, ANGLES[step]), [twist])
            positions = found[step][1]
        positions = found[middle][1]
    energies, geometries = zip(*(found[step] for step in range(len(ANGLES))))
    return np.array(energies), np.array(geometries)


def force_field_scan(numbers: np.ndarray, geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The energies and geometries to which those of another scan relax.

    Every twist between rings or chains is held, since a propeller that flips would not be the same conformer.
    """
    molecule = Atoms(numbers, geometries[len(geometries) // 2])
    bonds = frame_bonds(molecule)
    heavy = bonds.ends[(numbers[bonds.ends] > 1).all(1)]
    graph = Chemistry(numbers, bonds)
    goes_on = (np.bincount(heavy.ravel(), minlength=len(numbers)) > 1) & ~np.array(graph.straight)
    twists = [Twist(molecule, bond) for bond in bonds.ends[goes_on[bonds.ends].all(1) & ~graph.cyclic]]
    terms = MoleculeTerms.of(molecule)
    energies, relaxed = zip(*(_relaxed(terms.energy, terms, own, twists) for own in geometries))
    return np.array(energies), np.array(relaxed)


def _relaxed(
    energy: Energy, terms: MoleculeTerms, start: np.ndarray, twists: Sequence[Twist]
) -> tuple[float, np.ndarray]:
    """The nearest minimum with the twists of `start`. The force field's curvature scales the steps."""
    angles, slopes = zip(*(twist.excess(start, 0) for twist in twists))
    levers = np.reshape(slopes, (len(twists), -1))
    stiffness, modes = eigh(terms.hessian(start) + _HOLD * levers.T @ levers)
    scales = modes / np.sqrt(abs(stiffness) + _SOFTEST)

    def held(steps: np.ndarray) -> tuple[float, np.ndarray]:
        positions = start + (scales @ steps).reshape(-1, 3)
        value, gradient = energy(positions)
        for twist, angle in zip(twists, angles):
            excess, slope = twist.excess(positions, angle)
            value += _HOLD / 2 * excess**2
            gradient = gradient + _HOLD * excess * slope
        return value, gradient.ravel() @ scales

    options = {"gtol": 6e-3, "ftol": 0, "maxfun": 60, "maxcor": 30}
    best = minimize(held, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return float(best.fun), start + (scales @ best.x).reshape(-1, 3)


def _xtb_energy(molecule: Atoms) -> Energy:
    """In eV and Å. Each call starts from the last one's wave function."""
    interface = require("tblite.interface", "labels")
    calculator = interface.Calculator("GFN2-xTB", molecule.numbers, molecule.positions / Bohr)
    calculator.set("verbosity", 0)
    calculator.set("accuracy", 10.0)
    result = calculator.singlepoint()

    def energy(positions: np.ndarray) -> tuple[float, np.ndarray]:
        calculator.update(positions / Bohr)
        calculator.singlepoint(result)
        return float(result["energy"]) * Hartree, result["gradient"] * Hartree / Bohr

    return energy


def read_scans(path: PathLike) -> list[Scan]:
    """Those that `labels/torsions/scan.py` wrote."""
    with np.load(path) as file:
        arrays = dict(file)
    ends = np.cumsum(arrays["n_atoms"])[:-1]
    numbers = np.split(arrays["numbers"].astype(int), ends)
    geometries = [own.swapaxes(0, 1) for own in np.split(arrays["positions"].astype(float), ends)]
    raised = map(_raised, arrays["energies"], arrays["dft"])
    columns = arrays["smiles"].tolist(), arrays["split"].tolist(), numbers, geometries, arrays["energies"]
    return list(map(Scan, *columns, raised))


def _raised(xtb: np.ndarray, dft: np.ndarray) -> np.ndarray:
    """DFT's energies at all angles between its own. Its difference from xTB's is smooth."""
    known = np.flatnonzero(np.isfinite(dft))
    if len(known) < 3:
        return np.full(len(xtb), np.nan)
    ends = [(1, 0.0) if own in (0, len(xtb) - 1) else (2, 0.0) for own in known[[0, -1]]]
    difference = CubicSpline(ANGLES[known], (dft - xtb)[known], bc_type=ends, extrapolate=False)
    energies = xtb + difference(ANGLES)
    return energies - np.nanmin(energies)
