"""From a plan to its trajectories' records: the work that is spread over processes."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ase_orbml.md.box import get_positions
from ase_orbml.md.thermal import TIME_STEP, start_run
from ase_orbml.transport.polaron.batch import SLOW_STEPS, Batch
from ase_orbml.transport.polaron.nuclei import Nuclei, force_field_threads
from ase_orbml.transport.polaron.plan import RECORDING, Plan, one_thread

# A temperature, and a trajectory's number at it.
Task = tuple[float, int]
Records = dict[str, np.ndarray]
_RECORDED = ("time", "energy", "ipr", "populations", "displacement", "extent")
# A step of the force field alone, over one with the carrier.
_WARMING_COST = 0.5


def run_trajectories(
    plan: Plan, tasks: Sequence[Task], report: Callable[[Sequence[Task], float], None] | None = None
) -> dict[Task, Records]:
    """Each task's records, which depend on nothing else. `report` hears what share of them is done."""
    steps = plan.schedule.steps
    interval = max(round(RECORDING / plan.schedule.time_step), 1)
    rows: list[dict[str, list[Any]]] = [{name: [] for name in _RECORDED} for _ in tasks]
    with one_thread():
        batch = Batch(plan, [_warmed(plan, task) for task in tasks])
        first = [carrier.hamiltonian for carrier in batch.carriers]
        for step in range(steps + 1):
            if step:
                batch.step()
            if step % interval:
                continue
            for carrier, own in zip(batch.carriers, rows):
                for name, values in own.items():
                    values.append(getattr(carrier, name))
            if report:
                report(tasks, step / max(steps, 1))
    signatures = batch.builder.signatures()
    return {
        task: {
            **{name: np.array(values) for name, values in rows[k].items()},
            "populations": np.array(rows[k]["populations"], np.float32),
            "centers": first[k].centers[np.unique(first[k].molecule, return_index=True)[1]],
            "last_positions": batch.nuclei[k].atoms.positions,
            "last_state": batch.carriers[k].felt,
            "last_signatures": signatures[k],
        }
        for k, task in enumerate(tasks)
    }


def expected_seconds(plan: Plan, temperature: float) -> float:
    """For one trajectory, from the quickest of a few steps. They also compile the kernels for all workers."""
    with one_thread():
        nuclei = Nuclei(plan, plan.supercell.positions, temperature, np.random.default_rng(0))
        batch = Batch(plan, [nuclei])
        stamps = [time.perf_counter()]
        for _ in range(3):
            for _ in range(SLOW_STEPS):
                batch.step()
            stamps.append(time.perf_counter())
    step = np.diff(stamps).min() / SLOW_STEPS
    return step * (plan.schedule.steps + _WARMING_COST * plan.schedule.warming / TIME_STEP)


def _warmed(plan: Plan, task: Task) -> Nuclei:
    temperature, number = task
    rng = np.random.default_rng([plan.schedule.seed, number, round(1000 * temperature)])
    seed = int(rng.integers(1, 2**31))
    context, rotation = start_run(plan.supercell, temperature, seed=seed, threads=force_field_threads(plan))
    context.getIntegrator().step(round(plan.schedule.warming / TIME_STEP))
    return Nuclei(plan, get_positions(context) @ rotation, temperature, rng)
