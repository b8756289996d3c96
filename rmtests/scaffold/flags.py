"""The data flags of `rmtests init` as tables of options, and options in an error as flags."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.data.columns import WHERE_TO_NAME_COLUMNS
from rmtests.registry import BENCHMARKS
from rmtests.run.choice import BenchChoice
from rmtests.run.config import Config
from rmtests.scaffold.data import OWN_KINDS, LoadedData, data_options, detect_data

# A benchmark's name, alone or before its path or options.
_NAMED = re.compile(r"\s*[A-Za-z0-9_-]+\s*(=.*)?", re.S)
# Errors are written for a config, so they suggest a setting in TOML.
_SETTING = re.compile(r'\b[a-z_]+ = (\{("(\\.|[^"\\])*"|[^"}])*\}|"[^"]*"|\[\]|true|false)')
_FLAG_OF_WORDS = {
    '([A-Z]+) = "YOUR COLUMN"': r"--column \1=COLUMN",
    "as `labels`": "with `--kind labels`",
    '(?<=") (in|to) `columns`': "",
    "`(column|slice|rater)s`": r"--\1",
    "`(criteria|label_values|sheet|threshold|winners)`": r"--option \1",
}


def load_benches(data: str | None, flags: Mapping[str, Any], config: Config) -> list[LoadedData]:
    """Load DATA and each --bench. The other flags describe the first of the user's own."""
    given = [_parse_bench(entry, config) for entry in flags["bench"]]
    if data is not None and _NAMED.fullmatch(data) and not os.path.exists(data):  # noqa: PTH110
        given.insert(0, _parse_bench(data, config))
    elif data is not None:
        given.insert(0, (None, data_options(data, config.folder)))
    for flag in ("kind", "name", "column", "slice", "rater", "option"):
        if flags[flag] and not given:
            raise UsageError(f"--{flag} is used to describe a data file. Give that file as DATA.")
    given = given or [_parse_bench("starter", config)]
    own = (table for _, table in given if table.get("kind", "pairs") in OWN_KINDS)
    described, loaded = next(own, given[0][1]), []
    for name, table in given:
        if has_flags := table is described:
            name, table = flags["name"] or name, _with_flags(table, flags)
        try:
            loaded.append(detect_data(table, config.folder, name))
        except UsageError as error:
            raise UsageError(_with_remedies_as_flags(str(error), name, table, has_flags)) from None
    # This refuses two data sets of one name.
    BenchChoice([{"name": each.name, **each.options} for each in loaded], Config(), 0)
    return list({each.name: each for each in loaded}.values())


def has_null(value: Any) -> bool:
    """TOML cannot write a null."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(has_null, inner))


def _parse_bench(entry: str, config: Config) -> tuple[str | None, dict[str, Any]]:
    """The benchmark's name, and its table for the config."""
    (spec,) = BenchChoice([entry], config, 0).flagged.values()
    table = {"kind": spec.kind, **spec.options}
    if spec.trained_on:
        table["trained_on"] = [os.path.relpath(path, config.folder) for path in spec.trained_on]
    if has_null(table):
        raise UsageError(f"{spec.name}: a TOML config cannot have a null. Leave that option out.")
    if isinstance(path := table.get("path"), str):
        table |= data_options(config.folder / Path(path).expanduser(), config.folder)
    return spec.name, table


def _with_flags(table: dict[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(_entries("--option", flags["option"], "NAME=VALUE, as in encoding=utf-16"))
    if options.keys() & {"path", "columns"}:
        raise UsageError("--option: give the path as DATA, and each column with --column.")
    names: dict[str, list[str]] = {}
    for role, name in _entries("--column", flags["column"], "PART=COLUMN, as in prompt=question"):
        names[role] = [*dict.fromkeys([*names.get(role, ()), name])]
    columns = {role: each if len(each) > 1 else each[0] for role, each in names.items()}
    columns |= {role: [] for role, name in columns.items() if name == "[]"}
    if columns and isinstance(table.get("columns"), dict):
        columns = table["columns"] | columns
    lists = {"slices": [*flags["slice"]], "raters": [*flags["rater"]]}
    flagged = {"kind": flags["kind"], "columns": columns, **lists}
    table = table | {name: _toml_or_text(value) for name, value in options.items()}
    return table | {key: value for key, value in flagged.items() if value}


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


def _with_remedies_as_flags(
    message: str, name: str | None, table: Mapping[str, Any], has_flags: bool
) -> str:
    """The data that the flags describe gets flags. Any other gets its options as JSON."""

    def as_flags(setting: re.Match[str]) -> str:
        try:
            ((key, value),) = tomllib.loads(setting[0]).items()
        except tomllib.TOMLDecodeError:
            return setting[0]
        if any(key in BENCHMARKS.load(kind).dataset_type.roles for kind in OWN_KINDS):
            key, value = "columns", {key: value}
        is_mapping = key == "columns" and isinstance(value, dict)
        if not has_flags:
            whole = {**table, key: table.get(key, {}) | value if is_mapping else value}
            words = ["--bench", f"{name}={json.dumps(whole, ensure_ascii=False)}"]
        elif is_mapping:
            flags, given = _column_flags(value), table.get(key, {})
            # A repeated --column makes a list, and does not replace the first.
            old = _column_flags({role: given[role] for role in value if role in given})
            wrong = " ".join(flag for flag in old if flag not in flags)
            return f"`{' '.join(flags)}`" + (f" in place of `{wrong}`" if wrong else "")
        else:
            words = ["--option", setting[0].replace(" = ", "=", 1)]
        return f"`{shlex.join(words)}`"

    message = message.replace(WHERE_TO_NAME_COLUMNS, "")
    for words, flag in _FLAG_OF_WORDS.items() if has_flags else ():
        message = re.sub(words, flag, message)
    return _SETTING.sub(as_flags, message)


def _column_flags(mapping: Mapping[str, Any]) -> list[str]:
    return [
        shlex.join(["--column", f"{role}={name}"])
        for role, given in mapping.items()
        for name in (given if given and isinstance(given, list) else [given])
    ]
