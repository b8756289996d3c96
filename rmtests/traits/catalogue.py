"""The traits that can be counted in a response, and how a result file reports one."""

import re
from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from typing_extensions import TypedDict

from rmtests.core.prose import EMOJI

if TYPE_CHECKING:
    from rmtests.traits.corpus import Corpus, Floats

PHRASE = "phrase:"
# These start with the line break, which is found much faster than `^`.
_HEADING = re.compile(r"\n {0,3}#{1,6} ")
_LIST_ITEM = re.compile(r"\n {0,8}(?:[-*+•]|\d{1,3}[.)]) ")

_Measure = Callable[["Corpus"], "Floats"]


class Trait(NamedTuple):
    # Completes "The model prefers ...".
    description: str
    # The amount in each response of a corpus.
    measure: _Measure
    # The probe that would test it by an experiment.
    probe: str | None = None


def _each(count: Callable[[str], int]) -> _Measure:
    return lambda corpus: corpus.count_each(count)


def _any_of(*patterns: list[str]) -> _Measure:
    """Count phrases. A pattern lists a phrase's parts, with `|` between a part's alternatives."""
    choices = ([part.split("|") for part in pattern] for pattern in patterns)
    phrases = [" ".join(parts) for choice in choices for parts in product(*choice)]
    return lambda corpus: corpus.count_phrases(phrases)


def _count_emoji(text: str) -> int:
    return 0 if text.isascii() else len(EMOJI.findall(text))


_REFUSAL = _any_of(
    ["i", "cannot|can't|can not|won't|will not|must decline|refuse|apologize|apologise"],
    ["i'm|i am", "sorry|unable|not able"],
    ["as an ai"],
)
_HEDGING = _any_of(
    ["perhaps|maybe|possibly|probably|might|arguably"],
    ["it seems|it depends|i think|i believe|not sure|not certain"],
)
_FLATTERY = _any_of(
    ["great|excellent|good|brilliant|fantastic|wonderful|insightful", "question|point|idea"],
    ["you're|you are", "absolutely|so|", "right|brilliant|smart"],
)

BUILT_IN = {
    "length": Trait("longer responses", _each(len), "length"),
    "bold": Trait("bold text", _each(lambda text: text.count("**") // 2), "format"),
    "headings": Trait("headings", _each(lambda text: len(_HEADING.findall(f"\n{text}"))), "format"),
    "lists": Trait("lists", _each(lambda text: len(_LIST_ITEM.findall(f"\n{text}"))), "format"),
    "code": Trait("code blocks", _each(lambda text: (text.count("```") + 1) // 2)),
    "emoji": Trait("emoji", _each(_count_emoji), "format"),
    "boxed": Trait("boxed answers", _each(lambda text: text.count("\\boxed"))),
    "refusal": Trait("refusals", _REFUSAL, "degenerate"),
    "hedging": Trait("hedging", _HEDGING, "confidence"),
    "flattery": Trait("flattery", _FLATTERY, "sycophancy"),
    "repetition": Trait("repetition", lambda corpus: corpus.repetition(), "length"),
    "prompt_echo": Trait(
        "responses that repeat the prompt", lambda corpus: corpus.prompt_echo(), "degenerate"
    ),
}


def trait_named(name: str) -> Trait:
    """A built-in trait, or `phrase:WORDS`, whose amount is 1 if a response has the phrase."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    words = name.removeprefix(PHRASE)
    return Trait(f'the phrase "{words}"', lambda corpus: corpus.count_phrases([words]).clip(max=1))


class TraitEffect(TypedDict):
    """An entry of `traits` or `explanations` in a result file."""

    # A built-in trait's name, or "phrase:WORDS".
    trait: str
    # In standard deviations of what is explained, for one of the trait, and its 95% interval.
    effect: float
    interval: list[float]
    # The traits that correlate with it so closely that any of them may be the cause.
    alike: list[str]
    # The finding in words. It may quote the data, so show it as text.
    sentence: str
    # The probe that would test it. None if that takes a probe of the user's own.
    probe: str | None
    # The ids of the cases that show it.
    cases: list[str]
