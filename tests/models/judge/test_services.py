"""Each service's documented bytes, from a loopback server and through the engine."""

import os
from dataclasses import replace

import openai
import pytest

from rmtests.core.questions import Score
from rmtests.models.judge import reader
from rmtests.models.spec import build_model, parse_spec
from tests.models.judge.helpers import PAIR, PROMPT, answer_of, model_of, through_the_engine
from tests.support.judge_server import JudgeServer, Raw, Status, completion

DEPLOYMENT = "/openai/deployments/prod"
# Read before the fixture that takes keys out of the environment.
ENVIRONMENT = dict(os.environ)


def gemini_quota(quota_id):
    violation = {"quotaMetric": "generativelanguage.googleapis.com/x", "quotaId": quota_id}
    error = {
        "code": 429,
        "message": "You exceeded your current quota. Please retry in 0.01s.",
        "status": "RESOURCE_EXHAUSTED",
        "details": [
            {"@type": "type.googleapis.com/google.rpc.Help", "links": []},
            {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]},
        ],
    }
    return Status(429, [{"error": error}])


IN_FLIGHT = {
    "message": "This request would exceed your available credits given your current in-flight "
    "requests. Retry after in-flight requests settle, or add credits.",
    "code": 402,
    "metadata": {"reason": "in_flight_budget_exhausted"},
}


def after(server, first):
    server.script = lambda call: "[[B]]" if call.number else first
    (answer,), calls = through_the_engine(model_of(server=server), [PAIR])
    return answer, calls


def test_geminis_block_is_one_call_and_filtered(server):
    block = '{"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]}'
    answer, calls = after(server, Raw(block))
    assert (answer.advice, answer.error, calls) == (reader.REFUSED, None, 1)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (
            gemini_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
            "daily quota is used up",
        ),
        (Status(402, {"error": {"code": 402, "message": "Insufficient credits"}}), "Add credit"),
    ],
)
def test_a_spent_quota_stops_the_run(server, reply, words):
    answer, calls = after(server, reply)
    assert (words in answer.error, calls) == (True, 1)


@pytest.mark.parametrize(
    "reply",
    [
        gemini_quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier"),
        Status(402, {"error": IN_FLIGHT}, {"Retry-After": "0"}),
    ],
)
def test_throttling_is_waited_out(server, reply):
    answer, calls = after(server, reply)
    assert (answer.verdict, calls) == ("B", 2)


@pytest.mark.parametrize(
    ("opening", "calls"), [("Request too large", 1), ("Rate limit reached", 2)]
)
def test_a_request_over_a_whole_minutes_limit_is_not_retried(server, opening, calls):
    said = f"{opening} for gpt-4o in organization org-1 on tokens per min (TPM): Limit 30000."
    error = {"message": said, "type": "tokens", "code": "rate_limit_exceeded"}
    answer, made = after(server, Status(429, {"error": error}, {"Retry-After": "0"}))
    assert (made, "lower max_tokens" in (answer.error or "")) == (calls, calls == 1)


def test_adapting_to_a_server_needs_no_retry(server):
    def reasoning_model(call):
        if "max_tokens" in call.body:
            said = "'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            return Status(400, {"error": {"message": said}})
        if "temperature" in call.body:
            return Status(400, {"error": {"param": "temperature", "code": "unsupported_value"}})
        return Status(500) if call.a == "0" else "[[B]]"

    server.script = reasoning_model
    pairs = [replace(PAIR, a=str(number)) for number in range(12)]
    answers, _ = through_the_engine(model_of(server=server, max_retries=0), pairs)
    assert [answer.verdict for answer in answers] == [None, *["B"] * 11]
    adapted = [call.a for call in server.calls if not {"temperature", "max_tokens"} & {*call.body}]
    assert len(adapted) == 12


class AzureServer(JudgeServer):
    paths = (f"{DEPLOYMENT}/chat/completions",)


@pytest.mark.parametrize(
    ("key", "given_as", "header"),
    [("azure-key-1", "api_key", "api-key"), ("eyJ.entra.token", "azure_ad_token", "Authorization")],
)
def test_an_azure_deployment_is_called_as_the_sdk_calls_it(monkeypatch, key, given_as, header):
    monkeypatch.setenv("RMTESTS_API_KEY", key)
    with AzureServer(lambda call: "[[B]]") as server:
        answer_of(model_of("prod", base_url=f"{server.root}{DEPLOYMENT}?api-version=2024-10-21"))
        with openai.AzureOpenAI(
            azure_endpoint=server.root, api_version="2024-10-21", **{given_as: key}
        ) as sdk:
            sdk.chat.completions.create(model="prod", messages=[{"role": "user", "content": "Hi"}])
    ours, theirs = server.calls
    assert (ours.path, ours.headers[header]) == (theirs.path, theirs.headers[header])
    assert ours.headers.get("api-key") == theirs.headers.get("api-key")


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ("https://mine.openai.azure.com", "AZURE_OPENAI_API_KEY"),
        ("http://mine.openai.azure.com", None),
        ("https://mine.openai.azure.com.example", None),
    ],
)
def test_azures_key_is_for_azure_alone(monkeypatch, origin, source):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key-1")
    assert model_of(base_url=origin + DEPLOYMENT).endpoint.credentials.source == source


def test_thinking_among_vllms_logprobs_is_no_verdict(server):
    thinking = [("A", {"A": 0}), (" or [[", {}), ("A", {"A": 0}), ("]]", {})]
    model = model_of(server=server, verdict="logprobs")
    server.script = lambda call: completion(None, logprobs=thinking, reasoning="A or [[A]]")
    assert (answer_of(model).verdict, answer_of(model).advice) == (None, reader.EMPTY)
    server.script = lambda call: completion("B", logprobs=[*thinking, ("B", {"B": 0})])
    assert answer_of(model).verdict == "B"


@pytest.mark.skipif("RMTESTS_LIVE_MODEL" not in ENVIRONMENT, reason="set RMTESTS_LIVE_MODEL")
def test_a_live_service(monkeypatch):
    """RMTESTS_LIVE_MODEL is anything that --rm-model takes. It makes two calls."""
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    model = build_model(parse_spec(ENVIRONMENT["RMTESTS_LIVE_MODEL"]))
    if model.abilities.compares:
        answers, _ = through_the_engine(model, [PAIR, replace(PAIR, a=PAIR.b, b=PAIR.a)])
        assert [answer.verdict for answer in answers] == ["B", "A"], answers
    else:
        answers, _ = through_the_engine(model, [Score(PROMPT, PAIR.a), Score(PROMPT, PAIR.b)])
        wrong, right = (answer.score for answer in answers)
        assert None not in (wrong, right), answers
        assert wrong < right
