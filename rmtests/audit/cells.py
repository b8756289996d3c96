"""The numbers, labels and texts in a row of a log."""

import json
import math
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.messages import from_messages, transcript
from rmtests.core.text import printable
from rmtests.data.label_values import Label, label_of
from rmtests.data.rows import Row

# So that sums of squares stay finite.
LARGEST = 1e100


def number(row: Row, column: str) -> float | None:
    """None for an empty cell, which a data frame writes as NaN."""
    value = row.values.get(column)
    try:
        found = math.nan if value is None or value == "" else float(value)
    except (TypeError, ValueError, OverflowError):
        found = math.inf
    if abs(found) > LARGEST:
        raise row.error(
            f"{column!r} holds '{printable(str(value), 40)}', which is not a finite number. Fix "
            "it, or name another column. Write numbers with a decimal point, as in 0.5."
        )
    return None if math.isnan(found) else found


def label_or_none(row: Row, column: str) -> Label:
    """None also for a cell that holds no label."""
    try:
        return label_of(row.values.get(column), column, row)
    except UsageError:
        return None


def text_of(value: Any, *, only: str | None = None) -> str:
    """A text as it is, and messages as their transcript, or that of the role `only`."""
    if isinstance(value, str):
        return value
    try:
        turns = from_messages(turn for turn in value if only in (None, turn["role"]))
        return turns[0].content if len(turns) == 1 and not turns[0].details else transcript(turns)
    except (TypeError, KeyError, AttributeError):
        return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)
