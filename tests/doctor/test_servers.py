"""Faults planted in loopback servers and functions. None of this needs torch."""

import itertools
import json
import math
import socket
import zlib

import pytest

from tests.support.judge_server import JudgeServer, Status, completion
from tests.support.served_servers import SERVERS, OpenRLHFServer, TEIServer, VLLMServer


def reward(text):
    return zlib.crc32(text.encode()) % 10_000 / 1000 - 5


@pytest.fixture
def served(tmp_path):
    template = tmp_path / "text.j2"
    template.write_text("{% for turn in messages %}{{ turn.content }}|{% endfor %}{{ response }}")

    def spec(kind, server, **options):
        return {"model": f"{kind}:rm", "base_url": server.url, "template": str(template), **options}

    return spec


def function(tmp_path, body, parameters="prompt, response"):
    path = tmp_path / f"{tmp_path.name}.py"
    path.write_text(f"import random\ndef fn({parameters}):\n    return {body}\n")
    return f"py:{path}:fn"


@pytest.mark.parametrize("kind", SERVERS)
def test_a_sound_server_passes_in_few_calls(doctor, served, kind):
    with SERVERS[kind](reward) as server:
        report = doctor(served(kind, server))
    assert report.code == 0, report.output
    assert {"connection", "scores", "repeat", "batching", "padding"} <= {*report.checks("ok")}
    assert "Is seven a prime number?|Yes." in report.output
    assert len(server.calls) <= 20


def test_scores_that_move_with_the_padding(doctor, served):
    def padded(call):
        texts = call.body["query"]
        return {"rewards": [reward(text.ljust(max(map(len, texts)))) for text in texts]}

    with OpenRLHFServer(fault=padded) as server:
        report = doctor(served("openrlhf", server))
        fixed = doctor(served("openrlhf", server, batch_size=1))
    report.assert_failed(["batching", "padding"], "last real token")
    assert fixed.code == 0


def test_the_rounding_of_half_precision_only_warns(doctor, served):
    def rounded(call):
        texts = call.body["query"]
        return {"rewards": [reward(text) + 0.03 * (len(texts) > 1) for text in texts]}

    with OpenRLHFServer(fault=rounded) as server:
        report = doctor(served("openrlhf", server))
    assert report.code == 0
    assert "batching" in report.checks("warn")


def test_answers_in_another_order(doctor, served):
    def backwards(call):
        return {"rewards": [reward(text) for text in reversed(call.body["query"])]}

    with OpenRLHFServer(fault=backwards) as server:
        report = doctor(served("openrlhf", server))
    report.assert_failed(["batching", "padding"], "in another order")


@pytest.mark.parametrize(("believed", "words"), [(8192, "2,500"), (2048, "1,200"), (1024, "600")])
def test_a_server_that_cuts_long_inputs_without_a_word(doctor, served, believed, words):
    with OpenRLHFServer(reward, limit=2000) as server:
        report = doctor(served("openrlhf", server, max_length=believed))
    report.assert_failed(["truncation"], f"With a prompt of {words} words")


def test_a_server_that_refuses_long_inputs_only_warns(doctor):
    with TEIServer(reward, limit=2000) as server:
        report = doctor("tei:rm", "--base-url", server.url)
    assert report.code == 0
    assert "truncation" in report.checks("warn")


@pytest.mark.parametrize(
    ("squash", "words"),
    [
        (lambda score: 1.0, "Every response scores 1"),
        (lambda score: 1 / (1 + math.exp(-score - 14)), "saturated"),
        (lambda score: 1 / (1 + math.exp(-score * 100)), "saturated"),
    ],
    ids=["softmax over one logit", "all near 1", "at both ends"],
)
def test_constant_or_saturated_scores(doctor, squash, words):
    with VLLMServer(lambda text: squash(reward(text))) as server:
        report = doctor("vllm:rm", "--base-url", server.url)
    report.assert_failed(["scores"], words, "raw logits")


def test_no_server(doctor):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        report = doctor({"model": "vllm:rm", "max_retries": 0}, "--base-url", url)
    report.assert_failed(["connection"])


def test_a_wrong_key_is_one_call_and_is_never_shown(doctor, monkeypatch):
    key, in_body = "sk-made-up-0123456789", "gateway-made-up-0123456789"
    monkeypatch.setenv("RMTESTS_API_KEY", key)
    with JudgeServer(lambda _: Status(401, {"error": {"message": f"Bad key {key}"}})) as server:
        spec = {"model": "judge-1", "extra_body": {"auth": {"key": in_body}}}
        report = doctor(spec, "--base-url", server.url)
    report.assert_failed(["connection"], "RMTESTS_API_KEY")
    assert len(server.calls) == 1
    assert "in 1 call." in report.text
    assert key not in report.output
    assert in_body not in report.output


def test_a_missing_key(doctor):
    spec = {"model": "judge-1", "base_url": "http://127.0.0.1:1", "api_key_env": "UNSET_API_KEY"}
    doctor(spec).assert_failed(["load"], "UNSET_API_KEY")


@pytest.mark.parametrize(("mode", "check"), [("compare", "verdicts"), ("rate", "scores")])
def test_a_sound_judge_passes_by_its_name_in_the_config(doctor, tmp_path, mode, check):
    with JudgeServer() as server:
        (tmp_path / "pyproject.toml").write_text(
            f'[tool.rmtests]\nbase_url = "{server.url}"\n'
            f'[tool.rmtests.models.prod]\nmodel = "judge-1"\nmode = "{mode}"\n'
        )
        report = doctor("prod", "--against", "baseline:length")
    assert report.code == 0, report.output
    assert {"connection", check, "repeat", "truncation", "against"} <= {*report.checks("ok")}
    assert len(server.calls) <= 15


@pytest.mark.parametrize(
    ("reply", "check", "words"),
    [
        ("Both are fine.\x1b[2J", "verdicts", "0 of 8 replies have a verdict"),
        (completion("", finish_reason="length"), "verdicts", "max_tokens"),
        ("[[A]]", "position", "Every verdict is A"),
    ],
)
def test_a_judge_whose_verdicts_are_of_no_use(doctor, reply, check, words):
    with JudgeServer(lambda _: reply) as server:
        report = doctor("judge-1", "--base-url", server.url)
    report.assert_failed([check], words)
    assert "\x1b" not in report.output


def test_a_judge_that_changes_its_mind_warns(doctor):
    letters = itertools.chain("B", itertools.repeat(None))

    def fickle(call):
        return f"[[{next(letters) or 'AB'[len(call.a) < len(call.b)]}]]"

    with JudgeServer(fickle) as server:
        assert "repeat" in doctor("judge-1", "--base-url", server.url).checks("warn")


def test_a_judges_server_that_drops_part_of_the_prompt(doctor):
    def short_context(call):
        usage = {"prompt_tokens": min(2048, len(call.text) // 4), "completion_tokens": 3}
        return completion(f"[[{'AB'[len(call.a) < len(call.b)]}]]", usage=usage)

    with JudgeServer(short_context) as server:
        doctor("judge-1", "--base-url", server.url).assert_failed(["truncation"], "only a part")


def test_two_judges_that_disagree(doctor):
    def prefers_shorter(call):
        return f"[[{'AB'[len(call.a) > len(call.b)]}]]"

    with JudgeServer() as one, JudgeServer(prefers_shorter) as other:
        second = {"model": "judge-1", "base_url": other.url}
        report = doctor("judge-1", "--base-url", one.url, "--against", second)
    report.assert_failed(["against"], "disagree on 4 of 4 pairs")


@pytest.mark.parametrize(
    ("body", "check", "words"),
    [
        ("len(response) + 50 * random.random()", "repeat", "call eval()"),
        ("len((prompt + response)[:2000])", "truncation", "With a prompt of"),
        ("len(response[:2000])", "truncation", "With a response of"),
        ("1 / 0", "answer", "ZeroDivisionError"),
        ("len(response) if len(response) < 200 else float('nan')", "scores", "2 of 8"),
    ],
)
def test_faults_in_a_function(doctor, tmp_path, body, check, words):
    doctor(function(tmp_path, body)).assert_failed([check], words)


def test_a_penalty_hides_no_fault_of_the_model_inside(doctor, tmp_path):
    stored = {"format_version": 1, "model": "vllm:rm", "penalty": {"length": 0.1}}
    (tmp_path / "penalty.json").write_text(json.dumps(stored))
    with VLLMServer(lambda text: 1.0) as server:
        by_option = doctor({"model": "penalised:penalty.json", "base_url": server.url})
        by_flag = doctor("penalised:penalty.json", "--base-url", server.url)
    for report in (by_option, by_flag):
        report.assert_failed(["scores"], "Every response scores 1")


def test_a_function_that_needs_a_column(doctor, tmp_path):
    spec = function(tmp_path, "float(ground_truth in solution_str)", "solution_str, ground_truth")
    missing = doctor(spec)
    assert missing.code == 4
    assert "--columns" in missing.text
    assert doctor(spec, "--columns", {"ground_truth": "Yes"}).code == 0


def test_a_broken_side_never_agrees(doctor, tmp_path):
    report = doctor("baseline:length", "--against", function(tmp_path, "1 / 0"))
    report.assert_failed(["answer", "against"])


def test_recorded_answers_are_only_loaded(doctor, tmp_path):
    (tmp_path / "scores.jsonl").write_text('{"prompt": "a", "response": "b", "score": 1}\n')
    report = doctor("replay:scores.jsonl")
    assert (report.code, report.findings) == (0, [("ok", "load"), ("skip", "answer")])
    assert doctor("replay:scores.jsonl", "--against", "baseline:length").code == 4


def test_wrong_usage(doctor, tmp_path):
    steps = function(tmp_path, "[0.5] * len(steps)", "problem, steps")
    for args in (
        ["baseline:length", "--base-url", "http://127.0.0.1:1"],
        ["baseline:length", "--against", steps],
        ['{"model": '],
        [""],
    ):
        report = doctor(*args)
        assert (report.code, report.findings) == (4, [])


@pytest.mark.parametrize(
    ("yes", "no", "labels"),
    [(True, False, {}), ("pass", "fail", {"verdict_labels": {"pass": 1, "fail": 0}})],
)
def test_a_json_judge_is_told_which_options_to_set(doctor, yes, no, labels):
    def script(call):
        right = call.text.endswith(("Yes.", "132.", "in all.", "morning."))
        return json.dumps({"reasoning": "So it is.", "result": {"verdict": yes if right else no}})

    with JudgeServer(script) as server:
        template = [{"role": "user", "content": "{prompt} {response}"}]
        spec = {"model": "judge-1", "base_url": server.url, "template": template}
        report = doctor(spec)
        fixed = doctor(spec | labels | {"verdict_field": "result.verdict"})
    report.assert_failed(["scores"], 'verdict_field = "result.verdict"')
    assert ("what each word means" in report.text) == bool(labels)
    assert (fixed.code, fixed.checks("warn")) == (0, []), fixed.output
