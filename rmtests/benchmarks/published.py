"""What the published benchmarks share: loading the user's copy, or the authors' data."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import pydantic

from rmtests.benchmarks.base import Benchmark
from rmtests.core.options import Options
from rmtests.core.samples import Sample
from rmtests.core.text import counted, printable, suggestion
from rmtests.data.cells import EMPTY_TEXT, is_blank
from rmtests.data.dataset import with_unique_ids
from rmtests.data.rows import FileOptions, Row, data_files, read_rows


class PublishedOptions(FileOptions):
    # A file or folder. Without it, the authors' data is downloaded.
    path: str | None = pydantic.Field(default=None, min_length=1)
    allow_empty: bool = False


class PublishedBenchmark(Benchmark):
    """A public benchmark. A subclass says where its data is, and turns each row into a sample."""

    options_type: ClassVar[type[Options]] = PublishedOptions
    options: PublishedOptions
    columns: ClassVar[Sequence[str]]
    # The path to the data in a clone of the authors' repository. `path` may be any folder on it.
    clone_folders: ClassVar[Sequence[str]] = ()
    # If some files match this pattern, the others are not read.
    file_pattern: ClassVar[str] = "*"
    # Whether a user's file may repeat an id, which then gets a number.
    allows_repeated_ids: ClassVar[bool] = True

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
        # Users cannot fix the authors' own files, and the authors score every row.
        is_users_copy = self.options.path is not None
        empty = 0
        for file, row in self.rows():
            samples.append(sample := self.sample(row, file))
            earlier = file_of.get(sample.id)
            if earlier and (earlier != file or (is_users_copy and not self.allows_repeated_ids)):
                raise row.error(
                    f"the id '{printable(sample.id, 80)}' is used twice: it is in "
                    f"{printable(str(earlier))} too. Give each row its own id, or give the path of "
                    "only one copy of the data."
                )
            file_of[sample.id] = file
            if part := _empty_part(sample):
                if is_users_copy and not self.options.allow_empty:
                    raise row.error(EMPTY_TEXT.format(part))
                empty += 1
        samples, repeats = with_unique_ids(samples)
        self.notes += repeats
        if empty:
            self.notes.append(f"Empty texts: {counted(empty, 'row')}, scored like any other.")
        if same := sum(not {*sample.chosen}.isdisjoint(sample.rejected) for sample in samples):
            rows = counted(same, "row")
            self.notes.append(
                f"In {rows}, one response is both chosen and rejected, so no model can win that "
                "comparison."
            )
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
