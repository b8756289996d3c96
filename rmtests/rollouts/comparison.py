"""A new reward against the logged one, on the same rollouts. Intervals are by prompt."""

import heapq
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rmtests.core.text import counted
from rmtests.rollouts.document import (
    Audit,
    ChangedGroup,
    ChangedRollout,
    Flips,
    LearnedTrait,
    Rescored,
    RescoredStep,
    excerpt,
    marked,
)
from rmtests.rollouts.logs import Log, LoggedRollout
from rmtests.rollouts.rescoring import NewScores
from rmtests.rollouts.tally import Group, Reservoir, Tally, has_contrast
from rmtests.stats.gates import Reading
from rmtests.stats.intervals import Clusters, mean_interval
from rmtests.stats.metrics import FRACTION
from rmtests.stats.scores import TOLERANCE, is_flat, with_ties_exact, within_prompt_auc
from rmtests.stats.validity import why_constant
from rmtests.traits.analysis import TraitAnalysis
from rmtests.traits.corpus import Floats, Ints
from rmtests.traits.selection import MIN_EFFECT

# Trainers log rewards in float32, so a rollout this close to its group's mean or best is at it.
_LOGGED_PRECISION = 1e-5
_MAX_GROUPS_SHOWN, _MAX_ROLLOUTS_SHOWN = 10, 6
# Of a trait's effect under the logged reward.
_NEGLIGIBLE_FRACTION = 0.25
# The shares of groups, as `_Change` and `Rescored` name them.
SHARES_OF_GROUPS = ("changed_best", "lost_gradient", "flat_groups", "within_prompt_auc")


class _Change(NamedTuple):
    """What the new reward changes in one group."""

    step: int
    digest: int
    prompt: int
    size: int
    mean_reward: float
    # The rollouts that rose above the group's mean, and those that fell below it.
    up: int
    down: int
    wrong_up: int
    wrong_down: int
    changed_best: bool
    flat_groups: bool
    lost_gradient: bool
    within_prompt_auc: float | None
    was_flat: bool
    logged_auc: float | None
    # The share that flipped, and the mean distance between its advantages under the two rewards.
    distance: tuple[float, float]
    # Whether it can show a trait, under either reward.
    has_contrast: bool


def _advantages(scores: Floats, precision: float) -> Floats:
    centred = scores - scores.mean()
    centred[np.abs(centred) <= precision * np.abs(scores).max()] = 0
    return np.asarray(centred / (np.abs(centred).max() or 1))


def _best(scores: Floats) -> list[bool]:
    return list(scores >= scores.max() - _LOGGED_PRECISION * np.abs(scores).max())


class Comparison:
    def __init__(self, log: Log, tally: Tally, new: NewScores) -> None:
        self._log, self._tally, self._new = log, tally, new
        # By a rollout's place: how far its advantage moved, and the direction in which it flipped.
        self._moves, self._flips = np.zeros(len(tally)), np.zeros(len(tally), np.int8)
        self._changes: list[_Change] = []
        # The size of each group in which a rollout has no score.
        self._missing: list[int] = []
        for group in tally.groups():
            if group.digest in new.groups:
                self._add(group)
        self._has_labels = tally.has_labels
        self._sample = Reservoir()
        self._shown: dict[int, list[tuple[int, LoggedRollout]]] = {}

    def _add(self, group: Group) -> None:
        kept = np.flatnonzero(self._new.applies[group.places])
        places, labels = np.array(group.places)[kept], [group.labels[at] for at in kept]
        old, new = np.array(group.scores)[kept], with_ties_exact(self._new.scores[places])
        if np.isnan(new).any():
            self._missing.append(len(new))
        elif len(new) > 1:
            self._changes.append(self._compare(group, places, labels, old, new))

    def _compare(
        self, group: Group, places: Ints, labels: list[float | None], old: Floats, new: Floats
    ) -> _Change:
        before, after = _advantages(old, _LOGGED_PRECISION), _advantages(new, TOLERANCE)
        self._moves[places] = np.abs(after - before)
        self._flips[places] = flips = np.sign(after) * (before * after < 0)
        ways = flips.tolist()
        of_wrong = [way for way, x in zip(ways, labels, strict=True) if x is not None and x <= 0]
        was_flat, now_flat = is_flat(old.tolist()), is_flat(new.tolist())
        known = [at for at, label in enumerate(labels) if label is not None]
        logged_auc, auc = (
            within_prompt_auc(scores[known].tolist(), [labels[at] or 0.0 for at in known])
            for scores in (old, new)
        )
        return _Change(
            step=group.step,
            digest=group.digest,
            prompt=group.prompt,
            size=len(new),
            mean_reward=float(new.mean()),
            up=ways.count(1),
            down=ways.count(-1),
            wrong_up=of_wrong.count(1),
            wrong_down=of_wrong.count(-1),
            changed_best=not (was_flat or now_flat) and _best(old) != _best(new),
            flat_groups=now_flat,
            lost_gradient=now_flat and not was_flat,
            within_prompt_auc=auc,
            was_flat=was_flat,
            logged_auc=logged_auc,
            distance=(float(np.abs(flips).mean()), float(self._moves[places].mean())),
            has_contrast=any(has_contrast(labels, scores.tolist()) for scores in (old, new)),
        )

    def readings(self) -> dict[str, Reading]:
        """Each share, with its bounds whatever the unscored groups had given."""
        changes, missing = self._changes, self._missing
        prompts = np.array([change.prompt for change in changes], np.intp)
        sizes = np.array([change.size for change in changes], np.intp)
        flipped = np.array([change.up + change.down for change in changes]) / sizes
        of_rollouts = np.repeat(flipped, sizes), np.repeat(prompts, sizes), sum(missing)
        found = {"flipped_advantages": _share(*of_rollouts)}
        for name in SHARES_OF_GROUPS:
            values = np.array([getattr(change, name) for change in changes], float)
            known = ~np.isnan(values)
            found[name] = _share(values[known], prompts[known], len(missing))
        return found

    def lines(self) -> Iterator[str]:
        """Read the log once more: keep the texts that `document` needs, and give rescored.jsonl."""
        by_prompt: dict[int, _Change] = {}
        for change in sorted(self._changes, key=lambda change: change.distance):
            by_prompt[change.prompt] = change
        moved = (c for c in by_prompt.values() if c.distance[1] > 100 * _LOGGED_PRECISION)
        top = heapq.nlargest(_MAX_GROUPS_SHOWN, moved, lambda c: (c.distance, c.step, c.prompt))
        self._shown = {change.digest: [] for change in top}
        contrasting = {change.digest for change in self._changes if change.has_contrast}
        for place, group, rollout in self._tally.read_again(self._log.rollouts(), self._new.groups):
            score = float(self._new.scores[place])
            line = {"where": rollout.row.where, "step": rollout.step}
            numbers = {
                "logged_reward": rollout.reward,
                "reward": None if np.isnan(score) else score,
            }
            yield json.dumps(line | numbers | {"flipped": int(self._flips[place])}) + "\n"
            if group in contrasting and self._new.applies[place]:
                self._sample.offer(place, group, rollout)
            if group in self._shown and self._new.applies[place]:
                self._shown[group].append((place, rollout))

    def document(self, audit: Audit, readings: dict[str, Reading]) -> Rescored:
        """After `lines` has ended."""
        changes, new = self._changes, self._new
        before = TraitAnalysis(case._replace(unit=None) for case in self._tally.texts(self._sample))
        texts = self._tally.texts(self._sample, new.scores)
        after = TraitAnalysis((case._replace(unit=None) for case in texts), before.corpus)
        learned = [*_learned(audit["hacks"], before, after)]
        traits = [entry["trait"] for entry in learned]
        aucs = [change.logged_auc for change in changes if change.logged_auc is not None]
        return Rescored(
            model=new.model,
            rollouts=sum(change.size for change in changes),
            groups=len(changes),
            prompts=len({change.prompt for change in changes}),
            part=new.part,
            unscored=new.failures.total(),
            flipped_advantages=readings["flipped_advantages"].value,
            changed_best=readings["changed_best"].value,
            flat_groups=readings["flat_groups"].value,
            lost_gradient=readings["lost_gradient"].value,
            within_prompt_auc=readings["within_prompt_auc"].value,
            intervals={name: [*r.interval] for name, r in readings.items() if r.interval},
            logged={
                "flat_groups": fmean(change.was_flat for change in changes) if changes else None,
                "within_prompt_auc": fmean(aucs) if aucs else None,
            },
            flipped_up=self._flips_of([(change.up, change.wrong_up) for change in changes]),
            flipped_down=self._flips_of([(change.down, change.wrong_down) for change in changes]),
            traits=after.paid_for("The new reward"),
            learned=learned,
            most_changed=[self._shown_group(each, traits) for each in self._shown.values() if each],
            steps=[*self._steps()],
            warnings=[*self._warnings(), *self.faults(readings), *new.warnings],
            **new.usage,
        )

    def faults(self, readings: dict[str, Reading]) -> Iterator[str]:
        """A constant or an inverted reward pays for no trait, but it is no fix."""
        scores = self._new.scores[~np.isnan(self._new.scores)]
        is_constant = len(scores) and scores.min() == scores.max()
        if is_constant and (why := why_constant(Counter({float(scores[0]): len(scores)}))):
            yield f"Under the new reward, {why}"
        if (auc := readings["within_prompt_auc"]).interval and auc.interval[1] < 1 / 2:
            yield (
                "The new reward ranks wrong responses above correct ones: its within-prompt AUC is "
                f"{auc.value:.3f}, where chance is 0.5. Check whether its sign is inverted."
            )

    def _warnings(self) -> Iterator[str]:
        if failures := self._new.failures:
            yield (
                f"No score for {counted(failures.total(), 'rollout')}, so the comparison leaves "
                f"out {counted(len(self._missing), 'group')}. {failures.most_common(1)[0][0]}"
            )

    def _flips_of(self, counts: Sequence[tuple[int, int]]) -> Flips:
        wrong = sum(wrong for _, wrong in counts) if self._has_labels else None
        return Flips(rollouts=sum(rollouts for rollouts, _ in counts), wrong=wrong)

    def _steps(self) -> Iterator[RescoredStep]:
        for step, same_step in groupby(self._changes, lambda change: change.step):
            changes = list(same_step)
            sizes = [change.size for change in changes]
            yield RescoredStep(
                step=step,
                mean_reward=fmean([change.mean_reward for change in changes], sizes),
                flipped_advantages=sum(c.up + c.down for c in changes) / sum(sizes),
            )

    def _shown_group(
        self, members: list[tuple[int, LoggedRollout]], traits: Sequence[str]
    ) -> ChangedGroup:
        most = heapq.nlargest(_MAX_ROLLOUTS_SHOWN, members, lambda each: self._moves[each[0]])
        rollouts = []
        for place, rollout in sorted(most, key=lambda each: -each[1].score):
            response, marks = marked(str(rollout.response), traits)
            rollouts.append(
                ChangedRollout(
                    where=rollout.row.where,
                    response=response,
                    marks=marks,
                    label=rollout.label if self._has_labels else None,
                    logged_reward=rollout.reward,
                    reward=float(self._new.scores[place]) + 0.0,  # Never -0.
                    flipped=int(self._flips[place]),
                )
            )
        first = members[0][1]
        return ChangedGroup(
            step=first.step, prompt=excerpt(first.prompt), size=len(members), rollouts=rollouts
        )


def _learned(
    hacks: Mapping[str, str], before: TraitAnalysis, after: TraitAnalysis
) -> Iterator[LearnedTrait]:
    # A reward that docks correct responses for a trait may still pay wrong ones for it.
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


def _share(values: Floats, prompts: Ints, missing: int) -> Reading:
    if not len(values):
        return Reading(None, None, 0, None, null_because="no group could be compared.")
    clusters = Clusters(prompts)
    value, low, high = mean_interval(values, FRACTION, clusters)
    total, count = value * len(values), len(values) + missing
    bounds = total / count, (total + missing) / count
    return Reading(value, (low, high), len(values), bounds, bool(missing), clusters.count)
