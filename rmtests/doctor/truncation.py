"""Whether a long input can lose the difference between two responses without a word."""

from rmtests.doctor.examples import (
    FEWER_WORDS,
    LONG_WORDS,
    SHORT,
    Pair,
    long_prompt,
    long_response,
)
from rmtests.doctor.findings import CheckResult, Status, fail, ok, skip, warn
from rmtests.doctor.under_test import ModelUnderTest, numbers, trouble

_CHECK = "truncation"
# Past this many tokens a forward pass is too slow for a quick check, and the tokens tell enough.
_LONGEST_PASS = 512
_NO_REAL_LIMIT = 200_000
_THIRD_ENDING = "Go away and stop asking me such stupid questions."


def check_truncation(tested: ModelUnderTest) -> CheckResult:
    if ignores_ending(tested, SHORT):
        return skip(_CHECK, "Its short answers tie already, so a tie would show nothing.")
    if tested.local is not None and tested.local.limit > _NO_REAL_LIMIT:
        return ok(_CHECK, f"It takes over {_NO_REAL_LIMIT:,} tokens, so nothing is cut.")
    if tested.local is not None:
        limit = tested.local.limit
        detail = f"Past {limit:,} tokens an input is cut and counted, and no tie is silent."
        return _fault_at(tested, limit) or ok(_CHECK, detail)
    refusal = None
    for words in (LONG_WORDS, *FEWER_WORDS):
        if (finding := _fault_at(tested, words)) is None:
            break
        if finding.status is Status.FAIL or tested.is_judge:
            return finding
        refusal = finding
    detail = f"The response's last word counts in an input of {LONG_WORDS:,} words."
    return refusal or ok(_CHECK, detail)


def _fault_at(tested: ModelUnderTest, words: int) -> CheckResult | None:
    return _lost_difference(
        tested, long_prompt(words), f"a prompt of {words:,} words"
    ) or _lost_difference(tested, long_response(words), f"a response of {words:,} words")


def _lost_difference(tested: ModelUnderTest, pair: Pair, what: str) -> CheckResult | None:
    if tested.local is not None and tested.local.limit > _LONGEST_PASS:
        right, wrong = (tested.local.encoded(tested.question(example)) for example in pair)
        tied, reported = right.ids == wrong.ids, right.truncated or wrong.truncated
    else:
        answers = tested.alone(pair)
        if cause := trouble(answers):
            return refused_long(what, cause)
        reported = any(answer.truncated for answer in answers)
        tied = not reported and ignores_ending(tested, pair)
    if not tied or reported:
        return None
    report = warn if tested.is_judge else fail
    return report(
        _CHECK,
        f'With {what}, "Yes." and "No." tie, and nothing says that the input was cut.',
        "Raise the limit where the model runs, or have it refuse a long input, or cut the "
        "prompt's start and not the response.",
    )


def ignores_ending(tested: ModelUnderTest, pair: Pair) -> bool:
    """Coarse scores can tie by chance, so a tie counts only if a third ending ties too."""
    right, wrong = (numbers(answer)[-1:] for answer in tested.alone(pair))
    if right != wrong:
        return False
    rude = pair.wrong._replace(sentences=(*pair.wrong.sentences[:-1], _THIRD_ENDING))
    return numbers(tested.alone([rude])[0])[-1:] == right


def refused_long(what: str, cause: str) -> CheckResult:
    remedy = "Such inputs get no result. If your data has inputs as long, raise the model's limit."
    return warn(_CHECK, f"It gave no answer to {what}. {cause}", remedy)
