"""Finding the kind and the options of a user's data, and loading it to prove that they work."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from rmtests.benchmarks.base import Benchmark
from rmtests.benchmarks.published import PublishedBenchmark
from rmtests.core.errors import UsageError
from rmtests.core.options import validated
from rmtests.core.questions import GOLD_NAMES, Abilities
from rmtests.core.samples import Labels, Sample
from rmtests.core.text import counted
from rmtests.data.cells import PASS_OR_FAIL, normalise_word
from rmtests.data.columns import FALLBACK_PROMPTS, OtherKindError, columns_like
from rmtests.data.rows import FileOptions, data_files, read_rows
from rmtests.data.source import fold_name
from rmtests.data.tasks import TASK_ROLES
from rmtests.registry import BENCHMARKS
from rmtests.run.choice import BenchChoice
from rmtests.run.config import Config
from rmtests.settings import Settings

_ANY_MODEL = Abilities(scores=True, rates_steps=True)
OWN_KINDS = ("pairs", "steps", "labels", "groups", "tasks")
_VERDICT_COLUMN = re.compile(r"label|verdict|grade|pass|correct|accept|human", re.I)
_RATER_COLUMN = re.compile(r"(rater|annotator|reviewer|labell?er|human)[ _-]?(\d{1,3}|[a-z])", re.I)


@dataclass(frozen=True)
class LoadedData:
    benchmark: Benchmark
    # Empty for a benchmark that the first run downloads.
    samples: list[Sample]
    # Its table in the config. Empty for a built-in benchmark.
    options: dict[str, Any]

    @property
    def name(self) -> str:
        return self.benchmark.spec.name

    @property
    def roles(self) -> dict[str, str]:
        """The role of each column that was read from a user's own data."""
        result: dict[str, Any] = {}
        if self.benchmark.spec.kind in OWN_KINDS:
            self.benchmark.extend_result(result, [])
        return dict(result.get("columns", {}).get("read", {}))


def data_options(path: str | Path, folder: Path) -> dict[str, Any]:
    if not path:
        raise UsageError("DATA is empty. Name a file, or leave it out to use the starter samples.")
    return {"path": Path(os.path.relpath(path, folder)).as_posix()}


def detect_data(table: dict[str, Any], folder: Path, name: str | None = None) -> LoadedData:
    """Load the data as its `kind`, or else as the first kind that can read it."""
    if "kind" in table:
        return _read_as(str(table["kind"]), table, folder, name)
    # A user's data may have the columns of a published benchmark. So that reader goes first only
    # if its name is in the path.
    spelled = re.sub(r"[^a-z0-9]", "", table["path"].lower())
    published = [kind for kind in BENCHMARKS.built_in if kind not in OWN_KINDS]
    for kind in (kind for kind in published if kind in spelled):
        with suppress(UsageError):
            return _read_as(kind, table, folder, name)
    try:
        return _detect_own_kind(table, folder, name)
    except UsageError:
        for kind in published:
            with suppress(UsageError):
                return _read_as(kind, table, folder, name)
        raise


def _detect_own_kind(table: dict[str, Any], folder: Path, name: str | None) -> LoadedData:
    row = _first_row(table, folder)
    unknown = {kind: _count_unknown_keys(kind, table) for kind in OWN_KINDS}
    kinds = [kind for kind in OWN_KINDS if unknown[kind] == min(unknown.values())]
    if "tasks" in kinds and (kinds == ["tasks"] or _has_only_gold(row)):
        return _read_as("tasks", table, folder, name)
    is_sheet = _has_verdicts(row) or len(columns_like("response", row)) == 1
    if "labels" in kinds and is_sheet and "raters" in table:
        # Raters called A and B are not the two sides of a pair, nor is pass or fail a winner.
        kinds = ["labels", *(kind for kind in kinds if kind != "pairs" or not _has_verdicts(row))]
    errors: dict[str, UsageError] = {}
    for kind in [kind for kind in kinds if kind not in ("groups", "tasks")] or kinds:
        try:
            data = _read_as(kind, table, folder, name)
            has_groups = not {"responses", "group"}.isdisjoint(data.roles.values())
            is_grouped = kind == "labels" and has_groups and "groups" in kinds
            return _read_as("groups", table, folder, name) if is_grouped else data
        except OtherKindError as error:
            # Any other error is raised, so solutions with a bad row are not read as labels.
            errors[kind] = error
    kind = "labels" if is_sheet and "labels" in errors else next(iter(errors))
    others = ", ".join(other for other in OWN_KINDS if other != kind)
    raise UsageError(f"{errors[kind]} The data was read as {kind}. --kind also takes {others}.")


def _count_unknown_keys(kind: str, table: Mapping[str, Any]) -> int:
    benchmark = BENCHMARKS.load(kind)
    roles = table.get("columns", {}).keys() - benchmark.dataset_type.roles.keys()
    return len(roles) + len(table.keys() - {*benchmark.options_type.model_fields, "trained_on"})


def _read_as(kind: str, table: dict[str, Any], folder: Path, name: str | None) -> LoadedData:
    table = {"kind": kind, **table}
    name = name or (_benchmark_name(table["path"], kind) if kind in OWN_KINDS else kind)
    if kind in ("labels", "groups") and isinstance(table.get("path"), str):
        table |= _guess_raters(table, folder)
    if kind == name and kind not in OWN_KINDS:
        del table["kind"]
    config = Config(Settings(benches=[name], bench={name: table}), folder)
    return load_configured(name, config, download=False)


def _has_only_gold(first: Mapping[str, Any]) -> bool:
    """Whether the rows have a gold answer, and nothing that could be a response or its label."""
    row = {fold_name(name): cell for name, cell in first.items()}
    known = {*chain(*TASK_ROLES.values(), FALLBACK_PROMPTS), "reward_model"} - {"label"}
    others = {name: cell for name, cell in row.items() if name not in known}
    roles = ("response", "responses", "chosen", "rejected", "winner", "label", "steps")
    has_responses = any(columns_like(role, others) for role in roles) or "a" in others
    has_gold = not {*GOLD_NAMES, "reward_model"}.isdisjoint(row)
    return has_gold and not (has_responses or _has_verdicts(others))


def _has_verdicts(row: Mapping[str, Any]) -> bool:
    """Whether a column seems to hold pass or fail. Words such as yes need a name that says so."""
    return any(
        normalise_word(cell) in ("pass", "fail")
        or (
            normalise_word(cell) in PASS_OR_FAIL
            and (_VERDICT_COLUMN.search(name) or _RATER_COLUMN.fullmatch(name.strip()))
        )
        for name, cell in row.items()
    )


def _benchmark_name(path: str, kind: str) -> str:
    """The file's own name, if that can name a benchmark and is not taken."""
    name = re.sub(r"[^a-z0-9]+", "_", Path(path).name.partition(".")[0].lower()).strip("_")[:60]
    if name in BENCHMARKS:
        return name if name == kind else f"my_{name}"
    try:
        BenchChoice([{"name": name, "kind": kind}], Config(), 0)
    except UsageError:
        return kind
    return name


def load_configured(name: str, config: Config, *, download: bool = True) -> LoadedData:
    spec = BenchChoice([], config, 0).spec(name)
    benchmark: Benchmark = BENCHMARKS.load(spec.kind)(spec, _ANY_MODEL)
    is_remote = isinstance(benchmark, PublishedBenchmark) and spec.kind != "starter"
    samples = benchmark.load() if download or not is_remote or spec.options.get("path") else []
    return LoadedData(benchmark, samples, dict(config.settings.bench.get(name, {})))


def _first_row(table: dict[str, Any], folder: Path) -> Mapping[str, Any]:
    file_options = {key: table[key] for key in table.keys() & FileOptions.model_fields.keys()}
    options = validated(FileOptions, file_options, "--option")
    file = data_files(folder / table["path"])[0]
    likely = ["prompt", "response", "label", *map(str, table.get("columns", {}).values())]
    return next(read_rows(file, likely=likely, options=options)).values


def _guess_raters(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The options for columns such as `rater_1` and `rater_2`. A `label` beside them still wins."""
    columns = table.get("columns", {})
    if table.keys() & {"raters", "criteria"} or "rater" in columns:
        return {}
    first = _first_row(table, folder)
    raters = [name for name in first if _RATER_COLUMN.fullmatch(name.strip())]
    if len(raters) < 2:
        return {}
    label = next((name for name in first if fold_name(name) == "label"), None)
    return {"raters": raters} | ({"columns": {"label": label} | columns} if label else {})


def describe_labels(kind: str, samples: Sequence[Sample]) -> Iterator[str]:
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
        yield f"The labels come from {counted(len(raters), 'rater')}."
    prompts = len({(sample.prompt, sample.subset) for sample in samples})
    if kind == "labels" and 2 * prompts <= len(samples):
        yield "Prompts have several responses. To test their ranking, use the kind `groups`."
