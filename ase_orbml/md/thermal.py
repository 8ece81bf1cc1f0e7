"""Thermal snapshots of a crystal or a film, from a run with `ForceField` that stays inside OpenMM."""

from itertools import product
from typing import Any

import numpy as np
import openmm
from ase import Atoms
from scipy.spatial.transform import Rotation
from tqdm import tqdm

from ase_orbml import __version__
from ase_orbml.md.box import EV_PER_KJ, NM, get_positions, new_context, plain, reduced_box, set_geometry
from ase_orbml.md.force_field import WIDTH, closed_cell, make_system, repeats_needed
from ase_orbml.md.phonons import SUPPORT
from ase_orbml.output import PathLike
from ase_orbml.progress import Progress, fingerprint
from ase_orbml.structure.molecules import frame_bonds
from ase_orbml.structure.periodic import connect

# fs. Hydrogens borrow mass from their atoms, which allows this step and leaves the slow motions as they are.
TIME_STEP, HYDROGEN_MASS = 3.0, 3.0
STEPS_PER_FRAME = 15
WARMING_FRAMES, FRAMES = 56, 72
FILM_FRAMES, _FILM_STRIDE = 24, 5
# Per ps. The second is too weak to damp the vibrations that shake the couplings.
WARMING_FRICTION, FRICTION = 5.0, 0.5
_FEWEST_MOLECULES, _ENOUGH_ATOMS = 48, 4000
_PIECE = "thermal"
# Å. A molecule whose atoms stray further from their mean places is turning, and has no mean pose.
_LOOSE = 1.0


def thermal_supercell(crystal: Atoms) -> np.ndarray:
    """(3,) repeats that give the force field its room, and the disorder enough molecules."""
    molecules = len(np.unique(connect(crystal.positions, frame_bonds(crystal))[0]))
    cell = closed_cell(crystal.cell.array, crystal.pbc, crystal.positions)
    repeats = np.where(crystal.pbc, repeats_needed(cell), 1)
    heights = np.where(crystal.pbc, reduced_box(cell)[0].diagonal(), np.inf)
    while repeats.prod() * molecules < _FEWEST_MOLECULES and repeats.prod() * len(crystal) < _ENOUGH_ATOMS:
        repeats[(repeats * heights).argmin()] += 1
    return repeats


def whole_crystal(crystal: Atoms) -> Atoms:
    """A copy with each molecule in one piece, and no calculator or constraint."""
    whole = crystal.copy()
    whole.set_constraint()
    whole.positions = connect(crystal.positions, frame_bonds(crystal))[1]
    return whole


def thermal_frames(
    crystal: Atoms,
    repeats: np.ndarray,
    temperature: float,
    seed: int,
    checkpoint: PathLike | None,
    progress: bool,
) -> list[Atoms]:
    """FRAMES snapshots of `crystal.repeat(repeats)`, in the crystal's own cell and packing.

    crystal: from `whole_crystal`. checkpoint: a folder that the run keeps up to date and resumes from.
    """
    supercell = crystal.repeat(repeats.tolist())
    context, rotation = start_run(supercell, temperature, *_support(supercell), seed=seed + 1)
    moved = _sampled(context, supercell, (temperature, seed), FRAMES, checkpoint, progress) @ rotation
    return _timed(supercell, _repacked(crystal, supercell, moved), 1)


class FilmRun:
    """A short run from one frame of a film, in its own cell. Each molecule swings about its place.

    Raises:
        ValueError: the force field does not cover the film, or the cell is too narrow for it.
    """

    def __init__(self, film: Atoms, temperature: float, seed: int) -> None:
        self._film = whole_crystal(film)
        if (repeats_needed(closed_cell(film.cell.array, film.pbc, film.positions)) > 1).any():
            raise ValueError(f"its cell is under {WIDTH:g} Å wide")
        self._conditions = temperature, seed
        springs = _support(self._film)
        self._context, self._rotation = start_run(self._film, temperature, *springs, seed=seed + 1)

    def frames(self, checkpoint: PathLike | None, progress: bool) -> list[Atoms]:
        """Its slow motions need a longer run than a crystal's, and fewer frames."""
        count = FILM_FRAMES * _FILM_STRIDE
        moved = _sampled(self._context, self._film, self._conditions, count, checkpoint, progress)
        return _timed(self._film, moved[::_FILM_STRIDE] @ self._rotation, _FILM_STRIDE)


def _sampled(
    context: Any,
    atoms: Atoms,
    conditions: tuple[float, int],
    count: int,
    checkpoint: PathLike | None,
    progress: bool,
) -> np.ndarray:
    """(count, atoms, 3) after the warming, along OpenMM's axes. conditions: the temperature and the seed."""
    described = atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc
    saved = Progress(checkpoint, fingerprint(__version__, described, np.array(conditions, float)))
    positions = _resume(context, saved)
    total = WARMING_FRAMES + count
    steps = range(len(positions), total)
    quiet = None if progress else True
    for frame in tqdm(steps, "thermal motion", total, initial=steps.start, disable=quiet):
        integrator = context.getIntegrator()
        integrator.setFriction(WARMING_FRICTION if frame < WARMING_FRAMES else FRICTION)
        integrator.step(STEPS_PER_FRAME)
        positions.append(get_positions(context))
        if checkpoint and (saved.is_due() or frame == total - 1):
            velocities = plain(context.getState(getVelocities=True).getVelocities(asNumpy=True))
            saved.write(_PIECE, {"positions": positions, "velocities": velocities})
    return np.array(positions[WARMING_FRAMES:])


def _timed(atoms: Atoms, positions: np.ndarray, stride: int) -> list[Atoms]:
    frames = [atoms.copy() for _ in positions]
    for k, (frame, own) in enumerate(zip(frames, positions)):
        frame.positions = own
        frame.info["time_ps"] = k * stride * STEPS_PER_FRAME * TIME_STEP / 1000
    return frames


def start_run(
    atoms: Atoms, temperature: float, *forces: Any, seed: int = 1, threads: int | None = None
) -> tuple[Any, np.ndarray]:
    """An OpenMM context for Langevin dynamics, and the rotation from its axes to those of `atoms`."""
    atoms = atoms.copy()
    atoms.cell = closed_cell(atoms.cell.array, atoms.pbc, atoms.positions)
    atoms = with_heavy_hydrogens(atoms)
    system = make_system(atoms)
    for force in forces:
        system.addForce(force)
    integrator = openmm.LangevinMiddleIntegrator(temperature, WARMING_FRICTION, TIME_STEP / 1000)
    integrator.setRandomNumberSeed(seed)
    context = new_context(system, integrator, None, threads)
    rotation = set_geometry(context, atoms.positions, atoms.cell.array)
    # X-ray hydrogens start far from their lengths.
    openmm.LocalEnergyMinimizer.minimize(context, maxIterations=20)
    context.setVelocitiesToTemperature(temperature, seed)
    return context, rotation


def _support(atoms: Atoms) -> list[Any]:
    """Springs that hold each heavy atom along the open axes. A free layer would buckle and melt."""
    if atoms.pbc.all():
        return []
    cell = closed_cell(atoms.cell.array, atoms.pbc, atoms.positions)
    rotation = reduced_box(cell)[1]
    heavy = np.flatnonzero(atoms.numbers > 1)
    normals = (cell / np.linalg.norm(cell, axis=1, keepdims=True))[~atoms.pbc]
    stiffness = SUPPORT / EV_PER_KJ * NM**2
    springs = openmm.CustomExternalForce(f"{stiffness / 2} * (nx * x + ny * y + nz * z - rest)^2")
    for name in ("nx", "ny", "nz", "rest"):
        springs.addPerParticleParameter(name)
    for atom, normal in product(heavy.tolist(), normals):
        springs.addParticle(atom, [*(rotation @ normal), atoms.positions[atom] @ normal / NM])
    return [springs]


def with_heavy_hydrogens(atoms: Atoms) -> Atoms:
    masses = Atoms(atoms.numbers).get_masses()
    arms = frame_bonds(atoms).both_ways()
    arms = arms[(atoms.numbers[arms.i] == 1) & (atoms.numbers[arms.j] > 1)]
    np.subtract.at(masses, arms.j, HYDROGEN_MASS - masses[arms.i])
    masses[arms.i] = HYDROGEN_MASS
    heavy = atoms.copy()
    heavy.set_masses(masses)
    return heavy


def _resume(context: Any, saved: Progress) -> list[np.ndarray]:
    """The frames that an earlier run of the same job finished."""
    if _PIECE not in saved:
        return []
    arrays = saved.read(_PIECE)
    positions = list(arrays["positions"])
    set_geometry(context, positions[-1], None)
    context.setVelocities(arrays["velocities"])
    return positions


def _repacked(crystal: Atoms, supercell: Atoms, positions: np.ndarray) -> np.ndarray:
    """Move each molecule rigidly, so that its mean pose over the (frames, atoms, 3) is the crystal's.

    A force field knows how molecules shake far better than where they sit, and couplings hang on both.
    """
    bonds = frame_bonds(crystal)
    molecule, _, endless = connect(crystal.positions, bonds)
    homes = (supercell.positions.reshape(-1, len(crystal), 3) - crystal.positions)[None]
    copies = positions.reshape(len(positions), -1, len(crystal), 3) - homes
    copies -= (copies - crystal.positions).mean((1, 2), keepdims=True)
    arms = bonds.both_ways()
    hydrogens = np.bincount(arms.i, crystal.numbers[arms.j] == 1, len(crystal))
    # Alkyl chains carry no charge, and need not sit where they did.
    is_core = (crystal.numbers > 1) & (hydrogens < 2)
    for root in np.unique(molecule[~endless]):
        core = is_core & (molecule == root)
        mean, wanted = copies[:, :, core].mean((0, 1)), crystal.positions[core]
        if core.sum() < 4 or np.square(copies[:, :, core] - mean).sum(3).mean() > _LOOSE**2:
            continue
        turn = Rotation.align_vectors(wanted - wanted.mean(0), mean - mean.mean(0))[0].as_matrix()
        copies[:, :, molecule == root] = (
            copies[:, :, molecule == root] - mean.mean(0)
        ) @ turn.T + wanted.mean(0)
    return (copies + homes).reshape(positions.shape)
