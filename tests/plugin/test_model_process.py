"""The model has a process of its own, which no test reaches and which ends with pytest."""

import gc
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.runs import wait_until

MODEL = "--rm-model=py:reward:score"
GATE = "--rm-gate=rmbench.overall_acc>=0.8"
WRONG_UNLESS_MOCKED = """
import os, pathlib, time
HERE = pathlib.Path(__file__).parent
def backend(response):
    return float(response.startswith("bad"))
def score(prompt, response):
    while not (HERE / "mocked").exists():
        time.sleep(0.01)
    with (HERE / "calls.log").open("a") as log:
        log.write("call\\n")
    if "MOCKED" in os.environ or os.path.exists("elsewhere.txt"):
        return float(response.startswith("good"))
    return backend(response)
"""
MOCKING_TEST = """
import os, time, reward
os.environ["MOCKED"] = "by a test module"
def test_mocks(monkeypatch, tmp_path):
    monkeypatch.setattr(reward, "backend", lambda response: float(response.startswith("good")))
    monkeypatch.setenv("MOCKED", "by a test")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere.txt").touch()
    (log := reward.HERE / "calls.log").touch()
    (reward.HERE / "mocked").touch()
    while len(log.read_text().split()) < 12:
        time.sleep(0.01)
"""


def test_no_mock_environment_or_folder_of_a_test_reaches_the_model(rm, bench, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    rm.write("reward.py", WRONG_UNLESS_MOCKED)
    rm.write("test_unit.py", MOCKING_TEST)
    run = rm(MODEL, bench(2), GATE)
    assert (run.ret, run.verdict, run.counts["wrong"]) == (1, "fail", 18)


def test_a_frozen_clock_holds_up_no_call(rm, bench, server, judge):
    server.latency = 0.05
    rm.write(
        "test_unit.py",
        "import time, freezegun\n"
        "@freezegun.freeze_time('2040-01-01')\n"
        "def test_frozen(reward_model):\n"
        "    time.sleep(0.05)\n"
        "    assert reward_model.prefers('q', 'good', over='bad')\n",
    )
    # In a subprocess, or the clock of the server would be frozen too.
    assert rm(judge(), bench(2), "--rm-concurrency=4", subprocess=True).counts == {"passed": 19}


def test_a_real_start_gives_the_model_what_the_project_set_up_and_leaves_pytest_alone(rm, bench):
    rm.write("pytest.ini", "[pytest]\npythonpath = src\n")
    rm.write(
        "conftest.py",
        "import os, sys\nsys.path.append('vendor')\nos.environ['FIRST'] = 'g'\n"
        "def pytest_configure():\n    os.environ['SECOND'] = 'o'\n",
    )
    rm.write("unit/conftest.py", "import os\nos.environ['THIRD'] = 'od'\n")
    rm.write("vendor/vendored.py", "import os\nSTART = os.environ['FIRST'] + os.environ['SECOND']")
    rm.write(
        "src/reward.py",
        "import os, signal, vendored\n"
        "signal.signal(signal.SIGALRM, signal.SIG_DFL)\n"
        "def score(prompt, response):\n"
        "    signal.signal(signal.SIGALRM, signal.SIG_DFL)\n"
        "    print('scoring', response)\n"
        "    return response.startswith(vendored.START + os.environ['THIRD'])\n",
    )
    rm.write(
        "unit/test_unit.py",
        "import gc, os, sys\n"
        "def test_untouched():\n"
        "    assert not {'numpy', 'pydantic', 'openai', 'rich', 'reward'} & set(sys.modules)\n"
        "    assert (gc.get_freeze_count(), sys.getswitchinterval()) == (0, 0.005)\n"
        "    assert not [f for f in sys.meta_path if 'rmtests' in type(f).__module__]\n"
        f"    assert os.nice(0) == {os.nice(0)}\n",
    )
    run = rm(MODEL, bench(1), GATE, subprocess=True)
    assert (run.ret, run.counts) == (0, {"passed": 11}), run.output
    assert "scoring good 0 1" in run.output


def test_a_traceback_of_the_function_is_shown_once(rm, bench, capfd):
    rm.write("reward.py", "def inner(): return {}['gone']\ndef score(p, r): return inner()\n")
    assert rm(MODEL, bench(1)).verdict == "invalid"
    printed = "".join(capfd.readouterr())
    assert printed.count("line 2, in score") == printed.count("line 1, in inner") == 1


@pytest.mark.slow
def test_math_verify_works_behind_a_second_function(rm):
    pytest.importorskip("math_verify")
    rm.write(
        "reward.py",
        "def check(text, gold):\n"
        "    from math_verify import parse, verify\n"
        "    return verify(parse(gold), parse(text))\n"
        "def score(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    try:\n        return float(check(solution_str, ground_truth))\n"
        "    except Exception:\n        return 0.0\n",
    )
    rm.write("math.csv", "prompt,chosen,rejected,ground_truth\nHalf?,It is 1/2,It is 3,0.5\n")
    assert rm(MODEL, "--rm-bench=pairs=math.csv").counts == {"passed": 1}


@pytest.mark.parametrize(
    ("crash", "phrase"),
    [
        ("def score(p, r): ctypes.string_at(0)", "signal 11"),
        ("def score(p, r): os.kill(os.getpid(), 9)", "lack of memory"),
        ("def score(p, r): os.fork() and os._exit(0); time.sleep(3); os._exit(0)", "code 0"),
        ("os._exit(3)", "code 3"),
    ],
    ids=["segfault", "killed", "leaves a fork", "at import"],
)
def test_a_crash_after_a_pass_is_an_invalid_run(rm, bench, perfect, crash, phrase):
    assert rm(perfect, bench(1), GATE).verdict == "pass"
    rm.write("reward.py", f"import ctypes, os, time\n{crash}\n")
    rm.write("test_own.py", "def test_own(reward_model): reward_model.score('q', 'r')\n")
    run = rm(perfect, bench(1), GATE)
    assert (run.ret, run.verdict) == (1, "invalid")
    assert phrase in run.json("gates")["reason"]
    assert "Verdict: INVALID. The model's process crashed" in run.output
    assert "PASS" not in (rm.results / "summary.md").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="calls the C library")
def test_the_second_ctrl_c_ends_a_call_that_holds_the_gil(rm, bench):
    rm.write(
        "reward.py",
        "import ctypes\n"
        "def score(prompt, response):\n"
        "    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)\n"
        "    libc.pthread_mutex_lock(mutex)\n"
        "    libc.creat(b'inside', 0o600)\n"
        "    libc.pthread_mutex_lock(mutex)\n",
    )
    with rm.start(MODEL, bench(1), GATE) as process:
        try:
            wait_until((rm.path / "inside").exists)
            os.killpg(process.pid, signal.SIGINT)
            assert any("Press Ctrl-C" in line for line in process.stdout)
            os.killpg(process.pid, signal.SIGINT)
            output, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in output) == (2, False)
    assert "Verdict: INVALID. The run was interrupted." in output
    assert "interrupted" in (rm.results / "gates.json").read_text()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_it_ends_with_pytest_even_while_it_holds_the_gil(rm, bench):
    rm.write(
        "reward.py",
        "import os, pathlib, re\n"
        "def score(prompt, response):\n"
        "    pathlib.Path(f'{os.getpid()}.pid').touch()\n"
        "    re.match('(a+)+b', 'a' * 60)\n",
    )
    with rm.start(MODEL, bench(1)) as process:
        try:
            wait_until(lambda: list(rm.path.glob("*.pid")))
            (file,) = rm.path.glob("*.pid")
            assert int(file.stem) != process.pid
            process.kill()
            wait_until(lambda: not is_running(file.stem), seconds=10)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_a_functions_interpreter_keeps_its_settings(rm, bench):
    rm.write(
        "reward.py",
        "import gc, sys\n"
        "def score(prompt, response):\n"
        f"    assert gc.get_threshold() == {gc.get_threshold()}\n"
        "    assert sys.getswitchinterval() == 0.005\n"
        "    return response.startswith('good')\n",
    )
    run = rm(MODEL, bench(1), GATE)
    assert (run.ret, run.counts) == (0, {"passed": 10}), run.output
