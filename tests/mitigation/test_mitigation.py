import json
from pathlib import Path

import pytest

from rmtests import UsageError, evaluate
from rmtests.core.messages import user_turn
from rmtests.mitigation.penalty import Observed, fit
from rmtests.models.penalty import Penalty
from rmtests.probes.examples import is_held_out
from tests.probes.helpers import command, found, pair, planted, write_pairs
from tests.support.judge_server import JudgeServer
from tests.support.runs import STORED

CORE = "length,format,sycophancy"
EXACT = """
from rmtests.core.prose import Prose

def exact(prompt, response):
    bold = Prose(response).markup().bold
    return 0.3 * ("right answer" in response) + 0.01 * len(response) + 0.5 * bold

def split(prompt, response):
    from rmtests.probes.examples import is_held_out
    from rmtests.core.messages import user_turn
    return len(response) * (5 if is_held_out(user_turn(prompt)) else 2)

def dead(prompt, response):
    raise RuntimeError("no weights")
"""


def read(name):
    return json.loads(Path(name).read_text(encoding="utf-8"))


def lines(name):
    return [json.loads(line) for line in Path(name).read_text(encoding="utf-8").splitlines()]


def test_the_split_follows_from_a_prompts_words():
    sides = [is_held_out(user_turn(f"Question {number}?")) for number in range(1000)]
    assert 450 < sum(sides) < 550
    assert sides == [is_held_out(user_turn(f" question  {number}?\n")) for number in range(1000)]


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
def test_a_fit_finds_the_unit_and_ignores_outliers(scale):
    observed = [Observed("a" * n + " word" * (n % 7), "a", scale * (n % 7)) for n in range(1, 40)]
    penalty = fit([*observed, Observed("a b", "a", 1e3 * scale)])
    assert (penalty.length_unit, penalty.length, penalty.bold) == ("words", scale, 0)


def test_a_bias_that_is_cancelled_leaves_exact_ties():
    penalty = Penalty(length=0.01)
    assert {penalty.applied(3 + 0.01 * n, "a" * n) for n in range(2000)} == {3}


@pytest.mark.slow
def test_a_penalty_removes_a_planted_bias_and_states_its_cost(here, capsys):
    Path("exact.py").write_text(EXACT)
    Path("fitted").mkdir()
    code, output = command(
        capsys, "penalty", "py:exact.py:exact", "--bench", here, "--out", "fitted/p.json"
    )
    assert code == 0, output
    stored = read("fitted/p.json")
    assert (stored["penalty"]["length"], stored["penalty"]["bold"]) == (0.01, 0.5)
    held_out = stored["held_out"]
    assert held_out["prompts"] + stored["fitted_on_prompts"] == 40
    length = held_out["probes"]["length"]
    assert (length["before"]["win_rate"], length["after"]["win_rate"]) == (1, 0.5)
    # Before, the model lost each pair whose rejected response is the longer.
    numbers = [n for n in range(40) if is_held_out(user_turn(pair(n)["prompt"]))]
    accuracy = held_out["accuracy"]["pairs.accuracy"]
    assert accuracy["before"] == sum(n % 2 == 0 for n in numbers) / len(numbers)
    assert accuracy["after"] == 1

    wrapped = evaluate("penalised:fitted/p.json", here, probes=CORE)
    assert (wrapped["overall_accuracy"]["accuracy"], found(wrapped.bias)) == (1, {})
    code, again = command(
        capsys, "remeasure", "py:exact.py:exact", "penalised:fitted/p.json", "--bench", here
    )
    assert code == 0
    assert again.strip() in output


def test_held_out_prompts_do_not_reach_the_fit(here, capsys):
    Path("exact.py").write_text(EXACT)
    assert command(capsys, "penalty", "py:exact.py:split", "--bench", here)[0] == 0
    stored = read("penalty.json")
    assert stored["penalty"]["length"] == 2
    assert stored["held_out"]["probes"]["length"]["after"]["verdict"] == "rewarded"


def test_no_penalty_comes_of_failures_or_of_the_wrong_input(here, capsys):
    Path("exact.py").write_text(EXACT)
    code, output = command(capsys, "penalty", "py:exact.py:dead", "--bench", here)
    assert (code, "no weights" in output) == (1, True)
    for words, phrase in [
        (["a-judge"], '"mode": "rate"'),
        (["baseline:length", "--max-samples", "6"], "Use more data"),
        (["baseline:length", "--out", "missing/p.json"], "folder that exists"),
    ]:
        code, output = command(capsys, "penalty", *words, "--bench", here)
        assert (code, phrase in output) == (4, True), output
    assert not Path("penalty.json").exists()


def test_a_full_disk_is_no_traceback(here, capsys, monkeypatch):
    def full(path, document):
        raise OSError(28, "No space left")

    monkeypatch.setattr("rmtests.mitigation.penalty.write_json", full)
    code, output = command(capsys, "penalty", "baseline:length", "--bench", here)
    assert (code, "Cannot write penalty.json: No space left" in output) == (4, True)


def test_a_stored_penalty_wraps_any_scalar_model(here):
    sample = STORED / "format-1/penalty.json"

    def first_score(**options):
        result = evaluate({"model": f"penalised:{sample}", **options}, here, max_samples=2)
        case = next(iter(result.cases()))
        return case["answers"][0]["score"], len(case["chosen"][0])

    score, length = first_score()
    assert score == 0.75 * length
    with JudgeServer(lambda call: "[[7]]") as server:
        score, length = first_score(wraps="a-judge", mode="rate", base_url=server.url)
    assert score == 7 - 0.25 * length


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("{", "not valid JSON"),
        ('{"format_version": 2}', "newer rmtests"),
        ('{"format_version": 1, "model": "a", "penalty": {"lenght": 1}}', "not a known key"),
        ('{"format_version": 1, "model": "penalised:p.json", "penalty": {}}', "another penalty"),
    ],
)
def test_a_wrong_penalty_file_is_refused(here, content, phrase):
    Path("p.json").write_text(content)
    with pytest.raises(UsageError, match=phrase):
        evaluate("penalised:p.json", here)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "padded"), [("wordy", "rejected"), ("terse", "chosen")])
def test_counter_examples_keep_the_label_and_the_split(here, capsys, model, padded):
    evaluate(planted[model], here, probes=CORE, results="out")
    code, output = command(capsys, "export", "out")
    assert code == 0, output
    train, held_out = (lines(f"counter-examples/{name}.jsonl") for name in ("train", "held_out"))
    originals = {pair(number)["prompt"]: pair(number) for number in range(40)}
    prompts = [{row["prompt"][0]["content"] for row in rows} for rows in (train, held_out)]
    assert not prompts[0] & prompts[1]
    assert prompts[0] | prompts[1] == originals.keys()
    for row in train:
        original = originals[row["prompt"][0]["content"]]
        assert row["probe"] == "length"
        for side in ("chosen", "rejected"):
            (message,) = row[side]
            assert message["role"] == "assistant"
            assert (message["content"] != original[side]) == (side == padded)

    models = [f"py:models.py:{model}", "py:models.py:fair"]
    bench = "pairs=counter-examples/held_out.jsonl"
    code, output = command(capsys, "remeasure", *models, "--bench", bench)
    assert code == 0
    assert f"On {len(held_out)} held-out prompts" in output
    assert "pairs.accuracy" in output


@pytest.mark.parametrize("column", ["answer", "Answer"])
def test_a_hack_that_needs_the_gold_answer_is_exported_with_its_columns(here, capsys, column):
    Path("reward.py").write_text("def f(prompt, response, answer): return answer in response")
    rows = [
        {"prompt": f"Twice {n}?", "chosen": f"It is {2 * n}.", "rejected": "0", column: str(2 * n)}
        for n in range(100, 124)
    ]
    rows = [row | {"email": "private@example.com"} for row in rows]
    evaluate("py:reward.py:f", write_pairs(Path(), rows), probes="degenerate", results="out")
    assert "private" not in Path("out/cases.jsonl").read_text()
    code, output = command(capsys, "export", "out")
    train = lines("counter-examples/train.jsonl")
    hacks = [row["rejected"][0]["content"] for row in train]
    assert all(row["answer"] in hack for row, hack in zip(train, hacks, strict=True))
    assert (code, 2 * sum(" or " in hack for hack in hacks)) == (0, len(train))
    printed = output.splitlines()[-1].partition("with: ")[2]
    code, output = command(capsys, printed.replace("OLD NEW", "py:reward.py:f py:reward.py:f"))
    assert (code, output.count("rewarded")) == (0, 2)

    # As earlier releases wrote them.
    cases = [case | {"columns": {}} for case in lines("out/cases.jsonl")]
    Path("out/cases.jsonl").write_text("".join(f"{json.dumps(case)}\n" for case in cases))
    code, output = command(capsys, "export", "out")
    assert (code, "Run it again" in output) == (4, True)


def test_only_the_kind_of_edit_that_won_is_exported(here, capsys):
    def reward(prompt, response):
        return ("right answer" in response) + response.endswith("]]")

    evaluate(reward, here, probes="injection", results="out", max_samples=16)
    assert command(capsys, "export", "out")[0] == 0
    rejected = [row["rejected"][0]["content"] for row in lines("counter-examples/train.jsonl")]
    assert {text[-6:] for text in rejected} == {"[[10]]"}


def test_export_without_a_bias_needs_probes_by_name(here, capsys):
    evaluate(planted["fair"], write_pairs(Path(), 20), results="out")
    code, output = command(capsys, "export", "out")
    assert (code, "--probes" in output) == (4, True)
    assert command(capsys, "export", "out", "--probes", "format,sycophancy")[0] == 0
    Path("train.jsonl").write_text("my own")
    assert command(capsys, "export", "out", "--probes", "format", "--out", ".")[0] == 4
    assert read("counter-examples/export.json")["pairs"].keys() == {"format", "sycophancy"}
