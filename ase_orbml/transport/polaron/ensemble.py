"""From a crystal to its polaron's mobility."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from tqdm import tqdm

from ase_orbml import __version__
from ase_orbml.cluster import available_cores, parallel_map
from ase_orbml.environment.embedded import EmbeddedBuilder
from ase_orbml.md.force_field import repeats_needed
from ase_orbml.md.thermal import whole_crystal
from ase_orbml.output import replacing
from ase_orbml.structure.chains.cutting import CHROMOPHORES
from ase_orbml.transport.mobility.material import names_atoms
from ase_orbml.transport.mobility.tensor import check_range, check_reorganization
from ase_orbml.transport.polaron.result import Ensemble, PolaronResult
from ase_orbml.transport.polaron.supercell import polaron_supercell
from ase_orbml.transport.polaron.trajectory import RECORDING, Plan, run_trajectory
from ase_orbml.transport.reorganization import predicted_reorganization

MOST_ATOMS = 500_000


def polaron_mobility(
    crystal: Atoms,
    *,
    temperatures: Sequence[float] = (300.0,),
    trajectories: int = 16,
    duration: float = 1000.0,
    time_step: float = 1.0,
    warming: float = 1500.0,
    size: int = 400,
    repeats: Sequence[int] | None = None,
    reorganization_energy: float | None = None,
    seed: int = 0,
    workers: int | None = 1,
    cluster: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> PolaronResult:
    """Run an ensemble of `SurfaceHopping` trajectories with `ForceField`, in a supercell of the crystal.

    Args:
        crystal: one periodic cell.
        temperatures: in K.
        trajectories: at each of them.
        duration, time_step, warming: of a trajectory, of its steps and of the run before it, in fs.
        size: at least so many molecules. There are more where the couplings spread the charge further.
        repeats: of the cell along its three axes, in place of `size`.
        reorganization_energy: λ in eV. None predicts it.
        seed: the same one gives the same trajectories, wherever they run.
        workers: local processes. None uses all cores.
        cluster: the address of a Dask scheduler, to use instead.
        checkpoint: a folder for the finished trajectories, from which a stopped run goes on.
        progress: show a progress bar.
        **options: those of `EmbeddedBuilder`, such as `carrier` and `device`.

    Returns:
        The mobility and the delocalisation at each temperature.

    Raises:
        ValueError: an option is bad, the crystal is refused, or the charge fills the supercell.
    """
    for temperature in temperatures:
        check_range("temperature", temperature, 1, 5000, "K")
    check_range("time step", time_step, 0.01, 1.5, "fs")
    check_range("duration", duration, 6 * RECORDING, 1e6, "fs")
    check_range("warming", warming, 0, 1e6, "fs")
    if reorganization_energy is not None:
        check_reorganization(reorganization_energy)
    if trajectories < 1 or not len(temperatures):
        raise ValueError("give at least one trajectory and one temperature")
    if not crystal.pbc.all():
        raise ValueError("a polaron needs a crystal that is periodic along all three axes")
    if names_atoms(options):
        raise ValueError(
            "numbers of atoms or molecules do not hold in a supercell: use formulas and patterns"
        )
    options = {**options, "cut": options.get("cut") or CHROMOPHORES}
    crystal = whole_crystal(crystal)
    builder = EmbeddedBuilder(crystal, **options)
    h = builder.build(crystal).numpy()
    if repeats is None:
        species = (group.species for group in builder.topology.groups)
        binding = reorganization_energy or predicted_reorganization(species, builder.carrier)[0].min()
        counts = polaron_supercell(h, binding, min(temperatures), min(size, MOST_ATOMS))
    else:
        counts = np.array(repeats, int)
    if counts.shape != (3,) or counts.min() < 1 or counts.prod(dtype=float) * len(crystal) > MOST_ATOMS:
        raise ValueError(
            f"a supercell of {counts} repeats cannot be run: give three positive repeats that make up to "
            f"{MOST_ATOMS:,} atoms"
        )
    counts = np.maximum(counts, repeats_needed(crystal.cell.array))
    supercell = crystal.repeat(counts.tolist())
    plan = Plan(supercell, options, reorganization_energy, warming, duration, time_step, seed)

    tasks = list(product(dict.fromkeys(map(float, temperatures)), range(trajectories)))
    store = _Store(checkpoint, plan)
    records = {task: own for task in tasks if (own := store.read(task)) is not None}
    waiting = [task for task in tasks if task not in records]
    workers = max(min(available_cores(), len(waiting)), 1) if workers is None else workers
    done = parallel_map(
        partial(run_trajectory, plan), waiting, workers=workers, address=cluster, ordered=False
    )
    with closing(done):
        for task, arrays in tqdm(
            done, "trajectories", len(tasks), initial=len(records), disable=not progress
        ):
            store.write(task, arrays)
            records[task] = arrays
    ensembles = {
        temperature: Ensemble.of([records[temperature, k] for k in range(trajectories)], h, temperature)
        for temperature in dict.fromkeys(task[0] for task in tasks)
    }
    store.remove(tasks)
    return PolaronResult(ensembles, counts, supercell.cell.array)


class _Store:
    """Finished trajectories, each in a file whose name tells its run from any other."""

    def __init__(self, folder: str | os.PathLike[str] | None, plan: Plan) -> None:
        self.folder = None if folder is None else Path(folder)
        atoms = plan.supercell
        arrays = b"".join(array.tobytes() for array in (atoms.numbers, atoms.positions, atoms.cell.array))
        settings = repr((__version__, replace(plan, supercell=Atoms()))).encode()
        self._run = hashlib.sha256(arrays + settings).hexdigest()[:16]
        if self.folder:
            self.folder.mkdir(exist_ok=True)

    def read(self, task: tuple[float, int]) -> dict[str, np.ndarray] | None:
        if not self.folder or not self._path(task).exists():
            return None
        with self._path(task).open("rb") as stream, np.load(stream) as file:
            return dict(file)

    def write(self, task: tuple[float, int], arrays: dict[str, Any]) -> None:
        if self.folder:
            with replacing(self._path(task)) as partial_file, partial_file.open("wb") as file:
                np.savez(file, **arrays)

    def remove(self, tasks: Sequence[tuple[float, int]]) -> None:
        if self.folder:
            for task in tasks:
                self._path(task).unlink()
            # Those of another run stay, for the command that wants them.
            with suppress(OSError):
                self.folder.rmdir()

    def _path(self, task: tuple[float, int]) -> Path:
        assert self.folder
        return self.folder / f"{self._run}-{task[0]:g}K-{task[1]}.npz"
