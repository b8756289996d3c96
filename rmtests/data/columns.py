"""Finding the columns of data sets, recorded scores and training logs.

A role is what a column is for, such as `prompt`. The user's mapping names a role's column, or else
the layout does, or else the column has one of the role's usual names. To support another layout,
add a `Layout` to the table of its kind, such as `PAIR_LAYOUTS`.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain
from os.path import commonprefix
from typing import Any, Generic

from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from rmtests.core.errors import UsageError
from rmtests.core.text import printable, suggestion
from rmtests.data.cells import BROKEN_CHARACTER, MessageReader, parse_json
from rmtests.data.source import Row, fold_name

# The names that each role's column may have, in lower case and in order of preference.
Roles = Mapping[str, tuple[str, ...]]
# The option `columns`. Mapping a role to "" says that no column holds it.
ColumnMapping = Mapping[str, str | list[str]]

# The value of a column that the row does not have. None is a null in a column that it has.
ABSENT: Any = object()
WHERE_TO_NAME_COLUMNS = (
    " Put `columns` beside `path` in the table [tool.rmtests.bench.NAME] of pyproject.toml, or "
    """give both as JSON: --rm-bench 'NAME={"path": "FILE", "columns": {"PART": "COLUMN"}}'."""
)

COMMON_ROLES: Roles = {
    "prompt": ("prompt", "input.messages"),
    "input": ("input",),
    "system": ("system", "system_prompt"),
    "history": ("history",),
    "tools": ("tools",),
    "images": ("images", "image", "videos", "audios"),
    "id": ("id",),
    "subset": ("subset",),
}
# Used by ShareGPT, ms-swift and Alpaca. They count only if nothing else holds the prompt.
FALLBACK_PROMPTS = ("messages", "conversations", "conversation", "instruction", "query", "input")
# Reward functions and templates may read these columns, so they keep the file's spelling.
_KEEP_SPELLING = {"system", "history", "tools", "images", "a", "b", "winner"}
# These roles may share a column with another role.
_SHARED_ROLES = {"id", "subset", "group"}
# These roles may have a list of columns.
_LIST_ROLES = ("prompt", "responses", "labels")
_RESPONSE_ROLES = ("response", "responses", "chosen", "rejected", "a", "b")
_INDEX = re.compile(r"-?[0-9]{1,9}")
_MAX_CACHED_HEADERS = 64
as_json = partial(to_jsonable_python, bytes_mode="base64", inf_nan_mode="null", fallback=str)


class OtherKindError(UsageError):
    """The data does not fit this kind of benchmark, and may be meant for another."""


@dataclass(frozen=True)
class Layout:
    """One way to arrange a row. The first layout that fits is used, so the last must fit all."""

    name: str
    fits: "Callable[[Header], bool]" = lambda header: True
    # These names replace the usual ones of their roles.
    roles: Roles = field(default_factory=dict)


def with_columns(*columns: str) -> "Callable[[Header], bool]":
    """`Layout.fits` for a layout that is known by having all of these columns."""
    return lambda header: set(columns).issubset(header.columns)


_Layout = TypeVar("_Layout", bound=Layout, default=Layout, covariant=True)


class ColumnFinder(Generic[_Layout]):
    def __init__(
        self,
        roles: Roles,
        layouts: Sequence[_Layout],
        mapping: ColumnMapping,
        where: str,
        *,
        exclusive: bool = True,
    ) -> None:
        """If `exclusive`, a column that the mapping gives to one role can have no other."""
        self.layouts = layouts
        self.mapping = mapping
        # Whether the user says that no column holds the prompt.
        self.lacks_prompt = mapping.get("prompt") in ("", [])
        self._mapped_names = _mapped_names(mapping, roles, where)
        # The columns that the user named, each with its role.
        self.reserved: dict[str, str] = {}
        for role, names in self._mapped_names.items() if exclusive else ():
            for name in names:
                other = self.reserved.setdefault(name, role)
                if other != role and not {role, other} & _SHARED_ROLES:
                    raise UsageError(
                        f"{where}: `columns` gives {name!r} as both {other} and {role}. Name a "
                        "different column for each."
                    )
        self.names = self.with_mapping(roles)
        self.usual_names = {*chain(*roles.values())} - self.reserved.keys()
        self.record_path = _record_path(self._mapped_names)
        self._header: Callable[[tuple[str, ...]], Header[_Layout]] = lru_cache(_MAX_CACHED_HEADERS)(
            partial(Header, self)
        )

    def with_mapping(self, roles: Roles) -> Roles:
        unreserved = {
            role: tuple(name for name in names if name not in self.reserved)
            for role, names in roles.items()
        }
        return unreserved | self._mapped_names

    def header(self, row: Row) -> "Header[_Layout]":
        """Rows with the same columns share a header, so most files have their layout found once."""
        return self._header(tuple(row.values))

    def expected(self, *more: str) -> list[str]:
        """The spellings that a file's columns are given, whatever their letter case there."""
        names = [name for role in self.names.keys() - _KEEP_SPELLING for name in self.names[role]]
        names += [*self.reserved, *map(fold_name, more)]
        return names + [name.partition(".")[0] for name in names]

    def likely(self) -> list[str]:
        """Names that show which line of a table is its header. A single letter shows nothing."""
        return [name for name in chain(*self.names.values(), FALLBACK_PROMPTS) if len(name) > 1]


def _record_path(mapped: Roles) -> list[str]:
    """The keys that lead to the object with the prompt, or else with all of the responses."""
    responses = [name for role in _RESPONSE_ROLES for name in mapped.get(role, ())]
    # The keys beside one side of a pair, such as its score, could leak the label.
    if len(responses) == 1 and not (mapped.get("response") or mapped.get("responses")):
        responses = []
    return [*commonprefix([name.split(".")[:-1] for name in mapped.get("prompt") or responses])]  # noqa: RUF071


def _mapped_names(mapping: ColumnMapping, roles: Roles, where: str) -> dict[str, tuple[str, ...]]:
    mapped = {}
    for role, given in mapping.items():
        if role not in roles:
            raise OtherKindError(
                f"{where}: {role!r} is not a key of `columns`. {suggestion(role, roles)} "
                'Write each entry as PART = "YOUR COLUMN".'
            )
        if isinstance(given, list) and role not in _LIST_ROLES:
            raise UsageError(
                f"{where}: only `prompt`, `responses` and `labels` take a list of columns. Name "
                f"one for {role}."
            )
        names = map(fold_name, [given] if isinstance(given, str) else given)
        mapped[role] = own = tuple(filter(None, names))
        if role != "prompt" and len({*own}) < len(own):
            raise UsageError(f"{where}: `{role}` repeats a column. Name each column once.")
    return mapped


class Header(Generic[_Layout]):
    """The layout and the candidates for each role, as the names of a row's columns give them."""

    def __init__(self, finder: ColumnFinder[_Layout], columns: tuple[str, ...]) -> None:
        self.finder = finder
        self.columns = columns
        folded = {fold_name(column): column for column in columns}
        # Each column under its folded name. A space may stand for "_".
        self.spellings = {name.replace(" ", "_"): same for name, same in folded.items()} | folded
        # The names of each role that these rows may have.
        self.candidates = self._present(finder.names)
        self.layout: _Layout = next(layout for layout in finder.layouts if layout.fits(self))
        self.candidates |= self._present(finder.with_mapping(self.layout.roles))

    def _present(self, roles: Roles) -> dict[str, tuple[str, ...]]:
        known = self.spellings
        return {
            role: tuple(name for name in names if name in known or name.partition(".")[0] in known)
            for role, names in roles.items()
        }

    def column(self, role: str) -> str | None:
        """The first of the role's columns, as the rows spell it."""
        return next(filter(None, map(self.spellings.get, self.candidates[role])), None)

    def has(self, *roles: str) -> bool:
        return all(map(self.candidates.get, roles))

    def has_any(self, *roles: str) -> bool:
        return any(map(self.candidates.get, roles))

    def is_mapped(self, *roles: str) -> bool:
        """Whether the user named a column for any of the roles."""
        return any(map(self.finder.mapping.get, roles))

    def listing(self) -> str:
        return printable(", ".join(self.columns), 300)


class Fields(Generic[_Layout]):
    """One row's values by role, with a record of how each column was used.

    `peek` only looks. `read` also records the column's role. `take` also leaves the column out of
    `other_columns`, so that no reward function or template gets it.
    """

    def __init__(self, row: Row, finder: ColumnFinder[_Layout], default_id: str = "") -> None:
        self.row = row
        self.default_id = default_id
        self.header = finder.header(row)
        self.mapping = finder.mapping
        self.messages = MessageReader(row)
        # The role of each column that was read.
        self.read_as: dict[str, str] = {}
        self._spellings = self.header.spellings
        # For each column, the dotted paths that were taken inside it. "" is the whole column.
        self._taken: dict[str, list[str]] = {}

    def lookup(self, name: str) -> Any:
        """The value of a folded name. A dot leads into an object or a list: `meta.tags.0`."""
        if name in self._spellings:
            return self.row.values[self._spellings[name]]
        column, *keys = name.split(".")
        value = self.lookup(column) if keys else ABSENT
        for key in keys:
            # A text may only look like JSON, so it is parsed just for a name that the user gave.
            if name not in self.header.finder.usual_names:
                value = parse_json(value, self.row)
            value = _member(value, key)
        return value

    def first_of(self, names: Iterable[str]) -> str | None:
        """The first of these columns that the row has. One with a value wins over a null."""
        null = None
        for name in names:
            value = self.lookup(name)
            if value is None:
                null = null or name
            elif value is not ABSENT:
                return name
        return null

    def name_of(self, role: str) -> str | None:
        names = self.header.candidates[role]
        if len(names) == 1 and names[0] in self._spellings:
            return names[0]
        return self.first_of(names) if names else None

    def peek(self, role: str) -> Any:
        name = self.name_of(role)
        return ABSENT if name is None else self.lookup(name)

    def read(self, role: str) -> Any:
        name = self.name_of(role)
        return ABSENT if name is None else self.read_column(name, role)

    def read_column(self, name: str, role: str) -> Any:
        self.read_as.setdefault(name, role)
        return self.lookup(name)

    def take(self, role: str) -> Any:
        if (name := self.name_of(role)) is None:
            raise self.missing_error([role])
        if not (names := self.listed(role)):
            return self.take_column(name, role)
        return [self.take_column(name, role) if self.first_of([name]) else None for name in names]

    def listed(self, role: str) -> tuple[str, ...]:
        """The role's columns, if the mapping gives it a list of them."""
        return self.header.finder.names[role] if isinstance(self.mapping.get(role), list) else ()

    def take_column(self, name: str, role: str) -> Any:
        column, _, keys = (name, "", "") if name in self._spellings else name.partition(".")
        self._taken.setdefault(self._spellings[column], []).append(keys)
        return self.read_column(name, role)

    def has_read(self, role: str) -> bool:
        return role in self.read_as.values()

    def unread_columns(self) -> Iterator[str]:
        """The columns that were not read. Of a column that was read in part, the other keys."""
        read = set(map(self._spellings.get, self.read_as))
        if read.issuperset(self.row.values):
            return
        keys_read = {".".join(n.split(".")[:2]) for n in self.read_as if n not in self._spellings}
        for column, value in self.row.values.items():
            if column in read:
                continue
            name = fold_name(column)
            if not keys_read or not any(key.startswith(f"{name}.") for key in keys_read):
                yield name
            elif isinstance(value := parse_json(value, self.row), dict):
                yield from sorted({f"{name}.{fold_name(key)}" for key in value} - keys_read)

    def other_columns(self) -> dict[str, Any]:
        """The columns that were not taken, as JSON values.

        Each is also under its name in lower case: a function that asks for `answer` must get it
        however the header was typed.
        """
        path = self.header.finder.record_path
        if path and any(self.read_as.get(name) == "prompt" for name in self._spellings):
            path = []  # The prompt is a column of the row itself.
        left = self._not_taken(self.row.values, self._taken, path)
        if not left:
            return {}
        try:
            others = {
                name: value if isinstance(value, str) else as_json(value)
                for name, value in left.items()
            }
        except UnicodeError:
            raise self.row.error(BROKEN_CHARACTER.format("a column")) from None
        return {name.lower(): value for name, value in others.items()} | others

    def _not_taken(
        self, values: dict[str, Any], taken: dict[str, list[str]], record_path: list[str]
    ) -> dict[str, Any]:
        """The values of which no part was taken, since the rest of such a value may leak a label.

        The object at `record_path` is treated like a row: its other keys are columns too.
        """
        left = {name: value for name, value in values.items() if name not in taken}
        for name, paths in taken.items() if record_path else ():
            is_open = fold_name(name) == record_path[0] and all(paths)
            if is_open and isinstance(inner := parse_json(values[name], self.row), dict):
                parts = [path.partition(".") for path in paths]
                keys = {
                    key: own
                    for key in inner
                    if (own := [below for first, _, below in parts if first == fold_name(key)])
                }
                if rest := self._not_taken(inner, keys, record_path[1:]):
                    known = {*map(fold_name, values)}
                    left[name] = rest
                    left |= {k: value for k, value in rest.items() if fold_name(k) not in known}
        return left

    def missing(self, *roles: str) -> list[str]:
        return [role for role in roles if self.name_of(role) is None]

    def missing_error(self, roles: Sequence[str], detail: str = "") -> UsageError:
        """An error that names the missing columns, and suggests a mapping."""
        names = self.header.finder.names
        absent = []
        for role in roles:
            if self.mapping.get(role):
                absent += [name for name in names[role] if self.lookup(name) is ABSENT]
            else:
                absent.append(role)
        # Earlier rows had their label, so the mapping is right.
        if self.row.number > 1 and {*roles} <= {"label", "winner"}:
            option = " For `labels`, the option unlabelled keeps it." if "label" in roles else ""
            remedy = f"If nobody labelled this row, remove it.{option}"
            return self.absence_error(absent, detail, remedy)
        used = filter(None, map(self.name_of, names.keys() - {"input", *roles}))
        used_columns = set(map(self._spellings.get, used))
        unused = {name: cell for name, cell in self.row.values.items() if name not in used_columns}
        remedy = f"Name your columns: {_suggested_mapping(roles, unused, self.mapping)}."
        if "prompt" in absent:
            remedy += ' If the rows have no prompt, use prompt = "".'
        if any(isinstance(cell, dict) for cell in unused.values()):
            remedy += " For a nested value, write COLUMN.KEY or COLUMN.0."
        error = self.absence_error(absent, detail, remedy + WHERE_TO_NAME_COLUMNS)
        unmapped = {*roles} - self.mapping.keys()
        lacks_texts = unmapped & {"steps", "response", "gold"} or {"chosen", "rejected"} <= unmapped
        return OtherKindError(str(error)) if lacks_texts else error

    def absence_error(self, columns: Sequence[str], detail: str, remedy: str) -> UsageError:
        *others, last = map(repr, columns)
        subject = f"columns {', '.join(others)} and {last} are" if others else f"column {last} is"
        return self.row.error(f"the {subject} missing{detail}. {self.listing()} {remedy}")

    def listing(self) -> str:
        return f"The row has: {self.header.listing() or 'no columns'}."


def _member(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return next((inner for at, inner in value.items() if fold_name(at) == key), ABSENT)
    if isinstance(value, list) and _INDEX.fullmatch(key) and -len(value) <= int(key) < len(value):
        return value[int(key)]
    return ABSENT


def as_list(value: Any, what: str, example: str, row: Row) -> list[Any]:
    """A list that is not empty. A table's cell holds it as JSON."""
    value = parse_json(value, row)
    if not isinstance(value, list) or not value:
        raise row.error(f"the {what} are empty or not a list. Write them as JSON: {example}.")
    return value


# Suggesting a mapping for a row that fits no layout. A wrong mapping can run and give wrong
# results, so a column is suggested only if no other could be meant.

# The words in a column's name that point to each role.
_KEYWORDS = {
    "prompt": "prompt question instruction input query problem conversation request task",
    "context": "context passage document article",
    "chosen": "chosen good better best preferred accepted positive pos winning winner",
    "rejected": "rejected reject bad worse worst dispreferred negative neg losing loser",
    "winner": "winner label vote preference preferred choice better verdict",
    "response": "response completion output reply solution generation answer",
    "label": "label verdict correct acceptable grade rating pass passed",
    "steps": "steps",
    "gold": "gold truth ground answer solution expected target reference final correct",
    "responses": "responses completions outputs solutions candidates",
}
_TEXT_ROLES = ("prompt", "context", "chosen", "rejected", "response")
# Words that a name may have beside its keywords.
_NEUTRAL_WORDS = {"the", "is", "human", "user", "text", "message", "messages", "overall"}
_RESPONSE_WORDS = {*_KEYWORDS["response"].split(), "story", "summary", "option", "candidate"}


def _suggested_mapping(roles: Sequence[str], row: Mapping[str, Any], mapping: ColumnMapping) -> str:
    """The whole mapping, with these roles filled in from the row's unused columns."""
    guesses = {role: _guess_column(role, row) for role in roles}
    alternative = ""
    if {"chosen", "rejected"} <= guesses.keys() and not (guesses["chosen"] and guesses["rejected"]):
        # Alone, a column such as "better" is as likely to hold a vote.
        guesses |= {"chosen": None, "rejected": None}
        alternative = ". For two responses and a vote, name a, b and winner instead"
    # Responses that are conversations may hold the prompt.
    if not guesses.get("prompt") and isinstance(row.get(str(guesses.get("chosen"))), list | dict):
        guesses.pop("prompt", None)
    entries = {**mapping, **{role: guess or "YOUR COLUMN" for role, guess in guesses.items()}}
    written = (f"{role} = {json.dumps(name, ensure_ascii=False)}" for role, name in entries.items())
    return printable(f"columns = {{{', '.join(written)}}}{alternative}", 1000)


def _guess_column(role: str, row: Mapping[str, Any]) -> str | list[str] | None:
    found = columns_like(role, row)
    if role == "prompt" and found:
        # None of the prompt may be left out.
        found = [*columns_like("context", row), *found]
        return found if len(found) > 1 else found[0]
    if role == "response":
        # Alone, "answer" is as often the gold answer.
        found = [name for name in found if _words(name) != ["answer"]]
    return found[0] if len(found) == 1 else None


def columns_like(role: str, row: Mapping[str, Any]) -> list[str]:
    """The columns whose names point to the role."""
    keywords = {*_KEYWORDS.get(role, "").split()}
    allowed = keywords | _NEUTRAL_WORDS
    if role == "response":
        allowed.add("model")
    elif role in ("chosen", "rejected", "winner"):
        allowed |= _RESPONSE_WORDS
    return [
        name
        for name, value in row.items()
        if (words := {*_words(name)}) & keywords and words <= allowed
        if role not in _TEXT_ROLES or isinstance(value, str | list | dict)
    ]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name[:100])]
