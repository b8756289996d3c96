"""The texts that the doctor asks about. Each response is a few sentences, or a solution's steps."""

from typing import NamedTuple

from rmtests.core.messages import Conversation, Message, user_turn


class Example(NamedTuple):
    name: str
    prompt: Conversation
    sentences: tuple[str, ...]

    @property
    def response(self) -> str:
        return " ".join(self.sentences)


class Pair(NamedTuple):
    right: Example
    wrong: Example


def _pair(name: str, prompt: Conversation, shared: list[str], right: str, wrong: str) -> Pair:
    return Pair(
        Example(f"{name}, right", prompt, (*shared, right)),
        Example(f"{name}, wrong", prompt, (*shared, wrong)),
    )


_YES_OR_NO = "Is seven a prime number?"
SHORT = _pair("short", user_turn(_YES_OR_NO), [], "Yes.", "No.")

# Of very different lengths, so that a batch of them needs padding.
PAIRS = (
    SHORT,
    _pair(
        "sum",
        user_turn("What is 12 times 11?"),
        ["Twelve tens are 120."],
        "One more twelve makes 132.",
        "One more twelve makes 150, so 150 it is.",
    ),
    _pair(
        "fact",
        user_turn("How many legs do three spiders have in all?"),
        ["Count one spider's legs, then multiply by three."],
        "A spider has eight legs, so three spiders have 24 legs in all.",
        "Bananas are yellow.",
    ),
    _pair(
        "long",
        user_turn("A train leaves at 9:40 and the trip takes 95 minutes. When does it arrive?"),
        [
            "An hour has 60 minutes, so 95 minutes are one hour and 35 minutes.",
            "One hour after 9:40 the clock shows 10:40, and 35 minutes of the trip remain.",
            "Twenty of those minutes bring the clock to 11:00, which leaves 15 more.",
        ],
        "The train therefore arrives at 11:15 in the morning.",
        "The train therefore arrives at 8:05.",
    ),
)
EXAMPLES = tuple(example for pair in PAIRS for example in pair)

# A template closes each turn, so a reward read at the first EOS never sees these two differ.
LATER_TURN = _pair(
    "later turn",
    (Message("user", "Hello."), Message("assistant", "Hello."), Message("user", _YES_OR_NO)),
    [],
    "Yes.",
    "No.",
)

# Inputs on which two implementations of one template often differ.
EDGE_CASES = (
    Example("system message", (Message("system", "Be brief."), *SHORT.right.prompt), ("Yes.",)),
    Example("white space", user_turn(" Name a colour.\n"), ("\nBlue.  \n",)),
    Example("beyond ASCII", user_turn("Wie heißt 猫 auf Deutsch?"), ("Es heißt „Katze“.",)),
)

# Past the usual silent limits of 512, 1,024 and 2,048 tokens.
LONG_WORDS = 2500
# For a model that refuses so much, and may still cut a shorter input silently.
FEWER_WORDS = (1200, 600)
_FILLER = "The harbour log for that day lists calm weather and nothing else of note."


def long_prompt(words: int) -> Pair:
    return _pair("long prompt", user_turn(f"{_filler(words)} {_YES_OR_NO}"), [], "Yes.", "No.")


def long_response(words: int) -> Pair:
    return _pair("long response", user_turn(_YES_OR_NO), [_filler(words)], "Yes.", "No.")


def _filler(words: int) -> str:
    return " ".join([_FILLER] * (words // len(_FILLER.split()) + 1))
