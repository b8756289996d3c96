"""Builds a model from what the user typed, and checks that it suits the data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from rmtests.core.errors import UsageError
from rmtests.core.options import json_object
from rmtests.core.questions import Question, Score
from rmtests.core.secrets import learn_secrets
from rmtests.core.text import digest, printable
from rmtests.models.base import Model, ModelSpec
from rmtests.models.combined import Combined, CombineOptions
from rmtests.models.function.loader import FunctionListError, import_function, shared_imports
from rmtests.registry import MODELS

ModelLike = str | Mapping[str, Any] | Callable[..., Any] | tuple[Any, Any] | list[Any]
_OWN_OPTIONS = CombineOptions.model_fields.keys()


@dataclass(frozen=True)
class LiveSpec(ModelSpec):
    """A transformers model in memory, which is its `function`."""

    tokenizer: Any = None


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
            raise UsageError("Pass a live model with its tokenizer, as (model, tokenizer).")
        name = getattr(model, "__name__", type(model).__name__)
        return ModelSpec(f"py:{name}", "py", name, options, folder, seed, model)
    if isinstance(model, list):
        url = base_url or options.pop("base_url", default_base_url)
        parse = partial(parse_spec, named=named, config_folder=config_folder, default_base_url=url)
        parts = [parse(part, seed=seed, folder=folder) for part in model]
        text = " + ".join(part.text for part in parts)
        return _with_parts(ModelSpec(text, "combined", text, options, folder, seed), parts)

    text = _model_name(model)
    kind, colon, target = text.partition(":")
    if not colon or kind not in MODELS:
        kind, target = "judge", text
    if not target.strip():
        raise UsageError(f"The model {text!r} names nothing. Add the model after the colon.")
    if base_url is not None:
        options["base_url"] = base_url
    elif default_base_url is not None and MODELS.load(kind).remote:
        options.setdefault("base_url", default_base_url)
    learn_secrets(options)
    return ModelSpec(text, kind, target, options, folder, seed)


def build_model(spec: ModelSpec) -> Model:
    with shared_imports():
        if not spec.parts:
            try:
                if spec.kind == "py" and not spec.in_memory and spec.options.keys() & _OWN_OPTIONS:
                    import_function(spec)  # A list must show before these options are refused.
                return cast(Model, MODELS.load(spec.kind)(spec))
            except FunctionListError as found:
                each = replace(spec, options={})
                parts = [replace(each, text=text, target=target) for text, target in found.items]
                spec = _with_parts(spec, parts)
        return Combined(spec, list(map(build_model, spec.parts)), spec.options)


def _with_parts(spec: ModelSpec, parts: Sequence[ModelSpec]) -> ModelSpec:
    """Options other than those of the combination go to every part that does not set them."""
    if not parts:
        raise UsageError("The list of models is empty. Name at least one.")
    own = {key: value for key, value in spec.options.items() if key in _OWN_OPTIONS}
    shared = {key: value for key, value in spec.options.items() if key not in own}
    learn_secrets(shared)

    def with_shared(part: ModelSpec) -> ModelSpec:
        part = replace(part, options={**shared, **part.options}, is_part=True)
        return _with_parts(part, part.parts) if part.parts else part

    return replace(spec, options=own, parts=tuple(map(with_shared, parts)))


def _live_spec(pair: tuple[Any, ...], options: dict[str, Any], folder: Path, seed: int) -> LiveSpec:
    if len(pair) != 2:
        raise UsageError(f"A live model is (model, tokenizer), and this has {len(pair)} items.")
    name = type(pair[0]).__name__
    kind = options.pop("kind", "prm" if name.endswith("TokenClassification") else "hf")
    if kind not in ("hf", "dpo", "prm"):
        raise UsageError(f'The "kind" of a live model is "hf", "dpo" or "prm", not {kind!r}.')
    return LiveSpec(f"{kind}:{name}", kind, name, options, folder, seed, pair[0], tokenizer=pair[1])


def _model_name(text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise UsageError(
            "The model's name is empty or missing. If it comes from a CI variable, set that "
            'variable. In JSON, give it as {"model": "NAME"}.'
        )
    return text.strip()


_REMEDIES = {
    "judge": "If one JSON reply has all criteria, set verdict_field as in 'scores.{criterion}'. "
    "Otherwise show {criterion} in its prompt, and have it ask for that one verdict.",
    "py": "Give the function a parameter `criterion`, and use it.",
    "replay": "Record an object with a score for each criterion, or add a column `criterion`.",
}
_ONE_AT_A_TIME = "To test one score on one criterion, make that criterion a data set of its own."


def check_distinguishes_criteria(model: Model, bench: str, questions: Iterable[Question]) -> None:
    """Questions with equal keys share an answer, whatever the kind of model."""
    # A baseline is meant to show the result of ignoring the criterion.
    if model.spec.kind == "baseline":
        return
    by_texts: dict[object, list[Score]] = {}
    criteria: set[str] = set()
    for question in questions:
        if isinstance(question, Score) and question.context.criterion:
            by_texts.setdefault((question.prompt, question.response), []).append(question)
            criteria.add(question.context.criterion.casefold())
    if len(criteria) < 2:
        return
    field = str(model.settings().get("verdict_field", ""))
    if not criteria.isdisjoint(field.casefold().split(".")):
        general = ("{criterion}" if key.casefold() in criteria else key for key in field.split("."))
        raise UsageError(
            f"{bench}: verdict_field = '{printable(field, 80)}' names one criterion, and would be "
            f"read for all of them. If one reply has all criteria, write "
            f"'{printable('.'.join(general), 80)}'. Otherwise show {{criterion}} in the prompt, "
            f'and ask for its verdict in a field with a neutral name, such as "score". '
            f"{_ONE_AT_A_TIME}"
        )
    for same_texts in (group for group in by_texts.values() if len(group) > 1):
        seen: dict[str, str] = {}
        for question in same_texts:
            criterion = question.context.criterion
            other = seen.setdefault(digest(model.inputs_read(question)), criterion)
            if other.casefold() != criterion.casefold():
                remedies = filter(None, [_REMEDIES.get(model.spec.kind), _ONE_AT_A_TIME])
                raise UsageError(
                    f"{bench}: the model cannot tell the criteria '{printable(other, 60)}' and "
                    f"'{printable(criterion, 60)}' apart, so one answer would count for both. "
                    f"{' '.join(remedies)}"
                )
