"""Imports the function that a `py:` spec names, and finds the project's files that it depends on.

Some are found beforehand, by following `import` statements. The rest are recorded while the
function runs: the modules that it loads and, after `watch_files`, the files that it opens or runs.
"""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache, reduce
from importlib.machinery import PathFinder
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import rmtests
from rmtests.core.errors import UsageError
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import printable, suggestion
from rmtests.models import script
from rmtests.models.base import ModelSpec

# Strings are quicker than paths, and every loaded module is checked against these.
_LIBRARY_FOLDERS = (f"{sysconfig.get_path('stdlib')}{os.sep}", f"{rmtests.__path__[0]}{os.sep}")
_PACKAGE_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")

# Each digest, by its file and that file's size and time.
_digests: dict[object, str] = {}
_active: "list[FileReads]" = []
# For each file that was read during a call, and not by an import: the last reader.
read_in_calls: "dict[Path, FileReads]" = {}


def file_digest(file: Path) -> str:
    try:
        # Code is always read, since two quick edits may leave one stamp. Data may be large.
        if (key := (file, file_stamp(file))) not in _digests or file.suffix == ".py":
            with file.open("rb") as opened:
                _digests[key] = hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError:
        return "missing"
    return _digests[key]


def file_stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def absolute(path: Path | str) -> Path:
    """Keeps symbolic links, so that pointing one at another file counts as a change."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def is_library(file: Path | str) -> bool:
    name = f"{os.sep}{file}"
    return name.startswith(_LIBRARY_FOLDERS, 1) or any(part in name for part in _PACKAGE_FOLDERS)


def is_project_module(file: Path) -> bool:
    return file.suffix == ".py" and not is_library(file) and file.is_file()


def package_of(module: str, file: Path) -> str:
    return module if file.stem == "__init__" else module.rpartition(".")[0]


def loaded_files(start: int = 0) -> dict[str, Path]:
    """The file of each of the project's modules that is loaded, after the first `start` modules."""
    modules = sorted([*sys.modules.copy().items()][start:])
    # Not `getattr`, which makes a lazy module load.
    files = ((name, vars(m).get("__file__")) for name, m in modules if type(m) is ModuleType)
    return {name: absolute(file) for name, file in files if file and not is_library(file)}


def imported_files(file: Path, package: str = "") -> dict[str, Path]:
    """The project's modules that the file imports, at any depth and inside functions too."""
    found: dict[str, Path] = {}
    waiting = [(file, package)]
    for source, parent in waiting:
        for imported in _imported_names(source.read_bytes(), parent):
            new = {name: path for name, path in module_files(imported) if name not in found}
            found |= new
            waiting += [(path, package_of(name, path)) for name, path in new.items()]
    return found


def module_files(module: str) -> Iterator[tuple[str, Path]]:
    """The project's files of a module and of its packages, found without importing them."""
    name, folders = "", None
    for part in module.split("."):
        name = f"{name}.{part}".lstrip(".")
        # An editable install may be on no path, and is then found only once it is loaded.
        loaded = getattr(sys.modules.get(name), "__spec__", None)
        spec = PathFinder.find_spec(part, folders) or loaded
        if not spec or (spec.origin and not is_project_module(Path(spec.origin))):
            return
        if spec.origin:
            yield name, Path(spec.origin).resolve()
        folders = [*(spec.submodule_search_locations or ())]


@lru_cache(maxsize=1024)
def _imported_names(source: bytes, package: str) -> list[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return []  # Importing it will say so.
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else ""
            start = ".".join(filter(None, (parent, node.module)))
            names += [f"{start}.{alias.name}".lstrip(".") for alias in node.names]
    return names


class FileReads:
    """The files that one module's code has read in this process, in any run.

    The code may keep what it has read, so a later run depends on these files too.
    """

    def __init__(self, folder: Path) -> None:
        # Data files count only under these folders.
        self.folders = {absolute(folder)}
        # Each file's stamp and digest when it was last read.
        self.stamps: dict[Path, object] = {}
        self.digests: dict[Path, str] = {}
        # A file is appended whenever its stamp is new.
        self.history: list[Path] = []
        # Logs, the code's own caches and the like, which are no input.
        self.written: set[Path] = set()
        # The modules that were loaded already when it was last imported.
        self.preloaded: set[str] = set()

    @contextmanager
    def recording(self, *, in_call: bool = False) -> Iterator[None]:
        """Record the reads of every thread, since the code may start its own."""
        start, modules = len(self.history), len(sys.modules)
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)
            if len(sys.modules) > modules:
                for file in loaded_files(start=modules).values():
                    self.add(file)
            if in_call:
                read_in_calls.update(dict.fromkeys(self.history[start:], self))

    def add(self, file: Path, *, writes: bool = False) -> None:
        if file in self.written or not self._belongs_to_project(file):
            return
        if writes:
            self.written.add(file)
        elif file.is_file() and self.stamps.get(file) != (stamp := file_stamp(file)):
            # Noted first: taking the digest opens the file too, and may be interrupted.
            self.stamps[file], self.digests[file] = stamp, ""
            self.history.append(file)
            self.digests[file] = file_digest(file)

    def _belongs_to_project(self, file: Path) -> bool:
        if file.suffix == ".py":
            return not is_library(file)
        if file.suffix == ".pyc" or str(file).startswith(_SYSTEM_FOLDERS) or is_library(file):
            return False
        # Hidden files hold keys and caches, as .env and .cache do.
        return any(
            not any(part.startswith(".") for part in file.relative_to(folder).parts)
            for folder in self.folders
            if file.is_relative_to(folder)
        )


@cache
def reads_of(folder: Path, source: str) -> FileReads:
    """The process's one record for the file or module that a spec in this folder names."""
    return FileReads(folder)


@cache
def watch_files() -> None:
    """An audit hook can never be removed, so a caller's process gets one only for a `version`."""
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, args: tuple[Any, ...]) -> None:
    if not _active or event not in ("open", "exec", "subprocess.Popen"):
        return
    # An error here would be raised in the user's code.
    with suppress(Exception):
        if event == "subprocess.Popen":
            names = [*_scripts_in(*args[1:3])]
        else:
            names = [args[0] if event == "open" else args[0].co_filename]
        writes = event == "open" and bool(args[2] & (os.O_WRONLY | os.O_RDWR))
        for reads, name in product({*_active}, names):
            reads.add(absolute(os.fsdecode(name)), writes=writes)


def _scripts_in(command: Any, folder: Any) -> Iterator[Path]:
    """The scripts on a command line. Its other files may be outputs."""
    for argument in map(os.fsdecode, [command] if isinstance(command, str) else command):
        for word in {argument, *argument.split()}:
            if word.endswith((".py", ".sh")) and len(word) < 256:
                yield Path(folder or "", word)


# The digest of each of the project's files when any function last imported it.
_digests_at_import: dict[Path, str] = {}
_imported: ContextVar[dict[tuple[Path, str], ModuleType]] = ContextVar("imported")


@contextmanager
def shared_imports() -> Iterator[None]:
    """Functions from one file share one import of it, with its state and whatever it loads."""
    token = _imported.set(_imported.get({}))
    try:
        yield
    finally:
        _imported.reset(token)


def import_function(spec: ModelSpec) -> tuple[Callable[..., Any], ModuleType]:
    target, module = import_target(spec)
    with reads_of(spec.folder, spec.target.rpartition(":")[0]).recording():
        return as_function(target, spec), module


def import_target(spec: ModelSpec) -> tuple[Any, ModuleType]:
    """The object that a `py:` spec names, and its module."""
    source, _, name = spec.target.rpartition(":")
    if not source or not name:
        raise UsageError(
            f"{spec.text} names no function. Write py:file.py:function or "
            "py:package.module:function."
        )
    imported, place = _imported.get({}), (spec.folder, source)
    module = imported[place] = imported.get(place) or _import(spec, source)
    try:
        return reduce(_member, name.split("."), module), module
    except (AttributeError, LookupError, TypeError):
        known = [key for key, value in vars(module).items() if callable(value)]
        hint = suggestion(name, known) if known else "Define it there."
        raise UsageError(f"{spec.text}: {source} has no {name!r}. {hint}") from None


def _member(owner: Any, name: str) -> Any:
    return owner[int(name)] if name.isdecimal() else getattr(owner, name)


def as_function(given: Any, spec: ModelSpec) -> Callable[..., Any]:
    """A class is instantiated with no arguments."""
    if inspect.isclass(given):
        try:
            given = given()
        except Exception as error:
            raise UsageError(
                f"{spec.text}: calling the class with no arguments raised "
                f"{describe_exception(error)}. Create an instance in your file, and name that."
            ) from None
    # An evaluator of pydantic-evals.
    given = given if callable(given) else getattr(given, "evaluate", given)
    if not callable(given):
        raise UsageError(
            f"{spec.text} is not a function: its type is {type(given).__name__}. Name a function "
            "or another callable."
        )
    return cast(Callable[..., Any], given)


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
    reads.preloaded = set(sys.modules)
    try:
        _unload_stale_modules(imported_files(file) if is_file else _files_of(source), reads)
        with reads.recording():
            return script.run(file.resolve()) if is_file else importlib.import_module(source)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        remedy = "Install it, or fix the import" if isinstance(error, ImportError) else "Fix it"
        raise UsageError(
            f"{spec.text}: importing {source} raised {describe_exception(error)}. {remedy}."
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
