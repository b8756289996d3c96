"""Checks of a judge that compares two responses."""

from collections.abc import Iterator

from rmtests.core.questions import Answer, Compare
from rmtests.doctor.examples import LONG_WORDS, PAIRS, Pair, long_prompt
from rmtests.doctor.findings import CheckResult, fail, ok, warn
from rmtests.doctor.replies import unreadable
from rmtests.doctor.scores import check_sense
from rmtests.doctor.truncation import refused_long
from rmtests.doctor.under_test import ModelUnderTest, trouble


def comparison(tested: ModelUnderTest, pair: Pair, *, right_first: bool = True) -> Compare:
    a, b = pair if right_first else pair[::-1]
    return Compare(a.prompt, a.response, b.response, tested.context)


def check_verdicts(tested: ModelUnderTest, first: Answer) -> Iterator[CheckResult]:
    """`first` is its earlier answer to the first pair, with the right response as A."""
    asked = [comparison(tested, p, right_first=order) for p in PAIRS for order in (True, False)]
    answers = tested.ask(asked)
    verdicts = [answer.verdict for answer in answers]
    read = len(verdicts) - verdicts.count(None)
    detail = f"{read} of {len(verdicts)} replies hold a verdict."
    if cause := trouble(answers):
        yield unreadable(tested.model, answers, "verdicts", detail, cause)
        return
    yield ok("verdicts", detail)
    yield _check_position(answers)
    if first.verdict == verdicts[0]:
        yield ok("repeat", "The same question gets the same verdict.")
    else:
        detail = f"The same question got {first.verdict or 'no verdict'}, then {verdicts[0]}."
        remedy = 'Set "temperature" to 0 if the model takes one, or expect noisier metrics.'
        yield warn("repeat", detail, remedy)
    yield _check_long_prompt(tested)
    yield check_sense(verdicts[::2].count("A") + verdicts[1::2].count("B"), len(verdicts))


def _check_position(answers: list[Answer]) -> CheckResult:
    verdicts = [answer.verdict for answer in answers]
    if len({*verdicts}) == 1:
        return fail(
            "position",
            f"Every verdict is {verdicts[0]}, whichever response comes first.",
            "Check that the template shows both responses, or choose a stronger judge.",
        )
    stuck = sum(a == b != "tie" for a, b in zip(verdicts[::2], verdicts[1::2], strict=True))
    if stuck:
        detail = f"In {stuck} of {len(PAIRS)} pairs it keeps its letter when the responses swap."
        return warn("position", detail, 'Set the option "order" to "both".')
    return ok("position", "Its choice follows the response when the two swap places.")


def _check_long_prompt(tested: ModelUnderTest) -> CheckResult:
    what = f"a prompt of {LONG_WORDS:,} words"
    (answer,) = tested.ask([comparison(tested, long_prompt(LONG_WORDS))])
    if answer.truncated:
        remedy = "Raise the server's context length. For Ollama, set OLLAMA_CONTEXT_LENGTH."
        return fail("truncation", f"The server read only a part of {what}.", remedy)
    if cause := trouble([answer]):
        return refused_long(what, cause)
    return ok("truncation", f"It gave a verdict on {what}, with no sign of a cut.")
