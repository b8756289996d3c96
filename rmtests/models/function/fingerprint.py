"""Digests of the code and the values that a function can reach in memory.

They must be equal in two processes that built the same function, so no address enters them. A
pickle will not do: it names functions without their code, and refuses a lock or a client.

Each global that the project's code names gets a digest of its own, so that a run can say which one
changed. Caches hold these digests: any change to what is hashed makes users pay again.
"""

import copyreg
import dis
import gc
import hashlib
import os
import re
import sys
import uuid
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from rmtests.models import script
from rmtests.models.function.files import is_library, loaded_files

ROOT = "the function"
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


class Fingerprint:
    """A walk over closures, defaults, attributes, and the globals that the project's code names.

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
        self._variables: deque[tuple[str, Any]] = deque([(ROOT, function)])
        self._followed: set[tuple[int, str]] = set()
        # The globals of the project's modules that were reached as objects.
        self._namespaces: list[Mapping[str, Any]] = []
        # Every name and string in the project's code, any of which may name a module's attribute.
        self._names: set[str] = set()
        # By id: the object, kept so that its id is not reused, and where it was first met.
        self._seen: dict[int, tuple[Any, str]] = {}
        self._walk_all()
        # Modules that a call imports come last, so that they do not change the other digests.
        loaded = {name: file for name, file in loaded_files().items() if name != "__main__"}
        while imported := self._imported_in_calls(loaded):
            for module in imported:
                self._seen[id(module)] = module, "module"
                self._visit_module(module)
            self._walk_all()
        if self._names & {"import_module", "__import__"}:
            self.modules |= loaded  # It may use any of them.
        # One for the function, and one for each global.
        self.digests = {name: found.hexdigest()[:32] for name, found in self._hashes.items()}

    def _walk_all(self) -> None:
        while self._variables or self._follow_attributes():
            self._walk(*self._variables.popleft())

    def _follow_attributes(self) -> bool:
        for namespace in self._namespaces:
            self._follow(namespace, sorted(self._names & namespace.keys()))
        return bool(self._variables)

    def _follow(self, namespace: Mapping[str, Any], names: Iterable[str]) -> None:
        file = Path(namespace.get("__file__") or "__main__").name
        for name in names:
            if name in namespace and (id(namespace), name) not in self._followed:
                self._followed.add((id(namespace), name))
                self._variables.append((f"{name} in {file}", _mask_api_key(name, namespace[name])))

    def _imported_in_calls(self, loaded: Iterable[str]) -> list[ModuleType]:
        words = {word for name in self._names for word in name.split(".")}
        named = (sys.modules.get(name) for name in loaded if name.rpartition(".")[2] in words)
        return [module for module in named if module and id(module) not in self._seen]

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
        self._names.update(code.co_names)
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield instruction.argval
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._global_names(constant)
            elif isinstance(constant, str) and constant.replace(".", "_").isidentifier():
                self._names.add(constant)

    def _visit_module(self, module: ModuleType) -> list[Any]:
        namespace = object.__getattribute__(module, "__dict__")
        if self._is_project(namespace):
            self.modules[namespace.get("__name__", "")] = namespace.get("__file__")
            self._namespaces.append(namespace)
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
        kind = type(value)
        package = str(kind.__module__).partition(".")[0]
        if package.lstrip("_") in _RUNTIME_PACKAGES and not self._is_project_class(kind):
            return []
        if kind in (set, frozenset):
            return sorted(value, key=repr)
        if kind in (MethodType, BuiltinMethodType):
            return self._method_parts(value)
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
            reduced = _pickled_state(value)
            # A library knows its own state. A user's class may leave its model out of a pickle.
            is_whole = len(reduced) > 1 and not self._is_project_class(kind)
            return reduced if is_whole else [attributes, *reduced]
        if attributes is None and package not in sys.stdlib_module_names:
            raise TypeError(kind)
        return [attributes] if attributes else gc.get_referents(value)

    def _method_parts(self, method: Any) -> list[Any]:
        owner, name = method.__self__, method.__name__
        # A library's function may be a method of a hidden object, as `random.random` is.
        home = vars(sys.modules.get(type(owner).__module__, sys))
        if home.get(name) is method and not self._is_project(home):
            return [type(owner), name]
        return [getattr(method, "__func__", name), owner]

    def _is_project_class(self, kind: type) -> bool:
        module = sys.modules.get(str(kind.__module__))
        return module is None or self._is_project(vars(module))

    def _is_project(self, namespace: Mapping[str, Any]) -> bool:
        package, file = str(namespace.get("__name__")).partition(".")[0], namespace.get("__file__")
        if package == self._package:
            return True
        return not is_library(file) if file else package not in sys.stdlib_module_names


def _pickled_state(value: Any) -> list[Any]:
    """The state that pickle would store."""
    kind: Any = type(value)
    reducer = copyreg.dispatch_table.get(kind)
    reduced: Any = reducer(value) if reducer else kind.__reduce_ex__(value, 4)
    if isinstance(reduced, str):
        return [reduced]
    return [*reduced[:3], *(tuple(items or ()) for items in reduced[3:5])]


def _is_api_key(variable: str, value: str) -> bool:
    """A short value may be a setting, as in REWARD_KEY=accuracy."""
    return len(value) >= (8 if "API" in variable else 20) and bool(_KEY_VARIABLE.search(variable))


def _mask_api_key(name: object, value: Any) -> Any:
    is_key = type(name) is str and type(value) is str and _KEY_NAME.search(name)
    return "<key>" if is_key else value
