"""A user's file as a module that any process can import.

A process that starts with `spawn` imports a function by its module's name. The file's own name may
be taken, as `math.py` is. So the module is `rmtests.models.script.<its path in hex>`, and Python
imports this module first, which tells it how to find the rest. Caches hold digests of this
module's name, so it must not be moved.
"""

import os
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

PREFIX = f"{__name__}."
# Only a package may have modules under it.
__path__: list[str] = []


def name_of(file: Path) -> str:
    return PREFIX + os.fsencode(file).hex()


def run(file: Path) -> ModuleType:
    """Run the file anew, even if it has been run before."""
    module = ModuleType(name_of(file))
    sys.modules[module.__name__] = module
    _Importer().exec_module(module)
    return module


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name.startswith(PREFIX) else None

    def exec_module(self, module: ModuleType) -> None:
        file = Path(os.fsdecode(bytes.fromhex(module.__name__.removeprefix(PREFIX))))
        module.__file__ = str(file)
        module.__package__ = ""
        # Not through Python's bytecode cache, which misses an edit within the same second.
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))


sys.meta_path.append(_Importer())
