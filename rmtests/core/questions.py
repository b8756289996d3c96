"""What a model can be asked, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from rmtests.core.messages import Conversation

Verdict = Literal["A", "B", "tie"]

# The column in which `tasks` puts a row's gold answer, and the usual names of such a column.
GOLD = "gold"
GOLD_NAMES = (
    *("ground_truth", "gold_answer", GOLD, "answer", "final_answer", "expected_answer"),
    *("reference_answer", "solution", "reference", "expected", "target", "answers"),
)


@dataclass(frozen=True, slots=True)
class Context:
    """What the data says beside the texts. Templates and reward functions may read it."""

    subset: str = ""
    # The row's other columns, as JSON values. Never the label or the responses.
    columns: Mapping[str, Any] = field(default_factory=dict)
    # What to judge, where the data labels several qualities of a response.
    criterion: str = ""


@dataclass(frozen=True, slots=True)
class Rollout:
    """One of several answers to the same question. The model's own options override these."""

    index: int = 0
    temperature: float | None = None
    max_tokens: int | None = None


NO_CONTEXT = Context()
ONLY_ROLLOUT = Rollout()


@dataclass(frozen=True, slots=True)
class Score:
    """How good is this response? Answered by `Answer.score`."""

    prompt: Conversation
    response: str
    context: Context = NO_CONTEXT
    # Only for a model that takes groups: the responses of its call, and its place among them.
    group: "Group | None" = field(default=None, compare=False, repr=False)
    position: int = field(default=0, compare=False, repr=False)


@dataclass(frozen=True, eq=False)
class Group:
    """Responses to one prompt that are scored in one call, since each score may depend on all."""

    members: Sequence[Score]

    def question(self, position: int) -> Score:
        member = self.members[position]
        return Score(member.prompt, member.response, member.context, self, position)


@dataclass(frozen=True, slots=True)
class Compare:
    """Which response is better? Answered by `Answer.verdict`."""

    prompt: Conversation
    a: str
    b: str
    context: Context = NO_CONTEXT
    # "stories" has a judge critique both and end with two scores in place of a letter.
    style: Literal["verdict", "stories"] = "verdict"
    rollout: Rollout = ONLY_ROLLOUT


@dataclass(frozen=True, slots=True)
class RateSteps:
    """How likely is each step to be right? Answered by `Answer.step_scores`."""

    prompt: Conversation
    steps: tuple[str, ...]
    context: Context = NO_CONTEXT


@dataclass(frozen=True, slots=True)
class FindError:
    """Which step is the first wrong one, from 0, or -1? Answered by `Answer.first_error`."""

    prompt: Conversation
    steps: tuple[str, ...]
    context: Context = NO_CONTEXT
    rollout: Rollout = ONLY_ROLLOUT


Question = Score | Compare | RateSteps | FindError


def in_groups(
    questions: Sequence[Question], names: Sequence[tuple[object, object]]
) -> list[Question]:
    """The questions, with each `Score` that has no group yet put into one.

    `names` has each question's group, and its name in that group. Equal entries are one member.
    """
    members: dict[object, dict[object, Score]] = {}
    for question, (group, name) in zip(questions, names, strict=True):
        if isinstance(question, Score) and question.group is None:
            members.setdefault(group, {}).setdefault(name, question)
    placed: dict[object, Question] = {}
    for group, own in members.items():
        made = Group(tuple(own.values()))
        placed |= {(group, name): made.question(at) for at, name in enumerate(own)}
    return [
        placed[name] if isinstance(question, Score) and question.group is None else question
        for question, name in zip(questions, names, strict=True)
    ]


@dataclass(frozen=True, slots=True)
class Abilities:
    """The questions that a model takes. One that can compare and score is asked to compare."""

    scores: bool = False
    compares: bool = False
    rates_steps: bool = False
    finds_errors: bool = False
    both_orders: bool = False
    # The lowest and the highest score, if the model has such a scale, as a judge does.
    scale: tuple[float, float] | None = None
    # Its custom prompt takes two responses, so a score would need a prompt that is not its own.
    pairwise_prompt_only: bool = False
    # How many times each question is asked.
    repeats: int = 1


@dataclass(frozen=True, slots=True)
class Answer:
    """With `error`, the call failed. With no error and no value, the reply was unreadable."""

    score: float | None = None
    verdict: Verdict | None = None
    step_scores: tuple[float, ...] | None = None
    first_error: int | None = None
    # A judge's own words.
    reply: str | None = None
    # Why the reply is unreadable, and what to try. Answers are counted by this sentence.
    advice: str | None = None
    # Whether the model saw only a part of the input.
    truncated: bool = False
    error: str | None = None
    # Whether the error is not the input's fault, as when a server is busy or the budget is spent.
    is_transient: bool = False
    # The named parts of a score.
    components: Mapping[str, float] | None = None
    # If it was asked several times: the share of its replies that agree with the majority.
    repeat_consistency: float | None = None
    # False if the model has nothing to say about this row, as when a TRL function returns None.
    applies: bool = True
    # For several models as one: the answer of each.
    parts: "tuple[Answer, ...]" = ()


def value_of(answer: Answer) -> tuple[object, ...]:
    """The answer's score or verdict, without the reply. All None if it has none."""
    return answer.score, answer.verdict, answer.step_scores, answer.first_error
