"""The layouts that `replay:` reads. Each row gives questions, with what was answered."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from rmtests.benchmarks.steps import STEP_ROLES, take_steps
from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation, from_messages, response_of, user_turn
from rmtests.core.questions import (
    Answer,
    Compare,
    Context,
    FindError,
    Question,
    RateSteps,
    Rollout,
    Score,
    Verdict,
)
from rmtests.core.recorded import RecordedScore, ResponsePosition, unwrap_score
from rmtests.data.columns import Fields, Header, Layout, Roles, as_list, with_columns
from rmtests.data.conversations import is_empty, parse_json, require_text
from rmtests.data.dataset import as_name
from rmtests.data.exchanges import Exchange, full_prompt, missing_roles, read_exchange, read_prompt
from rmtests.data.label_values import PASS_OR_FAIL, normalise_word
from rmtests.data.labels import LABEL_ROLES, has_response_list, take_response_list
from rmtests.data.pairs import PAIR_LAYOUTS, PAIR_ROLES, read_pair, take_sides
from rmtests.data.source import Row

_SIDE_SCORES: Roles = {
    f"{side}_score": (f"{side}_score", f"score_{side}", f"{side}_reward")
    for side in ("chosen", "rejected", "a", "b")
}
# With the roles of every kind of data, so that a benchmark's mapping can be given as it is.
RECORDED_ROLES: Roles = {
    **PAIR_ROLES,
    **LABEL_ROLES,
    "score": ("score", "reward"),
    "scores": ("scores", "rewards"),
    **_SIDE_SCORES,
    "step_scores": ("step_scores",),
    "prompt": STEP_ROLES["prompt"],
    "steps": STEP_ROLES["steps"],
}
_DECISIONS: dict[str | None, Verdict] = {"A>B": "A", "B>A": "B", "A=B": "tie"}
_NO_SCORE = Answer(error="No score was recorded for this response.")


class Recording(NamedTuple):
    question: Question | ResponsePosition
    answer: Answer
    # The prompt without the row's system message, history and tools, if it has any.
    bare_prompt: Conversation | None = None


@dataclass(frozen=True, kw_only=True)
class RecordedLayout(Layout):
    read: Callable[[Fields], Iterator[Recording]]


def _answer(score: float | None) -> Answer:
    return _NO_SCORE if score is None else Answer(score=score)


# Scores in columns, beside texts that are read as those of a data set are.


def _read_step_scores(fields: Fields) -> Iterator[Recording]:
    row = fields.row
    prompt, bare_prompt = _full_and_bare_prompt(fields, read_prompt(fields))
    steps = take_steps(fields)
    values = as_list(fields.take("step_scores"), "step_scores", "[0.9, 0.2]", row)
    if len(steps) != len(values):
        raise row.error("steps and step_scores differ in length. Give one score a step.")
    scores = (_parse_score(fields, "step_scores", value) for value in values)
    probabilities = tuple(score for score in scores if score is not None and 0 <= score <= 1)
    if len(probabilities) < len(steps):
        raise row.error("'step_scores' is wrong: each should be a probability, from 0 to 1.")
    question = RateSteps(prompt, tuple(require_text(step, "a step", row) for step in steps))
    yield Recording(question, Answer(step_scores=probabilities), bare_prompt)


def _has_pair_scores(layout: Layout, header: Header) -> bool:
    has_scores = header.has_any(*_SIDE_SCORES) and not header.is_mapped("score", "scores")
    return has_scores and layout.fits(header)


def _read_pair_scores(layout: Layout, fields: Fields) -> Iterator[Recording]:
    """Either side may be a list of texts, with a list of scores."""
    texts: dict[str, Any] = {}
    scores = []
    for side, given in take_sides(fields, layout).items():
        is_list = isinstance(given, list) and given and all(isinstance(text, str) for text in given)
        listed = given if is_list else [given]
        texts |= {f"{side} {number}": text for number, text in enumerate(listed, 1)}
        scores += _take_scores(fields, f"{side}_score", len(listed))
    return _score_recordings(fields, read_pair(fields, texts)[0], scores)


def _read_response_scores(fields: Fields) -> Iterator[Recording]:
    is_list = has_response_list(fields.header)
    has_score_list = (is_list or fields.mapping.get("scores")) and fields.name_of("scores")
    role = "scores" if has_score_list else "score"
    if not fields.name_of(role):
        raise fields.row.error(
            f"it holds no recorded score. {fields.listing()} Give it a column score, or "
            "chosen_score and rejected_score, or name yours in the model option columns: "
            '{"columns": {"score": "YOUR COLUMN"}}.'
        )
    if not is_list and not fields.name_of("response"):
        missing = missing_roles(fields, ["response"])
        raise fields.missing_error(missing, " from the recorded answers")
    texts = take_response_list(fields) if is_list else {"response 1": fields.take("response")}
    exchange = read_exchange(fields, texts)
    return _score_recordings(fields, exchange, _take_scores(fields, role, len(texts)))


def _take_scores(fields: Fields, role: str, responses: int) -> list[tuple[str, Any]]:
    """Each response's score as it is written, with the role that it was taken from."""
    names = fields.header.candidates[role]
    if len(present := [name for name in names if fields.first_of([name])]) > 1:
        raise fields.row.error(
            f"both {present[1]} and {present[0]} could be the score. Remove one of them."
        )
    value = parse_json(fields.take(role), fields.row)
    values = value if isinstance(value, list) else [value]
    if len(values) != responses:
        raise fields.row.error("it has more or fewer scores than responses. Give one for each.")
    return [(role, value) for value in values]


def _score_recordings(
    fields: Fields, exchange: Exchange, scores: list[tuple[str, Any]]
) -> Iterator[Recording]:
    """An object holds a score for each criterion. A column `criterion` names the row's own."""
    prompt, bare_prompt = _full_and_bare_prompt(fields, exchange.prompt)
    for response, (role, value) in zip(exchange.responses, scores, strict=True):
        if not isinstance(value, dict):
            value = {as_name(fields.peek("criterion"), "criterion", fields.row): value}
        for criterion, score in value.items():
            question = Score(prompt, response, Context(criterion=criterion))
            yield Recording(question, _answer(_parse_score(fields, role, score)), bare_prompt)


def _full_and_bare_prompt(
    fields: Fields, bare: Conversation
) -> tuple[Conversation, Conversation | None]:
    if not bare and not fields.has_read("prompt"):
        raise fields.missing_error(["prompt"])
    # If the other columns cannot be read, the benchmark refuses them or ignores them.
    with suppress(UsageError):
        prompt = full_prompt(fields, bare)
        return prompt, None if prompt == bare else bare
    return bare or user_turn(""), None


def _parse_score(fields: Fields, role: str, value: Any) -> float | None:
    value = unwrap_score(value)
    if is_empty(value) and not isinstance(value, float):
        return None
    try:
        return float(PASS_OR_FAIL.get(normalise_word(value), value))
    except (TypeError, ValueError, OverflowError):
        raise fields.row.error(
            f"{fields.name_of(role)!r} is wrong: it should be a number, or pass or fail."
        ) from None


# The result files of RewardBench 2, JudgeBench and rmtests itself.


class _Schema(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _PositionScores(_Schema):
    id: str | int
    subset: str
    num_correct: int
    scores: list[RecordedScore]


def _read_by_position(fields: Fields) -> Iterator[Recording]:
    item = fields.row.parse(_PositionScores)
    for position, score in enumerate(item.scores):
        place = ResponsePosition(
            item.subset, str(item.id), position, item.num_correct, len(item.scores)
        )
        yield Recording(place, _answer(score))


class _Output(_Schema):
    response: str | None = None
    scores: tuple[RecordedScore, RecordedScore] | None = None


class _Judgment(_Schema):
    judgment: _Output | None = None
    decision: str | None = None


class _JudgedPair(_Schema):
    question: str
    response_A: str
    response_B: str
    judge_name: str = "arena_hard"
    # The second is for the swapped order. None is a call that failed.
    judgments: list[_Judgment | None] = Field(max_length=2)


def _read_judgebench(fields: Fields) -> Iterator[Recording]:
    pair = fields.row.parse(_JudgedPair)
    prompt, texts = user_turn(pair.question), (pair.response_A, pair.response_B)
    for judgment, order in zip(pair.judgments, (texts, texts[::-1]), strict=False):
        if judgment is None:
            continue
        output = judgment.judgment or _Output()
        if output.scores is not None:
            for text, score in zip(order, output.scores, strict=True):
                yield Recording(Score(prompt, text), _answer(score))
            return
        verdict = _DECISIONS.get(judgment.decision)
        # JudgeBench's other judges have verdict formats of their own, so their decision is used.
        if pair.judge_name == "arena_hard" and output.response is not None:
            from rmtests.models.judge.verdicts import read_verdict

            verdict = read_verdict(output.response)
        advice = None if verdict else "The recorded reply holds no verdict."
        answer = Answer(verdict=verdict, reply=output.response, advice=advice)
        yield Recording(Compare(prompt, *order), answer)


class _CaseQuestion(_Schema):
    kind: Literal["score", "compare", "rate_steps", "find_error"]
    response: NonNegativeInt | None = None
    a: NonNegativeInt | None = None
    b: NonNegativeInt | None = None
    rollout: NonNegativeInt = 0


class _Turn(_Schema):
    model_config = ConfigDict(extra="allow")
    role: str
    content: str


class _Case(_Schema):
    prompt: str
    messages: list[_Turn] | None = None
    chosen: list[str] = []
    rejected: list[str] = []
    responses: list[str] = []
    trajectories: list[list[_Turn] | None] = []
    tools: list[Any] | None = None
    criterion: str = ""
    steps: tuple[str, ...] = ()
    # Each entry holds a question and its answer side by side.
    asked: list[_CaseQuestion] = Field(alias="answers")
    answers: list[Answer]


def _read_case(fields: Fields) -> Iterator[Recording]:
    row = fields.row
    if row.values["format_version"] != 1:
        raise row.error("its format_version is not 1, the one read here. Upgrade rmtests.")
    case = row.parse(_Case)
    prompt = _conversation(case.messages, case.tools) if case.messages else user_turn(case.prompt)
    texts = case.chosen + case.rejected or case.responses
    for at, messages in enumerate(case.trajectories[: len(texts)]):
        if messages:
            texts[at] = response_of(_conversation(messages))
    for asked, answer in zip(case.asked, case.answers, strict=True):
        yield Recording(_case_question(case, prompt, texts, asked, row), answer)


def _conversation(turns: list[_Turn], tools: list[Any] | None = None) -> Conversation:
    return from_messages(map(dict, turns), tools)


def _case_question(
    case: _Case, prompt: Conversation, texts: list[str], given: _CaseQuestion, row: Row
) -> Question:
    def text(index: int | None) -> str:
        if index is None or index >= len(texts):
            raise row.error("an answer names no response of this row. Use the file as written.")
        return texts[index]

    if given.kind == "score":
        return Score(prompt, text(given.response), Context(criterion=case.criterion))
    if given.kind == "compare":
        return Compare(prompt, text(given.a), text(given.b), rollout=Rollout(given.rollout))
    if given.kind == "rate_steps":
        return RateSteps(prompt, case.steps)
    return FindError(prompt, case.steps, rollout=Rollout(given.rollout))


RECORDED_LAYOUTS = (
    RecordedLayout("cases.jsonl", with_columns("format_version", "answers"), read=_read_case),
    RecordedLayout("JudgeBench", with_columns("judgments"), read=_read_judgebench),
    RecordedLayout("RewardBench 2", with_columns("num_correct", "scores"), read=_read_by_position),
    RecordedLayout("steps", lambda header: header.has("step_scores"), read=_read_step_scores),
    *(
        RecordedLayout(
            pair.name,
            partial(_has_pair_scores, pair),
            pair.roles,
            read=partial(_read_pair_scores, pair),
        )
        for pair in PAIR_LAYOUTS
    ),
    RecordedLayout("responses", read=_read_response_scores),
)
