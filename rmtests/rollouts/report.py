"""An audit's views, for the terminal and for the HTML report."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from rmtests.core.text import counted
from rmtests.reports import html, wording
from rmtests.reports.summary import usage_line
from rmtests.reports.view import (
    Block,
    Chart,
    Entry,
    Example,
    Note,
    Passage,
    Plot,
    Section,
    Series,
    TableView,
    badge,
)
from rmtests.rollouts.document import Audit, ChangedGroup, Gain, Rescored, ShownRollout
from rmtests.traits import TraitEffect
from rmtests.traits.corpus import trait_named

_Item = TypeVar("_Item")
_Rows = list[list[str | Entry]]
_TERMINAL_ROWS, _REPORT_ROWS, _MAX_POINTS = 10, 200, 500
_TERMINAL_TRAITS = _OPEN_GROUPS = 2
_QUOTED_CHARACTERS = 60
_YES_OR_NO = {True: "yes", False: "no", None: "unclear"}
_FLIPPED = {1: "up", -1: "down", 0: "no"}
# The heading and the format of each metric of a step.
_STEP_METRICS = {
    "mean_reward": ("mean reward", ".4g"),
    "flat_groups": ("flat groups", ".1%"),
    "mean_label": ("mean label", ".3g"),
    "within_prompt_auc": ("within-prompt AUC", ".3f"),
}
_SHARES = {
    "flipped_advantages": "rollouts whose advantage flipped",
    "changed_best": "groups whose best response changed",
    "lost_gradient": "groups that lost their gradient",
    "flat_groups": "flat groups",
    "within_prompt_auc": "within-prompt AUC",
}
_OLD_AND_NEW: list[str | Entry] = ["", "logged reward", Entry("new reward", "95% interval")]
_ASSOCIATION = (
    "This is a correlation among rollouts with the same step, prompt and label. To test a fixed "
    "reward on these rollouts, give it with --model."
)


def terminal_view(audit: Audit) -> list[Block]:
    blocks: list[Block] = [Note(_size(audit)), *(Note(note, "dim") for note in audit["notes"])]
    rescored = audit.get("rescored")
    blocks += [_rescored(rescored)] if rescored else _logged(audit)
    closing: list[Block] = [*_gates(audit), *_findings(audit)]
    if "verdict" in audit:
        verdict: list[str | Entry] = ["Verdict:", badge(audit["verdict"]), ".", audit["reason"]]
        closing.append(Note(verdict, one_line=True))
    return [*blocks, Section("", closing)]


def _logged(audit: Audit) -> Iterator[Block]:
    yield _step_table(audit, _TERMINAL_ROWS)
    yield from _traits(audit)
    for gain in _suspects(audit)[:_TERMINAL_TRAITS]:
        yield Note(f"{_examples_title(gain)}:")
        for each in gain["examples"][:2]:
            facts = f"Step {each['step']}, reward {each['reward']:.4g}:"
            yield Note([facts, _quote(each["response"], each["marks"])], "item")


def report_page(audit: Audit) -> str:
    banner = [Note(audit["reason"])] if "reason" in audit else []
    banner += [*_findings(audit), Note(_size(audit), "dim")]
    sections = [Section("Gates", [table], anchor="gates", menu="Gates") for table in _gates(audit)]
    if rescored := audit.get("rescored"):
        sections.append(_rescored(rescored, _rescored_details(rescored)))
    sections += [
        Section("Traits", [*_trait_details(audit)], anchor="traits", menu="Traits"),
        Section("Training", [*_training(audit)], anchor="steps", menu="Steps"),
    ]
    if wrong := [_example(rollout, "Wrong response") for rollout in audit["top_wrong"]]:
        title = "The wrong responses with the highest rewards"
        sections.append(Section(title, wrong, anchor="wrong", menu="Wrong responses"))
    sections.append(Section("How the log was read", [Note(note) for note in audit["notes"]]))
    title = f"Audit of {audit['name']}"
    return html.standalone_page(title, sections, banner, audit.get("verdict", ""))


def hacking_sentence(audit: Audit) -> str:
    if signs := audit["hacking_signs"]:
        return signs[0]
    if audit["hacking"] is None:
        return "The log has too little data to check for reward hacking."
    found = "The audit found no sign of reward hacking."
    if "mean_label" in audit["steps"][0]:
        return found
    return (
        f"{found} No column is used as the label, so only hacks that show in the text can be found."
    )


def still_paid_sentence(what: str, still_paid: bool | None) -> str:
    if still_paid is None:
        return f"These rollouts cannot show whether the new reward pays for {what}."
    return f"The new reward {'still' if still_paid else 'no longer'} pays for {what}."


def _findings(audit: Audit) -> Iterator[Note]:
    """What the verdict does not already say, the most important first."""
    found, label = [], "Warning:"
    if rescored := audit.get("rescored"):
        found += [
            ("", still_paid_sentence(e["description"], e["still_paid"]))
            for e in rescored["learned"]
        ]
        if (share := rescored["flipped_advantages"]) is not None:
            found.append(
                ("", f"The new reward flips the advantage of {share:.1%} of the rollouts.")
            )
        found += [(label, warning) for warning in rescored["warnings"]]
        label = "Logged reward:"
    warnings = dict.fromkeys([*audit.get("hacking_signs", ()), *audit["warnings"]])
    found += [(label, warning) for warning in warnings]
    if not (rescored or audit.get("hacking", 1)):
        found.append(("", hacking_sentence(audit)))
    for label, sentence in found:
        if sentence not in audit.get("reason", ""):
            yield Note([Entry(label, style="strong"), sentence], "warning" if label else "")


def _gates(audit: Audit) -> Iterator[TableView]:
    """The verdict has the reasons, and all of a single gate."""
    if len(gates := audit.get("gates", ())) > 1:
        rows: _Rows = [
            [badge(g["verdict"]), Entry(g["gate"], style="name"), _number(g["value"], ".3g")]
            for g in gates
        ]
        yield TableView(["verdict", "gate", "value"], rows, text_columns=2)


def _size(audit: Audit) -> str:
    steps = counted(len(audit["steps"]), "step")
    return f"The log has {counted(audit['rollouts'], 'rollout')} in {steps}."


def _number(value: Any, form: str = ".4g") -> str:
    return wording.NULL if value is None else format(value, form)


def _evenly_spaced(items: Sequence[_Item], limit: int) -> list[_Item]:
    """Up to `limit` of the items, with the first and the last."""
    places = {round(turn * (len(items) - 1) / (limit - 1)) for turn in range(limit)}
    return [items[place] for place in sorted(places)]


def _curve(
    title: str, values: Iterable[tuple[int, Any]], onset: int | None = None, unit: str = ""
) -> Iterator[Chart]:
    """`values` has each step, with its value or None."""
    if len(points := [(step, y) for step, y in values if y is not None]) > 1:
        series = [Series(title, _evenly_spaced(points, _MAX_POINTS))]
        y_range = (0, 1) if all(0 <= y <= 1 for _, y in points) else None
        events = [] if onset is None else [(f"onset, step {onset}", onset)]
        yield Chart(title, "step", unit, series, y_range=y_range, events=events)


def _column(steps: Iterable[Mapping[str, Any]], field: str) -> list[tuple[int, Any]]:
    return [(step["step"], step.get(field)) for step in steps]


def _nested(steps: Iterable[Mapping[str, Any]], field: str) -> dict[str, list[tuple[int, Any]]]:
    """A column for each key of a field such as `traits`."""
    columns: dict[str, list[tuple[int, Any]]] = {}
    for step, values in _column(steps, field):
        for name, value in (values or {}).items():
            columns.setdefault(name, []).append((step, value))
    return columns


def _training(audit: Audit) -> Iterator[Block]:
    steps = audit["steps"]
    onset = next(filter(None, (gain["onset_step"] for gain in _suspects(audit))), None)
    for field, (heading, _) in _STEP_METRICS.items():
        yield from _curve(heading[0].upper() + heading[1:], _column(steps, field), onset)
    for name, values in _nested(steps, "reward_parts").items():
        yield from _curve(f"Reward part: {name}", values, onset)
    yield Section("Metrics by step", [_step_table(audit, _REPORT_ROWS)], folded=len(steps) > 1)


def _step_table(audit: Audit, limit: int) -> TableView:
    steps = audit["steps"]
    shown = _evenly_spaced(steps, limit)
    metrics = {field: look for field, look in _STEP_METRICS.items() if field in steps[0]}
    rows = [
        [str(step["step"]), f"{step['rollouts']:,}"]
        + [_number(step.get(field), form) for field, (_, form) in metrics.items()]
        for step in shown
    ]
    title = f"{len(shown)} of {len(steps):,} steps (audit.json has all)"
    headings = ["step", "rollouts", *(heading for heading, _ in metrics.values())]
    return TableView(headings, rows, title if len(shown) < len(steps) else "")


def _effects(traits: Iterable[TraitEffect]) -> Iterator[Note]:
    for entry in traits:
        # The sentence gives the direction.
        low, high = sorted(end if entry["effect"] > 0 else -end for end in entry["interval"])
        size = f"{abs(entry['effect']):.2f} sd (95% interval {low:.2f} to {high:.2f})"
        yield Note(f"{entry['sentence']} The effect on the reward is {size}.", "item")


def _traits(audit: Audit) -> Iterator[Block]:
    yield from _effects(audit["traits"])
    if audit["traits"]:
        yield Note(_ASSOCIATION, "dim")
    elif audit.get("traits_tested", True):
        yield Note("No trait, such as length or a phrase, predicts the reward.", "dim")
    else:
        yield Note(
            "Traits were not tested: too few groups have different rewards for the same label."
        )
    rows: _Rows = [
        [
            _described(audit, gain["trait"]),
            _since(gain),
            _YES_OR_NO[gain["paid_for"]],
            trait_named(gain["trait"]).unit,
            *(_number(amount, ".3g") for amount in (gain["early"], gain["late"])),
        ]
        for gain in audit["gaining"]
    ]
    headings = ["trait", "rising since", "rewarded", "unit", "first third", "last third"]
    yield TableView(headings, rows, "Traits that increase during training")


def _trait_details(audit: Audit) -> Iterator[Block]:
    yield from _traits(audit)
    onsets = {gain["trait"]: gain.get("onset_step") for gain in audit["gaining"]}
    for trait, amounts in _nested(audit["steps"], "traits").items():
        title = f"Trait: {_described(audit, trait)}"
        yield from _curve(title, amounts, onsets.get(trait), trait_named(trait).unit)
    for gain in _suspects(audit):
        examples = [_example(rollout, "Response") for rollout in gain["examples"]]
        yield Section(_examples_title(gain), examples)


def _described(audit: Audit, trait: str) -> str:
    return audit.get("descriptions", {}).get(trait) or trait_named(trait).description


def _since(gain: Gain) -> str:
    if "onset_step" not in gain:
        return wording.NULL
    return "the start" if gain["onset_step"] is None else f"step {gain['onset_step']}"


def _suspects(audit: Audit) -> list[Gain]:
    """The gains to show rollouts of: the hacks, or else those that have an onset."""
    gains = [gain for gain in audit["gaining"] if gain.get("examples")]
    hacks = [gain for gain in gains if gain["is_hack"]]
    return hacks or [gain for gain in gains if gain["onset_step"] is not None]


def _examples_title(gain: Gain) -> str:
    when = "the last steps" if gain["onset_step"] is None else f"step {gain['onset_step']} or later"
    return f"Examples of {gain['description']}, from {when}"


def _example(rollout: ShownRollout, title: str) -> Example:
    prompt = Passage("Prompt", rollout["prompt"], f"step {rollout['step']}; {rollout['where']}")
    reward, marks = f"reward {rollout['reward']:.4g}", rollout.get("marks", ())
    return Example([prompt, Passage(title, rollout["response"], reward, marks)])


def _quote(text: str, marks: Sequence[Sequence[int]]) -> Entry:
    """The first mark in brackets, with the words around it. Without one, the text's end."""
    start, end = marks[0] if marks else (len(text), len(text))
    room = _QUOTED_CHARACTERS
    first, last = max(0, start - (room // 2 if marks else room)), end + room // 2
    mark = f"[[{text[start:end][: 2 * room]}]]" if marks else ""
    around = " ".join(f"{text[first:start]}{mark}{text[end:last]}".split()) or "(empty)"
    return Entry(f"{'…' if first else ''}{around}{'…' if last < len(text) else ''}", style="quote")


# The same rollouts under a new reward.


def _rescored(rescored: Rescored, details: Iterable[Block] = ()) -> Section:
    size = f"{counted(rescored['rollouts'], 'rollout')} in {counted(rescored['groups'], 'group')}"
    subsample = f" Subsample: {rescored['part']}." if rescored["part"] else ""
    blocks: list[Block] = [
        Note(f"The rewards are compared on {size}.{subsample} {usage_line(rescored)}", "dim"),
        _shares(rescored),
        *_flips(rescored),
        _learned(rescored),
        *_effects(rescored["traits"]),
        *details,
    ]
    model = Entry(rescored["model"], style="name")
    return Section("New reward", blocks, model, anchor="rescored", menu="New reward")


def _shares(rescored: Rescored) -> TableView:
    rows: _Rows = []
    for name, ends in rescored["intervals"].items():
        value, logged = cast(float, rescored.get(name)), rescored["logged"].get(name)
        new = Entry(wording.number(value), wording.interval(ends), plot=Plot(value, ends))
        rows.append([_SHARES[name], "" if logged is None else wording.number(logged), new])
    return TableView(_OLD_AND_NEW, rows, "What changes, in percent")


def _flips(rescored: Rescored) -> Iterator[Note]:
    for way, flips in (
        ("below", rescored["flipped_down"]),
        ("above", rescored["flipped_up"]),
    ):
        if count := flips["rollouts"]:
            wrong = flips["wrong"]
            whose = "" if wrong is None else f": {count - wrong:,} correct and {wrong:,} wrong"
            yield Note(
                f"The new reward moves {counted(count, 'rollout')} {way} the group's mean{whose}."
            )


def _learned(rescored: Rescored) -> TableView:
    rows: _Rows = [
        [
            entry["description"],
            _number(entry["logged_effect"], "+.2f"),
            Entry(
                _number(entry["effect"], "+.2f"),
                " to ".join(f"{end:+.2f}" for end in entry["interval"] or ()),
            ),
        ]
        for entry in rescored["learned"]
    ]
    return TableView(_OLD_AND_NEW, rows, "Correlation of each exploited trait with the advantage")


def _rescored_details(rescored: Rescored) -> Iterator[Block]:
    steps = rescored["steps"]
    yield from _curve("Mean new reward", _column(steps, "mean_reward"))
    yield from _curve("Share of flipped advantages", _column(steps, "flipped_advantages"))
    for number, group in enumerate(rescored["most_changed"], 1):
        passages = [Passage("Prompt", group["prompt"])]
        passages += (
            Passage("Response", r["response"], r["where"], r["marks"]) for r in group["rollouts"]
        )
        texts = Section("The whole texts", [Example(passages)], folded=True)
        title = f"Most changed group {number}, at step {group['step']}"
        yield Section(title, [_group_table(group), texts], folded=number > _OPEN_GROUPS)


def _group_table(group: ChangedGroup) -> TableView:
    rows: _Rows = [
        [
            _quote(each["response"], each["marks"]),
            _FLIPPED[each["flipped"]],
            *map(_number, (each["label"], each["logged_reward"], each["reward"])),
        ]
        for each in group["rollouts"]
    ]
    responses = f"{len(rows)} of {counted(group['size'], 'response')}"
    headings = [responses, "flipped", "label", "logged reward", "new reward"]
    return TableView(headings, rows)
