"""`rmtests audit`: what the reward of an RL run pays for, from its rollout logs."""

import argparse
import os
from pathlib import Path

from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, write_json, writing

HELP = "read the rollout logs of an RL run, and show what its reward pays for"

_COLUMNS = {
    "label": "the column that says whether a response is correct. By default acc, correct or label",
    "prompt": "the column of the prompt, if it has an unusual name",
    "response": "the column of the response, if it has an unusual name",
    "step": "the column of the training step, if it has an unusual name",
    "group": "a column that tells groups apart, beside the step and the prompt",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a log of verl, TRL or verifiers, a table, or their folder")
    add(
        "--reward",
        action="append",
        default=[],
        metavar="COL[=WEIGHT]",
        help="the column of the reward. Repeat it for a weighted sum",
    )
    for name, help_text in _COLUMNS.items():
        add(f"--{name}", metavar="COL", help=help_text)
    add("--results", type=Path, metavar="DIR", help="where results go. Default: rm-results/audit")


def run(args: argparse.Namespace) -> int:
    from rmtests.audit import view
    from rmtests.audit.findings import audit
    from rmtests.audit.logs import Log
    from rmtests.reports import console, html
    from rmtests.reports.view import Note
    from rmtests.run.config import find_config

    if not args.path:
        raise UsageError("PATH is empty. If it comes from a CI variable, set that variable.")
    folder = args.results or find_config().folder / "rm-results" / "audit"
    if (folder / "gates.json").exists():
        raise UsageError(f"{folder} holds the results of a run. Choose another --results.")
    named = {role: column for role in _COLUMNS if (column := getattr(args, role)) is not None}
    document = audit(Log(Path(args.path), named, args.reward))
    page = html.standalone_page(f"Audit of {document['name']}", view.report(document))
    with writing(folder / "audit.json", "--results"):
        write_json(folder / "audit.json", document)
        write_atomically(folder / "report.html", [page])
    console.show(
        [*view.summary(document), Note(f"Report: {os.path.relpath(folder / 'report.html')}")]
    )
    return 0
