"""Label many molecules or dimers with DFT. Each finished job is saved at once, so a stopped run continues."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial

import numpy as np
from ase import Atoms
from tqdm import tqdm

from ase_orbml.cluster import available_cores, parallel_map
from ase_orbml.data.molecules import MoleculeSet
from ase_orbml.data.pairs import Monomer, Pair, PairLabel, PairSet
from ase_orbml.devices import resolve_device
from ase_orbml.labelling.jobs import Job, available_memory, cluster_memory, run_job
from ase_orbml.labelling.phases import phase_matched
from ase_orbml.output import PathLike, check_new, run_scope
from ase_orbml.progress import Progress

Result = tuple[Job, dict[str, np.ndarray]]
# Enough to keep a GPU busy while the others are at work on the processor.
WORKERS_PER_GPU = 4
# Bytes, for a process that has imported PySCF and torch.
WORKER_OVERHEAD = 4e8


@run_scope()
def label(
    frames: Iterable[Atoms],
    output: PathLike,
    *,
    device: str = "auto",
    workers: int | None = 1,
    cluster: str | None = None,
    memory: float | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> list[str]:
    """Write a PairSet for dimers, or a MoleculeSet for single molecules. Returns the jobs that failed.

    `workers=None` starts as many as the cores and the memory allow. `memory` is a limit in GB.
    """
    check_new(output, overwrite)
    if memory is not None and not memory > 0:
        raise ValueError(f"the memory limit must be positive, not {memory}")
    if not cluster:
        # A cluster's workers choose for themselves. Local ones must use the GPU whose memory is measured.
        device = resolve_device(device)
    limit = (
        memory * 1e9 if memory else cluster_memory(device, cluster) if cluster else available_memory(device)
    )
    jobs = _checked_jobs(frames, limit)
    # A job's key tells its geometry, so runs on other inputs can share what they have in common.
    saved = Progress(f"{output}.progress")
    distinct = {job.key: job for job in jobs}
    waiting = [job for key, job in distinct.items() if key not in saved]
    if workers is None:
        workers = 1 if cluster or not waiting else _affordable_workers(waiting, limit, device)
    finished = parallel_map(
        partial(run_job, device), waiting, workers=workers, address=cluster, ordered=False
    )
    done = len(distinct) - len(waiting)
    bar = tqdm(total=len(distinct), initial=done, unit="job", disable=None if progress else True)
    with closing(finished), bar:
        for key, arrays in finished:
            saved.write(key, arrays)
            bar.update()

    failures: list[str] = []
    results = list(_converged(jobs, saved, failures))
    if not results:
        saved.discard()
        raise ValueError(f"no job succeeded: {failures[0]}")
    (_pair_set(results) if len(jobs[0].parts) == 2 else _molecule_set(results)).write(output)
    return failures


def _checked_jobs(frames: Iterable[Atoms], memory: float) -> list[Job]:
    jobs: list[Job] = []
    for number, frame in enumerate(frames):
        jobs.append(job := Job.from_frame(frame, number))
        if len(job.parts) != len(jobs[0].parts):
            raise ValueError(f"the input mixes {jobs[0].name} and {job.name}: label each kind on its own")
        job.check_fits(memory)
    if not jobs:
        raise ValueError("there is nothing to label")
    return jobs


def _affordable_workers(jobs: list[Job], memory: float, device: str) -> int:
    fitting = int(0.8 * memory / (max(job.memory for job in jobs) + WORKER_OVERHEAD))
    useful = len(jobs) if device == "cpu" else min(len(jobs), WORKERS_PER_GPU)
    return max(min(available_cores(), fitting, useful), 1)


def _converged(jobs: list[Job], saved: Progress, failures: list[str]) -> Iterator[Result]:
    for job in jobs:
        arrays = saved.read(job.key)
        if "failure" in arrays:
            failures.append(f"{job.name}: {arrays['failure']}")
        else:
            yield job, arrays


def _pair_set(results: list[Result]) -> PairSet:
    monomers = []
    pairs = []
    for k, (job, arrays) in enumerate(results):
        for side, (numbers, _) in zip("ab", job.parts):
            monomers.append(
                Monomer(numbers, *(arrays[f"{n}_{side}"] for n in ("positions", "energies", "orbitals")))
            )
        values = PairLabel(*(arrays[name] for name in PairLabel._fields))
        split = job.info.get("split") or "train"
        pairs.append(Pair(job.info["id"], split, 2 * k, 2 * k + 1, np.eye(3), arrays["shift"], values))
    return phase_matched(PairSet(monomers, pairs))


def _molecule_set(results: list[Result]) -> MoleculeSet:
    names = dict.fromkeys(name for job, _ in results for name in job.info)
    columns = {name: np.array([job.info.get(name, "") for job, _ in results]) for name in names}
    for xc in ("b3lyp", "pbe0"):
        levels = np.array([arrays[xc] for _, arrays in results], np.float32)
        columns |= {f"levels_{xc}": levels, f"homo_{xc}": levels[:, 2], f"lumo_{xc}": levels[:, 3]}
    local = np.concatenate([arrays["local_levels"] for _, arrays in results]).astype(np.float32)
    molecules = (Atoms(*job.parts[0]) for job, _ in results)
    return MoleculeSet.from_atoms(molecules, columns, atom_columns={"local_levels": local}, basis="def2-svp")
