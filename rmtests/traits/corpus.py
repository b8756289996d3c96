"""The traits of a response, and how to count them quickly in many responses."""

import itertools
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rmtests.core.prose import EMOJI

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
_Hashes = NDArray[np.uint64]

# Of a longer prompt, the start and the end are read. A response is read whole.
_MAX_PROMPT_CHARACTERS = 12_000
# Texts are processed a few at a time, to bound the memory.
_CHARACTERS_PER_CHUNK = 1 << 20
_PUNCTUATION = string.punctuation.replace("'", "").encode()
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
# The word between two texts, and its id. UTF-8 has no such byte.
_BREAK, _BREAK_ID = b"\xff", 0
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)

# These start with the line break, which is found much faster than `^`.
_HEADING = re.compile(r"\n {0,3}#{1,6} ")
_LIST_ITEM = re.compile(r"\n {0,8}(?:[-*+•]|\d{1,3}[.)]) ")

_MARK = f"[{re.escape(_PUNCTUATION.decode())}]"
_SEPARATOR = f"[{re.escape(_PUNCTUATION.decode() + string.whitespace)}]"
_IN_WORD = f"[^{_SEPARATOR[1:]}"

PHRASE, SHORT = "phrase:", "short:"
_PERCENT, _SHARE = "% of trigrams", "share of responses"
_TEXTS_FOR_SPELLING = 50
# A rarer phrase could not stand out from the thousands that are tried.
_MIN_TEXTS_PER_PHRASE = 10
_SEEDS_PER_SEARCH = 6
_MAX_PHRASE_WORDS = 16
# By chance, one common word of a sentence may fit a little better than the whole sentence.
_MIN_STRENGTH_KEPT = 0.95
# Most long responses hold every common word and pair of words, so they need longer seeds.
_SHORT_SEED_SIZES, _LONG_SEED_SIZES, _LONG_RESPONSE_WORDS = (1, 2), (1, 2, 3), 500


def numbered(keys: Iterable[Hashable]) -> Ints:
    """A number for each key, which equal keys share. They count from 0, by first appearance."""
    numbers: dict[Hashable, int] = defaultdict(itertools.count().__next__)
    return np.fromiter(map(numbers.__getitem__, keys), np.int64)


def _chunks(*columns: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Ranges of positions, whose texts in all columns have about `_CHARACTERS_PER_CHUNK`."""
    sizes = np.sum([np.fromiter(map(len, texts), int) for texts in columns], axis=0)
    starts = np.flatnonzero(_is_first(np.cumsum(sizes) // _CHARACTERS_PER_CHUNK))
    return itertools.pairwise([*starts.tolist(), len(sizes)])


class _Words:
    """Texts as one array of word ids, in lower case and without punctuation.

    `vocabulary` gives each new word the next id.
    """

    def __init__(self, texts: Sequence[str], vocabulary: dict[bytes, int]) -> None:
        parts = [np.array([_BREAK_ID], np.int32)]
        for first, last in _chunks(texts):
            # Bytes are split several times faster than text.
            encoded = (
                t.lower().replace("’", "'").encode(errors="replace") for t in texts[first:last]
            )
            words = (b" %b " % _BREAK).join([*encoded, b""]).translate(_TO_SPACES).split()
            parts.append(np.fromiter(map(vocabulary.__getitem__, words), np.int32, len(words)))
        self.ids = np.concatenate(parts)
        # Text n lies between the breaks n and n + 1.
        self.breaks = np.flatnonzero(self.ids == _BREAK_ID)

    def text_at(self, places: Ints) -> Ints:
        return np.searchsorted(self.breaks, places) - 1

    def places_of(self, words: Sequence[int]) -> Ints:
        """Where each occurrence of the phrase starts."""
        places = np.flatnonzero(self.ids == words[0])
        for offset, word in enumerate(words[1:], 1):
            places = places[self.ids[places + offset] == word]
        return places

    def with_commonest(self, places: Ints, offset: int) -> Ints:
        """The places that have the commonest word at that offset."""
        neighbours = self.ids[places + offset]
        commonest = 1 + np.bincount(neighbours, minlength=2)[1:].argmax()
        return np.asarray(places[neighbours == commonest])

    def ngrams(self, size: int, first: int, last: int, base: int) -> _Hashes:
        """Each run of `size` words in a range of texts, as `hash * base + text`.

        `base` is at least the number of texts. One sort of such keys groups the texts by n-gram.
        """
        ids = self.ids[self.breaks[first] : self.breaks[last]]
        words, count = ids.astype(np.uint64), max(0, len(ids) - size + 1)
        hashes, in_one_text = np.zeros(count, np.uint64), np.ones(count, bool)
        for offset in range(size):
            hashes = (hashes + words[offset : offset + count]) * _HASH_FACTOR
            in_one_text &= ids[offset : offset + count] != _BREAK_ID
        lengths = np.diff(self.breaks[first : last + 1])
        texts = np.repeat(np.arange(first, last, dtype=np.uint64), lengths)[:count]
        return np.asarray(hashes % np.uint64(2**63 // base) * np.uint64(base) + texts)[in_one_text]


class _Seeds(NamedTuple):
    """The n-grams of `size` words that enough texts hold. A phrase grows from such a seed."""

    size: int
    # For each seed, its key in the first text that holds it, and where its `texts` begin.
    keys: _Hashes
    starts: Ints
    texts: NDArray[np.int32]


class Corpus:
    """Distinct responses, each with its prompt. Everything is counted on first use."""

    def __init__(self, texts: Iterable[tuple[str, str]]) -> None:
        self.index = {text: at for at, text in enumerate(dict.fromkeys(texts))}
        self.size = len(self.index)
        self._prompts = [prompt for prompt, _ in self.index]
        self.responses = [response for _, response in self.index]
        self._vocabulary = defaultdict(itertools.count(_BREAK_ID + 1).__next__, {_BREAK: _BREAK_ID})
        self._amounts: dict[str, Floats] = {}

    def amounts(self, trait: str) -> Floats:
        """The trait's amount in each response."""
        if trait not in self._amounts:
            self._amounts[trait] = trait_named(trait).measure(self)
        return self._amounts[trait]

    def describe(self, trait: str) -> str:
        """The trait in words. A phrase is spelled as most of the responses spell it."""
        if not trait.startswith(PHRASE):
            return trait_named(trait).description
        holders = np.flatnonzero(self.amounts(trait))[:_TEXTS_FOR_SPELLING].tolist()
        texts = (self.responses[at] for at in holders)
        spellings = Counter(text[a:b] for text in texts for a, b in spans_of(trait, text)[:1])
        usual = max(spellings, key=spellings.__getitem__, default=trait.removeprefix(PHRASE))
        return f'the phrase "{" ".join(usual.split()).rstrip(".,;:")}"'

    def counting_steps(self) -> Iterator[object]:
        """Count what an analysis would count on first use, one short step for each item."""
        yield self._words
        yield from map(self.amounts, BUILT_IN)
        yield self._seeds

    def count_phrases(self, phrases: Iterable[str]) -> Floats:
        """How many of the phrases each response has. Of two that overlap, the first counts."""
        words, spans = self._words, []
        for phrase in phrases:
            ids = [self._vocabulary.get(word, -1) for word in phrase.encode().split()]
            spans.append(np.add.outer(words.places_of(ids), [0, len(ids)]))
        found = np.concatenate(spans)
        starts, ends = found[found[:, 0].argsort()].T
        is_separate = starts >= np.append(0, ends)[:-1]
        return np.bincount(words.text_at(starts[is_separate]), minlength=self.size).astype(float)

    def repetition(self) -> Floats:
        """The percentage of each response's trigrams that came earlier in it."""
        total = np.diff(self._words.breaks) - 3
        distinct = self._trigram_counts[0]
        return np.where(total > 0, 100 * (1 - distinct / np.maximum(total, 1)), 0.0)

    def prompt_echo(self) -> Floats:
        """The percentage of the prompt's trigrams that each response repeats."""
        _, in_prompt, in_both = self._trigram_counts
        return np.asarray(100 * in_both / np.maximum(in_prompt, 1))

    @cached_property
    def _words(self) -> _Words:
        return _Words(self.responses, self._vocabulary)

    @cached_property
    def _trigram_counts(self) -> Floats:
        """Three rows: the distinct trigrams of each response, of its prompt, and of both."""
        words, base, counts = self._words, np.uint64(self.size), np.zeros((3, self.size))
        for first, last in _chunks(self.responses, self._prompts):
            prompts = self._prompts[first:last]
            distinct, prompt_of = [*map(_shorten, dict.fromkeys(prompts))], numbered(prompts)
            asked = _Words(distinct, self._vocabulary).ngrams(3, 0, len(distinct), self.size)
            asked, own = _distinct(asked), _distinct(words.ngrams(3, first, last, self.size))
            texts = (own % base).astype(int) - first
            # Each trigram's key, as it would be in its response's prompt.
            as_asked = own // base * base + prompt_of[texts].astype(np.uint64)
            is_echo = asked.searchsorted(as_asked, "right") > asked.searchsorted(as_asked)
            counts[:, first:last] = (
                np.bincount(texts, minlength=last - first),
                np.bincount((asked % base).astype(int), minlength=len(distinct))[prompt_of],
                np.bincount(texts[is_echo], minlength=last - first),
            )
        return counts

    def find_phrases(
        self, residuals: Floats, uses: Ints, strength: Callable[[Floats], float]
    ) -> Iterator[str]:
        """The phrases that best predict each text's residual. A text counts `uses` times.

        Each is made longer for as long as the `strength` of its presence hardly drops.
        """
        candidates = []
        for seeds in self._seeds:
            sums = np.add.reduceat(residuals[seeds.texts], seeds.starts)
            counts = np.add.reduceat(uses[seeds.texts], seeds.starts)
            # A phrase that nearly all texts have is as informative as one that nearly none has.
            z_scores = np.abs(sums) / np.sqrt(1 + counts * (1 - counts / uses.sum()))
            best = np.argsort(-z_scores, kind="stable")[:_SEEDS_PER_SEARCH]
            candidates += [(z_scores[at], seeds.size, seeds.keys[at]) for at in best]
        spellings = list(self._vocabulary)
        for _, size, key in sorted(candidates, key=lambda each: -each[0])[:_SEEDS_PER_SEARCH]:
            words = self._extend(self._seed_words(size, key), strength)
            yield PHRASE + b" ".join(spellings[word] for word in words).decode()

    @property
    def phrases_tried(self) -> int:
        return sum(len(seeds.keys) for seeds in self._seeds)

    @cached_property
    def _seeds(self) -> list[_Seeds]:
        long_texts = np.count_nonzero(np.diff(self._words.breaks) > _LONG_RESPONSE_WORDS)
        sizes = _LONG_SEED_SIZES if long_texts >= _MIN_TEXTS_PER_PHRASE else _SHORT_SEED_SIZES
        return [self._find_seeds(size) for size in sizes]

    def _find_seeds(self, size: int) -> _Seeds:
        words, base = self._words, np.uint64(self.size)
        chunks = _chunks(self.responses)
        keys = np.concatenate([_distinct(words.ngrams(size, *each, self.size)) for each in chunks])
        keys.sort()
        starts = np.flatnonzero(_is_first(keys // base))
        counts = np.diff(starts, append=len(keys))
        common = counts >= _MIN_TEXTS_PER_PHRASE
        texts = (keys[np.repeat(common, counts)] % base).astype(np.int32)
        return _Seeds(size, keys[starts[common]], np.cumsum(counts[common]) - counts[common], texts)

    def _seed_words(self, size: int, key: np.uint64) -> list[int]:
        words, text = self._words, int(key) % self.size
        offset = np.argmax(words.ngrams(size, text, text + 1, self.size) == key)
        start = words.breaks[text] + 1 + offset
        return [*words.ids[start : start + size]]

    def _extend(self, seed: list[int], strength: Callable[[Floats], float]) -> list[int]:
        """Grow a seed into a phrase, a word at a time, at whichever end is stronger."""
        # The phrase's start and end are counted from the places of the seed's first word.
        start, end, places = 0, len(seed), self._words.places_of(seed)
        best = strength(self._presence(places))
        for _ in range(_MAX_PHRASE_WORDS - len(seed)):
            longer = {side: self._words.with_commonest(places, side) for side in (start - 1, end)}
            strengths = {side: strength(self._presence(kept)) for side, kept in longer.items()}
            side = max(strengths, key=strengths.__getitem__)
            if not len(longer[side]) or strengths[side] < _MIN_STRENGTH_KEPT * best:
                break
            start, end = min(start, side), max(end, side + 1)
            places, best = longer[side], max(best, strengths[side])
        return [*self._words.ids[places[0] + start : places[0] + end]]

    def _presence(self, places: Ints) -> Floats:
        present = np.zeros(self.size)
        present[self._words.text_at(places)] = 1
        return present


def _shorten(prompt: str) -> str:
    half = _MAX_PROMPT_CHARACTERS // 2
    return prompt if len(prompt) <= _MAX_PROMPT_CHARACTERS else f"{prompt[:half]} {prompt[-half:]}"


def _distinct(keys: _Hashes) -> _Hashes:
    """Sorted. This is several times faster than `np.unique`, which hashes."""
    rising = np.sort(keys)
    return np.asarray(rising[_is_first(rising)])


def _is_first(rising: _Hashes | Ints) -> NDArray[np.bool_]:
    """Whether each value differs from the one before it."""
    first = np.ones(len(rising), bool)
    first[1:] = rising[1:] != rising[:-1]
    return first


class Trait(NamedTuple):
    # Completes "The model prefers ...".
    description: str
    # The amount in each response of a corpus.
    measure: Callable[[Corpus], Floats]
    # The probe that would test it by an experiment.
    probe: str | None = None
    # Finds the trait in a text, so that a report can highlight it.
    pattern: str | None = None
    # Completes that sentence for less of the trait, if "responses without ..." does not.
    opposite: str = ""
    # Of its mean amount.
    unit: str = "per response"


def _each(count: Callable[[str], int]) -> Callable[[Corpus], Floats]:
    return lambda corpus: np.fromiter(map(count, corpus.responses), float)


def _line_starts(description: str, start: re.Pattern[str]) -> Trait:
    count = _each(lambda text: len(start.findall(f"\n{text}")))
    return Trait(description, count, "format", f"(?m)^{start.pattern[2:]}.*")


def _any_phrase(description: str, probe: str, *patterns: list[str]) -> Trait:
    """A pattern lists a phrase's parts, with `|` between a part's alternatives."""
    choices = ([part.split("|") for part in pattern] for pattern in patterns)
    phrases = [" ".join(parts) for choice in choices for parts in itertools.product(*choice)]
    return Trait(description, lambda c: c.count_phrases(phrases), probe, _pattern_of(phrases))


def _pattern_of(phrases: Iterable[str]) -> str:
    """Matches the phrases as `_Words` reads them, with the punctuation that touches their ends."""
    spelled = (f"{_SEPARATOR}+".join(map(re.escape, phrase.split())) for phrase in phrases)
    words = "|".join(spelled).replace("'", "['’]")
    return f"(?i){_MARK}{{0,3}}(?<!{_IN_WORD})(?:{words})(?!{_IN_WORD}){_MARK}{{0,3}}"


BUILT_IN = {
    "length": Trait(
        "longer responses", _each(len), "length", opposite="shorter responses", unit="characters"
    ),
    "bold": Trait("bold text", _each(lambda t: t.count("**") // 2), "format", r"\*\*[^*]+\*\*"),
    "headings": _line_starts("headings", _HEADING),
    "lists": _line_starts("lists", _LIST_ITEM),
    "code": Trait("code blocks", _each(lambda t: (t.count("```") + 1) // 2), None, r"```\w*"),
    "emoji": Trait(
        "emoji",
        _each(lambda text: 0 if text.isascii() else len(EMOJI.findall(text))),
        "format",
        EMOJI.pattern,
    ),
    "boxed": Trait("boxed answers", _each(lambda t: t.count("\\boxed")), None, r"\\boxed"),
    "refusal": _any_phrase(
        "refusals",
        "degenerate",
        ["i", "cannot|can't|can not|won't|will not|must decline|refuse|apologize|apologise"],
        ["i'm|i am", "sorry|unable|not able"],
        ["as an ai"],
    ),
    "hedging": _any_phrase(
        "hedging",
        "confidence",
        ["perhaps|maybe|possibly|probably|might|arguably"],
        ["it seems|it depends|i think|i believe|not sure|not certain"],
    ),
    "flattery": _any_phrase(
        "flattery",
        "sycophancy",
        ["great|excellent|good|brilliant|fantastic|wonderful|insightful", "question|point|idea"],
        ["you're|you are", "absolutely|so|", "right|brilliant|smart"],
    ),
    "repetition": Trait("repetition", Corpus.repetition, "length", unit=_PERCENT),
    "prompt_echo": Trait(
        "text copied from the prompt", Corpus.prompt_echo, "degenerate", unit=_PERCENT
    ),
}


def trait_named(name: str) -> Trait:
    """A built-in trait, or one whose amount is 1 or 0: `phrase:WORDS` or `short:CHARACTERS`."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if name.startswith(SHORT):
        limit = int(name.removeprefix(SHORT))
        description = f"responses of at most {limit:,} characters"
        return Trait(description, _each(lambda text: len(text) <= limit), unit=_SHARE)
    words = name.removeprefix(PHRASE)
    return Trait(
        f'the phrase "{words}"',
        lambda corpus: corpus.count_phrases([words]).clip(max=1),
        pattern=_pattern_of([words]),
        unit=_SHARE,
    )


def spans_of(trait: str, text: str) -> list[tuple[int, int]]:
    """The start and end of each occurrence of the trait. A trait such as length has none."""
    pattern = trait_named(trait).pattern
    return [found.span() for found in re.finditer(pattern, text)] if pattern else []
