"""Telling a miss from a failure of the user's own, and saying what it was."""

import ast
import inspect
import textwrap
import traceback
from collections.abc import Mapping
from functools import cache
from types import CodeType
from typing import Any

from rmtests.core.text import printable

_MAX_REASON_LENGTH = 400


def is_plain_miss(error: AssertionError, cell: object) -> bool:
    """Tells `assert cell.correct` from any other assertion, such as `assert cell.correct or x`."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    names = _asserted_names(frame.f_code, line)
    return bool(names) and all(name and frame.f_locals.get(name) is cell for name in names)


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


@cache
def _asserted_names(code: CodeType, line: int) -> list[str | None]:
    """One for each assertion on the line."""
    try:
        source = "".join(inspect.findsource(code)[0])
    except OSError:
        return []
    assertions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Assert))
    return [_asserted_name(a) for a in assertions if a.lineno <= line <= (a.end_lineno or a.lineno)]


def _asserted_name(statement: ast.stmt) -> str | None:
    """The `x` of `assert x.correct`."""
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
