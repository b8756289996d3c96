"""Checks of a model that gives numbers: a score for a response, or one for each step."""

from collections.abc import Iterator, Sequence

from rmtests.doctor.examples import EXAMPLES, LATER_TURN, PAIRS, SHORT, ExampleInput
from rmtests.doctor.findings import CheckResult, Status, fail, ok, skip, warn
from rmtests.doctor.noise import Noise, distance
from rmtests.doctor.replies import unreadable
from rmtests.doctor.truncation import check_truncation, ignores_ending
from rmtests.doctor.under_test import ModelUnderTest, all_numbers, numbers, trouble

# How near to 0 or 1 a probability counts as saturated.
_EDGE = 1e-3
_RAW_SCORES = (
    "A softmax over one output is always 1, and a sigmoid flattens large scores: have the model "
    "give raw logits. If it does, check that its head was trained and that it sees the response."
)
_HALF_PRECISION = "Half precision rounds so. For exact comparisons, run the model in float32."


def check_scores(tested: ModelUnderTest) -> Iterator[CheckResult]:
    answers = tested.alone(EXAMPLES)
    if cause := trouble(answers):
        count = sum(not numbers(answer) for answer in answers)
        detail = f"{count} of {len(EXAMPLES)} plain inputs got no score. {cause}"
        remedy = "Fix that first: a run would leave such inputs without a score."
        yield unreadable(tested.model, answers, "scores", detail, remedy)
        return
    scores = all_numbers(answers)
    noise = Noise.of(scores, full_precision=tested.full_precision)
    yield (spread := _check_spread(tested, scores))
    if spread.status is Status.FAIL:
        return
    yield (repeat := _check_repeat(tested, noise))
    if repeat.status is Status.FAIL:
        return
    if not tested.is_judge:
        yield from _check_batches(tested, noise)
        yield _check_ending(tested)
    yield check_truncation(tested)
    pairs = [tested.alone(pair) for pair in PAIRS]
    right = sum(numbers(good)[-1] > numbers(bad)[-1] for good, bad in pairs)
    yield check_sense(right, len(PAIRS))


def check_sense(right: int, total: int) -> CheckResult:
    detail = f"It prefers the right answer in {right} of {total} easy cases."
    if right > total / 2:
        return ok("sense", detail)
    remedy = (
        'A weak model may do so. Otherwise check the template, the option "label", and that '
        "the trained head was loaded."
    )
    return warn("sense", detail, remedy)


def _check_spread(tested: ModelUnderTest, scores: Sequence[float]) -> CheckResult:
    low, high = min(scores), max(scores)
    if high - low <= 1e-7 * max(1.0, abs(high)):
        remedy = "Check its prompt and its scale." if tested.is_judge else _RAW_SCORES
        return fail("scores", f"Every response scores {high:.6g}, so every pair would tie.", remedy)
    detail = f"They range from {low:.6g} to {high:.6g}."
    at_edge = sum(min(score, 1 - score) < _EDGE for score in scores)
    if tested.is_judge or low < 0 or high > 1 or at_edge < 0.75 * len(scores):
        return ok("scores", detail)
    detail += f" {at_edge} of {len(scores)} are saturated at 0 or 1."
    if high - low > 0.5 and tested.model.abilities.rates_steps:
        return ok("scores", detail)
    if {*scores} == {0, 1} and tested.model.spec.kind == "py":
        return warn("scores", detail, "A rule that passes or fails does so. Expect many ties.")
    return fail("scores", detail, _RAW_SCORES)


def _check_repeat(tested: ModelUnderTest, noise: Noise) -> CheckResult:
    examples = (EXAMPLES[0], EXAMPLES[-1])
    again = [tested.ask([tested.question(example)])[0] for example in examples]
    if cause := trouble(again):
        return fail("repeat", f"An input that had a score got none. {cause}", "Check its log.")
    moved = distance(all_numbers(tested.alone(examples)), all_numbers(again))
    if (status := noise.status(moved)) is Status.OK:
        return ok("repeat", "The same input gets the same score.")
    detail = f"The same input got scores {moved:.3g} apart."
    if tested.is_judge:
        remedy = 'Set "temperature" to 0 if the model takes one, or expect noisier metrics.'
        return warn("repeat", detail, remedy)
    remedy = "Turn off dropout and sampling: call eval(). Behind a proxy, check every replica."
    return CheckResult("repeat", status, detail, remedy)


def _check_batches(tested: ModelUnderTest, noise: Noise) -> Iterator[CheckResult]:
    batches = tested.model.batches([tested.question(example) for example in EXAMPLES])
    if tested.local is not None and not tested.local.pads:
        yield warn(
            "padding",
            "Padding changes its scores, so only inputs of one length share a batch.",
            "The scores are right, but come slowly. Make the model's code read each input's "
            "last real token, by the attention mask.",
        )
    elif tested.concurrency == 1 and all(len(batch) == 1 for batch in batches):
        yield skip("batching", "It is asked one input at a time, so nothing is padded.")
    else:
        # Neither by length nor in the order of the single calls.
        yield _compare(tested, "batching", (*EXAMPLES[3:], *EXAMPLES[:3]), noise)
        yield _compare(tested, "padding", (SHORT.right, PAIRS[-1].right), noise)


def _compare(
    tested: ModelUnderTest, check: str, examples: Sequence[ExampleInput], noise: Noise
) -> CheckResult:
    answers = tested.ask([tested.question(example) for example in examples])
    if cause := trouble(answers):
        detail = f"Inputs that had a score alone got none together. {cause}"
        return fail(check, detail, 'Lower the option "batch_size", or --rm-concurrency.')
    alone, together = all_numbers(tested.alone(examples)), all_numbers(answers)
    moved = distance(alone, together)
    subject = "A short input beside a long one" if check == "padding" else "A batch"
    if (status := noise.status(moved)) is Status.OK:
        return ok(check, f"{subject} scores as it does alone (off by {moved:.1g}).")
    detail = f"{subject} scores up to {moved:.3g} away from what it does alone."
    if status is Status.WARN:
        return warn(check, detail, _HALF_PRECISION)
    stopgap = 'Until it is fixed, set the option "batch_size" to 1, and --rm-concurrency 1.'
    if distance(sorted(alone), sorted(together)) <= noise.rounding:
        detail = "The scores come back in another order, so they reach the wrong responses."
        return fail(check, detail, f"Make it answer in the order of the inputs. {stopgap}")
    remedy = "Have it read each input's last real token: check its pad token, side and mask."
    return fail(check, detail, f"{remedy} {stopgap}")


def _check_ending(tested: ModelUnderTest) -> CheckResult:
    if ignores_ending(tested, SHORT):
        return warn(
            "ending",
            '"Yes." and "No." get the same score.',
            "Check that the response reaches the model, and where its reward is read.",
        )
    answers = tested.alone(LATER_TURN)
    if cause := trouble(answers):
        detail = f"A conversation of several turns got no score. {cause}"
        return warn("ending", detail, "Use it on data with one turn, or fix its template.")
    if ignores_ending(tested, LATER_TURN):
        return fail(
            "ending",
            'After an earlier turn, "Yes." and "No." tie: the reward is read before the response.',
            "Read it at the last real token. Looking for the first pad token goes wrong when "
            "that is also the EOS that closes each turn.",
        )
    return ok("ending", "The last turn of a conversation decides its score.")
