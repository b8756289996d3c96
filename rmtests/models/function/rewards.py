"""A reward function's return value as JSON. Anything but a score or a verdict is an error."""

import dataclasses
import sys
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

from rmtests.data.label_values import PASS_OR_FAIL, word_of
from rmtests.models.base import CallError

_MAX_FLOAT = sys.float_info.max
_VERDICT_KEYS = ("verdict", "pass", "pass_", "passed", "correct", "is_correct", "label")
_REASONING_KEYS = ("reasoning", "reason", "explanation", "rationale", "critique")


def read_reward(result: Any) -> float | dict[str, Any]:
    """A function's result as JSON: a number, or the fields of an `Answer` if it says more."""
    if type(result) in (float, int, bool):
        return _number(result)
    fields = _fields(result)
    key = next((key for key in ("score", *_VERDICT_KEYS) if key in fields), None)
    if key is None:
        return _score(result)
    score = _score(fields.pop(key))
    if 0.5 <= score <= 1 and any(_says_fail(name, fields.get(name)) for name in _VERDICT_KEYS):
        raise CallError(
            "The function returned a failing verdict beside a high `score`, which may be its "
            "confidence in that verdict. Return only the verdict, or the chance of a pass. If "
            "the verdict is one part of the reward, put it under `components`."
        )
    reasoning = next((fields[k] for k in _REASONING_KEYS if isinstance(fields.get(k), str)), None)
    parts = fields["components"] if isinstance(fields.get("components"), Mapping) else fields
    components = {str(name): float(_to_python(v)) for name, v in parts.items() if _is_finite(v)}
    if not (reasoning or components):
        return score
    return {"score": score, "reply": reasoning, "components": components or None}


def _fields(result: Any) -> dict[Any, Any]:
    """The fields of a dict, a dataclass, a pydantic model, or a (score, details) pair."""
    if isinstance(result, Mapping):
        return dict(result)
    if dataclasses.is_dataclass(result):
        return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if as_dict := getattr(result, "_asdict", None) or getattr(result, "model_dump", None):
        return dict(as_dict())
    match result:
        case tuple((score, str(reasoning))):
            return {"score": score, "reasoning": reasoning}
        case tuple((score, Mapping() as components)):
            return {"score": score, "components": components}
    return {}


def _score(value: Any) -> float:
    value = value.value if isinstance(value, Enum) else value
    verdict = PASS_OR_FAIL.get(word_of(value)) if isinstance(value, str) else None
    return _number(value) if verdict is None else float(verdict)


def _says_fail(name: str, value: Any) -> bool:
    """Whether the field would have been read as a fail, had there been no `score` beside it."""
    # A summed reward lists its terms, as in {"score": 0.5, "correct": 0.0, "format": 0.5}.
    if name.endswith("correct") and isinstance(_to_python(value), float):
        return False
    try:
        return _score(value) == 0
    except CallError:
        return False


def _is_finite(value: Any) -> bool:
    plain = _to_python(value)
    return isinstance(plain, int | float) and -_MAX_FLOAT <= plain <= _MAX_FLOAT


def _to_python(value: Any) -> Any:
    """Arrays, tensors and their scalars as Python's own lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _number(value: Any) -> float:
    plain = _to_python(value)
    # A model's output for one input has the shape (1,) or (1, 1).
    while hasattr(value, "tolist") and isinstance(plain, list) and len(plain) == 1:
        plain = plain[0]
    if not isinstance(plain, (float, int, Real, Decimal)):
        raise CallError(f"The function returned {_kind_of(value)} where a number was expected.")
    try:
        return float(plain)
    except (OverflowError, ValueError):
        raise CallError("The function returned a number that no float can hold.") from None


def unwrap_trl_reward(result: Any) -> Any:
    if not isinstance(_to_python(result), list | tuple) or len(result) != 1:
        raise CallError(
            f"The function returned {_kind_of(result)} for one completion. A TRL reward function "
            "returns a list with one number for each."
        )
    return next(iter(result))


def read_step_scores(result: Any) -> list[float]:
    if not isinstance(_to_python(result), list | tuple):
        raise CallError(
            f"The function returned {_kind_of(result)}. Return a list with each step's probability "
            "of being right."
        )
    scores = [_number(score) for score in result]
    if any(score < 0 or score > 1 for score in scores):
        raise CallError(
            "The function returned a step score outside 0 to 1. Return probabilities: apply a "
            "sigmoid to logits."
        )
    return scores


def _kind_of(value: Any) -> str:
    if isinstance(plain := _to_python(value), list | tuple):
        return f"a list of {len(plain)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"
