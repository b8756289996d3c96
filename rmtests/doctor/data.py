"""The doctor's report on a data set, and the file of its flagged rows."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from os.path import commonprefix
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.files import file_name, short_path, write_atomically, writing
from rmtests.core.text import counted, listed
from rmtests.data.dataset import is_note_on_repeats
from rmtests.doctor.consistency import check_consistency
from rmtests.doctor.entries import Entry, Place, read_entries
from rmtests.doctor.harness import CheckResult, fail, ok, warn
from rmtests.doctor.shortcuts import check_shortcuts
from rmtests.mitigation.sheets import csv_lines
from rmtests.results.withdrawal import RESULTS
from rmtests.run.choice import BenchChoice
from rmtests.run.config import find_config
from rmtests.scaffold.data import (
    LoadedData,
    data_options,
    describe_labels,
    detect_data,
    load_configured,
)

# How many sets a warning names, and how many rows of each.
_MAX_SHOWN = 5
_COLUMNS = (
    *("check", "set", "problem", "file", "row", "line", "id"),
    *("prompt", "chosen", "rejected", "criterion", "response", "label"),
)


def check_data(given: str) -> tuple[LoadedData | None, list[CheckResult]]:
    """`given` is a benchmark of the config, or a path. A path in the config keeps its options."""
    config = find_config()
    paths = {
        (spec.folder / str(spec.options.get("path"))).resolve(): name
        for name, spec in BenchChoice([], config, 0).configured.items()
    }
    known = given in config.settings.bench or given in config.settings.benches
    name = given if known else paths.get(Path(given).resolve())
    try:
        if name:
            data = load_configured(name, config)
        else:
            data = detect_data(data_options(given, config.folder), config.folder)
        notes = [*data.benchmark.notes]
        entries = read_entries(data)
    except UsageError as error:
        hint = "" if name else " Run `rmtests init` to put a file's options into the config."
        return None, [fail("data", "The data cannot be read.", f"{error}{hint}")]
    kind = data.benchmark.spec.kind
    # The checks say more than the reader's notes on the same faults.
    notes = [note for note in notes if not (entries and is_note_on_repeats(note))]
    size = f"The data is read as {kind}, with {counted(len(data.samples), 'sample')}."
    summary = ok("data", " ".join([size, *describe_labels(kind, data.samples), *notes]))
    if any(map(is_note_on_repeats, notes)):
        summary = warn("data", summary.detail, "Correct or remove these rows.")
    results = [*check_consistency(entries), *check_shortcuts(entries)] if entries else []
    files = {Place.of(entry.rows[0]).file for entry in entries}
    folder = commonprefix([*files]).rpartition(os.sep)[0] if len(files) > 1 else None  # noqa: RUF071
    return data, [summary, *(_with_rows(r, folder) if r.findings else r for r in results)]


def _with_rows(result: CheckResult, folder: str | None) -> CheckResult:
    """The warning with its first rows. `folder` holds the data's files, if it has several."""

    def named(where: str) -> str:
        file, row, _ = Place.of(where)
        return str(row) if folder is None else f"{row} of {file.removeprefix(folder + os.sep)}"

    sets = dict.fromkeys(finding.rows for finding in result.findings)
    first = [
        f"({listed([*map(named, rows)], _MAX_SHOWN)})" if len(rows) > 1 else named(*rows)
        for rows in islice(sets, _MAX_SHOWN)
    ]
    ending = ", …" if len(sets) > _MAX_SHOWN else "."
    return result._replace(detail=f"{result.detail} Rows: {', '.join(first)}{ending}")


def check_out(out: Path | None, data: str | None) -> None:
    if out and data is None:
        raise UsageError(
            "--out saves the flagged rows of a data file. Add --data, or remove --out."
        )
    if out and out.suffix.lower() not in (".csv", ".jsonl"):
        raise UsageError(f"--out {out}: name a file that ends in .csv or .jsonl.")


def save_findings(results: Sequence[CheckResult], data: LoadedData, out: Path | None) -> str:
    """Write the flagged rows, and return a sentence on where they are."""
    spec, project = data.benchmark.spec, find_config().folder
    path = spec.options.get("path")
    source = (spec.folder / Path(path).expanduser()).resolve() if path else None
    name = os.path.relpath(source, project.resolve()) if source else spec.name
    default = project / RESULTS / "doctor" / f"{file_name(name)}.csv"
    with suppress(OSError):
        default.unlink()  # The rows of an earlier check may have other numbers by now.
    if not (records := list(_records(results))) and not out:
        return ""
    try:
        _write(records, out or default, source)
    except UsageError as error:
        if out:
            raise
        return str(error)  # Nobody asked for this file, so the other checks go on.
    rows = counted(len({(record["file"], record["row"]) for record in records}), "flagged row")
    return f"Wrote {rows} to {short_path(out or default)}. Row 1 is the first row of data."


def _write(records: Sequence[dict[str, Any]], path: Path, source: Path | None) -> None:
    with writing(path, "--out"):
        is_same = source and path.exists() and path.samefile(source)
        if is_same or (source and path.resolve().is_relative_to(source)):
            raise UsageError(
                f"{short_path(path)} is the data file, or is inside the data folder. Name another "
                "file with --out."
            )
        if path.suffix.lower() == ".jsonl":
            write_atomically(path, (f"{json.dumps(record)}\n" for record in records))
        else:
            used = {name for record in records for name in record} or _COLUMNS
            columns = [name for name in _COLUMNS if name in used]
            cells = ([record.get(name, "") for name in columns] for record in records)
            write_atomically(path, csv_lines(columns, cells))


def _records(results: Sequence[CheckResult]) -> Iterator[dict[str, Any]]:
    findings = ((result.check, *finding) for result in results for finding in result.findings)
    for number, (check, problem, entries) in enumerate(findings, 1):
        for entry in entries:
            for place in map(Place.of, entry.rows):
                cells = {"check": check, "set": number, "problem": problem, **place._asdict()}
                cells |= {"id": entry.id, "prompt": entry.prompt, **_texts(entry)}
                yield {name: cell for name, cell in cells.items() if cell is not None}


def _texts(entry: Entry) -> dict[str, Any]:
    responses, chosen = entry.responses, entry.labels.count(1)
    lists: dict[str, Sequence[Any]] = {"response": responses, "label": entry.labels}
    if entry.is_preference and chosen:
        lists = {"chosen": responses[:chosen], "rejected": responses[chosen:]}
    elif entry.is_preference:
        lists["label"] = ["tie"]
    cells = {name: each[0] if len(each) == 1 else each for name, each in lists.items()}
    return {"criterion": entry.criterion or None, **cells}
