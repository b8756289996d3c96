"""How a user's data would be read, and what the model makes of a few of its labelled rows."""

from pathlib import Path

from rmtests.benchmarks.labels import check_pointwise
from rmtests.core.errors import UsageError
from rmtests.core.questions import Question
from rmtests.core.targets import Labels
from rmtests.core.text import counted
from rmtests.doctor.harness import (
    CheckResult,
    ModelUnderTest,
    fail,
    fail_with_reply,
    failure_reason,
    ok,
    warn,
)
from rmtests.run.choice import BenchChoice
from rmtests.run.config import find_config
from rmtests.scaffold.data import (
    LoadedData,
    data_options,
    describe_labels,
    detect_data,
    load_configured,
)
from rmtests.stats.scores import within_prompt_auc

_ROWS_AT_EACH_END = 4


def read_data(given: str) -> tuple[LoadedData | None, CheckResult]:
    """`given` is a benchmark of the config, or a path. A path in the config keeps its options."""
    config = find_config()
    paths = {
        (spec.folder / str(spec.options.get("path"))).resolve(): name
        for name, spec in BenchChoice([], config, 0).configured.items()
    }
    known = given in config.settings.bench or given in config.settings.benches
    name = given if known else paths.get(Path(given).resolve())
    try:
        if name:
            data = load_configured(name, config)
        else:
            data = detect_data(data_options(given, config.folder), config.folder)
    except UsageError as error:
        return None, fail("data", "It cannot be read.", str(error))
    kind = data.benchmark.spec.kind
    size = f"It is read as {kind}, with {counted(len(data.samples), 'sample')}."
    return data, ok(
        "data", " ".join([size, *describe_labels(kind, data.samples), *data.benchmark.notes])
    )


def labelled_rows(data: LoadedData) -> list[tuple[float, Question]]:
    """The questions about a few rows with the lowest labels, and a few with the highest."""
    benchmark = data.benchmark
    rows = [
        (label, question)
        for sample in data.samples
        if isinstance(sample.target, Labels)
        for label, question in zip(
            sample.target.values, benchmark.questions(*benchmark.cells(sample)), strict=True
        )
        if label is not None
    ]
    rows.sort(key=lambda row: row[0])
    del rows[_ROWS_AT_EACH_END:-_ROWS_AT_EACH_END]
    return rows


def check_rows(tested: ModelUnderTest, rows: list[tuple[float, Question]]) -> CheckResult:
    labels, questions = zip(*rows, strict=True)
    try:
        check_pointwise("Labelled data", tested.model.abilities)
        for question in questions:
            tested.model.key(question)
    except UsageError as error:
        return fail("rows", "The model cannot be asked about these rows.", str(error))
    answers = tested.ask(questions)
    scores = [answer.score for answer in answers if answer.score is not None]
    detail = f"{len(scores)} of {len(rows)} labelled rows got a score."
    if cause := failure_reason(answers):
        return fail_with_reply(tested.model, answers, "rows", detail, cause)
    if (within_prompt_auc(scores, labels) or 0) > 0.5:
        return ok("rows", f"{detail} Higher labels got higher scores.")
    remedy = "A few rows prove little. Check that a higher score means a better response."
    return warn("rows", f"{detail} Higher labels did not get higher scores.", remedy)
