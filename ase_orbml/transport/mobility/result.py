"""A material's mobility, with all that is needed to judge it."""

import math
from dataclasses import dataclass, field
from typing import Any

from ase import Atoms

from ase_orbml.hamiltonian.options import HamiltonianOptions
from ase_orbml.hamiltonian.result import Hamiltonian
from ase_orbml.tables import Table
from ase_orbml.transport.mobility.tensor import Mobility


@dataclass(frozen=True, eq=False, repr=False)
class MobilityResult:
    """What `charge_mobility` found. Energies are in eV, times in fs and mobilities in cm²/Vs.

    Attributes:
        theories: the `Mobility` of each theory that was run, by its name.
        recommended: the name of the one that holds, or that was asked for.
        holds: whether that one holds. If not, no number here can be relied on.
        reasons: why, in sentences.
        reorganization_energies: each species' formula and inner λ. A blend's isomers each have their own.
        outer_reorganization_energy: that of the surroundings.
        fluctuation_time, time_source: τ, if it was needed or could be measured, and where it comes from.
        frozen_disorder, fast_disorder: the site energies' standard deviations within a species, and in time.
        source: where the disorder comes from.
        frames: how many were used.
        relative_error: the standard error of the logarithm of the mobility, where the frames give one.
        finite_size_factor: for a film, how much slower a lone carrier would be in an endless one.
        dielectric: the mean optical dielectric constant.
        scan: the mean hopping mobility at other temperatures and fields, if any were asked for.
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
    fluctuation_time: float | None
    time_source: str
    frozen_disorder: float
    fast_disorder: float
    source: str
    frames: int
    relative_error: float | None
    finite_size_factor: float | None
    dielectric: float | None
    scan: Table | None
    options: HamiltonianOptions
    given: Hamiltonian
    is_crystal: bool
    packing: list[Atoms] = field(default_factory=list)
    snapshots: list[Hamiltonian] = field(default_factory=list)

    @property
    def mobility(self) -> Mobility:
        """That of the recommended theory."""
        return self.theories[self.recommended]

    def facts(self) -> dict[str, str]:
        """The result in words, by heading."""
        highest, mean = self.mobility.table()["mobility (cm²/Vs)"][[-4, -1]]
        facts = {
            "theory": " ".join([f"{self.recommended}." if self.holds else "NONE HOLDS.", *self.reasons]),
            "mobility": f"{highest:.3g} cm²/Vs at most, {mean:.3g} over all directions{self._error_bar()}",
        }
        if self.reorganization_energies:
            inner = ", ".join(f"{formula} {value:.3f}" for formula, value in self.reorganization_energies)
            facts["λ"] = f"{inner} eV, and {self.outer_reorganization_energy:.3f} eV from the surroundings"
        if self.fluctuation_time is not None:
            facts["τ"] = f"{self.fluctuation_time:.0f} fs, {self.time_source}"
        facts["disorder"] = (
            f"{1e3 * self.frozen_disorder:.0f} meV frozen and {1e3 * self.fast_disorder:.0f} meV fast, "
            f"from {self.source}"
        )
        facts["frames"] = str(self.frames)
        if self.dielectric is not None:
            facts["dielectric constant"] = f"{self.dielectric:.2f}"
        if self.finite_size_factor is not None:
            facts["finite size"] = (
                f"an endless film would be about {self.finite_size_factor:.2g} times slower"
            )
        return facts

    def summary(self) -> dict[str, Any]:
        """The numbers and the reasons as plain data, as `orbml mobility` writes them."""
        names = (
            *("recommended", "holds", "reasons", "reorganization_energies", "outer_reorganization_energy"),
            *("fluctuation_time", "time_source", "frozen_disorder", "fast_disorder", "source", "frames"),
            *("relative_error", "finite_size_factor", "dielectric", "is_crystal"),
        )
        return {
            "unit": "cm^2/Vs",
            "carrier": self.mobility.carrier,
            "temperature": self.mobility.temperature,
            "options": self.options.plain(),
            "cell": self.given.cell.tolist(),
            "tensors": {name: mobility.tensor.tolist() for name, mobility in self.theories.items()},
            **{name: getattr(self, name) for name in names},
            "scan": self.scan and {name: column.tolist() for name, column in self.scan.columns.items()},
        }

    def tables(self) -> list[Table]:
        """Each theory's directions, and the scan if there is one."""
        return [mobility.table() for mobility in self.theories.values()] + ([self.scan] if self.scan else [])

    def __repr__(self) -> str:
        facts = "\n".join(f"{name}: {text}" for name, text in self.facts().items())
        return "\n\n".join([*map(repr, self.tables()), facts])

    def _repr_html_(self) -> str:
        facts = Table("Summary", {"": list(self.facts()), " ": list(self.facts().values())})
        return "".join(table._repr_html_() for table in (facts, *self.tables()))

    def _error_bar(self) -> str:
        if self.relative_error is None:
            return ""
        if self.relative_error < 0.3:
            return f", ± {self.relative_error:.0%}"
        return f", to a factor of {math.exp(self.relative_error):.2g}"
