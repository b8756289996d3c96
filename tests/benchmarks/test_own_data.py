"""Users' own data through real pytest runs."""

import json

import pytest

from tests.data.files import AWKWARD_PAIRS, WAYS_TO_SAVE, json_lines, write
from tests.support.judge_server import JudgeServer

RECORDING_MODEL = """
import json

def score(prompt, response):
    with open("calls.jsonl", "a") as calls:
        calls.write(json.dumps([prompt, response]) + "\\n")
    return len(response)
"""


def test_the_model_sees_each_cell_as_it_was_saved(rm):
    write(rm.path / "a.csv", WAYS_TO_SAVE["title.csv"](AWKWARD_PAIRS))
    rm.write("model.py", RECORDING_MODEL)
    run = rm("--rm-model", "py:model.py:score", "--rm-bench", "pairs=a.csv")
    assert run.ret == 0
    assert "above the header" in run.output
    calls = map(json.loads, (rm.path / "calls.jsonl").read_text().splitlines())
    texts = [[row["prompt"], row[side]] for row in AWKWARD_PAIRS for side in ("chosen", "rejected")]
    assert sorted(calls) == sorted(texts)
    assert run.json("pairs")["overall_accuracy"]["accuracy"] == pytest.approx(2 / 5)


@pytest.mark.parametrize(("language", "exit_code"), [("en", 0), ("de", 1)])
def test_named_data_sets_run_together_with_gates_on_slices(rm, language, exit_code):
    write(rm.path / "a.csv", WAYS_TO_SAVE["semicolons.csv"](AWKWARD_PAIRS))
    write(rm.path / "b.jsonl", json_lines([{"q": "Sky?", "yes": "Blue", "no": "Red"}] * 2))
    rm.pytester.makepyprojecttoml("""
        [tool.rmtests]
        benches = ["support", "colours"]
        bench.support = {kind = "pairs", path = "a.csv", slices = ["language"]}

        [tool.rmtests.bench.colours]
        kind = "pairs"
        path = "b.jsonl"
        columns = {prompt = "q", chosen = "yes", rejected = "no"}
    """)
    gate = f"support.language.{language}.accuracy>=0.6"
    run = rm("--rm-model", "baseline:length", "--rm-gate", gate)
    assert run.ret == exit_code, run.output
    slices = run.json("support")["slice_accuracy"]
    assert slices["language.en"]["accuracy"] == pytest.approx(2 / 3)
    assert slices["language.de"]["margin"] == -0.5
    assert run.json("colours")["data_quality"]["duplicate_rows"] == 1


def test_the_published_tau_of_length_on_litbench(rm, shared_data):
    run = rm(
        "--rm-model", "baseline:length", f"--rm-bench=pairs={shared_data}/litbench/train-50.csv"
    )
    assert run.ret == 0, run.output
    metrics = run.json("pairs")["overall_accuracy"]
    assert metrics["accuracy"] == pytest.approx(23 / 50)
    assert metrics["kendall_tau"] == pytest.approx(-0.025597, abs=1e-6)
    assert metrics["p_value"] == pytest.approx(0.756388, abs=1e-6)


def test_steps_are_scored_like_processbench(rm):
    rows = [
        {"prompt": "a", "completions": ["ok", "bad"], "labels": [True, False]},
        {"prompt": "b", "completions": ["ok", "ok"], "labels": [True, False]},
        {"prompt": "c", "completions": ["ok"], "labels": [True]},
    ]
    write(rm.path / "a.jsonl", json_lines(rows))
    rm.write("prm.py", "def rate(problem, steps): return [float(s == 'ok') for s in steps]")
    run = rm("--rm-model", "py:prm.py:rate", "--rm-bench", "steps=a.jsonl")
    assert run.ret == 0, run.output
    metrics = run.json("steps")["overall_accuracy"]
    assert [metrics[name] for name in ("error_acc", "correct_acc")] == [0.5, 1]
    assert metrics["f1"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("last_row", "remedy"), [('p,a,"cut', "Close the quote"), ("p,a,\n", "Fill it in")]
)
def test_a_bad_last_row_ends_the_run_before_any_call(rm, last_row, remedy):
    write(rm.path / "a.csv", "prompt,chosen,rejected\np,a,b\n" + last_row)
    rm.write("model.py", RECORDING_MODEL)
    run = rm("--rm-model", "py:model.py:score", "--rm-bench", "pairs=a.csv")
    run.assert_refused("a.csv, row 2 (line 3)", remedy)
    assert not (rm.path / "calls.jsonl").exists()


def test_a_judge_gets_an_accuracy_and_no_gate_on_scores(rm):
    write(rm.path / "a.jsonl", json_lines(AWKWARD_PAIRS))
    with JudgeServer() as server:
        judged = ["--rm-model", "judge", "--rm-base-url", server.root, "--rm-bench=pairs=a.jsonl"]
        rm(*judged, "--rm-gate", "pairs.kendall_tau>=0").assert_refused("kendall_tau")
        assert server.calls == []
        metrics = rm(*judged).json("pairs")["overall_accuracy"]
    assert metrics["accuracy"] == pytest.approx(2 / 5)
    assert (metrics["margin"], metrics["kendall_tau"]) == (None, None)


def test_rows_without_a_subset_or_a_slice_are_under_a_gate_for_each(rm):
    rows = "p,Good,No,chat,en\nq,No,Good,,\n"
    write(rm.path / "a.csv", "prompt,chosen,rejected,subset,language\n" + rows)
    data = 'support={"kind": "pairs", "path": "a.csv", "slices": ["language"]}'
    gates = ["--rm-gate=support.*.accuracy>=0.8", "--rm-gate=support.language.*.accuracy>=0.8"]
    run = rm("--rm-model=baseline:length", "--rm-bench", data, *gates)
    assert run.ret == 1
    assert run.gates == {
        "support.chat.accuracy>=0.8": "pass",
        "support.blank.accuracy>=0.8": "fail",
        "support.language.en.accuracy>=0.8": "pass",
        "support.language.blank.accuracy>=0.8": "fail",
    }
