"""The files themselves, and `rmtests report`."""

import base64
import json
import random
import re
import zlib
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rmtests.cli import main
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.reports import html
from rmtests.reports.benchmarks import margin_charts
from rmtests.reports.html import cases as html_cases
from rmtests.reports.pages import pages
from rmtests.reports.summary import RunView
from rmtests.reports.view import Section
from rmtests.results.folder import read_results
from rmtests.stats import scores
from tests.reports.runs import evaluated, report, support


def summary(run):
    return (run.folder / "summary.md").read_text("utf-8")


def test_the_summary_has_the_metrics_and_the_changes(weak_in_german):
    text = (weak_in_german / "summary.md").read_text("utf-8")
    assert "| **all** | **66.7** |" in text
    assert "| `language.de` | 0.0 | 0.0–16.8 | 20 |" in text
    assert "| `accuracy` | 100.0 | 66.7 | −33.3 |" in text
    assert "20 cells regressed" in text
    assert "- `support.language.de.accuracy>=0.5`: accuracy is 0, below 0.5" in text


def test_a_part_is_marked_as_one(tmp_path):
    folder = evaluated(tmp_path, "baseline:length", "starter", max_samples=10)
    for name in ("summary.md", "report.html"):
        assert ": 10 of 40 samples" in (folder / name).read_text("utf-8")


def test_the_summary_is_appended_to_the_step_summary_once(rm, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(step := rm.write("step.md", "Earlier.")))
    run = support(rm, "sound", "-n2")
    assert step.read_text("utf-8") == f"Earlier.\n\n{summary(run)}"


@pytest.mark.parametrize("target", ["full.md", "no/such/folder.md"])
def test_a_step_summary_that_cannot_take_more_does_not_lose_the_run(rm, monkeypatch, target):
    full = rm.write("full.md", "x" * (2**20 - 10))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(rm.path / target))
    run = support(rm, "sound")
    assert (run.ret, run.verdict) == (0, "pass")
    assert "was not added to GITHUB_STEP_SUMMARY" in run.output
    assert full.stat().st_size == 2**20 - 10


def test_stored_results_give_the_same_pages(rm, capsys):
    support(rm, "weak_in_german", "--rm-results=rm-results/v2", "--rm-gate=support.accuracy>0.9")
    folder = rm.path / "rm-results" / "v2"
    written = {name: (folder / name).read_bytes() for name in ("report.html", "summary.md")}
    for naming in ([], ["v2"], ["rm-results/v2"], ["rm-results/v2/gates.json"]):
        for name in written:
            (folder / name).unlink()
        assert main(["report", *naming]) == 0
        assert {name: (folder / name).read_bytes() for name in written} == written
    assert main(["report", "v2", "-o", "site/index.html"]) == 0
    assert (rm.path / "site" / "index.html").read_bytes() == written["report.html"]
    capsys.readouterr()
    assert main(["report", "v2", "--markdown"]) == 0
    assert capsys.readouterr().out.encode() == written["summary.md"]


def test_results_that_cannot_be_read_are_refused_and_the_old_page_stays(rm, capsys):
    run = support(rm, "sound")
    page = report(run).read_bytes()

    def refused(*arguments):
        assert main(["report", *arguments]) == 4
        assert report(run).read_bytes() == page
        return capsys.readouterr().err

    assert "holds no run" in refused()
    assert "Name a results folder" in refused("nowhere")
    assert "ends in .html or .md" in refused("out", "-o", "out/gates.json")
    with (run.folder / "cases.jsonl").open("a") as file:
        file.write('{"format_version": 1, "ben')
    assert "line 61 is damaged" in refused("out")
    rm.write("out/cases.jsonl", '{"format_version": 1}\n')
    assert "line 1 is damaged (bench: Field required)" in refused("out")


def unpacked(block):
    return json.loads(zlib.decompress(base64.b64decode(block)))


def case(number, text, **fields):
    line = {"bench": "support", "id": str(number), "subset": "", "slices": {}, "answers": []}
    return (
        line | {"outcome": "correct", "prompt": "p", "chosen": [text], "rejected": ["r"]} | fields
    )


def packed(folder, cases, regressed=()):
    results = replace(read_results(folder), cases=lambda: cases)
    results.regression["benchmarks"]["support"]["broken"] = list(regressed)
    return html_cases.pack_cases([RunView(results)])


def test_each_text_is_stored_once_and_a_huge_one_is_cut(weak_in_german):
    pack = packed(weak_in_german, [case(n, "x" * 300_000 if n else "short") for n in range(5)])
    blocks = [unpacked(content) for _, _, content in pack.blocks]
    texts = [text for block in blocks for text in block["texts"]]
    assert texts[:3] == ["p", "short", "r"]
    assert texts[3:] == ["x" * 200_000 + "\n[100,000 more characters are in cases.jsonl]"]
    chosen = [each["responses"][0] for block in blocks for each in block["details"]]
    assert chosen == [1, 3, 3, 3, 3]


def test_past_its_size_the_page_keeps_what_regressed_and_misses_of_every_subset(
    weak_in_german, monkeypatch
):
    monkeypatch.setattr(html_cases, "MAX_BYTES", 500_000)
    draw, outcomes = random.Random(0), ("correct", "wrong")
    cases = [
        case(n, draw.randbytes(2000).hex(), subset=f"s{n // 100}", outcome=outcomes[n % 2])
        for n in range(1000)
    ]
    pack = packed(weak_in_german, cases, regressed=["999"])
    index = unpacked(pack.index())
    rows = [index["classes"][number] | {"id": name} for name, number, _ in index["cases"]]
    assert len(pack.index()) + sum(len(content) for _, _, content in pack.blocks) < 700_000
    assert {row["outcome"] for row in rows} == {"wrong"}
    assert {row["subset"] for row in rows} == {f"s{n}" for n in range(10)}
    assert rows[-1]["id"] == "999"
    left_out = {"correct": 500, "wrong": 500 - len(rows)}
    assert pack.left_out == {("", "support", outcome): n for outcome, n in left_out.items()}


def test_the_pages_of_a_compared_run_read_its_cases_once(weak_in_german):
    results = read_results(weak_in_german)
    readings = iter([results.cases()])
    written = pages(replace(results, cases=lambda: next(readings)))
    assert "Frage number" in "".join(written["report.html"])
    assert "20 cells regressed" in "".join(written["summary.md"])


@given(st.lists(st.floats(-20, 20), min_size=1).filter(any))
def test_the_calibration_chart_adds_up_to_the_calibration_error(values):
    grades = (Grade(Outcome.TIE, 0, {"chosen": margin, "rejected": 0}) for margin in values)
    error = scores.calibration_error([Record("", "", "", {}, {}, tuple(grades))])
    dots = list(margin_charts(values, ""))[1].series[0]
    gaps = (abs(x - y) / 100 * size for (x, y), size in zip(dots.points, dots.sizes, strict=True))
    assert sum(gaps) / sum(dots.sizes) == pytest.approx(error, abs=1e-9)


@settings(max_examples=30)
@example([3.84e26])
@example([5e-324, -1e99])
@given(st.lists(st.floats(-1e99, 1e99), min_size=1).filter(any))
def test_any_margins_can_be_drawn(values):
    page = html.standalone_page("T", [Section("", charts := list(margin_charts(values, "")))])
    assert not re.search(r'="-?(nan|inf)', page)
    bars = [count for series in charts[0].series for _, count in series.points]
    assert page.count("<rect x") == len(bars)
    assert sum(bars) == len(values) - values.count(0)
