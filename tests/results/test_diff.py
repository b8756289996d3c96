import json
import re
from pathlib import Path

import pytest

from tests.support.project import model


@pytest.fixture
def sides(project):
    project.record("old", model(wrong=[1]))
    project.record("same", model(wrong=[1]))
    project.run(model(wrong=range(0, 80, 4)), results="worse")
    return project


def test_a_snapshot_and_a_results_folder_side_by_side(sides):
    ret, out, _ = sides.command("diff", "old", "same", "worse", "--cases", 2)
    (row,) = [line.split() for line in out.splitlines() if line.startswith("code.accuracy")]
    assert ret == 1
    assert row[:4] == ["code.accuracy", "100.0", "100.0", "0.0"]
    assert row[4:7] == ["60.0", "FAIL", "−40.0"]
    assert "20 cells regressed, such as:\n  code/p0 question 0\n  code/p4 q" in out
    assert "1 cell fixed:\n  chat/p1 question 1" in out
    assert out.splitlines()[-1].startswith("Verdict: FAIL. worse against old")


def test_a_key_in_an_older_snapshots_url_is_not_shown(sides):
    (path,) = Path("snapshots/old").glob("*.json")
    url = '"settings": {"url": "http://127.0.0.1/made-up-7c1f09e2b44d/v1"'
    path.write_text(
        re.sub(r'"settings": ?\{(\})?', lambda m: url + (m[1] or ","), path.read_text())
    )
    out = sides.command("diff", "old", "same").out
    assert ("/[hidden]/v1" in out, "7c1f09e2b44d" in out) == (True, False)


def test_json_equals_the_comparison_of_a_run(sides):
    document = json.loads(sides.command("diff", "old", "worse", "--format=json").out)
    run = sides.run(model(wrong=range(0, 80, 4)), baseline="old")
    assert document["comparisons"][0]["benchmarks"] == run.regression["benchmarks"]
    assert [side["source"] for side in document["sides"]] == ["snapshot", "results"]
    assert (document["format_version"], document["fails"]) == (1, True)


def test_a_checkpoint_folder_does_not_hide_the_results_of_its_name(project):
    project.record("old", model())
    project.run(model(), results="rm-results/ckpt")
    project.rm.write("ckpt/config.json", "{}")
    assert project.command("diff", "old", "ckpt").ret == 0


def test_exit_codes(sides):
    assert sides.command("diff", "old", "snapshots/same").ret == 0
    assert sides.command("diff", "worse", "old").ret == 0
    assert sides.command("diff", "worse", "old", "--exact").ret == 1
    assert sides.command("diff", "old", "worse", "--margin=0.6").ret == 0
    sides.rm.write("pyproject.toml", "[tool.rmtests]\nmargin = 0.6\n")
    assert sides.command("diff", "old", "worse").ret == 0


def test_markdown_and_html_keep_text_as_text(project):
    project.pairs(id=lambda n: f"@all|<b>{n}\x1b[2J", subset=lambda n: "a|<i>")
    project.record("old", model())
    project.run(model(wrong=range(30)), results="new")
    markdown = project.command("diff", "old", "new", "--format=markdown", "--html=d/diff.html").out
    assert "| `a\\|<i>.accuracy` | 100.0 | 85.0 | ❌ FAIL −15.0" in markdown
    assert "30 cells regressed, such as:\n\n- `a|<i>/@all|<b>0" in markdown
    assert "\x1b" not in markdown + project.command("diff", "old", "new").out
    page = (project.path / "d" / "diff.html").read_text()
    assert "a|&lt;i&gt;" in page
    assert "a|<i>" not in page


@pytest.mark.slow
def test_an_invalid_run_is_no_pass(sides):
    sides.run(lambda prompt, response: 0.0, results="constant")
    ret, out, _ = sides.command("diff", "constant", "old")
    assert ret == 1
    assert "Its run was invalid" in out


@pytest.mark.slow
def test_what_cannot_be_compared_is_refused(sides):
    sides.record("starter", "baseline:length", bench="starter")
    sides.run(model(), shard="1/2", results="half")
    for args, phrase in [
        (["old", "nothing"], "no snapshot or results folder 'nothing'"),
        (["old", "starter"], "Run both on the same one"),
        (["old", "half"], "only shard 1/2"),
        (["old", "same", "--bench=rmb"], "has no rmb"),
        (["old", "same", "--margin=2"], "margin"),
        (["old"], "Missing argument"),
    ]:
        ret, _, err = sides.command("diff", *args)
        assert (ret, phrase in err) == (4, True), err
