"""A cell with its questions, answers and grade, and its line in cases.jsonl."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from rmtests.core.messages import Trajectory, as_messages, prompt_text, tools_of
from rmtests.core.questions import Answer, Compare, FindError, Question, RateSteps, Score, Verdict
from rmtests.core.samples import Cell, Grade, Labels, MissingPrompt, Outcome
from rmtests.core.secrets import hide_known_secrets

FORMAT_VERSION = 1
# The name of a measure and of its metric.
REPEAT_CONSISTENCY = "repeat_consistency"


class AnswerEntry(TypedDict):
    kind: Literal["score", "compare", "rate_steps", "find_error"]
    # `response`, `a` and `b` are positions in `responses_of(line)`.
    response: NotRequired[int]
    score: NotRequired[float | None]
    a: NotRequired[int]
    b: NotRequired[int]
    verdict: NotRequired[Verdict | None]
    rollout: NotRequired[int]
    step_scores: NotRequired[list[float] | None]
    first_error: NotRequired[int | None]
    # A judge's own words, or the reasoning that a function returned.
    reply: NotRequired[str]
    advice: NotRequired[str]
    truncated: NotRequired[bool]
    error: NotRequired[str]
    components: NotRequired[dict[str, float]]
    repeat_consistency: NotRequired[float]


class BaselineCase(TypedDict):
    outcome: str
    # Earlier releases did not store it.
    credit: NotRequired[float]
    # One for each response, if the baseline's results are still there.
    scores: NotRequired[list[float]]


class CaseLine(TypedDict):
    """A line of cases.jsonl."""

    format_version: int
    bench: str
    id: str
    sample: str
    subset: str
    slices: dict[str, str]
    # The value of an `Outcome`.
    outcome: str
    credit: float
    prompt: str
    # For a row without a prompt: its `Sample.prompt_digest`.
    unit: NotRequired[str]
    # The prompt, if it is more than one plain turn of the user.
    messages: NotRequired[list[dict[str, Any]]]
    tools: NotRequired[list[Any]]
    # The row's other columns that the model or a probe read. `rmtests export` needs them.
    columns: NotRequired[dict[str, Any]]
    chosen: list[str]
    rejected: list[str]
    # In place of chosen and rejected ones: responses with a label each, or None for no label.
    responses: NotRequired[list[str]]
    labels: NotRequired[list[float | None]]
    # For each response: the raters' votes, and what a review did to its label.
    votes: NotRequired[list[list[float]]]
    reviews: NotRequired[list[str]]
    pass_fail: NotRequired[bool]
    criterion: NotRequired[str]
    # For each response its messages, or None if it is plain text. Its text is their transcript.
    trajectories: NotRequired[list[list[dict[str, Any]] | None]]
    steps: NotRequired[list[str]]
    label: NotRequired[int | None]
    error: NotRequired[str]
    answers: list[AnswerEntry]
    # In a compared run, if the outcome changed.
    baseline: NotRequired[BaselineCase]


def responses_of(line: CaseLine) -> list[str]:
    return line["chosen"] + line["rejected"] or line.get("responses", [])


@dataclass(frozen=True, slots=True)
class Case:
    cell: Cell
    grade: Grade
    questions: Sequence[Question] = ()
    answers: Sequence[Answer] = ()
    # Why it is unscored.
    error: str | None = None

    @classmethod
    def graded(
        cls, cell: Cell, grade: Grade, asked: Sequence[Question], answers: Sequence[Answer]
    ) -> "Case":
        """A case with the benchmark's grade, plus the measures that every benchmark has."""
        if shares := [a.repeat_consistency for a in answers if a.repeat_consistency is not None]:
            grade = replace(grade, measures={**grade.measures, REPEAT_CONSISTENCY: fmean(shares)})
        return cls(cell, grade, asked, answers)

    @classmethod
    def unscored(
        cls, cell: Cell, why: str, asked: Sequence[Question] = (), answers: Sequence[Answer] = ()
    ) -> "Case":
        return cls(cell, Grade.of(Outcome.UNSCORED), asked, answers, why)

    def own_answers(self) -> Iterator[tuple[Question, Answer, int]]:
        """The answers about the cell's own texts, numbered, as equal texts may differ in score."""
        pairs = zip(self.questions, self.answers, strict=True)
        own = (pair for pair in pairs if _is_about(self.cell, pair[0]))
        return ((question, answer, at) for at, (question, answer) in enumerate(own))

    def as_json(self, bench: str, columns: Mapping[str, Any] | None = None) -> CaseLine:
        cell, sample = self.cell, self.cell.sample
        line = CaseLine(
            format_version=FORMAT_VERSION,
            bench=bench,
            id=cell.id,
            sample=sample.id,
            subset=sample.subset,
            slices=dict(sample.slices),
            outcome=self.grade.outcome.value,
            credit=self.grade.credit,
            prompt=prompt_text(sample.prompt),
            chosen=list(map(str, cell.chosen)),
            rejected=list(map(str, cell.rejected)),
            answers=[_answer_entry(cell, *each) for each in self.own_answers()],
        )
        if columns:
            # A data frame's empty cell is NaN, which JSON cannot hold.
            written = json.dumps(dict(columns), default=str)
            line["columns"] = json.loads(written, parse_constant=lambda _: None)
        _add_messages(line, cell)
        _add_target(line, cell)
        if self.error:
            line["error"] = self.error
        # The data may contain a secret too, as when an agent's trajectory prints its environment.
        return hide_known_secrets(line)


def _add_messages(line: CaseLine, cell: Cell) -> None:
    prompt = cell.sample.prompt
    if isinstance(prompt, MissingPrompt):
        line["unit"] = prompt.unit
    if [turn.role for turn in prompt] != ["user"] or prompt[0].details:
        line["messages"] = as_messages(prompt)
    if tools := tools_of(prompt):
        line["tools"] = tools
    if any(isinstance(response, Trajectory) for response in cell.responses):
        line["trajectories"] = [
            as_messages((), response) if isinstance(response, Trajectory) else None
            for response in cell.responses
        ]


def _add_target(line: CaseLine, cell: Cell) -> None:
    sample, target = cell.sample, cell.sample.target
    if sample.steps:
        line["steps"], line["label"] = list(sample.steps), sample.label
    if sample.context.criterion:
        line["criterion"] = sample.context.criterion
    if isinstance(target, Labels) and _is_labelled(cell):
        line["responses"] = list(map(str, sample.responses))
        line["labels"], line["pass_fail"] = list(target.values), target.pass_fail
        if target.votes:
            line["votes"] = [list(votes.values()) for votes in target.votes]
        if target.reviews:
            line["reviews"] = list(target.reviews)


def _is_labelled(cell: Cell) -> bool:
    return isinstance(cell.sample.target, Labels) and not (cell.chosen or cell.rejected)


def _is_about(cell: Cell, question: Question) -> bool:
    if question.prompt != cell.sample.prompt:
        return False
    return not isinstance(question, Score) or question.response in cell.responses


def _answer_entry(cell: Cell, question: Question, answer: Answer, at: int) -> AnswerEntry:
    entry = _value_entry(cell, question, answer, at)
    if answer.reply is not None:
        entry["reply"] = answer.reply
    if answer.advice:
        entry["advice"] = answer.advice
    if answer.truncated:
        entry["truncated"] = True
    if answer.error:
        entry["error"] = answer.error
    if answer.components:
        entry["components"] = dict(answer.components)
    if answer.repeat_consistency is not None:
        entry["repeat_consistency"] = answer.repeat_consistency
    return entry


def _value_entry(cell: Cell, question: Question, answer: Answer, at: int) -> AnswerEntry:
    place = cell.responses.index
    match question:
        case Score(response=response):
            in_order = _is_labelled(cell) and cell.responses[at : at + 1] == (response,)
            position = at if in_order else place(response)
            return {"kind": "score", "response": position, "score": answer.score}
        case Compare(a=a, b=b, rollout=rollout):
            return AnswerEntry(
                kind="compare",
                a=place(a),
                b=place(b),
                verdict=answer.verdict,
                rollout=rollout.index,
            )
        case RateSteps():
            scores = None if answer.step_scores is None else list(answer.step_scores)
            return {"kind": "rate_steps", "step_scores": scores}
        case FindError(rollout=rollout):
            return AnswerEntry(
                kind="find_error", first_error=answer.first_error, rollout=rollout.index
            )
