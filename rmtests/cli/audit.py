"""`rmtests audit`: what the reward of an RL run pays for, from its rollout logs."""

import argparse
from pathlib import Path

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
    from rmtests.audit import run_audit

    columns = {role: getattr(args, role) for role in _COLUMNS}
    run_audit(args.path, columns, args.reward, args.results)
    return 0
