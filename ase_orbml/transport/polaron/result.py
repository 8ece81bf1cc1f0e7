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
# Records. A trajectory stops counting where the charge is wider for more than half of so many. Visits to
# extended states last up to 400 fs and are how it travels: to drop them would keep only slow trajectories.
_LASTING = 150
# Of the fastest axis's squared steps. Being spread along a slower axis ends no trajectory.
_CONDUCTING = 0.1
# The share of such records that deserves a note.
_CRAMPED = 0.15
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
        mobility: in cm²/Vs, with one sample for each trajectory that counts for long enough.
        time, msd: (t,) in fs, and (t, 3, 3) the mean squared displacement after it in Å².
        ipr: (samples,) the mean number of molecules under the charge.
        used_share: the share of all records that count. The rest come after the charge has filled the cell.
        finite_size_share: (3,) the share of all records in which its standard deviation exceeded a fifth of
            the cell, along each axis. The mobility along that axis is too low by about as much.
        records: each trajectory's arrays: `time`, `energy`, `ipr`, `populations`, `displacement`, `extent`,
            the molecules' `centers`, and its `last_positions`, `last_state` and `last_signatures`.
        is_film: whether it has no preferred direction.
        has_mobility: false if the run is too short for one, or the charge stays where it is.
    """

    mobility: Mobility
    time: np.ndarray
    msd: np.ndarray
    ipr: np.ndarray
    used_share: float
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

        Raises:
            ValueError: the charge fills the cell in all of them.
        """
        time = records[0]["time"]
        start = max(round(_FORMING * len(time)), 1)
        span = len(time) * np.clip(_USUAL_DURATION / time[-1], 1, 2)
        first = max(round(_FIRST_LAG * span), 1)
        last = max(round(_LAST_LAG * span), first + 1)
        fills = np.array([own["extent"] > WIDEST for own in records])
        conducting = _conducting_axes(records, h.cell)
        ends = [_used_records(own[:, conducting].any(1)) for own in fills]
        usable = [(own, end) for own, end in zip(records, ends) if end > start + 2 * last]
        if not usable:
            raise ValueError(
                f"at {temperature:g} K the charge fills the cell in every trajectory: use more molecules"
            )
        curves = np.array([_mean_squares(own["displacement"][start:end], 2 * last) for own, end in usable])
        slopes = (curves[:, last] - curves[:, first]) / (time[last] - time[first])
        weights = [end - start - last for _, end in usable]
        mobility = Mobility.from_diffusion(list(slopes / 2), weights, SURFACE_HOPPING, h, temperature)
        used = sum(ends) / (len(time) * len(records))
        cramped = fills.mean((0, 1))
        late_slopes = (curves[:, -1] - curves[:, last]) / time[last]
        short = _too_short(time[-1], len(usable))
        trapped = _trapped([own["displacement"][end - 1] - own["displacement"][start] for own, end in usable])
        notes = short or (*_notes(used, cramped, slopes - late_slopes), *trapped)
        return cls(
            replace(mobility, notes=notes),
            time[: 2 * last + 1],
            np.average(curves, axis=0, weights=weights),
            np.array([own["ipr"][start:end].mean() for own, end in usable]),
            used,
            cramped,
            records,
            is_film,
            not (short or trapped),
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
        samples, weights = self.mobility.samples, self.mobility.weights
        fastest = np.linalg.eigh(self.mobility.tensor)[1][:, -1]
        name = "all directions" if self.is_film else _direction_name(self.mobility, fastest)
        if not self.has_mobility:
            return name, np.nan, np.nan
        if self.is_film:
            return name, self.mobility.mean, float(_error(samples.trace(axis1=1, axis2=2) / 3))
        weighted = samples * weights[:, None, None]
        axes = np.linalg.eigh(weighted.sum(0) - weighted)[1][..., -1]
        along = np.einsum("mij,mi,mj->m", samples, axes, axes)
        return name, float(np.average(along, weights=weights)), float(_error(along))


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
                "used_share": own.used_share,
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


def _trapped(travels: list[np.ndarray]) -> tuple[str, ...]:
    if (travel := np.sqrt(np.square(travels).sum(1).mean())) >= _LEAST_TRAVEL:
        return ()
    return (
        f"The charge moves by only {travel:.1f} Å in a trajectory, which gives no mobility: "
        "use orbml mobility, or a far longer duration.",
    )


def _conducting_axes(records: Sequence[dict[str, np.ndarray]], cell: np.ndarray) -> np.ndarray:
    box = complete_cell(cell)
    steps = np.concatenate([np.diff(own["displacement"], axis=0) for own in records])
    squares = np.square(steps @ np.linalg.inv(box) * cell_heights(box)).mean(0)
    return squares >= _CONDUCTING * squares.max()


def _used_records(fills: np.ndarray) -> int:
    window = min(_LASTING, len(fills))
    lasting = np.convolve(fills, np.ones(window), "valid") > _LASTING / 2
    if not lasting.any():
        return len(fills)
    begins = lasting.argmax()
    return int(begins + fills[begins:].argmax())


def _notes(used: float, cramped: np.ndarray, bends: np.ndarray) -> Iterator[str]:
    """`bends` holds by how much each sample's (3, 3) slope falls after the lags that give the mobility."""
    if used < 1:
        yield f"The charge filled the cell, so {used:.0%} of the records count: use more molecules."
    for axis, share in zip("abc", cramped):
        if share > _CRAMPED:
            yield (
                f"The charge lacks room along {axis} for {share:.0%} of the time: use more repeats there, "
                f"though no more than {MOST_SITES} sites are followed."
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
