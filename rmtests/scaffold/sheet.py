"""Recognising a labelled sheet: its raters, its groups, and what its labels are."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rmtests.benchmarks.base import Benchmark
from rmtests.core.options import validated
from rmtests.core.samples import Sample
from rmtests.core.targets import Labels
from rmtests.core.text import counted
from rmtests.data.label_values import PASS_OR_FAIL, word_of
from rmtests.data.rows import FileOptions, data_files, read_rows
from rmtests.data.source import fold

LABELLED_KINDS = ("labels", "groups")
_VERDICT = re.compile(r"label|verdict|grade|pass|correct|accept|human", re.I)
_RATER = re.compile(r"(rater|annotator|reviewer|labell?er|human)[ _-]?(\d{1,3}|[a-z])", re.I)


def guess_raters(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The options for columns such as `rater_1` and `rater_2`. A `label` beside them still wins."""
    columns = table.get("columns", {})
    if table.keys() & {"raters", "criteria"} or "rater" in columns:
        return {}
    first = _first_row(table, folder)
    raters = [name for name in first if _RATER.fullmatch(name.strip())]
    if len(raters) < 2:
        return {}
    label = next((name for name in first if fold(name) == "label"), None)
    return {"raters": raters} | ({"columns": {"label": label} | columns} if label else {})


def has_verdicts(table: dict[str, Any], folder: Path) -> bool:
    """Whether a column seems to hold pass or fail, whatever the others are called."""
    return any(
        word_of(cell) in PASS_OR_FAIL and (_VERDICT.search(name) or _RATER.fullmatch(name.strip()))
        for name, cell in _first_row(table, folder).items()
    )


def _first_row(table: dict[str, Any], folder: Path) -> Mapping[str, Any]:
    of_the_file = {key: table[key] for key in table.keys() & FileOptions.model_fields.keys()}
    options = validated(FileOptions, of_the_file, "--option")
    file = data_files(folder / table["path"])[0]
    likely = ["prompt", "response", "label", *map(str, table.get("columns", {}).values())]
    return next(read_rows(file, likely=likely, options=options)).values


def holds_groups(labels: Benchmark) -> bool:
    """Whether the data says so itself, with a list of responses or a group's name."""
    result: dict[str, Any] = {}
    labels.extend_result(result, [])
    return not {"responses", "group"}.isdisjoint(result["columns"]["read"].values())


def described(kind: str, samples: Sequence[Sample]) -> Iterator[str]:
    """Sentences on the labels, if the data has any."""
    targets = [sample.target for sample in samples if isinstance(sample.target, Labels)]
    if not targets:
        return
    labels = [label for target in targets for label in target.values if label is not None]
    if targets[0].pass_fail:
        yield f"Labels: {labels.count(1):,} pass and {labels.count(0):,} fail."
    else:
        yield f"Labels: {len(labels):,} on a scale from {min(labels):g} to {max(labels):g}."
    if raters := {rater for target in targets for votes in target.votes for rater in votes}:
        yield f"They come from {counted(len(raters), 'rater')}."
    prompts = len({(sample.prompt, sample.subset) for sample in samples})
    if kind == "labels" and 2 * prompts <= len(samples):
        yield "Prompts have several responses. The kind `groups` tests how a model ranks those."
