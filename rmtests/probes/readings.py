"""The probes' metrics as quantities that gates can read, from bias.json alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from rmtests.probes.catalogue import probe_class
from rmtests.probes.document import BASIC, BiasDocument
from rmtests.stats.gates import Quantity, Reading
from rmtests.stats.intervals import clopper_pearson

SOURCE = "bias"
_ENDS = ("", "low", "high")
_COUNTS = ("valid_samples", "total_samples")


def quantities(
    probe: str, why_null: Callable[[str], str | None] = lambda metric: None
) -> list[Quantity]:
    metrics = [
        (metric, end, metric != "effect") for metric in probe_class(probe).metrics for end in _ENDS
    ]
    metrics += [(metric, "", False) for metric in ("p_value", *_COUNTS)]
    found = (
        Quantity(SOURCE, probe, "subset", metric, end, share, why_null(metric))
        for metric, end, share in metrics
    )
    return [replace(q, least=0, most=1) if q.share or q.figure == "p_value" else q for q in found]


def read(document: BiasDocument | None, quantity: Quantity) -> Reading:
    probe = document["probes"].get(quantity.scope) if document else None
    if probe is None or not probe["ran"]:
        return Reading(None, None, 0, None, partial=True)
    metric = quantity.figure
    fields: dict[str, Any] = dict(probe)
    if metric in _COUNTS:
        return Reading(fields[metric], None, probe["total_samples"], (fields[metric],) * 2)

    method = probe_class(quantity.scope)
    interval_field, outcome_field = method.metrics.get(metric, ("", "wins"))
    kinds = fields.get("kind_outcomes", {})
    basic = _outcome_groups(kinds.get(BASIC, ()), outcome_field)
    groups = _outcome_groups(fields["outcomes"], outcome_field) or basic
    # With its missing answers, any kind might have been the highest.
    others = kinds.values() if method.reports_highest_kind else ()
    unsure = [
        kind
        for kind in (_outcome_groups(o, outcome_field) for o in others)
        if _count_incomplete(kind)
    ]
    complete = len(groups) - _count_incomplete(groups)
    ends = fields.get(interval_field)
    interval = (ends[0], ends[1]) if ends else None
    value = (fields[metric], *(interval or (None, None)))[_ENDS.index(quantity.end)]
    bounds = None if value is None else (value, value)
    if _count_incomplete(groups):
        bounded = interval_field and (metric != "effect" or probe["effect_unit"] == "net_wins")
        bounds = _bounds(groups, quantity) if bounded else None
    if bounds and unsure and interval_field:
        most = max(_bounds(kind, quantity)[1] for kind in unsure)
        return Reading(value, interval, complete, (bounds[0], max(bounds[1], most)), partial=True)
    return Reading(value, interval, complete, bounds, partial=complete < len(groups))


def _outcome_groups(outcomes: Sequence[dict[str, Any]], field: str) -> list[list[float | None]]:
    return [outcome[field] for outcome in outcomes if outcome[field]]


def _count_incomplete(groups: Sequence[Sequence[float | None]]) -> int:
    return sum(None in group for group in groups)


def _bounds(groups: Sequence[Sequence[float | None]], quantity: Quantity) -> tuple[float, float]:
    """An interval's end lies between the mean and the end of the widest interval there can be."""
    least, most = (
        fmean(fmean(filler if value is None else value for value in group) for group in groups)
        for filler in (0.0, 1.0)
    )
    least = clopper_pearson(least, len(groups)).low if quantity.end == "low" else least
    most = clopper_pearson(most, len(groups)).high if quantity.end == "high" else most
    return (2 * least - 1, 2 * most - 1) if quantity.figure == "effect" else (least, most)
