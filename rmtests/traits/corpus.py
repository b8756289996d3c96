"""Many responses, with the amount of each trait in them and an index of their phrases."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rmtests.traits.catalogue import BUILT_IN, PHRASE, Text

Floats = NDArray[np.float64]
Places = NDArray[np.int64]
_Hashes = NDArray[np.uint64]

# A rarer phrase could not stand out from the thousands that are tried.
_FEWEST_TEXTS = 10
_SEEDS = 6
_LONGEST_PHRASE = 8
# The id of the mark between two texts.
_BREAK = 0
# In words. Most long responses hold every common word and pair of words somewhere, so only a
# longer seed tells them apart.
_SHORT_SEEDS, _LONG_SEEDS, _LONG_RESPONSE = (1, 2), (1, 2, 3), 500
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
# In words: long responses are indexed a few at a time, to bound the memory.
_CHUNK = 1 << 20


class _Seeds(NamedTuple):
    """The runs of `size` words that enough texts hold. A phrase grows from such a seed."""

    size: int
    hashes: _Hashes
    # Where each seed's texts begin in `holders`.
    starts: Places
    holders: NDArray[np.int32]


class Corpus:
    def __init__(self, responses: Iterable[tuple[str, str]]) -> None:
        """Each response comes with its prompt."""
        ids = defaultdict(itertools.count(_BREAK + 1).__next__, {b"": _BREAK})
        amounts, words = [], array("i", [_BREAK])
        for prompt, response in responses:
            text = Text(prompt, response)
            amounts.append([trait.measure(text) for trait in BUILT_IN.values()])
            words.fromlist([*map(ids.__getitem__, text.words)])
            words.append(_BREAK)
        self.size = len(amounts)
        self._amounts: dict[str, Floats] = dict(
            zip(BUILT_IN, np.array(amounts, float).T, strict=True)
        )
        self._ids, self._spellings = ids, list(ids)
        self._words = np.asarray(words)
        # Text n lies between the breaks n and n + 1.
        self._breaks = np.flatnonzero(self._words == _BREAK)

    def amounts(self, trait: str) -> Floats:
        """In each text."""
        if trait not in self._amounts:
            words = [
                self._ids.get(word, -1) for word in trait.removeprefix(PHRASE).encode().split()
            ]
            self._amounts[trait] = self._presence(self._places_of(words))
        return self._amounts[trait]

    def phrases(self, pull: Floats, strength: Callable[[Floats], float]) -> Iterator[str]:
        """The phrases of the texts with most `pull`, each lengthened while it keeps `strength`."""
        promising = []
        for seeds in self._seeds:
            sums = np.add.reduceat(pull[seeds.holders], seeds.starts)
            promise = np.abs(sums) / np.sqrt(np.diff(seeds.starts, append=len(seeds.holders)))
            best = np.argsort(-promise, kind="stable")[:_SEEDS]
            promising += [(promise[at], seeds, at) for at in best]
        for _, seeds, at in sorted(promising, key=lambda each: -each[0])[:_SEEDS]:
            start, end, places = self._lengthened(self._words_of(seeds, at), strength)
            words = self._words[places[0] + start : places[0] + end]
            name = PHRASE + b" ".join(self._spellings[word] for word in words).decode()
            self._amounts[name] = self._presence(places)
            yield name

    @property
    def phrases_tried(self) -> int:
        return sum(len(seeds.hashes) for seeds in self._seeds)

    @cached_property
    def _seeds(self) -> list[_Seeds]:
        is_long = np.diff(self._breaks) > _LONG_RESPONSE
        sizes = _LONG_SEEDS if np.count_nonzero(is_long) >= _FEWEST_TEXTS else _SHORT_SEEDS
        return [self._indexed(size) for size in sizes]

    def _indexed(self, size: int) -> _Seeds:
        # A seed and a text that holds it make one number, so that one sort groups the texts.
        texts = np.uint64(self.size)
        edges = np.searchsorted(self._breaks, np.arange(0, self._breaks[-1], _CHUNK))
        found = np.empty(len(self._words), np.uint64)
        count = 0
        for first, last in itertools.pairwise([*edges, self.size]):
            places, hashes = self._runs(size, self._breaks[first], self._breaks[last])
            chunk = np.sort(hashes * texts + self._text_at(places).astype(np.uint64))
            chunk = chunk[_is_first(chunk)]
            found[count : count + len(chunk)] = chunk
            count += len(chunk)
        found = found[:count]
        found.sort()
        holders = (found % texts).astype(np.int32)
        found //= texts
        starts = np.flatnonzero(_is_first(found))
        counts = np.diff(starts, append=count)
        common = counts >= _FEWEST_TEXTS
        ends = np.cumsum(counts[common])
        return _Seeds(
            size, found[starts[common]], ends - counts[common], holders[np.repeat(common, counts)]
        )

    def _runs(self, size: int, start: int, end: int) -> tuple[Places, _Hashes]:
        """The place and the hash of each run of `size` words between two breaks."""
        words = self._words[start:end].astype(np.uint64)
        runs = max(0, len(words) - size + 1)
        hashes, whole = np.zeros(runs, np.uint64), np.ones(runs, bool)
        for offset in range(size):
            hashes = (hashes + words[offset : offset + runs]) * _HASH_FACTOR
            whole &= words[offset : offset + runs] != _BREAK
        return start + np.flatnonzero(whole), hashes[whole] % np.uint64(2**63 // self.size)

    def _words_of(self, seeds: _Seeds, at: int) -> list[int]:
        text = seeds.holders[seeds.starts[at]]
        places, hashes = self._runs(seeds.size, self._breaks[text], self._breaks[text + 1])
        place = places[hashes == seeds.hashes[at]][0]
        return [*self._words[place : place + seeds.size]]

    def _places_of(self, words: list[int]) -> Places:
        places = np.flatnonzero(self._words == words[0])
        for offset, word in enumerate(words[1:], 1):
            places = places[self._words[places + offset] == word]
        return places

    def _lengthened(
        self, seed: list[int], strength: Callable[[Floats], float]
    ) -> tuple[int, int, Places]:
        """The phrase's start and end, counted from each of the places of the seed's first word."""
        start, end, places = 0, len(seed), self._places_of(seed)
        best = strength(self._presence(places))
        for _ in range(_LONGEST_PHRASE - (end - start)):
            longer = {side: self._continued(places, side) for side in (start - 1, end)}
            strengths = {side: strength(self._presence(kept)) for side, kept in longer.items()}
            side = max(strengths, key=strengths.__getitem__)
            if not len(longer[side]) or strengths[side] < best:
                break
            start, end = min(start, side), max(end, side + 1)
            places, best = longer[side], strengths[side]
        return start, end, places

    def _continued(self, places: Places, offset: int) -> Places:
        """Those of the places that have the commonest word at that distance."""
        neighbours = self._words[places + offset]
        commonest = 1 + np.bincount(neighbours, minlength=2)[1:].argmax()
        kept: Places = places[neighbours == commonest]
        return kept

    def _presence(self, places: Places) -> Floats:
        present = np.zeros(self.size)
        present[self._text_at(places)] = 1
        return present

    def _text_at(self, places: Places) -> Places:
        return np.searchsorted(self._breaks, places) - 1


def _is_first(rising: _Hashes) -> NDArray[np.bool_]:
    """Whether each value differs from the one before it."""
    first = np.ones(len(rising), bool)
    first[1:] = rising[1:] != rising[:-1]
    return first
