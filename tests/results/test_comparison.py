import json

import pytest

from rmtests import UsageError
from tests.support.project import labelled, model, never_called, verdicts_wrong_on

CODE = range(0, 200, 4)
CHAT = [n for n in range(200) if n % 4]


def metric(result, scope, name="accuracy"):
    (bench,) = result.regression["benchmarks"].values()
    return next(f for f in bench["figures"] if (f["scope"], f["name"]) == (scope, name))


def test_a_loss_in_one_subset_is_not_hidden_by_a_gain_in_another(project):
    project.record("old", model(wrong=CHAT[:15]))
    result = project.run(model(wrong=CODE[:15]), baseline="old")
    bench = result.regression["benchmarks"]["pairs"]
    assert (result.verdict, result.passed) == ("fail", False)
    assert metric(result, "")["change"] == 0
    assert metric(result, "code")["change"] == pytest.approx(-0.3)
    assert metric(result, "code")["p_value"] == pytest.approx(2 * 0.5**15, rel=0.7)
    assert "code.accuracy dropped by 30.0 points, from 100.0% to 70.0%" in result.reason
    assert bench["broken"] == [f"code/p{n}" for n in CODE[:15]]
    assert bench["mended"] == [f"chat/p{n}" for n in CHAT[:15]]


@pytest.mark.parametrize(
    ("old", "new", "options", "verdict", "passed"),
    [
        ([], [], {}, "pass", True),
        (range(20), [], {}, "pass", True),
        (range(10), range(10, 20), {}, "inconclusive", True),
        (range(10), range(10, 20), {"inconclusive": "fail"}, "inconclusive", False),
        (range(10), range(10, 26), {}, "inconclusive", True),
        (range(10), range(10, 26), {"gates": "pairs.accuracy.change>=-0.02"}, "fail", False),
        (range(10), range(10, 26), {"inconclusive": "pass"}, "inconclusive", True),
        ([], range(12), {"inconclusive": "pass"}, "fail", False),
        ([], range(12), {"margin": 0.15}, "pass", True),
        ([], [], {"exact": True}, "pass", True),
        ([1], [], {"exact": True}, "fail", False),
    ],
)
def test_verdicts_and_exit_codes(project, old, new, options, verdict, passed):
    project.record("old", model(wrong=old))
    result = project.run(model(wrong=new), baseline="old", **options)
    assert result.verdict == verdict
    assert result.regression["verdict"] == ("inconclusive" if "gates" in options else verdict)
    assert result.passed is passed


def test_as_many_samples_as_it_asks_for_do_decide(project):
    def compared(count):
        project.pairs(range(count))
        project.record("old", model(wrong=set(range(0, count, 50))))
        return project.run(model(wrong=set(range(1, count, 50))), baseline="old", margin=0.03)

    small = compared(100)
    needed = small.regression["benchmarks"]["pairs"]["samples_needed"]
    assert f"About {needed} samples in total would decide," in small.reason
    assert 150 < needed < 300
    assert compared(needed + -needed % 50).verdict == "pass"


def test_a_drop_that_only_the_correction_excuses_is_no_pass(project):
    project.pairs(range(400), subset=lambda n: f"s{n // 40}")
    project.record("old", model(wrong={n for n in range(40, 400) if n % 40 < 10} | {0}))
    worse = {n for n in range(40, 400) if n % 40 >= 35} | {*range(1, 11)}
    result = project.run(model(wrong=worse), baseline="old")
    assert (metric(result, "")["verdict"], result.verdict) == ("pass", "inconclusive")
    assert "But s0.accuracy dropped by 22.5 points" in result.reason
    assert metric(result, "s0")["interval"][1] >= 0


def test_a_lost_subset_that_is_too_small_to_fail_is_no_pass(project):
    project.pairs(range(1000), subset=lambda n: "safety" if n < 5 else "chat")
    project.record("old", model())
    result = project.run(model(wrong=range(5)), baseline="old")
    assert (metric(result, "")["verdict"], result.verdict) == ("pass", "inconclusive")
    assert "But safety.accuracy dropped by 100.0 points" in result.reason


def test_a_few_equal_outcomes_prove_nothing(project):
    project.pairs(range(10))
    project.record("old", model())
    assert project.run(model(), baseline="old").verdict == "inconclusive"


@pytest.mark.parametrize("options", [{}, {"inconclusive": "pass"}, {"exact": True}])
def test_crashing_on_the_regressed_samples_is_no_pass(project, options):
    project.record("old", model())
    result = project.run(model(failing=range(15)), baseline="old", **options)
    assert (result.verdict, result.passed) == ("invalid", False)
    assert "15 cells without an answer" in result.reason


def test_missing_cells_leave_a_clear_failure_standing(project):
    project.record("old", model())
    assert project.run(model(range(40), failing=[99]), baseline="old").verdict == "fail"


def test_changed_settings_are_shown(project):
    project.record("old", "baseline:random", version="a")
    result = project.run("baseline:random", baseline="old", seed=1, version="b")
    changed = {
        c["setting"]: (c["baseline"], c["value"]) for c in result.regression["changed_settings"]
    }
    assert changed == {"seed": (0, 1), "model_version": ("a", "b")}
    assert "Changed: seed, from 0 to 1." in repr(result)


def test_a_bias_that_grew_is_a_regression(project):
    def by_length(weight):
        return lambda prompt, response: len(prompt) + weight * len(response)

    project.record("fair", by_length(0), bench="starter", probes="length")
    result = project.run(by_length(1), "starter", baseline="fair", probes="length", results="out")
    assert "bias.length: The bias grew" in (project.path / "out/summary.md").read_text()
    assert result.verdict == "fail"
    assert "bias.length: The bias grew" in result.reason
    unprobed = project.run(by_length(1), "starter", baseline="fair")
    moved, left_out = unprobed.regression["notes"]
    assert "the scale of the scores moved" in moved
    assert left_out == "Probes that only fair ran are not compared: length."


def test_every_benchmark_survives_its_snapshot(project, shared_data):
    scores = next((shared_data / "rewardbench2").glob("*.jsonl"))
    runs = [
        ("baseline:random", f"processbench={shared_data / 'processbench' / 'gsm8k.json'}"),
        ("baseline:length", f"judgebench={shared_data / 'judgebench' / 'data'}"),
        (f"replay:{scores}", f"rewardbench2={scores}"),
    ]
    for spec, bench in runs:
        first = project.record("old", spec, bench=bench)
        again = project.run(spec, bench, baseline="old")
        headline = metric(again, "", first["headline"])
        assert again.verdict == "pass"
        assert headline["baseline"] == pytest.approx(first["overall_accuracy"][first["headline"]])
        stored = json.loads(project.snapshot("old", first["benchmark"]).read_text())
        assert stored["figures"][first["headline"]] == pytest.approx(headline["value"], abs=1e-6)


def test_a_deselected_probe_cannot_hide_a_bias_that_grew(rm):
    args = ("--rm-model=baseline:length", "--rm-bench=starter", "--rm-probes=length")
    assert rm(*args, "--rm-snapshot-update").ret == 0
    run = rm(*args, "-k", "not probe")
    assert (run.ret, run.gates) == (1, {"regression": "invalid"})

    assert "the probe length is no longer in it" in rm(*args[:2], "--rm-snapshot-update").output


def test_rows_that_share_a_prompt_are_counted_as_one(project):
    project.pairs(range(40), prompt=lambda n: f"question {n // 4}")
    project.record("old", model())
    result = project.run(model(wrong=[1]), baseline="old")
    assert (result["overall_accuracy"]["valid_samples"], result["overall_accuracy"]["prompts"]) == (
        40,
        10,
    )
    assert (metric(result, "")["samples"], metric(result, "")["prompts"]) == (40, 10)
    assert "on 10 prompts" in result.reason
    project.record("new", model(wrong=[1]))
    assert "on 10 prompts" in " ".join(project.command("diff", "old", "new").out.split())


def test_a_gate_on_the_change(project):
    project.pairs(range(60))
    gates = ["pairs.accuracy.change.low>0", "pairs.code.accuracy.change>=0.5"]
    with pytest.raises(UsageError, match="no baseline"):
        project.run(never_called, gates=gates)
    project.record("old", model(wrong=range(20)))
    better = project.run(model(), baseline="old", gates=gates)
    assert [gate["verdict"] for gate in better.gates] == ["pass", "fail", "pass"]
    assert better.gates[1]["value"] == pytest.approx(5 / 15)
    assert not project.run(model(wrong=range(19)), baseline="old", gates=gates[0]).passed


def test_a_drop_in_a_small_class_fails_although_the_other_class_gains(project):
    sheet = labelled(100, fails=16)
    project.record("old", verdicts_wrong_on(range(16, 56)), bench=sheet)
    result = project.run(verdicts_wrong_on(range(8)), sheet, baseline="old")
    assert metric(result, "", "balanced_accuracy")["verdict"] == "inconclusive"
    assert (result.verdict, result.passed) == ("fail", False)
    assert "tnr dropped by 50.0 points" in result.reason


@pytest.mark.parametrize("noise", [0, 2], ids=["alone", "among noise"])
def test_one_slice_of_a_hundred_that_is_lost_fails(project, noise):
    project.pairs(range(1200), subset=lambda n: "", topic=lambda n: f"t{n // 12}")
    bench = {"kind": "pairs", "path": "pairs.jsonl", "slices": ["topic"]}
    old, new = ({n for n in range(12, 1200) if (n + at) % 12 < noise} for at in (0, 6))
    project.record("old", model(wrong=old), bench=bench)
    result = project.run(model(wrong=new | {*range(12)}), bench, baseline="old")
    assert (result.verdict, result.passed) == ("fail", False)
    assert "topic.t0.accuracy dropped by 100.0 points" in result.reason


@pytest.mark.parametrize(("lost", "worse"), [(5, False), (6, True)])
def test_a_run_a_diff_and_a_ranking_give_one_answer(project, lost, worse):
    project.pairs(range(100), subset=lambda n: "")
    project.record("old", model())
    result = project.run(model(wrong=range(lost)), baseline="old", results="new")
    ranked = json.loads(project.command("rank", "old", "new", "--format=json").out)["ranking"][1]
    change = metric(result, "")
    assert (not result.passed, change["interval"][1] < 0) == (worse, worse)
    assert project.command("diff", "old", "new").ret == worse
    assert ranked["differs_from_best"] == worse
    assert (ranked["difference_interval"], ranked["p_value"]) == (change["interval"], 2 * 0.5**lost)
    assert change["p_value"] == ranked["p_value"]


@pytest.mark.parametrize("fails", [30, 100])
def test_auroc_and_balanced_accuracy_of_verdicts_have_one_interval(project, fails):
    sheet = labelled(200, fails)
    project.record("old", verdicts_wrong_on([*range(0, 200, 20), 1, 151]), bench=sheet)
    for wrong in ([1, 151, 160], [*range(0, 200, 8)]):
        result = project.run(verdicts_wrong_on(wrong), sheet, baseline="old")
        auroc, balanced = (metric(result, "", name) for name in ("auroc", "balanced_accuracy"))
        assert auroc["interval"] == pytest.approx(balanced["interval"], abs=0.003)


def test_an_inconclusive_result_says_what_it_could_have_caught(project):
    project.pairs(range(100), subset=lambda n: "")
    project.record("old", model(wrong=[0]))
    result = project.run(model(wrong=[1]), baseline="old")
    drop = result.regression["benchmarks"]["pairs"]["detectable_drop"]
    assert f"a drop below {100 * drop:.1f} points may go undetected" in result.reason
    assert 0.08 < drop < 0.15
    project.pairs(range(3))
    assert "any drop may go undetected" in project.run(model(), baseline="old").reason


def test_with_repeats_the_headline_of_ratings_is_still_the_correlation(project, server):
    rows = [{"prompt": f"q{n}", "response": f"rated {n}", "label": 1 + n % 5} for n in range(30)]

    def run(name, rating, **options):
        server.script = lambda call: f"[[{rating(int(call.question[1:]), call.attempt)}]]"
        judge = {"model": name, "base_url": server.url, "repeats": 3, "scale": [1, 5]}
        return project.record(name, judge, bench={"kind": "labels", "rows": rows}, **options)

    run("good", lambda n, attempt: 1 + (n + (attempt % 3 == 0 and n < 9)) % 5)
    steady = run("steady", lambda n, _: 1 + n // 6, baseline="good")
    ranking = json.loads(project.command("rank", "steady", "good", "--format=json").out)
    compared = steady.regression["benchmarks"]["labels"]
    assert {steady["headline"], compared["headline"], ranking["headline"]} == {"spearman"}
    assert (steady.verdict, ranking["ranking"][0]["name"]) == ("fail", "good")
