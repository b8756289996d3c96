"""A user's data as a benchmark of the config, loaded once to prove that the config works."""

import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rmtests.benchmarks.base import Benchmark
from rmtests.core.errors import UsageError
from rmtests.core.questions import Abilities
from rmtests.core.samples import Grade, Outcome, Record, Sample
from rmtests.data.columns import OtherKindError
from rmtests.registry import BENCHMARKS
from rmtests.run.choice import BenchChoice
from rmtests.run.config import Config, Settings
from rmtests.scaffold.sheet import LABELLED_KINDS, guess_raters, has_verdicts, holds_groups
from rmtests.stats.gates import parse_gate, resolve
from rmtests.stats.readings import quantities

_STARTER = "starter"
_ANY_MODEL = Abilities(scores=True, rates_steps=True)
_LABELLED_OPTIONS = {"raters", "criteria", "unlabelled", "label_values", "threshold", "epsilon"}
_OPTION_OF_THE_CONFIG = re.compile(
    r"\b(allow_empty|delimiter|encoding|format|label_values|quoted|sheet|unlabelled|winners) = "
    r'(\{.*?\}|"[^"]*"|\w+)'
)


@dataclass(frozen=True)
class Data:
    benchmark: Benchmark
    samples: list[Sample]
    # Its table in the config. Empty for a built-in benchmark.
    options: dict[str, Any]

    @property
    def name(self) -> str:
        return self.benchmark.spec.name


def own_options(
    path: str, folder: Path, columns: Sequence[str] = (), options: Sequence[str] = ()
) -> dict[str, Any]:
    if not path:
        raise UsageError("DATA is empty. Name a file, or leave it out to use the starter samples.")
    table: dict[str, Any] = {"path": Path(os.path.relpath(path, folder)).as_posix()}
    if columns:
        table["columns"] = dict(_entries("--column", columns, "PART=COLUMN, as in prompt=question"))
    given = dict(_entries("--option", options, "NAME=VALUE, as in encoding=utf-16"))
    if given.keys() & {"path", "columns"}:
        raise UsageError("--option: give the path as DATA, and each column with --column.")
    return table | {name: _toml_or_text(value) for name, value in given.items()}


def _entries(flag: str, entries: Sequence[str], form: str) -> Iterator[tuple[str, str]]:
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not equals:
            raise UsageError(f"{flag} {entry}: write {form}.")
        yield name.strip(), value.strip()


def _toml_or_text(text: str) -> Any:
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    return value if isinstance(value, str | int | float | list | dict) else text


def starter_data(folder: Path) -> Data:
    return _load(_STARTER, {}, folder)


def own_data(
    options: dict[str, Any], folder: Path, name: str | None = None, kind: str | None = None
) -> Data:
    """Without a kind, the data is the first that it can be read as."""

    def read_as(kind: str) -> Data:
        table = {"kind": kind, **options}
        if kind in LABELLED_KINDS:
            table |= guess_raters(table, folder)
        return _load(name or _name_of(options["path"], kind), table, folder)

    if kind:
        return read_as(kind)
    errors: list[UsageError] = []
    for each in ["labels"] if options.keys() & _LABELLED_OPTIONS else ["pairs", "steps", "labels"]:
        # Solutions with a bad row must not be taken for labelled responses.
        if each == "labels" and not all(isinstance(error, OtherKindError) for error in errors):
            break
        try:
            data = read_as(each)
        except UsageError as error:
            errors.append(error)
        else:
            return read_as("groups") if each == "labels" and holds_groups(data.benchmark) else data
    # Nor must they be reported as pairs that lack their columns.
    if fault := next((error for error in errors if not isinstance(error, OtherKindError)), None):
        raise fault
    raise errors[-1 if has_verdicts(options, folder) else 0]


def remedy_in_flags(error: UsageError) -> str:
    """The readers' remedies are written for a config, and there is none yet."""
    if option := _OPTION_OF_THE_CONFIG.search(str(error)):
        return f"\nHere, give it as --option {shlex.quote(f'{option[1]}={option[2]}')}."
    if "columns = " not in str(error):
        return ""
    kinds = " For data other than pairs, add --kind labels, groups or steps."
    return (
        "\nHere, name each with --column PART=COLUMN, as in --column prompt=question."
        + kinds * ("'rejected'" in str(error))
    )


def _name_of(path: str, kind: str) -> str:
    """The file's own name, if that can name a benchmark and is not taken."""
    name = re.sub(r"[^a-z0-9]+", "_", Path(path).name.partition(".")[0].lower()).strip("_")[:60]
    if name in BENCHMARKS:
        return name if name == kind else f"my_{name}"
    try:
        BenchChoice([{"name": name, "kind": kind}], Config(), 0)
    except UsageError:
        return kind
    return name


def _load(name: str, table: dict[str, Any], folder: Path) -> Data:
    return configured_data(name, Config(Settings(benches=[name], bench={name: table}), folder))


def configured_data(name: str, config: Config) -> Data:
    spec = BenchChoice([], config, 0).spec(name)
    benchmark: Benchmark = BENCHMARKS.load(spec.kind)(spec, _ANY_MODEL)
    return Data(benchmark, benchmark.load(), dict(config.settings.bench.get(name, {})))


def checked_gates(data: Data, gates: Sequence[str]) -> list[str]:
    """By default, the model must beat a coin on the headline metric."""
    benchmark, ungraded = data.benchmark, Grade.of(Outcome.UNSCORED)
    records = [
        Record(s.id, "", s.subset, s.slices, s.tags, (ungraded,) * len(benchmark.cells(s)))
        for s in data.samples
    ]
    metrics = list(benchmark.metrics(records))
    headline = "accuracy" if benchmark.spec.kind == "steps" else benchmark.headline
    default = f"{headline} > 0.5" if any(m.name == headline for m in metrics) else "spearman > 0"
    # A mean over criteria could hide one on which the model fails.
    each = ["*."] if data.options.get("criteria") else []
    gates = gates or [f"{data.name}.{scope}{default}" for scope in ("", *each)]
    known = quantities(data.name, metrics, compared=True)
    for gate in (parse_gate(text, "--gate") for text in gates):
        # What the probes and the cost can give depends on the model.
        if not gate.target.startswith(("bias.", "run.")):
            resolve(gate, known)
    return list(gates)
