"""Whatever the missing cells had given, a statistic stays within its bounds."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rmtests.benchmarks.labels import LabelledResponses
from rmtests.benchmarks.pairs import Pairs
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats import labels, raters
from rmtests.stats.estimates import Table
from rmtests.stats.labels import UNLABELLED
from rmtests.stats.metrics import Statistic
from rmtests.stats.readings import Readings, quantities
from tests.support.project import labelled, model, verdicts_wrong_on

MISSING, UNREADABLE = Grade.of(Outcome.UNSCORED), Grade.of(Outcome.UNREADABLE)


def verdict(rng, label, right):
    passed = float(label == (rng.random() < right))
    return Grade(Outcome.TIE, passed == label, {"passed": passed, "score": passed + rng.random()})


def rating(rng, label, right):
    score = label if rng.random() < right else rng.integers(1, 6)
    return UNREADABLE if rng.random() < 0.05 else Grade(Outcome.TIE, 0, {"score": float(score)})


def pair(rng, _, right):
    return Grade(Outcome.TIE, 0, {"chosen": round(rng.normal(right), 1), "rejected": 0.0})


def tags_of(rng, answer, label, criterion):
    if answer is verdict and rng.random() < 0.15:
        return {UNLABELLED: "same"}
    tags = {labels.LABEL: labels.label_tag(label, pass_fail=answer is verdict)}
    votes = {"a": label, "b": label, "c": label if rng.random() < 0.8 else 1}
    tags |= {raters.VOTES: raters.votes_tag(votes), raters.EPSILON: "0.2"}
    return tags | {labels.RATED: "[1, 5]", labels.CRITERION: criterion}


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([verdict, rating, pair]), st.integers(1, 4))
def test_the_bounds_hold_for_values_changes_and_their_intervals(seed, answer, missing):
    rng, kind = np.random.default_rng(seed), Pairs if answer is pair else LabelledResponses
    known = rng.integers(*((0, 2) if answer is verdict else (1, 6)), size=50).tolist()
    criteria = rng.choice(["a", "b"][: rng.integers(1, 3)], 50).tolist()
    tags = [tags_of(rng, answer, *each) for each in zip(known, criteria, strict=True)]
    old, new = (
        [
            Record("", "", "", {}, own, (answer(rng, label, right),))
            for own, label in zip(tags, known, strict=True)
        ]
        for right in (0.8, rng.random())
    )
    metrics = [metric for metric in kind.metrics(new) if isinstance(metric, Statistic)]
    wanted = [q for q in quantities("b", metrics, compared=True) if not q.null_because]

    def read(grades):
        first = [replace(r, grades=(g,)) for r, g in zip(new, grades, strict=False)]
        readings = Readings(metrics, Table(first + new[missing:]), Table(old))
        return {q.path: readings.read(q) for q in wanted if not q.figure.endswith("_samples")}

    bounds = {path: r.bounds for path, r in read([MISSING] * missing).items() if r.bounds}
    assert {"b.kappa.low", "b.kendall_tau"} & bounds.keys()
    for right in (0, 1):
        whole = read([answer(rng, label, right) for label in known[:missing]])
        for path, (least, most) in bounds.items():
            assert least - 1e-9 <= whole[path].value <= most + 1e-9, path


def test_one_refused_row_does_not_keep_a_gate_undecided(project):
    sheet, judge = labelled(400, 120), verdicts_wrong_on(range(0, 400, 8), failing=[5])
    gates = [f"labels.{name}>=0.5" for name in ("kappa", "kappa.low", "auroc", "precision")]
    result = project.run(judge, sheet, gates=gates)
    assert (result.verdict, result["outcomes"]["unscored"]) == ("pass", 1)
    value = result["overall_accuracy"]["kappa"]
    close = project.run(judge, sheet, gates=[f"labels.kappa>={x}" for x in (value, value + 0.01)])
    assert [gate["verdict"] for gate in close.gates] == ["invalid", "fail"]


def test_a_score_of_any_size_still_leaves_a_margin_undecided(project):
    result = project.run(
        model(failing=[0]), gates=["pairs.margin>0", "pairs.calibration_error<0.5"]
    )
    assert [gate["verdict"] for gate in result.gates] == ["invalid", "pass"]
