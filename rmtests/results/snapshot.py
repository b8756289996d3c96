"""One benchmark's snapshot, and its text: JSON with a line for each sample."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from rmtests.core.cases import REPEAT_CONSISTENCY
from rmtests.core.errors import UsageError
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.core.text import digest
from rmtests.registry import BENCHMARKS
from rmtests.results.bench_result import path_of, repeat_metrics, scale_of
from rmtests.results.document import Scale, ServedBy
from rmtests.stats.estimates import Table, value_of
from rmtests.stats.metrics import Metric, Statistic, compared_measures

FORMAT_VERSION = 2
_SIGNS = {
    Outcome.CORRECT: "+",
    Outcome.UNLABELLED: "o",
    Outcome.WRONG: "-",
    Outcome.TIE: "=",
    Outcome.UNREADABLE: "?",
    Outcome.UNSCORED: "!",
    Outcome.INAPPLICABLE: "x",
    Outcome.SKIPPED: ".",
}
_OUTCOMES = {sign: outcome for outcome, sign in _SIGNS.items()}
_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})", re.MULTILINE)
_REMEDY = "Restore it from version control, or delete it and record it again."


@dataclass(frozen=True)
class Snapshot:
    """What one model got on each sample of one benchmark. It holds no text of either."""

    benchmark: str
    kind: str
    # As in a result file, but with one data digest and no date, so that a rerun changes nothing.
    provenance: Mapping[str, Any]
    benchmark_settings: Mapping[str, Any]
    # What the run left out of the whole benchmark, in words.
    part: str | None
    records: Sequence[Record]
    # For each record, the id of each of its cells.
    cell_ids: Sequence[Sequence[str]]
    # What the run's probes found.
    bias: Mapping[str, Any] | None = None
    # The mean and spread of the scores, where the scores themselves are not stored.
    stored_scale: Scale | None = None
    format_version: int = FORMAT_VERSION
    # The digests of the samples that the model has seen, which have no record. None if there was
    # nowhere to look for any.
    seen: Sequence[str] | None = None

    @property
    def scale(self) -> Scale | None:
        return self.stored_scale or scale_of(self.records)

    def headline(self, records: Sequence[Record]) -> str:
        return str(BENCHMARKS.load(self.kind).headline_for(records))

    def metrics(self, records: Sequence[Record]) -> list[Metric | Statistic]:
        """The metrics that can be compared."""
        repeated = any(REPEAT_CONSISTENCY in g.measures for r in records for g in r.grades)
        own = BENCHMARKS.load(self.kind).metrics(records)
        return [*own, *(repeat_metrics(records) if repeated else ())]

    def without_scores(self) -> "Snapshot":
        """Keep only the measures that are compared, since raw scores would change every line."""
        wanted = compared_measures(self.metrics(self.records))

        def trimmed(grade: Grade) -> Grade:
            kept = {name: value for name, value in grade.measures.items() if name in wanted}
            return Grade(grade.outcome, grade.credit, kept)

        records = [r.graded(tuple(map(trimmed, r.grades))) for r in self.records]
        return replace(self, records=records, stored_scale=self.scale)


class _Line(TypedDict):
    """A sample. A field that is empty, or follows from the others, is left out."""

    id: str
    # A sign for the outcome of each cell.
    cells: Annotated[str, Field(pattern=r"^[-+=?!.ox]+$")]
    digest: str
    prompt: NotRequired[str]
    columns: NotRequired[str]
    earlier_digest: NotRequired[str]
    subset: NotRequired[str]
    slices: NotRequired[dict[str, str]]
    tags: NotRequired[dict[str, str]]
    scores: NotRequired[list[float]]
    credits: NotRequired[list[float]]
    measures: NotRequired[list[dict[str, float]]]
    cell_ids: NotRequired[list[str]]


class _Provenance(TypedDict):
    model: str
    settings: dict[str, Any]
    model_version: str | None
    seed: int
    rmtests_version: str
    data_digest: str
    served_by: NotRequired[list[ServedBy]]


@with_config(ConfigDict(allow_inf_nan=False))
class _File(TypedDict):
    format_version: int
    benchmark: str
    kind: str
    provenance: _Provenance
    benchmark_settings: dict[str, Any]
    part: str | None
    bias: dict[str, Any] | None
    scale: NotRequired[Scale]
    seen: NotRequired[list[str]]
    # The usual ids of a sample's cells are its own id with each of these.
    cell_suffixes: list[str]
    checksum: str
    samples: Annotated[list[_Line], Field(min_length=1)]


def dumps(snapshot: Snapshot) -> str:
    pairs = list(zip(snapshot.records, snapshot.cell_ids, strict=True))
    endings = Counter(tuple(i.removeprefix(record.id) for i in ids) for record, ids in pairs)
    ((suffixes, _),) = endings.most_common(1)
    contents = [_content(record) for record in snapshot.records]
    heading = {
        "format_version": snapshot.format_version,
        "benchmark": snapshot.benchmark,
        "kind": snapshot.kind,
        "provenance": snapshot.provenance,
        "benchmark_settings": snapshot.benchmark_settings,
        "part": snapshot.part,
        "figures": dict(_metric_values(snapshot)),
        **({"scale": snapshot.stored_scale} if snapshot.stored_scale else {}),
        **({"seen": snapshot.seen} if snapshot.seen else {}),
        "checksum": _checksum(contents, snapshot.bias, snapshot.stored_scale),
    }
    top = json.dumps(heading, indent=2, default=str).removesuffix("\n}")
    for content, (record, ids) in zip(contents, pairs, strict=True):
        if list(ids) != [record.id + suffix for suffix in suffixes]:
            content["cell_ids"] = list(ids)
    compact = json.JSONEncoder(separators=(",", ":")).encode
    lines = ",\n".join(f"    {compact(content)}" for content in contents)
    # The probes' outcomes take one line, or they would be most of the file.
    bias = compact(snapshot.bias)
    ending = f'"bias": {bias},\n  "cell_suffixes": {json.dumps(suffixes)},\n  "samples": ['
    return f"{top},\n  {ending}\n{lines}\n  ]\n}}\n"


def loads(text: str, where: str) -> Snapshot:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if marker := _CONFLICT.search(text):
            line = text.count("\n", 0, marker.start()) + 1
            raise UsageError(
                f"{where}, line {line}: the snapshot has merge-conflict markers. Take one side "
                "whole (git checkout --ours or --theirs), or delete it and record it again."
            ) from None
        raise damaged(where, str(error)) from None
    version = document.get("format_version") if isinstance(document, dict) else None
    if isinstance(document, dict) and not document.keys() & {"cell_suffixes", "checksum"}:
        raise UsageError(f"{where} is not a snapshot. Name a snapshot or a run's results.")
    if type(version) is not int or version < 1:
        raise damaged(where, "it has no format_version")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{where}: the snapshot has format {version}, from a newer rmtests, and this one "
            f"reads format {FORMAT_VERSION}. Upgrade rmtests."
        )
    try:
        file = TypeAdapter(_File).validate_python(document)
    except ValidationError as error:
        problem = error.errors()[0]
        raise damaged(where, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    try:
        return _snapshot(file, where)
    except RecursionError:
        raise damaged(where, "it is nested too deeply") from None


def damaged(where: str, why: str) -> UsageError:
    return UsageError(f"{where}: the snapshot is damaged ({why}). {_REMEDY}")


def _snapshot(file: _File, where: str) -> Snapshot:
    records, cell_ids = [], []
    for line in file["samples"]:
        ids = line.get("cell_ids") or [line["id"] + suffix for suffix in file["cell_suffixes"]]
        cells = line["cells"]
        per_cell = (ids, line.get("credits", cells), line.get("measures", cells))
        if any(len(each) != len(cells) for each in per_cell):
            raise damaged(where, f"the sample {line['id']!r} has a wrong number of cells")
        records.append(_record(line))
        cell_ids.append(ids)
    if _checksum([*map(_content, records)], file["bias"], file.get("scale")) != file["checksum"]:
        raise damaged(where, "its outcomes do not match its checksum, as after an edit or a merge")
    return Snapshot(
        file["benchmark"],
        file["kind"],
        file["provenance"],
        file["benchmark_settings"],
        file["part"],
        records,
        cell_ids,
        file["bias"],
        file.get("scale"),
        file["format_version"],
        file.get("seen"),
    )


def _record(line: _Line) -> Record:
    grades = [Grade.of(_OUTCOMES[sign]) for sign in line["cells"]]
    if "credits" in line:
        grades = [Grade(g.outcome, c) for g, c in zip(grades, line["credits"], strict=True)]
    if "measures" in line:
        grades = [
            Grade(g.outcome, g.credit, m) for g, m in zip(grades, line["measures"], strict=True)
        ]
    return Record(
        line["id"],
        line["digest"],
        line.get("subset", ""),
        line.get("slices", {}),
        line.get("tags", {}),
        tuple(grades),
        line.get("prompt", ""),
        line.get("earlier_digest", ""),
        line.get("columns", ""),
        tuple(line.get("scores", ())),
    )


def _content(record: Record) -> dict[str, Any]:
    grades = record.grades
    line: dict[str, Any] = {
        "id": record.id,
        "cells": "".join(_SIGNS[grade.outcome] for grade in grades),
        "digest": record.digest,
    }
    optional = {
        "prompt": record.prompt,
        "columns": record.columns,
        "earlier_digest": record.earlier_digest,
        "subset": record.subset,
        "slices": dict(record.slices),
        "tags": dict(record.tags),
        "scores": [float(score) for score in record.scores],
    }
    line |= {key: value for key, value in optional.items() if value}
    if any(grade.credit != Grade.of(grade.outcome).credit for grade in grades):
        line["credits"] = [float(grade.credit) for grade in grades]
    if any(grade.measures for grade in grades):
        line["measures"] = [{k: float(v) for k, v in grade.measures.items()} for grade in grades]
    return line


def _checksum(
    contents: Sequence[dict[str, Any]], bias: Mapping[str, Any] | None, moments: Scale | None
) -> str:
    """A digest of the content, which line ends and a JSON formatter do not change."""
    probes = json.loads(json.dumps(bias), parse_int=float)
    return digest(contents, probes, *filter(None, [moments]))


def _metric_values(snapshot: Snapshot) -> Iterator[tuple[str, float]]:
    """For whoever reads the diff. A comparison works them out again from the samples."""
    table = Table(snapshot.records)
    for metric in snapshot.metrics(snapshot.records):
        if metric.tested and (value := value_of(metric, table)) is not None:
            yield path_of(metric), round(value, 6)
