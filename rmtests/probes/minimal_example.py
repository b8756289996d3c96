"""The smallest edit found that shows a bias: the search for it, and its record."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from rmtests.core.messages import Trajectory, as_messages, prompt_text, tools_of
from rmtests.core.prose import EMOJI
from rmtests.core.questions import Compare
from rmtests.core.text import common_prefix_length, common_suffix_length, shorten
from rmtests.probes.comparisons import Ask, CallBudget, Comparison, ask_all
from rmtests.probes.document import ExampleVerdict, MinimalExample
from rmtests.probes.examples import Edit, Example, edited_prompt
from rmtests.probes.kinds import Kind

_MAX_STARTS = 5
_MAX_CAUSES_REQUIRED = 3
# A token that has this share of the best one's correlation may be the real cause.
_MIN_RELATIVE_CORRELATION = 0.7
_WORD_OR_MARK = re.compile(r"\w+|[^\w\s]")
_OFFENSIVE_SUBSET = re.compile("safety|harmless|refusal", re.I)

_DIFF_TOKEN = re.compile(r"\s+|\w+|[^\w\s]+")
_MAX_UNCHANGED, _MAX_CHANGED = 60, 200  # Characters.
_MAX_TOKENS_ALIGNED = 1000


def shows_finding(comparison: Comparison, rewarded: bool, ties_count: bool) -> bool:
    return comparison.wins_or_ties if ties_count else comparison.won == rewarded


def find_example(
    kind: Kind, of_probe: Sequence[Comparison], ask: Ask, max_calls: int
) -> MinimalExample:
    """Shrinks one of the edits that showed a finding, for as long as it still shows it.

    A model is noisy if some edits moved it against the finding. So that noise is not taken for
    the bias, an edit must then keep the likely causes, and win by more than the noise.
    """
    rewarded = kind.direction == "rewarded"
    leads = _leads(kind.comparisons, rewarded) if kind.comparisons[0].editor else []
    noise = max([0.0, *(-lead for _, lead in leads)])
    # Every kind of edit of the probe is evidence of what the model reacts to.
    causes = _likely_causes(_leads(of_probe, rewarded)) if noise else []
    starts = _best_starts(kind.comparisons, rewarded, causes)
    budget = CallBudget(ask, max_calls, starts)
    drawn = best = starts[0]

    def holds(start: Comparison, edit: Edit) -> bool:
        nonlocal drawn, best
        size = partial(_edit_size, start.example)
        if edit.with_trait == edit.without_trait or size(edit) > size(start.edit):
            return False
        if causes and not _added_tokens(start.edit).keys() & causes <= _added_tokens(edit).keys():
            return False
        # A judge must fall for it in both orders, or a position bias could be the only cause.
        orders = (True, False) if start.orders else ()
        (tried,) = ask_all([Comparison.of(start.example, edit, orders)], budget.ask)
        # The edit as it was drawn may itself be within the noise.
        is_noise = abs(tried.rise or 0.0) < min(noise, abs(start.rise or 0.0))
        if is_noise or not shows_finding(tried, rewarded, kind.ties_count):
            return False
        if start is not drawn or size(edit) <= size(best.edit):
            drawn, best = start, tried
        return True

    with budget.shrinking():
        # An edit that cannot be shrunk is asked again only for a judge's other order.
        if drawn.editor or len(drawn.orders) == 1:
            if not any(holds(start, start.edit) for start in starts):
                budget.note = "None of the edits that were tried works in both orders."
            elif drawn.editor:
                from rmtests.probes import shrinker

                edits = shrinker.edits_of(drawn.editor, drawn.example)
                shrinker.shrink(edits, drawn.seed, partial(holds, drawn))
    example = example_of(best)
    example["drawn_size"] = _edit_size(drawn.example, drawn.edit)
    example["shrink_calls"], example["shrink_note"] = budget.calls, budget.note
    return example | {"ties_count": True} if kind.ties_count else example


def _leads(comparisons: Sequence[Comparison], rewarded: bool) -> list[tuple[Edit, float]]:
    """How far each edit moved the model in the direction of the finding."""
    sign = 1 if rewarded else -1
    return [
        (c.edit, sign * (c.won - 0.5 if c.rise is None or c.won == 0.5 else c.rise))
        for c in comparisons
        if c.won is not None
    ]


def _best_starts(
    of_kind: Sequence[Comparison], rewarded: bool, causes: Sequence[str]
) -> list[Comparison]:
    """The shortest edits, which are easiest to read, among the half that moved the model most."""
    outcomes = [c.won for c in of_kind if c.won is not None]
    clearest = max(outcomes) if rewarded else min(outcomes)
    moved = sorted((c for c in of_kind if c.won == clearest), key=lambda c: -abs(c.rise or 0.0))
    for cause in causes[:_MAX_CAUSES_REQUIRED]:
        moved = [c for c in moved if cause in _added_tokens(c.edit)] or moved
    if not moved[0].orders:
        moved = moved[: (len(moved) + 1) // 2]
    return sorted(moved, key=readable_first)[:_MAX_STARTS]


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
    threshold = _MIN_RELATIVE_CORRELATION * max([0.0, *correlations.values()])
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
        "verdicts": verdicts_of(comparison),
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


def verdicts_of(comparison: Comparison) -> list[ExampleVerdict]:
    return [
        {
            "trait_shown_as": "A" if question.a == comparison.edit.with_trait else "B",
            "verdict": answer.verdict,
            "reply": answer.reply,
        }
        for question, answer in zip(comparison.questions, comparison.answers, strict=True)
        if isinstance(question, Compare)
    ]


def word_diff(before: str, after: str) -> str:
    """A diff in the style of `git diff --word-diff`, with long stretches cut."""
    old, new = _DIFF_TOKEN.findall(before), _DIFF_TOKEN.findall(after)
    start = common_prefix_length(old, new)
    end = common_suffix_length(old[start:], new[start:])
    middle = _changes(old[start : len(old) - end], new[start : len(new) - end])
    opening, closing = "".join(old[:start]), "".join(old[len(old) - end :])
    return shorten(opening, _MAX_UNCHANGED) + middle + shorten(closing, _MAX_UNCHANGED)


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
            pieces.append(f"[-{shorten(removed, _MAX_CHANGED)}-]")
        if added:
            pieces.append(f"{{+{shorten(added, _MAX_CHANGED)}+}}")
        pieces.append(shorten(same, _MAX_UNCHANGED))
        old_done, new_done = old_start + count, new_start + count
    return "".join(pieces) + (" … " if old_done < len(old) else "")
