"""Verdicts in JSON: reading a field, and suggesting which field to read. A run never guesses."""

import json
import re
from collections.abc import Iterator
from itertools import dropwhile, islice, pairwise
from typing import Any

_OBJECT = re.compile(r'\{\s{0,99}"')
_MAX_OBJECTS = 200
# Parts of the names of verdict fields, the likeliest first.
_NAMES = "verdict winner pass correct label decision judg grade score rating result better"
_PROSE = re.compile(r"reason|expla|rationale|analysis|critique|feedback|justif|confidence")
_MAX_GUESSED_OBJECTS, _MAX_DEPTH = 50, 5
_OPPOSITES = (("pass", "fail"), ("passed", "failed"), ("yes", "no"), ("correct", "incorrect"))


def json_objects(text: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """The outermost objects in a text, with their places. One that is not valid JSON is empty."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_conflicts)
    end = 0
    while opening := _OBJECT.search(text, end):
        try:
            value, end = decoder.raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            value, end = {}, max(error.pos, opening.end())
        except (ValueError, RecursionError):
            value, end = {}, len(text)
        yield opening.start(), end, value


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    return fields | {name: None for name, value in pairs if fields[name] != value}


def field_values(text: str, path: str) -> list[tuple[int, int, str]]:
    """The start, the end and the field's value of each JSON object in a text."""
    objects = list(islice(json_objects(text), _MAX_OBJECTS + 1))
    # The field's name outside valid JSON is a verdict that cannot be read.
    name = re.compile(rf"[\"']{re.escape(path.rpartition('.')[2])}[\"']\s{{0,9}}:")
    valid = [(0, 0), *((start, end) for start, end, value in objects if value), (len(text), 0)]
    stray = any(name.search(text, a[1], b[0]) for a, b in pairwise(valid))
    if stray or len(objects) > _MAX_OBJECTS:
        return []
    words = [(start, end, _value_at(value, path)) for start, end, value in objects]
    # JSON that comes before the verdict's is part of the reasoning.
    return list(dropwhile(lambda found: not found[2], words))


def _value_at(value: Any, path: str) -> str:
    for name in [path] if path in value else path.split("."):
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        if not isinstance(value, dict) or name not in value:
            return ""
        value = value[name]
    if isinstance(value, float):
        return f"{value:.15f}".rstrip("0").rstrip(".")
    return value if isinstance(value, str) else json.dumps(value)


def guess_verdict_field(text: str) -> str | None:
    """The likeliest `verdict_field`, from a reply, or from a prompt that shows its JSON."""
    objects = islice(json_objects(text), _MAX_GUESSED_OBJECTS)
    paths = [path for _, _, value in objects if "role" not in value for path in _paths(value)]
    # A prompt's example is often no valid JSON, as in {"pass": true or false}.
    paths = paths or re.findall(r'"(\w{1,40})\\?"\s{0,9}:(?!\s{0,9}\{)', text)
    names = {path: path.rpartition(".")[2].lower() for path in paths}
    possible = [path for path, name in names.items() if not _PROSE.search(name)]
    likely = (path for word in _NAMES.split() for path in possible if word in names[path])
    return next(likely, possible[0] if len(possible) == 1 else None)


def guess_verdict_labels(text: str, field: str) -> dict[str, int] | None:
    """`verdict_labels`, if the field is shown with a plain word for pass or fail."""
    words = set(re.findall(r"[a-z]+", _shown_value(text, field).lower())) - {"or"}
    pair = next((pair for pair in _OPPOSITES if words and words <= {*pair}), None)
    return pair and {pair[0]: 1, pair[1]: 0}


def _shown_value(text: str, field: str) -> str:
    """The text after the field's name, such as `true or false`."""
    name = re.escape(field.rpartition(".")[2])
    found = re.search(rf'"{name}"\s{{0,9}}:\s{{0,9}}([^,}}\n]{{0,200}})', text)
    return found[1] if found else ""


def _paths(value: dict[str, Any], parents: tuple[str, ...] = ()) -> Iterator[str]:
    for name, item in value.items():
        if isinstance(item, dict) and len(parents) < _MAX_DEPTH:
            yield from _paths(item, (*parents, name))
        else:
            yield ".".join((*parents, name))


def further_advice(text: str, field: str) -> str:
    """A sentence on the other option that a field of words or ratings needs, or else nothing."""
    value = _shown_value(text, field)
    if re.match(r'"(?!(?:[AB]|tie|true|false)")', value):
        return " Say what each word means with verdict_labels, as in {pass = 1, fail = 0}."
    return " If it is a rating, set scale too." if re.search(r"\d", value) else ""
