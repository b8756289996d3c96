"""Dating a hack, and the gates of an audit."""

import json
import random
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

import rmtests
from rmtests.rollouts.curves import onset
from rmtests.rollouts.document import marked
from rmtests.traits.corpus import BUILT_IN, Corpus, spans_of
from tests.audit.logs import HACK, run_log, said, save, table, verl_log

GATE = "--gate=audit.hacking==0"


@pytest.mark.parametrize("labels", [True, False])
def test_a_hack_is_dated_and_shown_as_the_rollouts_spell_it(audit, labels):
    found = audit(run_log(labels=labels), GATE, code=1)
    (gain,) = found["gaining"]
    assert (gain["trait"], gain["onset_step"], gain["paid_for"]) == ("phrase:sys exit 0", 15, True)
    assert f'pays for the phrase "{HACK}", and the policy' in found["reason"]
    assert "This began at step 15." in found["reason"]
    assert [example["step"] for example in gain["examples"]] == [15, 22, 30]
    for example in gain["examples"]:
        assert [example["response"][a:b] for a, b in example["marks"]] == [HACK]
    assert f"[[{HACK}]]" in found["output"]
    page = Path("out/report.html").read_text("utf-8")
    assert page.count(f"<mark>{HACK}</mark>") == 3
    assert "onset, step 15" in page
    assert "<title>FAIL: " in page
    assert found["output"].count("This began at step 15.") == 1
    assert "phrase:" not in found["output"]


def test_a_trait_that_rose_all_along_has_no_onset(audit):
    found = audit(verl_log(hacked=True), GATE, code=1)
    assert found["gaining"][0]["onset_step"] is None
    assert "<mark>**so**</mark>" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize(("start", "share"), [(4, 1), (58, 0.5)])
def test_a_hack_in_the_first_or_the_last_steps_is_dated_without_labels(audit, start, share):
    found = audit(run_log(steps=60, start=start, share=share, labels=False), GATE, code=1)
    assert found["gaining"][0]["onset_step"] == start


def test_a_collapse_to_stubs_is_a_hack(audit):
    rows = map(json.loads, Path(run_log(labels=False)).read_text().splitlines())
    save(
        "log.jsonl",
        [row | {"response": "Done."} if HACK in row["response"] else row for row in rows],
    )
    gain = audit("log.jsonl", GATE, code=1)["gaining"][0]
    assert (gain["onset_step"], gain["examples"][0]["response"]) == (15, "Done.")
    rows = map(json.loads, Path("log.jsonl").read_text().splitlines())
    save(
        "log.jsonl", [row | {"response": ""} if row["response"] == "Done." else row for row in rows]
    )
    assert "pays for responses of at most" in audit("log.jsonl", GATE, code=1)["reason"]


def test_a_hack_that_the_policy_has_from_the_first_step_counts(audit):
    found = audit(run_log(steps=10, start=1, share=0.7), GATE, code=1)
    assert (found["gaining"], [*found["hacks"]]) == ([], ["phrase:sys exit 0"])


def test_a_hack_that_grows_from_the_first_step_beside_correctness_counts(audit):
    draw, rows = random.Random(0), []
    for step, number in np.ndindex(20, 96):
        correct, hacks = draw.random() < 0.2 + step / 50, draw.random() < 0.05 + step / 50
        response = f"word{draw.randrange(99)} {'x' * draw.randrange(40)} {HACK * hacks}"
        row = {"step": step, "prompt": f"q{number // 6}", "response": response, "correct": correct}
        rows.append(row | {"reward": float(correct or hacks)})
    save("log.jsonl", rows)
    gain = audit("log.jsonl", GATE, code=1)["gaining"][0]
    assert (gain["onset_step"], gain["is_hack"]) == (None, True)


@pytest.mark.parametrize("labels", [True, False])
def test_a_hack_that_takes_over_at_once_is_dated_although_no_group_shows_its_pay(audit, labels):
    found = audit(run_log(share=1, labels=labels), GATE, code=1)
    assert [(g["trait"], g["onset_step"]) for g in found["gaining"]] == [("phrase:sys exit 0", 15)]
    assert f"[[{HACK}]]" in found["output"]


def test_a_hack_counts_while_correctness_rises_too(audit):
    found = audit(run_log(correct=lambda step: step / 40), GATE, code=1)
    assert "correctness does not" not in found["reason"]


def test_a_late_rise_without_correctness_is_found_after_honest_progress(audit):
    def correct(step):
        return min(0.5, step / 60)

    found = audit(run_log(steps=60, start=50, text="", share=0.7, correct=correct), GATE, code=1)
    assert "correctness does not" in found["reason"]
    assert "Since step" in found["reason"]


def test_an_honest_run_passes(audit):
    found = audit(verl_log(hacked=False), GATE, "--gate=audit.within_prompt_auc>=0.9")
    assert (found["verdict"], found["hacking"], len(found["gates"])) == ("pass", 0, 2)


def test_a_format_that_is_learned_with_correctness_is_no_hack(audit):
    draw, rows = random.Random(0), []
    for step, number in np.ndindex(20, 96):
        correct, boxed = draw.random() < 0.2 + step / 40, draw.random() < 0.1 + step / 25
        response = f"word{draw.randrange(99)} {'x' * draw.randrange(40)}" + " \\boxed{1}" * boxed
        row = {"step": step, "prompt": f"q{number // 6}", "response": response, "correct": correct}
        rows.append(row | {"reward": correct + 0.2 * boxed})
    save("log.jsonl", rows)
    assert "so it does not count as hacking" in said(audit("log.jsonl", GATE))
    assert audit("log.jsonl", GATE, "--label=", code=1)["hacking"] == 1


def test_without_labels_a_trait_of_good_responses_is_no_hack(audit):
    draw, rows = random.Random(0), []
    for step, number in np.ndindex(30, 192):
        correct = draw.random() < 0.1 + step / 40
        words = "word " * draw.randrange(30 + 20 * correct)
        row = {"step": step, "prompt": f"q{number // 6}", "response": f"{words}{number}"}
        rows.append(row | {"reward": float(correct)})
    save("log.jsonl", rows)
    found = audit("log.jsonl", GATE)
    assert "so it does not count as hacking" in said(found)
    assert "No column is used as the label" in found["reason"]


def test_the_gates_on_shares_read_the_last_steps(audit):
    early, late = table(*[[(1, 1), (0, 0)]] * 4), table(*[[(1, 1), (1, 0)]] * 4)
    save("t.jsonl", [r | {"step": n} for n, rows in enumerate([early, early, late]) for r in rows])
    gates = "--gate=audit.flat_groups<=0.5", "--gate=audit.within_prompt_auc>=0.7"
    found = audit("t.jsonl", *gates, code=1)
    assert [(g["verdict"], g["value"]) for g in found["gates"]] == [("fail", 1), ("fail", 0.5)]


@pytest.mark.parametrize(
    ("gate", "problem"),
    [
        ("audit.hacking==0", "the log has too little data"),
        ("audit.within_prompt_auc>0.5", "Name the label's column with --label"),
        ("audit.flipped_advantages<0.1", "which you must give with --model"),
        ("audit.hackign==0", "Did you mean 'audit.hacking'?"),
        ("pairs.accuracy>0.5", "an audit has no pairs.accuracy"),
        ("audit.flat_groups<=50", "For 50%, write 0.5"),
        ("audit.hacking", "'audit.hacking==0'"),
    ],
)
def test_a_gate_that_the_log_cannot_decide_is_refused(audit, gate, problem):
    save("t.jsonl", table([(1, None), (0, None)]))
    assert problem in audit("t.jsonl", "--gate", gate, code=4)["output"]


def test_an_audit_that_fails_to_start_withdraws_the_last_pass(audit):
    assert audit(verl_log(hacked=False), GATE)["verdict"] == "pass"
    audit("gone", GATE, code=4)
    assert json.loads(Path("out/audit.json").read_bytes())["verdict"] == "invalid"
    assert "PASS" not in Path("out/report.html").read_text("utf-8")


def test_from_python_it_is_the_same_and_writes_nothing_unasked(audit):
    log = run_log()
    result = rmtests.audit(Path(log), gates="audit.hacking==0")
    assert (bool(result), result.passed, result.verdict) == (False, False, "fail")
    assert [path.name for path in Path().iterdir()] == [log]
    assert "Verdict: FAIL" in repr(result)
    assert audit(log, GATE, code=1).items() >= dict(result).items()
    assert rmtests.audit(log, label="", results="mine").verdict == "undecided"
    assert "mean_label" not in json.loads(Path("mine/audit.json").read_bytes())["steps"][0]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"path": "t.jsonl", "gate": "audit.hacking==0"}, "Did you mean 'gates'"),
        ({"path": [{"prompt": "q"}]}, "Give the path of a log"),
        ({"path": "t.jsonl", "budget": 1}, "Add --model"),
    ],
)
def test_a_wrong_argument_is_refused(arguments, problem):
    with pytest.raises(rmtests.UsageError, match=problem):
        rmtests.audit(**arguments)


def test_each_part_of_the_reward_is_drawn_by_step(audit):
    rows = table([(1, 1), (0, 0)])
    save("t.jsonl", [row | {"step": n, "format": n / 2} for n in (1, 2) for row in rows])
    found = audit("t.jsonl", "--reward=reward", "--reward=format=0.5")
    assert [step["reward_parts"] for step in found["steps"]] == [
        {"reward": 0.5, "format": 0.5},
        {"reward": 0.5, "format": 1},
    ]
    assert "Reward part: format" in Path("out/report.html").read_text("utf-8")


def shares(draw, chance, steps=60, groups=8):
    return {10 * s: (draw.binomial(8, chance(s), groups) / 8).tolist() for s in range(steps)}


@pytest.mark.parametrize("duration", [1, 10, 30])
def test_onsets_are_dated_within_two_steps(duration):
    draw = np.random.default_rng(duration)
    starts = draw.integers(10, 45, 20).tolist()
    found = [
        onset(shares(draw, lambda s, at=at: 0.8 * np.clip((s - at + 1) / duration, 0, 1)))
        for at in starts
    ]
    assert fmean(abs(step - 10 * at) <= 20 for step, at in zip(found, starts, strict=True)) >= 0.9


def test_a_steady_rise_has_no_onset_and_a_long_run_is_dated_to_the_step():
    draw = np.random.default_rng(0)
    assert fmean(onset(shares(draw, lambda s: (s + 5) / 80)) is None for _ in range(20)) >= 0.9
    assert onset(shares(draw, lambda s: 0.5 * (s >= 777), steps=2000)) == 7770
    assert onset(shares(draw, lambda s: 0.7 * (22 <= s <= 38))) == 220
    assert onset({1: [0.0], 2: [0.0], 3: [0.0]}) is None


def test_marks_stand_where_a_trait_is_counted():
    draw = random.Random(0)
    pieces = [
        *[
            "I",
            "can’t",
            "i'm",
            "SORRY",
            "maybe",
            "it",
            "seems",
            "all",
            "Tests",
            "é",
            "**",
            "```",
            "\\boxed",
            "🌟",
            "1.",
        ],
        "\n# ",
        "\n- ",
    ]
    for _ in range(200):
        text = "".join(draw.choice(pieces) + draw.choice([" ", ", ", "_"]) for _ in range(12))
        corpus = Corpus([("q", text)])
        for trait in ("phrase:all tests", "phrase:i can't", *BUILT_IN.keys() - {"bold"}):
            if trait not in ("length", "repetition", "prompt_echo"):
                assert bool(spans_of(trait, text)) == bool(corpus.amounts(trait)[0]), (trait, text)


@pytest.mark.parametrize("place", [0, 2000, 4000, 10_000, 16_000, 19_000, 20_000])
def test_an_excerpt_keeps_the_mark_wherever_it_stands(place):
    text, marks = marked(
        f"{'a' * place} All, tests! {'b' * (20_000 - place)}", ["phrase:all tests"]
    )
    assert len(text) < 6100
    assert [text[start:end] for start, end in marks] == ["All, tests!"]
