"""How well a model agrees with labels on single responses. Each sample has one cell.

`Record.tags["label"]` is `label_tag(...)`, and is absent if nobody labelled the sample. The grade's
measures are `score`, and for pass or fail also `passed`, which is 1 or 0. Its credit is 1 if
`passed` equals the label. An unreadable reply has no measures, and counts as the worst answer.

With the tag "criterion", a metric of agreement is the mean over the criteria. A pooled one would
reward a model that only knows which criterion is usually met.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats.estimates import Table
from rmtests.stats.intervals import (
    Clusters,
    Floats,
    Mask,
    bounded_interval,
    clopper_pearson,
    mean_interval,
)
from rmtests.stats.metrics import (
    CORRELATION,
    FRACTION,
    UNBOUNDED,
    Bounds,
    Fit,
    Metric,
    Scope,
    Statistic,
    Term,
    UndefinedError,
    grouped,
)
from rmtests.stats.scores import (
    NEEDS_BOTH_LABELS,
    auroc,
    kappa,
    kendall_tau,
    kendall_tau_bounds,
    mean_absolute_error,
    mean_absolute_error_bounds,
    mean_of_rows,
    pearson,
    pearson_bounds,
    precision,
    spearman,
    spearman_bounds,
    with_ties_exact,
)

# Tags. "rated" is the JSON of the model's scale, if it declares one, as a judge does.
LABEL, UNLABELLED, CRITERION, RATED = "label", "unlabelled", "criterion", "rated"
# As `UNLABELLED`, for a row that was labelled only because a review picked it.
PICKED = "picked"
PASS, FAIL = "pass", "fail"
# Measures.
SCORE, PASSED = "score", "passed"
_EXTREME_SCORE = 1e300
_MAX_THRESHOLDS = 50

_Compute = Callable[[Sequence[Record]], Fit]
# From labels, scores and the model's scale.
_ComputeBounds = Callable[[Floats, Floats, Bounds], Bounds]


def label_tag(label: float, *, pass_fail: bool) -> str:
    return (PASS if label else FAIL) if pass_fail else repr(float(label))


def is_pass_fail(records: Sequence[Record]) -> bool:
    return next((r.tags[LABEL] for r in records if LABEL in r.tags), PASS) in (PASS, FAIL)


def label_range(records: Sequence[Record]) -> Bounds:
    labels = [float(record.tags[LABEL]) for record in records if LABEL in record.tags]
    return min(labels), max(labels)


def pass_fail_metrics(scope: Scope, records: Sequence[Record]) -> list[Metric | Statistic]:
    """The metrics for labels of pass or fail, headline first. Only `pass_rate` needs no label."""
    labelled = _labelled(scope, records)
    criteria = _by_criterion(labelled.members, records)
    passes, fails = (
        [Term([at for at in own if records[at].tags[LABEL] == tag]) for own in criteria]
        for tag in (PASS, FAIL)
    )
    classes = zip(passes, fails, strict=True)
    balanced = [term for two in classes if all(one.members for one in two) for term in two]
    passes, fails = ([term for term in terms if term.members] for terms in (passes, fails))
    no_pass, no_fail = (f"no sample is labelled {tag}." for tag in (PASS, FAIL))
    why = None if balanced else "no criterion has both passes and fails."
    if not (passes and fails):
        why = no_fail if passes else no_pass

    def statistic(name: str, compute: _Compute, measure: str, limits: Bounds) -> Statistic:
        bounds = partial(_verdict_bounds, compute)
        return Statistic(
            labelled, name, compute, limits=limits, tested=True, measures=[measure], bounds=bounds
        )

    mean_kappa = partial(_mean_over_criteria, kappa, _verdicts)
    mean_auroc = partial(_mean_over_criteria, auroc, _scores_by_class)
    return [
        Metric(labelled, "balanced_accuracy", balanced, null_because=why, chance=0.5),
        Metric(labelled, "accuracy", [Term(labelled.members)]),
        Metric(labelled, "tpr", passes, null_because=no_pass),
        Metric(labelled, "tnr", fails, null_because=no_fail),
        statistic("precision", lambda rows: precision(*_verdicts(rows)), PASSED, FRACTION),
        replace(statistic("kappa", mean_kappa, PASSED, CORRELATION), null_because=why),
        replace(statistic("auroc", mean_auroc, SCORE, FRACTION), null_because=why, chance=0.5),
        Metric(scope, "pass_rate", [Term(scope.members, measure=PASSED)], tested=False),
    ]


def numeric_metrics(
    scope: Scope, records: Sequence[Record], ends: Bounds = UNBOUNDED
) -> list[Metric | Statistic]:
    """The metrics for numeric labels, headline first. `ends` is the range of the labels."""
    labelled = _labelled(scope, records)
    criteria = _by_criterion(labelled.members, records)
    is_constant = criteria and not any(_labels_differ(own, records) for own in criteria)
    statistic = partial(Statistic, labelled, tested=True, measures=[SCORE])
    correlations = [
        statistic(
            name,
            partial(_mean_over_criteria, fit, _ratings),
            limits=CORRELATION,
            null_because="the labels are all the same." if is_constant else None,
            bounds=partial(_bounds_over_criteria, bounds),
            chance=0.0,
        )
        for name, fit, bounds in (
            ("spearman", spearman, spearman_bounds),
            ("pearson", pearson, pearson_bounds),
            ("kendall_tau", kendall_tau, kendall_tau_bounds),
        )
    ]
    error = statistic(
        "mae",
        lambda rows: mean_absolute_error(*_ratings(rows)),
        limits=(0.0, np.inf),
        lower_is_better=True,
        suits_baseline=partial(_is_on_scale, ends),
        bounds=partial(_rating_bounds, mean_absolute_error_bounds),
    )
    return [*correlations, error]


def _labelled(scope: Scope, records: Sequence[Record]) -> Scope:
    return replace(scope, members=[at for at in scope.members if LABEL in records[at].tags])


def _is_on_scale(ends: Bounds, records: Sequence[Record]) -> bool:
    """Whether the scores are on the labels' scale, which a reward model's raw scores are not."""
    scores, (lowest, highest) = _scores(records), ends
    scores, slack = scores[~np.isnan(scores)], (highest - lowest) / 4
    near = (lowest - slack <= scores) & (scores <= highest + slack)
    return RATED in records[0].tags or (near.mean() >= 0.9 and lowest <= scores.mean() <= highest)


def _verdicts(records: Sequence[Record]) -> tuple[Floats, Floats]:
    """The labels and the model's verdicts, as 1 and 0. An unreadable reply is the wrong verdict."""
    labels, passed = _binary_labels(records), _measure(records, PASSED)
    return labels, np.where(np.isnan(passed), 1 - labels, passed)


def _scores_by_class(records: Sequence[Record]) -> tuple[Floats, Floats]:
    """The labels as 1 and 0, and the scores. An unreadable reply loses to the whole other class."""
    labels, scores = _binary_labels(records), _scores(records)
    return labels, np.where(np.isnan(scores), np.where(labels, -np.inf, np.inf), scores)


def _ratings(records: Sequence[Record]) -> tuple[Floats, Floats]:
    """Numeric labels and the scores. An unreadable reply gets the score farthest from its label."""
    labels, scores = np.array([float(r.tags[LABEL]) for r in records]), _scores(records)
    farthest = np.where(labels > labels.mean(), np.nanmin(scores), np.nanmax(scores))
    return labels, np.where(np.isnan(scores), farthest, scores)


def _binary_labels(records: Sequence[Record]) -> Floats:
    return np.array([record.tags[LABEL] == PASS for record in records], float)


def _scores(records: Sequence[Record]) -> Floats:
    scores = _measure(records, SCORE)
    if np.isnan(scores).all():
        raise UndefinedError("the model gave no score.")
    return with_ties_exact(scores)


def _measure(records: Sequence[Record], name: str) -> Floats:
    return np.array([record.grades[0].measures.get(name, np.nan) for record in records], float)


def _mean_over_criteria(
    fit: Callable[[Floats, Floats], Fit],
    read: Callable[[Sequence[Record]], tuple[Floats, Floats]],
    records: Sequence[Record],
) -> Fit:
    """The mean of a statistic over the criteria whose labels differ."""
    if len({record.tags.get(CRITERION) for record in records}) == 1:
        return fit(*read(records))
    values, influence, weights = [], np.zeros(len(records)), np.zeros(len(records))
    for own in _varied_criteria(records):
        labels, scores = read([records[at] for at in own])
        # Constant scores are as good as a guess, and must not make the whole mean undefined.
        is_constant = read is _ratings and scores.min() == scores.max()
        part = Fit(0.0, np.zeros(len(own))) if is_constant else fit(labels, scores)
        values.append(part.value)
        influence[own] = part.influence
        weights[own] = 1 / len(own) if part.weights is None else part.weights
    return Fit(float(np.mean(values)), influence / len(values), weights / len(values))


def _varied_criteria(records: Sequence[Record]) -> list[list[int]]:
    """The records' positions, for each criterion whose labels differ."""
    criteria = _by_criterion(range(len(records)), records)
    if varied := [own for own in criteria if _labels_differ(own, records)]:
        return varied
    raise UndefinedError("in each criterion, the labels are all the same.")


def _by_criterion(members: Sequence[int], records: Sequence[Record]) -> list[list[int]]:
    return grouped(members, lambda at: records[at].tags.get(CRITERION))


def _labels_differ(members: Sequence[int], records: Sequence[Record]) -> bool:
    return len({records[at].tags[LABEL] for at in members}) > 1


def _fill_missing(records: Sequence[Record], passed: Callable[[Record], bool]) -> list[Record]:
    """Give each missing answer the verdict `passed(record)`, and the most extreme score for it."""
    failing = (Grade(Outcome.UNLABELLED, 0.0, {PASSED: 0.0, SCORE: -_EXTREME_SCORE}),)
    passing = (Grade(Outcome.UNLABELLED, 0.0, {PASSED: 1.0, SCORE: _EXTREME_SCORE}),)
    return [r if r.complete else r.graded(passing if passed(r) else failing) for r in records]


def _verdict_bounds(compute: _Compute, records: Sequence[Record]) -> Bounds:
    """Bounds on a statistic that rises with each right verdict."""
    wrong = _fill_missing(records, lambda record: record.tags[LABEL] != PASS)
    right = _fill_missing(records, lambda record: record.tags[LABEL] == PASS)
    return compute(wrong).value, compute(right).value


def _rating_bounds(bounds: _ComputeBounds, records: Sequence[Record]) -> Bounds:
    labels, scores = _ratings(records)
    # In older results, the tag says only that there is a scale.
    declared = records[0].tags.get(RATED, "")
    scale = tuple(json.loads(declared)) if declared.startswith("[") else UNBOUNDED
    unknown = np.array([not record.complete for record in records])
    if (scores.min(), scores.max()) != scale:
        # A missing score could be a new extreme, which unreadable replies would then count as.
        unknown = np.isnan(_scores(records))
    return bounds(labels, np.where(unknown, np.nan, scores), scale)


def _bounds_over_criteria(bounds: _ComputeBounds, records: Sequence[Record]) -> Bounds:
    criteria = ([records[at] for at in own] for own in _varied_criteria(records))
    low, high = np.mean([_rating_bounds(bounds, own) for own in criteria], axis=0)
    return low, high


def confusion_matrix(records: Sequence[Record]) -> dict[str, dict[str, int]]:
    """Counts by the label, and then by the model's verdict."""
    verdicts = {1.0: PASS, 0.0: FAIL, None: "unreadable"}
    counts = Counter((r.tags.get(LABEL), r.grades[0].measures.get(PASSED)) for r in records)
    return {
        label: {name: counts[label, passed] for passed, name in verdicts.items()}
        for label in (PASS, FAIL)
    }


def threshold_curve(records: Sequence[Record]) -> list[dict[str, float]]:
    """The tpr and tnr at several thresholds. An unreadable reply is wrong at each of them.

    The curve is empty for a model that gives only two scores.
    """
    passes, fails = (
        np.sort(
            [r.grades[0].measures.get(SCORE, worst) for r in records if r.tags.get(LABEL) == tag]
        )
        for tag, worst in ((PASS, -np.inf), (FAIL, np.inf))
    )
    scores = np.concatenate([passes, fails])
    distinct = np.unique(with_ties_exact(scores[np.isfinite(scores)]))
    if len(distinct) < 3 or not (len(passes) and len(fails)):
        return []
    tpr = 1 - passes.searchsorted(distinct) / len(passes)
    tnr = fails.searchsorted(distinct) / len(fails)
    spread = np.linspace(0, len(distinct) - 1, _MAX_THRESHOLDS).round().astype(int)
    return [
        {"threshold": _short_threshold(distinct, at), "tpr": float(tpr[at]), "tnr": float(tnr[at])}
        for at in sorted({*spread.tolist(), int(np.argmax(tpr + tnr))})
    ]


def _short_threshold(distinct: Floats, at: int) -> float:
    """A number with few digits that passes the same scores as `distinct[at]`."""
    score = float(distinct[at])
    below = float(distinct[at - 1]) if at else score - abs(score) / 100
    near = (float(f"{x:.{n}g}") for n in range(4, 17) for x in (score, (below + score) / 2))
    return next((x for x in near if below < x <= score), score)


def corrected_pass_rate(scope: Scope, records: Sequence[Record], unlabelled: str) -> Statistic:
    """The fraction of unlabelled responses that people would pass, corrected for model errors.

    `unlabelled` is "same" if the labelled samples are a random draw, and else "other".
    """
    labelled = [at for at in scope.members if _drawn_label(records[at])]
    traffic = [at for at in scope.members if records[at].tags.keys() & {UNLABELLED, PICKED}]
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


def _drawn_label(record: Record) -> str | None:
    """A row that was picked for its score stays in the traffic that it came from."""
    return None if PICKED in record.tags else record.tags.get(LABEL)


def _corrected_rate_bounds(estimator: _Compute, records: Sequence[Record]) -> Bounds:
    """At an extreme, the missing rows with one label, or with none, all get the same verdict."""

    def value(verdicts: Sequence[bool]) -> float:
        passed = dict(zip((PASS, FAIL, None), verdicts, strict=True))
        return estimator(_fill_missing(records, lambda r: passed[_drawn_label(r)])).value

    values = list(map(value, product((False, True), repeat=3)))
    return min(values), max(values)


def _pass_columns(records: Sequence[Record]) -> tuple[Mask, Mask, Floats]:
    """Which rows have a label, which are labelled pass, and which the model passed.

    An unreadable reply passes nothing. That holds with and without a label, so it adds no bias.
    """
    labelled = np.array([_drawn_label(record) is not None for record in records])
    if labelled.all() or not labelled.any():
        raise UndefinedError("it needs scores for labelled and for unlabelled rows.")
    passes = np.array([_drawn_label(record) == PASS for record in records])
    return labelled, passes, np.array([r.grades[0].measures.get(PASSED, 0.0) for r in records])


def _prediction_powered(records: Sequence[Record]) -> Fit:
    """The labels' mean, corrected by the difference of the model's pass rates on the two sets."""
    labelled, passes, passed = _pass_columns(records)
    covariance = np.mean((passes - passes[labelled].mean()) * passed, where=labelled)
    spread = passed.var(ddof=1) / np.mean(~labelled)
    weight = float(np.clip(covariance / spread, 0, 1)) if spread else 0.0
    rest = mean_of_rows(passes - weight * passed, labelled)
    traffic = mean_of_rows(passed, ~labelled)
    return _combined_fit(rest.value + weight * traffic.value, [(1, rest), (weight, traffic)])


def _rogan_gladen(records: Sequence[Record]) -> Fit:
    labelled, passes, passed = _pass_columns(records)
    fails = labelled & ~passes
    if not (passes.any() and fails.any()):
        raise UndefinedError(NEEDS_BOTH_LABELS)
    tpr, fpr, traffic = (mean_of_rows(passed, rows) for rows in (passes, fails, ~labelled))
    if clopper_pearson(tpr.value, passes.sum()).low <= clopper_pearson(fpr.value, fails.sum()).high:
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
        mean_interval(passed[rows], FRACTION, Clusters(prompts[rows]))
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


def _combined_fit(value: float, parts: Sequence[tuple[float, Fit]]) -> Fit:
    """The delta method. Each part comes with the value's slope in it."""
    influence = np.sum([slope * part.influence for slope, part in parts], axis=0)
    weights = [abs(slope) * part.weights for slope, part in parts if part.weights is not None]
    return Fit(float(np.clip(value, 0, 1)), influence, np.sum(weights, axis=0))
