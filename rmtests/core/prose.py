"""Which parts of a response are prose that may be edited, and which are code or mathematics."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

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


class TextSpan(NamedTuple):
    start: int
    end: int


class Markup(NamedTuple):
    headings: int
    bullets: int
    bold: int
    emoji: int


@dataclass(frozen=True)
class Line:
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
