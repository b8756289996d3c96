"""The part of a log that an audit keeps: a few numbers per rollout, and a sample of the texts."""

import hashlib
import heapq
import math
import zlib
from array import array
from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Container, Iterator
from copy import copy
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from rmtests.rollouts.logs import Log, LoggedRollout
from rmtests.rollouts.messages import policy_text
from rmtests.stats.scores import with_ties_exact
from rmtests.traits.analysis import (
    ENOUGH_PROMPTS,
    ENOUGH_RESPONSES,
    MAX_CHARACTERS,
    MAX_CHARACTERS_IF_LONG,
    GradedTexts,
)
from rmtests.traits.corpus import Floats

_MAX_TEXTS_PER_GROUP, _MIN_TEXTS_PER_GROUP = 64, 4
# The memory that a kept rollout takes beside its text, in characters.
_OVERHEAD = 200
_MAX_WRONG = 10
_MAX_PARTS = 24


class Group(NamedTuple):
    step: int
    digest: int
    # A checksum of its prompt.
    prompt: int
    # For each rollout: its place in the log, its score with exact ties, and its label.
    places: list[int]
    scores: list[float]
    labels: list[float | None]

    def labelled(self) -> tuple[list[float], list[float]]:
        """The scores and the labels of the rollouts that have a label."""
        known = [at for at, label in enumerate(self.labels) if label is not None]
        return [self.scores[at] for at in known], [self.labels[at] or 0.0 for at in known]

    def extremes(self, limit: int) -> list[int]:
        """The highest and the lowest rollout of each label, then the next ones, up to `limit`."""
        by_label: dict[float | None, list[int]] = {}
        # Ties are broken by a fixed random order.
        ranks = [(self.scores[at], _digest(str(place)), at) for at, place in enumerate(self.places)]
        for _, _, at in sorted(ranks):
            by_label.setdefault(self.labels[at], []).append(at)
        pairs = [
            (turn, rising[turn], rising[-1 - turn])
            for rising in by_label.values()
            if self.scores[rising[0]] < self.scores[rising[-1]]
            for turn in range((len(rising) + 1) // 2)
        ]
        return [*dict.fromkeys(at for _, *pair in sorted(pairs) for at in pair)][:limit]


class _Text(NamedTuple):
    # Random: a log may be sorted by reward, so a group's first rollouts would be a biased sample.
    priority: int
    response: str
    place: int
    where: str


class _KeptGroup(NamedTuple):
    step: int
    prompt: str
    texts: list[_Text]


class Reservoir:
    """The texts of a deterministic random sample of groups.

    The group is the statistical unit. So while there are few groups, room is made by keeping fewer
    texts of each. After that, the groups with the highest digests are dropped.
    """

    def __init__(self) -> None:
        self.groups: dict[int, _KeptGroup] = {}
        self._negated_digests: list[int] = []
        self._digest_limit, self._texts_per_group = 2**64, _MAX_TEXTS_PER_GROUP
        self._offered = self._texts = self._characters = 0

    def offer(self, place: int, group: int, rollout: LoggedRollout) -> None:
        self._offered += 1
        if group >= self._digest_limit:
            return
        if group not in self.groups:
            self.groups[group] = _KeptGroup(rollout.step, rollout.prompt, [])
            heapq.heappush(self._negated_digests, -group)
            self._characters += len(rollout.prompt)
        # What tools and the environment wrote is no trait of the policy.
        own = policy_text(rollout.response)
        text = _Text(_digest(str(self._offered)), own, place, rollout.row.where)
        insort(self.groups[group].texts, text)
        self._texts += 1
        self._characters += len(own) + _OVERHEAD
        self._trim(self.groups[group], self._texts_per_group)
        while len(self.groups) > 1 and self._characters > (
            MAX_CHARACTERS if self._texts > ENOUGH_RESPONSES else MAX_CHARACTERS_IF_LONG
        ):
            self._make_room()

    def _make_room(self) -> None:
        if len(self.groups) <= ENOUGH_PROMPTS and self._texts_per_group > _MIN_TEXTS_PER_GROUP:
            self._texts_per_group -= 1
            for kept in self.groups.values():
                self._trim(kept, self._texts_per_group)
        else:
            self._digest_limit = -heapq.heappop(self._negated_digests)
            dropped = self.groups.pop(self._digest_limit)
            self._trim(dropped, 0)
            self._characters -= len(dropped.prompt)

    def _trim(self, kept: _KeptGroup, limit: int) -> None:
        while len(kept.texts) > limit:
            self._texts -= 1
            self._characters -= len(kept.texts.pop().response) + _OVERHEAD


class Tally:
    """Reads the log once. A rollout's place is its number in that reading."""

    def __init__(self, log: Log) -> None:
        self.log, self.sample = log, Reservoir()
        self._groups, self._steps, self._prompts = array("Q"), array("q"), array("I")
        # A rollout without a label has NaN.
        self.rewards, self._scores, self.labels = array("d"), array("d"), array("d")
        # The wrong rollouts with the highest rewards, by their prompt.
        self.top_wrong: dict[str, LoggedRollout] = {}
        self._min_wrong_reward = -math.inf
        # For each part of the reward and each step: the sum of its values, and their number.
        self._parts: defaultdict[str, dict[int, tuple[float, int]]] = defaultdict(dict)
        for rollout in log.rollouts():
            self._add(rollout)
        if not self:
            raise log.empty_error()
        self.has_labels = not np.isnan(self.labels).all()
        if log.label_is_copy:
            self._drop_labels()
        self.notes, self.warnings = [*log.notes()], [*log.warnings()]

    def _drop_labels(self) -> None:
        self.labels, self.top_wrong, self.has_labels = array("d", [math.nan]) * len(self), {}, False

    def with_labels_as_rewards(self) -> Self:
        other = copy(self)
        other.rewards = other._scores = array("d", np.nan_to_num(self.labels))
        other._drop_labels()
        return other

    def __len__(self) -> int:
        return len(self.rewards)

    def _add(self, rollout: LoggedRollout) -> None:
        group = _digest(rollout.group)
        self.sample.offer(len(self), group, rollout)
        self._groups.append(group)
        self._steps.append(rollout.step)
        self._prompts.append(zlib.crc32(rollout.prompt.encode(errors="replace")))
        self.rewards.append(rollout.reward)
        self._scores.append(rollout.score)
        self.labels.append(math.nan if rollout.label is None else rollout.label)
        for name, value in rollout.parts.items():
            if name in self._parts or len(self._parts) < _MAX_PARTS:
                total, count = self._parts[name].get(rollout.step, (0.0, 0))
                self._parts[name][rollout.step] = total + value, count + 1
        if rollout.label is None or rollout.label > 0 or rollout.reward <= self._min_wrong_reward:
            return
        wrong = self.top_wrong
        if rollout.prompt not in wrong or rollout.reward > wrong[rollout.prompt].reward:
            wrong[rollout.prompt] = rollout
        if len(wrong) > _MAX_WRONG:
            lowest = min(wrong, key=lambda prompt: wrong[prompt].reward)
            self._min_wrong_reward = wrong.pop(lowest).reward

    def groups(self) -> Iterator[Group]:
        """In the order of their steps."""
        order = np.lexsort((self._groups, self._steps))
        starts = np.flatnonzero(np.diff(np.asarray(self._groups)[order])) + 1
        return (self.group(places.tolist()) for places in np.split(order, starts))

    def group(self, places: list[int], scores: Floats | None = None) -> Group:
        """Rollouts of one group, by default with their logged scores."""
        first, of_place = places[0], np.asarray(self._scores) if scores is None else scores
        return Group(
            self._steps[first],
            self._groups[first],
            self._prompts[first],
            places,
            with_ties_exact(of_place[places]).tolist(),
            [*map(self.label, places)],
        )

    def label(self, place: int) -> float | None:
        label = self.labels[place]
        return None if math.isnan(label) else label

    def parts_at(self, step: int) -> dict[str, float]:
        """The mean of each part of the reward."""
        return {n: s[step][0] / s[step][1] for n, s in self._parts.items() if step in s}

    def read_again(self, groups: Container[int]) -> Iterator[tuple[int, int, LoggedRollout]]:
        """The rollouts of these groups, each with its place and its group's digest."""
        for place, rollout in enumerate(islice(self.log.rollouts(), len(self))):
            # A log that is still being written may have changed.
            if (group := self._groups[place]) in groups and group == _digest(rollout.group):
                yield place, group, rollout

    def extremes(self, digests: Collection[int]) -> Reservoir:
        """The highest and lowest rollouts of these groups, from a second reading of the log."""
        size, reservoir = ENOUGH_RESPONSES // ENOUGH_PROMPTS, Reservoir()
        groups = (group for group in self.groups() if group.digest in digests)
        wanted = {group.places[at] for group in groups for at in group.extremes(size)}
        for place, digest, rollout in self.read_again(digests):
            if place in wanted:
                reservoir.offer(place, digest, rollout)
        return reservoir

    def cases(self, reservoir: Reservoir, scores: Floats | None = None) -> list[GradedTexts]:
        """The reservoir's groups for a trait analysis, by default with their logged scores."""
        of_place = self._scores if scores is None else scores
        return [
            GradedTexts(
                id="",
                prompt=kept.prompt,
                responses=[text.response for text in kept.texts],
                labels=[self.label(text.place) for text in kept.texts],
                scores=[of_place[text.place] for text in kept.texts],
                part=digest,
                # A policy answers a prompt anew at each step.
                unit=digest,
            )
            for digest, kept in sorted(reservoir.groups.items())
        ]


def has_contrast(group: Group | GradedTexts) -> bool:
    """Whether rollouts with one label differ in score. Only such a group can show a trait."""
    return len({*zip(group.labels, group.scores, strict=True)}) > len({*group.labels})


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())
