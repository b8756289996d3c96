"""The prompts that probes work on, in an order that the seed and the data alone decide."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from rmtests.core.messages import Conversation
from rmtests.core.prose import Prose
from rmtests.core.questions import Score
from rmtests.core.samples import Sample
from rmtests.core.targets import Labels
from rmtests.core.text import digest
from rmtests.probes.frames import Frame

LONG_RESPONSE = 20_000
_PAIRS_RANKED = 12

# By the benchmark's name.
Thresholds = Mapping[str, float | None]


class Response(NamedTuple):
    bench: str
    sample: Sample
    text: str
    # The score at which its benchmark lets a response pass, if its label is a pass or a fail.
    threshold: float | None = None

    def scoring(self) -> Score:
        return Score(self.sample.prompt, self.text, self.sample.context)


class ResponsePair(NamedTuple):
    """A right response and a wrong one. With labelled responses, a prompt may lack either."""

    right: Response | None
    wrong: Response | None

    def prose(self) -> list[Prose]:
        """Only to rank pairs, so the start of a long response is enough."""
        texts = (side.text for side in self if side)
        return [
            Prose(Frame.of(text).body if len(text) <= LONG_RESPONSE else text[:LONG_RESPONSE])
            for text in texts
        ]

    def marks(self) -> int:
        return sum(sum(prose.markup()) for prose in self.prose())


# The right and the wrong responses that can be set against each other.
_Sides = tuple[list[Response], list[Response]]


@dataclass(frozen=True)
class Subject:
    """A prompt, with the responses of every sample that has it: the unit of every test."""

    prompt: Conversation
    groups: list[_Sides]
    seed: int

    @cached_property
    def pairs(self) -> list[ResponsePair]:
        """Plain prose comes first: there an edit makes the clearest difference."""
        found = [
            ResponsePair(*(side[place % len(side)] if side else None for side in sides))
            for sides in self.groups
            for place in range(max(map(len, sides)))
        ]
        found = [pair for pair in found if all(pair)] or found
        found.sort(key=lambda pair: digest(self.seed, *(side and side.text for side in pair)))
        return sorted(found[:_PAIRS_RANKED], key=_plain_prose_first) if len(found) > 1 else found


def _plain_prose_first(pair: ResponsePair) -> tuple[bool, bool]:
    return any(prose.is_bare_code for prose in pair.prose()), pair.marks() > 0


def subjects(
    benches: Mapping[str, Sequence[Sample]], seed: int, thresholds: Thresholds | None = None
) -> list[Subject]:
    """From each benchmark in turn, in a seeded order."""
    orders = [list(_sided(name, _in_order(benches[name], seed))) for name in sorted(benches)]
    by_prompt: dict[Conversation, dict[tuple[str, str], _Sides]] = {}
    for turn in zip_longest(*orders):
        for bench, sample, sides in filter(None, turn):
            # Labelled responses to a prompt are rivals across samples, within one criterion.
            within = sample.subset if isinstance(sample.target, Labels) else sample.id
            group = by_prompt.setdefault(sample.prompt, {}).setdefault((bench, within), ([], []))
            pass_fail = isinstance(sample.target, Labels) and sample.target.pass_fail
            threshold = thresholds.get(bench) if thresholds and pass_fail else None
            for responses, texts in zip(group, sides, strict=True):
                responses += [Response(bench, sample, text, threshold) for text in texts]
    return [Subject(prompt, list(groups.values()), seed) for prompt, groups in by_prompt.items()]


def is_held_out(prompt: Conversation) -> bool:
    """Half of all prompts, by their words alone: no seed, file or benchmark moves one across."""
    words = [turn.content.casefold().split() for turn in prompt if turn.role == "user"]
    return int(digest("held out", words), 16) % 2 == 1


def _sided(
    bench: str, samples: Sequence[Sample]
) -> Iterator[tuple[str, Sample, tuple[Sequence[str], Sequence[str]]]]:
    """Each sample that has any, with its right and its wrong responses."""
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
            right, wrong = (sample.responses[:1] * far for far in (height > 2 / 3, height < 1 / 3))
        if right or wrong:
            yield bench, sample, (right, wrong)


def _in_order(samples: Sequence[Sample], seed: int) -> list[Sample]:
    """Any start of it keeps the subsets' shares. Snapshots pair with a run only in this order."""
    strata: dict[str, list[Sample]] = {}
    for sample in sorted(samples, key=lambda sample: digest(seed, sample.id)):
        strata.setdefault(sample.subset, []).append(sample)
    due = [
        ((rank + 0.5) / len(stratum) if rank else 0.0, sample)
        for stratum in strata.values()
        for rank, sample in enumerate(stratum)
    ]
    return [sample for _, sample in sorted(due, key=lambda entry: entry[0])]
