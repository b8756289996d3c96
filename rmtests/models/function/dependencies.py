"""The record of what a function's answers depend on: its values, and the files that it reads.

Some files are known only once a call has read them. So each run stores this record beside its
answers, and a later run reuses them only if the whole record still holds.
"""

import os
import sys
import threading
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from rmtests.core.text import digest
from rmtests.migrate.caches import source_determines_answers
from rmtests.models import script
from rmtests.models.base import ModelSpec
from rmtests.models.function.arguments import innermost
from rmtests.models.function.files import (
    Stamp,
    absolute,
    file_digest,
    imported_files,
    is_project_module,
    loaded_files,
    package_of,
    reads_of,
    stamp_of,
)
from rmtests.models.function.fingerprint import ROOT, Fingerprint
from rmtests.models.function.loader import import_function

# ("value" or "file", its name, its digest)
Entry = tuple[str, str, str]
_Digests = Mapping[str, str]

# For each run of this process in which the function changed its own values: the digests that were
# stored, those before the run, and those after it.
_own_changes: list[tuple[_Digests, _Digests, _Digests]] = []
_file_digests: dict[tuple[Path, Stamp], str] = {}


class Dependencies:
    """Imports the spec's function, if need be, and tracks what it depends on from then on."""

    def __init__(self, spec: ModelSpec, settings: Mapping[str, Any]) -> None:
        # Its answers are stored under this JSON, which holds nothing that a call can change.
        self.name = [spec.text, settings]
        self._folder = absolute(spec.folder)
        self._preloaded = set(sys.modules)
        self._module: ModuleType | None
        self.function, self._module = (
            import_function(spec) if spec.function is None else (spec.function, None)
        )
        inner = innermost(self.function)
        code: CodeType | None = getattr(inner, "__code__", None)
        source = spec.target.rpartition(":")[0] if self._module else code and code.co_filename
        self.reads = reads_of(spec.folder, source or spec.target)

        self._lock = threading.Lock()
        self._files: dict[Entry, None] = {}
        self._reads_seen = 0
        self._current_digests: dict[str, str] = {}
        # The files that are known before any call, each with its digest.
        self._sources = {file: self._add(file) for file in self._find_sources(inner)}
        # Equal on every machine that has the same code, so shards and replicas compare it.
        self.source_digest = _source_digest(self.function, code, self._sources.values())

    def capture(self) -> None:
        """Take the values' digests before the first call, which may change them."""
        _ = self._values

    def record(self, start: int = 0) -> list[Entry]:
        """The entries so far, from this index on. Later entries are only ever appended."""
        values = [("value", name, found) for name, found in self._values.items()]
        return [*values[start:], *self.files(max(0, start - len(values)))]

    def files(self, start: int = 0) -> list[Entry]:
        with self._lock:
            new_reads = self.reads.history[self._reads_seen :]
            self._reads_seen += len(new_reads)
            for file in new_reads:
                if file not in self.reads.written and (stamp := self.reads.stamps.get(file)):
                    self._add_with_imports(file, stamp)
            return [*islice(self._files, start, None)] if start < len(self._files) else []

    def add_files(self, entries: Iterable[Entry]) -> None:
        """Add the files that a replica read in another process."""
        with self._lock:
            self._files |= dict.fromkeys(entries)

    def changes(self, record: Collection[Entry]) -> list[str]:
        """The names of the files, or else the values, that differ from an earlier run's record."""
        files = [(name, found) for kind, name, found in record if kind == "file"]
        if edited := [name for name, found in files if self._current_digest(name) != found]:
            return edited
        stored = {found for _, found in files}
        if new := [self._name(f) for f, found in self._sources.items() if found not in stored]:
            return new
        then = {name: found for kind, name, found in record if kind == "value"}
        return [name for name in then | self._values if then.get(name) != self._values.get(name)]

    def note_own_changes(self) -> None:
        """After a run: a function that has filled its memo or counted its calls is the same one."""
        before, after = self._fingerprint.digests, self._take_fingerprint().digests
        if before != after:
            _own_changes.append((self._values, before, after))

    def is_determined_by_source(self) -> bool:
        """Whether old answers, which have no record, can be trusted."""
        reached = {name for name in self._fingerprint.modules if not name.startswith(script.PREFIX)}
        return source_determines_answers(
            self.function,
            self._sources,
            reads_globals=self._fingerprint.digests.keys() != {ROOT},
            just_imported=self._module is not None and reached.isdisjoint(self._preloaded),
        )

    def _find_sources(self, inner: Any) -> set[Path]:
        """The files of the function and of its module, and the project's modules they import."""
        code, namespace = getattr(inner, "__code__", None), getattr(inner, "__globals__", {})
        packages = {
            code and code.co_filename: namespace.get("__package__"),
            getattr(self._module, "__file__", None): getattr(self._module, "__package__", None),
        }
        sources = set()
        for name, package in packages.items():
            if name and (file := Path(name)).is_file():
                sources.add(file.resolve())
                self.reads.folders.add(file.resolve().parent)
                if is_project_module(file):
                    sources.update(imported_files(file, package or "").values())
        return sources

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        """As the function was before its first call."""
        fingerprint = self._take_fingerprint()
        for name in filter(None, fingerprint.modules.values()):
            if (file := absolute(name)).is_file():
                self._add(file)
        return fingerprint

    @cached_property
    def _values(self) -> dict[str, str]:
        """The digests to store. A change that an earlier run made itself is undone in them."""
        now = self._fingerprint.digests
        for stored, before, after in reversed(_own_changes):
            if all(now.get(n) in (before.get(n), after.get(n)) for n in {*now, *before, *after}):
                return dict(stored)
        return now

    def _take_fingerprint(self) -> Fingerprint:
        # A `py:` spec's objects come from its files. A caller may have built them from anything.
        if self._module is None:
            return Fingerprint(self.function, self._folder, "", strict=True)
        name = self._module.__name__
        package = "" if name.startswith(script.PREFIX) else name.partition(".")[0]
        return Fingerprint(self.function, self._folder, package, strict=False)

    def _add_with_imports(self, file: Path, stamp: Stamp) -> None:
        count = len(self._files)
        self._add(file, stamp)
        # Importing a module that is already loaded reads no file.
        if len(self._files) > count and is_project_module(file):
            module = next((name for name, found in loaded_files().items() if found == file), "")
            for imported in imported_files(file, package_of(module, file)).values():
                self._add(imported)

    def _add(self, file: Path, stamp: Stamp = None) -> str:
        found = _digest_at(file, stamp or stamp_of(file))
        self._files["file", self._name(file), found] = None
        return found

    def _current_digest(self, name: str) -> str:
        if name not in self._current_digests:
            file = absolute(self._folder / name)
            self._current_digests[name] = _digest_at(file, stamp_of(file)) or "missing"
        return self._current_digests[name]

    def _name(self, file: Path) -> str:
        """A relative path, so that another checkout of the project can use the cache."""
        same_drive = file.drive == self._folder.drive
        return Path(os.path.relpath(file, self._folder) if same_drive else file).as_posix()


def _digest_at(file: Path, stamp: Stamp) -> str:
    """The digest of the file as it was at that stamp. Empty if that is not known."""
    # Code is always read, since two quick edits may leave one stamp. Data may be large.
    must_read = file.suffix == ".py" or (file, stamp) not in _file_digests
    if must_read and stamp == stamp_of(file):
        with suppress(OSError):
            _file_digests[file, stamp] = file_digest(file)
    return _file_digests.get((file, stamp), "")


def _source_digest(function: object, code: CodeType | None, file_digests: Iterable[str]) -> str:
    """Shards and old caches hold this digest, so its form must stay."""
    bound = (function.args, function.keywords) if isinstance(function, partial) else None
    # The bytecode tells two lambdas apart, and stands in for a notebook's missing file.
    return digest(sorted(file_digests), code and _bytecode(code), repr(bound))


def _bytecode(code: CodeType) -> list[Any]:
    constants = [
        _bytecode(value) if isinstance(value, CodeType) else repr(value)
        for value in code.co_consts
        # A set prints in another order in each process.
        if not isinstance(value, frozenset)
    ]
    return [code.co_code.hex(), code.co_names, constants]
