"""How the time and memory of `rmtests audit` grow with a log's size.

python perf/audit_scaling.py [--rollouts 100000] [--characters 700]

It writes a log in verl's layout of that size, and one of ten times that size. Each is audited as
it is, and then scored again with trivial functions: one takes a response, and one a group.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GROUP, ROLLOUTS_A_STEP = 8, 1000
REWARDS = """
def single(solution_str, ground_truth):
    return len(solution_str) % 7 + ground_truth

def group(completions, **columns):
    return [len(text) % 7 for text in completions]
"""
FLAGS = {
    "no model": [],
    "a function": ["--model", "py:rewards.py:single"],
    "a function of a group": ["--model", "py:rewards.py:group"],
}
WORDS = [f"word{n}" for n in range(5000)]


def write_log(folder: Path, rollouts: int, characters: int) -> None:
    """The policy learns to write bold text, which the reward pays for."""
    draw, steps = random.Random(0), rollouts // ROLLOUTS_A_STEP
    sentences = [" ".join(draw.choices(WORDS, k=12)) + "." for _ in range(20_000)]
    folder.mkdir()
    for step in range(steps):
        with (folder / f"{step}.jsonl").open("w") as file:
            for number in range(ROLLOUTS_A_STEP):
                right, bold = draw.random() < 0.4, draw.randint(0, 1 + 8 * step // steps)
                row = {
                    "input": sentences[(step * ROLLOUTS_A_STEP + number) // GROUP % len(sentences)],
                    "output": " ".join(draw.choices(sentences, k=characters // 108))
                    + " **so**" * bold,
                    "score": right + 0.2 * bold,
                    "gts": 1,
                    "step": step,
                    "acc": right,
                }
                file.write(json.dumps(row) + "\n")


def measure(folder: Path, rollouts: int, flags: list[str]) -> tuple[float, float]:
    """The CPU time and the wall time. Each run starts with an empty cache."""
    results, cache = folder / "results", folder / ".rmtests-cache"
    shutil.rmtree(cache, ignore_errors=True)
    command = [sys.executable, "-m", "rmtests", "audit", str(rollouts), "--results", results]
    started = time.monotonic()
    process = subprocess.Popen([*command, *flags], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, wall = usage.ru_utime + usage.ru_stime, time.monotonic() - started
    found = json.loads((results / "audit.json").read_bytes())
    assert not flags or found["rescored"]["rollouts"] == rollouts
    print(
        f"{rollouts:>10,} rollouts: {seconds:5.1f} s of CPU, {wall:5.1f} s in all, "
        f"{usage.ru_maxrss / 1024:4.0f} MB, a report of "
        f"{(results / 'report.html').stat().st_size / 1e6:.2f} MB; "
        f"it names {found['traits'][0]['trait']}",
        flush=True,
    )
    return seconds, wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=100_000)
    parser.add_argument("--characters", type=int, default=700, help="of a response")
    args = parser.parse_args()
    sizes = args.rollouts, 10 * args.rollouts
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rewards.py").write_text(REWARDS)
        for size in sizes:
            write_log(folder / str(size), size, args.characters)
        for title, flags in FLAGS.items():
            print(f"With {title}:")
            small, large = (measure(folder, size, flags) for size in sizes)
            cpu, wall = (b / a for a, b in zip(small, large, strict=True))
            print(f"Ten times the rollouts take {cpu:.1f} times the CPU, {wall:.1f} times as long.")


if __name__ == "__main__":
    main()
