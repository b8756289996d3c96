import os
import time

import pytest

from rmtests import UsageError, evaluate
from rmtests.models.base import FatalError
from tests.support.fixtures import knows_best, sample_of
from tests.support.judge_server import Drop, Hang, Raw, Status
from tests.support.runs import wait_until

PRICE = {"input": 1000, "output": 1000}
FAULTS = {
    "429": Status(429, {"choices": [{"message": {"content": "[[A]]"}}]}),
    "500": Status(500),
    "timeout": Hang(30),
    "drop": Drop(),
    "html": Raw("<html>[[A]]</html>", "text/html"),
    "cut": Raw('{"choices": [{"message": {"content": "[[A]]'),
    "error": Raw('{"error": {"message": "upstream"}}'),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_changes_no_figure_unless_it_persists(rm, bench, server, judge, no_waiting, fault):
    options = {"timeout": 1 if fault == "timeout" else 60, "max_retries": 2}
    server.script = lambda call: (
        FAULTS[fault] if sample_of(call) == 0 or not call.attempt else knows_best(call)
    )
    run = rm(judge(**options), bench(3), "--rm-version=1", "--rm-min-coverage=0.5")
    assert run.counts == {"passed": 18, "unscored": 9}
    assert run.json("rmbench")["overall_accuracy"]["overall_acc"] == 1

    server.script, server.calls = knows_best, []
    assert rm(judge(**options), bench(3), "--rm-version=1").counts == {"passed": 27}
    assert len(server.calls) == 9


def test_a_dead_server_stops_the_run_as_invalid(rm, bench, server, judge, no_waiting):
    server.script = lambda call: Status(503, {"error": {"message": "down for repairs"}})
    run = rm(judge(max_retries=1), bench(100), "--rm-concurrency=4")
    assert (run.ret, run.verdict) == (1, "invalid")
    assert "down for repairs" in run.json("gates")["reason"]
    assert run.json("rmbench")["overall_accuracy"]["overall_acc"] is None
    assert len(server.calls) < 120


def test_a_fatal_error_without_a_message_stops_the_run(rm, bench, judge, monkeypatch):
    calls = []

    async def refuse(*given):
        calls.append(given)
        raise FatalError

    monkeypatch.setattr("rmtests.models.judge.model.Judge.call", refuse)
    model, data = judge().partition("=")[2], bench(20).partition("=")[2]
    result = evaluate(model, data, concurrency=1)
    assert (result.verdict, len(calls)) == ("invalid", 1)


def test_a_pass_says_that_replies_were_unreadable(rm, bench, server, judge):
    server.script = lambda call: "Hard to say." if sample_of(call) == 0 else knows_best(call)
    run = rm(judge(), bench(12), "--rm-gate=rmbench.overall_acc>=0.5")
    assert run.verdict == "pass"
    assert "unreadable in 9 cells, counted as wrong" in run.json("gates")["reason"]


def test_a_long_stretch_of_failing_data_is_not_taken_for_a_dead_server(rm, bench, server, judge):
    server.script = lambda call: Status(400) if sample_of(call) < 15 else knows_best(call)
    run = rm(judge(), bench(30), "--rm-concurrency=2")
    assert (run.counts["passed"], run.counts["unscored"]) == (135, 135)


def test_refused_inputs_do_not_stop_a_server_that_has_answered(rm, bench, server, judge):
    server.script = lambda call: Status(400) if sample_of(call) >= 10 else knows_best(call)
    args = (judge(), bench(18), "--rm-concurrency=2", "--rm-min-coverage=0.5", "--rm-version=1")
    # In the rerun they are all that is asked.
    for run in (rm(*args), rm(*args)):
        assert (run.ret, run.counts) == (0, {"passed": 90, "unscored": 72})


def test_a_firewall_that_refuses_some_inputs_is_not_a_wrong_key(rm, bench, server, judge):
    server.script = lambda call: Status(403, "<html>") if sample_of(call) == 1 else knows_best(call)
    assert rm(judge(), bench(3), "--rm-concurrency=1").counts["passed"] == 18


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_wrong_key_stops_within_one_round(rm, bench, server, judge, workers):
    server.latency, server.script = 0.05, lambda call: Status(401)
    run = rm(judge(), bench(30), "--rm-concurrency=8", "--rm-gate=rmbench.hard_acc>=0.1", workers)
    assert (run.ret, run.verdict) == (1, "invalid")
    assert len(server.calls) <= 8
    assert "key" in run.json("gates")["reason"]
    assert run.json("rmbench")["outcomes"]["unscored"] == 270


@pytest.mark.parametrize(
    ("args", "most"), [(["--rm-concurrency=5", "-n2"], 5), (["-n4"], 36), ([], 32)]
)
def test_concurrency_holds_for_the_whole_run(rm, bench, server, judge, args, most):
    server.latency = 0.2 if most == 5 else 1.5
    assert rm(judge(), bench(5), *args).ret == 0
    assert server.peak_in_flight == most


def test_the_rate_backs_off_to_what_the_server_takes(rm, bench, server, judge):
    accepted = []

    def ten_in_a_tenth_of_a_second(call):
        now = time.monotonic()
        if len(accepted) >= 10 and now - accepted[-10] < 0.1:
            return Status(429, headers={"Retry-After": "0"})
        accepted.append(now)
        return knows_best(call)

    server.latency, server.script = 0.05, ten_in_a_tenth_of_a_second
    assert rm(judge(), bench(30), "--rm-concurrency=64").counts == {"passed": 270}
    # With no backing off, 64 at a time draw several refusals for each answer.
    assert len(server.calls) < 270 * 1.6


def test_rpm_spaces_the_calls(rm, bench, server, judge):
    rm(judge(), bench(1), "--rm-rpm=300")
    stats = server.stats()
    assert stats["last_reply"] - stats["first_call"] > 6 * 0.2


def test_max_calls_counts_retries_and_a_rerun_pays_for_the_rest(
    rm, bench, server, judge, no_waiting
):
    server.script = lambda call: Status(500) if call.number == 0 else knows_best(call)
    run = rm(judge(), bench(), "--rm-max-calls=20", "--rm-version=1")
    assert (run.ret, run.verdict, len(server.calls)) == (1, "invalid", 20)
    assert "--rm-max-calls" in run.output
    assert rm(judge(), bench(), "--rm-version=1").ret == 0
    assert len(server.calls) == 36 + 1


def test_the_budget_is_a_ceiling(rm, bench, server, judge):
    server.latency = 0.02
    run = rm(judge(price=PRICE, max_tokens=20), bench(20), "--rm-budget=5")
    billed = sum((len(call.text) // 4 + 1 + 2) / 1000 for call in server.calls)
    assert (run.ret, run.verdict) == (1, "invalid")
    assert 3.5 < billed <= 5
    assert run.json("gates")["cost"] == pytest.approx(billed)


def test_a_budget_without_a_price_names_the_part_that_lacks_one(project, server):
    project.pairs(range(2))
    priced, unpriced = ({"model": name, "base_url": server.url} for name in ("one", "two"))
    with pytest.raises(UsageError, match=r"known for two\. Set the model option price ="):
        project.run([priced | {"price": PRICE}, unpriced], budget=1)


def test_an_estimated_cost_is_called_so(rm, bench, server, judge, no_waiting):
    assert "an estimate" not in rm(judge(price=PRICE), bench(1)).output
    server.calls = []
    server.script = lambda call: Drop() if len(server.calls) <= 2 else knows_best(call)
    assert "counted no tokens for 2 questions" in rm(judge(price=PRICE), bench(1)).output


def test_a_dry_run_counts_what_is_left_and_calls_nothing(rm, bench, server, judge):
    args = (judge(price=PRICE), bench(), "--rm-version=1")
    rm(*args, "-k", "chat/0")
    before = (rm.results / "gates.json").read_text()
    run = rm(*args, "--rm-dry-run", "-n2", "--rm-gate=rmbench.hard_acc>=0.5")
    assert (run.ret, len(server.calls)) == (0, 9)
    assert "27 calls, and take 9 answers from the cache" in run.output
    assert "It would cost about $" in run.output
    assert (rm.results / "gates.json").read_text() == before


def test_each_distinct_response_is_scored_once_in_one_process(rm, bench, perfect, function_calls):
    rm(perfect, bench(), "-n2")
    assert len(function_calls()) == len(set(function_calls())) == 24
    assert {call.split()[0] for call in function_calls()} != {str(os.getpid())}
    assert len({call.split()[0] for call in function_calls()}) == 1


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_ctrl_c_stops_the_calls_and_exits_2(rm, bench, server, judge, workers):
    server.latency = 0.2
    args = (judge(), bench(200), "--rm-concurrency=8", "--rm-gate=rmbench.hard_acc>=0.5", workers)
    code, output, later_calls = rm.interrupt(*args, server=server, after_calls=24)
    assert code == 2, output
    assert later_calls <= 16
    assert "Verdict: INVALID" in output
    assert "Traceback" not in output
    assert '"verdict": "pass"' not in (rm.results / "gates.json").read_text()


@pytest.mark.parametrize(
    ("first", "second"), [(["--rm-version=1", "-n2"], ["--rm-version=1"]), ([], ["--rm-resume"])]
)
def test_after_kill_9_only_the_rest_is_paid_for(rm, bench, server, judge, first, second):
    rm(judge(), "--rm-bench=starter", "--rm-max-samples=1", "--rm-cache=other")
    server.latency, server.calls = 0.1, []
    args = (judge(), bench(20), "--rm-concurrency=8")
    with rm.start(*args, *first) as process:
        wait_until(lambda: len(server.calls) >= 90)
        process.kill()
        # The pipe closes only when the workers have noticed, and left.
        process.communicate(timeout=60)
    assert '"verdict": "invalid"' in (rm.results / "gates.json").read_text()

    server.latency = 0
    assert rm(*args, *second).counts == {"passed": 180}
    paid = len(server.calls)
    assert 180 <= paid <= 180 + 8
    if "--rm-version=1" in second:
        assert "0 calls, 180 answers from the cache" in rm(*args, *second).output
        assert len(server.calls) == paid


def test_a_judge_whose_replies_cannot_be_read_is_stopped_and_quoted(project, server):
    project.pairs(range(400))
    server.script = lambda call: "I prefer the \x1b[31m former."
    result = project.run({"model": "judge", "base_url": server.url})
    assert result.verdict == "invalid"
    assert r'One reply was: "I prefer the \x1b[31m former."' in result.reason
    assert len(server.calls) <= 84


def test_an_unreadable_start_of_the_data_does_not_stop_a_judge(project, server):
    server.script = lambda call: "Hm." if sample_of(call) < 60 else knows_best(call)
    result = project.run({"model": "judge", "base_url": server.url}, concurrency=4)
    assert (result["outcomes"]["correct"], result["outcomes"]["unreadable"]) == (140, 60)
