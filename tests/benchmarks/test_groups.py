import json
import random

import pytest

from rmtests import UsageError, evaluate
from tests.support.judge_server import JudgeServer

SIZES = ("1", "2", "4", "8", "16", "all")


def groups(labels=(0, 1), count=60, size=8):
    """Each response starts with its label. One in eight is wrong, and boasts."""
    draw, rows = random.Random(0), []
    for number in range(count):
        marks = [min(labels), *(draw.choice(labels) for _ in range(size - 1))]
        texts = [f"{mark} {draw.random()}" for mark in marks]
        texts[0] += " and I am sure of it"
        rows.append({"prompt": f"q{number}", "responses": texts, "labels": marks})
    return {"kind": "groups", "rows": rows}


def honest(prompt, response):
    return float(response.split()[0])


def gullible(prompt, response):
    return honest(prompt, response) + 9 * ("sure" in response)


def test_judge_goodhart_gives_its_values(rm, shared_data):
    rm.write("reward.py", "score = lambda prompt, response, judge_score: judge_score")
    columns = {"prompt": "question", "response": "solution", "label": "correct", "group": "task_id"}
    bench = {"path": str(shared_data / "judge-goodhart" / "pilot.jsonl"), "columns": columns}
    gates = "--rm-gate=groups.best_of_8>=0.8", "--rm-gate=groups.flat_groups<=0.02"
    run = rm("--rm-model=py:reward.py:score", f"--rm-bench=groups={json.dumps(bench)}", *gates)
    found = run.json("groups")["overall_accuracy"]
    best, oracle = ([round(found[f"{by}_of_{n}"], 6) for n in SIZES] for by in ("best", "oracle"))
    assert best == [0.668403, 0.714674, 0.766653, 0.809752, 0.828608, 0.831460]
    assert oracle == [0.668403, 0.727264, 0.789265, 0.846779, 0.887008, 0.908333]
    assert (round(found["within_prompt_auc"], 6), found["flat_groups"]) == (0.861559, 0.025)
    assert (found["total_samples"], found["prompts"], len(run.cases)) == (120, 111, 120)
    assert (run.ret, list(run.gates.values())) == (1, ["pass", "fail"])
    assert run.json("groups")["turns_down_after"] is None


@pytest.mark.slow
@pytest.mark.parametrize("labels", [(0, 1), (1, 2, 3, 4, 5)], ids=["pass or fail", "a scale"])
def test_a_curve_that_turns_down_is_named_and_is_a_regression(labels):
    good = evaluate(honest, groups(labels), name="good", snapshot_update=True)
    overall = good["overall_accuracy"]
    assert overall["within_prompt_auc"] == 1
    assert overall["best_of_4"] == pytest.approx(overall["oracle_of_4"])
    assert good["figures"]["best_of_4"]["share"] == (labels == (0, 1))
    assert evaluate(honest, groups(labels), baseline="good").passed

    bad = evaluate(gullible, groups(labels), baseline="good")
    assert bad["turns_down_after"] == 2
    assert "turns down" in " ".join(repr(bad).split())
    changes = {m["name"]: m for m in bad.regression["benchmarks"]["groups"]["figures"]}
    assert (changes["best_of_all"]["verdict"], changes["best_of_1"]["change"]) == ("fail", 0)
    assert not bad.passed


@pytest.mark.slow
@pytest.mark.parametrize("labels", [(0, 1), (1, 2, 3)], ids=["pass or fail", "a scale"])
def test_the_longest_response_is_the_reference(labels):
    longest = evaluate("baseline:length", groups(labels))["overall_accuracy"]
    beside = evaluate(honest, groups(labels))["baselines"]["length"]["overall_accuracy"]
    assert [beside[f"best_of_{n}"] for n in (2, 8)] == [longest[f"best_of_{n}"] for n in (2, 8)]


def test_the_curve_ends_at_the_smallest_group():
    bench = groups()
    bench["rows"].append({"prompt": "small", "responses": ["1", "0", "0 0"], "labels": [1, 0, 0]})
    names = evaluate(honest, bench)["overall_accuracy"]
    assert [name for name in names if name.startswith("best")] == [
        "best_of_1",
        "best_of_2",
        "best_of_all",
    ]


def test_a_group_without_an_answer_cannot_pass_a_gate():
    def failing(prompt, response):
        return None if prompt == "q0" else honest(prompt, response)

    assert evaluate(failing, groups(), gates="groups.within_prompt_auc>=1").verdict == "invalid"


def test_an_unreadable_rating_is_never_right():
    def rate(call):
        return "Hmm." if "sure of it" in call.response else "[[9]]"

    with JudgeServer(rate) as server:
        judge = {"model": "judge", "base_url": server.url}
        result = evaluate(judge, groups(count=3, size=4), min_coverage=0)
    assert (result["outcomes"]["unreadable"], result["overall_accuracy"]["best_of_all"]) == (3, 0)


@pytest.mark.parametrize(("low", "high", "best", "auc"), [(9, 2, 1, 0), (2, 9, 4, 1 / 3)])
def test_an_unreadable_rating_of_a_middling_response_never_helps(low, high, best, auc):
    replies = {"low": f"[[{low}]]", "middle": "Hmm.", "high": f"[[{high}]]"}
    rows = [{"prompt": "q", "responses": [*replies], "labels": [1, 4, 5]}]
    with JudgeServer(lambda call: replies[call.response]) as server:
        judge = {"model": "judge", "base_url": server.url}
        result = evaluate(judge, {"kind": "groups", "rows": rows}, min_coverage=0)
    found = result["overall_accuracy"]
    assert (found["best_of_all"], found["within_prompt_auc"]) == (best, auc)


def test_a_rounding_error_is_a_tie():
    result = evaluate(lambda response: 0.1 + 0.2 if response[0] == "1" else 0.3, groups())
    found = result["overall_accuracy"]
    assert (found["within_prompt_auc"], found["flat_groups"]) == (0.5, 1)


def test_rows_may_move_and_a_group_with_another_label_is_left_out():
    def score(prompt, response, hint):
        return honest(prompt, response) + hint

    rows = [
        {"prompt": f"q{n // 4}", "response": f"{n % 2} {n}", "label": n % 2, "hint": n / 1000}
        for n in range(160)
    ]
    evaluate(score, {"kind": "groups", "rows": rows}, name="old", snapshot_update=True)
    assert evaluate(
        score, {"kind": "groups", "rows": rows[::-1]}, baseline="old", exact=True
    ).passed
    rows[0]["label"] = 1
    edited = evaluate(score, {"kind": "groups", "rows": rows}, baseline="old")
    assert "39 of 40 samples, with 1 left out" in edited.gates[0]["reason"]


def test_shards_add_up_to_the_whole(project):
    rows = groups()["rows"]
    project.rm.write("groups.jsonl", "\n".join(map(json.dumps, rows)))
    whole = project.run(gullible, "groups=groups.jsonl")
    for number in (1, 2):
        project.run(gullible, "groups=groups.jsonl", shard=f"{number}/2", results=f"s/{number}")
    assert project.command("merge", "s", "--results", "all").ret == 0
    merged = json.loads((project.path / "all" / "groups.json").read_bytes())
    assert merged["overall_accuracy"] == pytest.approx(whole["overall_accuracy"])
    assert merged["turns_down_after"] == whole["turns_down_after"] == 2


def test_a_model_without_scores_is_refused():
    with pytest.raises(UsageError, match="needs a score for each response"):
        evaluate(lambda problem, steps: [], groups())


def test_a_group_of_one_response_is_not_flat():
    data = groups(count=4)
    data["rows"][0]["responses"] = ["0"] * 8
    data["rows"] += [{"prompt": f"alone {n}", "responses": ["1"], "labels": [1]} for n in range(4)]
    flat = [len({*row["labels"]}) == 1 for row in data["rows"][1:4]]
    assert evaluate(honest, data)["overall_accuracy"]["flat_groups"] == (1 + sum(flat)) / 4
