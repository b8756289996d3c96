"""The checks of one model, in order. One that fails stops those that it would confuse."""

from collections.abc import Iterator

from rmtests.core.errors import UsageError
from rmtests.core.questions import Question
from rmtests.doctor.data import check_rows
from rmtests.doctor.examples import SHORT
from rmtests.doctor.findings import CheckResult, Status, fail, ok, skip
from rmtests.doctor.scores import check_scores
from rmtests.doctor.text import check_text
from rmtests.doctor.under_test import ModelUnderTest
from rmtests.doctor.verdicts import check_verdicts, comparison
from rmtests.models.base import CallError


def check_model(
    tested: ModelUnderTest, rows: list[tuple[float, Question]]
) -> Iterator[CheckResult]:
    """`rows` are some of the user's own, each with its label."""
    model = tested.model
    try:
        tested.session.load()
    except UsageError as error:
        yield fail("load", "The model cannot be used.", str(error))
        return
    yield ok("load", _description(tested))
    if rows:
        yield (own := check_rows(tested, rows))
        if own.status is Status.FAIL:
            return
        # A judge's prompt is made for the user's data, and may rightly fail all of our examples.
        if tested.is_judge:
            yield from check_text(tested, rows[0][1])
            return
        if not tested.context.columns and model.columns(rows[0][1].context):
            yield skip("answer", "It reads columns that the doctor's own questions do not have.")
            return
    if model.spec.kind == "replay":
        yield skip("answer", "It holds recorded answers, and cannot answer the doctor's questions.")
        return
    question = _first_question(tested)
    try:
        yield from check_text(tested, question)
    except CallError as error:
        yield fail("text", "A plain question cannot be put to it.", str(error))
        return
    compares = model.abilities.compares
    (first,) = tested.ask([question]) if compares else tested.alone([SHORT.right])
    if first.error is not None:
        check = "connection" if model.remote else "answer"
        yield fail(check, "The first question got no answer.", first.error)
        return
    tested.responsive = True
    if model.remote:
        yield ok("connection", "The server is there, and accepts the request.")
    yield from check_verdicts(tested, first) if compares else check_scores(tested)


def _first_question(tested: ModelUnderTest) -> Question:
    compares = tested.model.abilities.compares
    question = comparison(tested, SHORT) if compares else tested.question(SHORT.right)
    try:
        tested.model.key(question)
    except UsageError as error:
        hint = """ The doctor's data has only the columns of --columns '{"NAME": "VALUE"}'."""
        raise UsageError(f"{error}{hint * ('column' in str(error))}") from error
    return question


def _description(tested: ModelUnderTest) -> str:
    settings = tested.model.settings()
    if tested.local is not None:
        settings = {"device": str(tested.local.network.device), **settings}
    plain = {key: value for key, value in settings.items() if isinstance(value, str | int | float)}
    shown = [f"{key}={value!r}" for key, value in plain.items() if not key.endswith("digest")]
    return ", ".join(shown) or "It is ready."
