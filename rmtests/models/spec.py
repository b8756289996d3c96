"""Builds a model from what the user typed, and checks that it suits the data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.options import json_object
from rmtests.core.questions import Question, Score
from rmtests.core.secrets import learn_secrets
from rmtests.core.text import digest, printable
from rmtests.models.base import Model, ModelSpec
from rmtests.registry import MODELS

ModelLike = str | Mapping[str, Any] | Callable[..., Any] | tuple[Any, Any]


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
) -> ModelSpec:
    """Read a spec, JSON options, a callable, a live model, or the name of a `named` model."""
    folder = Path.cwd()
    if callable(given):
        if type(given).__module__.startswith(("transformers.models.", "peft.")):
            raise UsageError("Pass a live model with its tokenizer, as (model, tokenizer).")
        name = getattr(given, "__name__", type(given).__name__)
        return ModelSpec(f"py:{name}", "py", name, {}, folder, seed, given)

    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = json_object(given, "--rm-model")
    options: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {"model": given}
    if isinstance(options.get("model"), tuple):
        return _live_spec(options, folder, seed)
    if named and (entry := named.get(_model_name(options))) is not None:
        options = {"model": options.pop("model"), **entry, **options}
        folder = config_folder or folder
    text = _model_name(options)
    del options["model"]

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
    model: Model = MODELS.load(spec.kind)(spec)
    return model


def _live_spec(options: dict[str, Any], folder: Path, seed: int) -> LiveSpec:
    pair = options.pop("model")
    if len(pair) != 2:
        raise UsageError(f"A live model is (model, tokenizer), and this has {len(pair)} items.")
    name = type(pair[0]).__name__
    kind = options.pop("kind", "prm" if name.endswith("TokenClassification") else "hf")
    if kind not in ("hf", "dpo", "prm"):
        raise UsageError(f'The "kind" of a live model is "hf", "dpo" or "prm", not {kind!r}.')
    return LiveSpec(f"{kind}:{name}", kind, name, options, folder, seed, pair[0], tokenizer=pair[1])


def _model_name(options: Mapping[str, Any]) -> str:
    text = options.get("model")
    if not isinstance(text, str) or not text.strip():
        raise UsageError(
            "The model's name is empty or missing. If it comes from a CI variable, set that "
            'variable. In JSON, give it as {"model": "NAME"}.'
        )
    return text.strip()


_REMEDIES = {
    "judge": "Show {criterion} in its prompt, and have it ask for that one verdict.",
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
    field = str(model.settings().get("verdict_field", ""))
    if not criteria.isdisjoint(field.casefold().split(".")):
        raise UsageError(
            f"{bench}: verdict_field = '{printable(field, 80)}' names one criterion, and would be "
            "read for all of them. Have the prompt ask for its verdict on {criterion} in a field "
            f'with a neutral name, such as "score". {_ONE_AT_A_TIME}'
        )
