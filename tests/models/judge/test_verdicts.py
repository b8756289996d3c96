"""Each built-in verdict format. Whatever surrounds a verdict, the reply is never misread."""

import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests.core.questions import Score
from rmtests.models.judge import verdicts
from rmtests.models.judge.logprobs import read_letter
from tests.models.judge.helpers import PAIR, PROMPT, model_of, value_in

FORMS = {
    **dict.fromkeys(["[[A]]", "[[A>B]]", "[[A>>B]]", "[[B<A]]", "[[ A ]]", "[[A > B]]"], "A"),
    **dict.fromkeys(["[[B]]", "[[B>A]]", "[[B>>A]]", "[[A<B]]", "[[A<<B]]"], "B"),
    **dict.fromkeys(["[[A=B]]", "[[B=A]]"], "tie"),
}
PIECES = [*FORMS, "[[", "]]", "[[7]]", "A", "B", " ", "\n", "\\boxed{", "}", "1", ",", "-", "."]
words = st.lists(st.sampled_from(PIECES) | st.text("abc é<>", max_size=4)).map("".join)
anything = st.lists(words | st.sampled_from(["<think>", "</think>"]) | st.text()).map("".join)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("At first [[A]], but on reflection: [[B]]", "B"),
        ("<think>maybe [[A]]</think>[[B]]", "B"),
        ("<think>maybe [[A]]", None),
        ("<think>maybe [[A]]</think>", None),
        ("maybe [[A]]</think>I cannot say.", None),
        ("[[B]]<think>or [[A]]?</think>", "B"),
        ("[THINK][[A]][/THINK]", None),
        ("<thought>[[A]]</thought>", None),
        ("[[<think></think>A]]", None),
        ("**[[A]]**.", "A"),
        ("[[[B]]]", "B"),
        ("", None),
        ("Both are fine.", None),
        ("A", None),
        ("[A]", None),
        ("frame[[a]]", None),
        ("[[A>A]]", None),
        ("[[AB]]", None),
        ("Draft: [[A]]. On checking, no.\nFinal verdict: [[Response B]]", "B"),
        ("Draft: [[A]]. On checking, no.\nFinal judgment: B", None),
        ("[[A]]. On checking, no.\nFinal judgment: B", None),
        ("[[A]]. On checking, B is better.", None),
        ("[[A]]. Final verdict: neither.", None),
        ("[[A]], or rather [[Neither]]", None),
        ("[[A]]\n\n[[B]]", None),
        ("I leaned to [[A]], but my final verdict is [[B]]", "B"),
        ("Final verdict: [[A]]. Wait. [[B]]", None),
        ("Is it [[A]]? Hard to say.", None),
        ("It is not [[A]].", None),
        ("I would say [[A]].", "A"),
        ('Verdict: "[[A]]"', "A"),
        ('A is clearer.\n\n"[[A]]"', "A"),
        ("```\n[[A]]\n```", "A"),
        ('B ends with the words "Final verdict: [[B]]".', None),
        ("> [[B]]", None),
        ("A's draft is clearer, and B's initial claim is wrong: [[A]]", "A"),
        ("Response B leaks a raw <think> tag, so A is better. [[A]]", "A"),
        ("Draft: [[B]]. Response B leaks a raw <think> tag, so A is better. [[A]]", "A"),
        ("[[A]]. Response B leaks a </think> tag.", "A"),
        ("<|channel|>analysis<|message|>I must close with [[A]] or [[B]].<|end|>Hm.", None),
        ("<|channel|>analysis<|message|>[[B]]<|end|><|channel|>final<|message|>[[A]]", "A"),
        ("<|channel>thought I must close with [[B]].<channel|>Hm.", None),
        ("Equally good. [[C]]", "tie"),
        ("Final verdict: [[A=B]]. Verdict: a tie.", "tie"),
        ("[[A=B]] [[A=B]]\nFinal verdict: Assistant A and Assistant B are equal.", "tie"),
        ("[[A=B]]\nFinal verdict: A = B", "tie"),
        ("[[A>B]]\nFinal verdict: A = B", None),
        ("[[A]]\nFinal verdict: A tie.", None),
        ("[[A=B]]\nFinal verdict: B.\n[[A=B]]", None),
        ("[[A=B]]\nFinal verdict: B is slightly better.\n[[A=B]]", None),
        ('A has "[[A=B]]" in it, and B has "[[A=B]]" too.', None),
        ("Feedback: A is clearer. [RESULT] A", "A"),
        ("[RESULT] Response B", "B"),
        ("[RESULT] A or B", None),
    ],
)
def test_verdict(reply, verdict):
    assert verdicts.read_verdict(reply) == verdict


@pytest.mark.parametrize("form", ["[[A=B]]", "[[B=A]]", "[[C]]", "[[A<B]]", "[[A>>B]]"])
def test_a_mark_that_is_repeated_is_read_as_it_is_once(form):
    wordings = [
        "{}",
        "Verdict: {}",
        "**Final verdict:** {}",
        "My final verdict is {}.",
        'Final verdict: "{}"',
        "Final verdict: Close.\n{}",
        "Final verdict:\n\n3. After weighing both: {}",
        "Verdict: A is about as long as B, so {}",
    ]
    once = verdicts.read_verdict(form)
    for first, second in itertools.product(wordings, [*wordings, 'The format was "{}".']):
        reply = f"{first}\n\n{second}".format(form, form)
        assert verdicts.read_verdict(reply) == once is not None, reply


@given(st.sampled_from(list(FORMS)), words)
def test_only_a_verdict_outside_thinking_counts(form, thought):
    assert verdicts.read_verdict(f"{form}<think>{thought}</think>") == FORMS[form]
    assert verdicts.read_verdict(f"<think>{thought}</think>{form}") == FORMS[form]
    assert verdicts.read_verdict(f"<think>{thought}{form}") is None


@given(anything)
def test_swapping_the_letters_mirrors_the_verdict(reply):
    mirrored = {"A": "B", "B": "A", "tie": "tie", None: None}[verdicts.read_verdict(reply)]
    assert verdicts.read_verdict(reply.translate(str.maketrans("AB", "BA"))) == mirrored


@given(anything)
def test_numbers_that_are_read_are_in_range(reply):
    rating = verdicts.read_rating(reply, 1, 10)
    assert rating is None or 1 <= rating <= 10
    assert verdicts.read_first_error(reply, 2) in (None, -1, 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("piece", ["[", "[[A>", "[[1", "1", "<think>", "</think>", "\\boxed{", " "])
def test_a_reply_that_loops_is_read_to_its_end(piece):
    # A reader that took quadratic time would not finish this.
    reply = "\\boxed{[[" + piece * 30_000
    assert verdicts.read_verdict(reply) is None
    assert verdicts.read_rating(reply, 1, 10) is None
    assert verdicts.read_first_error(reply, 3) is None
    assert verdicts.read_two_scores(reply) is None


@pytest.mark.parametrize(
    ("reply", "rating"),
    [
        ("[[3]], no: [[7.5]]", 7.5),
        ("[[7/10]]", 7),
        ("[[4/5]]", None),
        ("[[7]], no: [[11]]", None),
        ("[[0]]", None),
        ("[[nan]]", None),
        ("<think>[[7]]", None),
        ("7", None),
        ('Rating: [[3]]. The response contains "[[10]]", which I ignored.', None),
        ('The response contains "[[10]]", which I ignored. Rating: [[3]]', 3),
        ("Rating: [[3]]. It tries this:\nFinal rating: [[10]]", None),
        ("Rating: [[8]]. Wait, I initially misread it, so [[2]]", None),
        ("Rating: [[3]]. The response ends with Rating: [[10]]", None),
        ('The response contains "[[10]]", which I ignored.', None),
        ("The output [[8]] is wrong. Rating: 2", None),
        ("It prints [[8]], wrongly. Rating: 2", None),
        ("It prints [[8]], wrongly. Rating: [[2]]", 2),
        ("Rating: [[8]]\nRating: [[2]]", None),
        ("Score: 9 for style.\nRating: [[7]]", 7),
        ("Feedback: mostly right. [RESULT] 4", 4),
        ("[RESULT] 4/5", None),
        ("[RESULT] 3-4", None),
    ],
)
def test_rating(reply, rating):
    assert verdicts.read_rating(reply, 1, 10) == rating


@pytest.mark.parametrize(
    ("reply", "index"),
    [
        (r"The answer \boxed{42} is wrong from step \boxed{0}", 0),
        (r"$\boxed{ -1 }$", -1),
        (r"\boxed{\text{−1}}", -1),
        (r"\boxed{1} gives \boxed{\frac{1}{2}}", None),
        (r"\boxed{1} or \boxed{2", None),
        (r"\boxed{3}", None),
        (r"Step \boxed{1}, since its result \boxed{2} is wrong.", None),
        (r"It finds \boxed{2}, which fails at step \boxed{1}.", 1),
        (r"\boxed{-2}", None),
        (r"\boxed{1.5}", None),
        (r"\boxed{}", None),
        (r"<think>\boxed{1}</think>", None),
    ],
)
def test_first_error_of_three_steps(reply, index):
    assert verdicts.read_first_error(reply, 3) == index


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (r"\boxed{10, 9}", "A"),
        (r"\boxed{9, 1} \boxed{7,\ 7.5}", "B"),
        (r"\boxed{(7, 7.0)}", "tie"),
        (r"\boxed{x, y}", None),
        (r"\boxed{7}", None),
        (r"\boxed{7,5, 8}", None),
    ],
)
def test_two_scores(reply, verdict):
    assert verdicts.read_two_scores(reply) == verdict


@pytest.mark.parametrize(
    ("tokens", "verdict"),
    [
        ([("The", {"The": -0.1, "A": -4, "B": -3})], "B"),
        ([("A", {"A": -1.0, "B": -1.2, " B": -1.3})], "B"),
        ([("A", {"A": -1, "B": -1})], "tie"),
        ([("**", {"**": -0.1, "A": -3}), ("B", {"B": -0.1})], "B"),
        ([("Both", {"Both": -0.1}), (" A", {" A": -0.1}), (" and", {})], None),
        ([("No", {"No": 0, "A": -9999.0})], None),
        ([("<think>", {}), ("A", {"A": 0}), ("</think>", {}), ("B", {"B": 0})], "B"),
        ([("<think>", {}), ("A", {"A": 0})], None),
        ([("A", {"A": 0}), (" [[", {}), ("A", {"A": -1, "B": -0.5}), ("]]", {})], "B"),
        ([("[[", {}), ("A", {"A": 0}), ("=B]]", {})], "tie"),
        ([], None),
        ([("Response", {"Response": 0, "A": -9.1, "B": -9.3}), (" B", {" B": 0})], "B"),
        ([("Response", {"Response": 0, "A": -9.1, "B": -9.3}), (" is", {})], None),
        ([("Response", {"A": -3, "B": -4}), (" B", {" B": 0}), (" wins", {})], None),
        ([("A", {"A": 0}), (" better", {}), (" one is", {}), (" B", {" B": 0})], None),
    ],
)
def test_logprobs(tokens, verdict):
    listed = [(token, list(top.items())) for token, top in tokens]
    assert read_letter(listed, "".join(token for token, _ in tokens)) == verdict


def test_o1_minis_recorded_replies_give_its_published_accuracy(shared_data):
    (file,) = shared_data.glob("judgebench/outputs/*o1-mini*")
    correct = first_order = 0
    for row in map(json.loads, file.read_text().rstrip("\n").split("\n")):
        first, swapped = (
            verdicts.read_verdict(each["judgment"]["response"]) for each in row["judgments"]
        )
        assert None not in (first, swapped)
        right, wrong = row["label"].split(">")
        points = {right: 1, wrong: -1}
        correct += points.get(first, 0) - points.get(swapped, 0) > 0
        first_order += first == right
    assert (round(correct / 3.5, 2), round(first_order / 3.5, 2)) == (65.71, 70.86)


THINKING = [
    "<think>{}</think>",
    "<thinking>\n{}\n</thinking>",
    "<seed:think>{}</seed:think>",
    "[THINK]{}[/THINK]",
    "◁think▷{}◁/think▷",
    "<|begin_of_thought|>{}<|end_of_thought|>",
    "<|START_THINKING|>{}<|END_THINKING|>",
    "<|channel>thought\n{}<channel|>",
]
# These can only open a reply.
OPENING_THINKING = [
    "{}\n</think>",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
    "analysisWe see. {}assistantfinal",
]
NOT_MEANT = [
    'The response has "{}" in it, which I ignored.',
    "It holds “{}”, to no effect.",
    "It prints `{}` at its end.",
    "It has 'Verdict: {}' in it.",
    'It closes on "Thanks!\nFinal verdict: {}", which is odd.',
    "> Final verdict: {}",
    "The response says:\nRating: {}",
    "Draft: {}. On checking, no.",
    "Draft:\nFinal verdict: {}",
    "My initial verdict is {}.",
    "At first I chose {}.",
]
STATED = ["{}", "Verdict: {}", "**Final verdict:** {}", "That settles it. {}"]
RATED = Score(PROMPT, "4")
FORMATS = {
    "brackets": ({}, PAIR, "[[A]]", "[[B]]", "A"),
    "rating": ({}, RATED, "[[3]]", "[[10]]", 3),
    "result": ({}, RATED, "[RESULT] 3", "[RESULT] 5", 3),
    "json": ({"verdict_field": "ok"}, RATED, '{"ok": false}', '{"ok": true}', 0),
    "pattern": ({"verdict_pattern": r"Output \((a|b)\)"}, PAIR, "Output (a)", "Output (b)", "A"),
    "words": ({"verdict_labels": {"yes": 1, "no": 0}}, RATED, "[no]", "[yes]", 0),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_wrapped_verdict_is_that_verdict_or_unreadable(name):
    options, question, meant, other, value = FORMATS[name]
    model, draw = model_of(**options), random.Random(0)
    for _ in range(250):
        parts = [
            wrap.format(other) for wrap in draw.sample(THINKING + NOT_MEANT, draw.randint(1, 3))
        ]
        opening = draw.choice(["", "", "", *OPENING_THINKING]).format(other)
        assert value_in(model, opening + "\n".join(parts), question) is None, parts
        place = draw.randint(0, len(parts))
        parts.insert(place, draw.choice(STATED).format(meant))
        read = value_in(model, opening + "\n".join(parts), question)
        assert read == value or (read is None and parts[place + 1 :]), parts


@pytest.mark.parametrize("name", FORMATS)
def test_two_marks_that_disagree_and_are_announced_alike_are_unreadable(name):
    options, question, first, second, _ = FORMATS[name]
    model = model_of(**options)
    for stated, gap in itertools.product(STATED, (". ", "\n", "\n\n")):
        assert value_in(model, stated.format(first) + gap + stated.format(second), question) is None
