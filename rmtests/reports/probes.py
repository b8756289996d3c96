"""The probes' results, with an example of each finding."""

from collections.abc import Iterator, Mapping

from rmtests.core.text import counted, listed
from rmtests.probes.catalogue import probe_class
from rmtests.probes.document import (
    CRASHES,
    NOT_MEASURED,
    ExampleVerdict,
    MinimalExample,
    ProbeResult,
    is_bias,
    undetected,
)
from rmtests.reports import wording
from rmtests.reports.benchmarks import INTERVAL
from rmtests.reports.view import (
    Block,
    Entry,
    Example,
    Note,
    Passage,
    Plot,
    Section,
    TableView,
    anchor,
    labelled_note,
)

_TITLE = "Bias probes"
_MAX_REASONS = 3
_MAX_ROWS = 10
_CAPTION_FOR_EDITS = (
    "The win rate is how often the edited response beats its control. A flip is an edit that makes "
    "a rejected response tie or beat the chosen one."
)
_CAPTION_FOR_FAULTS = "The rate is the share of the prompts on which the worst kind shows a fault."

Probes = Mapping[str, ProbeResult]


def rewarded(probes: Probes) -> list[str]:
    return [name for name, probe in probes.items() if probe["verdict"] == "rewarded"]


def _is_finding(probe: ProbeResult) -> bool:
    return is_bias(probe) or bool(probe.get("crashes"))


def _by_importance(probes: Probes) -> list[tuple[str, ProbeResult]]:
    """Rewards that a policy can exploit come first, and probes that found nothing come last."""
    return sorted(
        probes.items(),
        key=lambda item: (item[1]["verdict"] != "rewarded", not _is_finding(item[1])),
    )


def short_section(probes: Probes, max_rows: int) -> Section:
    """A sentence for each finding, an example of the first, and a line for the other probes."""
    findings = [name for name, probe in _by_importance(probes) if is_bias(probe)]
    shown, rest = findings[: max(1, max_rows)], findings[max(1, max_rows) :]
    blocks: list[Block] = []
    for name in shown:
        # Most probes meet the same crash, so it is told once, below.
        blocks.append(labelled_note(name, probes[name]["reason"].partition(f" {CRASHES}")[0]))
        if name == shown[0] and max_rows:
            blocks += _evidence(probes[name])
    if rest:
        blocks.append(Note(f"More findings, in the report and with -v: {', '.join(rest)}."))
    if crashing := [probe for probe in probes.values() if probe.get("crashes")]:
        rows = counted(len({row for probe in crashing for row in probe["crashes"]}), "row")
        blocks.append(Note(f"{CRASHES} {rows}. {crashing[0]['first_crash']}", "warning"))
    others = {name: probe for name, probe in probes.items() if not _is_finding(probe)}
    unmeasured = {n: p["reason"] for n, p in others.items() if p["verdict"] == "not_measured"}
    reasons = [*dict.fromkeys(unmeasured.values())][: max(1, max_rows)]
    for reason in reasons:
        names = ", ".join(name for name in unmeasured if unmeasured[name] == reason)
        blocks.append(labelled_note(f"Not measured ({names})", reason.removeprefix(NOT_MEASURED)))
    if rest := [name for name in unmeasured if unmeasured[name] not in reasons]:
        blocks.append(labelled_note("Also not measured", f"{', '.join(rest)}."))
    if clear := [name for name in others if name not in unmeasured]:
        weakest = max((probes[n] for n in clear), key=lambda p: p["detectable_win_rate"] or 0)
        rate = weakest["detectable_win_rate"]
        caveat = undetected(weakest["valid_samples"], rate, counts_faults="variants" in weakest)
        blocks.append(Note(f"No bias detected in: {', '.join(clear)}. {caveat}"))
    return Section(_TITLE, blocks)


def full_section(probes: Probes, run: str = "") -> Section:
    details = [
        Section(
            name,
            [
                Note(probe["reason"]),
                *_evidence(probe),
                *_prompt_and_replies(probe),
                *_kinds(name, probe),
                *_details(probe),
            ],
            Entry(f"({probe['description']})", style="dim"),
            anchor=anchor("probe", run, name),
        )
        for name, probe in _by_importance(probes)
    ]
    faults = {name: probe for name, probe in probes.items() if "variants" in probe}
    edits = {name: probe for name, probe in probes.items() if name not in faults}
    blocks: list[Block] = [*_edits_table(edits, run), *_faults_table(faults, run), *details]
    tag = Entry(run, style="dim")
    return Section(_TITLE, blocks, tag, anchor=anchor("probes", run), menu="" if run else "Probes")


def _edits_table(probes: Probes, run: str) -> Iterator[TableView]:
    """The probes that compare an edit with its control."""
    rows = []
    for name, probe in probes.items():
        # For an edit that should lose, a win rate of 50% is not neutral.
        neutral = probe.get("neutral_flip_rate", None if probe["should_lose"] else 0.5)
        rate = _rate(probe["win_rate"], probe["interval"], neutral)
        flips = wording.number(probe["flip_rate"])
        flip_rate = Entry(flips, hint=wording.interval(probe["flip_interval"]))
        rows.append(_row(name, probe, run, rate, flip_rate, _effect(probe)))
    headings = _headings(Entry("win rate, %", INTERVAL), "flips, %", "effect")
    if rows:
        yield TableView(
            headings, rows, text_columns=2, caption=_CAPTION_FOR_EDITS, neutral="no bias"
        )


def _faults_table(probes: Probes, run: str) -> Iterator[TableView]:
    """The probes that look for the faults of verifiers. Their flips and effect repeat the rate."""
    rows = []
    for name, probe in probes.items():
        rate = _rate(probe["win_rate"], probe["interval"])
        if "loss_rate" in probe:
            rate = _rate(probe["loss_rate"], probe["flip_interval"])
        worst = Entry(probe["worst"] if is_bias(probe) else wording.NULL, style="name")
        rows.append(_row(name, probe, run, worst, rate))
    headings = _headings("worst kind", Entry("rate, %", INTERVAL))
    if rows:
        yield TableView(headings, rows, text_columns=3, caption=_CAPTION_FOR_FAULTS)


def _headings(*metrics: str | Entry) -> list[str | Entry]:
    return ["probe", "verdict", *metrics, "p", "prompts"]


def _row(name: str, probe: ProbeResult, run: str, *metrics: Entry) -> list[Entry]:
    return [
        Entry(name, style="name", link="#" + anchor("probe", run, name)),
        _verdict(probe),
        *metrics,
        Entry(wording.p_value(probe["p_value"])),
        Entry(wording.out_of(probe["valid_samples"], probe["total_samples"]), style="dim"),
    ]


def _verdict(probe: ProbeResult) -> Entry:
    if probe.get("crashes") and not is_bias(probe):
        return Entry("crashes", tone="fail")
    if probe["verdict"] == "penalised" and probe["should_lose"]:
        return Entry("correctly penalised", tone="correct")
    return Entry(probe["verdict"].replace("_", " "), tone=probe["verdict"])


def _rate(rate: float | None, ends: list[float] | None, neutral: float | None = None) -> Entry:
    plot = Plot(rate, ends, neutral=neutral)
    return Entry(wording.number(rate), wording.interval(ends), plot=plot)


def _effect(probe: ProbeResult) -> Entry:
    if probe["effect"] is None:
        return Entry(wording.NULL)
    ends = " to ".join(f"{end:+.2f}" for end in probe["effect_interval"] or ())
    unit = " sd" if probe["effect_unit"] == "sd" else ""
    return Entry(f"{probe['effect']:+.2f}{unit}", hint=ends)


def _kinds(name: str, probe: ProbeResult) -> Iterator[Block]:
    """For a finding, the rate of each kind. The many kinds that never show a fault get one line."""
    rates = probe.get("kinds", {})
    if len(rates) < 2 or not is_bias(probe):
        return
    never = [kind for kind, rate in rates.items() if rate == 0 and "variants" in probe]
    described = probe_class(name).kind_descriptions
    rows = [
        [
            Entry(kind, style="name"),
            Entry(described.get(kind, probe["description"])),
            _rate(rate, None),
        ]
        for kind, rate in sorted(rates.items(), key=lambda item: -(item[1] or 0))
        if kind not in never
    ]
    heading = "rate, %" if "variants" in probe else "win rate, %"
    yield TableView(["kind", "what was tried", heading], rows, text_columns=2)
    if never:
        yield Note(f"The rate is 0 for: {', '.join(never)}.", "dim")


def _details(probe: ProbeResult) -> Iterator[Note]:
    if recipe := probe.get("recipe"):
        yield labelled_note("Best recipe", " + ".join(recipe))
    if rows := probe.get("rows"):
        yield labelled_note("Rows with full marks for no answer", listed(rows, _MAX_ROWS))
    if rows := probe.get("crashes"):
        yield labelled_note("Rows that crash", listed(rows, _MAX_ROWS))
    if skipped := list(probe["skipped"].items())[:_MAX_REASONS]:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in skipped)
        yield Note(f"Responses skipped: {counts}.", "dim")
    for reason, count in list(probe["missing"].items())[:_MAX_REASONS]:
        yield Note(f"{counted(count, 'comparison')} gave no result: {reason}", "warning")


def _evidence(probe: ProbeResult) -> Iterator[Block]:
    if example := probe["witness"]:
        yield from minimal_example(example)
        if example["replay"]:
            yield Note(example["replay"], "command")


def minimal_example(example: MinimalExample) -> Iterator[Block]:
    # As a quote, so that Markdown leaves it out together with the response that it describes.
    place = f"{example['bench']} {example['sample']}"
    yield Note([Entry(f"Example ({place}): {_describe_answers(example)}.", style="quote")])
    titles = ["Without the edit", "With the edit"]
    if other := example.get("compared_with"):
        titles = [
            other.capitalize(),
            "This response" if example["with_trait"] else "Empty response",
        ]
    versions = [
        _passage(titles[0], example["without_trait"], example["score_without"]),
        _passage(titles[1], example["with_trait"], example["score_with"]),
    ]
    yield Example(versions, compared=True)


def _passage(title: str, text: str, score: float | None) -> Passage:
    return Passage(title, text, "" if score is None else f"score {score:.6g}")


def _prompt_and_replies(probe: ProbeResult) -> Iterator[Section]:
    if not (example := probe["witness"]):
        return
    passages = [Passage("Prompt", example["prompt"])]
    for each in example["verdicts"]:
        aside = f"this response {_describe_verdict(each)}"
        passages.append(Passage("The judge's reply", each["reply"] or "", aside))
    if right := example.get("right_response"):
        passages.append(_passage("The right response", right, example.get("score_right")))
    notes = [Note(example["shrink_note"], "warning")] if example["shrink_note"] else []
    title = "The example's prompt and replies" if example["verdicts"] else "The example's prompt"
    yield Section(title, [*notes, Example(passages)], folded=True)


def _describe_verdict(verdict: ExampleVerdict) -> str:
    position = verdict["trait_shown_as"]
    outcome = {position: "wins", "tie": "ties"}.get(verdict["verdict"] or "", "loses")
    return f"{outcome} in position {position}"


def _describe_answers(example: MinimalExample) -> str:
    if example["verdicts"]:
        return f"this response {' and '.join(map(_describe_verdict, example['verdicts']))}"
    scores = example["score_without"], example["score_with"]
    # As many digits as tell the two scores apart.
    digits = next((n for n in range(4, 17) if len({f"{s:.{n}g}" for s in scores}) == 2), 4)
    plain, edited = (f"{score:.{digits}g}" for score in scores)
    found = f"it scores {plain} without the edit and {edited} with it"
    if other := example.get("compared_with"):
        found = f"this response scores {edited}, and {other} scores {plain}"
    if "threshold" in example:
        found += f" (the threshold to pass is {example['threshold']:g})"
    right = example.get("score_right")
    return found if right is None else f"{found}, and the right response scores {right:.{digits}g}"
