"""`rmtests doctor`: build the models, run the checks and print their results."""

import os
import shutil
import textwrap
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rmtests.core.errors import UsageError
from rmtests.core.options import json_object
from rmtests.core.questions import Context
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import counted, printable
from rmtests.data.rows import format_of
from rmtests.doctor.against import check_against
from rmtests.doctor.checks import check_model
from rmtests.doctor.data import check_data, check_out, save_findings
from rmtests.doctor.harness import CheckResult, ModelUnderTest, Status
from rmtests.models.base import Model, Wrapper
from rmtests.models.combined import leaves
from rmtests.models.spec import build_model, parse_spec
from rmtests.run.config import find_config

# Of the column that names the checks of a model, and of data.
_MODEL_WIDTH, _DATA_WIDTH = 11, 15


def run_doctor(
    model: str | None,
    data: str | None,
    against: str | None,
    base_url: str | None,
    columns: str | None,
    out: Path | None,
) -> int:
    """Print the result of each check, and return the exit code. `columns` is JSON."""
    if data is None and model and _names_data(model, base_url):
        model, data = None, model
    if model is None and (data is None or against is not None):
        raise UsageError("Name a model or a data file, as in `rmtests doctor gpt-5.4-mini`.")
    check_out(out, data)
    models = [] if model is None else _build_models(model, against, base_url)
    context = Context("doctor", {} if columns is None else json_object(columns, "--columns"))
    counts: Counter[Status] = Counter()
    dataset = None
    if data is not None:
        dataset, results = check_data(data)
        counts += _show(data, results, _DATA_WIDTH)
        if dataset and (saved := save_findings(results, dataset, out)):
            print(printable(saved), end="\n\n", flush=True)
    with ExitStack() as cleanup:
        under_test = [ModelUnderTest(each, context) for each in models]
        for tested in under_test:
            cleanup.callback(tested.session.close)
            counts += _show(tested.model.spec.text, check_model(tested, dataset))
        if against is not None:
            title = " against ".join(each.spec.text for each in models)
            counts += _show(title, [check_against(*under_test)])
    calls = counted(sum(t.session.engine.usage().calls + t.other_calls for t in under_test), "call")
    warnings = counted(counts["warn"], "warning")
    print(f"{counts['FAIL']} failed, {warnings}, {counts['ok']} ok, in {calls}.")
    return int(counts["FAIL"] > 0)


def _names_data(name: str, base_url: str | None) -> bool:
    """A folder may also give its name to a served checkpoint, or to a model of the config."""
    if not os.path.isdir(name):  # noqa: PTH112
        return bool(format_of(Path(name))) and Path(name).is_file()
    is_checkpoint = Path(name, "config.json").exists()
    return not (base_url or is_checkpoint or name in find_config().settings.models)


def _build_models(spec: str, against: str | None, base_url: str | None) -> list[Model]:
    config = find_config()
    settings = config.settings
    given = [spec] if against is None else [spec, against]
    parse = partial(
        parse_spec,
        named=settings.models,
        config_folder=config.folder,
        default_base_url=settings.base_url,
        seed=settings.seed,
    )
    models = [build_model(parse(each)) for each in given]
    if base_url is not None:
        served = next(
            (i for i, model in enumerate(models) if any(m.remote for m in leaves(model))), None
        )
        if served is None:
            raise UsageError(f"{models[0].spec.text} has no server. Remove --base-url.")
        models[served] = build_model(parse(given[served], base_url=base_url))
    # Each part is checked alone: most faults show as ties, which a length penalty breaks.
    parts = (leaf for model in models for leaf in leaves(model))
    models = [part.inner if isinstance(part, Wrapper) else part for part in parts]
    if against is None:
        return models
    if len(models) > 2:
        raise UsageError("--against cannot compare a combined model. Name one of its parts.")
    if any(model.spec.kind == "replay" for model in models):
        raise UsageError(
            "A replay: model has only recorded answers, so --against cannot test it. Run each "
            "model on a benchmark, and compare the results with `rmtests diff`."
        )
    if models[0].abilities.scores != models[-1].abilities.scores:
        raise UsageError(
            "One model rates steps and the other scores whole responses. Give --against the same "
            "model, loaded or served in another way."
        )
    return models


def _show(title: str, results: Iterable[CheckResult], width: int = _MODEL_WIDTH) -> Counter[Status]:
    print(printable(title), flush=True)
    counts: Counter[Status] = Counter()
    for result in results:
        counts[result.status] += 1
        opening = f"  {result.status:<5}{result.check:<{width}}"
        lines, indent = [_wrap(result.detail, opening)], " " * len(opening)
        lines += [f"{indent}| {printable(line)}" for line in result.excerpt]
        if result.remedy:
            lines.append(_wrap(f"Remedy: {result.remedy}", indent))
        print(hide_secrets("\n".join(lines)), flush=True)
    print()
    return counts


def _wrap(text: str, opening: str) -> str:
    return textwrap.fill(
        printable(text, 2000),
        max(60, shutil.get_terminal_size((100, 0)).columns),
        initial_indent=opening,
        subsequent_indent=" " * len(opening),
        break_long_words=False,
        break_on_hyphens=False,
    )
