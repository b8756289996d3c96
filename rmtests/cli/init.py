"""`rmtests init`."""

import argparse

HELP = "write a config for your data and a CI workflow, overwriting nothing"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", nargs="?", help="your file or folder. Default: starter samples")
    kinds = ("pairs", "steps", "labels", "groups")
    add("--kind", choices=kinds, help="default: whichever DATA can be read as")
    add("--name", help="the benchmark's name in gates. Default: the file's")
    for flag, placeholder, meaning in (
        ("--column", "PART=COLUMN", "your name for a column, as in prompt=question"),
        ("--slice", "COLUMN", "a column whose values get metrics of their own"),
        ("--rater", "COLUMN", "a column with one person's labels"),
        ("--option", "NAME=VALUE", "another option of the data, as in unlabelled=same"),
        ("--gate", "EXPR", "a gate, in place of the one on the headline metric"),
    ):
        add(flag, metavar=placeholder, action="append", default=[], help=f"{meaning} (repeatable)")
    add("--model", metavar="SPEC", help="what CI tests. Default: its variable RM_MODEL")
    add("--template", metavar="FILE", help="the judge's own prompt, which may ask for JSON")
    add(
        "--ci",
        choices=("github", "gitlab", "none"),
        help="default: gitlab if there is a .gitlab-ci.yml, else github",
    )
    add(
        "--install",
        metavar="REQUIREMENT",
        help="where CI gets rmtests, for pip. Default: the URL that this copy came from",
    )


def run(args: argparse.Namespace) -> int:
    from rmtests.scaffold.data import DataFlags
    from rmtests.scaffold.files import init_project

    flags = DataFlags(
        args.data, args.kind, args.name, args.column, args.slice, args.rater, args.option
    )
    init_project(flags, args.gate, args.model, args.template, args.ci, args.install)
    return 0
