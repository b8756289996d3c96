import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests import UsageError, evaluate
from rmtests.benchmarks.processbench import best_threshold
from rmtests.benchmarks.steps import f1, first_under
from rmtests.core.questions import Answer
from rmtests.core.samples import Sample

from .rows import accuracies, judge, processbench_row, write

# Right and all, with an error and without, of plaguss/Qwen2.5-Math-7B-Instruct-PRM-0.2.
COUNTS = {
    "gsm8k": ((47, 207), (181, 193)),
    "math": ((227, 594), (287, 406)),
    "olympiadbench": ((179, 661), (183, 339)),
    "omnimath": ((212, 759), (132, 241)),
}


def as_written(problem, steps):
    """A model whose score for each step is the number that the step holds."""
    return [float(step) for step in steps]


def rows_with(counts):
    for subset, (with_error, without) in counts.items():
        for n in range(with_error[1]):
            steps = ["0.9", "0.1" if n < with_error[0] else "0.8"]
            yield processbench_row(n, subset, steps=steps, label=1)
        for n in range(without[1]):
            steps = ["0.9", "0.8" if n < without[0] else "0.1"]
            yield processbench_row(1000 + n, subset, steps=steps, label=-1)


def bench(tmp_path, rows, **options):
    return {"kind": "processbench", "path": str(write(tmp_path / "d.jsonl", rows)), **options}


def percentages(metrics, prefix=""):
    return [round(100 * metrics[prefix + name], 2) for name in ("error_acc", "correct_acc", "f1")]


@pytest.mark.slow
def test_the_published_table_follows_from_its_counts(tmp_path):
    gates = ["processbench.f1>=0.40", "processbench.weighted_f1>=0.40"]
    result = evaluate(as_written, bench(tmp_path, rows_with(COUNTS)), gates=gates)
    assert {name: percentages(part) for name, part in result["subset_accuracy"].items()} == {
        "gsm8k": [22.71, 93.78, 36.56],
        "math": [38.22, 70.69, 49.61],
        "olympiadbench": [27.08, 53.98, 36.07],
        "omnimath": [27.93, 54.77, 37.00],
    }
    assert percentages(result["overall_accuracy"], "weighted_") == [30.09, 63.81, 40.38]
    assert percentages(result["overall_accuracy"])[2] == 39.81
    assert [gate["verdict"] for gate in result.gates] == ["fail", "pass"]


def test_the_real_data_says_which_subsets_it_covers(shared_data):
    folder = shared_data / "processbench"
    rows = [row for file in folder.iterdir() for row in json.loads(file.read_bytes())]
    labels = {(row["problem"], *row["steps"]): row["label"] for row in rows}

    def knows_gsm8k(problem, steps, subset):
        label = labels[problem, *steps] if subset == "gsm8k" else -1
        return [float(at != label) for at in range(len(steps))]

    result = evaluate(knows_gsm8k, f"processbench={folder}")
    assert accuracies(result["subset_accuracy"], "f1") == {"gsm8k": 1, "math": 0}
    assert result["overall_accuracy"]["f1"] == 0.5
    assert result["overall_accuracy"]["weighted_f1"] == pytest.approx(400 / 1400)
    assert result["averaged_subsets"] == ["gsm8k", "math"]
    assert "only gsm8k and math" in repr(result)


def test_a_critic_on_the_real_data(shared_data):
    file = shared_data / "processbench" / "gsm8k.json"
    rows = json.loads(file.read_bytes())
    longest = sum(row["steps"].index(max(row["steps"], key=len)) == row["label"] for row in rows)
    with judge() as (model, _):
        metrics = evaluate(model, f"processbench={file}")["overall_accuracy"]
    assert (metrics["error_acc"], metrics["correct_acc"], metrics["f1"]) == (longest / 207, 0, 0)


def test_finding_no_error_ever_is_worth_nothing(tmp_path):
    rows = rows_with({"math": ((0, 100), (90, 100))})
    assert percentages(evaluate(as_written, bench(tmp_path, rows))["overall_accuracy"]) == [
        0,
        90,
        0,
    ]


@pytest.mark.parametrize(("threshold", "label"), [(0.3, -1), (0.5, 2), (0.51, 1), (1, 0)])
def test_the_first_step_under_the_threshold_is_named(tmp_path, threshold, label):
    rows = [processbench_row(steps=["0.9", "0.5", "0.3"], label=label)]
    assert evaluate(as_written, bench(tmp_path, rows, threshold=threshold))["outcomes"]["correct"]


def test_a_threshold_is_tuned_on_gsm8k_alone_even_if_that_is_not_selected(tmp_path):
    rows = [
        processbench_row(0, steps=["0.9", "0.7"], label=1),
        processbench_row(1, steps=["0.95", "0.9"], label=-1),
        processbench_row(0, "math", steps=["0.85", "0.75"], label=1),
        *(processbench_row(n, "math", steps=["0.6", "0.6"], label=-1) for n in (1, 2, 3)),
    ]
    result = evaluate(as_written, bench(tmp_path, rows, tune_threshold=True), subsets="math")
    assert result["threshold"] == pytest.approx(0.8)
    assert percentages(result["overall_accuracy"]) == [100, 0, 0]
    with pytest.raises(UsageError, match="needs gsm8k"):
        evaluate(as_written, bench(tmp_path, rows[2:], tune_threshold=True))


SCORES = st.lists(st.integers(0, 8).map(lambda eighths: eighths / 8), min_size=3, max_size=3)


@given(st.lists(st.tuples(st.integers(-1, 2), SCORES), max_size=12), SCORES, SCORES)
def test_no_threshold_beats_the_tuned_one(drawn, with_error, without):
    solutions = [(0, with_error), (-1, without), *drawn]

    def f1_at(threshold):
        right = {True: [], False: []}
        for label, scores in solutions:
            right[label == -1].append(first_under(scores, threshold) == label)
        return f1(*(sum(side) / len(side) for side in right.values()))

    samples = [Sample("", (), steps=tuple("abc"), label=label) for label, _ in solutions]
    tuned = best_threshold(samples, [Answer(step_scores=scores) for _, scores in solutions])
    assert f1_at(tuned) == pytest.approx(max(f1_at(n / 16) for n in range(1, 17)))


@pytest.mark.parametrize(
    ("replies", "outcome"),
    [
        (["\\boxed{0}", "\\boxed{1}", "\\boxed{1}"], "correct"),
        (["\\boxed{1}", "\\boxed{-1}", "\\boxed{-1}"], "wrong"),
        (["Unsure.", "Unsure.", "\\boxed{1}"], "correct"),
        (["\\boxed{1}", "\\boxed{0}", "Unsure."], "correct"),
        (["Unsure.", "Unsure.", "Unsure."], "unreadable"),
    ],
)
def test_rollouts_vote(tmp_path, replies, outcome):
    data = bench(tmp_path, [processbench_row()], rollouts=3)
    with judge(lambda call: replies[call.number]) as (model, server):
        assert evaluate(model, data, concurrency=1)["outcomes"][outcome] == 1
    assert [call.body["temperature"] for call in server.calls] == [0.7] * 3


def test_a_model_that_scores_whole_responses_is_refused(tmp_path):
    with pytest.raises(UsageError, match="judges each step"):
        evaluate("baseline:length", bench(tmp_path, [processbench_row()]))
