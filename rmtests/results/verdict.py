"""One verdict from many checks, and its sentences: the causes and the caveats."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from rmtests.core.samples import Outcome
from rmtests.core.text import counted, printable
from rmtests.probes.document import BiasDocument, is_bias
from rmtests.results.bench_comparison import what_moved
from rmtests.results.document import SERVED_BY, Comparison, UsageFields
from rmtests.results.snapshot import Snapshot
from rmtests.stats.gates import Check, Verdict
from rmtests.stats.validity import Health

_WORST_FIRST: tuple[Verdict, ...] = ("fail", "invalid", "inconclusive", "pass")
_MAX_CAUSES_SHOWN = 3
_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60}


def worst_first(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: (_WORST_FIRST.index(check.verdict), not check.fails))


def causes_among(checks: Iterable[Check]) -> list[Check]:
    """The checks that fail, or else the checks that are no pass."""
    ordered = worst_first(checks)
    return [c for c in ordered if c.fails] or [c for c in ordered if c.verdict != "pass"]


def joined(causes: Sequence[str]) -> str:
    first, *others = causes[:_MAX_CAUSES_SHOWN]
    if not others:
        return first
    more = len(causes) - _MAX_CAUSES_SHOWN
    rest = f" And {more:,} more." if more > 0 else ""
    return f"{first} There are {len(causes):,} causes. {' '.join(others)}{rest}"


def why_passed(gates: int, skipped: Sequence[str], shard: object, *, checked: bool) -> str:
    """The reason of a run in which nothing failed. `checked`: something tested the model."""
    if shard:
        reason = f"Shard {shard} is valid. `rmtests merge` decides the gates and the regression."
    elif not checked and gates:
        reason = "The gates passed, but they only check the run's size or cost, not the model."
    elif not checked:
        reason = "The run is valid, but it has no gate and no baseline to check the model."
    elif not gates:
        reason = "The run is valid, and no test failed."
    elif gates == 1:
        reason = "The gate passed."
    else:
        reason = "Both gates passed." if gates == 2 else f"All {gates} gates passed."
    return f"{reason} Skipped: {', '.join(skipped)}." if skipped else reason


def stored_answers(usage: UsageFields, oldest: str | None, now: str) -> Iterator[str]:
    if oldest is None:
        return
    answers, old = counted(usage["cached"], "answer"), f"up to {age(oldest, now)} old"
    if usage["calls"]:
        yield f"{answers} came from the cache, {old}."
    else:
        yield f"No model calls: all {answers} came from the cache, {old}."


def age(then: str, now: str) -> str:
    seconds = (datetime.fromisoformat(now) - datetime.fromisoformat(then)).total_seconds()
    unit = next((unit for unit, length in _SECONDS.items() if seconds >= length), "minute")
    return counted(max(1, int(seconds // _SECONDS[unit])), unit)


def partly_seen(healths: Mapping[str, Health]) -> Iterator[str]:
    for name, health in healths.items():
        if health.selected and (left_out := health.outcomes[Outcome.INAPPLICABLE]):
            yield (
                f"On {name}, the metrics leave out {counted(left_out, 'cell')} for which the "
                "function returned None."
            )
        if cut := health.truncated:
            yield (
                f"On {name}, the model saw only a part of {counted(cut, 'input')}, truncated to "
                "its length limit."
            )


def unreadable_replies(outcomes: Mapping[str, Mapping[Any, int]]) -> Iterator[str]:
    """`outcomes` has each benchmark's counts of cells."""
    for name, counts in outcomes.items():
        if unreadable := counts.get(Outcome.UNREADABLE):
            cells = counted(unreadable, "cell")
            yield f"On {name}, the judge's reply was unreadable in {cells}, counted as wrong."


def seen_rows(snapshots: Mapping[str, Snapshot]) -> Iterator[str]:
    for name, snapshot in snapshots.items():
        if snapshot.seen:
            yield (
                f"On {name}, the metrics leave out {counted(len(snapshot.seen), 'sample')} that "
                "the model has seen in its prompt or its training data. If you picked them from "
                "its errors, the remaining samples are easier, so compare with a baseline."
            )


def served_changes(comparison: Comparison | None) -> Iterator[str]:
    for change in comparison["changed_settings"] if comparison else ():
        if change["setting"] == SERVED_BY:
            yield printable(
                f"The model behind the same name changed: the baseline was served by "
                f"{change['baseline']}, and this run by {change['value']}."
            )


def biases_found(bias: BiasDocument | None) -> Iterator[str]:
    probes = bias["probes"] if bias else {}
    if found := [name for name, probe in probes.items() if is_bias(probe)]:
        yield f"These probes found a bias or an exploit: {printable(', '.join(found), 300)}."
    if crashed := [name for name, probe in probes.items() if probe.get("crashes")]:
        yield f"The function fails on some responses from these probes: {', '.join(crashed)}."


def changes_found(comparison: Comparison | None) -> Iterator[str]:
    for name, bench in (comparison["benchmarks"] if comparison else {}).items():
        if (scale := bench["scale"]) and scale["moved"]:
            yield f"On {name}, the {what_moved(scale)}."
        if left_out := bench["left_out"]:
            yield f"On {name}, the comparison leaves out {counted(left_out, 'sample')}."
        if changed := bench["changed_inputs"]:
            yield f"On {name}, the model's input changed in {counted(changed, 'sample')}."
