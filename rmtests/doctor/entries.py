"""A data set's texts and labels, each with its place in the user's file."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rmtests.benchmarks.base import OwnDataBenchmark
from rmtests.benchmarks.published import PublishedBenchmark
from rmtests.core.files import short_path
from rmtests.core.messages import Conversation, prompt_text
from rmtests.core.samples import Preference, Sample
from rmtests.data.labels import LabelDataset
from rmtests.data.pairs import TIE, PairDataset
from rmtests.data.seen import squeezed
from rmtests.data.votes import Rated
from rmtests.scaffold.data import LoadedData

_WHERE = re.compile(r"(.*), row (\d+)(?: \(line (\d+)\))?")


class Place(NamedTuple):
    file: str
    row: int
    line: int | None

    @classmethod
    def of(cls, where: str) -> "Place":
        file, row, line = _WHERE.findall(where)[0]
        return cls(short_path(file), int(row), int(line) if line else None)


class Entry(NamedTuple):
    """What one row says under one criterion. If each vote is a row, what those rows say."""

    # The `Row.where` of each row.
    rows: tuple[str, ...]
    id: str
    prompt: str
    criterion: str
    responses: tuple[str, ...]
    # None for a tie, and for a response that nobody labelled.
    labels: tuple[float | None, ...]
    # Whether the labels only say which response is chosen (1) over which (0).
    is_preference: bool
    # Hashes that ignore white space and letter case: of each response with its prompt and
    # criterion, and of the independent unit, which is the prompt if there is one.
    keys: tuple[int, ...]
    unit: int


class Finding(NamedTuple):
    """A set of entries that share a problem."""

    problem: str
    entries: Sequence[Entry]

    @property
    def rows(self) -> tuple[str, ...]:
        return tuple(row for entry in self.entries for row in entry.rows)


def read_entries(data: LoadedData) -> list[Entry]:
    """Empty for solutions in steps and for tasks, which have no labelled responses.

    The data is read again, because a sample does not say where it came from.
    """
    benchmark, spec = data.benchmark, data.benchmark.spec
    if isinstance(benchmark, PublishedBenchmark):
        ids = {sample.id for sample in data.samples if isinstance(sample.target, Preference)}
        reader = type(benchmark)(spec, benchmark.abilities)
        samples = ((reader.sample(row, file), row.where) for file, row in reader.rows())
        return [_preference(sample, (where,)) for sample, where in samples if sample.id in ids]
    if isinstance(benchmark, OwnDataBenchmark):
        dataset = benchmark.dataset_type(spec.name, spec.folder, benchmark.options)
        if isinstance(dataset, PairDataset):
            return list(_pair_entries(dataset))
        if isinstance(dataset, LabelDataset):
            return list(_label_entries(dataset))
    return []


def _pair_entries(dataset: PairDataset) -> Iterator[Entry]:
    for pair in dataset.read_pairs():
        entry = _preference(
            pair.sample(), (pair.where, *pair.also_in), dataset.has_implicit_prompts
        )
        yield entry._replace(labels=(None, None)) if pair.label == TIE else entry


def _preference(sample: Sample, rows: tuple[str, ...], is_implicit: bool = False) -> Entry:
    labels = (1,) * len(sample.chosen) + (0,) * len(sample.rejected)
    hashes = _hashes(sample.prompt, "", sample.responses, is_implicit)
    return Entry(
        rows, sample.id, prompt_text(sample.prompt), "", sample.responses, labels, True, *hashes
    )


def _label_entries(dataset: LabelDataset) -> Iterator[Entry]:
    by_row: dict[tuple[str, str], list[Rated]] = {}
    for one in dataset.read_responses():
        by_row.setdefault((one.where, one.info.context.criterion), []).append(one)
    for (where, criterion), members in by_row.items():
        first = members[0]
        texts, labels = zip(*((one.texts[0], one.label) for one in members), strict=True)
        hashes = _hashes(first.prompt, criterion, texts, is_implicit=False)
        rows, prompt = (where, *first.also_in), prompt_text(first.prompt)
        yield Entry(rows, first.info.id, prompt, criterion, texts, labels, False, *hashes)


def _hashes(
    prompt: Conversation, criterion: str, responses: Sequence[str], is_implicit: bool
) -> tuple[tuple[int, ...], int]:
    asked = squeezed(prompt_text(prompt))
    # An implicit prompt ends where its pair's texts part, so only the whole text is comparable.
    opening = f"{criterion} {asked}" if is_implicit else f"{criterion} {hash(asked)} "
    keys = tuple(hash(opening + squeezed(text)) for text in responses)
    has_prompt = any(turn.content for turn in prompt if turn.role != "system")
    return keys, hash(asked if has_prompt else frozenset(keys))
