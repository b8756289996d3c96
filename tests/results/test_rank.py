import json
from dataclasses import replace
from pathlib import Path

import pytest

from rmtests.results.diff import open_sides
from rmtests.results.ranking import rank
from tests.support.project import model


def ranking(project, *args):
    ret, out, err = project.command("rank", *args, "--format=json")
    assert ret == 0, err
    return json.loads(out)


@pytest.fixture
def three(project):
    project.pairs(range(40))
    project.record("weak", model(wrong=range(20)))
    project.run(model(wrong=[1]), results="rm-results/first")
    project.record("close", model(wrong=[2, 3, 4]))
    return "weak", "first", "close"


def test_best_first_with_those_that_cannot_be_told_from_it(project, three):
    found = ranking(project, *three)["ranking"]
    assert [(one["name"], one["value"], one["differs_from_best"]) for one in found] == [
        ("first", 39 / 40, False),
        ("close", 37 / 40, False),
        ("weak", 0.5, True),
    ]
    # McNemar's exact test on 19 prompts, times the six ordered pairs.
    assert found[2]["p_value"] == pytest.approx(6 * 0.5**19)
    assert all(one["interval"][0] < one["value"] < one["interval"][1] for one in found)
    for style in ("terminal", "markdown"):
        out = project.command("rank", *three, f"--format={style}").out
        assert "first ranks first, but is not significantly better than close" in out
        assert out.index("97.5") < out.index("92.5") < out.index("50.0")

    by_code = ranking(project, *three, "--metric=code.accuracy")
    assert (by_code["samples"], by_code["ranking"][1]["value"]) == (10, 0.9)
    ret, _, err = project.command("rank", *three, "--metric=acuracy")
    assert (ret, "Did you mean 'accuracy'" in err) == (4, True)


def test_the_gates_column_has_each_runs_own_verdict(project, three):
    project.run(model(wrong=[5, 6]), results="unsure", baseline="close")
    project.run(model(), results="sure", gates=["pairs.accuracy>=0.9"])
    found = ranking(project, "sure", "unsure")["ranking"]
    assert [(one["verdict"], one["passes"]) for one in found] == [
        ("pass", True),
        ("inconclusive", True),
    ]
    assert "INCONCLUSIVE" in project.command("rank", "sure", "unsure").out


def test_earlier_runs_are_ranked_on_the_first_benchmark_given(project):
    project.pairs(range(8))
    for name in "ab":
        benches = ["starter", "pairs=pairs.jsonl"]
        project.record(name, "baseline:length", bench=benches, max_samples=8)
    Path("pyproject.toml").write_text('[tool.rmtests]\nbenches = ["starter", "pairs=pairs.jsonl"]')
    assert ranking(project, "a", "b")["benchmark"] == "starter"
    assert ranking(project, "a", "b", "--bench=pairs", "--bench=starter")["benchmark"] == "pairs"


def test_a_model_gains_nothing_from_missing_its_hard_samples(project, three):
    project.run(model(failing=[1, 2]), results="gaps")
    project.run(model(failing=range(20)), results="broken")
    found = ranking(project, "first", "gaps", "broken")
    assert [(one["name"], one["value"]) for one in found["ranking"]] == [("first", 1), ("gaps", 1)]
    assert "38 of 40 samples that have a result in every run: gaps has 38" in found["notes"][0]
    assert [one["name"] for one in found["unranked"]] == ["broken"]


def test_runs_on_other_data_are_refused(project, three):
    project.pairs(range(40), chosen=lambda n: f"good {n}!")
    project.record("edited", model())
    project.record("other", "baseline:length", bench="starter", max_samples=4)
    for name, phrase in (("edited", "too few samples in common"), ("other", "share no benchmark")):
        ret, _, err = project.command("rank", "weak", name)
        assert (ret, phrase in err) == (4, True)


def test_a_checkpoint_or_another_json_file_is_not_called_a_damaged_snapshot(project):
    project.rm.write("rm/checkpoint-1/config.json", '{"model_type": "llama"}')
    project.rm.write("audit/audit.json", '{"format_version": 1, "rollouts": 4}')
    for folder, said in (
        ("rm/checkpoint-1", "is a model's checkpoint"),
        ("audit", "not a snapshot"),
    ):
        for command in ("rank", "diff"):
            ret, _, err = project.command(command, folder, folder)
            assert (ret, said in err, "delete" in err) == (4, True, False)


def test_a_model_with_no_measured_latency_is_not_called_the_quickest(project):
    latencies = {"untimed": None, "slow": 2.0, "quick": 0.5}
    project.pairs(range(40))
    for name in latencies:
        project.run(model(), results=name, gates="pairs.accuracy>=0.9")
    sides = open_sides([*latencies], project.path, ())
    for side in sides:
        side.results.benches["pairs"]["cost_per_1000_rows"] = None
    found = rank([replace(side, latency=latencies[side.name]) for side in sides])
    assert found["cheapest_passing"] == "quick"
    assert "These models pass too, but have no known latency: untimed." in found["notes"]
