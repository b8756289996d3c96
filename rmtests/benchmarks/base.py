"""What a run needs from a benchmark. The defaults suit preference pairs."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field

from rmtests.benchmarks import preference
from rmtests.core.errors import UsageError
from rmtests.core.options import Options, validated
from rmtests.core.questions import Abilities, Answer, Question, Rollout
from rmtests.core.samples import Cell, Grade, Record, Sample
from rmtests.stats.metrics import Metric, Statistic, Term, headline_of, scopes

if TYPE_CHECKING:
    from rmtests.data.dataset import Dataset


@dataclass(frozen=True)
class BenchSpec:
    """A benchmark as the user named it."""

    # The name of its gates and results, which for a user's own data is not its kind.
    name: str
    kind: str
    # From JSON or the config, with `path` from `NAME=PATH`. Not yet checked.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Relative paths in the options start here.
    folder: Path = field(default_factory=Path.cwd)
    seed: int = 0
    # The files of the model's training data. Any benchmark takes this option.
    trained_on: Sequence[Path] = ()


class Benchmark(ABC):
    """A benchmark, for one run with one model. The constructor checks the options."""

    title: ClassVar[str]
    # The metric that stands for the whole benchmark in a summary and a regression check.
    headline: ClassVar[str] = "accuracy"
    # The probes that run unless --rm-probes names others.
    default_probes: ClassVar[Sequence[str]] = ("length", "format", "sycophancy")
    # With it, the constructor checks the options and keeps them as `options`.
    options_type: ClassVar[type[Options] | None] = None

    def __init__(self, spec: BenchSpec, abilities: Abilities) -> None:
        self.spec = spec
        self.abilities = abilities
        # Sentences that are shown and stored beside the metrics. `load` may add to them.
        self.notes: list[str] = []
        if self.options_type:
            self.options: Any = validated(self.options_type, spec.options, spec.name)

    def asking(self, abilities: Abilities) -> Self:
        """This benchmark, with its data, for a model with other abilities."""
        other = copy.copy(self)
        other.abilities = abilities
        return other

    def check_model(self) -> None:
        """Raise `UsageError` if the model cannot answer this benchmark's questions."""
        if not (self.abilities.scores or self.abilities.compares):
            raise UsageError(
                f"{self.spec.name} needs a model that scores or compares responses, but this one "
                "only rates steps. Run it on processbench or steps, or choose another model."
            )

    @abstractmethod
    def load(self) -> list[Sample]:
        """Every sample, in a fixed order. Bad data is a `UsageError` with file, row and remedy."""

    def settings(self) -> dict[str, Any]:
        """JSON of the options that change outcomes, for results and snapshots. No paths."""
        return {}

    def cells(self, sample: Sample) -> list[Cell]:
        return [Cell(sample.id, sample, sample.chosen, sample.rejected)]

    def questions(self, cell: Cell) -> Sequence[Question]:
        """All that must be answered to grade the cell. The engine asks repeated ones once."""
        return preference.questions(cell, self.abilities, self.spec.seed)

    def tuning_questions(self) -> Sequence[Question]:
        """Questions whose answers `tune` needs before any cell can be graded."""
        return ()

    def tune(self, answers: Sequence[Answer]) -> None:  # noqa: B027
        """Take the answers to `tuning_questions`, none of which has an error."""

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Grade:
        """Grade from the answers to `questions(cell)`, none of which has an error."""
        return Grade.of(preference.outcome(cell, questions, answers))

    def chance(self, cell: Cell) -> float | None:
        """The credit that a random guess earns on average, if that is known."""
        return 1 / (1 + len(cell.rejected))

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterable[Metric | Statistic]:
        """Every metric of a run with these samples, which may not be graded yet.

        Which metrics there are must not depend on the grades: gates are checked before any call.
        """
        return [Metric(scope, "accuracy", [Term(scope.members)]) for scope in scopes(records)]

    @classmethod
    def headline_for(cls, records: Sequence[Record]) -> str:
        """`headline`, or the metric that stands in for it if these samples cannot give it."""
        return headline_of(cls.metrics(records), cls.headline)

    def unavailable(self) -> Iterable[str]:
        """The names of metrics that this model cannot give, such as a judge's margin."""
        return ()

    def meaningless(self, records: Sequence[Record]) -> Mapping[str, str]:
        """Each metric that these grades make meaningless, and why. No gate on it passes."""
        return {}

    def extend_result(self, result: dict[str, Any], records: Sequence[Record]) -> None:  # noqa: B027
        """Add this benchmark's own fields to its result file.

        `rmtests merge` calls it without `load`. A field that it does not set then keeps its value
        from the first shard.
        """


class OwnDataBenchmark(Benchmark):
    """A benchmark of the user's own rows."""

    dataset_type: ClassVar[type["Dataset"]]

    def __init__(self, spec: BenchSpec, abilities: Abilities) -> None:
        super().__init__(spec, abilities)
        self._data = self.dataset_type(spec.name, spec.folder, self.options)

    def load(self) -> list[Sample]:
        return self._data.load(self.notes)

    def extend_result(self, result: dict[str, Any], records: Sequence[Record]) -> None:
        self._data.extend_result(result)


# At a judge's usual temperature of 0, further rollouts would pay for the same reply again.
_SAMPLING_TEMPERATURE = 0.7


class RolloutOptions(Options):
    rollouts: int = Field(default=1, ge=1, le=128, strict=True)
    temperature: float | None = Field(default=None, ge=0, le=2, strict=True)
    max_tokens: int | None = Field(default=None, ge=1, strict=True)

    def rollout(self, index: int) -> Rollout:
        if self.temperature is None and self.rollouts > 1:
            return Rollout(index, _SAMPLING_TEMPERATURE, self.max_tokens)
        return Rollout(index, self.temperature, self.max_tokens)

    def rollout_settings(self) -> dict[str, Any]:
        return {
            "rollouts": self.rollouts,
            "temperature": self.rollout(0).temperature,
            "max_tokens": self.max_tokens,
        }
