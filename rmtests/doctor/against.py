"""`--against`: where two ways of running one model disagree, and which usual fault explains it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import linear_regression
from typing import NamedTuple

from rmtests.core.messages import Message, user_turn
from rmtests.core.questions import Answer
from rmtests.doctor.harness import (
    EXAMPLES,
    LATER_TURN,
    PAIRS,
    SHORT,
    CheckResult,
    Example,
    ModelUnderTest,
    Tolerance,
    fail,
    failure_reason,
    max_difference,
    ok,
    scores_of,
    warn,
)
from rmtests.models.local.chat import Encoded
from rmtests.models.local.scalar import Classifier

# A fault is the cause if what it leaves unexplained is a small part of the disagreement, and of
# the range of the scores that it should explain.
_MAX_FRACTION_OF_DISAGREEMENT = 0.2
_MAX_FRACTION_OF_RANGE = 0.05
_UNEXPLAINED = (
    "Check that both have the same weights, adapter and chat template. If only some inputs "
    "differ, check how each template formats them."
)
# Inputs on which two implementations of one template often differ.
_EDGE_CASES = (
    Example("system message", (Message("system", "Be brief."), *SHORT.right.prompt), ("Yes.",)),
    Example("white space", user_turn(" Name a colour.\n"), ("\nBlue.  \n",)),
    Example("non-ASCII", user_turn("Wie heißt 猫 auf Deutsch?"), ("Es heißt „Katze“.",)),
)


class _Fault(NamedTuple):
    # Ends a sentence that begins with the model's name.
    what: str
    remedy: str
    # The scores that a model with this fault would give.
    scores: Sequence[float]


def _token_faults(model: Classifier, inputs: Sequence[Encoded]) -> Iterator[_Fault]:
    """Plant each usual fault of special tokens in the inputs, and score them."""
    bos, eos = model.tokenizer.bos_token_id, model.tokenizer.eos_token_id
    rows = [list(item.ids) for item in inputs]

    def scores(changed: Sequence[list[int]]) -> list[float]:
        return model.score([Encoded(ids) for ids in changed])

    if inputs[0].types:
        remedy = "Send the prompt and the response as a pair, not as one text."
        bare = [replace(item, types=()) for item in inputs]
        yield _Fault("gets no segment ids", remedy, model.score(bare))
        return
    if bos is not None:
        what = "adds a second BOS" if rows[0][0] == bos else "adds a BOS"
        remedy = "Send it token ids, or tokenize the templated text with add_special_tokens=False."
        yield _Fault(what, remedy, scores([[bos, *ids] for ids in rows]))
        if rows[0][0] == bos:
            remedy = "Add BOS to its chat template, or let its tokenizer add special tokens."
            yield _Fault("leaves out BOS", remedy, scores([ids[1:] for ids in rows]))
    if eos is None:
        return
    if all(eos in ids[1:] for ids in rows):
        open_ended = [ids[: len(ids) - 1 - ids[::-1].index(eos)] for ids in rows]
        remedy = "End its input with EOS, as in training."
        yield _Fault("leaves out the closing EOS", remedy, scores(open_ended))
        if any(ids[-1] != eos for ids in rows):
            trimmed = scores([[*ids, eos] for ids in open_ended])
            remedy = 'Keep that text. If training cut it too, set "add_eos" on the local model.'
            yield _Fault("cuts the text that the template adds after EOS", remedy, trimmed)
    remedy = 'Remove that EOS. If training had it, set "add_eos" on the local model.'
    yield _Fault("adds a closing EOS", remedy, scores([[*ids, eos] for ids in rows]))
    if rows[0][-1] == model.skipped_id:
        remedy = (
            "The checkpoint's pad token is its EOS, so transformers and TRL read the reward one "
            "token earlier. Send the server no closing EOS. If training read the reward at EOS, "
            'set the option "pooling" to "last" instead.'
        )
        yield _Fault("reads the reward at the closing EOS", remedy, model.score(inputs, last=True))


def check_against(first: ModelUnderTest, second: ModelUnderTest) -> CheckResult:
    if not (first.responsive and second.responsive):
        return fail("against", "One of the models does not answer.", "Fix its failure above first.")
    if first.is_judge or second.is_judge:
        return _compare_preferences(first, second)
    examples = [*EXAMPLES, *LATER_TURN, *_EDGE_CASES]
    rows = list(zip(examples, first.ask_singly(examples), second.ask_singly(examples), strict=True))
    shared = [example for example, a, b in rows if scores_of(a) and scores_of(b)]
    # The checkpoint is trusted, and sets the scale, since the other may be the one that is broken.
    trusted, suspect = (second, first) if second.local else (first, second)
    ours, theirs = trusted.scores(shared), suspect.scores(shared)
    tolerance = Tolerance(ours, full_precision=first.full_precision and second.full_precision)
    table = _table(rows, tolerance)
    one_sided = [
        answer for _, a, b in rows if bool(scores_of(a)) != bool(scores_of(b)) for answer in (a, b)
    ]
    if cause := failure_reason(one_sided if shared else first.ask_singly(examples)):
        return fail("against", f"Some inputs got no score. {cause}", _UNEXPLAINED, table)
    apart = max_difference(ours, theirs)
    if (status := tolerance.status(apart)) == "ok":
        return ok("against", f"They agree on {len(shared)} inputs (max difference {apart:.1g}).")
    detail = f"The scores differ by up to {apart:.3g}."
    fault = _planted_fault(trusted, shared, ours, theirs)
    if fault is None and status == "FAIL":
        fault = _rescaling(ours, theirs)
    if fault:
        detail += f" Likely cause: {suspect.model.spec.text} {fault.what}."
        return fail("against", detail, fault.remedy, table)
    if status == "warn":
        remedy = "This may be rounding in half precision. Run both in float32 to be sure."
        return warn("against", detail, remedy, table)
    return fail("against", detail, _UNEXPLAINED, table)


def _planted_fault(
    trusted: ModelUnderTest, examples: list[Example], ours: list[float], theirs: list[float]
) -> _Fault | None:
    sigmoids = [(1 + math.tanh(score / 2)) / 2 for score in ours]
    tried = [_Fault("applies a sigmoid", "Make it return raw logits.", sigmoids)]
    if isinstance(model := trusted.model, Classifier):
        tried += _token_faults(model, [model.encoded(trusted.question(each)) for each in examples])
    best = min(tried, key=lambda fault: max_difference(fault.scores, theirs))
    allowed = min(
        _MAX_FRACTION_OF_DISAGREEMENT * max_difference(ours, theirs),
        _MAX_FRACTION_OF_RANGE * (max(theirs) - min(theirs)) + 1e-6,
    )
    return best if max_difference(best.scores, theirs) <= allowed else None


def _rescaling(ours: list[float], theirs: list[float]) -> _Fault | None:
    if len({*ours}) < 3:
        return None
    slope, offset = linear_regression(ours, theirs)
    line = [slope * score + offset for score in ours]
    # A line can be drawn through anything, so this one must fit all but exactly.
    if max_difference(line, theirs) > Tolerance(theirs, full_precision=True).harmful:
        return None
    what = f"multiplies each score by {slope:.3g} and adds {offset:.3g}"
    return _Fault(what, 'Check its normalisation, the head\'s bias and the option "label".', line)


def _table(rows: Sequence[tuple[Example, Answer, Answer]], tolerance: Tolerance) -> tuple[str, ...]:
    lines = [f"{'input':<20}{'first':>12}{'second':>12}"]
    for example, first, second in rows:
        a, b = scores_of(first), scores_of(second)
        if not (a and b):
            shown = [f"{each[-1]:.5g}" if each else "none" for each in (a, b)]
            differs = bool(a or b)
        else:
            worst = max(zip(a, b, strict=True), key=lambda both: abs(both[0] - both[1]))
            shown = [f"{score:.5g}" for score in worst]
            differs = max_difference(a, b) > tolerance.rounding
        note = "  differs" if differs else ""
        lines.append(f"{example.name:<20}{shown[0]:>12}{shown[1]:>12}{note}")
    return tuple(lines)


def _compare_preferences(first: ModelUnderTest, second: ModelUnderTest) -> CheckResult:
    ours, theirs = _preferences(first), _preferences(second)
    rows = zip(PAIRS, ours, theirs, strict=True)
    differing = tuple(
        f"{pair.right.prompt[-1].content}  first: {a}, second: {b}"
        for pair, a, b in rows
        if a != b or a == "no answer"
    )
    if not differing:
        return ok("against", f"The models prefer the same response in all {len(PAIRS)} pairs.")
    detail = f"The models disagree on {len(differing)} of {len(PAIRS)} pairs."
    return fail(
        "against", detail, "Compare their prompts above, and their temperatures.", differing
    )


def _preferences(tested: ModelUnderTest) -> list[str]:
    if tested.model.abilities.compares:
        words = {"A": "right", "B": "wrong", "tie": "tie", None: "no answer"}
        return [words[a.verdict] for a in tested.ask([tested.comparison(*p) for p in PAIRS])]
    preferences = []
    for pair in PAIRS:
        right, wrong = map(scores_of, tested.ask_singly(pair))
        preferred = "tie" if right == wrong else "right" if right > wrong else "wrong"
        preferences.append(preferred if right and wrong else "no answer")
    return preferences
