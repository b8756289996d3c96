"""`rmtests doctor`."""

import argparse
import shutil
import textwrap
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rmtests.core.errors import UsageError
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import counted, printable
from rmtests.doctor.findings import CheckResult, Status

if TYPE_CHECKING:
    from rmtests.models.base import Model

HELP = "check a model's scoring path, and your data, in seconds, before a long run"

_INDENT = " " * 18


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="SPEC", nargs="?", help="a model, as for --rm-model")
    parser.add_argument(
        "--data", metavar="DATA", help="a data file, or a benchmark of the config, to check too"
    )
    parser.add_argument(
        "--against", metavar="SPEC2", help="the same model run in another way, to compare with"
    )
    parser.add_argument(
        "--base-url",
        "--rm-base-url",
        metavar="URL",
        help="the server of SPEC, or of SPEC2 if SPEC runs in this process",
    )
    parser.add_argument(
        "--columns", metavar="JSON", help="data columns that a function or template needs"
    )


def run(args: argparse.Namespace) -> int:
    from rmtests.core.options import json_object
    from rmtests.core.questions import Context
    from rmtests.doctor.against import check_against
    from rmtests.doctor.checks import check_model
    from rmtests.doctor.data import labelled_rows, read_data
    from rmtests.doctor.under_test import ModelUnderTest

    if args.data is None and args.model and _is_data_file(args.model):
        args.model, args.data = None, args.model
    if args.model is None and (args.data is None or args.against is not None):
        raise UsageError("Name a model, as in `rmtests doctor gpt-5.4-mini`, or a data file.")
    models = [] if args.model is None else _models(args)
    columns = {} if args.columns is None else json_object(args.columns, "--columns")
    counts: Counter[Status] = Counter()
    rows = []
    if args.data is not None:
        data, finding = read_data(args.data)
        counts += _show(args.data, [finding])
        rows = labelled_rows(data) if data else []
    with ExitStack() as cleanup:
        under_test = [ModelUnderTest(model, Context("doctor", columns)) for model in models]
        for tested in under_test:
            cleanup.callback(tested.close)
            counts += _show(tested.name, check_model(tested, rows))
        if len(under_test) == 2:
            title = " against ".join(tested.name for tested in under_test)
            counts += _show(title, [check_against(*under_test)])
    calls = counted(sum(tested.calls for tested in under_test), "call")
    warnings = counted(counts[Status.WARN], "warning")
    print(f"{counts[Status.FAIL]} failed, {warnings}, {counts[Status.OK]} ok, in {calls}.")
    return int(counts[Status.FAIL] > 0)


def _is_data_file(given: str) -> bool:
    from rmtests.data.rows import format_of

    return format_of(Path(given)) is not None and Path(given).is_file()


def _models(args: argparse.Namespace) -> list["Model"]:
    from rmtests.models.spec import build_model, parse_spec
    from rmtests.models.wrapper import Wrapper
    from rmtests.run.config import find_config

    config = find_config()
    settings = config.settings
    given = [args.model] if args.against is None else [args.model, args.against]
    parsed = partial(
        parse_spec,
        named=settings.models,
        config_folder=config.folder,
        default_base_url=settings.base_url,
        seed=settings.seed,
    )
    models = [build_model(parsed(each)) for each in given]
    if args.base_url is not None:
        served = next((i for i, model in enumerate(models) if model.remote), None)
        if served is None:
            raise UsageError(f"{models[0].spec.text} has no server. Remove --base-url.")
        models[served] = build_model(parsed(given[served], base_url=args.base_url))
    # A penalty for length breaks every tie, and ties are how most faults show.
    models = [model.inner if isinstance(model, Wrapper) else model for model in models]
    if len(models) == 2:
        _check_comparable(*models)
    return models


def _check_comparable(first: "Model", second: "Model") -> None:
    if "replay" in (first.spec.kind, second.spec.kind):
        raise UsageError(
            "--against asks both models new questions, which replay: cannot answer. "
            "Run each on a benchmark and use `rmtests diff`."
        )
    if first.abilities.scores != second.abilities.scores:
        raise UsageError(
            "One of the two models rates steps and the other whole responses. "
            "Give --against the same model, run in another way."
        )


def _show(title: str, findings: Iterable[CheckResult]) -> Counter[Status]:
    print(printable(title), flush=True)
    counts: Counter[Status] = Counter()
    for finding in findings:
        counts[finding.status] += 1
        lines = [_wrapped(finding.detail, f"  {finding.status:<5}{finding.check:<11}")]
        lines += [f"{_INDENT}| {printable(line)}" for line in finding.excerpt]
        if finding.remedy:
            lines.append(_wrapped(f"Remedy: {finding.remedy}", _INDENT))
        print(hide_secrets("\n".join(lines)), flush=True)
    print()
    return counts


def _wrapped(text: str, opening: str) -> str:
    return textwrap.fill(
        printable(text, 2000),
        max(60, shutil.get_terminal_size((100, 0)).columns),
        initial_indent=opening,
        subsequent_indent=_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
