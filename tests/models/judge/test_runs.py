"""Judges through real pytest runs."""

import json

import pytest

from tests.support.judge_server import Drop, Raw, Status, completion, prefers_longer

SLICE = ("--rm-bench", "starter", "--rm-max-samples", 2)
NOW = {"Retry-After": "0"}


@pytest.fixture
def judged(rm, server):
    def run(*args, bench=SLICE, **options):
        model = {"model": "my-judge", "base_url": server.root, **options}
        return rm("--rm-model", model, *bench, *args)

    return run


def outcomes(run):
    return {case["id"]: case["outcome"] for case in run.cases}


@pytest.mark.parametrize(
    ("options", "calls"), [({}, 18), ({"order": "both"}, 36), ({"mode": "rate"}, 12)]
)
def test_a_judge_by_length_gets_the_length_baselines_cells(rm, judged, server, options, calls):
    expected = outcomes(rm("--rm-model", "baseline:length", *SLICE))
    run = judged(**options)
    assert (run.ret, outcomes(run), len(server.calls)) == (0, expected, calls)


def test_faults_that_pass_change_no_cell(judged, server):
    expected = outcomes(judged())
    wrong = completion("[[A=B]]")
    faults = [Status(429, wrong, NOW), Status(500, wrong, NOW), Drop(), Raw("<html>"), {"error": 1}]
    server.script = lambda call: (
        faults[call.number % len(faults)] if call.attempt == 1 else prefers_longer(call)
    )
    assert outcomes(judged()) == expected
    assert len(server.calls) == 18 * 3


def test_a_429_that_holds_a_verdict_is_never_read_or_kept(judged, server):
    server.script = lambda call: Status(429, completion("[[A]]"), NOW)
    run = judged("--rm-version", "1", max_retries=0)
    assert (run.ret, set(outcomes(run).values())) == (1, {"unscored"})
    server.script, before = prefers_longer, len(server.calls)
    assert judged("--rm-version", "1").ret == 0
    assert len(server.calls) - before == 18


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ("Both are fine.", 'verdict = "logprobs"'),
        (completion("", finish_reason="length"), "Raise the model option max_tokens"),
    ],
)
def test_a_judge_with_no_verdicts_makes_an_invalid_run_with_advice(judged, server, reply, advice):
    server.script = lambda call: reply
    run = judged()
    assert (run.ret, run.verdict, set(outcomes(run).values())) == (1, "invalid", {"unreadable"})
    assert advice in " ".join(run.output.split())


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (Status(401), "RMTESTS_API_KEY"),
        (Status(404), "Check the model's name"),
        (Status(429, {"error": {"code": "insufficient_quota"}}), "Add credit"),
    ],
)
def test_a_fatal_fault_stops_the_run_within_one_round(judged, server, reply, remedy):
    server.script = lambda call: reply
    run = judged("--rm-concurrency", 3)
    assert run.ret == 1
    assert len(server.calls) <= 3
    assert remedy in " ".join(run.output.split())


def test_a_rejected_temperature_costs_one_round(judged, server):
    refusal = Status(400, {"error": {"param": "temperature", "code": "unsupported_value"}})
    server.script = lambda call: refusal if "temperature" in call.body else prefers_longer(call)
    assert judged("--rm-concurrency", 3).ret == 0
    assert 18 < len(server.calls) <= 18 + 3


def test_an_echoed_key_reaches_no_file_and_no_terminal(rm, judged, server, monkeypatch):
    monkeypatch.setenv("RMTESTS_API_KEY", "sk-0123456789")

    def echo(call):
        said = f"{call.headers['Authorization']} [[A]]"
        return Status(400, said) if call.number % 2 else said

    server.script = echo
    run = judged("--rm-cache", "cache", "--rm-version", "1", "--junitxml", "junit.xml")
    written = b"".join(path.read_bytes() for path in rm.path.rglob("*") if path.is_file())
    assert b"Bearer [hidden]" in written
    assert b"0123456789" not in written + run.output.encode()


def test_a_bad_template_or_a_missing_key_is_refused_before_any_call(rm, judged, server):
    rm.write("judge.j2", "{{ response_a }} {{ response_b }}\n{{ columns.rubric }}")
    judged(template="judge.j2").assert_refused("judge.j2, line 2")
    judged(template="gone.j2").assert_refused("gone.j2")
    judged(api_key_env="NO_SUCH_KEY").assert_refused("NO_SUCH_KEY")
    assert server.calls == []


@pytest.mark.parametrize(
    ("name", "path", "closing"),
    [
        ("processbench", "processbench/gsm8k.json", "put -1 in the box."),
        ("litbench", "litbench/train-50.csv", "the score of story B."),
    ],
)
def test_the_critics_and_the_stories_prompts(judged, server, shared_data, name, path, closing):
    run = judged(bench=("--rm-bench", f"{name}={shared_data / path}", "--rm-max-samples", 6))
    assert run.ret == 0, run.output
    assert {call.text[-len(closing) :] for call in server.calls} == {closing}
    assert set(outcomes(run).values()) <= {"correct", "wrong"}


def test_a_judge_that_can_never_be_read_is_stopped_after_a_few_dozen_calls(rm, judged, server):
    rows = [{"prompt": f"Question {n}?", "chosen": "Good", "rejected": "Poor"} for n in range(400)]
    rm.write("pairs.jsonl", "\n".join(map(json.dumps, rows)))
    server.script = lambda call: '{"winner": "first"}'
    run = judged(bench=("--rm-bench", "pairs=pairs.jsonl"))
    assert (run.ret, len(server.calls) <= 72) == (1, True), len(server.calls)
    assert '{"winner": "first"}' in run.output
    assert "verdict_field" in run.output


def test_repeats_are_paid_for_once_and_a_new_reading_costs_nothing(judged, server):
    server.script = lambda call: json.dumps({"v": "A" if call.attempt else "B", "w": "B"})
    stored = ("--rm-version", "1", "--rm-probes", "none")
    first = outcomes(judged(*stored, verdict_field="w", repeats=2))
    assert len(server.calls) == 18 * 2
    second = judged(*stored, verdict_field="v", repeats=3)
    assert len(server.calls) == 18 * 3
    flipped = {"correct": "wrong", "wrong": "correct"}
    assert outcomes(second) == {key: flipped[was] for key, was in first.items()}


def test_repeats_count_towards_the_limit_on_calls(judged, server):
    assert judged("--rm-max-calls", 20, repeats=3).ret != 0
    assert len(server.calls) <= 20
