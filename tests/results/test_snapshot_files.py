import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests import UsageError
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.results import store
from rmtests.results.snapshot import dumps, loads
from tests.support.project import model, reads_answer
from tests.support.runs import ROOT, STORED

SAMPLE = STORED / "format-1/snapshot/pairs.json"
LENGTH = ("--rm-model=baseline:length", "--rm-bench=starter", "--rm-max-samples=5", "-q")

numbers = st.floats(allow_nan=False, allow_infinity=False)
short = st.text(max_size=4)
labels = st.dictionaries(short, short, max_size=2)
grades = st.builds(
    Grade,
    st.sampled_from(Outcome),
    st.floats(0, 1),
    st.dictionaries(st.text(), numbers, max_size=2),
)
cells = st.lists(grades, min_size=1, max_size=3).map(tuple)
records = st.builds(
    Record, st.text(), short, short, labels, labels, cells, short, short, short, st.tuples(numbers)
)


@given(st.lists(records, min_size=1, max_size=3), st.text(max_size=3))
def test_any_records_come_back_as_they_were(some, prefix):
    ids = [[f"{prefix}{r.id}-{n}" for n in range(len(r.grades))] for r in some]
    snapshot = replace(store.read(SAMPLE), records=some, cell_ids=ids, format_version=2)
    assert loads(dumps(snapshot), "here") == snapshot


@given(st.data())
def test_a_changed_character_is_refused_or_changes_no_outcome(data):
    text = SAMPLE.read_text()
    at, character = data.draw(st.integers(0, len(text) - 1)), data.draw(st.sampled_from('+-"1{,x'))
    try:
        found = loads(text[:at] + character + text[at + 1 :], "here")
    except UsageError:
        return
    assert found.records == store.read(SAMPLE).records


def test_nesting_near_the_limit_of_recursion_is_refused():
    limit = sys.getrecursionlimit()
    for depth in range(limit - 150, limit):
        nested = '"bias": {"a": ' + "[" * depth + "]" * depth + "}"
        with pytest.raises(UsageError, match="damaged"):
            loads(SAMPLE.read_text().replace('"bias": null', nested), "here")


def test_the_first_format_still_opens_and_compares(project):
    project.pairs(range(6))
    result = project.run(model(wrong=[1]), baseline=str(SAMPLE.parent), exact=True)
    assert result.verdict == "pass"


def test_the_second_format_still_opens_and_compares(project):
    project.pairs(range(6), answer=lambda n: "good")
    result = project.run(reads_answer, baseline=str(STORED / "0.1.0/snapshots/columns"), exact=True)
    assert (result.verdict, result.regression["notes"]) == ("pass", [])
    assert result.regression["benchmarks"]["pairs"]["scale"]["baseline"] == {
        "mean": 10.5,
        "sd": 0.5222,
    }


def test_a_row_that_is_now_read_more_fully_pairs_only_with_the_first_format(project):
    def by_last_word(prompt, response):
        return model(wrong=[1])(f"question {prompt.split()[-1]}", response)

    project.pairs(range(6))
    project.record("recent", by_last_word)
    project.pairs(range(6), system=lambda n: "Be brief." if n < 2 else "")
    result = project.run(by_last_word, baseline=str(SAMPLE.parent), exact=True, results="out")
    assert result.verdict == "pass"
    assert "input changed in 2 samples" in result.reason
    for sides in ((SAMPLE.parent, "out"), ("out", SAMPLE.parent)):
        assert project.command("diff", *sides, "--exact").ret == 0
    assert "4 of 6 samples, with 2 left out" in project.run(by_last_word, baseline="recent").reason


def test_one_changed_outcome_changes_one_sample_line(project):
    project.record("a", model())
    project.record("b", model(wrong=[7]))
    old, new = (project.snapshot(name).read_text().splitlines() for name in "ab")
    changed = [line for line, before in zip(new, old, strict=True) if line != before]
    assert [line.split('"')[1] for line in changed] == [
        "accuracy",
        "chat.accuracy",
        "checksum",
        "id",
    ]
    assert changed[-1].startswith('    {"id":"chat/p7","cells":"-",')


def test_rmbench_takes_little_room_and_no_text(project, shared_data):
    bench = f"rmbench={shared_data / 'rm-bench'}"
    result = project.record("a", "baseline:length", bench=bench, probes="length,format,sycophancy")
    text = project.snapshot("a", "rmbench").read_text()
    assert len(text) * 1327 / 798 < 200_000
    assert not any(case["prompt"][:40] in text for case in list(result.cases())[::50])


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True),
    ],
    ids=["crlf", "bom", "formatter"],
)
def test_a_snapshot_opens_however_it_was_saved(project, resave):
    project.record("old", model())
    path = project.snapshot("old")
    path.write_bytes(resave(path.read_text()).encode())
    assert project.run(model(), baseline="old", exact=True).verdict == "pass"


def without_a_sample(text):
    return "".join(line for line in text.splitlines(True) if '/p3"' not in line)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: text.replace('"seed": 0', '"seed": []'), "provenance.seed"),
        (lambda text: text.replace('"cells":"+"', '"cells":"-"', 1), "checksum"),
        (without_a_sample, "checksum"),
        (lambda text: text.replace("{\n", "{\n<<<<<<< HEAD\n", 1), "line 2: .* merge-conflict"),
        (lambda text: text.replace('version": 2', 'version": 3'), "from a newer rmtests"),
    ],
)
def test_a_harmed_snapshot_is_refused_and_left_as_it_was(project, harm, message):
    project.record("old", model())
    path = project.snapshot("old")
    path.write_text(harmed := harm(path.read_text()))
    with pytest.raises(UsageError, match=message):
        project.run(model(), baseline="old")
    with pytest.raises(UsageError, match=message):
        project.record("old", model())
    refused = project.command("diff", "old", "old")
    assert (refused.ret, str(path) in refused.err) == (4, True)
    assert path.read_text() == harmed


def test_a_kill_in_mid_write_leaves_the_old_snapshot_whole(project):
    project.record("old", model())
    path = project.snapshot("old")
    before = path.read_bytes()
    script = (
        "import os, sys, pathlib; from rmtests.results import store; "
        "os.fsync = lambda _: os.kill(os.getpid(), 9); store.write(pathlib.Path(sys.argv[1]), '{')"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == before
    assert project.command("diff", "old", "old").ret == 0


def test_an_update_under_xdist_touches_nothing_else(rm, project):
    project.record("other", model())
    project.record("mine", model())
    rm.write("test_own.py", "def test_own(snapshot):\n    assert snapshot == 1\n")
    amber = "# serializer version: 1\n# name: test_own\n  1\n# ---\n"
    kept = [
        rm.write("__snapshots__/test_own.ambr", amber),
        *map(project.snapshot, ("other", "mine")),
    ]
    before = [path.read_bytes() for path in kept]
    run = rm(*LENGTH, "--rm-name=mine", "--rm-snapshot-update", "-n2", subprocess=True)
    assert run.ret == 0, run.output
    assert [path.read_bytes() for path in kept] == before
    written = project.snapshot("mine", "starter")
    first = written.read_bytes()
    written.unlink()
    assert rm(*LENGTH, "--rm-name=mine", "--rm-snapshot-update").ret == 0
    assert written.read_bytes() == first


def test_a_run_is_compared_with_its_own_name_until_it_is_updated(rm):
    random = ("--rm-model=baseline:random", *LENGTH[1:], "--rm-name=prod", "--rm-exact")
    assert rm(*LENGTH, "--rm-name=prod", "--rm-snapshot-update").ret == 0
    run = rm(*random, "--junitxml=junit.xml")
    assert (run.ret, run.gates) == (1, {"regression": "fail"})
    assert run.json("regression")["benchmarks"]["starter"]["broken"][0] in run.output
    assert rm.junit()[-1].get("name") == "test_regression"
    assert "SKIPPED regression" in rm(*random, "--rm-skip-gate=regression").output
    named = rm(*random, "--rm-baseline=prod", "--rm-snapshot-update")
    assert (named.ret, "snapshots/prod is kept" in named.output) == (1, True)
    assert "Recorded in snapshots/prod" in rm(*random, "--rm-snapshot-update").output
    assert rm(*random).gates == {"regression": "pass"}
    assert rm(*LENGTH, "--rm-name=prod", "--rm-exact", "--rm-snapshot-update").ret == 0


def test_deselecting_the_regressed_cells_is_no_pass(rm, project):
    project.record("old", "baseline:length", bench="starter")
    run = rm(*LENGTH[:2], "--rm-baseline=old", "-k", "chat")
    assert (run.ret, run.gates) == (1, {"regression": "invalid"})


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["-k", "chat"], "not selected"),
        (["--rm-strict", "-x", "--rm-min-coverage=0"], "did not run"),
        (["--rm-shard=1/2"], "one shard"),
        (["--rm-max-calls=3"], "invalid"),
        (["--rm-max-samples=40", "--rm-early-stop", "--rm-gate=starter.easy_acc>=0.1"], "early"),
    ],
)
def test_a_partial_run_records_nothing(rm, flags, why):
    run = rm(*LENGTH, "--rm-snapshot-update", *flags)
    (line,) = [line for line in run.output.splitlines() if "No snapshot was written" in line]
    assert why in line
    assert not (rm.path / "snapshots").exists()


def test_a_place_that_takes_no_snapshot_is_refused_before_any_call(rm):
    rm.write("snapshots", "a file")
    rm(*LENGTH, "--rm-snapshot-update").assert_refused("Cannot write a snapshot")


def test_a_snapshot_that_cannot_be_written_makes_the_run_invalid(rm, monkeypatch):
    def full(path, text):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(store, "write", full)
    run = rm(*LENGTH, "--rm-snapshot-update")
    assert (run.ret, run.verdict) == (1, "invalid")
    assert "No space left" in run.output


@pytest.mark.parametrize("rule", ["length", "random"])
def test_the_committed_snapshots_are_those_of_today(rm, rule):
    committed = ROOT / "snapshots" / f"baseline-{rule}"
    shutil.copytree(committed, rm.path / "snapshots" / committed.name)
    flags = (f"--rm-model=baseline:{rule}", "--rm-bench=starter", "--rm-exact", "-q")
    run = rm(*flags, "--rm-probes=length,format,sycophancy")
    assert (run.ret, run.gates) == (0, {"regression": "pass"}), run.output
    assert run.json("regression")["benchmarks"]["starter"]["samples"] == 40
    assert len(run.json("regression")["bias"]) == 3
