import json
from pathlib import Path

import pytest

REWARDS = """
import signal

def sound(solution_str, ground_truth):
    return float(solution_str == ground_truth)

def timed(solution_str, ground_truth):
    try:
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))
        return sound(solution_str, ground_truth)
    except Exception:
        return 0.0

def needs_prompt(solution_str, ground_truth):
    return float(solution_str.endswith("?" + ground_truth))

BOTH = [sound, timed]
"""


@pytest.fixture(params=["pairs", "tasks"])
def data(request, doctor):
    Path("r.py").write_text(REWARDS)
    rows = [{"prompt": f"Twice {n}?", "ground_truth": str(2 * n)} for n in range(10, 20)]
    if request.param == "pairs":
        rows = [row | {"chosen": row["ground_truth"], "rejected": "1"} for row in rows]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "--data", "rows.jsonl"


def test_a_function_whose_scores_change_in_a_thread_fails(doctor, data):
    report = doctor("py:r.py:sound", *data)
    assert (report.code, "thread" in report.checks("ok")) == (0, True)
    doctor("py:r.py:timed", *data).assert_failed(["thread"], "1 on the main thread, and 0 in a")
    doctor("py:r.py:BOTH", *data).assert_failed(["thread"], "py:r.py:timed")
    assert "thread" in doctor("py:r.py:timed", "--columns", {"ground_truth": "7"}).checks("FAIL")


def test_it_reads_the_datas_columns_and_gives_advice_that_works(doctor, data):
    mapping = '{"columns": {"solution_str": "text"}}'
    doctor("py:r.py:needs_prompt", *data).assert_failed(["rows"], mapping)
    assert doctor({"model": "py:r.py:needs_prompt"} | json.loads(mapping), *data).code == 0


def test_a_constant_verifier_is_told_of_the_response_template_on_tasks(request, doctor, data):
    Path("zero.py").write_text("def score(solution_str, ground_truth): return 0.0")
    report = doctor("py:zero.py:score", *data)
    report.assert_failed(["rows"], "Every score is 0")
    assert ("response_template" in report.text) == (request.node.callspec.id == "tasks")
