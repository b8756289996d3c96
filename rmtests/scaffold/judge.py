"""The options of a judge with its own prompt: what its placeholders and its JSON mean."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.data.columns import columns_like
from rmtests.data.pairs import PAIR_ROLES
from rmtests.data.source import fold_name
from rmtests.models.judge.prompts import CRITERION
from rmtests.models.judge.reader import (
    guess_verdict_field,
    guess_verdict_labels,
    verdict_field_advice,
)
from rmtests.models.spec import build_model, check_distinguishes_criteria, parse_spec
from rmtests.models.template import (
    COMMON_NAMES,
    PlaceholderTemplate,
    jinja_variables,
    read_template,
)
from rmtests.run.config import Config
from rmtests.scaffold.data import LoadedData

_VERDICT_OPTIONS = {"verdict_field", "verdict_pattern", "verdict_labels"}
# Enough for several criteria of one row.
_SAMPLES_CHECKED = 50
_SIDES = ("response_a", "response_b")
_UNDER_TEST = {"response", "steps", *_SIDES}
_VARIABLE_OF_ROLE = {
    **{role: role for role in ("prompt", "response", "steps", "criterion", "subset")},
    **{"responses": "response", "a": _SIDES[0], "b": _SIDES[1]},
}
_KEY_OR_BRACE = re.compile(r'"([^"\n]{1,200})"\s{0,9}:(\s{0,99}\{(?=[{\s"]))?|[{}]')


def judge_options(
    model: str | None,
    template: str | None,
    benches: Sequence[LoadedData],
    config: Config,
    notes: list[str],
) -> dict[str, Any] | None:
    """None unless the model is a judge with its own prompt, and not yet in the config."""
    spec = None if model is None else parse_spec(model)
    if spec is None or spec.kind != "judge" or spec.target in config.settings.models:
        if template is not None:
            raise UsageError("--template needs an LLM judge. Name the judge's model with --model.")
        return None
    options = {"model": spec.text, **spec.options}
    options |= {} if template is None else {"template": template}
    keys = [key for key in ("rating_template", "template", "critic_template") if options.get(key)]
    if not keys:
        return None
    texts = [_text_of(options[key]) for key in keys]
    given = options.get("placeholders", {})
    for key, text in zip(keys, texts, strict=True) if isinstance(given, dict) else ():
        renamed, shown = _placeholders(text, options.get("placeholders", {}), benches)
        options |= {"placeholders": renamed} if renamed else {}
        if key == "template" and shown & _UNDER_TEST == {"steps"} and "critic_template" not in keys:
            options["critic_template"] = options.pop(key)
    if guessed := options.get("placeholders", {}) != given and options["placeholders"]:
        meanings = ", ".join(f"{{{name}}} is the {means}" for name, means in guessed.items())
        notes.append(f"In the judge's prompt, {meanings}.")
    if not options.keys() & _VERDICT_OPTIONS and options.keys() & {"template", "rating_template"}:
        options |= _verdict_format(texts[0], benches, notes)
    _check(options, benches)
    return options


def _text_of(prompt: object) -> str:
    text = read_template(Path(prompt)) if isinstance(prompt, str) else json.dumps(prompt)
    # In a list of messages, the JSON that the prompt shows is escaped.
    text = text.replace('\\"', '"').replace("\\n", "\n")
    return re.sub(r'"(role|content|messages)"(?=\s*:)', "", text)


def _placeholders(
    text: str, given: Mapping[str, str], benches: Sequence[LoadedData]
) -> tuple[dict[str, str], set[str]]:
    """The option `placeholders`, and the variables that the prompt shows with it."""
    known = {*COMMON_NAMES, *_UNDER_TEST, "completion", *given}
    names = PlaceholderTemplate(text, "", {}, strict=False).variables
    in_jinja = jinja_variables(text) or set()
    if is_jinja := bool(in_jinja & known or not names):
        names = in_jinja
    shown = {{"completion": "response", **given}.get(name, name) for name in names}
    read = [(c.rpartition(".")[2], role) for data in benches for c, role in data.roles.items()]
    roles = {c: "" for data in benches for s in data.samples[:1] for c in s.context.columns}
    roles |= {column.replace(" ", "_"): role for column, role in read}
    # One of several columns that were joined is not the whole prompt.
    is_joined = any([*data.roles.values()].count("prompt") > 1 for data in benches)
    role_of = {name: roles.get(fold_name(name.removeprefix("columns."))) for name in names - known}
    # A judge must not learn which side is chosen, so the one that is shown first is A.
    sides = iter(_SIDES)
    renamed: dict[str, str] = {}
    # Columns come first: beside the response's own column, {answer} is not the response.
    for name in sorted(role_of, key=lambda n: (role_of[n] is None, text.find(f"{{{n}}}"), n)):
        if (role := role_of[name]) is None:
            variable = _usual_meaning(fold_name(name), shown)
        elif role in ("chosen", "rejected"):
            variable = next(sides, None)
        else:
            variable = None if role == "prompt" and is_joined else _VARIABLE_OF_ROLE.get(role)
        if variable:
            renamed[name] = variable
            shown.add(variable)
    if is_jinja and renamed:
        changes = " and ".join(f"`{name}` with `{means}`" for name, means in renamed.items())
        raise UsageError(
            f"--template: variables cannot be renamed in a Jinja template. Replace {changes}."
        )
    if shown.isdisjoint(_UNDER_TEST) and not (is_jinja and "{{" in text):
        raise UsageError(
            "--template: the prompt shows no response to the judge. Write `{response}` where it "
            "goes. For pairs, write {response_a} and {response_b}, and for steps {steps}."
        )
    return {**given, **renamed}, shown


def _usual_meaning(name: str, shown: set[str]) -> str | None:
    """The variable that a placeholder's name suggests, unless the prompt shows that already."""
    for role, variable in zip("ab", _SIDES, strict=True):
        if name in PAIR_ROLES[role] and shown.isdisjoint({variable, "response"}):
            return variable
    if columns_like("prompt", {name: ""}) and shown.isdisjoint({"prompt", "question", "messages"}):
        return "prompt"
    is_response = columns_like("response", {name: ""}) and shown.isdisjoint(_UNDER_TEST)
    return "response" if is_response else None


def _verdict_format(text: str, benches: Sequence[LoadedData], notes: list[str]) -> dict[str, Any]:
    criteria = sorted({s.context.criterion for data in benches for s in data.samples} - {""})
    examples = _fields_by_criterion(text, criteria)
    # The criterion's name is removed, since it does not tell a verdict's field from a reason's.
    by_hint = {path.replace(CRITERION, "").replace(".", "_"): path for path in examples}
    hint = guess_verdict_field(json.dumps(dict.fromkeys(by_hint, 0))) if examples else None
    if (field := guess_verdict_field(text) if hint is None else by_hint[hint]) is None:
        return {}
    note = f"The judge answers in JSON, and its verdict is read from the field {field!r}."
    example = examples.get(field, field)
    labels = guess_verdict_labels(text, example)
    notes.append(note if labels else note + verdict_field_advice(text, example))
    return {"verdict_field": field} | ({"verdict_labels": labels} if labels else {})


def _fields_by_criterion(text: str, criteria: Sequence[str]) -> dict[str, str]:
    """The paths like `scores.{criterion}` that the JSON has for all criteria, each with one use."""
    paths, shared = list(_json_paths(text)), None
    for criterion in criteria:
        name = re.compile(rf"(?<![^._]){re.escape(criterion)}(?![^._])", re.I)
        own = {name.sub(CRITERION, path): path for path in paths if name.search(path)}
        shared = own if shared is None else {k: v for k, v in shared.items() if k in own}
    return shared or {}


def _json_paths(text: str) -> Iterator[str]:
    """The paths of the values in a prompt's example, which is often no valid JSON."""
    parents: list[str] = []
    for token in _KEY_OR_BRACE.finditer(text):
        if token[0] == "}":
            del parents[-1:]
        elif token[0] == "{" or token[2]:
            parents.append(token[1] or "")
        else:
            yield ".".join(filter(None, [*parents, token[1]]))


def _check(options: dict[str, Any], benches: Sequence[LoadedData]) -> None:
    """Render the prompt for a row of each benchmark, as a run would."""
    try:
        judge = build_model(parse_spec(options))
        for data in benches:
            benchmark = data.benchmark.asking(judge.abilities)
            benchmark.check_model()
            cells = (benchmark.cells(sample)[0] for sample in data.samples[:_SAMPLES_CHECKED])
            questions = [question for cell in cells for question in benchmark.questions(cell)]
            for question in questions[:1]:
                judge.inputs_read(question)
            check_distinguishes_criteria(judge, data.name, questions)
    except UsageError as error:

        def as_flag(setting: re.Match[str]) -> str:
            renamed = options.get("placeholders", {}) | {setting[1]: setting[2]}
            return f"`--model {shlex.quote(json.dumps(options | {'placeholders': renamed}))}`"

        setting = r'set the model option placeholders = \{(\S+) = "(\w+)"\}'
        raise UsageError(re.sub(setting, lambda s: f"give {as_flag(s)}", str(error))) from None
