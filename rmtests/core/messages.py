"""Prompts and responses as messages, with their tools, tool calls and reasoning.

A plain message is a pair and a plain response is a string, so that their cache keys and digests
are those of the text alone.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

# The detail of a prompt's first message that holds the tools on offer.
_TOOLS = "tools"
# The details in which chat formats keep a model's reasoning.
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


class Message(NamedTuple):
    role: str
    content: str

    @staticmethod
    def of(role: str, content: str, details: Mapping[str, Any]) -> "Message":
        """`details` are its other JSON fields, such as `tool_calls` and `reasoning_content`."""
        if not details:
            return Message(role, content)
        return _DetailedMessage(role, content, json.dumps(details, ensure_ascii=False))

    @property
    def details(self) -> dict[str, Any]:
        return {}

    def with_content(self, content: str) -> "Message":
        return Message.of(self.role, content, self.details)


class _DetailedMessage(Message):
    """The details are a third item, so that equality, hashes and digests include them."""

    __slots__ = ()

    def __new__(cls, role: str, content: str, details: str) -> Self:
        return tuple.__new__(cls, (role, content, details))

    @property
    def details(self) -> dict[str, Any]:
        return dict(json.loads(self[-1]))

    def __repr__(self) -> str:
        return f"Message.of({self.role!r}, {self.content!r}, {self.details!r})"


Conversation = tuple[Message, ...]


class Trajectory(str):
    """A response that is more than one plain message. As a string, it is its transcript."""

    messages: Conversation

    def __new__(cls, messages: Conversation) -> Self:
        made = super().__new__(cls, transcript(messages))
        made.messages = messages
        return made

    def __getnewargs__(self) -> tuple[Any]:
        return (self.messages,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trajectory) and self.messages == other.messages

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def user_turn(text: str) -> Conversation:
    return (Message("user", text),)


def response_of(messages: Conversation) -> str:
    """The text of a lone, plain message of the assistant. Anything else is a `Trajectory`."""
    return messages[0].content if _is_one_plain(messages, "assistant") else Trajectory(messages)


def messages_of(response: str) -> Conversation:
    if isinstance(response, Trajectory):
        return response.messages
    return (Message("assistant", response),)


def response_key(response: str) -> str | Conversation:
    """The response for a digest. A text that looks like a transcript gets another key."""
    return response.messages if isinstance(response, Trajectory) else response


def with_tools(prompt: Conversation, tools: Sequence[Any] | None) -> Conversation:
    if not tools:
        return prompt
    first, *rest = prompt
    return (Message.of(first.role, first.content, first.details | {_TOOLS: list(tools)}), *rest)


def tools_of(prompt: Conversation) -> list[Any] | None:
    return prompt[0].details.get(_TOOLS) if prompt else None


def as_messages(prompt: Conversation, response: str | None = None) -> list[dict[str, Any]]:
    """The list that a chat template takes, ending in the response. For tools, see `tools_of`."""
    closing = () if response is None else messages_of(response)
    return [
        {"role": turn.role, "content": turn.content}
        | {name: value for name, value in turn.details.items() if name != _TOOLS}
        for turn in (*prompt, *closing)
    ]


def from_messages(
    messages: Iterable[Mapping[str, Any]], tools: Sequence[Any] | None = None
) -> Conversation:
    """The reverse of `as_messages` and `tools_of`."""
    turns = []
    for message in messages:
        # A table gives every message the fields of all, and fills them with nulls.
        details = {k: v for k, v in message.items() if k not in Message._fields and v is not None}
        turns.append(Message.of(message["role"], message.get("content") or "", details))
    return with_tools(tuple(turns), tools)


def prompt_text(prompt: Conversation) -> str:
    """A lone user turn as it is; anything more as a transcript."""
    return prompt[0].content if _is_one_plain(prompt, "user") else transcript(prompt)


def transcript(messages: Conversation) -> str:
    """Every message under its speaker's name, with nothing left out."""
    tools = tools_of(messages)
    opening = [f"Available tools: {_json(tools)}"] if tools else []
    turns = (f"{turn.role.capitalize()}: " + "\n".join(_parts(turn)) for turn in messages)
    return "\n\n".join([*opening, *turns])


def _parts(message: Message) -> Iterator[str]:
    details = message.details
    details.pop(_TOOLS, None)
    calls = details.pop("tool_calls", ())
    for name, value in details.items():
        yield f"[{name}] {value if isinstance(value, str) else _json(value)}"
    if message.content:
        yield f"[content] {message.content}" if details else message.content
    yield from (f"[tool_call] {_json(call)}" for call in calls)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_one_plain(messages: Conversation, role: str) -> bool:
    return len(messages) == 1 and messages[0].role == role and not messages[0].details
