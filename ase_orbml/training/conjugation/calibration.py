"""Error bars for a trained conjugation model, fitted on validation rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ase_orbml.models.conjugation.model import (
    PROPERTY_KINDS,
    ConjugationModel,
    ErrorBars,
    Estimate,
    with_splitting,
)
from ase_orbml.models.levels import with_gap
from ase_orbml.training.conjugation.batches import label_table
from ase_orbml.training.conjugation.sources import Rows
from ase_orbml.training.intervals import center_and_whitening, conformal_half_widths, fit_slopes

_MOST_ROWS = 2500
# On the distance, the error estimate, the spread and the size: what few validation rows leave unchanged.
# The errors of the atoms that share an orbital average out.
_PRIOR_SLOPES = np.array([0.5, 0.5, 0.3, -0.5])
_SLOPE_BOUNDS = [(0.1, 2.0), (0.0, 2.0), (0.0, 2.0), (-1.0, 1.0)]

# The estimates of some of a source's rows, and their labels in the same shape.
Labelled = tuple[Estimate, np.ndarray]


def calibrate(
    model: ConjugationModel, train: Sequence[Rows], valid: Sequence[Rows], *, given_only: bool = False
) -> None:
    """Set the model's error bars. A kind of prediction with fewer than nine validation rows gets none."""
    kinds: dict[str, Callable[[Rows], Labelled | None]] = {
        kind: partial(_properties, model, own) for kind, own in PROPERTY_KINDS.items()
    }
    for basis in dict.fromkeys(level.basis for level in model.offered):
        kinds[f"given/{basis}"] = partial(_levels, model, basis, True)
        kinds[f"relaxed/{basis}"] = partial(_levels, model, basis, False)
    if given_only:
        kinds = {kind: run for kind, run in kinds.items() if kind.startswith("given/")}
    model.error_bars = {}
    for kind, run in kinds.items():
        trained, checked = ([part for rows in sets if (part := run(rows))] for sets in (train, valid))
        if trained and checked:
            model.error_bars[kind] = _fit(_joined(trained)[0], *_joined(checked))


def _fit(trained: Estimate, estimate: Estimate, labels: np.ndarray) -> ErrorBars:
    # The functionals of one basis set err alike, so their rows are pooled.
    errors = np.ma.masked_invalid(np.abs(estimate.values - labels)).mean(1)
    bars = ErrorBars(*center_and_whitening(trained.summaries), _PRIOR_SLOPES, np.ones(errors.shape[1]))
    signals = bars.signals(estimate)
    slopes = fit_slopes(errors, signals, _PRIOR_SLOPES, _SLOPE_BOUNDS)
    return replace(bars, slopes=slopes, scales=conformal_half_widths(errors / np.exp(signals @ slopes)))


def _levels(model: ConjugationModel, basis: str, given: bool, rows: Rows) -> Labelled | None:
    if rows.source.auxiliary or rows.levels[0].basis != basis:
        return None
    chosen = _sample(np.full(len(rows), rows.has_geometry) if given else rows.relaxed)
    if not len(chosen):
        return None
    estimate = model.estimate_levels([rows.graphs[k] for k in chosen], given=given, gga=rows.gga[chosen])
    return estimate, with_gap(label_table(rows, model.levels)[chosen])


def _properties(model: ConjugationModel, quantities: slice, rows: Rows) -> Labelled | None:
    labels = with_splitting(rows.properties)[:, quantities]
    chosen = _sample(np.isfinite(labels).any(1))
    if not len(chosen):
        return None
    return model.estimate_properties([rows.graphs[k] for k in chosen]).part(quantities), labels[chosen, None]


def _sample(usable: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(np.flatnonzero(usable))[:_MOST_ROWS]


def _joined(parts: Sequence[Labelled]) -> Labelled:
    estimates, labels = zip(*parts)
    return Estimate(*map(np.concatenate, zip(*estimates))), np.concatenate(labels)
