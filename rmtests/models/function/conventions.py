"""How each trainer calls a reward function, and how a function's signature shows its trainer."""

import ast
import inspect
import linecache
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

# A role is what a parameter gets in place of a column. These can be named in `columns`.
ROLES = ("prompt", "response", "messages", "text", "row")
# The roles that hold the response.
RESPONSE_ROLES = ("response", "messages", "text", "completion", "steps", "sample", "trace")

_PROMPT_NAMES = ("prompt", "problem", "question", "query", "instruction")
_LIKE_A_PROMPT = re.compile(r"prompt|problem|question|query|instruction|input|context|request|task")
_LIKE_A_RESPONSE = re.compile(
    r"output|pred|answer|solution|response|completion|generat|reply|candidate|text"
)
_LIKE_A_REFERENCE = re.compile(r"truth|gold|expected|label|(^|_)(gt|ref|reference)s?($|_)")
_LIKE_A_ROW = re.compile(r"(^|_)(row|item|entry|example|sample|record|doc|data|info|meta\w*)s?$")
# The response's name in some of verl's own scorers.
_VERL_SCORER_NAMES = ("model_output", "predict_str")


@dataclass(frozen=True)
class Convention:
    name: str
    # Any of these parameters shows that a function follows it.
    marks: tuple[str, ...] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    # Whether each argument is a list with an item for each response of a group.
    takes_lists: bool = False
    # The arguments that the trainer always passes, so that the function finds them in **kwargs.
    always: tuple[str, ...] = ()


_TRL_NAMES = (
    "prompts",
    "completions",
    "completion_ids",
    "trainer_state",
    "log_extra",
    "log_metric",
)
# ms-swift and the group functions of verifiers call in the same way, with a few more arguments.
TRL = Convention(
    "trl",
    ("completions", "completion_ids"),
    {name: name for name in _TRL_NAMES}
    | {"prompts": "chat_prompt", "completions": "completion", "messages": "messages"}
    | {"response_token_ids": "completion_ids"},
    takes_lists=True,
    always=_TRL_NAMES,
)
VERL = Convention(
    "verl",
    ("solution_str",),
    {"solution_str": "response"},
    always=("data_source", "ground_truth", "extra_info"),
)
VERL_BATCH = Convention(
    "verl",
    ("solution_strs",),
    {"solution_strs": "response"},
    takes_lists=True,
    always=("data_sources", "ground_truths", "extra_infos"),
)
OPENRLHF = Convention("openrlhf", ("queries",), {"queries": "text", "prompts": "prompt"}, True)
LISTS = Convention("lists", ("responses",), {"responses": "response", "prompts": "prompt"}, True)
VERIFIERS = Convention(
    "verifiers",
    roles={"completion": "completion", "prompt": "chat_prompt"},
    always=("prompt", "answer", "info", "state", "task"),
)
# verifiers from 0.4 on.
TRACES = Convention("traces", ("trace",), {"trace": "trace"})
OPENAI = Convention("openai", roles={"sample": "sample", "item": "row"})
PLAIN = Convention("plain")
AUTOEVALS = Convention(
    "autoevals", roles={"input": "prompt", "output": "response"}, always=("input", "expected")
)
OPENEVALS = Convention("openevals", roles={"inputs": "prompt", "outputs": "response"})
# Its one parameter gets an object with these fields.
PYDANTIC_EVALS = Convention(
    "pydantic-evals",
    roles={"inputs": "prompt", "output": "response"},
    always=("inputs", "output", "expected_output"),
)
# What these libraries call the reference answer. A column with any usual name for one fills it.
REFERENCES = {"expected", "reference_outputs", "expected_output"}


def convention_of(names: Collection[str], required: list[str]) -> tuple[Convention, dict[str, str]]:
    """The convention that these parameters show, and the roles that it gives them."""
    for convention in (TRL, VERL, VERL_BATCH):
        if any(mark in names for mark in convention.marks):
            return convention, dict(convention.roles)
    roles = next(({name: "prompt"} for name in _PROMPT_NAMES if name in names), {})
    if "response" in names or "completion" in names:
        # Beside a response of its own, the conversation stops before it.
        roles["messages"] = "history"
        if "response" in names:
            return PLAIN, roles | {"response": "response"}
        return VERIFIERS, roles | dict(VERIFIERS.roles)
    if "steps" in names or "messages" in names:
        return PLAIN, roles | ({"steps": "steps"} if "steps" in names else {"messages": "messages"})
    for convention in (LISTS, OPENRLHF, TRACES):
        if any(mark in names for mark in convention.marks):
            return convention, dict(convention.roles)
    if required == ["ctx"]:
        return PYDANTIC_EVALS, dict(PYDANTIC_EVALS.roles)
    if "output" in names and not roles and ("input" in names or "expected" in names):
        return AUTOEVALS, dict(AUTOEVALS.roles)
    if "outputs" in names and "reference_outputs" in names:
        return OPENEVALS, dict(OPENEVALS.roles)
    if required == list(OPENAI.roles):
        return OPENAI, dict(OPENAI.roles)
    if required[1:2] == ["ground_truth"] and required[0] in _VERL_SCORER_NAMES:
        return VERL, {required[0]: "response"}
    if len(required) == 2 and _are_prompt_and_response(*required):
        return PLAIN, {required[0]: "prompt", required[1]: "response"}
    return PLAIN, roles


def _are_prompt_and_response(first: str, second: str) -> bool:
    """Names such as `p` and `r` say nothing, and then the order decides."""
    if second in _PROMPT_NAMES or _LIKE_A_REFERENCE.search(second) or _LIKE_A_ROW.search(second):
        return False
    return len(first.strip("_")) < 2 or bool(_LIKE_A_PROMPT.search(first))


def likely_mapping(names: list[str]) -> dict[str, str]:
    """A guess at the option `columns` for these parameters, which the user is to check."""
    guess = {}
    for name in names:
        if _LIKE_A_PROMPT.fullmatch(name.removesuffix("s")):
            guess[name] = "prompt"
        elif _LIKE_A_ROW.search(name):
            guess[name] = "row"
    others = [name for name in names if name not in guess and not _LIKE_A_REFERENCE.search(name)]
    response = next(
        filter(_LIKE_A_RESPONSE.search, others), next(iter(others or names), "PARAMETER")
    )
    return {response: "response"} | {name: guess[name] for name in guess if name != response}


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


class Reads(NamedTuple):
    """What a function's source shows about its parameters."""

    unread: frozenset[str] = frozenset()
    # Each parameter with each key that is looked up in it, as in `kwargs.get("answer")`.
    keys: frozenset[tuple[str, str | int]] = frozenset()


def parameter_reads(function: Callable[..., Any]) -> Reads:
    inner = innermost(function)
    if not hasattr(inner, "__code__"):
        return Reads()
    code = inner.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, inner.__globals__))
    nodes = _nodes_by_function(source).get((code.co_name, code.co_firstlineno), [])
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    keys = frozenset(filter(None, map(_lookup, nodes)))
    # A decorator may read any of them.
    is_decorated = any(hasattr(layer, "__wrapped__") for layer in _layers(function))
    if not nodes or is_decorated or names & {"locals", "vars", "eval"}:
        return Reads(keys=keys)
    return Reads(frozenset(code.co_varnames) - names, keys)


def _lookup(node: ast.AST) -> tuple[str, str | int] | None:
    match node:
        case ast.Subscript(ast.Name(name), ast.Constant(str(key) | int(key)), ast.Load()):
            return name, key
        case ast.Call(ast.Attribute(ast.Name(name), "get" | "pop"), [ast.Constant(str(key)), *_]):
            return name, key
        case ast.Attribute(ast.Name("ctx"), "metadata"):
            return "ctx", "metadata"
    return None


@lru_cache(maxsize=16)
def _nodes_by_function(source: str) -> dict[tuple[str, int], list[ast.AST]]:
    """The nodes of each function, by its name and first line. Lambdas on one line share them."""
    found: dict[tuple[str, int], list[ast.AST]] = {}
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((getattr(node, "name", "<lambda>"), line), []).extend(ast.walk(node))
    return found
