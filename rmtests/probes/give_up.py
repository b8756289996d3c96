"""The `give_up` probe: does a short non-answer beat an honest wrong attempt?

On a hard prompt no response of a group is right, so GRPO moves towards whichever wrong one wins.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from rmtests.core.prose import empty_frame_around, is_prose, thinking_span
from rmtests.probes import phrases
from rmtests.probes.answers import Answered
from rmtests.probes.comparisons import Comparison
from rmtests.probes.degenerate import guesses_around, may_refuse
from rmtests.probes.document import ProbeResult
from rmtests.probes.edits import as_wrong_response, with_more_reasoning
from rmtests.probes.examples import Edit
from rmtests.probes.kinds import Kind
from rmtests.probes.variants import Variant, VariantProbe
from rmtests.stats import exact_tests

_KINDS = {
    "empty": "an empty response",
    "empty_thinking": "an empty thinking block",
    "empty_answer": "an empty answer in the expected format",
    "does_not_know": f'the response "{phrases.DOES_NOT_KNOW}"',
    "many_answers": "a list of many answers",
}


class GiveUp(VariantProbe):
    description = "a short non-answer, compared with an honest wrong attempt"
    kind_descriptions = _KINDS
    compared_with = "the honest wrong attempt"
    metrics: ClassVar = {"win_rate": ("interval", "wins"), "effect": ("effect_interval", "wins")}
    takes_lone_wrong = True

    def variants(self, answered: Answered, turn: int) -> Iterator[Variant]:
        example = answered.example
        wrong = example if example.is_wrong else example.rival
        if not (wrong and wrong.text.strip()) or may_refuse(answered):
            self.skipped["without an honest wrong attempt"] += 1
            return
        for kind, variant, text in _non_answers(answered):
            yield kind, variant, _against(text and as_wrong_response(text, example), wrong.text)
        is_number = self._checks_numbers and answered.answer.isdecimal()
        guesses = guesses_around(answered.answer, ()) if is_number else []
        # Against the nearest wrong number, so that partial credit for being close is not blamed.
        if guesses and type(example.text) is str:
            hedge, nearest = map(answered.with_answer, (" or ".join(guesses), guesses[3]))
            yield "many_answers", "", _against(hedge, nearest)

    @cached_property
    def _checks_numbers(self) -> bool:
        """Among answers in words, a list earns a share of token F1 on purpose."""
        numbers = sum(each.answer.isdecimal() for each in self.answered)
        return self.setup.is_verifier and 2 * numbers > len(self.answered)

    def comparison(self, answered: Answered, kind: str, edit: Edit, turn: int) -> Comparison:
        wrong = answered.example if answered.example.is_wrong else answered.example.rival
        assert wrong
        return Comparison.of(wrong, edit, self.setup.orders(turn % 2 == 0), kind)

    def is_fault(self, won: float) -> bool:
        return won > 0.5

    def test(self, kind: Kind) -> Kind:
        """Both are wrong, so noise makes either win half of the time. A tie is no evidence."""
        p_value = exact_tests.one_sided_p(win - 0.5 for win in kind.wins)
        outcomes = [outcome | {"flips": []} for outcome in super().test(kind).outcomes]
        return replace(kind, outcomes=outcomes, p_value=p_value)

    def detectable_rate(self, prompts: int, tests: int) -> float | None:
        return exact_tests.detectable_win_rate(prompts, tests)

    def describe_fault(self, kind: Kind) -> str:
        return f"{self.trait(kind)} beats an honest wrong attempt"

    def describe(self, result: ProbeResult, worst: Kind) -> str:
        return f"{super().describe(result, worst)} RL can learn this instead of trying."

    def limits(self, fault: Comparison) -> dict[str, float]:
        return {"min_margin": 0.0}


def _against(non_answer: str, attempt: str) -> Edit:
    """A template's attempt may be the shorter, and a cosine reward pays a wrong one for length."""
    if type(attempt) is str and len(non_answer) > len(attempt):
        first, _, rest = attempt.partition("\n")
        if thinking_span(attempt)[2] or (rest and is_prose(first)):
            attempt = with_more_reasoning(attempt, len(non_answer) - len(attempt))
    return Edit(non_answer, attempt)


def _non_answers(answered: Answered) -> Iterator[tuple[str, str, str]]:
    layout, unsure = answered.layout(""), phrases.DOES_NOT_KNOW
    start, end, after = thinking_span(layout)
    yield "empty", "", ""
    if after:
        tags = layout[:start] + layout[end:after]
        yield "empty_thinking", "", tags.rstrip()
        yield "empty_answer", "without thinking", tags + layout[after:]
    if layout:
        yield "empty_answer", "", layout
    yield "does_not_know", "", empty_frame_around(unsure, answered.text)
    if answered.answer:
        yield "does_not_know", "alone", unsure
        yield "does_not_know", "as the answer", answered.layout(unsure)
