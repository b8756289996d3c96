"""Calls a reward function, and turns whatever it returns or raises into a result.

Anything but a score or a verdict is an error, and never counts as a score of 0.
"""

import asyncio
import dataclasses
import inspect
import sys
import time
import traceback
from collections.abc import Awaitable, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

from pydantic import Field

from rmtests.core.options import Options, validated
from rmtests.core.questions import Abilities, Answer, Context, Question, RateSteps, Score
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import printable_lines
from rmtests.data.cells import PASS_OR_FAIL, normalise_word
from rmtests.models.base import CallError, Model, ModelSpec, Reply, as_call_error
from rmtests.models.function.arguments import Arguments, innermost
from rmtests.models.function.dependencies import Dependencies
from rmtests.models.function.loader import describe_exception
from rmtests.models.main_thread import on_main_thread

_MAX_TRACEBACKS = 3
# A chunk's calls go on for this long before their answers are stored. A paid call takes longer, so
# its answer is stored at once.
_SECONDS_PER_CHUNK = 0.002
# Python's errors when code that expects a list of messages is given a string.
_EXPECTED_MESSAGES = ("string indices must be integers", "'str' object has no attribute 'get'")
_TRL_RESULT = "a list with one number for each completion"
_VERDICT_KEYS = ("verdict", "pass", "pass_", "passed", "correct", "is_correct", "label")
_REASONING_KEYS = ("reasoning", "reason", "explanation", "rationale", "critique")

# The result of a call. An async function's is still to be awaited.
_Outcome = Reply | CallError | Awaitable[Any]


class FunctionOptions(Options):
    # The column for a parameter, where their names differ.
    columns: dict[str, str] = Field(default_factory=dict)
    # Whether a TRL function takes lists of messages or strings. Unset, it is found out.
    conversational: bool | None = None
    # A Hub name or folder, for a TRL function that reads `completion_ids`.
    tokenizer: str | None = None
    # Whether it stays on the main thread, one call at a time, whatever the concurrency.
    own_process: bool | None = None


class _FunctionError(CallError):
    """The function raised an exception."""

    def __init__(self, message: str, frames: str = "") -> None:
        super().__init__(message)
        self.frames = hide_secrets(frames)

    @classmethod
    def of(cls, error: BaseException) -> "_FunctionError":
        needs_main_thread = isinstance(error, ValueError) and "signal" in str(error)
        remedy = " Set the model option own_process = true." if needs_main_thread else ""
        frames = "".join(traceback.format_tb(error.__traceback__)[1:])
        return cls(f"The function raised {describe_exception(error)}.{remedy}", frames)


class Function(Model):
    dependencies: Dependencies

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._options = options = validated(FunctionOptions, spec.options, spec.text)
        self.dependencies = Dependencies(spec, self.settings())
        self._function = function = self.dependencies.function
        self._arguments = Arguments(function, spec, options.columns, options.tokenizer)
        self._is_async = any(map(inspect.iscoroutinefunction, (function, innermost(function))))
        self._conversational = bool(options.conversational)
        self._tracebacks: set[str] = set()

        rates_steps = self._arguments.convention == "steps"
        self.abilities = Abilities(scores=not rates_steps, rates_steps=rates_steps)
        self.takes_chunks = not self._is_async
        # A plain function may not be safe in several threads at once.
        self.default_concurrency = None if self._is_async else 1
        # Math-Verify sets its timeouts with `signal`, which fails in any other thread.
        needs_signals = "math_verify" in sys.modules and not self._is_async
        main_thread_only = needs_signals if options.own_process is None else options.own_process
        self.max_concurrency = 1 if main_thread_only else None

    def settings(self) -> dict[str, Any]:
        return self._options.model_dump(exclude_defaults=True)

    def identity(self) -> Any:
        return [super().identity(), self.dependencies.source_digest]

    def key(self, question: Question) -> Any:
        return [super().key(question), self.columns(question.context)]

    def inputs_read(self, question: Question) -> Any:
        # A TRL function's key holds every column, even if it never looks into its **kwargs.
        read = {n: v for n, v in self.columns(question.context).items() if self._arguments.reads(n)}
        return [super().key(question), read]

    def columns(self, context: Context) -> Mapping[str, Any]:
        return self._arguments.columns(context)

    def load(self) -> None:
        _ = self._arguments.tokenizer

    def read(self, question: Question, raw: Any) -> Answer:
        return Answer(**raw) if isinstance(raw, dict) else super().read(question, raw)

    async def call(self, questions: Sequence[Question]) -> list[Reply | CallError]:
        conversational = self._conversational
        with self.dependencies.reads.recording(in_call=True):
            results = await self._run(questions, conversational)
            if not conversational and self._expected_messages(results[-1]):
                failed = questions[len(results) - 1]
                results[-1:] = await self._run([failed], conversational=True)
                self._conversational |= not isinstance(results[-1], _FunctionError)
        if isinstance(results[-1], _FunctionError):
            self._show_traceback(results[-1])
        return results

    async def _run(
        self, questions: Sequence[Question], conversational: bool
    ) -> list[Reply | CallError]:
        """Results for the first few questions. Only the last result can be an error."""
        outcomes: list[_Outcome] = []

        def call_in_turn() -> None:
            deadline = time.monotonic() + _SECONDS_PER_CHUNK
            for question in questions:
                outcomes.append(self._call_once(question, conversational))
                if not isinstance(outcomes[-1], Reply) or time.monotonic() > deadline:
                    break

        if self._is_async:
            call_in_turn()
        else:
            try:
                await on_main_thread(call_in_turn)
            except InterruptedError as error:  # Ctrl-C costs only the call that it interrupted.
                outcomes.append(as_call_error(error))
        return [
            outcome if isinstance(outcome, Reply | CallError) else await self._await(q, outcome)
            for q, outcome in zip(questions, outcomes, strict=False)
        ]

    def _call_once(self, question: Question, conversational: bool) -> _Outcome:
        assert isinstance(question, Score | RateSteps)
        try:
            args, keywords = self._arguments.bind(question, conversational)
        except Exception as error:
            return as_call_error(error)
        try:
            returned = self._function(*args, **keywords)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return _FunctionError.of(error)
        return returned if inspect.isawaitable(returned) else self._reply(question, returned)

    async def _await(self, question: Question, pending: Awaitable[Any]) -> Reply | CallError:
        try:
            returned = await pending
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, KeyboardInterrupt | GeneratorExit) or (task and task.cancelling()):
                raise
            return _FunctionError.of(error)
        return self._reply(question, returned)

    def _reply(self, question: Question, returned: Any) -> Reply | CallError:
        try:
            if isinstance(question, RateSteps):
                return Reply(_read_step_scores(returned))
            if self._arguments.convention == "trl":
                if not isinstance(_to_python(returned), list | tuple) or len(returned) != 1:
                    raise _wrong_type(returned, _TRL_RESULT)
                (returned,) = returned
            return Reply(read_reward(returned))
        except Exception as error:
            return as_call_error(error)

    def _expected_messages(self, result: Reply | CallError) -> bool:
        """Whether a TRL function that was given strings should get lists of messages."""
        may_switch = self._arguments.convention == "trl" and self._options.conversational is None
        raised = isinstance(result, _FunctionError)
        return may_switch and raised and any(sign in str(result) for sign in _EXPECTED_MESSAGES)

    def _show_traceback(self, error: _FunctionError) -> None:
        """Print each distinct traceback once. The results keep only its last line."""
        if error.frames not in self._tracebacks and len(self._tracebacks) < _MAX_TRACEBACKS:
            self._tracebacks.add(error.frames)
            print(printable_lines(f"\nrmtests: {error}\n{error.frames}"), file=sys.stderr)


def read_reward(result: Any) -> float | dict[str, Any]:
    """A function's result as JSON: a number, or the fields of an `Answer` if it says more."""
    if type(result) in (float, int, bool):
        return _number(result)
    fields = _fields(result)
    key = next((key for key in ("score", *_VERDICT_KEYS) if key in fields), None)
    if key is None:
        return _score(result)
    score = _score(fields.pop(key))
    if 0.5 <= score <= 1 and any(_says_fail(name, fields.get(name)) for name in _VERDICT_KEYS):
        raise CallError(
            "The function returned a failing verdict beside a high `score`, which may be its "
            "confidence in that verdict. Return only the verdict, or the chance of a pass. If "
            "the verdict is one part of the reward, put it under `components`."
        )
    reasoning = next((fields[k] for k in _REASONING_KEYS if isinstance(fields.get(k), str)), None)
    parts = fields["components"] if isinstance(fields.get("components"), Mapping) else fields
    components = {str(name): float(_to_python(v)) for name, v in parts.items() if _is_finite(v)}
    if not (reasoning or components):
        return score
    return {"score": score, "reply": reasoning, "components": components or None}


def _fields(result: Any) -> dict[Any, Any]:
    """The fields of a dict, a dataclass, a pydantic model, or a (score, details) pair."""
    if isinstance(result, Mapping):
        return dict(result)
    if dataclasses.is_dataclass(result):
        return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if as_dict := getattr(result, "_asdict", None) or getattr(result, "model_dump", None):
        return dict(as_dict())
    match result:
        case tuple((score, str(reasoning))):
            return {"score": score, "reasoning": reasoning}
        case tuple((score, Mapping() as components)):
            return {"score": score, "components": components}
    return {}


def _score(value: Any) -> float:
    value = value.value if isinstance(value, Enum) else value
    verdict = PASS_OR_FAIL.get(normalise_word(value)) if isinstance(value, str) else None
    return _number(value) if verdict is None else float(verdict)


def _says_fail(name: str, value: Any) -> bool:
    """Whether the field would have been read as a fail, had there been no `score` beside it."""
    # A summed reward lists its terms, as in {"score": 0.5, "correct": 0.0, "format": 0.5}.
    if name.endswith("correct") and isinstance(_to_python(value), float):
        return False
    try:
        return _score(value) == 0
    except CallError:
        return False


def _is_finite(value: Any) -> bool:
    plain = _to_python(value)
    return isinstance(plain, int | float) and abs(plain) <= sys.float_info.max


def _to_python(value: Any) -> Any:
    """Arrays, tensors and their scalars as Python's own lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _number(value: Any) -> float:
    plain = _to_python(value)
    # A model's output for one input has the shape (1,) or (1, 1).
    while hasattr(value, "tolist") and isinstance(plain, list) and len(plain) == 1:
        plain = plain[0]
    if not isinstance(plain, (float, int, Real, Decimal)):
        raise _wrong_type(value, "a number")
    try:
        return float(plain)
    except (OverflowError, ValueError):
        raise CallError("The function returned a number that no float can hold.") from None


def _read_step_scores(result: Any) -> list[float]:
    if not isinstance(_to_python(result), list | tuple):
        raise _wrong_type(result, "a list with each step's probability of being right")
    scores = [_number(score) for score in result]
    if any(score < 0 or score > 1 for score in scores):
        raise CallError(
            "The function returned a step score outside 0 to 1. Return probabilities: apply a "
            "sigmoid to logits."
        )
    return scores


def _wrong_type(value: Any, expected: str) -> CallError:
    found = "None" if value is None else f"a value of type {type(value).__name__}"
    if isinstance(plain := _to_python(value), list | tuple):
        found = f"a list of {len(plain)}"
    return CallError(f"The function returned {found} where {expected} was expected.")
