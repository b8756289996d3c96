"""Reading a row's cells: texts, JSON, labels, and messages as a chat template takes them."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping
from itertools import chain
from numbers import Number
from types import MappingProxyType
from typing import Any

from rmtests.core.messages import REASONING_FIELDS, Conversation, Message
from rmtests.core.text import printable
from rmtests.data.source import Row, check_nesting

EMPTY_TEXT = (
    "{} is empty. Fill it in, or remove the row. To score empty texts, set allow_empty = true."
)
BROKEN_CHARACTER = (
    "{} has invalid Unicode (a lone surrogate, such as half of an emoji). Remove that character."
)
# A chat template skips a role that it does not know, so other libraries' roles are translated.
_ROLES = {
    **{role: role for role in ("system", "developer")},
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bot", "model"], "assistant"),
    **dict.fromkeys(["tool_call", "function_call"], "tool_call"),
    **dict.fromkeys(
        ["tool", "tool_response", "observation", "function", "function_response"], "tool"
    ),
}
# The keys that chat templates read. Any other key, such as a rating, could leak the label.
_DETAIL_KEYS = (
    *("name", *REASONING_FIELDS, "refusal"),
    *("tool_plan", "tool_calls", "tool_call_id", "tool_responses"),
)
_KNOWN_KEYS = {*_DETAIL_KEYS, "role", "from", "content", "value", "function_call"}
# The start of an object, or of a list of objects.
JSON_OBJECTS = re.compile(r"""\s*(?:\[\s*)?\{\s*["']""")
_NUMPY_LIST = re.compile(r"""\s*\[(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\s+["']""")

_Turn = dict[str, Any]


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def is_empty(value: Any) -> bool:
    """NaN is how a data frame writes an empty cell."""
    return is_blank(value) if isinstance(value, str) else value in (None, [], {}) or value != value


def as_text(value: Any) -> Any:
    """A number or a boolean as the text that a CSV file would hold. Any other value stays."""
    if not isinstance(value, str) and isinstance(value, Number):
        return "" if is_empty(value) else str(value).lower()
    return value


def require_text(value: Any, what: str, row: Row) -> str:
    """The text, unaltered. A null is an empty one."""
    if value is None:
        return ""
    if not isinstance(value, str):
        raise row.error(f"{what} is not text but {type(value).__name__}. Save it as a string.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise row.error(BROKEN_CHARACTER.format(what)) from None
    return value


def parse_json(value: Any, row: Row) -> Any:
    """Parse a text that holds a list or an object, as JSON or as Python prints it.

    Any other value is returned as it is.
    """
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    for parse in (json.loads, _python_literal):
        try:
            inner = parse(value)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        check_nesting(inner, row.where)
        return inner
    return value


def _python_literal(text: str) -> Any:
    # numpy prints no commas, and Python would join its texts into one.
    if _NUMPY_LIST.match(text):
        raise ValueError(text)
    with warnings.catch_warnings(action="ignore"):
        return json.loads(json.dumps(ast.literal_eval(text.strip())))


def parse_messages(value: Any, row: Row) -> Any:
    """Parse a text that holds messages, as a table's cell does. Any other value stays as it is."""
    if not (isinstance(value, str) and JSON_OBJECTS.match(value)):
        return value
    inner = parse_json(value, row)
    items = inner.get("messages", [inner]) if isinstance(inner, dict) else inner
    return inner if isinstance(items, list) and items and all(map(_is_message, items)) else value


def _is_message(item: Any) -> bool:
    return _role(item) in _ROLES and not item.keys().isdisjoint(("content", "value", "tool_calls"))


def _role(item: Any) -> str:
    role = (item.get("role") or item.get("from")) if isinstance(item, dict) else None
    return role.strip().lower() if isinstance(role, str) else ""


class MessageReader:
    """Reads one row's messages, and records the tools and unknown keys beside them."""

    def __init__(self, row: Row) -> None:
        self._row = row
        # The `tools` of each object that has `messages`.
        self.tools: list[Any] = []
        # Keys that have a value, and reach no model.
        self.unread_keys: set[str] = set()

    def read(self, value: Any, what: str, role: str) -> Conversation:
        """A list of messages, a single one, an object with `messages`, or a text in this role."""
        if not isinstance(value, (list, dict)):
            return (Message(role, require_text(value, what, self._row)),)
        if isinstance(value, dict) and "messages" in value:
            self._note_unread_keys(value, {"messages", "tools"})
            self.tools.append(value.get("tools"))
            value = parse_json(value["messages"], self._row)
        items = value if isinstance(value, list) else [value]
        turns: list[_Turn] = []
        for number, item in enumerate(items, 1):
            self._add(turns, item, f"message {number} of {what}")
        messages = tuple(Message.of(turn.pop("role"), turn.pop("content"), turn) for turn in turns)
        for text in chain.from_iterable(messages):
            require_text(text, what, self._row)
        return messages

    def _note_unread_keys(self, item: dict[str, Any], known: set[str]) -> None:
        self.unread_keys.update(key for key in item.keys() - known if not is_empty(item[key]))

    def _add(self, turns: list[_Turn], item: Any, what: str) -> None:
        role = _ROLES.get(_role(item), _role(item))
        if not role or item.keys().isdisjoint(("content", "value", "tool_calls", "function_call")):
            raise self._row.error(
                f'{what} lacks a role or content. Write it as {{"role": "user", "content": "…"}}. '
                "If this is not a message, name the key with the text in `columns`: COLUMN.KEY."
            )
        self._note_unread_keys(item, _KNOWN_KEYS)
        turn: _Turn = {"role": role, "content": ""}
        turn |= {key: item[key] for key in _DETAIL_KEYS if not is_empty(item.get(key))}
        if "tool_calls" in turn:
            calls = parse_json(turn["tool_calls"], self._row)
            if not isinstance(calls, list | dict):
                raise self._row.error(f"the tool_calls of {what} are not a list. Save them as one.")
            turn["tool_calls"] = list(calls) if isinstance(calls, list) else [calls]
        if not is_empty(item.get("function_call")):
            self._add_calls(turn, item["function_call"])
        content = item.get("value") if item.get("content") is None else item["content"]
        if role == "tool_call":
            # ShareGPT and ms-swift give each call a turn. Templates want them in the assistant's.
            self._add_calls(turn, content)
            only_calls = len(turn) == 3 and not turn["content"]
            if only_calls and turns and turns[-1]["role"] == "assistant":
                turns[-1].setdefault("tool_calls", []).extend(turn.get("tool_calls", []))
            else:
                turns.append(turn | {"role": "assistant"})
        elif role == "tool" and not _is_text(content):
            turns.append(turn | {"content": json.dumps(content, ensure_ascii=False)})
        elif isinstance(content, list):
            self._add_parts(turns, turn, content, what)
        else:
            turns.append(turn | {"content": require_text(content, what, self._row)})

    def _add_calls(self, turn: _Turn, value: Any) -> None:
        """Add tool calls. A malformed one is what the model wrote, so it stays as text."""
        calls = parse_json(value, self._row)
        for call in calls if isinstance(calls, list) else [calls]:
            if not isinstance(call, dict) or call.keys().isdisjoint(("name", "function")):
                turn["content"] += call if isinstance(call, str) else json.dumps(call)
                continue
            if "function" not in call:
                arguments = parse_json(call.get("arguments", {}), self._row)
                call = {"type": "function", "function": call | {"arguments": arguments}}
            turn.setdefault("tool_calls", []).append(call)

    def _add_parts(self, turns: list[_Turn], turn: _Turn, parts: list[Any], what: str) -> None:
        before = len(turns)
        for part in parts:
            match part:
                case {"type": "text" | "input_text" | "output_text"} | str():
                    turn["content"] += self._part_text(part, what)
                case {"type": "thinking" | "reasoning"}:
                    earlier = turn.get("reasoning_content", "")
                    turn["reasoning_content"] = f"{earlier}{self._part_text(part, what)}"
                case {"type": "tool_call", "value": call}:
                    self._add_calls(turn, call)
                case {"type": "tool_use", "name": name, "input": arguments}:
                    function = {"name": name, "arguments": arguments}
                    call = {"id": part.get("id"), "type": "function", "function": function}
                    self._add_calls(turn, call)
                case {"type": "tool_result", "tool_use_id": call_id, "content": content}:
                    result = {"role": "tool", "tool_call_id": call_id, "content": content}
                    self._add(turns, result, what)
                case _:
                    turn["content"] += self._other_part(part, what)
        if turn["content"] or len(turn) > 2 or len(turns) == before:
            turns.append(turn)

    def _other_part(self, part: Any, what: str) -> str:
        """The text that stands for a part such as an image."""
        raise self._row.error(f"{what} has a part that is not text. Remove the part or the row.")

    def _part_text(self, part: Any, what: str) -> str:
        if isinstance(part, str):
            return part
        keys = [key for key in ("text", "value", "thinking", "content") if key in part]
        if not keys:
            raise self._row.error(f'{what} has a part without its text. Save it under "text".')
        return require_text(next((part[key] for key in keys if part[key]), ""), what, self._row)


def _is_text(content: Any) -> bool:
    """Whether a tool's result is a text or content parts, and not some other JSON value."""
    if isinstance(content, list):
        kinds = ("text", "input_text", "output_text", "image", "image_url")
        return any(isinstance(part, dict) and part.get("type") in kinds for part in content)
    return content is None or isinstance(content, str)


# A word is True or False, a number is a float, and a blank is None.
Label = bool | float | None

PASS_OR_FAIL = {
    **dict.fromkeys(["true", "yes", "y", "pass", "passed", "correct"], True),
    **dict.fromkeys(["false", "no", "n", "fail", "failed", "incorrect", "wrong"], False),
}
_NO_WORDS: Mapping[str, Label] = MappingProxyType({})
# Metrics add up squares of labels, and those sums must stay finite.
_MAX_LABEL = 1e100
_COMMA_NUMBER = re.compile(r"-?\d*,\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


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
    if _COMMA_NUMBER.fullmatch(word):
        if not row.decimal_comma or _THOUSANDS.fullmatch(word):
            raise row.error(
                f"the label '{printable(word, 60)}' in {column!r} may have a decimal comma or a "
                "thousands separator. Write it with a decimal point and no comma."
            )
        word = word.replace(",", ".")
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if abs(number) < _MAX_LABEL and "_" not in word:
        return number
    raise row.error(
        f"the label '{printable(word, 60)}' in {column!r} is not known. Write pass or fail, true "
        "or false, yes or no, or a number."
    )
