"""A material's mobility, with all that is needed to judge it."""

import math
from dataclasses import dataclass, field
from typing import Any

from ase import Atoms
from ase.geometry import cell_to_cellpar
from scipy.special import ndtri, stdtrit

from ase_orbml import __version__
from ase_orbml.hamiltonian.options import HamiltonianOptions
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.tables import Table
from ase_orbml.transport.mobility.film.summary import DISORDER_ERROR, Film
from ase_orbml.transport.mobility.kubo import KUBO, MEASURED_FACTOR
from ase_orbml.transport.mobility.tensor import Mobility

# The quantile at which a 95% interval ends.
_UPPER = 0.975


@dataclass(frozen=True, eq=False, repr=False)
class MobilityResult:
    """What `charge_mobility` found. Energies are in eV, times in fs and mobilities in cm²/Vs.

    Attributes:
        theories: the `Mobility` of the theory that was run, by its name.
        recommended: that name.
        holds: whether it applies. If not, no number here can be relied on.
        reasons: why, in sentences.
        reorganization_energies: each species' formula and inner λ. A blend's isomers each have their own.
        outer_reorganization_energy: that of the surroundings.
        split: for polaron Kubo theory, each species' "formula", "inner" λ, its "fast" and "slow" parts, the
            "outer" λ, the "narrowing" of its couplings, and the "site_disorder" of all slow motion.
        fluctuation_time, time_source: τ, if it was needed or could be measured, and where it comes from.
        frozen_disorder, fast_disorder: the site energies' standard deviations within a species, and in time.
        source: where the disorder comes from.
        frames: how many were used.
        relative_error: the standard error of the logarithm of the mobility, where the frames give one.
        error_samples: how many samples that comes from.
        coupling_error, reorganization_error: the models' relative standard errors of V and of the inner λ.
        sensitivities: the slopes of the mobility's logarithm by those of V and of the inner λ.
        finite_size_factor: for a film, the mobility of a lone carrier in its own cell over that of the bulk.
        film: for a film, its disorder, its levels and its traps.
        dielectric: the mean optical dielectric constant.
        scan: the mobility at other temperatures and fields, if any were asked for.
        pairs: a crystal's distinct couplings, with their thermal standard deviations.
        seed, version: of the run, and of this package.
        options: the `HamiltonianOptions` in use.
        given, packing, is_crystal: the first frame's Hamiltonian and whole sites; whether it is a crystal.
        snapshots: the Hamiltonians that were used.
    """

    theories: dict[str, Mobility]
    recommended: str
    holds: bool
    reasons: list[str]
    reorganization_energies: list[tuple[str, float]]
    outer_reorganization_energy: float
    split: list[dict[str, Any]]
    fluctuation_time: float | None
    time_source: str
    frozen_disorder: float
    fast_disorder: float
    source: str
    frames: int
    relative_error: float | None
    error_samples: int
    coupling_error: float | None
    reorganization_error: float | None
    sensitivities: tuple[float, float] | None
    finite_size_factor: float | None
    film: Film | None
    dielectric: float | None
    scan: Table | None
    pairs: Table | None
    seed: int
    options: HamiltonianOptions
    given: Hamiltonian
    is_crystal: bool
    packing: list[Atoms] = field(default_factory=list)
    snapshots: list[Hamiltonian] = field(default_factory=list)
    version: str = __version__

    @property
    def mobility(self) -> Mobility:
        """That of the recommended theory."""
        return self.theories[self.recommended]

    @property
    def directions(self) -> dict[str, float]:
        """As in `Mobility.directions`."""
        return self.mobility.directions()

    @property
    def bulk_mobility(self) -> float | None:
        """A film's, at zero field and over all directions."""
        return self.mobility.mean if self.film else None

    @property
    def ionization_energy(self) -> float | None:
        """A film's, as the onset of photoemission."""
        return self.film.ionization_energy if self.film else None

    @property
    def electron_affinity(self) -> float | None:
        """A film's, as the onset of inverse photoemission."""
        return self.film.electron_affinity if self.film else None

    @property
    def error_factor(self) -> float | None:
        """A run with another seed lies within this factor of this one, 19 times in 20."""
        return None if self.relative_error is None else _factor(math.sqrt(2) * self._statistical_width)

    @property
    def interval_factor(self) -> float | None:
        """The 95% interval that the statistical error and those of V, λ and a film's disorder give."""
        if self.sensitivities is None or self.coupling_error is None or self.reorganization_error is None:
            return None
        by_couplings, by_reorganization = self.sensitivities
        models = math.hypot(by_couplings * self.coupling_error, by_reorganization * self.reorganization_error)
        models = math.hypot(models, self.film.disorder_slope * DISORDER_ERROR if self.film else 0)
        total = _factor(math.hypot(self._statistical_width, float(ndtri(_UPPER)) * models))
        return max(total, self.error_factor or 1)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The highest principal mobility, divided and multiplied by `interval_factor`."""
        highest, factor = self.directions["highest"], self.interval_factor
        return None if factor is None else (highest / factor, highest * factor)

    @property
    def measured_factor(self) -> float | None:
        """The median factor between this theory and measurements on single crystals, if that is known."""
        return MEASURED_FACTOR if self.recommended == KUBO else None

    @property
    def _statistical_width(self) -> float:
        return (
            self.relative_error * float(stdtrit(self.error_samples - 1, _UPPER)) if self.relative_error else 0
        )

    def facts(self) -> dict[str, str]:
        """The result in words, by heading."""
        highest, mean = self.directions["highest"], self.directions["mean"]
        name = self.recommended[0].upper() + self.recommended[1:]
        at_most = "" if self.mobility.is_isotropic else " at most"
        value = f"{highest:.3g} cm²/Vs{at_most}" + f", {mean:.3g} over all directions" * bool(at_most)
        if self.film:
            value += f" in the bulk, at zero field, {self.film.filling}"
        facts = {
            "theory": " ".join([f"{name}." if self.holds else "NO THEORY APPLIES.", *self.reasons]),
            "mobility": value + self._error_bar(),
        }
        if self.interval is not None:
            low, high = self.interval
            errors = "V, λ and the disorder" if self.film else "V and λ"
            facts["interval"] = f"{low:.2g} to {high:.2g} cm²/Vs{at_most}, with the errors of {errors} (95%)"
        if self.film:
            facts |= self.film.facts()
        if self.measured_factor is not None:
            facts["against measurements"] = (
                f"the theory lies a median factor of {self.measured_factor:.1f} from the mobilities measured "
                "on single crystals, which the interval does not include"
            )
        if self.reorganization_energies:
            inner = ", ".join(f"{formula} {value:.3f}" for formula, value in self.reorganization_energies)
            facts["λ"] = f"{inner} eV, and {self.outer_reorganization_energy:.3f} eV from the surroundings"
        if self.split:
            facts["vibrations"] = "; ".join(
                "{formula} has {fast:.3f} eV fast, leaving {narrowing:.0%} of V, and {slow:.3f} eV slow, "
                "which with the surroundings is {site_disorder:.3f} eV of disorder".format(**own)
                for own in self.split
            )
        if self.fluctuation_time is not None:
            facts["τ"] = f"{self.fluctuation_time:.0f} fs, {self.time_source}"
        facts["disorder"] = (
            f"{1e3 * self.frozen_disorder:.0f} meV frozen and {1e3 * self.fast_disorder:.0f} meV fast, "
            f"from {self.source}"
        )
        facts["frames"] = str(self.frames)
        if self.dielectric is not None:
            facts["dielectric constant"] = f"{self.dielectric:.2f}"
        return facts

    def summary(self) -> dict[str, Any]:
        """The numbers and the reasons as plain data, as `orbml mobility` writes them."""
        names = (
            *("recommended", "holds", "reasons", "reorganization_energies", "outer_reorganization_energy"),
            *("fluctuation_time", "time_source", "frozen_disorder", "fast_disorder", "source", "frames"),
            *("relative_error", "finite_size_factor", "dielectric", "is_crystal", "directions", "split"),
            *("error_factor", "interval_factor", "interval", "coupling_error", "reorganization_error"),
            *("measured_factor", "seed", "version"),
            *("bulk_mobility", "ionization_energy", "electron_affinity"),
        )
        return {
            "unit": "cm^2/Vs",
            "carrier": self.mobility.carrier,
            "temperature": self.mobility.temperature,
            "options": self.options.plain(),
            "cell": self.given.cell.tolist(),
            "cell_parameters": cell_to_cellpar(self.given.cell).tolist(),
            "tensors": {name: mobility.tensor.tolist() for name, mobility in self.theories.items()},
            **{name: getattr(self, name) for name in names},
            "film": self.film.summary() if self.film else None,
            "scan": _plain(self.scan),
            "pairs": _plain(self.pairs),
        }

    def tables(self) -> list[Table]:
        """The directions, the scan and a film's levels, as far as there are any."""
        directions = None if self.mobility.is_isotropic else self.mobility.table()
        return [own for own in (directions, self.scan, self.film and self.film.table()) if own]

    def __repr__(self) -> str:
        facts = "\n".join(f"{name}: {text}" for name, text in self.facts().items())
        tables = [*map(repr, self.tables())]
        return "\n\n".join([*tables, facts] if self.holds and not self.film else [facts, *tables])

    def _repr_html_(self) -> str:
        facts = Table("Summary", {"": list(self.facts()), " ": list(self.facts().values())})
        return "".join(table._repr_html_() for table in (facts, *self.tables()))

    def _error_bar(self) -> str:
        if self.error_factor is None:
            return ""
        other = "a rerun" if self.film is None else "another film of this size"
        if self.error_factor < 1.3:
            return f", ± {self.error_factor - 1:.0%} for {other} (95%)"
        return f", to a factor of {self.error_factor:.3g} for {other} (95%)"


def _factor(logarithm: float) -> float:
    return math.exp(min(logarithm, 100))


def _plain(table: Table | None) -> dict[str, list] | None:
    return None if table is None else {name: column.tolist() for name, column in table.columns.items()}
