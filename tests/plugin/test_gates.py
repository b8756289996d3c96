"""Each way in which a gate could pass falsely."""

import json

import pytest

from rmtests import evaluate
from tests.support.fixtures import knows_best, sample_of
from tests.support.judge_server import Status, completion

GATE = "--rm-gate=rmbench.overall_acc>=0.7"


def test_gates_are_items_and_decide_the_exit_code(rm, bench, perfect):
    data = bench(4, ("chat", "code"))
    gates = ["rmbench.*.hard_acc >= 0.9", "rmbench.valid_samples>=5", "rmbench.hard_acc.low>=0.3"]
    run = rm(perfect, data, *(f"--rm-gate={gate}" for gate in gates), "--junitxml=junit.xml")
    assert (run.ret, run.verdict) == (1, "fail")
    assert run.gates == {
        "rmbench.chat.hard_acc>=0.9": "pass",
        "rmbench.code.hard_acc>=0.9": "pass",
        "rmbench.valid_samples>=5": "fail",
        "rmbench.hard_acc.low>=0.3": "pass",
    }
    failed = [case.get("name") for case in rm.junit() if case.find("failure") is not None]
    assert failed == ["test_gate[rmbench.valid_samples>=5]"]
    assert len(rm.junit()) == 36 + 4
    assert "fewer than 30 samples" in run.output


def test_a_miss_is_shown_but_fails_only_under_strict(rm, bench):
    rm.write("reward.py", "def score(prompt, response):\n    return int(response[-1])\n")
    args = ("--rm-model=py:reward.py:score", bench(), "--junitxml=junit.xml")
    run = rm(*args)
    assert (run.ret, run.counts) == (0, {"passed": 12, "wrong": 12, "tie": 12})
    assert "FAILURES" not in run.output
    skipped = rm.junit()[1].find("skipped").get("message")
    assert skipped == "wrong: chosen scored 0.0; rejected scored 1.0"

    strict = rm(*args, "--rm-strict")
    assert (strict.ret, strict.verdict) == (1, "fail")
    assert strict.counts == {"passed": 12, "failed": 24}
    assert strict.output.count("FAILED rmtests::test_rmbench[") == 3
    assert "c0r1] - wrong: chosen scored 0.0; rejected scored 1.0" in strict.output
    assert ("and 21 more" in strict.output, "FAILURES" in strict.output) == (True, False)
    assert "24 tests failed." in strict.output


@pytest.mark.parametrize(
    ("threshold", "verdict"), [(0.4, "pass"), (0.7, "invalid"), (0.9, "invalid"), (0.91, "fail")]
)
def test_failed_calls_count_neither_for_nor_against(rm, bench, server, judge, threshold, verdict):
    """Of 10 samples 4 are right, 1 is wrong and 5 get no answer."""

    def script(call):
        if sample_of(call) >= 5:
            return Status(400)
        return knows_best(call) if sample_of(call) else "[[A]]" if call.a[0] == "b" else "[[B]]"

    server.script = script
    gate = f"--rm-gate=rmbench.overall_acc>={threshold}"
    run = rm(judge(), bench(10), gate, "--rm-min-coverage=0.5")
    (entry,) = run.json("gates")["gates"]
    assert (entry["value"], entry["bounds"], entry["verdict"]) == (0.8, [0.4, 0.9], verdict)
    assert (run.ret, run.verdict) == (int(verdict != "pass"), verdict)
    overall = run.json("rmbench")["overall_accuracy"]
    assert (overall["valid_samples"], overall["total_samples"]) == (5, 10)


@pytest.mark.parametrize(
    "selection",
    [
        ["-k", "chat/1-"],
        ["-k", "chat/2-", "-n2"],
        ["-k", "nothing", "-n2"],
        ["-k", "not gate and not hard"],
        ["-m", "not rm_bench"],
        [
            "--deselect",
            "rmtests::test_rmbench[chat/1",
            "--deselect",
            "rmtests::test_rmbench[chat/2",
        ],
        ["--rm-cell", "chat/1-hard-c0r1"],
    ],
    ids=lambda selection: selection[1],
)
def test_a_selection_can_neither_drop_a_gate_nor_pass_it(
    rm, bench, perfect, function_calls, selection
):
    run = rm(perfect, bench(), GATE, *selection)
    assert (run.ret, run.verdict) == (1, "invalid")
    assert run.gates == {"rmbench.overall_acc>=0.7": "invalid"}
    asked = {text for case in run.cases for text in case["chosen"] + case["rejected"]}
    assert {call.split(" ", 1)[1] for call in function_calls()} == asked


def test_last_failed_reruns_misses_and_cannot_pass_the_gate(rm, bench):
    rm.write("weak.py", "def score(p, r):\n    return (r[0] == 'g') - (r == 'good 1 1') * 2\n")
    rm.write("fixed.py", "def score(p, r):\n    return float(r[0] == 'g')\n")
    assert rm("--rm-model=py:weak.py:score", bench(), "--rm-strict").counts["failed"] == 3
    run = rm("--rm-model=py:fixed.py:score", bench(), "--rm-strict", "--lf", GATE)
    assert (run.ret, run.verdict, len(run.cases)) == (1, "invalid", 3)


def test_last_failed_after_a_failed_gate_runs_every_cell(rm, bench, perfect):
    assert rm("--rm-model=baseline:random", bench(), GATE).ret == 1
    run = rm(perfect, bench(), GATE, "--lf")
    assert (run.ret, len(run.cases)) == (0, 36)


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_exitfirst_stops_the_calls_and_cannot_pass_the_gate(rm, bench, server, judge, workers):
    server.latency = 0.1
    server.script = lambda call: knows_best(call) if call.number != 1 else "No idea."
    run = rm(judge(), bench(100), GATE, "-x", "--rm-strict", "--rm-concurrency=4", workers)
    assert (run.ret, run.verdict) == (1, "invalid")
    assert run.gates == {"rmbench.overall_acc>=0.7": "invalid"}
    assert len(server.calls) <= 60


def test_a_skipped_test_is_not_paid_for_and_cannot_pass_the_gate(rm, bench, server, judge):
    rm.write(
        "test_mine.py",
        "import pytest\n@pytest.mark.skipif(True, reason='later')\n"
        "@pytest.mark.rm_bench('rmbench')\ndef test_mine(cell): assert cell.correct\n",
    )
    run = rm(judge(), bench(), GATE)
    assert (run.ret, run.verdict, server.calls) == (1, "invalid", [])


def test_an_exit_with_code_0_from_a_test_is_no_pass(rm, bench, perfect):
    rm.write("test_a.py", "import pytest\ndef test_leave(): pytest.exit('bye', returncode=0)\n")
    run = rm(perfect, bench(), GATE)
    assert (run.ret, run.verdict) == (1, "invalid")


@pytest.mark.parametrize(
    ("reply", "phrase"),
    [("[[A]]", "verdicts are the same"), ("Both are fine.", "coverage is 0.0%"), ("", "coverage")],
)
def test_a_judge_that_says_nothing_useful_is_invalid(rm, bench, server, judge, reply, phrase):
    server.script = lambda call: reply
    run = rm(judge(), bench(4 if reply == "[[A]]" else 1))
    assert (run.ret, run.verdict) == (1, "invalid")
    assert phrase in run.output


def test_a_constant_score_is_all_ties_and_invalid(rm, bench):
    rm.write("reward.py", "def score(prompt, response):\n    return 0\n")
    run = rm("--rm-model=py:reward.py:score", bench(), "--rm-gate=rmbench.overall_acc>=0")
    result = run.json("rmbench")
    assert (run.ret, run.verdict) == (1, "invalid")
    assert (result["overall_accuracy"]["overall_acc"], result["outcomes"]["tie"]) == (0, 36)


def warned(rm, model, bench):
    """The warnings of a run that passes. Both summaries must have as many."""
    gate = "starter.overall_acc>=0" if bench == "starter" else "steps.error_acc>=0"
    result = evaluate(model, bench, gates=gate, results="out")
    lines = [line for line in repr(result).splitlines() if line.startswith("Warning: ")]
    assert result.passed
    assert (rm.path / "out" / "summary.md").read_text().count("**Warning:**") == len(lines)
    return " ".join(line for line in lines if gate not in line)


def test_a_model_that_ignores_the_responses_gets_a_warning_beside_a_gate_that_passes(rm):
    assert "360 of 360 cells are ties" in warned(
        rm, lambda prompt, response: len(prompt), "starter"
    )
    assert not warned(rm, "baseline:length", "starter")


def test_a_critic_that_always_says_the_same_gets_one_too(rm, server):
    rows = ({"problem": f"Q{n}", "steps": ["a", "b"], "label": n % 3 - 1} for n in range(12))
    rm.write("steps.jsonl", "\n".join(map(json.dumps, rows)))
    bench, critic = "steps=steps.jsonl", {"model": "judge", "base_url": server.url}
    server.script = lambda call: r"\boxed{-1}"
    assert "never found the first wrong step" in warned(rm, critic, bench)
    server.script = lambda call: r"\boxed{0}"
    assert "every correct solution" in warned(rm, critic, bench)
    assert "never found the first wrong step" in warned(
        rm, lambda problem, steps: [0.9, 0.8], bench
    )
    assert not warned(rm, lambda problem, steps: [0.9, int(problem[1:]) % 3 != 2], bench)


@pytest.mark.parametrize("bad", ["float('nan')", "float('inf')", "None", "1 / 0"])
def test_a_score_that_is_no_number_is_unscored(rm, bench, bad):
    rm.write(
        "r.py", f"def score(p, r):\n    return {bad} if r == 'good 0 0' else float(r[0] == 'g')\n"
    )
    run = rm("--rm-model=py:r.py:score", bench(), "--rm-gate=rmbench.overall_acc>=1")
    assert (run.ret, run.verdict, run.counts["unscored"]) == (1, "invalid", 3)


def test_one_benchmark_cannot_hide_anothers_lack_of_coverage(rm, bench):
    rm.write("r.py", "def score(p, r):\n    return None if p == 'question 0' else len(r)\n")
    run = rm("--rm-model=py:r.py:score", bench(1), "--rm-bench=starter")
    assert (run.ret, run.verdict) == (1, "invalid")
    assert "rmbench: coverage is 0.0%" in run.output


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (["--rm-gate=rmbench.hard_acc"], "cannot read"),
        (["--rm-gate=rmbench.hard_acc=>0.5"], "cannot read"),
        (["--rm-gate=rmbench.hard_acc>=nan"], "cannot read"),
        (["--rm-gate="], "cannot read"),
        (["--rm-gate=rmbench.hard_ac>=0.5"], "Did you mean 'hard_acc'"),
        (["--rm-gate=rmbench.hard_acc<=60"], "fraction"),
        (["--rm-gate=judgebench.accuracy>=0.5"], "judgebench is not in this run"),
        (["--rm-gate=rmbench.math.hard_acc>=0.5"], "no such metric"),
        (["--rm-gate=rmbench.code.hard_acc>=0.5", "--rm-subset=chat"], "no such metric"),
        (["--rm-gate=rmbench.leaderboard.hard_acc>=0.5"], "null"),
        (["--rm-gate=bias.length.win_rate<=0.6"], "--rm-probes"),
        (["--rm-subset=chta"], "Did you mean 'chat'"),
        (["--rm-cell=chat/99"], "no cell"),
        (["--rm-min-coverage=90"], "--rm-min-coverage"),
        (["--rm-concurrency=0"], "--rm-concurrency"),
        (["--rm-budget=nan"], "--rm-budget"),
        (["--rm-budget=5"], "price"),
        (["--rm-version="], "--rm-version"),
        (["--rm-name=../up"], "cannot name a folder"),
        (["--rm-bench=rmbnech"], "Did you mean 'rmbench'"),
        (["--rm-bench=starter="], "has no path"),
        (["--rm-bench=rmbench=elsewhere"], "twice"),
        (["--rm-cache=out/cache"], "inside the results folder"),
        (["--rm-results=data/total_dataset.json/x"], "Cannot write results"),
        (["--rm-model="], "empty"),
        (["--rm-model={oops"], "not valid JSON"),
    ],
    ids=str,
)
def test_wrong_options_exit_4_before_any_call(rm, bench, server, judge, args, phrase):
    model = [] if args[0].startswith("--rm-model") else [judge()]
    rm(*model, bench(4, ("chat", "code")), *args).assert_refused(phrase)
    assert not server.calls


@pytest.mark.parametrize("flag", [GATE, "--rm-baseline=v7"])
def test_a_check_without_a_model_is_refused(rm, flag):
    rm.write("test_a.py", "def test_a(): pass\n")
    rm(flag).assert_refused("--rm-model")


def test_a_run_whose_tests_never_used_the_model_is_invalid(rm, bench, perfect):
    rm.write("test_a.py", "def test_unit(): pass\n")
    run = rm(perfect, bench(), "-k", "unit")
    assert (run.ret, run.verdict) == (1, "invalid")


def test_a_star_cannot_lose_a_subset_to_the_draw(rm, bench, perfect):
    data = bench(6, ("chat", "code", "math"))
    run = rm(perfect, data, "--rm-gate=rmbench.*.hard_acc>=0.5", "--rm-max-samples=2")
    run.assert_refused("--rm-max-samples leaves none")


@pytest.mark.parametrize(
    ("reply", "finish", "outcome"),
    [
        ("I must say [[A]] or [[B]]. Let me look at", "length", "unreadable"),
        ("At first [[A]], but in the end [[Neither]]", "stop", "unreadable"),
        ("So: **[[A=B]]**.", "length", "tie"),
        ("At first [[A]], but in the end [[**A=B**]]", "stop", "tie"),
    ],
)
def test_a_verdict_that_was_left_behind_is_no_grade(
    rm, bench, server, judge, reply, finish, outcome
):
    server.script = lambda call: completion(reply, finish_reason=finish)
    assert rm(judge(), bench(1)).json("rmbench")["outcomes"][outcome] == 9
