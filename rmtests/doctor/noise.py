"""Telling rounding from a real difference, on a scale that the model's own scores set."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import median

from rmtests.doctor.findings import Status


@dataclass(frozen=True)
class Noise:
    # Up to here two scores are the same, and past there a difference can change outcomes.
    rounding: float
    harmful: float

    @classmethod
    def of(cls, scores: Sequence[float], *, full_precision: bool) -> "Noise":
        gaps = [abs(a - b) for a, b in combinations(scores, 2) if a != b]
        usual_gap = median(gaps) if gaps else 0.0
        rounding = 1e-3 * usual_gap + 1e-5 * (1 + max(map(abs, scores), default=0.0))
        return cls(rounding, rounding + usual_gap * (0.01 if full_precision else 0.05))

    def status(self, difference: float) -> Status:
        if difference <= self.rounding:
            return Status.OK
        return Status.WARN if difference <= self.harmful else Status.FAIL


def distance(first: Sequence[float], second: Sequence[float]) -> float:
    return max((abs(a - b) for a, b in zip(first, second, strict=True)), default=0.0)
