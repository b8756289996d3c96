import json
import time

import pytest

from tests.support.fixtures import knows_best, sample_of
from tests.support.judge_server import JudgeServer
from tests.support.project import model, noisy


@pytest.fixture
def large(project):
    project.pairs(range(1500))
    return project


def reached(result):
    return result["overall_accuracy"]["valid_samples"]


@pytest.mark.parametrize(("threshold", "ret"), [(0.7, 0), (0.9, 1)])
def test_a_judge_ten_points_from_its_gate_costs_a_fifth(rm, large, threshold, ret):
    def wrong_on_a_fifth(call):
        return "[[B]]" if (knows_best(call) == "[[A]]") == (sample_of(call) % 5 == 0) else "[[A]]"

    with JudgeServer(wrong_on_a_fifth, latency=0.005) as server:
        judge = {"model": "judge", "base_url": server.url}
        gate = f"--rm-gate=pairs.accuracy>={threshold}"
        run = rm("--rm-model", judge, "--rm-bench=pairs=pairs.jsonl", "--rm-early-stop", gate, "-q")
    result = run.json("pairs")
    assert run.ret == ret, run.output
    assert len(server.calls) <= 1500 / 5
    assert result["coverage"] == 1
    assert result["part"] == f"stopped early, at {len(run.cases)} of 1,500 samples"
    low, high = run.json("gates")["gates"][0]["bounds"]
    assert low <= 0.8 <= high


@pytest.mark.slow
def test_the_order_in_which_answers_arrive_changes_nothing(large):
    plain = noisy(0.6)

    def slow_when_wrong(prompt, response):
        time.sleep(0.01 * (plain(prompt, "good") < plain(prompt, "bad")))
        return plain(prompt, response)

    options = {"gates": "pairs.accuracy>=0.75", "early_stop": True}
    in_order = large.run(plain, concurrency=1, **options)
    shuffled = large.run(slow_when_wrong, concurrency=64, **options)
    assert shuffled.verdict == "fail"
    assert shuffled.gates == in_order.gates
    assert reached(shuffled) < 300


def test_xdist_stops_at_the_same_sample(rm, project):
    flags = ("--rm-model=baseline:length", "--rm-bench=pairs=pairs.jsonl", "--rm-early-stop", "-q")
    alone = rm(*flags, "--rm-gate=pairs.accuracy>=0.8").cases
    spread = rm(*flags, "--rm-gate=pairs.accuracy>=0.8", "-n2", subprocess=True)
    assert spread.ret == 0, spread.output
    assert spread.cases == alone
    assert len(alone) < 60


def test_at_its_threshold_it_is_the_whole_run(project):
    function, gate = model(wrong=range(50)), "pairs.accuracy>=0.75"
    early, whole = (project.run(function, gates=gate, early_stop=stop) for stop in (True, False))
    assert early.gates == whole.gates
    assert (early.verdict, early["part"]) == ("pass", None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gate", "fewest"),
    [
        ("pairs.code.accuracy>=0.9", 100),
        ("pairs.valid_samples>=700", 700),
        ("pairs.margin>=0.5", 1500),
        ("pairs.accuracy.low>=0.99", 500),
    ],
)
def test_it_waits_for_every_gate(large, gate, fewest):
    result = large.run(model(), gates=["pairs.accuracy>=0.1", gate], early_stop=True)
    assert result.verdict == "pass"
    assert reached(result) >= fewest
    assert (reached(result) == 1500) == (fewest == 1500)


def test_failed_calls_count_against_a_gate(project):
    options = {"gates": "pairs.accuracy>=0.8", "min_coverage": 0.5, "early_stop": True}
    assert project.run(model(failing=range(0, 200, 3)), **options).verdict == "invalid"


def test_a_constant_model_does_not_slip_through(project):
    result = project.run(lambda prompt, response: 0, gates="pairs.accuracy<=0.5", early_stop=True)
    assert result.verdict == "invalid"


@pytest.mark.slow
@pytest.mark.parametrize(("accuracy", "verdict"), [(0.35, "fail"), (0.95, "pass")])
def test_a_clear_change_from_the_baseline_stops_early(large, accuracy, verdict):
    large.record("old", noisy(0.65))
    result = large.run(noisy(accuracy, salt=1), baseline="old", early_stop=True, results="early")
    assert result.verdict == verdict
    assert reached(result) < 1500 / 4
    assert "More samples are unlikely to change the verdict" in result.gates[0]["reason"]
    offline = json.loads(large.command("diff", "old", "early", "--format=json").out)
    assert offline["comparisons"][0]["benchmarks"]["pairs"]["samples"] == reached(result)


def test_a_decided_gate_does_not_cut_the_comparison_short(project):
    project.record("old", model())
    options = {"baseline": "old", "gates": "pairs.accuracy>=0.1", "early_stop": True}
    assert project.run(model(wrong=range(0, 40, 4)), **options).verdict == "fail"
    assert reached(project.run(model(), exact=True, **options)) == 200
    assert reached(project.run(model(wrong=range(50)), exact=True, **options)) == 30


def test_with_nothing_to_decide_all_is_run(project):
    result = project.run(model(), early_stop=True)
    assert reached(result) == 200
    assert "no gate and no baseline" in repr(result)


def test_a_hosted_judge_is_asked_again_to_see_drift(rm, project, monkeypatch):
    """Also after an early stop, which leaves calls unanswered but nothing to resume."""
    from rmtests.models.base import Reuse
    from rmtests.run import plan

    build = plan.build_model

    def as_hosted(spec):
        built = build(spec)
        built.reuse = Reuse.BY_NAME
        return built

    monkeypatch.setattr(plan, "build_model", as_hosted)
    with JudgeServer(knows_best) as server:
        judge = {"model": "judge", "base_url": server.url}
        flags = ("--rm-model", judge, "--rm-bench=pairs=pairs.jsonl", "--rm-name=prod", "-q")
        assert rm(*flags, "--rm-snapshot-update").ret == 0
        server.script = lambda call: "[[B]]" if knows_best(call) == "[[A]]" else "[[A]]"
        assert rm(*flags, "--rm-early-stop").gates == {"regression": "fail"}
        server.script = knows_best
        again = rm(*flags)
    assert (again.gates, again.json("gates")["cached"]) == ({"regression": "pass"}, 0)
