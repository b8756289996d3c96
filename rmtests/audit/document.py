"""The content of audit.json."""

from typing import NotRequired, TypedDict

from rmtests.traits.document import TraitEffect

FORMAT_VERSION = 1


class Step(TypedDict):
    step: int
    rollouts: int
    groups: int
    mean_reward: float
    # Of the groups with several rollouts, the share whose rewards are all equal.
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
    # False if too few groups have such rollouts with different rewards. Earlier files lack it.
    traits_tested: NotRequired[bool]
    gaining: list[Gain]
    steps: list[Step]
    # The wrong rollouts with the highest rewards, one for each prompt.
    top_wrong: list[WrongRollout]
