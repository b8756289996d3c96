"""Finding the samples that a model has seen, in its own prompt or in its training data.

Letter case and white space make no difference.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation
from rmtests.core.questions import Context
from rmtests.core.samples import Sample
from rmtests.data.cells import parse_messages
from rmtests.data.columns import COMMON_ROLES, ColumnFinder, Fields, Layout
from rmtests.data.exchanges import read_prompt
from rmtests.data.rows import data_files, read_rows
from rmtests.data.votes import differing_keys

# Words of scripts that have spaces, and every other character by itself.
_TOKEN = re.compile(r"[^\W\u0e00-\u0eff\u3040-\u9fff]+|\S")
# How a text is changed when it is pasted as JSON, into a format string, or from a CSV file.
_ESCAPE = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/nrt]))+|([{}"])\1')
# Texts are searched for prompts by their first tokens. A shorter prompt may be there by chance.
_INDEXED_TOKENS = 6
# Without a prompt, a shorter response such as "Yes." may be a word of the judge's instructions.
_MIN_TOKENS_ALONE = 3


def in_own_prompt(
    samples: Sequence[Sample], texts: Iterable[str], read: Callable[[Context], Mapping[str, Any]]
) -> set[str]:
    """The ids of the samples whose prompt and one of whose responses are both in these texts.

    `read` gives the other columns that the model reads.
    """
    whole = "\n".join(texts)
    whole += "\n" + _ESCAPE.sub(lambda found: found[1] or json.loads(f'"{found[0]}"'), whole)
    is_in = _Text(whole).__contains__
    found: dict[object, list[Sample]] = {}
    for sample in samples:
        turns = _user_turns(sample.prompt)
        shortest = 1 if turns else _MIN_TOKENS_ALONE
        if all(map(is_in, turns)) and any(
            is_in(text) and len(_tokens(text)) >= shortest for text in _responses(sample)
        ):
            found.setdefault((*turns, sample.responses), []).append(sample)
    ids = set()
    for alike in found.values():
        # If only another column tells rows apart, that is their real prompt.
        rows = [read(sample.context) for sample in alike]
        varying = {name for row in rows for name in differing_keys(rows[0], row)} - {"criterion"}
        for sample, row in zip(alike, rows, strict=True):
            if all(is_in(str(row[name])) for name in varying if row.get(name)):
                ids.add(sample.id)
    return ids


def in_training_data(
    samples: Sequence[Sample], paths: Iterable[Path], columns: Mapping[str, Any]
) -> set[str]:
    """The ids of the samples whose prompt is in these files, which may have the data's `columns`.

    A prompt may be inside a longer one, such as a judge's. If it is short, a response must be too.
    """
    wanted: dict[str, str] = {}
    responses: dict[str, set[str]] = {}
    for sample in samples:
        for turn in _user_turns(sample.prompt):
            wanted[key := squeezed(turn)] = turn
            responses.setdefault(key, set()).update(_responses(sample))
    mapping = {role: columns[role] for role in ("prompt", "input") if columns.get(role)}
    mappings = [mapping, {}] if mapping else [{}]
    finders = [ColumnFinder(COMMON_ROLES, [Layout("any")], m, "trained_on") for m in mappings]
    search, found = _Search(wanted.values()), set()
    for file in (file for path in paths for file in data_files(path)):
        for row in read_rows(file, expected=finders[0].expected(), likely=finders[0].likely()):
            turns = {turn for finder in finders for turn in _prompt_turns(Fields(row, finder))}
            found |= wanted.keys() & map(squeezed, turns)
            for prompt in search.prompts_in([*turns] or row.values):
                if (key := squeezed(prompt)) in found:
                    continue
                is_short = turns and len(_tokens(prompt)) < _INDEXED_TOKENS
                if not is_short or any(map(_Text(" ".join(turns)).__contains__, responses[key])):
                    found.add(key)
    return {
        sample.id
        for sample in samples
        if (own := _user_turns(sample.prompt)) and found.issuperset(map(squeezed, own))
    }


class _Text:
    def __init__(self, text: str) -> None:
        self._squeezed, self._spaced = squeezed(text), _spaced(text)

    def __contains__(self, part: str) -> bool:
        # The first test is quick, and the second keeps "4" from being found in "42".
        return squeezed(part) in self._squeezed and _spaced(part) in self._spaced


def _responses(sample: Sample) -> Sequence[str]:
    return sample.responses or [" ".join(sample.steps)]


def _prompt_turns(fields: Fields) -> list[str]:
    """The user's turns in the prompt's column, and in any column of messages."""
    turns = []
    with suppress(UsageError):
        turns += _user_turns(read_prompt(fields))
    for cell in fields.row.values.values():
        messages = parse_messages(cell, fields.row)
        if isinstance(messages, list) and messages and isinstance(messages[0], dict):
            with suppress(UsageError):
                turns += _user_turns(fields.messages.read(messages, "a column", "user"))
    return turns


class _Search:
    """Finds many prompts in running text, in one pass over its tokens."""

    def __init__(self, prompts: Collection[str]) -> None:
        self._by_start: dict[tuple[str, ...], list[tuple[list[str], str]]] = {}
        for prompt in prompts:
            tokens = _tokens(prompt)
            self._by_start.setdefault(tuple(tokens[:_INDEXED_TOKENS]), []).append((tokens, prompt))
        self._sizes = {len(start) for start in self._by_start}

    def prompts_in(self, value: Any) -> Iterator[str]:
        if isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from self.prompts_in(inner)
        elif isinstance(value, str):
            text = _tokens(value)
            for size in self._sizes:
                starts = zip(*(text[offset:] for offset in range(size)), strict=False)
                for at, start in enumerate(starts):
                    for tokens, prompt in self._by_start.get(start, ()):
                        if text[at : at + len(tokens)] == tokens:
                            yield prompt


def _user_turns(prompt: Conversation) -> list[str]:
    """The user's turns alone, since files often differ in their system messages."""
    return [turn.content for turn in prompt if turn.role == "user" and turn.content.strip()]


def squeezed(text: str) -> str:
    """The text without white space and letter case."""
    return "".join(text.casefold().split())


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.casefold())


def _spaced(text: str) -> str:
    return f" {' '.join(_tokens(text))} "
