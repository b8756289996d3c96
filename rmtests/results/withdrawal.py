"""Withdrawing the verdict in a results folder. It imports little, since it runs first of all."""

import json
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, write_json

# Where each run has its folder, unless it is given another.
RESULTS = "rm-results"
SUMMARY = "gates.json"
REGRESSION = "regression.json"
SHARD = "shard.json"
REPORT_PAGE = "report.html"
SUMMARY_PAGE = "summary.md"
_UNFINISHED = "The run failed to start, has not finished, or was killed."


def withdraw(folder: Path, reason: str = _UNFINISHED) -> None:
    """Nothing in the folder says PASS any more, or can be merged. The last cases stay readable."""
    if earlier := earlier_summary(folder):
        _invalidate(folder, earlier, reason)


def claim_folder(folder: Path) -> None:
    """Before any call: prove that results can be written, and that the folder holds none now."""
    earlier = earlier_summary(folder)
    kept = {key: earlier[key] for key in ("name", "files") if key in earlier}
    _invalidate(folder, {"format_version": 1} | kept, _UNFINISHED)


def announce(folder: Path, name: str, files: list[str]) -> None:
    """List files before they are written, so that those of a killed run can be withdrawn too."""
    unfinished = {"format_version": 1, "name": name, "verdict": "invalid", "reason": _UNFINISHED}
    write_json(folder / SUMMARY, unfinished | {"gates": [], "files": files})


def earlier_summary(folder: Path, name: str = SUMMARY) -> dict[str, Any]:
    """Empty unless the folder has a file of that name that rmtests wrote."""
    try:
        found = json.loads((folder / name).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) and "format_version" in found else {}


def file_names(summary: dict[str, Any]) -> list[str]:
    """The files that a run wrote. Nothing else in its folder is ever removed."""
    listed = summary.get("files")
    names = [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
    return [name for name in names if name == Path(name).name and name.strip(".")]


def _invalidate(folder: Path, kept: dict[str, Any], reason: str) -> None:
    written = file_names(kept)
    files = [name for name in written if name != REGRESSION]
    invalid = {"verdict": "invalid", "reason": reason, "causes": [reason], "caveats": []}
    summary = kept | invalid | {"problems": [reason], "gates": [], "withdrawn": True}
    note = f"{_UNFINISHED} See {SUMMARY}."
    stand_ins = {
        SUMMARY_PAGE: f"## rmtests: INVALID\n\n{note}\n",
        REPORT_PAGE: (
            '<!doctype html><html lang="en"><title>INVALID</title>'
            f"<h1>INVALID</h1><p>{note}</p></html>\n"
        ),
        SHARD: '{"format_version": 1, "withdrawn": true}\n',
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / SUMMARY, summary | {"files": files})
        for name in stand_ins.keys() & written:
            write_atomically(folder / name, [stand_ins[name]])
        if REGRESSION in written:
            (folder / REGRESSION).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write results to {folder}: {error.strerror}. "
            "Choose a folder with --rm-results."
        ) from None
