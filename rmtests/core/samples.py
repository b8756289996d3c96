"""A benchmark's data, its test items, and their outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from types import MappingProxyType
from typing import Literal

from rmtests.core.messages import Conversation, Message, response_key
from rmtests.core.questions import NO_CONTEXT, Context
from rmtests.core.text import digest


@dataclass(frozen=True, slots=True)
class Preference:
    """The first `chosen` responses are each better than all the others."""

    chosen: int = 0


# What `rmtests review` did to a label. A "picked" one was added to a row that had none.
Review = Literal["", "confirmed", "corrected", "picked"]


@dataclass(frozen=True, slots=True)
class Labels:
    """A label for each response: 1 for a pass and 0 for a fail, or a number on a scale."""

    # None for a response that nobody labelled.
    values: tuple[float | None, ...]
    pass_fail: bool = True
    # For each response, each rater's label by the rater's name. Empty if the data names no raters.
    votes: tuple[Mapping[str, float], ...] = ()
    # For each response. Empty if none was reviewed.
    reviews: tuple[Review, ...] = ()


@dataclass(frozen=True, slots=True)
class FirstError:
    """The first wrong step of a solution, from 0, or -1 if all are right."""

    step: int


Target = Preference | Labels | FirstError


def better_and_worse(
    target: Target, responses: tuple[str, ...]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The responses that are known to be good, and those that are known to be worse."""
    match target:
        case Preference(chosen):
            return responses[:chosen], responses[chosen:]
        case FirstError():
            return (), ()
    known = [value for value in target.values if value is not None]
    best, worst = (1, 0) if target.pass_fail else (max(known, default=0), min(known, default=0))
    if best == worst:
        return (), ()
    labelled = list(zip(responses, target.values, strict=True))
    return (
        tuple(response for response, value in labelled if value == best),
        tuple(response for response, value in labelled if value == worst),
    )


class MissingPrompt(tuple[Message, ...]):
    """The prompt of a row that has none. Such rows share a prompt only if `unit` is the same."""

    unit = ""

    @classmethod
    def of(cls, turns: Conversation, unit: str) -> "MissingPrompt":
        prompt = cls(turns)
        prompt.unit = unit
        return prompt

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and getattr(other, "unit", "") == self.unit

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.unit)


# The name of the subset or slice for samples that have none, while other samples have one.
BLANK = "blank"

_NO_NAMES: Mapping[str, str] = MappingProxyType({})
_NO_MEASURES: Mapping[str, float] = MappingProxyType({})
_NO_PREFERENCE = Preference()


@dataclass(frozen=True, slots=True, init=False)
class Sample:
    """A prompt, its responses, and what is known about them."""

    # Unique in its benchmark, and the same whichever file it was read from.
    id: str
    prompt: Conversation
    # Each is a text, or a `Trajectory` of messages.
    responses: tuple[str, ...]
    target: Target
    # A solution that is judged step by step.
    steps: tuple[str, ...]
    context: Context
    # Column and value of each slice that it is in. Each slice gets metrics of its own.
    slices: Mapping[str, str]
    # Whatever else `Benchmark.metrics` must know, since it sees no text. Stored in snapshots.
    tags: Mapping[str, str]
    # Its subset if the data names none. Unlike the context's, a model never sees it.
    default_subset: str
    # Its digest in a snapshot of format 1, if that differs. See `migrate.rows`.
    earlier_digest: str

    def __init__(
        self,
        id: str,
        prompt: Conversation,
        chosen: Sequence[str] = (),
        rejected: Sequence[str] = (),
        *,
        responses: tuple[str, ...] = (),
        target: Target = _NO_PREFERENCE,
        steps: tuple[str, ...] = (),
        label: int | None = None,
        context: Context = NO_CONTEXT,
        slices: Mapping[str, str] = _NO_NAMES,
        tags: Mapping[str, str] = _NO_NAMES,
        default_subset: str = "",
        earlier_digest: str = "",
    ) -> None:
        """`chosen` and `rejected` are short for a `Preference`, and `label` for a `FirstError`."""
        if (chosen or rejected) and (responses or label is not None):
            raise TypeError("Give a Sample `chosen` and `rejected`, or `responses`, or a `label`.")
        if chosen or rejected:
            responses, target = (*chosen, *rejected), Preference(len(chosen))
        elif label is not None:
            target = FirstError(label)
        given = (id, prompt, responses, target, steps, context, slices, tags, default_subset)
        for name, value in zip(Sample.__slots__, (*given, earlier_digest), strict=True):
            object.__setattr__(self, name, value)

    @property
    def chosen(self) -> tuple[str, ...]:
        return better_and_worse(self.target, self.responses)[0]

    @property
    def rejected(self) -> tuple[str, ...]:
        return better_and_worse(self.target, self.responses)[1]

    @property
    def label(self) -> int | None:
        """The first wrong step, for a sample whose target is a `FirstError`."""
        return self.target.step if isinstance(self.target, FirstError) else None

    @property
    def subset(self) -> str:
        return self.context.subset or self.default_subset

    def content_digest(self) -> str:
        """The digest by which it is paired with a sample of a snapshot."""
        if isinstance(self.target, Labels):
            # The rows of a group may come in any order.
            labelled = sorted(zip(_keys(self.responses), self.target.values, strict=True), key=repr)
            return digest(self.prompt, *zip(*labelled, strict=True), self.context.criterion)[:16]
        sides = _keys(self.chosen), _keys(self.rejected)
        return digest(self.prompt, *sides, self.steps, self.label)[:16]

    def prompt_digest(self) -> str:
        """Samples with the same digest are one unit in every interval, test, draw and shard.

        Empty for a prompt without text. Such a sample is a unit of its own.
        """
        if isinstance(self.prompt, MissingPrompt):
            return self.prompt.unit
        return digest(self.prompt)[:12] if any(turn.content for turn in self.prompt) else ""


def _keys(responses: Sequence[str]) -> list[str | Conversation]:
    return [response_key(response) for response in responses]


def with_blanks_named(samples: list[Sample]) -> list[Sample]:
    """Put samples without a subset or slice into `BLANK`, so that a `*` gate reads them too."""
    subsets = {sample.subset for sample in samples}
    blank_subset = BLANK if any(subsets) else ""
    while blank_subset and blank_subset in subsets:
        blank_subset += "_"
    blank_slices = {column: BLANK for sample in samples for column in sample.slices}

    def named(sample: Sample) -> Sample:
        if blank_subset and not sample.subset:
            sample = replace(sample, default_subset=blank_subset)
        if len(sample.slices) < len(blank_slices):
            sample = replace(sample, slices={**blank_slices, **sample.slices})
        return sample

    return list(map(named, samples))


@dataclass(frozen=True, slots=True)
class Cell:
    """One test item: some or all of a sample's responses."""

    id: str
    sample: Sample
    chosen: tuple[str, ...] = ()
    rejected: tuple[str, ...] = ()
    rollout: int = 0

    @property
    def responses(self) -> tuple[str, ...]:
        """The responses that the cell compares, or else all responses of its sample."""
        return self.chosen + self.rejected or self.sample.responses


class Outcome(StrEnum):
    CORRECT = "correct"
    WRONG = "wrong"
    TIE = "tie"
    UNREADABLE = "unreadable"
    # Scored, with no label to compare the score with.
    UNLABELLED = "unlabelled"
    UNSCORED = "unscored"
    # The model does not apply to the row, so no metric counts it.
    INAPPLICABLE = "inapplicable"
    # Planned, but left out on purpose: deselected, in another shard, or past an early stop.
    SKIPPED = "skipped"

    @property
    def measured(self) -> bool:
        return self not in (Outcome.UNSCORED, Outcome.SKIPPED, Outcome.INAPPLICABLE)

    @property
    def miss(self) -> bool:
        """Whether its test does not pass."""
        return self not in (Outcome.CORRECT, Outcome.UNLABELLED, Outcome.INAPPLICABLE)

    @property
    def covered(self) -> bool:
        return self in (Outcome.CORRECT, Outcome.WRONG, Outcome.TIE, Outcome.UNLABELLED)


@dataclass(frozen=True, slots=True)
class Grade:
    """The outcome of a cell."""

    outcome: Outcome
    # From 0 to 1: what the cell adds to an accuracy.
    credit: float = 0.0
    # Other numbers that metrics are made of, such as a margin. Stored in snapshots.
    measures: Mapping[str, float] = field(default_factory=lambda: _NO_MEASURES)

    @classmethod
    def of(cls, outcome: Outcome) -> "Grade":
        """Full credit if correct, else none."""
        return _PLAIN_GRADES[outcome]


_PLAIN_GRADES = {outcome: Grade(outcome, float(outcome is Outcome.CORRECT)) for outcome in Outcome}


@dataclass(frozen=True, slots=True)
class Record:
    """A sample's grades without its text: all that metrics and snapshots are made from."""

    id: str
    digest: str
    subset: str
    slices: Mapping[str, str]
    tags: Mapping[str, str]
    # In the order of the sample's cells.
    grades: tuple[Grade, ...]
    # `Sample.prompt_digest`. Empty if it is not known, and then the sample stands alone.
    prompt: str = ""
    # As in `Sample`.
    earlier_digest: str = ""
    # A digest of the data's other columns that the model reads. Empty if it reads none.
    columns: str = ""
    # What a scalar model gave each of its responses or steps. Kept in results, not in snapshots.
    scores: tuple[float, ...] = ()

    def graded(self, grades: tuple[Grade, ...], scores: tuple[float, ...] = ()) -> "Record":
        """As `dataclasses.replace`, which is too slow to call several times for each sample."""
        names = (self.id, self.digest, self.subset, self.slices, self.tags)
        return Record(*names, grades, self.prompt, self.earlier_digest, self.columns, scores)

    @property
    def complete(self) -> bool:
        return all(grade.outcome.measured for grade in self.grades)

    @property
    def applies(self) -> bool:
        return not self.grades or self.grades[0].outcome is not Outcome.INAPPLICABLE

    @property
    def skipped(self) -> bool:
        return all(grade.outcome is Outcome.SKIPPED for grade in self.grades)
