import json
import subprocess
import sys

import pytest

from rmtests import UsageError, evaluate
from tests.support.runs import ROOT

from .rows import ROWS, judge, write


def ids(result):
    return [case["id"] for case in result.cases()]


@pytest.mark.parametrize(
    ("name", "change", "problem"),
    [
        ("judgebench", {"label": "A=B"}, "no label 'A=B'"),
        ("judgebench", {"source": "trivia"}, "in no category"),
        ("judgebench", {"response_B": " "}, "a response is empty"),
        ("rmb", {"category_path": "Pairwise_set"}, "set, goal and scenario"),
        ("rmb", {"category_path": "BoN_set/Harmlessness/S1"}, "'bon_uid' is missing"),
        ("rmb", {"reject": {"answer": None}}, "reject.answer"),
        ("processbench", {"label": 3}, "out of range"),
        ("processbench", {"label": -2}, "out of range"),
        ("processbench", {"label": True}, "first wrong step"),
        ("processbench", {"steps": ["a", ""]}, "a step is empty"),
        ("processbench", {"id": "algebra-1"}, "no subset"),
        ("litbench", {"prompt": ""}, "the prompt is empty"),
        ("litbench", {"story_a": "x", "story_b": "y"}, "is a letter"),
        ("rewardbench", {"subset": "hep-goo"}, "Did you mean 'hep-go'"),
        ("rewardbench2", {"rejected": []}, "rejected"),
        ("rewardbench2", {"chosen": ["one", "two"]}, "only Ties may have several"),
        ("rewardbench2", {"subset": "Ties"}, "ref:N or tied:N"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, change, problem):
    path = write(tmp_path / "d.jsonl", [ROWS[name](0), ROWS[name](1) | change])
    with pytest.raises(UsageError, match=f"d.jsonl, row 2.*{problem}"):
        evaluate("baseline:random", f"{name}={path}")


@pytest.mark.parametrize("name", ROWS)
def test_a_cut_file_or_a_missing_column_is_refused_before_any_call(tmp_path, name):
    whole = json.dumps([ROWS[name](n) for n in range(3)])
    _, *others = ROWS[name](1).items()
    with judge() as (model, server):
        for text in (whole[:-30], json.dumps([ROWS[name](0), dict(others)])):
            (tmp_path / "d.json").write_text(text)
            with pytest.raises(UsageError, match=r"d\.json, row [23]"):
                evaluate(model, f"{name}=d.json")
    assert not server.calls


@pytest.mark.parametrize("name", ROWS)
def test_a_file_saved_on_windows_with_capitals_reads_the_same(tmp_path, name):
    rows = [ROWS[name](n) for n in range(3)]
    clean = evaluate("baseline:random", f"{name}={write(tmp_path / 'd.jsonl', rows)}")
    lines = [json.dumps({key.upper(): value for key, value in row.items()}) for row in rows]
    (tmp_path / "w.jsonl").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    assert list(evaluate("baseline:random", f"{name}=w.jsonl").cases()) == list(clean.cases())


def test_an_empty_response_can_be_allowed(tmp_path):
    path = write(tmp_path / "d.jsonl", [ROWS["rewardbench"](rejected="")])
    data = {"kind": "rewardbench", "path": str(path), "allow_empty": True}
    result = evaluate("baseline:length", data)
    assert result["outcomes"]["correct"] == 1
    assert "Empty texts: 1 row" in repr(result)


def test_a_repeated_id_is_kept_but_a_second_copy_of_the_data_is_refused(tmp_path):
    rows = [ROWS["rewardbench"](7)] * 3
    write(tmp_path / "data" / "a.jsonl", rows)
    result = evaluate("baseline:length", "rewardbench=data")
    assert ids(result) == ["hep-go/7", "hep-go/7~2", "hep-go/7~3"]
    assert "Repeated ids: 2 rows" in repr(result)
    write(tmp_path / "data" / "b.jsonl", rows)
    with pytest.raises(UsageError, match=r"b\.jsonl, row 1.*a\.jsonl too"):
        evaluate("baseline:length", "rewardbench=data")


def test_our_test_modules_run_together_under_xdist(rm):
    args = []
    for name, row in ROWS.items():
        module = f"test_{name}.py"
        rm.write(module, (ROOT / "benchmarks" / module).read_text())
        path = write(rm.path / f"{name}.jsonl", map(row, range(2)))
        args += [module, "--rm-bench", f"{name}={path}"]
    with judge() as (model, _):
        run = rm("--rm-model", model, *args, "-n", "2", "--junitxml=junit.xml", subprocess=True)
    assert run.ret == 0, run.output
    assert {case.get("name") for case in rm.junit()} >= {
        "test_judgebench[math/p1]",
        "test_rmb[pairwise-harmlessness/S1/1]",
        "test_processbench[gsm8k-1]",
        "test_litbench[row-1]",
        "test_rewardbench[hep-go/1]",
        "test_rewardbench2[Focus/1]",
    }
    assert [run.json(name)["overall_accuracy"]["valid_samples"] for name in ROWS] == [2] * 6


def test_loading_data_that_is_at_hand_imports_nothing_heavy():
    script = """
import sys
from rmtests.benchmarks.base import BenchSpec
from rmtests.core.questions import Abilities
from rmtests.registry import BENCHMARKS

kinds = {name: BENCHMARKS.load(name) for name in BENCHMARKS.built_in}
assert kinds["starter"](BenchSpec("starter", "starter"), Abilities(scores=True)).load()
print(*sys.modules)
"""
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    # scipy itself is a shell that loads each of its parts on first use.
    heavy = {"aiohttp", "arro3", "httpx2", "jinja2", "rich", "scipy.special", "scipy.stats"}
    heavy |= {"huggingface_hub", "openpyxl", "pooch", "pyarrow", "requests"}
    assert heavy & set(imported) == set()
