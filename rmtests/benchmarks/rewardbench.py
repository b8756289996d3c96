"""RewardBench and RewardBench 2."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from rmtests.benchmarks.published import PublishedBenchmark, match_name
from rmtests.core.messages import user_turn
from rmtests.core.options import Schema
from rmtests.core.questions import Context
from rmtests.core.samples import Record, Sample
from rmtests.data.hub import download_pinned_split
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
                "accuracy. pooled_accuracy counts every pair alike."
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
