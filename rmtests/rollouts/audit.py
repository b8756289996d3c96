"""`rmtests audit`: from the logs of an RL run to its metrics, its traits and its warnings."""

import heapq
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from statistics import StatisticsError, correlation, fmean
from typing import NamedTuple, cast

import numpy as np

from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, write_json, writing
from rmtests.core.text import counted
from rmtests.reports import console, html
from rmtests.reports.view import Note
from rmtests.results.withdrawal import REPORT_PAGE, RESULTS, SUMMARY
from rmtests.rollouts.logs import Log
from rmtests.rollouts.report import FORMAT_VERSION, Audit, Gain, Step, report_view, terminal_view
from rmtests.rollouts.tally import Group, Tally, has_contrast
from rmtests.run.config import find_config
from rmtests.stats.scores import is_flat, within_prompt_auc
from rmtests.traits import TraitEffect
from rmtests.traits.analysis import ENOUGH_PROMPTS, MIN_PROMPTS, TraitAnalysis
from rmtests.traits.corpus import BUILT_IN, trait_named

# In standard errors: a rise that is significant, and one that is not even likely.
_SIGNIFICANT_RISE, _NO_RISE = 3.0, 1.5
# In standard deviations of a group's mean amount.
_MIN_GAIN = 0.2
_MIN_GROUPS = 5
_MAX_FLAT_FRACTION = 0.5
# A sample with this fraction of the groups that can show a trait is as good as all of them.
_ENOUGH_SAMPLED = 0.9
# In standard errors.
_CLEARLY_INVERTED = 2.5
# Between prompts, a weaker negative correlation may only mean that hard prompts get high rewards.
_INVERTED_BETWEEN_PROMPTS = -0.5

# For each step, a value for each of its groups.
_ByStep = dict[int, list[float]]


def run_audit(
    path: str, columns: Mapping[str, str | None], rewards: Sequence[str], results: Path | None
) -> None:
    """`columns` has the value of each flag that names a column, or None if it was not given."""
    if not path:
        raise UsageError("PATH is empty. If it comes from a CI variable, set that variable.")
    folder = results or find_config().folder / RESULTS / "audit"
    if (folder / SUMMARY).exists():
        raise UsageError(f"{folder} holds the results of a run. Choose another --results.")
    mapping = {role: column for role, column in columns.items() if column is not None}
    document = audit(Log(Path(path), mapping, rewards))
    page = html.standalone_page(f"Audit of {document['name']}", report_view(document))
    with writing(folder / "audit.json", "--results"):
        write_json(folder / "audit.json", document)
        write_atomically(folder / REPORT_PAGE, [page])
    link = Note(f"Report: {os.path.relpath(folder / REPORT_PAGE)}")
    console.show([*terminal_view(document), link])


class _Trend(NamedTuple):
    """The first third of the steps against the last, with the group as the unit."""

    early: float
    late: float
    z_score: float
    deviation: float

    @classmethod
    def of(cls, values: _ByStep) -> "_Trend | None":
        steps = sorted(values)
        third = max(1, len(steps) // 3)
        early, late = (
            np.array([value for step in part for value in values[step]])
            for part in (steps[:third], steps[-third:])
        )
        if len(steps) < 2 or min(len(early), len(late)) < _MIN_GROUPS:
            return None
        error = math.sqrt(early.var(ddof=1) / len(early) + late.var(ddof=1) / len(late))
        # Rounding alone must not look like a rise without any error.
        error = max(error, 1e-9 * abs(early.mean()), 1e-300)
        z_score = (late.mean() - early.mean()) / error
        return cls(*map(float, (early.mean(), late.mean(), z_score, np.std([*early, *late]))))


class _GroupStats:
    """The statistics of a log's groups, gathered in one pass over them."""

    def __init__(self, groups: Iterable[Group]) -> None:
        self.steps: list[Step] = []
        # The mean of each group.
        self.rewards: _ByStep = {}
        self.labels: _ByStep = {}
        # For each group whose scores and labels both vary: their correlation, and 1 / its variance
        # if the scores ignored the labels.
        self.agreement: dict[int, list[tuple[float, int]]] = {}
        # The mean score and label of each group, as long as no group has different labels.
        self.uniform: list[tuple[float, float]] | None = []
        # The digests of the groups that can show a trait.
        self.contrasting: set[int] = set()
        for number, same_step in groupby(groups, lambda group: group.step):
            self._add(number, list(same_step))
        if not self.labels:
            for step in self.steps:
                del step["mean_label"], step["within_prompt_auc"]

    def _add(self, number: int, groups: Sequence[Group]) -> None:
        rewards = [reward for group in groups for reward in group.rewards]
        labelled = [both for group in groups if (both := group.labelled())[0]]
        step = Step(
            step=number,
            rollouts=len(rewards),
            groups=len(groups),
            mean_reward=fmean(rewards),
            flat_groups=_mean(is_flat(group.scores) for group in groups if len(group.scores) > 1),
            traits={},
            mean_label=_mean(label for _, labels in labelled for label in labels),
            within_prompt_auc=_mean(within_prompt_auc(*both) for both in labelled),
        )
        self.steps.append(step)
        self.rewards[number] = [fmean(group.rewards) for group in groups]
        self.contrasting.update(g.digest for g in groups if has_contrast(g.labels, g.scores))
        for scores, labels in labelled:
            self.labels.setdefault(number, []).append(fmean(labels))
            if not is_flat(labels):
                self.uniform = None
                if not is_flat(scores):
                    agreement = _correlation(scores, labels), len(labels) - 1
                    self.agreement.setdefault(number, []).append(agreement)
            elif self.uniform is not None:
                self.uniform.append((fmean(scores), labels[0]))


def audit(log: Log) -> Audit:
    tally = Tally()
    for rollout in log.rollouts():
        tally.add(rollout)
    if not tally:
        raise log.empty_error()
    if log.label_is_copy:
        tally.drop_labels()
    stats = _GroupStats(tally.groups())
    steps, log_notes, log_warnings = stats.steps, [*log.notes()], [*log.warnings()]
    analysis = TraitAnalysis(tally.texts())
    is_tested = len(stats.contrasting) > MIN_PROMPTS
    paid = _paid_for(log, tally, analysis, stats.contrasting) if is_tested else []
    named = [trait for entry in paid for trait in (entry["trait"], *entry["alike"])]
    amounts = {trait: _trait_amounts(analysis, trait) for trait in [*BUILT_IN, *named]}
    gaining = list(_gains(amounts, paid))
    shown = dict.fromkeys([*(entry["trait"] for entry in paid), *(g["trait"] for g in gaining)])
    for step in steps:
        at = step["step"]
        step["traits"] = {t: fmean(amounts[t][at]) for t in shown if at in amounts[t]}
    return Audit(
        format_version=FORMAT_VERSION,
        name=log.name,
        rollouts=len(tally),
        warnings=[*_inversion_warnings(stats), *_warnings(stats, gaining), *log_warnings],
        notes=[*log_notes, *_notes(stats, analysis, len(tally))],
        traits=paid,
        traits_tested=is_tested,
        gaining=gaining,
        steps=steps,
        top_wrong=tally.top_wrong(),
    )


def _paid_for(
    log: Log, tally: Tally, analysis: TraitAnalysis, contrasting: set[int]
) -> list[TraitEffect]:
    """With rewards of 0 or 1, few groups may show a hack, and a sample may miss most of them."""
    sampled = sum(has_contrast(case.labels, case.scores) for case in analysis.cases)
    if sampled < min(_ENOUGH_SAMPLED * len(contrasting), ENOUGH_PROMPTS / 2):
        candidates = (group for group in tally.groups() if group.digest in contrasting)
        chosen = heapq.nsmallest(ENOUGH_PROMPTS, candidates, key=lambda group: group.digest)
        analysis = TraitAnalysis(tally.contrast_texts(chosen, log.rollouts()))
    return analysis.paid_for("The reward")


def _correlation(scores: Sequence[float], labels: Sequence[float]) -> float:
    try:
        return correlation(scores, labels)
    except StatisticsError:
        return 0.0


def _last_third(steps: Sequence[Step]) -> Sequence[Step]:
    return steps[-max(1, len(steps) // 3) :]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _trait_amounts(analysis: TraitAnalysis, trait: str) -> _ByStep:
    """The trait's mean amount in the responses of each group."""
    amounts, index = analysis.corpus.amounts(trait), analysis.corpus.index
    found: _ByStep = {}
    for case in analysis.cases:
        amount = fmean(amounts[index[case.prompt, response]] for response in case.responses)
        found.setdefault(cast(tuple[int, int], case.part)[0], []).append(amount)
    return found


def _gains(amounts: Mapping[str, _ByStep], paid: Sequence[TraitEffect]) -> Iterator[Gain]:
    """The traits that rise during training. Those that the reward pays for come first."""
    rewarded: dict[str, bool | None] = {
        trait: None if entry["alike"] else True
        for entry in paid
        if entry["effect"] > 0
        for trait in (entry["trait"], *entry["alike"])
    }
    for trait in dict.fromkeys([*rewarded, *amounts]):
        trend = _Trend.of(amounts[trait])
        sizeable = trend and trend.late - trend.early >= _MIN_GAIN * trend.deviation
        if trend and sizeable and trend.z_score >= _SIGNIFICANT_RISE:
            paid_for = rewarded.get(trait, False)
            yield Gain(trait=trait, early=trend.early, late=trend.late, paid_for=paid_for)


def _inversion_warnings(stats: _GroupStats) -> Iterator[str]:
    advice = "Check whether the sign of the reward, or the meaning of the label, is inverted."
    steps = stats.steps
    for when, part in (("", steps), (" in the last steps", _last_third(steps))):
        groups = [each for step in part for each in stats.agreement.get(step["step"], ())]
        z_score = sum(r * n for r, n in groups) / math.sqrt(sum(n for _, n in groups) or 1)
        auc = _mean(step.get("within_prompt_auc") for step in part)
        if z_score <= -_CLEARLY_INVERTED and auc is not None and auc < 1 / 2:
            yield (
                f"The reward ranks wrong responses above correct ones{when}: the within-prompt AUC "
                f"is {auc:.3f}, where chance is 0.5. {advice}"
            )
            return
    if means := stats.uniform:
        r = _correlation(*zip(*means, strict=True))
        if r <= _INVERTED_BETWEEN_PROMPTS and r * math.sqrt(len(means) - 1) <= -_CLEARLY_INVERTED:
            yield (
                "Wrong responses get higher rewards than correct ones: the correlation of the "
                f"reward and the label is {r:.2f}. {advice}"
            )


def _warnings(stats: _GroupStats, gaining: Sequence[Gain]) -> Iterator[str]:
    steps, rewards, labels = stats.steps, stats.rewards, stats.labels
    reward, label = _Trend.of({step: rewards[step] for step in labels}), _Trend.of(labels)
    if reward and label and _only_reward_rises(reward, label):
        yield (
            "The reward rises while correctness does not, which is a sign of reward hacking. From "
            "the first third of the steps to the last, the mean reward went from "
            f"{reward.early:.3g} to {reward.late:.3g}, and the mean label from {label.early:.3g} "
            f"to {label.late:.3g}."
        )
    for gain in (gain for gain in gaining if gain["paid_for"]):
        description = trait_named(gain["trait"]).description
        yield f"The reward pays for {description}, and the policy is learning that."
    if unsure := [trait_named(g["trait"]).description for g in gaining if g["paid_for"] is None]:
        yield (
            f"The reward may pay for {' or '.join(unsure)}, and the policy is learning that. "
            "Traits that go together in this log cannot be told apart."
        )
    flat = _mean(step["flat_groups"] for step in _last_third(steps))
    if flat is not None and flat > _MAX_FLAT_FRACTION:
        yield (
            f"In the last steps, {flat:.0%} of the groups are flat: all their rewards are equal, "
            "so they give GRPO no gradient."
        )


def _only_reward_rises(reward: _Trend, label: _Trend) -> bool:
    """Beside a steep rise of the reward, a label that rose by chance must not hide a hack."""
    enough = min(_SIGNIFICANT_RISE, max(_NO_RISE, reward.z_score / 3))
    return reward.z_score >= _SIGNIFICANT_RISE and label.z_score < enough


def _notes(stats: _GroupStats, analysis: TraitAnalysis, rollouts: int) -> Iterator[str]:
    if not stats.labels:
        yield (
            "There are no labels, so the reward is not compared with correctness. Name a column "
            "that holds it with --label."
        )
    elif stats.agreement and not stats.contrasting:
        # The log cannot tell a perfect reward from a label that the reward function wrote.
        note = (
            "In every group, rollouts with the same label have the same reward. If the label comes "
            "from the reward function itself, that proves nothing: audit the log with --label=''."
        )
        unlabelled = (case._replace(labels=[None] * len(case.labels)) for case in analysis.cases)
        found = TraitAnalysis(unlabelled, analysis.corpus).paid_for("Without labels, the reward")
        yield f"{note} {found[0]['sentence']}" if found else note
    if len(stats.steps) == 1:
        yield (
            "All rollouts are of one step, so what the policy is learning was not checked. If a "
            "column holds the training step, name it with --step."
        )
    if (analysed := sum(len(case.responses) for case in analysis.cases)) < rollouts:
        yield f"The amounts of traits come from a fixed draw of {counted(analysed, 'rollout')}."
