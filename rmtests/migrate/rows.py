"""The digest that a row has in a snapshot of format 1.

That digest covers the prompt's own column and the texts of the messages, but not `input`, `system`,
`history`, tools or reasoning. A row with any of these can be paired with such a snapshot only by
reading it in the same way. Its id would not do: an edited row keeps its id.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation, Message
from rmtests.core.samples import Sample
from rmtests.data.cells import is_blank
from rmtests.data.columns import ABSENT, Fields
from rmtests.data.exchanges import (
    Exchange,
    has_messages,
    is_transcript,
    split_texts,
    split_transcripts,
)


def with_format1_digest(sample: Sample, fields: Fields, sides: tuple[Any, ...] = ()) -> Sample:
    """`sides` are the values of a pair's chosen and rejected columns."""
    given = ABSENT
    for name, role in fields.read_as.items():
        if role == "prompt":
            given = fields.lookup(name)
            break
    # Most rows are plain texts that became the sample as they are, and need no second reading.
    if sample.responses == sides and sample.prompt == (("user", given),):
        return sample
    # A row that cannot be read in this way is in no snapshot of format 1.
    with suppress(KeyError, TypeError, AttributeError, UsageError):
        prompt, responses = _pair(given, fields) if sides else (_prompt(given), ())
        if prompt and (prompt, responses) != (sample.prompt, sample.responses):
            earlier = replace(sample, prompt=prompt, responses=responses)
            return replace(sample, earlier_digest=earlier.content_digest())
    return sample


def _prompt(given: Any) -> Conversation:
    turns = () if given is ABSENT else _turns(given, "user")
    return () if all(is_blank(turn.content) for turn in turns) else turns


def _pair(given: Any, fields: Fields) -> Exchange:
    # Format 1 knew no layout of ms-swift, and so only the usual names of `chosen`.
    name = fields.first_of(fields.header.finder.names["chosen"])
    values = (fields.lookup(name) if name else ABSENT, fields.peek("rejected"))
    prompt = _prompt(given)
    chosen, rejected = (_turns(value, "assistant") for value in values)
    shared, texts = chosen[:-1], (chosen[-1].content, rejected[-1].content)
    if shared != rejected[:-1]:
        return Exchange((), texts)
    if has_messages(values):
        is_copy = isinstance(given, str) and any(turn.role == "user" for turn in shared)
        is_whole = is_copy or shared[: len(prompt)] == prompt
        return Exchange(shared if is_whole else prompt + shared, texts)
    if not prompt and is_transcript(texts[0]):
        return split_transcripts(texts, fields.row)
    return split_texts(texts) if given is ABSENT else Exchange(prompt, texts)


def _turns(value: Any, role: str) -> Conversation:
    if not value or isinstance(value, str):
        return (Message(role, value or ""),)
    items = value.get("messages", [value]) if isinstance(value, dict) else value
    turns = (Message(item["role"].strip().lower(), _text(item["content"])) for item in items)
    return tuple(turns) or (Message(role, ""),)


def _text(content: Any) -> str:
    parts = [part.get("text") for part in content] if isinstance(content, list) else [content]
    return "".join(part or "" for part in parts)
