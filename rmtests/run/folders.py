"""A run's name, and where its results go.

pytest's own process uses this, so it imports no library.
"""

import json
import os
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.files import file_name
from rmtests.core.text import listed
from rmtests.results.withdrawal import RESULTS, SUMMARY
from rmtests.run.config import find_config, find_table


def run_name(given: str | None, typed: object, named_models: Container[str], spec: str) -> str:
    if given is None:
        return file_name(typed if isinstance(typed, str) and typed in named_models else spec)
    if file_name(given) != given:
        raise UsageError(
            f"--rm-name {given!r} cannot name a folder. Use letters, digits, '.', '_' and '-', "
            f"as in {file_name(given)!r}."
        )
    return given


def results_folder(given: str | None, project: Path, name: str) -> Path:
    return Path(os.path.normpath(given or project / RESULTS / name))


def find_results(given: str | None) -> Path:
    """The results that a command names: by folder, file or run name, or else the only run."""
    if given == "":
        raise UsageError("RESULTS is empty. If it comes from a CI variable, set that variable.")
    if given and (path := Path(given)).exists():
        return path if path.is_dir() else path.parent
    config = find_config()
    root = config.folder / RESULTS
    if given:
        return named if (named := root / file_name(given)).is_dir() else Path(given)
    if config.settings.results:
        return Path(config.settings.results)
    runs = sorted(file.parent for file in root.glob(f"*/{SUMMARY}"))
    if len(runs) != 1:
        found = f"several runs: {listed([run.name for run in runs], 30)}" if runs else "no run"
        raise UsageError(f"{root} holds {found}. Name a results folder.")
    return runs[0]


def intended_folder(
    model: str, flags: Mapping[str, Any], starts: Sequence[Path], fallback: Path
) -> Path | None:
    """The results folder from options not yet checked, so that a failed start has one too.

    None if the options are too wrong to tell.
    """
    project, table = _unchecked_table(starts, fallback)
    with suppress(UsageError, ValueError, TypeError, LookupError, AttributeError, RuntimeError):
        if flags["results"]:
            return Path(flags["results"]).expanduser().absolute()
        if table.get("results"):
            return project / Path(table["results"]).expanduser()
        models = table.get("models", {})
        name = run_name(flags["name"] or table.get("name"), model, models, _text(model, models))
        return results_folder(None, project, name)
    return None


def _text(model: Any, named: Mapping[str, Any]) -> str:
    """The `text` that `parse_spec` will give it."""
    if isinstance(model, str) and model.lstrip().startswith("{"):
        model = json.loads(model)
    model = model["model"] if isinstance(model, dict) else model
    if isinstance(model, str) and (entry := named.get(name := model.strip())):
        model, named = entry.get("model", name), {k: v for k, v in named.items() if k != name}
    return model.strip() if isinstance(model, str) else " + ".join(_text(m, named) for m in model)


def _unchecked_table(starts: Sequence[Path], fallback: Path) -> tuple[Path, Any]:
    for tried in (starts, ()):
        with suppress(UsageError):
            if found := find_table(*tried, fallback=fallback):
                return found[0].parent, found[1]
    return Path.cwd(), {}
