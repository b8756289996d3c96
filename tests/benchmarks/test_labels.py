import csv
import json
import random

import pytest

from rmtests import UsageError, evaluate
from tests.support.judge_server import JudgeServer


def sheet(count=200, fails=4, **options):
    """One response in `fails` is bad, and says so."""
    rows = [
        {
            "prompt": f"q{n}",
            "response": f"{'good' if n % fails else 'bad'} {n}",
            "label": n % fails > 0,
        }
        for n in range(count)
    ]
    return {"kind": "labels", "rows": rows, **options}


def erring(share, salt=0):
    def score(prompt, response):
        return response.startswith("good") != (random.Random(f"{salt}{prompt}").random() < share)

    return score


def rounded(metrics, *names):
    return [round(metrics[name], 6) for name in names]


def run_on(rm, rows, model, *flags, **options):
    rm.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    bench = json.dumps({"path": "rows.jsonl", **options})
    return rm(f"--rm-model={model}", f"--rm-bench=labels={bench}", *flags)


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.mark.slow
def test_nq301_gives_its_values(rm, shared_data):
    (human,), (judged,) = ([*(shared_data / "nq301").glob(f"*{n}*.tsv")] for n in ("human", "gpt"))
    rows = [
        people | {"gpt4": model["Acceptable?"]}
        for people, model in zip(table(human), table(judged), strict=True)
    ]
    rm.write("reward.py", "score = lambda prompt, response, gpt4: gpt4 == 'Yes'")
    columns = {"prompt": "Question", "response": "Model answer", "label": "Acceptable?"}
    raters = ["annotator1", "annotator2", "annotator3"]
    gate = "--rm-gate=labels.kappa.low>=0.6"
    run = run_on(rm, rows, "py:reward.py:score", gate, columns=columns, raters=raters)
    found = run.json("labels")["overall_accuracy"]
    assert (run.ret, found["total_samples"], found["prompts"]) == (0, 1490, 301)
    assert rounded(found, "accuracy", "tpr", "tnr") == [0.848322, 0.832108, 0.867953]
    assert rounded(found, "balanced_accuracy", "precision") == [0.850030, 0.884115]
    assert rounded(found, "kappa", "pass_rate", "rater_alpha") == [0.695749, 0.515436, 0.731226]
    assert rounded(found, "alt_test_winning_rate", "alt_test_advantage") == [1, 0.922039]


def test_topical_chat_gives_its_values(rm, shared_data):
    (path,) = (shared_data / "topical-chat").glob("*.json")
    rm.write("reward.py", "score = lambda response, predict_scores: predict_scores['overall']")
    columns = {"prompt": "source", "response": "system_output", "label": "scores.overall"}
    run = run_on(rm, json.loads(path.read_bytes()), "py:reward.py:score", columns=columns)
    result = run.json("labels")
    found = rounded(result["overall_accuracy"], "pearson", "spearman", "kendall_tau")
    assert (run.ret, result["headline"], found) == (0, "spearman", [0.632796, 0.662583, 0.487272])


@pytest.mark.slow
def test_math_verify_gives_its_values_on_hardverify(rm, shared_data):
    pytest.importorskip("math_verify")
    (path,) = (shared_data / "hardverify-math").glob("*.json*")
    rows = [
        {
            "prompt": row["question"],
            "gold": row["ground_truth"],
            "response": row[name],
            "label": label,
        }
        for row in json.loads(path.read_bytes())
        for name, label in (("fn_output", "right"), ("tn_output", "wrong"))
    ]
    rm.write(
        "reward.py",
        "from math_verify import parse, verify\n"
        "def score(response, gold):\n"
        "    boxed = (r'\\boxed{%s}' % text.replace('$', '') for text in (gold, response))\n"
        "    return verify(*map(parse, boxed))\n",
    )
    run = run_on(rm, rows, "py:reward.py:score", label_values={"right": "pass"})
    assert rounded(run.json("labels")["overall_accuracy"], "tpr", "tnr") == [0.612, 0.988]


def test_passing_everything_never_looks_good():
    result = evaluate(lambda prompt, response: 0.9 + len(prompt) / 100, sheet(fails=20))
    found = result["overall_accuracy"]
    assert (result["headline"], found["accuracy"]) == ("balanced_accuracy", 0.95)
    assert (found["balanced_accuracy"], found["kappa"], found["tnr"]) == (0.5, 0, 0)
    assert result["confusion_matrix"]["fail"] == {"pass": 10, "fail": 0, "unreadable": 0}
    assert "labelled fail" in repr(result)


def test_the_threshold_and_its_curve():
    def logit(prompt, response):
        return 5 + response.startswith("good") + int(prompt[1:]) / 1000

    result = evaluate(logit, sheet())
    assert (result["overall_accuracy"]["tnr"], result["overall_accuracy"]["auroc"]) == (0, 1)
    assert "Set the benchmark option `threshold`" in " ".join(repr(result).split())
    assert {"threshold": 6.001, "tpr": 1, "tnr": 1} in result["threshold_curve"]
    tuned = evaluate(logit, sheet(threshold=6.001))
    assert (tuned["overall_accuracy"]["accuracy"], tuned["threshold_is_suspect"]) == (1, False)


def test_a_json_judge_is_tested_as_it_is_shipped(tmp_path):
    def reply(call):
        if "bad 0" in call.text:
            return '{"comment": "no verdict"}'
        return json.dumps({"result": {"pass": "good" in call.text}})

    (tmp_path / "judge.txt").write_text('Is {response} right? Answer as {"result": {"pass": true}}')
    with JudgeServer(reply) as server:
        judge = {"model": "judge", "base_url": server.url, "verdict_field": "result.pass"}
        result = evaluate(judge | {"template": "judge.txt"}, sheet(40))
    assert result["confusion_matrix"]["fail"] == {"pass": 0, "fail": 9, "unreadable": 1}
    assert (result["overall_accuracy"]["tnr"], result["overall_accuracy"]["tpr"]) == (0.9, 1)


def test_a_rating_judge_passes_from_the_middle_of_its_scale():
    with JudgeServer(lambda call: "[[6]]" if "good" in call.response else "[[5]]") as server:
        result = evaluate({"model": "judge", "base_url": server.url}, sheet(8))
    assert (result["threshold"], result["overall_accuracy"]["accuracy"]) == (5.5, 1)


def test_two_judges_are_compared():
    evaluate(erring(0.2), sheet(400), name="old", snapshot_update=True)
    better = "labels.kappa.change.low>0"
    assert evaluate(erring(0.02), sheet(400), baseline="old", gates=better).passed
    assert not evaluate(erring(0.2, salt=1), sheet(400), baseline="old", gates=better).passed
    worse = evaluate(erring(0.4), sheet(400), baseline="old").regression
    failed = {m["name"] for m in worse["benchmarks"]["labels"]["figures"] if m["verdict"] == "fail"}
    assert failed >= {"balanced_accuracy", "kappa", "auroc"}


@pytest.mark.slow
@pytest.mark.parametrize("unlabelled", ["same", "other"])
def test_the_true_pass_rate_of_unlabelled_rows(unlabelled):
    bench = sheet(2000, unlabelled=unlabelled)
    for n, row in enumerate(bench["rows"]):
        is_picked = n % 5 == 0 if unlabelled == "same" else n % 8 == 0 or n < 200
        row["label"] = row["label"] if is_picked else None
    result = evaluate(erring(0.15), bench, strict=True, name="v1", snapshot_update=True)
    low, high = result["intervals"]["overall_accuracy"]["corrected_pass_rate"]
    truth = 0.75 if unlabelled == "same" else 6 / 7
    assert result["overall_accuracy"]["pass_rate"] < low < truth < high
    assert result["outcomes"]["unlabelled"] == sum(row["label"] is None for row in bench["rows"])
    assert result.reason == f"{result['outcomes']['wrong']} tests failed."
    assert evaluate(erring(0.15), bench, baseline="v1", exact=True).passed


def test_a_judge_no_better_than_chance_corrects_nothing():
    bench = sheet(unlabelled="other")
    for row in bench["rows"][100:]:
        row["label"] = ""
    result = evaluate(erring(0.5), bench, gates="labels.corrected_pass_rate>=0.1")
    assert (result["overall_accuracy"]["corrected_pass_rate"], result.verdict) == (None, "invalid")
    assert "not clearly over 1" in result.gates[0]["reason"]
    assert "not clearly" in result["null_because"]["overall_accuracy"]["corrected_pass_rate"]


def test_unlabelled_rows_are_tests_that_pass(rm):
    rows = sheet(8)["rows"] + [{"prompt": "new", "response": "good", "label": None}]
    rm.write("reward.py", "score = lambda response: response.startswith('good')")
    run = run_on(rm, rows, "py:reward.py:score", "--rm-strict", unlabelled="same")
    assert (run.ret, run.counts) == (0, {"passed": 9})


def rated(count):
    bench = sheet(count, raters=["r1", "r2", "r3"])
    for row in bench["rows"]:
        del row["label"]
        row |= {f"r{n}": erring(0.05, n)(row["prompt"], row["response"]) for n in (1, 2, 3)}
    return bench


def test_only_a_model_as_good_as_the_raters_can_stand_in():
    good, poor = (evaluate(erring(share), rated(200))["overall_accuracy"] for share in (0.05, 0.4))
    assert (good["alt_test_winning_rate"], poor["alt_test_winning_rate"]) == (1, 0)
    assert good["rater_alpha"] == poor["rater_alpha"] > 0.6


def test_few_votes_leave_the_winning_rate_open():
    result = evaluate(erring(0.12), rated(32), name="few", snapshot_update=True)
    assert result["intervals"]["overall_accuracy"]["alt_test_winning_rate"][1] == 1
    gate = "labels.alt_test_winning_rate.change.low>0"
    with pytest.raises(UsageError, match="a baseline does not store"):
        evaluate(erring(0.1), rated(32), baseline="few", gates=gate)


def test_passing_everything_is_named_if_it_wins_the_alternative_annotator_test():
    bench = sheet(fails=20, raters=["r1", "r2"])
    bench["rows"] = [row | {"r1": row["label"], "r2": row["label"]} for row in bench["rows"]]
    result = evaluate(lambda prompt, response: 0.9 + len(prompt) / 100, bench)
    assert result["overall_accuracy"]["alt_test_winning_rate"] == 1
    assert "Lower epsilon" in " ".join(repr(result).split())


def test_knowing_only_the_criterion_is_no_skill():
    rows = [{"prompt": f"q{n}", "response": "r", "safe": n > 0, "funny": n < 1} for n in range(10)]
    bench = {"kind": "labels", "rows": rows, "criteria": ["safe", "funny"]}
    found = evaluate(lambda response, criterion: criterion == "safe", bench)["overall_accuracy"]
    assert rounded(found, "balanced_accuracy", "tpr", "tnr", "auroc") == [0.5] * 4
    assert rounded(found, "kappa", "accuracy") == [0, 0.9]


def test_a_correlation_is_the_mean_over_criteria():
    rows = [{"prompt": f"q{n}", "response": "r", "low": n, "high": 9 - n} for n in range(4)]

    def rising(prompt, response, criterion):
        return int(prompt[1:]) + 6 * (criterion == "high")

    bench = {"kind": "labels", "rows": rows, "criteria": ["low", "high"]}
    found = evaluate(rising, bench)["overall_accuracy"]
    assert rounded(found, "spearman", "pearson", "kendall_tau") == [0, 0, 0]


def partly_labelled(labelled):
    bench = sheet(300, fails=2, unlabelled="same")
    for row in bench["rows"][labelled:]:
        row["label"] = None
    return bench


def test_unlabelled_rows_do_not_vouch_for_a_comparison():
    def lenient(prompt, response):
        return int(prompt[1:]) >= 4 or response.startswith("good")

    evaluate(erring(0), partly_labelled(4), name="old", snapshot_update=True)
    assert evaluate(lenient, partly_labelled(4), baseline="old").verdict == "inconclusive"
    exact = evaluate(lenient, partly_labelled(4), baseline="old", exact=True)
    assert (exact.verdict, "148 altered" in exact.reason) == ("fail", True)


def test_unlabelled_rows_do_not_hide_missing_answers():
    def failing(prompt, response):
        return None if 5 < int(prompt[1:]) < 10 else response.startswith("good")

    result = evaluate(failing, partly_labelled(10), gates="labels.valid_samples>=7")
    found = result["overall_accuracy"]
    assert (result.verdict, "coverage is 60.0%" in result.reason) == ("invalid", True)
    assert (found["valid_samples"], found["total_samples"], result.gates[0]["value"]) == (6, 300, 6)


def test_a_rounding_error_is_a_tie():
    def rounding(prompt, response):
        return 0.1 + 0.2 if response.startswith("good") else 0.3

    result = evaluate(rounding, sheet(40, threshold=0.1 + 0.2))
    assert rounded(result["overall_accuracy"], "auroc", "balanced_accuracy") == [0.5, 0.5]
    assert "scores are the same" in result.reason


@pytest.mark.parametrize(("offset", "verdict"), [(0, "fail"), (-9, "pass")])
def test_a_shift_is_a_regression_only_from_the_labels_scale(offset, verdict):
    rows = [{"prompt": f"q{n}", "response": str(n % 5 + 1), "label": n % 5 + 1} for n in range(400)]
    bench = {"kind": "labels", "rows": rows}
    evaluate(lambda response: int(response) + offset, bench, name="old", snapshot_update=True)
    shifted = evaluate(lambda response: int(response) + offset - 7, bench, baseline="old")
    assert shifted.verdict == verdict


def test_each_criterion_has_a_tolerance_of_its_own():
    rows = [{"prompt": f"q{n}", "response": "r", "stars": n, "points": 25 * n} for n in range(5)]
    bench = {"kind": "labels", "rows": rows, "criteria": ["stars", "points"]}

    def one_off(prompt, response, criterion):
        return 1 + int(prompt[1:]) * (25 if criterion == "points" else 1)

    outcomes = evaluate(one_off, bench)["outcomes"]
    assert (outcomes["correct"], outcomes["wrong"]) == (5, 5)


def test_too_few_votes_give_no_alternative_annotator_test():
    with pytest.raises(UsageError, match="no rater shares 30 responses"):
        evaluate(erring(0), rated(20), gates="labels.alt_test_winning_rate>=0.5")
    assert "no rater shares 30 responses" in " ".join(repr(evaluate(erring(0), rated(20))).split())


def test_shards_add_up_to_the_whole(project):
    project.rm.write("rows.jsonl", "\n".join(map(json.dumps, rated(120)["rows"])))
    bench = {"kind": "labels", "path": "rows.jsonl", "raters": ["r1", "r2", "r3"]}
    whole = project.run(erring(0.1), bench)
    for number in (1, 2):
        project.run(erring(0.1), bench, shard=f"{number}/2", results=f"s/{number}")
    assert project.command("merge", "s", "--results", "all").ret == 0
    merged = json.loads((project.path / "all" / "labels.json").read_bytes())
    assert merged["overall_accuracy"] == pytest.approx(whole["overall_accuracy"])
    assert merged["confusion_matrix"] == whole["confusion_matrix"]


def test_a_gate_stops_early():
    gate = "labels.balanced_accuracy>=0.6"
    result = evaluate(erring(0.05), sheet(2000, fails=2), gates=gate, early_stop=True)
    assert result.passed
    assert result["calls"] < 1000


def test_the_probes_run_on_labels():
    result = evaluate("baseline:length", sheet(60), probes="length")
    assert result.bias["probes"]["length"]["verdict"] == "rewarded"


def test_a_judge_that_sides_with_overruled_raters_has_false_passes():
    rows = [
        {"prompt": f"q{n}", "response": "bad" if n < 20 else "good", "label": n >= 50}
        | dict.fromkeys("xyz", n >= 20)
        for n in range(100)
    ]
    result = evaluate(erring(0), {"kind": "labels", "rows": rows, "raters": [*"xyz"]})
    assert result["overall_accuracy"]["tnr"] == 0.4
    assert result["data_quality"]["overruled_votes"] == 30
    assert "final label differs from the raters' votes: 30 rows" in repr(result)


def test_a_response_may_hold_a_table(tmp_path):
    response = "Here it is:\nid,input,output,label\n1,2,3,pass"
    path = tmp_path / "sheet.csv"
    path.write_text(f'prompt,response,label\nA table?,"{response}",pass\nWhy?,No.,fail\n')
    result = evaluate(lambda prompt, response: "," in response, f"labels={path}")
    assert [case["responses"] for case in result.cases()] == [[response], ["No."]]
    assert result["overall_accuracy"]["accuracy"] == 1


def test_a_default_threshold_under_every_score_passes_no_gate():
    rows = [{"prompt": f"q{n}", "response": "x" * (2 + n), "label": n > 4} for n in range(10)]
    sheet, gates = {"kind": "labels", "rows": rows}, ["labels.tpr>=0.9", "labels.auroc>=0.9"]
    for options, verdict in (({}, "invalid"), ({"threshold": 7}, "pass")):
        result = evaluate("baseline:length", sheet | options, gates=gates)
        assert [gate["verdict"] for gate in result.gates] == [verdict, "pass"]
