import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests import UsageError
from rmtests.stats.gates import Gate, Quantity, Reading, decide, parse_gate
from rmtests.stats.readings import Readings
from tests.stats.builders import accuracy, by_prompt
from tests.support.judge_server import JudgeServer
from tests.support.project import labelled, model, noisy
from tests.support.runs import STORED

BETTER = "pairs.accuracy.change.low>0"


@pytest.mark.parametrize(
    ("gate", "bounds", "verdict"),
    [
        ("a.b>=0.3", (0.1 + 0.2, 0.4), "pass"),
        ("a.b>0.3", (0.1 + 0.2, 0.1 + 0.2), "fail"),
        ("a.b<=0.5", (0.2, 0.6), "invalid"),
        ("a.b<0.2", (0.2, 0.6), "fail"),
        ("a.b==0.4", (0.2, 0.6), "invalid"),
        ("a.b==40%", (0.4, 0.4), "pass"),
        ("a.b<=1e-15", (1e-13, 1e-13), "fail"),
        ("a.b>=1e-14", (-1e-13, -1e-13), "fail"),
        ("a.b<1e-20", (1e-30, 1e-30), "pass"),
        ("a.b>0", (0.1 + 0.2 - 0.3, 0.1 + 0.2 - 0.3), "fail"),
        ("a.b>=0", None, "invalid"),
    ],
)
def test_a_gate_is_decided_by_both_bounds(gate, bounds, verdict):
    reading = Reading(0.3, None, 50, bounds)
    assert decide(parse_gate(gate), Quantity("a", "", "overall", "b"), reading).verdict == verdict


@given(st.text() | st.text("ab.*<>=! 019e-+%_", max_size=20))
def test_any_text_is_a_gate_or_a_clear_error(text):
    try:
        gate = parse_gate(text)
    except UsageError as error:
        assert "rmbench.hard_acc>=0.5" in str(error)  # noqa: PT017
    else:
        assert np.isfinite(gate.threshold)


@given(st.sampled_from([">=", "<=", ">", "<", "=="]), st.decimals(-5, 5, places=6))
def test_a_gate_reads_back_from_its_name(comparison, threshold):
    gate = Gate("bench.Precise IF.accuracy", comparison, float(threshold))
    assert parse_gate(str(gate)) == gate


def test_a_gate_counts_prompts_when_it_warns():
    quantity = Quantity("b", "", "overall", "accuracy", share=True)
    reading = Readings([accuracy(80)], by_prompt(["1" * 16] * 4 + ["0" * 16])).read(quantity)
    check = decide(parse_gate("b.accuracy>=0.5"), quantity, reading)
    assert check.warning == "it is based on fewer than 30 prompts (5)"
    assert check.reason.endswith("The 80 samples have 5 distinct prompts.")


@pytest.mark.parametrize(
    ("threshold", "bounds", "ending"),
    [
        (0.7, (0.4, 0.9), "could be 0.4 to 0.9, so the gate cannot be decided."),
        (0.7, None, "could be anything, so the gate cannot be decided."),
        (0.95, (0.4, 0.9), "is at most 0.9, below 0.95."),
        (0.3, (0.4, 0.9), "is at least 0.4, above 0.3."),
        (0.4, (0.4, 0.9), "is at least 0.4, equal to 0.4."),
    ],
)
def test_a_reason_says_what_the_unscored_samples_could_change(threshold, bounds, ending):
    gate, quantity = Gate("b.accuracy", ">=", threshold), Quantity("b", "", "overall", "accuracy")
    check = decide(gate, quantity, Reading(0.8, (0.3, 0.99), 5, bounds, True), "10 of 798")
    assert check.reason == (
        "accuracy is 0.8 on the scored samples. "
        f"With the unscored ones it {ending} Subsample: 10 of 798."
    )


def sixteen_to_a_prompt(project, prompts):
    project.pairs(range(16 * prompts), prompt=lambda n: f"question {n // 16}")


def test_a_change_gate_reads_the_baseline(project):
    project.record("old", model(wrong=range(40)))
    gates = [BETTER, "pairs.*.accuracy.change>=0"]
    better = project.run(model(wrong=range(10)), baseline="old", gates=gates)
    assert better.passed
    low, high = better.gates[0]["interval"]
    assert (better.gates[0]["value"], (low + high) / 2) == pytest.approx((low, 0.15))
    assert len(better.gates) == 4
    assert project.run(model(wrong=range(38)), baseline="old", gates=BETTER).verdict == "fail"


@pytest.mark.parametrize(
    ("gate", "options", "message"),
    [
        (BETTER, {}, "there is no baseline"),
        ("pairs.accuracy.change>2", {"baseline": "old"}, "For 2 points, write 0.02"),
        ("pairs.margin.change>0", {"baseline": "old"}, "a baseline does not store"),
        ("pairs.accuracyy.low>0", {}, "no such metric. Did you mean 'accuracy'"),
        ("pairs.math.accuracy>0", {}, "no such metric in this run. It has results for "),
        ("pairs.calibration_error.low>0", {}, "pairs.calibration_error has no .low"),
        ("run.price<2", {}, "the only metric of the run itself is run.cost"),
    ],
)
def test_a_gate_that_cannot_be_decided_is_refused(project, gate, options, message):
    project.record("old", model())
    with pytest.raises(UsageError, match=message):
        project.run(model(), gates=gate, **options)


def test_recording_the_first_baseline_skips_a_configured_change_gate(rm, project):
    rm.write("pyproject.toml", f'[tool.rmtests]\ngates = ["{BETTER}"]\n')
    flags = ("--rm-model=baseline:length", "--rm-bench=pairs=pairs.jsonl", "--rm-max-samples=4")
    run = rm(*flags, "--rm-snapshot-update")
    assert run.ret == 0, run.output
    assert run.json("gates")["skipped_gates"] == [BETTER]


def test_a_gate_on_the_cost(project):
    project.pairs(range(4))
    with JudgeServer() as server:
        judge = {"model": "judge", "base_url": server.url}
        with pytest.raises(UsageError, match="price is not known"):
            project.run(judge, gates="run.cost<=2")
        assert not server.calls
        priced = judge | {"price": {"input": 1, "output": 1}}
        result = project.run(priced, gates=["run.cost<=2", "run.cost<=1e-9"])
    assert [(gate["verdict"], gate["warning"]) for gate in result.gates] == [
        ("pass", None),
        ("fail", None),
    ]
    assert result.gates[0]["value"] == result["cost"] > 0


def test_a_reason_names_the_metric_and_the_threshold(project):
    result = project.run(model(wrong=range(165)), gates="pairs.accuracy>=0.4")
    assert result.gates[0]["reason"] == (
        "accuracy is 0.175, below 0.4 (95% interval 0.125 to 0.235)."
    )


def test_three_prompts_that_flip_are_no_regression_however_many_rows_they_have(project):
    sixteen_to_a_prompt(project, 40)
    project.record("old", model())
    assert project.run(model(wrong=range(3)), baseline="old").verdict == "inconclusive"
    assert project.run(model(wrong=range(12)), baseline="old").verdict == "fail"


def test_an_early_stop_takes_whole_prompts(project):
    sixteen_to_a_prompt(project, 100)
    result = project.run(noisy(0.9), gates="pairs.accuracy>=0.3", early_stop=True)
    prompts = [case["prompt"] for case in result.cases()]
    assert result.passed
    assert 30 <= len(set(prompts)) == len(prompts) / 16 < 100


def test_there_cannot_be_more_shards_than_prompts(project):
    sixteen_to_a_prompt(project, 2)
    with pytest.raises(UsageError, match=r"more shards than prompts \(2\)"):
        project.run(model(), shard="1/3")


def test_a_baseline_of_format_1_on_a_part_of_the_data_still_pairs(project):
    project.pairs(range(40), prompt=lambda n: f"question {n // 4}")
    (project.path / "snapshots" / "old").mkdir(parents=True)
    project.snapshot("old").write_text((STORED / "format-1/subsample-snapshot.json").read_text())
    result = project.run("baseline:length", baseline="old", max_samples=10, exact=True)
    assert result.passed


@pytest.mark.parametrize(
    "gate",
    [
        "pairs.calibration_error<=5",
        "pairs.kendall_tau>=70",
        "pairs.p_value<5",
        "pairs.score_sd>=-1",
        "labels.kappa<=50",
        "bias.length.p_value<=5",
    ],
)
def test_a_threshold_outside_the_range_of_its_metric_is_refused(project, gate):
    benches = ["pairs=pairs.jsonl", labelled(10, 5)]
    with pytest.raises(UsageError, match="the same verdict for every model"):
        project.run("baseline:length", benches, gates=gate, probes="length")
