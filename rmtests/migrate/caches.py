"""A function's answers that were stored with no record of their dependencies.

The first releases stored them under `digest(Function.identity(), version)`. That covers only the
function's bytecode and the files that its `import` statements lead to. So those answers are reused
only if the source shows that nothing else could have changed them.
"""

import ast
from collections.abc import Collection
from pathlib import Path
from types import FunctionType

_LOADERS = {"importlib", "__import__", "runpy", "exec", "eval", "subprocess", "site", "sys.path"}
_READERS = {"read", "readline", "readlines", "load", "safe_load", "from_pretrained", "open"}


def source_determines_answers(
    function: object, sources: Collection[Path], *, reads_globals: bool, just_imported: bool
) -> bool:
    """`just_imported`: the function's files were imported for this run, so no value is stale."""
    names = {name for file in sources for name in _identifiers(file)}
    if names & (_LOADERS | _READERS) or any(name.startswith("read_") for name in names):
        return False
    if type(function) is FunctionType and sources and not reads_globals:
        has_values = function.__closure__ or function.__defaults__ or function.__kwdefaults__
        if not has_values:
            return True
    return just_imported and not names & {"environ", "getenv"}


def _identifiers(file: Path) -> set[str]:
    """Every identifier, and `sys.path`. A call that opens a file for writing is left out."""
    try:
        nodes = [*ast.walk(ast.parse(file.read_bytes()))]
    except (OSError, SyntaxError, ValueError):
        return {"exec"}
    writes = {
        node.func
        for node in nodes
        if isinstance(node, ast.Call)
        and any(isinstance(arg, ast.Constant) and arg.value in ("a", "w") for arg in node.args)
    }
    names: set[str] = set()
    for node in nodes:
        match node:
            case _ if node in writes:
                pass
            case ast.Attribute(value=ast.Name(id=owner), attr=name):
                names |= {name, f"{owner}.{name}"}
            case ast.ImportFrom(module=str(owner)):
                names |= {*owner.split("."), *(f"{owner}.{one.name}" for one in node.names)}
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                names.update(name.split("."))
    return names
