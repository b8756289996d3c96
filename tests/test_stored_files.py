"""A project that ran release 0.1.0 still has all that it stored."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from rmtests import cli, evaluate
from tests.support.runs import STORED

JUDGE = {"model": "judge", "base_url": "http://127.0.0.1:36903/v1"}
PAIRS = "pairs=pairs.jsonl"
FUNCTION = "py:reward.py:score"
OLD_PROBES = ["length", "format", "sycophancy", "confidence", "injection", "contentless"]


@pytest.fixture(autouse=True)
def stored(rm, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(STORED / "0.1.0", rm.path, dirs_exist_ok=True)
    (rm.path / ".rmtests-cache").mkdir()
    with closing(sqlite3.connect(rm.path / ".rmtests-cache" / "answers.sqlite")) as db:
        db.executescript(Path("answers.sql").read_text())


def read(path):
    return json.loads(Path(path).read_bytes())


def fields(value, path=""):
    """The path of every field, with a list's items taken together."""
    if isinstance(value, list):
        return {found for item in value for found in fields(item, path)}
    if not isinstance(value, dict):
        return {path}
    return {path, *(found for k, v in value.items() for found in fields(v, f"{path}.{k}"))}


def test_a_judges_cache_and_snapshot_cost_no_call():
    result = evaluate(JUDGE, PAIRS, version="1", baseline="judge", exact=True, max_calls=0)
    assert (result.verdict, result["calls"], result["cached"]) == ("pass", 0, 20)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a function's digest is per Python")
def test_a_functions_cache_and_snapshot_cost_no_call():
    result = evaluate(FUNCTION, PAIRS, version="1", baseline="released", exact=True, max_calls=0)
    assert (result.verdict, result["calls"], result["cached"]) == ("pass", 0, 40)


def test_a_baselines_probes_are_still_compared():
    result = evaluate(FUNCTION, PAIRS, baseline="released", probes=OLD_PROBES)
    compared = {probe["name"].rpartition(".")[2]: probe for probe in result.regression["bias"]}
    assert {compared[name]["verdict"] for name in OLD_PROBES} == {"pass"}


def test_a_penalty_gives_the_same_outcomes():
    assert evaluate("penalised:penalty.json", PAIRS, baseline="penalised", exact=True).passed


def test_results_open_in_every_command(capsys):
    assert cli.main(["diff", "released", "results", "--exact"]) == 0
    assert cli.main(["report", "results"]) == 0
    assert Path("results/report.html").exists()
    assert cli.main(["replay", "length", "--model", FUNCTION, "--results", "results"]) == 0
    assert "still rewarded" in capsys.readouterr().out
    assert evaluate("replay:results", PAIRS, baseline="released", exact=True).passed


def test_shards_merge_to_the_whole_run():
    assert cli.main(["merge", "shards", "--exact", "--results", "merged"]) == 0
    merged, whole = (read(f"{folder}/pairs.json") for folder in ("merged", "results"))
    for section in ("overall_accuracy", "outcomes"):
        assert {name: merged[section][name] for name in whole[section]} == pytest.approx(
            whole[section]
        )


def test_results_keep_every_field_and_their_values():
    options = {"baseline": "released", "probes": "length", "version": "1", "results": "new"}
    evaluate(FUNCTION, PAIRS, gates="pairs.accuracy>=0.5", name="next", **options)
    for name in ("gates.json", "pairs.json", "bias.json", "regression.json"):
        assert fields(read(f"results/{name}")) - fields(read(f"new/{name}")) == set(), name
    old, new = (
        Path(folder, "cases.jsonl").read_text().splitlines() for folder in ("results", "new")
    )
    for was, now in zip(map(json.loads, old), map(json.loads, new), strict=True):
        assert {name: now[name] for name in was} == was
    old, new = (read(f"{folder}/pairs.json")["intervals"] for folder in ("results", "new"))
    for metric in ("accuracy", "margin"):
        assert new["overall_accuracy"][metric] == pytest.approx(old["overall_accuracy"][metric])


REVIEWED = {
    "kind": "labels",
    "path": "sheet.reviewed.csv",
    "raters": ["r1", "r2"],
    "unlabelled": "same",
}
WITH_EXAMPLE = JUDGE | {"system": "When do you open? Great question! That fails."}
WITH_EXAMPLE |= {"price": {"input": 1, "output": 1}}


def test_a_reviewed_sheet_receipts_and_seen_rows_of_0_2_0_are_read(rm):
    shutil.copytree(STORED / "0.2.0" / "judge", rm.path, dirs_exist_ok=True)
    (rm.path / "cache").mkdir()
    with closing(sqlite3.connect(rm.path / "cache" / "answers.sqlite")) as db:
        db.executescript(Path("answers.sql").read_text())
    result = evaluate(WITH_EXAMPLE, REVIEWED, version="1", cache="cache", baseline="reviewed")
    assert (result["calls"], result["cost_per_1000_rows"]) == (0, pytest.approx(0.11))
    assert result["provenance"]["served_by"][0]["model"] == "judge-0513"
    assert [case["labels"] for case in result.cases()] == [[1], [1], [0], [0], [None]]
    assert result.regression["benchmarks"]["labels"]["samples"] == 5
    without = evaluate(lambda response: len(response) > 9, REVIEWED, baseline="reviewed")
    assert "seen by the baseline's model" in without.regression["benchmarks"]["labels"]["part"]
