"""One benchmark compared: the verdict in words, the metrics, and the cells that flipped."""

from collections.abc import Mapping, Sequence

from rmtests.core.errors import UsageError
from rmtests.core.samples import Record
from rmtests.core.text import counted, listed
from rmtests.results.bench_result import is_binary, path_of, scale_change, scale_of
from rmtests.results.document import BenchComparison, MetricChange, ScaleChange
from rmtests.results.pairing import (
    changed_inputs,
    exactly,
    find_flips,
    pair,
    paired_cells,
    part_compared,
    shortfall,
)
from rmtests.results.snapshot import Snapshot
from rmtests.stats.estimates import Table
from rmtests.stats.gates import Verdict
from rmtests.stats.regression import (
    Family,
    FamilyVerdict,
    MetricVerdict,
    Rules,
    check_regression,
    growth_needed,
    round_up,
)

_MAX_METRICS_NAMED = 3


def compare_bench(
    baseline: Snapshot,
    new: Snapshot,
    name: str,
    rules: Rules,
    benchmarks: int,
    stops: Mapping[str, Verdict | None],
) -> tuple[BenchComparison, bool]:
    """The comparison, and whether it makes the exit code 1. `name` is the baseline's."""
    old = pair(baseline, new, name)
    part, too_little = part_compared(baseline, new, old), shortfall(baseline, new, old, name)
    left_out = sum(at not in old and record.applies for at, record in enumerate(new.records))
    if new.benchmark in stops:
        # After an early stop, the skipped samples are not missing, but left out.
        planned = len(old)
        old = {at: record for at, record in old.items() if not new.records[at].skipped}
        part = "; ".join(filter(None, [f"stopped early, at {len(old):,} of {planned:,}", part]))
    if not old:
        raise UsageError(
            f"The run of {new.benchmark} stopped early, before any sample that {name} has. "
            "Run it again without --rm-early-stop."
        )
    records = [new.records[position] for position in old]
    headline = new.headline(records)
    family = Family(new.metrics(records), headline, benchmarks)
    judged = check_regression(family, Table([*old.values()]), Table(records), rules)
    worst = _worst_findings(judged)
    flips = find_flips(paired_cells(old, new), worst[0].metric if worst else None)
    missing = sum(not grade.outcome.measured for record in records for grade in record.grades)

    verdict, fails, needed, detectable = judged.verdict, judged.fails, None, None
    if rules.exact:
        verdict, reason = exactly(flips, missing)
        fails = verdict != "pass"
    elif decided_early := stops.get(new.benchmark):
        verdict, fails = decided_early, decided_early != "pass"
        reason = _stopped_reason(verdict, judged)
    else:
        if verdict == "inconclusive" and (lead := judged.headline) and lead.worst:
            growth = None if lead.verdict == "pass" else growth_needed(lead, rules.margin)
            needed = None if growth is None else round_up(growth * len(records))
            detectable = lead.worst.detectable_drop(rules.margin, lead.level)
        reason = _reason(judged, rules.margin, missing, needed, detectable)
    if too_little and not fails:
        verdict, fails, reason = "invalid", True, too_little
    scale = _scale(baseline, [*old.values()], new, records, same_outcomes=not any(flips.values()))
    changed = changed_inputs(baseline, new, old)
    # A failure has a weightier cause, and `notes` has this one.
    if scale and scale["moved"] and not fails:
        reason += f" The {what_moved(scale)}."
    if changed:
        reason += f" The model's input changed in {counted(changed, 'sample')}."
    comparison = BenchComparison(
        verdict=verdict,
        reason=reason,
        headline=headline,
        samples=len(records),
        part=part,
        left_out=left_out,
        samples_needed=needed,
        detectable_drop=detectable,
        unchanged=verdict == "pass" and judged.unchanged,
        figures=[_metric_change(found, rules.margin) for found in judged.findings],
        broken=flips["regressed"],
        mended=flips["fixed"],
        altered=flips["altered"],
        changed_inputs=changed,
        scale=scale,
        explanations=[],
    )
    return comparison, fails


def what_moved(scale: ScaleChange) -> str:
    return "model's pass rate changed" if scale.get("binary") else "scale of the scores moved"


def _scale(
    baseline: Snapshot,
    before: Sequence[Record],
    new: Snapshot,
    after: Sequence[Record],
    *,
    same_outcomes: bool,
) -> ScaleChange | None:
    """The change of scale on the paired samples. A snapshot stores only its overall scale."""
    both = [(old, now) for old, now in zip(before, after, strict=True) if now.complete]
    old_scale = baseline.stored_scale or scale_of([old for old, _ in both])
    new_scale = new.stored_scale or scale_of([now for _, now in both])
    if not (both and old_scale and new_scale):
        return None
    summed = [side.records for side in (baseline, new) if side.stored_scale]
    alike = all(sum(record.complete for record in records) == len(both) for records in summed)
    prompts = None if alike else len({now.prompt or now.id for _, now in both})
    found = scale_change(old_scale, new_scale, same_outcomes=same_outcomes, sampled_prompts=prompts)
    scores = [score for _, now in both for score in now.scores]
    found["binary"] = bool(scores) and {*scores} <= {0, 1} and is_binary(old_scale, len(scores))
    return found


def _metric_change(found: MetricVerdict, margin: float) -> MetricChange:
    metric, paired = found.metric, found.paired
    return MetricChange(
        scope_kind=metric.scope.kind,
        scope=metric.scope.name,
        name=metric.name,
        baseline=paired.baseline if paired else None,
        value=paired.value if paired else None,
        change=paired.change if paired else None,
        interval=list(found.interval) if found.interval else None,
        samples=paired.samples if paired else 0,
        prompts=paired.prompts if paired else 0,
        share=metric.share,
        lower_is_better=metric.lower_is_better,
        p_value=found.corrected_p_value(margin),
        verdict=found.verdict,
    )


def _worst_findings(judged: FamilyVerdict) -> list[MetricVerdict]:
    """The metrics that fail, or else those that missing cells could make fail."""
    if judged.verdict not in ("fail", "invalid"):
        return []
    return sorted((f for f in judged.findings if f.verdict == judged.verdict), key=_at_best)


def _reason(
    judged: FamilyVerdict, margin: float, missing: int, needed: int | None, detectable: float | None
) -> str:
    worst, headline = _worst_findings(judged), judged.headline
    if judged.verdict == "fail":
        return _drops(worst)
    if headline is None:
        return "These samples give no metric that can be compared."
    if judged.verdict == "invalid":
        return (
            f"{counted(missing, 'cell')} without an answer could hide {_drop(worst[0], margin)} in "
            f"{path_of(worst[0].metric)}."
        )
    if judged.unchanged:
        return "No result changed."
    change, drop = moved(headline), _drop(headline, margin)
    if headline.paired is None:
        found = f"{change}."
    elif headline.verdict == "pass":
        found = f"{change}, which rules out {drop}."
    else:
        gaps = f", with {counted(missing, 'cell')} missing" if missing else ""
        more = "More samples would not decide it."
        if needed:
            new_prompts = (
                ", from more prompts," if headline.paired.prompts < headline.paired.samples else ""
            )
            more = (
                f"About {needed:,} samples in total{new_prompts} would decide, "
                "if the change stays the same."
            )
        found = (
            f"{change}{gaps}. That does not confirm or rule out {drop}. "
            f"{_power(headline, detectable)} {more}"
        )
    return found + _suspect(judged)


def _stopped_reason(verdict: Verdict, judged: FamilyVerdict) -> str:
    worst = min(judged.findings, key=_at_best)
    shown = worst if verdict == "fail" else judged.headline or worst
    return f"{moved(shown)}. More samples are unlikely to change the verdict."


def _at_best(finding: MetricVerdict) -> float:
    """The better end of the interval. It is lowest for a drop that is both large and certain."""
    low, high = finding.worst.interval() if finding.worst else (0.0, 0.0)
    return -low if finding.metric.lower_is_better else high


def _power(headline: MetricVerdict, detectable: float | None) -> str:
    if detectable is None:
        return "With so few samples, any drop may go undetected."
    size = f"{100 * detectable:.1f} points" if headline.metric.share else f"{detectable:.2g}"
    return f"With these samples, {_worsening(headline)} below {size} may go undetected."


def _suspect(judged: FamilyVerdict) -> str:
    others = (found for found in judged.suspects if found is not judged.headline)
    if (worst := min(others, key=_at_best, default=None)) is None:
        return ""
    return (
        f" But {moved(worst)}. That is not significant after correcting for "
        f"{len(judged.findings):,} metrics. More prompts in that subset would decide."
    )


def _drops(worst: Sequence[MetricVerdict]) -> str:
    first, others = f"{moved(worst[0])}.", [path_of(finding.metric) for finding in worst[1:]]
    return f"{first} Also worse: {listed(others, _MAX_METRICS_NAMED)}." if others else first


def _drop(finding: MetricVerdict, margin: float) -> str:
    """The smallest change that would fail, in words."""
    metric, paired = finding.metric, finding.worst
    size = f"{100 * margin:.4g} point{'' if margin == 0.01 else 's'}"
    if not metric.share:
        size = f"{paired.allowed(margin) if paired else margin:.3g}"
    return f"{_worsening(finding)} of more than {size}"


def _worsening(finding: MetricVerdict) -> str:
    return "a rise" if finding.metric.lower_is_better else "a drop"


def moved(finding: MetricVerdict) -> str:
    path, paired = path_of(finding.metric), finding.paired
    if paired is None:
        return f"{path} has no value on the complete samples"
    unit, step, level, points = (
        (100, ".1f", ".1%", " points") if finding.metric.share else (1, ".3g", ".3g", "")
    )
    interval = " to ".join(f"{unit * end:+{step}}" for end in paired.interval(finding.level))
    if paired.prompts < paired.samples:
        interval += f", on {counted(paired.prompts, 'prompt')}"
    if not paired.change:
        return f"{path} stayed at {paired.value:{level}} (95% interval of the change {interval})"
    return (
        f"{path} {'dropped' if paired.change < 0 else 'rose'} by "
        f"{abs(unit * paired.change):{step}}{points}, from {paired.baseline:{level}} to "
        f"{paired.value:{level}} (95% interval of the change {interval})"
    )
