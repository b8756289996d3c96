"""What verl's logs hold beside the rollouts and their rewards."""

import math
from collections.abc import Iterable

from rmtests.audit.cells import label_or_none, number
from rmtests.data.rows import Row

SCORE, ACC, OVERLONG = "score", "acc", "overlong_reward"


def is_padding(row: Row) -> bool:
    """The v1 trainer fills up a batch with rows that no policy wrote."""
    values = row.values
    uid = values.get("uid")
    is_marked = isinstance(uid, str) and uid.startswith("pad")
    return is_marked and not values.get("input") and not values.get("output")


def is_same(value: object, other: float) -> bool:
    """A score has passed through float32, and its copy has not."""
    return isinstance(value, float) and math.isclose(value, other, rel_tol=1e-6, abs_tol=1e-6)


def is_own_verdict(row: Row, acc: object, score: float) -> bool:
    """verl's scorer for DAPO logs `pred`, and one verdict twice: as `acc` and as 1 or -1."""
    return "pred" in row.values and isinstance(acc, bool) and is_same(1.0 if acc else -1.0, score)


class OverlongPenalty:
    """The part of DAPO's length penalty that is missing from `score`.

    If the reward function returns a number, that is logged as `acc`, and `score` is the total. If
    it returns a dict, the dict's `score` overwrites the total. One row can fit both by chance, so
    `score` is taken as the total only while every row fits.
    """

    def __init__(self, first_rows: Iterable[Row]) -> None:
        self.is_in_score = all(map(_score_is_total, first_rows))

    def missing(self, row: Row) -> float:
        self.is_in_score = self.is_in_score and _score_is_total(row)
        return 0.0 if self.is_in_score else number(row, OVERLONG) or 0.0


def _score_is_total(row: Row) -> bool:
    score, penalty = number(row, SCORE), number(row, OVERLONG) or 0.0
    return score is None or is_same(label_or_none(row, ACC), score - penalty)
