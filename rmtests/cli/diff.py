"""`rmtests diff`: compare snapshots and results, with no model."""

import argparse
import json
from pathlib import Path

from rmtests.core.files import write_atomically, writing
from rmtests.results.arguments import add_comparison_arguments, comparison_flags

HELP = "Compare snapshots or results folders with the first one, offline."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("baseline", metavar="A", help="A snapshot's name, its folder, or a results folder.")
    add("others", nargs="+", metavar="B", help="What to compare with A.")
    add(
        "--bench",
        "--rm-bench",
        action="append",
        default=[],
        metavar="NAME",
        help="Compare only this benchmark. Repeatable.",
    )
    add_comparison_arguments(parser)
    add(
        "--format",
        choices=("terminal", "markdown", "json"),
        default="terminal",
        help="Of the output. Default: terminal.",
    )
    add(
        "--cases",
        type=int,
        default=10,
        metavar="N",
        help="List so many regressed and fixed cells. JSON has all. Default: 10.",
    )
    add("--html", type=Path, metavar="FILE", help="Also write a page with the cases.")


def run(args: argparse.Namespace) -> int:
    from rmtests.reports import console, markdown, summary
    from rmtests.results.diff import diff, open_sides
    from rmtests.run.config import find_config
    from rmtests.run.gates import rules_of

    config = find_config()
    settings = config.with_flags(comparison_flags(args))
    sides = open_sides([args.baseline, *args.others], config.folder, args.bench)
    document = diff(sides, rules_of(settings))
    results = {side.name: side.results for side in sides if side.results}
    if args.html:
        from rmtests.reports.html import comparison_page

        page = comparison_page(document, results)
        with writing(args.html, "--html"):
            write_atomically(args.html, [page])
    if args.format == "json":
        print(json.dumps(document, indent=2))
    elif args.format == "markdown":
        print(markdown.render(summary.diff(document, results, max(0, args.cases))), end="")
    else:
        console.show(summary.diff(document, results, max(0, args.cases)))
    return int(document["fails"])
