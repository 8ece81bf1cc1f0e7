"""The report of a ranking, in which each crystal's mobility and interval stand on one logarithmic scale."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from ase_orbml.analysis.page import cell, methods_section, page, table
from ase_orbml.analysis.rows import FAILED, RANKED, UNRANKED, Ranking, figure

Row = Mapping[str, Any]

# In pixels.
_WIDTH = 240
_MOST_DECADES = 6
_LEGEND = (
    "Mobilities are in cm²/Vs. The dot is the highest over all directions, by which the crystals are ranked, "
    "and the bar its 95% interval. The ring is the mean over all directions. Where two bars overlap much, "
    "the order of those crystals is uncertain. V ± σ is the strongest coupling with its thermal standard "
    "deviation, and λ is inner + outer."
)


def render_comparison(ranking: Ranking, command: str) -> str:
    tally = ", ".join(f"{count:,} {status}" for status, count in ranking.counts.items())
    summaries = [own for own in ranking.summaries if own]
    ranked = [row for row in ranking.rows if row["status"] == RANKED]
    parts = [f"<p>{tally}.</p>"]
    if ranked:
        parts.append(f"<p>{_LEGEND}</p>")
    if factor := next(filter(None, (own["measured_factor"] for own in summaries)), None):
        parts.append(
            f"<p>The default theory lies a median factor of {factor:.1f} from the mobilities measured on "
            "single crystals. The intervals do not include that.</p>"
        )
    for carrier in dict.fromkeys(row["carrier"] for row in ranked):
        rows = [row for row in ranked if row["carrier"] == carrier]
        parts += [f"<h2>{carrier.capitalize()}s</h2>", _ranks(rows, _decades(ranked)), *_by_temperature(rows)]
    for status, heading in ((UNRANKED, "Unranked: no theory applies"), (FAILED, "Failed")):
        if rows := [row for row in ranking.rows if row["status"] == status]:
            parts += [f"<h2>{heading}</h2>", _texts(rows, ("file", "name", "carrier", "reason"))]
    if summaries:
        parts.append(methods_section(summaries, command))
    if ranked:
        notes = _texts(ranked, ("name", "carrier", "theory", "disorder_from", "notes"))
        parts += ["<h2>Notes on each crystal</h2>", notes]
    return page("Crystals ranked by mobility", parts)


def _ranks(rows: Sequence[Row], decades: range) -> str:
    headings = [cell("", "th"), cell("crystal", "th", wraps=True), f"<th>{_axis(decades)}</th>"]
    names = ("highest", "interval", "a", "b", "c*", "V ± σ (meV)", "λ (meV)")
    return table([*headings, *(cell(name, "th") for name in names)], (_ranked(row, decades) for row in rows))


def _ranked(row: Row, decades: range) -> list[str]:
    texts = [
        figure(row["mobility"]),
        "" if row["low"] is None else f"{row['low']:.2g} to {row['high']:.2g}",
        *(figure(row[axis]) for axis in ("a", "b", "c*")),
        _in_mev(" ± ", row["coupling"], row["coupling_spread"]),
        _in_mev(" + ", row["reorganization_energy"], row["outer_reorganization_energy"]),
    ]
    name = f'<td class="text">{escape(row["name"])} <small>{escape(row["formula"])}</small></td>'
    return [cell(row["rank"]), name, f"<td>{_bar(row, decades)}</td>", *map(cell, texts)]


def _in_mev(between: str, first: float | None, second: float | None) -> str:
    return (
        ""
        if first is None
        else between.join(f"{1e3 * own:.0f}" for own in (first, second) if own is not None)
    )


def _by_temperature(rows: Sequence[Row]) -> Iterator[str]:
    if names := [name for name in rows[0] if name.startswith("mobility_")]:
        headings = (cell(name.removeprefix("mobility_").replace("K", " K"), "th") for name in names)
        cells = (
            [cell(row["name"], wraps=True), *(cell(figure(row[name])) for name in names)] for row in rows
        )
        yield "<h3>The highest mobility by temperature</h3>"
        yield table([cell("crystal", "th", wraps=True), *headings], cells)


def _texts(rows: Sequence[Row], names: Sequence[str]) -> str:
    headings = [cell(name.replace("_", " "), "th", wraps=True) for name in names]
    return table(headings, ([cell(row[name], wraps=True) for name in names] for row in rows))


def _decades(rows: Sequence[Row]) -> range:
    """The powers of ten that the scale spans. Slower crystals sit at its left end."""
    values = [row[name] for row in rows for name in ("mobility", "mean", "low", "high") if row[name]]
    logs = [math.log10(value) for value in values if value > 0] or [0]
    top = math.floor(max(logs)) + 1
    return range(max(math.floor(min(logs)), top - _MOST_DECADES), top + 1)


def _place(value: float, decades: range) -> float:
    power = math.log10(max(value, 10.0 ** decades[0]))
    return round(_WIDTH * (power - decades[0]) / (len(decades) - 1), 1)


def _axis(decades: range) -> str:
    labels = (
        f'<text x="{_place(10.0**power, decades)}" y="12" text-anchor="middle">{10.0**power:g}</text>'
        for power in decades
    )
    return f'<svg width="{_WIDTH}" height="14">{"".join(labels)}</svg>'


def _bar(row: Row, decades: range) -> str:
    grid = "".join(f"M{_place(10.0**power, decades)} -5v30" for power in decades)
    shapes = [f'<path d="{grid}" stroke="#ddd"/>']
    if row["low"] is not None:
        low, high = (_place(row[end], decades) for end in ("low", "high"))
        shapes.append(f'<path d="M{low} 10H{high}" stroke="#9dc3e0" stroke-width="7"/>')
    shapes.append(f'<circle cx="{_place(row["mean"], decades)}" cy="10" r="3.5" fill="#fff" stroke="#555"/>')
    shapes.append(f'<circle cx="{_place(row["mobility"], decades)}" cy="10" r="4.5" fill="#1f5f9f"/>')
    return f'<svg width="{_WIDTH}" height="20" aria-hidden="true">{"".join(shapes)}</svg>'
