"""Reading a row's prompt and responses.

The prompt may be in a column of its own, at the start of each response, or in both. The columns
`input`, `system`, `history` and `tools` add to it.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

from rmtests.core.errors import UsageError
from rmtests.core.messages import (
    Conversation,
    Message,
    messages_of,
    response_of,
    user_turn,
    with_tools,
)
from rmtests.data.cells import as_text, is_blank, is_empty, parse_json, parse_messages, require_text
from rmtests.data.columns import ABSENT, FALLBACK_PROMPTS, Fields
from rmtests.data.source import Row

_TRANSCRIPT = re.compile(r"\s*Human:")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")
_ASSISTANT = "\n\nAssistant:"
_RESPONSE_ROLES = ("assistant", "tool")
# OpenAI's preference format keeps the messages and the tools inside `input`.
_OPENAI_PROMPT = "input.messages"
# The prompt of a sheet that has none. A chat template needs a turn of the user.
NO_PROMPT = user_turn("")


class Exchange(NamedTuple):
    # Without what `full_prompt` adds. Empty if the row lacks its prompt.
    prompt: Conversation
    responses: tuple[str, ...]


def read_exchange(fields: Fields, responses: Mapping[str, Any], *, pair: bool = False) -> Exchange:
    """`responses` holds each response's value, under the name that an error gives it.

    A `pair` that differs only in its last message has all before that as its prompt, unless that
    message closes a turn of tool calls.
    """
    prompt = _explicit_prompt(fields)
    responses = _parse_responses(fields, {what: as_text(v) for what, v in responses.items()})
    if has_messages(responses.values()):
        return _from_messages(fields, prompt, responses, pair)
    texts = tuple([require_text(value, what, fields.row) for what, value in responses.items()])
    if not prompt and is_transcript(texts[0]):
        return split_transcripts(texts, fields.row)
    prompt = prompt or _fallback_prompt(fields)
    return Exchange(_strip_response(prompt, map(messages_of, texts)), texts)


def read_prompt(fields: Fields) -> Conversation:
    """The prompt of a row whose responses cannot hold it. Empty if it has none."""
    return _explicit_prompt(fields) or _fallback_prompt(fields)


def missing_roles(fields: Fields, roles: Iterable[str]) -> list[str]:
    """The roles, after `prompt` if that is missing too, so that one error can name them all."""
    has_prompt = fields.header.finder.lacks_prompt or _fallback_column(fields)
    return [*([] if has_prompt else fields.missing("prompt")), *roles]


def has_messages(values: Iterable[Any]) -> bool:
    return any(isinstance(value, (list, dict)) for value in values)


# The prompt's own columns.


def _explicit_prompt(fields: Fields) -> Conversation:
    """The prompt in the column `prompt`, or in those that the mapping names."""
    mapped = fields.mapping.get("prompt")
    if isinstance(mapped, list):
        names = fields.header.finder.names["prompt"]
        if all(fields.lookup(name) is not ABSENT for name in names):
            return _join_columns(fields, *names) if names else ()
    elif name := fields.name_of("prompt"):
        return _with_input(fields, name)
    if mapped:
        raise fields.missing_error(["prompt"])
    return ()


def _fallback_prompt(fields: Fields) -> Conversation:
    if fields.header.finder.lacks_prompt:
        return NO_PROMPT
    name = _fallback_column(fields)
    return _with_input(fields, name) if name else ()


def _fallback_column(fields: Fields) -> str | None:
    if "prompt" in fields.mapping or fields.name_of("prompt"):
        return None
    used = {*fields.header.finder.reserved, *fields.read_as}
    if "input" in fields.mapping:
        used.add("input")
    return fields.first_of(name for name in FALLBACK_PROMPTS if name not in used)


def _with_input(fields: Fields, name: str) -> Conversation:
    """The prompt in a column. Alpaca's `input` goes with its `instruction`."""
    has_input = name == "instruction" or fields.mapping.get("input")
    if has_input and (input_name := fields.name_of("input")):
        return _join_columns(fields, name, input_name)
    return _join_columns(fields, name)


def _join_columns(fields: Fields, first: str, *others: str) -> Conversation:
    value = parse_messages(as_text(fields.take_column(first, "prompt")), fields.row)
    turns = fields.messages.read(value, "the prompt", "user")
    for name in others:
        if not is_empty(more := fields.read_column(name, "prompt")):
            text = more if isinstance(more, str) else _to_json(more)
            turns = _append_text(turns, require_text(text, repr(name), fields.row))
    return turns if any(not is_blank(turn.content) or turn.details for turn in turns) else ()


def _append_text(turns: Conversation, text: str) -> Conversation:
    if not turns or turns[-1].role != "user":
        return turns + user_turn(text)
    *earlier, last = turns
    joined = text if is_blank(last.content) else f"{last.content}\n\n{text}"
    return (*earlier, last.with_content(joined))


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


# The columns that add to the prompt.


def full_prompt(fields: Fields, prompt: Conversation) -> Conversation:
    """The prompt after the row's system message and history, with its tools."""
    if not prompt:
        if fields.has_read("prompt"):
            raise fields.row.error(
                "the prompt is empty. Fill it in, or remove the row. If no row has a prompt, put "
                'prompt = "" in `columns`.'
            )
        raise fields.missing_error(["prompt"])
    has_more = fields.header.has_any("system", "history", "tools", "images")
    if not (has_more or fields.messages.tools or _OPENAI_PROMPT in fields.read_as):
        return prompt
    parts: dict[str, Any] = {}
    for role, read in _PROMPT_PARTS.items():
        try:
            parts[role] = read(fields)
        except UsageError as error:
            remedy = f'To score the conversation without it, set columns = {{{role} = ""}}.'
            raise UsageError(f"{error} {remedy}") from None
    system, history = parts["system"], parts["history"]
    # Some data sets hold these in the conversation too.
    if history and not _starts_with(prompt[:-1], history):
        at = 1 if prompt[0].role == "system" else 0
        prompt = (*prompt[:at], *history, *prompt[at:])
    if system and not _starts_with(prompt, system):
        prompt = system + prompt
    return with_tools(prompt, parts["tools"])


def _starts_with(prompt: Conversation, turns: Conversation) -> bool:
    """Whether the turns open the prompt, or follow its first message."""
    return turns in (prompt[: len(turns)], prompt[1 : len(turns) + 1])


def _optional(fields: Fields, role: str) -> Any:
    value = fields.read(role)
    return None if value is ABSENT or is_empty(value) else value


def _system(fields: Fields) -> Conversation:
    value = parse_messages(_optional(fields, "system"), fields.row)
    return () if value is None else fields.messages.read(value, "system", "system")


def _history(fields: Fields) -> Conversation:
    value = parse_json(_optional(fields, "history"), fields.row)
    if is_empty(value):
        return ()
    if not isinstance(value, list):
        raise fields.row.error("history is not a list of messages or of [user, assistant] pairs.")
    if all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        turns = (turn for pair in value for turn in zip(("user", "assistant"), pair, strict=True))
        value = [{"role": role, "content": content} for role, content in turns]
    return fields.messages.read(value, "history", "user")


def _tools(fields: Fields) -> list[Any] | None:
    if fields.mapping.get("tools") == "":
        return None
    given = [_optional(fields, "tools"), *fields.messages.tools]
    if _OPENAI_PROMPT in fields.read_as and fields.lookup("input.tools") is not ABSENT:
        given.append(fields.take_column("input.tools", "tools"))
    copies = [tools for value in given if not is_empty(tools := parse_json(value, fields.row))]
    if not copies:
        return None
    first = copies[0]
    if any(tools != first for tools in copies):
        raise fields.row.error("the row has two different lists of tools.")
    tools = [
        parse_json(tool, fields.row) for tool in (first if isinstance(first, list) else [first])
    ]
    if not all(isinstance(tool, dict) for tool in tools):
        raise fields.row.error("the tools are not a list of JSON schemas.")
    return list(json.loads(require_text(_to_json(tools), "tools", fields.row)))


def _refuse_images(fields: Fields) -> None:
    for name in fields.header.candidates["images"]:
        value = fields.lookup(name)
        if value is not ABSENT and not is_empty(parse_json(value, fields.row)):
            raise fields.row.error(f"the column {name!r} is not empty, but only text is supported.")


_PROMPT_PARTS = {"images": _refuse_images, "system": _system, "history": _history, "tools": _tools}


# Responses that are messages. Each of them is a "side", and may start with the prompt.


def _parse_responses(fields: Fields, responses: Mapping[str, Any]) -> Mapping[str, Any]:
    """Parse texts that hold messages. If only some do, a model wrote those, and all stay text."""
    # ms-swift has messages on one side and a text on the other.
    may_be_mixed = fields.read_as.get("messages") == "chosen"
    values = {}
    for what, given in responses.items():
        values[what] = value = parse_messages(given, fields.row)
        if isinstance(value, str) and not is_blank(value) and not may_be_mixed:
            return responses
    return values


def _from_messages(
    fields: Fields, prompt: Conversation, responses: Mapping[str, Any], pair: bool
) -> Exchange:
    sides = [_read_side(fields, what, value) for what, value in responses.items()]
    if not prompt and not any(map(_opens_with_prompt, sides)):
        prompt = _fallback_prompt(fields)
    prompt = _strip_response(prompt, sides)
    # ms-swift: one side is the whole conversation, and the other replaces only its end.
    if whole := next(filter(_opens_with_prompt, sides), None):
        for at, side in enumerate(sides):
            if not _opens_with_prompt(side):
                sides[at] = (whole[:-1] if len(side) == 1 else _up_to_last_user(whole)) + side
    # Many data sets hold the prompt in each response, and in a column of its own as well.
    if all(side[:-1][: len(prompt)] == prompt for side in sides):
        sides = [side[len(prompt) :] for side in sides]
    elif _is_copy_of(prompt, _shared_turns(sides)):
        prompt = ()
    shared = _shared_prompt(sides, pair)
    if any(_opens_with_prompt(side[len(shared) :]) for side in sides):
        raise fields.row.error(
            f"{' and '.join(list(responses)[:2])} differ before their first reply, so they answer "
            "different prompts. Start both with the same turns, or remove the row."
        )
    prompt = shared if shared and prompt == NO_PROMPT else prompt + shared
    return Exchange(prompt, tuple(response_of(side[len(shared) :]) for side in sides))


def _read_side(fields: Fields, what: str, value: Any) -> Conversation:
    turns = fields.messages.read(value, what, "assistant") or (Message("assistant", ""),)
    if turns[-1].role not in _RESPONSE_ROLES:
        raise fields.row.error(
            f"the last message of {what} is not the assistant's. End it with the response."
        )
    return turns


def _opens_with_prompt(side: Conversation) -> bool:
    return side[0].role not in _RESPONSE_ROLES


def _strip_response(prompt: Conversation, sides: Iterable[Conversation]) -> Conversation:
    """Remove a response from the end of the prompt, where it would leak the label."""
    is_answered = prompt and prompt[-1].role in _RESPONSE_ROLES and prompt[-1:] in sides
    return prompt[:-1] if is_answered else prompt


def _is_copy_of(prompt: Conversation, turns: Conversation) -> bool:
    """Whether the prompt is one of the user's turns, a part of one, or all as a transcript."""
    if len(prompt) != 1 or prompt[0].role != "user":
        return False
    text = " ".join(prompt[0].content.split())
    asked = [" ".join(turn.content.split()) for turn in turns if turn.role == "user"]
    if not asked or not _opens_with_prompt(turns):
        return text in asked
    return any(text in turn for turn in asked) or all(turn in text for turn in asked)


def _shared_turns(sides: Sequence[Conversation]) -> Conversation:
    return tuple(commonprefix([side[:-1] for side in sides]))  # noqa: RUF071


def _shared_prompt(sides: Sequence[Conversation], pair: bool) -> Conversation:
    shared = _shared_turns(sides)
    to_last_user = _up_to_last_user(shared)
    calls_tools = any("tool_calls" in step.details for step in shared[len(to_last_user) :])
    if pair and not calls_tools and all(len(side) == len(shared) + 1 for side in sides):
        return shared
    # Steps that trajectories happen to share are still a part of each response.
    return to_last_user if shared and _opens_with_prompt(shared) else ()


def _up_to_last_user(turns: Conversation) -> Conversation:
    return turns[: max((at for at, turn in enumerate(turns, 1) if turn.role == "user"), default=0)]


# Responses that are texts, and start with the prompt.


def is_transcript(text: str) -> bool:
    return bool(_TRANSCRIPT.match(text))


def split_transcripts(texts: Sequence[str], row: Row) -> Exchange:
    """HH-RLHF: the responses follow the last assistant's marker that all transcripts share."""
    end = commonprefix(texts).rfind(_ASSISTANT)  # noqa: RUF071
    if end < 0:
        raise row.error(
            "the transcripts share no 'Assistant:' turn, so the prompt cannot be found. Start both "
            "with the same turns, separated by empty lines (LF, not CRLF), or remove the row."
        )
    _, *parts = _SPEAKER.split(texts[0][:end])
    prompt = tuple(
        Message("user" if speaker == "Human" else "assistant", words)
        for speaker, words in zip(parts[::2], parts[1::2], strict=True)
    )
    start = end + len(_ASSISTANT)
    return Exchange(prompt, tuple(text[start:].removeprefix(" ") for text in texts))


def split_texts(texts: Sequence[str]) -> Exchange:
    """TRL's implicit prompt: what the texts start with, up to the first word that differs."""
    shared = commonprefix(texts)  # noqa: RUF071
    end = min(len(shared), *(len(text.rstrip()) - 1 for text in texts))
    while end > 0 and texts[0][end - 1].isascii() and texts[0][end - 1].isalnum():
        end -= 1
    prompt = texts[0][: max(end, 0)].removesuffix(" ")
    turns = () if is_blank(prompt) else user_turn(prompt)
    return Exchange(turns, tuple(text[len(prompt) :] for text in texts))
