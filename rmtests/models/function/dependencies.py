"""The record of what a function's answers depend on: its values, and the files that it reads.

Some files are known only once a call has read them. So each run stores this record beside its
answers, and a later run reuses them only if the whole record still holds.
"""

import copyreg
import dis
import gc
import hashlib
import os
import re
import sys
import threading
import uuid
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path, PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from rmtests.core.text import digest
from rmtests.migrate.caches import source_determines_answers
from rmtests.models import script
from rmtests.models.base import ModelSpec
from rmtests.models.function.conventions import innermost
from rmtests.models.function.loader import (
    absolute,
    as_function,
    file_digest,
    import_function,
    imported_files,
    is_library,
    is_project_module,
    loaded_files,
    package_of,
    reads_of,
)

# ("value" or "file", its name, its digest)
Entry = tuple[str, str, str]
_Digests = Mapping[str, str]

# For each run of this process in which the function changed its own values: the digests that were
# stored, those before the run, and those after it.
_own_changes: list[tuple[_Digests, _Digests, _Digests]] = []

_ROOT = "the function"
_SCALARS = {type(None), bool, int, float, complex, str, bytes, type(...)}
# Locks, pools, loggers and the like. Their state differs in each process, and changes no answer.
_RUNTIME_PACKAGES = {
    *("abc", "asyncio", "concurrent", "logging", "multiprocessing", "os", "queue", "selectors"),
    *("socket", "ssl", "subprocess", "tempfile", "thread", "threading"),
}
# A new API key is not a new function.
_KEY_NAME = re.compile(r"(api_?key|authorization|(access|api|auth)_token)$", re.IGNORECASE)
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_|$)", re.IGNORECASE)
_LRU_CACHE_TYPE: type = type(cache(len))
_MAX_OBJECTS = 5_000_000


class Dependencies:
    """Imports the spec's function, if need be, and tracks what it depends on from then on."""

    def __init__(self, spec: ModelSpec, settings: Mapping[str, Any]) -> None:
        # The answers are stored under this JSON, which holds nothing that a call can change.
        self.name = [spec.text, settings]
        self._folder = absolute(spec.folder)
        if spec.function is None:
            function, module = import_function(spec)
        else:
            function, module = as_function(spec.function, spec), None
        self.function, self._module = function, module
        inner = innermost(function)
        code: CodeType | None = getattr(inner, "__code__", None)
        source = spec.target.rpartition(":")[0] if module else code and code.co_filename
        self.reads = reads_of(spec.folder, source or spec.target)

        self._lock = threading.Lock()
        self._record: dict[Entry, None] = {}
        self._reads_seen = 0
        self._current_digest = cache(lambda name: file_digest(absolute(self._folder / name)))
        # The files that are known before any call, each with its entry.
        self._sources = {file: self._add(file) for file in self._find_sources(inner)}
        bound = (function.args, function.keywords) if isinstance(function, partial) else None
        digests = sorted(found for _, _, found in self._sources.values())
        # Equal on every machine that has the same code. Shards and old caches hold it, so its form
        # must stay. The bytecode tells two lambdas apart, and stands in for a notebook's file.
        self.source_digest = digest(digests, code and _bytecode(code), repr(bound))

    def capture(self) -> None:
        """Record the values, before the first call may change them."""
        self.extend(("value", name, found) for name, found in self._values.items())

    def record(self, start: int = 0) -> list[Entry]:
        """The entries so far, from this index on. Later entries are only ever appended."""
        with self._lock:
            new_reads = self.reads.history[self._reads_seen :]
            self._reads_seen += len(new_reads)
            for file in new_reads:
                if file in self.reads.stamps and file not in self.reads.written:
                    self._add_read(file)
            return [*islice(self._record, start, None)] if start < len(self._record) else []

    def extend(self, entries: Iterable[Entry]) -> None:
        """Add entries, such as the files that a replica read in another process."""
        with self._lock:
            self._record |= dict.fromkeys(entries)

    def changes(self, record: Collection[Entry]) -> list[str]:
        """The names of the files, or else the values, that differ from an earlier run's record."""
        files = [(name, found) for kind, name, found in record if kind == "file"]
        edited = [n for n, found in files if self._current_digest(n) != found]
        new = [entry[1] for entry in self._sources.values() if entry not in record]
        then = {name: found for kind, name, found in record if kind == "value"}
        values = [name for name in then | self._values if then.get(name) != self._values.get(name)]
        return edited or new or values

    def note_own_changes(self) -> None:
        """Call after a run, so that a memo or counter that the function updated is no change."""
        before, after = self._fingerprint.digests, self._take_fingerprint().digests
        if before != after:
            _own_changes.append((self._values, before, after))

    def is_determined_by_source(self) -> bool:
        """Whether old answers, which have no record, can be trusted."""
        reached = {name for name in self._fingerprint.modules if not name.startswith(script.PREFIX)}
        return source_determines_answers(
            self.function,
            self._sources,
            reads_globals=self._fingerprint.digests.keys() != {_ROOT},
            just_imported=self._module is not None and reached.isdisjoint(self.reads.preloaded),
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
    def _fingerprint(self) -> "Fingerprint":
        """The fingerprint of the function before its first call."""
        fingerprint = self._take_fingerprint()
        for name in filter(None, fingerprint.modules.values()):
            self._add(absolute(name))
        return fingerprint

    @cached_property
    def _values(self) -> dict[str, str]:
        """The digests to store. A change that an earlier run made itself is undone in them."""
        now = self._fingerprint.digests
        for stored, before, after in reversed(_own_changes):
            if all(now.get(n) in (before.get(n), after.get(n)) for n in {*now, *before, *after}):
                return dict(stored)
        return now

    def _take_fingerprint(self) -> "Fingerprint":
        name = getattr(self._module, "__name__", "")
        package = "" if name.startswith(script.PREFIX) else name.partition(".")[0]
        # A `py:` spec's objects come from its files. A caller may have built them from anything.
        return Fingerprint(self.function, self._folder, package, strict=self._module is None)

    def _add_read(self, file: Path) -> None:
        count = len(self._record)
        self._add(file, self.reads.digests[file])
        # Importing a module that is already loaded reads no file.
        if len(self._record) > count and is_project_module(file):
            module = next((name for name, found in loaded_files().items() if found == file), "")
            for imported in imported_files(file, package_of(module, file)).values():
                self._add(imported)

    def _add(self, file: Path, found: str = "") -> Entry:
        # A relative path, so that another checkout of the project can use the cache.
        name = os.path.relpath(file, self._folder) if file.drive == self._folder.drive else file
        entry = "file", Path(name).as_posix(), found or file_digest(file)
        self._record[entry] = None
        return entry


def _bytecode(code: CodeType) -> list[Any]:
    constants = [
        _bytecode(value) if isinstance(value, CodeType) else repr(value)
        for value in code.co_consts
        # A set prints in another order in each process.
        if not isinstance(value, frozenset)
    ]
    return [code.co_code.hex(), code.co_names, constants]


class Fingerprint:
    """Digests of a function's closure, defaults and attributes, and the globals that it names.

    They must be equal in two processes that built the same function, so no address enters them. A
    pickle will not do: it names functions without their code, and refuses a lock or a client.
    Caches hold these digests: any change to what is hashed makes users pay again.

    `package` is followed even if it is installed. If `strict`, an object that hides its state
    gets a random digest, so that it matches nothing.
    """

    def __init__(self, function: Any, folder: Path, package: str, *, strict: bool) -> None:
        # The project's modules that it reached: the file of each, by its name.
        self.modules: dict[str, Path | str | None] = {}
        self._folder, self._package, self._strict = f"{folder}{os.sep}", package, strict
        self._api_keys = [value for name, value in os.environ.items() if _is_api_key(name, value)]
        self._hashes: defaultdict[str, Any] = defaultdict(hashlib.sha256)
        # The variables that are still to be hashed, by name.
        self._variables: deque[tuple[str, Any]] = deque([(_ROOT, function)])
        self._followed: set[tuple[int, str]] = set()
        # The globals of the project's modules that were reached as objects.
        self._namespaces: dict[int, Mapping[str, Any]] = {}
        # Every name and string in the project's code, any of which may name a module's attribute.
        self._names: set[str] = set()
        # By id: the object, kept so that its id is not reused, and where it was first met.
        self._seen: dict[int, tuple[Any, str]] = {}
        self._loaded = {name: file for name, file in loaded_files().items() if name != "__main__"}
        while self._variables or self._follow_attributes():
            self._walk(*self._variables.popleft())
        if self._names & {"import_module", "__import__"}:
            self.modules |= self._loaded  # It may use any of them.
        # One for the function and one for each global, so that a run can say which one changed.
        self.digests = {name: found.hexdigest()[:32] for name, found in self._hashes.items()}

    def _follow_attributes(self) -> bool:
        # A module that is only named may be imported by a call.
        for name in self._loaded:
            if name.rpartition(".")[2] in self._names and name in sys.modules:
                self._visit_module(sys.modules[name])
        for namespace in self._namespaces.values():
            self._follow(namespace, sorted(self._names & namespace.keys()))
        return bool(self._variables)

    def _follow(self, namespace: Mapping[str, Any], names: Iterable[str]) -> None:
        file = Path(namespace.get("__file__") or "__main__").name
        for name in names:
            if name in namespace and (id(namespace), name) not in self._followed:
                self._followed.add((id(namespace), name))
                self._variables.append((f"{name} in {file}", _mask_api_key(name, namespace[name])))

    def _walk(self, variable: str, value: Any) -> None:
        """Hash the value, depth first. An object that was met before stands for its place."""
        found, waiting, first = self._hashes[variable], [value], len(self._seen)
        while waiting:
            value = waiting.pop()
            if type(value) in _SCALARS:
                found.update(self._encode(value))
            elif id(value) in self._seen:
                waiting.append(self._seen[id(value)][1])
            elif len(self._seen) > _MAX_OBJECTS:
                waiting = [uuid.uuid4().hex]
            else:
                # Whether equal constants are one object depends on how their file was compiled.
                if type(value) not in (tuple, frozenset, CodeType):
                    self._seen[id(value)] = value, f"{variable} {len(self._seen) - first}"
                parts = self._parts_of(value)
                found.update(b"(%d" % len(parts))
                waiting += reversed(parts)

    def _encode(self, value: Any) -> bytes:
        if type(value) is bytes:
            return b"b%d:%b" % (len(value), value)
        if type(value) is str:
            # The project may be checked out in another folder.
            if value.startswith(script.PREFIX):
                value = script.PREFIX
            elif f"{value}{os.sep}".startswith(self._folder) and value:
                value = f"<project>{value[len(self._folder) :]}"
            for key in self._api_keys:
                value = value.replace(key, "<key>")
        return f"{hex(value) if type(value) is int else ascii(value)};".encode()

    def _parts_of(self, value: Any) -> list[Any]:
        """The values inside a value. `isinstance` is avoided, as it makes a lazy proxy load."""
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *value]
        if kind is dict:
            items = ((key, _mask_api_key(key, item)) for key, item in [*value.items()])
            return ["dict", *(part for item in items for part in item)]
        if kind is FunctionType:
            return self._function_parts(value)
        if kind is CodeType:
            arguments = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames)
            code = (value.co_code, value.co_exceptiontable, value.co_names, value.co_consts)
            return [*code, arguments]
        try:
            if issubclass(kind, ModuleType):
                return self._visit_module(value)
            if issubclass(kind, type):
                return self._class_parts(value)
            return [kind, *self._object_parts(value)]
        except Exception:
            return [kind.__qualname__, uuid.uuid4().hex if self._strict else None]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        cells = [gc.get_referents(cell) for cell in function.__closure__ or ()]
        named_cells = zip(function.__code__.co_freevars, cells, strict=True)
        closure = {name: cell[0] for name, cell in named_cells if cell}
        bound = [closure, function.__defaults__, function.__kwdefaults__]
        namespace = function.__globals__
        # Importing torch marks some functions of the standard library, which changes no answer.
        bound.append(vars(function) if cells or self._is_project(namespace) else {})
        if not self._is_project(namespace):
            return [namespace.get("__name__"), function.__code__.co_qualname, *bound]
        self.modules[namespace.get("__name__", "")] = namespace.get("__file__")
        names = [*self._global_names(function.__code__)]
        if {"globals", "eval"} & {*names}:
            names += [name for name in namespace if not name.startswith("_")]
        libraries = {
            name: module
            for name in names
            if type(module := namespace.get(name)) is ModuleType
            and not self._is_project(vars(module))
        }
        self._follow(namespace, (name for name in names if name not in libraries))
        return [function.__code__, libraries, *bound]

    def _global_names(self, code: CodeType) -> Iterator[str]:
        self._names.update(".".join(code.co_names).split("."))
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield instruction.argval
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._global_names(constant)
            elif isinstance(constant, str) and constant.replace(".", "_").isidentifier():
                self._names.update(constant.split("."))

    def _visit_module(self, module: ModuleType) -> list[Any]:
        namespace = object.__getattribute__(module, "__dict__")
        if self._is_project(namespace):
            self.modules[namespace.get("__name__", "")] = namespace.get("__file__")
            self._namespaces[id(module)] = namespace
        return ["module", namespace.get("__name__")]

    def _class_parts(self, kind: type) -> list[Any]:
        if not self._is_project_class(kind):
            return [str(kind.__module__), kind.__qualname__]
        members = {
            name: member
            for name, member in vars(kind).items()
            if not name.startswith("__") or not name.endswith("__") or callable(member)
        }
        return [kind.__qualname__, kind.__bases__, members]

    def _object_parts(self, value: Any) -> list[Any]:
        """Raises if the object hides its state."""
        kind: Any = type(value)
        package = str(kind.__module__).partition(".")[0]
        if package.lstrip("_") in _RUNTIME_PACKAGES and not self._is_project_class(kind):
            return []
        if kind in (set, frozenset):
            return sorted(value, key=repr)
        if kind in (MethodType, BuiltinMethodType):
            owner, name = value.__self__, value.__name__
            # A library's function may be a method of a hidden object, as `random.random` is.
            home = vars(sys.modules.get(type(owner).__module__, sys))
            is_hidden = home.get(name) is value and not self._is_project(home)
            return [type(owner), name] if is_hidden else [getattr(value, "__func__", name), owner]
        if kind is _LRU_CACHE_TYPE and self._is_project(
            getattr(value.__wrapped__, "__globals__", vars(sys))
        ):
            # It may hold what a call read before the run began.
            return [value.__wrapped__, gc.get_referents(value)]
        if kind is ContextVar:
            return [value.get(None)]
        if issubclass(kind, weakref.ref):
            return [value()]
        if issubclass(kind, PurePath):
            return [str(value)]
        if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
            content = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            return [str(value.dtype), tuple(value.shape), hashlib.sha256(content).digest()]
        attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else None
        with suppress(Exception):
            reducer = copyreg.dispatch_table.get(kind)
            reduced: Any = reducer(value) if reducer else kind.__reduce_ex__(value, 4)
            if isinstance(reduced, str):
                return [attributes, reduced]
            state = [*reduced[:3], *(tuple(items or ()) for items in reduced[3:5])]
            # A library knows its own state. A user's class may leave its model out of a pickle.
            return [attributes, *state] if self._is_project_class(kind) else state
        if attributes is None and package not in sys.stdlib_module_names:
            raise TypeError(kind)
        return [attributes] if attributes else gc.get_referents(value)

    def _is_project_class(self, kind: type) -> bool:
        module = sys.modules.get(str(kind.__module__))
        return module is None or self._is_project(vars(module))

    def _is_project(self, namespace: Mapping[str, Any]) -> bool:
        package, file = str(namespace.get("__name__")).partition(".")[0], namespace.get("__file__")
        if package == self._package:
            return True
        return not is_library(file) if file else package not in sys.stdlib_module_names


def _is_api_key(variable: str, value: str) -> bool:
    """A short value may be a setting, as in REWARD_KEY=accuracy."""
    return len(value) >= (8 if "API" in variable else 20) and bool(_KEY_VARIABLE.search(variable))


def _mask_api_key(name: object, value: Any) -> Any:
    is_key = type(name) is str and type(value) is str and _KEY_NAME.search(name)
    return "<key>" if is_key else value
