"""Show how large a report is, and how long it takes to write and to open, at three sizes.

    python perf/report_size.py [--data ../shared/data] [--samples 40 1327 13270] [--openings 7]

A sample has 9 cells, so these are 360, 11,943 and 119,430 cells. The texts are RM-Bench's. Past the
samples that the folder has, they come again with their letters shifted: new texts of the same
length. Each size is run with a scalar model, and the middle one also with a judge whose replies
are shifted copies of o1-mini's recorded ones on JudgeBench. Writing is CPU time in a new process.
Opening is the median time until the first case is drawn. Needs chromium,
chromedriver and selenium.
"""

import argparse
import json
import multiprocessing
import random
import resource
import statistics
import string
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
MAX_MEGABYTES = 15
MAX_RATIO = 3


def shift_letters(text: str, by: int) -> str:
    letters, at = string.ascii_lowercase, by % 26
    return text.translate(str.maketrans(letters, letters[at:] + letters[:at]))


def write_data(source: Path, samples: int, path: Path) -> None:
    real = [
        row | {"domain": file.stem.removesuffix("_filtered")}
        for file in sorted(source.glob("*_filtered.json"))
        for row in json.loads(file.read_bytes())
    ]
    random.Random(0).shuffle(real)
    with path.open("w") as file:
        for number in range(samples):
            copy, place = divmod(number, len(real))
            row = real[place]
            texts = {
                side: [shift_letters(t, copy) for t in row[side]] for side in ("chosen", "rejected")
            }
            made = {
                "id": number,
                "domain": row["domain"],
                "prompt": shift_letters(row["prompt"], copy),
            }
            file.write(json.dumps(made | texts) + "\n")


def score(prompt: str, response: str) -> float:
    return random.Random(response).gauss(0, 1)


def run(data: Path, samples: int, folder: Path) -> None:
    import rmtests

    write_data(data / "rm-bench", samples, rows := folder.with_suffix(".jsonl"))
    rmtests.evaluate(score, f"rmbench={rows}", results=folder, cache=folder.with_suffix(".cache"))


def add_judge_replies(data: Path, source: Path, folder: Path) -> None:
    from rmtests.results.folder import read_results, write_results

    [recorded] = (data / "judgebench" / "outputs").glob("*o1-mini*")
    games = (game for line in recorded.open() for game in json.loads(line)["judgments"])
    replies = [game["judgment"]["response"] for game in games]
    results = read_results(source)

    def cases() -> Any:
        for number, case in enumerate(results.cases()):
            copy, place = divmod(number, len(replies))
            answer = {"kind": "compare", "a": 0, "b": 1, "verdict": "A", "rollout": 0}
            yield case | {"answers": [answer | {"reply": shift_letters(replies[place], copy)}]}

    write_results(folder, replace(results, cases=cases))


def write_report(folder: Path) -> tuple[float, float]:
    """CPU seconds, and the rise of peak memory in MB."""
    from rmtests.core.files import write_atomically
    from rmtests.reports.pages import pages
    from rmtests.results.folder import read_results

    results = read_results(folder)
    start, memory = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for name, pieces in pages(results).items():
        write_atomically(folder / name, pieces)
    rise = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
    return time.process_time() - start, rise / 1024


def in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def open_reports(folders: dict[str, Path], openings: int) -> dict[str, tuple[float, str]]:
    """The reports take turns, so that a busy moment falls on all alike."""
    sys.path.insert(0, str(ROOT))
    from tests.reports import browsers

    times: dict[str, list[float]] = {name: [] for name in folders}
    counts = {}
    page = browsers.start("chromium")
    with page.driver as driver:
        for _ in range(openings):
            for name, folder in folders.items():
                page.open(folder / "report.html")
                ready = "return performance.getEntriesByName('ready')[0].startTime"
                times[name].append(driver.execute_script(ready) / 1000)
                counts[name] = f"{page.matches:,}"
        if faults := page.faults():
            sys.exit(f"The browser complained: {faults}")
    return {name: (statistics.median(times[name]), counts[name]) for name in folders}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--samples", type=int, nargs=3, default=[40, 1327, 13270])
    parser.add_argument("--openings", type=int, default=7)
    args = parser.parse_args()
    if not (args.data / "rm-bench").is_dir():
        parser.error(f"{args.data} has no rm-bench/. Name the public data's folder with --data.")

    with tempfile.TemporaryDirectory() as scratch:
        folders = {f"{9 * n:,} cells": Path(scratch, str(n)) for n in args.samples}
        for samples, folder in zip(args.samples, folders.values(), strict=True):
            in_new_process(run, args.data, samples, folder)
        small, middle, _ = folders
        folders[judged := f"{middle}, judge"] = Path(scratch, "judged")
        in_new_process(add_judge_replies, args.data, folders[middle], folders[judged])
        written = {name: in_new_process(write_report, folder) for name, folder in folders.items()}
        sizes = {name: (f / "report.html").stat().st_size / 1e6 for name, f in folders.items()}
        opened = open_reports(folders, args.openings)

    print(f"{'':20}{'MB':>7}{'cases':>8}{'write s':>9}{'write MB':>10}{'open s':>8}{'ratio':>7}")
    ratios = {name: seconds / opened[small][0] for name, (seconds, _) in opened.items()}
    for name in folders:
        (cpu, memory), (seconds, cases) = written[name], opened[name]
        print(
            f"{name:20}{sizes[name]:7.2f}{cases:>8}{cpu:9.2f}{memory:10.0f}"
            f"{seconds:8.2f}{ratios[name]:7.2f}"
        )
    met = all(sizes[n] < MAX_MEGABYTES and ratios[n] <= MAX_RATIO for n in (middle, judged))
    target = f"under {MAX_MEGABYTES} MB, opening in at most {MAX_RATIO} times the time of {small}"
    print(f"Target for {middle} ({target}): {'met' if met else 'missed'}.")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
