"""A server's errors, in general and in the words of each provider."""

import gzip
import socket
import time
from dataclasses import replace
from email.utils import formatdate

import pytest

from rmtests.core.questions import Rollout
from rmtests.models.base import CallError, FatalError, Reply, RequestAdaptedError, RetryableError
from rmtests.models.remote.endpoint import find_endpoint
from rmtests.models.remote.errors import ServerError, classify, parse_error
from tests.models.judge.helpers import PAIR, attempts, model_of, result_of
from tests.support.judge_server import Drop, Hang, JudgeServer, Raw, Status, completion


def error(status, message="", **fields):
    return Status(status, {"error": {"message": message, **fields}})


def error_of(server, reply, **options):
    server.script = lambda call: reply
    result = result_of(model_of(server=server, **options))
    assert len(server.calls) == 1, "the SDK must not retry behind the engine's back"
    return result


@pytest.mark.parametrize(
    ("reply", "throttled", "billed"),
    [
        (Status(429, completion("[[A]]")), True, False),
        (error(429, "Rate limit reached", code="rate_limit_exceeded"), True, False),
        (error(529, "Overloaded"), True, False),
        (Status(408), False, True),
        (Status(409), False, False),
        (Status(500, completion("[[A]]")), False, False),
        (Status(502, "<html>Bad gateway</html>"), False, False),
        (Status(503, "[" * 100_000), False, False),
        (Status(504), False, True),
        (Drop(), False, True),
        (Raw("<html>[[A]]</html>", "text/html"), False, True),
        (Raw("<html>[[A]]</html>"), False, True),
        (Raw('{"choices": [{"message": {"content": "[[A]]'), False, True),
        (Raw(b"\xff\xfe\xfd"), False, True),
        (Raw(""), False, True),
        (Raw("null"), False, True),
        (Raw('"[[A]]"'), False, True),
        (Status(200, "not gzip", {"Content-Encoding": "gzip"}), False, True),
        ({"error": {"message": "Upstream failed"}}, False, True),
        ({"error": {"message": "Slow down", "code": 429}}, True, False),
        ({"choices": None}, False, True),
        ({"choices": []}, False, True),
        ({"choices": [{"message": None}]}, False, True),
        ({"choices": [{"message": {}}]}, False, True),
        (completion(7), False, True),
        (completion("[[A]]", finish_reason="error"), False, True),
    ],
)
def test_a_passing_fault(server, reply, throttled, billed):
    fault = error_of(server, reply)
    assert isinstance(fault, RetryableError)
    assert (fault.throttled, fault.maybe_billed, fault.unreachable) == (throttled, billed, False)


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (error(401, "Incorrect API key provided"), "Put one in RMTESTS_API_KEY"),
        (error(403, "Region not supported"), "Put one in RMTESTS_API_KEY"),
        (Status(400, [{"error": {"message": "API key not valid."}}]), "RMTESTS_API_KEY"),
        (error(404, "The model `x` does not exist"), "Check the model's name"),
        (error(400, "Model Not Exist"), "Check the model's name"),
        (error(400, "x/y is not a valid model ID"), "Check the model's name"),
        (Status(400, {"detail": "Server is pinned to 'a'; requested 'b'."}), "the model's name"),
        (error(429, code="insufficient_quota"), "Add credit"),
        (error(429, type="insufficient_quota", code="credit_balance_exhausted"), "Add credit"),
        (error(429, code="project_spend_limit_exceeded"), "Add credit"),
        (error(400, "Your credit balance is too low"), "Add credit"),
        (error(402), "Add credit"),
        ({"error": {"message": "No credit", "code": 402}}, "Add credit"),
        (
            error(400, "max_tokens is too large: 99999"),
            "Change that parameter in the model's options",
        ),
        (error(400, "enable_thinking must be set to false"), "extra_body"),
    ],
)
def test_a_fatal_fault_gives_cause_and_remedy(server, reply, remedy):
    fault = error_of(server, reply)
    assert isinstance(fault, FatalError)
    assert f"{server.root} answered" in str(fault)
    assert remedy in str(fault)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(400, "Too much", code="context_length_exceeded"), "input is too long"),
        (error(400, "This model's maximum context length is 8192 tokens"), "input is too long"),
        (error(400, "request exceeds the available context size"), "input is too long"),
        (error(400, "'max_completion_tokens' is too large for the context length"), "too long"),
        (error(400, "Too long: 'What is the temperature of ice?'"), "input is too long"),
        (Status(413, "<html></html>"), "input is too long"),
        (error(403, "Your input was flagged"), "content filter"),
        (error(400, "Something\n\x1b[31m else"), "Something \\x1b[31m else"),
        (Raw("[" * 100_000), "nested too deeply"),
    ],
)
def test_a_fault_of_one_call(server, reply, words):
    fault = error_of(server, reply)
    assert type(fault) is CallError
    assert words in str(fault)


@pytest.mark.parametrize(
    "reply",
    [
        Raw(" " * 50_000),
        Status(500, " " * 50_000),
        Status(200, gzip.compress(b" " * 50_000), {"Content-Encoding": "gzip"}),
    ],
)
def test_an_oversized_reply_is_refused(server, monkeypatch, reply):
    monkeypatch.setattr("rmtests.models.remote.client.MAX_BYTES", 10_000)
    fault = error_of(server, reply)
    assert type(fault) is CallError
    assert "MiB" in str(fault)


def test_a_timeout(server):
    server.script = lambda call: Hang(30)
    fault = result_of(model_of(server=server, timeout=0.3))
    assert isinstance(fault, RetryableError)
    assert fault.maybe_billed
    assert "within 0.3 s" in str(fault)


def test_a_server_that_is_down():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        fault = result_of(model_of(base_url=url))
    assert (fault.unreachable, fault.maybe_billed) == (True, False)
    assert url in str(fault)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "-1"}, 0),
        ({"Retry-After": "inf"}, None),
        ({"Retry-After": "at 9:00"}, None),
        ({}, None),
    ],
)
def test_retry_after(server, headers, seconds):
    assert error_of(server, Status(429, None, headers)).retry_after == seconds


def test_retry_after_a_date(server):
    headers = {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}
    assert error_of(server, Status(429, None, headers)).retry_after == pytest.approx(3600, abs=60)


def test_dashscopes_insufficient_quota_is_a_throttle():
    refusal = ServerError(429, "Allocated quota exceeded", "insufficient_quota")
    assert classify(refusal, model_of("qwen-max").endpoint).throttled


def reasoning_model(call):
    if "max_tokens" in call.body:
        return error(
            400,
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            param="max_tokens",
        )
    if "temperature" in call.body:
        return error(400, "Only 1 is supported.", code="unsupported_value", param="temperature")
    return "[[A]]"


def test_a_reasoning_models_dialect_is_learned_once(server):
    server.script = reasoning_model
    model, question = model_of(server=server), replace(PAIR, rollout=Rollout(temperature=0.7))
    before = model.identity(), model.key(question)
    results = attempts(model, *[[question]] * 4)
    assert [type(result) for (result,) in results] == [*[RequestAdaptedError] * 2, Reply, Reply]
    assert server.calls[-1].body["max_completion_tokens"] == 2048
    assert (model.identity(), model.key(question)) == before
    assert model.settings()["temperature"] is None


def test_a_temperature_that_the_user_set_is_never_dropped(server):
    server.script = reasoning_model
    fault = result_of(model_of(server=server, temperature=0, max_tokens=None))
    assert isinstance(fault, FatalError)
    assert "rejects temperature" in str(fault)


NO_KEY = find_endpoint("https://gateway.example", None)


def classified(status, error, url="https://gateway.example"):
    refusal = parse_error(status, {"error": error}, {}, NO_KEY)
    return classify(refusal, find_endpoint(url, None), key_worked=True)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (403, {"message": "Key limit exceeded (total limit)."}),
        (403, {"code": "AllocationQuota.FreeTierOnly"}),
        (429, {"code": "billing_not_active"}),
    ],
)
def test_a_spent_quota_stops_a_run_under_way(status, error):
    assert isinstance(classified(status, error), FatalError)


def test_a_dashscope_workspace_throttles_with_the_billing_code():
    url = "https://ws-1.cn-beijing.maas.aliyuncs.com/compatible-mode/v1"
    assert isinstance(classified(429, {"code": "insufficient_quota"}, url), RetryableError)


def test_geminis_wait_is_read_from_its_message():
    error = {"message": f"{'Quota exceeded. ' * 50}Please retry in 55.5s."}
    assert classified(429, error).retry_after == 55.5


def test_the_cause_behind_openrouter_is_read():
    raw = "`temperature` is deprecated for this model."
    error = {"message": "Provider returned error", "metadata": {"raw": raw}}
    assert parse_error(400, {"error": error}, {}, NO_KEY).rejects("temperature")


def test_fewer_candidates_are_asked_for_once():
    refusal = Status(400, {"error": {"message": "Range of top_logprobs should be [0, 5]"}})
    with JudgeServer(lambda call: refusal) as server:
        results = attempts(model_of(server=server, verdict="logprobs"), [PAIR], [PAIR])
    assert [call.body["top_logprobs"] for call in server.calls] == [20, 5]
    assert [type(result) for (result,) in results] == [RequestAdaptedError, FatalError]


def test_forbidden_logprobs_are_not_blamed_on_the_key():
    said = "You are not allowed to request logprobs from this model"
    with JudgeServer(lambda call: Status(403, {"error": {"message": said}})) as server:
        assert "Remove verdict" in str(result_of(model_of(server=server, verdict="logprobs")))


def test_a_quota_behind_openrouter_is_not_the_users():
    error = {"message": "Provider returned error", "metadata": {"raw": "insufficient_quota"}}
    assert isinstance(classified(429, error), RetryableError)


@pytest.mark.parametrize("first", [{"token": None}, {"token": 7}, {}, "B"])
def test_a_broken_token_does_not_make_the_next_one_the_verdict(server, first):
    reply = completion("B A")
    reply["choices"][0]["logprobs"] = {"content": [first, {"token": "A", "logprob": 0}]}
    assert isinstance(error_of(server, reply, verdict="logprobs"), RetryableError)
