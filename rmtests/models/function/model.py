"""Calls a reward function, and turns whatever it returns or raises into a result.

Anything but a score or a verdict is an error, and never counts as a score of 0.
"""

import asyncio
import dataclasses
import inspect
import json
import math
import sys
import time
import traceback
from collections.abc import Awaitable, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any, cast
from weakref import WeakKeyDictionary

from pydantic import Field

from rmtests.benchmarks.base import BenchSpec
from rmtests.core.options import Options, validated
from rmtests.core.questions import Abilities, Answer, Context, Group, Question, RateSteps, Score
from rmtests.core.samples import Sample
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import digest, printable, printable_lines
from rmtests.data.cells import PASS_OR_FAIL, normalise_word
from rmtests.models.base import CallError, Model, ModelSpec, Reply, as_call_error
from rmtests.models.function.arguments import Arguments, MessageSpy
from rmtests.models.function.conventions import OPENRLHF, PYDANTIC_EVALS, TRACES, TRL, innermost
from rmtests.models.function.dependencies import Dependencies
from rmtests.models.function.loader import describe_exception
from rmtests.models.main_thread import on_main_thread

# A chunk's calls go on for this long before their answers are stored. A paid call takes longer, so
# its answer is stored at once.
_SECONDS_PER_CHUNK = 0.002
# Python's errors when code that expects a list of messages is given a string.
_EXPECTED_MESSAGES = ("string indices must be integers", "'str' object has no attribute 'get'")
_VERDICT_KEYS = ("verdict", "pass", "pass_", "passed", "correct", "is_correct", "label")
_REASONING_KEYS = ("reasoning", "reason", "explanation", "rationale", "critique", "comment")

# The questions of one call: a group, or a single one.
_Inputs = Sequence[Score | RateSteps]


class FunctionOptions(Options):
    # For a parameter: a column of another name, or a role such as "response".
    columns: dict[str, str] = Field(default_factory=dict)
    # Whether a function of TRL or verifiers takes messages or strings. None: detect it.
    conversational: bool | None = None
    # A Hub name or folder, for a TRL function that reads `completion_ids`.
    tokenizer: str | None = None
    # Whether it stays on the main thread, one call at a time, whatever the concurrency.
    own_process: bool | None = None


class _FunctionError(CallError):
    """The function raised an exception."""

    frames = ""

    @classmethod
    def of(cls, error: BaseException) -> "_FunctionError":
        needs_main_thread = isinstance(error, ValueError) and "signal" in str(error)
        remedy = " Set the model option own_process = true." if needs_main_thread else ""
        made = cls(f"The function raised {describe_exception(error)}.{remedy}")
        made.frames = hide_secrets("".join(traceback.format_tb(error.__traceback__)[1:]))
        return made


@dataclasses.dataclass(slots=True)
class _Call:
    inputs: _Inputs
    spy: MessageSpy | None = None
    # One for each input.
    results: Sequence[Reply | CallError] = ()
    # What an async function returned.
    pending: Awaitable[Any] | None = None
    answered_only_one: bool = False

    def failed(self, error: BaseException) -> "_Call":
        self.results = [as_call_error(error)] * len(self.inputs)
        return self

    @property
    def succeeded(self) -> bool:
        has_reply = bool(self.results) and isinstance(self.results[0], Reply)
        return has_reply and not self.expected_messages

    @property
    def expected_messages(self) -> bool:
        """Whether it was given strings, and read them as lists of messages."""
        if not (self.spy and self.spy.is_watching):
            return False
        # A spy sees nothing of a function's other processes.
        error = str(self.results[0]) if isinstance(self.results[0], _FunctionError) else ""
        return self.spy.expected_messages or any(sign in error for sign in _EXPECTED_MESSAGES)


class Function(Model):
    dependencies: Dependencies
    may_report_cost = True

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._options = options = validated(FunctionOptions, spec.options, spec.text)
        self.dependencies = Dependencies(spec, self.settings())
        self._function = function = self.dependencies.function
        self._arguments = arguments = Arguments(function, spec, options.columns)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, innermost(function))))
        self._conversational = bool(options.conversational)
        self._takes_one = self._scores_tasks = False
        self._has_shown_traceback = False
        self._group_digests: WeakKeyDictionary[Group, str] = WeakKeyDictionary()

        if arguments.rates_steps:
            self.abilities = Abilities(rates_steps=True)
        self.takes_groups = arguments.takes_lists
        self.takes_chunks = not (self.is_async or self.takes_groups)
        # A plain function may not be safe in several threads at once.
        self.default_concurrency = None if self.is_async else 1
        # Math-Verify sets its timeouts with `signal`, which fails in any other thread.
        needs_signals = "math_verify" in sys.modules and not self.is_async
        main_thread_only = needs_signals if options.own_process is None else options.own_process
        self.max_concurrency = 1 if main_thread_only else None

    def settings(self) -> dict[str, Any]:
        return self._options.model_dump(exclude_defaults=True)

    def identity(self) -> Any:
        return [super().identity(), self.dependencies.source_digest]

    def key(self, question: Question) -> Any:
        own = [super().key(question), self.columns(question.context)]
        group = self._group(question)
        if group is None or len(group.members) == 1:
            return own
        if group not in self._group_digests:
            self._group_digests[group] = digest(*map(self.key, group.members))
        return [self._group_digests[group], cast(Score, question).position]

    def inputs_read(self, question: Question) -> Any:
        # A TRL function's key holds every column, even if it never looks into its **kwargs.
        read = {n: v for n, v in self.columns(question.context).items() if self._arguments.reads(n)}
        return [super().key(question), read]

    def columns(self, context: Context) -> Mapping[str, Any]:
        return self._arguments.columns(context)

    def check_data(self, bench: BenchSpec, samples: Sequence[Sample]) -> None:
        self._scores_tasks |= bench.kind == "tasks"
        by_row = (getattr(s.context, "by_response", [s.context]) for s in samples)
        if contexts := [context for of_sample in by_row for context in of_sample]:
            self._arguments.check_columns(contexts)

    def notices(self) -> list[str]:
        if not self._takes_one or self._arguments.convention is OPENRLHF:
            return []
        return [
            f"{self.spec.text} scores only the first response in its list, so it got one "
            "response per call. A trainer passes several, so return a number for each."
        ]

    def advice_if_constant(self) -> str:
        mapping = self._options.columns | {self._arguments.response_name or "PARAMETER": "text"}
        advice = "Check that the responses have the format that the function expects."
        if self._scores_tasks:
            advice += ' Set it with the benchmark option response_template, as in "#### {answer}".'
        advice += (
            " If the function expects the prompt before the response, add the model option "
            f"{json.dumps({'columns': mapping})}."
        )
        if self._arguments.convention.name in ("trl", "verifiers") and not self._conversational:
            advice += ' If it expects lists of messages, add {"conversational": true}.'
        return advice

    def load(self) -> None:
        if name := self._options.tokenizer:
            from rmtests.models.local.chat import load_tokenizer

            self._arguments.tokenizer = load_tokenizer(name, self.spec.folder)

    def read(self, question: Question, raw: Any) -> Answer:
        if raw is None:
            return Answer(applies=False, advice="The function returned None for this response.")
        return Answer(**raw) if isinstance(raw, dict) else super().read(question, raw)

    async def call(self, questions: Sequence[Question]) -> list[Reply | CallError]:
        """One group, or else the first few questions of a chunk."""
        with self.dependencies.reads.recording(in_call=True):
            if group := self._group(questions[0]):
                of_group = await self._run_group(group.members)
                results = [of_group[cast(Score, question).position] for question in questions]
            else:
                results = await self._run([[question] for question in cast(_Inputs, questions)])
        if isinstance(results[-1], _FunctionError):
            self._show_traceback(results[-1])
        return results

    def _group(self, question: Question) -> Group | None:
        return question.group if self.takes_groups and isinstance(question, Score) else None

    async def _run_group(self, members: _Inputs) -> list[Reply | CallError]:
        calls = [[member] for member in members] if self._takes_one else [members]
        return [result for inputs in calls for result in await self._run([inputs])]

    async def _run(self, calls: Sequence[_Inputs]) -> list[Reply | CallError]:
        """The results of the first few calls. Only the last call can have failed."""
        made: list[_Call] = []

        def call_in_turn() -> None:
            deadline = time.monotonic() + _SECONDS_PER_CHUNK
            for inputs in calls:
                made.append(call := self._call_once(inputs))
                if not call.succeeded or time.monotonic() > deadline:
                    break

        if self.is_async:
            call_in_turn()
        else:
            try:
                await on_main_thread(call_in_turn)
            except InterruptedError as error:  # Ctrl-C costs only the call that it interrupted.
                made += [_Call(inputs).failed(error) for inputs in calls[len(made) :][:1]]
        last = made[-1]
        if last.pending:
            await self._await(last)
        if last.expected_messages and self._options.conversational is None:
            self._conversational = True
            last.results = await self._run([last.inputs])
        elif last.answered_only_one and self._arguments.may_take_one:
            self._takes_one = True
            last.results = await self._run_group(last.inputs)
        return [result for call in made for result in call.results]

    def _call_once(self, inputs: _Inputs) -> _Call:
        call = _Call(inputs, None if self._conversational else MessageSpy())
        try:
            args, keywords = self._arguments.bind(inputs, call.spy)
        except Exception as error:
            return call.failed(error)
        try:
            returned = self._function(*args, **keywords)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return call.failed(_FunctionError.of(error))
        if inspect.isawaitable(returned):
            call.pending = returned
        else:
            self._read_returned(call, returned)
        return call

    async def _await(self, call: _Call) -> None:
        try:
            returned = await cast(Awaitable[Any], call.pending)
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, KeyboardInterrupt | GeneratorExit) or (task and task.cancelling()):
                raise
            call.failed(_FunctionError.of(error))
        else:
            self._read_returned(call, returned)

    def _read_returned(self, call: _Call, returned: Any) -> None:
        try:
            values = self._one_for_each(call, returned) if self.takes_groups else [returned]
            call.results = list(map(self._reply, values))
        except Exception as error:
            call.failed(error)

    def _one_for_each(self, call: _Call, returned: Any) -> Sequence[Any]:
        if isinstance(returned, Mapping) and "rewards" in returned:
            returned = returned["rewards"]
        values = _to_python(returned)
        if self._arguments.convention is OPENRLHF and not isinstance(values, list | tuple):
            values = [values]
        if not isinstance(values, list | tuple) or len(values) != len(call.inputs):
            call.answered_only_one = isinstance(values, list | tuple) and len(values) == 1
            expected = f"a list with one number for each of the {len(call.inputs)} responses"
            raise _wrong_type(returned, expected)
        return list(returned) if getattr(returned, "ndim", 0) else values

    def _reply(self, value: Any) -> Reply | CallError:
        convention, cost = self._arguments.convention, None
        try:
            cost = _cost(value)
            if self._arguments.rates_steps:
                return Reply(_read_step_scores(value))
            if value is None and convention is TRL:
                return Reply(None)
            if isinstance(value, Mapping):
                if convention is TRACES:
                    value = math.fsum(value.values()), value
                elif convention is PYDANTIC_EVALS or any(map(_has_reason, value.values())):
                    value = _only_result(value)
            return Reply(read_reward(value), cost=cost)
        except Exception as error:
            failure = as_call_error(error)
            # A call without a score was paid for all the same.
            return failure if cost is None else Reply({"error": str(failure)}, cost=cost)

    def _show_traceback(self, error: _FunctionError) -> None:
        """Print the first traceback. The results keep the last line of each."""
        if not self._has_shown_traceback:
            self._has_shown_traceback = True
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
            "The function returned a failing verdict with a `score` of 0.5 or more, which may be a "
            "confidence and not a reward. Return only the verdict, or only the probability of a "
            "pass. If the verdict is one term of the reward, put it under `components`."
        )
    # autoevals keeps the reasoning in `metadata`.
    places = fields, _fields(fields.get("metadata"))
    texts = (place.get(key) for place in places for key in _REASONING_KEYS)
    reasoning = next((text for text in texts if isinstance(text, str)), None)
    parts = fields["components"] if isinstance(fields.get("components"), Mapping) else fields
    components = {str(name): float(_to_python(v)) for name, v in parts.items() if _is_finite(v)}
    if not (reasoning or components):
        return score
    return {"score": score, "reply": reasoning, "components": components or None}


def _cost(result: Any) -> float | None:
    cost = None if type(result) in (float, int, bool) else _fields(result).get("cost")
    return float(cost) if isinstance(cost, Real | Decimal) and 0 <= float(cost) < math.inf else None


def _only_result(returned: Mapping[str, Any]) -> dict[str, Any]:
    """pydantic-evals gives each result under its own name. Beside a score, the assertion counts."""
    values = {name: v.value if _has_reason(v) else v for name, v in returned.items()}
    names = [name for name, value in values.items() if isinstance(value, bool)] or list(values)
    if len(names) != 1:
        raise CallError(
            f"The evaluator returned {len(values)} results ({printable(', '.join(values), 200)}). "
            "Wrap it in a function that returns only the result to test."
        )
    reasons = (v.reason for v in (returned[names[0]], *returned.values()) if _has_reason(v))
    return {"score": values.pop(names[0]), "reason": next(reasons, None), "components": values}


def _has_reason(result: Any) -> bool:
    return type(result).__name__ == "EvaluationReason"


def _fields(result: Any) -> dict[Any, Any]:
    """The fields of a dict, a dataclass, a pydantic model, or a (score, details) pair."""
    if _has_reason(result):
        return {"score": result.value, "reason": result.reason}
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
        raise CallError(
            "The function returned a number that cannot be converted to a float."
        ) from None


def _read_step_scores(result: Any) -> list[float]:
    if not isinstance(_to_python(result), list | tuple):
        raise _wrong_type(result, "a list with one probability for each step")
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
    return CallError(f"The function returned {found}. It must return {expected}.")
