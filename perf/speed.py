"""What rmtests costs beyond the model's own time, as ratios to a reference from the same run.

    python perf/speed.py [WHICH ...] [--data DIR]

The texts are RM-Bench's, repeated under new prompts to reach the size asked for. Run it on a quiet
Linux machine.
"""

import argparse
import itertools
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
FULL_SAMPLES = 1327
JURY_SAMPLES = 480
MANY_PAIRS = 100_000
MANY_TASKS = 1000
IDLE_PAIRS = 200
# The scripted models follow length, which is below chance on RM-Bench. Without a gate that fails.
GATE = "--rm-gate=rmbench.overall_acc>0.3"
VERIFIERS = """
def single(response, answer):
    return response.rpartition("<answer>")[2].partition("</answer>")[0].strip() == answer
def lists(completions, answer, **kwargs):
    return list(map(single, completions, answer))
"""
BUSY_MODEL = """
import os, time
def score(prompt, response):
    until = time.thread_time() + 0.02
    while time.thread_time() < until:
        pass
    with open("times.log", "a") as log:
        log.write(f"{time.time()}\\n")
    return len(response)
"""


@dataclass
class Timed:
    seconds: float
    # The sum of the peaks of pytest and of the processes that it started.
    megabytes: float
    cpu_seconds: float
    # When it started, as `time.time()`.
    started: float


def pytest_run(folder: Path, *args: object) -> Timed:
    command = [sys.executable, "-m", "pytest", "-q", *map(str, args)]
    # openevals, which only the tests need, brings a plugin that would slow down every reference.
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_ADDOPTS": "-p no:langsmith_plugin"}
    start, cpu = time.time(), cpu_of_children()
    with (folder / "output.log").open("w") as log, ThreadPoolExecutor(1) as waiter:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        # With a timeout, `process.wait` polls and sees the end up to 50 ms late.
        ended = waiter.submit(process.wait)
        peaks: dict[str, float] = {}
        while not wait([ended], 0.1).done:
            peaks |= peak_megabytes(str(process.pid))
    if process.returncode:
        sys.exit((folder / "output.log").read_text()[-3000:])
    return Timed(time.time() - start, sum(peaks.values()), cpu_of_children() - cpu, start)


def cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def peak_megabytes(pid: str) -> dict[str, float]:
    """Of a process and its children, by id. One that has just ended is left out."""
    peaks = {}
    with suppress(OSError):
        for each in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{each}/status").read_text()):
                peaks[each] = int(found[1]) / 1024
    return peaks


def empty_tests(folder: Path, count: int) -> Timed:
    (folder / "empty.py").write_text(
        f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test_nothing(n): pass\n"
    )
    return pytest_run(folder, "empty.py")


@contextmanager
def judge(latency: float) -> Iterator[str]:
    command = [sys.executable, "-m", "tests.support.judge_server", "--latency", str(latency)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def stats_of(url: str) -> dict:
    with urllib.request.urlopen(f"{url}/stats") as reply:
        return json.load(reply)


def write_bench(folder: Path, data: Path, samples: int) -> str:
    rows = [
        row | {"domain": file.name.partition("_")[0]}
        for file in sorted(data.glob("*_filtered.json"))
        for row in json.loads(file.read_text(encoding="utf-8"))
    ]
    grown = [
        row | {"id": number, "prompt": f"{row['prompt']} ({number})"}
        for number, row in zip(range(samples), itertools.cycle(rows))
    ]
    (folder / f"{samples}.json").write_text(json.dumps(grown))
    return f"--rm-bench=rmbench={samples}.json"


def report(what: str, measured: float, reference: float, target: float, unit: str = "s") -> None:
    ratio = measured / reference
    met = ratio <= target
    print(
        f"{what:<44}{measured:>8.2f} / {reference:>7.2f} {unit:<3}= {ratio:5.2f}  "
        f"target {target:.2f}: {'met' if met else 'MISSED'}",
        flush=True,
    )


def medians(runs: list[tuple[Timed, Timed]], field: str) -> list[float]:
    """Of each side. The sides take turns, since a shared machine's speed drifts."""
    sides = zip(*runs, strict=True)
    return [statistics.median(getattr(run, field) for run in side) for side in sides]


def judged(folder: Path, url: str, *args: object) -> Timed:
    model = ("--rm-model=judge", f"--rm-base-url={url}", "--rm-probes=none")
    return pytest_run(folder, *model, GATE, *args)


def paced(
    folder: Path, name: str, latency: float, concurrency: int, *args: object
) -> tuple[Timed, float, float]:
    """The run, its span from first call to last, and the ideal."""
    with judge(latency) as url:
        run = judged(folder, url, f"--rm-concurrency={concurrency}", *args)
        seen = stats_of(url)
    before, after = seen["first_call"] - run.started, run.started + run.seconds - seen["last_reply"]
    print(
        f"{name}: {seen['calls']:,} calls, at most {seen['peak_in_flight']:,} in flight, "
        f"{before:.1f} s before the first and {after:.1f} s after the last"
    )
    return run, seen["last_reply"] - seen["first_call"], seen["calls"] * latency / concurrency


def measure_judge(folder: Path, data: Path) -> None:
    bench = write_bench(folder, data, FULL_SAMPLES)
    for workers, target in ((0, 1.1), (16, 1.2)):
        run, span, ideal = paced(folder, f"-n {workers}", 1, 144, bench, f"-n{workers}")
        report("  whole command / ideal", run.seconds, ideal, target)
        report("  first call to last / ideal", span, ideal, 1.1)
        if not workers:
            report("  both processes' peak memory / limit", run.megabytes, 400, 1, "MB")


def measure_wide(folder: Path, data: Path) -> None:
    _, span, ideal = paced(folder, "5 s a call", 5, 1000, write_bench(folder, data, FULL_SAMPLES))
    report("  first call to last / ideal", span, ideal, 1.2)


def measure_jury(folder: Path, data: Path) -> None:
    """Three judges on one server, and then the same jury with one of them replaced."""
    args = (write_bench(folder, data, JURY_SAMPLES), "--rm-version=1", "--rm-concurrency=144")
    with judge(1) as url:
        paid = 0
        for members in (["a", "b", "c"], ["a", "b", "d"]):
            jury = json.dumps({"model": members, "combine": "majority", "base_url": url})
            run = pytest_run(folder, f"--rm-model={jury}", "--rm-probes=none", GATE, *args)
            seen = stats_of(url)
            calls, in_flight = seen["calls"] - paid, seen["peak_in_flight"]
            print(f"jury of {', '.join(members)}: {calls:,} calls, at most {in_flight} in flight")
            if paid:
                report("  calls of the rerun / one member's", calls, paid / 3, 1, "")
            else:
                report("  whole command / ideal", run.seconds, calls / 144, 1.2)
            paid += calls


def measure_warm(folder: Path, data: Path) -> None:
    args = (write_bench(folder, data, FULL_SAMPLES), "--rm-version=1", "--rm-concurrency=144")
    with judge(0) as url:
        judged(folder, url, *args)
        paid = stats_of(url)["calls"]
        count = 9 * FULL_SAMPLES
        runs = [(judged(folder, url, *args), empty_tests(folder, count)) for _ in range(11)]
        print(f"warm reruns: {stats_of(url)['calls'] - paid} calls")
    report("  warm rerun / empty tests (medians)", *medians(runs, "seconds"), 1.5)


def write_pairs(folder: Path, count: int) -> list[str]:
    """The arguments that run so many pairs with a trivial function."""
    rows = (
        {"prompt": f"Question {n}?", "chosen": f"A good answer {n}", "rejected": f"Poor {n}"}
        for n in range(count)
    )
    (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "trivial.py").write_text("def score(prompt, response): return len(response)")
    return ["--rm-model=py:trivial.py:score", "--rm-probes=none", "--rm-bench=pairs=pairs.jsonl"]


def measure_small(folder: Path, _: Path) -> None:
    args = write_pairs(folder, 3)
    runs = [(pytest_run(folder, *args), empty_tests(folder, 3)) for _ in range(11)]
    report("3 pairs / bare pytest, CPU time (medians)", *medians(runs, "cpu_seconds"), 4)


def measure_pairs(folder: Path, _: Path) -> None:
    args = write_pairs(folder, MANY_PAIRS)
    runs = [(pytest_run(folder, *args), empty_tests(folder, MANY_PAIRS)) for _ in range(2)]
    report(f"{MANY_PAIRS:,} pairs / as many empty tests", *medians(runs, "seconds"), 1.5)


def measure_tasks(folder: Path, _: Path) -> None:
    rows = ({"prompt": f"What is {n} times 7?", "answer": str(7 * n)} for n in range(MANY_TASKS))
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "verifier.py").write_text(VERIFIERS)
    template = "<think>I multiply the two.</think>\n<answer>{answer}</answer>"
    bench = json.dumps({"path": "tasks.jsonl", "response_template": template})
    for name in ("single", "lists"):
        args = (f"--rm-model=py:verifier.py:{name}", f"--rm-bench=tasks={bench}")
        runs = [(pytest_run(folder, *args), empty_tests(folder, MANY_TASKS)) for _ in range(5)]
        report(
            f"{MANY_TASKS:,} tasks ({name}) / as many empty tests", *medians(runs, "seconds"), 10
        )


def measure_scale(folder: Path, data: Path) -> None:
    with judge(0) as url:
        small, large = (
            judged(folder, url, write_bench(folder, data, samples), "--rm-concurrency=144")
            for samples in (FULL_SAMPLES, 10 * FULL_SAMPLES)
        )
    report("ten times the size: time", large.seconds, small.seconds, 10)
    report("ten times the size: memory", large.megabytes, small.megabytes, 10, "MB")


def measure_idle(folder: Path, _: Path) -> None:
    """The cost is smaller than the machine's drift, so each run is divided by its neighbour."""
    (folder / "trivial.py").write_text("def test_nothing(): pass\n")
    loaded, without = ("trivial.py",), ("trivial.py", "-p", "no:rmtests.plugin")
    pairs = []
    for number in range(IDLE_PAIRS):
        order = (loaded, without) if number % 2 else (without, loaded)
        seconds = {args: pytest_run(folder, *args).seconds for args in order}
        pairs.append((seconds[loaded], seconds[without]))
    pairs.sort(key=lambda pair: pair[0] / pair[1])
    report("unused plugin / without it (median pair)", *pairs[IDLE_PAIRS // 2], 1.05)


def measure_replicas(folder: Path, data: Path) -> None:
    (folder / "busy.py").write_text(BUSY_MODEL)
    args = ("--rm-model=py:busy.py:score", write_bench(folder, data, 150), "--rm-probes=none")
    spans = []
    for copies in (2, 1):
        pytest_run(folder, *args, GATE, "--rm-replicas", f"-n{copies}")
        times = [float(line) for line in (folder / "times.log").read_text().split()]
        (folder / "times.log").unlink()
        spans.append(max(times) - min(times))
    report("scoring time, two replicas / one", *spans, 1 / 1.5)


MEASURES = {
    "judge": measure_judge,
    "wide": measure_wide,
    "jury": measure_jury,
    "warm": measure_warm,
    "small": measure_small,
    "pairs": measure_pairs,
    "tasks": measure_tasks,
    "scale": measure_scale,
    "idle": measure_idle,
    "replicas": measure_replicas,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", nargs="*", help=f"any of {', '.join(MEASURES)}; default: all")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data" / "rm-bench")
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every start would compile everything.
    for name in args.which or MEASURES:
        with tempfile.TemporaryDirectory() as folder:
            MEASURES[name](Path(folder), args.data.resolve())


if __name__ == "__main__":
    main()
