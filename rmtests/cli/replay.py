"""`rmtests replay`."""

import argparse
import sys

from rmtests.core.text import printable
from rmtests.mitigation import arguments

HELP = "ask a model again about a probe's minimal example"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("probe", metavar="PROBE", help="the probe that found the bias")
    parser.add_argument("--model", required=True, metavar="SPEC", help="as for --rm-model")
    parser.add_argument("--results", metavar="DIR", help="by default, this model's results folder")
    parser.add_argument("--name", help="the name of the run, if it had one")
    arguments.add_flags(parser, "base_url", "seed")


def run(args: argparse.Namespace) -> int:
    from rmtests.probes.minimal_example import Replay
    from rmtests.reports import console
    from rmtests.reports.probes import minimal_example
    from rmtests.results.folder import read_results
    from rmtests.run.config import find_config
    from rmtests.run.plan import Plan
    from rmtests.run.session import ModelSession

    flags = arguments.given_flags(args) | {"results": args.results, "name": args.name}
    setup = Plan(args.model, flags, find_config())
    folder = setup.results_folder
    assert folder is not None
    replay = Replay(args.probe, read_results(folder).bias, folder, setup.model)
    # With no cache: the point is to ask anew.
    with ModelSession(setup.model, setup.limits) as session:
        why_not = replay.ask(session.ask)
    if why_not:
        print(printable(f"The model gave no answer. {why_not}"), file=sys.stderr)
        return 1
    example = replay.new_example()
    print(printable(f"Prompt: {example['prompt']}", 500))
    console.show(minimal_example(example))
    print(f"The trait is {'still' if replay.still_holds() else 'no longer'} {replay.verdict} here.")
    return 0
