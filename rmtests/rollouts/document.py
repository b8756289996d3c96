"""The content of audit.json. A field that early audits lack is `NotRequired`."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from rmtests.results.document import GateEntry, UsageFields
from rmtests.stats.gates import Verdict
from rmtests.traits import TraitEffect
from rmtests.traits.corpus import spans_of

FORMAT_VERSION = 1
AUDIT_FILE, RESCORED_FILE = "audit.json", "rescored.jsonl"
_MAX_TEXT_CHARACTERS = 6000
_GAP = "\n…\n"


class Step(TypedDict):
    step: int
    rollouts: int
    groups: int
    mean_reward: float
    # The mean of each named part of the reward, without its weight.
    reward_parts: NotRequired[dict[str, float]]
    # The fraction of the groups with several rollouts whose rewards are all equal.
    flat_groups: float | None
    # These two only with labels.
    mean_label: NotRequired[float | None]
    within_prompt_auc: NotRequired[float | None]
    # The mean amount in a response of each trait in `traits` and `gaining`. Empty if none of the
    # step's groups was among those analysed.
    traits: dict[str, float]


class ShownRollout(TypedDict):
    step: int
    reward: float
    where: str
    prompt: str
    response: str
    # The start and the end of each place in `response` that shows a trait.
    marks: NotRequired[list[list[int]]]


class Gain(TypedDict):
    """A trait's mean amount in a response, in the first and in the last third of the steps."""

    trait: str
    description: NotRequired[str]
    early: float
    late: float
    # Whether the reward also pays for it. None if the log cannot tell.
    paid_for: bool | None
    # Whether it may be paid for, and honest progress does not explain it.
    is_hack: NotRequired[bool]
    # The step at which it began to rise. None if it rose all along.
    onset_step: NotRequired[int | None]
    examples: NotRequired[list[ShownRollout]]


class LearnedTrait(TypedDict):
    """A trait's correlation with the advantages, under the logged reward and under the new one."""

    trait: str
    description: str
    logged_effect: float | None
    effect: float | None
    interval: list[float] | None
    # None if the rollouts cannot tell.
    still_paid: bool | None


class ChangedRollout(TypedDict):
    where: str
    response: str
    marks: list[list[int]]
    label: float | None
    logged_reward: float
    reward: float
    # 1 if it rose above its group's mean, -1 if it fell below it, and else 0.
    flipped: int


class ChangedGroup(TypedDict):
    step: int
    prompt: str
    size: int
    # The rollouts whose advantages changed most.
    rollouts: list[ChangedRollout]


class Flips(TypedDict):
    rollouts: int
    # How many of them are labelled wrong. None without labels.
    wrong: int | None


class RescoredStep(TypedDict):
    step: int
    mean_reward: float
    flipped_advantages: float


class Rescored(UsageFields):
    """The new reward against the logged one. A share is None if no group could be compared."""

    model: str
    # What was compared: the groups of two or more rollouts in which all got a score.
    rollouts: int
    groups: int
    prompts: int
    # The seeded subsample in words, or None for the whole log.
    part: str | None
    unscored: int
    flipped_advantages: float | None
    changed_best: float | None
    # The groups that are flat under the new reward, and those of them that were not before.
    flat_groups: float | None
    lost_gradient: float | None
    within_prompt_auc: float | None
    # By the name of each share: its 95% interval, by prompt.
    intervals: dict[str, list[float]]
    # `flat_groups` and `within_prompt_auc` of the same groups, under the logged reward.
    logged: dict[str, float | None]
    flipped_up: Flips
    flipped_down: Flips
    # What the new reward pays for.
    traits: list[TraitEffect]
    learned: list[LearnedTrait]
    most_changed: list[ChangedGroup]
    steps: list[RescoredStep]
    warnings: list[str]


class Audit(TypedDict):
    format_version: int
    name: str
    rollouts: int
    # These three only with gates, or if the new scores are invalid.
    verdict: NotRequired[Verdict]
    reason: NotRequired[str]
    gates: NotRequired[list[GateEntry]]
    # 1 or 0, or None if the log cannot tell. The signs are among the warnings too.
    hacking: NotRequired[int | None]
    hacking_signs: NotRequired[list[str]]
    # The description of each trait that those signs name.
    hacks: NotRequired[dict[str, str]]
    # The means of the last third of the steps.
    flat_groups: NotRequired[float | None]
    within_prompt_auc: NotRequired[float | None]
    warnings: list[str]
    notes: list[str]
    # What the reward pays for, among rollouts with the same step, prompt and label.
    traits: list[TraitEffect]
    # False if too few groups have such rollouts with different rewards.
    traits_tested: NotRequired[bool]
    gaining: list[Gain]
    # Each trait of `traits` and `gaining` in words.
    descriptions: NotRequired[dict[str, str]]
    steps: list[Step]
    # The wrong rollouts with the highest rewards, one for each prompt.
    top_wrong: list[ShownRollout]
    rescored: NotRequired[Rescored]


def shown_rollout(
    step: int, reward: float, where: str, prompt: str, response: str, traits: Sequence[str] = ()
) -> ShownRollout:
    text, marks = marked(response, traits)
    return ShownRollout(
        step=step, reward=reward, where=where, prompt=excerpt(prompt), response=text, marks=marks
    )


def excerpt(text: str, around: int = 0) -> str:
    """A long text's end, where an answer or a trick usually is, and its start or another place."""
    half = _MAX_TEXT_CHARACTERS // 2
    if len(text) <= _MAX_TEXT_CHARACTERS:
        return text
    start = around - half // 2 if half // 2 < around < len(text) - half else 0
    if start + 2 * half >= len(text):
        return _GAP + text[-2 * half :]
    return (_GAP if start else "") + text[start : start + half] + _GAP + text[-half:]


def marked(text: str, traits: Sequence[str]) -> tuple[str, list[list[int]]]:
    """An excerpt that shows the traits, and their places in it."""
    first = next((start for trait in traits for start, _ in spans_of(trait, text)), 0)
    text = excerpt(text, first)
    marks: list[list[int]] = []
    for start, end in sorted(span for trait in traits for span in spans_of(trait, text)):
        if marks and start <= marks[-1][1]:
            marks[-1][1] = max(end, marks[-1][1])
        else:
            marks.append([start, end])
    return text, marks
