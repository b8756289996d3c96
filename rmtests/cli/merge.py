"""`rmtests merge`: decide a run that was made in shards."""

import argparse
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path

from rmtests.results.arguments import add_comparison_arguments, comparison_flags
from rmtests.results.withdrawal import REPORT_PAGE, SHARD

HELP = "Join the results of --rm-shard runs, and decide the gates and the regression check."
_RESULTS_FLAGS = ("--results", "--rm-results")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folders",
        nargs="+",
        type=Path,
        metavar="FOLDER",
        help="A shard's results, or a folder of such folders.",
    )
    add(
        *_RESULTS_FLAGS,
        type=Path,
        metavar="DIR",
        help="Where the results go. Default: rm-results/NAME.",
    )
    add(
        "--gate",
        "--rm-gate",
        action="append",
        default=[],
        metavar="EXPR",
        help="A gate beside those of the shards. Repeatable.",
    )
    add(
        "--baseline",
        "--rm-baseline",
        metavar="NAME",
        help="The snapshot to compare with. Default: as in the shards.",
    )
    add_comparison_arguments(parser)
    add(
        "--snapshot-update",
        "--rm-snapshot-update",
        action="store_true",
        help="Record the whole run as a snapshot.",
    )


def run(args: argparse.Namespace) -> int:
    from rmtests.reports import console
    from rmtests.reports import pages as terminal
    from rmtests.reports.pages import append_step_summary
    from rmtests.run.merge import merge

    flags = comparison_flags(args) | {"baseline": args.baseline}
    results, folder = merge(
        args.folders, args.results, args.gate, flags, update=args.snapshot_update
    )
    append_step_summary(results)
    console.show(terminal.summary(results, report=str(folder / REPORT_PAGE)))
    return int(results.fails)


def refused(arguments: Sequence[str]) -> None:
    """For a command line that cannot be parsed: withdraw the verdict that it was to replace."""
    from rmtests.run.merge import shards_in, withdraw_merged

    words = [word for argument in arguments for word in argument.split("=", 1)]
    folders = [found for word in words if word[:1] != "-" for found in shards_in(Path(word))]
    named = [value for flag, value in pairwise(words) if _is_results_flag(flag)]
    withdraw_merged(
        [each for each in folders if (each / SHARD).exists()], Path(named[-1]) if named else None
    )


def _is_results_flag(word: str) -> bool:
    """It may be the one that is mistyped."""
    return word[:1] == "-" and bool(get_close_matches(word, _RESULTS_FLAGS, cutoff=0.75))
