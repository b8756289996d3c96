"""The files themselves. Each is new, or is left as it is; only pyproject.toml is added to."""

import json
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rmtests.core.errors import UsageError
from rmtests.results.folder import RESULTS
from rmtests.run.config import Config
from rmtests.scaffold.data import Data
from rmtests.scaffold.job import Job

_GITHUB = ".github/workflows/rmtests.yml"
_GITLAB = ".gitlab-ci.yml"
_GITLAB_INCLUDED = ".gitlab/rmtests.yml"
_IGNORED = f"{RESULTS}/"


@dataclass(frozen=True)
class FileChange:
    action: Literal["Wrote", "Added to", "Kept"]
    path: Path
    # For a file that is kept: what its owner may want to add to it.
    text: str = ""

    def take(self) -> None:
        if self.action == "Kept":
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("xb" if self.action == "Wrote" else "ab") as file:
                file.write(self.text.encode())
        except OSError as error:
            raise UsageError(
                f"Cannot write {self.path}: {error.strerror}. Fix that, and run it again."
            ) from None


def usual_ci(folder: Path) -> str:
    return "gitlab" if (folder / _GITLAB).exists() else "github"


def config_step(
    folder: Path, config: Config, data: Data, gates: list[str], models: dict[str, dict[str, Any]]
) -> FileChange:
    """A new table here would hide the gates of one in a folder above."""
    text = _render("config.toml.j2", data=data, gates=gates, models=models)
    if config.where != Config().where:
        settings = config.settings
        known = (
            data.name in settings.benches
            and settings.bench.get(data.name, {}) == data.options
            and set(gates) <= set(settings.gates)
            and all(settings.models.get(name) == options for name, options in models.items())
        )
        return FileChange("Kept", config.folder / "pyproject.toml", "" if known else text)
    path = folder / "pyproject.toml"
    if not _exists(path):
        return FileChange("Wrote", path, text)
    before = path.read_bytes().decode("utf-8-sig") if path.is_file() else "not TOML"
    gap = "\n" if before.endswith("\n") else "\n\n"
    addition = (gap + text).replace("\n", "\r\n" if "\r\n" in before else "\n")
    try:
        tomllib.loads(before + addition)
    except tomllib.TOMLDecodeError:
        return FileChange("Kept", path, text)
    return FileChange("Added to", path, addition)


def workflow_steps(folder: Path, ci: str, job: Job) -> Iterator[FileChange]:
    text = _render(f"{ci}.yml.j2", job=job)
    main = folder / (_GITHUB if ci == "github" else _GITLAB)
    if ci == "gitlab" and main.is_file() and b"\nrmtests:" not in b"\n" + main.read_bytes():
        yield _new(folder / _GITLAB_INCLUDED, text)
        included = _GITLAB_INCLUDED.encode() in main.read_bytes()
        yield FileChange(
            "Kept", main, "" if included else f"include:\n  - local: {_GITLAB_INCLUDED}\n"
        )
    else:
        yield _new(main, text)


def ignore_steps(folder: Path) -> Iterator[FileChange]:
    """Results hold every prompt and reply."""
    path = folder / ".gitignore"
    if not _exists(path):
        yield FileChange("Wrote", path, f"{_IGNORED}\n")
    elif path.is_file() and _IGNORED.rstrip("/").encode() not in path.read_bytes():
        yield FileChange("Kept", path, f"{_IGNORED}\n")


def _new(path: Path, text: str) -> FileChange:
    return FileChange("Kept", path) if _exists(path) else FileChange("Wrote", path, text)


def _exists(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _render(template: str, **values: object) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    # GitHub's own expressions have Jinja's usual braces.
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        variable_start_string="<<",
        variable_end_string=">>",
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(quoted=_quoted, toml=_toml)
    return environment.get_template(template).render(values)


def _quoted(value: object) -> str:
    """JSON's strings and lists are also TOML's and YAML's, with the escapes that all three have."""
    characters = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in characters)


def _toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if not isinstance(value, dict):
        return _quoted(value)
    keys = (key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _quoted(key) for key in value)
    entries = map("{} = {}".format, keys, map(_toml, value.values()))
    return f"{{ {', '.join(entries)} }}"
