"""`rmtests rank`: which of several models is best, with no model."""

import argparse
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rmtests.core.text import counted, listed
from rmtests.reports import wording
from rmtests.reports.view import Block, Entry, Note, TableView

if TYPE_CHECKING:
    from rmtests.results.ranking import Ranked, Ranking

HELP = "Rank snapshots or results folders, and say which cannot be told from the best."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs", nargs="+", metavar="RUN", help="A snapshot's name, its folder, or a results folder."
    )
    add("--bench", "--rm-bench", metavar="NAME", help="Default: the first one that all have.")
    add(
        "--metric", metavar="NAME", help="Such as hard_acc or code.accuracy. Default: the headline."
    )
    add(
        "--format",
        choices=("terminal", "text", "markdown", "json"),
        default="terminal",
        help="Of the output. Default: terminal, which is also called text.",
    )


def run(args: argparse.Namespace) -> int:
    from rmtests.reports import console, markdown
    from rmtests.results.diff import open_sides
    from rmtests.results.ranking import rank
    from rmtests.run.config import find_config

    sides = open_sides(args.runs, find_config().folder, [args.bench] if args.bench else [])
    ranking = rank(sides, args.metric)
    if args.format == "json":
        print(json.dumps(ranking, indent=2))
    elif args.format == "markdown":
        print(markdown.render([*view(ranking)]))
    else:
        console.show([*view(ranking)])
    return 0


def view(ranking: "Ranking") -> Iterator[Block]:
    ranked, share = ranking["ranking"], ranking["share"]
    on = counted(ranking["samples"], "sample")
    if ranking["prompts"] < ranking["samples"]:
        on += f" of {counted(ranking['prompts'], 'prompt')}"
    if ranked:
        headings: list[str | Entry] = [
            "model",
            "against the best",
            Entry(ranking["headline"] + ", %" * share, "95% interval"),
            "difference",
            "cost",
        ]
        rows = [_row(one, share, best=one is ranked[0]) for one in ranked]
        yield TableView(headings, rows, f"{ranking['benchmark']}, on {on}", text_columns=2)
    if len(ranked) > 1:
        yield Note(_finding(ranked))
        yield Note(f"The tests are paired, and corrected for {len(ranked):,} models.", "dim")
    for one in ranking["unranked"]:
        yield Note(f"{one['name']} is not ranked. {one['reason']}", "warning")
    yield from (Note(note) for note in ranking["notes"])


def _row(one: "Ranked", share: bool, *, best: bool) -> list[str | Entry]:
    return [
        Entry(one["name"], style="name"),
        "best" if best else "worse" if one["differs_from_best"] else "cannot be told apart",
        Entry(wording.number(one["value"], share), wording.interval(one["interval"], share)),
        "" if best else wording.change(one["difference"], share),
        wording.NULL if one["cost"] is None else wording.dollars(one["cost"]),
    ]


def _finding(ranked: list["Ranked"]) -> str:
    best, *others = ranked
    if alike := [one["name"] for one in others if not one["differs_from_best"]]:
        return f"{best['name']} comes first, but cannot be told from {listed(alike, 12)}."
    return f"{best['name']} is better than every other model."
