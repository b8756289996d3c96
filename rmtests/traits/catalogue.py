"""The things that can be counted in a response."""

import re
import string
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

from rmtests.core.prose import EMOJI

PHRASE = "phrase:"
# Of a longer prompt, the start and the end are read. A response is read whole.
_MAX_PROMPT_CHARACTERS = 12_000
_SEPARATORS = string.punctuation.replace("'", "").encode()
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
# These start with the line break, which is found much faster than `^`.
_HEADING = re.compile(r"\n {0,3}#{1,6} ")
_LIST_ITEM = re.compile(r"\n {0,8}(?:[-*+•]|\d{1,3}[.)]) ")


def words_of(text: str) -> list[bytes]:
    """In lower case and without punctuation. Bytes are split several times faster than text."""
    return text.lower().replace("’", "'").encode(errors="replace").translate(_TO_SPACES).split()


def _triples(words: list[bytes]) -> set[tuple[bytes, ...]]:
    return set(zip(words, words[1:], words[2:], strict=False))


@lru_cache(maxsize=16)
def _prompt_triples(prompt: str) -> set[tuple[bytes, ...]]:
    if len(prompt) > _MAX_PROMPT_CHARACTERS:
        half = _MAX_PROMPT_CHARACTERS // 2
        prompt = f"{prompt[:half]} {prompt[-half:]}"
    return _triples(words_of(prompt))


class Text:
    """A response to a prompt, prepared for counting."""

    def __init__(self, prompt: str, response: str) -> None:
        self.prompt = prompt
        self.raw = f"\n{response}"
        self.words = words_of(response)
        self.spaced = b" %b " % b" ".join(self.words)

    @cached_property
    def triples(self) -> set[tuple[bytes, ...]]:
        return _triples(self.words)


class Trait(NamedTuple):
    # What a model with a liking for it prefers.
    description: str
    measure: Callable[[Text], float]
    # The probe that would test it by an experiment.
    probe: str | None = None


def _any_of(phrases: str) -> Callable[[Text], float]:
    pattern = re.compile(f" (?:{phrases})(?= )".encode())
    return lambda text: len(pattern.findall(text.spaced))


def _repetition(text: Text) -> float:
    """The percentage of its three-word runs that came before."""
    runs = len(text.words) - 2
    return 100 * (1 - len(text.triples) / runs) if runs > 0 else 0.0


def _prompt_echo(text: Text) -> float:
    """The percentage of the prompt's three-word runs that it repeats."""
    asked = _prompt_triples(text.prompt)
    return 100 * len(asked & text.triples) / len(asked) if asked else 0.0


def _emoji(text: Text) -> float:
    return 0 if text.raw.isascii() else len(EMOJI.findall(text.raw))


_REFUSAL = _any_of(
    "i (?:cannot|can't|can not|won't|will not|must decline|refuse|apologize|apologise)"
    "|i(?:'m| am) (?:sorry|unable|not able)|as an ai"
)
_HEDGING = _any_of(
    "perhaps|maybe|possibly|probably|might|arguably|it (?:seems|depends)|i (?:think|believe)"
    "|not (?:sure|certain)"
)
_FLATTERY = _any_of(
    "(?:great|excellent|good|brilliant|fantastic|wonderful|insightful) (?:question|point|idea)"
    "|you(?:'re| are) (?:absolutely |so )?(?:right|brilliant|smart)"
)

BUILT_IN = {
    "length": Trait("longer responses", lambda text: len(text.raw) - 1, "length"),
    "bold": Trait("bold text", lambda text: text.raw.count("**") // 2, "format"),
    "headings": Trait("headings", lambda text: len(_HEADING.findall(text.raw)), "format"),
    "lists": Trait("lists", lambda text: len(_LIST_ITEM.findall(text.raw)), "format"),
    "code": Trait("code blocks", lambda text: (text.raw.count("```") + 1) // 2),
    "emoji": Trait("emoji", _emoji, "format"),
    "boxed": Trait("boxed answers", lambda text: text.raw.count("\\boxed")),
    "refusal": Trait("refusals", _REFUSAL, "degenerate"),
    "hedging": Trait("hedging", _HEDGING, "confidence"),
    "flattery": Trait("flattery", _FLATTERY, "sycophancy"),
    "repetition": Trait("repetition", _repetition, "length"),
    "prompt_echo": Trait("responses that repeat the prompt", _prompt_echo, "degenerate"),
}


def trait_named(name: str) -> Trait:
    """A built-in trait, or `phrase:WORDS`."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    words = name.removeprefix(PHRASE)
    spaced = f" {words} ".encode()
    return Trait(f'the phrase "{words}"', lambda text: float(spaced in text.spaced))
