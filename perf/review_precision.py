"""How many of the first rows that `rmtests review` draws have a wrong label, on NQ301.

    python perf/review_precision.py FOLDER

One rater's votes are the labels, and the label that the raters settled on is the truth. The models
are GPT-4's recorded verdicts, the recorded probabilities of the answer matcher BEM, and their mean.
"""

import argparse
import csv
import io
import json
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

import rmtests
from rmtests import cli

ROWS = 50


def gpt4(response, verdict):
    return verdict


def bem(response, probability):
    return probability


MODELS = {"GPT-4": gpt4, "BEM": bem, "both": {"model": [gpt4, bem], "combine": "mean"}}


def table(folder: Path, name: str) -> list[dict[str, str]]:
    with (folder / f"NQ301_{name}.tsv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def rows_of(folder: Path, rater: str) -> list[dict]:
    files = (table(folder, name) for name in ("human", "gpt-4", "BEM"))
    return [
        {
            "prompt": people["Question"],
            "response": people["Model answer"],
            "label": people[rater] == "Yes",
            "is_wrong": people[rater] != people["Acceptable?"],
            "verdict": judge["Acceptable?"] == "Yes",
            "probability": max(p for _, p in json.loads(matcher["BEM probs per gold answer"])),
        }
        for people, judge, matcher in zip(*files, strict=True)
        if people[rater] in ("Yes", "No")
    ]


def share_wrong(rows: list[dict], model: object) -> float:
    """Among the first rows of the sheet."""
    wrong = {(row["prompt"], row["response"].strip()) for row in rows if row["is_wrong"]}
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        results, sheet = f"{folder}/results", Path(folder, "review.csv")
        rmtests.evaluate(model, {"kind": "labels", "rows": rows}, results=results)
        cli.main(["review", results, f"--out={sheet}", f"--rows={ROWS}"])
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            drawn = [(row["prompt"], row["response"].strip()) for row in csv.DictReader(file)]
    return fmean(row in wrong for row in drawn)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for rater in ("annotator1", "annotator2"):
        rows = rows_of(folder, rater)
        disagreeing = [row["is_wrong"] for row in rows if row["label"] != row["verdict"]]
        print(
            f"{rater}, {len(rows):,} labels. Wrong in a random draw: "
            f"{fmean(row['is_wrong'] for row in rows):.1%}; in the {len(disagreeing)} that "
            f"GPT-4 disagrees with: {fmean(disagreeing):.1%}"
        )
        for name, model in MODELS.items():
            print(f"  review with {name}, first {ROWS}: {share_wrong(rows, model):.0%}")


if __name__ == "__main__":
    main()
