"""A reward function's parameters, and the value that each one gets for a question."""

import copy
import inspect
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from rmtests.core.errors import MissingColumnError, UsageError
from rmtests.core.messages import as_messages, prompt_text, tools_of
from rmtests.core.questions import GOLD, GOLD_NAMES, Context, RateSteps, Score
from rmtests.core.secrets import json_or_none
from rmtests.core.text import printable
from rmtests.models.base import ModelSpec
from rmtests.models.function.conventions import (
    OPENAI,
    OPENEVALS,
    OPENRLHF,
    PYDANTIC_EVALS,
    RESPONSE_ROLES,
    ROLES,
    TRL,
    VERIFIERS,
    convention_of,
    likely_mapping,
    parameter_reads,
)

# Half way through a run, so that a schedule is at neither of its ends.
_STEP, _MAX_STEPS = 500, 1000
# The roles that have one value for a whole call.
_PER_CALL: Mapping[str, Callable[[], Any]] = {
    "trainer_state": lambda: SimpleNamespace(
        global_step=_STEP,
        max_steps=_MAX_STEPS,
        epoch=_STEP / _MAX_STEPS,
        num_train_epochs=1,
        num_input_tokens_seen=0,
        log_history=[],
        is_world_process_zero=True,
        is_local_process_zero=True,
    ),
    "log_extra": lambda: _ignore,
    "log_metric": lambda: _ignore,
}
# What verl adds to `extra_info` after a rollout of one turn.
_VERL_EXTRAS = {"num_turns": 2, "rollout_reward_scores": {}, "turn_scores": [], "tool_rewards": []}


class Arguments:
    """`mapping` is the option `columns`: a role or a column for each parameter that needs one."""

    # The policy's, for a function that reads token ids.
    tokenizer: Any = None

    def __init__(self, function: Any, spec: ModelSpec, mapping: Mapping[str, str]) -> None:
        self._spec = spec
        try:
            declared = inspect.signature(getattr(function, "forward", function)).parameters
        except (TypeError, ValueError):
            raise UsageError(
                f"{spec.text}: Python cannot inspect its signature. Wrap it in a function that "
                "takes (prompt, response)."
            ) from None
        fixed = function.keywords if isinstance(function, partial) else {}
        self._parameters = {
            name: parameter
            for name, parameter in declared.items()
            if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
            and name not in fixed
        }
        self._required = {n: None for n, p in self._parameters.items() if p.default is p.empty}
        self._positional = [p for p in self._parameters.values() if p.kind is p.POSITIONAL_ONLY]
        self.convention = convention = convention_of(self._parameters, list(self._required))
        # Frameworks' fixed signatures often have parameters that the code never reads.
        self._unread, lookups = parameter_reads(function)
        kwargs = {name for name, p in declared.items() if p.kind is Parameter.VAR_KEYWORD}
        if convention is PYDANTIC_EVALS:
            # The fields of its context are found as the keys of **kwargs are.
            kwargs, self._parameters, self._required, self._unread = {"ctx"}, {}, {}, set()
        self._reads_kwargs = bool(kwargs - self._unread)
        self._looked_up = sorted(str(key) for owner, key in lookups if owner in kwargs)
        self._takes_all_columns = convention is TRL and bool(kwargs)
        always = convention.always if self._reads_kwargs or self._takes_all_columns else ()
        names = [*self._parameters, *always, *self._looked_up, *(mapping if kwargs else ())]
        self._assign([name for name in dict.fromkeys(names) if name not in fixed], mapping)
        # A name such as `texts` means lists, but `outputs` of the libraries of judges is one text.
        texts = [name for name in mapping if self._roles.get(name) in ("response", "text")]
        is_plural = any(name.endswith("s") for name in texts)
        is_judge = convention in (OPENEVALS, PYDANTIC_EVALS)
        self.takes_lists = convention.takes_lists or (is_plural and not is_judge)
        self.rates_steps = "steps" in self._roles.values()
        self.response_name = next((n for n, r in self._roles.items() if r in RESPONSE_ROLES), "")
        # OpenRLHF's lists have one item, so a function may read only the first.
        reads_first = any((name, 0) in lookups for name in self._parameters)
        self.may_take_one = reads_first or convention is OPENRLHF
        self._check(declared)

    def _assign(self, names: list[str], mapping: Mapping[str, str]) -> None:
        """Give each name a role, a column of another name, or the column of its own name."""
        if (unknown := [name for name in mapping if name not in names]) and not self._spec.is_part:
            raise UsageError(
                f"{self._spec.text} has no parameter {unknown[0]!r}, which the model option "
                'columns names. Write the option as {"columns": {"PARAMETER": "COLUMN"}}.'
            )
        usual = self.convention.roles
        if self.convention is OPENAI:
            mapping = {"item": "row", **mapping}
        elif self.convention.name == "verl":
            # verl passes no other column, so an option such as `score=1.0` keeps its default.
            passed = {*usual, *self.convention.always, *self._required, *mapping}
            names = [name for name in names if name in passed]
        self._mapping = {name: mapping[name] for name in names if name in mapping}
        self._roles = {name: usual[name] for name in names if name in usual and name not in mapping}
        # "row" may be a column's name, and so may "text" if the response has a parameter already.
        has_response = any(role in RESPONSE_ROLES for role in self._roles.values())
        certain = {*ROLES} - ({"row", "text"} if has_response else {"row"})
        self._roles |= {name: role for name, role in self._mapping.items() if role in certain}
        self._column_names = [n for n in names if n not in self._unread and n not in self._roles]

    def _check(self, declared: Collection[str]) -> None:
        of_ids = {name for name, role in self._roles.items() if role == "completion_ids"}
        needed = {*self._looked_up, *self._required.keys() - self._unread}
        if of_ids & needed and not self._spec.options.get("tokenizer"):
            raise UsageError(
                f"{self._spec.text} reads the response's token ids. Add the model option "
                "tokenizer, with the Hub name or folder of your policy's tokenizer."
            )
        if not (self.response_name or of_ids):
            guess = likely_mapping(list(self._required or self._parameters)) | self._mapping
            raise UsageError(
                f"{self._spec.text}: it is not clear what ({', '.join(declared)}) should receive. "
                f"Add a model option such as {json.dumps({'columns': guess})}. It maps each "
                f"parameter to a column of the data, or to one of: {', '.join(ROLES)}."
            )

    def reads(self, name: str) -> bool:
        """Whether the function's code may use a value that is passed under this name."""
        return self._reads_kwargs or (name in self._parameters and name not in self._unread)

    # The columns, which are a part of a question's key.

    def columns(self, context: Context) -> dict[str, Any]:
        """The columns that the function asks for, by the names of its parameters."""
        asked = self._column_names
        if self._takes_all_columns:
            asked = asked + [name for name in context.columns if name not in self._roles]
        if not asked:
            return {}
        offered, found = self._offered(context), {}
        for name in asked:
            source = self._mapping.get(name, name)
            column = next((each for each in self._sources(name) if each in offered), None)
            is_needed = name in self._mapping or (name in self._required and name != "tools")
            if column is not None:
                found[name] = offered[column]
            elif self._mapping.get(name) == "text":
                continue  # With no such column, it is the role.
            elif is_needed or f"{source} (1)" in offered:  # Two columns may have that name.
                raise self._missing(name, context.columns)
        return found

    def check_columns(self, contexts: Sequence[Context]) -> None:
        """Refuse data that lacks a gold answer which the function looks up in **kwargs."""
        wanted = [name for name in self._looked_up if _is_gold(name)]
        if wanted and not any(name in self.columns(c) for c in contexts for name in wanted):
            raise self._missing(wanted[0], contexts[0].columns)

    def _sources(self, name: str) -> Iterator[str]:
        """The columns that may fill a parameter, in order of preference."""
        yield self._mapping.get(name, name)
        if name not in self._mapping:
            if self.takes_lists and name not in self.convention.aliases:
                yield name.removesuffix("s")
            if _is_gold(name):
                yield GOLD
            yield from self.convention.aliases.get(name, ())

    def _offered(self, context: Context) -> dict[str, Any]:
        """The row's columns, and what the trainer would give where the row has no such column."""
        row = dict(context.columns)
        derived = self.convention.defaults(row, context.subset)
        if context.subset:
            derived["subset"] = context.subset
        if "row" in self._mapping.values():
            derived["row"] = row
        # Where verl's own data sets keep it.
        nested = row.get("reward_model")
        if isinstance(nested, Mapping) and "ground_truth" in nested:
            derived["ground_truth"] = nested["ground_truth"]
        return derived | row

    def _missing(self, name: str, columns: Collection[str]) -> UsageError:
        column = self._mapping.get(name, name)
        golds = [each for each in columns if each in GOLD_NAMES] if _is_gold(name) else []
        option = json.dumps({"columns": self._mapping | {name: golds[0] if golds else "COLUMN"}})
        message = (
            f"{self._spec.text} needs the column {column!r}, which the data lacks in some or all "
            f"rows (their other columns: {printable(', '.join(columns), 300) or 'none'}). Add it, "
            f"or name another column with the model option {printable(option)}."
        )
        if name in ("parser", "judge"):
            message += f" To pass your rubric's {name}, use functools.partial(function, {name}=…)."
        return MissingColumnError(message, column)

    # The arguments of a call.

    def bind(
        self, questions: Sequence[Score | RateSteps], spy: "MessageSpy | None"
    ) -> tuple[list[Any], dict[str, Any]]:
        """Arguments for one question, or for a group. They are copies, which it may change.

        Where the trainer passes either strings or messages, it gets messages if there is no `spy`.
        """
        rows = [self._values(question, spy) for question in questions]
        values = rows[0]
        if self.takes_lists:
            names = dict.fromkeys(name for row in rows for name in row)
            values = {name: [row.get(name) for row in rows] for name in names}
        values |= {n: _PER_CALL[role]() for n, role in self._roles.items() if role in _PER_CALL}
        if self.convention is PYDANTIC_EVALS:
            unset = {"name": None, "expected_output": None, "duration": 0.0}
            return [SimpleNamespace(**unset | values, attributes={}, metrics={})], {}
        # A required parameter with no value is unread, and gets None.
        values = self._required | values
        return [values.pop(p.name, p.default) for p in self._positional], values

    def _values(self, question: Score | RateSteps, spy: "MessageSpy | None") -> dict[str, Any]:
        values = {
            name: value if isinstance(value, str) else self._as_in_rollout(name, value, question)
            for name, value in self.columns(question.context).items()
        }
        takes_tools = self._takes_all_columns or "tools" in self._parameters
        if takes_tools and (tools := tools_of(question.prompt)):
            values["tools"] = tools
        texts = {n: "text" for n in self._mapping if self._mapping[n] == "text" and n not in values}
        for name, role in (self._roles | texts).items():
            if role not in _PER_CALL and (role != "completion_ids" or self.tokenizer):
                values[name] = self._value(role, question, spy)
        return values

    def _as_in_rollout(self, name: str, value: Any, question: Score | RateSteps) -> Any:
        """A copy of a column's value, with what the trainer adds to it during a rollout."""
        value, kind = copy.deepcopy(value), name.removesuffix("s")
        if kind == "extra_info" and isinstance(value, dict | None):
            return copy.deepcopy(_VERL_EXTRAS) | (value or {})
        is_given = any(n in question.context.columns or n in self._mapping for n in (kind, name))
        if is_given or kind not in ("state", "task"):
            return value
        if kind == "task":
            return _AttrDict(value, prompt=prompt_text(question.prompt))
        chat = {n: self._value(role, question, None) for n, role in VERIFIERS.roles.items()}
        usual = {"answer": value.get(GOLD, ""), "info": {}, "trajectory": [], "is_truncated": False}
        return usual | value | chat

    def _value(self, role: str, question: Score | RateSteps, spy: "MessageSpy | None") -> Any:
        prompt = question.prompt
        if role == "prompt":
            return prompt_text(prompt)
        if isinstance(question, RateSteps):
            return list(question.steps)
        response = question.response
        match role:
            case "response":
                return str(response)
            case "text":
                return prompt_text(prompt) + str(response)
            case "chat_prompt" | "completion" if spy:
                return spy.watch(prompt_text(prompt) if role == "chat_prompt" else str(response))
            case "chat_prompt" | "completion":
                turns = as_messages(prompt) if role == "chat_prompt" else as_messages((), response)
                return list(map(_AttrDict, turns))
            case "completion_ids":
                # A policy's finished completion ends with EOS, and the trainer passes that too.
                ids = self.tokenizer.encode(response, add_special_tokens=False)
                return ids if (eos := self.tokenizer.eos_token_id) is None else [*ids, eos]
            case "sample":
                return {"output_text": str(response), "output_json": json_or_none(response)}
            case "trace":
                turns = list(map(_AttrDict, as_messages(prompt, response)))
                return _AttrDict(last_reply=response.strip(), messages=turns, info={}, state={})
        return as_messages(prompt, response if role == "messages" else None)


def _is_gold(parameter: str) -> bool:
    return parameter.removesuffix("s") in (*GOLD_NAMES, "label", "gt")


def _ignore(*args: Any, **keywords: Any) -> None:
    """Stands in for the trainer's logging."""


class _AttrDict(dict[str, Any]):
    """The messages, tasks and traces of verifiers have their fields as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class MessageSpy:
    """Notices a function that reads a string as a list of messages, even if it hides the error."""

    def __init__(self) -> None:
        self.is_watching = self.expected_messages = False

    def watch(self, text: str, *, is_item: bool = False) -> str:
        watched = _WatchedCharacter(text) if is_item else _WatchedText(text)
        watched.spy, self.is_watching = self, True
        return watched


class _WatchedText(str):
    spy: MessageSpy

    def __getitem__(self, key: Any) -> str:
        self.spy.expected_messages |= isinstance(key, str)
        found = super().__getitem__(key)
        return self.spy.watch(found, is_item=True) if isinstance(key, int) else found

    def __iter__(self) -> Iterator[str]:
        return (self.spy.watch(each, is_item=True) for each in super().__iter__())

    def __reduce_ex__(self, protocol: Any) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class _WatchedCharacter(_WatchedText):
    def __getattr__(self, name: str) -> Any:
        self.spy.expected_messages |= name in ("get", "role", "content")
        raise AttributeError(f"'str' object has no attribute {name!r}")
