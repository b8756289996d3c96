"""Digests of content, escaping of untrusted text, and phrases for messages."""

import difflib
import hashlib
import json
import re
from collections.abc import Iterable, Sequence

from rmtests.core.secrets import hide_known_secrets

# Control characters, line separators, bidirectional overrides and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_MAX_CHOICES = 30
_canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str).encode


def digest(*parts: object) -> str:
    """A fingerprint of JSON-like values that is the same on every machine and in every release."""
    return hashlib.sha256(_canonical_json(parts).encode()).hexdigest()[:32]


def printable(text: str, limit: int | None = None) -> str:
    """The text on one line, with control characters spelled out, cut to `limit` characters."""
    text = hide_known_secrets(text)  # Before the cut, which could leave a part of a secret.
    if limit is not None and len(text) > limit:
        text = text[: limit - 1] + "…"
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line) for line in text.split("\n"))


def shorten(text: str, limit: int) -> str:
    """The text without its middle, where that makes a text of over `limit` characters shorter."""
    return text if len(text) <= limit + 5 else f"{text[: limit // 2]} … {text[-limit // 2 :]}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the right ones."""
    names = list(known)
    if close := difflib.get_close_matches(name[:200], names, n=1, cutoff=0.7):
        return f"Did you mean {close[0]!r}?"
    more = ", …" if len(names) > _MAX_CHOICES else ""
    return f"Choose from: {', '.join(names[:_MAX_CHOICES])}{more}."


def listed(names: Sequence[str], limit: int) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def common_suffix_length(first: Sequence[object], second: Sequence[object]) -> int:
    return common_prefix_length(first[::-1], second[::-1])
