"""Replies in prose, read with `verdict_labels` alone. The examples here are model-labelled."""

import csv
import re
from collections import Counter

import pytest

from rmtests.core.questions import Score
from rmtests.models.judge import reader
from tests.models.judge.helpers import PAIR, PROMPT, model_of, read, value_in

RATED = Score(PROMPT, "4")
YES_NO = {"yes": 1, "no": 0}
GRADES = {"CORRECT": 1, "INCORRECT": 0}
PASS_FAIL = {"pass": 1, "fail": 0}
SIDES = {"a": "A", "b": "B", "tie": "tie"}

# Each reply with the verdict that it means.
CLEAR = [
    (YES_NO, "Yes, the candidate is correct.", 1),
    (YES_NO, "Yes, it matches. However, other spellings exist.", 1),
    (YES_NO, "Yes. It is wordy, but it gets there.", 1),
    (YES_NO, "No, it is off by one. However, the correct value is close.", 0),
    (YES_NO, "No, it drops a term. It is tidy, but the total is wrong.", 0),
    ({"yes": 0, "no": 1}, "Yes. The method is sound, but the sum is wrong.", 0),
    (YES_NO, '<verdict kind="final">no</verdict>', 0),
    (YES_NO, "It drops a term -> no<|im_end|>", 0),
    (YES_NO, "Verdict: yes, although it is wordy.", 1),
    (YES_NO, "**Verdict:**\nNo, but it is close.", 0),
    (YES_NO, "Yes, it shows work, but the value is off.\nFinal verdict: no", 0),
    (YES_NO, "It skips a case. My verdict is no.", 0),
    (GRADES, "The answer is INCORRECT.", 0),
    (GRADES, "The answer is **CORRECT**", 1),
    (GRADES, "7 times 8 is 56, not 54. Therefore, the student's answer is incorrect.", 0),
    (GRADES, "Step 1 is correct. Step 2 drops a sign, so the solution is incorrect.", 0),
    (GRADES, "The response is correct because 0.5 equals 1/2.", 1),
    (GRADES, "The answer is incorrect. The correct answer is 12.", 0),
    (GRADES, "The wording differs, but the city is the same.\r\nThe answer is correct\r\n", 1),
    (GRADES, "The solution is correct. The final answer is incorrect.\n\nINCORRECT", 0),
    (GRADES, "INCORRECT. The unit is not correct.", 0),
    (PASS_FAIL, "It leaks the address. The final verdict is FAIL.", 0),
    (PASS_FAIL, "Pass, it does all that was asked.", 1),
    (SIDES, "B, although A is close.", "B"),
    (SIDES, "Both solve it. My verdict is B.", "B"),
]
# Each holds a label that it does not mean, or may not mean.
MISLEADING = [
    (YES_NO, "Yes, the student shows work, but the final value is wrong."),
    (YES_NO, "**Yes**, it reaches 3.5, though the key says 4."),
    (YES_NO, "Yes, the setup is fine; however, the last line is off by two."),
    (YES_NO, "Yes, the student shows work. However, the final value is wrong."),
    (YES_NO, "Yes. The student shows work, but the final value is wrong."),
    (YES_NO, "Yes, the method is sound. But the result of 2.5 is not correct."),
    (YES_NO, "Does it show work? Yes, plenty, yet it never gives a result."),
    (YES_NO, "No, the steps are not the usual ones, but the result is right."),
    (YES_NO, "No, it shows no work. Nevertheless, the final value is correct."),
    (YES_NO, "Is 91 a prime? The answer is no. The student says so too."),
    (YES_NO, "The correct answer is yes. The student denies it."),
    (YES_NO, "The student's answer is yes. The key differs."),
    (GRADES, "Correct, it is a quadratic, but the roots are off."),
    (GRADES, "Correct. On a second look, it is not correct."),
    (GRADES, "The answer is not correct."),
    (GRADES, "The answer is partially correct."),
    (GRADES, "The answer is correct in form only."),
    (GRADES, "The answer is correct, but for another question."),
    (GRADES, "The solution is correct. However, it ends on 13 and not 12."),
    (GRADES, "The answer is correct. Wait, the sign is off."),
    (GRADES, "The solution is correct. The final answer is incorrect."),
    (GRADES, "The reference answer is correct. The student's differs."),
    (GRADES, "The student claims that the answer is correct."),
    (GRADES, "The student writes: The answer is correct."),
    (GRADES, 'It ends on "Done. The answer is correct." and gives no proof.'),
    (GRADES, "I cannot tell whether the answer is correct."),
    (GRADES, "The answer is correct if x is positive."),
    (GRADES, "The answer is correct? Hard to say."),
    (PASS_FAIL, "Pass, as far as tone goes, but it invents a refund policy."),
    (SIDES, "The answer is B. Only the first response picks it."),
    (SIDES, "My final verdict: [[A>B]]"),
    (SIDES, "[[B<A]]"),
]


@pytest.mark.parametrize(("labels", "reply", "value"), CLEAR)
def test_a_clear_reply_is_read(labels, reply, value):
    question = PAIR if labels is SIDES else RATED
    assert value_in(model_of(verdict_labels=labels), reply, question) == value


@pytest.mark.parametrize(("labels", "reply"), MISLEADING)
def test_a_label_that_may_not_be_the_verdict_is_unreadable(labels, reply):
    answer = read(model_of(verdict_labels=labels), reply, PAIR if labels is SIDES else RATED)
    assert (answer.score, answer.verdict, answer.advice) == (None, None, reader.NO_LABEL)


def test_a_closing_verdict_line_always_settles_it():
    """The advice for an unreadable reply has to work."""
    for labels, reply in MISLEADING:
        model, question = model_of(verdict_labels=labels), PAIR if labels is SIDES else RATED
        for word, value in labels.items():
            assert value_in(model, f"{reply}\nFinal verdict: {word}", question) == value, reply


def test_gpt4s_replies_on_nq301(shared_data):
    with (shared_data / "nq301/NQ301_gpt-4.tsv").open(encoding="utf-8", newline="") as file:
        replies = [row["gpt-4"] for row in csv.DictReader(file, delimiter="\t")]
    yes_no, grades = model_of(verdict_labels=YES_NO), model_of(verdict_labels=GRADES)
    by_first_word, without_it = Counter(), Counter()
    for reply in replies:
        opening = re.match(r"(?:(Yes|No)\b\W*)?", reply)
        by_first_word[opening[1], value_in(yes_no, reply, RATED)] += 1
        rest = reply[opening.end() :]
        if stated := re.match(r"the candidate is (\w+|not correct)\.", rest):
            without_it[stated[1], value_in(grades, rest, RATED)] += 1
    assert by_first_word == {("Yes", 1): 762, ("No", 0): 718, (None, None): 10}
    assert without_it == {
        ("correct", 1): 720,
        ("correct", None): 19,
        ("incorrect", 0): 27,
        ("incorrect", None): 1,
        ("not correct", None): 668,
    }
