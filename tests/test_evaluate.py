import asyncio
import contextvars
import signal
import subprocess
import sys
import threading

import pytest

import rmtests


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_gives_what_pytest_gives(rm):
    run = rm("--rm-model=baseline:random", "--rm-bench=starter", "--rm-seed=3")
    result = rmtests.evaluate("baseline:random", "starter", seed=3)
    assert result["overall_accuracy"] == run.json("starter")["overall_accuracy"]
    assert list(result.cases()) == run.cases


def test_a_training_loop_gets_each_steps_own_answers_and_leaves_no_file(tmp_path):
    sign = 1

    def reward(prompt, response):
        return sign * len(response)

    first = rmtests.evaluate(reward, "starter", gates="starter.easy_acc>=0.9")
    sign = -1
    second = rmtests.evaluate(reward, "starter", gates="starter.easy_acc>=0.9")
    assert (first.verdict, first.passed, bool(first)) == ("pass", True, True)
    assert (second.verdict, second.passed, bool(second)) == ("fail", False, False)
    assert "Verdict: FAIL" in repr(second)
    assert not list(tmp_path.iterdir())


def test_strict_fails_on_a_miss():
    assert (
        rmtests.evaluate("baseline:length", "starter", max_samples=4, strict=True).verdict == "fail"
    )


def test_it_works_inside_a_running_loop_as_in_a_notebook(tmp_path):
    async def reward(messages):
        await asyncio.sleep(0)
        return len(messages[-1]["content"])

    async def notebook_cell():
        return rmtests.evaluate(reward, "starter", results=tmp_path / "out")

    assert asyncio.run(notebook_cell())["overall_accuracy"]["easy_acc"] == 1
    assert (tmp_path / "out" / "starter.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_sample": 3}, "^options: 'max_sample' is not a known key"),
        ({"gate": "x.y>1"}, "Use `gates` instead"),
        ({"dry_run": True}, "Use pytest --rm-dry-run instead"),
        ({"gates": ["x.y>1"]}, "x.y"),
    ],
)
def test_a_wrong_option_raises(options, message):
    with pytest.raises(rmtests.UsageError, match=message):
        rmtests.evaluate("baseline:length", "starter", **options)


def test_a_function_runs_on_the_callers_thread_and_in_its_context():
    step, local, seen = contextvars.ContextVar("step"), threading.local(), set()

    def plain(prompt, response):
        seen.add((threading.current_thread(), step.get(), local.grad))
        return len(response)

    async def awaited(prompt, response):
        return step.get() * len(response)

    async def notebook_cell():
        step.set(7)
        local.grad = False
        rmtests.evaluate(plain, "starter", max_samples=12, probes="length")
        return rmtests.evaluate(awaited, "starter", max_samples=2)

    assert asyncio.run(notebook_cell())["overall_accuracy"]["easy_acc"] == 1
    assert seen == {(threading.current_thread(), 7, False)}


def test_ctrl_c_in_a_function_ends_the_run_at_once():
    calls = []

    def reward(prompt, response):
        calls.append(response)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        rmtests.evaluate(reward, "starter")
    assert len(calls) == 1


def test_a_shard_has_not_passed_the_gates_that_it_leaves_undecided():
    assert rmtests.evaluate("baseline:length", "starter", shard="1/2")
    assert not rmtests.evaluate(
        "baseline:length", "starter", shard="1/2", gates="starter.hard_acc>=0.9"
    )


def test_a_refused_run_takes_back_the_last_pass(tmp_path):
    assert rmtests.evaluate("baseline:length", "starter", max_samples=2, results="out")
    with pytest.raises(rmtests.UsageError):
        rmtests.evaluate("py:missing.py:score", "starter", results="out")
    assert "PASS" not in (tmp_path / "out" / "summary.md").read_text()


def test_rows_in_memory_need_no_file_and_reach_none_but_the_cases(tmp_path):
    rows = [{"prompt": f"q{n}", "chosen": "a rare answer", "rejected": "no"} for n in range(4)]
    for bench in (rows, {"kind": "pairs", "rows": rows}):
        result = rmtests.evaluate("baseline:length", bench, results="out", shard="1/1")
        assert result["overall_accuracy"]["accuracy"] == 1
    texts = {file.stem: file.read_text() for file in tmp_path.glob("out/*.json")}
    assert "a rare answer" not in texts["shard"] + texts["pairs"] + texts["gates"]
    assert '"command": []' in texts["gates"]
    assert "<table" in result._repr_html_()


def test_a_path_is_read_as_pairs(tmp_path):
    path = tmp_path / "my pairs=1.jsonl"
    path.write_text('{"prompt": "q", "chosen": "long", "rejected": "no"}')
    for bench in (path, [path], {"kind": "pairs", "path": path}):
        assert rmtests.evaluate("baseline:length", bench)["overall_accuracy"]["accuracy"] == 1


def test_only_a_version_adds_an_audit_hook_to_the_callers_process():
    script = (
        "import sys, rmtests\n"
        "sys.addaudithook(lambda event, _: event == 'sys.addaudithook' and print('hook'))\n"
        "for version in (None, '1'):\n"
        "    print(version)\n"
        "    rmtests.evaluate(lambda p, r: len(r), 'starter', max_samples=1, version=version)\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [
        b"None",
        b"1",
        b"hook",
    ]


def test_a_function_without_its_prefix_is_not_taken_for_a_judge(server):
    with pytest.raises(rmtests.UsageError, match=r"Write py:reward\.py:score\."):
        rmtests.evaluate({"model": "reward.py:score", "base_url": server.url}, "starter")
