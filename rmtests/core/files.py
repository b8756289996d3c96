"""Writing files atomically, so that a killed process never leaves half of one."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.secrets import hide_known_secrets
from rmtests.core.text import digest

_MAX_NAME_CHARACTERS = 80


def short_path(path: Path | str) -> str:
    """For a message or a command: a path under the current folder is given relative to it."""
    return str(path).removeprefix(f"{Path.cwd()}{os.sep}")


def write_atomically(path: Path, pieces: Iterable[str]) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        # A lone surrogate in a reply becomes the escape that JSON has for it.
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.writelines(map(hide_known_secrets, pieces))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    text = json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False, default=str)
    write_atomically(path, [text, "\n"])


def file_name(text: str) -> str:
    """A file or folder name made from any text. It never leads out of its parent folder."""
    name = re.sub(r"[^\w.+@=-]+", "-", re.sub(r"\.*[/\\]", "/", text)).strip(".-")
    if 0 < len(name) <= _MAX_NAME_CHARACTERS:
        return name
    return f"{name[-60:]}-{digest(text)[:8]}".lstrip(".-")


@contextmanager
def writing(path: Path, flag: str) -> Iterator[None]:
    """Make the folder of `path`, and turn a failure to write there into a `UsageError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot write {path}: {why}. Choose another path with {flag}.") from None
