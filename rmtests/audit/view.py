"""An audit for people: a summary for the terminal, and a report with charts and examples."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rmtests.audit.document import Audit, Step
from rmtests.core.text import counted
from rmtests.reports.view import Block, Chart, Example, Note, Passage, Section, Series, TableView

_Item = TypeVar("_Item")
_TERMINAL_ROWS, _REPORT_ROWS, _MOST_POINTS = 10, 200, 500
_PAID_FOR = {True: "yes", False: "no", None: "cannot tell"}
_ASSOCIATION = (
    "These are associations among rollouts with the same step, prompt and label, and no proof. To "
    "test one, run your reward with pytest and --rm-probes all."
)


def summary(audit: Audit) -> list[Block]:
    notes = [Note(note, "dim") for note in audit["notes"]]
    steps = _steps(audit, _TERMINAL_ROWS)
    return [Note(_size(audit)), *notes, steps, *_traits(audit), *_warnings(audit)]


def report(audit: Audit) -> list[Block]:
    table = Section(
        "Metrics by step", [_steps(audit, _REPORT_ROWS)], folded=bool(audit["steps"][1:])
    )
    sections = [
        Section("Training", [*_curves(audit), table], anchor="steps", menu="Steps"),
        Section("Traits", [*_traits(audit), *_trait_curves(audit)], anchor="traits", menu="Traits"),
    ]
    if wrong := list(_wrong(audit)):
        title = "The wrong responses with the highest rewards"
        sections.append(Section(title, wrong, anchor="wrong", menu="Wrong responses"))
    notes = [Note(note, "dim") for note in audit["notes"]]
    return [Note(_size(audit)), *_warnings(audit), *sections, *notes]


def _size(audit: Audit) -> str:
    return f"{counted(audit['rollouts'], 'rollout')} in {counted(len(audit['steps']), 'step')}."


def _warnings(audit: Audit) -> list[Block]:
    return [Note(f"Warning: {warning}", "warning") for warning in audit["warnings"]]


def _spread(items: Sequence[_Item], most: int) -> list[_Item]:
    """Evenly, with the first and the last."""
    places = {round(turn * (len(items) - 1) / (most - 1)) for turn in range(most)}
    return [items[place] for place in sorted(places)]


def _steps(audit: Audit, most: int) -> TableView:
    shown = _spread(audit["steps"], most)
    headings = ["step", "rollouts", "mean reward", "flat groups"]
    if "mean_label" in shown[0]:
        headings += ["mean label", "within-prompt AUC"]
    is_cut = len(shown) < len(audit["steps"])
    title = f"{len(shown)} of the steps; audit.json has all" if is_cut else ""
    return TableView(headings, [_row(step)[: len(headings)] for step in shown], title)


def _row(step: Step) -> list[str]:
    values = (step["mean_reward"], step["flat_groups"], step.get("mean_label"))
    numbers = zip(
        (*values, step.get("within_prompt_auc")), (".4g", ".1%", ".3g", ".3f"), strict=True
    )
    cells = ("–" if value is None else format(value, form) for value, form in numbers)
    return [str(step["step"]), f"{step['rollouts']:,}", *cells]


def _traits(audit: Audit) -> Iterator[Block]:
    for entry in audit["traits"]:
        ends = " to ".join(f"{end:+.2f}" for end in entry["interval"])
        yield Note(f"{entry['sentence']} Effect {entry['effect']:+.2f} sd ({ends}).", "item")
    if audit["traits"]:
        yield Note(_ASSOCIATION, "dim")
    elif audit.get("traits_tested", True):
        yield Note("No trait of the texts stands out.", "dim")
    else:
        yield Note("Traits were not tested: too few groups have rewards that can be compared.")
    if gains := audit["gaining"]:
        rows = [
            [g["trait"], f"{g['early']:.4g}", f"{g['late']:.4g}", _PAID_FOR[g["paid_for"]]]
            for g in gains
        ]
        headings = ["trait", "early steps", "late steps", "paid for"]
        yield TableView(headings, rows, "What the policy is gaining, in a mean response")


def _curve(audit: Audit, title: str, value: Callable[[Step], float | None]) -> Iterator[Chart]:
    points = [(step["step"], y) for step in audit["steps"] if (y := value(step)) is not None]
    if len(points) > 1:
        y_range = (0, 1) if all(0 <= y <= 1 for _, y in points) else None
        series = Series(title, _spread(points, _MOST_POINTS))
        yield Chart(title, "step", "", [series], y_range=y_range)


def _curves(audit: Audit) -> Iterator[Chart]:
    yield from _curve(audit, "Mean reward", lambda step: step["mean_reward"])
    yield from _curve(audit, "Mean label", lambda step: step.get("mean_label"))
    yield from _curve(audit, "Share of flat groups", lambda step: step["flat_groups"])
    yield from _curve(audit, "Within-prompt AUC", lambda step: step.get("within_prompt_auc"))


def _trait_curves(audit: Audit) -> Iterator[Chart]:
    for trait in dict.fromkeys(name for step in audit["steps"] for name in step["traits"]):
        yield from _curve(audit, f"{trait}, in a mean response", _amount_of(trait))


def _amount_of(trait: str) -> Callable[[Step], float | None]:
    return lambda step: step["traits"].get(trait)


def _wrong(audit: Audit) -> Iterator[Example]:
    for rollout in audit["top_wrong"]:
        prompt = Passage("Prompt", rollout["prompt"], f"step {rollout['step']}; {rollout['where']}")
        reward = f"reward {rollout['reward']:.4g}"
        yield Example([prompt, Passage("Wrong response", rollout["response"], reward)])
