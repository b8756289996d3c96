"""A run with no gate and no baseline."""

import json
import re
from pathlib import Path

import pytest

from tests.support.project import labelled, model, noisy, verdicts_wrong_on

INVERTED = model(wrong=range(200))
RATED = [{"prompt": f"q{n}", "response": str(n), "label": n % 5 + 1} for n in range(40)]
GROUPS = [{"prompt": f"q{n}", "responses": ["4", "0"], "labels": [1, 0]} for n in range(20)]


def negated(response):
    return -(int(response) % 5)


@pytest.mark.parametrize(
    ("function", "bench", "found"),
    [
        (INVERTED, "pairs=pairs.jsonl", "accuracy is 0.0%"),
        (model(range(200), failing=range(15)), "pairs=pairs.jsonl", "accuracy is 0.0%"),
        (verdicts_wrong_on(range(40)), labelled(40, 10), "balanced_accuracy is 0.0%"),
        (lambda response: -("True" in response), labelled(100, 30), "auroc is 0.0%"),
        (negated, {"kind": "labels", "rows": RATED}, "spearman is -1"),
        (negated, {"kind": "groups", "rows": GROUPS}, "within_prompt_auc is 0.0%"),
    ],
)
def test_an_inverted_model_fails(project, function, bench, found):
    result = project.run(function, bench)
    assert (result.verdict, result.passed) == ("fail", False)
    assert found in result.reason
    assert "Is the sign of the scores inverted" in result.reason


def test_under_pytest_it_is_a_failed_test(rm, project):
    rm.write("reward.py", "def score(response):\n    return -len(response)\n")
    project.pairs(range(12))
    run = rm("--rm-model=py:reward.py:score", "--rm-bench=pairs=pairs.jsonl")
    assert (run.ret, run.gates) == (1, {"pairs.above_chance": "fail"})
    assert run.counts["failed"] == 1


def test_ties_are_named_in_place_of_the_sign(project):
    result = project.run(lambda prompt, response: len(prompt))
    assert (result.passed, "model ties on 200 cells" in result.reason) == (False, True)
    inverted = project.run(lambda prompt, response: -often_ties(prompt, response))
    assert (inverted.passed, "Is the sign" in inverted.reason) == (False, True)


def often_ties(prompt, response):
    return int(prompt.split()[1]) % 4 == 0 and response.startswith("good")


@pytest.mark.parametrize("function", [model(), noisy(0.47), often_ties])
def test_any_other_model_exits_with_0_and_is_not_called_a_pass(project, function):
    result = project.run(function, results="out")
    assert (result.passed, result.gates) == (True, [])
    assert "Verdict: UNDECIDED" in repr(result)
    assert project.command("report", "out").ret == 0
    for page in ("summary.md", "report.html"):
        text = Path("out", page).read_text()
        assert ("UNDECIDED" in text, "PASS" in text) == (True, False)


def test_a_gate_on_the_number_of_samples_earns_no_pass(project):
    result = project.run(noisy(0.5), gates="pairs.valid_samples>=100")
    assert (result.passed, "Verdict: UNDECIDED" in repr(result)) == (True, True)


@pytest.mark.parametrize("count", ["valid_samples", "total_samples", "code.valid_samples"])
def test_a_gate_on_the_number_of_samples_hides_no_inversion(project, count):
    result = project.run(INVERTED, gates=f"pairs.{count}>=10")
    verdicts = {gate["gate"]: gate["verdict"] for gate in result.gates}
    assert verdicts == {f"pairs.{count}>=10": "pass", "pairs.above_chance": "fail"}
    assert not result.passed


def test_a_gate_or_a_baseline_of_that_benchmark_replaces_the_check(project):
    assert project.run(INVERTED, gates="pairs.accuracy<=0.1").passed
    project.record("old", INVERTED)
    assert project.run(INVERTED, baseline="old").passed
    both = ["pairs=pairs.jsonl", {"name": "other", "kind": "pairs", "path": "pairs.jsonl"}]
    for options in ({}, {"early_stop": True}):
        result = project.run(INVERTED, both, gates="pairs.accuracy<=0.5", **options)
        assert [gate["gate"] for gate in result.gates if gate["verdict"] == "fail"] == [
            "other.above_chance"
        ]
    good = project.run(model(), both, gates="pairs.accuracy>=0.5")
    assert re.search(
        r"Verdict: PASS\..* No gate or baseline checks how accurate the model is on other\.",
        repr(good),
    )


def test_selecting_the_misses_shows_nothing_about_chance(rm, project):
    project.pairs(range(60), rejected=lambda n: "a very bad answer" if n < 20 else "bad")
    misses = [f"--rm-cell={'code' if n % 4 == 0 else 'chat'}/p{n}" for n in range(20)]
    run = rm("--rm-model=baseline:length", "--rm-bench=pairs=pairs.jsonl", *misses)
    assert (run.ret, run.json("pairs")["overall_accuracy"]["accuracy"]) == (0, 0)


def test_the_merge_decides_it_for_shards(project):
    for number in (1, 2):
        assert project.run(INVERTED, shard=f"{number}/2", results=f"shards/{number}").passed
    assert project.command("merge", "shards", "--results=whole").ret == 1
    assert "above_chance" in json.loads(Path("whole/gates.json").read_text())["reason"]
