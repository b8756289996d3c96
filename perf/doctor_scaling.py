"""Show that `rmtests doctor DATA` grows linearly, however many pairs share a prompt.

    python perf/doctor_scaling.py [--pairs 10000 100000] [--repeats 3]

It measures the CPU time and the peak memory of the whole command, and keeps the least of the
repeats. It exits with 1 if the time grows more than 1.2 times as fast as the data.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

MAX_EXCESS = 1.2
WORDS = [f"word{number}" for number in range(2000)]
# The prompt of each row, by its number.
SHAPES: dict[str, Callable[[int], int]] = {
    "4 pairs for each prompt": lambda number: number // 4,
    "100 prompts": lambda number: number % 100,
    "one prompt": lambda number: 0,
}


def response(prompt: int, number: int) -> str:
    draw = random.Random(f"{prompt} {number}")
    return " ".join(draw.choices(WORDS, k=draw.randint(30, 90))) + " **Done**" * (number % 2)


def rows(count: int, prompt_of: Callable[[int], int]) -> Iterator[dict[str, str]]:
    """Dirty data: pairs share responses, and the labels are noisy and favour length and bold."""
    draw = random.Random(0)
    responses = max(4, count // len({*map(prompt_of, range(count))}) // 3)
    for prompt in map(prompt_of, range(count)):
        texts = [response(prompt, number) for number in draw.choices(range(responses), k=2)]
        texts.sort(key=lambda text: len(text) + 200 * ("**" in text) + draw.gauss(0, 150))
        yield {"prompt": f"Question {prompt}?", "chosen": texts[1], "rejected": texts[0]}


def measure(file: Path) -> tuple[float, float]:
    command = [Path(sys.executable).with_name("rmtests"), "doctor", file]
    with subprocess.Popen(command, cwd=file.parent, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or "warn cycles" not in output:
        sys.exit(f"The command did not find the planted cycles:\n{output}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return usage.ru_utime + usage.ru_stime, megabytes


def growth(folder: Path, shape: str, sizes: list[int], repeats: int) -> float:
    files = [folder / f"{size}.jsonl" for size in sizes]
    for size, file in zip(sizes, files, strict=True):
        with file.open("w") as output:
            output.writelines(json.dumps(row) + "\n" for row in rows(size, SHAPES[shape]))
    runs = [[measure(file) for file in files] for _ in range(repeats)]
    (short, little), (long, much) = map(min, zip(*runs, strict=True))
    print(
        f"  {shape:24} {short:5.1f} -> {long:5.1f} s (x{long / short:4.1f})"
        f"   {little:4.0f} -> {much:4.0f} MB (x{much / little:4.1f})"
    )
    return long / short


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    limit = MAX_EXCESS * given.pairs[1] / given.pairs[0]
    print(f"{given.pairs[0]:,} -> {given.pairs[1]:,} pairs: the limit for the time is x{limit:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        worst = max(growth(Path(scratch), shape, given.pairs, given.repeats) for shape in SHAPES)
    sys.exit(worst > limit)
