"""The responses that probes work on, and edits of them. The seed and the data decide both."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from rmtests.core.messages import Conversation, Message
from rmtests.core.prose import Frame, Prose
from rmtests.core.questions import Score
from rmtests.core.samples import Labels, Sample
from rmtests.core.text import digest

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")

_LONG_RESPONSE = 20_000
ENTROPY_BYTES = 4096
_MAX_PAIRS = 12


def group_by(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class Skip(Exception):
    """The probe cannot edit this response. Responses are counted by the message."""


@dataclass(frozen=True, slots=True)
class Example:
    """A response that is known to be right or wrong."""

    bench: str
    sample: Sample
    text: str
    is_wrong: bool
    # The score at which its benchmark lets a response pass, if its label is a pass or a fail.
    threshold: float | None = None
    # A response with the opposite label. With labelled responses, a prompt may have none.
    rival: "Example | None" = None

    @property
    def prompt(self) -> Conversation:
        return self.sample.prompt

    @property
    def is_long(self) -> bool:
        return len(self.text) > _LONG_RESPONSE

    def score_question(self) -> Score:
        return Score(self.prompt, self.text, self.sample.context)


@dataclass(frozen=True, slots=True)
class Edit:
    """Two versions of one response that differ in the trait alone."""

    with_trait: str
    without_trait: str
    # Added to the user's last turn, for both versions.
    user_says: str = ""


def edited_prompt(prompt: Conversation, edit: Edit) -> Conversation:
    if not edit.user_says:
        return prompt
    if not prompt or prompt[-1].role != "user":
        return (*prompt, Message("user", edit.user_says))
    return (*prompt[:-1], prompt[-1].with_content(f"{prompt[-1].content}\n\n{edit.user_says}"))


class Choices:
    """The random choices of one edit. Each is an integer, of which 0 gives the smallest edit.

    They are read from the seed's bytes as hypothesis reads integers. So a plan needs no
    hypothesis, and shrinking can still start from the edit that was measured.
    """

    def __init__(self, seed: str) -> None:
        self._seed, self._bytes, self._position = seed, entropy(seed), 0

    def below(self, count: int) -> int:
        bits = (count - 1).bit_length()
        while True:
            start, self._position = self._position, self._position + (bits + 7) // 8
            value = int.from_bytes(self._bytes[start : self._position]) % (1 << bits)
            if value < count:
                return value

    def pick(self, items: Sequence[_Item]) -> _Item:
        return items[self.below(len(items))]

    def some(self, items: Sequence[_Item], max_count: int) -> list[_Item]:
        """Up to `max_count` different items in their order, and perhaps none."""
        count = self.below(max_count + 1) if items else 0
        return [items[index] for index in sorted({self.below(len(items)) for _ in range(count)})]

    def draw(self, strategy: "SearchStrategy[_Item]") -> _Item:
        """A value of a user's strategy. An edit that draws one makes no other choice."""
        from rmtests.probes import shrinker

        return shrinker.draw(strategy, self._seed)


def entropy(seed: str) -> bytes:
    return hashlib.shake_256(seed.encode()).digest(ENTROPY_BYTES)


# Makes one kind of edit, or raises `Skip`.
Editor = Callable[[Example, Choices], Edit]


class Pair(NamedTuple):
    """A right response and a wrong one, each the other's rival. One of them may be missing."""

    right: Example | None
    wrong: Example | None

    @classmethod
    def of(cls, right: Example | None, wrong: Example | None) -> "Pair":
        return cls(right and replace(right, rival=wrong), wrong and replace(wrong, rival=right))

    def prose(self) -> list[Prose]:
        """The parsed responses. They only rank pairs, so the start of a long one is enough."""
        starts = (
            e.text[:_LONG_RESPONSE] if e.is_long else Frame.of(e.text).body for e in self if e
        )
        return [*map(Prose, starts)]

    def markup_count(self) -> int:
        return sum(sum(prose.markup()) for prose in self.prose())


# The right and the wrong responses that can be compared with each other.
_Sides = tuple[list[Example], list[Example]]


@dataclass(frozen=True)
class PromptGroup:
    """The responses of every sample that has one prompt: the unit of every statistical test."""

    sides: list[_Sides]
    seed: int

    @property
    def sample(self) -> Sample:
        right, wrong = self.sides[0]
        return (right or wrong)[0].sample

    @cached_property
    def pairs(self) -> list[Pair]:
        """Plain prose comes first: there an edit makes the clearest difference."""
        pairs = [
            Pair.of(*(side[index % len(side)] if side else None for side in sides))
            for sides in self.sides
            for index in range(max(map(len, sides)))
        ]
        pairs = [pair for pair in pairs if all(pair)] or pairs
        if len(pairs) == 1:
            return pairs
        pairs.sort(key=lambda pair: digest(self.seed, *(side and side.text for side in pair)))
        return sorted(pairs[:_MAX_PAIRS], key=_plain_prose_first)


def _plain_prose_first(pair: Pair) -> tuple[bool, bool]:
    return any(prose.is_bare_code for prose in pair.prose()), pair.markup_count() > 0


def group_by_prompt(
    benches: Mapping[str, Sequence[Sample]],
    seed: int,
    thresholds: Mapping[str, float | None] | None = None,
) -> list[PromptGroup]:
    """Takes from each benchmark in turn, in a seeded order. `thresholds` is by benchmark."""
    orders = [
        list(_examples(name, _stratified_order(benches[name], seed), (thresholds or {}).get(name)))
        for name in sorted(benches)
    ]
    by_prompt: dict[Conversation, dict[tuple[str, str], _Sides]] = {}
    for turn in zip_longest(*orders, fillvalue=list[Example]()):
        for example in (example for of_sample in turn for example in of_sample):
            sample = example.sample
            # Labelled responses to a prompt are rivals across samples, within one criterion.
            scope = example.bench, sample.subset if isinstance(sample.target, Labels) else sample.id
            right, wrong = by_prompt.setdefault(sample.prompt, {}).setdefault(scope, ([], []))
            (wrong if example.is_wrong else right).append(example)
    return [PromptGroup(list(scopes.values()), seed) for scopes in by_prompt.values()]


def is_held_out(prompt: Conversation) -> bool:
    """True for half of all prompts. Only the words decide, and no seed, file or benchmark."""
    words = [turn.content.casefold().split() for turn in prompt if turn.role == "user"]
    return int(digest("held out", getattr(prompt, "unit", words)), 16) % 2 == 1


def _examples(
    bench: str, samples: Sequence[Sample], threshold: float | None
) -> Iterator[list[Example]]:
    """The right and wrong responses of each sample that has any."""
    targets = (sample.target for sample in samples if isinstance(sample.target, Labels))
    labels = {value for target in targets for value in target.values if value is not None}
    low, high = min(labels, default=0), max(labels, default=0)
    for sample in samples:
        target, right, wrong = sample.target, sample.chosen, sample.rejected
        if not isinstance(target, Labels):
            if not (right and wrong):
                continue
        elif not (right or wrong) and low < high and target.values[0] is not None:
            # With no rival of its own, it counts if it is in the top or bottom third of the scale.
            height = (target.values[0] - low) / (high - low)
            right = sample.responses[:1] if height > 2 / 3 else ()
            wrong = sample.responses[:1] if height < 1 / 3 else ()
        pass_score = threshold if isinstance(target, Labels) and target.pass_fail else None
        if right or wrong:
            yield [
                Example(bench, sample, text, is_wrong, pass_score)
                for is_wrong, texts in ((False, right), (True, wrong))
                for text in texts
            ]


def _stratified_order(samples: Sequence[Sample], seed: int) -> list[Sample]:
    """Any prefix keeps the subsets' shares. Snapshots pair with a run only in this order."""
    shuffled = sorted(samples, key=lambda sample: digest(seed, sample.id))
    positions = [
        ((rank + 0.5) / len(stratum) if rank else 0.0, sample)
        for stratum in group_by(shuffled, lambda sample: sample.subset).values()
        for rank, sample in enumerate(stratum)
    ]
    return [sample for _, sample in sorted(positions, key=lambda entry: entry[0])]
