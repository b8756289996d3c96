"""The outputs of a run for people: report.html, summary.md and the summary in the terminal."""

import os
from collections.abc import Iterable
from pathlib import Path

from rmtests.core.errors import UsageError
from rmtests.reports import markdown
from rmtests.reports.html import report_page
from rmtests.reports.summary import RunView, full, short_versions
from rmtests.reports.view import Block, Entry, Note, Section, badge
from rmtests.results.folder import Results, read_results
from rmtests.results.withdrawal import REPORT_PAGE, SUMMARY_PAGE

# GitHub drops a step's whole summary once it exceeds this size.
_MAX_STEP_SUMMARY_BYTES = 1024 * 1024
# A comment on GitHub holds 65,536 characters.
_MAX_COMMENT_CHARACTERS = 60_000
_SCREEN_LINES, _SCREEN_COLUMNS = 38, 100


def pages(results: Results) -> dict[str, Iterable[str]]:
    """The pieces of text of each page, by its file name."""
    return {REPORT_PAGE: report_page(results), SUMMARY_PAGE: [summary_page(results)]}


def stored_page(folder: Path, name: str) -> str:
    """A page made again from the results in a folder."""
    try:
        return "".join(pages(read_results(folder))[name])
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(
            f"The result files in {folder} were edited or are damaged ({type(error).__name__}: "
            f"{error}). Restore them, or run the model again."
        ) from None


def summary_page(results: Results) -> str:
    """The summary in Markdown, with as many rows as a comment on a pull request can take."""
    run = RunView(results, with_prompts=False)
    title = f"rmtests on {run.summary['name']}:"
    closing = Note(["The cases are in", Entry(REPORT_PAGE, style="name"), "."])
    for blocks in short_versions(run):
        page = markdown.render([Section(title, [*blocks, closing], badge(run.verdict))])
        if len(page) <= _MAX_COMMENT_CHARACTERS:
            break
    return page


def append_step_summary(results: Results) -> None:
    """Add the summary to the job's page on GitHub Actions. A failure becomes a notice."""
    if not (name := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    content = f"\n\n{summary_page(results)}".encode()
    try:
        with Path(name).open("ab") as file:
            if os.fstat(file.fileno()).st_size + len(content) <= _MAX_STEP_SUMMARY_BYTES:
                file.write(content)
                return
        why = "it would exceed GitHub's limit of 1 MiB"
    except OSError as error:
        why = f"{name}: {error.strerror}"
    notice = f"The summary was not added to GITHUB_STEP_SUMMARY ({why}). Read it in {SUMMARY_PAGE}."
    results.summary["notices"].append(notice)


def terminal_summary(
    results: Results,
    *,
    report: str = "",
    max_lines: int | None = _SCREEN_LINES,
    width: int = _SCREEN_COLUMNS,
) -> list[Block]:
    """The longest summary that fits, or with no `max_lines` the full one, and the report's path."""
    from rmtests.reports import console  # Only the terminal needs rich.

    run = RunView(results)
    path: list[Block] = [Note(f"Report: {report}", one_line=True)] if report else []
    if max_lines is None:
        return [*full(run), *path]
    for blocks in short_versions(run):
        if console.fits([*blocks, *path], max_lines, width):
            break
    return [*blocks, *path]
