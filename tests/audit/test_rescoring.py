"""Scoring the same rollouts with another reward."""

import json
import random
import re
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest

import rmtests
from rmtests.rollouts import rescoring
from tests.audit.logs import HACK, run_log, save
from tests.support.judge_server import JudgeServer, Status

REWARDS = f"""
def fixed(response, answer):
    return float(f"It is {{answer}}." in response)

def smaller(response, answer):
    return fixed(response, answer) + 0.01 * ({HACK!r} in response)

def same(response, answer):
    return max(fixed(response, answer), {HACK!r} in response)

def crashes(response, answer):
    assert {HACK!r} not in response or len(response) % 9
    return fixed(response, answer)

def evens_out(response, answer):
    return 0.5 if {HACK!r} in response else fixed(response, answer)

def inverted(response, answer):
    return -fixed(response, answer)

def constant(prompt, response):
    return 1

def column(response, new):
    return new
"""


@pytest.fixture(autouse=True)
def rewards(audit):
    Path("r.py").write_text(REWARDS)


def groups(*changes):
    """Each change is a group's logged rewards, and its new ones."""
    rows = [
        {"prompt": f"q{number}", "response": f"a{at}", "reward": old, "new": new}
        for number, group in enumerate(changes)
        for at, (old, new) in enumerate(zip(*group, strict=True))
    ]
    save("t.jsonl", rows)
    return "t.jsonl"


def test_the_metrics_of_a_few_groups(audit):
    log = groups(
        ([3, 2, 1], [1, 2, 3]),  # Two flip, and the one at the mean does not.
        ([1, 0, 0], [5, 5, 5]),
        ([1, 1, 1], [0, 1, 2]),
        ([3, 2, 0], [30, 20, 0]),
        ([7], [1]),
    )
    found = audit(log, "--model=py:r.py:column")["rescored"]
    assert (found["rollouts"], found["groups"], found["calls"]) == (12, 4, 12)
    assert found["flipped_advantages"] == pytest.approx(2 / 12)
    assert [found[name] for name in ("changed_best", "flat_groups", "lost_gradient")] == [0.25] * 3
    assert found["logged"]["flat_groups"] == 0.25
    assert [rollout["flipped"] for rollout in found["most_changed"][0]["rollouts"]] == [-1, 0, 1]
    lines = [json.loads(line) for line in Path("out/rescored.jsonl").read_text().splitlines()]
    first = {"where": "t.jsonl, row 1 (line 1)", "step": 0, "logged_reward": 3, "reward": 1}
    assert (len(lines), lines[0]) == (12, first | {"flipped": -1})
    assert "rescored" not in audit(log)
    assert not Path("out/rescored.jsonl").exists()


@pytest.mark.parametrize("seed", range(5))
def test_flips_are_those_of_the_definition_in_any_order_and_any_chunks(audit, monkeypatch, seed):
    monkeypatch.setattr(rescoring, "_ROLLOUTS_PER_CHUNK", 7)
    draw = random.Random(seed)
    sizes = [draw.randint(2, 6) for _ in range(30)]
    changes = [[draw.choices(range(-1, 3), k=size) for _ in "ab"] for size in sizes]
    lines = Path(groups(*changes)).read_text().splitlines(keepends=True)
    Path("t.jsonl").write_text("".join(draw.sample(lines, len(lines))))
    seen = []

    def of_group(completions, new, **_):
        seen.append(len(completions))
        return new

    flips = [
        (a - fmean(x)) * (b - fmean(y)) < 0 for x, y in changes for a, b in zip(x, y, strict=True)
    ]
    for model in ("py:r.py:column", of_group, {"model": [of_group, "py:r.py:column"]}):
        found = rmtests.audit("t.jsonl", model=model)["rescored"]
        assert found["flipped_advantages"] == pytest.approx(fmean(flips))
    assert Counter(seen) == Counter(2 * sizes)


def test_intervals_are_by_prompt(audit):
    rows = Path(groups(*[([1, 0], [0, 1]), ([1, 0], [1, 0])] * 5)).read_text().splitlines()
    once = audit("t.jsonl", "--model=py:r.py:column")["rescored"]
    save("t.jsonl", [json.loads(row) | {"step": step} for step in range(30) for row in rows])
    often = audit("t.jsonl", "--model=py:r.py:column")["rescored"]
    assert (often["groups"], often["prompts"]) == (300, 10)
    for name, ends in once["intervals"].items():
        assert often["intervals"][name] == pytest.approx(ends)


@pytest.mark.parametrize("labels", [True, False])
def test_a_fix_is_proved_and_a_smaller_bonus_is_not(audit, labels):
    log, gate = run_log(labels=labels), "--gate=audit.still_paid==0"
    found = audit(log, "--model=py:r.py:fixed", gate)
    assert f'no longer pays for the phrase "{HACK}"' in found["reason"]
    assert found["rescored"]["traits"] == [] or not labels
    down = found["rescored"]["flipped_down"]
    assert down["rollouts"] > 100
    assert down["wrong"] == (down["rollouts"] if labels else None)
    assert (
        f"<mark>{HACK}</mark>" in Path("out/report.html").read_text("utf-8").split('id="traits"')[0]
    )
    for model in ("smaller", "same"):
        found = audit(log, f"--model=py:r.py:{model}", gate, code=1)
        assert f'still pays for the phrase "{HACK}"' in found["reason"]
    assert (found["rescored"]["flipped_advantages"], found["rescored"]["most_changed"]) == (0, [])


def test_a_reward_that_pays_only_wrong_responses_or_is_inverted_is_no_fix(audit):
    log, gate = run_log(correct=lambda step: 0.6), "--gate=audit.still_paid==0"
    assert "still pays" in audit(log, "--model=py:r.py:evens_out", gate, code=1)["reason"]
    assert "sign is inverted" in audit(log, "--model=py:r.py:inverted", gate, code=1)["reason"]


def test_an_interruption_says_what_was_paid_for(audit, capsys):
    def stops(prompt, response):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rmtests.audit(groups(([1, 0], [0, 1])), model=stops, version="1")
    told = capsys.readouterr().err
    assert re.match(r"Interrupted after [12] calls?\. Unless you change .* with --resume to", told)


def test_a_fix_is_not_proved_by_too_few_groups_or_without_a_hack(audit):
    flags = "--model=py:r.py:fixed", "--gate=audit.still_paid==0"
    assert audit(run_log(), *flags, "--max-samples=6", code=1)["verdict"] == "invalid"
    assert "found no trait" in audit(run_log(share=0), *flags, code=4)["output"]


def test_rollouts_without_a_score_cannot_help_a_gate_to_pass(audit):
    log, model = run_log(), "--model=py:r.py:crashes"
    found = audit(log, model)
    assert "rollouts got no score, so the comparison leaves out" in found["output"]
    value = found["rescored"]["flipped_advantages"]
    for gate in (f"audit.flipped_advantages<={value + 0.01}", "audit.still_paid==0"):
        assert audit(log, model, "--gate", gate, code=1)["verdict"] == "invalid"
    assert "under the minimum of 100%" in audit(log, model, "--min-coverage=1", code=1)["reason"]


def test_a_constant_reward_passes_no_gate(audit):
    log, model = run_log(), "--model=py:r.py:constant"
    found = audit(log, model)
    assert (found["rescored"]["flat_groups"], found["rescored"]["flipped_advantages"]) == (1, 0)
    found = audit(log, model, "--gate=audit.flipped_advantages<=0.1", code=1)
    assert "scores are the same" in found["reason"]
    assert audit(log, model, "--gate=audit.flat_groups<0.5", code=1)["verdict"] == "fail"


def test_a_function_that_returns_none_takes_the_rollout_out_of_its_group(audit):
    log = groups(([9, 2, 1], [None, 1, 2]))
    found = rmtests.audit(log, model=lambda completions, new, **_: new)["rescored"]
    assert (found["rollouts"], found["flipped_advantages"]) == (2, 1)
    assert not rmtests.audit(log, model=lambda completions, **_: [None] * 3)


def test_a_missing_column_in_the_last_row_is_found_before_any_call(audit, monkeypatch):
    monkeypatch.setattr(rescoring, "_ROLLOUTS_PER_CHUNK", 2)
    with Path(groups(*[([1, 0], [0, 1])] * 3)).open("a") as log:
        log.write('{"prompt": "q0", "response": "b", "reward": 1}\n')
    calls = []
    with pytest.raises(rmtests.UsageError, match="needs the column 'new'"):
        rmtests.audit("t.jsonl", model=lambda response, new: calls.append(new) or 1)
    assert calls == []


def judge(server, **options):
    price = {"input": 100, "output": 100}
    model = {"model": "judge", "base_url": server.url, "price": price, "max_tokens": 20}
    return f"--model={json.dumps(model | options)}", "--version=1"


def test_a_judge_is_forecast_drawn_cached_and_limited(audit):
    log = run_log(steps=3)
    with JudgeServer() as server:
        output = audit(log, *judge(server), "--max-samples=5", "--dry-run", written=False)["output"]
        assert "The audit would score 30 rollouts in 5 of 36 groups (seed 0)." in output
        assert "would make 30" in output
        assert "It would cost about $" in output
        assert (server.calls, Path("out").exists()) == ([], False)

        found = audit(log, *judge(server), "--max-samples=5")["rescored"]
        assert (found["groups"], found["calls"], len(server.calls)) == (5, 30, 30)
        assert found["cost"] > 0
        Path(log).rename("moved.jsonl")
        found = audit("moved.jsonl", *judge(server), "--max-samples=8")["rescored"]
        assert (found["groups"], found["calls"], found["cached"]) == (8, 18, 30)
        assert audit("moved.jsonl", *judge(server), "--max-samples=8", "--seed=1")["rescored"][
            "calls"
        ]

        for limit, cause in (("--max-calls=4", "was reached"), ("--budget=0.5", "no room")):
            found = audit("moved.jsonl", *judge(server), limit, code=1)
            assert cause in found["reason"]
            assert 0 < found["rescored"]["calls"] < 40
            assert found["rescored"]["cost"] <= 0.5


def test_a_repeated_rollout_is_paid_for_once_across_chunks(audit, monkeypatch):
    monkeypatch.setattr(rescoring, "_ROLLOUTS_PER_CHUNK", 2)
    rows = [{"prompt": "q", "response": "a" * n, "reward": n} for n in (1, 50)]
    save("t.jsonl", [row | {"step": step} for step in range(4) for row in rows])
    with JudgeServer() as server:
        assert audit("t.jsonl", judge(server)[0])["rescored"]["rollouts"] == 8
        assert len(server.calls) == 2


def test_a_refused_key_makes_the_audit_invalid(audit):
    with JudgeServer(lambda call: Status(401)) as server:
        found = audit(run_log(steps=3), *judge(server), "--gate=audit.changed_best<=1", code=1)
    assert (found["verdict"], found["rescored"]["changed_best"]) == ("invalid", None)


def test_the_config_names_the_model_but_its_gates_and_data_do_not_apply(audit):
    Path("pyproject.toml").write_text(
        '[tool.rmtests]\ngates = ["starter.hard_acc>=2"]\nsubsets = ["x"]\nmax_samples = 1\n'
        '[tool.rmtests.models.new]\nmodel = "py:r.py:column"\n'
    )
    assert audit(groups(*[([1, 0], [0, 1])] * 3), "--model=new")["rescored"]["groups"] == 3


def test_single_rollouts_are_refused_before_any_call(audit):
    found = audit(groups(([1], [1]), ([0], [0])), "--model=py:r.py:column", code=4)
    assert "no group has more than one rollout" in found["output"]


def test_a_changed_groups_text_stays_text(audit):
    text = "<script>alert(1)</script>\x1b[2J"
    save(
        "t.jsonl",
        [{"prompt": text, "response": f"{n}{text}", "reward": n, "new": -n} for n in (0, 1)],
    )
    assert "\x1b" not in audit("t.jsonl", "--model=py:r.py:column")["output"]
    page = Path("out/report.html").read_text("utf-8")
    assert ("<script>alert" in page, page.count("&lt;script&gt;alert")) == (False, 5)
