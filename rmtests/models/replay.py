"""`replay:`, answers that were recorded earlier, and the layouts of the files that hold them."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, Field, NonNegativeInt

from rmtests.benchmarks.base import BenchSpec
from rmtests.benchmarks.steps import STEP_ROLES, take_steps
from rmtests.core.errors import UsageError
from rmtests.core.messages import (
    Conversation,
    as_messages,
    from_messages,
    messages_of,
    response_key,
    response_of,
    user_turn,
)
from rmtests.core.options import Schema, validated
from rmtests.core.questions import (
    NO_CONTEXT,
    Abilities,
    Answer,
    Compare,
    Context,
    FindError,
    Question,
    RateSteps,
    Rollout,
    Score,
    Verdict,
    value_of,
)
from rmtests.core.recorded import (
    PositionContext,
    RecordedScore,
    ResponsePosition,
    ScoresByPosition,
    unwrap_score,
)
from rmtests.core.samples import Sample
from rmtests.core.text import digest, printable
from rmtests.data.cells import PASS_OR_FAIL, is_empty, normalise_word, parse_json, require_text
from rmtests.data.columns import ColumnFinder, Fields, Header, Layout, Roles, as_list, with_columns
from rmtests.data.dataset import as_name
from rmtests.data.exchanges import Exchange, full_prompt, missing_roles, read_exchange, read_prompt
from rmtests.data.labels import LABEL_ROLES, has_response_list, take_response_list
from rmtests.data.pairs import PAIR_LAYOUTS, PAIR_ROLES, read_pair, take_sides
from rmtests.data.rows import read_rows
from rmtests.data.source import FileOptions, fold_name
from rmtests.models.base import FREE, CallError, Model, ModelSpec, Price, Reply, Reuse

_SIDE_SCORES: Roles = {
    f"{side}_score": (f"{side}_score", f"score_{side}", f"{side}_reward")
    for side in ("chosen", "rejected", "a", "b")
}
# With the roles of every kind of data, so that a benchmark's mapping can be given as it is.
_ROLES: Roles = {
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


class Recording(NamedTuple):
    question: Question | ResponsePosition
    answer: Answer
    # The prompt without the row's system message, history and tools, if it has any.
    bare_prompt: Conversation | None = None


@dataclass(frozen=True, kw_only=True)
class RecordedLayout(Layout):
    read: Callable[[Fields], Iterator[Recording]]


def _answer(score: float | None) -> Answer:
    error = "No score was recorded for this response." if score is None else None
    return Answer(score=score, error=error)


# Scores in columns, beside texts that are read as those of a data set are.


def _read_step_scores(fields: Fields) -> Iterator[Recording]:
    row = fields.row
    prompt, bare_prompt = _full_and_bare_prompt(fields, read_prompt(fields))
    steps = take_steps(fields)
    values = as_list(fields.take("step_scores"), "step_scores", "[0.9, 0.2]", row)
    if len(steps) != len(values):
        raise row.error("steps and step_scores differ in length. Give one score per step.")
    scores = (_parse_score(fields, "step_scores", value) for value in values)
    probabilities = tuple(score for score in scores if score is not None and 0 <= score <= 1)
    if len(probabilities) < len(steps):
        raise row.error("'step_scores' is wrong: each score should be a probability, from 0 to 1.")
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
            f"it holds no recorded score. {fields.listing()} Add a column score (for pairs, "
            "chosen_score and rejected_score), or name yours with the model option "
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
        raise fields.row.error("it has more or fewer scores than responses. Give one per response.")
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
    if fields.row.decimal_comma and isinstance(value, str):
        value = value.replace(",", ".")
    try:
        return float(PASS_OR_FAIL.get(normalise_word(value), value))
    except (TypeError, ValueError, OverflowError):
        raise fields.row.error(
            f"{fields.name_of(role)!r} is wrong: it should be a number, or pass or fail."
        ) from None


# The result files of RewardBench 2, JudgeBench and rmtests itself.


class _PositionScores(Schema):
    id: str | int
    subset: str
    num_correct: int
    scores: list[RecordedScore]


def _read_by_position(fields: Fields) -> Iterator[Recording]:
    item = fields.row.parse(_PositionScores)
    for position, score in enumerate(item.scores):
        place = item.subset, str(item.id), position, item.num_correct, len(item.scores)
        yield Recording(ResponsePosition(*place), _answer(score))


class _Output(Schema):
    response: str | None = None
    scores: tuple[RecordedScore, RecordedScore] | None = None


class _Judgment(Schema):
    judgment: _Output | None = None
    decision: str | None = None


class _JudgedPair(Schema):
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


class _CaseQuestion(Schema):
    kind: Literal["score", "compare", "rate_steps", "find_error"]
    response: NonNegativeInt | None = None
    a: NonNegativeInt | None = None
    b: NonNegativeInt | None = None
    rollout: NonNegativeInt = 0


class _Turn(Schema):
    model_config = ConfigDict(extra="allow")
    role: str
    content: str


class _Case(Schema):
    prompt: str
    messages: list[_Turn] | None = None
    chosen: list[str] = Field(default_factory=list)
    rejected: list[str] = Field(default_factory=list)
    responses: list[str] = Field(default_factory=list)
    trajectories: list[list[_Turn] | None] = Field(default_factory=list)
    tools: list[Any] | None = None
    criterion: str = ""
    steps: tuple[str, ...] = ()
    # Each entry holds a question and its answer side by side.
    asked: list[_CaseQuestion] = Field(alias="answers")
    answers: list[Answer]


def _read_case(fields: Fields) -> Iterator[Recording]:
    row = fields.row
    if row.values["format_version"] != 1:
        raise row.error("this rmtests reads only format_version 1. Upgrade rmtests.")
    case = row.parse(_Case)
    prompt = user_turn(case.prompt)
    if case.messages:
        prompt = from_messages(map(dict, case.messages), case.tools)
    texts = case.chosen + case.rejected or case.responses
    for at, turns in enumerate(case.trajectories[: len(texts)]):
        if turns:
            texts[at] = response_of(from_messages(map(dict, turns)))

    def text(index: int | None) -> str:
        if index is None or index >= len(texts):
            raise row.error("an answer refers to no response of this row. Use an unedited file.")
        return texts[index]

    for asked, answer in zip(case.asked, case.answers, strict=True):
        question: Question
        if asked.kind == "score":
            question = Score(prompt, text(asked.response), Context(criterion=case.criterion))
        elif asked.kind == "compare":
            question = Compare(prompt, text(asked.a), text(asked.b), rollout=Rollout(asked.rollout))
        elif asked.kind == "rate_steps":
            question = RateSteps(prompt, case.steps)
        else:
            question = FindError(prompt, case.steps, rollout=Rollout(asked.rollout))
        yield Recording(question, answer)


_LAYOUTS = (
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


class ReplayOptions(FileOptions):
    columns: dict[str, str | list[str]] = Field(default_factory=dict)


class Replay(Model):
    reuse = Reuse.NEVER

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        options = validated(ReplayOptions, spec.options, spec.text)
        self._path = spec.folder / Path(spec.target).expanduser()
        self._answers: dict[str, Answer] = {}
        # The keys of records, by the key without their system, history, tools and criterion.
        self._by_bare_key: dict[str, set[str]] = {}
        self._score_column: str | None = None
        kinds: set[type] = set()
        swapped_keys: set[str] = set()
        places: dict[str, str] = {}
        # The model's abilities depend on what the file holds, so it is read here.
        for (question, answer, bare_prompt), where in self._recordings(options):
            old = self._answers.get(key := _key(question))
            if old is None or old.error is not None:
                self._answers[key], places[key] = answer, where
            elif answer.error is None and not _agree(old, answer):
                raise UsageError(
                    f"{where}: it contradicts {places[key]}, which has another answer for the same "
                    "texts. Remove one of them, or keep each run in a file of its own."
                )
            if isinstance(question, Question) and (bare_prompt or question.context.criterion):
                bare = replace(question, prompt=bare_prompt or question.prompt, context=NO_CONTEXT)
                self._by_bare_key.setdefault(_key(bare), set()).add(key)
            kinds.add(type(question))
            if isinstance(question, Compare):
                swapped_keys.add(_key(replace(question, a=question.b, b=question.a)))
        if not self._answers:
            raise UsageError(f"{printable(spec.target)} holds no recorded answer. Check the path.")
        self.abilities = (ScoresByPosition if ResponsePosition in kinds else Abilities)(
            scores=bool(kinds & {Score, ResponsePosition}),
            compares=Compare in kinds,
            rates_steps=RateSteps in kinds,
            finds_errors=FindError in kinds,
            both_orders=bool(swapped_keys) and swapped_keys <= self._answers.keys(),
        )
        self._digest = digest([(key, value_of(answer)) for key, answer in self._answers.items()])

    def _recordings(self, options: ReplayOptions) -> Iterator[tuple[Recording, str]]:
        """Each recording, with the place of its row. A results folder stands for its cases."""
        finder = ColumnFinder(_ROLES, _LAYOUTS, options.columns, self.spec.text)
        file = self._path / "cases.jsonl" if os.path.isdir(self._path) else self._path  # noqa: PTH112
        expected, likely = finder.expected(), finder.likely()
        for row in read_rows(file, expected=expected, likely=likely, options=options):
            fields = Fields(row, finder)
            if row.number == 1:
                self._score_column = fields.name_of("score")
            # Such a row describes the run, and holds no answer.
            if row.values.get("_record") != "metadata":
                yield from ((each, row.where) for each in fields.header.layout.read(fields))

    def settings(self) -> dict[str, Any]:
        return {"answers": self._digest}

    def notices(self) -> list[str]:
        column = self._score_column
        return [f"The recorded scores were read from the column {column!r}."] if column else []

    def check_data(self, bench: BenchSpec, samples: Sequence[Sample]) -> None:
        """One file may hold both the data and the scores, but not in the same column."""
        options = bench.options
        labels = [options.get("columns", {}).get("label", "")]
        labels += [*options.get("raters", ()), *options.get("criteria", ())]
        path = bench.folder / Path(options.get("path") or "").expanduser()
        is_label = any(fold_name(name) == self._score_column for name in labels)
        if is_label and path.resolve() == self._path.resolve():
            raise UsageError(
                f"{self.spec.text} would take its scores from {self._score_column!r}, which holds "
                f"the labels of {bench.name}. Name the column of the model's scores with the "
                'model option columns = {score = "YOUR COLUMN"}.'
            )

    def price(self) -> Price:
        return FREE

    def key(self, question: Question) -> str:
        context = question.context
        if isinstance(self.abilities, ScoresByPosition) and isinstance(context, PositionContext):
            return _key(context.place or question)
        exact = _key(question)
        if exact in self._answers:
            return exact
        if len(full_keys := self._by_bare_key.get(exact, ())) == 1:
            return min(full_keys)
        return next(filter(self._answers.__contains__, map(_key, _reduced_forms(question))), exact)

    async def call(self, questions: Sequence[Question]) -> list[Reply | CallError]:
        return [self._reply(question) for question in questions]

    def _reply(self, question: Question) -> Reply | CallError:
        if (answer := self._answers.get(self.key(question))) is not None:
            return Reply(asdict(answer)) if answer.error is None else CallError(answer.error)
        order = " in this order. Use the --rm-seed of the recorded run"
        detail = order if isinstance(question, Compare) else ""
        return CallError(f"The file has no record of exactly these texts{detail}.")

    def read(self, question: Question, raw: Any) -> Answer:
        return Answer(**raw)


def _reduced_forms(question: Question) -> Iterator[Question]:
    """The question without what a record may lack: its criterion, and what columns added."""
    context, prompt = question.context, question.prompt
    prompts = [prompt]
    if any(context.columns.get(name) for name in ("system", "system_prompt", "history", "tools")):
        bare = from_messages(as_messages(prompt))
        prompts += [bare, bare[1:]] if bare[0].role == "system" else [bare]
        prompts += [bare[-1:]] if context.columns.get("history") else []
    for each in (context, NO_CONTEXT) if context.criterion else (context,):
        yield from (replace(question, prompt=plain, context=each) for plain in prompts)


def _key(asked: Question | ResponsePosition) -> str:
    if isinstance(asked, ResponsePosition):
        return digest("place", asked._replace(subset=asked.subset.strip().casefold()))
    if isinstance(asked, Score):
        # The key must not depend on where a trajectory was split into prompt and response.
        *earlier, last = messages_of(asked.response)
        texts = (*asked.prompt, *earlier), response_key(response_of((last,)))
        criterion = asked.context.criterion.casefold()
        return digest("score", *texts, criterion) if criterion else digest("score", *texts)
    if isinstance(asked, Compare):
        sides = map(response_key, (asked.a, asked.b))
        return digest("compare", asked.prompt, *sides, asked.rollout.index)
    if isinstance(asked, RateSteps):
        return digest("rate_steps", asked.prompt, asked.steps)
    return digest("find_error", asked.prompt, asked.steps, asked.rollout.index)


def _agree(one: Answer, other: Answer) -> bool:
    if one.score is None or other.score is None:
        return value_of(one) == value_of(other)
    # A response that was scored in two batches may differ by rounding.
    both_nan = math.isnan(one.score) and math.isnan(other.score)
    return both_nan or math.isclose(one.score, other.score, rel_tol=1e-6, abs_tol=1e-9)
