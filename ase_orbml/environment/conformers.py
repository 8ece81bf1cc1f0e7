"""Orbital energies without the fast vibrations: those of each conformer at standard bond lengths."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.sparse import csr_matrix, diags
from scipy.sparse.linalg import spsolve

from ase_orbml.kernels.cpu.engine import CpuEngine
from ase_orbml.kernels.system import OPEN, System
from ase_orbml.models.conjugation.lengths import relaxed_lengths
from ase_orbml.structure.bonding.graphs import arm_lists
from ase_orbml.structure.topology import Species

_NEWTON_STEPS = 2
# Cages have more bonds than they have ways to move.
_RIDGE = 1e-4
# Angles give way where a ring cannot keep them all, so that it does not buckle instead.
_ANGLE_RIDGE = 0.1


def conformer_energies(system: System, molecules: list[np.ndarray]) -> np.ndarray:
    """(sites,) the carrier's energies, from each part's (copies, n, 3) whole molecules."""
    parts, positions = [], []
    first = 0
    for part, copies in zip(system.parts, molecules):
        shape = part.group.atoms.shape
        atoms = first + np.arange(part.group.atoms.size, dtype=np.int64).reshape(shape)
        parts.append(replace(part, group=replace(part.group, atoms=atoms, fixed_lengths=np.zeros(shape))))
        positions.append(at_standard_lengths(part.group.species, copies).reshape(-1, 3))
        first += atoms.size
    loose = System(tuple(parts), system.table, system.cutoff)
    sites, _ = CpuEngine(loose, OPEN).orbitals(np.concatenate(positions), OPEN)
    return sites.energies * parts[0].template.direction


def at_standard_lengths(species: Species, copies: np.ndarray) -> np.ndarray:
    """The (copies, n, 3) with the bond lengths of the relaxed molecule, and their own angles."""
    lengths = relaxed_lengths(species.numbers, species.bonds)
    corners, sides = _corners(species)
    left, right = (copies[:, corners[:, end]] - copies[:, corners[:, 1]] for end in (0, 2))
    left, right = (
        arms * (lengths[side] / np.linalg.norm(arms, axis=2))[..., None]
        for arms, side in zip((left, right), sides.T)
    )
    wanted = np.hstack([np.tile(lengths, (len(copies), 1)), np.linalg.norm(left - right, axis=2)]).ravel()
    ridge = np.tile(np.repeat([_RIDGE, _ANGLE_RIDGE], [len(lengths), len(corners)]), len(copies))
    pairs = np.vstack([species.bonds, corners[:, ::2]])
    pairs = (pairs + len(species.numbers) * np.arange(len(copies))[:, None, None]).reshape(-1, 2)
    positions = copies.reshape(-1, 3).astype(float)
    columns = (3 * pairs[:, :, None] + np.arange(3)).ravel()
    rows = np.arange(len(pairs)).repeat(6)
    for _ in range(_NEWTON_STEPS):
        arms = positions[pairs[:, 1]] - positions[pairs[:, 0]]
        distances = np.linalg.norm(arms, axis=1)
        units = arms / distances[:, None]
        slopes = csr_matrix(
            (np.hstack([-units, units]).ravel(), (rows, columns)), (len(pairs), positions.size)
        )
        tensions = spsolve(slopes @ slopes.T + diags(ridge), wanted - distances)
        positions = positions + (slopes.T @ tensions).reshape(-1, 3)
    return positions.reshape(copies.shape)


def _corners(species: Species) -> tuple[np.ndarray, np.ndarray]:
    """Each angle's (3,) atoms, with its apex in the middle, and its (2,) bonds."""
    arms = arm_lists(len(species.numbers), species.bonds)
    rows = [(i, apex, j, a, b) for apex, own in enumerate(arms) for (i, a), (j, b) in combinations(own, 2)]
    table = np.array(rows, int).reshape(-1, 5)
    return table[:, :3], table[:, 3:]
