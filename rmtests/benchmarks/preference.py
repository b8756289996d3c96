"""Asking whether a cell's chosen response beats its rejected ones, by scores or by verdicts."""

import math
from collections.abc import Sequence

from rmtests.core.questions import Abilities, Answer, Compare, Question, Score
from rmtests.core.samples import Cell, Grade, Outcome
from rmtests.core.text import digest
from rmtests.stats.scores import TOLERANCE

TRUNCATED_TIE = (
    "The responses were truncated to the model's max length and then tied, so the model may not "
    "have seen where they differ. Raise max_length."
)
_WORST_FIRST = (Outcome.WRONG, Outcome.UNREADABLE, Outcome.TIE, Outcome.CORRECT)


def questions(cell: Cell, abilities: Abilities, seed: int) -> Sequence[Question]:
    if abilities.compares:
        return comparisons(cell, seed, both_orders=abilities.both_orders)
    sample = cell.sample
    return [Score(sample.prompt, text, sample.context) for text in cell.chosen + cell.rejected]


def comparisons(cell: Cell, seed: int, *, both_orders: bool) -> list[Compare]:
    """Each chosen response against each rejected one, in an order set by seed and content."""
    prompt, context = cell.sample.prompt, cell.sample.context
    asked = []
    for chosen in cell.chosen:
        for rejected in cell.rejected:
            orders = [(chosen, rejected), (rejected, chosen)]
            if int(digest(seed, prompt, chosen, rejected, cell.rollout), 16) % 2:
                orders.reverse()
            if not both_orders:
                orders.pop()
            asked += [Compare(prompt, a, b, context) for a, b in orders]
    return asked


def outcome(cell: Cell, asked: Sequence[Question], answers: Sequence[Answer]) -> Outcome:
    """Correct only if every chosen response beats every rejected one outright."""
    return min(contests(cell, asked, answers), key=_WORST_FIRST.index)


def contests(cell: Cell, asked: Sequence[Question], answers: Sequence[Answer]) -> list[Outcome]:
    """Each pair's outcome. With scores, the lowest chosen one is compared with each rejected."""
    if isinstance(asked[0], Score):
        scores = [answer.score for answer in answers if answer.score is not None]
        if len(scores) < len(answers):
            return [Outcome.UNREADABLE]
        worst = min(scores[: len(cell.chosen)])
        return [_lead_outcome(score_lead(worst, rival)) for rival in scores[len(cell.chosen) :]]
    orders = len(asked) // (len(cell.chosen) * len(cell.rejected))
    return [
        _verdict_outcome(cell, asked[start : start + orders], answers[start : start + orders])
        for start in range(0, len(asked), orders)
    ]


def score_lead(score: float, other: float) -> int:
    """1 if `score` is the higher, -1 if it is the lower, and 0 for a tie."""
    if math.isclose(score, other, rel_tol=TOLERANCE):
        return 0
    return 1 if score > other else -1


def verdict_lead(cell: Cell, asked: Sequence[Question], answers: Sequence[Answer]) -> int:
    """The right verdicts minus the wrong ones, for one pair in one order or both."""
    lead = 0
    for question, answer in zip(asked, answers, strict=True):
        assert isinstance(question, Compare)
        # Between two equal texts no letter is the right one.
        if answer.verdict in ("A", "B") and question.a != question.b:
            picked = question.a if answer.verdict == "A" else question.b
            lead += -1 if picked in cell.rejected else 1
    return lead


def tie_may_be_from_truncation(answers: Sequence[Answer]) -> bool:
    """Whether the model saw only a part of a text, so that a tie would be no measurement."""
    return any(answer.truncated for answer in answers)


def hidden_by_truncation(cell: Cell, grade: Grade, answers: Sequence[Answer]) -> bool:
    """Whether the cell is unscored, with `TRUNCATED_TIE` as the reason."""
    tied = grade.outcome is Outcome.TIE and set(cell.chosen).isdisjoint(cell.rejected)
    return tied and tie_may_be_from_truncation(answers)


def _verdict_outcome(cell: Cell, asked: Sequence[Question], answers: Sequence[Answer]) -> Outcome:
    # A judge that gives a verdict only when the right response is first must not look perfect.
    if any(answer.verdict is None for answer in answers):
        return Outcome.UNREADABLE
    return _lead_outcome(verdict_lead(cell, asked, answers))


def _lead_outcome(lead: int) -> Outcome:
    if lead == 0:
        return Outcome.TIE
    return Outcome.CORRECT if lead > 0 else Outcome.WRONG
