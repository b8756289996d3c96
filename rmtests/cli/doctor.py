"""`rmtests doctor`."""

import argparse

HELP = "check a model's scoring path, and your data, in seconds, before a long run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="SPEC", nargs="?", help="a model, as for --rm-model")
    parser.add_argument(
        "--data", metavar="DATA", help="a data file, or a benchmark of the config, to check too"
    )
    parser.add_argument(
        "--against", metavar="SPEC2", help="the same model run in another way, to compare with"
    )
    parser.add_argument(
        "--base-url",
        "--rm-base-url",
        metavar="URL",
        help="the server of SPEC, or of SPEC2 if SPEC runs in this process",
    )
    parser.add_argument(
        "--columns", metavar="JSON", help="data columns that a function or template needs"
    )


def run(args: argparse.Namespace) -> int:
    from rmtests.doctor.command import run_doctor

    return run_doctor(args.model, args.data, args.against, args.base_url, args.columns)
