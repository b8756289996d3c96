"""A small set in RM-Bench's shape, so that a first run needs no download."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rmtests.benchmarks.base import BenchSpec
from rmtests.benchmarks.rmbench import RMBench
from rmtests.core.options import Options, validated
from rmtests.core.questions import Abilities
from rmtests.core.samples import Record
from rmtests.stats.metrics import Metric


class Starter(RMBench):
    """A small set that ships with the package, so that a first run needs no download."""

    title = "Starter samples"

    def __init__(self, spec: BenchSpec, abilities: Abilities) -> None:
        validated(Options, spec.options, spec.name)
        super().__init__(spec, abilities)
        self.notes.append(
            "Model-written and model-labelled, to try a set-up. Not a benchmark result."
        )

    def download(self) -> list[Path]:
        return [Path(__file__).with_name("starter.json")]

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterable[Metric]:
        return [metric for metric in super().metrics(records) if metric.scope.name != "leaderboard"]
