import json
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from rmtests import UsageError
from tests.support.project import model, noisy
from tests.support.runs import STORED

# What differs between any two runs, or counts a question that two shards both asked.
INCIDENTAL = {"created", "calls", "cached", "command"}


def content(folder):
    def read(text):
        return json.loads(text, object_hook=lambda d: {k: d[k] for k in d.keys() - INCIDENTAL})

    files = {path.name: read(path.read_text()) for path in folder.glob("*.json")}
    # A witness says how to replay it from its own folder.
    for probe in files.get("bias.json", {}).get("probes", {}).values():
        (probe["witness"] or {}).pop("replay", None)
    exact = [folder / "cases.jsonl", *folder.glob("*.records")]
    return files | {path.name: path.read_text() for path in exact}


def shards(project, function, count=2, **options):
    for number in range(1, count + 1):
        project.run(function, shard=f"{number}/{count}", results=f"shards/{number}", **options)
    return [f"shards/{number}" for number in range(1, count + 1)]


def test_merged_shards_equal_one_whole_run(rm, project):
    project.pairs(range(2))
    project.record("old", "baseline:length", bench=["starter", "pairs=pairs.jsonl"])
    flags = ["--rm-model=baseline:random", "--rm-bench=starter", "--rm-bench=pairs=pairs.jsonl"]
    flags += ["--rm-probes=length", "--rm-baseline=old", "--rm-name=new", "-q"]
    flags += ["--rm-gate=starter.*.hard_acc>=0.5", "--rm-gate=bias.length.win_rate<=0.9"]
    whole = rm(*flags, "--rm-results=whole", "--rm-snapshot-update")
    recorded = project.snapshot("new", "starter").read_bytes()
    shutil.rmtree(project.path / "snapshots" / "new")
    for number in (1, 2, 3):
        shard = rm(*flags, f"--rm-shard={number}/3", f"--rm-results=shards/{number}")
        assert (shard.ret, "`rmtests merge` decides" in shard.output) == (0, True), shard.output
        assert sum(shard.counts.values()) == {1: 14 * 9 + 2, 2: 13 * 9 + 1, 3: 13 * 9}[number]
    (project.path / "pairs.jsonl").unlink()
    merged = project.command("merge", "shards", "--snapshot-update")
    assert merged.ret == whole.ret == 1
    folder = project.path / "rm-results" / "new"
    assert content(folder) == content(project.path / "whole")
    assert (folder / "report.html").exists()
    assert project.snapshot("new", "starter").read_bytes() == recorded


def test_a_tuned_threshold_and_f1_survive_a_merge(project, shared_data):
    path = str(shared_data / "processbench" / "gsm8k.json")
    options = {"bench": {"kind": "processbench", "path": path, "tune_threshold": True}}
    whole = project.run("baseline:random", results="whole", **options)
    folders = shards(project, "baseline:random", **options)
    assert project.command("merge", *folders, "--results=merged").ret == 0
    assert whole["threshold"] != 0.5
    assert content(project.path / "merged") == content(project.path / "whole")


@pytest.mark.parametrize("kind", ["labels", "groups"])
def test_metrics_that_are_no_mean_survive_a_merge_and_a_snapshot(project, kind):
    rows = [
        {"prompt": f"question {n // 3}", "response": f"answer {n}", "label": n % 3 == 0}
        for n in range(36)
    ]
    project.rm.write("rows.jsonl", "\n".join(map(json.dumps, rows)))

    def score(prompt, response):
        return int(response.split()[1]) * 7 % 11 / 10

    bench = f"{kind}=rows.jsonl"
    project.run(score, bench, results="whole")
    folders = shards(project, score, bench=bench)
    assert project.command("merge", *folders, "--results=merged", "--snapshot-update").ret == 0
    merged, whole = (content(project.path / name) for name in ("merged", "whole"))
    assert merged | {"gates.json": None} == whole | {"gates.json": None}
    again = project.run(score, bench, baseline=whole["gates.json"]["name"])
    compared = again.regression["benchmarks"][kind]["figures"]
    assert {metric["change"] for metric in compared} == {0}


def test_a_missing_repeated_or_mismatched_shard_is_never_a_pass(project):
    one, two = shards(project, noisy(0.9))
    assert project.command("merge", one, two, "--results=merged").ret == 0

    def refused(*folders):
        ret, _, err = project.command("merge", *folders, "--results=merged")
        assert ret == 4
        assert json.loads((project.path / "merged/gates.json").read_text())["verdict"] == "invalid"
        return err

    def beside_first(**options):
        project.run(noisy(0.9), **{"shard": "2/2", "results": "odd"} | options)
        return refused(one, "odd")

    assert "Missing 1 shard of 2: 2/2" in refused(one)
    assert "more than once" in refused(one, two, one)
    assert "Cannot read" in refused(one, "nowhere")
    assert "number of shards (2 and 3)" in beside_first(shard="2/3")
    assert "seed (0 and 1)" in beside_first(seed=1)
    assert "model_version" in beside_first(version="8")
    assert "gates" in beside_first(gates="pairs.accuracy>=0.5")
    assert "a whole run" in beside_first(shard=None)
    project.pairs(chosen=lambda n: f"good {n}.")
    assert "samples of pairs" in beside_first()
    assert "would replace" in project.command("merge", one, two, "--results", one).err
    (project.path / two / "pairs.json").write_text('{"format_version": 1}')
    assert "damaged" in refused(one, two)


def test_a_shard_is_never_shown_as_a_pass(project):
    shard = project.run(model(), shard="1/2", results="out", gates="pairs.accuracy<0.5")
    assert (shard.verdict, shard.passed, bool(shard)) == ("pass", False, False)
    assert "<title>UNDECIDED" in (project.path / "out" / "report.html").read_text()
    for shown in (repr(shard), (project.path / "out" / "summary.md").read_text()):
        assert ("UNDECIDED" in shown, "PASS" in shown) == (True, False)


def test_a_shard_from_before_a_failed_start_is_refused_and_leaves_no_pass(project):
    project.pairs(range(20))
    shards(project, model(), name="mine")
    assert project.command("merge", "shards").ret == 0
    with pytest.raises(UsageError):
        project.run("py:absent:score", shard="2/2", results="shards/2")
    ret, _, err = project.command("merge", "shards")
    assert (ret, "shards/2 failed to start" in err) == (4, True)
    for path in (project.path / "rm-results" / "mine").iterdir():
        assert "PASS" not in path.read_text(), path


def test_a_shard_of_another_ci_run_is_refused(project, monkeypatch):
    project.pairs(range(20))
    for number in (1, 2):
        monkeypatch.setenv("GITHUB_RUN_ID", f"10{number}")
        project.run(model(), shard=f"{number}/2", results=f"shards/{number}")
    ret, _, err = project.command("merge", "shards")
    assert (ret, 'CI run ("101" and "102")' in err) == (4, True)


def test_the_verdict_gives_the_age_of_an_old_shard(project):
    project.pairs(range(20))
    path = project.path / shards(project, model())[1] / "gates.json"
    summary = json.loads(path.read_text())
    summary["provenance"]["created"] = (datetime.now(UTC) - timedelta(days=3)).isoformat()
    path.write_text(json.dumps(summary))
    assert "oldest shard was run 3 days ago" in " ".join(
        project.command("merge", "shards").out.split()
    )


def test_merge_decides_gates_on_the_change_and_the_scale(project):
    project.pairs(range(40))
    project.record("old", model(wrong=range(20)))
    folders = shards(project, model(), baseline="old", gates="pairs.accuracy.change.low>0")

    def merged(gate):
        return project.command("merge", *folders, f"--gate={gate}").ret

    assert merged("pairs.score_mean==20") == 0
    assert merged("pairs.accuracy.change>0.5") == 1
    assert merged("run.cost<=2") == 4


def test_the_cost_is_that_of_all_shards(project, server):
    project.pairs(range(10))
    server.script = lambda call: "[[A]]" if call.a.startswith("good") else "[[B]]"
    judge = {"model": "j", "base_url": server.url, "price": {"input": 100, "output": 100}}
    whole = project.run(judge, gates="run.cost>0", fresh=True)
    folders = shards(project, judge, gates=f"run.cost<={0.75 * whole['cost']}", fresh=True)
    ret, out, _ = project.command("merge", *folders, "--results=merged")
    assert (whole.passed, ret) == (True, 1), out
    assert content(project.path / "merged")["gates.json"]["cost"] == pytest.approx(whole["cost"])


def test_a_star_in_the_merge_cannot_lose_a_subset_to_the_draw(project):
    project.pairs(range(6), subset=lambda n: f"s{n}")
    folders = shards(project, model(), max_samples=4)
    ret, _, err = project.command("merge", *folders, "--gate=pairs.*.accuracy>=0.5")
    assert (ret, "leaves none of its samples" in err) == (4, True)


def test_merge_decides_what_a_shard_cannot(project):
    project.record("old", model())
    folders = shards(project, model(wrong=range(20)))
    assert project.command("merge", *folders, "--gate=pairs.accuracy>=0.9").ret == 0
    assert project.command("merge", *folders, "--gate=pairs.accuracy>0.9").ret == 1
    assert project.command("merge", *folders, "--baseline=old").ret == 1
    assert project.command("merge", *folders, "--gate=pairs.nothing>0").ret == 4


@pytest.mark.parametrize(
    ("function", "phrase"),
    [(lambda prompt, response: 1.0, "the same"), (model(failing=range(30)), "coverage is 85.0%")],
)
def test_an_invalid_whole_is_invalid_and_records_nothing(project, function, phrase):
    ret, out, _ = project.command("merge", *shards(project, function), "--snapshot-update")
    assert (ret, "Verdict: INVALID" in out, phrase in out) == (1, True, True)
    assert not (project.path / "snapshots").exists()


def test_an_update_in_the_merge_keeps_the_comparison_that_the_shards_were_given(project):
    project.record("prod", model())
    options = {"name": "prod", "baseline": "prod", "snapshot_update": True}
    folders = shards(project, model(wrong=range(40)), **options)
    ret, out, _ = project.command("merge", *folders, "--snapshot-update")
    assert (ret, "Verdict: FAIL. Regression test" in out) == (1, True)


def test_a_test_that_failed_in_a_shard_fails_the_merge(rm, project):
    rm.write("test_own.py", "def test_own():\n    assert False\n")
    assert rm("--rm-model=baseline:length", "--rm-bench=starter", "--rm-shard=1/1", "-q").ret == 1
    assert project.command("merge", "out").ret == 1


def test_a_merge_without_the_snapshots_of_its_shards_is_refused(rm, project):
    flags = ("--rm-model=baseline:length", "--rm-bench=starter", "--rm-max-samples=5", "-q")
    rm(*flags, "--rm-snapshot-update")
    rm(*flags, "--rm-shard=1/1")
    shutil.rmtree(project.path / "snapshots")
    ret, _, err = project.command("merge", "out")
    assert (ret, "in a checkout" in err) == (4, True)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"shard": "0/2"}, "from 1 to N"),
        ({"shard": "3/2"}, "from 1 to N"),
        ({"shard": "half"}, "from 1 to N"),
        ({"shard": "1/201"}, "more shards than samples"),
        ({"shard": "1/2", "early_stop": True}, "cannot be used with"),
    ],
)
def test_a_wrong_shard_is_refused(project, options, phrase):
    with pytest.raises(UsageError, match=phrase):
        project.run(model(), **options)


@pytest.mark.parametrize("folder", ["format-1/shard", "0.2.0/shard"])
def test_shards_of_each_format_merge(project, folder):
    ret, out, _ = project.command("merge", STORED / folder)
    assert ret == 0
    assert "Gates that passed: pairs.accuracy>=0.8." in out
    assert re.search(r"^(accuracy|all) +83\.3", out, re.M)


def test_shards_of_rows_in_memory_merge(project):
    rows = [{"prompt": f"question {n}", "chosen": "good", "rejected": "bad"} for n in range(8)]
    for number in (1, 2):
        project.run(
            model(), {"kind": "pairs", "rows": rows}, shard=f"{number}/2", results=f"s/{number}"
        )
    assert project.command("merge", "s", "--gate", "pairs.valid_samples==8").ret == 0


@pytest.mark.parametrize(
    ("target", "wrong"),
    [
        ([], ["--gaet", "pairs.accuracy>=2"]),
        ([], ["--margin"]),
        (["--results", "whole"], ["--results=whole", "--baselin3", "old"]),
        (["--results", "whole"], ["--reslts", "whole"]),
    ],
)
def test_a_mistyped_flag_withdraws_the_last_merge(project, target, wrong):
    project.pairs(range(4))
    shards(project, model(), name="new", gates="pairs.accuracy>=0.5")
    assert project.command("merge", "shards", *target).ret == 0
    assert project.command("merge", "shards", *wrong).ret == 4
    folder = project.path / (target[1] if target else "rm-results/new")
    assert json.loads((folder / "gates.json").read_text())["verdict"] == "invalid"
    assert "PASS" not in (folder / "summary.md").read_text()
    assert project.command("merge", "shards", *target).ret == 0
