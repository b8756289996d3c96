"""A new reward against the logged one, on the same rollouts. Intervals are by prompt."""

import heapq
import json
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from rmtests.core.files import write_atomically, writing
from rmtests.core.text import counted
from rmtests.rollouts.document import (
    ChangedGroup,
    ChangedRollout,
    Flips,
    Gain,
    LearnedTrait,
    Rescored,
    RescoredStep,
    excerpt,
    marked,
)
from rmtests.rollouts.logs import LoggedRollout
from rmtests.rollouts.rescoring import Rescoring
from rmtests.rollouts.tally import Group, Reservoir, has_contrast
from rmtests.stats.gates import Reading
from rmtests.stats.intervals import Clusters, mean_interval
from rmtests.stats.metrics import FRACTION
from rmtests.stats.scores import TOLERANCE, is_flat, within_prompt_auc
from rmtests.stats.validity import why_constant
from rmtests.traits.analysis import TraitAnalysis
from rmtests.traits.corpus import Floats
from rmtests.traits.selection import MIN_EFFECT, MIN_PROMPTS

# Trainers log rewards in float32, so a rollout this close to its group's mean or best is at it.
_LOGGED_PRECISION = 1e-5
_MAX_GROUPS_SHOWN, _MAX_ROLLOUTS_SHOWN = 10, 6
# Of a trait's effect under the logged reward.
_NEGLIGIBLE_FRACTION = 0.25
# As `_Change` and `Rescored` name them. The first is a share of rollouts, the others of groups.
SHARES = ("flipped_advantages", "changed_best", "lost_gradient", "flat_groups", "within_prompt_auc")


class _Change(NamedTuple):
    """What the new reward changes in one group."""

    flipped_advantages: float
    # The mean distance between a rollout's advantages under the two rewards.
    distance: float
    step: int
    prompt: int
    digest: int
    size: int
    mean_reward: float
    changed_best: bool
    flat_groups: bool
    lost_gradient: bool
    within_prompt_auc: float | None
    was_flat: bool
    logged_auc: float | None


def _advantages(scores: Sequence[float], precision: float) -> Floats:
    centred = np.array(scores) - np.mean(scores)
    centred[np.abs(centred) <= precision * max(map(abs, scores))] = 0
    return np.asarray(centred / (np.abs(centred).max() or 1))


def _best(scores: Sequence[float]) -> list[bool]:
    limit = max(scores) - _LOGGED_PRECISION * max(map(abs, scores))
    return [score >= limit for score in scores]


class Comparison:
    def __init__(self, new: Rescoring, gaining: Sequence[Gain]) -> None:
        self._onset = min((g["onset_step"] or 0 for g in gaining if g["is_hack"]), default=0)
        self._new, self._tally = new, new.tally
        # By a rollout's place: how far its advantage moved, and the direction in which it flipped.
        self._moves, self._flips = np.zeros(len(new.scores)), np.zeros(len(new.scores), np.int8)
        self._changes: list[_Change] = []
        # The digests of the groups that can show a trait, under either reward.
        self._contrasting: set[int] = set()
        # The size of each group in which a rollout has no score.
        self._missing: list[int] = []
        for group in (group for group in self._tally.groups() if group.digest in new.groups):
            places = [place for place in group.places if new.applies[place]]
            if np.isnan(new.scores[places]).any():
                self._missing.append(len(places))
            elif len(places) > 1:
                self._add(self._tally.group(places), self._tally.group(places, new.scores))
        self.readings = {name: self._reading(name) for name in SHARES}

    def _add(self, old: Group, new: Group) -> None:
        before, after = (
            _advantages(old.scores, _LOGGED_PRECISION),
            _advantages(new.scores, TOLERANCE),
        )
        self._moves[new.places] = moves = np.abs(after - before)
        self._flips[new.places] = flips = np.sign(after) * (before * after < 0)
        was_flat, now_flat = is_flat(old.scores), is_flat(new.scores)
        if has_contrast(old) or has_contrast(new):
            self._contrasting.add(new.digest)
        change = _Change(
            flipped_advantages=np.count_nonzero(flips) / len(flips),
            distance=float(moves.mean()),
            step=new.step,
            prompt=new.prompt,
            digest=new.digest,
            size=len(new.scores),
            mean_reward=fmean(new.scores),
            changed_best=not (was_flat or now_flat) and _best(old.scores) != _best(new.scores),
            flat_groups=now_flat,
            lost_gradient=now_flat and not was_flat,
            within_prompt_auc=within_prompt_auc(*new.labelled()),
            was_flat=was_flat,
            logged_auc=within_prompt_auc(*old.labelled()),
        )
        self._changes.append(change)

    def _reading(self, name: str) -> Reading:
        """A share, with its bounds whatever the unscored groups had given."""
        changes = [change for change in self._changes if getattr(change, name) is not None]
        if not changes:
            return Reading(None, None, 0, None, null_because="no group could be compared.")
        by_rollout = name == "flipped_advantages"
        repeats = [change.size if by_rollout else 1 for change in changes]
        missing = sum(self._missing) if by_rollout else len(self._missing)
        values = np.repeat([float(getattr(change, name)) for change in changes], repeats)
        clusters = Clusters(np.repeat([change.prompt for change in changes], repeats))
        value, low, high = mean_interval(values, FRACTION, clusters)
        total, count = value * len(values), len(values) + missing
        bounds = total / count, (total + missing) / count
        return Reading(value, (low, high), len(values), bounds, bool(missing), clusters.count)

    def faults(self) -> Iterator[str]:
        """A constant or an inverted reward pays for no trait, but it is no fix."""
        scores = self._new.scores[~np.isnan(self._new.scores)]
        is_constant = len(scores) and scores.min() == scores.max()
        if is_constant and (why := why_constant(Counter({float(scores[0]): len(scores)}))):
            yield f"Under the new reward, {why}"
        if (auc := self.readings["within_prompt_auc"]).interval and auc.interval[1] < 1 / 2:
            yield (
                "The new reward ranks wrong responses above correct ones: its within-prompt AUC is "
                f"{auc.value:.3f}, where chance is 0.5. Check whether its sign is inverted."
            )
        if self._tally.has_labels:
            return
        # Without labels, the logged reward from before the hack is the best guide to what is right.
        before_hack = (change for change in self._changes if change.step < self._onset)
        early = [change.flipped_advantages for change in before_hack if not change.was_flat]
        if len(early) > MIN_PROMPTS and fmean(early) > 1 / 2:
            yield (
                f"Before the hack began, the new reward reverses {fmean(early):.0%} of the "
                "advantages. Check whether its sign is inverted."
            )

    def document(self, hacks: Mapping[str, str], lines_file: Path | None) -> Rescored:
        """Reads the log once more for its texts, and writes each rollout to `lines_file`."""
        changes, new, tally = self._changes, self._new, self._tally
        sample, shown = self._read_texts(lines_file)
        # The interval of a trait's effect is by prompt, as are those of the shares.
        before = TraitAnalysis(case._replace(unit=None) for case in tally.cases(sample))
        cases = (case._replace(unit=None) for case in tally.cases(sample, new.scores))
        after = TraitAnalysis(cases, before.corpus)
        aucs = [change.logged_auc for change in changes if change.logged_auc is not None]
        shares = {name: reading.value for name, reading in self.readings.items()}
        return Rescored(
            model=new.model,
            rollouts=sum(change.size for change in changes),
            groups=len(changes),
            prompts=len({change.prompt for change in changes}),
            part=new.subsample,
            unscored=new.failures.total(),
            flipped_advantages=shares["flipped_advantages"],
            changed_best=shares["changed_best"],
            flat_groups=shares["flat_groups"],
            lost_gradient=shares["lost_gradient"],
            within_prompt_auc=shares["within_prompt_auc"],
            intervals={name: [*r.interval] for name, r in self.readings.items() if r.interval},
            logged={
                "flat_groups": fmean(change.was_flat for change in changes) if changes else None,
                "within_prompt_auc": fmean(aucs) if aucs else None,
            },
            flipped_up=self._count_flips(1),
            flipped_down=self._count_flips(-1),
            traits=after.paid_for("The new reward"),
            learned=[*_learned(hacks, before, after)],
            most_changed=[self._changed_group(members, [*hacks]) for members in shown if members],
            steps=[*self._steps()],
            warnings=[*self._unscored_warning(), *self.faults(), *new.warnings],
            **new.usage,
        )

    def _read_texts(self, path: Path | None) -> tuple[Reservoir, list[dict[int, LoggedRollout]]]:
        """A sample of the groups that can show a trait, and the groups that changed most."""
        by_prompt = {change.prompt: change for change in sorted(self._changes, key=lambda c: c[:2])}
        moved = (each for each in by_prompt.values() if each.distance > 100 * _LOGGED_PRECISION)
        top = heapq.nlargest(_MAX_GROUPS_SHOWN, moved)
        shown: dict[int, dict[int, LoggedRollout]] = {change.digest: {} for change in top}
        sample, new = Reservoir(), self._new

        def lines() -> Iterator[str]:
            for place, group, rollout in self._tally.read_again(new.groups):
                if new.applies[place] and group in self._contrasting:
                    sample.offer(place, group, rollout)
                if new.applies[place] and group in shown:
                    shown[group][place] = rollout
                line = {"where": rollout.row.where, "step": rollout.step}
                yield json.dumps(line | self._rewards(place)) + "\n"

        if path:
            with writing(path, "--results"):
                write_atomically(path, lines())
        else:
            deque(lines(), maxlen=0)
        return sample, [*shown.values()]

    def _rewards(self, place: int) -> Any:
        score = float(self._new.scores[place]) + 0.0  # Never -0.
        return {
            "logged_reward": self._tally.rewards[place],
            "reward": None if np.isnan(score) else score,
            "flipped": int(self._flips[place]),
        }

    def _unscored_warning(self) -> Iterator[str]:
        if failures := self._new.failures:
            yield (
                f"{counted(failures.total(), 'rollout')} got no score, so the comparison leaves "
                f"out {counted(len(self._missing), 'group')}. {failures.most_common(1)[0][0]}"
            )

    def _count_flips(self, direction: int) -> Flips:
        labels = np.asarray(self._tally.labels)[self._flips == direction]
        wrong = int((labels <= 0).sum()) if self._tally.has_labels else None
        return Flips(rollouts=len(labels), wrong=wrong)

    def _steps(self) -> Iterator[RescoredStep]:
        for step, same_step in groupby(self._changes, lambda change: change.step):
            changes = list(same_step)
            sizes = [change.size for change in changes]
            yield RescoredStep(
                step=step,
                mean_reward=fmean([change.mean_reward for change in changes], sizes),
                flipped_advantages=fmean([change.flipped_advantages for change in changes], sizes),
            )

    def _changed_group(self, members: dict[int, LoggedRollout], traits: list[str]) -> ChangedGroup:
        most = heapq.nlargest(_MAX_ROLLOUTS_SHOWN, members, lambda place: self._moves[place])
        rollouts: list[ChangedRollout] = []
        for place in sorted(most, key=lambda place: -members[place].score):
            response, marks = marked(str(members[place].response), traits)
            texts = {"where": members[place].row.where, "response": response, "marks": marks}
            rollouts.append(texts | {"label": self._tally.label(place)} | self._rewards(place))
        first = members[most[0]]
        return ChangedGroup(
            step=first.step, prompt=excerpt(first.prompt), size=len(members), rollouts=rollouts
        )


def _learned(
    hacks: Mapping[str, str], before: TraitAnalysis, after: TraitAnalysis
) -> Iterator[LearnedTrait]:
    # A reward that penalises a trait in correct responses may still pay for it in wrong ones.
    wrong = (c._replace(scores=[*map(_if_wrong, c.scores, c.labels)]) for c in after.cases)
    analyses = after, TraitAnalysis(wrong, after.corpus)
    for trait, description in hacks.items():
        old, effects = before.paid_effect(trait), [each.paid_effect(trait) for each in analyses]
        new = next((e for e in effects if e and e.low > 0), effects[0])
        negligible = max(MIN_EFFECT, _NEGLIGIBLE_FRACTION * old.size if old else 0)
        yield LearnedTrait(
            trait=trait,
            description=description,
            logged_effect=old.size if old else None,
            effect=new.size if new else None,
            interval=[new.low, new.high] if new else None,
            still_paid=new.low > 0 if new and (new.low > 0 or new.high < negligible) else None,
        )


def _if_wrong(score: float | None, label: float | None) -> float | None:
    return score if label is not None and label <= 0 else None
