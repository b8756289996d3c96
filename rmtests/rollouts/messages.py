"""The prompts and responses in a log, as messages."""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.messages import REASONING_FIELDS, Conversation, Message, Trajectory, with_tools
from rmtests.data.cells import MessageReader, parse_json
from rmtests.data.source import Row


def read_messages(row: Row, column: str, role: str) -> Conversation:
    """A value that is neither a text nor messages is read as its JSON."""
    if isinstance(value := row.values[column], str):
        return (Message(role, encodable(value)),)
    with suppress(UsageError):
        return _LogMessageReader(row).read(value, column, role)
    text = encodable(json.dumps(value, ensure_ascii=False, default=str))
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict) and item.keys() & {"role", "messages"} for item in items):
        return _LogMessageReader(row).read(json.loads(text), f"the column {column!r}", role)
    return (Message(role, text),)


def encodable(text: str) -> str:
    """A policy or a tool may write a lone surrogate, and that is no fault of the log."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def policy_text(response: str) -> str:
    """What the policy wrote, with no names or ids, and nothing that a tool wrote."""
    if not isinstance(response, Trajectory):
        return response
    own = (text for turn in response.messages if turn.role == "assistant" for text in _texts(turn))
    return "\n\n".join(t if isinstance(t, str) else json.dumps(t, ensure_ascii=False) for t in own)


def _texts(message: Message) -> Iterator[Any]:
    details = message.details
    yield from filter(None, [*map(details.get, REASONING_FIELDS), message.content])
    for call in details.get("tool_calls", ()):
        match call:
            case {"function": {"name": name, "arguments": arguments}}:
                yield f"{name}({arguments})"
            case _:
                yield call


class _LogMessageReader(MessageReader):
    """Also reads the items of OpenAI's Responses API, and refuses no rollout for an image."""

    def read(self, value: Any, what: str, role: str) -> Conversation:
        messages = super().read(value, what, role)
        tools = [_as_function(tool) for own in self.tools for tool in own or ()]
        return with_tools(messages, tools) if messages else messages

    def _add(self, turns: list[dict[str, Any]], item: Any, what: str) -> None:
        match item:
            case {"role": _}:
                if isinstance(calls := item.get("tool_calls"), list):
                    calls = [_as_function(parse_json(call, self._row)) for call in calls]
                # A message that holds nothing is logged without its content.
                item = {"content": None, **item, "tool_calls": calls}
            case {"type": "reasoning"}:
                parts = item.get("content") or item.get("summary") or []
                thought = "".join(self._part_text(part, what) for part in parts)
                item = {"role": "assistant", "content": "", "reasoning_content": thought}
            case {"type": str(kind)} if kind.endswith("_output"):
                answer = {"tool_call_id": item.get("call_id"), "content": item.get("output")}
                item = {"role": "tool", **answer}
            case {"type": str(kind)} if kind.endswith("_call"):
                call = {"id": item.get("call_id"), "name": item.get("name", kind)}
                call["arguments"] = item.get("arguments", item.get("input", ""))
                item = {"role": "tool_call", "content": _as_function(call)}
        count = len(turns)
        super()._add(turns, item, what)
        # Reasoning is an item of its own, and chat templates want it in the turn that follows.
        if 0 < count < len(turns) and turns[count]["role"] == turns[count - 1]["role"]:
            earlier, later = turns[count - 1 : count + 1]
            if not earlier["content"] and earlier.keys() & later.keys() == {"role", "content"}:
                earlier |= turns.pop(count)

    def _other_part(self, part: Any, what: str) -> str:
        if not isinstance(part, dict):
            return super()._other_part(part, what)
        # The checksum keeps prompts with different images in different groups.
        checksum = zlib.crc32(json.dumps(part, default=str).encode())
        return str(part.get("refusal") or f"[{part.get('type')} {checksum:08x}]")


def _as_function(flat: Any) -> Any:
    """A tool or a call of one, as chat templates take it."""
    if not isinstance(flat, dict) or "name" not in flat or "function" in flat:
        return flat
    function = {name: value for name, value in flat.items() if name not in ("id", "type")}
    wrapped = {"type": "function", "function": function}
    return wrapped if flat.get("id") is None else {"id": flat["id"], **wrapped}
