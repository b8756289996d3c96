"""A reward function's parameters, and the value that each one gets for a question."""

import ast
import copy
import inspect
import linecache
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from inspect import Parameter
from typing import Any, Literal

from rmtests.core.errors import UsageError
from rmtests.core.messages import as_messages, prompt_text, tools_of
from rmtests.core.questions import Context, RateSteps, Score
from rmtests.core.text import printable
from rmtests.models.base import ModelSpec

Convention = Literal["response", "steps", "trl", "verl"]

_PROMPT_NAMES = ("prompt", "problem", "question", "query", "instruction")
_RESPONSE_NAMES = ("response", "completion")
# Two parameters with such names are a response and its right answer, not a prompt and a response.
_LIKE_A_RESPONSE = re.compile(r"output|pred|answer|solution|response|completion|generat")
_LIKE_A_REFERENCE = re.compile(r"truth|gold|expected|label|(^|_)(gt|ref|reference)s?($|_)")
# The response's name in some of verl's own scorers.
_VERL_SCORER_NAMES = ("model_output", "predict_str")
_VERL_COLUMNS = ("data_source", "ground_truth", "extra_info")
# The arguments that TRL's trainer passes beside the data's columns.
_TRL_NAMES = (
    "prompts",
    "completions",
    "completion_ids",
    "trainer_state",
    "log_extra",
    "log_metric",
)
_FORMS = (
    "Give it the parameters (prompt, response), (messages) or (problem, steps), or those of a TRL "
    "(completions, **kwargs) or verl (data_source, solution_str, ground_truth, extra_info) "
    "reward function."
)


def _convention(parameters: Mapping[str, Parameter]) -> tuple[Convention, dict[str, str]] | None:
    if "completions" in parameters or "completion_ids" in parameters:
        return "trl", {name: name for name in _TRL_NAMES if name in parameters}
    roles = _first_role(parameters, _PROMPT_NAMES, "prompt")
    if "solution_str" in parameters:
        return "verl", {"solution_str": "response"}
    response = _first_role(parameters, _RESPONSE_NAMES, "response")
    if "steps" in parameters and not response:
        return "steps", {**roles, "steps": "steps"}
    if "messages" in parameters:
        # Beside a response of its own, the conversation stops before it.
        return "response", {**roles, **response, "messages": "history" if response else "messages"}
    if response:
        return "response", {**roles, **response}
    required = [name for name, p in parameters.items() if p.default is p.empty]
    if required[1:2] == ["ground_truth"] and required[0] in _VERL_SCORER_NAMES:
        return "verl", {required[0]: "response"}
    if len(required) == 2 and _may_be_prompt_and_response(*required):
        return "response", {required[0]: "prompt", required[1]: "response"}
    return None


def _may_be_prompt_and_response(first: str, second: str) -> bool:
    if second in _PROMPT_NAMES or _LIKE_A_REFERENCE.search(second):
        return False
    return not _LIKE_A_RESPONSE.search(first) or any(name in first for name in _PROMPT_NAMES)


def _first_role(
    parameters: Mapping[str, Parameter], names: tuple[str, ...], role: str
) -> dict[str, str]:
    return next(({name: role} for name in names if name in parameters), {})


def innermost(function: Any) -> Any:
    """The plain function behind partials, decorators and callable objects."""
    return [*_layers(function)][-1]


def _layers(function: Any) -> Iterator[Any]:
    yield function
    if hasattr(function, "__wrapped__"):
        yield from _layers(inspect.unwrap(function))
    elif isinstance(function, partial):
        yield from _layers(function.func)
    elif not inspect.isroutine(function):
        # A torch module's own `__call__` takes anything.
        method = getattr(function, "forward", function.__call__)
        yield from (method, inspect.unwrap(method))


def _unread_parameters(function: Callable[..., Any]) -> frozenset[str]:
    """The parameters that the function's source shows it never to read."""
    inner = innermost(function)
    # A decorator may read any of them.
    if not hasattr(inner, "__code__") or any(hasattr(f, "__wrapped__") for f in _layers(function)):
        return frozenset()
    code = inner.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, inner.__globals__))
    read = _names_by_function(source).get((code.co_name, code.co_firstlineno))
    if read is None or read & {"locals", "vars", "eval"}:
        return frozenset()
    return frozenset(code.co_varnames) - read


@lru_cache(maxsize=16)
def _names_by_function(source: str) -> dict[tuple[str, int], set[str]]:
    """The names in each function, by its name and first line. Lambdas on one line share them."""
    found: dict[tuple[str, int], set[str]] = {}
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
            found.setdefault((getattr(node, "name", "<lambda>"), line), set()).update(names)
    return found


class Arguments:
    """`renamed` has the column for each parameter whose name differs."""

    def __init__(
        self,
        function: Callable[..., Any],
        spec: ModelSpec,
        renamed: Mapping[str, str],
        tokenizer_name: str | None,
    ) -> None:
        self._spec, self._renamed, self._tokenizer_name = spec, renamed, tokenizer_name
        try:
            declared = inspect.signature(getattr(function, "forward", function)).parameters
        except (TypeError, ValueError):
            raise UsageError(f"{spec.text}: its parameters cannot be read. {_FORMS}") from None
        fixed = function.keywords if isinstance(function, partial) else {}
        self._parameters = {
            name: parameter
            for name, parameter in declared.items()
            if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
            and name not in fixed
        }
        if not (found := _convention(self._parameters)):
            names = ", ".join(declared)
            raise UsageError(
                f"{spec.text}: it is not clear what ({names}) should receive. {_FORMS}"
            )
        # A parameter that is not a column has a role: "prompt", "response", "steps" and so on.
        self.convention, self._roles = found
        # Frameworks' fixed signatures often have parameters that the code never reads.
        self._unread = _unread_parameters(function)
        kwargs = {name for name, p in declared.items() if p.kind is Parameter.VAR_KEYWORD}
        self._reads_kwargs = bool(kwargs - self._unread)
        self._takes_all_columns = self.convention == "trl" and bool(kwargs)
        if self._takes_all_columns:
            self._roles = {name: name for name in _TRL_NAMES if name not in fixed}
        if self.convention == "verl" and self._reads_kwargs:
            # verl passes them all by keyword, so the function may look for them there.
            for name in _VERL_COLUMNS:
                if name not in declared and name not in fixed:
                    self._parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=None)
        self._required = {
            name: None for name, p in self._parameters.items() if p.default is p.empty
        }
        self._positional = [p for p in self._parameters.values() if p.kind is p.POSITIONAL_ONLY]
        self._column_names = [n for n in self._parameters if n not in {*self._unread, *self._roles}]
        self._check()

    def _check(self) -> None:
        if self._needs("completion_ids") and self._tokenizer_name is None:
            raise UsageError(
                f"{self._spec.text} reads completion_ids. Add the model option tokenizer, with the "
                "Hub name or folder of your policy's tokenizer."
            )
        for name in self._renamed:
            if name in self._roles or not (self._takes_all_columns or name in self._parameters):
                raise UsageError(
                    f"{self._spec.text} has no parameter {name!r} that takes a column. "
                    'Write the option as {"columns": {"PARAMETER": "COLUMN"}}.'
                )

    def _needs(self, name: str) -> bool:
        return name in self._required and name not in self._unread

    def reads(self, name: str) -> bool:
        """Whether the function's code may use a value that is passed under this name."""
        return self._reads_kwargs or (name in self._parameters and name not in self._unread)

    @cached_property
    def tokenizer(self) -> Any:
        if self._tokenizer_name is None:
            return None
        from rmtests.models.local.chat import load_tokenizer

        return load_tokenizer(self._tokenizer_name, self._spec.folder)

    def bind(
        self, question: Score | RateSteps, conversational: bool
    ) -> tuple[list[Any], dict[str, Any]]:
        """Arguments for a call. They are copies, which the function may change."""
        if values := self.columns(question.context):
            values = copy.deepcopy(values)
        takes_tools = self._takes_all_columns or "tools" in self._parameters
        if takes_tools and (tools := tools_of(question.prompt)):
            values["tools"] = tools
        if self.convention == "trl":
            assert isinstance(question, Score)
            offered = self._trl_values(question, conversational)
            values = {name: [value] for name, value in values.items()}
            values |= {name: offered[name] for name in self._roles if name in offered}
        else:
            values |= {name: _text(question, role) for name, role in self._roles.items()}
        # A required parameter with no value is unread, and gets None.
        values = self._required | values
        return [values.pop(p.name, p.default) for p in self._positional], values

    def _trl_values(self, question: Score, conversational: bool) -> dict[str, Any]:
        prompt, response = question.prompt, question.response
        values: dict[str, Any] = {
            "prompts": [as_messages(prompt) if conversational else prompt_text(prompt)],
            "completions": [as_messages((), response) if conversational else str(response)],
            "trainer_state": None,
            "log_extra": lambda *args, **keywords: None,
            "log_metric": lambda *args, **keywords: None,
        }
        if self.tokenizer is not None:
            ids = self.tokenizer.encode(response, add_special_tokens=False)
            eos = self.tokenizer.eos_token_id
            # A policy's finished completion ends with EOS, and the trainer passes that too.
            values["completion_ids"] = [ids if eos is None else [*ids, eos]]
        return values

    def columns(self, context: Context) -> dict[str, Any]:
        """The columns that the function asks for, by the names of its parameters."""
        asked = self._column_names
        if self._takes_all_columns:
            asked = asked + [n for n in (*context.columns, *self._renamed) if n not in self._roles]
        if not asked:
            return {}
        offered = _offered_columns(context, verl=self.convention == "verl")
        found = {}
        for name in asked:
            column = self._renamed.get(name, name)
            if column in offered:
                found[name] = offered[column]
            elif (self._needs(name) and name != "tools") or name in self._renamed:
                present = printable(", ".join(context.columns), 300) or "none"
                raise UsageError(
                    f"{self._spec.text} needs the column {column!r}, which the data lacks in some "
                    f"or all rows (other columns there: {present}). Add it, or name another with "
                    f'the model option {{"columns": {{"{name}": "COLUMN"}}}}.'
                )
        return found


def _text(question: Score | RateSteps, role: str) -> Any:
    if role == "prompt":
        return prompt_text(question.prompt)
    if isinstance(question, RateSteps):
        return list(question.steps)
    if role == "response":
        return str(question.response)
    return as_messages(question.prompt, question.response if role == "messages" else None)


def _offered_columns(context: Context, *, verl: bool) -> dict[str, Any]:
    derived: dict[str, Any] = {"subset": context.subset} if context.subset else {}
    if verl:
        derived |= {"data_source": context.subset, "extra_info": dict(context.columns)}
        # Where verl's own data sets keep it.
        nested = context.columns.get("reward_model")
        if isinstance(nested, Mapping) and "ground_truth" in nested:
            derived["ground_truth"] = nested["ground_truth"]
    return {**derived, **context.columns}
