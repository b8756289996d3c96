import json
import re

import pytest

from tests.support.judge_server import JudgeServer, Status, completion

# The price of a million tokens, and the rows that the model gets wrong.
MODELS = {
    "large": (10, range(2)),
    "medium": (2, range(8)),
    "small": (1, range(40)),
    "odd": (20, ()),
}
CONFIG = """
[tool.rmtests]
benches = ["labels=sheet.jsonl"]
gates = ["labels.accuracy>=0.8"]
[tool.rmtests.models.prod]
model = "large"
base_url = "{url}"
template = "prompts/judge.txt"
verdict_field = "pass"
max_tokens = 100
price = {{input = 10, output = 10}}
"""


def priced(name):
    price = MODELS[name][0]
    return "--model=" + json.dumps({"model": name, "price": {"input": price, "output": price}})


def script(call):
    if call.body["model"] not in MODELS:
        return Status(404, {"error": {"message": "No such model", "code": "model_not_found"}})
    number = int(call.text.split()[-1])
    verdict = bool(number % 2) != (number in MODELS[call.body["model"]][1])
    usage = {"prompt_tokens": 90, "completion_tokens": 10}
    return completion(json.dumps({"pass": verdict}), usage=usage)


@pytest.fixture
def server(project):
    rows = [{"prompt": f"q{n}", "response": f"reply {n}", "label": n % 2} for n in range(100)]
    project.rm.write("sheet.jsonl", "\n".join(map(json.dumps, rows)))
    project.rm.write("prompts/judge.txt", "My own prompt. {prompt} {response}")
    with JudgeServer(script) as running:
        project.rm.write("pyproject.toml", CONFIG.format(url=running.url))
        yield running


def rank(project, *args):
    ret, out, err = project.command("rank", *args, "--format=json")
    return ret, json.loads(out) if out else err


def test_my_judge_on_several_models_names_the_cheapest_that_passes(project, server):
    arguments = ["--judge=prod", priced("small"), priced("medium"), priced("odd"), "--version=1"]
    ret, found = rank(project, *arguments)
    by_name = {one["name"]: one for one in found["ranking"]}
    assert (ret, found["cheapest_passing"]) == (0, "medium")
    assert {name: one["passes"] for name, one in by_name.items()} == {
        "odd": True,
        "prod": True,
        "medium": True,
        "small": False,
    }
    assert [one["cost_per_1000_rows"] for one in found["ranking"]] == pytest.approx(
        [2, 1, 0.2, 0.1]
    )
    assert all(one["latency"] > 0 for one in found["ranking"])
    assert len(server.calls) == 400
    assert all(call.text.startswith("My own prompt.") for call in server.calls)

    # Answers from the cache are free now, and still count in the cost of a model.
    ret, again = rank(project, *arguments)
    assert (len(server.calls), again["cheapest_passing"]) == (400, "medium")
    for one in again["ranking"]:
        assert one == by_name[one["name"]] | {"cost": 0}
    out = project.command("rank", *arguments).out
    assert "The cheapest model that passes the gates is medium." in out
    assert "small does not pass. labels.accuracy>=0.8" in out
    page = (project.path / "rm-results/rank/ranking.html").read_text()
    assert "Quality against cost" in page
    assert re.findall(r"<title>(\w+): ([\d.]+) at ([\d.]+)<", page) == [
        ("odd", "100", "2"),
        ("prod", "98", "1"),
        ("medium", "92", "0.2"),
        ("small", "60", "0.1"),
    ]
    assert rank(project, "rm-results/rank")[1]["cheapest_passing"] == "rm-results/rank/medium"


def test_it_fails_if_no_model_passes_and_names_none_without_a_gate(project, server):
    ret, found = rank(project, "--judge=prod", priced("small"), "--gate=labels.accuracy>=0.99")
    assert (ret, found["cheapest_passing"], found["notes"]) == (
        1,
        None,
        ["No model passes the gates."],
    )
    ret, found = rank(project, "--judge=prod", priced("small"), "--skip-gate=*")
    assert (ret, found["cheapest_passing"]) == (0, None)


def test_a_model_without_a_price_is_not_taken_for_free(project, server):
    found = rank(project, "--judge=prod", "--model=medium")[1]
    assert found["cheapest_passing"] == "prod"
    assert "These models pass too, but have no known price: medium." in found["notes"]


def test_one_budget_holds_for_all_models_and_buys_the_cheapest_runs_first(project, server):
    ret, found = rank(project, "--judge=prod", priced("small"), priced("medium"), "--budget=0.06")
    spent = sum(MODELS[call.body["model"]][0] * 100 / 1e6 for call in server.calls)
    assert 0.03 < spent <= 0.06
    assert (ret, found["cheapest_passing"]) == (0, "medium")
    assert [one["name"] for one in found["unranked"]] == ["prod"]
    server.calls.clear()
    rank(project, "--judge=prod", priced("small"), "--max-calls=150")
    assert len(server.calls) == 150


def test_a_dry_run_makes_no_call_and_writes_nothing(project, server):
    ret, out, _ = project.command(
        "rank", "--judge=prod", priced("small"), "--dry-run", "--budget=0.01"
    )
    assert (ret, server.calls, (project.path / "rm-results").exists()) == (0, [], False)
    assert "In all it would make 200 calls" in out
    assert "more than the budget" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (['--model={"model": "small", "temprature": 0}'], "small: "),
        (['--model={"model": "small", "api_key_env": "UNSET_KEY"}'], "UNSET_KEY"),
        (["--model=medium", "--budget=1"], "medium: A budget needs a price"),
        (["--model=py:none.py:f"], "no file"),
        (["--metric=acuracy"], "Did you mean 'accuracy'"),
        (["--gate=labels.nothing>=1"], "nothing"),
        (["earlier-run"], "Give either --model"),
    ],
)
def test_a_fault_in_any_model_is_found_before_the_first_call(project, server, arguments, message):
    ret, err = rank(project, "--judge=prod", *arguments)
    assert (ret, message in err, server.calls) == (4, True, [])


def test_a_model_that_the_server_lacks_does_not_stop_the_others(project, server):
    found = rank(project, "--judge=prod", "--model=typo")[1]
    assert ([one["name"] for one in found["unranked"]], found["cheapest_passing"]) == (
        ["typo"],
        "prod",
    )


def test_a_judges_key_is_not_shared_with_another_server(project, server, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "the-judges-own-key")
    judge = json.dumps({"model": "prod", "api_key_env": "JUDGE_KEY"})
    with JudgeServer(script) as other:
        elsewhere = json.dumps({"model": "small", "base_url": other.url})
        assert rank(project, "--judge", judge, "--model=medium", "--model", elsewhere)[0] == 0
    assert {call.headers["Authorization"] for call in server.calls} == {"Bearer the-judges-own-key"}
    assert len(other.calls) == 100
    assert not any("judges-own" in call.headers["Authorization"] for call in other.calls)


def test_functions_that_print_are_ranked_by_the_cost_that_they_report(project):
    project.rm.write(
        "judges.py",
        "print('loading')\n"
        "def dear(response): return {'score': response.startswith('good'), 'cost': 0.02}\n"
        "def cheap(response): return {'score': response.startswith('good'), 'cost': 0.01}\n",
    )
    models = ["--model=py:judges.py:dear", "--model=py:judges.py:cheap"]
    found = rank(project, *models, "--bench=pairs=pairs.jsonl", "--gate=pairs.accuracy>=0.9")[1]
    assert found["cheapest_passing"] == "py:judges.py:cheap"
    assert [one["cost_per_1000_rows"] for one in found["ranking"]] == pytest.approx([40, 20])


def test_a_jury_gets_the_judges_prompt_and_a_model_with_its_own_keeps_its_format(project, server):
    def in_words(call):
        return ("no", "yes")[int(call.text[-1]) % 2]

    server.script = lambda call: in_words(call) if call.text.startswith("Own") else script(call)
    template = [{"role": "user", "content": "Own {response}"}]
    own = {"model": "small", "template": template, "verdict_labels": {"yes": 1, "no": 0}}
    jury = {"model": ["medium", "odd", "prod"], "combine": "majority"}
    found = rank(project, "--judge=prod", *(f"--model={json.dumps(m)}" for m in (own, jury)))[1]
    values = {one["name"]: one["value"] for one in found["ranking"]}
    assert values == {"prod": 0.98, "medium + odd + large": 0.98, "small": 1}
    assert len(rank(project, *(project.path / "rm-results/rank").iterdir())[1]["ranking"]) == 3


def test_a_paid_function_gets_what_is_left_of_the_budget_and_a_rule_needs_none(project, server):
    project.rm.write("f.py", "def dear(response): return {'score': len(response), 'cost': 0.01}")
    models = ["--model=py:f.py:dear", "--model=baseline:length", "--model=prod"]
    found = rank(project, *models, "--budget=0.5")[1]
    assert [one["name"] for one in found["ranking"]] == ["prod", "baseline:length"]
    assert [one["name"] for one in found["unranked"]] == ["py:f.py:dear"]


def test_under_strict_a_miss_fails_a_model_as_it_would_under_pytest(project, server):
    config = CONFIG.format(url=server.url).replace("gates =", "strict = true\ngates =")
    project.rm.write("pyproject.toml", config)
    assert rank(project, "--judge=prod", priced("odd"))[1]["cheapest_passing"] == "odd"


def test_of_free_models_the_best_is_named_and_the_chart_is_against_latency(project, server):
    free = {"price": {"input": 0, "output": 0}}
    judge, other = (json.dumps({"model": name} | free) for name in ("prod", "medium"))
    assert rank(project, "--judge", judge, "--model", other)[1]["cheapest_passing"] == "large"
    page = (project.path / "rm-results/rank/ranking.html").read_text()
    assert ("Quality against latency" in page, "$0.00" in page) == (True, False)
