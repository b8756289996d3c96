"""How the parsers' time grows on input made to be hard for them.

    python perf/parser_growth.py

Each line is the CPU time at ten times the size over that at one. Linear growth gives about 10, and
quadratic about 100.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from rmtests.core.errors import UsageError
from rmtests.models.judge import verdicts
from rmtests.models.spec import parse_spec
from rmtests.results.snapshot import loads
from rmtests.stats.gates import parse_gate

SIZE = 100_000
PARSERS: dict[str, tuple[Callable[[str], object], list[str]]] = {
    "gate": (parse_gate, ["a.", ">=", "> ", "1"]),
    "spec": (parse_spec, ["a:", '{"a":', "{", " "]),
    "verdict": (verdicts.read_verdict, ["[[", "[[A", "[[A]]", "<think>", "</think>[[A>"]),
    "rating": (lambda text: verdicts.read_rating(text, 1, 10), ["[[1", "1", "[[1/"]),
    "boxed": (lambda text: verdicts.read_first_error(text, 5), ["\\boxed{", "{", "\\boxed"]),
    "snapshot": (lambda text: loads(text, "file"), ["[", '{"samples":[', "<<<<<<< ", "\n"]),
}


def seconds(parse: Callable[[str], object], text: str) -> float:
    start, runs = time.process_time(), 0
    while not runs or time.process_time() - start < 0.05:
        with suppress(UsageError):
            parse(text)
        runs += 1
    return (time.process_time() - start) / runs


def main() -> None:
    for name, (parse, pieces) in PARSERS.items():
        growth = {p: seconds(parse, p * 10 * SIZE) / seconds(parse, p * SIZE) for p in pieces}
        worst = max(growth, key=growth.__getitem__)
        print(f"{name:<10}{growth[worst]:6.1f}  on {worst!r} repeated")


if __name__ == "__main__":
    main()
