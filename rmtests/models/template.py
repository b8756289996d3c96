"""Templates that turn a question into text: sandboxed Jinja, or text with {placeholder} fields."""

import json
import re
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
# In both syntaxes of placeholders, `name` is a field, and `literal` is sent in place of its match.
# In that of `str.format`, every other brace is doubled.
_FORMAT_SYNTAX = re.compile(rf"(?P<literal>[{{}}])(?P=literal)|\{{(?P<name>{_NAME}):?\}}")
# In plain text, other braces stay, also those of LaTeX's \boxed{x}. Only {{x}} becomes {x}.
_LATEX = r"\\[a-zA-Z]{2,20}\{\w*\}"
_TEXT_SYNTAX = re.compile(rf"{_LATEX}|\{{(?P<literal>\{{{_NAME}\}})\}}|\{{(?P<name>{_NAME})\}}")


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


def template_error(place: str | Path, message: str, line: int | None = None) -> UsageError:
    return UsageError(f"{printable(str(place), 300)}{f', line {line}' if line else ''}: {message}")


def read_template(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise template_error(
                path, f"the template is over {_MAX_BYTES // 1024} KiB. Shorten it."
            )
        source = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise template_error(path, "the template is not UTF-8. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        message = f"the template cannot be read ({reason}). Give the path of a text file."
        raise template_error(path, message) from None
    if not source.strip():
        raise template_error(path, "the template is empty. Write the prompt in it.")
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
            message = f"{error.message} Fix the Jinja syntax there."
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
                    f"For a column of the data, write columns.{node.name}.",
                    node.lineno,
                )
        if other := next(tree.find_all((nodes.Include, nodes.Extends, nodes.Import)), None):
            message = "a template cannot load another template. Paste that one in."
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
        is_text = re.search(_LATEX, source) or re.search("[{}]", _FORMAT_SYNTAX.sub("", source))
        self._syntax = _TEXT_SYNTAX if is_text else _FORMAT_SYNTAX
        self.variables = {
            renamed.get(name, name) for _, name in self._syntax.findall(source) if name
        }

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
        return self._syntax.sub(lambda found: self._fill(found, values), self._source)

    def _fill(self, found: re.Match[str], values: Mapping[str, Any]) -> str:
        name = found["name"]
        if (variable := self._renamed.get(name, name)) in values:
            value = values[variable]
            if value is None or isinstance(value, str):
                return value or ""
            return json.dumps(value, ensure_ascii=False, default=str)
        if name is None or not self._strict:
            return found["literal"] or found[0]
        known = [printable(each, 60) for each in values if not each.startswith("columns")]
        raise template_error(
            self.place,
            f"{{{name}}} is neither a variable nor a column of this row. "
            f"{suggestion(variable, known)} To fill it from one of them, set the model option "
            f'placeholders = {{{name} = "NAME"}}. To send it as text, write {{{{{name}}}}}.',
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
        raise template_error(
            place,
            f"the template does not show {hidden[0]} for the domain {variables['domain']!r}, so "
            f"the model would not see it. Put {{{{ {hidden[0]} }}}} in every branch.",
        )


def _prefixed(value: str | list[str], marker: str) -> str | list[str]:
    return f"{marker} {value}" if isinstance(value, str) else [f"{marker} {v}" for v in value]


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
