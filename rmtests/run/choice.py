"""Which benchmarks a run has, from flags, the config or the argument of `evaluate`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rmtests.benchmarks.base import BenchSpec
from rmtests.core.errors import UsageError
from rmtests.core.options import json_object
from rmtests.core.text import suggestion
from rmtests.registry import BENCHMARKS
from rmtests.run.config import Config

DEFAULT_BENCH = "rmbench"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
# Other files of a results folder have these names.
_RESERVED = ("bias", "gates", "regression", "cases", "report", "summary", "shard")
_BENCH_KEYS = frozenset({"kind", "name", "path", "rows"})
# A dict with one of these is a row of data, even if it has a column called "name".
_TEXT_COLUMNS = frozenset({"prompt", "instruction", "messages", "chosen", "response", "completion"})

BenchLike = str | Mapping[str, Any] | os.PathLike[str]


def benches_of(given: Any) -> list[BenchLike]:
    """`evaluate`'s argument as a list. Rows that come with no kind are pairs."""
    if isinstance(given, str | Mapping | os.PathLike):
        return [given]
    if not hasattr(given, "columns") and not hasattr(given, "column_names"):
        given = given if isinstance(given, list) else list(given)
        if not given or _names_a_bench(given[0]):
            return list(given)
    return [{"kind": "pairs", "rows": given}]


def _names_a_bench(entry: object) -> bool:
    if not isinstance(entry, Mapping):
        return isinstance(entry, str | os.PathLike)
    return not _BENCH_KEYS.isdisjoint(entry) and _TEXT_COLUMNS.isdisjoint(entry)


class BenchChoice:
    """The benchmarks named by flags and by the config."""

    def __init__(self, flags: Sequence[BenchLike], config: Config, seed: int) -> None:
        self._config, self._seed = config, seed
        self.flagged = self._specs(flags, Path.cwd(), "--rm-bench")
        self.configured = self._specs(config.settings.benches, config.folder, config.where)

    def default_names(self) -> list[str]:
        return list(self.flagged or self.configured or [DEFAULT_BENCH])

    def spec(self, name: str, where: str = "rm_bench") -> BenchSpec:
        return self.flagged.get(name) or self.configured.get(name) or self._spec(name, {}, where)

    def _specs(self, given: Sequence[BenchLike], start: Path, where: str) -> dict[str, BenchSpec]:
        specs: dict[str, BenchSpec] = {}
        for entry in given:
            name, options = _split(entry, where)
            if isinstance(options.get("path"), str | os.PathLike):
                options["path"] = str(start / Path(options["path"]).expanduser())
            if "trained_on" in options:
                options["trained_on"] = _paths(options["trained_on"], start, name)
            spec = self._spec(name, options or self._listed_options(name), where)
            if _identity(specs.setdefault(name, spec)) != _identity(spec):
                raise UsageError(
                    f"{where}: {name} is given twice, with different options. To run both, rename "
                    "one of them: "
                    f"""--rm-bench 'other={{"kind": "{spec.kind}", "path": "…"}}'."""
                )
        return specs

    def _listed_options(self, name: str) -> dict[str, Any]:
        """`--rm-bench NAME` keeps the path that `benches = ["NAME=PATH"]` gave it."""
        listed = (_split(entry, self._config.where) for entry in self._config.settings.benches)
        return next((options for listed_name, options in listed if listed_name == name), {})

    def _spec(self, name: str, options: Mapping[str, Any], where: str) -> BenchSpec:
        tables = self._config.settings.bench
        merged = {**tables.get(name, {}), **options}
        kind = merged.pop("kind", name)
        if not isinstance(kind, str) or kind not in BENCHMARKS:
            hint = suggestion(str(kind), [*BENCHMARKS.names(), *(tables.keys() - {name})])
            raise UsageError(
                f"{where}: there is no benchmark {kind!r}. {hint} For your own data, give "
                """pairs=FILE, or a name of your own with "kind": "pairs" and a "path"."""
            )
        if not _NAME.fullmatch(name) or name.lower() in _RESERVED:
            raise UsageError(
                f"{where}: {name!r} cannot name a benchmark. Use letters, digits, '_' and '-', "
                f"and none of {', '.join(_RESERVED)}."
            )
        trained_on = _paths(merged.pop("trained_on", []), self._config.folder, name)
        return BenchSpec(name, kind, merged, self._config.folder, self._seed, trained_on)


def _paths(given: object, start: Path, bench: str) -> list[Path]:
    paths: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(path, str | os.PathLike) and path for path in paths):
        raise UsageError(
            f"{bench}: trained_on should name a file or folder of training data, or a list of them."
        )
    return [start / Path(path).expanduser() for path in paths]


def _identity(spec: BenchSpec) -> tuple[str, dict[str, Any]]:
    """Rows in memory may be large, and `==` on a DataFrame gives no bool."""
    return spec.kind, {**spec.options, "rows": id(spec.options.get("rows"))}


def _split(entry: BenchLike, where: str) -> tuple[str, dict[str, Any]]:
    if isinstance(entry, os.PathLike):
        return "pairs", {"path": entry}
    if not isinstance(entry, str):
        options = dict(entry)
        return str(options.pop("name", options.get("kind", ""))), options
    name, equals, value = (part.strip() for part in entry.partition("="))
    if not equals:
        return name, {}
    if not value:
        raise UsageError(
            f"{where}: {name}= has no path. If the path is a CI variable, set that variable."
        )
    if value.startswith("{"):
        return name, json_object(value, f"{where} {name}")
    return name, {"path": value}
