"""From a crystal or a film to its polaron's mobility."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from ase import Atoms

from ase_orbml import __version__
from ase_orbml.cluster import available_cores, in_batches, parallel_map
from ase_orbml.devices import resolve_device
from ase_orbml.environment.terms import SiteTerm
from ase_orbml.hamiltonian.options import FOR_POLARONS, HamiltonianOptions, chosen_options
from ase_orbml.md.thermal import whole_crystal
from ase_orbml.output import run_scope
from ase_orbml.progress import Progress
from ase_orbml.structure.periodic import cell_heights
from ase_orbml.transport.mobility.tensor import check_range, check_reorganization
from ase_orbml.transport.polaron.meter import meter
from ase_orbml.transport.polaron.plan import Plan, Schedule, make_plan
from ase_orbml.transport.polaron.quota import Quota
from ase_orbml.transport.polaron.result import Ensemble, PolaronResult
from ase_orbml.transport.polaron.supercell import choose_cell
from ase_orbml.transport.polaron.trajectory import Records, Task, expected_seconds, run_trajectories

# Trajectories that a GPU takes at once.
_BATCH = 16


@run_scope()
def polaron_mobility(
    crystal: Atoms,
    options: HamiltonianOptions | None = None,
    *,
    temperatures: Sequence[float] = (300.0,),
    trajectories: int | None = None,
    precision: float | None = None,
    duration: float = 2000.0,
    time_step: float = 5.0,
    slowing: float = 6.0,
    warming: float = 1000.0,
    size: int = 250,
    repeats: Sequence[int] | None = None,
    reorganization_energy: float | None = None,
    seed: int = 0,
    workers: int | None = 1,
    cluster: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
    device: str = "cpu",
    terms: Iterable[SiteTerm] = (),
    **keywords: Any,
) -> PolaronResult:
    """Run an ensemble of surface-hopping trajectories with `ForceField`, in a crystal or a film.

    Args:
        crystal: one periodic cell of a crystal, or a box of a film.
        options: of the Hamiltonian. None takes those of `EmbeddedBuilder`, with each chromophore a site.
        temperatures: in K.
        trajectories: at each of them; with a `precision`, at most so many.
        precision: run until the mobility's relative standard error is this small. With neither this nor
            `trajectories` it is 0.15, for at most 64 trajectories.
        duration, time_step, warming: of a trajectory, of its steps and of the run before it, in fs.
        slowing: divides the frequencies of the molecules' own vibrations, so that they are classical.
        size: a crystal's supercell has at least so many molecules, and more if the charge spreads further.
        repeats: of the cell along its three axes, in place of `size`.
        reorganization_energy: λ in eV. None predicts it.
        seed: the same one gives the same trajectories on any CPU workers.
        workers: local processes. None uses all cores, or one process for a GPU.
        cluster: the address of a Dask scheduler, to use instead.
        checkpoint: a folder for the finished trajectories, from which a stopped run goes on.
        progress: print the plan, and show a progress bar.
        device, terms: as for `EmbeddedBuilder`. A GPU builds 16 trajectories as one batch.
        **keywords: fields of `HamiltonianOptions`, such as `carrier`.

    Returns:
        The mobility and the delocalisation at each temperature.

    Raises:
        ValueError: an option is bad, or the structure is refused.
    """
    for temperature in temperatures:
        check_range("temperature", temperature, 1, 5000, "K")
    schedule = Schedule(float(warming), float(duration), float(time_step), float(slowing), seed)
    schedule.check()
    if reorganization_energy is not None:
        check_reorganization(reorganization_energy)
    quota = Quota(temperatures, trajectories, precision)
    if not crystal.pbc.all():
        raise ValueError("a polaron needs a crystal or a film that is periodic along all three axes")
    device = resolve_device(device, kernels=True)
    options = chosen_options(options, keywords, FOR_POLARONS)
    crystal = whole_crystal(crystal)
    h, counts, is_film = choose_cell(
        crystal, options, reorganization_energy, min(temperatures), size, repeats
    )
    supercell = crystal.repeat(counts.tolist())
    plan = make_plan(supercell, options, reorganization_energy, schedule, device, tuple(terms))

    def fit(records: list[Records], temperature: float) -> Ensemble:
        return Ensemble.of(records, h, temperature, is_film=is_film)

    if workers is None:
        workers = min(available_cores(), quota.most * len(quota.temperatures)) if device == "cpu" else 1
    if progress:
        print(_description(plan, counts, is_film, quota), flush=True)
    _run(plan, quota, fit, Progress(checkpoint, plan.job), workers, cluster, progress)
    settings = {
        "version": __version__,
        "formula": crystal.get_chemical_formula(),
        "material": "film" if is_film else "crystal",
        "cell": crystal.cell.array.tolist(),
        "species": [own.formula for own in plan.bindings],
        "reorganization_energies": [
            {"unscaled": own.unscaled, "target": own.target, "in_use": own.matched} for own in plan.bindings
        ],
        "precision": quota.precision,
        **schedule._asdict(),
    }
    ensembles = {temperature: quota.ensembles[temperature] for temperature in quota.temperatures}
    return PolaronResult(ensembles, counts, supercell.cell.array, options, settings, plan)


def _run(
    plan: Plan,
    quota: Quota,
    fit: Callable[[list[Records], float], Ensemble],
    saved: Progress,
    workers: int,
    cluster: str | None,
    progress: bool,
) -> None:
    """Fill the quota, with the saved trajectories first."""
    finished = [task for task in quota.tasks() if _piece(task) in saved]
    for task in finished:
        quota.add(task, saved.read(_piece(task)), fit)
    if quota.is_met:
        return
    expected = max(quota.least * len(quota.temperatures), len(finished) + 1)
    if progress:
        print(
            _time_to_expect(plan, quota, expected - len(finished), None if cluster else workers), flush=True
        )
    batches = in_batches(quota.tasks(), 1 if plan.builder.device == "cpu" else _BATCH)
    with meter(expected, finished, progress) as tally:
        # A cluster's workers need not see this machine's files.
        work = partial(run_trajectories, plan, report=None if cluster else tally)
        with closing(parallel_map(work, batches, workers=workers, address=cluster, ordered=False)) as done:
            for batch in done:
                tally(list(batch), 1)
                for task, records in batch.items():
                    saved.write(_piece(task), records)
                for task, records in batch.items():
                    quota.add(task, records, fit)
                if quota.is_met:
                    return


def _description(plan: Plan, repeats: np.ndarray, is_film: bool, quota: Quota) -> str:
    schedule = plan.schedule
    heights = " × ".join(f"{height:.0f}" for height in cell_heights(plan.supercell.cell.array))
    number = str(quota.most) if quota.least == quota.most else f"{quota.least} to {quota.most}"
    goal = f", until the standard error is {quota.precision:.0%}" if quota.precision else ""
    material = "film" if is_film else "crystal"
    lines = (
        f"cell: the {material}'s, repeated {' × '.join(map(str, repeats))}, which is {heights} Å",
        f"molecules: {plan.builder.topology.n_molecules}, with {len(plan.supercell):,} atoms",
        "λ: " + ", ".join(f"{own.formula} {own.matched:.3f} eV" for own in plan.bindings),
        f"trajectories: {number} at {', '.join(f'{own:g}' for own in quota.temperatures)} K{goal}",
        f"duration: {schedule.duration:g} fs each, in steps of {schedule.time_step:g} fs, "
        f"after {schedule.warming:g} fs of warming",
    )
    return "\n".join(lines)


def _time_to_expect(plan: Plan, quota: Quota, waiting: int, workers: int | None) -> str:
    seconds = expected_seconds(plan, quota.temperatures[0])
    line = f"time: about {seconds:.0f} s a trajectory"
    if workers:
        rounds = ceil(waiting / min(workers, available_cores()))
        line += f", and {ceil(rounds * seconds / 60)} min for {waiting}, run {workers} at a time"
    return line + "\n"


def _piece(task: Task) -> str:
    return "{}K-{}".format(*task)
