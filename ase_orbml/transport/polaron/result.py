"""What an ensemble of polaron trajectories says: mobilities, and how far the charge is spread."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from ase.geometry import complete_cell

from ase_orbml.hamiltonian.options import HamiltonianOptions
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.output import PathLike
from ase_orbml.structure.periodic import cell_heights
from ase_orbml.tables import Table, Tabulated
from ase_orbml.transport.dynamics.region import MOST_SITES
from ase_orbml.transport.mobility.tensor import Mobility
from ase_orbml.transport.polaron.cube import write_last_state
from ase_orbml.transport.polaron.plan import Plan

SURFACE_HOPPING = "surface hopping"
# The charge's standard deviation, as a share of the cell's width. One that fills the cell has 0.29.
WIDEST = 0.2
# Of the fastest axis's squared steps. Being spread along a slower axis spoils no mobility.
_CONDUCTING = 0.1
# The shares of the time at that width which deserve a note, and which leave no mobility. Visits to extended
# states are how a charge travels, so to drop those records would keep only the slow trajectories.
_CRAMPED, _FILLED = 0.15, 0.6
# As shares of a trajectory: the start, in which the polaron forms; and the lags that give the slope.
_FORMING, _FIRST_LAG, _LAST_LAG = 0.1, 0.02, 0.08
# fs. A shorter trajectory keeps the lags of this one, up to twice those shares.
_USUAL_DURATION = 2000.0
# Å. A charge that ends nearer than this to its start has stayed with its molecule.
_LEAST_TRAVEL = 5.0
# fs. In a shorter trajectory the first lag is still within the charge's free flight. And less time in all
# leaves an error as large as the mobility.
SHORTEST_TRAJECTORY, LEAST_TIME = 500.0, 3000.0


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The trajectories of one temperature.

    Attributes:
        mobility: in cm²/Vs, with one sample for each trajectory.
        time, msd: (t,) in fs, and (t, 3, 3) the mean squared displacement after it in Å².
        ipr: (samples,) the mean number of molecules under the charge.
        finite_size_share: (3,) the share of all records in which its standard deviation exceeded a fifth of
            the cell, along each axis. Its centre cannot be followed then, which lowers the mobility.
        records: each trajectory's arrays: `time`, `energy`, `ipr`, `populations`, `displacement`, `extent`,
            the molecules' `centers`, and its `last_positions`, `last_state` and `last_signatures`.
        is_film: whether it has no preferred direction.
        has_mobility: false if the run is too short for one, or the charge stays put or fills the cell.
    """

    mobility: Mobility
    time: np.ndarray
    msd: np.ndarray
    ipr: np.ndarray
    finite_size_share: np.ndarray
    records: Sequence[dict[str, np.ndarray]]
    is_film: bool
    has_mobility: bool

    @classmethod
    def of(
        cls,
        records: Sequence[dict[str, np.ndarray]],
        h: Hamiltonian,
        temperature: float,
        *,
        is_film: bool = False,
    ) -> "Ensemble":
        """Fit the trajectories.

        Args:
            records, is_film: as in the attributes.
            h: the crystal's Hamiltonian, for its carrier and axes.
            temperature: in K.
        """
        time = records[0]["time"]
        start = max(round(_FORMING * len(time)), 1)
        span = len(time) * np.clip(_USUAL_DURATION / time[-1], 1, 2)
        first = max(round(_FIRST_LAG * span), 1)
        last = max(round(_LAST_LAG * span), first + 1)
        paths = np.array([own["displacement"][start:] for own in records])
        curves = np.array([_mean_squares(path, 2 * last) for path in paths])
        slopes = (curves[:, last] - curves[:, first]) / (time[last] - time[first])
        late_slopes = (curves[:, -1] - curves[:, last]) / time[last]
        mobility = Mobility.from_diffusion(
            list(slopes / 2), [1] * len(paths), SURFACE_HOPPING, h, temperature
        )
        cramped = np.mean([own["extent"] > WIDEST for own in records], (0, 1))
        faults = _too_short(time[-1], len(paths)) or _filled(cramped, paths, h.cell) or _trapped(paths)
        return cls(
            replace(mobility, notes=faults or tuple(_notes(cramped, slopes - late_slopes))),
            time[: 2 * last + 1],
            curves.mean(0),
            np.array([own["ipr"][start:].mean() for own in records]),
            cramped,
            records,
            is_film,
            has_mobility=not faults,
        )

    def with_note(self, note: str) -> "Ensemble":
        """A copy whose mobility has one more note.

        Args:
            note: a sentence.
        """
        return replace(self, mobility=replace(self.mobility, notes=(*self.mobility.notes, note)))

    def headline(self) -> tuple[str, float, float]:
        """A direction's name, and the mobility along it with its standard error in cm²/Vs, or NaN for none.

        A film gets the mean over all directions, and a crystal the fastest one. The largest eigenvalue of a
        noisy tensor is too high, so each trajectory is read along the fastest direction of the others.
        """
        samples = self.mobility.samples
        fastest = np.linalg.eigh(self.mobility.tensor)[1][:, -1]
        name = "all directions" if self.is_film else _direction_name(self.mobility, fastest)
        if not self.has_mobility:
            return name, np.nan, np.nan
        if self.is_film:
            return name, self.mobility.mean, float(_error(samples.trace(axis1=1, axis2=2) / 3))
        axes = np.linalg.eigh(samples.sum(0) - samples)[1][..., -1]
        along = np.einsum("mij,mi,mj->m", samples, axes, axes)
        return name, float(along.mean()), float(_error(along))


@dataclass(frozen=True, eq=False, repr=False)
class PolaronResult(Tabulated):
    """What `polaron_mobility` found.

    Attributes:
        ensembles: an `Ensemble` for each temperature in K.
        repeats, cell: (3,) of the crystal's cell in the supercell, and (3, 3) that supercell in Å.
        options: those of the Hamiltonian.
        settings: the crystal, and the run's other arguments, as plain data.
        plan: the supercell's atoms and builder.
    """

    ensembles: dict[float, Ensemble]
    repeats: np.ndarray
    cell: np.ndarray
    options: HamiltonianOptions
    settings: dict[str, Any] = field(default_factory=dict)
    plan: Plan | None = None

    def table(self) -> Table:
        """For each temperature, the headline mobility and the IPR, with standard errors."""
        rows = []
        notes = []
        for temperature, own in self.ensembles.items():
            direction, *mobility = own.headline()
            spread = own.ipr.mean(), _error(own.ipr)
            rows.append((temperature, *mobility, direction, *spread, len(own.ipr)))
            notes += [f"At {temperature:g} K: {note}" for note in own.mobility.notes]
        names = "temperature (K)", "mobility (cm²/Vs)", "±", "along", "IPR", "± IPR", "trajectories"
        return Table("\n".join(["Polaron by surface hopping", *notes]), dict(zip(names, zip(*rows))))

    def axes(self) -> Table:
        """The mobility along a, b and c* with its standard error, where the run is long enough."""
        rows = []
        for temperature, own in self.ensembles.items():
            for name in ("a", "b", "c*") if own.has_mobility else ():
                unit = own.mobility.direction(name)
                rows.append(
                    (temperature, name, own.mobility.along(unit), _error(own.mobility.samples @ unit @ unit))
                )
        names = "temperature (K)", "axis", "mobility (cm²/Vs)", "±"
        return Table("Along the axes", {name: [row[k] for row in rows] for k, name in enumerate(names)})

    def write_cube(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the state on which the first trajectory ends, with its signs. Its square is the density.

        Args:
            path: the cube file. It holds the molecules that carry 99% of the charge.
            overwrite: replace an existing file.

        Raises:
            ValueError: the file exists, or the result has no `plan`.
        """
        if self.plan is None:
            raise ValueError("a cube file needs a result from polaron_mobility")
        write_last_state(path, self.plan, next(iter(self.ensembles.values())).records[0], overwrite)

    def summary(self) -> dict[str, Any]:
        """The numbers as plain data, as `orbml polaron` writes them."""
        rows = [
            {
                "temperature": temperature,
                **_headline(*own.headline()),
                "notes": list(own.mobility.notes),
                "tensor": own.mobility.tensor.tolist(),
                "standard_error": _error(own.mobility.samples).tolist() if len(own.ipr) > 1 else None,
                "ipr": float(own.ipr.mean()),
                "ipr_standard_error": float(_error(own.ipr)) if len(own.ipr) > 1 else None,
                "trajectories": len(own.ipr),
                "finite_size_share": own.finite_size_share.tolist(),
                "time": own.time.tolist(),
                "msd": own.msd.trace(axis1=1, axis2=2).tolist(),
            }
            for temperature, own in self.ensembles.items()
        ]
        return {
            "unit": "cm^2/Vs",
            "carrier": self.options.carrier,
            "options": self.options.plain(),
            **self.settings,
            "repeats": self.repeats.tolist(),
            "supercell": self.cell.tolist(),
            "temperatures": rows,
        }


def _headline(direction: str, mobility: float, error: float) -> dict[str, Any]:
    """JSON has no NaN."""
    is_known = np.isfinite(mobility)
    return {
        "direction": direction,
        "mobility": mobility if is_known else None,
        "mobility_standard_error": error if is_known else None,
    }


def _direction_name(mobility: Mobility, unit: np.ndarray) -> str:
    """That of an axis within 10°, or else the Cartesian components."""
    for name in ("a", "b", "c", "a*", "b*", "c*"):
        if abs(mobility.direction(name) @ unit) > np.cos(np.radians(10)):
            return name
    return " ".join(f"{x:+.2f}" for x in unit.round(2) + 0.0)


def _too_short(duration: float, trajectories: int) -> tuple[str, ...]:
    if duration >= SHORTEST_TRAJECTORY and trajectories * duration >= LEAST_TIME and trajectories > 1:
        return ()
    return (
        f"This is too short for a mobility: run two trajectories or more of at least {SHORTEST_TRAJECTORY:g} "
        f"fs, and {LEAST_TIME:g} fs in all.",
    )


def _trapped(paths: np.ndarray) -> tuple[str, ...]:
    if (travel := np.sqrt(np.square(paths[:, -1] - paths[:, 0]).sum(1).mean())) >= _LEAST_TRAVEL:
        return ()
    return (
        f"The charge moves by only {travel:.1f} Å in a trajectory, which gives no mobility: "
        "use orbml mobility, or a far longer duration.",
    )


def _filled(cramped: np.ndarray, paths: np.ndarray, cell: np.ndarray) -> tuple[str, ...]:
    box = complete_cell(cell)
    squares = np.square(np.diff(paths, axis=1) @ np.linalg.inv(box) * cell_heights(box)).mean((0, 1))
    if (share := cramped[squares >= _CONDUCTING * squares.max()].max()) <= _FILLED:
        return ()
    return (
        f"The charge fills the cell for {share:.0%} of the time and has no mobility: use more molecules.",
    )


def _notes(cramped: np.ndarray, bends: np.ndarray) -> Iterator[str]:
    """`bends` holds by how much each sample's (3, 3) slope falls after the lags that give the mobility."""
    if axes := [f"{axis} for {share:.0%}" for axis, share in zip("abc", cramped) if share > _CRAMPED]:
        yield (
            f"The charge spans the cell along {', '.join(axes)} of the time, which lowers the mobility: use "
            f"more repeats there, though no more than {MOST_SITES} sites are followed."
        )
    falls = bends.trace(axis1=1, axis2=2)
    # A charge may only rattle between two molecules, or in a trap.
    if len(falls) > 3 and falls.mean() > 3 * _error(falls):
        yield "The mean squared displacement levels off, so this is too high: use a longer duration."


def _mean_squares(path: np.ndarray, longest: int) -> np.ndarray:
    """(longest + 1, 3, 3) by lag, over every starting point."""
    moves = (path[lag:] - path[: len(path) - lag] for lag in range(longest + 1))
    return np.array([own.T @ own / len(own) for own in moves])


def _error(samples: np.ndarray) -> np.ndarray:
    return samples.std(0, ddof=1) / np.sqrt(len(samples)) if len(samples) > 1 else np.nan * samples[0]
