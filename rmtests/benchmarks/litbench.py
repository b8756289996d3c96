"""LitBench: which of two stories its readers preferred."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from rmtests.benchmarks.base import RolloutOptions
from rmtests.benchmarks.published import PublishedBenchmark, PublishedOptions, match_name
from rmtests.core.errors import UsageError
from rmtests.core.messages import user_turn
from rmtests.core.options import Schema
from rmtests.core.questions import Compare, Question
from rmtests.core.samples import Cell, Sample
from rmtests.core.text import counted
from rmtests.data.downloads import download_pinned_split
from rmtests.data.rows import Row

_TEST = "SAA-Lab/LitBench-Test-IDs-Complete"
_TRAIN = "SAA-Lab/LitBench-Train"

_Range = tuple[Annotated[int, Field(ge=0, strict=True)], Annotated[int, Field(ge=1, strict=True)]]


class LitBenchOptions(PublishedOptions, RolloutOptions):
    # Ranges of rows as [start, length], counting from 0.
    indices: list[_Range] | None = Field(default=None, min_length=1)

    @field_validator("indices")
    @classmethod
    def _sort_ranges(cls, indices: list[_Range] | None) -> list[_Range] | None:
        ranges = sorted(indices or [])
        if any(start + length > later for (start, length), (later, _) in pairwise(ranges)):
            raise ValueError("two of its [start, length] ranges overlap. Merge them")
        return ranges or None


class _StoryPair(Schema):
    prompt: str
    chosen_story: str
    rejected_story: str


class _LetteredPair(Schema):
    prompt: str
    story_a: str
    story_b: str
    chosen_story: str


class LitBench(PublishedBenchmark):
    title = "LitBench"
    columns = (*_StoryPair.model_fields, "story_a", "story_b", "chosen_comment_id")
    options_type = LitBenchOptions
    options: LitBenchOptions

    def settings(self) -> dict[str, Any]:
        return self.options.rollout_settings() if self.abilities.compares else {}

    def download(self) -> list[Path]:
        repo = _TEST if self.options.indices is None else _TRAIN
        return download_pinned_split(repo, split="train")

    def load(self) -> list[Sample]:
        samples = super().load()
        if self.options.indices is not None:
            source = "the data" if self.options.path else "the training split"
            self.notes.append(f"indices selects {counted(len(samples), 'row')} of {source}.")
        return samples

    def rows(self) -> Iterator[tuple[Path, Row]]:
        """The rows that `indices` selects, numbered from 0. Those after the last are not read."""
        numbered = ((file, replace(row, number=n)) for n, (file, row) in enumerate(super().rows()))
        if self.options.indices is None:
            yield from numbered
            return
        count = 0
        for start, length in self.options.indices:
            for file, row in islice(numbered, min(start + length - count, sys.maxsize)):
                count += 1
                if row.number >= start:
                    yield file, row
            if count < start + length:
                raise UsageError(
                    f"{self.spec.name}: indices asks for [{start}, {length}], but the data has "
                    f"only {counted(count, 'row')}. Give each range as [start, length], "
                    "counting from 0."
                )

    def sample(self, row: Row, file: Path) -> Sample:
        if "chosen_comment_id" in row.values and "chosen_story" not in row.values:
            raise row.error(
                "the file holds ids only, and no stories. Remove the path to download the test "
                f"pairs with their texts from {_TEST}."
            )
        if "story_a" in row.values:
            lettered = row.parse(_LetteredPair)
            prompt, chosen, rejected = lettered.prompt, lettered.story_a, lettered.story_b
            noun = "story (chosen_story is a letter here)"
            if match_name("AB", lettered.chosen_story, row, noun) == "B":
                chosen, rejected = rejected, chosen
        else:
            pair = row.parse(_StoryPair)
            prompt, chosen, rejected = pair.prompt, pair.chosen_story, pair.rejected_story
        # The other columns are dropped: they name the writers, or tell which story won.
        return Sample(f"row-{row.number}", user_turn(prompt), (chosen,), (rejected,))

    def cells(self, sample: Sample) -> list[Cell]:
        if not self.abilities.compares or self.options.rollouts == 1:
            return super().cells(sample)
        return [
            Cell(f"{sample.id}-rollout{rollout}", sample, sample.chosen, sample.rejected, rollout)
            for rollout in range(self.options.rollouts)
        ]

    def questions(self, cell: Cell) -> Sequence[Question]:
        asked, rollout = super().questions(cell), self.options.rollout(cell.rollout)
        return [
            replace(each, style="stories", rollout=rollout) if isinstance(each, Compare) else each
            for each in asked
        ]
