"""`replay:`: answers that were recorded earlier."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from rmtests.benchmarks.base import BenchSpec
from rmtests.core.errors import UsageError
from rmtests.core.messages import (
    Conversation,
    as_messages,
    from_messages,
    messages_of,
    response_key,
    response_of,
)
from rmtests.core.options import validated
from rmtests.core.questions import (
    NO_CONTEXT,
    Abilities,
    Answer,
    Compare,
    FindError,
    Question,
    RateSteps,
    Score,
    value_of,
)
from rmtests.core.recorded import PositionContext, ResponsePosition, ScoresByPosition
from rmtests.core.text import digest, printable
from rmtests.data.columns import ColumnFinder, Fields
from rmtests.data.rows import read_rows
from rmtests.data.source import FileOptions, fold_name
from rmtests.models.base import FREE, CallError, Model, ModelSpec, Price, Reply, Reuse
from rmtests.models.recordings import RECORDED_LAYOUTS, RECORDED_ROLES, Recording


class ReplayOptions(FileOptions):
    columns: dict[str, str | list[str]] = pydantic.Field(default_factory=dict)


class _StoredAnswer(NamedTuple):
    answer: Answer
    where: str


class Replay(Model):
    reuse = Reuse.NEVER

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        options = validated(ReplayOptions, spec.options, spec.text)
        self._path = spec.folder / Path(spec.target).expanduser()
        self._answers: dict[str, _StoredAnswer] = {}
        # The keys of records, by the key without their system, history, tools and criterion.
        self._by_bare_key: dict[str, set[str]] = {}
        self._score_column: str | None = None
        kinds: set[type] = set()
        swapped_keys: set[str] = set()
        # The model's abilities depend on what the file holds, so it is read here.
        for (question, answer, bare_prompt), where in self._recordings(options):
            self._store(key := _key(question), _StoredAnswer(answer, where))
            self._index_bare_key(key, question, bare_prompt)
            kinds.add(type(question))
            if isinstance(question, Compare):
                swapped_keys.add(_key(replace(question, a=question.b, b=question.a)))
        if not self._answers:
            name = printable(str(self._path))
            raise UsageError(f"{name} holds no recorded answer. Check the path.")
        self.abilities = (ScoresByPosition if ResponsePosition in kinds else Abilities)(
            scores=bool(kinds & {Score, ResponsePosition}),
            compares=Compare in kinds,
            rates_steps=RateSteps in kinds,
            finds_errors=FindError in kinds,
            both_orders=bool(swapped_keys) and swapped_keys <= self._answers.keys(),
        )
        self._digest = digest(
            [(key, value_of(stored.answer)) for key, stored in self._answers.items()]
        )

    def _recordings(self, options: ReplayOptions) -> Iterator[tuple[Recording, str]]:
        """Each recording, with the place of its row. A results folder stands for its cases."""
        finder = ColumnFinder(RECORDED_ROLES, RECORDED_LAYOUTS, options.columns, self.spec.text)
        file = self._path / "cases.jsonl" if os.path.isdir(self._path) else self._path  # noqa: PTH112
        expected, likely = finder.expected(), finder.likely()
        for row in read_rows(file, expected=expected, likely=likely, options=options):
            fields = Fields(row, finder)
            if row.number == 1:
                self._score_column = fields.name_of("score")
            # Such a row describes the run, and holds no answer.
            if row.values.get("_record") != "metadata":
                yield from ((each, row.where) for each in fields.header.layout.read(fields))

    def _store(self, key: str, new: _StoredAnswer) -> None:
        old = self._answers.setdefault(key, new)
        if old.answer.error is not None:
            self._answers[key] = new
        elif new.answer.error is None and not _agree(old.answer, new.answer):
            raise UsageError(
                f"{new.where}: it contradicts {old.where}, which has another answer for the same "
                "texts. Remove one of them, or keep each run in a file of its own."
            )

    def _index_bare_key(
        self, key: str, asked: Question | ResponsePosition, prompt: Conversation | None
    ) -> None:
        if not isinstance(asked, ResponsePosition) and (prompt or asked.context.criterion):
            bare = replace(asked, prompt=prompt or asked.prompt, context=NO_CONTEXT)
            self._by_bare_key.setdefault(_key(bare), set()).add(key)

    def settings(self) -> dict[str, Any]:
        return {"answers": self._digest}

    def notices(self) -> list[str]:
        column = self._score_column
        return [f"The recorded scores are those in the column {column!r}."] if column else []

    def check_scores_are_not_labels(self, bench: BenchSpec) -> None:
        """One file may be both data and scores, but not through the same column."""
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
        stored = self._answers.get(self.key(question))
        if stored is None:
            order = (
                ", in this order (use the same --rm-seed)" if isinstance(question, Compare) else ""
            )
            return CallError(f"The file has no record of exactly these texts{order}.")
        if stored.answer.error is not None:
            return CallError(stored.answer.error)
        return Reply(asdict(stored.answer))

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
        return digest(
            "compare",
            asked.prompt,
            response_key(asked.a),
            response_key(asked.b),
            asked.rollout.index,
        )
    if isinstance(asked, RateSteps):
        return digest("rate_steps", asked.prompt, asked.steps)
    return digest("find_error", asked.prompt, asked.steps, asked.rollout.index)


def _agree(one: Answer, other: Answer) -> bool:
    if one.score is None or other.score is None:
        return value_of(one) == value_of(other)
    # A response that was scored in two batches may differ by rounding.
    both_nan = math.isnan(one.score) and math.isnan(other.score)
    return both_nan or math.isclose(one.score, other.score, rel_tol=1e-6, abs_tol=1e-9)
