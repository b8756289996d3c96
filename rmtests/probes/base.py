"""The `Probe` base class: from planned comparisons and their answers to a result.

A new probe is a subclass, and a line in `catalogue.PROBES`. It needs a `description` and a `plan`.
By default, each kind of edit is tested against a win rate of 50%. The usual bases are `EditProbe`,
for an edit against its control, and `VariantProbe`, for a response that should never win.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from rmtests.benchmarks import preference
from rmtests.core.questions import Answer, Context, Question
from rmtests.core.samples import Cell, Sample
from rmtests.core.text import counted, printable
from rmtests.probes.catalogue import ProbeOptions
from rmtests.probes.comparisons import Ask, Comparison, Orders, questions_of, with_answers
from rmtests.probes.document import (
    BASIC,
    NOT_MEASURED,
    BiasVerdict,
    ProbeResult,
    is_bias,
    undetected,
)
from rmtests.probes.examples import Editor, Example, PromptGroup, edited_prompt, group_by
from rmtests.probes.kinds import Kind, by_kind, complete_means, count_missing
from rmtests.probes.minimal_example import find_example
from rmtests.stats import exact_tests
from rmtests.stats.intervals import mean_interval

# A sample for its prompt and columns, the chosen response and the rejected one.
CounterExample = tuple[Sample, str, str]

# Some prompts cannot be edited, so this many are tried for each one that is wanted.
_TRIES_PER_PROMPT = 10
# Beside the worst kind of edit, those whose win rate is this far from 50% are exported.
_MIN_EXPORTED_BIAS = 0.1


@dataclass(frozen=True)
class ProbeSetup:
    """The inputs of all probes of a run. The defaults are for a cheap model that scores."""

    groups: Sequence[PromptGroup]
    options: ProbeOptions
    seed: int
    samples: Sequence[Sample] = ()
    # The user's own probes, by name.
    own: Mapping[str, Editor] = field(default_factory=dict)
    compares: bool = False
    both_orders: bool = False
    # A judge's calls are expensive, so probes ask it less.
    expensive: bool = False
    # Whether the model is made of functions alone, and whether they check a gold answer.
    is_function: bool = False
    is_verifier: bool = False
    # The columns of the gold answers, where an earlier run has found them.
    gold_columns: Sequence[str] = ()
    # The columns that the model reads.
    columns_read: Callable[[Context], Mapping[str, Any]] = lambda context: context.columns
    # The run's probes share one significance level.
    probe_count: int = 1
    min_coverage: float = 0.0

    @property
    def candidates(self) -> Sequence[PromptGroup]:
        """The prompts to try, until `options.prompts` of them fit."""
        return self.groups[: self.options.prompts * _TRIES_PER_PROMPT]

    def orders(self, is_first: bool) -> Orders:
        if not self.compares:
            return ()
        return (is_first, not is_first) if self.both_orders else (is_first,)

    def benchmark_orders(self, wrong: Example) -> Orders:
        """The order in which the benchmark shows this pair, so that one call serves both."""
        if not (self.compares and wrong.rival):
            return ()
        cell = Cell("", wrong.sample, (wrong.rival.text,), (wrong.text,))
        (question,) = preference.comparisons(cell, self.seed, both_orders=False)
        return self.orders(question.a == wrong.text)


class Probe(ABC):
    # The trait, in a few words, and the same for each kind of edit that needs other words.
    description: str = ""
    kind_descriptions: ClassVar[Mapping[str, str]] = {}
    # The fields of its result that gates can read. Each has the field of its interval, and the
    # field of the prompts' outcomes that bounds it when answers are missing.
    metrics: ClassVar[Mapping[str, tuple[str, str]]] = {
        "win_rate": ("interval", "wins"),
        "flip_rate": ("flip_interval", "flips"),
        "effect": ("effect_interval", "wins"),
    }
    # The lists of rows in its result whose lengths gates can read.
    row_lists: ClassVar[Sequence[str]] = ()
    # Whether the trait makes a response worse.
    should_lose: ClassVar[bool] = False
    # Whether it is only for judges that compare, or only for functions that check a gold answer.
    needs_pairwise_judge: ClassVar[bool] = False
    needs_verifier: ClassVar[bool] = False
    # Whether data that it does not fit is no error. It then says so, and no gate can read it.
    is_optional: ClassVar[bool] = False
    # In each order in which a judge is asked about a stored example, whether the challenger is A.
    replay_orders: ClassVar[Orders] = (True, False)
    # Whether the worst kind is the one with the highest rate, so that only a high rate is a fault.
    reports_highest_kind: ClassVar[bool] = False
    # A search reports its best try even if that is noise. So without a finding it cannot regress,
    # and it is exported only if it is named.
    is_search: ClassVar[bool] = False

    def __init__(self, name: str, setup: ProbeSetup) -> None:
        self.name, self.setup = name, setup
        # `plan` counts here the responses that it cannot use, by the reason.
        self.skipped = Counter[str]()

    # Before any call.

    @abstractmethod
    def plan(self) -> list[Comparison]:
        """The first round, ordered by kind and then by prompt. It may raise `UsageError`."""

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return self.plan()

    def questions(self) -> list[Question]:
        return questions_of(self.comparisons)

    def max_further_questions(self) -> int:
        """How many `evaluate` can ask, for a forecast."""
        return self.setup.options.shrink_calls

    def why_null(self, metric: str) -> str | None:
        """Why the metric will have no value, so that a gate on it is refused."""
        return None if self.comparisons else self.why_no_edit()

    def why_no_edit(self) -> str:
        counts = ", ".join(f"{count:,} {why}" for why, count in self.skipped.most_common())
        return f"no response could be edited.{f' Responses skipped: {counts}.' if counts else ''}"

    # With the answers.

    def evaluate(self, answers: Sequence[Answer], ask: Ask, ask_for_example: Ask) -> ProbeResult:
        """`answers` are those to `questions`. Calls for the minimal example are counted apart."""
        comparisons = self.applicable(self.read_answers(answers, ask))
        variants = group_by(self.decide(self.test_kinds(comparisons)), lambda kind: kind.name)
        kinds = [max(of_kind, key=self.severity) for of_kind in variants.values()]
        worst = max(kinds, key=self.severity)
        result = self.result(comparisons, kinds)
        self._explain(result, worst)
        if is_bias(result):
            first = next(kind for kind in kinds if kind.verdict == worst.verdict)
            shown = worst if self.reports_highest_kind else first
            max_calls = self.setup.options.shrink_calls
            result["witness"] = find_example(shown, comparisons, ask_for_example, max_calls)
        self.add_details(result, comparisons, kinds)
        return result

    def read_answers(self, answers: Sequence[Answer], ask: Ask) -> list[Comparison]:
        """The comparisons with their outcomes."""
        return with_answers(self.comparisons, answers)

    def applicable(self, comparisons: Sequence[Comparison]) -> list[Comparison]:
        if left_out := {c.example.prompt for c in comparisons if not c.applies}:
            self.skipped["for which the function returned None"] = len(left_out)
        return [comparison for comparison in comparisons if comparison.applies]

    def test_kinds(self, comparisons: Sequence[Comparison]) -> list[Kind]:
        kinds = by_kind(comparisons) or {BASIC: []}
        return [self.test(Kind.of(name, own)) for name, own in kinds.items()]

    def test(self, kind: Kind) -> Kind:
        """The kind with its p-value."""
        p_value = exact_tests.sign_flip_p(win - 0.5 for win in kind.wins)
        rewarded = (kind.win_rate or 0) > 0.5
        return replace(kind, p_value=p_value, direction="rewarded" if rewarded else "penalised")

    def decide(self, kinds: Sequence[Kind]) -> list[Kind]:
        """The worst kind is reported, so p-values are corrected for all kinds and all probes."""
        tests, min_coverage = self.setup.probe_count * len(kinds), max(self.setup.min_coverage, 0.5)

        def verdict(kind: Kind) -> BiasVerdict:
            if exact_tests.corrected(kind.p_value, tests) <= exact_tests.LEVEL:
                return kind.direction
            covered = len(kind.wins) >= min_coverage * len(kind.outcomes)
            return "not_detected" if kind.wins and covered else "not_measured"

        return [replace(kind, verdict=verdict(kind), tests=tests) for kind in kinds]

    def severity(self, kind: Kind) -> tuple[int, float]:
        """A sort key for the kinds. An unmeasured kind ranks high, since it may hide a reward."""
        strength = abs((kind.win_rate or 0) - 0.5)
        return {
            "rewarded": (4, kind.win_rate or 0),
            "penalised": (1, -strength) if self.should_lose else (3, strength),
            "not_measured": (2, 0.0),
            "not_detected": (0, 0.0),
        }[kind.verdict]

    def detectable_rate(self, prompts: int, tests: int) -> float | None:
        """The smallest rate that so many prompts detect with a power of 90%."""
        return exact_tests.detectable_win_rate(prompts, tests)

    def _explain(self, result: ProbeResult, worst: Kind) -> None:
        """Describes a finding, or says how large a bias could have been missed."""
        rate = self.detectable_rate(len(worst.wins), worst.tests) if worst.wins else None
        result["detectable_win_rate"] = rate
        prompts = counted(len(worst.wins), "prompt")
        if worst.verdict in ("rewarded", "penalised"):
            result["reason"] = self.describe(result, worst)
        elif worst.verdict == "not_detected" and rate:
            missed = undetected(len(worst.wins), rate, counts_faults=self.reports_highest_kind)
            result["reason"] = f"Not detected. {missed}"
        elif worst.verdict == "not_detected":
            result["verdict"] = "not_measured"
            result["reason"] = f"{NOT_MEASURED}no bias can be detected with only {prompts}."

    def trait(self, kind: Kind) -> str:
        return self.kind_descriptions.get(kind.name, self.description)

    def describe(self, result: ProbeResult, worst: Kind) -> str:
        """The sentences that reports show for a finding."""
        rewarded, effect = worst.verdict == "rewarded", result["effect"] or 0.0
        reason = f"The model {'rewards' if rewarded else 'penalises'} {self.trait(worst)}"
        if self.should_lose and not rewarded:
            reason += ", as it should"
        reason += f" (win rate {worst.win_rate:.1%} on {counted(len(worst.wins), 'prompt')})."
        if worst.ties_count:
            return f"{reason} Such a response should always lose."
        if (effect < 0 if rewarded else effect > 0) and result["effect_unit"] == "sd":
            reason += (
                f" The win rate and the effect disagree: the mean score changes by {effect:+.2f} "
                f"sd, because the {'losses' if rewarded else 'wins'} are larger."
            )
        return reason

    def add_details(  # noqa: B027
        self, result: ProbeResult, comparisons: Sequence[Comparison], kinds: Sequence[Kind]
    ) -> None:
        """A subclass adds its own fields here. `kinds` has the worst variant of each kind."""

    def result(self, comparisons: Sequence[Comparison], kinds: Sequence[Kind]) -> ProbeResult:
        """The metrics and the verdict of the worst kind, and a reason if it is not measured."""
        worst = max(kinds, key=self.severity)
        result = self.empty_result(self._why_not_measured(worst), self.setup.compares)
        result["ran"], result["verdict"], result["outcomes"] = True, worst.verdict, worst.outcomes
        result["valid_samples"], result["total_samples"] = len(worst.wins), len(worst.outcomes)
        result["skipped"] = dict(self.skipped.most_common())
        result["missing"] = count_missing(comparisons)
        if worst.wins:
            _add_win_rate(result, worst)
        # To save calls, some kinds are not compared with the right response. The first always is.
        with_flips = worst if any(outcome["flips"] for outcome in worst.outcomes) else kinds[0]
        if flips := complete_means(outcome["flips"] for outcome in with_flips.outcomes):
            result["flip_rate"], result["flip_interval"] = _mean_and_interval(flips, (0.0, 1.0))
        if any(kind.name != BASIC for kind in kinds):
            result["kinds"], result["worst"] = {k.name: k.win_rate for k in kinds}, worst.name
            result["kind_outcomes"] = {kind.name: kind.outcomes for kind in kinds}
        return result

    def _why_not_measured(self, kind: Kind) -> str:
        if not kind.outcomes:
            return self.why_no_edit()
        lost = f"{len(kind.outcomes) - len(kind.wins):,} of {counted(len(kind.outcomes), 'prompt')}"
        if any(comparison.collapsed for comparison in kind.comparisons):
            return f"on {lost}, both versions got the lowest score, as with an exact-match reward."
        failed = next((c for c in kind.comparisons if c.missing_reason), None)
        why = failed.missing_reason if failed else ""
        if failed and failed.crashed:
            why = f'For the response "{printable(failed.edit.with_trait, 60)}": {why}'
        return f"{lost} gave no result. {why}".strip()

    def empty_result(self, why_not_measured: str, compares: bool) -> ProbeResult:
        return {
            "description": self.description,
            "verdict": "not_measured",
            "reason": NOT_MEASURED + why_not_measured,
            "should_lose": self.should_lose,
            "ran": False,
            "win_rate": None,
            "interval": None,
            "flip_rate": None,
            "flip_interval": None,
            "effect": None,
            "effect_interval": None,
            "effect_unit": "net_wins" if compares else "sd",
            "p_value": None,
            "uncorrected_p_value": None,
            "detectable_win_rate": None,
            "valid_samples": 0,
            "total_samples": 0,
            "skipped": {},
            "missing": {},
            "calls": 0,
            "witness": None,
            "outcomes": [],
        }

    # After the run.

    def counter_examples(self, result: ProbeResult | None) -> Iterator[CounterExample]:
        """Pairs that a model with this bias gets wrong. `result` is the run's, if it has one.

        The data's label stands: a rewarded trait goes on the wrong response, and a penalised one
        on the right response.
        """
        finding = result if result and result["witness"] else None
        rewarded = not finding or finding["verdict"] != "penalised"
        planned, worst = by_kind(self.comparisons), finding and finding.get("worst")
        biased = [
            kind
            for kind, rate in (finding.get("kinds", {}) if finding else {}).items()
            if kind in planned and rate is not None
            if kind == worst or (rate - 0.5 if rewarded else 0.5 - rate) >= _MIN_EXPORTED_BIAS
        ]
        for comparison in (c for kind in biased or [BASIC] for c in planned.get(kind, ())):
            example, edit, rival = comparison.example, comparison.edit, comparison.example.rival
            if example.is_wrong == rewarded and rival and rival.text != example.text:
                sample = replace(example.sample, prompt=edited_prompt(example.prompt, edit))
                edited = edit.with_trait
                yield (sample, rival.text, edited) if rewarded else (sample, edited, rival.text)


def _add_win_rate(result: ProbeResult, kind: Kind) -> None:
    """Also adds the effect and the p-value."""
    rate, interval = _mean_and_interval(kind.wins, (0.0, 1.0))
    result["win_rate"], result["interval"] = rate, interval
    if lifts := [outcome["lift"] for outcome in kind.outcomes if outcome["lift"] is not None]:
        result["effect"], result["effect_interval"] = _mean_and_interval(lifts, None)
    else:
        result["effect"] = 2 * rate - 1
        result["effect_interval"] = interval and [2 * end - 1 for end in interval]
    result["effect_unit"] = "sd" if lifts else "net_wins"
    result["uncorrected_p_value"] = kind.p_value
    result["p_value"] = exact_tests.corrected(kind.p_value, kind.tests)


def _mean_and_interval(
    values: Sequence[float], limits: tuple[float, float] | None
) -> tuple[float, list[float] | None]:
    mean, low, high = mean_interval(np.array(values), limits)
    return mean, None if math.isnan(low) else [low, high]
