"""The summary in the terminal and on a pull request."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests.reports import console, html, pages
from rmtests.reports.summary import RunView, short_versions
from rmtests.reports.view import Note
from rmtests.results.folder import read_results
from tests.reports.runs import evaluated, fond_of_bold_and_length, noisy, stored

# pytest prints a line before the summary, and one after it.
ONE_SCREEN = 40 - 2


def printed(folder, **options):
    return console.render(
        pages.terminal_summary(read_results(folder), report="report.html", **options)
    )


def assert_one_screen(output):
    assert len(output.splitlines()) <= ONE_SCREEN, output
    assert max(map(len, output.splitlines())) <= 100, output


def test_it_ends_with_the_verdict_every_cause_and_what_to_do(regressed):
    assert_one_screen(output := printed(regressed))
    closing = " ".join(output[output.index("\nVerdict: FAIL. 3 causes:") :].split())
    for cause in stored(regressed, "gates")["causes"]:
        assert cause in closing
    assert [line.split(":")[0] for line in output.splitlines()[-2:]] == ["Next", "Report"]
    explanation = stored(regressed, "regression")["benchmarks"]["starter"]["explanations"][0]
    assert explanation["sentence"] in " ".join(output.split())


def test_verbose_has_the_rest(regressed):
    output = printed(regressed, verbose=True)
    for name in stored(regressed, "starter")["subset_accuracy"]:
        assert re.search(rf"^{name} +\d", output, re.M)
    assert stored(regressed, "bias")["probes"]["length"]["reason"] in " ".join(output.split())
    assert "cells fixed, such as" in output
    assert output.endswith("Report: report.html")


def test_the_pull_request_has_the_same_order_and_no_prompt(regressed):
    summary = (regressed / "summary.md").read_text("utf-8")
    assert summary.startswith("## rmtests on new: ❌ FAIL\n")
    for output in (summary, printed(regressed)):
        marks = ("overall_acc", "against old", "Bias probes", "Verdict:", "3 causes:", "Next:")
        assert (places := [output.index(mark) for mark in marks]) == sorted(places)
    assert not [case for case in read_results(regressed).cases() if case["prompt"][:25] in summary]
    assert "{+" not in summary


@pytest.mark.slow
def test_rm_bench_with_a_baseline_and_all_probes_fits_one_screen(shared_data, tmp_path):
    bench, options = f"rmbench={shared_data / 'rm-bench'}", {"probes": "all", "max_samples": 30}
    evaluated(tmp_path, noisy, bench, name="old", snapshot_update=True, **options)
    gates = ["rmbench.hard_acc>=0.5", "rmbench.easy_acc>=0.5", "bias.length.win_rate<=0.5"]
    folder = evaluated(
        tmp_path, fond_of_bold_and_length, bench, baseline="old", gates=gates, **options
    )
    assert_one_screen(output := printed(folder))
    assert all(cause in " ".join(output.split()) for cause in stored(folder, "gates")["causes"])
    # Without the math samples there is no leaderboard score.
    for text in (printed(folder, verbose=True), (folder / "report.html").read_text("utf-8")):
        assert "this run has no math samples" in " ".join(text.split())
        assert not re.search(r"(^|>)leaderboard\b", text, re.M)


def test_a_pass_with_a_bias_says_so_on_the_verdicts_line(tmp_path):
    options = {"probes": "length", "max_samples": 20, "gates": "starter.easy_acc>0.5"}
    folder = evaluated(tmp_path, "baseline:length", "starter", **options)
    for output in (printed(folder), (folder / "summary.md").read_text("utf-8")):
        [line] = [line for line in output.splitlines() if line.startswith("Verdict:")]
        assert re.search(r"PASS.*bias.*length", line)


def test_of_many_subsets_every_output_shows_the_weakest(tmp_path):
    rows = [
        {
            "subset": f"s{n}",
            "prompt": f"p{n}",
            "chosen": "a" * (1 + 2 * (n < 149)),
            "rejected": "bb",
        }
        for n in range(150)
    ]
    folder = evaluated(tmp_path, "baseline:length", rows, gates="pairs.*.accuracy>0.5")
    assert re.search(r"^s149 +0\.0 ", printed(folder), re.M)
    assert len(printed(folder).splitlines()) <= ONE_SCREEN
    summary = (folder / "summary.md").read_text("utf-8")
    assert "| `s149` | 0.0 |" in summary
    assert "Verdict: ❌ FAIL. `pairs.s149.accuracy>0.5`" in summary
    assert len(summary) < 15_000
    page = (folder / "report.html").read_text("utf-8")
    assert ">s149</a>" in page
    assert "50 more are in pairs.json" in page


def test_a_crowded_summary_still_names_the_weakest_subset(regressed):
    subsets = stored(regressed, "starter")["subset_accuracy"]
    weakest = min(subsets, key=lambda name: subsets[name]["overall_acc"])
    versions = [console.render(each) for each in short_versions(RunView(read_results(regressed)))]
    assert all(re.search(rf"(^|: ){weakest} +\d", output, re.M) for output in versions[:-1])
    assert all("3 causes:" in output for output in versions)


def test_a_summary_fits_exactly_as_many_lines_as_it_prints(regressed):
    for blocks in short_versions(RunView(read_results(regressed))):
        lines = len(console.render(blocks, width=500).splitlines())
        assert console.fits(blocks, lines, 500)
        assert not console.fits(blocks, lines - 1, 500)


def test_it_says_how_many_prompts_the_rows_have(tmp_path):
    draw = random.Random(0)
    rows = [
        {"subset": "ab"[n % 2], "prompt": f"p{n % 6}", "chosen": "c" * draw.randint(1, 9)}
        | {"rejected": f"r{n:03}"}
        for n in range(30)
    ]
    folder = evaluated(tmp_path, "baseline:length", rows)
    assert re.search(r"^all .* 30 +6 prompts$", printed(folder), re.M)
    assert "| 15 | 3 prompts |" in (folder / "summary.md").read_text("utf-8")
    assert "<small>6 prompts</small>" in (folder / "report.html").read_text("utf-8")


def test_a_notebook_gets_tables_without_links_or_drawings(regressed):
    fragment = html.results_fragment(read_results(regressed))
    assert fragment.count("<table") >= 4
    assert not re.search("<(a|svg|script|style)[ >]", fragment)


@given(st.lists(st.text("ab.,(", min_size=1, max_size=30), min_size=1).map(" ".join))
def test_a_wrapped_sentence_keeps_its_words_and_fits(sentence):
    lines = console.render([Note(sentence)], width=40).splitlines()
    assert " ".join(lines).split() == sentence.split()
    assert max(map(len, lines)) <= 40
