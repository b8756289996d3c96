"""The Markdown printer, for a comment on a pull request. It prints no prompt and no response."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise, zip_longest

from rmtests.core.text import printable
from rmtests.reports.view import Block, Entry, Note, Section, TableView, plain_rows, space_before

_ICONS = {"pass": "✅", "fail": "❌", "invalid": "⚠️", "inconclusive": "❔", "undecided": "➖"}
_MAX_CHARACTERS = 600
# A word in which no renderer finds markup, a link, a mention or an emoji's name.
_PLAIN_WORD = re.compile(
    r"""(?!.*www\.|.?gh-)[("']?[-+−]?[^\W_](?:_?[^\W_]|[-–%.,'’])*|[%–.,:]""", re.I
)
_PUNCTUATION, _CLOSERS = ".,;:?", ")\"'"


def render(blocks: Iterable[Block]) -> str:
    paragraphs = list(_paragraphs(blocks, 2))
    # The items of a list have no empty line between them.
    ends = ("\n" if a[:2] == b[:2] == "- " else "\n\n" for a, b in pairwise(paragraphs))
    return "".join(map("".join, zip_longest(paragraphs, ends, fillvalue="\n")))


def _paragraphs(blocks: Iterable[Block], level: int) -> Iterator[str]:
    for block in blocks:
        match block:
            case Section(folded=True):
                yield f"<details><summary>{html.escape(printable(block.title))}</summary>"
                yield from (*_paragraphs(block.blocks, level + 1), "</details>")
            case Section():
                if block.title:
                    yield f"{'#' * level} {_join(Note([block.title, block.tag]))}"
                yield from _paragraphs(block.blocks, level + 1)
            case TableView() if block.rows:
                if block.title:
                    yield f"**{_sentence(block.title)}**"
                yield _table(block)
            case Note(style="command"):
                yield _code(" ".join(part.text for part in block.parts))
            case Note(style="item"):
                yield f"- {_join(block)}"
            case Note() if line := _join(block):
                yield line


def _inline(entry: Entry) -> str:
    if entry.style == "quote" or not entry.text:
        return ""
    written = _code(entry.text) if entry.style == "name" else _sentence(entry.text)
    if entry.tone in _ICONS:
        written = f"{_ICONS[entry.tone]} {written}"
    return f"**{written}**" if entry.style == "strong" else written


def _join(note: Note) -> str:
    line = ""
    for part in note.parts:
        if written := _inline(part):
            line += space_before(written) + written if line else written
    return line


def _table(view: TableView) -> str:
    lines, text_columns = plain_rows(view)
    headings, *rows = ([_inline(one).replace("|", r"\|") for one in line] for line in lines)
    for at in (at for at, style in view.row_styles.items() if style == "strong"):
        rows[at] = [cell and f"**{cell}**" for cell in rows[at]]
    rule = ["---" if at < text_columns else "--:" for at in range(len(headings))]
    return "\n".join(f"| {' | '.join(line)} |" for line in (headings, rule, *rows))


def _code(text: str) -> str:
    """A code span, inside which GitHub and GitLab link nothing and notify nobody."""
    text = printable(text, _MAX_CHARACTERS) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if len(fence) > 1 else ""
    return f"{fence}{space}{text}{space}{fence}"


def _sentence(text: str) -> str:
    """Plain words as they are, and all others as code: backslashes do not stop an @mention."""
    words = []
    for word in printable(text, _MAX_CHARACTERS).split():
        if _PLAIN_WORD.fullmatch(word.rstrip(_PUNCTUATION + _CLOSERS).strip("`") or word[0]):
            words.append(word.replace("`", r"\`"))
        else:
            stem = word.rstrip(_PUNCTUATION) or word
            words.append(_code(stem) + word[len(stem) :])
    return " ".join(words)
