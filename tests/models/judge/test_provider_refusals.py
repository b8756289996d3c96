"""Refusals in the words of each provider."""

import pytest

from rmtests.models.base import FatalError, RetryableError
from rmtests.models.remote.endpoint import Credentials, find_endpoint
from rmtests.models.remote.faults import RequestAdaptedError, classify, parse_error
from tests.models.judge.helpers import PAIR, attempts, model_of, result_of
from tests.support.judge_server import JudgeServer, Status

NO_KEY = Credentials({}, (), None)


def sorted_out(status, error, url="https://gateway.example"):
    refusal = parse_error(status, {"error": error}, {}, NO_KEY)
    return classify(refusal, find_endpoint(url, None), NO_KEY, key_worked=True)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (403, {"message": "Key limit exceeded (total limit)."}),
        (403, {"code": "AllocationQuota.FreeTierOnly"}),
        (429, {"code": "billing_not_active"}),
    ],
)
def test_a_spent_quota_stops_a_run_under_way(status, error):
    assert isinstance(sorted_out(status, error), FatalError)


def test_a_dashscope_workspace_throttles_with_the_billing_code():
    url = "https://ws-1.cn-beijing.maas.aliyuncs.com/compatible-mode/v1"
    assert isinstance(sorted_out(429, {"code": "insufficient_quota"}, url), RetryableError)


def test_geminis_wait_is_read_from_its_message():
    error = {"message": f"{'Quota exceeded. ' * 50}Please retry in 55.5s."}
    assert sorted_out(429, error).retry_after == 55.5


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
    assert isinstance(sorted_out(429, error), RetryableError)
