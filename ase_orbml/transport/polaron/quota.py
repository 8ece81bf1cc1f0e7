"""How many trajectories an ensemble gets: a given number, or as many as a precision takes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count

from ase_orbml.transport.polaron.result import Ensemble
from ase_orbml.transport.polaron.trajectory import Records, Task

USUAL_PRECISION = 0.15
# Fewer trajectories know their own error too badly to stop by it.
FEWEST = 12
# Without a precision of the user's, and with one.
USUAL_MOST, MOST = 64, 1024


class Quota:
    """A temperature's trajectories count in the order of their numbers, whichever finish first.

    Attributes:
        least, most: trajectories at each temperature.
        ensembles: those of the temperatures that need no more.
    """

    def __init__(
        self,
        temperatures: Sequence[float],
        trajectories: int | None,
        precision: float | None,
    ) -> None:
        if (trajectories is not None and trajectories < 1) or not len(temperatures):
            raise ValueError("give at least one trajectory and one temperature")
        if precision is not None and not 0.01 <= precision < 1:
            raise ValueError(f"the precision is a relative error from 0.01 to below 1, not {precision}")
        self.most = trajectories or (MOST if precision else USUAL_MOST)
        self.precision = precision or (None if trajectories else USUAL_PRECISION)
        self.least = min(FEWEST, self.most) if self.precision else self.most
        self.temperatures = list(dict.fromkeys(map(float, temperatures)))
        self.ensembles: dict[float, Ensemble] = {}
        self._records: dict[Task, Records] = {}
        self._counted = dict.fromkeys(self.temperatures, 0)

    @property
    def is_met(self) -> bool:
        return len(self.ensembles) == len(self.temperatures)

    def tasks(self) -> Iterator[Task]:
        """Those that are still needed when they are asked for."""
        for number in range(self.most):
            for temperature in self.temperatures:
                if temperature not in self.ensembles and (temperature, number) not in self._records:
                    yield temperature, number

    def add(self, task: Task, records: Records, fit: Callable[[list[Records], float], Ensemble]) -> None:
        temperature = task[0]
        self._records[task] = records
        for size in count(self._counted[temperature] + 1):
            if temperature in self.ensembles or (temperature, size - 1) not in self._records:
                return
            self._counted[temperature] = size
            if size >= self.least:
                self._judge(fit([self._records[temperature, k] for k in range(size)], temperature))

    def _judge(self, ensemble: Ensemble) -> None:
        _, mobility, error = ensemble.headline()
        # More trajectories do not help a run that gives no mobility, whose error is NaN.
        is_rough = self.precision is not None and error > self.precision * mobility
        if is_rough and len(ensemble.records) < self.most:
            return
        if is_rough:
            note = f"{self.most} trajectories leave an error of over {self.precision:.0%}: run more."
            ensemble = ensemble.with_note(note)
        self.ensembles[ensemble.mobility.temperature] = ensemble
