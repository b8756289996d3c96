import json
from pathlib import Path

import pytest

from tests.support.judge_server import JudgeServer

DATA_CHECKS = ["data", "duplicates", "contradictions"]


@pytest.fixture
def sheet(doctor):
    rows = (f"q{n},{n % 3},0,{'fail' if n % 3 else 'pass'}\n" for n in range(12))
    Path("sheet.csv").write_text("prompt,response,gold,label\n" + "".join(rows))
    return "sheet.csv"


def test_it_says_how_a_sheet_is_read(doctor, sheet):
    report = doctor(sheet)
    assert (report.code, report.checks("ok")) == (0, DATA_CHECKS)
    assert "read as labels, with 12 samples. Labels: 4 pass and 8 fail." in report.text
    assert "can also read: gold" in report.text


def test_a_sheet_of_the_config_keeps_its_options(doctor):
    Path("a.csv").write_text("prompt,response,label\nq,a,good\nq,b,bad\n")
    doctor("a.csv").assert_failed(["data"], "the label 'good'", "rmtests init")
    Path("pyproject.toml").write_text(
        '[tool.rmtests]\nbenches = ["mine"]\n[tool.rmtests.bench.mine]\nkind = "groups"\n'
        'path = "a.csv"\nlabel_values = {good = 1, bad = 0}\n'
    )
    for given in ("mine", "a.csv"):
        assert "read as groups, with 1 sample." in doctor("--data", given).text


def test_a_json_judge_is_tried_on_the_sheets_own_rows(doctor, sheet):
    Path("judge.txt").write_text("{response}={gold}")
    with JudgeServer(lambda call: json.dumps({"pass": call.text == "0=0"})) as server:
        judge = {"model": "judge", "base_url": server.url, "template": "judge.txt"}
        doctor(judge, "--data", sheet).assert_failed(["rows"], 'verdict_field = "pass"')
        report = doctor(judge | {"verdict_field": "pass"}, "--data", sheet)
    assert (report.code, report.checks("ok")) == (0, [*DATA_CHECKS, "load", "rows", "text"])


def test_scores_that_run_against_the_labels_warn(doctor, sheet):
    Path("reward.py").write_text("def score(response, gold): return response != gold")
    assert doctor("py:reward.py:score", "--data", sheet).checks("warn") == ["rows"]
