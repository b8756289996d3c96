"""A judge with a prompt of its own, as a named model of the config."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.models.judge.guessing import further_advice, guess_verdict_field, guess_verdict_labels
from rmtests.models.remote.template import read_template
from rmtests.models.spec import build_model, parse_spec
from rmtests.run.config import Config

_NAME = "judge"
_OWN_FORMAT = {"verdict_field", "verdict_pattern", "verdict_labels"}
_TEMPLATES = ("template", "rating_template", "critic_template", "stories_template")


@dataclass(frozen=True)
class ModelChoice:
    # For --rm-model.
    spec: str | None
    # The tables under [tool.rmtests.models].
    named: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def choose_model(model: str | None, template: str | None, config: Config) -> ModelChoice:
    """Any other model is passed on as it was given."""
    spec = None if model is None else parse_spec(model)
    if spec is None or spec.kind != "judge" or spec.target in config.settings.models:
        if template is not None:
            raise UsageError("--template is a judge's prompt. Name the judge's model with --model.")
        return ModelChoice(model)
    options = {"model": spec.text, **spec.options}
    options |= {} if template is None else {"template": template}
    if not (prompt := options.get("rating_template") or options.get("template")):
        return ModelChoice(model)
    build_model(parse_spec(options))
    guessed, notes = ({}, []) if options.keys() & _OWN_FORMAT else _verdict_format(prompt)
    options |= guessed
    if _has_null(options):
        return ModelChoice(json.dumps(options), notes=notes)
    for key in _TEMPLATES:
        if isinstance(options.get(key), str):
            options[key] = Path(os.path.relpath(options[key], config.folder)).as_posix()
    return ModelChoice(_NAME, {_NAME: options}, notes)


def _verdict_format(prompt: str | list[dict[str, str]]) -> tuple[dict[str, Any], list[str]]:
    text = read_template(Path(prompt)) if isinstance(prompt, str) else json.dumps(prompt)
    # In a list of messages, the JSON that the prompt shows is escaped.
    text = text.replace('\\"', '"').replace('"role"', "").replace('"content"', "")
    if (name := guess_verdict_field(text)) is None:
        return {}, []
    note = f"The judge answers in JSON, and its verdict is read from the field {name!r}."
    if labels := guess_verdict_labels(text, name):
        return {"verdict_field": name, "verdict_labels": labels}, [note]
    return {"verdict_field": name}, [note + further_advice(text, name)]


def _has_null(value: Any) -> bool:
    """TOML cannot write one."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_has_null, inner))
