"""The summary in the terminal and on a pull request."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests.core.samples import Record
from rmtests.reports import console, html, markdown, pages
from rmtests.reports.summary import RunView, short_versions
from rmtests.reports.view import Note
from rmtests.results.bench_result import is_binary, scale_of
from rmtests.results.folder import read_results
from tests.reports.runs import evaluated, fond_of_bold_and_length, noisy, stored, support
from tests.support.judge_server import JudgeServer
from tests.support.project import labelled, model, verdicts_wrong_on

# pytest prints a line before the summary, and one after it.
ONE_SCREEN = 40 - 2
FREE = {"input": 0, "output": 0}


def printed(folder, **options):
    return console.render(
        pages.terminal_summary(read_results(folder), report="report.html", **options)
    )


def assert_one_screen(output):
    assert len(output.splitlines()) <= ONE_SCREEN, output
    assert max(map(len, output.splitlines())) <= 100, output


def test_it_leads_with_the_verdict_every_cause_and_one_next_step(regressed):
    assert_one_screen(output := printed(regressed))
    opening = " ".join(output.partition("\n\n")[0].split())
    assert opening.startswith("Verdict: FAIL. 3 causes:")
    for cause in stored(regressed, "gates")["causes"]:
        assert cause in opening
    explanation = stored(regressed, "regression")["benchmarks"]["starter"]["explanations"][0]
    assert f"Why: {explanation['sentence']}" in opening
    assert (opening.count("Next:"), output.count("Next:")) == (1, 1)
    assert output.endswith("Report: report.html")


def test_an_explanation_gives_the_result_of_a_probe_that_has_run(regressed):
    rate = stored(regressed, "bias")["probes"]["length"]["win_rate"]
    output = " ".join(printed(regressed).split())
    assert f"tested it with an edit: the edit raises the score (win rate {rate:.1%})." in output
    assert "--rm-probes=length" not in output


def test_the_next_step_after_a_regression_replaces_the_baseline(rm):
    support(rm, "sound", "--rm-probes=none", "--rm-name=v1", "--rm-snapshot-update")
    flags = ["--rm-probes=none", "--rm-name=v2", "--rm-baseline=v1"]
    worse = support(rm, "weak_in_german", *flags)
    step = re.search(r"run with (.*?) and no --rm-baseline\.", " ".join(worse.output.split()))
    recorded = support(rm, "weak_in_german", "--rm-probes=none", *step[1].split())
    assert (worse.ret, recorded.ret) == (1, 0)
    assert support(rm, "weak_in_german", *flags).ret == 0


@pytest.mark.parametrize(
    ("options", "step"),
    [({}, "Add rows to the data"), ({"max_samples": 180}, "Run again on a larger subsample")],
)
def test_an_inconclusive_comparison_has_one_step_and_says_its_reason_once(project, options, step):
    project.record("old", model(wrong=range(10)))
    output = " ".join(
        repr(project.run(model(wrong=range(5, 15)), baseline="old", **options)).split()
    )
    assert output.startswith("Verdict: INCONCLUSIVE.")
    assert f"Next: {step}" in output
    assert output.count("may go undetected") == 1
    assert "Why:" not in output


def test_a_cause_that_gives_its_own_remedy_gets_no_second_step(project):
    output = repr(project.run(lambda prompt, response: 1))
    assert output.startswith("Verdict: INVALID.")
    assert "Next:" not in output


def test_a_true_or_false_judge_shows_no_metric_of_graded_scores(project):
    sheet = labelled(100, 50)
    project.record("old", verdicts_wrong_on([]), bench=sheet)
    result = project.run(verdicts_wrong_on(range(30)), sheet, baseline="old", results="out")
    output = repr(result)
    assert re.search(r"^tnr +40\.0%", output, re.M)
    assert "the model's pass rate changed: from 50.0% to 80.0%." in output
    assert not re.search(r"^auroc|score_mean|score_sd|KL coefficient", output, re.M)
    assert "score_mean" in printed(project.path / "out", max_lines=None)


def test_details_are_left_to_verbose_unless_a_gate_names_them(project):
    plain = repr(project.run(model(wrong=range(30)), results="out"))
    assert "calibration_error" in plain
    assert not re.search("kendall_tau|p_value|score_sd", plain)
    assert re.search("^p_value ", printed(project.path / "out", max_lines=None), re.M)
    gated = repr(project.run(model(wrong=range(30)), gates="pairs.score_sd>=0.1"))
    assert re.search(r"score_sd: \d", gated)


def test_best_of_n_is_shown_once(tmp_path):
    rows = [
        {"prompt": f"p{n}", "responses": ["a", "bb", "ccc", "dddd"], "labels": [0, 1, 0, n % 2]}
        for n in range(10)
    ]
    output = printed(evaluated(tmp_path, "baseline:length", {"kind": "groups", "rows": rows}))
    assert re.search(r"^oracle +\d", output, re.M)
    assert not re.search("best_of_|oracle_of_", output)


def test_a_changed_prompt_is_named_and_a_free_model_has_no_cost(project):
    def judge(opening):
        (project.path / "judge.txt").write_text(
            f'{opening} {{prompt}}\nReply: {{response}}\n"pass":'
        )
        options = {"template": "judge.txt", "verdict_field": "pass", "price": FREE}
        return {"model": "judge", "base_url": server.url, **options}

    sheet = labelled(10, 5)
    with JudgeServer() as server:
        project.record("old", judge("Be fair."), bench=sheet)
        output = repr(project.run(judge("Be strict."), sheet, baseline="old"))
    assert "\nChanged: the prompt.\n" in output
    assert re.search(r"tokens in and \d+ out\.$", output, re.M)


@given(st.lists(st.booleans(), min_size=2, max_size=300), st.sampled_from([0.5, 2, -1]))
def test_binary_scores_are_recognised_from_their_mean_and_sd(passes, factor):
    def recognised(scores):
        records = [Record(str(n), "", "", {}, {}, (), scores=(s,)) for n, s in enumerate(scores)]
        return is_binary(scale_of(records), len(scores))

    assert recognised([float(each) for each in passes])
    assert not recognised([factor * each for each in [*passes, True, True]])


def test_markdown_sets_a_whole_word_as_code():
    assert markdown.render([Note("Run `rmtests doctor`.")]) == "Run \\`rmtests doctor\\`.\n"
    assert markdown.render([Note('It got "" from len(), twice.')]) == (
        'It got `""` from `len()`, twice.\n'
    )


def test_verbose_has_the_rest(regressed):
    output = printed(regressed, max_lines=None)
    for name in stored(regressed, "starter")["subset_accuracy"]:
        assert re.search(rf"^{name} +\d", output, re.M)
    assert stored(regressed, "bias")["probes"]["length"]["reason"] in " ".join(output.split())
    assert "cells fixed, such as" in output
    assert output.endswith("Report: report.html")


def test_the_pull_request_has_the_same_order_and_no_prompt(regressed):
    summary = (regressed / "summary.md").read_text("utf-8")
    assert summary.startswith("## rmtests on new: ❌ FAIL\n")
    for output in (summary, printed(regressed)):
        marks = ("Verdict:", "3 causes:", "Why:", "Next:", "overall_acc", "(margin", "calls,")
        assert (places := [output.index(mark) for mark in marks]) == sorted(places)
    assert not [case for case in read_results(regressed).cases() if case["prompt"][:25] in summary]
    assert "With the edit" not in summary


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
    for text in (printed(folder, max_lines=None), (folder / "report.html").read_text("utf-8")):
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
    assert fragment.count("<table") == 3  # The styles, the subsets and the comparison.
    assert not re.search("<(a|svg|script|style)[ >]", fragment)


@given(st.lists(st.text("ab.,(", min_size=1, max_size=30), min_size=1).map(" ".join))
def test_a_wrapped_sentence_keeps_its_words_and_fits(sentence):
    lines = console.render([Note(sentence)], width=40).splitlines()
    assert " ".join(lines).split() == sentence.split()
    assert max(map(len, lines)) <= 40


def test_errors_with_many_messages_are_all_counted(project):
    def raises(prompt, response):
        if int(number := prompt.split()[1]) < 30:
            raise ValueError(f"cannot parse {number}")
        return len(response)

    project.record("old", model())
    output = " ".join(repr(project.run(raises, baseline="old")).split())
    assert "27 more have other messages." in output
    assert "against old" not in output
