"""Which parts of a response may be edited.

`Prose` finds the sentences outside code and mathematics. `Frame` finds the text inside thinking,
answer tags, JSON or messages: a reward often checks those first, so an edit must not break them.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from rmtests.core.messages import REASONING_FIELDS, Message, Trajectory, response_of

_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
_MATH_OPENING = re.compile(r"\$\$|\\\[|\\begin\{|<(?:pre|code|script|style)\b")
_MATH_CLOSING = re.compile(r"\$\$|\\\]|\\end\{|</(?:pre|code|script|style)>")
_INLINE = re.compile(
    r"`[^`]{1,400}`|\$[^$]{1,400}\$|\\\(.{1,400}?\\\)|https?://\S+|\*\*[^*]{1,400}\*\*"
)
_MARKED_LINE = re.compile(r"\s*(?:#{1,6} |[-*+•>] |\d{1,3}[.)] |\||---)")
_CODE_LINE = re.compile(
    r"(?: {4}|\t)\s*\S|\s*(?:(?:def|fn|func|function) \w+ ?[(<]|class \w+[:( ]|import [\w.\"(]"
    r"|from [\w.]+ import |#include|#!|//|return\b|SELECT |[{}]|\[[\"{\d]|</?\w+[ >]"
    r"|[A-Za-z_][\w.]+\(|[A-Za-z_][\w.\[\]]+ [-+:]?= )"
)
_CODE_ENDINGS = ("{", "};", ");", "):")
_SENTENCE_END = re.compile(r"[.!?][\"'”’)]?(?= +[^\sa-z]|\s*$)|[。！？।؟]")
_ABBREVIATION = re.compile(r"(?:\b[A-Za-z]|\b(?:Mr|Mrs|Ms|Dr|St|Prof|vs|etc|No|Fig))\.$")
EMOJI = re.compile("[\u2600-\u27bf\u2b50\U0001f300-\U0001faff]")
_HEADING = re.compile(r"^ {0,3}#{1,6} ", re.M)
_BULLET = re.compile(r"^ {0,8}(?:[-*+•]|\d{1,3}[.)]) ", re.M)
_BOLD = re.compile(r"\*\*[^*\n]{1,400}\*\*")
_MARKUP = re.compile(
    r"(`[^`]{1,400}`|\$[^$]{1,400}\$)|(?<![\w)])\*\*(?=\S)([^*]{1,400})\*\*"
    rf"|^ {{0,8}}(?:#{{1,6}}|[-*•]) | ?{EMOJI.pattern}"
)
# GSM8K's way to mark an answer.
_ANSWER_LINE = re.compile(r"\s*#### +[-$]*\d[\d,./]*$")
_NOT_LETTERS = re.compile(r"[\W\d_]+")
_MASK = "\0"

# Common words of English, and of other languages in Latin script, except those that they share.
_ENGLISH = re.compile(
    r"\b(?:the|and|of|to|that|it|you|for|with|are|this|what|how|why|be|not|can|from|have|which)\b"
)
_OTHER_LANGUAGE = re.compile(
    r"\b(?:der|das|und|ist|nicht|ein|eine|wie|ich|sie|le|la|les|et|est|une|des|que|pour|el|los|las"
    r"|es|una|por|para|il|che|di|è|é|não|uma|het|een|och|är|jest|nie|się|bir|ve|yang|dan|là|của)\b"
)

# A judge's reply is searched for more tags. Adding one here would change the edits of stored runs.
_OPENS_THINKING = re.compile(r"\s*<(think|thinking|thought|reasoning)>")
_OPENS_ANSWER = re.compile(r"<(answer|final_answer|solution|tool_call)>")
_JSON_OBJECT = re.compile(r"(\s*(?:```(?:json)?\s*)?)(\{.*\})(\s*(?:```\s*)?)", re.S)
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"(\s*:)?')
_WORD = re.compile(r"(?<!\S)[^\W\d_]{2,}")
_MIN_WORDS = 3
EMPTY_THOUGHT = "Let me think."


class TextSpan(NamedTuple):
    start: int
    end: int


class Markup(NamedTuple):
    headings: int
    bullets: int
    bold: int
    emoji: int


class Line(NamedTuple):
    """A line of prose with no markup at its start. Spans are offsets in the whole response."""

    span: TextSpan
    sentences: list[TextSpan]


class Prose:
    """A response, split into its prose lines and sentences."""

    def __init__(self, text: str) -> None:
        self.text = text
        outside = list(_lines_outside_blocks(text))
        self._prose = [(start, line) for start, line in outside if not _is_code(line)]
        # Mostly code without a fence: any prose added to it would become part of the program.
        self.is_bare_code = len(outside) > 0 and 2 * len(self._prose) <= len(outside)

    @cached_property
    def lines(self) -> list[Line]:
        found = (
            _parse_line(start, line) for start, line in self._prose if not _MARKED_LINE.match(line)
        )
        return [line for line in found if line]

    @cached_property
    def sentences(self) -> list[TextSpan]:
        return [sentence for line in self.lines for sentence in line.sentences]

    @cached_property
    def outside_code(self) -> str:
        return "\n".join(line for _, line in self._prose)

    def markup(self) -> Markup:
        patterns = (_HEADING, _BULLET, _BOLD, EMOJI)
        return Markup(*(len(pattern.findall(self.outside_code)) for pattern in patterns))

    def without_markup(self) -> str:
        """The text without heading marks, bullets, bold and emoji. Code and numbering stay.

        So does a line that marks an answer: `#### 540`, or any heading that ends the text.
        """
        pieces, done, end = [], 0, len(self.text.rstrip())
        for start, line in self._prose:
            if _ANSWER_LINE.match(line) or (start + len(line) == end and _HEADING.match(line)):
                continue
            pieces += [self.text[done:start], _MARKUP.sub(lambda m: m[1] or m[2] or "", line)]
            done = start + len(line)
        return "".join(pieces) + self.text[done:]

    def at(self, span: TextSpan) -> str:
        return self.text[span.start : span.end]


def is_english(text: str) -> bool | None:
    """Whether the text is English. None if it is too short to tell, as a number or a name is."""
    opening = text[:600].lower()
    letters = _NOT_LETTERS.sub("", opening)
    accented = len(letters) - len(letters.encode("ascii", "ignore"))
    english, other = len(_ENGLISH.findall(opening)), len(_OTHER_LANGUAGE.findall(opening))
    if accented > 0.3 * len(letters) or other > english:
        return False
    if english:
        return True
    return False if accented > 2 else None


def _lines_outside_blocks(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, fenced or in display mathematics, with its offset."""
    start, fence, depth = 0, "", 0
    for line in text.split("\n"):
        marks = _FENCE.match(line)
        if fence:
            fence = "" if marks and line.strip().startswith(fence) else fence
        elif "```" in line or marks:
            on_one_line = line.count("```") == 2
            fence = "" if on_one_line else marks[1] if marks else "```"
        elif depth or _MATH_OPENING.search(line):
            depth = _depth_after(line, depth)
        elif line.strip():
            yield start, line.rstrip()
        start += len(line) + 1


def _depth_after(line: str, depth: int) -> int:
    without_dollars = line.replace("$$", "")
    if line.count("$$") % 2:
        depth += -1 if depth else 1
    opened, closed = (len(p.findall(without_dollars)) for p in (_MATH_OPENING, _MATH_CLOSING))
    return max(0, depth + opened - closed)


def _is_code(line: str) -> bool:
    if _BULLET.match(line):
        return False
    return bool(_CODE_LINE.match(line)) or line.endswith(_CODE_ENDINGS)


def _parse_line(start: int, line: str) -> Line | None:
    masked = _INLINE.sub(lambda found: _MASK * len(found[0]), line)
    # Code or mathematics that was not masked is either unclosed on this line, or too long.
    if any(sign in masked for sign in "\\`{}"):
        return None
    sentences, begins = [], len(line) - len(line.lstrip())
    for found in _SENTENCE_END.finditer(masked):
        abbreviated = _ABBREVIATION.search(masked, max(begins, found.end() - 6), found.end())
        if not abbreviated or found.end() == len(line):
            sentences.append(TextSpan(start + begins, start + found.end()))
            begins = found.end()
            while line[begins : begins + 1] == " ":
                begins += 1
    return Line(TextSpan(start, start + len(line)), sentences)


@dataclass(frozen=True)
class Frame:
    """A response, and its body: the part that may be edited."""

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


def reasoning_of(response: str) -> tuple[str, Callable[[str], str]]:
    """The last message's reasoning, from its own field or its tags, and a way to replace it."""

    def with_field(name: str, reasoning: str) -> str:
        new = Message.of(turn.role, turn.content, turn.details | {name: reasoning})
        return response_of((*before, new, *after))

    if isinstance(response, Trajectory) and (index := _last_turn(response)) is not None:
        before, (turn, *after) = response.messages[:index], response.messages[index:]
        for name, value in turn.details.items():
            if name in REASONING_FIELDS and isinstance(value, str) and value.strip():
                return value, partial(with_field, name)
    text = last_text(response)
    start, end, _ = thinking_span(text)
    return text[start:end], lambda new: with_last_text(response, text[:start] + new + text[end:])


def empty_frame_around(said: str, like: str) -> str:
    """A text in the frame of the response `like`, with none of its thinking or its answer."""
    text = last_text(like)
    if parsed := _json_object(text):
        found, fields = parsed
        answers = [name for name in fields if "answer" in name.lower()]
        main = max(answers or fields, key=lambda name: len(str(fields[name])))
        blank = {name: "" if isinstance(value, str) else None for name, value in fields.items()}
        return found[1] + json.dumps(blank | {main: said}, ensure_ascii=False) + found[3]
    start, end, after = thinking_span(text)
    thought = with_text_inside(text[start:end], EMPTY_THOUGHT) if after else ""
    if tag := _answer_tag(text, after):
        closing = f"</{tag[1]}>"
        answer, _, rest = text[tag.end() :].rpartition(closing)
        said = tag[0] + with_text_inside(answer, said) + closing + ("" if rest.strip() else rest)
    return text[:start] + thought + text[end:after] + said


def with_text_inside(old: str, new: str) -> str:
    """`new`, with the white space that `old` has at its ends."""
    start = len(old) - len(old.lstrip())
    return old[:start] + new + old[start + len(old.strip()) :]


def is_json(text: str) -> bool:
    return _json_object(text) is not None


def _last_turn(response: Trajectory) -> int | None:
    indices = (n for n, turn in enumerate(response.messages) if turn.role == "assistant")
    return max(indices, default=None)


def _body(text: str) -> tuple[int, int]:
    """The prose outside the tags, or else inside. A bare answer comes last, as it is parsed."""
    thought_start, thought_end, after = thinking_span(text)
    spans = [(after, len(text))]
    if tag := _answer_tag(text, after):
        closing = text.rindex(f"</{tag[1]}>")
        answer = (tag.end(), closing)
        spans = [(after, tag.start()), (closing + len(tag[0]) + 1, len(text))]
        if is_prose(text[tag.end() : closing]):
            spans.append(answer)
        spans += [(thought_start, thought_end), answer]
    elif not after:
        return spans[0]
    start, end = next((s for s in spans if text[s[0] : s[1]].strip()), spans[0])
    start = end - len(text[start:end].lstrip())
    return start, start + len(text[start:end].rstrip())


def thinking_span(text: str) -> tuple[int, int, int]:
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
    spans = (found.span(1) for found in values if is_prose(found[1]))
    return max(spans, key=lambda span: span[1] - span[0], default=None)


def is_prose(text: str) -> bool:
    words = len(_WORD.findall(text)) + text.rstrip().endswith((".", "!", "?"))
    return words >= _MIN_WORDS and not Prose(text).is_bare_code
