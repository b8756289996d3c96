"""A reward function's parameters, and the value that each one gets for a question."""

import ast
import copy
import inspect
import linecache
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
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
_ACCEPTED_FORMS = (
    "Give it the parameters (prompt, response), (messages) or (problem, steps), or those of a TRL "
    "(completions, **kwargs) or verl (data_source, solution_str, ground_truth, extra_info) "
    "reward function."
)


@dataclass(frozen=True)
class Signature:
    convention: Convention
    parameters: Mapping[str, Parameter]
    # The role of each parameter that is not a column: "prompt", "response", "steps" and so on.
    roles: Mapping[str, str]
    # Parameters that the function's code never reads, as frameworks' fixed signatures often have.
    unread: frozenset[str]
    # Whether it takes every column, as TRL's functions do through **kwargs.
    takes_all_columns: bool
    # Whether its code may look into **kwargs.
    reads_kwargs: bool

    def needs(self, name: str) -> bool:
        """Whether the function cannot do without a value for this name."""
        parameter = self.parameters.get(name)
        return parameter is not None and _is_required(parameter) and name not in self.unread

    def reads(self, name: str) -> bool:
        """Whether the function's code may use a value that is passed under this name."""
        return self.reads_kwargs or (name in self.parameters and name not in self.unread)

    def bind(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Arguments for a call. A required parameter with no value is unread, and gets None."""
        keywords = {**self._required, **values}
        return [keywords.pop(p.name, p.default) for p in self._positional_only], keywords

    @cached_property
    def _required(self) -> dict[str, None]:
        return {name: None for name, found in self.parameters.items() if _is_required(found)}

    @cached_property
    def _positional_only(self) -> list[Parameter]:
        return [p for p in self.parameters.values() if p.kind is Parameter.POSITIONAL_ONLY]


def read_signature(function: Callable[..., Any], where: str) -> Signature:
    try:
        declared = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):
        raise UsageError(f"{where}: its parameters cannot be read. {_ACCEPTED_FORMS}") from None
    fixed = function.keywords if isinstance(function, partial) else {}
    parameters = {
        name: parameter
        for name, parameter in declared.parameters.items()
        if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        and name not in fixed
    }
    found = _convention(parameters)
    if found is None:
        names = ", ".join(declared.parameters)
        raise UsageError(
            f"{where}: it is not clear what ({names}) should receive. {_ACCEPTED_FORMS}"
        )
    convention, roles = found
    unread = _unread_parameters(function)
    kwargs = {p.name for p in declared.parameters.values() if p.kind is Parameter.VAR_KEYWORD}
    takes_all_columns = convention == "trl" and bool(kwargs)
    if takes_all_columns:
        roles = {name: name for name in _TRL_NAMES if name not in fixed}
    if convention == "verl" and kwargs - unread:
        # verl passes them all by keyword, so the function may look for them there.
        for name in _VERL_COLUMNS:
            if name not in declared.parameters and name not in fixed:
                parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=None)
    return Signature(
        convention, parameters, roles, unread, takes_all_columns, bool(kwargs - unread)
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
    required = [name for name, parameter in parameters.items() if _is_required(parameter)]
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


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty


def innermost(function: Any) -> Any:
    """The plain function behind partials, decorators and callable objects."""
    *_, last = _layers(function)
    return last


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
    def __init__(
        self,
        spec: ModelSpec,
        signature: Signature,
        renamed: Mapping[str, str],
        tokenizer_name: str | None,
    ) -> None:
        self._spec = spec
        self._signature = signature
        # The column for a parameter, where their names differ.
        self._renamed = renamed
        self._tokenizer_name = tokenizer_name
        not_columns = signature.unread | signature.roles.keys()
        self._column_parameters = [name for name in signature.parameters if name not in not_columns]
        self._check()

    def _check(self) -> None:
        signature, name = self._signature, self._spec.text
        if signature.needs("completion_ids") and self._tokenizer_name is None:
            raise UsageError(
                f"{name} reads completion_ids. Add the model option tokenizer, with the Hub name "
                "or folder of your policy's tokenizer."
            )
        for parameter in self._renamed:
            known = signature.takes_all_columns or parameter in signature.parameters
            if not known or parameter in signature.roles:
                raise UsageError(
                    f"{name} has no parameter {parameter!r} that takes a column. "
                    'Write the option as {"columns": {"PARAMETER": "COLUMN"}}.'
                )

    @cached_property
    def tokenizer(self) -> Any:
        if self._tokenizer_name is None:
            return None
        from rmtests.models.local.chat import load_tokenizer

        return load_tokenizer(self._tokenizer_name, self._spec.folder)

    def values(self, question: Score | RateSteps, conversational: bool) -> dict[str, Any]:
        """A value for each parameter. They are copies, which the function may change."""
        signature = self._signature
        if columns := self.columns(question.context):
            columns = copy.deepcopy(columns)
        takes_tools = signature.takes_all_columns or "tools" in signature.parameters
        if takes_tools and (tools := tools_of(question.prompt)):
            columns["tools"] = tools
        if signature.convention != "trl":
            return columns | {name: _text(question, role) for name, role in signature.roles.items()}
        assert isinstance(question, Score)
        offered = self._trl_values(question, conversational)
        batch_of_one = {name: [value] for name, value in columns.items()}
        return batch_of_one | {name: offered[name] for name in signature.roles if name in offered}

    def _trl_values(self, question: Score, conversational: bool) -> dict[str, Any]:
        prompt, response = question.prompt, question.response
        values: dict[str, Any] = {
            "prompts": [as_messages(prompt) if conversational else prompt_text(prompt)],
            "completions": [as_messages((), response) if conversational else str(response)],
            "trainer_state": None,
            "log_extra": _log_nothing,
            "log_metric": _log_nothing,
        }
        if self.tokenizer is not None:
            ids = self.tokenizer.encode(response, add_special_tokens=False)
            eos = self.tokenizer.eos_token_id
            # A policy's finished completion ends with EOS, and the trainer passes that too.
            values["completion_ids"] = [ids if eos is None else [*ids, eos]]
        return values

    def columns(self, context: Context) -> dict[str, Any]:
        """The columns that the function asks for, by the names of its parameters."""
        signature, asked = self._signature, self._column_parameters
        if signature.takes_all_columns:
            others = (n for n in (*context.columns, *self._renamed) if n not in signature.roles)
            asked = [*asked, *others]
        if not asked:
            return {}
        offered = _offered_columns(context, verl=signature.convention == "verl")
        found = {}
        for name in asked:
            column = self._renamed.get(name, name)
            if column in offered:
                found[name] = offered[column]
            elif (signature.needs(name) and name != "tools") or name in self._renamed:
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


def _log_nothing(*args: Any, **keywords: Any) -> None:
    """Stands in for the trainer's logging hooks."""
