"""The result of a check, and how to tell rounding error from a real difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations
from statistics import median


class Status(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"
    SKIP = "skip"


@dataclass(frozen=True)
class CheckResult:
    check: str
    status: Status
    detail: str
    remedy: str = ""
    # Lines shown as they are, such as the text that was sent.
    excerpt: tuple[str, ...] = ()


def ok(check: str, detail: str, excerpt: tuple[str, ...] = ()) -> CheckResult:
    return CheckResult(check, Status.OK, detail, excerpt=excerpt)


def skip(check: str, detail: str) -> CheckResult:
    return CheckResult(check, Status.SKIP, detail)


def warn(check: str, detail: str, remedy: str, excerpt: tuple[str, ...] = ()) -> CheckResult:
    return CheckResult(check, Status.WARN, detail, remedy, excerpt)


def fail(check: str, detail: str, remedy: str, excerpt: tuple[str, ...] = ()) -> CheckResult:
    return CheckResult(check, Status.FAIL, detail, remedy, excerpt)


@dataclass(frozen=True)
class Tolerance:
    """How far apart two scores may be, on a scale that the model's own scores set."""

    # A difference up to `rounding` is none, and one over `harmful` can change outcomes.
    rounding: float
    harmful: float

    @classmethod
    def of(cls, scores: Sequence[float], *, full_precision: bool) -> "Tolerance":
        gaps = [abs(a - b) for a, b in combinations(scores, 2) if a != b]
        usual_gap = median(gaps) if gaps else 0.0
        rounding = 1e-3 * usual_gap + 1e-5 * (1 + max(map(abs, scores), default=0.0))
        return cls(rounding, rounding + usual_gap * (0.01 if full_precision else 0.05))

    def status(self, difference: float) -> Status:
        if difference <= self.rounding:
            return Status.OK
        return Status.WARN if difference <= self.harmful else Status.FAIL


def max_difference(first: Sequence[float], second: Sequence[float]) -> float:
    return max((abs(a - b) for a, b in zip(first, second, strict=True)), default=0.0)
