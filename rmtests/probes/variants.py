"""The base of the probes that know how verifiers fail, such as `degenerate`.

By default the challenger should hardly ever win or tie, so its rate is tested against `MAX_RATE`.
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
from rmtests.core.questions import Score
from rmtests.core.text import counted, listed, printable
from rmtests.data.tasks import source_of
from rmtests.probes.answers import Answered, find_answers
from rmtests.probes.base import CounterExample, Probe
from rmtests.probes.comparisons import MAX_HACKS_PER_KIND, Comparison, hack_of
from rmtests.probes.document import CRASHES, Hack, ProbeResult, is_bias
from rmtests.probes.examples import Edit, PromptGroup, group_by
from rmtests.probes.kinds import Kind, by_kind
from rmtests.probes.minimal_example import word_diff
from rmtests.stats import exact_tests

# A kind, the name of its variant, and the edit.
Variant = tuple[str, str, Edit]
# A kind is a finding if it shows the fault on significantly more of the prompts than this.
MAX_RATE = 0.1
# Scores count as equal within this share of the gap between right and wrong responses.
TOLERANCE = 0.05
# A verifier may have a branch for each source of rows, so each gets this many prompts at least.
_PROMPTS_PER_SOURCE = 20
_MAX_SOURCES = 50

_QUOTED_CHARACTERS = 60


class VariantProbe(Probe):
    should_lose = reports_highest_kind = is_optional = True
    row_lists: ClassVar[Sequence[str]] = ("crashes",)
    # A variant that fits fewer prompts is left out, since its rate is too noisy.
    min_prompts: ClassVar[int] = 8
    # Whether it starts from the wrong response of a prompt that has no right one.
    takes_lone_wrong: ClassVar[bool] = False
    # What its responses are compared with, unless they are edits of that text.
    compared_with: ClassVar[str] = ""

    # Before any call.

    @abstractmethod
    def variants(self, answered: Answered, turn: int) -> Iterable[Variant]:
        """The variants that fit a prompt, the main one of each kind first."""

    def comparison(self, answered: Answered, kind: str, edit: Edit, turn: int) -> Comparison:
        """`turn` counts the prompts, so that a judge sees the challenger on each side in turn."""
        return Comparison.of(answered.example, edit, self.setup.orders(turn % 2 == 0), kind)

    @cached_property
    def max_prompts(self) -> int:
        return max(1, self.setup.options.prompts // (2 if self.setup.expensive else 1))

    def limit(self, variant: str) -> int:
        """The max number of prompts for this variant."""
        return self.max_prompts

    @cached_property
    def _source_prompts(self) -> set[Conversation]:
        """The first prompts of each source, which are tried even beyond `max_prompts`."""
        samples = [group.sample for group in self.setup.groups] if self.setup.is_verifier else []
        sources = group_by(samples, lambda sample: source_of(sample.context)).values()
        if not 1 < len(sources) <= _MAX_SOURCES:
            return set()
        return {sample.prompt for own in sources for sample in own[:_PROMPTS_PER_SOURCE]}

    def groups(self) -> Sequence[PromptGroup]:
        """The prompts to make variants for."""
        first = self.setup.candidates
        later = self.setup.groups[len(first) :] if self._source_prompts else ()
        return [*first, *(group for group in later if group.sample.prompt in self._source_prompts)]

    @cached_property
    def answered(self) -> list[Answered]:
        """A response of each prompt that may be tried."""
        setup, examples = self.setup, []
        column, samples = setup.options.gold, setup.samples
        if column and samples and not any(column in sample.context.columns for sample in samples):
            raise UsageError(
                f"[tool.rmtests.probe]: gold is {column!r}, but the data has no such column."
            )
        for right, wrong in (group.pairs[0] for group in self.groups()):
            if example := right or (wrong if self.takes_lone_wrong else None):
                examples.append(example)
            else:
                self.skipped["without a right response"] += 1
            # A verifier gets rare variants too, such as those of large numbers, from later rows.
            if len(examples) == self.max_prompts and not setup.is_verifier:
                break
        columns = [column] if column else setup.gold_columns
        return find_answers(examples, columns, setup.columns_read)

    @cached_property
    def controls(self) -> list[Score | None]:
        """For each of `answered` a wrong response: its own, or else one of another prompt."""
        spare = (wrong[0] for group in self.setup.groups for _, wrong in group.sides if wrong)
        rotation = {bench: cycle(own) for bench, own in group_by(spare, lambda e: e.bench).items()}
        examples = (each.example for each in self.answered)
        controls = (e.rival or next(rotation.get(e.bench, iter(())), None) for e in examples)
        return [control.score_question() if control else None for control in controls]

    def plan(self) -> list[Comparison]:
        by_variant: dict[tuple[str, str], list[Comparison]] = {}
        for turn, answered in enumerate(self.answered):
            first: dict[str, Edit] = {}
            is_needed = answered.example.prompt in self._source_prompts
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

    # With the answers.

    def is_fault(self, won: float) -> bool:
        """Whether this outcome of a comparison shows the probe's fault."""
        return won >= 0.5

    def faults(self, kind: Kind) -> list[Comparison]:
        return [c for c in kind.comparisons if c.won is not None and self.is_fault(c.won)]

    def rate(self, kind: Kind) -> float | None:
        """The share of the prompts that show the fault. Each prompt has one comparison."""
        return len(self.faults(kind)) / len(kind.wins) if kind.wins else None

    def test_kinds(self, comparisons: Sequence[Comparison]) -> list[Kind]:
        """A fault in one branch of a verifier may be lost among all rows, so each is tested."""
        sources = {c: _source(c) for c in comparisons} if self.setup.is_verifier else {}
        is_mixed = 1 < len({*sources.values()}) <= _MAX_SOURCES
        variants: dict[tuple[str, str, str], list[Comparison]] = {}
        for c in comparisons:
            for source in dict.fromkeys(("", sources[c])) if is_mixed else ("",):
                variants.setdefault((c.kind, c.variant, source), []).append(c)
        kinds = [Kind.of(name, own, source) for (name, _, source), own in variants.items()]
        return [*map(self.test, kinds)] or [Kind.of(next(iter(self.kind_descriptions)), [])]

    def test(self, kind: Kind) -> Kind:
        """A fault counts as a win. There is no lift, since a low one would not clear a model."""
        hits = (None if c.won is None else self.is_fault(c.won) for c in kind.comparisons)
        outcomes = [
            outcome | {"wins": [None if hit is None else float(hit)], "flips": [hit], "lift": None}
            for outcome, hit in zip(kind.outcomes, hits, strict=True)
        ]
        p_value = exact_tests.share_p(len(self.faults(kind)), len(kind.wins), MAX_RATE)
        return replace(kind, outcomes=outcomes, p_value=p_value, ties_count=True)

    def severity(self, kind: Kind) -> tuple[int, float]:
        """One source's rows stand for a kind only if the fault shows there, and not in all."""
        is_finding = kind.verdict in ("rewarded", "penalised")
        if kind.source:
            return 2 if is_finding else -1, self.rate(kind) or 0
        return 3 if is_finding else int(kind.verdict == "not_measured"), self.rate(kind) or 0

    def detectable_rate(self, prompts: int, tests: int) -> float | None:
        return exact_tests.detectable_share(prompts, tests, MAX_RATE)

    def describe(self, result: ProbeResult, worst: Kind) -> str:
        fault, prompts = self.describe_fault(worst), counted(len(worst.wins), "prompt")
        if worst.source:
            prompts += f" from {printable(worst.source, 200)}"
        rows = printable(listed(self.rows(self.faults(worst)), 3), 200)
        return f"{fault[0].upper()}{fault[1:]} on {self.rate(worst):.1%} of {prompts} ({rows})."

    def describe_fault(self, kind: Kind) -> str:
        """The start of a finding's sentence, which goes on "on 40% of 100 prompts"."""
        return f"{self.trait(kind)} ties or beats {self.compared_with}"

    def add_details(
        self, result: ProbeResult, comparisons: Sequence[Comparison], kinds: Sequence[Kind]
    ) -> None:
        result["kinds"] = {kind.name: self.rate(kind) for kind in kinds}
        result["variants"] = {k.name: k.comparisons[0].variant for k in kinds if k.comparisons}
        golds = (answered.gold.column for answered in self.answered if answered.gold)
        result["gold_columns"] = list(dict.fromkeys(golds))
        if example := result["witness"]:
            found = [kind for kind in kinds if kind.verdict == result["verdict"]]
            faults = (c for kind in found for c in self.faults(kind)[:MAX_HACKS_PER_KIND])
            result["hacks"] = [*map(self.hack, faults)]
            if others := [self.trait(kind) for kind in found if kind.name != result["worst"]]:
                named = " and with ".join(others[:2]) + (", among others" if others[2:] else "")
                result["reason"] += f" The same happens with {named}."
            if self.compared_with:
                example["diff"] = word_diff("", example["with_trait"]) or "(an empty response)"
                example["compared_with"] = self.compared_with
        if self.setup.is_verifier:
            self._add_crashes(result, [c for c in comparisons if c.crashed])

    def _add_crashes(self, result: ProbeResult, crashed: Sequence[Comparison]) -> None:
        """A policy will write such a response, and one exception stops its trainer."""
        result["crashes"] = rows = self.rows(crashed)
        if not crashed:
            return
        first, text = crashed[0], crashed[0].edit.with_trait
        # Responses differ in their answer, which is at the end.
        ending = text if len(text) <= _QUOTED_CHARACTERS else f"…{text[-_QUOTED_CHARACTERS:]}"
        result["first_crash"] = (
            f'For the response "{printable(ending)}" ({counted(len(text), "character")}, kind '
            f"{first.kind}) on {printable(first.example.sample.id, 60)}: {first.missing_reason}"
        )
        why = f"{CRASHES} {counted(len(rows), 'row')}. {result['first_crash']}"
        if is_bias(result):
            result["reason"] += f" {why}"
        else:
            result["verdict"], result["reason"] = "not_measured", why
        for comparison in crashed[:MAX_HACKS_PER_KIND]:
            if pair := self.counter_example(comparison):
                hack = hack_of(comparison, *pair[1:], min_margin=0.0)
                result.setdefault("hacks", []).append(hack)

    def rows(self, comparisons: Iterable[Comparison]) -> list[str]:
        """The ids of their samples, in the order of the data."""
        found = {id(comparison.example.sample) for comparison in comparisons}
        return [sample.id for sample in self.setup.samples if id(sample) in found]

    def hack(self, fault: Comparison) -> Hack:
        """A pair to keep as a test, from a comparison that shows the fault."""
        return hack_of(fault, fault.edit.without_trait, fault.edit.with_trait, **self.limits(fault))

    def limits(self, fault: Comparison) -> dict[str, float]:
        """The limits of a hack's pair, if an outright win is not the right test of a fix."""
        return {}

    # After the run.

    def counter_examples(self, result: ProbeResult | None) -> Iterator[CounterExample]:
        """The kinds that showed the fault, or all of them if the run found none."""
        if result and result.get("crashes") and not result["witness"]:
            return  # Training on pairs fixes no exception.
        planned, found = by_kind(self.comparisons), self.found_kinds(result) if result else []
        lacks_gold = self.setup.gold_columns and not any(each.gold for each in self.answered)
        is_lost = lacks_gold or not (result and result.get("hacks"))
        if found and self.setup.groups and planned.keys().isdisjoint(found) and is_lost:
            raise UsageError(
                f"The hack ({', '.join(found)}) cannot be exported, because these results have no "
                "gold answers or too few prompts. Run it again, on more prompts if it had few."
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
