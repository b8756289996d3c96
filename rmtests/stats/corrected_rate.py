"""The fraction of unlabelled responses that people would pass, corrected for the model's errors.
An unlabelled sample has the tag "unlabelled".
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from rmtests.core.samples import Record
from rmtests.stats.clusters import Clusters, Floats
from rmtests.stats.fits import NEEDS_BOTH_LABELS
from rmtests.stats.intervals import bounded_interval, mean_span, share_span
from rmtests.stats.labels import FAIL, LABEL, PASS, PASSED, fill_missing
from rmtests.stats.metrics import FRACTION, Bounds, Fit, Scope, Statistic, UndefinedError
from rmtests.stats.table import Table

UNLABELLED = "unlabelled"

_Mask = NDArray[np.bool_]


def corrected_pass_rate(scope: Scope, records: Sequence[Record], unlabelled: str) -> Statistic:
    """`unlabelled` is "same" if the labelled samples are a random draw, and else "other"."""
    labelled, traffic = (
        [at for at in scope.members if tag in records[at].tags] for tag in (LABEL, UNLABELLED)
    )
    estimator = _prediction_powered if unlabelled == "same" else _rogan_gladen
    return Statistic(
        replace(scope, members=sorted(labelled + traffic)),
        "corrected_pass_rate",
        estimator,
        "auto" if unlabelled == "same" else _ratio_interval,
        limits=FRACTION,
        measures=[PASSED],
        bounds=partial(_corrected_rate_bounds, estimator),
        null_because=None if labelled and traffic else "it needs labelled and unlabelled rows.",
    )


def _corrected_rate_bounds(
    estimator: Callable[[Sequence[Record]], Fit], records: Sequence[Record]
) -> Bounds:
    """At an extreme, the missing rows with one label, or with none, all get the same verdict."""

    def value(verdicts: Sequence[bool]) -> float:
        passed = dict(zip((PASS, FAIL, None), verdicts, strict=True))
        return estimator(fill_missing(records, lambda r: passed[r.tags.get(LABEL)])).value

    values = list(map(value, product((False, True), repeat=3)))
    return min(values), max(values)


def _pass_columns(records: Sequence[Record]) -> tuple[_Mask, _Mask, Floats]:
    """Which rows have a label, which are labelled pass, and which the model passed.

    An unreadable reply passes nothing. That holds with and without a label, so it adds no bias.
    """
    labelled = np.array([LABEL in record.tags for record in records])
    if labelled.all() or not labelled.any():
        raise UndefinedError("it needs scores for labelled and for unlabelled rows.")
    passes = np.array([record.tags.get(LABEL) == PASS for record in records])
    return labelled, passes, np.array([r.grades[0].measures.get(PASSED, 0.0) for r in records])


def _prediction_powered(records: Sequence[Record]) -> Fit:
    """The labels' mean, corrected by the difference of the model's pass rates on the two sets."""
    labelled, passes, passed = _pass_columns(records)
    covariance = np.mean((passes - passes[labelled].mean()) * passed, where=labelled)
    spread = passed.var(ddof=1) / np.mean(~labelled)
    weight = float(np.clip(covariance / spread, 0, 1)) if spread else 0.0
    rest, traffic = (
        _mean_of_rows(passes - weight * passed, labelled),
        _mean_of_rows(passed, ~labelled),
    )
    return _combined_fit(rest.value + weight * traffic.value, [(1, rest), (weight, traffic)])


def _rogan_gladen(records: Sequence[Record]) -> Fit:
    labelled, passes, passed = _pass_columns(records)
    fails = labelled & ~passes
    if not (passes.any() and fails.any()):
        raise UndefinedError(NEEDS_BOTH_LABELS)
    tpr, fpr, traffic = (_mean_of_rows(passed, rows) for rows in (passes, fails, ~labelled))
    if share_span(tpr.value, passes.sum()).low <= share_span(fpr.value, fails.sum()).high:
        raise UndefinedError("tpr + tnr is not clearly over 1. Label more rows, or fix the model.")
    lead = tpr.value - fpr.value
    rate = float(np.clip((traffic.value - fpr.value) / lead, 0, 1))
    return _combined_fit(rate, [(1 / lead, traffic), (-rate / lead, tpr), ((rate - 1) / lead, fpr)])


def _ratio_interval(records: Sequence[Record]) -> Bounds:
    """A ratio is skewed, so its usual interval is widened to each rate that the data allows.

    A rate is allowed if the pass rate that it predicts is within the errors of the three rates.
    """
    (labelled, passes, passed), prompts = _pass_columns(records), Table(records).prompts
    fit = _rogan_gladen(records)
    usual = bounded_interval(fit.value, fit.influence, Clusters(prompts, fit.weights), FRACTION)
    tpr, fpr, traffic = (
        mean_span(passed[rows], FRACTION, Clusters(prompts[rows]))
        for rows in (passes, labelled & ~passes, ~labelled)
    )
    rates = np.linspace(0, 1, 10_001)
    gap = rates * tpr.value + (1 - rates) * fpr.value - traffic.value
    errors = [
        rates * (np.where(gap > 0, tpr.low, tpr.high) - tpr.value),
        (1 - rates) * (np.where(gap > 0, fpr.low, fpr.high) - fpr.value),
        np.where(gap > 0, traffic.high, traffic.low) - traffic.value,
    ]
    allowed = rates[np.abs(gap) <= np.linalg.norm(errors, axis=0)]
    return allowed.min(initial=usual.low), allowed.max(initial=usual.high)


def _mean_of_rows(values: Floats, rows: _Mask) -> Fit:
    value, weights = float(values[rows].mean()), rows / rows.sum()
    return Fit(value, (values - value) * weights, weights)


def _combined_fit(value: float, parts: Sequence[tuple[float, Fit]]) -> Fit:
    """The delta method. Each part comes with the value's slope in it."""
    influence = np.sum([slope * part.influence for slope, part in parts], axis=0)
    weights = [abs(slope) * part.weights for slope, part in parts if part.weights is not None]
    return Fit(float(np.clip(value, 0, 1)), influence, np.sum(weights, axis=0))
