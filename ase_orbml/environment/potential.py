"""The electrostatic potential around one molecule, and within a solid."""

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from ase_orbml.environment.charges import derived_charges
from ase_orbml.environment.dipoles import InducedDipoles
from ase_orbml.environment.ewald import COULOMB
from ase_orbml.environment.medium import Medium
from ase_orbml.structure import checks
from ase_orbml.structure.periodic import reduced_lattice

_LABEL = "the molecule"
# Distances that are held at once.
_BLOCK = 2**22


def electrostatic_potential(atoms: Atoms, points: ArrayLike) -> np.ndarray:
    """The potential of one molecule in vacuum, from the charges that site energies and `ForceField` use.

    The charges are fitted to B3LYP's potential from 1.6 van der Waals radii outwards, where neighbours lie.
    Closer in, it is not the molecule's.

    Args:
        atoms: one neutral closed-shell molecule. If a periodic boundary cuts it, it is made whole around its
            first atom, and has no images.
        points: (n, 3) in Å.

    Returns:
        (n,) in volts.

    Raises:
        ValueError: it is an ion, a radical or several molecules, lacks hydrogens or has an atom of no known
            charge; or a point is not finite, or lies on an atom.

    Examples:
        >>> from ase.build import molecule
        >>> above, beside = electrostatic_potential(molecule("C6H6"), [(0, 0, 3.5), (5, 0, 0)])
        >>> bool(above < 0 < beside)
        True
    """
    points = np.asarray(points, float)
    if points.ndim != 2 or points.shape[1] != 3 or not np.isfinite(points).all():
        raise ValueError(f"points must be finite positions of the shape (n, 3), and have {points.shape}")
    checks.check_frame(atoms, _LABEL, max_atoms=checks.MAX_MOLECULE_ATOMS)
    positions, bonds, _ = checks.lone_molecule(atoms, _LABEL)
    charges = derived_charges(atoms.numbers, bonds)
    blocks = np.array_split(points, len(points) * len(atoms) // _BLOCK + 1)
    return np.concatenate([unit_potentials(positions, block) @ charges for block in blocks])


def inner_potential(medium: Medium, frame: Atoms) -> float:
    """The mean potential in a solid of whole, randomly turned molecules, in volts against the vacuum.

    An Ewald sum sets it to zero. It is Bethe's: the second moments of the charges and their induced dipoles.
    """
    lattice = reduced_lattice(frame.cell.array, frame.pbc)
    whole = medium.whole(frame.positions, lattice)
    dipoles = InducedDipoles(medium, whole, lattice)
    induced = dipoles.induced_by(dipoles.field_of(medium.charges))
    moment = 0.0
    for atoms in medium.pieces:
        arms = whole[atoms] - whole[atoms].mean(1, keepdims=True)
        moment += np.sum(arms * (medium.charges[atoms][..., None] * arms + 2 * induced[atoms]))
    return float(-2 * np.pi / 3 * COULOMB * moment / frame.get_volume())


def dipole_density(medium: Medium, frame: Atoms) -> float:
    """The sum of the molecules' squared dipoles over a periodic frame's volume, in e²/Å."""
    whole = medium.whole(frame.positions, reduced_lattice(frame.cell.array, frame.pbc))
    arms = (whole[atoms] - whole[atoms].mean(1, keepdims=True) for atoms in medium.pieces)
    dipoles = (np.einsum("mn,mnx->mx", medium.charges[atoms], own) for atoms, own in zip(medium.pieces, arms))
    return float(sum(np.square(own).sum() for own in dipoles) / frame.get_volume())


def unit_potentials(positions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(points, atoms) the volts of a unit charge on each atom."""
    distances = cdist(points, positions)
    if not distances.all():
        raise ValueError("a point lies on an atom, where the potential is infinite: give points outside")
    return COULOMB / distances
