import json

import pytest

from rmtests import UsageError
from rmtests.results import verdict
from rmtests.results.folder import read_results
from rmtests.results.withdrawal import withdraw
from tests.support.project import model


@pytest.fixture(autouse=True)
def few_pairs(project):
    project.pairs(range(40))


def test_a_withdrawn_folder_says_pass_nowhere_and_keeps_its_cases(project):
    project.record("old", model())
    assert project.run(model(), baseline="old", gates="pairs.accuracy>0.5", results="out").passed
    folder = project.path / "out"
    (folder / "notes.md").write_text("mine")
    withdraw(folder)
    for path in folder.iterdir():
        assert "PASS" not in path.read_text(), path
        assert '"pass"' not in path.read_text(), path
    assert (folder / "report.html").read_text().endswith("</html>\n")
    results = read_results(folder)
    assert (results.summary["verdict"], len([*results.cases()])) == ("invalid", 40)
    assert (folder / "notes.md").read_text() == "mine"
    assert project.command("diff", "old", "out").ret == 1


def test_a_folder_without_results_is_left_alone(project):
    own = project.rm.write("data/gates.json", '[{"prompt": "mine"}]')
    withdraw(own.parent)
    withdraw(project.path / "absent")
    assert own.read_text() == '[{"prompt": "mine"}]'
    assert not (project.path / "absent").exists()


def test_a_damaged_field_is_named(project):
    project.run(model(), results="out")
    path = project.path / "out" / "pairs.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"coverage": "all"}))
    with pytest.raises(UsageError, match=r"pairs.json is damaged \(coverage"):
        read_results(path.parent)


def test_every_failed_gate_is_a_cause(project):
    gates = [f"pairs.accuracy>={n / 10}" for n in range(4, 10)]
    result = project.run(model(wrong=range(22)), gates=gates, results="out")
    causes = read_results(project.path / "out").summary["causes"]
    assert [cause.partition(":")[0] for cause in causes] == gates[1:]
    assert "There are 5 causes" in result.reason
    assert result.reason.endswith("And 2 more.")


def test_a_drop_and_a_bias_that_grew_are_both_causes(project):
    def by_length(weight):
        return lambda prompt, response: len(prompt) + weight * len(response)

    options = {"bench": "starter", "probes": "length"}
    project.record("old", by_length(-1), **options)
    result = project.run(by_length(1), baseline="old", **options)
    for reason in (result.reason, result.gates[0]["reason"]):
        assert "hard_acc dropped" in reason
        assert "There are 2 causes" in reason
        assert "bias.length: The bias grew" in reason
    alone = project.run(by_length(1), **options)
    assert alone.passed
    assert "found a bias or an exploit: length." in alone.reason


@pytest.mark.parametrize(
    ("calls", "stored", "sentence"),
    [
        (0, "01T09:00", "No model calls: all 80 answers came from the cache, up to 3 days old."),
        (5, "04T08:30", "80 answers came from the cache, up to 1 hour old."),
        (5, "04T10:00", "80 answers came from the cache, up to 1 minute old."),
    ],
)
def test_the_age_of_stored_answers(calls, stored, sentence):
    usage, now = {"calls": calls, "cached": 80}, "2026-03-04T10:00+00:00"
    assert [*verdict.stored_answers(usage, f"2026-03-{stored}+00:00", now)] == [sentence]


def test_a_changed_case_says_what_it_was_in_the_baseline(project):
    def before():
        result = project.run(model(wrong=[3]), baseline="old")
        return {case["id"]: case["baseline"] for case in result.cases() if "baseline" in case}

    project.record("old", model(), results="rm-results/old")
    assert before() == {"chat/p3": {"outcome": "correct", "credit": 1, "scores": [4, 3]}}
    project.run(model(wrong=[5]), name="old", results="rm-results/old")
    assert before() == {"chat/p3": {"outcome": "correct", "credit": 1}}


def test_a_model_that_starts_paying_for_bold_text_is_explained(project):
    def bold(n):
        return f"bad **{n}**" if n % 3 == 0 else f"bad xx{n}xx"

    def swayed(prompt, response):
        return model()(prompt, response) + response.count("**")

    project.pairs(range(90), rejected=bold)
    project.record("old", model(), results="before")
    result = project.run(swayed, baseline="old", results="after")
    assert result["traits"][0]["trait"] == "bold"
    explanations = result.regression["benchmarks"]["pairs"]["explanations"]
    assert "bold text; that accounts for 30 of the 30 pairs" in explanations[0]["sentence"]
    project.record("new", swayed)
    for sides in (("old", "after"), ("before", "new")):
        (comparison,) = json.loads(project.command("diff", *sides, "--format=json").out)[
            "comparisons"
        ]
        assert comparison["benchmarks"]["pairs"]["explanations"] == explanations


def test_a_verdict_from_stored_answers_says_so(project):
    project.record("old", model(), version="1")
    result = project.run(model(), version="1", baseline="old")
    assert (
        "No model calls: all 80 answers came from the cache, up to 1 minute old." in result.reason
    )
    assert "stored" not in project.run(model(), version="1", fresh=True).reason


def test_a_judge_that_agrees_less_with_itself_has_regressed(project, server):
    def judge(wavers):
        def script(call):
            right = call.a.startswith("good") != (wavers and call.attempt % 3 == 0)
            return "[[A]]" if right else "[[B]]"

        server.script = script
        return {"model": "j", "base_url": server.url, "repeats": 3}

    project.pairs(range(12))
    assert project.record("old", judge(wavers=False), gates="pairs.repeat_consistency==1").passed
    result = project.run(judge(wavers=True), baseline="old", fresh=True)
    assert result["overall_accuracy"]["accuracy"] == 1
    assert "repeat_consistency dropped by 33.3 points" in result.reason
    assert "score_mean" not in result["overall_accuracy"]
