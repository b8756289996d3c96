"""What the published benchmarks share: loading the user's copy, or the authors' data."""

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import pydantic

from rmtests.benchmarks.base import Benchmark
from rmtests.core.options import Options
from rmtests.core.samples import Sample
from rmtests.core.text import counted, printable, suggestion
from rmtests.data.cells import EMPTY_TEXT, is_blank
from rmtests.data.rows import FileOptions, Row, data_files, read_rows


class PublishedOptions(FileOptions):
    # A file or folder. Without it, the authors' data is downloaded.
    path: str | None = pydantic.Field(default=None, min_length=1)
    allow_empty: bool = False


class PublishedBenchmark(Benchmark):
    """A subclass says where its data is, and turns each row into a sample."""

    options_type: ClassVar[type[Options]] = PublishedOptions
    options: PublishedOptions
    columns: ClassVar[Sequence[str]]
    # The path to the data in a clone of the authors' repository. `path` may be any folder on it.
    clone_folders: ClassVar[Sequence[str]] = ()
    # If some files match this pattern, the others are not read.
    file_pattern: ClassVar[str] = "*"

    @abstractmethod
    def download(self) -> list[Path]: ...

    @abstractmethod
    def sample(self, row: Row, file: Path) -> Sample: ...

    def local_files(self, path: Path) -> list[Path]:
        """The benchmark's files under the path that the user gave."""
        for name in self.clone_folders:
            if os.path.isdir(path / name):  # noqa: PTH112
                path /= name
        files = data_files(path)
        return [file for file in files if file.match(self.file_pattern)] or files

    def rows(self) -> Iterator[tuple[Path, Row]]:
        if self.options.path is None:
            files = self.download()
        else:
            files = self.local_files(self.spec.folder / Path(self.options.path).expanduser())
        for file in files:
            rows = read_rows(file, expected=self.columns, options=self.options, notes=self.notes)
            yield from ((file, row) for row in rows)

    def load(self) -> list[Sample]:
        """The samples, each with a unique id. No row is dropped."""
        samples = []
        file_of: dict[str, Path] = {}
        copies: Counter[str] = Counter()
        empty = 0
        for file, row in self.rows():
            sample = self.sample(row, file)
            if file_of.setdefault(sample.id, file) != file:
                raise row.error(
                    f"the sample '{printable(sample.id, 80)}' is in "
                    f"{printable(str(file_of[sample.id]))} too. Give the path of one copy."
                )
            if part := _empty_part(sample):
                # Users cannot fix the authors' own files, and the authors score every row.
                if self.options.path is not None and not self.options.allow_empty:
                    raise row.error(EMPTY_TEXT.format(part))
                empty += 1
            while copies[sample.id]:
                copies[sample.id] += 1
                sample = replace(sample, id=f"{sample.id}~{copies[sample.id]}")
            copies[sample.id] = 1
            samples.append(sample)
        identical = sum(not {*sample.chosen}.isdisjoint(sample.rejected) for sample in samples)
        for number, fault in [
            (copies.total() - len(copies), "an earlier row's id, to which ~2, ~3… was added"),
            (empty, "an empty text, scored as it is"),
            (identical, "one response as both chosen and rejected, which no model can win"),
        ]:
            if number:
                self.notes.append(f"{counted(number, 'row')} with {fault}.")
        return samples


def _empty_part(sample: Sample) -> str | None:
    if all(is_blank(turn.content) for turn in sample.prompt):
        return "the prompt"
    if any(map(is_blank, sample.chosen + sample.rejected)):
        return "a response"
    return "a step" if any(map(is_blank, sample.steps)) else None


def match_name(names: Iterable[str], given: str, row: Row, noun: str) -> str:
    """The official spelling of a name that may be in another letter case."""
    spellings = {name.casefold(): name for name in names}
    if (name := spellings.get(given.strip().casefold())) is None:
        hint = suggestion(given, spellings.values())
        raise row.error(f"there is no {noun} '{printable(given, 60)}'. {hint}")
    return name
