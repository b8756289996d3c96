"""`rmtests audit`: finding out from the logs of an RL run what its reward pays for."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from rmtests.audit.findings import audit
from rmtests.audit.logs import Log
from rmtests.audit.report import report_view, terminal_view
from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, write_json, writing
from rmtests.reports import console, html
from rmtests.reports.view import Note
from rmtests.run.config import find_config


def run_audit(
    path: str, columns: Mapping[str, str | None], rewards: Sequence[str], results: Path | None
) -> None:
    """`columns` has the value of each flag that names a column, or None if it was not given."""
    if not path:
        raise UsageError("PATH is empty. If it comes from a CI variable, set that variable.")
    folder = results or find_config().folder / "rm-results" / "audit"
    if (folder / "gates.json").exists():
        raise UsageError(f"{folder} holds the results of a run. Choose another --results.")
    mapping = {role: column for role, column in columns.items() if column is not None}
    document = audit(Log(Path(path), mapping, rewards))
    page = html.standalone_page(f"Audit of {document['name']}", report_view(document))
    with writing(folder / "audit.json", "--results"):
        write_json(folder / "audit.json", document)
        write_atomically(folder / "report.html", [page])
    link = Note(f"Report: {os.path.relpath(folder / 'report.html')}")
    console.show([*terminal_view(document), link])
