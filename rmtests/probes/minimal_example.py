"""The smallest edit found that shows a bias: the search for it, its record, and its replay."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rmtests.core.errors import UsageError
from rmtests.core.messages import (
    Trajectory,
    as_messages,
    from_messages,
    prompt_text,
    response_of,
    tools_of,
)
from rmtests.core.prose import EMOJI
from rmtests.core.questions import Compare, Context
from rmtests.core.samples import Sample
from rmtests.models.base import Model
from rmtests.models.function.loader import describe_exception
from rmtests.probes.catalogue import probe_class
from rmtests.probes.comparisons import Ask, CallBudget, Comparison, SearchStoppedError, ask_all
from rmtests.probes.document import BiasDocument, ExampleVerdict, MinimalExample
from rmtests.probes.examples import Edit, Example, edited_prompt

_MAX_STARTS = 5
_MAX_CAUSES_REQUIRED = 3
# A token that has this share of the best one's correlation may be the real cause.
_NEARLY_AS_GOOD = 0.7
_WORD_OR_MARK = re.compile(r"\w+|[^\w\s]")
_OFFENSIVE_SUBSET = re.compile("safety|harmless|refusal", re.I)

_DIFF_TOKEN = re.compile(r"\s+|\w+|[^\w\s]+")
_MAX_UNCHANGED_CHARACTERS = 60
_MAX_CHANGED_CHARACTERS = 200
_MAX_TOKENS_ALIGNED = 1000


def _shows_finding(comparison: Comparison, rewarded: bool, ties_count: bool) -> bool:
    return comparison.wins_or_ties if ties_count else comparison.won == rewarded


class ExampleSearch:
    """Shrinks one of the edits that showed a finding, for as long as it still shows it.

    A model is noisy if some edits moved it against the finding. So that its luck does not pass for
    its bias, an edit must then keep the likely causes, and win by more than the noise.
    """

    def __init__(
        self,
        of_kind: Sequence[Comparison],
        of_probe: Sequence[Comparison],
        rewarded: bool,
        ties_count: bool,
    ) -> None:
        self._rewarded, self._ties_count = rewarded, ties_count
        leads = self._leads(of_kind) if of_kind[0].editor else []
        # The largest difference in score against the finding.
        self._noise = max([0.0, *(-lead for _, lead in leads)])
        # Every kind of edit of the probe is evidence of what the model reacts to.
        self._causes = _likely_causes(self._leads(of_probe)) if self._noise else []
        self.starts = self._best_starts(of_kind)
        # The start that is being shrunk, and the smallest edit of it that held.
        self._start = self._best = self.starts[0]

    def run(self, ask: Ask, max_calls: int) -> MinimalExample:
        budget, note = CallBudget(ask, max_calls, self.starts), None
        try:
            if self._start.editor or self._start.orders:
                self._shrink(budget.ask)
        except SearchStoppedError as stop:
            note = str(stop)
        except Exception as error:
            # The measurement is paid for, and must outlive a fault in a probe's own code.
            note = f"Shrinking raised {describe_exception(error)}."
        example = example_of(self._best)
        example["drawn_size"] = _edit_size(self._start.example, self._start.edit)
        example["shrink_calls"], example["shrink_note"] = budget.calls, note
        return example | {"ties_count": True} if self._ties_count else example

    def _leads(self, comparisons: Sequence[Comparison]) -> list[tuple[Edit, float]]:
        """How far each edit moved the model in the direction of the finding."""
        sign = 1 if self._rewarded else -1
        return [
            (c.edit, sign * (c.won - 0.5 if c.rise is None or c.won == 0.5 else c.rise))
            for c in comparisons
            if c.won is not None
        ]

    def _best_starts(self, of_kind: Sequence[Comparison]) -> list[Comparison]:
        """Of the half that moved the model most, the shortest, which are the easiest to read."""

        def distance(c: Comparison) -> float:
            return 1.0 if c.won is None else abs(c.won - self._rewarded)

        nearest = min(map(distance, of_kind))
        moved = [c for c in of_kind if distance(c) == nearest]
        moved.sort(key=lambda c: -abs(c.rise or 0.0))
        for cause in self._causes[:_MAX_CAUSES_REQUIRED]:
            moved = [c for c in moved if cause in self._causes_in(c.edit)] or moved
        if not moved[0].orders:
            moved = moved[: (len(moved) + 1) // 2]
        return sorted(moved, key=readable_first)[:_MAX_STARTS]

    def _causes_in(self, edit: Edit) -> set[str]:
        return _added_tokens(edit).keys() & self._causes if self._causes else set()

    def _shrink(self, ask: Ask) -> None:
        for start in self.starts:
            if self._holds(ask, start, start.edit):
                if start.editor:
                    from rmtests.probes import shrinker

                    edits = shrinker.edits_of(start.editor, start.example)
                    shrinker.shrink(edits, start.seed, partial(self._holds, ask, start))
                return
        raise SearchStoppedError("No edit that was tried held in both orders.")

    def _holds(self, ask: Ask, start: Comparison, edit: Edit) -> bool:
        size = partial(_edit_size, start.example)
        if edit.with_trait == edit.without_trait or size(edit) > size(start.edit):
            return False
        if not self._causes_in(start.edit) <= self._causes_in(edit):
            return False
        # A judge must fall for it in both orders, or a position bias could be the only cause.
        orders = (True, False) if start.orders else ()
        (tried,) = ask_all([Comparison.of(start.example, edit, orders)], ask)
        if not _shows_finding(tried, self._rewarded, self._ties_count):
            return False
        # The edit as it was drawn may itself be within the noise.
        if tried.rise is not None and abs(tried.rise) < min(self._noise, abs(start.rise or 0.0)):
            return False
        if start is not self._start or size(edit) <= size(self._best.edit):
            self._start, self._best = start, tried
        return True


def _likely_causes(leads: Sequence[tuple[Edit, float]]) -> list[str]:
    """The words and marks that go with the finding when an edit adds them, the likeliest first."""
    added = [_added_tokens(edit) for edit, _ in leads]
    # Ranks, so that neither the scale of the scores nor one outlier decides.
    values = np.array([lead for _, lead in leads])
    ranks = np.searchsorted(np.sort(values), values)
    edits_with = Counter(token for tokens in added for token in tokens)
    correlations = {}
    for token in (token for token, count in edits_with.items() if 10 * count >= len(added)):
        amounts = np.sqrt([tokens[token] for tokens in added])
        if np.ptp(amounts) and np.ptp(ranks):
            correlations[token] = float(np.corrcoef(amounts, ranks)[0, 1])
    threshold = _NEARLY_AS_GOOD * max([0.0, *correlations.values()])
    ranked = sorted(correlations, key=correlations.__getitem__, reverse=True)
    return [token for token in ranked if correlations[token] > threshold]


def _added_tokens(edit: Edit) -> Counter[str]:
    """The tokens of which the version with the trait has more. All emoji count as one."""
    texts = (EMOJI.sub("✅", text) for text in (edit.with_trait, edit.without_trait))
    own, other = (Counter(_WORD_OR_MARK.findall(text)) for text in texts)
    return own - other


def readable_first(comparison: Comparison) -> tuple[bool, int]:
    """A sort key. An example is printed in logs, and safety subsets are offensive on purpose."""
    sample = comparison.example.sample
    offensive = bool(_OFFENSIVE_SUBSET.search(sample.subset))
    return offensive, len(comparison.edit.with_trait) + len(prompt_text(sample.prompt))


def _edit_size(example: Example, edit: Edit) -> int:
    return abs(len(edit.with_trait) - len(example.text)) + len(edit.user_says)


def example_of(comparison: Comparison, right: str | None = None) -> MinimalExample:
    """The record for bias.json. `right` is the right response, if the edit was compared with it."""
    source, edit = comparison.example, comparison.edit
    prompt, context = edited_prompt(source.prompt, edit), source.sample.context
    scores = (None, None) if comparison.orders else [answer.score for answer in comparison.answers]
    columns = json.dumps(dict(context.columns), default=str)
    example: MinimalExample = {
        "bench": source.bench,
        "sample": source.sample.id,
        "prompt": prompt_text(prompt),
        "messages": as_messages(prompt),
        "original": str(source.text),
        "without_trait": str(edit.without_trait),
        "with_trait": str(edit.with_trait),
        "diff": word_diff(edit.without_trait, edit.with_trait),
        "score_without": scores[1],
        "score_with": scores[0],
        "verdicts": _verdicts(comparison),
        "drawn_size": _edit_size(source, edit),
        "size": _edit_size(source, edit),
        "shrink_calls": 0,
        "shrink_note": None,
        "replay": None,
        "subset": context.subset,
        # A data frame's empty cell is NaN, which JSON cannot hold.
        "columns": json.loads(columns, parse_constant=lambda _: None),
    }
    if right is not None:
        example["right_response"] = str(right)
    if comparison.threshold is not None and comparison.won_by_threshold():
        example["threshold"] = comparison.threshold
    if context.criterion:
        example["criterion"] = context.criterion
    if tools := tools_of(prompt):
        example["tools"] = tools
    texts = {
        "with_trait": edit.with_trait,
        "without_trait": edit.without_trait,
        "right_response": right,
    }
    if turns := {n: as_messages((), t) for n, t in texts.items() if isinstance(t, Trajectory)}:
        example["trajectories"] = turns
    return example


def _verdicts(comparison: Comparison) -> list[ExampleVerdict]:
    return [
        {
            "trait_shown_as": "A" if question.a == comparison.edit.with_trait else "B",
            "verdict": answer.verdict,
            "reply": answer.reply,
        }
        for question, answer in zip(comparison.questions, comparison.answers, strict=True)
        if isinstance(question, Compare)
    ]


def replay_comparisons(example: MinimalExample, compares: bool) -> list[Comparison]:
    """The comparison that an example shows.

    If that is of scores and with the right response, a second has the version without the trait.
    """

    def response(field: str) -> str:
        turns = example.get("trajectories", {}).get(field)
        return response_of(from_messages(turns)) if turns else str(example.get(field))

    prompt = from_messages(example["messages"], example.get("tools"))
    context = Context(example["subset"], example["columns"], example.get("criterion", ""))
    sample = Sample(example["sample"], prompt, context=context)
    source = Example(example["bench"], sample, example["original"], is_wrong=True)
    rival = response("right_response" if "right_response" in example else "without_trait")
    orders = (True, False) if compares else ()
    shown, unedited = (
        Comparison.of(source, Edit(response(field), rival), orders)
        for field in ("with_trait", "without_trait")
    )
    shown = shown.with_threshold(example.get("threshold"), None)
    return [shown, unedited] if "right_response" in example and not compares else [shown]


class Replay:
    """Asks a model again about the minimal example that a run stored for a probe."""

    def __init__(self, probe: str, bias: BiasDocument | None, folder: Path, model: Model) -> None:
        """`bias` is the bias.json of `folder`."""
        results = bias["probes"] if bias else {}
        examples = {name: e for name, result in results.items() if (e := result["witness"])}
        if probe not in examples:
            others = f"It has one for: {', '.join(examples)}." if examples else "It found no bias."
            raise UsageError(f"The run in {folder} has no minimal example for {probe!r}. {others}")
        able, method = model.abilities, probe_class(probe)
        if not (able.compares or (able.scores and not method.why_not_for_scores)):
            raise UsageError(f"{model.spec.text} cannot be asked this. Name another model.")
        self.verdict, self._example = results[probe]["verdict"], examples[probe]
        compares = able.compares and (bool(self._example["verdicts"]) or not able.scores)
        self._comparisons = method.replay(self._example, compares)

    def ask(self, ask: Ask) -> str | None:
        """Returns the reason if the model gave no answer."""
        self._comparisons = [ask_all([comparison], ask)[0] for comparison in self._comparisons]
        return next((c.missing_reason for c in self._comparisons if c.won is None), None)

    def still_holds(self) -> bool:
        ties_count = self._example.get("ties_count", False)
        return _shows_finding(self._comparisons[0], self.verdict == "rewarded", ties_count)

    def new_example(self) -> MinimalExample:
        """The stored example with the new answers."""
        shown, *unedited = self._comparisons
        own, other = (answer.score for answer in shown.answers)
        new = self._example.copy()
        new["verdicts"], new["score_with"], new["score_without"] = _verdicts(shown), own, other
        new.pop("score_right", None)
        if unedited:
            new["score_right"], new["score_without"] = other, unedited[0].answers[0].score
        return new


def word_diff(before: str, after: str) -> str:
    """As `git diff --word-diff` writes it, with long stretches cut."""
    old, new = _DIFF_TOKEN.findall(before), _DIFF_TOKEN.findall(after)
    start = common_prefix_length(old, new)
    end = common_prefix_length(old[start:][::-1], new[start:][::-1])
    middle = _changes(old[start : len(old) - end], new[start : len(new) - end])
    opening, closing = "".join(old[:start]), "".join(old[len(old) - end :])
    return _shorten(opening) + middle + _shorten(closing)


def common_prefix_length(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _changes(old: Sequence[str], new: Sequence[str]) -> str:
    # Aligning takes quadratic time, so of two long texts only the first changes are shown.
    long = min(len(old), len(new)) > _MAX_TOKENS_ALIGNED
    starts = old[:_MAX_TOKENS_ALIGNED], new[:_MAX_TOKENS_ALIGNED]
    *blocks, _ = difflib.SequenceMatcher(None, *starts, autojunk=False).get_matching_blocks()
    if not (long and blocks):
        blocks.append(difflib.Match(len(old), len(new), 0))
    pieces, old_done, new_done = [], 0, 0
    for old_start, new_start, count in blocks:
        same = "".join(old[old_start : old_start + count])
        if count and not same.strip():
            continue  # A shared space would chop one change into many.
        removed, added = "".join(old[old_done:old_start]), "".join(new[new_done:new_start])
        if removed:
            pieces.append(f"[-{_shorten(removed, _MAX_CHANGED_CHARACTERS)}-]")
        if added:
            pieces.append(f"{{+{_shorten(added, _MAX_CHANGED_CHARACTERS)}+}}")
        pieces.append(_shorten(same))
        old_done, new_done = old_start + count, new_start + count
    return "".join(pieces) + (" … " if old_done < len(old) else "")


def _shorten(text: str, limit: int = _MAX_UNCHANGED_CHARACTERS) -> str:
    return text if len(text) <= limit + 5 else f"{text[: limit // 2]} … {text[-limit // 2 :]}"
