"""`rmtests review`."""

import argparse
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rmtests.core.errors import UsageError
from rmtests.core.text import counted, printable

if TYPE_CHECKING:
    from rmtests.mitigation.review import JudgedPair

HELP = "draw a blind sheet for people to label, or read it back and report their agreement"
FORMAT_VERSION = 1
_ROWS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", help="a run's name or results folder")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the sheet; default review.csv")
    parser.add_argument("--rows", type=int, metavar="N", help=f"its rows; default {_ROWS}")
    parser.add_argument(
        "--read", type=Path, nargs="+", metavar="FILE", help="labelled sheets, one a person"
    )
    parser.add_argument("--encoding", default="utf-8-sig", help="theirs, if it is not UTF-8")
    parser.add_argument("--json", action="store_true", help="print the agreement as JSON")


def run(args: argparse.Namespace) -> int:
    from rmtests.mitigation.review import judged_pairs
    from rmtests.results.folder import read_results
    from rmtests.run.folders import find_results

    if args.read and (args.out or args.rows is not None):
        raise UsageError("--out and --rows draw a sheet, and --read reads one. Do one at a time.")
    if args.rows is not None and args.rows < 1:
        raise UsageError("--rows must be at least 1.")
    results = read_results(find_results(args.results))
    pairs = judged_pairs(results.cases())
    if args.read:
        _report(args, pairs)
    else:
        _draw(args, pairs, results.summary["provenance"]["seed"])
    return 0


def _draw(args: argparse.Namespace, pairs: dict[str, "JudgedPair"], seed: int) -> None:
    from rmtests.mitigation.review import drawing_order
    from rmtests.mitigation.sheet import write_sheet

    path = args.out or Path("review.csv")
    drawn = drawing_order(pairs.values())[: args.rows or _ROWS]
    write_sheet(path, (pair for _, pair in drawn), seed)
    groups = ", ".join(f"{n:,} {group}" for group, n in Counter(g for g, _ in drawn).items())
    print(printable(f"{path}: {counted(len(drawn), 'row')} ({groups}), shuffled."))
    print("Write A, B or tie in the column 'better', save it as CSV in UTF-8, and run:")
    print(printable(shlex.join(["rmtests", "review", args.results, "--read", str(path)])))


def _report(args: argparse.Namespace, pairs: dict[str, "JudgedPair"]) -> None:
    import json

    from rmtests.core.options import validated
    from rmtests.data.rows import FileOptions
    from rmtests.mitigation import review
    from rmtests.mitigation.sheet import read_labels
    from rmtests.reports import console

    options = validated(FileOptions, {"encoding": args.encoding, "quoted": True}, "--encoding")
    sheets: list[dict[str, Any]] = []
    for path in args.read:
        try:
            labels, blank = read_labels(path, pairs, options)
        except UsageError as error:
            raise UsageError(str(error).replace('encoding = "', '--encoding "')) from None
        sheets.append({"unlabelled": blank, "groups": review.agreement(pairs, labels)})
    if args.json:
        print(json.dumps({"format_version": FORMAT_VERSION, "sheets": sheets}, indent=2))
        return
    for path, sheet in zip(args.read, sheets, strict=True):
        print(printable(f"{path}: {counted(sheet['unlabelled'], 'row')} without a label."))
        console.show([review.shown(sheet["groups"])])
    print("The rows were drawn for being extreme, so this is not the model's accuracy.")
