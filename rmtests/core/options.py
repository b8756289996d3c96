"""Checking what users write in flags, JSON and the config."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic

from rmtests.core.errors import UsageError
from rmtests.core.text import suggestion

_Model = TypeVar("_Model", bound=pydantic.BaseModel)


class Schema(pydantic.BaseModel):
    """The keys that are read from a row or a document. Any others are ignored."""

    model_config = pydantic.ConfigDict(defer_build=True)


class Options(pydantic.BaseModel):
    """A table of options in which a wrong key is an error."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True
    )


def validated(schema: type[_Model], values: Mapping[str, Any], where: str) -> _Model:
    """Validate the values. `where` starts the error message: a flag, or a file and its row."""
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        problems = [_explain(schema, problem) for problem in error.errors()[:3]]
        raise UsageError(f"{where}: {' '.join(problems)}") from None


def _explain(schema: type[pydantic.BaseModel], problem: Mapping[str, Any]) -> str:
    # The value is never quoted: it may be a key, or a page of text.
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        hint = suggestion(key, schema.model_fields) if len(problem["loc"]) == 1 else "Remove it."
        return f"{key!r} is not a known key. {hint if schema.model_fields else 'Remove it.'}"
    if problem["type"] == "missing":
        return f"{key!r} is missing. Add it."
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if 1 in map(problem.get("ctx", {}).get, ("lt", "le")):
        reason += ". Write a percentage as a fraction, such as 0.02 for 2%"
    return f"{key!r} is wrong: {reason}." if key else f"{reason}."


def json_object(text: str, where: str) -> dict[str, Any]:
    """Parse options that were typed as JSON."""
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{where}: not valid JSON ({error}). Use double quotes inside the JSON, and single "
            "quotes around it."
        ) from None
    if not isinstance(values, dict):
        raise UsageError(f'{where}: give a JSON object, such as {{"key": "value"}}.')
    return values
