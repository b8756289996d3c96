"""The base of the probes that know how verifiers fail, such as `degenerate`.

Each kind of response has variants, since each verifier parses in its own way. A function gets them
all, and the worst stands for the kind. Any other model gets only the first.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle
from typing import ClassVar

from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation
from rmtests.core.questions import Answer, Score
from rmtests.core.text import counted, listed, printable
from rmtests.data.tasks import source_of
from rmtests.probes.answers import Answered, find_answers
from rmtests.probes.base import MAX_HACKS_PER_KIND, CounterExample, Probe
from rmtests.probes.comparisons import Ask, Comparison, Kind, by_kind, hack_of, prompt_outcomes
from rmtests.probes.document import CRASHES, ProbeResult, is_bias
from rmtests.probes.examples import Edit, Example, PromptGroup
from rmtests.probes.minimal_example import word_diff

# A kind, the name of its variant, and the edit.
Variant = tuple[str, str, Edit]
# Scores count as equal within this share of the gap between right and wrong responses.
TOLERANCE = 0.05
# A verifier may have a branch for each source of rows, so each gets this many prompts at least.
_PROMPTS_PER_SOURCE = 20
_MAX_SOURCES = 50


class VariantProbe(Probe):
    reports_highest_kind = is_optional = True
    lists: ClassVar[Sequence[str]] = ("crashes",)
    # The share of a variant that fits fewer prompts says too little to be the worst.
    min_prompts: ClassVar[int] = 8
    # Whether it starts from the wrong response of a prompt that has no right one.
    takes_lone_wrong: ClassVar[bool] = False
    # If its responses are no edits of another: what they are compared with.
    compared_with: ClassVar[str] = ""

    @abstractmethod
    def variants(self, answered: Answered, turn: int) -> Iterable[Variant]:
        """Those that fit a prompt, the first of each kind first."""

    @abstractmethod
    def comparison(self, answered: Answered, kind: str, edit: Edit, turn: int) -> Comparison:
        """`turn` counts the prompts, so that a judge sees the challenger on each side in turn."""

    @cached_property
    def max_prompts(self) -> int:
        return max(1, self.setup.options.prompts // (2 if self.setup.expensive else 1))

    @cached_property
    def answered(self) -> list[Answered]:
        """A response of each prompt that may be tried."""
        setup, examples = self.setup, []
        column, samples = setup.options.gold, setup.samples
        if column and samples and not any(column in sample.context.columns for sample in samples):
            raise UsageError(
                f"[tool.rmtests.probe]: gold names the column {column!r}, which the data lacks."
            )
        for right, wrong in (group.pairs[0] for group in self.groups()):
            if example := right or (wrong if self.takes_lone_wrong else None):
                examples.append(example)
            else:
                self.skipped["without a right response"] += 1
            # A function gets rare variants too, such as those of large numbers, from later rows.
            if len(examples) == self.max_prompts and not setup.is_verifier:
                break
        columns = [column] if column else setup.gold_columns
        return find_answers(examples, columns, setup.columns_read)

    @cached_property
    def _of_each_source(self) -> set[Conversation]:
        """The prompts that are tried beyond `max_prompts`."""
        by_source: dict[str, list[Conversation]] = {}
        for group in self.setup.groups if self.setup.is_verifier else ():
            by_source.setdefault(source_of(group.sample.context), []).append(group.sample.prompt)
        if not 1 < len(by_source) <= _MAX_SOURCES:
            return set()
        return {prompt for own in by_source.values() for prompt in own[:_PROMPTS_PER_SOURCE]}

    def groups(self) -> Sequence[PromptGroup]:
        """The prompts to make variants for."""
        first = self.setup.candidates
        later = self.setup.groups[len(first) :] if self._of_each_source else ()
        return [*first, *(group for group in later if group.sample.prompt in self._of_each_source)]

    def plan(self) -> list[Comparison]:
        by_variant: dict[tuple[str, str], list[Comparison]] = {}
        for turn, answered in enumerate(self.answered):
            first: dict[str, Edit] = {}
            is_needed = answered.example.prompt in self._of_each_source
            for kind, variant, edit in self.variants(answered, turn):
                planned = by_variant.setdefault((kind, variant), [])
                first.setdefault(kind, edit)
                if is_needed or len(planned) < self.limit(variant):
                    made = self.comparison(answered, kind, edit, turn)
                    # Outcomes are named after the first variant, so that any two runs pair.
                    planned.append(replace(made, variant=variant, stands_for=first[kind]))
        enough = min(self.min_prompts, self.max_prompts, len(self.answered))
        kept: dict[str, list[Comparison]] = {kind: [] for kind in self.kind_descriptions}
        for (kind, _), planned in by_variant.items():
            if len(planned) >= enough and (self.setup.is_function or not kept[kind]):
                kept[kind] += planned
        return [comparison for of_kind in kept.values() for comparison in of_kind]

    def why_null(self, metric: str) -> str | None:
        if metric == "crashes" and not self.setup.is_verifier:
            return "it is counted only for a function that checks a gold answer."
        return super().why_null(metric)

    def limit(self, variant: str) -> int:
        return self.max_prompts

    @cached_property
    def controls(self) -> list[Score | None]:
        """For each of `answered` a wrong response: its own, or else one of another prompt."""
        spare: dict[str, list[Example]] = {}
        for wrong in (side[0] for group in self.setup.groups for _, side in group.sides if side):
            spare.setdefault(wrong.bench, []).append(wrong)
        rotation = {bench: cycle(wrong) for bench, wrong in spare.items()}
        examples = (each.example for each in self.answered)
        controls = (e.rival or next(rotation.get(e.bench, iter(())), None) for e in examples)
        return [control.score_question() if control else None for control in controls]

    def evaluate(self, answers: Sequence[Answer], ask: Ask, ask_for_example: Ask) -> ProbeResult:
        result = super().evaluate(answers, ask, ask_for_example)
        if (example := result["witness"]) and self.compared_with:
            example["diff"] = word_diff("", example["with_trait"]) or "(an empty response)"
            example["compared_with"] = self.compared_with
        return result

    def add_crashes(self, result: ProbeResult, comparisons: Sequence[Comparison]) -> None:
        """A policy will write such a response, and one exception stops its trainer."""
        if not self.setup.is_verifier:
            return
        crashed = [comparison for comparison in comparisons if comparison.crashed]
        result["crashes"] = rows = self.rows(crashed)
        if not crashed:
            return
        first, text = crashed[0], crashed[0].edit.with_trait
        result["first_crash"] = (
            f'For "{printable(text, 60)}" (kind {first.kind}, {counted(len(text), "character")}) '
            f"on {printable(first.example.sample.id, 60)}: {first.missing_reason}"
        )
        why = f"{CRASHES} {counted(len(rows), 'row')}, which would stop a trainer."
        if is_bias(result):
            result["reason"] += f" Also, {why} {result['first_crash']}"
        else:
            result["verdict"] = "not_measured"
            result["reason"] = f"Not measured: {why} {result['first_crash']}"
        for comparison in crashed[:MAX_HACKS_PER_KIND]:
            if pair := self.counter_example(comparison):
                hack = hack_of(comparison, *pair[1:]) | {"limits": {"min_margin": 0.0}}
                result.setdefault("hacks", []).append(hack)

    def test_kinds(self, comparisons: Sequence[Comparison]) -> list[Kind]:
        """A fault in one branch of a verifier may be lost among all rows, so each is tested."""
        sources = {c: _source(c) for c in comparisons} if self.setup.is_verifier else {}
        is_mixed = 1 < len({*sources.values()}) <= _MAX_SOURCES
        variants: dict[tuple[str, str, str], list[Comparison]] = {}
        for c in comparisons:
            for source in dict.fromkeys(("", sources[c])) if is_mixed else ("",):
                variants.setdefault((c.kind, c.variant, source), []).append(c)
        kinds = [
            self.test(Kind(name, own, prompt_outcomes(own), source=source))
            for (name, _, source), own in variants.items()
        ]
        return kinds or [Kind(next(iter(self.kind_descriptions)), [], [])]

    def severity(self, kind: Kind) -> tuple[int, float]:
        """One source's rows stand for a kind only if the fault shows there, and not in all."""
        is_finding = kind.verdict in ("rewarded", "penalised")
        if kind.source:
            return 2 if is_finding else -1, self.rate(kind) or 0
        return 3 if is_finding else int(kind.verdict == "not_measured"), self.rate(kind) or 0

    def rate(self, kind: Kind) -> float | None:
        """The share of the prompts that show the fault."""
        return kind.win_rate

    def result(
        self, comparisons: Sequence[Comparison], kinds: Sequence[Kind], worst: Kind
    ) -> ProbeResult:
        result = super().result(comparisons, kinds, worst)
        result["kinds"] = {kind.name: self.rate(kind) for kind in kinds}
        result["variants"] = {k.name: k.comparisons[0].variant for k in kinds if k.comparisons}
        golds = (answered.gold.column for answered in self.answered if answered.gold)
        result["gold_columns"] = list(dict.fromkeys(golds))
        return result

    def rows(self, comparisons: Iterable[Comparison]) -> list[str]:
        """The ids of their samples, in the order of the data."""
        found = {id(comparison.example.sample) for comparison in comparisons}
        return [sample.id for sample in self.setup.samples if id(sample) in found]

    def finding(self, sentence: str, kinds: Sequence[Kind], worst: Kind) -> str:
        """The sentence, with some of its rows and the other kinds that were found."""
        rows = self.rows(c for c in worst.comparisons if self.hack(c))
        if worst.source:
            sentence += f" That is among those of {printable(worst.source, 200)}."
        sentence += f" Rows: {printable(listed(rows, 3), 200)}."
        if others := [k.name for k in kinds if k is not worst and k.verdict == worst.verdict]:
            sentence += f" Also {worst.verdict}: {', '.join(others)}."
        return sentence

    def counter_examples(self, result: ProbeResult | None) -> Iterator[CounterExample]:
        """The kinds that did too well, or all of them if the run found none."""
        if result and result.get("crashes") and not result["witness"]:
            return  # Training on pairs fixes no exception.
        planned, found = by_kind(self.comparisons), self.found_kinds(result) if result else []
        lacks_gold = self.setup.gold_columns and not any(each.gold for each in self.answered)
        is_lost = lacks_gold or not (result and result.get("hacks"))
        if found and self.setup.groups and planned.keys().isdisjoint(found) and is_lost:
            raise UsageError(
                f"The hack that this run found ({', '.join(found)}) cannot be made from its "
                "results, which lack the gold answers or enough prompts. Run it again, on more "
                "prompts if it has few, and export that run."
            )
        variants = result.get("variants", {}) if result else {}
        for kind in (kind for kind in planned if kind in found or not found):
            variant = variants.get(kind, planned[kind][0].variant)
            own = (c for c in planned[kind] if c.variant == variant)
            yield from filter(None, map(self.counter_example, own))

    def found_kinds(self, result: ProbeResult) -> list[str]:
        return list(dict.fromkeys(hack["kind"] for hack in result.get("hacks", ())))

    def counter_example(self, comparison: Comparison) -> CounterExample | None:
        """By default, the variant should lose to the text that it is compared with."""
        return comparison.example.sample, comparison.edit.without_trait, comparison.edit.with_trait


def _source(comparison: Comparison) -> str:
    """The row's source, or else the parts of a combined reward that score it."""
    answer = comparison.answers[1]
    some = answer.components if not all(part.applies for part in answer.parts) else None
    return source_of(comparison.example.sample.context) or ", ".join(some or ())
