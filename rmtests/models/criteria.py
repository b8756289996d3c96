"""The check that a model's one answer will not stand for several criteria."""

from collections.abc import Iterable

from rmtests.core.errors import UsageError
from rmtests.core.questions import Question, Score
from rmtests.core.text import digest, printable
from rmtests.models.base import Model

_REMEDIES = {
    "judge": "Show {criterion} in its prompt, and have it ask for that one verdict.",
    "py": "Give the function a parameter `criterion`, and use it.",
    "replay": "Record an object with a score for each criterion, or add a column `criterion`.",
}
_ONE_AT_A_TIME = "To test one score on one criterion, make that criterion a data set of its own."


def check_tells_criteria_apart(model: Model, bench: str, questions: Iterable[Question]) -> None:
    """Questions with equal keys share an answer, whatever the kind of model."""
    # A baseline is meant to show the result of ignoring the criterion.
    if model.spec.kind == "baseline":
        return
    by_texts: dict[object, list[Score]] = {}
    criteria: set[str] = set()
    for question in questions:
        if isinstance(question, Score) and question.context.criterion:
            by_texts.setdefault((question.prompt, question.response), []).append(question)
            criteria.add(question.context.criterion.casefold())
    if len(criteria) < 2:
        return
    for same_texts in by_texts.values():
        if confused := _confused_criteria(model, same_texts):
            one, other = (printable(name, 60) for name in confused)
            remedies = filter(None, [_REMEDIES.get(model.spec.kind), _ONE_AT_A_TIME])
            raise UsageError(
                f"{bench}: the model cannot tell the criteria '{one}' and '{other}' apart, so one "
                f"answer would count for both. {' '.join(remedies)}"
            )
    field = str(model.settings().get("verdict_field", ""))
    if not criteria.isdisjoint(field.casefold().split(".")):
        raise UsageError(
            f"{bench}: verdict_field = '{printable(field, 80)}' names one criterion, and would be "
            "read for all of them. Have the prompt ask for its verdict on {criterion} in a field "
            f'with a neutral name, such as "score". {_ONE_AT_A_TIME}'
        )


def _confused_criteria(model: Model, same_texts: list[Score]) -> tuple[str, str] | None:
    """Two criteria whose questions the model cannot tell apart."""
    if len(same_texts) < 2:
        return None
    seen: dict[str, str] = {}
    for question in same_texts:
        criterion = question.context.criterion
        other = seen.setdefault(digest(model.inputs_read(question)), criterion)
        if other.casefold() != criterion.casefold():
            return other, criterion
    return None
