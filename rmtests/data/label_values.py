"""Labels as people write them: a word for pass or fail, or a number."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from rmtests.core.text import printable
from rmtests.data.conversations import is_empty
from rmtests.data.source import Row

# A word is True or False, a number is a float, and a blank is None.
Label = bool | float | None

PASS_OR_FAIL = {
    **dict.fromkeys(["true", "yes", "y", "pass", "passed", "correct"], True),
    **dict.fromkeys(["false", "no", "n", "fail", "failed", "incorrect", "wrong"], False),
}
_NO_WORDS: Mapping[str, Label] = MappingProxyType({})
# Metrics add up squares of labels, and those sums must stay finite.
_MAX_LABEL = 1e100


def normalise_word(value: Any) -> str:
    """A vote or a label in one spelling, whether it was saved as text, a number or a boolean."""
    if is_empty(value):
        return ""
    word = str(value).strip().casefold().replace("\N{MINUS SIGN}", "-")
    return word.removesuffix(".0") if word[0] in "-0123456789" else word


def parse_label(value: Any, column: str, row: Row, own: Mapping[str, Label] = _NO_WORDS) -> Label:
    """`own` holds the meaning of the user's words, each as `normalise_word` spells it."""
    word = normalise_word(value)
    if word in own or not word:
        return own.get(word)
    if word in PASS_OR_FAIL:
        return PASS_OR_FAIL[word]
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if abs(number) < _MAX_LABEL and "_" not in word:
        return number
    raise row.error(
        f"the label '{printable(word, 60)}' in {column!r} is not known. Write pass or fail (also "
        "true, yes, correct, 1 and their opposites), or a number such as 4.5."
    )
