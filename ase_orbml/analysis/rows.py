"""A ranking's rows: one for each crystal and carrier."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ase_orbml.analysis.crystals import Crystal
from ase_orbml.hamiltonian.series import per_molecule
from ase_orbml.tables import Table, Tabulated
from ase_orbml.transport.mobility.result import MobilityResult

RANKED, UNRANKED, FAILED = STATUSES = ("ranked", "unranked", "failed")
_LEADING = ("rank", "name", "carrier", "status", "mobility", "low", "high", "mean", "a", "b", "c*", "lowest")
_OF_THE_MATERIAL = ("coupling", "coupling_spread", "reorganization_energy", "outer_reorganization_energy")
_TRAILING = ("formula", "theory", "temperature", "disorder_from", "file", "reason", "notes")


class Outcome(NamedTuple):
    """What is kept of one carrier's result, or the `fault` that prevented it.

    Attributes:
        summary: from `MobilityResult.summary`.
        formulas: of the species, with the carrier's first.
        strongest: the largest |V| in meV between molecules of that first one.
    """

    carrier: str
    summary: dict[str, Any] | None = None
    formulas: Sequence[str] = ()
    strongest: float = 0.0
    fault: str = ""

    @classmethod
    def of(cls, result: MobilityResult) -> "Outcome":
        h = per_molecule(result.given)
        # A file without atoms has no packing.
        if not result.packing:
            return cls(h.carrier, result.summary(), [name for name, _ in result.reorganization_energies])
        formulas = np.array([own.get_chemical_formula() for own in result.packing])
        lowest_first = list(dict.fromkeys(formulas[h.site_energies.argsort()].tolist()))
        among_hosts = h.couplings[(formulas[h.pairs] == lowest_first[0]).all(1)]
        return cls(h.carrier, result.summary(), lowest_first, 1e3 * float(abs(among_hosts).max(initial=0)))


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Tabulated):
    """The outcome of `rank_crystals`. It prints as a table.

    Attributes:
        rows: those of the CSV file, as dicts by column, with None for an empty cell. `pandas.DataFrame`
            takes them.
        summaries: each row's `MobilityResult.summary`, or None if it failed.
    """

    rows: list[dict[str, Any]]
    summaries: list[dict[str, Any] | None]

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows that are "ranked", "unranked" because no theory applies, and "failed"."""
        return {status: sum(row["status"] == status for row in self.rows) for status in STATUSES}

    def table(self) -> Table:
        """Each row's highest mobility and its interval, or its status."""
        title = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        shown = [row if row["status"] == RANKED else {"name": row["name"]} for row in self.rows]
        columns = {
            "rank": [str(row["rank"] or row["status"]) for row in self.rows],
            **{name: [row[name] for row in self.rows] for name in ("name", "carrier")},
            **{
                name: [figure(row.get(name)) for row in shown] for name in ("mobility", "low", "high", "mean")
            },
        }
        return Table(f"Mobilities in cm²/Vs: {title}", columns)


def ranked(outcomes: Iterable[tuple[Crystal, Outcome]]) -> Ranking:
    """By status, then holes before electrons, then the fastest first. Ties keep their order."""
    found = [(_row(crystal, outcome), outcome.summary) for crystal, outcome in outcomes]
    found.sort(key=lambda own: _order(own[0]))
    counts: Counter[str] = Counter()
    for row, _ in found:
        if row["status"] == RANKED:
            counts[row["carrier"]] += 1
            row["rank"] = counts[row["carrier"]]
    scanned = dict.fromkeys(name for row, _ in found for name in row if name.startswith("mobility_"))
    names = (*_LEADING, *scanned, *_OF_THE_MATERIAL, *_TRAILING)
    return Ranking([{name: row.get(name) for name in names} for row, _ in found], [own for _, own in found])


def figure(value: float | None) -> str:
    """To three digits, or "" for none."""
    return "" if value is None else f"{value:.3g}"


def _order(row: dict[str, Any]) -> tuple:
    return STATUSES.index(row["status"]), row["carrier"] != "hole", -row.get("mobility", 0)


def _row(crystal: Crystal, outcome: Outcome) -> dict[str, Any]:
    row: dict[str, Any] = {"name": crystal.name, "carrier": outcome.carrier, "file": str(crystal.file)}
    summary = outcome.summary
    if summary is None:
        return row | {"status": FAILED, "reason": outcome.fault}
    row |= summary["directions"] | {"mobility": summary["directions"]["highest"]}
    row |= dict(zip(("low", "high"), summary["interval"] or ()))
    row |= {name: summary[name] for name in ("temperature", "outer_reorganization_energy")}
    row |= {"theory": summary["recommended"], "disorder_from": summary["source"]}
    row |= _nearest_pair(summary["pairs"] or {}, outcome.strongest) | _scanned(summary["scan"] or {})
    energies = dict(summary["reorganization_energies"])
    row["formula"] = " + ".join(outcome.formulas)
    row["reorganization_energy"] = energies[outcome.formulas[0]] if energies else None
    if summary["holds"]:
        return row | {"status": RANKED, "notes": " ".join([*summary["reasons"], *crystal.notes])}
    return row | {
        "status": UNRANKED,
        "reason": " ".join(summary["reasons"]),
        "notes": " ".join(crystal.notes),
    }


def _nearest_pair(pairs: dict[str, list], size: float) -> dict[str, float]:
    """|V| and σ in eV, of the distinct pair whose |V| is nearest to `size`, in meV."""
    if not (size and pairs.get("V (meV)")):
        return {}
    row = abs(np.abs(pairs["V (meV)"]) - size).argmin()
    names = {"coupling": "V (meV)", "coupling_spread": "σ (meV)"}
    return {name: abs(pairs[column][row]) / 1e3 for name, column in names.items() if column in pairs}


def _scanned(scan: dict[str, list]) -> dict[str, float | None]:
    columns = (scan.get(name, []) for name in ("temperature (K)", "highest", "valid"))
    return {f"mobility_{kelvin:g}K": value if holds else None for kelvin, value, holds in zip(*columns)}
