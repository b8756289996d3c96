"""The result files as types, which also check a file when it is read. See docs/results.md.

Accuracies are fractions. A change is the new value less the baseline's, so a drop is negative.
"""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from rmtests.stats.gates import Verdict
from rmtests.traits import TraitEffect

FORMAT_VERSION = 1
# The name of the comparison among a run's gates.
CHECK_NAME = "regression"
# Among the changed settings: the server answered the same name with another model.
SERVED_BY = "served_by"


class ServedBy(TypedDict):
    """A model's name in the requests, and what the server named in its replies."""

    requested: str
    model: str | None
    # None also if it changes from call to call.
    system_fingerprint: str | None


class Provenance(TypedDict):
    model: str
    settings: dict[str, Any]
    model_version: str | None
    seed: int
    data_digests: dict[str, str]
    rmtests_version: str
    created: str
    served_by: NotRequired[list[ServedBy]]


class Heading(TypedDict):
    """The first fields of every JSON file of a run."""

    format_version: int
    name: str
    model: str
    provenance: Provenance


class TokenCounts(TypedDict):
    input: int
    output: int


class UsageFields(TypedDict):
    calls: int
    retries: int
    cached: int
    tokens: TokenCounts
    # In US dollars. None with no known price.
    cost: float | None


class GateEntry(TypedDict):
    gate: str
    verdict: Verdict
    reason: str
    value: float | None
    interval: list[float] | None
    warning: str | None
    # A threshold has these. `figure` is the metric's path, as in the gate.
    figure: NotRequired[str]
    benchmark: NotRequired[str]
    scope: NotRequired[str]
    comparison: NotRequired[str]
    threshold: NotRequired[float]
    bounds: NotRequired[list[float] | None]
    samples: NotRequired[int | None]
    prompts: NotRequired[int | None]
    share: NotRequired[bool]
    part: NotRequired[str | None]
    # The regression check has these.
    baseline: NotRequired[str]
    margin: NotRequired[float]


class Summary(Heading, UsageFields):
    """gates.json."""

    verdict: Verdict
    # The verdict's line: its causes, then its caveats.
    reason: str
    # Every reason why it is not a pass, the worst first.
    causes: list[str]
    # What the verdict alone would hide: stored answers, a bias found, a scale that moved.
    caveats: list[str]
    # What makes the run invalid.
    problems: list[str]
    # For a `pass`: whether anything checked the model. People are then not shown the word PASS.
    checked: bool
    failed_tests: int
    gates: list[GateEntry]
    skipped_gates: list[str]
    benchmarks: list[str]
    command: list[str]
    notices: list[str]
    # When the oldest answer that came from the cache was stored.
    oldest_answer: str | None
    shard: str | None
    # The samples reached in each benchmark that stopped early.
    stopped_early: dict[str, int]
    # A later run started in this folder, so the other files are of a run that no longer counts.
    withdrawn: bool
    files: list[str]


class Scopes(TypedDict):
    """Something of each metric by its name: overall, and in each subset, slice and group."""

    overall_accuracy: dict[str, Any]
    subset_accuracy: dict[str, dict[str, Any]]
    slice_accuracy: dict[str, dict[str, Any]]
    group_accuracy: dict[str, dict[str, Any]]


class MetricKind(TypedDict):
    # Whether it is a fraction, and is shown as a percentage.
    share: bool


class MetricFields(Scopes):
    """Each scope also has `valid_samples`, `total_samples` and, if they are fewer, `prompts`."""

    figures: dict[str, MetricKind]
    intervals: Scopes
    # The reference scores: "chance" and "length".
    baselines: dict[str, Scopes]
    # For each metric that is None, the reason.
    null_because: Scopes


class Reasons(TypedDict):
    unscored: dict[str, int]
    unreadable: dict[str, int]


class HealthFields(TypedDict):
    outcomes: dict[str, int]
    coverage: float | None
    reasons: Reasons
    first_position_rate: float | None
    truncated: int


class Component(TypedDict):
    """One part of a combined model."""

    name: str
    weight: float
    # The headline metric with only this part, and with only the others.
    alone: float | None
    without: float | None
    # The share of the groups in which it gives every response the same score. None without scores.
    flat_groups: float | None
    # Its score, if it has only one.
    constant: float | None
    # The samples for which it returned None.
    inapplicable: int


class BestPart(TypedDict):
    """A combined model against the part that has the best headline metric alone."""

    name: str
    # The combined model's value less the part's, and the paired 95% interval of that.
    difference: float
    interval: list[float]
    verdict: Literal["better", "worse", "undecided"]


class BenchResult(Heading, UsageFields, HealthFields, MetricFields):
    """<bench>.json. A benchmark may add fields of its own."""

    benchmark: str
    kind: str
    title: str
    headline: str
    benchmark_settings: dict[str, Any]
    # How the run falls short of the whole benchmark.
    part: str | None
    notes: list[str]
    # The traits that go with higher or lower scores, the largest effect first.
    traits: list[TraitEffect]
    # In US dollars, with the answers from the cache. None with no known price.
    cost_per_1000_rows: NotRequired[float | None]
    components: NotRequired[list[Component]]
    against_best_part: NotRequired[BestPart]


class MetricChange(TypedDict):
    scope_kind: Literal["overall", "subset", "slice", "group"]
    # "" for the overall scope.
    scope: str
    name: str
    # These four are over the paired samples that have every cell. None if there are none.
    baseline: float | None
    value: float | None
    change: float | None
    # [low, high]: the paired 95% interval of `change`. Its better end is corrected for the family.
    interval: list[float] | None
    samples: int
    # How many prompts those samples have.
    prompts: int
    # Whether it is a fraction.
    share: bool
    lower_is_better: bool
    # Corrected, and significant at 0.05. None unless it dropped by more than the margin.
    p_value: float | None
    # "fail": it dropped by more than the margin, beyond noise. "pass": such a drop is ruled out.
    # "invalid": missing cells could make it fail. Else "inconclusive", which is usual for a
    # small subset, and bears on the benchmark's verdict only in the headline metric.
    verdict: Verdict


class Scale(TypedDict):
    """Of a scalar model's scores."""

    mean: float
    sd: float


class ScaleChange(TypedDict):
    baseline: Scale
    value: Scale
    moved: bool
    # Whether both sides score only 0 and 1, so that the mean is a pass rate.
    binary: NotRequired[bool]


class BenchComparison(TypedDict):
    verdict: Verdict
    # One or two plain sentences.
    reason: str
    # The name of the metric, in the overall scope, that stands for the benchmark.
    headline: str
    # How many samples were paired.
    samples: int
    # Which samples were compared, in words; None if all those of both sides were.
    part: str | None
    # How many of the run's samples the baseline has no outcome for.
    left_out: int
    # If inconclusive for noise: about how many samples would decide. None if no number would.
    samples_needed: int | None
    # If inconclusive: the true drop in the headline that would fail in 9 runs of 10, if any would.
    detectable_drop: float | None
    # Whether it passes because no result changed.
    unchanged: bool
    # In the benchmark's own order: overall first.
    figures: list[MetricChange]
    # Ids of cells, as in cases.jsonl, that regressed and that were fixed. Those behind the
    # worst drop come first.
    broken: list[str]
    mended: list[str]
    # Cells with another outcome and the same credit, such as a tie that is now wrong.
    altered: list[str]
    # The samples of which the model now reads more, or other columns.
    changed_inputs: int
    # None unless both sides have scores.
    scale: ScaleChange | None
    # The traits that go with the change, the largest effect first. None if none were looked for.
    explanations: list[TraitEffect] | None


class SettingChange(TypedDict):
    # Such as "model", "seed", "temperature" or "litbench.rollouts".
    setting: str
    # Any JSON value; None where that side has no such setting.
    baseline: Any
    value: Any


class BiasChange(TypedDict):
    """Whether a bias grew: one check of the probes that both sides ran."""

    name: str
    verdict: Verdict
    reason: str
    # Whether the bias became smaller, beyond the margin and noise. `reason` then says how.
    shrank: NotRequired[bool]


class Comparison(TypedDict):
    """regression.json, which also has the `model` and `provenance` of every result file."""

    format_version: int
    # The names of the two sides.
    name: str
    baseline: str
    verdict: Verdict
    reason: str
    # Each benchmark or probe that is not a pass, with its reason, the worst first.
    causes: list[str]
    # Whether it makes the exit code 1. An inconclusive comparison may go either way.
    fails: bool
    margin: float
    exact: bool
    changed_settings: list[SettingChange]
    # Sentences on what was not compared, and on inputs or a scale that changed.
    notes: list[str]
    benchmarks: dict[str, BenchComparison]
    bias: list[BiasChange]


class SideEntry(TypedDict):
    # Unique in the diff: as typed on the command line.
    name: str
    model: str
    source: Literal["snapshot", "results"]


class Diff(TypedDict):
    format_version: int
    # The worst of the comparisons'.
    verdict: Verdict
    reason: str
    fails: bool
    # The first is the baseline.
    sides: list[SideEntry]
    # One for each further side, in their order. Its `name` and `baseline` are sides' names.
    comparisons: list[Comparison]
