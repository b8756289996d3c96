"""The interface between a model and the engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rmtests.core.messages import response_key
from rmtests.core.questions import Abilities, Answer, Compare, Context, Question, RateSteps, Score

if TYPE_CHECKING:
    from rmtests.benchmarks.base import BenchSpec
    from rmtests.core.samples import Sample
    from rmtests.models.function.dependencies import Dependencies


@dataclass(frozen=True)
class ModelSpec:
    """A model as the user named it."""

    # The whole spec: "hf:./ckpt-7".
    text: str
    # Its prefix, or "judge": "hf".
    kind: str
    # What follows the prefix: "./ckpt-7".
    target: str
    # From JSON or the config, with `base_url` from its flag. Not yet checked.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Relative paths in the target and the options start here.
    folder: Path = field(default_factory=Path.cwd)
    seed: int = 0
    # A callable or a live transformers model, given to `evaluate` in place of a spec.
    function: Callable[..., Any] | None = None
    # The parts of a combined model. Each of them `is_part`, and may get options meant for another.
    parts: "tuple[ModelSpec, ...]" = ()
    is_part: bool = False
    # The tokenizer of a live model.
    tokenizer: Any = None

    @property
    def in_memory(self) -> bool:
        """Whether it was given as a Python object, which no command can name."""
        return self.function is not None or any(part.in_memory for part in self.parts)


class Reuse(Enum):
    """How we can know that a stored answer came from this same model."""

    # Answering costs less than looking up.
    NEVER = auto()
    # `identity` holds a digest of the weights.
    BY_DIGEST = auto()
    # A provider's own hosted model, trusted for some days.
    BY_NAME = auto()
    # Only the user can say, with `--rm-version`.
    BY_VERSION = auto()


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int = 0
    output: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(self.input + other.input, self.output + other.output)


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars per million tokens."""

    input: float
    output: float

    def of(self, tokens: Tokens) -> float:
        return (tokens.input * self.input + tokens.output * self.output) / 1e6


FREE = Price(0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's answer before it is parsed. `raw` is JSON, and is what the cache stores."""

    raw: Any
    # None if the server did not say.
    tokens: Tokens | None = None
    # In US dollars, if the model itself says what the answer cost.
    cost: float | None = None
    # The `model` and the `system_fingerprint` that the server named.
    served_by: tuple[str | None, str | None] = (None, None)


class CallError(Exception):
    """No answer, and asking again would not help. The message must never hold a key."""


class RetryableError(CallError):
    """A transient error, so the call is tried again."""

    def __init__(
        self,
        message: str,
        *,
        throttled: bool = False,
        retry_after: float | None = None,
        unreachable: bool = False,
        maybe_billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.throttled = throttled
        self.retry_after = retry_after
        # No connection could be made at all.
        self.unreachable = unreachable
        # The server may have done the work, as after a timeout.
        self.maybe_billed = maybe_billed


class RequestAdaptedError(RetryableError):
    """The server rejected one of our defaults, so the call is made again without it."""

    def __init__(self, message: str) -> None:
        super().__init__(message, retry_after=0)


class FatalError(CallError):
    """No call can succeed, so the run stops. The message gives the cause and the remedy."""


def as_call_error(error: BaseException) -> CallError:
    return error if isinstance(error, CallError) else CallError(f"{type(error).__name__}: {error}")


class Model(ABC):
    """A kind of model.

    The constructor checks the spec and raises `UsageError`. It is quick, needs no key and calls
    nothing, since `--collect-only` and `--rm-dry-run` use it too.
    """

    abilities = Abilities(scores=True)
    reuse = Reuse.BY_VERSION
    # Behind a server, which can be down as a whole.
    remote = False
    max_retries = 5
    # How often each question is asked. Each time is a call, and a stored answer, of its own.
    repeats = 1
    # Calls in flight unless `--rm-concurrency` is given, and even if it is. None: the run decides.
    default_concurrency: int | None = None
    max_concurrency: int | None = None
    # Whether `call` may be given a chunk of many questions, and then answer only the first few.
    # Each answer counts as a call. This saves quick calls a switch between threads.
    takes_chunks = False
    # Whether it scores all responses to a prompt in one call. Each `Score` then has a `group`.
    takes_groups = False
    # Whether it has no `price`, but each `Reply` may have a `cost`.
    may_report_cost = False
    # For a user's function: its stored answers are reused only while these are unchanged.
    dependencies: "Dependencies | None" = None

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    def settings(self) -> dict[str, Any]:
        """JSON for results and snapshots: options in force and digests of templates. No secrets."""
        return {}

    def identity(self) -> Any:
        """JSON of everything, beside the question, that could change an answer."""
        return [self.spec.text, self.settings()]

    def key(self, question: Question) -> Any:
        """JSON of all that the model sees of the question. Questions with equal keys share a call.

        All keys are taken before the first call, so it may raise `UsageError`.
        """
        if isinstance(question, Compare):
            sides = map(response_key, (question.a, question.b))
            return [question.prompt, *sides, question.rollout.index]
        return [
            question.prompt,
            response_key(question.response) if isinstance(question, Score) else question.steps,
        ]

    def part_of_reply(self, question: Question) -> str:
        """If questions with equal keys are answered by different parts of a reply: which part."""
        return ""

    def inputs_read(self, question: Question) -> Any:
        """`key`, without any part that is known not to change the answer."""
        return [self.key(question), self.part_of_reply(question)]

    def columns(self, context: Context) -> Mapping[str, Any]:
        """The data's other columns that the model reads, so that an edit of them is noticed."""
        return {}

    def own_texts(self) -> list[str]:
        """The text of a judge's own prompts. Rows that appear in them are left out of a run."""
        return []

    def check_data(self, bench: "BenchSpec", samples: "Sequence[Sample]") -> None:  # noqa: B027
        """Raise `UsageError` if the data as a whole does not suit the model."""

    def load(self) -> None:  # noqa: B027
        """Read the key, or load the weights. Runs once before any call; may raise `UsageError`."""

    def warm_up(self) -> None:  # noqa: B027
        """Slow preparation that cannot fail, and would delay the first call. May run twice."""

    def batches(self, questions: Sequence[Question]) -> Iterable[Sequence[int]]:
        """The questions' indices, grouped into calls, in the order in which to make them."""
        if not self.takes_groups:
            return ([index] for index in range(len(questions)))
        groups: dict[object, list[int]] = {}
        for index, question in enumerate(questions):
            groups.setdefault(getattr(question, "group", None) or index, []).append(index)
        return groups.values()

    def calls_in(self, questions: Sequence[Question]) -> int:
        """How many calls a batch counts as, for the run's limits."""
        return 1

    @abstractmethod
    async def call(self, questions: Sequence[Question]) -> Sequence[Reply | CallError]:
        """Make one attempt at one batch, with no retry: a result for each question, in order.

        Raise a `CallError` for the whole batch, or return one in a single question's place.
        """

    def read(self, question: Question, raw: Any) -> Answer:
        """The answer in a reply. By default `raw` is a score, or a list of one for each step."""
        if isinstance(question, RateSteps):
            return Answer(step_scores=tuple(raw))
        return Answer(score=raw)

    def combined(self, answers: Sequence[Answer]) -> Answer:
        """One answer from the answers to a question's repeats."""
        return answers[0]

    def notices(self) -> list[str]:
        """Warnings for the user about the questions whose keys were taken."""
        return []

    def advice_if_constant(self) -> str | None:
        """What to try if the model gives every response the same score."""
        return None

    def price(self) -> Price | None:
        """None if the price is not known."""
        return None

    def max_tokens(self, question: Question) -> Tokens | None:
        """The maximum that a question can use, which a budget reserves. None if it has no cap."""
        return Tokens()

    def likely_tokens(self, question: Question) -> Tokens:
        """An estimate, for `--rm-dry-run`."""
        return Tokens()

    async def close(self) -> None:  # noqa: B027
        """Release connections. Runs in the same event loop as `call`."""


class Wrapper(Model):
    """Has every attribute and method of the inner model that a subclass does not override."""

    def __init__(self, inner: Model) -> None:
        super().__init__(inner.spec)
        self.inner = inner
        # `__getattr__` would never be asked, since `Model` has a default for each of them.
        for name, default in vars(Model).items():
            if not name.startswith("_") and getattr(type(self), name) is default:
                setattr(self, name, getattr(inner, name))

    async def call(self, questions: Sequence[Question]) -> Sequence[Reply | CallError]:
        return await self.inner.call(questions)
