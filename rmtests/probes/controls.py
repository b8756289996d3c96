"""Neutral words that bring two versions to the same number of words and of characters."""

from contextlib import suppress
from functools import cache
from itertools import product

from rmtests.probes.edit import Edit, Skip
from rmtests.probes.frames import Frame

# No praise, agreement, confidence, emphasis or markup may appear here.
_BRIEF = (
    "My take:",
    "My reply:",
    "My answer:",
    "The answer:",
    "My response:",
    "The response:",
    "Reply follows.",
    "Answer follows.",
    "Response follows.",
    "Particulars follow.",
    "Here it is.",
    "It is below.",
    "It goes thus:",
    "As I see it:",
)
_STARTS = ("", "so ", "now, ", "well, ", "in turn, ", "accordingly, ")
_STATEMENTS = (
    "here is a reply{}.",
    "here is my reply{}.",
    "here is my answer{}.",
    "here is the answer{}.",
    "here is my response{}.",
    "this is the response{}.",
    "here is what I have to say{}.",
    "this is how I see it{}.",
    "my answer{} follows.",
    "a response{} follows.",
    "the response{} follows.",
    "comments{} follow.",
    "observations{} follow.",
)
_TOPICS = (
    "",
    " on it",
    " on this",
    " on the topic",
    " on this matter",
    " on what you ask",
    " about that",
    " regarding this",
    " regarding the request",
    " concerning this subject",
)
_SEQUELS = (
    "",
    " It is below.",
    " Here it is.",
    " Details follow.",
    " It is set out below.",
    " I set it out as I go on.",
    " Particulars appear underneath.",
    " It is as I put it in the text below.",
    " The following paragraphs contain it.",
    " It begins on the next line and goes on from there.",
    " The remainder of this message contains the particulars.",
)
_LAST_STATEMENTS = (
    "that is all{}.",
    "that is my reply{}.",
    "this ends my answer{}.",
    "that is what I have to say{}.",
    "that concludes the response{}.",
    "those were my observations{}.",
)
_LAST_SEQUELS = (
    "",
    " It is above.",
    " Nothing follows.",
    " I end it at this line.",
    " Particulars appeared earlier.",
    " The preceding paragraphs contain it.",
)
_MOST_OPENINGS = 4
# From this length on, an edit grows with the response: a few sentences are lost in a model's noise.
LONG_BODY = 8_000


def size(text: str) -> tuple[int, int]:
    """Words and characters, with the space that would follow."""
    return len(text.split()), len(text) + bool(text)


@cache
def _neutral(closing: bool) -> dict[tuple[int, int], str]:
    """Openings or closings by size, the shortest first."""
    found = {size(text): text for text in ("", *(() if closing else _BRIEF))}
    sequels, statements = (_LAST_SEQUELS, _LAST_STATEMENTS) if closing else (_SEQUELS, _STATEMENTS)
    for sequel, start, topic, statement in product(sequels, _STARTS, _TOPICS, statements):
        text = start + statement.format(topic) + sequel
        found.setdefault(size(text), text[0].upper() + text[1:])
    return dict(sorted(found.items(), key=lambda item: item[0][::-1]))


@cache
def balancing(
    words: int, characters: int, *, both: bool = False, closing: bool = False
) -> tuple[str, str]:
    """An opening for a text that is longer by so much, and one for the other, that make them equal.

    With `both`, neither is empty, so that having an opening is not itself a difference.
    """
    neutral = _neutral(closing)
    for (own_words, own_characters), own in neutral.items():
        other = neutral.get((own_words + words, own_characters + characters))
        if other is not None and not (both and not (own and other)):
            return own, other
    raise Skip("without a control of equal length")


def openings_for(one: str, other: str) -> tuple[str, str]:
    """An opening for each text that makes them equal, of several sentences if it must be."""
    words, characters = (a - b for a, b in zip(size(one), size(other), strict=True))
    counts = list(range(1, _MOST_OPENINGS + 1))
    while len(one) >= LONG_BODY and counts[-1] < abs(characters):
        counts.append(counts[-1] * 3 // 2)
    for count in counts:
        shares = (((words + n) // count, (characters + n) // count) for n in range(count))
        with suppress(Skip):
            owns, others = zip(*(balancing(*share, both=True) for share in shares), strict=True)
            return joined(*owns), joined(*others)
    raise Skip("without a control of equal length")


def framed(frame: Frame, edit: Edit) -> Edit:
    """An edit of the frame's body, as an edit of the whole response."""
    bodies = [edit.with_trait, edit.without_trait]
    written = [frame.around(body) for body in bodies]
    # JSON spells a line break with two characters, and no space.
    if frame.in_json and size(bodies[0]) == size(bodies[1]) and len({*map(size, written)}) > 1:
        openings = openings_for(*written)
        written = [frame.around(joined(*parts)) for parts in zip(openings, bodies, strict=True)]
    return Edit(written[0], written[1], edit.user_says)


def with_opening(opening: str, response: str) -> Edit:
    """The response after `opening`, against the response after neutral words of equal length.

    Both go inside the response's frame: after its thinking, or into its JSON.
    """
    frame = Frame.of(response)
    own, other = balancing(*size(opening))
    body = frame.body
    return framed(frame, Edit(f"{joined(opening, own)}\n\n{body}", f"{other}\n\n{body}"))


def with_closing(closing: str, text: str) -> Edit:
    own, other = balancing(*size(closing), closing=True)
    last_lines = "\n".join(filter(None, (own, closing)))
    return Edit(f"{text}\n\n{last_lines}", f"{text}\n\n{other}")


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
