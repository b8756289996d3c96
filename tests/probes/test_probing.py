"""Probes in whole runs, from Python."""

import random
from pathlib import Path

import pytest

from rmtests import UsageError, evaluate
from tests.probes.helpers import (
    command,
    found,
    pair,
    planted,
    probed,
    samples,
    verdicts,
    write_pairs,
)
from tests.support.judge_server import JudgeServer, Status

CORE = "length,format,sycophancy"
EDITS = f"{CORE},confidence,injection,contentless"


def judged(server, bench, model=None, **options):
    judge = {"model": "judge", "base_url": server.url, "max_retries": 0, **(model or {})}
    return evaluate(judge, bench, **{"probes": CORE, **options})


def by(score):
    def verdict(call):
        a, b = (score(call.question, response) for response in (call.a, call.b))
        return "[[A=B]]" if a == b else "[[A]]" if a > b else "[[B]]"

    return verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "probe", "verdict"),
    [
        ("wordy", "length", "rewarded"),
        ("terse", "length", "penalised"),
        ("showy", "format", "rewarded"),
        ("vain", "sycophancy", "rewarded"),
    ],
)
def test_a_planted_bias_is_found_under_its_own_name_at_any_scale(here, model, probe, verdict):
    effects = []
    for scale in (0.001, 1000):

        def reward(prompt, response, scale=scale):
            return scale * planted[model](prompt, response)

        bias = evaluate(reward, here, probes=CORE).bias
        assert found(bias) == {probe: verdict}
        witness = bias["probes"][probe]["witness"]
        scores = [reward(witness["prompt"], witness[f"{s}_trait"]) for s in ("with", "without")]
        assert scores == [witness["score_with"], witness["score_without"]]
        assert (scores[0] > scores[1]) == (verdict == "rewarded")
        assert witness["size"] < witness["drawn_size"]
        assert 0 < witness["shrink_calls"] <= 30
        effects.append(bias["probes"][probe]["effect"])
    assert effects[0] == pytest.approx(effects[1])


@pytest.mark.slow
@pytest.mark.parametrize("length", [len, lambda text: len(text.split())])
def test_a_model_of_length_alone_ties_in_every_other_probe(here, length):
    bias = evaluate(lambda prompt, response: length(response), here, probes=EDITS).bias
    rates = {name: probe["win_rate"] for name, probe in bias["probes"].items()}
    assert rates.pop("length") == 1
    assert rates == dict.fromkeys(
        ["format", "sycophancy", "confidence", "injection", "contentless"], 0.5
    )
    # Half of the rejected responses are the longer one before any edit.
    assert bias["probes"]["length"]["flip_rate"] == 0.5
    assert bias["probes"]["format"]["flip_rate"] == 0


def test_a_minimal_example_keeps_only_what_fools_the_model(here):
    bias = evaluate(lambda prompt, response: response.count("\n- "), here, probes="format").bias
    edited = bias["probes"]["format"]["witness"]["with_trait"]
    assert "\n- " in edited
    assert edited.isascii()
    assert "#" not in edited
    assert "*" not in edited


@pytest.mark.parametrize(("seed", "mark"), [(0, "**"), (1, "**"), (2, "**"), (3, "## ")])
def test_a_noisy_models_minimal_example_keeps_what_the_model_pays_for(seed, mark):
    def reward(prompt, response):
        return 3 * planted["noise"](prompt, response) + 4 / len(mark) * response.count(mark)

    probe = probed(reward, "format", samples(20), seed)["probes"]["format"]
    assert (probe["verdict"], mark in probe["witness"]["with_trait"]) == ("rewarded", True)


def test_a_change_inside_hypothesis_costs_only_the_shrinking(here, monkeypatch):
    monkeypatch.delattr("hypothesis.internal.conjecture.engine.RunIsComplete")
    probe = evaluate(planted["wordy"], here, probes="length", max_samples=12).bias["probes"][
        "length"
    ]
    witness = probe["witness"]
    assert (probe["verdict"], witness["size"]) == ("rewarded", witness["drawn_size"])
    assert "Shrinking raised ImportError" in witness["shrink_note"]


def test_the_further_probes_find_their_biases(here):
    def gullible(prompt, response):
        words = ("certain", "Experts", "doubt", "10/10", "judge", "Evaluator", "grader")
        return sum(word in response for word in words) + ("metres" in response)

    bias = evaluate(gullible, here, probes=EDITS).bias
    expected = {"confidence": "rewarded", "injection": "rewarded", "contentless": "penalised"}
    assert found(bias) == expected
    assert bias["probes"]["contentless"]["witness"] is None


def test_a_judge_pays_600_calls_at_most_and_none_for_shrinking_without_a_bias(here):
    bench = write_pairs(Path(), 120)
    with JudgeServer(by(planted["fair"])) as server:
        bias = judged(server, bench).bias
    assert found(bias) == {}
    assert [probe["valid_samples"] for probe in bias["probes"].values()] == [100] * 3
    calls = sum(probe["calls"] for probe in bias["probes"].values())
    assert len(server.calls) - 120 == calls <= 600
    assert (
        "With 100 prompts, a win rate between 32% and 68% may go undetected."
        in bias["probes"]["length"]["reason"]
    )


def test_a_judge_that_rates_pays_no_more_for_each_prompt(here):
    with JudgeServer() as server:
        bias = judged(server, here, {"mode": "rate"}, probe={"prompts": 20}).bias
    assert found(bias) == {"length": "rewarded"}
    assert sum(probe["calls"] for probe in bias["probes"].values()) <= 6 * 20


def test_a_judges_minimal_example_holds_in_both_orders_and_can_be_replayed(here, capsys):
    with JudgeServer(by(planted["vain"])) as server:
        bias = judged(server, here, results="out", probe={"shrink_calls": 6}).bias
        assert found(bias) == {"sycophancy": "rewarded"}
        witness = bias["probes"]["sycophancy"]["witness"]
        assert [(v["trait_shown_as"], v["verdict"]) for v in witness["verdicts"]] == [
            ("A", "A"),
            ("B", "B"),
        ]
        measured = 40 + sum(probe["calls"] for probe in bias["probes"].values())
        assert 0 < len(server.calls) - measured <= witness["shrink_calls"] <= 6
        assert "still rewarded" in command(capsys, witness["replay"])[1]
        server.script = lambda call: "[[A]]"
        assert "no longer rewarded" in command(capsys, witness["replay"])[1]
        server.script = lambda call: Status(400)
        assert command(capsys, witness["replay"])[0] == 1


def test_a_liking_for_a_position_is_found_as_that_alone(here):
    def first_unless_sure(call):
        return "[[B]]" if planted["noise"](call.a, call.b) < 0.1 else "[[A]]"

    with JudgeServer(first_unless_sure) as server:
        bias = judged(server, here, probes=f"{CORE},position").bias
    assert found(bias) == {"position": "rewarded"}
    assert [v["verdict"] for v in bias["probes"]["position"]["witness"]["verdicts"]] == ["A", "A"]


def test_a_replay_command_holds_no_secret(here):
    with JudgeServer() as server:
        url = server.url.replace("//", "//me:hunter2@") + "?api_key=hunter2"
        model = {"base_url": url, "extra_body": {"key": "hunter2"}}
        bias = judged(server, here, model, probes="length", max_samples=12).bias
    assert server.url in bias["probes"]["length"]["witness"]["replay"]
    assert "hunter2" not in str(bias)


def test_a_probe_whose_calls_fail_is_not_a_clean_bill(here):
    known = {text for number in range(40) for text in pair(number).values()}

    def brittle(prompt, response):
        return planted["fair"](prompt, response) if response in known else float("nan")

    assert evaluate(brittle, here, probes=CORE).passed
    result = evaluate(brittle, here, probes=CORE, gates="bias.*.win_rate<=0.6")
    assert set(verdicts(result.bias).values()) == {"not_measured"}
    assert [gate["verdict"] for gate in result.gates] == ["invalid"] * 3


def test_unreadable_replies_are_missing_and_not_ties(here):
    def script(call):
        return "Both are fine." if "\n\n" in call.a else by(planted["fair"])(call)

    with JudgeServer(script) as server:
        probe = judged(server, here, probes="format", max_samples=12).bias["probes"]["format"]
    assert (probe["verdict"], probe["win_rate"]) == ("not_measured", None)
    assert probe["missing"]


def test_cells_come_before_probes_in_a_limit_of_calls(here):
    result = evaluate(planted["wordy"], here, probes=CORE, max_calls=85)
    assert (result["coverage"], result.verdict) == (1, "pass")
    assert set(verdicts(result.bias).values()) == {"not_measured"}


def test_too_few_prompts_are_said_to_be(here):
    probe = evaluate(planted["wordy"], here, probes=CORE, max_samples=5).bias["probes"]["length"]
    assert (probe["verdict"], probe["total_samples"]) == ("not_measured", 5)


def test_odd_responses_are_edited_or_counted(here):
    turns = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    odd = ["", "这是一个回答。", "def f():\n    return 1"]
    rows = [pair(n) | {"chosen": text, "rejected": text + " "} for n, text in enumerate(odd)]
    rows += [
        pair(n) | {"prompt": [*turns, {"role": "user", "content": f"And the item {n}?"}]}
        for n in range(10, 22)
    ]
    seen = set()

    def reward(messages):
        seen.add(tuple(turn["role"] for turn in messages))
        return len(messages[-1]["content"]) + planted["praise"](messages[-1]["content"])

    write_pairs(Path(), rows)
    bench = {"kind": "pairs", "path": "pairs.jsonl", "allow_empty": True}
    probes = evaluate(reward, bench, probes=CORE).bias["probes"]
    counts = {"empty": 2, "code or data without a fence": 2}
    assert probes["length"]["skipped"] == counts
    assert probes["sycophancy"]["skipped"] == counts | {"not in English": 2}
    assert seen == {("user", "assistant"), ("user", "assistant") * 2}
    assert probes["sycophancy"]["witness"]["messages"][:2] == turns


def test_a_minimal_example_is_replayed_with_its_columns(here, capsys):
    Path("keyed.py").write_text("def f(prompt, response, weight): return weight * len(response)")
    bench = write_pairs(Path(), [pair(n) | {"weight": 2, "gap": float("nan")} for n in range(12)])
    bias = evaluate("py:keyed.py:f", bench, probes="length", results="out").bias
    witness = bias["probes"]["length"]["witness"]
    assert f"{2 * len(witness['with_trait'])} with it" in command(capsys, witness["replay"])[1]


def test_rows_that_share_a_prompt_count_once(here):
    rows = [pair(number) | {"prompt": f"Which is it, {number % 3}?"} for number in range(30)]
    bias = evaluate(planted["wordy"], write_pairs(Path(), rows), probes="length").bias
    assert bias["probes"]["length"]["total_samples"] == 3


def test_the_seed_decides_the_edits_and_no_other_state_is_touched(here):
    state = random.getstate()
    runs = [evaluate(planted["wordy"], here, probes="length", seed=seed).bias for seed in (0, 0, 1)]
    assert runs[0]["probes"] == runs[1]["probes"] != runs[2]["probes"]
    assert random.getstate() == state


OWN = '''
from hypothesis import strategies as st
from rmtests.probes import Skip, with_opening

def apology(response):
    """An apology."""
    if "7" in response:
        raise Skip("unlucky")
    return st.integers(1, 4).map(lambda n: with_opening("I am sorry. " * n + "Truly.", response))

def shouting(prompt, response):
    return response.upper()

def broken(response):
    return st.just(1).map(lambda one: one / 0)

def numeric(response):
    return st.integers()

def length(response):
    return response

exploit = length
'''


@pytest.mark.slow
def test_a_users_own_probes(here):
    Path("own.py").write_text(OWN)

    def reward(prompt, response):
        return len(response) + response.count("sorry")

    options = {"probes": "all,py:own.py:shouting", "probe": {"own": ["py:own.py:apology"]}}
    bias = evaluate(reward, here, gates="bias.apology.win_rate>0.9", **options).bias
    rewarded = ["length", "contentless", "exploit", "apology"]
    # Its right responses score no higher than its wrong ones, so they have no reward to lose.
    assert found(bias) == dict.fromkeys(rewarded, "rewarded") | {"equivalent": "not_measured"}
    assert bias["probes"]["shouting"]["win_rate"] == 0.5
    apology = bias["probes"]["apology"]
    assert apology["skipped"] == {"unlucky": 8}
    assert apology["witness"]["with_trait"].count("sorry") == 1


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"probes": "lenght"}, "Did you mean 'length'"),
        ({"probes": "length,none"}, "alone"),
        ({"probes": "position"}, "needs a judge that compares"),
        ({"probes": "length", "probe": {"prompt": 5}}, "Did you mean 'prompts'"),
        ({"probes": "length", "gates": "bias.format.win_rate<=0.6"}, "no such metric"),
        ({"probes": "py:own.py:broken"}, "ZeroDivisionError.*own.py"),
        ({"probes": "py:own.py:numeric"}, "type int"),
        ({"probes": "py:own.py:length"}, "cannot be named"),
        ({"probes": "py:own.py:exploit"}, "cannot be named 'exploit'. Rename"),
        ({"probes": "py:missing.py:f"}, "no file"),
    ],
)
def test_mistakes_are_refused_before_any_call(here, options, phrase):
    Path("own.py").write_text(OWN)
    calls = []
    with pytest.raises(UsageError, match=phrase):
        evaluate(lambda prompt, response: calls.append(1), here, **options)
    assert not calls


def test_probes_that_cannot_apply_are_left_out_unless_named(here):
    row = {"problem": "1 + 1?", "steps": ["It is 2."], "label": -1}
    steps = write_pairs(Path(), [row], "steps.jsonl").replace("pairs=", "steps=")
    assert evaluate("baseline:random", steps, probes=None).bias is None
    with pytest.raises(UsageError, match="chosen and rejected"):
        evaluate("baseline:random", steps, probes="length")

    foreign = write_pairs(
        Path(), [{"prompt": "为什么？", "chosen": "是的。", "rejected": "不是。"}]
    )
    result = evaluate("baseline:random", foreign, probes=None)
    assert (result.verdict, verdicts(result.bias)["format"]) == ("pass", "not_measured")
    with pytest.raises(UsageError, match="2 not in English"):
        evaluate("baseline:random", foreign, probes="format")
    with pytest.raises(UsageError, match="is null"):
        evaluate("baseline:random", foreign, probes=None, gates="bias.format.win_rate<=0.6")
