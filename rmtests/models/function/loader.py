"""Imports the function that a `py:` spec names, as its files are at this moment."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import printable, suggestion
from rmtests.models import script
from rmtests.models.base import ModelSpec
from rmtests.models.function.files import (
    FileReads,
    file_digest,
    imported_files,
    loaded_files,
    module_files,
    package_of,
    read_in_calls,
    reads_of,
)

# The digest of each of the project's files when any function last imported it.
_digests_at_import: dict[Path, str] = {}


def import_function(spec: ModelSpec) -> tuple[Callable[..., Any], ModuleType]:
    source, _, name = spec.target.rpartition(":")
    if not source or not name:
        raise UsageError(
            f"{spec.text} names no function. Write py:file.py:function or "
            "py:package.module:function."
        )
    module = _import(spec, source)
    try:
        function = reduce(getattr, name.split("."), module)
    except AttributeError:
        known = [key for key, value in vars(module).items() if callable(value)]
        hint = suggestion(name, known) if known else "Define it there."
        raise UsageError(f"{spec.text}: {source} has no {name!r}. {hint}") from None
    if not callable(function) or inspect.isclass(function):
        raise UsageError(
            f"{spec.text}: {name!r} is not a function. Name a function, or an object that can be "
            "called like one."
        )
    return function, module


def _import(spec: ModelSpec, source: str) -> ModuleType:
    file = spec.folder / Path(source).expanduser()
    is_file = source.endswith(".py") or "/" in source
    if is_file and not file.is_file():
        raise UsageError(f"{spec.text}: there is no file {file}. Check the path.")
    # As when Python runs a script: its neighbours can be imported.
    home = str((file.parent if is_file else spec.folder).resolve())
    sys.path[:] = [home, *(folder for folder in sys.path if folder != home)]
    importlib.invalidate_caches()
    reads = reads_of(spec.folder, source)
    reads.folders.add(Path(home))
    try:
        _unload_stale_modules(imported_files(file) if is_file else _files_of(source), reads)
        with reads.recording():
            return script.run(file.resolve()) if is_file else importlib.import_module(source)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        remedy = "Install or correct it" if isinstance(error, ImportError) else "Fix it"
        raise UsageError(
            f"{spec.text}: importing {source} raised {describe_exception(error)}. "
            f"{remedy}, and run again."
        ) from None


def _files_of(module: str) -> dict[str, Path]:
    files = dict(module_files(module))
    for name, file in [*files.items()]:
        files |= imported_files(file, package_of(name, file))
    return files


def _unload_stale_modules(files: Mapping[str, Path], reads: FileReads) -> None:
    """Unload the function's modules if one was edited, or has the name of another folder's."""
    digests = {file: file_digest(file) for file in files.values()}
    edited = [file for file, now in digests.items() if _digests_at_import.get(file, now) != now]
    _digests_at_import.update(digests)
    read = (file for file in reads.stamps.keys() - reads.written if file.suffix == ".py")
    edited += [file for file in read if file_digest(file) != reads.digests[file]]
    loaded = {
        name: file
        for name, file in loaded_files().items()
        if name != "__main__" and not name.startswith(script.PREFIX)
    }
    # Another function's calls may have found a module of the same name in another folder.
    foreign = {file for file, reader in read_in_calls.items() if reader is not reads}
    stale = [name for name, file in loaded.items() if file in foreign and "." not in name]
    for file in foreign:
        del read_in_calls[file]
    if edited or any(loaded[name].resolve() != files[name] for name in loaded.keys() & files):
        stale += [name for name, file in loaded.items() if name in files or file in reads.stamps]
        reads.stamps.clear()
    # Whole packages, since each keeps its modules as attributes.
    packages = {name.partition(".")[0] for name in stale}
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]
    for file in edited:
        # Python's own cache misses an edit within the same second.
        Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)


def describe_exception(error: BaseException) -> str:
    """An exception from a user's code on one line, with the place that raised it."""
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    ours = (str(Path(script.__file__).parent), str(Path(importlib.__file__).parent), "<frozen")
    places = [
        f" ({printable(Path(frame.f_code.co_filename).name)}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(ours)
    ]
    return printable(hide_secrets(message), 300) + (places[-1] if places else "")
