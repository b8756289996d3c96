import json
import statistics

import pytest

from rmtests import UsageError
from tests.support.project import model


def rescaled(factor, shift):
    return lambda prompt, response: factor * model()(prompt, response) + shift


@pytest.fixture(autouse=True)
def few_pairs(project):
    project.pairs(range(40))


def test_the_mean_and_sd_are_of_every_response_and_can_be_gated(project):
    scores = [n + better for n in range(40) for better in (1, 0)]
    result = project.run(model(), gates=["pairs.score_mean<=20", "pairs.score_sd.low>=12"])
    assert result["overall_accuracy"]["score_mean"] == 20
    assert result["overall_accuracy"]["score_sd"] == pytest.approx(statistics.stdev(scores))
    assert result["subset_accuracy"]["code"]["score_mean"] == 18.5
    assert [gate["verdict"] for gate in result.gates] == ["pass", "fail"]


def test_a_response_in_several_cells_counts_once(project):
    result = project.run("baseline:length", project.rmbench(4))
    samples = json.loads((project.path / "total_dataset.json").read_text())
    lengths = [len(text) for sample in samples for text in sample["chosen"] + sample["rejected"]]
    assert result["overall_accuracy"]["score_sd"] == pytest.approx(statistics.stdev(lengths))


@pytest.mark.parametrize(("factor", "shift"), [(0.001, 100), (1, 3), (1.5, -10)])
@pytest.mark.parametrize("exact", [False, True])
def test_a_scale_that_moved_is_on_the_verdicts_line(project, factor, shift, exact):
    project.record("old", model())
    result = project.run(rescaled(factor, shift), baseline="old", exact=exact)
    assert result.verdict == "pass"
    assert "the scale of the scores moved" in result.reason
    assert "The scale of the scores moved" in result.regression["reason"]
    assert f"score_mean from 20 to {factor * 20 + shift:g}" in result.regression["notes"][0]


def test_a_small_bonus_is_a_change_of_scale_and_not_of_a_pass_rate(project):
    project.record("old", lambda response: float("good" in response))
    result = project.run(lambda response: 0.002 + 1.01 * ("good" in response), baseline="old")
    assert result.regression["benchmarks"]["pairs"]["scale"]["binary"] is False
    assert "pass rate" not in repr(result)


def test_rounding_or_a_draw_is_no_change_of_scale(project):
    project.record("old", model())
    assert project.run(rescaled(1.0001, 0.001), baseline="old").regression["notes"] == []
    for seed in range(5):
        drawn = project.run(model(), baseline="old", max_samples=10, seed=seed)
        assert drawn.regression["notes"] == []
    shifted = project.run(rescaled(1, 100), baseline="old", max_samples=10)
    assert shifted.regression["benchmarks"]["pairs"]["scale"]["moved"]


def test_scores_too_large_to_square_leave_the_sd_null(project):
    result = project.record("huge", rescaled(1e300, 0), results="out")
    assert (result.verdict, result["overall_accuracy"]["score_sd"]) == ("pass", None)


def test_an_edited_scale_is_refused(project):
    project.record("old", model())
    path = project.snapshot("old")
    path.write_text(path.read_text().replace('"mean": 20.0', '"mean": 23.0'))
    with pytest.raises(UsageError, match="checksum"):
        project.run(model(), baseline="old")
