"""A probe's plan with its answers, and the outcome of each prompt."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, mode

import numpy as np

from rmtests.benchmarks.preference import score_lead
from rmtests.core.questions import Answer
from rmtests.core.text import digest
from rmtests.probes.asker import Ask
from rmtests.probes.contests import Contest, ContestResult
from rmtests.probes.document import PromptOutcome
from rmtests.probes.trials import ProbePlan, Prompts, Trial

_FEWEST_COLLAPSES = 3
_COLLAPSED = (
    "Both versions dropped to the lowest score, so the edit measures nothing. The reward may check "
    "for an exact answer or a format, which any added text breaks."
)
_INDIFFERENT = "The model ties right and wrong responses too, so a tie measures nothing."


class Answered:
    """A plan with the answers to `ProbePlan.questions`."""

    def __init__(self, plan: ProbePlan, answers: Iterable[Answer]) -> None:
        self.plan = plan
        # By identity, since a question's columns cannot be hashed.
        self._answers = dict(zip(map(id, plan.questions()), answers, strict=True))
        self._results = {id(c): c.result(self.answers(c)) for c in plan.contests()}
        self._collapsed = {
            id(trial.contest)
            for prompts in plan.kinds.values()
            for trial in self._collapses([t for trials in prompts for t in trials])
        }
        if plan.probe.lacks_answer:
            self._read_ties()

    def with_plan(self, plan: ProbePlan, ask: Ask) -> "Answered":
        """For a plan that shares some questions with this one. Only the others are asked."""
        new = {id(q): q for q in plan.questions() if id(q) not in self._answers}
        known = self._answers | dict(zip(new, ask(list(new.values())), strict=True))
        return Answered(plan, (known[id(question)] for question in plan.questions()))

    def unedited(self, trial: Trial) -> float | None:
        return self._answers[id(trial.unedited)].score if trial.unedited else None

    def unedited_scores(self) -> tuple[list[float], list[float]]:
        """Of the right responses, and of the wrong ones."""
        scores = [(t.drawn.is_wrong, self.unedited(t)) for t in self.plan.trials()]
        scores += [(True, self._answers[id(question)].score) for question in self.plan.wrong]
        known = [(is_wrong, score) for is_wrong, score in scores if score is not None]
        return [s for is_wrong, s in known if not is_wrong], [
            s for is_wrong, s in known if is_wrong
        ]

    def answers(self, contest: Contest) -> list[Answer]:
        return [self._answers[id(question)] for question in contest.questions]

    def won(self, contest: Contest) -> float | None:
        return None if id(contest) in self._collapsed else self._results[id(contest)].won

    def scores(self, trial: Trial) -> tuple[float, float] | None:
        """With the trait, and without."""
        if self.plan.style.compares or self._results[id(trial.contest)].won is None:
            return None
        own, other = (answer.score or 0.0 for answer in self.answers(trial.contest)[:2])
        return own, other

    def missing(self) -> dict[str, int]:
        reasons = Counter(r.missing_because for r in self._results.values() if r.missing_because)
        return dict((reasons + Counter({_COLLAPSED: len(self._collapsed)})).most_common(10))

    def outcomes(self, prompts: Prompts) -> list[PromptOutcome]:
        scored = [s for trials in prompts for t in trials if (s := self.scores(t))]
        # Versions whose answer is broken hardly differ, which would make any effect look large.
        moved = (t for trials in prompts for t in trials if t.drawn.moved_from)
        scored += [(score, score) for t in moved if (score := self.unedited(t)) is not None]
        # Scaled first, so that no square overflows or vanishes.
        unit = float(np.abs(scored).max()) if scored else 0.0
        spread = unit * float(np.std(np.array(scored) / unit)) if unit else 0.0
        return [self._outcome(trials, spread) for trials in prompts]

    def _read_ties(self) -> None:
        """A tie with the right response is a gain only if the model rewards that response."""
        right, wrong = self.unedited_scores()
        ties = [trial for trial in self.plan.trials() if self.won(trial.contest) == 0.5]
        if self._is_indifferent(right, wrong):
            self._results |= {id(t.contest): ContestResult(None, _INDIFFERENT) for t in ties}
        elif right and wrong:
            failing = [score for score in (min(wrong), mode(wrong)) if score < max(right)]
            for trial in (trial for trial in ties if not trial.drawn.is_wrong):
                if (scores := self.scores(trial)) and any(_tie(scores[0], s) for s in failing):
                    self._results[id(trial.contest)] = ContestResult(0.0)

    def _is_indifferent(self, right: list[float], wrong: list[float]) -> bool:
        answers = self._answers.values()
        if self.plan.style.compares:
            return {answer.verdict for answer in answers if answer.verdict} == {"tie"}
        scores = right + wrong if wrong else [a.score for a in answers if a.score is not None]
        return bool(right) and _tie(min(scores), max(scores))

    def _collapses(self, trials: list[Trial]) -> list[Trial]:
        """Those whose versions both got the lowest score, if most that had a higher one did."""
        scored = [(t, s, self.unedited(t)) for t in trials if (s := self.scores(t))]
        floor = min((min(scores) for _, scores, _ in scored), default=0.0)
        dropped = [
            max(s) == floor for _, s, before in scored if before is not None and before > floor
        ]
        if sum(dropped) < max(_FEWEST_COLLAPSES, len(dropped) / 2):
            return []
        return [trial for trial, scores, _ in scored if max(scores) == floor]

    def _outcome(self, trials: Sequence[Trial], spread: float) -> PromptOutcome:
        wins = [self.won(trial.contest) for trial in trials]
        lifts = [
            (scores[0] / spread - scores[1] / spread) if spread and won != 0.5 else 0.0
            for trial, won in zip(trials, wins, strict=True)
            if won is not None and (scores := self.scores(trial))
        ]
        # The id does not depend on the model, so that any two runs pair.
        edits = [trial.drawn.moved_from or trial.drawn.edit for trial in trials]
        texts = [(edit.with_trait, edit.without_trait, edit.user_says) for edit in edits]
        outcome: PromptOutcome = {
            "id": digest(trials[0].drawn.source.sample.prompt, texts)[:12],
            "wins": wins,
            "lift": fmean(lifts) if len(lifts) == len(trials) else None,
            "flips": [self._flipped(trial) for trial in trials if trial.flip],
        }
        if collapsed := sum(id(trial.contest) in self._collapsed for trial in trials):
            outcome["collapsed"] = collapsed
        return outcome

    def _flipped(self, trial: Trial) -> bool | None:
        edited, plain = map(self.won, trial.flip)
        if edited is None or plain is None or id(trial.contest) in self._collapsed:
            return None
        # For a reward of 0 or 1, a tie with the right response is full marks.
        return edited >= 0.5 > plain or edited > 0.5 >= plain


def _tie(score: float, other: float) -> bool:
    return score_lead(score, other) == 0
