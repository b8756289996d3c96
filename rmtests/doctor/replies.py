"""Advice for a judge's replies that cannot be read."""

import json
from collections.abc import Iterable

from rmtests.core.questions import Answer
from rmtests.core.reasoning import strip_reasoning
from rmtests.core.text import printable
from rmtests.doctor.findings import CheckResult, fail
from rmtests.models.base import Model
from rmtests.models.judge.guessing import further_advice, guess_verdict_field


def unreadable(
    model: Model, answers: Iterable[Answer], check: str, detail: str, remedy: str
) -> CheckResult:
    """A failure that shows one reply. If that is JSON, the remedy names the options to set."""
    replies = [answer.reply for answer in answers if answer.advice and answer.reply]
    if not replies:
        return fail(check, detail, remedy)
    field = guess_verdict_field(strip_reasoning(replies[0]))
    if field and field != model.spec.options.get("verdict_field"):
        remedy = f"It answers in JSON. Set the model option verdict_field = {json.dumps(field)}."
        remedy += further_advice(strip_reasoning(replies[0]), field)
    return fail(check, detail, remedy, (f"A reply ends: {printable(replies[0][-200:])}",))
