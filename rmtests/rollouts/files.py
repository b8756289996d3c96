"""Finding the log files in a trainer's folder, and the step that each file's path names."""

import re
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from rmtests.core.errors import UsageError
from rmtests.core.text import printable
from rmtests.data.rows import data_files
from rmtests.rollouts.layouts import LOG_LAYOUTS

# prime-rl compresses the finished files of its stream.
COMPRESSED = ".jsonl.zst"
# The files that trainers write beside their rollouts.
_NOT_ROLLOUTS = re.compile(
    r"/(?:audit\.json|rescored\.jsonl|metadata\.json|aggregated_results\.jsonl)$|/traces/annotations/"
)
# The ends of files that belong to a `.jsonl` file of the same name: what NeMo Gym writes beside its
# rollouts, and the copy that prime-rl is compressing.
_COMPANION = re.compile(
    r"_(?:failures|materialized_inputs|reward_profiling)\.jsonl$"
    r"|_(?:aggregate|agent|repeat_level)_metrics\.json$|\.jsonl\.zst$"
)
# prime-rl numbers the files of its stream, and those numbers are no steps.
_STEP_IN_NAME = re.compile(r"(?:(?<!/stream)/|completions_|step[_-]?)(\d{1,12})(?:\.[a-zA-Z]+)+$")
_STEP_IN_FOLDER = re.compile(r"step[_-]?(\d{1,12})(?:_evals)?(?=(?:/[^/]+){0,2}$)|/(\d{1,12})$")


class LogFile(NamedTuple):
    # Its folder, without the number of a step. The files of one run share it.
    run: str
    # From its name or its folder's, or 0.
    step: int
    path: Path


def find_log_files(path: Path) -> tuple[list[LogFile], list[Path]]:
    """The files to read, in order, and the other logs that the folder holds."""
    found = {file.absolute().as_posix(): file for file in data_files(path, (COMPRESSED,))}
    if not path.is_dir():
        return [_log_file(path)], []
    logs = {
        name: file
        for name, file in found.items()
        if not _NOT_ROLLOUTS.search(name)
        and not (_COMPANION.search(name) and _COMPANION.sub(".jsonl", name) in found)
    }
    patterns = [layout.file_name for layout in LOG_LAYOUTS if layout.file_name]
    patterns += [pattern for layout in LOG_LAYOUTS for pattern in layout.other_files]
    matches = [
        [file for name, file in logs.items() if re.search(rf"/(?:{each})(?:\.gz|\.zst)?$", name)]
        for each in patterns
    ]
    best = next(filter(None, matches), [])
    _check_one_run(best)
    others = sorted({*chain.from_iterable(matches)} - {*best})
    return sorted(map(_log_file, best or logs.values())), others


def _log_file(path: Path) -> LogFile:
    run, step = path.absolute().parent.as_posix(), 0
    # SkyRL names a file after its data source, which may end in a number.
    named = not run.endswith("_evals") and _STEP_IN_NAME.search(f"{run}/{path.name}")
    for found in [*_STEP_IN_FOLDER.finditer(run)][-1:]:
        run, step = run[: found.start()] + run[found.end() :], int(found[1] or found[2])
    return LogFile(run, int(named[1]) if named else step, path)


def _check_one_run(files: list[Path]) -> None:
    """verl, TRL and NeMo-RL name a file after its step, and write one for each step of a run."""
    seen: dict[str, Path] = {}
    for file in files:
        other, folder = seen.setdefault(file.name, file), file.parent.name
        in_step_folder = "step" in folder and _STEP_IN_FOLDER.search(folder)
        if other != file and _STEP_IN_NAME.search(f"/{folder}/{file.name}") and not in_step_folder:
            raise UsageError(
                f"{printable(str(other), 300)} and {printable(str(file), 300)} log the same step, "
                "so they belong to two runs, or to training and validation. Audit each folder "
                "separately."
            )
