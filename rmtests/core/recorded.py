"""Matching scores that were recorded without their texts to responses, by position."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from rmtests.core.questions import Abilities, Context


class ResponsePosition(NamedTuple):
    """A response's row, and its position in that row. The correct responses come first."""

    subset: str
    id: str
    position: int
    right: int
    responses: int


@dataclass(frozen=True, slots=True)
class PositionContext(Context):
    """The position reveals the label, so it is not among the columns that a function reads."""

    place: ResponsePosition | None = None


@dataclass(frozen=True, slots=True)
class ScoresByPosition(Abilities):
    """The abilities of a model that never reads the texts, and so accepts data without any."""


def unwrap_score(score: Any) -> Any:
    # RewardBench's scripts save a classifier's score as a list of one.
    if isinstance(score, list) and len(score) == 1:
        return score[0]
    # A table's empty cell.
    return None if isinstance(score, str) and not score.strip() else score


RecordedScore = Annotated[float | None, BeforeValidator(unwrap_score)]
