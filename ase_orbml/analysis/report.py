"""The report of one mobility: its figures, its tables and its methods."""

import base64
import io
import os
from collections.abc import Callable, Iterable, Iterator
from html import escape
from itertools import combinations
from typing import Any

import numpy as np
from ase.data.colors import jmol_colors
from ase.geometry import complete_cell

from ase_orbml.analysis.bands import band_structure
from ase_orbml.analysis.page import definitions, methods_section, page
from ase_orbml.analysis.plots import plot_bands, plot_mobility
from ase_orbml.analysis.report_tables import by_conditions, by_direction, cell, pairs, reorganization
from ase_orbml.extras import require
from ase_orbml.hamiltonian.series import per_molecule
from ase_orbml.output import replacing
from ase_orbml.structure.periodic import close_pairs
from ase_orbml.tables import Table
from ase_orbml.transport.mobility.result import MobilityResult
from ase_orbml.transport.mobility.tensor import Mobility

# Å. The picture of the packing is about this wide.
_VIEW = 32.0
_MOST_BAND_SITES = 64
# Of the mean mobility.
_LEAST_SHOWN = 1e-6
# eV, of a drawn density of states.
_NARROWEST = 0.01


def write_report(
    result: MobilityResult, path: str | os.PathLike[str], *, title: str = "Mobility", command: str = ""
) -> None:
    """Write one HTML page with the mobility, the cell, the couplings, λ, the methods and their references.

    Args:
        result: from `charge_mobility`. Its `temperatures` give the plot against temperature.
        path: the file. It is replaced in one step.
        title: the page's heading.
        command: the command line that gave the result.

    Raises:
        ImportError: without the `plots` extra.
    """
    parts = [
        ""
        if result.holds
        else '<p class="warning">No theory applies here. The numbers are rough at best.</p>',
        definitions(result.facts()),
        _section("Mobility", [by_direction(result), by_conditions(result)], _mobility_figures(result)),
        _section("Structure and couplings", [cell(result), pairs(result)], _structure_figures(result)),
        _section("Reorganisation and disorder", [reorganization(result)], _disorder_figures(result)),
        _section("Levels", [result.film.table()], _level_figures(result)) if result.film else "",
        methods_section([result.summary()], command),
    ]
    with replacing(path) as partial:
        partial.write_text(page(title, parts), "utf-8", "backslashreplace")


def conducting_plane(mobility: Mobility) -> tuple[str, str]:
    """The two cell axes whose plane is nearest to normal to the slowest direction."""
    slowest = np.linalg.eigh(mobility.tensor)[1][:, 0]
    return max(combinations("abc", 2), key=lambda plane: abs(plane_axes(mobility, plane)[2] @ slowest))


def plane_axes(mobility: Mobility, plane: tuple[str, str]) -> np.ndarray:
    """(3, 3) orthonormal axes: along the plane's first vector, across it, and normal."""
    first, second = map(mobility.direction, plane)
    normal = np.cross(first, second) / np.linalg.norm(np.cross(first, second))
    return np.array([first, np.cross(normal, first), normal])


def _section(heading: str, tables: Iterable[Table | None], figures: Iterable[str]) -> str:
    shown = "".join(f'<div class="wide">{table._repr_html_()}</div>' for table in tables if table)
    return f'<h2>{heading}</h2><div class="tables">{shown}</div><div class="grid">{"".join(figures)}</div>'


def _mobility_figures(result: MobilityResult) -> Iterator[str]:
    """A theory that does not apply is not plotted."""
    if result.holds and result.mobility.mean > 0 and not result.mobility.is_isotropic:
        yield _figure(result, _polar, f"The mobility in the {_plane_name(result)} plane.")
    if result.scan and result.scan["mean mobility (cm²/Vs)"][result.scan["valid"]].any():
        yield _figure(result, _scan, f"{result.scan.title}.")


def _structure_figures(result: MobilityResult) -> Iterator[str]:
    if result.packing and not result.mobility.is_isotropic:
        caption = "One layer of the packing in the {} plane, with its strongest couplings in meV."
        yield _figure(result, _packing, caption.format(_plane_name(result)))
    if result.is_crystal and len(result.given.site_energies) <= _MOST_BAND_SITES:
        yield _figure(result, _bands, "The bands of the perfect crystal.")


def _disorder_figures(result: MobilityResult) -> Iterator[str]:
    yield _figure(result, _couplings, "The couplings in the frames that were used, against their distance.")
    yield _figure(result, _energies, "The carrier's site energies in the frames that were used.")


def _level_figures(result: MobilityResult) -> Iterator[str]:
    if result.film and result.film.levels:
        caption = "Each species' density of states for holes and electrons. Dotted lines mark the onsets."
        yield _figure(result, _levels, caption)


def _plane_name(result: MobilityResult) -> str:
    return "".join(conducting_plane(result.mobility))


def _figure(result: MobilityResult, draw: Callable[[MobilityResult, Any], Any], caption: str) -> str:
    figure = require("matplotlib.figure", "plots").Figure((5.4, 4.2), layout="constrained")
    draw(result, figure.add_subplot(polar=draw is _polar))
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    text = escape(caption)
    return f'<figure><img alt="{text}" src="{source}"><figcaption>{text}</figcaption></figure>'


def _packing(result: MobilityResult, ax: Any) -> None:
    h = per_molecule(result.given)
    view = plane_axes(result.mobility, conducting_plane(result.mobility))
    lattice = complete_cell(h.cell * h.pbc[:, None])
    spans = np.ceil(_VIEW * np.linalg.norm(np.linalg.inv(lattice), axis=0)).astype(int) * h.pbc
    shifts = (np.array(list(np.ndindex(*2 * spans + 1))) - spans) @ lattice
    # In a co-crystal, a molecule of the species that carries the charge.
    middle = h.site_energies.argmin()
    homes = h.centers - h.centers[middle]
    homes -= np.rint(homes @ np.linalg.inv(lattice)) * h.pbc @ lattice
    places = (homes + shifts[:, None]) @ view.T
    for image, site in np.argwhere((abs(places) < [_VIEW / 2, 0.4 * _VIEW, 3.5]).all(2)):
        heavy = result.packing[site][result.packing[site].numbers > 1]
        at = (heavy.positions - heavy.get_center_of_mass()) @ view.T + places[image, site]
        bonds = close_pairs(at, np.zeros((0, 3)), 1.95)
        ax.plot(*at[np.column_stack([bonds.i, bonds.j]), :2].T, color="darkgray", linewidth=1)
        ax.scatter(*at[:, :2].T, s=6, color=jmol_colors[heavy.numbers], zorder=2.5)
    ends = np.concatenate([h.vectors[h.pairs[:, 0] == middle], -h.vectors[h.pairs[:, 1] == middle]]) @ view.T
    sizes = 1e3 * abs(np.concatenate([h.couplings[h.pairs[:, side] == middle] for side in (0, 1)]))
    for pair in np.argsort(-sizes * (abs(ends[:, 2]) < 3.5))[:6]:
        x, y, _ = ends[pair]
        ax.plot(
            [0, x], [0, y], color="C3", linewidth=0.5 + 3 * sizes[pair] / sizes.max(initial=1e-9), zorder=3
        )
        ax.text(
            x, y, f"{sizes[pair]:.0f}", ha="center", va="center", bbox={"fc": "w", "ec": "C3", "pad": 1.5}
        )
    ax.set(aspect="equal", xlabel=f"along {conducting_plane(result.mobility)[0]} (Å)", ylabel="across it (Å)")


def _polar(result: MobilityResult, ax: Any) -> None:
    plot_mobility(result.mobility, plane=conducting_plane(result.mobility), ax=ax)


def _couplings(result: MobilityResult, ax: Any) -> None:
    distances = np.concatenate([np.linalg.norm(h.vectors, axis=1) for h in result.snapshots])
    couplings = 1e3 * np.concatenate([h.couplings for h in result.snapshots])
    shown = np.random.default_rng(0).permutation(np.flatnonzero(abs(couplings) > 0.5))[:20_000]
    ax.scatter(
        distances[shown], abs(couplings[shown]), s=8, alpha=np.clip(1000 / (len(shown) + 1), 0.1, 1), lw=0
    )
    ax.set(xlabel="distance of the centres (Å)", ylabel="|V| (meV)")


def _energies(result: MobilityResult, ax: Any) -> None:
    energies = np.concatenate([h.site_energies - h.site_energies.mean() for h in result.snapshots])
    ax.hist(1e3 * energies, bins=np.linspace(-1, 1, 50) * max(1e3 * abs(energies).max(), 10))
    ax.set(xlabel="site energy, from the mean (meV)", ylabel="sites")


def _levels(result: MobilityResult, ax: Any) -> None:
    assert result.film is not None
    film = result.film
    scores = np.linspace(-4, 4, 81)
    for kind, formula in enumerate(film.formulas):
        share = film.counts[kind] / film.counts.sum()
        for carrier, own in film.levels.items():
            width = max(own.widths[kind], _NARROWEST)
            states = share * np.exp(-(scores**2) / 2) / (np.sqrt(2 * np.pi) * width)
            label = formula if carrier == "hole" else None
            ax.fill_between(
                width * scores - own.peaks[kind], states, color=f"C{kind}", alpha=0.5, label=label
            )
            ax.axvline(-own.onsets[kind], color=f"C{kind}", linestyle=":")
    ax.set(xlabel="energy against the vacuum level (eV)", ylabel="states per molecule and eV", ylim=(0, None))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


def _bands(result: MobilityResult, ax: Any) -> None:
    plot_bands(band_structure(result.given), ax=ax)


def _scan(result: MobilityResult, ax: Any) -> None:
    assert result.scan is not None
    scan = {name: column[result.scan["valid"]] for name, column in result.scan.columns.items()}
    temperatures, fields, means = (
        scan[name] for name in ("temperature (K)", "field (V/cm)", "mean mobility (cm²/Vs)")
    )
    if len(np.unique(fields)) > 1:
        x, name = np.sqrt(fields), "√field (√(V/cm))"
        curves = {f"{own:g} K": np.where(temperatures == own, means, 0) for own in np.unique(temperatures)}
    else:
        x, name = temperatures, "temperature (K)"
        curves = {f"along {axis}": scan[axis] for axis in ("a", "b", "c*") if axis in scan}
        curves[f"mean at {fields[0]:g} V/cm" if fields[0] else "mean"] = means
    order = np.argsort(x)
    # A direction without any path has no place on a logarithmic scale.
    least = _LEAST_SHOWN * means[means > 0].min()
    for label, values in curves.items():
        if len(shown := order[values[order] > least]):
            ax.plot(x[shown], values[shown], "o-", label=label)
    ax.set(xlabel=name, ylabel="mobility (cm²/Vs)")
    # Less than a decade has too few ticks on a logarithmic scale.
    ax.set_yscale("log" if ax.dataLim.ymax > 10 * ax.dataLim.ymin else "linear")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, columnspacing=1)
