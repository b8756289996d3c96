"""A run's summary for the terminal."""

from rmtests.reports.run import RunView
from rmtests.reports.view import Block, Note
from rmtests.reports.views.summary import full, short_versions
from rmtests.results.folder import Results

# One screen, less the report's path and the lines that pytest puts around the summary.
_SCREEN_LINES, _SCREEN_COLUMNS = 36, 100


def summary(results: Results, *, verbose: bool = False, report: str = "") -> list[Block]:
    """The summary for the terminal. `report` is the path of report.html."""
    from rmtests.reports import console  # Only the terminal needs rich.

    run = RunView(results)
    if verbose:
        blocks = [*full(run)]
    else:
        for blocks in short_versions(run):
            if console.fits(blocks, _SCREEN_LINES, _SCREEN_COLUMNS):
                break
    return [*blocks, Note(f"Report: {report}", one_line=True)] if report else blocks
