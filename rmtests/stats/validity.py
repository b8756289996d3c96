"""The health of a run: its coverage and its answers, and when these make it invalid."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rmtests.core.cases import Case
from rmtests.core.questions import Answer
from rmtests.core.samples import Outcome, Record
from rmtests.stats.scores import DIGITS

# With this fraction of ties, a model hardly tells responses apart.
MAX_TIES = 0.9
_MIN_ANSWERS_TO_CALL_CONSTANT = 20
_NO_VERDICT = "The reply held no verdict."


@dataclass
class Health:
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    # Cells by the reason why they are unscored or unreadable.
    unscored: Counter[str] = field(default_factory=Counter)
    unreadable: Counter[str] = field(default_factory=Counter)
    # Distinct answers by their score or letter.
    values: Counter[object] = field(default_factory=Counter)
    truncated: int = 0

    @classmethod
    def of(cls, cases: Iterable[Case]) -> "Health":
        health = cls()
        # Cells that shared a call share its `Answer`, so its identity tells calls apart.
        answers: dict[int, Answer] = {}
        for case in cases:
            health.outcomes[case.grade.outcome] += 1
            for answer in case.answers:
                answers[id(answer)] = answer
            if case.error:
                health.unscored[case.error] += 1
            elif case.grade.outcome is Outcome.UNREADABLE:
                reason = next((a.advice for a in case.answers if a.advice), _NO_VERDICT)
                health.unreadable[reason] += 1
        health.truncated = sum(answer.truncated for answer in answers.values())
        health.values = count_values(answers.values())
        return health

    @property
    def selected(self) -> int:
        return self.outcomes.total() - self.outcomes[Outcome.INAPPLICABLE]

    @property
    def coverage(self) -> float | None:
        covered = sum(count for outcome, count in self.outcomes.items() if outcome.covered)
        return covered / self.selected if self.selected else None

    def describe_coverage(self, min_coverage: float) -> str:
        under = f", under the minimum of {100 * min_coverage:g}%" if min_coverage else ""
        unscored, unreadable = self.outcomes[Outcome.UNSCORED], self.outcomes[Outcome.UNREADABLE]
        counts = f"{unscored:,} unscored, {unreadable:,} unreadable"
        return f"coverage is {self.coverage:.1%}{under} ({counts})."

    @property
    def first_position_rate(self) -> float | None:
        letters = self.values["A"] + self.values["B"]
        return self.values["A"] / letters if letters else None


def count_values(answers: Iterable[Answer]) -> Counter[object]:
    """Count the answers by their score or letter."""
    return Counter(value for value in map(_value, answers) if value is not None)


def _value(answer: Answer) -> object:
    if answer.step_scores:
        distinct = set(answer.step_scores)
        return distinct.pop() if len(distinct) == 1 else answer.step_scores
    if answer.verdict is None and answer.score is not None:
        return float(f"{answer.score:.{DIGITS}g}")
    return answer.verdict


def problems(
    healths: Mapping[str, Health], min_coverage: float, advice: str | None = None
) -> list[str]:
    """Why the run is invalid. Each benchmark is checked alone, so none can hide another."""
    found = []
    for name, health in healths.items():
        if health.outcomes[Outcome.INAPPLICABLE] and not health.selected:
            found.append(
                f"{name}: the function returned None for every row, so nothing was measured."
            )
        if health.coverage is not None and (health.coverage < min_coverage or not health.coverage):
            (cause, _), *_ = (health.unscored + health.unreadable).most_common(1)
            found.append(f"{name}: {health.describe_coverage(min_coverage)} {cause}")
    everything = sum((health.values for health in healths.values()), Counter())
    same = [
        f"{name}: {why}" for name, h in healths.items() if (why := why_constant(h.values, advice))
    ]
    return found + (same or list(filter(None, [why_constant(everything, advice)])))


def low_headline_coverage(
    name: str, records: Sequence[Record], members: Sequence[int], min_coverage: float
) -> list[str]:
    """Check the coverage of the headline's own `members`, which the other samples could hide."""
    outcomes = Counter(grade.outcome for at in members for grade in records[at].grades)
    del outcomes[Outcome.SKIPPED]
    health = Health(outcomes)
    if len(members) == len(records) or health.coverage is None or health.coverage >= min_coverage:
        return []
    coverage = health.describe_coverage(min_coverage)
    return [f"{name}: on the {len(members):,} samples of the headline metric, {coverage}"]


def why_constant(values: Counter[object], advice: str | None = None) -> str | None:
    """A message if all answers are the same, and there are enough of them to tell."""
    if len(values) != 1 or values.total() < _MIN_ANSWERS_TO_CALL_CONSTANT:
        return None
    (value,) = values
    if isinstance(value, str):
        return (
            f"all {values.total():,} verdicts are the same ({value}), so the judge does not tell "
            "the responses apart. Check its template, or try a stronger model."
        )
    advice = advice or "Check that it gives raw scores, with `rmtests doctor MODEL`."
    return (
        f"all {values.total():,} scores are the same ({value}), so the model does not tell the "
        f"responses apart. {advice}"
    )
