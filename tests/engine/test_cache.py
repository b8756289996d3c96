import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from rmtests.engine.cache import HOSTED_DAYS, AnswerCache, ReuseRules
from rmtests.models.base import Reuse
from tests.support.runs import STORED


@pytest.fixture
def paid(rm, bench, server, judge):
    """How many calls one more run makes."""

    def run(*args, subprocess=False, **options):
        before = len(server.calls)
        run.last = rm(judge(**options), bench(2), *args, subprocess=subprocess)
        return len(server.calls) - before

    return run


@pytest.mark.slow
def test_new_weights_under_the_old_name_never_meet_old_answers(project, server):
    def paid(model=None, **options):
        judge = {"model": "judge", "base_url": server.url, **(model or {})}
        return project.run(judge, **options)["calls"]

    project.pairs(range(2))
    assert paid() == paid() == paid(resume=True) == 2
    assert paid(version="1") == paid(version="2") == 2
    assert paid(version="1") == 0
    assert paid(version="1", fresh=True) == 2
    assert paid({"temperature": 0.5}, version="1") == 2


@pytest.mark.slow
def test_unfinished_runs_resume_only_on_request(paid):
    assert paid("--rm-max-calls=10") == 10
    assert "rerun with --rm-resume" in paid.last.output
    assert paid("--rm-max-calls=4") == 4
    assert paid.last.output.count("left 10 answers") == 1
    assert "--rm-resume" in paid.last.output
    assert paid("--rm-resume", "--rm-max-calls=4") == 4
    assert paid("--rm-resume") == 18 - 14
    assert paid("--rm-resume") == 18


def test_a_short_rerun_does_not_hide_the_answers_of_a_long_one(project, server):
    project.pairs(range(100))
    judge = {"model": "judge", "base_url": server.url}
    for calls in (89, 5):
        assert project.run(judge, max_calls=calls, concurrency=1)["calls"] == calls
    resumed = project.run(judge, resume=True)
    assert (resumed["calls"], resumed["outcomes"]["correct"]) == (11, 100)


@pytest.mark.parametrize(("fresh", "left"), [(True, {"b": 2}), (False, {})])
def test_a_fresh_or_finished_run_discards_the_unfinished_ones_before_it(tmp_path, fresh, left):
    found(tmp_path, ReuseRules(Reuse.BY_VERSION), {"a": 1}, finished=False)
    found(tmp_path, ReuseRules(Reuse.BY_VERSION, fresh=fresh), {"b": 2}, finished=not fresh)
    assert found(tmp_path, ReuseRules(Reuse.BY_VERSION, resume=True)) == left


def test_a_function_whose_key_expires_can_be_resumed(project, monkeypatch):
    def score(prompt, response):
        if int(prompt.split()[1]) >= int(os.environ["PAID_ROWS"]):
            raise PermissionError("The key has expired.")
        return response.startswith("good")

    project.pairs(range(10))
    calls = []
    for rows in ("7", "0", "10"):
        monkeypatch.setenv("PAID_ROWS", rows)
        calls.append(project.run(score, cache="cache", resume=True)["calls"])
    assert calls == [20, 6, 6]


def test_a_resumed_run_that_needs_no_call_ends_every_run_that_it_resumed(tmp_path):
    plain, resume = ReuseRules(Reuse.BY_VERSION), ReuseRules(Reuse.BY_VERSION, resume=True)
    found(tmp_path, plain, {"a": 1, "b": 1}, finished=False)
    found(tmp_path, plain, {"b": 2}, finished=False)
    assert found(tmp_path, resume) == {"a": 1, "b": 2}
    assert found(tmp_path, resume) == {}


def test_a_run_interrupted_after_its_last_answer_can_be_resumed(rm, paid):
    rm.write(
        "conftest.py",
        "def pytest_runtest_setup(item):\n    if item is item.session.items[-1]:\n"
        "        raise KeyboardInterrupt\n",
    )
    assert paid("--rm-concurrency=1", subprocess=True) == 18
    rm.write("conftest.py", "")
    assert paid("--rm-resume") == 0


def test_an_edited_function_is_asked_again(rm, bench, perfect, function_calls):
    for _ in range(2):
        rm(perfect, bench(1), "--rm-version=1")
    assert len(function_calls()) == 6
    rm.write("reward.py", (rm.path / "reward.py").read_text() + "# retrained\n")
    rm(perfect, bench(1), "--rm-version=1")
    assert len(function_calls()) == 12


def found(folder, rules, store=None, finished=True):
    cache = AnswerCache(folder, "model", rules)
    answers = {key: raw for key, (raw, _) in cache.lookup(["a", "b"]).items()}
    cache.store({key: (raw, None) for key, raw in (store or {}).items()})
    cache.close(finished=finished)
    return answers


def test_a_hosted_model_is_trusted_for_some_days(tmp_path, monkeypatch):
    hosted = ReuseRules(Reuse.BY_NAME)
    found(tmp_path, hosted, {"a": 1})
    assert found(tmp_path, hosted) == {"a": 1}
    later = time.time() + (HOSTED_DAYS + 0.1) * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert found(tmp_path, hosted) == {}


def stored_keys(folder):
    with closing(sqlite3.connect(folder / "answers.sqlite")) as db:
        return sorted(key for (key,) in db.execute("SELECT key FROM answers"))


@pytest.mark.parametrize(
    ("rules", "finished", "days", "kept"),
    [
        (ReuseRules(Reuse.BY_VERSION), True, 0, False),
        (ReuseRules(Reuse.BY_VERSION), False, 100, True),
        (ReuseRules(Reuse.BY_VERSION, fresh=True), False, 0, False),
        (ReuseRules(Reuse.BY_VERSION, versioned=True, fresh=True), True, 100, True),
        (ReuseRules(Reuse.BY_DIGEST), True, 100, True),
        (ReuseRules(Reuse.BY_NAME, watching_drift=True), True, 6, True),
        (ReuseRules(Reuse.BY_NAME), True, 8, False),
    ],
)
def test_only_answers_that_no_run_can_reuse_are_deleted(
    tmp_path, monkeypatch, rules, finished, days, kept
):
    other_model = AnswerCache(tmp_path, "other", ReuseRules(Reuse.BY_DIGEST))
    other_model.store({"c": (3, None)})
    other_model.close(finished=True)
    found(tmp_path, rules, {"a": 1}, finished=finished)
    later = time.time() + days * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    found(tmp_path, rules, {"b": 2})
    assert stored_keys(tmp_path) == (["a", "b", "c"] if kept else ["b", "c"])


def test_a_slow_call_is_stored_before_the_next_one_begins(project):
    counts, cache = [], project.path / "cache"

    def score(prompt, response):
        counts.append(len(stored_keys(cache)))
        time.sleep(0.005)
        return len(response)

    project.pairs(range(3))
    project.run(score, cache="cache")
    assert counts == [0, 1, 2, 3, 4, 5]


def test_a_check_for_drift_reuses_only_its_own_unfinished_run(tmp_path):
    drift = ReuseRules(Reuse.BY_NAME, watching_drift=True)
    found(tmp_path, ReuseRules(Reuse.BY_NAME), {"a": 1}, finished=False)
    assert found(tmp_path, drift, {"b": 2}, finished=False) == {}
    assert found(tmp_path, drift) == {"b": 2}
    assert found(tmp_path, drift) == {}


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"not a database" * 100,
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"[[A]]", b"[[B]]", 1),
    ],
    ids=["overwritten", "cut", "one letter"],
)
def test_a_damaged_cache_is_set_aside(rm, paid, damage):
    paid("--rm-version=1")
    file = rm.path / ".rmtests-cache" / "answers.sqlite"
    file.write_bytes(damage(file.read_bytes()))
    assert paid("--rm-version=1") == 18
    assert paid.last.counts == {"passed": 18}
    assert "set aside" in paid.last.output
    assert list(file.parent.glob("damaged-*.sqlite"))
    assert paid("--rm-version=1") == 0


def test_a_newer_cache_is_refused_and_left_alone(rm, paid):
    paid("--rm-version=1")
    file = rm.path / ".rmtests-cache" / "answers.sqlite"
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 99")
    before = file.read_bytes()
    assert paid("--rm-version=1") == 0
    paid.last.assert_refused("newer rmtests")
    assert file.read_bytes() == before


def test_a_cache_of_format_1_still_answers(rm, bench):
    """The sample holds a judge's and a function's answers, so it pins their keys too."""
    shutil.copytree(STORED / "format-1/project", rm.path, dirs_exist_ok=True)
    restore(rm.path, rm.path / "answers.sql")
    judge = {"model": "judge", "base_url": "http://127.0.0.1:9/v1"}
    for model in (judge, "py:reward.py:score"):
        run = rm(
            "--rm-model", model, bench(1), "--rm-cache=cache", "--rm-version=1", "--rm-max-calls=0"
        )
        assert (run.ret, run.counts) == (0, {"passed": 9})


def restore(folder, dump):
    (folder / "cache").mkdir()
    with closing(sqlite3.connect(folder / "cache" / "answers.sqlite")) as db:
        db.executescript(dump.read_text())


@pytest.fixture
def functions(project, monkeypatch):
    """The calls that one of the sample's functions needs, with a stored cache."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("SIGN", "1")
    shutil.copytree(STORED / "functions", project.path, dirs_exist_ok=True)
    project.pairs(range(1))
    return lambda name: project.run(f"py:{name}.py:score", cache="cache", version="1")["calls"]


SAME_BYTECODE = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="made by Python 3.11")


@SAME_BYTECODE
def test_answers_with_no_record_are_reused_only_if_the_source_decided_them(project, functions):
    restore(project.path, STORED / "functions" / "without-dependencies.sql")
    assert [*map(functions, ("plain", "late_import", "environment"))] == [0, 2, 2]


@SAME_BYTECODE
def test_a_stored_record_of_dependencies_still_holds(project, functions):
    restore(project.path, STORED / "functions" / "with-dependencies.sql")
    assert [*map(functions, ("plain", "late_import", "environment"))] == [0, 0, 0]
    project.rm.write("lib/late_helper.py", "SIGN = -1\n")
    assert functions("late_import") == 2


def test_a_file_that_only_a_replica_read_is_seen(project, rm):
    shutil.copytree(STORED / "functions", rm.path, dirs_exist_ok=True)
    project.pairs(range(1))
    flags = ("--rm-model=py:late_import.py:score", "--rm-bench=pairs=pairs.jsonl", "--rm-version=1")
    assert rm(*flags, "-n1", "--rm-replicas").counts == {"passed": 1}
    rm.write("lib/late_helper.py", "SIGN = -1\n")
    assert rm(*flags).counts == {"wrong": 1}
