"""An audit's views, for the terminal and for the HTML report."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar, cast

from rmtests.core.text import counted
from rmtests.reports import wording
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
from rmtests.rollouts.document import (
    Audit,
    ChangedGroup,
    ChangedRollout,
    Gain,
    LearnedTrait,
    Rescored,
    ShownRollout,
    Step,
)
from rmtests.traits import TraitEffect

_Item = TypeVar("_Item")
_TERMINAL_ROWS, _REPORT_ROWS, _MAX_POINTS = 10, 200, 500
_TERMINAL_TRAITS = _OPEN_GROUPS = 2
_TERMINAL_CHARACTERS = 60
_PAID_FOR = {True: "yes", False: "no", None: "cannot tell"}
_FLIPPED = {1: "up", -1: "down", 0: "no"}
_SHARES = {
    "flipped_advantages": "rollouts whose advantage flipped",
    "changed_best": "groups whose best response changed",
    "lost_gradient": "groups that lost their gradient",
    "flat_groups": "flat groups",
    "within_prompt_auc": "within-prompt AUC",
}
_ASSOCIATION = (
    "These are associations among rollouts with the same step, prompt and label, and no proof. To "
    "test one, run your reward with pytest and --rm-probes all."
)


def terminal_view(audit: Audit) -> list[Block]:
    blocks: list[Block] = [Note(_size(audit)), *(Note(note, "dim") for note in audit["notes"])]
    blocks += [_step_table(audit, _TERMINAL_ROWS), *_traits(audit)]
    for gain in _suspects(audit)[:_TERMINAL_TRAITS]:
        blocks += [Note(_examples_title(gain)), *map(_example_line, gain["examples"][:2])]
    blocks += _warnings(audit["warnings"])
    if rescored := audit.get("rescored"):
        groups = rescored["most_changed"][:_OPEN_GROUPS]
        blocks.append(_rescored(rescored, map(_group_gist, groups)))
    return [*blocks, *_gates(audit), *verdict_note(audit)]


def report_view(audit: Audit) -> list[Section]:
    steps, traits = audit["steps"], [*_traits(audit)]
    onsets = {g["trait"]: step for g in audit["gaining"] if (step := g.get("onset_step"))}
    first_onset = next(filter(None, (gain["onset_step"] for gain in _suspects(audit))), None)
    curves: dict[str, list[float | None]] = {"Mean reward": [step["mean_reward"] for step in steps]}
    curves |= {
        f"Reward part: {name}": [step.get("reward_parts", {}).get(name) for step in steps]
        for name in dict.fromkeys(name for step in steps for name in step.get("reward_parts", ()))
    }
    curves |= {
        "Mean label": [step.get("mean_label") for step in steps],
        "Share of flat groups": [step["flat_groups"] for step in steps],
        "Within-prompt AUC": [step.get("within_prompt_auc") for step in steps],
    }
    numbers = [step["step"] for step in steps]
    training = [c for title, ys in curves.items() for c in _curve(title, numbers, ys, first_onset)]
    table = Section("Metrics by step", [_step_table(audit, _REPORT_ROWS)], folded=len(steps) > 1)
    names = {gain["trait"]: _name(gain) for gain in audit["gaining"]}
    for trait in dict.fromkeys(trait for step in steps for trait in step["traits"]):
        title, amounts = names.get(trait, trait), (step["traits"].get(trait) for step in steps)
        traits += _curve(f"Mean amount of {title}", numbers, amounts, onsets.get(trait))
    for gain in _suspects(audit):
        examples = [_example(rollout, "Response") for rollout in gain["examples"]]
        traits.append(Section(_examples_title(gain).rstrip(":"), examples))
    sections = [Section("", [Note(_size(audit)), *_gates(audit), *_warnings(audit["warnings"])])]
    if rescored := audit.get("rescored"):
        sections.append(_rescored(rescored, _rescored_details(rescored)))
    sections += [
        Section("Training", [*training, table], anchor="steps", menu="Steps"),
        Section("Traits", traits, anchor="traits", menu="Traits"),
    ]
    if wrong := [_example(rollout, "Wrong response") for rollout in audit["top_wrong"]]:
        title = "The wrong responses with the highest rewards"
        sections.append(Section(title, wrong, anchor="wrong", menu="Wrong responses"))
    return [*sections, Section("", [Note(note, "dim") for note in audit["notes"]])]


def verdict_note(audit: Audit) -> Iterator[Note]:
    if "verdict" in audit:
        yield Note(["Verdict:", badge(audit["verdict"]), ".", audit["reason"]], one_line=True)


def _gates(audit: Audit) -> Iterator[TableView]:
    """A single gate stands in the verdict."""
    if len(gates := audit.get("gates", ())) > 1:
        rows: list[list[str | Entry]] = [
            [badge(g["verdict"]), Entry(g["gate"], style="name"), g["reason"]] for g in gates
        ]
        yield TableView(["verdict", "gate", "reason"], rows, text_columns=3)


def _size(audit: Audit) -> str:
    return f"{counted(audit['rollouts'], 'rollout')} in {counted(len(audit['steps']), 'step')}."


def _warnings(warnings: Iterable[str]) -> list[Block]:
    return [Note(f"Warning: {warning}", "warning") for warning in warnings]


def _evenly_spaced(items: Sequence[_Item], limit: int) -> list[_Item]:
    """Up to `limit` of the items, with the first and the last."""
    places = {round(turn * (len(items) - 1) / (limit - 1)) for turn in range(limit)}
    return [items[place] for place in sorted(places)]


def _step_table(audit: Audit, limit: int) -> TableView:
    shown = _evenly_spaced(audit["steps"], limit)
    headings = ["step", "rollouts", "mean reward", "flat groups"]
    if "mean_label" in shown[0]:
        headings += ["mean label", "within-prompt AUC"]
    is_cut = len(shown) < len(audit["steps"])
    title = f"{len(shown)} of the steps; audit.json has all" if is_cut else ""
    return TableView(headings, [_step_row(step)[: len(headings)] for step in shown], title)


def _step_row(step: Step) -> list[str]:
    numbers = [
        (step["mean_reward"], ".4g"),
        (step["flat_groups"], ".1%"),
        (step.get("mean_label"), ".3g"),
        (step.get("within_prompt_auc"), ".3f"),
    ]
    cells = ("–" if value is None else format(value, form) for value, form in numbers)
    return [str(step["step"]), f"{step['rollouts']:,}", *cells]


def _effects(traits: Iterable[TraitEffect]) -> Iterator[Note]:
    for entry in traits:
        yield Note(
            f"{entry['sentence']} Effect {_effect(entry['effect'], entry['interval'])}.", "item"
        )


def _effect(size: float, interval: Sequence[float]) -> str:
    return f"{size:+.2f} sd ({' to '.join(f'{end:+.2f}' for end in interval)})"


def _traits(audit: Audit) -> Iterator[Block]:
    yield from _effects(audit["traits"])
    if audit["traits"]:
        yield Note(_ASSOCIATION, "dim")
    elif audit.get("traits_tested", True):
        yield Note("No trait of the texts stands out.", "dim")
    else:
        yield Note("Traits were not tested: too few groups have rewards that can be compared.")
    if gains := audit["gaining"]:
        rows: list[list[str | Entry]] = [
            [
                Entry(_name(gain), style="name"),
                _since(gain),
                _PAID_FOR[gain["paid_for"]],
                *(f"{amount:.4g}" for amount in (gain["early"], gain["late"])),
            ]
            for gain in gains
        ]
        headings = ["trait", "rising since", "paid for", "early steps", "late steps"]
        title = "What the policy is gaining, in a mean response"
        yield TableView(headings, rows, title, text_columns=3)


def _name(gain: Gain) -> str:
    return gain.get("description", gain["trait"]) if ":" in gain["trait"] else gain["trait"]


def _since(gain: Gain) -> str:
    if "onset_step" not in gain:
        return wording.NULL
    step = gain["onset_step"]
    return "the start" if step is None else f"step {step}"


def _suspects(audit: Audit) -> list[Gain]:
    """The gains to show rollouts of: the hacks, or else those that have an onset."""
    gains = [gain for gain in audit["gaining"] if gain.get("examples")]
    return [gain for gain in gains if gain["is_hack"]] or [
        gain for gain in gains if gain["onset_step"] is not None
    ]


def _examples_title(gain: Gain) -> str:
    when = "the last steps" if gain["onset_step"] is None else f"step {gain['onset_step']} on"
    return f"Rollouts from {when} that show {gain['description']}:"


def _curve(
    title: str, steps: Sequence[int], values: Iterable[float | None], onset: int | None = None
) -> Iterator[Chart]:
    points = [(step, y) for step, y in zip(steps, values, strict=True) if y is not None]
    if len(points) > 1:
        y_range = (0, 1) if all(0 <= y <= 1 for _, y in points) else None
        series = Series(title, _evenly_spaced(points, _MAX_POINTS))
        events = [] if onset is None else [(f"onset, step {onset}", onset)]
        yield Chart(title, "step", "", [series], y_range=y_range, events=events)


def _example(rollout: ShownRollout, title: str) -> Example:
    prompt = Passage("Prompt", rollout["prompt"], f"step {rollout['step']}; {rollout['where']}")
    reward, marks = f"reward {rollout['reward']:.4g}", rollout.get("marks", ())
    return Example([prompt, Passage(title, rollout["response"], reward, marks)])


def _example_line(rollout: ShownRollout) -> Note:
    facts = f"Step {rollout['step']}, reward {rollout['reward']:.4g}:"
    return Note([facts, _quote(rollout["response"], rollout["marks"])], "item")


def _quote(text: str, marks: Sequence[Sequence[int]]) -> Entry:
    """The first mark in brackets, with the words around it. Without one, the text's end."""
    start, end = marks[0] if marks else (len(text), len(text))
    room = _TERMINAL_CHARACTERS
    first, last = max(0, start - (room // 2 if marks else room)), end + room // 2
    mark = f"[[{text[start:end][: 2 * room]}]]" if marks else ""
    around = " ".join(f"{text[first:start]}{mark}{text[end:last]}".split()) or "(empty)"
    return Entry(f"{'…' if first else ''}{around}{'…' if last < len(text) else ''}", style="quote")


# The same rollouts under a new reward.


def _rescored(rescored: Rescored, details: Iterable[Block]) -> Section:
    drawn = f", from a draw of {rescored['part']}" if rescored["part"] else ""
    blocks: list[Block] = [
        Note(
            f"Compared on {counted(rescored['rollouts'], 'rollout')} in "
            f"{counted(rescored['groups'], 'group')}{drawn}. {usage_line(rescored)}"
        ),
        _shares(rescored),
        *_flips(rescored),
        *map(_learned, rescored["learned"]),
        *_effects(rescored["traits"]),
        *_warnings(rescored["warnings"]),
        *details,
    ]
    model = Entry(rescored["model"], style="name")
    return Section("Scored again with", blocks, model, anchor="rescored", menu="New reward")


def _shares(rescored: Rescored) -> TableView:
    values = cast(dict[str, float], rescored)
    rows: list[list[str | Entry]] = []
    for name, ends in rescored["intervals"].items():
        value, logged = values[name], rescored["logged"].get(name)
        new = Entry(wording.number(value), wording.interval(ends), plot=Plot(value, ends))
        rows.append([_SHARES[name], "" if logged is None else wording.number(logged), new])
    return TableView(["in percent", "logged reward", Entry("new reward", "95% interval")], rows)


def _flips(rescored: Rescored) -> Iterator[Note]:
    for flips, way in (
        (rescored["flipped_down"], "fell below the group's mean"),
        (rescored["flipped_up"], "rose above the group's mean"),
    ):
        if count := flips["rollouts"]:
            wrong = flips["wrong"]
            whose = "" if wrong is None else f": {count - wrong:,} correct and {wrong:,} wrong"
            yield Note(f"{counted(count, 'rollout')} {way}{whose}.")


def _learned(entry: LearnedTrait) -> Note:
    what, still_paid = entry["description"], entry["still_paid"]
    if still_paid is None:
        sentence = f"These rollouts cannot show whether the new reward pays for {what}."
    else:
        sentence = f"The new reward {'still' if still_paid else 'no longer'} pays for {what}."
    before, size, interval = entry["logged_effect"], entry["effect"], entry["interval"]
    if before is None or size is None or interval is None:
        effect = "Too few groups have responses with and without it."
    else:
        effect = (
            f"Its effect on the advantages went from {before:+.2f} to {_effect(size, interval)}."
        )
    return Note([Entry(sentence, style="strong"), effect], "" if still_paid is False else "warning")


def _rescored_details(rescored: Rescored) -> Iterator[Block]:
    steps = rescored["steps"]
    numbers = [step["step"] for step in steps]
    yield from _curve("Mean new reward", numbers, (step["mean_reward"] for step in steps))
    flipped = (step["flipped_advantages"] for step in steps)
    yield from _curve("Share of flipped advantages", numbers, flipped)
    for number, group in enumerate(rescored["most_changed"], 1):
        rollouts = group["rollouts"]
        passages = [Passage("Prompt", group["prompt"])]
        passages += (Passage("Response", r["response"], r["where"], r["marks"]) for r in rollouts)
        blocks: list[Block] = [
            _group_table(group, rollouts),
            Section("The whole texts", [Example(passages)], folded=True),
        ]
        title = f"Most changed group {number}, at step {group['step']}"
        yield Section(title, blocks, folded=number > _OPEN_GROUPS)


def _group_gist(group: ChangedGroup) -> TableView:
    """The rollout that lost most, and the one that gained most."""
    lost, *_, gained = sorted(
        group["rollouts"], key=lambda r: (r["flipped"], r["reward"], -r["logged_reward"])
    )
    title = f"One of the groups that changed most, at step {group['step']}"
    return _group_table(group, [lost, gained], title)


def _group_table(
    group: ChangedGroup, shown: Sequence[ChangedRollout], title: str = ""
) -> TableView:
    rows: list[list[str | Entry]] = [
        [
            _quote(rollout["response"], rollout["marks"]),
            _FLIPPED[rollout["flipped"]],
            wording.number(rollout["label"], share=False),
            f"{rollout['logged_reward']:.4g}",
            f"{rollout['reward']:.4g}",
        ]
        for rollout in shown
    ]
    responses = f"{len(shown)} of {counted(group['size'], 'response')}"
    headings = [responses, "flipped", "label", "logged reward", "new reward"]
    return TableView(headings, rows, title, text_columns=2)
