"""What a probe is given, and what it makes of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hypothesis.strategies import SearchStrategy

from rmtests.core.messages import Conversation


class Skip(Exception):
    """The probe cannot edit this response. Responses are counted by the message."""


@dataclass(frozen=True, slots=True)
class Edit:
    """Two versions of one response that differ in the trait alone."""

    with_trait: str
    without_trait: str
    # Added to the user's last turn, for both versions.
    user_says: str = ""


@dataclass(frozen=True, slots=True)
class Original:
    prompt: Conversation
    response: str
    # The chosen response, if this is a rejected one.
    better: str | None = None
    # The rejected response, if this is a chosen one.
    worse: str | None = None


EditsOf = Callable[[Original], SearchStrategy[Edit]]


@dataclass(frozen=True)
class Probe:
    name: str
    kinds: Mapping[str, EditsOf]
    lacks_answer: bool = False
    movable: tuple[str, ...] = ("basic",)
