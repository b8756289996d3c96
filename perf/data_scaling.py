"""Show that the time and memory for reading pairs grow linearly.

    python perf/data_scaling.py [--pairs 10000 100000]

Each measurement has a process of its own. Memory is the rise of its peak over what imports take.
Time is CPU time.
"""

import argparse
import csv
import importlib
import json
import multiprocessing
import os
import random
import resource
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

FORMATS = ("jsonl", "json", "csv", "parquet")
# Imported before each measurement, so that they do not count.
IMPORTS = ("rmtests.benchmarks.pairs", "pyarrow.parquet")
WORDS = [f"word{number}" for number in range(2000)]


def rows(count: int) -> Iterator[dict[str, str]]:
    draw = random.Random(0)
    for number in range(count):
        texts = {
            side: " ".join(draw.choices(WORDS, k=60)) + "\nEnd." for side in ("chosen", "rejected")
        }
        yield {"prompt": f"Question {number}?", **texts, "language": f"l{number % 5}"}


def write(stem: Path, count: int) -> None:
    import pyarrow
    import pyarrow.parquet

    table = list(rows(count))
    with stem.with_suffix(".jsonl").open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in table)
    with stem.with_suffix(".json").open("w") as file:
        json.dump(table, file)
    with stem.with_suffix(".csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(table[0]))
        writer.writeheader()
        writer.writerows(table)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), stem.with_suffix(".parquet"))


def load(kind: str, options: dict[str, Any]) -> None:
    from rmtests.benchmarks.base import BenchSpec
    from rmtests.core.questions import Abilities
    from rmtests.registry import BENCHMARKS

    BENCHMARKS.load(kind)(BenchSpec(kind, kind, options), Abilities(scores=True)).load()


def evaluate(kind: str, options: dict[str, Any]) -> None:
    import rmtests

    rmtests.evaluate("baseline:length", {"kind": kind, **options})


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def measure(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    for module in IMPORTS:
        importlib.import_module(module)
    seconds, megabytes = cpu_seconds(), peak_megabytes()
    work(*arguments)
    return cpu_seconds() - seconds, peak_megabytes() - megabytes


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def compare(suffix: str, work: Callable[..., None], kind: str, options: Iterable[object]) -> None:
    (short, little), (long, much) = (in_new_process(measure, work, kind, one) for one in options)
    print(
        f"  {work.__name__:8} {suffix:8} {short:5.2f} -> {long:5.2f} s (x{long / short:4.1f})"
        f"   {little:4.0f} -> {much:4.0f} MB (x{much / max(little, 1):4.1f})"
    )


def show_growth(folder: Path, sizes: list[int]) -> None:
    for size in sizes:
        in_new_process(write, folder / str(size), size)
    print(f"{sizes[0]:,} -> {sizes[1]:,} pairs: linear is x{sizes[1] / sizes[0]:.1f}")
    for work, suffix in [*((load, suffix) for suffix in FORMATS), (evaluate, "jsonl")]:
        options = ({"path": f"{folder / str(n)}.{suffix}", "slices": ["language"]} for n in sizes)
        compare(suffix, work, "pairs", options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, nargs=2, default=[10_000, 100_000])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        show_growth(Path(scratch), given.pairs)
