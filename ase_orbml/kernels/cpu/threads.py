"""Run kernels side by side. They release the interpreter lock, so plain threads do.

Numba's own pools are unsafe either across a fork or under callers' threads, and this one is neither.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

import torch

Result = TypeVar("Result")
# Seconds of each chunk that no other overlaps: Python, and handing over the interpreter lock.
_SERIAL = 3e-4


@lru_cache(maxsize=1)
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "orbml")


@contextmanager
def meanwhile(function: Callable[[], object]) -> Iterator[None]:
    """Call `function` by the end of the block: beside it, if torch has a second thread."""
    helper = _pool(os.getpid()).submit(function) if torch.get_num_threads() > 1 else None
    try:
        yield
    finally:
        if helper is not None and not helper.cancel():
            wait([helper])
    # The block's own error goes first.
    if helper is None or helper.cancelled():
        function()
    else:
        helper.result()


def in_chunks(
    function: Callable[[int, int], Result],
    count: int,
    *,
    least: int,
    per_thread: int = 1,
    seconds: float = 1.0,
) -> list[Result]:
    """`function(start, stop)` over `count` items on torch's threads, in multiples of `least` items.

    `seconds` is about what they all take on one thread.
    """
    # Time goes as seconds / chunks + _SERIAL * chunks, so beyond its least more threads would only add to it.
    worthwhile = min(count // least, int(math.sqrt(seconds / _SERIAL)))
    threads = min(torch.get_num_threads(), os.cpu_count() or 1, worthwhile)
    if threads <= 1:
        return [function(0, count)]
    size = least * -(-count // (least * threads * min(per_thread, worthwhile // threads)))
    waiting = deque(range(0, count, size))
    results = {}

    def work() -> None:
        while True:
            try:
                start = waiting.popleft()
            except IndexError:
                return
            results[start] = function(start, min(start + size, count))

    helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[start] for start in sorted(results)]
