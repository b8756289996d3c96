"""`rmtests report`."""

import argparse
import sys
from pathlib import Path

from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, writing
from rmtests.core.text import printable
from rmtests.results.withdrawal import REPORT_PAGE, SUMMARY_PAGE

HELP = "write report.html and summary.md again from stored results"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        metavar="RESULTS",
        nargs="?",
        help="a results folder, or a run's name. Default: the only run in rm-results/",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write only the page, to this .html or .md file"
    )
    parser.add_argument(
        "--markdown", action="store_true", help="print the summary and write no file"
    )


def run(args: argparse.Namespace) -> int:
    from rmtests.run.folders import find_results

    if args.markdown and args.output is not None:
        raise UsageError("--markdown prints the summary. Leave it out, or leave out --output.")
    folder = find_results(args.results)
    if args.output is None:
        targets = {name: folder / name for name in (REPORT_PAGE, SUMMARY_PAGE)}
    elif kind := {".html": REPORT_PAGE, ".md": SUMMARY_PAGE}.get(Path(args.output).suffix.lower()):
        targets = {kind: Path(args.output)}
    else:
        raise UsageError(f"--output {args.output}: name a file that ends in .html or .md.")
    if args.markdown:
        sys.stdout.buffer.write(_page(folder, SUMMARY_PAGE).encode())
        return 0
    for name, path in targets.items():
        page = _page(folder, name)
        with writing(path, "--output"):
            write_atomically(path, [page])
        print(printable(str(path)))
    return 0


def _page(folder: Path, name: str) -> str:
    from jinja2 import UndefinedError

    from rmtests.reports.pages import pages
    from rmtests.results.folder import read_results

    try:
        return "".join(pages(read_results(folder))[name])
    except (LookupError, TypeError, ValueError, AttributeError, UndefinedError) as error:
        raise UsageError(
            f"The results in {folder} are not as rmtests wrote them ({type(error).__name__}: "
            f"{error}). Restore them, or run again."
        ) from None
