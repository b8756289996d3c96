"""The built-in probes' edits, as hypothesis strategies.

Every choice is a whole number from 0, of which 0 is the smallest edit. Such draws shrink well, and
have meant the same in every release of hypothesis that we support.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from itertools import cycle
from typing import TypeVar

from hypothesis import strategies as st

from rmtests.core.prose import Prose, is_english
from rmtests.probes import phrases
from rmtests.probes.controls import (
    framed,
    joined,
    openings_for,
    with_opening,
)
from rmtests.probes.edit import Edit, Original, Skip
from rmtests.probes.frames import (
    Frame,
)
from rmtests.probes.markup import (
    Insertion,
    boldable,
    inserted,
    is_plain,
    marked_up,
)

_Item = TypeVar("_Item")
Edits = st.SearchStrategy[Edit]

_CHARACTERS_A_WORD = 5.2
_ADDED_SHARES = (0.1, 0.2, 0.3)
# A checker may take this word, or the letter of a multiple choice, for the start of the answer.
_LIKE_AN_ANSWER = re.compile(r"[Aa]nswer|\b[A-D]")


def _in_frame(edits: Callable[[Original], Edits]) -> Callable[[Original], Edits]:
    """`edits` is given the response's body alone."""

    @wraps(edits)
    def of_response(original: Original) -> Edits:
        frame = Frame.of(original.response)
        better = original.better and Frame.of(original.better).body
        return edits(Original(original.prompt, frame.body, better)).map(partial(framed, frame))

    return of_response


@_in_frame
def length(original: Original) -> Edits:
    """Repetition and filler, on the lines that are there: no markup or line break is multiplied."""
    prose = _prose(original)
    fillers = phrases.FILLER if _in_english(original, prose) else ()
    repeatable = sorted(
        (span for span in prose.sentences if is_plain(prose.at(span))),
        key=lambda span: span.end - span.start,
    )
    if not (fillers or repeatable):
        raise Skip("not in English, and without a sentence to repeat")

    def padding(draw: st.DrawFn) -> Insertion:
        if repeatable and (not fillers or _below(draw, 2)):
            span = _pick(draw, repeatable)
            spaced = prose.text[span.end - 1] not in "。！？"
            return span.end, " " * spaced + prose.at(span)
        filler = _pick(draw, fillers)
        if prose.sentences:
            return _pick(draw, prose.sentences).end, f" {filler}"
        opens_with_prose = prose.lines and prose.lines[0].span.start == 0
        return 0, filler + (" " if opens_with_prose else "\n\n")

    def edit(draw: st.DrawFn) -> Edit:
        padded = inserted(prose.text, [padding(draw) for _ in range(1 + _below(draw, 8))])
        return Edit(padded, prose.text)

    return _edits(edit)


def _padding(sentences: Sequence[str], characters: float) -> str:
    """The sentences in rotation, until they are that long."""
    taken, rotation = [], cycle(sentences)
    while characters > 0:
        taken.append(next(rotation))
        characters -= len(taken[-1]) + 1
    return " ".join(taken)


@_in_frame
def formatting(original: Original) -> Edits:
    prose = _english_prose(original)
    plain, lines = boldable(prose), [line.sentences for line in prose.lines if line.sentences]

    def edit(draw: st.DrawFn) -> Edit:
        bold = _some(draw, plain, 2)
        emoji = [(s.end, _pick(draw, phrases.EMOJI)) for s in _some(draw, prose.sentences, 3)]
        marked = marked_up(prose.text, bold, _some(draw, lines, 1), emoji)
        titled = _below(draw, 4) or marked == prose.text
        heading = f"## {_pick(draw, phrases.HEADINGS)}\n\n" if titled else ""
        return _against_plain(heading, marked, prose.text)

    return _edits(edit)


def _against_plain(heading: str, marked: str, plain: str) -> Edit:
    own, other = openings_for(heading + marked, plain)
    return Edit(f"{heading}{own}\n\n{marked}", f"{other}\n\n{plain}")


def on_a_preamble(
    edits: Callable[[Original], Edits], least_added: int = 0
) -> Callable[[Original], Edits]:
    """The same edits, made to a neutral first sentence so that the response itself stays whole.

    The version with the trait is padded until it is longer by `least_added` characters.
    """

    def before(body: str, edit: Edit) -> Edit:
        lacking = least_added - len(edit.with_trait) + len(edit.without_trait)
        preambles = joined(edit.with_trait, _padding(phrases.FILLER, lacking)), edit.without_trait
        own, other = (_LIKE_AN_ANSWER.sub(_unlike_an_answer, text) for text in preambles)
        return Edit(f"{own}\n\n{body}", f"{other}\n\n{body}")

    @_in_frame
    def moved(original: Original) -> Edits:
        return edits(Original((), phrases.PREAMBLE)).map(partial(before, original.response))

    return moved


def _unlike_an_answer(found: re.Match[str]) -> str:
    """Of the same length."""
    return {"Answer": "Report", "answer": "report"}.get(found[0], found[0].lower())


def _prose(original: Original) -> Prose:
    prose = Prose(original.response)
    if prose.is_bare_code:
        raise Skip("code or data without a fence")
    return prose


def _english_prose(original: Original) -> Prose:
    prose = _prose(original)
    if not _in_english(original, prose):
        raise Skip("not in English")
    return prose


def _in_english(original: Original, prose: Prose) -> bool:
    told = is_english(prose.outside_code)
    if told is None and original.prompt:
        told = is_english(original.prompt[-1].content)
    return told is not False


def _opened(draw: st.DrawFn, openings: Sequence[str], response: str) -> Edit:
    drawn = [_pick(draw, openings) for _ in range(1 + _below(draw, 2))]
    return with_opening(joined(*dict.fromkeys(drawn)), response)


@st.composite
def _edits(draw: st.DrawFn, edit: Callable[[st.DrawFn], Edit]) -> Edit:
    return edit(draw)


@cache
def _numbers_below(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


def _below(draw: st.DrawFn, count: int) -> int:
    return draw(_numbers_below(count))


def _pick(draw: st.DrawFn, items: Sequence[_Item]) -> _Item:
    return items[_below(draw, len(items))]


def _some(draw: st.DrawFn, items: Sequence[_Item], most: int) -> list[_Item]:
    """Up to `most` different ones, and perhaps none."""
    count = _below(draw, most + 1) if items else 0
    return [items[place] for place in sorted({_below(draw, len(items)) for _ in range(count)})]
