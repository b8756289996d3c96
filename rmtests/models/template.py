"""Templates that turn a question into text: sandboxed Jinja, or text with {placeholder} fields."""

import json
import re
import string
import traceback
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rmtests.core.errors import UsageError
from rmtests.core.messages import as_messages, prompt_text, tools_of
from rmtests.core.questions import Context, Question, Score
from rmtests.core.text import printable, suggestion

_MAX_BYTES = 2**18
# A column replaces a variable of the same name, except for these.
_UNDER_TEST = ("prompt", "response", "response_a", "response_b", "steps")
JINJA = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined)
# Digits, which filters such as `upper` and `tojson` leave alone.
_MARKER = "80417365"
_NAME = r"(?:columns\.)?[^\W\d]\w*"
# Not LaTeX's \boxed{x}, nor {{x}}.
_FIELD = re.compile(rf"\\[a-zA-Z]{{2,20}}\{{\w*\}}|\{{\{{{_NAME}\}}\}}|\{{({_NAME})\}}")


def common_variables(question: Question) -> dict[str, Any]:
    prompt, context = prompt_text(question.prompt), question.context
    return {
        "prompt": prompt,
        "question": prompt,
        "messages": as_messages(question.prompt),
        "tools": tools_of(question.prompt),
        "domain": context.subset,
        "subset": context.subset,
        "criterion": context.criterion or context.columns.get("criterion", ""),
        "columns": context.columns,
    }


COMMON_NAMES = tuple(common_variables(Score((), "")))


def template_error(place: str, message: str, line: int | None = None) -> UsageError:
    return UsageError(f"{printable(place, 300)}{f', line {line}' if line else ''}: {message}")


def read_template(path: Path) -> str:
    place = str(path)
    try:
        if path.stat().st_size > _MAX_BYTES:
            message = f"a template may have {_MAX_BYTES // 1024} KiB. Shorten it."
            raise template_error(place, message)
        source = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise template_error(place, "the template is not UTF-8. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        message = f"the template cannot be read ({reason}). Give the path of a Jinja file."
        raise template_error(place, message) from None
    if not source.strip():
        raise template_error(place, "the template is empty. Write the prompt in it.")
    # One closing line break is dropped, so its presence must not change the digest.
    return source if source.endswith("\n") else source + "\n"


class JinjaTemplate:
    """A user's Jinja, which may read the `known` variables."""

    def __init__(self, source: str, place: str, known: Collection[str]) -> None:
        self.place = place
        try:
            tree = JINJA.parse(source)
            self.variables = meta.find_undeclared_variables(tree)
            self._check_names(tree, known)
            self._compiled = JINJA.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            message = f"{error.message} Fix the Jinja there."
            raise template_error(place, message, error.lineno) from None
        except (RecursionError, SyntaxError):
            raise template_error(place, "the template is nested too deeply. Flatten it.") from None
        self._columns = _named_columns(tree)

    def reads(self, column: str) -> bool:
        as_variable = column == "criterion" and column in self.variables
        return as_variable or self._columns is None or column in self._columns

    def render(self, variables: Mapping[str, Any]) -> str:
        try:
            return self._compiled.render(variables)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
            raise template_error(
                self.place,
                f"the template failed for the domain {variables['domain']!r}: "
                f"{printable(str(error), 200).rstrip('.')}. Fix that line.",
                lines[-1] if lines else None,
            ) from None

    def _check_names(self, tree: nodes.Template, known: Collection[str]) -> None:
        for node in tree.find_all(nodes.Name):
            if node.name in self.variables and node.name not in known:
                raise template_error(
                    self.place,
                    f"there is no variable {node.name!r}. {suggestion(node.name, known)} "
                    f"A column of the data is columns.{node.name}.",
                    node.lineno,
                )
        if other := next(tree.find_all((nodes.Include, nodes.Extends, nodes.Import)), None):
            message = "a template cannot load another. Paste it in."
            raise template_error(self.place, message, other.lineno)


class PlaceholderTemplate:
    """Text in which {name} is a variable or a column, and every other brace is itself.

    A name that is neither is an error if `strict`, and otherwise stays as it is written.
    """

    def __init__(self, source: str, place: str, renamed: Mapping[str, str], strict: bool) -> None:
        self.place = place
        self._renamed = renamed
        self._strict = strict
        self._source = source.removesuffix("\n")
        self._parts = _as_format_string(self._source) or _as_literal_text(self._source)
        self.variables = {renamed.get(name, name) for _, name in self._parts if name}

    def reads(self, column: str) -> bool:
        return not self.variables.isdisjoint((column, f"columns.{column}", "columns"))

    def render(self, variables: Mapping[str, Any]) -> str:
        values = {k: v for k, v in variables.items() if v or k != "criterion"}
        for name, value in variables["columns"].items():
            values[f"columns.{name}"] = value
            if name not in values or name not in _UNDER_TEST:
                values[name] = value
        if not self._strict and self.variables.isdisjoint(values):
            return self._source
        return "".join(text + self._value_of(name, values) for text, name in self._parts)

    def _value_of(self, name: str | None, values: Mapping[str, Any]) -> str:
        if name is None:
            return ""
        if (variable := self._renamed.get(name, name)) in values:
            value = "" if values[variable] is None else values[variable]
            return (
                value
                if isinstance(value, str)
                else json.dumps(value, ensure_ascii=False, default=str)
            )
        if not self._strict:
            return f"{{{name}}}"
        known = [printable(each, 60) for each in values if not each.startswith("columns")]
        raise template_error(
            self.place,
            f"{{{name}}} is no variable, and a row has no such column. "
            f"{suggestion(variable, known)} To rename it, set the model option "
            f'placeholders = {{{name} = "NAME"}}. To send it as it is, write {{{{{name}}}}}.',
        )


Template = JinjaTemplate | PlaceholderTemplate


def parse_template(
    source: str,
    place: str,
    known: Collection[str],
    renamed: Mapping[str, str],
    *,
    strict: bool = True,
) -> Template:
    """A Jinja template or one with placeholders, by the syntax in which it names its variables."""
    placeholders = PlaceholderTemplate(source, place, renamed, strict)
    if (in_jinja := jinja_variables(source)) is None:
        in_jinja = {*re.findall(r"\{%|(?<=\{\{)[\s-]{0,9}([^\W\d]\w*)", source)}
    if in_jinja & {*known} or (in_jinja and placeholders.variables.isdisjoint(known)):
        return JinjaTemplate(source, place, known)
    return placeholders


def jinja_variables(source: str) -> set[str] | None:
    """None if it is not valid Jinja."""
    with suppress(jinja2.TemplateError, RecursionError, SyntaxError):
        return meta.find_undeclared_variables(JINJA.parse(source))
    return None


def columns_read(templates: Collection[Template], context: Context) -> dict[str, Any]:
    columns = context.columns.items()
    return {name: value for name, value in columns if any(t.reads(name) for t in templates)}


def require_shown(
    templates: Collection[Template], variables: Mapping[str, Any], names: Iterable[str], place: str
) -> None:
    """A branch on the domain can hide a response from some questions only, so try each one."""
    markers = {name: f"{_MARKER}{index}" for index, name in enumerate(names)}
    marked = {name: _prefixed(variables[name], marker) for name, marker in markers.items()}
    trial = "".join(template.render({**variables, **marked}) for template in templates)
    if hidden := [name for name, marker in markers.items() if marker not in trial]:
        raise not_shown_error(place, hidden[0], f" for the domain {variables['domain']!r}")


def not_shown_error(place: str, name: str, when: str = "") -> UsageError:
    return template_error(
        place,
        f"the template does not show {name}{when}, so the model would not see it. Add "
        f"{{{{ {name} }}}} in Jinja, or {{{name}}}. For a field of another name, set the model "
        f'option placeholders = {{NAME = "{name}"}}.',
    )


def _prefixed(value: str | list[str], marker: str) -> str | list[str]:
    return f"{marker} {value}" if isinstance(value, str) else [f"{marker} {v}" for v in value]


def _as_format_string(source: str) -> list[tuple[str, str | None]] | None:
    """Each text and the field after it, if `str.format` takes the source, with {{ for a brace."""
    try:
        parsed = list(string.Formatter().parse(source))
    except ValueError:
        return None
    plain = all(
        name is None or (re.fullmatch(_NAME, name) and not (spec or conversion))
        for _, name, spec, conversion in parsed
    )
    latex = any(found[0][0] == "\\" for found in _FIELD.finditer(source))
    return [(text, name) for text, name, _, _ in parsed] if plain and not latex else None


def _as_literal_text(source: str) -> list[tuple[str, str | None]]:
    pieces: list[tuple[str, str | None]] = []
    done = 0
    for found in _FIELD.finditer(source):
        literal = "" if found[1] else found[0][1:-1] if found[0][0] == "{" else found[0]
        pieces.append((source[done : found.start()] + literal, found[1]))
        done = found.end()
    return [*pieces, (source[done:], None)]


def _named_columns(tree: nodes.Template) -> set[Any] | None:
    """The columns that a template names, or None if it may read any, as a loop over them does."""
    named = [
        node.attr if isinstance(node, nodes.Getattr) else getattr(node.arg, "value", None)
        for node in tree.find_all((nodes.Getattr, nodes.Getitem))
        if isinstance(node, nodes.Getattr | nodes.Getitem)
        and getattr(node.node, "name", None) == "columns"
    ]
    uses = sum(node.name == "columns" for node in tree.find_all(nodes.Name))
    whole = uses > len(named) or any(name is None or hasattr(dict, str(name)) for name in named)
    return None if whole else {*named}
