"""What is known about a sample's responses."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Preference:
    """The first `chosen` responses are each better than all the others."""

    chosen: int = 0


@dataclass(frozen=True, slots=True)
class Labels:
    """A label for each response: 1 for a pass and 0 for a fail, or a number on a scale."""

    # None for a response that nobody labelled.
    values: tuple[float | None, ...]
    pass_fail: bool = True
    # For each response, each rater's label by the rater's name. Empty if the data names no raters.
    votes: tuple[Mapping[str, float], ...] = ()


@dataclass(frozen=True, slots=True)
class FirstError:
    """The first wrong step of a solution, from 0, or -1 if all are right."""

    step: int


Target = Preference | Labels | FirstError


def better_and_worse(
    target: Target, responses: tuple[str, ...]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The responses that are known to be good, and those that are known to be worse."""
    match target:
        case Preference(chosen):
            return responses[:chosen], responses[chosen:]
        case FirstError():
            return (), ()
    known = [value for value in target.values if value is not None]
    best, worst = (1, 0) if target.pass_fail else (max(known, default=0), min(known, default=0))
    if best == worst:
        return (), ()
    labelled = list(zip(responses, target.values, strict=True))
    return (
        tuple(response for response, value in labelled if value == best),
        tuple(response for response, value in labelled if value == worst),
    )
