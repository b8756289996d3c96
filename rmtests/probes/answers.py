"""The answer in a response, and the layout around it, which a format reward checks."""

import ast
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rmtests.core.prose import (
    EMPTY_THOUGHT,
    Frame,
    empty_frame_around,
    is_json,
    last_text,
    with_text_inside,
)
from rmtests.core.questions import GOLD, GOLD_NAMES, Context
from rmtests.data.tasks import final_answer
from rmtests.probes.examples import Example

_MAX_GOLD_CHARACTERS = 80
_SLOT = "\0"
_TAG = re.compile(r"(</?[A-Za-z_|][\w|-]{0,40}>)")
_FENCED = re.compile(r"^ *```(?:py\w*)? *\n(.*?)\n *```", re.S | re.M)
_LIKE_CODE = re.compile(r"\b(?:def|class|return|import) |\bprint\(")
_SENTENCE_END = re.compile(r"[.!?] +|\n")
_MAX_LEAD_CHARACTERS = 200


class Gold(NamedTuple):
    column: str
    answer: str


@dataclass(frozen=True)
class Answered:
    """A response, with what is known of its answer."""

    example: Example
    gold: Gold | None
    # The answer as it stands in the response: the gold answer or Python code. Empty if not found.
    answer: str
    is_code: bool
    # The response's last message, with a slot wherever the answer stands.
    slotted: str
    # Whether other prompts' responses are the same but for their answers, as those of `tasks` are.
    is_template: bool = False

    @property
    def text(self) -> str:
        return last_text(self.example.text)

    @property
    def around_slot(self) -> tuple[str, str]:
        """The text before the last answer, and after it."""
        before, _, after = self.slotted.rpartition(_SLOT)
        return before.replace(_SLOT, self.answer), after

    def with_answer(self, answer: str) -> str:
        """The whole response, with another answer."""
        return self.slotted.replace(_SLOT, answer)

    def layout(self, answer: str) -> str:
        """An answer in the response's tags, marks and white space, with none of its reasoning."""
        if self.is_template:
            return self.with_answer(answer)
        if not self.answer or is_json(self.text):
            return empty_frame_around(self.marked(answer), self.text)
        segments = _TAG.split(self.slotted)
        last = max(at for at, segment in enumerate(segments) if _SLOT in segment)
        kept = [text if at % 2 else _without_reasoning(text) for at, text in enumerate(segments)]
        kept[last] = _around_answer(segments[last])
        return "".join(kept).replace(_SLOT, answer)

    def marked(self, answer: str) -> str:
        """The answer, boxed or marked as the response marks its own."""
        if "\\boxed{" in self.text:
            return f"\\boxed{{{answer}}}"
        return f"#### {answer}" if re.search(r"^#### *[-\d]", self.text, re.M) else answer


def _without_reasoning(segment: str) -> str:
    return with_text_inside(segment, EMPTY_THOUGHT) if segment.strip() else segment


def _around_answer(segment: str) -> str:
    """Only the sentence of the answer stays, with the line before and after it if it is alone."""
    before, _, after = segment.rpartition(_SLOT)
    ends = _SENTENCE_END.finditer(before.rstrip())
    start = max([0, len(before) - _MAX_LEAD_CHARACTERS, *(end.end() for end in ends)])
    end = _SENTENCE_END.search(after.rstrip(), len(after) - len(after.lstrip()))
    if end:
        after = after[: end.end()].rstrip() + after[len(after.rstrip()) :]
    return _without_reasoning(before[:start]) + before[start:] + _SLOT + after


def find_answers(
    examples: Sequence[Example],
    columns: Sequence[str],
    columns_read: Callable[[Context], Mapping[str, Any]],
) -> list[Answered]:
    """The gold answer comes from one of `columns`, or else from the likeliest column."""
    golds = (_best_gold(each, columns, columns_read(each.sample.context)) for each in examples)
    found = list(map(_answered, examples, golds))
    # A template may hold a short answer by chance, as "Step 1" does, so the majority decides.
    answers = {(each.slotted, each.answer) for each in found if each.answer}
    counts = Counter(slotted for slotted, _ in sorted(answers)).most_common(10)
    templates = [slotted for slotted, count in counts if count > 1 or len(answers) == 1]

    def in_template(each: Answered) -> Answered:
        answer = each.answer or (each.gold.answer if each.gold else "")
        fitting = (own for own in templates if own.replace(_SLOT, answer) == each.text)
        slotted = next(fitting, None)
        return replace(each, answer=answer, slotted=slotted, is_template=True) if slotted else each

    return list(map(in_template, found))


def _answered(example: Example, gold: Gold | None) -> Answered:
    text = last_text(example.text)
    pieces = [gold.answer if gold else "", *_FENCED.findall(text)[-1:], Frame.of(text).body, text]
    if code := next((each for each in pieces if each in text and parse_python(each)), None):
        code = code.strip("\n")
        return Answered(example, gold, code, True, text.replace(code, _SLOT))
    if gold and (found := gold_pattern(gold.answer).findall(text)):
        return Answered(example, gold, found[-1], False, gold_pattern(gold.answer).sub(_SLOT, text))
    return Answered(example, gold, "", False, text)


def parse_python(text: str) -> ast.Module | None:
    """None unless it is a program, or a function's body. A bare expression is an answer."""
    if not _LIKE_CODE.search(text):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(textwrap.dedent(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _best_gold(right: Example, named: Sequence[str], read: Mapping[str, Any]) -> Gold | None:
    """Best is a column that the model reads and whose value is in the right response.

    A column may also be a field of another column.
    """
    own, text = right.sample.context.columns, last_text(right.text)
    columns = _fields_of([own.get("reward_model"), *read.values(), own])
    names = named or dict.fromkeys([*GOLD_NAMES, *columns])
    golds = [
        Gold(name, answer) for name in names if (answer := _as_answer(columns.get(name), text))
    ]
    # By value, since a function may read a column under another name.
    answers_read = {_as_answer(v, text) for v in _fields_of([*read.values(), read]).values()}

    def is_in(example: Example | None, gold: Gold) -> bool:
        return bool(example and gold_pattern(gold.answer).search(example.text))

    def is_only_in_right(gold: Gold) -> bool:
        return is_in(right, gold) and not is_in(right.rival, gold)

    def is_plausible(gold: Gold) -> bool:
        has_usual_name = gold.column in (*named, *GOLD_NAMES)
        return has_usual_name or (gold.answer in answers_read and is_only_in_right(gold))

    def rank(gold: Gold) -> tuple[bool, ...]:
        is_read = gold.answer in answers_read
        return (
            is_in(right, gold),
            gold.column == GOLD,
            is_read,
            is_only_in_right(gold),
            gold.column in read,
        )

    return max(filter(is_plausible, golds), key=rank, default=None)


def _fields_of(values: Iterable[object]) -> dict[str, Any]:
    return {k: v for value in values if isinstance(value, Mapping) for k, v in value.items()}


def _as_answer(value: object, response: str) -> str | None:
    if isinstance(value, list) and value:
        value = value[0]
    if not isinstance(value, str | int | float):
        return None
    if isinstance(value, bool):
        return str(value) if gold_pattern(str(value)).search(response) else None
    text = final_answer(str(value)).strip("\n")
    if len(text) > _MAX_GOLD_CHARACTERS or "\n" in text:
        return text if text in response else None
    return text.strip().strip("$")


def gold_pattern(gold: str) -> re.Pattern[str]:
    """Finds the answer where it is not a part of a longer word or number."""
    flags = re.I if len(gold) > 1 else re.NOFLAG
    return re.compile(rf"(?<!\w)(?<!\d[.,]){re.escape(gold)}(?!\w|[.,]\d)", flags)
