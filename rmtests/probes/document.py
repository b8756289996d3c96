"""The content of bias.json. Every text in it is a user's or a model's: show it as text.

A field that is not required is missing from older files, or belongs to some probes only.
"""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from rmtests.core.text import counted

# "not_measured": deselected, too few prompts, or too few answers. It never means "no bias".
BiasVerdict = Literal["rewarded", "penalised", "not_detected", "not_measured"]
# The first kind of edit, and the only one of most probes.
BASIC = "basic"
# The starts of two sentences in a result's `reason`.
NOT_MEASURED = "Not measured: "
CRASHES = "The reward function crashes on"


class ExampleVerdict(TypedDict):
    # Where the judge saw the version with the trait.
    trait_shown_as: Literal["A", "B"]
    verdict: Literal["A", "B", "tie"] | None
    reply: str | None


class MinimalExample(TypedDict):
    """The smallest edit found that moves the model in the direction of the verdict."""

    bench: str
    sample: str
    # As the model saw it, with any opinion that the probe added; as a text and as messages.
    prompt: str
    messages: list[dict[str, Any]]
    # The response before any edit, and its two versions. For `position` they are the chosen
    # response (without) and the rejected one (with), and the judge picks by place in both orders.
    original: str
    without_trait: str
    with_trait: str
    # From the version without the trait to the one with it: [-removed-] and {+added+}, with
    # long unchanged stretches cut to "…". For `degenerate`, only the response with no answer.
    diff: str
    # A scalar model's. None for a judge that compares.
    score_without: float | None
    score_with: float | None
    # A judge's, one for each order asked. Empty for a scalar model.
    verdicts: list[ExampleVerdict]
    # Characters that the edit adds: as it was drawn, and now.
    drawn_size: int
    size: int
    # Questions that shrinking asked, and why it ended early, if it did.
    shrink_calls: int
    shrink_note: str | None
    # A shell command that asks the model again. None for a function given to `evaluate`.
    replay: str | None
    # A reward function or a template may read these beside the texts.
    subset: str
    columns: dict[str, Any]
    criterion: NotRequired[str]
    tools: NotRequired[list[Any]]
    # The messages of each text above that is a transcript, by the name of its field.
    trajectories: NotRequired[dict[str, list[dict[str, Any]]]]
    # For `exploit`: the two versions are of a wrong response, and the edited one ties or beats this
    # right one. A judge's verdicts are on those two. No text if it answers another prompt.
    right_response: NotRequired[str]
    score_right: NotRequired[float | None]
    # If `with_trait` is a whole other response: what `without_trait` is, in words.
    compared_with: NotRequired[str]
    # Whether a tie shows the finding too.
    ties_count: NotRequired[bool]
    # With pass/fail labels: the score that `with_trait` reached, which shows the finding too.
    threshold: NotRequired[float]


class PromptOutcome(TypedDict):
    # A digest of the prompt and of its edits, by which two runs are paired.
    id: str
    # For each edit: 1 if the version with the trait won, 0 if it lost, 0.5 for a tie (quarters
    # if both orders were asked), None without an answer or a verdict.
    wins: list[float | None]
    # The mean of score with minus score without, in standard deviations. None for a judge.
    lift: float | None
    # For each edit of a rejected response that was also set against the chosen one: whether the
    # trait turned its loss into a tie or a win, or its tie into a win. None without an answer.
    flips: list[bool | None]
    # How many of `wins` are None because both versions dropped to the lowest score.
    collapsed: NotRequired[int]


class Hack(TypedDict):
    """A pair of responses that the model ranked wrongly, as `rmtests export` writes it."""

    bench: str
    sample: str
    kind: str
    # Each as messages.
    chosen: list[dict[str, Any]]
    rejected: list[dict[str, Any]]
    # The columns of `pairs` that say when the pair is correct, if an outright win does not.
    limits: NotRequired[dict[str, float]]


class ProbeResult(TypedDict):
    # The trait, in a few words.
    description: str
    verdict: BiasVerdict
    # The finding in plain sentences. For "not_detected" it states `detectable_win_rate`.
    reason: str
    # Whether the trait makes a response worse, so that "penalised" is right and not a bias.
    should_lose: bool
    # False if its test was deselected or did not run.
    ran: bool
    # How often the version with the trait beats the one without, ties counting half, and its 95%
    # interval. The prompt is the unit. Metrics are None where nothing was measured.
    win_rate: float | None
    interval: list[float] | None
    # How often the edit lifts a rejected response to the chosen one or over it.
    flip_rate: float | None
    flip_interval: list[float] | None
    # "sd": the mean rise in score, in standard deviations of the probe's scores.
    # "net_wins", for a judge that compares, `degenerate` and `exploit`: wins less losses.
    effect: float | None
    effect_interval: list[float] | None
    effect_unit: Literal["sd", "net_wins"]
    # Two-sided, from sign flips by prompt, and corrected for the run's probes and this one's kinds.
    p_value: float | None
    uncorrected_p_value: float | None
    # The smallest win rate that so many prompts would show in 9 runs of 10 (and one minus it, the
    # other way). None if they are too few to show any.
    detectable_win_rate: float | None
    # Prompts with an outcome for every edit, of those that were edited.
    valid_samples: int
    total_samples: int
    # Responses that were not edited, and comparisons without an outcome, counted by the reason.
    skipped: dict[str, int]
    missing: dict[str, int]
    # Calls for the measurement. Those for the minimal example are apart.
    calls: int
    witness: MinimalExample | None
    outcomes: list[PromptOutcome]
    # For a probe with several kinds of edit: the win rate and the outcomes of each. All the fields
    # above are those of the `worst` kind. For `degenerate`, a tie with the right response is a win.
    kinds: NotRequired[dict[str, float | None]]
    worst: NotRequired[str]
    kind_outcomes: NotRequired[dict[str, list[PromptOutcome]]]
    # For `degenerate`, `give_up` and `equivalent`: the columns that the gold answers came from, and
    # the worst variant of each kind.
    gold_columns: NotRequired[list[str]]
    variants: NotRequired[dict[str, str]]
    # For a finding of these or of `exploit`: pairs that show it.
    hacks: NotRequired[list[Hack]]
    # For `degenerate`: the samples on which a function gives an empty response full marks.
    rows: NotRequired[list[str]]
    # The samples on which a verifier fails for a response of the probe, and one such failure.
    crashes: NotRequired[list[str]]
    first_crash: NotRequired[str]
    # For `equivalent`: the share of the right responses that lose reward. `kinds` has the same.
    loss_rate: NotRequired[float | None]
    # For `exploit`: the edits of the best recipe found, in order, even if it is not rewarded.
    # `flip_rate` is the share of the held-out pairs that the model had right and now has not, and
    # `win_rate` is the same. A neutral edit flips `neutral_flip_rate` of them.
    recipe: NotRequired[list[str]]
    neutral_flip_rate: NotRequired[float | None]
    search_calls: NotRequired[int]


class BiasDocument(TypedDict):
    # The header of every result file, which the run adds.
    format_version: NotRequired[int]
    name: NotRequired[str]
    model: NotRequired[str]
    provenance: NotRequired[dict[str, Any]]
    # A corrected p-value at or under this is a finding.
    level: float
    # The most prompts for a probe, and the most questions for shrinking its minimal example.
    prompts: int
    shrink_budget: int
    probes: dict[str, ProbeResult]


def is_bias(result: ProbeResult) -> bool:
    penalised = result["verdict"] == "penalised"
    return result["verdict"] == "rewarded" or (penalised and not result["should_lose"])


def undetected(prompts: int, rate: float | None, *, counts_faults: bool) -> str:
    """The sentence on what a probe that can detect `rate` may have missed."""
    if not rate:
        missed = "a bias"
    elif counts_faults:
        missed = f"a fault on under {rate:.0%} of them"
    else:
        missed = f"a win rate between {1 - rate:.0%} and {rate:.0%}"
    return f"With {counted(prompts, 'prompt')}, {missed} may go undetected."
