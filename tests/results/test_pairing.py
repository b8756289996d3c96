"""Data that differs from the baseline's."""

import pytest

from rmtests import UsageError
from tests.support.project import labelled, model, never_called, reads_answer, verdicts_wrong_on

SLICED = {"kind": "pairs", "path": "pairs.jsonl", "slices": ["language"]}


def compared(result):
    (bench,) = result.regression["benchmarks"].values()
    return bench


def test_samples_are_paired_by_content(project):
    project.record("old", model(wrong=range(50)))
    project.pairs(range(199, -1, -1), id=lambda n: f"p{199 - n}")
    assert project.run(model(wrong=range(50)), baseline="old", exact=True).verdict == "pass"


def test_a_part_is_compared_on_that_part_and_says_so(project):
    project.record("old", model())
    result = project.run(model(wrong=range(1, 200, 4)), baseline="old", subset="code")
    assert result.verdict == "pass"
    assert "50 of the baseline's 200 samples" in result.gates[0]["reason"]
    project.pairs(range(10, 220))
    grown = project.run(model(), baseline="old")
    assert "190 of 210 samples, with 20 left out" in grown.gates[0]["reason"]
    assert "the comparison leaves out 20 samples" in grown.reason


def test_a_corrected_label_leaves_the_other_rows_to_compare(project):
    sheet = labelled(400, fails=120)
    project.record("old", verdicts_wrong_on(()), bench=sheet)
    sheet["rows"][399]["label"] = False
    result = project.run(verdicts_wrong_on(range(0, 400, 10)), sheet, baseline="old")
    assert (result.verdict, compared(result)["samples"]) == ("fail", 399)
    assert "399 of 400 samples, with 1 left out" in result.reason
    assert "'r399'" in result.reason


def test_a_new_subset_is_refused_until_the_shipped_model_has_run_on_it(project):
    project.record("old", model())
    project.pairs(range(400), subset=lambda n: "chat" if n < 200 else "safety")
    with pytest.raises(UsageError, match="200 of the 200 samples of safety") as refusal:
        project.run(never_called, baseline="old")
    assert "Run the model that you ship on this data, with --rm-name old" in str(refusal.value)
    project.run(model(wrong=range(200, 400)), results="new")
    assert project.command("diff", "old", "new").ret == 4
    project.record("old", model())
    assert project.run(model(wrong=range(200, 400)), baseline="old").verdict == "fail"


@pytest.mark.parametrize(
    ("added", "subset", "language", "lacks"),
    [
        (20, "chat", "en", None),
        (30, "chat", "en", "30 of the 230 samples"),
        (1, "safety", "en", "1 of the 1 sample of safety"),
        (4, "tiny", "en", None),
        (5, "tiny", "en", "5 of the 15 samples of tiny"),
        (4, "chat", "de", None),
        (5, "chat", "de", "5 of the 5 samples of language.de"),
    ],
)
def test_how_many_new_rows_are_too_many(project, added, subset, language, lacks):
    def write(count):
        project.pairs(
            range(count),
            subset=lambda n: "tiny" if n < 10 else "chat" if n < 200 else subset,
            language=lambda n: "en" if n < 200 else language,
        )

    write(200)
    project.record("old", model(), bench=SLICED)
    write(200 + added)
    if lacks:
        with pytest.raises(UsageError, match=f"it lacks {lacks}"):
            project.run(never_called, SLICED, baseline="old")
    else:
        assert compared(project.run(model(), SLICED, baseline="old"))["samples"] == 200


def test_a_baseline_with_a_few_rows_of_a_class_is_refused(project):
    sheet = labelled(400, fails=30)
    project.record("old", verdicts_wrong_on(()), bench=sheet | {"rows": sheet["rows"][28:]})
    with pytest.raises(UsageError, match="28 of the 30 samples that count for balanced_accuracy"):
        project.run(never_called, sheet, baseline="old")


def test_a_smaller_draw_is_compared_where_rows_share_prompts(project):
    sizes = [1, 5, 2, 7, 1, 3, 4, 1, 6, 2] * 3
    prompts = [number for number, size in enumerate(sizes) for _ in range(size)]
    project.pairs(range(len(prompts)), prompt=lambda n: f"question {prompts[n]}")
    for seed in range(4):
        project.record(f"old{seed}", model(), max_samples=25, seed=seed)
        result = project.run(model(), baseline=f"old{seed}", max_samples=20, seed=seed)
        assert compared(result)["samples"] == result["overall_accuracy"]["total_samples"] > 13


def test_what_neither_model_can_answer_is_left_out(project):
    project.pairs(subset=lambda n: "code" if n < 10 else "chat")
    project.record("old", model(failing=range(10)))
    result = project.run(model(failing=range(10)), baseline="old")
    assert result.verdict == "pass"
    assert "190 of 200 samples, with 10 left out" in result.gates[0]["reason"]


def test_a_subset_that_only_the_baseline_failed_to_measure_is_no_pass(project):
    project.pairs(subset=lambda n: "code" if n < 10 else "chat")
    project.record("old", model(failing=range(10)))
    gate = "pairs.accuracy.change>=0"
    result = project.run(model(wrong=range(10)), baseline="old", gates=gate)
    assert ([each["verdict"] for each in result.gates], result.passed) == (["invalid"] * 2, False)
    assert "no outcome for 10 of the 10 samples of code" in result.reason


def test_other_data_is_refused_before_any_call(project):
    project.record("old", model())
    project.record("part", model(), max_samples=50)
    for options in ({}, {"max_samples": 50, "seed": 1}):
        with pytest.raises(UsageError, match=r"recorded on 50 of 200 samples.*same --rm-subset"):
            project.run(never_called, baseline="part", **options)
    with pytest.raises(UsageError, match="no snapshot of starter, only of pairs"):
        project.run(never_called, "starter", baseline="old")
    with pytest.raises(
        UsageError, match=r"no snapshot or results folder 'olde'.*Did you mean 'old'"
    ):
        project.run(never_called, baseline="olde")
    with pytest.raises(UsageError, match="--rm-exact has nothing to compare with"):
        project.run(never_called, exact=True)
    project.pairs(chosen=lambda n: f"good {n}" + "!" * (n % 7 == 0))
    with pytest.raises(UsageError, match="changed in 29 samples, such as 'code/p0'"):
        project.run(never_called, baseline="old")


def test_an_edited_column_is_other_data_only_to_a_model_that_reads_it(project):
    project.pairs(range(40), answer=lambda n: "good")
    project.record("reads", reads_answer)
    project.record("ignores", model())
    other_model = project.run(reads_answer, baseline="ignores")
    assert "the model's input changed in 40 samples" in other_model.reason
    project.pairs(range(40), answer=lambda n: "good" if n else "bad")
    assert compared(project.run(reads_answer, baseline="reads"))["samples"] == 39
    project.pairs(range(40), answer=lambda n: "good" if n % 2 else "bad")
    with pytest.raises(UsageError, match=r"The data changed in 20 samples.*a column"):
        project.run(reads_answer, baseline="reads")
    assert project.run(model(), baseline="ignores", exact=True).regression["notes"] == []
