"""Finding and checking `[tool.rmtests]`, and laying flags over it.

pytest's own process uses this too, so pydantic is imported only to check values.
"""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, get_args

from rmtests.core.errors import UsageError
from rmtests.settings import SETTING_FLAGS, Settings

_MAX_CONFIG_BYTES = 10_000_000
# pytest reads these, so a user may expect us to.
_UNREAD_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "tox.ini", "setup.cfg")
_OUR_HEADING = re.compile(
    r"^[ \t]*(\[(?:(?:tool|pytest|ini_options)[.:])*rm[-_]?tests?)[.:\]]", re.I | re.M
)
# A repeatable flag's key may be singular, like the flag, or plural.
_KEY_OF_FLAG = {flag.name.replace("-", "_"): key for key, flag in SETTING_FLAGS.items()}
_FOLDER_KEYS = [key for key, flag in SETTING_FLAGS.items() if flag.metavar == "DIR"]
_RUN_WIDE_KEYS = {"gate", "gates", "benches", "baseline", "min_coverage", "budget", "max_calls"}


@dataclass(frozen=True)
class Config:
    """A project's `[tool.rmtests]`, or the defaults if it has none."""

    settings: Settings = field(default_factory=Settings)
    # Where its relative paths start, and where results, snapshots and the cache go.
    folder: Path = field(default_factory=Path.cwd)
    file: Path | None = None

    @property
    def where(self) -> str:
        return f"{self.file}, [tool.rmtests]" if self.file else "[tool.rmtests]"

    def with_flags(self, flags: Mapping[str, Any]) -> Settings:
        """A flag wins over its key. Gates and benchmarks are left to the caller to combine."""
        given: dict[str, Any] = {}
        for key, value in _canonical(flags, "options").items():
            if value is not None:
                where = f"--rm-{SETTING_FLAGS[key].name}" if key in SETTING_FLAGS else "options"
                given |= _validated({key: value}, where, Path.cwd())
        return replace(self.settings, **given)


def find_config(*starts: Path, fallback: Path | None = None) -> Config:
    """The table that `find_table` finds, with its values checked."""
    if not (found := find_table(*starts, fallback=fallback)):
        return Config()
    path, table = found
    where = f"{path}, [tool.rmtests]"
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table. Write it as a heading with keys below.")
    if "model" in table:
        raise UsageError(
            f"{where}: 'model' cannot be set here, so that a plain pytest never spends money. "
            "Name the model under [tool.rmtests.models.NAME] and pass --rm-model NAME."
        )
    settings = Settings(**_validated(_canonical(table, where), where, path.parent))
    # A line added at the file's end lands in its last table, which this run may never read.
    for group, tables in (("models", settings.models), ("bench", settings.bench)):
        for name, options in tables.items():
            for key in _RUN_WIDE_KEYS.intersection(k.replace("-", "_") for k in options):
                raise UsageError(
                    f"{path}: {key!r} is under [tool.rmtests.{group}.{name}], where it is not "
                    "read. Move it up, under [tool.rmtests]."
                )
    return Config(settings, path.parent, path)


def _canonical(table: Mapping[str, Any], where: str) -> dict[str, Any]:
    canonical = {}
    for spelling, value in table.items():
        key = spelling.replace("-", "_")
        if not (key == "bench" and isinstance(value, dict)):
            key = _KEY_OF_FLAG.get(key, key)
        if key in canonical:
            raise UsageError(f"{where}: {key!r} is given in two spellings. Keep one.")
        canonical[key] = value
    return canonical


def _validated(values: Mapping[str, Any], where: str, folder: Path) -> dict[str, Any]:
    """The values with the types of `Settings`, and with their paths starting at `folder`."""
    from rmtests.core.options import validated

    checked = validated(_schema(), values, where)
    found = {key: getattr(checked, key) for key in values}
    paths = {key: Path(found[key]).expanduser() for key in _FOLDER_KEYS if found.get(key)}
    return found | {key: str(folder / path) for key, path in paths.items()}


@cache
def _schema() -> Any:
    """`Settings` as a pydantic model."""
    from pydantic import BeforeValidator, Field, create_model

    from rmtests.core.options import Options

    annotated: dict[str, Any] = {}
    for each in fields(Settings):
        prepare = BeforeValidator(partial(_prepared, each.name, {each.type, *get_args(each.type)}))
        limits = Field(default=None, **each.metadata.get("limits", {}))
        annotated[each.name] = (Annotated[each.type, prepare], limits)
    no_empty_text = {"str_min_length": 1}
    return create_model("Settings", __base__=Options, __cls_kwargs__=no_empty_text, **annotated)


def _prepared(key: str, types: set[object], value: object) -> object:
    if isinstance(value, bool) and types & {int, float}:
        raise ValueError("it should be a number")
    if isinstance(value, str) and list[str] in types:
        repeatable = SETTING_FLAGS[key].repeatable
        return [value] if repeatable else [name.strip() for name in value.split(",")]
    return value


def find_table(*starts: Path, fallback: Path | None = None) -> tuple[Path, object] | None:
    """The file and the table nearest above the current folder and `starts`, which must agree."""
    found = dict(filter(None, map(nearest_table, dict.fromkeys([Path.cwd(), *starts]))))
    if len(found) > 1:
        first, second, *_ = found
        raise UsageError(
            f"Both {first} and {second} have [tool.rmtests], but a run reads only one config. "
            "Change to the folder of the config that you want, and run only the tests under it."
        )
    return found.popitem() if found else nearest_table(fallback) if fallback else None


def nearest_table(start: Path) -> tuple[Path, object] | None:
    files = [start] if start.suffix in (".toml", ".ini", ".cfg") else []
    for folder in (start, *start.parents):
        files += (folder / name for name in (*_UNREAD_FILES, "pyproject.toml"))
    # `os.path.isfile`, unlike `Path.is_file`, takes any argument of pytest's without raising.
    for file in filter(os.path.isfile, files):
        is_read = file.name == "pyproject.toml" or (file == start and file.suffix == ".toml")
        if is_read and (table := _read_table(file)) is not None:
            return file, table
        if heading := _OUR_HEADING.search(_read(file, errors="replace")):
            raise UsageError(
                f"{file}: {heading[1]}] is not read. Write [tool.rmtests], in pyproject.toml."
            )
    return None


def _read(path: Path, errors: str = "strict") -> str:
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise UsageError(f"{path} is over 10 MB. Keep data out of the config.")
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None


def _read_table(path: Path) -> object:
    try:
        document = tomllib.loads(_read(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} cannot be read: {error}. Fix the file: it must be valid UTF-8 TOML."
        ) from None
    tools = document.get("tool")
    tools = tools if isinstance(tools, dict) else {}
    # A misspelled heading would drop every gate under it without a word.
    near = [f"tool.{name}" for name in tools if name != "rmtests" and _looks_like_ours(name)]
    if near := near + [name for name in document if _looks_like_ours(name)]:
        raise UsageError(f"{path}: [{near[0]}] is not read. Write [tool.rmtests].")
    return tools.get("rmtests")


def _looks_like_ours(name: str) -> bool:
    return name.lower().replace("-", "").replace("_", "") in ("rmtests", "rmtest")
