"""A progress bar that moves within the trajectories of other processes."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from ase_orbml.transport.polaron.trajectory import Task

_PARTS = 1000
_SECONDS_BETWEEN_LOOKS = 0.5
_LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {n:.2f}/{total:.0f} [{elapsed}<{remaining}]"


@dataclass(frozen=True)
class Tally:
    """Each trajectory has a file in `folder`, whose size tells how far it has come."""

    folder: Path

    def __call__(self, tasks: Sequence[Task], share: float) -> None:
        for task in tasks:
            with (self.folder / "{}K-{}".format(*task)).open("ab") as file:
                file.truncate(round(_PARTS * share))

    def total(self) -> float:
        return sum(path.stat().st_size for path in self.folder.iterdir()) / _PARTS


@contextmanager
def meter(expected: int, finished: Sequence[Task], shown: bool) -> Iterator[Tally]:
    """A tally for the trajectories to report to, which a bar follows."""
    stopped = threading.Event()

    def look() -> None:
        done = tally.total()
        bar.total = max(bar.total, ceil(done))
        bar.update(done - bar.n)

    def follow() -> None:
        while not stopped.wait(_SECONDS_BETWEEN_LOOKS):
            look()

    options = {"initial": len(finished), "disable": None if shown else True, "smoothing": 0}
    with (
        TemporaryDirectory() as folder,
        tqdm(None, "trajectories", expected, bar_format=_LAYOUT, **options) as bar,
    ):
        tally = Tally(Path(folder))
        tally(finished, 1)
        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield tally
        finally:
            stopped.set()
            follower.join()
        look()
