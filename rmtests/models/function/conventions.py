"""How each trainer calls a reward function, and how a function's signature shows its trainer."""

import ast
import inspect
import linecache
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from rmtests.core.questions import GOLD_NAMES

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


@dataclass(frozen=True)
class Convention:
    name: str
    # The role of each parameter that gets no column.
    roles: Mapping[str, str] = field(default_factory=dict)
    # Whether each argument is a list with an item for each response of a group.
    takes_lists: bool = False
    # The arguments that the trainer always passes, so that the function finds them in **kwargs.
    always: tuple[str, ...] = ()
    # The columns that may fill a parameter, after the column of its name and the gold answer.
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # What the trainer passes if the row has no such column, made from the row and its subset.
    defaults: Callable[[dict[str, Any], str], dict[str, Any]] = lambda row, subset: {}


_TRL_NAMES = ("completion_ids", "trainer_state", "log_extra", "log_metric")
# ms-swift and the group functions of verifiers call in the same way, with a few more arguments.
TRL = Convention(
    "trl",
    {name: name for name in (*_TRL_NAMES, "messages")}
    | {"prompts": "chat_prompt", "completions": "completion"}
    | {"response_token_ids": "completion_ids"},
    takes_lists=True,
    always=("prompts", "completions", *_TRL_NAMES),
    defaults=lambda row, subset: (
        {"infos": row.get("info", {}), "states": row, "tasks": row.get("task", row)}
        | {"finish_reason": "stop", "is_truncated": False}
    ),
)
VERL = Convention(
    "verl",
    {"solution_str": "response"},
    always=("data_source", "ground_truth", "extra_info"),
    defaults=lambda row, subset: {"data_source": subset, "extra_info": row},
)
VERL_BATCH = replace(
    VERL,
    roles={"solution_strs": "response"},
    takes_lists=True,
    always=("data_sources", "ground_truths", "extra_infos"),
)
LISTS = Convention("lists", {"responses": "response", "prompts": "prompt"}, takes_lists=True)
# Its flag `label_key` may name any column, so the gold answer comes before a column `label`.
OPENRLHF = Convention(
    "openrlhf",
    {"queries": "text", "prompts": "prompt"},
    takes_lists=True,
    aliases={"labels": ("label",)},
)
VERIFIERS = Convention(
    "verifiers",
    {"completion": "completion", "prompt": "chat_prompt"},
    always=("prompt", "answer", "info", "state", "task"),
    defaults=lambda row, subset: {"info": {}, "state": row, "task": row},
)
# verifiers from 0.4 on.
TRACES = Convention("traces", {"trace": "trace"}, defaults=VERIFIERS.defaults)
OPENAI = Convention("openai", {"sample": "sample"})

# The libraries of judges call the reference answer by these names. Any usual column fills them.
_EXPECTED = ("expected", "expected_output", "reference_outputs")
_REFERENCES = dict.fromkeys(_EXPECTED, (*_EXPECTED, "reference_output", *GOLD_NAMES))
AUTOEVALS = Convention(
    "autoevals",
    {"input": "prompt", "output": "response"},
    always=("input", "expected"),
    aliases=_REFERENCES,
)
OPENEVALS = Convention(
    "openevals", {"inputs": "prompt", "outputs": "response"}, aliases=_REFERENCES
)
# Its one parameter, `ctx`, gets an object with these fields.
PYDANTIC_EVALS = Convention(
    "pydantic-evals",
    {"inputs": "prompt", "output": "response"},
    always=("inputs", "output", "expected_output"),
    aliases=_REFERENCES,
    defaults=lambda row, subset: {"metadata": row},
)


def convention_of(names: Collection[str], required: list[str]) -> Convention:
    """The convention that a function's parameters show."""
    if "completions" in names or "completion_ids" in names:
        return TRL
    if "solution_str" in names or "solution_strs" in names:
        return VERL if "solution_str" in names else VERL_BATCH
    prompt = next(({name: "prompt"} for name in _PROMPT_NAMES if name in names), {})
    # Beside a parameter for the response, `messages` stops before the response.
    before_response = prompt | {"messages": "history"}
    if "response" in names:
        return Convention("plain", before_response | {"response": "response"})
    if "completion" in names:
        return replace(VERIFIERS, roles={**before_response, **VERIFIERS.roles})
    for name in ("steps", "messages"):
        if name in names:
            return Convention("plain", prompt | {name: name})
    for name, convention in {"responses": LISTS, "queries": OPENRLHF, "trace": TRACES}.items():
        if name in names:
            return convention
    if "output" in names and not prompt and ("input" in names or "expected" in names):
        return AUTOEVALS
    if "outputs" in names and "reference_outputs" in names:
        return OPENEVALS
    match required:
        case ["ctx"]:
            return PYDANTIC_EVALS
        case ["sample", "item"]:
            return OPENAI
        case ["model_output" | "predict_str" as name, "ground_truth", *_]:  # verl's own scorers.
            return replace(VERL, roles={name: "response"})
        case [first, second] if _are_prompt_and_response(first, second):
            return Convention("plain", {first: "prompt", second: "response"})
    return Convention("plain", prompt)


def _are_prompt_and_response(first: str, second: str) -> bool:
    """Names such as `p` and `r` say nothing, and then the order decides."""
    if second in _PROMPT_NAMES or _LIKE_A_REFERENCE.search(second) or _LIKE_A_ROW.search(second):
        return False
    return len(first.strip("_")) < 2 or bool(_LIKE_A_PROMPT.search(first))


def likely_mapping(names: list[str]) -> dict[str, str]:
    """A guess at the option `columns` for these parameters, which the user is to check."""
    guess = {name: "row" for name in names if _LIKE_A_ROW.search(name)}
    guess |= {name: "prompt" for name in names if _LIKE_A_PROMPT.fullmatch(name.removesuffix("s"))}
    others = [name for name in names if name not in guess and not _LIKE_A_REFERENCE.search(name)]
    response, *_ = *filter(_LIKE_A_RESPONSE.search, others), *others, *names, "PARAMETER"
    return guess | {response: "response"}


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


def parameter_reads(function: Callable[..., Any]) -> tuple[set[str], set[tuple[str, str | int]]]:
    """The parameters that the source never reads, and its look-ups such as `kwargs["answer"]`."""
    inner = innermost(function)
    if not hasattr(inner, "__code__"):
        return set(), set()
    code = inner.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, inner.__globals__))
    nodes = _nodes_by_function(source).get((code.co_name, code.co_firstlineno), [])
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    lookups = set(filter(None, map(_lookup, nodes)))
    # A decorator may read any of them.
    is_decorated = any(hasattr(layer, "__wrapped__") for layer in _layers(function))
    if not nodes or is_decorated or names & {"locals", "vars", "eval"}:
        return set(), lookups
    return set(code.co_varnames) - names, lookups


def _lookup(node: ast.AST) -> tuple[str, str | int] | None:
    """The variable's name, and the key."""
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
