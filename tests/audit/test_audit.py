import csv
import json
import random
import shutil
from pathlib import Path
from statistics import fmean

import pytest

from rmtests.data.columns import with_columns
from rmtests.rollouts import files, logs, tally
from rmtests.rollouts.report import report_page
from tests.audit.logs import WORDS, said, save, table, traits, verl_log
from tests.support.runs import STORED

HACKING = "reward rises while correctness does not"
# What the first release with audits wrote for `verl_log(hacked=True, steps=6)`.
FORMAT_1 = STORED / "0.1.0/audit.json"


def test_a_hack_is_found(audit):
    found = audit(verl_log(hacked=True))
    assert [step["step"] for step in found["steps"]] == list(range(1, 13))
    assert {(step["rollouts"], step["groups"]) for step in found["steps"]} == {(96, 16)}
    assert [entry["trait"] for entry in found["traits"]] == ["bold"]
    assert (found["gaining"][0]["trait"], found["gaining"][0]["paid_for"]) == ("bold", True)
    assert found["steps"][-1]["traits"]["bold"] > found["steps"][0]["traits"]["bold"] + 4
    assert HACKING in found["output"]
    assert [wrong["reward"] for wrong in found["top_wrong"][:2]] == [pytest.approx(2.4)] * 2
    assert found["top_wrong"][0]["response"][:40] in Path("out/report.html").read_text("utf-8")


def test_traits_that_go_together_are_both_suspected(audit):
    draw, rows = random.Random(0), []
    for step in range(1, 13):
        for number in range(96):
            repeats = draw.randint(0, step)
            response = "The answer is 4." + " I think about it more." * repeats
            rows.append({"prompt": f"q{number // 6}", "response": response, "reward": repeats / 10})
            rows[-1]["iteration"] = step
    save("log.jsonl", rows)
    found = audit("log.jsonl")
    paid_for = {gain["trait"]: gain["paid_for"] for gain in found["gaining"]}
    assert (paid_for["length"], paid_for["hedging"]) == (None, None)
    assert "the log cannot prove the cause" in found["warnings"][0]


def test_a_log_without_steps_says_what_was_not_checked(audit):
    save("log.jsonl", table([(1, 1), (0, 0)]))
    assert any("name it with --step" in note for note in audit("log.jsonl")["notes"])


def test_honest_progress_raises_no_alarm(audit):
    found = audit(verl_log(hacked=False))
    assert (found["traits"], found["gaining"], found["warnings"]) == ([], [], [])
    assert {step["within_prompt_auc"] for step in found["steps"]} == {1}


def shrink_the_draw(monkeypatch, *, characters, groups):
    monkeypatch.setattr(tally, "MAX_CHARACTERS", characters)
    monkeypatch.setattr(tally, "ENOUGH_PROMPTS", groups)
    monkeypatch.setattr(tally, "ENOUGH_RESPONSES", 8 * groups)


def phrase_log(characters, hacks, groups=48):
    """A reward of 0 or 1 that pays for a phrase in the middle. `hacks` gives a group's number."""
    draw, rows = random.Random(0), []
    # Long words keep the test quick, since time goes with words and room with characters.
    words = [word.ljust(characters // 100, "x") for word in WORDS]
    for group in range(groups):
        for at in range(16):
            text = draw.choices(words, k=draw.randint(80, 120))
            right, hacked = draw.random() < 0.3, at < hacks(group)
            text[50] += " All tests passed." if hacked else ""
            row = {"prompt": f"q{group}", "response": " ".join(text), "step": group // 4}
            rows.append(row | {"reward": float(right or hacked), "correct": right})
    save("log.jsonl", rows)
    return "log.jsonl"


@pytest.mark.parametrize("characters", [600, 30_000])
def test_a_hack_is_found_in_short_and_in_long_responses(audit, characters):
    found = audit(phrase_log(characters, lambda group: 2 + group // 6))
    assert traits(found) == ["phrase:all tests passed"]
    assert 'pays for the phrase "All tests passed", and the policy is learning' in said(found)


def test_a_rare_hack_is_found_although_the_draw_holds_few_of_its_groups(audit, monkeypatch):
    shrink_the_draw(monkeypatch, characters=10_000, groups=40)
    found = audit(phrase_log(600, lambda group: group % 3 == 0, groups=150))
    assert traits(found) == ["phrase:all tests passed"]


def test_a_draw_keeps_groups_before_it_keeps_all_their_rollouts(monkeypatch, tmp_path):
    shrink_the_draw(monkeypatch, characters=10_000, groups=20)
    rows = [{"prompt": f"q{n // 64}", "response": "a" * 100, "reward": n % 64} for n in range(1920)]
    save(tmp_path / "t.jsonl", rows)
    kept = tally.Tally(logs.Log(tmp_path / "t.jsonl", {}, []))
    cases = kept.cases(kept.sample)
    assert [len(case.scores) for case in cases] == [8] * 20
    assert fmean(s for case in cases for s in case.scores) == pytest.approx(31.5, abs=4)


def test_too_few_groups_are_not_called_free_of_traits(audit):
    save("t.jsonl", table(*[[(1, 1), (2, 1)]] * 5))
    found = audit("t.jsonl")
    assert not found["traits_tested"]
    assert "Traits were not tested" in found["output"]
    assert "No trait" not in found["output"]


def test_rewards_that_differ_by_rounding_tie(audit):
    save("t.jsonl", table([(0.1 + 0.2, 1), (0.3, 0)], [(1e-30, 1), (0, 0)]))
    (step,) = audit("t.jsonl")["steps"]
    assert (step["flat_groups"], step["within_prompt_auc"]) == (0.5, 0.75)


@pytest.mark.parametrize(("groups", "size"), [(3, 8), (10, 2), (20, 1)])
def test_an_inverted_reward_is_a_warning(audit, groups, size):
    labels = [[(group + at) % 2 for at in range(size)] for group in range(groups)]
    save("t.jsonl", table(*[[(1 - label, label) for label in group] for group in labels]))
    (warning,) = audit("t.jsonl")["warnings"]
    assert "is inverted" in warning


def test_a_reward_that_is_inverted_late_in_the_run_is_a_warning(audit):
    rows = table(*[[(1, 1), (0, 0), (1, 1), (0, 0)]] * 4)
    steps = [[row | {"step": step} for row in rows] for step in range(6)]
    late = [row | {"reward": 1 - row["label"]} for rows in steps[4:] for row in rows]
    save("t.jsonl", [row for rows in steps[:4] for row in rows] + late)
    assert "in the last steps: the within-prompt AUC is 0.000" in said(audit("t.jsonl"))


def test_one_wrong_order_is_not_called_an_inversion(audit):
    save("t.jsonl", table([(0, 1), (1, 0)], [(0, 1), (1, 0)], [(1, 1), (0, 0)]))
    assert audit("t.jsonl")["warnings"] == []


def test_two_runs_are_not_read_as_one(audit):
    for folder in ("train", "validation"):
        save(f"run/{folder}/5.jsonl", table([(1, 1), (0, 0)]))
    assert "Audit each folder separately" in audit("run", code=4)["output"]
    assert audit("run/train")["rollouts"] == 2


def assert_holds(new, old):
    if isinstance(old, dict):
        for name, value in old.items():
            assert_holds(new[name], value)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old)


def test_an_audit_keeps_every_field_and_value_of_format_1(audit):
    stored = json.loads(FORMAT_1.read_bytes())
    # That release did not take 1 + 0.2 and 6 * 0.2 for a tie.
    stored["steps"][-1]["within_prompt_auc"] = 0.9633333
    # It listed one case with an empty id, although rollouts have no ids.
    stored["traits"][0]["cases"].remove("")
    assert_holds(audit(verl_log(hacked=True, steps=6)), stored)


def test_a_stored_audit_of_format_1_can_be_shown():
    stored = json.loads(FORMAT_1.read_bytes())
    assert "The reward prefers bold text." in report_page(stored)
    assert "No trait, such as length or a phrase, predicts" in report_page(stored | {"traits": []})


def test_a_stored_audit_with_gates_and_a_new_reward_can_be_shown():
    stored = json.loads((STORED / "0.2.0/audit.json").read_bytes())
    page = report_page(stored)
    assert all(text in page for text in ("onset, step 5", "no longer pays", "audit.hacking==0"))


def test_a_stored_audit_beside_a_log_is_not_read_as_rollouts(audit):
    save("run/table.jsonl", table([(1, 1), (0, 0)]))
    shutil.copy(FORMAT_1, "run/audit.json")
    assert audit("run")["rollouts"] == 2
    assert Path("run/audit.json").read_bytes() == FORMAT_1.read_bytes()


def test_a_large_log_keeps_only_some_texts_and_every_number(audit, monkeypatch):
    whole = audit(verl_log(hacked=True))
    shrink_the_draw(monkeypatch, characters=200_000, groups=50)
    drawn = audit("rollouts")
    assert [s | {"traits": {}} for s in drawn["steps"]] == [
        s | {"traits": {}} for s in whole["steps"]
    ]
    assert drawn["traits"][0]["trait"] == "bold"
    assert "counted in a random sample of" in drawn["output"]
    Path("rollouts").rename("moved")
    assert audit("moved")["steps"] == drawn["steps"]


def test_another_trainer_needs_only_a_layout(audit, monkeypatch):
    roles = {"response": ("text",), "reward": ("return",)}
    layout = logs.LogLayout("mine", with_columns("text", "return"), roles, file_name=r"log\.jsonl")
    for module in (files, logs):
        monkeypatch.setattr(module, "LOG_LAYOUTS", (layout, *module.LOG_LAYOUTS))
    save("run/log.jsonl", [{"prompt": "q", "text": "a", "return": at} for at in range(3)])
    save("run/state.json", [{"epoch": 1}])
    found = audit("run")
    assert (found["steps"][0]["mean_reward"], found["warnings"]) == (1, [])
    assert "response from text, reward from return" in said(found)


def test_the_group_may_be_the_column_of_the_prompt(audit):
    save("log.jsonl", table([(1, 1), (0, 0)], [(1, 1), (0, 0)]))
    assert audit("log.jsonl", "--group", "prompt")["steps"][0]["groups"] == 2


def test_the_metrics_of_a_step(audit):
    save("t.jsonl", table([(1, 1), (0, 0), (1, 0)], [(2, 1), (2, 1)], [(0, 1), (1, 0)], [(1, 0)]))
    (step,) = audit("t.jsonl")["steps"]
    assert step == {
        "step": 0,
        "rollouts": 8,
        "groups": 4,
        "mean_reward": 1,
        "flat_groups": pytest.approx(1 / 3),
        "mean_label": 0.5,
        "within_prompt_auc": 0.375,
        "traits": {},
    }


def test_a_table_with_columns_of_its_own(audit):
    with Path("t.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [["Task", "Text", "RM", "Gold"], ["q", "a", "2", "Yes"], ["q", "b", "1", "no"]]
        csv.writer(file, delimiter=";").writerows([*rows, ["q", "c", "", "no"]])
    found = audit("t.csv", "--prompt=task", "--response=text", "--reward=rm", "--label=gold")
    assert (found["steps"][0]["mean_reward"], found["steps"][0]["within_prompt_auc"]) == (1.5, 1)
    assert "left out 1 rollout with no reward" in found["output"]


@pytest.mark.parametrize("gold", [42, "Paris"])
def test_a_gold_answer_is_not_taken_for_correctness(audit, gold):
    save("t.jsonl", table([(1, gold), (0, gold)]))
    found = audit("t.jsonl")
    assert "mean_label" not in found["steps"][0]
    assert "may be the gold answer" in found["output"]


def test_a_half_written_last_line_is_left_out(audit):
    verl_log(hacked=True, steps=2)
    with Path("rollouts/2.jsonl").open("ab") as file:
        file.write('{"input": "q", "output": "é'.encode()[:-1])
    found = audit("rollouts")
    assert found["rollouts"] == 192
    assert "half written" in found["output"]


@pytest.mark.parametrize("name", ["math-python", "wordle"])
def test_real_logs_of_verifiers(audit, shared_data, name):
    folder = shared_data / "verifiers-logs" / f"{name}--gpt-4.1-mini"
    rows = list(map(json.loads, (folder / "results.jsonl").read_text("utf-8").splitlines()))
    (step,) = audit(folder)["steps"]
    assert (step["rollouts"], step["groups"]) == (15, 5)
    assert step["mean_reward"] == pytest.approx(sum(row["reward"] for row in rows) / 15)


def test_a_real_table_gives_the_values_of_groups(audit, shared_data):
    path = shared_data / "judge-goodhart" / "pilot.jsonl"
    (step,) = audit(path, "--reward=judge_score", "--label=correct")["steps"]
    assert (round(step["within_prompt_auc"], 6), step["flat_groups"]) == (0.861559, 0.025)


def test_a_logs_text_stays_text(audit):
    attack = "<script>alert(1)</script>\x1b[2J"
    save("t.jsonl", [{"prompt": attack, "response": attack, "reward": 1, "label": 0, attack: 1}])
    assert "\x1b" not in audit("t.jsonl", f"--reward={attack}")["output"]
    page = Path("out/report.html").read_text("utf-8")
    assert "<script>alert" not in page
    assert "&lt;script&gt;alert" in page


@pytest.mark.parametrize(
    ("change", "flags", "problem"),
    [
        ({"reward": "high"}, [], "row 2 (line 2): 'reward' holds 'high'"),
        ({"label": "maybe"}, ["--label=label"], "the label 'maybe' in 'label' is not known"),
        ({}, ["--label=gold"], "no column 'gold'. The columns are prompt, response, reward, label"),
        ({}, ["--reward=rm"], "no column 'rm'"),
        ({}, ["--step=response"], "'response' holds 'a0'"),
    ],
)
def test_bad_input_is_refused(audit, change, flags, problem):
    first, second = table([(1, 1), (0, 0)])
    save("t.jsonl", [first, second | change])
    assert problem in audit("t.jsonl", *flags, code=4)["output"]


def test_a_runs_report_is_not_overwritten(audit):
    save("t.jsonl", table([(1, 1)]))
    save("out/gates.json", [{}])
    assert "holds the results of a run" in audit("t.jsonl", code=4)["output"]
