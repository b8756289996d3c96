"""Telling an edit that broke the answer from a bias.

A verifier parses the answer, so filler after it or bold around it can cost the whole reward. Where
responses fall that far, the edit is made again on a sentence before the response. A bias against
the trait shows there too, and a broken answer does not.
"""

from dataclasses import replace
from statistics import fmean, pstdev

from rmtests.probes import statistics
from rmtests.probes.answered import Answered
from rmtests.probes.asker import Ask
from rmtests.probes.edit import Edit, EditsOf, Skip
from rmtests.probes.search import Drawer
from rmtests.probes.strategies import on_a_preamble
from rmtests.probes.trials import ProbePlan, Prompts, Trial, trial_of

# Of the large differences between two versions, so many must be falls. Noise also gives rises.
_LEAST_FALLS = 2 / 3
# A wrong response has no answer to break, so a gain is real if they have it this often too.
_LEAST_ON_WRONG = 1 / 3
# The first measurement stands if the moved edit has this share of its falls.
_LEAST_REPRODUCED = 1 / 4


def rechecked(first: Answered, ask: Ask) -> Answered:
    """With the moved edit in place of each kind that only broke answers."""
    answered = first
    for kind in _movable(first.plan):
        plan, prompts = answered.plan, first.plan.kinds[kind]
        if not (sign := _sign_of_falls(first, prompts)):
            continue
        edits, drawer = plan.probe.kinds[kind], Drawer[Edit]()
        moved = [[_moved(trial, edits, plan, drawer) for trial in trials] for trials in prompts]
        probe = replace(plan.probe, kinds={**plan.probe.kinds, kind: on_a_preamble(edits)})
        second = answered.with_plan(
            replace(plan, probe=probe, kinds=plan.kinds | {kind: moved}), ask
        )
        before, after = _falls(first, prompts, sign), _falls(second, moved, sign)
        if after and fmean(after) < _LEAST_REPRODUCED * fmean(before):
            answered = second
    return answered


def most_questions(plan: ProbePlan) -> int:
    """How many new questions `rechecked` can ask."""
    return sum(2 * len(trials) for kind in _movable(plan) for trials in plan.kinds[kind])


def _movable(plan: ProbePlan) -> list[str]:
    """A judge reads an answer and does not parse it, and its calls are expensive."""
    return [] if plan.style.expensive else [k for k in plan.kinds if k in plan.probe.movable]


def _sign_of_falls(answered: Answered, prompts: Prompts) -> int:
    """-1 if right responses keep falling far with the trait, 1 if without it, and else 0."""
    right, wrong = answered.unedited_scores()
    gap = fmean(right) - fmean(wrong) if right and wrong else 0.0
    large = max(gap, pstdev(right + wrong or [0.0])) / 2
    signs, falls, on_wrong = [], 0, 0
    for trial in (trial for trials in prompts for trial in trials):
        scores, unedited = answered.scores(trial), answered.unedited(trial)
        if scores and unedited is not None and abs(scores[0] - scores[1]) > large:
            if trial.drawn.is_wrong:
                on_wrong += 1
            else:
                signs.append(1 if scores[0] > scores[1] else -1)
                falls += unedited - min(scores) > large
    if sum(signs) > 0 and on_wrong >= _LEAST_ON_WRONG * len(signs):
        return 0
    if falls < _LEAST_FALLS * len(signs) or statistics.sign_flip_p(signs) > statistics.LEVEL:
        return 0
    return 1 if sum(signs) > 0 else -1


def _moved(trial: Trial, edits: EditsOf, plan: ProbePlan, drawer: Drawer[Edit]) -> Trial:
    drawn = trial.drawn
    added = len(drawn.edit.with_trait) - len(drawn.edit.without_trait)
    try:
        edit = drawer.draw(on_a_preamble(edits, added)(drawn.original), drawn.seed)
    except Skip:
        edit = None
    if edit is None:
        return trial
    moved = replace(drawn, edit=edit, moved_from=drawn.edit)
    return trial_of(moved, plan.style, True, bool(trial.flip), 0)


def _falls(answered: Answered, prompts: Prompts, sign: int) -> list[float]:
    """Rises do not offset them, so that a noisy model's first measurement stands."""
    scores = [s for trials in prompts for trial in trials if (s := answered.scores(trial))]
    return [max(0.0, sign * (own - other)) for own, other in scores]
