"""Where two ways of running one model disagree."""

from collections.abc import Sequence

from rmtests.core.questions import Answer
from rmtests.doctor import causes
from rmtests.doctor.examples import EXAMPLES, LATER_TURN, ODD_EXAMPLES, PAIRS, ExampleInput
from rmtests.doctor.findings import CheckResult, Status, fail, ok, warn
from rmtests.doctor.noise import Noise, distance
from rmtests.doctor.under_test import ModelUnderTest, all_numbers, numbers, trouble
from rmtests.doctor.verdicts import comparison
from rmtests.models.local.classifier import Classifier

_CHECK = "against"
_UNEXPLAINED = (
    "Check that both have the same weights, adapter and chat template. Their texts are above; "
    "if only some cases differ, look at how each template treats those."
)


def check_against(first: ModelUnderTest, second: ModelUnderTest) -> CheckResult:
    if not (first.responsive and second.responsive):
        return fail(_CHECK, "One of the two gives no answers.", "Fix that first.")
    if first.is_judge or second.is_judge:
        return _by_preferences(first, second)
    examples = [*EXAMPLES, *LATER_TURN, *ODD_EXAMPLES]
    rows = list(zip(examples, first.alone(examples), second.alone(examples), strict=True))
    shared = [example for example, a, b in rows if numbers(a) and numbers(b)]
    ours, theirs = all_numbers(first.alone(shared)), all_numbers(second.alone(shared))
    # The scale is the checkpoint's, since the other may be the one that is broken.
    scale = theirs if second.local else ours
    noise = Noise.of(scale, full_precision=first.full_precision and second.full_precision)
    table = _table(rows, noise)
    one_sided = [
        answer for _, a, b in rows if bool(numbers(a)) != bool(numbers(b)) for answer in (a, b)
    ]
    if cause := trouble(one_sided if shared else first.alone(examples)):
        return fail(_CHECK, f"Some inputs got no score. {cause}", _UNEXPLAINED, table)
    apart = distance(ours, theirs)
    if (status := noise.status(apart)) is Status.OK:
        return ok(_CHECK, f"The two agree on {len(shared)} inputs (off by {apart:.1g}).")
    detail = f"The scores are up to {apart:.3g} apart."
    if found := _find_cause(first, second, shared, noise):
        name, fault = found
        return fail(_CHECK, f"{detail} It fits this: {name} {fault.what}.", fault.remedy, table)
    if status is Status.WARN:
        return warn(
            _CHECK, detail, "Half precision rounds so. Run both in float32 to be sure.", table
        )
    return fail(_CHECK, detail, _UNEXPLAINED, table)


def _find_cause(
    first: ModelUnderTest, second: ModelUnderTest, examples: Sequence[ExampleInput], noise: Noise
) -> tuple[str, causes.Cause] | None:
    trusted, suspect = (second, first) if second.local else (first, second)
    ours, theirs = all_numbers(trusted.alone(examples)), all_numbers(suspect.alone(examples))
    tried = list(causes.in_scores(ours))
    if isinstance(model := trusted.model, Classifier):
        tried += causes.in_tokens(
            model, [model.encoded(trusted.question(example)) for example in examples]
        )
    fitting = [cause for cause in tried if causes.explains(cause, ours, theirs)]
    if fitting:
        return suspect.name, min(fitting, key=lambda cause: distance(cause.scores, theirs))
    # A line can be drawn through anything, so this one must fit all but exactly.
    line = causes.rescaling(ours, theirs)
    if line and distance(line.scores, theirs) <= Noise.of(theirs, full_precision=True).harmful:
        return (suspect.name, line) if distance(ours, theirs) > noise.harmful else None
    return None


def _table(rows: Sequence[tuple[ExampleInput, Answer, Answer]], noise: Noise) -> tuple[str, ...]:
    lines = [f"{'input':<20}{'first':>12}{'second':>12}"]
    for example, first, second in rows:
        a, b = numbers(first), numbers(second)
        if not (a and b):
            shown = [f"{each[-1]:.5g}" if each else "none" for each in (a, b)]
            differs = bool(a or b)
        else:
            worst = max(zip(a, b, strict=True), key=lambda both: abs(both[0] - both[1]))
            shown = [f"{score:.5g}" for score in worst]
            differs = distance(a, b) > noise.rounding
        lines.append(f"{example.name:<20}{shown[0]:>12}{shown[1]:>12}{'  differs' * differs}")
    return tuple(lines)


def _by_preferences(first: ModelUnderTest, second: ModelUnderTest) -> CheckResult:
    ours, theirs = _preferences(first), _preferences(second)
    rows = zip(PAIRS, ours, theirs, strict=True)
    differing = tuple(
        f"{pair.right.prompt[-1].content}  first: {a}, second: {b}"
        for pair, a, b in rows
        if a != b or a == "no answer"
    )
    if not differing:
        return ok(_CHECK, f"The two prefer the same response in all {len(PAIRS)} pairs.")
    detail = f"The two do not agree on {len(differing)} of {len(PAIRS)} pairs."
    return fail(_CHECK, detail, "Compare their texts above, and their temperatures.", differing)


def _preferences(tested: ModelUnderTest) -> list[str]:
    if tested.model.abilities.compares:
        words = {"A": "right", "B": "wrong", "tie": "tie", None: "no answer"}
        return [words[a.verdict] for a in tested.ask([comparison(tested, p) for p in PAIRS])]
    return [_preferred(*map(numbers, tested.alone(pair))) for pair in PAIRS]


def _preferred(right: tuple[float, ...], wrong: tuple[float, ...]) -> str:
    if not (right and wrong):
        return "no answer"
    return "tie" if right == wrong else "right" if right > wrong else "wrong"
