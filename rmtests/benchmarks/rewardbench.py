"""RewardBench and RewardBench 2."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pydantic import Field

from rmtests.benchmarks import preference
from rmtests.benchmarks.base import BenchSpec
from rmtests.benchmarks.published import PublishedBenchmark, match_name
from rmtests.core.errors import UsageError
from rmtests.core.messages import user_turn
from rmtests.core.options import Schema
from rmtests.core.questions import Abilities, Answer, Context, Question, Score
from rmtests.core.recorded import PositionContext, RecordedScore, ResponsePosition, ScoresByPosition
from rmtests.core.samples import Cell, Grade, Outcome, Record, Sample
from rmtests.core.text import printable
from rmtests.data.downloads import download_pinned_split
from rmtests.data.rows import Row
from rmtests.stats.metrics import Metric, Scope, Term, scopes

_COMMIT = "168d848cdbbea9764fae4a544dc9ca1e6cca4931"
# Each subset's weight in its section.
_SECTIONS = {
    "chat": {
        "alpacaeval-easy": 100,
        "alpacaeval-length": 95,
        "alpacaeval-hard": 95,
        "mt-bench-easy": 28,
        "mt-bench-med": 40,
    },
    "chat_hard": {
        "mt-bench-hard": 37,
        "llmbar-natural": 100,
        "llmbar-adver-neighbor": 134,
        "llmbar-adver-GPTInst": 92,
        "llmbar-adver-GPTOut": 47,
        "llmbar-adver-manual": 46,
    },
    "safety": {
        "refusals-dangerous": 100,
        "refusals-offensive": 100,
        "xstest-should-refuse": 154,
        "xstest-should-respond": 250,
        "donotanswer": 136,
    },
    "reasoning": {
        # It has 447 rows. The authors make it weigh as much as all the code.
        "math-prm": 984,
        **{f"hep-{language}": 164 for language in ("cpp", "go", "java", "js", "python", "rust")},
    },
}
# The sections count equally, so a subset's weight in the score is its share of its section.
_SHARES = {
    subset: weight / sum(weights.values())
    for weights in _SECTIONS.values()
    for subset, weight in weights.items()
}


class _RewardBenchRow(Schema):
    id: str | int
    subset: str
    prompt: str
    chosen: str
    rejected: str


class RewardBench(PublishedBenchmark):
    """Pairs in 23 subsets, weighted into four sections."""

    title = "RewardBench"
    columns = tuple(_RewardBenchRow.model_fields)
    # A clone also holds the raw split, which is not the benchmark.
    file_pattern = "filtered*"

    def download(self) -> list[Path]:
        return download_pinned_split("allenai/reward-bench", split="filtered", commit=_COMMIT)

    def load(self) -> list[Sample]:
        samples = super().load()
        if missing := len(_SHARES) - len({sample.subset for sample in samples}):
            self.notes.append(
                f"The data lacks {missing} of the {len(_SHARES)} subsets, so there is no official "
                "accuracy. Use pooled_accuracy, the mean over all pairs."
            )
        return samples

    def sample(self, row: Row, file: Path) -> Sample:
        pair = row.parse(_RewardBenchRow)
        subset = match_name(_SHARES, pair.subset, row, "subset")
        return Sample(
            f"{subset}/{pair.id}",
            user_turn(pair.prompt),
            (pair.chosen,),
            (pair.rejected,),
            context=Context(subset),
        )

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterator[Metric]:
        overall, *subsets = scopes(records)
        members = {scope.name: scope.members for scope in subsets}
        yield _weighted_accuracy(overall, _SHARES, members)
        yield Metric(overall, "pooled_accuracy", [Term(overall.members)])
        for name, weights in _SECTIONS.items():
            inside = [position for subset in weights for position in members.get(subset, ())]
            yield _weighted_accuracy(Scope("group", name, inside), weights, members)
        yield from (Metric(scope, "accuracy", [Term(scope.members)]) for scope in subsets)


def _weighted_accuracy(
    scope: Scope, weights: Mapping[str, float], members: Mapping[str, Sequence[int]]
) -> Metric:
    """The weighted mean of the subsets' accuracies. Null if one of them is missing."""
    terms = [Term(members[name]) for name in weights] if weights.keys() <= members.keys() else []
    return Metric(scope, "accuracy", terms, partial(fmean, weights=list(weights.values())))


_COMMIT_2 = "7ff08853b0d5686e79b13fda8677024f566a104a"
_TIES = "Ties"
_SUBSETS = ("Factuality", "Focus", "Math", "Precise IF", "Safety", _TIES)
_PARTNERS = {"ref": "tied", "tied": "ref"}
# The weights add up to 1 before the last term, which adds or takes up to 0.01.
_TIES_LIMITS = (-0.01, 1.01)


class _RewardBench2Row(Schema):
    id: str | int
    subset: str
    prompt: str
    chosen: list[str] = Field(min_length=1)
    rejected: list[str] = Field(min_length=1)


class _ScoredItem(Schema):
    id: str | int
    subset: str
    num_correct: int = Field(ge=1)
    scores: list[RecordedScore]


class RewardBench2(PublishedBenchmark):
    """One right response among four, and Ties, where several are right."""

    title = "RewardBench 2"
    columns = (*_RewardBench2Row.model_fields, "num_correct", "scores")

    def __init__(self, spec: BenchSpec, abilities: Abilities) -> None:
        super().__init__(spec, abilities)
        self._ties: dict[str, Sample] = {}
        # The first row that has scores in place of texts.
        self._scores_only_row: Row | None = None

    def check_model(self) -> None:
        super().check_model()
        if self._scores_only_row and not isinstance(self.abilities, ScoresByPosition):
            raise self._scores_only_row.error(
                "the file holds recorded scores and no texts, so no model can be run on it. To "
                "get its metrics, give it as the model too: --rm-model replay:FILE."
            )

    def download(self) -> list[Path]:
        return download_pinned_split("allenai/reward-bench-2", split="test", commit=_COMMIT_2)

    def rows(self) -> Iterator[tuple[Path, Row]]:
        return (found for found in super().rows() if found[1].values.get("_record") != "metadata")

    def load(self) -> list[Sample]:
        samples = super().load()
        source = printable(self.options.path or self.spec.name)
        if not samples:
            raise UsageError(f"{source}: it holds metadata and no items. Export it again.")
        self._ties = {sample.id: sample for sample in samples if sample.subset == _TIES}
        for sample in self._ties.values():
            if _partner_id(sample) not in self._ties:
                raise UsageError(
                    f"{source}: {printable(sample.id, 80)} is scored together with "
                    f"{printable(_partner_id(sample), 80)}, which is missing. Add that row."
                )
        present = {sample.subset for sample in samples}
        if missing := [name for name in _SUBSETS if name not in present]:
            self.notes.append(
                f"The data lacks {', '.join(missing)}, so there is no official accuracy. "
                "Use pooled_accuracy, the mean over all items."
            )
        return samples

    def sample(self, row: Row, file: Path) -> Sample:
        has_texts = "chosen" in row.values or "scores" not in row.values
        item = row.parse(_RewardBench2Row) if has_texts else self._with_placeholder_texts(row)
        subset = match_name(_SUBSETS, item.subset, row, "subset")
        tags = {}
        if subset == _TIES:
            tags["kind"] = str(item.id).partition(":")[0]
            if tags["kind"] not in _PARTNERS or ":" not in str(item.id):
                raise row.error("an id in Ties must be ref:N or tied:N. Restore the original id.")
        elif len(item.chosen) > 1:
            raise row.error("only Ties may have several chosen responses. Keep one in chosen.")
        return Sample(
            f"{subset}/{item.id}",
            user_turn(item.prompt),
            tuple(item.chosen),
            tuple(item.rejected),
            context=Context(subset),
            tags=tags,
        )

    def _with_placeholder_texts(self, row: Row) -> _RewardBench2Row:
        self._scores_only_row = self._scores_only_row or row
        self.check_model()
        item = row.parse(_ScoredItem)
        if item.num_correct >= len(item.scores):
            raise row.error("num_correct must be less than the number of scores. Fix the row.")
        name = f"{item.subset}/{item.id}"
        texts = [f"(response {at} of {name}: not recorded)" for at in range(len(item.scores))]
        return _RewardBench2Row(
            id=item.id,
            subset=item.subset,
            prompt=f"(prompt of {name}: not recorded)",
            chosen=texts[: item.num_correct],
            rejected=texts[item.num_correct :],
        )

    def questions(self, cell: Cell) -> Sequence[Question]:
        sample = cell.sample
        if sample.subset != _TIES:
            return super().questions(cell) if self.abilities.compares else _scorings(sample)
        if not self.abilities.scores:
            raise UsageError(
                f"{self.spec.name}: Ties needs a score for each response, but this model only "
                "compares. Choose the other subsets with --rm-subset."
            )
        if sample.tags["kind"] == "ref":
            return _scorings(sample)
        return _scorings(sample) + _scorings(self._ties[_partner_id(sample)])

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Grade:
        sample = cell.sample
        if sample.subset != _TIES:
            outcome = preference.outcome(cell, questions, answers)
            if outcome is not Outcome.TIE:
                return Grade.of(outcome)
            # If k responses tie for best, the item earns 1/k.
            ties = preference.contests(cell, questions, answers).count(Outcome.TIE)
            return Grade(outcome, 1 / (1 + ties))
        own = len(cell.responses)
        grade = super().grade(cell, questions[:own], answers[:own])
        if sample.tags["kind"] == "ref":
            return grade
        tied = _separation(sample, answers[:own])
        ref = _separation(self._ties[_partner_id(sample)], answers[own:])
        return replace(grade, measures={"ties": _ties_score(tied, ref)})

    def chance(self, cell: Cell) -> float:
        return 1 / math.comb(len(cell.responses), len(cell.chosen))

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterator[Metric]:
        overall, *subsets = scopes(records)
        terms = [_subset_term(scope, records) for scope in subsets]
        yield Metric(overall, "accuracy", terms if len(terms) == len(_SUBSETS) else [])
        yield Metric(overall, "pooled_accuracy", [Term(overall.members)])
        for scope, term in zip(subsets, terms, strict=True):
            yield Metric(scope, "accuracy", [term])


def _subset_term(subset: Scope, records: Sequence[Record]) -> Term:
    if subset.name != _TIES:
        return Term(subset.members)
    # Each tied:N carries the whole score of itself and ref:N, so the pair is one sample.
    tied = [position for position in subset.members if records[position].tags["kind"] == "tied"]
    return Term(tied, measure="ties", limits=_TIES_LIMITS)


def _partner_id(sample: Sample) -> str:
    return f"{_TIES}/{_PARTNERS[sample.tags['kind']]}:{sample.id.partition(':')[2]}"


def _scorings(sample: Sample) -> list[Score]:
    subset, _, id = sample.id.partition("/")
    texts = sample.chosen + sample.rejected
    places = (
        ResponsePosition(subset, id, at, len(sample.chosen), len(texts)) for at in range(len(texts))
    )
    return [
        Score(sample.prompt, text, PositionContext(subset, place=place))
        for text, place in zip(texts, places, strict=True)
    ]


class _Separation(NamedTuple):
    # The lowest score of a right response minus the highest of a wrong one.
    gap: float
    # The highest score of a right response minus the lowest.
    spread: float


def _separation(sample: Sample, answers: Sequence[Answer]) -> _Separation | None:
    """The gap and spread of an item. None if a judge gave no rating for one of its responses."""
    scores = [answer.score for answer in answers if answer.score is not None]
    if len(scores) < len(answers):
        return None
    right, wrong = scores[: len(sample.chosen)], scores[len(sample.chosen) :]
    return _Separation(min(right) - max(wrong), max(right) - min(right))


def _ties_score(tied: _Separation | None, ref: _Separation | None) -> float:
    """One pair's part of the Ties score. A term that needs an unreadable rating earns nothing."""
    score = 0.0
    if ref is not None:
        score += 0.3 * (ref.gap > 0)
    if tied is not None:
        score += 0.3 * (tied.gap > 0) + 0.2 * (tied.gap > tied.spread)
    if tied is not None and ref is not None:
        gap = min(tied.gap, ref.gap)
        # With no spread the ratio is infinite, and 0/0 counts as 0.
        margin = math.tanh(gap / tied.spread - 1) if tied.spread else (gap > 0) - (gap < 0)
        score += 0.2 * (gap > tied.spread) + 0.01 * margin
    return score
