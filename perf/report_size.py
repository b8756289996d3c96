"""Show how large a report is, and how long it takes to open, at two sizes.

    python perf/report_size.py [--data ../shared/data] [--samples 40 1327] [--openings 7]

A sample has 9 cells, so these are 360 and 11,943 cells. The texts are RM-Bench's. Past the
samples that the folder has, they come again with their letters shifted: new texts of the same
length. Each size is run with a scalar model, and the larger one also with a judge whose replies
are shifted copies of o1-mini's recorded ones on JudgeBench. Opening is the median time until the
first case is drawn. Needs chromium, chromedriver and selenium.
"""

import argparse
import json
import random
import statistics
import string
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import rmtests
from rmtests.reports.pages import pages
from rmtests.results.folder import read_results, write_results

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
    write_data(data / "rm-bench", samples, rows := folder.with_suffix(".jsonl"))
    rmtests.evaluate(score, f"rmbench={rows}", results=folder, cache=folder.with_suffix(".cache"))


def add_judge_replies(data: Path, source: Path, folder: Path) -> None:
    [recorded] = (data / "judgebench" / "outputs").glob("*o1-mini*")
    games = (game for line in recorded.open() for game in json.loads(line)["judgments"])
    replies = [game["judgment"]["response"] for game in games]
    results = read_results(source)

    def cases() -> Any:
        for number, case in enumerate(results.cases()):
            copy, place = divmod(number, len(replies))
            answer = {"kind": "compare", "a": 0, "b": 1, "verdict": "A", "rollout": 0}
            yield case | {"answers": [answer | {"reply": shift_letters(replies[place], copy)}]}

    judged = replace(results, cases=cases)
    write_results(folder, judged, pages(judged))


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
    parser.add_argument("--samples", type=int, nargs=2, default=[40, 1327])
    parser.add_argument("--openings", type=int, default=7)
    args = parser.parse_args()
    if not (args.data / "rm-bench").is_dir():
        parser.error(f"{args.data} has no rm-bench/. Name the public data's folder with --data.")

    with tempfile.TemporaryDirectory() as scratch:
        folders = {f"{9 * n:,} cells": Path(scratch, str(n)) for n in args.samples}
        for samples, folder in zip(args.samples, folders.values(), strict=True):
            run(args.data, samples, folder)
        small, large = folders
        folders[judged := f"{large}, judge"] = Path(scratch, "judged")
        add_judge_replies(args.data, folders[large], folders[judged])
        sizes = {name: (f / "report.html").stat().st_size / 1e6 for name, f in folders.items()}
        opened = open_reports(folders, args.openings)

    print(f"{'':20}{'MB':>7}{'cases':>8}{'open s':>8}{'ratio':>7}")
    ratios = {name: seconds / opened[small][0] for name, (seconds, _) in opened.items()}
    for name, (seconds, cases) in opened.items():
        print(f"{name:20}{sizes[name]:7.2f}{cases:>8}{seconds:8.2f}{ratios[name]:7.2f}")
    met = all(sizes[n] < MAX_MEGABYTES and ratios[n] <= MAX_RATIO for n in (large, judged))
    target = f"under {MAX_MEGABYTES} MB, opening in at most {MAX_RATIO} times the time of {small}"
    print(f"Target for {large} ({target}): {'met' if met else 'missed'}.")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
