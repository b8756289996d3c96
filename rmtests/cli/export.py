"""`rmtests export`."""

import argparse
import shlex
from pathlib import Path

from rmtests.core.text import counted, printable

HELP = "write counter-examples to a run's biases, as TRL preference pairs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", help="a run's name or results folder")
    parser.add_argument(
        "--out", type=Path, default=Path("counter-examples"), metavar="DIR", help="where to write"
    )
    parser.add_argument(
        "--probes", metavar="LIST", help="as --rm-probes; by default, those that found a bias"
    )


def run(args: argparse.Namespace) -> int:
    from rmtests.mitigation import counter_examples
    from rmtests.run.folders import find_results

    counter_examples.check_destination(args.out)
    wanted = [name.strip() for name in args.probes.split(",")] if args.probes else None
    prompts, pairs = counter_examples.export(find_results(args.results), args.out, wanted)
    train = args.out / counter_examples.TRAIN_FILE
    held_out = args.out / counter_examples.HELD_OUT_FILE
    counts = ", ".join(f"{count:,} {name}" for name, count in pairs.items())
    remeasure = ["rmtests", "remeasure", "OLD", "NEW", "--bench", f"pairs={held_out}"]
    remeasure += ["--probes", args.probes or ",".join(pairs)]
    for line in (
        f"{train}: {counted(pairs.total(), 'counter-example')} ({counts}), from "
        f"{counted(prompts['fit'], 'prompt')}.",
        f"{held_out}: the unedited pairs of {counted(prompts['held_out'], 'other prompt')}. "
        "Do not train on them.",
        "After retraining, see the bias and the cost in accuracy with: " + shlex.join(remeasure),
    ):
        print(printable(line))
    return 0
