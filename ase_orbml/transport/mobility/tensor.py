"""The mobility tensor that every transport theory returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from ase import Atoms, units
from ase.cell import Cell

from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.tables import Table, Tabulated
from ase_orbml.transport.constants import CM2_PER_S


@dataclass(frozen=True, eq=False, repr=False)
class Mobility(Tabulated):
    """A mobility tensor, with the samples that it is the mean of.

    Attributes:
        samples: (m, 3, 3) in cm²/Vs and the frame's Cartesian axes, one per frame or stretch of frames.
        weights: (m,) the number of frames behind each sample.
        theory: its name, for titles.
        carrier: "hole" or "electron".
        temperature: in K.
        cell: (3, 3) in Å, which names the directions.
        pbc: (3,) the periodic axes.
        notes: plain statements, such as that the theory does not apply.
        coupling_ratio: for hopping, 2 V / λ of the hops that limit the transport.
        participation: for the other theories, how many molecules a thermal state covers.
        drifts: in a field, where no tensor is exact, each sample's mobility as a function of a unit vector.
        is_doubtful: for polaron Kubo theory, whether even its largest lattice is too small.
        is_isotropic: whether it is a film's, whose directions differ by chance alone and have been averaged.
    """

    samples: np.ndarray
    weights: np.ndarray
    theory: str
    carrier: str
    temperature: float
    cell: np.ndarray
    pbc: np.ndarray
    notes: tuple[str, ...] = ()
    coupling_ratio: float | None = None
    participation: float | None = None
    drifts: tuple[Callable[[np.ndarray], float], ...] = ()
    is_doubtful: bool = False
    is_isotropic: bool = False

    @classmethod
    def from_diffusion(
        cls,
        tensors: Sequence[np.ndarray],
        weights: Sequence[int],
        theory: str,
        h: Hamiltonian,
        temperature: float,
    ) -> "Mobility":
        """The mobility that the Einstein relation gives.

        Args:
            tensors: m diffusion tensors, each (3, 3) in Å²/fs.
            weights: the number of frames behind each.
            theory: its name.
            h: a frame, for the carrier and the cell.
            temperature: in K.
        """
        samples = np.array(tensors) * CM2_PER_S / (units.kB * temperature)
        return cls(samples, np.array(weights), theory, h.carrier, temperature, h.cell, h.pbc)

    @property
    def tensor(self) -> np.ndarray:
        """(3, 3) the weighted mean of the samples, in cm²/Vs."""
        return np.average(self.samples, axis=0, weights=self.weights)

    @property
    def mean(self) -> float:
        """The mean over all directions, as in a powder or a liquid, in cm²/Vs."""
        return float(self.tensor.trace() / 3)

    def along(self, direction: str | Sequence[float] | np.ndarray) -> float:
        """The mobility along one direction, in cm²/Vs.

        Args:
            direction: a (3,) Cartesian vector, a cell axis "a", "b" or "c", or a plane normal such as "c*".

        Raises:
            ValueError: for another name, or a vector that is zero or not finite.
        """
        return float(np.average(self._samples_along(self.direction(direction)), weights=self.weights))

    def _samples_along(self, unit: np.ndarray) -> np.ndarray:
        return np.array([drift(unit) for drift in self.drifts]) if self.drifts else self.samples @ unit @ unit

    def table(self) -> Table:
        """The mobility along a, b, c* and the principal axes, with standard errors if there are any."""
        names = [name for name, periodic in zip(("a", "b", "c*"), self.pbc) if periodic]
        directions = [self.direction(name) for name in names] + list(np.linalg.eigh(self.tensor)[1].T[::-1])
        values = np.array([*map(self._samples_along, directions), self.samples.trace(axis1=1, axis2=2) / 3])
        columns = {
            "direction": [*names, "highest", "middle", "lowest", "mean"],
            "mobility (cm²/Vs)": np.average(values, axis=1, weights=self.weights),
        }
        if len(self.samples) > 1:
            columns["standard error"] = values.std(1, ddof=1) / np.sqrt(len(self.samples))
        columns["x y z"] = [" ".join(f"{x:+.2f}" for x in unit.round(2) + 0.0) for unit in directions] + [""]
        title = f"{self.carrier.capitalize()} mobility by {self.theory}, {self.temperature:g} K"
        return Table(". ".join([title, *(note.removesuffix(".") for note in self.notes)]), columns)

    def directions(self) -> dict[str, float]:
        """Those of `table` in cm²/Vs, by "a", "b", "c*", "highest", "middle", "lowest" and "mean"."""
        table = self.table()
        return dict(zip(table["direction"].tolist(), table["mobility (cm²/Vs)"].tolist()))

    def direction(self, direction: str | Sequence[float] | np.ndarray) -> np.ndarray:
        """The (3,) Cartesian unit vector of a direction.

        Args:
            direction: a (3,) Cartesian vector, a cell axis "a", "b" or "c", or a plane normal such as "c*".

        Raises:
            ValueError: for another name, or a vector that is zero or not finite.
        """
        if isinstance(direction, str):
            cell = Cell(self.cell).complete()
            named = dict(zip(("a", "b", "c", "a*", "b*", "c*"), [*cell, *cell.reciprocal()]))
            if direction not in named:
                raise ValueError(f"a direction is a vector or one of {', '.join(named)}, not {direction!r}")
            direction = named[direction]
        vector = np.asarray(direction, float)
        if vector.shape != (3,) or not 0 < np.linalg.norm(vector) < np.inf:
            raise ValueError(f"a direction needs three finite components, not all zero: got {direction}")
        return vector / np.linalg.norm(vector)


def check_reorganization(energy: float) -> None:
    check_range("reorganization energy", energy, 1e-3, 5, "eV")


def check_range(name: str, value: float, low: float, high: float, unit: str) -> None:
    """The limits are far outside real use, and catch a value in the wrong unit."""
    if not low <= value <= high:
        raise ValueError(f"the {name} must lie between {low:g} and {high:g} {unit}, not at {value}")


def check_periodic(h: Hamiltonian | Atoms) -> None:
    if not h.pbc.any():
        raise ValueError("a mobility needs a periodic frame, and this one has no periodic axis")
