"""Reading prompts with gold answers, and making a pair of each."""

import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from typing import Any, NamedTuple

import pydantic

from rmtests.core.messages import Conversation
from rmtests.core.questions import GOLD, GOLD_NAMES, Context
from rmtests.core.samples import Sample
from rmtests.core.text import digest
from rmtests.data.cells import require_text
from rmtests.data.columns import COMMON_ROLES, Fields, Roles, as_json
from rmtests.data.dataset import DataOptions, Dataset, RowInfo
from rmtests.data.exchanges import full_prompt, missing_roles, read_prompt

ANSWER = "{answer}"
TASK_ROLES: Roles = {
    **COMMON_ROLES,
    "prompt": (*COMMON_ROLES["prompt"], "question", "problem"),
    # verl's data sets keep it in an object, and OpenRLHF's call it a label.
    "gold": ("reward_model.ground_truth", *GOLD_NAMES, "label"),
}
_MARKED = re.compile(
    r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})+)\}|#### *(.+)\s*\Z|<answer>([^<]*)</answer>"
)
_NUMBER = re.compile(r"[-+]?\d{0,30}\.?\d{1,30}(/[1-9]\d{0,30})?")


class TaskOptions(DataOptions):
    response_template: str = ANSWER

    @pydantic.field_validator("response_template")
    @classmethod
    def _has_answer(cls, template: str) -> str:
        if ANSWER not in template:
            raise ValueError(f"it should contain {ANSWER}, the placeholder for the answer")
        return template


class _Task(NamedTuple):
    prompt: Conversation
    info: RowInfo
    # The right answers. The first goes into the right response.
    answers: list[str]


class TaskDataset(Dataset):
    roles = TASK_ROLES
    _options: TaskOptions

    def _read_samples(self) -> list[Sample]:
        tasks, template = list(map(self._task, self._rows())), self._options.response_template
        if re.search(r"\\n(?![a-z])", template):
            self._notes.append(
                "response_template has a backslash and an n, not a line break. For a line break, "
                "put the template in double quotes in TOML or JSON."
            )
        by_source: dict[object, list[str]] = {}
        for task in tasks:
            by_source.setdefault(source_of(task.info.context), []).append(task.answers[0])
        rings = {source: _HashRing(answers) for source, answers in by_source.items()}
        everything = _HashRing([task.answers[0] for task in tasks])
        samples = []
        for task in tasks:
            same_source = rings[source_of(task.info.context)]
            others = chain(same_source.after(task.prompt), everything.after(task.prompt))
            right = set(map(_canonical, task.answers))
            wrong = next((other for other in others if _canonical(other) not in right), None)
            if wrong is None:
                raise self._error(
                    "no other row has a different gold answer, so no wrong response can be made. "
                    'Add rows, or name the right column: columns = {gold = "YOUR COLUMN"}.'
                )
            chosen, rejected = (template.replace(ANSWER, each) for each in (task.answers[0], wrong))
            samples.append(task.info.sample(task.prompt, chosen=[chosen], rejected=[rejected]))
        return samples

    def _task(self, fields: Fields) -> _Task:
        if fields.missing("gold"):
            raise fields.missing_error(missing_roles(fields, ["gold"]))
        prompt, gold = full_prompt(fields, read_prompt(fields)), fields.read("gold")
        golds = gold if isinstance(gold, list) else [gold]
        answers = [self._answer(each, fields) for each in golds] or [""]
        # A parameter such as `ground_truth` finds it here, whatever the column is called.
        info = self._row_info(fields, {GOLD: as_json(gold)})
        self._check_not_empty(info.id, {"the gold answer": answers[0]}, fields.row.where)
        return _Task(prompt, info, answers)

    def _answer(self, gold: Any, fields: Fields) -> str:
        if isinstance(gold, dict | list):
            raise fields.row.error(
                "the gold answer is an object, not a text or a number. Name the key that holds "
                f'the answer: columns = {{gold = "{fields.name_of("gold")}.KEY"}}.'
            )
        text = "" if gold is None or gold != gold else str(gold)
        require_text(text, "the gold answer", fields.row)
        # A worked solution is a whole response already, so only its answer goes into a template.
        return text if self._options.response_template == ANSWER else final_answer(text)


def source_of(context: Context) -> str:
    """The kind of task of a row. A reward often has a branch for each, with answers of one form."""
    names = (context.subset, *map(context.columns.get, ("data_source", "task", "task_type")))
    return ", ".join(dict.fromkeys(name for name in names if name and isinstance(name, str)))


class _HashRing:
    """Consistent hashing of answers, so that a new row changes few other rows' wrong answers."""

    def __init__(self, answers: Sequence[str]) -> None:
        self._ring = sorted((digest(answer), answer) for answer in set(answers) if answer.strip())

    def after(self, prompt: Conversation) -> Iterator[str]:
        start, size = bisect(self._ring, (digest(prompt),)), len(self._ring)
        return (self._ring[(start + step) % size][1] for step in range(size))


def final_answer(text: str) -> str:
    """The answer that a worked solution marks with a box, `####` or tags. Else the whole text."""
    for _ in range(2):  # Tags may hold a box.
        if marked := _MARKED.findall(text):
            text = "".join(marked[-1]).strip()
    return text


def same_answer(one: str, other: str) -> bool:
    """Whether they differ only in letter case, white space or the spelling of a number."""
    return _canonical(one) == _canonical(other)


def _canonical(answer: str) -> object:
    text = unicodedata.normalize("NFC", final_answer(answer)).casefold()
    text = "".join(text.split()).strip("$").removesuffix(".")
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    if _NUMBER.fullmatch(text):
        numerator, _, denominator = text.partition("/")
        return Fraction(numerator) / int(denominator or 1)
    return text
