"""Builds a model from what the user typed, and checks that it suits the data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.options import json_object
from rmtests.core.questions import Question, Score
from rmtests.core.secrets import learn_secrets
from rmtests.core.text import digest, printable
from rmtests.models.base import Model, ModelSpec
from rmtests.models.combined import Combined, CombineOptions
from rmtests.models.function.loader import import_target, shared_imports
from rmtests.registry import MODELS

ModelLike = str | Mapping[str, Any] | Callable[..., Any] | tuple[Any, Any] | list[Any]


def parse_spec(
    given: ModelLike,
    *,
    named: Mapping[str, Mapping[str, Any]] | None = None,
    config_folder: Path | None = None,
    base_url: str | None = None,
    default_base_url: str | None = None,
    seed: int = 0,
    folder: Path | None = None,
) -> ModelSpec:
    """Read a spec, JSON options, a callable, a live model, a `named` model, or a list of these."""
    folder, named = folder or Path.cwd(), dict(named or {})
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = json_object(given, "--rm-model")
    options: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {"model": given}
    name = options.get("model")
    # Taken out, so that a list cannot hold itself.
    if isinstance(name, str) and (entry := named.pop(name.strip(), None)) is not None:
        options = {"model": options.pop("model"), **entry, **options}
        folder = config_folder or folder
    model = options.pop("model", None)
    if isinstance(model, tuple):
        return _live_spec(model, options, folder, seed)
    if callable(model) or hasattr(model, "evaluate"):
        if type(model).__module__.startswith(("transformers.models.", "peft.")):
            raise UsageError("Pass a transformers model with its tokenizer, as (model, tokenizer).")
        name = _name_of(model)
        return ModelSpec(f"py:{name}", "py", name, options, folder, seed, model)
    if isinstance(model, list):
        url = base_url or options.pop("base_url", default_base_url)
        parse = partial(parse_spec, named=named, config_folder=config_folder, default_base_url=url)
        parts = [parse(part, seed=seed, folder=folder) for part in model]
        text = " + ".join(part.text for part in parts)
        return _with_parts(ModelSpec(text, "combined", text, options, folder, seed), parts)

    if not isinstance(model, str) or not (text := model.strip()):
        raise UsageError(
            "The model's name is empty or missing. If it comes from a CI variable, set that "
            'variable. In JSON, give it as {"model": "NAME"}.'
        )
    kind, colon, target = text.partition(":")
    if kind.endswith(".py"):
        # As a judge's name, it would send the user's data to a provider.
        meant = f"py:{kind}:{target or 'FUNCTION'}"
        raise UsageError(f"The model {text!r} looks like a Python function. Write {meant}.")
    if not colon or kind not in MODELS:
        kind, target = "judge", text
    if not target.strip():
        raise UsageError(f"The model {text!r} has no name after the colon. Add one.")
    if base_url is not None:
        options["base_url"] = base_url
    elif default_base_url is not None and MODELS.load(kind).remote:
        options.setdefault("base_url", default_base_url)
    learn_secrets(options)
    return ModelSpec(text, kind, target, options, folder, seed)


def build_model(spec: ModelSpec) -> Model:
    with shared_imports():
        if not spec.parts:
            # Before a function's import, after which the user's modules may shadow those of Python.
            kind: type[Model] = MODELS.load(spec.kind)
            if spec.kind == "py" and not spec.in_memory:
                spec = _with_listed_functions(spec)
            if not spec.parts:
                return kind(spec)
        return Combined(spec, list(map(build_model, spec.parts)), spec.options)


def _with_listed_functions(spec: ModelSpec) -> ModelSpec:
    """If a `py:` spec names a list, each function in it is a part."""
    if not isinstance(functions := import_target(spec)[0], list | tuple):
        return spec
    source, each = spec.target.rpartition(":")[0], replace(spec, options={})
    parts = [
        replace(each, text=f"py:{source}:{_name_of(function)}", target=f"{spec.target}.{at}")
        for at, function in enumerate(functions)
    ]
    return _with_parts(spec, parts)


def _name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _with_parts(spec: ModelSpec, parts: Sequence[ModelSpec]) -> ModelSpec:
    """Options other than those of the combination go to every part that does not set them."""
    if not parts:
        raise UsageError("The list of models is empty. Name at least one.")
    own = {key: value for key, value in spec.options.items() if key in CombineOptions.model_fields}
    shared = {key: value for key, value in spec.options.items() if key not in own}
    learn_secrets(shared)

    def with_shared(part: ModelSpec) -> ModelSpec:
        part = replace(part, options={**shared, **part.options}, is_part=True)
        return _with_parts(part, part.parts) if part.parts else part

    return replace(spec, options=own, parts=tuple(map(with_shared, parts)))


def _live_spec(pair: Sequence[Any], options: dict[str, Any], folder: Path, seed: int) -> ModelSpec:
    if len(pair) != 2 or pair[0] is None:
        raise UsageError("A tuple must be (model, tokenizer). For several models, pass a list.")
    name = type(pair[0]).__name__
    kind = options.pop("kind", "prm" if name.endswith("TokenClassification") else "hf")
    if kind not in ("hf", "dpo", "prm"):
        raise UsageError(f'The "kind" of a live model must be "hf", "dpo" or "prm", not {kind!r}.')
    text = f"{kind}:{name}"
    return ModelSpec(text, kind, name, options, folder, seed, pair[0], tokenizer=pair[1])


_CRITERIA_REMEDIES = {
    "judge": "If one JSON reply has all criteria, set verdict_field as in 'scores.{criterion}'. "
    "Otherwise show {criterion} in the prompt, and ask for a verdict on that criterion only.",
    "py": "Give the function a parameter `criterion`, and use it.",
    "replay": "Record an object with a score for each criterion, or add a column `criterion`.",
}
_ONE_CRITERION = "To test a single criterion, use data that has only that one."


def check_distinguishes_criteria(model: Model, bench: str, questions: Iterable[Question]) -> None:
    """Refuse a model that would give one answer for several criteria."""
    asked = [each for each in questions if isinstance(each, Score) and each.context.criterion]
    criteria = {question.context.criterion.casefold() for question in asked}
    # A baseline is meant to show the result of ignoring the criterion.
    if len(criteria) < 2 or model.spec.kind == "baseline":
        return
    field = str(model.settings().get("verdict_field", ""))
    general = ".".join("{criterion}" if k.casefold() in criteria else k for k in field.split("."))
    if general != field:
        raise UsageError(
            f"{bench}: verdict_field = '{printable(field, 80)}' names one criterion, and would be "
            f"read for all of them. If one reply has all criteria, write "
            f"'{printable(general, 80)}'. Otherwise show {{criterion}} in the prompt, and use a "
            f'field with a neutral name, such as "score". {_ONE_CRITERION}'
        )
    seen: dict[object, str] = {}
    for question in asked:
        key = question.prompt, question.response, digest(model.inputs_read(question))
        other = seen.setdefault(key, criterion := question.context.criterion)
        if other.casefold() != criterion.casefold():
            remedies = filter(None, [_CRITERIA_REMEDIES.get(model.spec.kind), _ONE_CRITERION])
            raise UsageError(
                f"{bench}: the model cannot tell the criteria '{printable(other, 60)}' and "
                f"'{printable(criterion, 60)}' apart, so one answer would count for both. "
                f"{' '.join(remedies)}"
            )
