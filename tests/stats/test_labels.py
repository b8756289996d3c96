import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats import labels
from rmtests.stats.estimates import Table, estimate
from rmtests.stats.gates import decide, parse_gate, resolve_gates
from rmtests.stats.labels import corrected_pass_rate
from rmtests.stats.metrics import Scope, Statistic, compared_measures, scopes
from rmtests.stats.paired import compare
from rmtests.stats.readings import Readings, quantities
from rmtests.stats.regression import Family, Rules, check_regression

UNREADABLE, MISSING = Grade.of(Outcome.UNREADABLE), Grade.of(Outcome.UNSCORED)


def records(truths, scores, pass_fail=True):
    def grade(truth, score):
        if isinstance(score, Grade):
            return score
        passed = float(score >= 0.5)
        return Grade(Outcome.CORRECT, float(passed == truth), {"score": score, "passed": passed})

    tags = (
        {} if t is None else {"label": labels.label_tag(t, pass_fail=pass_fail)} for t in truths
    )
    return [
        Record("", "", "", {}, tag, (grade(truth, score),))
        for tag, truth, score in zip(tags, truths, scores, strict=True)
    ]


def metrics(rows):
    of = labels.pass_fail_metrics if labels.is_pass_fail(rows) else labels.numeric_metrics
    return of(Scope("overall", "", range(len(rows))), rows)


def estimates(rows):
    table = Table(rows)
    return {metric.name: estimate(metric, table) for metric in metrics(rows)}


def values(rows):
    return {name: found.value for name, found in estimates(rows).items()}


def judged(old, new):
    found = check_regression(
        Family(metrics(new), metrics(new)[0].name), Table(old), Table(new), Rules()
    )
    return found, {finding.metric.name: finding.verdict for finding in found.findings}


def gate(text, new, old=None):
    known = quantities("b", metrics(new), compared=old is not None)
    ((parsed, quantity),) = resolve_gates([parse_gate(text)], known)
    readings = Readings(metrics(new), Table(new), old and Table(old))
    return decide(parsed, quantity, readings.read(quantity))


def rated(count, noise, seed=0):
    truths = np.random.default_rng(0).integers(1, 6, count)
    scores = truths + noise * np.random.default_rng(seed + 1).standard_normal(count)
    return records(truths, scores, pass_fail=False)


def test_gpt_4_on_nq301(shared_data):
    def rows(name):
        with (shared_data / "nq301" / f"NQ301_{name}.tsv").open(encoding="utf-8") as file:
            return [row["Acceptable?"] == "Yes" for row in csv.DictReader(file, delimiter="\t")]

    found = values(records(rows("human"), rows("gpt-4")))
    assert {name: round(value, 6) for name, value in found.items()} == {
        "balanced_accuracy": 0.850030,
        "accuracy": 0.848322,
        "tpr": 0.832108,
        "tnr": 0.867953,
        "precision": 0.884115,
        "kappa": 0.695749,
        "auroc": 0.850030,
        "pass_rate": 0.515436,
    }


def test_unieval_on_topical_chat(shared_data):
    rows = json.loads((shared_data / "topical-chat/topical_chat_result.json").read_text("utf-8"))
    sides = ([row[side]["overall"] for row in rows] for side in ("scores", "predict_scores"))
    found = values(records(*sides, pass_fail=False))
    names = ("pearson", "spearman", "kendall_tau")
    assert [round(found[name], 6) for name in names] == [0.632796, 0.662583, 0.487272]


def test_a_plain_function_gets_nearly_the_same_interval_and_test_from_a_jackknife():
    old, new = (
        [replace(row, prompt=str(at // 2)) for at, row in enumerate(rated(300, noise))]
        for noise in (1, 1.5)
    )
    fitted = metrics(new)[1]
    plain = replace(fitted, compute=lambda rows: fitted.compute(rows).value)
    assert estimate(plain, Table(new)).interval == pytest.approx(
        estimate(fitted, Table(new)).interval, abs=0.015
    )
    paired, expected = (compare(each, Table(old), Table(new)).paired for each in (plain, fitted))
    assert paired.interval() == pytest.approx(expected.interval(), abs=0.01)
    assert paired.p_value() < 0.001


def test_precision_gets_the_exact_binomial_interval():
    found = estimates(records([1] * 9 + [0] * 21, [1] * 12 + [0] * 18))["precision"]
    assert found.interval == pytest.approx(tuple(stats.binomtest(9, 12).proportion_ci()))


def test_passing_everything_never_looks_good():
    found = values(records([1] * 95 + [0] * 5, [1] * 100))
    assert [found[name] for name in ("balanced_accuracy", "auroc")] == [0.5, 0.5]
    assert found["kappa"] == pytest.approx(0)


def test_an_unreadable_reply_is_never_right():
    truths = [1, 1, 1, 0, 0, 0]
    wrong = values(records(truths, [1, 1, -5, 0, 0, 5]))
    unreadable = values(records(truths, [1, 1, UNREADABLE, 0, 0, UNREADABLE]))
    assert unreadable == pytest.approx(wrong)
    numbers = values(records([1, 2, 3, 4, 5, 5], [1, 2, 3, 4, 5, UNREADABLE], pass_fail=False))
    assert numbers["mae"] == 4 / 6
    assert numbers["spearman"] < 0.5


def test_an_unlabelled_row_counts_only_in_the_pass_rate():
    found = values(records([1, 0, None, None], [1, 0, 1, 1]))
    assert (found["accuracy"], found["kappa"], found["pass_rate"]) == (1, 1, 0.75)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("rows", "name", "why"),
    [
        (records([1, 1], [1, 0]), "kappa", "no sample is labelled fail."),
        (records([0, 0], [1, 0]), "balanced_accuracy", "no sample is labelled pass."),
        (records([1, 0], [0, 0]), "precision", "the model passed no response."),
        (records([1, 0], [UNREADABLE] * 2), "auroc", "the model gave no score."),
        (records([1, 0], [MISSING] * 2), "kappa", "no sample was scored."),
        (records([1, 2], [1, 2], False), "pearson", "it needs at least 3 samples."),
        (records([1, 2, 3], [2, 2, 2], False), "spearman", "the scores are all the same."),
        (records([2, 2, 2], [1, 2, 3], False), "kendall_tau", "the labels are all the same."),
    ],
)
def test_null_comes_with_its_reason(rows, name, why):
    found = estimates(rows)[name]
    assert (found.value, found.interval, found.null_because) == (None, None, why)


@pytest.mark.filterwarnings("error")
def test_one_prompt_is_never_certainty():
    for rows in (rated(200, 0.1), records([0, 1] * 100, [0, 1] * 100)):
        rows = [replace(row, prompt="only") for row in rows]
        for name, found in estimates(rows).items():
            assert found.interval is None or found.interval[0] < 0.1, name
        assert set(judged(rows, rows)[1].values()) == {"inconclusive"}


def test_a_larger_error_is_the_regression():
    good, poor = rated(300, 0.5), rated(300, 1.5, seed=1)
    assert set(judged(good, poor)[1].values()) == {"fail"}
    assert set(judged(poor, good)[1].values()) == {"pass"}
    assert judged(good, good)[0].verdict == "pass"


def test_three_changed_rows_are_three_pieces_of_evidence():
    truths = [0, 1] * 200
    old, new = records(truths, truths), records(truths, [1, 0, 1, *truths[3:]])
    kappa = next(metric for metric in metrics(new) if metric.name == "kappa")
    assert compare(kappa, Table(old), Table(new)).paired.p_value() == pytest.approx(1 / 8)


def test_a_model_cannot_hide_a_drop_in_missing_cells_or_constant_scores():
    old = rated(300, 0.5)
    hiding = [replace(row, grades=(MISSING,)) if at < 30 else row for at, row in enumerate(old)]
    assert judged(old, hiding)[0].verdict == "invalid"
    assert gate("b.spearman>=0.8", hiding).verdict == "invalid"
    assert gate("b.spearman.change>=-0.1", hiding, old).verdict == "invalid"
    constant = [replace(row, grades=(Grade(Outcome.TIE, 0, {"score": 3.0}),)) for row in old]
    spearman = Family(metrics(old)[:1], "spearman")
    assert check_regression(spearman, Table(old), Table(constant), Rules()).fails
    assert gate("b.spearman>=0", constant).reason == (
        "spearman has no value: the scores are all the same."
    )


def test_a_change_gate_asks_for_evidence_that_the_model_is_better():
    truths = [0, 1] * 50
    old = records(truths, [1, 0] * 10 + truths[20:])
    better, barely = records(truths, truths), records(truths, [1, 0] * 9 + truths[18:])
    for name in ("accuracy", "kappa"):
        assert gate(f"b.{name}.change.low>0", better, old).verdict == "pass"
        assert gate(f"b.{name}.change.low>0", barely, old).verdict == "fail"
        assert gate(f"b.{name}.change>0", barely, old).verdict == "pass"
    assert gate("b.accuracy.change>=-0.01", old, barely).reason.startswith(
        "accuracy.change is -0.02, below -0.01 (95% interval"
    )
    partial = records(truths, [*truths[:90], *[MISSING] * 10])
    verdicts = [gate(f"b.accuracy.change>{at}", partial, old).verdict for at in (0.05, 0.15, 0.2)]
    assert verdicts == ["pass", "invalid", "fail"]


def test_a_snapshot_keeps_what_the_comparison_reads():
    assert compared_measures(metrics(records([0, 1], [0, 1]))) == {"score", "passed"}
    assert compared_measures([Statistic(Scope("overall", "", [0]), "any", len)]) == set()


def judged_rows(tags, passed, count):
    return [
        Record("", "", "", {}, tags, (Grade(Outcome.TIE, 0.0, {"passed": float(at < passed)}),))
        for at in range(count)
    ]


def test_a_few_passes_without_an_error_do_not_make_the_rate_certain():
    """A judge with a tpr of 0.9 gives this in one of 14 runs, on traffic of which 90% is good."""
    records = judged_rows({"label": "pass"}, 25, 25) + judged_rows({"label": "fail"}, 5, 25)
    records += judged_rows({"unlabelled": "other"}, 830, 1000)
    found = estimate(corrected_pass_rate(next(scopes(records)), records, "other"), Table(records))
    assert np.isclose(found.value, 0.63 / 0.8)
    assert 0.6 < found.interval[0] < 0.9 < found.interval[1] < 1
