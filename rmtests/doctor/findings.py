"""What a check found."""

from dataclasses import dataclass
from enum import StrEnum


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
