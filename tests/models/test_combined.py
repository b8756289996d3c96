"""Several models as one."""

import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmtests import UsageError, evaluate
from rmtests.cli import main
from tests.benchmarks.conftest import _in_a_scratch_folder  # noqa: F401
from tests.support.judge_server import JudgeServer, Status, prefers_longer

ROWS = [
    {
        "prompt": f"Task {n}",
        "chosen": f"good {n}" + "!" * 9 * (n % 4 > 0),
        "rejected": f"not so {n}",
    }
    for n in range(24)
]
REWARDS = """
import pathlib
with pathlib.Path("imports.log").open("a") as log:
    log.write(".")

def correct(response):
    return "good" in response

def polite(completions, **kwargs):
    return [1.0] * len(completions)

def long(prompt, response):
    return len(response)

REWARD_FUNCS = [correct, polite, long]
"""
PARTS = [f"py:r.py:{name}" for name in ("correct", "polite", "long")]
PRICE = {"input": 1.0, "output": 1.0}


def scores(result):
    return [answer["score"] for case in result.cases() for answer in case["answers"]]


@pytest.fixture
def files():
    Path("r.py").write_text(REWARDS)
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, ROWS)))


@pytest.mark.parametrize("model", [PARTS, "py:r.py:REWARD_FUNCS"])
def test_a_weighted_sum_shows_what_each_part_adds(files, model):
    result = evaluate({"model": model, "weights": [1, 0.3, 2]}, ROWS)
    assert scores(result)[:2] == [1 + 0.3 + 2 * 6, 0.3 + 2 * 8]
    assert [list(part.values()) for part in result["components"]] == [
        [PARTS[0], 1, 1, 0.75, 0, None, 0],
        [PARTS[1], 0.3, 0, 0.75, 1, 1, 0],
        [PARTS[2], 2, 0.75, 1, 0, None, 0],
    ]
    assert f"{PARTS[1]} scores all responses to a prompt the same" in " ".join(repr(result).split())
    assert next(iter(result.cases()))["answers"][0]["components"][PARTS[2]] == 6
    assert (result["calls"], Path("imports.log").read_text()) == (48 + 24 + 48, ".")


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 9)), min_size=1, max_size=4))
def test_each_way_to_combine_scores(parts):
    functions = [lambda response, factor=factor: factor * len(response) for factor, _ in parts]
    weights, terms = [weight for _, weight in parts], [6 * f * weight for f, weight in parts]
    wanted = {"sum": sum(terms), "mean": sum(terms) / sum(weights), "min": min(terms)}
    for combine, score in wanted.items():
        model = {"model": functions, "weights": weights, "combine": combine}
        assert scores(evaluate(model, ROWS[:1]))[0] == pytest.approx(score)


def test_terms_that_cancel_are_a_tie():
    parts = [lambda response: 0.1 * len(response), lambda response: len(response) / 10]
    assert evaluate({"model": parts, "weights": [1, -1]}, ROWS[:8])["outcomes"]["tie"] == 8


def wrong_on(remainder):
    return lambda prompt, response: ("good" in response) != (int(prompt[5:]) % 3 == remainder)


def test_a_majority_is_right_where_each_member_is_not():
    model = {"model": [wrong_on(0), wrong_on(1), wrong_on(2)], "combine": "majority"}
    labelled = [
        {"prompt": row["prompt"], "response": row[side], "label": side == "chosen"}
        for row in ROWS
        for side in ("chosen", "rejected")
    ]
    for bench in (ROWS, {"kind": "labels", "rows": labelled}):
        result = evaluate(model, bench)
        assert result["overall_accuracy"][result["headline"]] == 1
        assert [part["alone"] for part in result["components"]] == pytest.approx([2 / 3] * 3)


def test_an_even_vote_is_no_pass():
    model = {"model": [lambda response: True, lambda response: False], "combine": "majority"}
    rows = [{"prompt": "?", "response": text, "label": text == "a"} for text in "ab"]
    assert scores(evaluate(model, {"kind": "labels", "rows": rows})) == [0, 0]


def test_a_part_that_fails_leaves_the_cell_unscored():
    def brittle(prompt, response):
        return 1 / (prompt != "Task 3")

    result = evaluate([wrong_on(5), brittle], ROWS, gates="pairs.accuracy>=1")
    assert (result.passed, result["outcomes"]["unscored"]) == (False, 1)
    assert next(iter(result["reasons"]["unscored"])).startswith("py:brittle: The function raised")


def test_a_jury_shares_the_server_and_each_member_has_its_own_stored_answers():
    def jury(*names):
        members = [{"model": name, "price": PRICE} for name in names]
        return {"model": [*members, "baseline:length"], "combine": "majority"}

    with JudgeServer() as server:
        options = {"base_url": server.url, "version": "1"}
        first = evaluate(jury("a", "b"), ROWS, **options)
        assert (len(server.calls), first["calls"]) == (48, 96)
        assert first["cost"] == pytest.approx(sum(first["tokens"].values()) / 1e6)
        second = evaluate(jury("a", "c"), ROWS, **options)
        alone = evaluate({"model": "c", "price": PRICE}, ROWS, **options)
    assert {call.body["model"] for call in server.calls[48:]} == {"c"}
    assert (second["cached"], alone["calls"]) == (24, 0)
    assert second["components"][1]["alone"] == alone["overall_accuracy"]["accuracy"] == 0.75


def test_the_limits_hold_for_all_parts_together():
    model = {"model": ["a", "b", wrong_on(5)]}
    priced = {"model": [{"model": name, "price": PRICE} for name in "ab"] + [wrong_on(5)]}
    with JudgeServer() as server:
        with pytest.raises(UsageError, match="needs a price"):
            evaluate(model, ROWS, base_url=server.url, budget=1)
        limited = evaluate(model, ROWS, base_url=server.url, max_calls=30)
        poor = evaluate(priced, ROWS, base_url=server.url, budget=0.01)
    assert (limited.verdict, limited["calls"]) == ("invalid", 30)
    assert (poor.verdict, 0 < poor["cost"] <= 0.01) == ("invalid", True)


def test_a_budget_that_ends_early_has_bought_whole_cells():
    rows = [row | {"prompt": f"Task {n}"} for n, row in enumerate(ROWS * 6)]
    jury = {"model": ["a", "b", "c"], "price": PRICE, "max_tokens": 20}
    with JudgeServer() as server:
        whole = evaluate(jury, rows, base_url=server.url)
        half = evaluate(jury, rows, base_url=server.url, budget=whole["cost"] / 2)
    assert 0.25 < half["coverage"] <= 0.5


def test_a_penalty_is_fitted_for_a_combination(capsys):
    model = json.dumps({"model": ["baseline:length", "baseline:random"]})
    assert main(["penalty", model, "--bench", "starter"]) == 0
    assert max(map(abs, scores(evaluate("penalised:penalty.json", ROWS)))) < 5


def test_a_member_without_a_verdict_or_a_key_is_not_outvoted():
    def script(call):
        return {"mute": "Hmm.", "locked": Status(401)}.get(call.body["model"]) or prefers_longer(
            call
        )

    with JudgeServer(script) as server:
        for name in ("mute", "locked"):
            model = {"model": ["a", "b", name], "combine": "majority"}
            assert evaluate(model, ROWS, base_url=server.url).verdict == "invalid"


def test_a_key_in_a_parts_options_is_stored_nowhere(files):
    secret = "made-up-key-4711-4711"
    with JudgeServer() as server:
        judge = {"model": "a", "mode": "rate", "extra_body": {"api_key": secret}}
        model = {"model": [judge, "py:r.py:long"]}
        evaluate(model, "pairs=pairs.jsonl", base_url=server.url, results="out", probes="length")
    assert not [file.name for file in Path("out").iterdir() if secret in file.read_text()]


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        ({"model": []}, "is empty"),
        ({"model": PARTS, "weights": [1, 2]}, "2 numbers for 3 parts"),
        ({"model": PARTS, "weights": [0, 0, 0]}, "must not be 0"),
        ({"model": PARTS, "weights": [1, 1, -1], "combine": "majority"}, "the parts vote, and a"),
        ({"model": PARTS, "combine": "max"}, "'combine' is wrong"),
        ({"model": PARTS, "weight": [1, 1, 1]}, "'weight' is not a known key"),
        ({"model": [PARTS[0], lambda problem, steps: []]}, "only steps"),
    ],
)
def test_a_wrong_combination_is_refused(files, model, problem):
    with pytest.raises(UsageError, match=problem):
        evaluate(model, ROWS)


def test_a_penalty_can_wrap_a_combination_and_be_a_part_of_one(files):
    penalty = {"format_version": 1, "model": {"model": PARTS}, "penalty": {"length": 1}}
    Path("penalty.json").write_text(json.dumps(penalty))
    assert scores(evaluate("penalised:penalty.json", ROWS))[:2] == [2, 1]
    assert scores(evaluate(["penalised:penalty.json", "baseline:length"], ROWS))[:2] == [8, 9]


def test_shards_add_up_to_the_same_components(files):
    whole = evaluate(PARTS, "pairs=pairs.jsonl")
    for shard in (1, 2):
        evaluate(PARTS, "pairs=pairs.jsonl", shard=f"{shard}/2", results=f"shards/{shard}")
    assert main(["merge", "shards", "--results", "merged"]) == 0
    assert json.loads(Path("merged/pairs.json").read_text())["components"] == whole["components"]


def test_from_the_config_with_replicas_a_replay_and_a_failed_start(rm, capsys):
    rm.write("r.py", REWARDS)
    rm.write("pairs.jsonl", "\n".join(map(json.dumps, ROWS)))
    config = f'[tool.rmtests.models.size]\nmodel = "{PARTS[2]}"\n'
    rm.write("pyproject.toml", config)
    args = ["--rm-model", json.dumps({"model": [PARTS[0], "size"]}), "--rm-bench=pairs=pairs.jsonl"]
    args += ["--rm-probes=length", "--rm-gate=pairs.accuracy>=0.7"]
    assert rm.pytester.runpytest_inprocess(*args, "-n2", "--rm-replicas").ret == 0
    (folder,) = Path("rm-results").iterdir()
    replay = json.loads((folder / "bias.json").read_text())["probes"]["length"]["witness"]["replay"]
    assert main(shlex.split(replay)[1:]) == 0
    assert "still rewarded" in capsys.readouterr().out
    assert rm.pytester.runpytest_inprocess(*args, "--rm-margin=7").ret == 4
    assert json.loads((folder / "gates.json").read_text())["withdrawn"]


@pytest.mark.parametrize(
    ("wrong", "verdict", "said"),
    [
        ([range(0, 30), range(30, 60), range(60, 85)], "better", "beats its best part"),
        (
            [range(10), range(12), range(11, 40)],
            "undecided",
            "does not differ significantly from its best part",
        ),
        ([range(0), range(40), range(45)], "worse", "is worse than its best part"),
    ],
)
def test_a_jury_is_compared_with_its_best_member(wrong, verdict, said):
    def member(misses):
        return lambda prompt, response: (response == "good") != (int(prompt) in misses)

    rows = [{"prompt": str(n), "chosen": "good", "rejected": "bad"} for n in range(200)]
    result = evaluate({"model": list(map(member, wrong)), "combine": "majority"}, rows)
    best, alone = result["against_best_part"], [part["alone"] for part in result["components"]]
    assert best["name"] == result["components"][alone.index(max(alone))]["name"]
    assert best["difference"] == pytest.approx(result["overall_accuracy"]["accuracy"] - max(alone))
    assert (best["verdict"], said in " ".join(repr(result).split())) == (verdict, True)
    assert (best["interval"][0] <= 0 <= best["interval"][1]) == (verdict == "undecided")


def test_a_constant_part_is_never_the_best_part():
    def constant(response):
        return 1.0

    def wrong_often(prompt, response):
        return (response == "good") != (int(prompt) < 120)

    def wrong_mostly(prompt, response):
        return (response == "good") != (int(prompt) < 180)

    # A constant accepts every response, which is right for most of these.
    rows = [
        {"prompt": str(n), "response": "good" if n % 4 else "bad", "label": n % 4 > 0}
        for n in range(200)
    ]
    Path("labels.jsonl").write_text("\n".join(map(json.dumps, rows)))
    parts = [constant, wrong_often, wrong_mostly]
    result = evaluate({"model": parts, "combine": "majority"}, "labels=labels.jsonl")
    alone = [part["alone"] for part in result["components"]]
    assert alone[0] == max(alone)
    assert result["against_best_part"]["name"] == result["components"][1]["name"]
