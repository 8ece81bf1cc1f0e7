"""What a mobility's result says of a film besides."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ase_orbml.tables import Table
from ase_orbml.transport.mobility.film.levels import Levels

# The relative standard error of the disorder: that of the size of the charges' potential.
DISORDER_ERROR = 0.07
# eV. Simulated polar films with more disorder than this have had far more than the measured ones.
_WIDEST = 0.13
# eV. A species that lies less far below the commonest one is no trap.
_SHALLOW = 0.05


@dataclass(frozen=True, eq=False)
class Film:
    """An amorphous film, extended to the bulk. Energies are in eV.

    Attributes:
        formulas, counts: (species,) and their molecules, or cut chromophores, in the given cell.
        density: in g/cm³, or None if the frame is open or has no atoms.
        disorders: (species,) the standard deviation of the carrier's frozen energies in the bulk.
        correlation: of those energies, between neighbours.
        disorder_slope: of the mobility's logarithm, by that of the disorder.
        carrier_density: per cm³, or 0 for a lone carrier.
        lattice: the number of molecules on which the mobility was solved.
        levels: by carrier, each species' `peaks`, `widths`, `onsets` and trap `depths`. It is empty unless
            the frame has atoms, induced dipoles and three periodic axes, and no conjugated chain is cut.
    """

    formulas: list[str]
    counts: np.ndarray
    density: float | None
    disorders: np.ndarray
    correlation: float
    disorder_slope: float
    carrier_density: float
    lattice: int
    levels: dict[str, Levels]

    @property
    def ionization_energy(self) -> float | None:
        """The lowest onset of any species."""
        return float(self.levels["hole"].onsets.min()) if self.levels else None

    @property
    def electron_affinity(self) -> float | None:
        """The highest onset of any species."""
        return float(self.levels["electron"].onsets.max()) if self.levels else None

    @property
    def filling(self) -> str:
        """The carrier density in words."""
        carriers = self.carrier_density
        return f"with {carriers:.3g} carriers per cm³" if carriers else "for a lone carrier"

    @property
    def is_too_rough(self) -> bool:
        """Whether the commonest species' disorder is wider than that of measured films."""
        return bool(self.disorders[self.counts.argmax()] > _WIDEST)

    def facts(self) -> dict[str, str]:
        """In words, by heading."""
        packed = f" at {self.density:.2f} g/cm³" if self.density else ""
        facts = {"film": f"{self.counts.sum()} sites{packed}, extended to {self.lattice:,}"}
        if self.is_too_rough:
            facts["caution"] = (
                "so wide a disorder is mostly the fast quench's, and the mobility likely far too low"
            )
        if self.levels:
            facts["ionisation energy"] = f"{self.ionization_energy:.2f} eV, as the onset of photoemission"
            facts["electron affinity"] = f"{self.electron_affinity:.2f} eV, as that of inverse photoemission"
        if self.levels and len(self.formulas) > 1:
            traps = [
                f"{formula} traps {carrier}s by {depth:.2f} eV"
                for carrier, own in self.levels.items()
                for formula, depth in zip(self.formulas, own.depths)
                if depth > _SHALLOW
            ]
            host = self.formulas[self.counts.argmax()]
            facts["traps"] = f"against {host}, " + ("; ".join(traps) or "no species traps either carrier")
        return facts

    def table(self) -> Table:
        """Each species' disorder and density of states."""
        columns: dict[str, Any] = {"molecule": self.formulas, "count": self.counts}
        columns["frozen disorder"] = self.disorders.round(3)
        for carrier, own in self.levels.items():
            name = "IE" if carrier == "hole" else "EA"
            columns |= {f"{name} peak": own.peaks.round(2), f"{name} width": own.widths.round(3)}
            columns[f"{name} onset"] = own.onsets.round(2)
        return Table("Levels in the film, in eV", columns)

    def summary(self) -> dict[str, Any]:
        """As plain data."""
        names = "density", "correlation", "carrier_density", "lattice"
        species = [
            {"formula": formula, "count": int(self.counts[k]), "disorder": float(self.disorders[k])}
            | {
                carrier: {name.removesuffix("s"): float(values[k]) for name, values in vars(own).items()}
                for carrier, own in self.levels.items()
            }
            for k, formula in enumerate(self.formulas)
        ]
        return {name: getattr(self, name) for name in names} | {"species": species}
