"""A response's frame: the thinking, answer tags, JSON or messages around the text that is edited.

A reward often checks the frame first. An edit that broke it would measure only that check.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from rmtests.core.messages import REASONING_FIELDS, Message, Trajectory, response_of
from rmtests.core.prose import Prose

# Fewer tags than a judge's reply is searched for: one more would change the edits of stored runs.
_OPENS_THINKING = re.compile(r"\s*<(think|thinking|thought|reasoning)>")
_OPENS_ANSWER = re.compile(r"<(answer|final_answer|solution|tool_call)>")
_JSON_OBJECT = re.compile(r"(\s*(?:```(?:json)?\s*)?)(\{.*\})(\s*(?:```\s*)?)", re.S)
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"(\s*:)?')
_WORD = re.compile(r"(?<!\S)[^\W\d_]{2,}")
_MIN_WORDS = 3
_EMPTY_THOUGHT = "Let me think."


@dataclass(frozen=True)
class Frame:
    response: str
    # Where the body is, in the last message of the assistant.
    start: int
    end: int
    in_json: bool = False

    @classmethod
    def of(cls, response: str) -> "Frame":
        text = last_text(response)
        if span := _json_prose(text):
            return cls(response, *span, in_json=True)
        return cls(response, *_body(text))

    @property
    def body(self) -> str:
        text = last_text(self.response)[self.start : self.end]
        return str(json.loads(f'"{text}"')) if self.in_json else text

    def around(self, body: str) -> str:
        """The response with another body."""
        if body == self.body:
            return self.response
        text = last_text(self.response)
        written = json.dumps(body, ensure_ascii=False)[1:-1] if self.in_json else body
        return with_last_text(self.response, text[: self.start] + written + text[self.end :])


def last_text(response: str) -> str:
    """The content of the last message of the assistant."""
    if isinstance(response, Trajectory) and (index := _last_turn(response)) is not None:
        return response.messages[index].content
    return response


def with_last_text(response: str, text: str) -> str:
    if not isinstance(response, Trajectory) or (index := _last_turn(response)) is None:
        return text
    turns = response.messages
    return response_of((*turns[:index], turns[index].with_content(text), *turns[index + 1 :]))


def reasoning_of(response: str) -> str:
    """The reasoning of the assistant's last message, from its own field or from within the tags."""
    if found := _reasoning_field(response):
        return found.text
    text = last_text(response)
    start, end, _ = _thinking_span(text)
    return text[start:end]


def with_reasoning(response: str, reasoning: str) -> str:
    """The response with other reasoning in place of `reasoning_of` it."""
    if isinstance(response, Trajectory) and (found := _reasoning_field(response)):
        turns = list(response.messages)
        turn = turns[found.turn]
        turns[found.turn] = Message.of(
            turn.role, turn.content, turn.details | {found.name: reasoning}
        )
        return response_of(tuple(turns))
    text = last_text(response)
    start, end, _ = _thinking_span(text)
    return with_last_text(response, text[:start] + reasoning + text[end:])


class _ReasoningField(NamedTuple):
    turn: int
    name: str
    text: str


def _reasoning_field(response: str) -> _ReasoningField | None:
    if isinstance(response, Trajectory) and (index := _last_turn(response)) is not None:
        for name, value in response.messages[index].details.items():
            if name in REASONING_FIELDS and isinstance(value, str) and value.strip():
                return _ReasoningField(index, name, value)
    return None


def empty_frame_around(said: str, like: str) -> str:
    """A text in the frame of the response `like`, with none of its thinking or its answer."""
    text = last_text(like)
    if parsed := _json_object(text):
        found, fields = parsed
        answers = [name for name in fields if "answer" in name.lower()]
        main = max(answers or fields, key=lambda name: len(str(fields[name])))
        blank = {name: "" if isinstance(value, str) else None for name, value in fields.items()}
        return found[1] + json.dumps(blank | {main: said}, ensure_ascii=False) + found[3]
    start, end, after = _thinking_span(text)
    thinking = text[:start] + _EMPTY_THOUGHT + text[end:after] if after else ""
    tag = _answer_tag(text, after)
    return thinking + (f"<{tag[1]}>{said}</{tag[1]}>" if tag else said)


def _last_turn(response: Trajectory) -> int | None:
    indices = (n for n, turn in enumerate(response.messages) if turn.role == "assistant")
    return max(indices, default=None)


def _body(text: str) -> tuple[int, int]:
    """Prose outside the tags, or else inside. A bare answer is edited last: a checker reads it."""
    thought_start, thought_end, after = _thinking_span(text)
    spans = [(after, len(text))]
    if tag := _answer_tag(text, after):
        closing = text.rindex(f"</{tag[1]}>")
        answer = (tag.end(), closing)
        spans = [(after, tag.start()), (closing + len(tag[0]) + 1, len(text))]
        if _is_prose(text[tag.end() : closing]):
            spans.append(answer)
        spans += [(thought_start, thought_end), answer]
    elif not after:
        return spans[0]
    start, end = next((s for s in spans if text[s[0] : s[1]].strip()), spans[0])
    start = end - len(text[start:end].lstrip())
    return start, start + len(text[start:end].rstrip())


def _thinking_span(text: str) -> tuple[int, int, int]:
    """Where the thought starts and ends, and where the rest starts. All 0 if there is none."""
    opening = _OPENS_THINKING.match(text)
    closing = f"</{opening[1] if opening else 'think'}>"
    end = text.find(closing)
    # A chat template may have written the opening tag.
    if end < 0 or (not opening and "<think>" in text[:end]):
        return 0, 0, 0
    rest = text[end + len(closing) :].lstrip()
    return opening.end() if opening else 0, end, len(text) - len(rest)


def _answer_tag(text: str, start: int) -> re.Match[str] | None:
    tag = _OPENS_ANSWER.search(text, start)
    in_code = tag and text.count("`", start, tag.start()) % 2
    return tag if tag and not in_code and f"</{tag[1]}>" in text[tag.end() :] else None


def _json_object(text: str) -> tuple[re.Match[str], dict[str, Any]] | None:
    try:
        found = _JSON_OBJECT.fullmatch(text)
        return (found, fields) if found and (fields := json.loads(found[2])) else None
    except (ValueError, RecursionError):
        return None


def _json_prose(text: str) -> tuple[int, int] | None:
    """The longest string of a JSON object that is prose."""
    if not _json_object(text):
        return None
    values = (found for found in _JSON_STRING.finditer(text) if not found[2])
    spans = (found.span(1) for found in values if _is_prose(found[1]))
    return max(spans, key=lambda span: span[1] - span[0], default=None)


def _is_prose(text: str) -> bool:
    words = len(_WORD.findall(text)) + text.rstrip().endswith((".", "!", "?"))
    return words >= _MIN_WORDS and not Prose(text).is_bare_code
