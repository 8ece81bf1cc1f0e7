"""One bounded map, in this process, over local processes or over a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from multiprocessing.connection import Connection
from typing import TypeVar

from ase_orbml.extras import require

Item = TypeVar("Item")
Result = TypeVar("Result")
# An executor, and a function that tells how many tasks it can run at once just now.
Pool = tuple[Executor, Callable[[], int]]

THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("NUMBA_NUM_THREADS", "OPENMM_CPU_THREADS"),
)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int = 1,
    address: str | None = None,
    ordered: bool = True,
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item, in input order or, unless `ordered`, as they finish.

    The work runs on the Dask scheduler at `address`, else in `workers` spawned processes that share the
    cores, else (one worker) right here. `items` is read lazily, at most two tasks per worker ahead, so
    memory does not grow with its length. `function` must pickle. What it raises is raised here.
    """
    if workers < 1:
        raise ValueError(f"the number of workers must be at least 1, not {workers}")
    if address is None and workers == 1:
        yield from map(function, items)
        return
    with _local_pool(workers) if address is None else _dask_pool(address) as (executor, slots):
        pending: list[Future[Result]] = []
        for item in items:
            pending.append(executor.submit(function, item))
            while len(pending) >= 2 * max(slots(), 1):
                yield _take(pending, ordered)
        while pending:
            yield _take(pending, ordered)


def on_each_worker(function: Callable[..., Result], address: str) -> list[Result]:
    """Call `function(dask_worker=...)` on every worker that the Dask cluster has just now."""
    with require("distributed", "cluster").Client(address, set_as_default=False) as client:
        return list(client.run(function).values())


def _take(pending: list[Future[Result]], ordered: bool) -> Result:
    future = pending[0] if ordered else wait(pending, return_when=FIRST_COMPLETED).done.pop()
    pending.remove(future)
    return future.result()


@contextmanager
def _local_pool(workers: int) -> Iterator[Pool]:
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    threads = max(available_cores() // workers, 1)
    executor = ProcessPoolExecutor(workers, context, _start_worker, (threads, lifeline))
    # `held` closes before the executor waits for its workers, so that an error does not wait for their tasks.
    with lifeline, executor, held:
        try:
            yield executor, lambda: workers
        except BrokenExecutor as error:
            raise ChildProcessError("a worker process died: if memory ran out, use fewer workers") from error
        executor.shutdown()


def _start_worker(threads: int, lifeline: Connection) -> None:
    """Take a share of the cores, and end with the parent even if that is killed."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def _dask_pool(address: str) -> Iterator[Pool]:
    """The scheduler reruns the tasks of a worker that dies."""
    distributed = require("distributed", "cluster")
    with distributed.Client(address, set_as_default=False) as client:
        executor = client.get_executor(pure=False)
        try:
            yield executor, lambda: sum(client.nthreads().values())
        except distributed.KilledWorker as error:
            raise ChildProcessError(f"one task killed several Dask workers in turn: {error}") from error
        finally:
            executor.shutdown(wait=False)
