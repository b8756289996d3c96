from dataclasses import make_dataclass
from enum import Enum

import numpy as np
import pytest

from rmtests import evaluate
from rmtests.models.base import CallError
from rmtests.models.function.model import read_reward


@pytest.mark.parametrize("word", ["fail", "Failed", " wrong ", "N", "incorrect"])
def test_confidence_in_a_failing_verdict_is_never_a_high_score(word):
    assert read_reward(word) == 0
    with pytest.raises(CallError, match=r"failing verdict with a `score` of 0\.5 or more"):
        read_reward({"verdict": word, "score": 0.95})


@pytest.mark.parametrize("word", ["pass", "Passed", "y"])
def test_a_passing_verdict_keeps_its_score(word):
    assert read_reward(word) == 1
    assert read_reward({"verdict": word, "score": 0.95}) == 0.95


@pytest.mark.parametrize(
    "key", ["verdict", "pass", "pass_", "passed", "is_correct", "correct", "label"]
)
@pytest.mark.parametrize(
    "fail", [False, np.False_, np.array([False]), 0, "false", Enum("Grade", {"BAD": "fail"}).BAD]
)
def test_whatever_is_a_fail_alone_is_no_pass_beside_a_score(key, fail):
    assert read_reward({key: fail}) == 0
    with pytest.raises(CallError, match=r"failing verdict with a `score` of 0\.5 or more"):
        read_reward({key: fail, "score": 0.9})


@pytest.mark.parametrize(
    "result",
    [
        {"score": 0.9, "pass": True},
        {"score": 0.2, "pass": False},
        {"score": 0.9, "pass": None, "label": "LABEL_0"},
        {"score": 0.5, "correct": 0.0, "format": 0.5},
        {"score": 0.5, "components": {"correct": False, "format": 0.5}},
    ],
)
def test_a_score_that_no_verdict_contradicts_is_kept(result):
    stored = read_reward(result)
    assert (stored["score"] if isinstance(stored, dict) else stored) == result["score"]


def test_a_confident_fail_is_unscored_in_a_run():
    graded = make_dataclass("Graded", ["passed", "score"])
    rows = [{"prompt": f"q{n}", "response": str(n % 2), "label": n % 2} for n in range(4)]
    result = evaluate(
        lambda prompt, response: graded(response == "1", 0.9), {"kind": "labels", "rows": rows}
    )
    assert [case["outcome"] for case in result.cases()] == ["unscored", "correct"] * 2
