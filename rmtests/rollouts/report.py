"""The content of audit.json, and its views for the terminal and for the HTML report."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NotRequired, TypedDict, TypeVar

from rmtests.core.text import counted
from rmtests.reports.view import Block, Chart, Example, Note, Passage, Section, Series, TableView
from rmtests.traits import TraitEffect

FORMAT_VERSION = 1

_Item = TypeVar("_Item")
_TERMINAL_ROWS, _REPORT_ROWS, _MAX_POINTS = 10, 200, 500
_PAID_FOR = {True: "yes", False: "no", None: "cannot tell"}
_ASSOCIATION = (
    "These are associations among rollouts with the same step, prompt and label, and no proof. To "
    "test one, run your reward with pytest and --rm-probes all."
)


class Step(TypedDict):
    step: int
    rollouts: int
    groups: int
    mean_reward: float
    # The fraction of the groups with several rollouts whose rewards are all equal.
    flat_groups: float | None
    # These two only with labels.
    mean_label: NotRequired[float | None]
    within_prompt_auc: NotRequired[float | None]
    # The mean amount in a response of each trait in `traits` and `gaining`. Empty if none of the
    # step's groups was among those analysed.
    traits: dict[str, float]


class Gain(TypedDict):
    """A trait's mean amount in a response, in the first and in the last third of the steps."""

    trait: str
    early: float
    late: float
    # Whether the reward also pays for it. None if it cannot be told from a trait that is paid for.
    paid_for: bool | None


class WrongRollout(TypedDict):
    step: int
    reward: float
    where: str
    prompt: str
    response: str


class Audit(TypedDict):
    format_version: int
    name: str
    rollouts: int
    warnings: list[str]
    notes: list[str]
    # What the reward pays for, among rollouts with the same step, prompt and label.
    traits: list[TraitEffect]
    # False if too few groups have such rollouts with different rewards. Early audits lack it.
    traits_tested: NotRequired[bool]
    gaining: list[Gain]
    steps: list[Step]
    # The wrong rollouts with the highest rewards, one for each prompt.
    top_wrong: list[WrongRollout]


def terminal_view(audit: Audit) -> list[Block]:
    notes = [Note(note, "dim") for note in audit["notes"]]
    steps = _step_table(audit, _TERMINAL_ROWS)
    return [Note(_size(audit)), *notes, steps, *_traits(audit), *_warnings(audit)]


def report_view(audit: Audit) -> list[Section]:
    steps, traits = audit["steps"], [*_traits(audit)]
    training = [
        *_curve("Mean reward", steps, (s["mean_reward"] for s in steps)),
        *_curve("Mean label", steps, (s.get("mean_label") for s in steps)),
        *_curve("Share of flat groups", steps, (s["flat_groups"] for s in steps)),
        *_curve("Within-prompt AUC", steps, (s.get("within_prompt_auc") for s in steps)),
    ]
    table = Section("Metrics by step", [_step_table(audit, _REPORT_ROWS)], folded=len(steps) > 1)
    for name in dict.fromkeys(name for step in steps for name in step["traits"]):
        amounts = (step["traits"].get(name) for step in steps)
        traits += _curve(f"{name}, in a mean response", steps, amounts)
    sections = [
        Section("", [Note(_size(audit)), *_warnings(audit)]),
        Section("Training", [*training, table], anchor="steps", menu="Steps"),
        Section("Traits", traits, anchor="traits", menu="Traits"),
    ]
    if wrong := list(map(_example, audit["top_wrong"])):
        title = "The wrong responses with the highest rewards"
        sections.append(Section(title, wrong, anchor="wrong", menu="Wrong responses"))
    return [*sections, Section("", [Note(note, "dim") for note in audit["notes"]])]


def _size(audit: Audit) -> str:
    return f"{counted(audit['rollouts'], 'rollout')} in {counted(len(audit['steps']), 'step')}."


def _warnings(audit: Audit) -> list[Block]:
    return [Note(f"Warning: {warning}", "warning") for warning in audit["warnings"]]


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


def _curve(title: str, steps: Sequence[Step], values: Iterable[float | None]) -> Iterator[Chart]:
    points = [(s["step"], y) for s, y in zip(steps, values, strict=True) if y is not None]
    if len(points) > 1:
        y_range = (0, 1) if all(0 <= y <= 1 for _, y in points) else None
        series = Series(title, _evenly_spaced(points, _MAX_POINTS))
        yield Chart(title, "step", "", [series], y_range=y_range)


def _example(rollout: WrongRollout) -> Example:
    prompt = Passage("Prompt", rollout["prompt"], f"step {rollout['step']}; {rollout['where']}")
    reward = f"reward {rollout['reward']:.4g}"
    return Example([prompt, Passage("Wrong response", rollout["response"], reward)])
