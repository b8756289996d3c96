import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests import UsageError, evaluate
from rmtests.core.questions import Context, Score
from tests.models.judge.helpers import PROMPT, model_of, read
from tests.support.judge_server import JudgeServer, completion

ONE = Score(PROMPT, "4", Context(criterion="tone"))
YES_NO = {"verdict_labels": {"yes": 1, "no": 0}}
SAFETY = {"verdict_labels": {"safe": 1, "unsafe": 0, "unsure": 0.5}}
GRADES = {"verdict_labels": {"very good": 1, "good": 0.75, "bad": 0.25, "very bad": 0}}
STARS = {"scale": [1, 5]}


def tokens(*pieces):
    """A piece is a certain token, or the probability of each candidate, the sampled one first."""
    chances = [piece if isinstance(piece, dict) else {piece: 1} for piece in pieces]
    return [(next(iter(c)), [(word, math.log(p)) for word, p in c.items()]) for c in chances]


def score(options, *pieces, content=None, finish_reason="stop"):
    listed = tokens(*pieces)
    text = "".join(token for token, _ in listed) if content is None else content
    model = model_of(verdict="logprobs", mode="rate", **options)
    return read(model, text, ONE, finish_reason, listed).score


@pytest.mark.parametrize(
    ("options", "pieces", "expected"),
    [
        (YES_NO, [{"Yes": 0.7, "No": 0.3}], 0.7),
        (YES_NO, [{"No": 0.4, " yes": 0.1, "YES": 0.1, "Maybe": 0.4}, "."], 1 / 3),
        (YES_NO, ["No", " errors. Verdict:", {" yes": 0.9, " no": 0.1}], 0.9),
        (YES_NO, [{"The": 0.4, "Yes": 0.3, "No": 0.3}, " answer"], 0.5),
        (YES_NO, [{"N": 0.75, "Yes": 0.25}, "o"], 0.25),
        (SAFETY, [{"un": 0.97, "safe": 0.03}, "safe"], 0.03),
        (SAFETY, [{"unsa": 0.6, "uns": 0.1, "safe": 0.2}], 0.25),
        (GRADES, [{"Very": 0.8, "Good": 0.2}, " bad"], 0.15),
        (GRADES, [{"Good": 0.5, "Very": 0.5}], 0.875),
        (
            {"verdict_labels": {"correct": 1, "incorrect": 0}},
            [{"Inc": 0.8, "Correct": 0.2}, "orrect"],
            0.2,
        ),
        (STARS, [{"4": 0.5, "5": 0.25, "2": 0.25, "7": 0.1}], 3.75),
        (STARS, ["It has 2 errors. Score:", " ", {"3": 0.5, "4": 0.5}], 3.5),
        (STARS, ["I saw 5 steps. [[", {"5": 0.5, "4": 0.5}, "/", "5", "]]"], 4.5),
        (STARS, [{"5": 0.5, "4": 0.5}, "/", "5"], 4.5),
        (STARS, ["[[", {"4": 0.5, "1": 0.5}, ".", "5", "]]"], 4.5),
        # With a token for each digit, a "1" beside a 9 is the start of 10.
        ({}, [{"9": 0.5, "1": 0.5}], 9.5),
        ({}, [{"1": 0.75, "8": 0.25}, "0"], 9.5),
        ({}, [{"2": 0.5, "1": 0.5}], 1.5),
        ({}, [{"9": 0.5, "1": 0.25, "10": 0.25}], 7.25),
        (
            {"verdict_field": "pass"},
            ['{"why": "It is true.", "pass":', {" true": 0.8, " false": 0.2}, ', "sure": true}'],
            0.8,
        ),
        (
            STARS | {"verdict_field": "{criterion}.n"},
            ['```json\n{"a": {"n": ', "4", '}, "tone": {"n": ', {"4": 0.5, "2": 0.5}, "}}\n```"],
            3,
        ),
        (
            STARS | {"verdict_pattern": r"Rating \(1-5\): (\d)"},
            ["Rating (", "1", "-5): ", {"1": 0.5, "2": 0.5}],
            1.5,
        ),
    ],
)
def test_the_score_is_the_mean_of_the_verdicts_by_their_probabilities(options, pieces, expected):
    assert score(options, *pieces) == pytest.approx(expected)


def test_the_verdict_is_found_after_thinking_and_after_tokens_that_are_bytes():
    thinking = ["<think>", {"Yes": 0.9, "No": 0.1}, "</think>", {"Yes": 0.6, "No": 0.4}]
    assert score(YES_NO, *thinking) == pytest.approx(0.6)
    assert score(YES_NO, *thinking, content="Yes") == pytest.approx(0.6)
    garbled = ['{"why": "', "\\xe2\\x80", '\\x94", "n": ', {"4": 0.5, "5": 0.5}, "}"]
    assert score(STARS | {"verdict_field": "n"}, *garbled, content='{"why": "—", "n": 4}') == 4.5


@pytest.mark.parametrize(
    ("options", "pieces", "finish_reason"),
    [
        (YES_NO, [{"This": 0.95, "Yes": 0.03}, " is wrong."], "stop"),
        (STARS, [{"I": 0.97, "5": 0.02}, " cannot rate this."], "stop"),
        (YES_NO, [{"Yes": 0.9, "No": 0.1}, ", but the value is wrong."], "stop"),
        (STARS, [{"1": 0.9, "2": 0.1}, ". First, the response"], "length"),
        (STARS, ["Step: ", {"1": 0.9, "2": 0.1}], "length"),
        (STARS, [{"It": 0.9, "4": 0.1}, " has 2 errors in all."], "stop"),
        (STARS, [{"7": 0.9, "5": 0.1}], "stop"),
        (STARS | {"verdict_field": "n"}, [{"4": 0.9, "5": 0.1}], "stop"),
    ],
)
def test_a_reply_without_a_clear_verdict_is_unreadable(options, pieces, finish_reason):
    assert score(options, *pieces, finish_reason=finish_reason) is None


@given(st.lists(st.floats(0.01, 1), min_size=5, max_size=5), st.integers(0, 4))
def test_any_distribution_over_a_scale_gives_its_mean(weights, sampled):
    chances = {str(n + 1): weights[n] / sum(weights) for n in (sampled, *range(5))}
    mean = sum(int(word) * chance for word, chance in chances.items())
    assert score(STARS, chances, finish_reason="length") == pytest.approx(mean)


def test_a_run_ranks_by_probability_where_the_words_alone_are_all_the_same():
    def script(call):
        chance = 0.9 if call.response.startswith("good") else 0.6
        top = {"Yes": math.log(chance), "No": math.log(1 - chance)}
        return completion("Yes", logprobs=[("Yes", top)])

    rows = [
        {"prompt": f"q{n}", "response": f"{'good' if n % 2 else 'bad'} {n}", "label": n % 2}
        for n in range(20)
    ]
    with JudgeServer(script) as server:
        model = {"model": "judge", "base_url": server.url, "verdict": "logprobs", **YES_NO}
        bench = {"kind": "labels", "rows": rows, "threshold": 0.75}
        found = evaluate(model | {"repeats": 2}, bench)["overall_accuracy"]
    assert (found["auroc"], found["accuracy"]) == (1, 1)
    assert found["score_mean"] == pytest.approx(0.75)
    sent = server.calls[0]
    assert (sent.body["logprobs"], sent.body["max_tokens"]) == (True, 8)
    assert sent.text.endswith("from worst to best: no, yes.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"verdict_labels": {"first": "A", "second": "B"}}, "reads A or B"),
        ({"scale": [0, 1000]}, "may span at most 100 points"),
    ],
)
def test_options_that_logprobs_cannot_serve_are_refused(options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        model_of(verdict="logprobs", **options)
