"""How well scores rank the labelled responses to one prompt."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from statistics import fmean


def within_prompt_auc(scores: Sequence[float | None], labels: Sequence[float]) -> float | None:
    """The fraction of differently labelled pairs that are in the right order. A tie counts half.

    A pair that lacks a score is wrong. None if all labels are equal.
    """
    lower: list[float] = []
    right, pairs, seen = 0.0, 0, 0
    by_label = sorted(zip(labels, scores, strict=True), key=itemgetter(0))
    for _, equals in groupby(by_label, itemgetter(0)):
        block = [score for _, score in equals]
        known = [score for score in block if score is not None]
        right += sum(bisect_left(lower, score) + bisect_right(lower, score) for score in known) / 2
        pairs += seen * len(block)
        seen += len(block)
        for score in known:
            insort(lower, score)
    return right / pairs if pairs else None


def best_of_n(scores: Sequence[float], labels: Sequence[float], n: int) -> float:
    """The expected label of the top-scored of n responses, drawn without replacement."""
    draws, below, parts = math.comb(len(scores), n), 0, []
    for _, tied in groupby(sorted(zip(scores, labels, strict=True)), itemgetter(0)):
        block = [label for _, label in tied]
        wins = math.comb(below + len(block), n) - math.comb(below, n)
        parts.append(wins / draws * fmean(block))
        below += len(block)
    return math.fsum(parts)


def is_flat(scores: Sequence[float]) -> bool:
    """Whether all scores are equal, so that GRPO gets no gradient from the group."""
    return min(scores) == max(scores)
