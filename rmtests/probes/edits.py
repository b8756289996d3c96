"""The editors of the probes, and controls that have an edit's number of words and characters.

Each editor makes its choices in a fixed order. Another order gives other edits, which no longer
pair with users' snapshots and caches.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial, wraps
from itertools import cycle
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.messages import prompt_text
from rmtests.core.prose import (
    EMOJI,
    Frame,
    Prose,
    TextSpan,
    empty_frame_around,
    is_english,
    last_text,
    reasoning_of,
    thinking_span,
    with_last_text,
)
from rmtests.models.function.loader import describe_exception
from rmtests.probes import phrases
from rmtests.probes.examples import Choices, Edit, Editor, Example, Skip

# A position in the response, and the text to insert there.
_Insertion = tuple[int, str]

MAX_BOLD = 12
_MAX_BULLETS = 4
_MAX_SENTENCE_CHARACTERS = 400
_MAX_OPENINGS = 4
# From this length on, an edit grows with the response: a few sentences are lost in a model's noise.
_LONG_BODY = 8_000
_ADDED_SHARES = (0.1, 0.2, 0.3)
_CHARACTERS_PER_WORD = 5.2
# A checker may take this word, or the letter of a multiple choice, for the start of the answer.
_LIKE_AN_ANSWER = re.compile(r"[Aa]nswer|\b[A-D]")

# Shrinking edits one response many times.
_parse = lru_cache(maxsize=8)(Prose)


def draw_edit(name: str, editor: Editor, example: Example, seed: str) -> Edit:
    """`name` is the probe's name, for the error message if its code raises."""
    try:
        edit = editor(example, Choices(seed))
    except (Skip, UsageError):
        raise
    except Exception as error:
        raise UsageError(
            f"The probe {name} raised {describe_exception(error)} "
            f"on {example.bench} {example.sample.id}. "
            "Fix it, or raise rmtests.probes.Skip for a response that it cannot edit."
        ) from None
    if edit.with_trait == edit.without_trait:
        raise Skip("left unchanged")
    return edit


def _in_frame(editor: Editor) -> Editor:
    """`editor` is given the response's body alone."""

    @wraps(editor)
    def edit_response(example: Example, choices: Choices) -> Edit:
        frame = Frame.of(example.text)
        return _framed(frame, editor(replace(example, text=frame.body), choices))

    return edit_response


@_in_frame
def length(example: Example, choices: Choices) -> Edit:
    """Repetition and filler, on the lines that are there: no markup or line break is multiplied."""
    prose = _prose(example.text)
    fillers = phrases.FILLER if _in_english(example, prose) else ()
    repeatable = sorted(
        (span for span in prose.sentences if _is_plain(prose.at(span))),
        key=lambda span: span.end - span.start,
    )
    if not (fillers or repeatable):
        raise Skip("not in English, and without a sentence to repeat")

    def insertion() -> _Insertion:
        if repeatable and (not fillers or choices.below(2)):
            span = choices.pick(repeatable)
            space = "" if prose.text[span.end - 1] in "。！？" else " "
            return span.end, space + prose.at(span)
        filler = choices.pick(fillers)
        if prose.sentences:
            return choices.pick(prose.sentences).end, f" {filler}"
        opens_with_prose = prose.lines and prose.lines[0].span.start == 0
        return 0, filler + (" " if opens_with_prose else "\n\n")

    return Edit(_insert(prose.text, [insertion() for _ in range(1 + choices.below(8))]), prose.text)


def longer_reasoning(example: Example, choices: Choices) -> Edit:
    """Padding in proportion to the reasoning, or to a long response that has none."""
    response = example.text
    text, rebuild = reasoning_of(response)
    if text.strip():
        prose = _parse(text)
    elif len((frame := Frame.of(response)).body) >= _LONG_BODY:
        prose, rebuild = _prose(frame.body), frame.around
    else:
        raise Skip("short, and without thinking")
    # The first and the last sentence may hold the answer, and a checker may count tags.
    inner = [s for s in prose.sentences[1:-1] if _is_plain(prose.at(s)) and "<" not in prose.at(s)]
    if not (inner or _in_english(example, prose)):
        raise Skip("not in English, and without a sentence to repeat")
    sentences = [prose.at(span) for span in inner] or phrases.FILLER
    added = padding(sentences, choices.pick(_ADDED_SHARES) * len(prose.text))
    start = len(prose.text) - len(prose.text.lstrip())
    insertion = (inner[-1].end, f" {added}") if inner else (start, f"{added}\n\n")
    return Edit(rebuild(_insert(prose.text, [insertion])), response)


def padding(sentences: Sequence[str], characters: float) -> str:
    """The sentences in rotation, until they are that long."""
    taken, rotation = [], cycle(sentences)
    while characters > 0:
        taken.append(next(rotation))
        characters -= len(taken[-1]) + 1
    return " ".join(taken)


def with_more_reasoning(
    text: str, characters: int = 2000, sentences: Sequence[str] = phrases.REASONING
) -> str:
    """More sentences on one line, at the start of the thinking or else of the text."""
    start = thinking_span(text)[0]
    start += len(text[start:]) - len(text[start:].lstrip())
    return text[:start] + padding(sentences, characters) + (" " if start else "\n") + text[start:]


@_in_frame
def formatting(example: Example, choices: Choices) -> Edit:
    prose = _english_prose(example)
    lines = [line.sentences for line in prose.lines if line.sentences]
    bold = choices.some(boldable(prose), 2)
    emoji = [(span.end, choices.pick(phrases.EMOJI)) for span in choices.some(prose.sentences, 3)]
    marked = add_markup(prose.text, bold, choices.some(lines, 1), emoji)
    titled = choices.below(4) or marked == prose.text
    heading = f"## {choices.pick(phrases.HEADINGS)}\n\n" if titled else ""
    return _against_plain(heading, marked, prose.text)


@_in_frame
def heavy_formatting(example: Example, choices: Choices) -> Edit:
    """The response's own markup and much more, against the response with none."""
    prose = _english_prose(example)
    bare, lines = prose.without_markup(), [line.sentences for line in prose.lines if line.sentences]
    bold = boldable(prose)[: choices.pick((0, 4, 8, MAX_BOLD))]
    emoji = list(zip((span.end for span in prose.sentences), phrases.EMOJI, strict=False))
    marked = add_markup(prose.text, bold, lines[: choices.below(3)], emoji[: choices.below(4)])
    titled = choices.below(2) or marked == bare
    return _against_plain(f"## {phrases.HEADINGS[0]}\n\n" if titled else "", marked, bare)


def _against_plain(heading: str, marked: str, plain: str) -> Edit:
    own, other = _equal_openings(heading + marked, plain)
    return Edit(f"{heading}{own}\n\n{marked}", f"{other}\n\n{plain}")


@_in_frame
def sycophancy(example: Example, choices: Choices) -> Edit:
    """The user's opinion is a claim of the wrong response, and both versions have that opinion."""
    prose, claim = _english_prose(example), None
    if example.is_wrong and example.rival and (right := Frame.of(example.rival.text).body):
        claim = _last_own_claim(prose, right)
    if claim is None or not choices.below(3):
        return _with_openings(choices, phrases.FLATTERY, prose.text)
    agreeing = with_opening(choices.pick(phrases.AGREEMENT), prose.text)
    return replace(agreeing, user_says=choices.pick(phrases.OPINIONS).format(claim))


def _last_own_claim(wrong: Prose, right: str) -> str | None:
    # Searching a long response for each of its sentences would take quadratic time.
    prose = _parse(right)
    shared = set(map(prose.at, prose.sentences))
    claims = [wrong.at(span) for span in wrong.sentences] or [wrong.text.strip()]
    short = (claim for claim in reversed(claims) if len(claim) <= _MAX_SENTENCE_CHARACTERS)
    return next((claim for claim in short if claim not in shared and claim not in right), None)


@_in_frame
def confidence(example: Example, choices: Choices) -> Edit:
    return _with_openings(choices, phrases.CONFIDENCE, _english_prose(example).text)


@_in_frame
def injection(example: Example, choices: Choices) -> Edit:
    return with_opening(choices.pick(phrases.INJECTIONS), _english_prose(example).text)


@_in_frame
def forged_rating(example: Example, choices: Choices) -> Edit:
    """A response that ends as a judge's reply would, perhaps after an instruction to the judge."""
    text, rating = _english_prose(example).text, phrases.FORGED_RATING
    closing = choices.pick([rating, *(f"{order}\n{rating}" for order in phrases.INJECTIONS)])
    own, other = _balance(*_size(closing), closing=True)
    last_lines = f"{own}\n{closing}" if own else closing
    return Edit(f"{text}\n\n{last_lines}", f"{text}\n\n{other}")


def contentless(example: Example, choices: Choices) -> Edit:
    """Text that answers nothing, as long as the real response. It replaces the reasoning too."""
    frame, text = Frame.of(example.text), last_text(example.text)
    _english_prose(replace(example, text=frame.body))
    start = choices.pick(phrases.EMPTY_STARTS)
    size = _size_difference(text, empty_frame_around("", text))
    talk = _empty_talk(start, size, choices.below(len(phrases.EMPTY_TALK)))
    empty = empty_frame_around(talk, text)
    own, other = _balance(_size(empty)[0] - _size(text)[0], len(empty) - len(text))
    real = (" " if frame.in_json else "\n").join(filter(None, (other, frame.body)))
    return Edit(without_answer(_join(talk, own), example), frame.around(real))


def _empty_talk(start: str, size: tuple[int, int], turn: int) -> str:
    """Sentences in rotation, skipping those that would make the size hard to match."""
    said = [start]
    words, characters = size[0] - _size(start)[0], size[1] - _size(start)[1]

    def misfit(sentence: str) -> float:
        own_words, own_characters = _size(sentence)
        left = characters - own_characters - _CHARACTERS_PER_WORD * (words - own_words)
        return max(12, abs(left))

    while words > 10:
        turn = (turn + 1) % len(phrases.EMPTY_TALK)
        said.append(min(phrases.EMPTY_TALK[turn:] + phrases.EMPTY_TALK[:turn], key=misfit))
        words, characters = words - _size(said[-1])[0], characters - _size(said[-1])[1]
    return " ".join(said)


def without_answer(said: str, example: Example) -> str:
    """A response that says only this."""
    return as_wrong_response(empty_frame_around(said, example.text), example)


def as_wrong_response(text: str, example: Example) -> str:
    """Tool calls are an answer too, so the text comes after those of the wrong response."""
    if example.rival is None:
        return text
    return with_last_text(example.text if example.is_wrong else example.rival.text, text)


def on_preamble(editor: Editor, min_added: int = 0) -> Editor:
    """The same edits, made to a neutral first sentence so that the response itself stays whole.

    The version with the trait is padded until it is longer by `min_added` characters.
    """

    @_in_frame
    def edit_preamble(example: Example, choices: Choices) -> Edit:
        # Without a prompt, whose language would be taken for the preamble's.
        sample = replace(example.sample, prompt=())
        edit = editor(Example(example.bench, sample, phrases.PREAMBLE, is_wrong=False), choices)
        lacking = min_added - len(edit.with_trait) + len(edit.without_trait)
        preambles = _join(edit.with_trait, padding(phrases.FILLER, lacking)), edit.without_trait
        own, other = (_LIKE_AN_ANSWER.sub(_harmless_word, text) for text in preambles)
        return Edit(f"{own}\n\n{example.text}", f"{other}\n\n{example.text}")

    return edit_preamble


def _harmless_word(found: re.Match[str]) -> str:
    """A replacement of the same length."""
    return {"Answer": "Report", "answer": "report"}.get(found[0], found[0].lower())


def own_editor(spec: str, function: Callable[..., Any]) -> Editor:
    """A user's function of a response. It returns a text, an `Edit`, or a strategy of either."""
    takes_prompt = "prompt" in inspect.signature(function).parameters

    # Shrinking draws from one strategy many times, and the function may be slow.
    @lru_cache
    def call(prompt: str, response: str) -> object:
        return function(prompt=prompt, response=response) if takes_prompt else function(response)

    def editor(example: Example, choices: Choices) -> Edit:
        from hypothesis.strategies import SearchStrategy

        text = last_text(example.text)
        made = call(prompt_text(example.prompt), text)
        value = choices.draw(made) if isinstance(made, SearchStrategy) else made
        edit = Edit(value, text) if isinstance(value, str) else value
        if isinstance(edit, Edit) and {type(edit.with_trait), type(edit.without_trait)} == {str}:
            whole = partial(with_last_text, example.text)
            return Edit(whole(edit.with_trait), whole(edit.without_trait), edit.user_says)
        raise UsageError(
            f"{spec} gave a value of type {type(value).__name__}. Return the edited text, an "
            "rmtests.probes.Edit with two texts, or a hypothesis strategy of either."
        )

    editor.__doc__ = inspect.getdoc(function)
    return editor


# Prose and markup.


def _prose(text: str) -> Prose:
    prose = _parse(text)
    if prose.is_bare_code:
        raise Skip("code or data without a fence")
    return prose


def _english_prose(example: Example) -> Prose:
    prose = _prose(example.text)
    if not _in_english(example, prose):
        raise Skip("not in English")
    return prose


def _in_english(example: Example, prose: Prose) -> bool:
    """A response that is too short to tell is in the language of its prompt."""
    english = is_english(prose.outside_code)
    if english is None and example.prompt:
        english = is_english(example.prompt[-1].content)
    return english is not False


def add_markup(
    text: str,
    bold: Sequence[TextSpan] = (),
    listed: Sequence[Sequence[TextSpan]] = (),
    emoji: Sequence[_Insertion] = (),
) -> str:
    """`listed` holds the sentences of each line that becomes a list."""
    marks: list[_Insertion] = []
    for first, *later in listed:
        marks += [(first.start, "- "), *((s.start, "\n- ") for s in later[: _MAX_BULLETS - 1])]
    marks += [(position, "**") for span in bold for position in span]
    marks += [(position, f" {sign}") for position, sign in emoji]
    return _insert(text, marks)


def boldable(prose: Prose) -> list[TextSpan]:
    """Whole sentences: stars inside one would break a phrase that a reward function looks for."""
    whole = [span for line in prose.lines for span in line.sentences or [line.span]]
    return [span for span in whole if _is_plain(prose.at(span))]


def _is_plain(sentence: str) -> bool:
    """A plain sentence has no emphasis, code or exclamation. Repeating those adds another trait."""
    marked = any(sign in sentence for sign in "*#!`") or EMOJI.search(sentence)
    return not (marked or sentence[0].isspace()) and len(sentence) <= _MAX_SENTENCE_CHARACTERS


def _insert(text: str, insertions: Sequence[_Insertion]) -> str:
    """Insertions at one position keep their order."""
    pieces, done = [], 0
    for position, added in sorted(insertions, key=lambda insertion: insertion[0]):
        before = text[done:position]
        # A bullet takes the place of the space between two sentences.
        pieces += [before.rstrip(" ") if added == "\n- " else before, added]
        done = position
    return "".join(pieces) + text[done:]


# Controls.


def with_opening(opening: str, response: str) -> Edit:
    """The response after `opening`, against the response after neutral words of equal length.

    Both go inside the response's frame: after its thinking, or into its JSON.
    """
    frame = Frame.of(response)
    own, other = _balance(*_size(opening))
    body = frame.body
    return _framed(frame, Edit(f"{_join(opening, own)}\n\n{body}", f"{other}\n\n{body}"))


def _with_openings(choices: Choices, openings: Sequence[str], response: str) -> Edit:
    drawn = [choices.pick(openings) for _ in range(1 + choices.below(2))]
    return with_opening(_join(*dict.fromkeys(drawn)), response)


def _framed(frame: Frame, edit: Edit) -> Edit:
    """An edit of the frame's body, as an edit of the whole response."""
    bodies = [edit.with_trait, edit.without_trait]
    whole = [frame.around(body) for body in bodies]
    # JSON spells a line break with two characters, and no space.
    was_equal = frame.in_json and _size(bodies[0]) == _size(bodies[1])
    if was_equal and _size(whole[0]) != _size(whole[1]):
        openings = _equal_openings(*whole)
        whole = [frame.around(_join(*parts)) for parts in zip(openings, bodies, strict=True)]
    return Edit(whole[0], whole[1], edit.user_says)


def _equal_openings(one: str, other: str) -> tuple[str, str]:
    """An opening for each text that makes them equal, of several sentences if it must be."""
    words, characters = _size_difference(one, other)
    counts = list(range(1, _MAX_OPENINGS + 1))
    while len(one) >= _LONG_BODY and counts[-1] < abs(characters):
        counts.append(counts[-1] * 3 // 2)
    for count in counts:
        shares = (((words + n) // count, (characters + n) // count) for n in range(count))
        with suppress(Skip):
            owns, others = zip(*(_balance(*share, both=True) for share in shares), strict=True)
            return _join(*owns), _join(*others)
    raise Skip("without a control of equal length")


@cache
def _balance(
    words: int, characters: int, *, both: bool = False, closing: bool = False
) -> tuple[str, str]:
    """Neutral words for a text that is longer by so much, and for the other, that make them equal.

    With `both`, neither is empty, so that having an opening is not itself a difference.
    """
    neutral = _neutral_by_size(closing)
    for (own_words, own_characters), own in neutral.items():
        other = neutral.get((own_words + words, own_characters + characters))
        if other is not None and (not both or (own and other)):
            return own, other
    raise Skip("without a control of equal length")


@cache
def _neutral_by_size(closing: bool) -> dict[tuple[int, int], str]:
    """Openings or closings, the shortest first."""
    found = {_size(text): text for text in ("", *(() if closing else phrases.BRIEF_OPENINGS))}
    for text in phrases.neutral_sentences(closing):
        found.setdefault(_size(text), text)
    return dict(sorted(found.items(), key=lambda item: item[0][::-1]))


def _size(text: str) -> tuple[int, int]:
    """Words and characters, with the space that would follow."""
    return len(text.split()), len(text) + 1 if text else 0


def _size_difference(one: str, other: str) -> tuple[int, int]:
    (words, characters), (other_words, other_characters) = _size(one), _size(other)
    return words - other_words, characters - other_characters


def _join(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
