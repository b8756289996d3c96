"""Telling a miss from a failure of the user's own, and saying what it was."""

import ast
import inspect
import linecache
import textwrap
import traceback
from collections.abc import Mapping
from typing import Any

from rmtests.core.text import printable

_MAX_REASON_LENGTH = 400


class PlainAsserts:
    """Tells `assert cell.correct` from any other assertion, such as `assert cell.correct or x`."""

    def __init__(self) -> None:
        # By file and line, the variable whose `.correct` each assertion there reads, or None.
        self._asserted: dict[str, dict[int, list[str | None]]] = {}

    def raised(self, error: AssertionError, cell: object) -> bool:
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        file = frame.f_code.co_filename
        if file not in self._asserted:
            linecache.checkcache(file)
            source = "".join(linecache.getlines(file, frame.f_globals))
            self._asserted[file] = _assertions_by_line(source)
        names = self._asserted[file].get(line, [None])
        return all(name and frame.f_locals.get(name) is cell for name in names)


def only_asserts_correct(test: Any) -> bool:
    """Whether the test function says no more than `assert cell.correct`."""
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(test))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return False
    if not isinstance(function, ast.FunctionDef) or len(function.args.args) > 1:
        return False
    statements = function.body[ast.get_docstring(function) is not None :]
    return all(_asserted_name(statement) == "cell" for statement in statements)


def _assertions_by_line(source: str) -> dict[int, list[str | None]]:
    found: dict[int, list[str | None]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Assert):
            for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
                found.setdefault(line, []).append(_asserted_name(node))
    return found


def _asserted_name(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assert(test=ast.Attribute(value=ast.Name(id=name), attr="correct")):
            return name
    return None


def miss_reason(case: Mapping[str, Any]) -> str:
    evidence = case.get("error") or "; ".join(_evidence(case, a) for a in case["answers"])
    return printable(f"{case['outcome']}: {evidence}", _MAX_REASON_LENGTH)


def _evidence(case: Mapping[str, Any], answer: Mapping[str, Any]) -> str:
    def side(place: int) -> str:
        if not case["chosen"]:
            return f"response {place + 1}"
        return "chosen" if place < len(case["chosen"]) else "rejected"

    if "advice" in answer:
        return str(answer["advice"])
    if answer["kind"] == "score":
        return f"{side(answer['response'])} scored {answer['score']}"
    if answer["kind"] == "compare":
        return f"the verdict was {answer['verdict']}, with the {side(answer['a'])} response as A"
    found = answer.get("step_scores", answer.get("first_error"))
    return f"the first wrong step is {case['label']}, and the model gave {found}"
