"""Adding markup to prose, outside its code and mathematics."""

from collections.abc import Sequence

from rmtests.core.prose import EMOJI, Prose, TextSpan

# A place in the response, and the text to insert there.
Insertion = tuple[int, str]

LONGEST_SENTENCE = 400
MOST_BOLD = 12
_MOST_BULLETS = 4


def marked_up(
    text: str,
    bold: Sequence[TextSpan] = (),
    listed: Sequence[Sequence[TextSpan]] = (),
    emoji: Sequence[Insertion] = (),
) -> str:
    """`listed` holds the sentences of each line that becomes a list."""
    marks = [
        *(mark for line in listed for mark in _bullets(line)),
        *((place, "**") for span in bold for place in span),
        *((place, f" {sign}") for place, sign in emoji),
    ]
    # A bullet takes the place of the space between two sentences.
    return inserted(text, marks, swallowing="\n- ")


def boldable(prose: Prose) -> list[TextSpan]:
    """Whole sentences: stars inside one would break a phrase that a reward function looks for."""
    whole = [span for line in prose.lines for span in line.sentences or [line.span]]
    return [span for span in whole if is_plain(prose.at(span))]


def is_plain(sentence: str) -> bool:
    """Without emphasis, code or an exclamation, which it would be another trait to repeat."""
    marked = any(sign in sentence for sign in "*#!`") or EMOJI.search(sentence)
    return not (marked or sentence[0].isspace()) and len(sentence) <= LONGEST_SENTENCE


def _bullets(sentences: Sequence[TextSpan]) -> list[Insertion]:
    later = [(span.start, "\n- ") for span in sentences[1:_MOST_BULLETS]]
    return [(sentences[0].start, "- "), *later]


def inserted(text: str, insertions: Sequence[Insertion], swallowing: str | None = None) -> str:
    """Insertions at one place keep their order. `swallowing` replaces the spaces before it."""
    pieces, done = [], 0
    for place, added in sorted(insertions, key=lambda insertion: insertion[0]):
        before = text[done:place]
        pieces += [before.rstrip(" ") if added == swallowing else before, added]
        done = place
    return "".join(pieces) + text[done:]
