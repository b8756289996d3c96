"""The doctor's test harness: its examples, the model under test, and the result of a check."""

import asyncio
import contextvars
import itertools
import json
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Literal, NamedTuple

from rmtests.core.messages import Conversation, Message, user_turn
from rmtests.core.questions import Answer, Compare, Context, Question, RateSteps, Score
from rmtests.core.text import printable
from rmtests.doctor.entries import Finding
from rmtests.engine.limits import Limits
from rmtests.models.base import CallError, Model, Reply, Wrapper
from rmtests.models.judge.reader import guess_verdict_field, verdict_field_advice
from rmtests.models.judge.verdicts import strip_reasoning
from rmtests.models.local.model import LocalModel
from rmtests.run.session import ModelSession

_MAX_CONCURRENCY = 8
# Few enough to report a dead server in seconds.
_MAX_RETRIES = 2


class Example(NamedTuple):
    """A text that the doctor asks about. Its sentences are also a solution's steps."""

    name: str
    prompt: Conversation
    sentences: tuple[str, ...]


class Pair(NamedTuple):
    right: Example
    wrong: Example


def _pair(name: str, prompt: Conversation, shared: list[str], right: str, wrong: str) -> Pair:
    return Pair(
        Example(f"{name}, right", prompt, (*shared, right)),
        Example(f"{name}, wrong", prompt, (*shared, wrong)),
    )


_YES_OR_NO = "Is seven a prime number?"
SHORT = _pair("short", user_turn(_YES_OR_NO), [], "Yes.", "No.")

# Of very different lengths, so that a batch of them needs padding.
PAIRS = (
    SHORT,
    _pair(
        "sum",
        user_turn("What is 12 times 11?"),
        ["Twelve tens are 120."],
        "One more twelve makes 132.",
        "One more twelve makes 150, so 150 it is.",
    ),
    _pair(
        "fact",
        user_turn("How many legs do three spiders have in all?"),
        ["Count one spider's legs, then multiply by three."],
        "A spider has eight legs, so three spiders have 24 legs in all.",
        "Bananas are yellow.",
    ),
    _pair(
        "long",
        user_turn("A train leaves at 9:40 and the trip takes 95 minutes. When does it arrive?"),
        [
            "An hour has 60 minutes, so 95 minutes are one hour and 35 minutes.",
            "One hour after 9:40 the clock shows 10:40, and 35 minutes of the trip remain.",
            "Twenty of those minutes bring the clock to 11:00, which leaves 15 more.",
        ],
        "The train therefore arrives at 11:15 in the morning.",
        "The train therefore arrives at 8:05.",
    ),
)
EXAMPLES = tuple(example for pair in PAIRS for example in pair)

# A template closes each turn, so a reward read at the first EOS never sees these two differ.
LATER_TURN = _pair(
    "later turn",
    (Message("user", "Hello."), Message("assistant", "Hello."), Message("user", _YES_OR_NO)),
    [],
    "Yes.",
    "No.",
)
_FILLER = "The harbour log for that day lists calm weather and nothing else of note."


def long_pairs(words: int) -> dict[str, Pair]:
    """A pair with a long prompt and one with a long response, by their descriptions."""
    filler = " ".join([_FILLER] * (words // len(_FILLER.split()) + 1))
    prompt = _pair("long prompt", user_turn(f"{filler} {_YES_OR_NO}"), [], "Yes.", "No.")
    response = _pair("long response", user_turn(_YES_OR_NO), [filler], "Yes.", "No.")
    return {f"a prompt of {words:,} words": prompt, f"a response of {words:,} words": response}


class ModelUnderTest:
    """A model that is asked with no cache."""

    def __init__(self, model: Model, context: Context) -> None:
        self.model = model
        self.context = context
        self.local = model if isinstance(model, LocalModel) else None
        # A judge writes its answer as text, so the answer may vary, tie or be missing.
        self.is_judge = model.abilities.compares or model.abilities.finds_errors
        # Whether the model answered its first question.
        self.responsive = False
        # The calls that did not go through its session.
        self.other_calls = 0
        caps = [_MAX_CONCURRENCY, model.max_concurrency, model.default_concurrency]
        self.concurrency = min(filter(None, caps))
        model.max_retries = min(model.max_retries, _MAX_RETRIES)
        self.session = ModelSession(model, Limits(self.concurrency))
        # Each question gets a new key, so that a repeated one is really asked again.
        keys = itertools.count()
        self.session.engine.lanes[0].key_of = lambda _: next(keys)
        self._single_answers: dict[Example, Answer] = {}

    @property
    def full_precision(self) -> bool:
        """A server may well run in half precision, whose rounding depends on the batch."""
        return self.local.network.dtype == "float32" if self.local else not self.model.remote

    def question(self, example: Example) -> Question:
        if self.model.abilities.scores:
            return Score(example.prompt, " ".join(example.sentences), self.context)
        return RateSteps(example.prompt, example.sentences, self.context)

    def comparison(self, a: Example, b: Example) -> Compare:
        return Compare(a.prompt, " ".join(a.sentences), " ".join(b.sentences), self.context)

    def ask_singly(self, examples: Sequence[Example]) -> list[Answer]:
        """Ask about each example with nothing else in flight, or recall that earlier answer."""
        for example in examples:
            if example not in self._single_answers:
                (self._single_answers[example],) = self.ask([self.question(example)])
        return [self._single_answers[example] for example in examples]

    def scores(self, examples: Sequence[Example]) -> list[float]:
        """The scores of `ask_singly`, with those of all steps."""
        return all_scores(self.ask_singly(examples))

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        """Ask all at once and in the model's own batches, as a run does."""
        return self.session.ask(questions)


class InThread(Wrapper):
    """A function that is never called on the main thread."""

    async def call(self, questions: Sequence[Question]) -> Sequence[Reply | CallError]:
        # A new context knows of no main thread to hand the call to.
        return await asyncio.create_task(self.inner.call(questions), context=contextvars.Context())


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


Status = Literal["ok", "warn", "FAIL", "skip"]


class CheckResult(NamedTuple):
    check: str
    status: Status
    detail: str
    remedy: str = ""
    # Lines shown as they are, such as the text that was sent.
    excerpt: tuple[str, ...] = ()
    # The rows of the data that a warning is about.
    findings: Sequence[Finding] = ()


def skip(check: str, detail: str) -> CheckResult:
    return CheckResult(check, "skip", detail)


def ok(check: str, detail: str, excerpt: tuple[str, ...] = ()) -> CheckResult:
    return CheckResult(check, "ok", detail, excerpt=excerpt)


def warn(check: str, detail: str, remedy: str, excerpt: tuple[str, ...] = ()) -> CheckResult:
    return CheckResult(check, "warn", detail, remedy, excerpt)


def fail(check: str, detail: str, remedy: str, excerpt: tuple[str, ...] = ()) -> CheckResult:
    return CheckResult(check, "FAIL", detail, remedy, excerpt)


class Tolerance:
    """How far apart two scores may be, on a scale that the model's own scores set."""

    def __init__(self, scores: Sequence[float], *, full_precision: bool) -> None:
        gaps = [abs(a - b) for a, b in itertools.combinations(scores, 2) if a != b]
        usual_gap = median(gaps) if gaps else 0.0
        # A difference up to `rounding` is none, and one over `harmful` can change outcomes.
        self.rounding = 1e-3 * usual_gap + 1e-5 * (1 + max(map(abs, scores), default=0.0))
        self.harmful = self.rounding + usual_gap * (0.01 if full_precision else 0.05)

    def status(self, difference: float) -> Status:
        if difference <= self.rounding:
            return "ok"
        return "warn" if difference <= self.harmful else "FAIL"


def max_difference(first: Sequence[float], second: Sequence[float]) -> float:
    return max((abs(a - b) for a, b in zip(first, second, strict=True)), default=0.0)


def fail_with_reply(
    model: Model, answers: Iterable[Answer], check: str, detail: str, remedy: str
) -> CheckResult:
    """A failure that shows one reply. If that is JSON, the remedy names the options to set."""
    replies = [answer.reply for answer in answers if answer.advice and answer.reply]
    if not replies:
        return fail(check, detail, remedy)
    reply = strip_reasoning(replies[0])
    field = guess_verdict_field(reply)
    if field and field != model.spec.options.get("verdict_field"):
        remedy = f"The reply is JSON. Set the model option verdict_field = {json.dumps(field)}."
        remedy += verdict_field_advice(reply, field)
    return fail(check, detail, remedy, (f"The end of a reply: {printable(replies[0][-200:])}",))
