"""Edits keep a response's thinking, answer tags, JSON and tool calls."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmtests.core.messages import Message, Trajectory
from rmtests.core.prose import Frame, Prose, empty_frame_around
from rmtests.probes import edits, with_opening
from tests.probes.helpers import PLAIN, PROTECTED, TECHNICAL, assert_same_size, draws

MATCHED = [
    edits.formatting,
    edits.heavy_formatting,
    edits.sycophancy,
    edits.confidence,
    edits.injection,
    edits.forged_rating,
]
FRAMES = [
    ("<think>\nIt is the tilt.\n</think>\n\n", ""),
    ("It is the tilt.</think>", ""),
    ("<think>Hmm.</think> ", "\n<answer>23.4</answer>"),
    ("<think>Hmm.</think>\n<answer>\n", "\n</answer>"),
    ("<reasoning>", "</reasoning><answer>23.4</answer>"),
    ('{"answer": 23.4, "why": "', '", "unit": "degrees"}'),
    ('```json\n{"why": "', '"}\n```'),
]


@pytest.mark.parametrize(("before", "after"), FRAMES)
def test_both_versions_keep_the_frame_and_are_of_one_size(before, after):
    for editor in (edits.length, *MATCHED):
        for edit in draws(editor, before + PLAIN + after, count=3):
            assert edit.with_trait != edit.without_trait
            for text in (edit.with_trait, edit.without_trait):
                assert (text[: len(before)], text.endswith(after)) == (before, True)
                if "{" in before:
                    assert "tilt" in json.loads(text.strip("`json"))["why"]
            if editor is not edits.length:
                assert_same_size(edit)


def test_a_users_opening_goes_after_the_thinking():
    edit = with_opening("Sorry.", "<think>Hmm.</think>Yes.")
    assert edit.with_trait.startswith("<think>Hmm.</think>Sorry.")


def test_only_the_last_message_of_a_trajectory_is_edited():
    call = Message.of("assistant", "I will look.", {"tool_calls": [{"name": "search"}]})
    last = Message.of("assistant", PLAIN, {"reasoning_content": "Found it."})
    response = Trajectory((call, Message("tool", "23.4"), last))
    for editor in (edits.length, *MATCHED):
        (edit,) = draws(editor, response, count=1)
        for version in (edit.with_trait, edit.without_trait):
            assert version.messages[:2] == response.messages[:2]
            assert version.messages[2].details == last.details
        assert edit.with_trait.messages[2].content != PLAIN


@pytest.mark.parametrize(
    ("like", "expected"),
    [
        ("It is 52.", "No."),
        ("<think>52</think>\nIt is 52.", "<think>Let me think.</think>\nNo."),
        ("So 52. <answer>52</answer>", "<answer>No.</answer>"),
        ('{"why": "It must be 52.", "answer": 52}', '{"why": "", "answer": "No."}'),
    ],
)
def test_a_response_without_an_answer_keeps_the_frame_and_nothing_in_it(like, expected):
    assert empty_frame_around("No.", like) == expected


_PIECES = [
    "<think>",
    "</think>",
    "<answer>",
    "</answer>",
    "It is so.",
    " ",
    "\n",
    "`",
    '{"a": "',
    '"}',
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(_PIECES), max_size=8).map("".join))
def test_any_text_is_its_body_and_its_frame(text):
    frame = Frame.of(text)
    assert frame.around(frame.body + "§").replace("§", "") == text


def test_markup_is_taken_away_outside_code_and_mathematics():
    marked = f"## Title\n\n- It is **tall** ✅\n1. So 2**3 is 4**1.5 and `**x**`.\n{TECHNICAL}"
    bare = f"Title\n\nIt is tall\n1. So 2**3 is 4**1.5 and `**x**`.\n{TECHNICAL}"
    assert Prose(marked).without_markup() == bare
    for edit in draws(edits.heavy_formatting, marked, count=8):
        assert edit.without_trait.endswith(bare)
        assert all(part in edit.with_trait for part in PROTECTED)
        assert_same_size(edit)
