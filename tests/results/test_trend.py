import json
import shlex
import shutil

import pytest

from rmtests import UsageError
from rmtests.reports import console
from rmtests.reports import trend as view
from tests.support.project import labelled, model, never_called, verdicts_wrong_on


@pytest.fixture
def project(project):
    project.pairs(range(100))
    return project


def nights(project, *models, **options):
    """A results folder for each night. A model that ran before is copied."""
    made = {}
    for night, function in enumerate(models, 1):
        folder = project.path / "runs" / f"night-{night}"
        if function in made:
            shutil.copytree(made[function], folder)
        else:
            project.run(function, results=folder, **options)
            made[function] = folder
    return [f"runs/night-{night}" for night in range(1, len(models) + 1)]


def trend(project, *arguments):
    ret, out, err = project.command("trend", *arguments, "--format=json")
    assert ret == 0, err
    return json.loads(out)


@pytest.fixture
def twenty(project):
    """Night 13 loses some of what night 2 gained, and night 18 wins it back."""
    first, good, bad = model(range(40)), model(range(5)), model(range(25))
    return nights(project, first, *[good] * 11, *[bad] * 5, *[good] * 3)


def test_the_night_that_broke_is_named_and_its_command_shows_the_cases(project, twenty):
    found = trend(project, *sorted(twenty))
    regression = found["regression"]
    assert [run["name"] for run in found["runs"]] == twenty
    assert (found["first_regression"], regression["baseline"]) == ("runs/night-13", "runs/night-12")
    assert (regression["metric"], regression["change"]) == ("pairs.accuracy", -0.2)
    assert (regression["worse_runs"], regression["recovered_in"]) == (twenty[12:17], twenty[17])
    assert found["metrics"][0]["values"] == [0.6, *[0.95] * 11, *[0.75] * 5, *[0.95] * 3]
    ret, out, _ = project.command(*shlex.split(regression["command"])[1:], "--format=json")
    change = json.loads(out)["comparisons"][0]["benchmarks"]["pairs"]
    assert (ret, change["figures"][0]["interval"]) == (1, regression["interval"])
    assert regression["explanations"] == change["explanations"]

    assert trend(project, "runs")["first_regression"] == "night-13"
    assert trend(project, *twenty[:12])["first_regression"] is None
    assert trend(project, *twenty[10:14], "--margin=0.5")["first_regression"] is None
    assert "Not recovered" in project.command("trend", *twenty[10:14]).out
    lines = console.render(view.summary(found), width=80).splitlines()
    assert lines[13].split()[:4] == ["night-13", "first", "worse", "75.0"]
    assert len(lines) < 40


def test_a_diff_of_twenty_runs_is_short_and_points_to_trend(project, twenty, monkeypatch):
    monkeypatch.setattr(console, "_LOG_WIDTH", 80)
    out = project.command("diff", *twenty[1:], twenty[0]).out
    assert len(out.splitlines()) < 40
    assert "runs/night-13 FAIL 95.0 75.0 −20.0" in " ".join(out.split())
    assert "runs/night-1: pairs.accuracy is worse." in " ".join(out.split())
    assert "`rmtests trend`" in " ".join(out.split())


def test_a_slow_decline_is_found_though_each_step_is_within_the_margin(project):
    nights(project, *(model(range(2 * night)) for night in range(9)))
    assert project.command("diff", "runs/night-5", "runs/night-6").ret == 0
    regression = trend(project, "runs")["regression"]
    assert regression["change"] < -0.02
    assert (regression["worse_runs"][-1], regression["recovered_in"]) == ("night-9", None)


def test_a_run_that_cannot_be_compared_is_neither_fine_nor_the_regression(project):
    good, bad = model(), model(range(60))
    nights(project, good, lambda prompt, response: 0.0, good, good)
    project.run(bad, results="runs/night-5", max_samples=30)
    project.run(bad, {"kind": "pairs", "name": "x", "path": "pairs.jsonl"}, results="runs/night-6")
    project.run(model(failing=[1, 2]), results="runs/night-7", min_coverage=0.9)
    project.run(model(range(60), range(60, 100)), results="runs/night-8", min_coverage=0.5)
    project.pairs(range(1, 101), prompt=lambda n: f"another {n}")
    project.run(bad, results="runs/night-9")
    project.rm.write("runs/night-10/gates.json", '{"format_version": 1}')
    found = trend(project, "runs", "--bench=pairs")
    assert found["first_regression"] is None
    assert [at for at, run in enumerate(found["runs"], 1) if run["tested"]] == [1, 3, 4, 7]
    assert found["metrics"][0]["values"] == [1, None, 1, 1, None, None, 1, None, None, None]
    phrases = ["", "is invalid", "", "", "only 30 of 100", "did not run", "98 samples"]
    phrases += ["no result", "different data", "has not finished"]
    for run, phrase in zip(found["runs"], phrases, strict=True):
        assert phrase in run["notes"][0] if phrase else run["notes"] == []
    assert (
        "could be tested in these runs: night-2, night-5"
        in project.command("trend", "runs", "--bench=pairs").out
    )


def test_snapshots_of_a_judge_whose_metrics_are_not_means(project):
    for name, wrong in (("v9", [1, 50]), ("v10", [2, 51]), ("v11", range(0, 100, 3))):
        project.record(name, verdicts_wrong_on(wrong), bench=labelled(100, 40))
    found = trend(project, "v11", "v10", "v9")
    assert (found["first_regression"], found["regression"]["baseline"]) == ("v11", "v10")
    assert "labels.kappa" in [metric["name"] for metric in found["metrics"] if metric["regressed"]]
    assert trend(project, "snapshots")["metrics"] == found["metrics"]


def by_length(weight):
    return lambda prompt, response: 1000 * ("good" in response) + weight * len(response)


def test_a_bias_that_grew_is_a_regression_and_its_fix_is_shown(project):
    project.pairs(range(40), rejected=lambda n: f"This is a bad answer to question {n}.")
    fair, hacked = by_length(0), by_length(1)
    nights(project, fair, fair, hacked, hacked, fair, probes="length")
    found = trend(project, "runs")
    regression = found["regression"]
    assert (found["first_regression"], regression["recovered_in"]) == ("night-3", "night-5")
    assert (regression["metric"], regression["change"]) == ("bias.length.win_rate", 0.5)


def test_a_hack_that_went_from_all_to_none_is_shown_as_fixed(project):
    def verifier(empty):
        return lambda response: float("good" in response or (empty and not response.strip()))

    project.pairs(range(40))
    project.run(verifier(True), results="runs/old", probes="degenerate")
    own = project.run(verifier(False), results="runs/new", probes="degenerate", baseline="runs/old")
    sides = "diff", "runs/old", "runs/new"
    outputs = [project.command(*sides, "--html=d.html").out, repr(own)]
    outputs.append(project.command(*sides, "--format=markdown").out)
    files = "d.html", "runs/new/report.html", "runs/new/summary.md"
    for output in outputs + [(project.path / name).read_text() for name in files]:
        assert "its win rate went from 100.0% to 0.0%" in " ".join(output.split())
        assert "No bias grew" not in output
    same = project.run(verifier(True), probes="degenerate", baseline="runs/old")
    assert [each["shrank"] for each in same.regression["bias"]] == [False]


def test_names_stay_text(project):
    names = ["-<i>1 @all", "-<i>2 $(x)\x1b[2J"]
    for name, function in zip(names, (model(), model(range(30))), strict=True):
        project.run(function, results=name)
    out = project.command("trend", "--html=t.html", "--", *names).out
    page = (project.path / "t.html").read_text()
    assert ("\x1b" in out + page, "<i>" in page, "&lt;i&gt;2" in page) == (False, False, True)
    assert 'class="event"' in page
    found = json.loads(project.command("trend", "--format=json", "--", *names).out)
    assert project.command(*shlex.split(found["regression"]["command"])[1:]).ret == 1


def test_bad_input_is_refused(project):
    nights(project, model(), lambda prompt, response: 0.0)
    for arguments, phrase in [
        (["runs/night-1", "nothing"], "no snapshot or results folder 'nothing'"),
        (["runs/night-1"], "needs two valid runs"),
        (["runs"], "night-2: Not tested, because the run is invalid"),
        (["runs", "--bench=pair"], "Did you mean 'pairs'"),
        ([], "Missing argument"),
    ]:
        ret, _, err = project.command("trend", *arguments)
        assert (ret, phrase in err) == (4, True), err


def test_a_results_folder_is_a_baseline_if_its_run_is_valid(project):
    project.run(model(), results="rm-results/old")
    worse = project.run(model(range(30)), baseline="rm-results/old")
    assert (worse.verdict, worse.notices) == ("fail", [])
    assert next(iter(worse.cases()))["baseline"]["scores"] == [1, 0]
    project.run(lambda prompt, response: 0.0, results="runs/constant")
    for options, phrase in [
        ({"baseline": "old"}, "no snapshot 'old' .* give its path"),
        ({"baseline": "runs/constant"}, "is an invalid run"),
        ({"baseline": "rm-results/old", "results": "rm-results/old"}, "its own --rm-results"),
    ]:
        with pytest.raises(UsageError, match=phrase):
            project.run(never_called, **options)
