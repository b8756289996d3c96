"""The doctor's test harness: the model, asked with no cache, and the result of a check."""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations
from statistics import median

from rmtests.core.questions import Answer, Compare, Context, Question, RateSteps, Score
from rmtests.core.text import printable
from rmtests.doctor.examples import Example, Pair
from rmtests.engine.limits import Limits
from rmtests.models.base import Model
from rmtests.models.judge.reader import guess_verdict_field, verdict_field_advice
from rmtests.models.judge.verdicts import strip_reasoning
from rmtests.models.local.model import LocalModel
from rmtests.run.session import ModelSession

_MAX_CONCURRENCY = 8
# Few enough to report a dead server in seconds.
_MAX_RETRIES = 2


class ModelUnderTest:
    def __init__(self, model: Model, context: Context) -> None:
        self.model = model
        self.context = context
        self.local = model if isinstance(model, LocalModel) else None
        # Whether the model answered its first question.
        self.responsive = False
        caps = [_MAX_CONCURRENCY, model.max_concurrency, model.default_concurrency]
        self.concurrency = min(filter(None, caps))
        model.max_retries = min(model.max_retries, _MAX_RETRIES)
        self.session = ModelSession(model, Limits(self.concurrency))
        # Each question gets a new key, so that a repeated one is really asked again.
        keys = itertools.count()
        self.session.engine.key_of = lambda _: next(keys)
        self._single_answers: dict[Example, Answer] = {}

    @property
    def name(self) -> str:
        return self.model.spec.text

    @property
    def calls(self) -> int:
        return self.session.engine.usage().calls

    @property
    def is_judge(self) -> bool:
        """A judge writes its answer as text, so the answer may vary, tie or be missing."""
        return self.model.abilities.compares or self.model.abilities.finds_errors

    @property
    def full_precision(self) -> bool:
        """A server may well run in half precision, whose rounding depends on the batch."""
        return self.local.network.dtype == "float32" if self.local else not self.model.remote

    def question(self, example: Example) -> Question:
        if self.model.abilities.scores:
            return Score(example.prompt, example.response, self.context)
        return RateSteps(example.prompt, example.sentences, self.context)

    def comparison(self, pair: Pair, *, right_first: bool = True) -> Compare:
        a, b = pair if right_first else pair[::-1]
        return Compare(a.prompt, a.response, b.response, self.context)

    def ask_singly(self, examples: Iterable[Example]) -> list[Answer]:
        """Ask about each example with nothing else in flight, or recall that earlier answer."""
        listed = list(examples)
        for example in listed:
            if example not in self._single_answers:
                (self._single_answers[example],) = self.ask([self.question(example)])
        return [self._single_answers[example] for example in listed]

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        """Ask all at once and in the model's own batches, as a run does."""
        return self.session.ask(questions)

    def close(self) -> None:
        self.session.close()


def scores_of(answer: Answer) -> tuple[float, ...]:
    """An answer's score, or the scores of its steps. Empty if it has none."""
    return answer.step_scores or (() if answer.score is None else (answer.score,))


def all_scores(answers: Iterable[Answer]) -> list[float]:
    return [score for answer in answers for score in scores_of(answer)]


def failure_reason(answers: Iterable[Answer]) -> str | None:
    """The reason for the first answer that has no value. None if all have one."""
    for answer in answers:
        if not scores_of(answer) and answer.verdict is None:
            return answer.error or answer.advice or "The reply could not be read."
    return None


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


def fail_with_reply(
    model: Model, answers: Iterable[Answer], check: str, detail: str, remedy: str
) -> CheckResult:
    """A failure that shows one reply. If that is JSON, the remedy names the options to set."""
    replies = [answer.reply for answer in answers if answer.advice and answer.reply]
    if not replies:
        return fail(check, detail, remedy)
    field = guess_verdict_field(strip_reasoning(replies[0]))
    if field and field != model.spec.options.get("verdict_field"):
        remedy = f"It answers in JSON. Set the model option verdict_field = {json.dumps(field)}."
        remedy += verdict_field_advice(strip_reasoning(replies[0]), field)
    return fail(check, detail, remedy, (f"A reply ends: {printable(replies[0][-200:])}",))
