"""A failed run fits on one screen, and gives each cause once."""

import math
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from rmtests import evaluate

SCREEN_LINES = 40
GATES = ("--rm-gate=pairs.accuracy>=0.9", "--rm-gate=pairs.chat.accuracy>=0.8")
FAILING = ("--rm-model=py:new.py:score", "--rm-bench=pairs=pairs.jsonl", "--rm-baseline=old")


@pytest.fixture
def regressed(project):
    """A model that misses 20 of the 60 pairs that its baseline gets right."""
    project.pairs(range(60))
    project.rm.write("old.py", "def score(p, r): return 'good' in r")
    project.rm.write(
        "new.py", "def score(p, r): return ('good' in r) == (int(p.split()[1]) % 3 > 0)"
    )
    evaluate("py:old.py:score", "pairs=pairs.jsonl", name="old", snapshot_update=True)
    return (*FAILING, *GATES)


def on_terminal(columns, *args):
    """The lines that a terminal of this width shows in the end."""
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "pytest", "--color=no", "--rm-probes=none", *args]
    environment = os.environ | {"COLUMNS": str(columns), "TERM": "dumb"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        output = b""
        with os.fdopen(screen, "rb", 0) as shown, suppress(OSError):
            while chunk := shown.read(4096):
                output += chunk
    lines = output.decode().replace("\x1b[K", "").removesuffix("\r\n").split("\r\n")
    return [line.rpartition("\r")[2].rstrip() for line in lines]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("columns", "flags"),
    [(80, ["--rm-probes=length,format,sycophancy"]), (80, ["-q", "-n2", "--rm-strict"])],
    ids=["probes", "strict"],
)
def test_a_failed_run_fits_one_screen(rm, regressed, columns, flags):
    lines = on_terminal(columns, *regressed, *flags)
    output = "\n".join(lines)
    assert "Verdict: FAIL" in output
    assert sum(math.ceil(max(1, len(line)) / columns) for line in lines) <= SCREEN_LINES, output


def test_pytest_names_each_failed_gate_and_the_summary_gives_its_reason(rm, regressed):
    run = rm(*regressed, "--junitxml=junit.xml")
    assert [line for line in run.output.splitlines() if line.startswith("FAILED")] == [
        "FAILED rmtests::test_gate[pairs.accuracy>=0.9]",
        "FAILED rmtests::test_gate[pairs.chat.accuracy>=0.8]",
        "FAILED rmtests::test_regression",
    ]
    reason = run.json("gates")["gates"][0]["reason"]
    assert " ".join(run.output.split()).count(reason) == 1
    assert "FAILURES" not in run.output
    assert reason in rm.junit()[-3].find("failure").get("message")


def test_an_invalid_run_does_not_repeat_its_error_for_each_probe(rm, project):
    project.pairs(range(60))
    rm.write("broken.py", "def score(p, r): return r['text']")
    flags = "--rm-model=py:broken.py:score", "--rm-bench=pairs=pairs.jsonl", "--rm-probes=length"
    summary = rm(*flags).output.partition("Verdict: INVALID")[2]
    assert "TypeError" in summary
    assert ("Bias probes" in summary, "Weakest" in summary) == (False, False)


def test_a_percentage_in_place_of_a_fraction_gets_its_remedy(rm, regressed):
    assert "such as 0.02 for 2%" in rm(*regressed, "--rm-margin=2").output


def test_without_pytests_short_list_a_miss_keeps_its_section(rm, regressed):
    assert "_ test_pairs[code/p0] _" in rm(*regressed, "--rm-strict", "-rs").output


def test_verbose_and_a_users_own_failure_get_pytests_usual_section(rm, regressed):
    rm.write("test_own.py", "def test_own():\n    assert 1 + 1 == 3\n")
    plain, verbose = (rm(*regressed, *flags).output for flags in ([], ["-v"]))
    assert ("_ test_own _" in plain, "_ test_regression _" in plain) == (True, False)
    assert ("_ test_own _" in verbose, "_ test_regression _" in verbose) == (True, True)
    assert "1 test failed." in plain


def test_a_log_gets_a_progress_line_with_one_count(rm, bench, server, judge, monkeypatch):
    monkeypatch.setattr("rmtests.plugin.display._SECONDS_TO_FIRST_LOG_LINE", 0)
    server.latency = 0.15
    lines = rm(judge(), bench(1), "--rm-concurrency=2", "-q").output.splitlines()
    (line,) = [line for line in lines if line.startswith("rmtests: ")]
    assert re.fullmatch(r"rmtests: \d/9 (answers|tests)(, 0:00:\d\d left)?", line)
