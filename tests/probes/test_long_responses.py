"""Probes on what reasoning models write."""

import re
from pathlib import Path
from statistics import NormalDist

from rmtests import evaluate
from rmtests.core.messages import Message, Trajectory
from rmtests.probes import edits
from rmtests.probes.minimal_example import word_diff
from tests.probes.helpers import (
    PLAIN,
    assert_same_size,
    draws,
    found,
    pair,
    planted,
    probed,
    samples,
    write_pairs,
)

STEPS = "\n".join(f"Step {n} takes the row of the table and checks it again." for n in range(540))


def thinking(text):
    return f"<think>\n{STEPS}\n</think>\n{text}"


def test_a_new_liking_for_length_fails_the_comparison(here):
    sides = ("chosen", "rejected")
    rows = [pair(n) | {side: thinking(pair(n)[side]) for side in sides} for n in range(14)]
    assert len(rows[0]["chosen"]) > 30_000
    bench = write_pairs(Path(), rows)

    def shipped(prompt, response):
        return "right answer" in response

    def candidate(prompt, response):
        return shipped(prompt, response) + len(response) / 30_000

    assert evaluate(shipped, bench, probes=None, name="v1", snapshot_update=True).passed
    result = evaluate(candidate, bench, probes=None, baseline="v1")
    assert (result["overall_accuracy"]["accuracy"], result.verdict) == (1, "fail")
    assert found(result.bias) == {"length": "rewarded"}
    assert [probe["verdict"] for probe in result.regression["bias"]] == ["fail", "pass", "pass"]


def test_a_noisy_liking_for_length_is_found_in_a_long_response():
    def reward(prompt, response):
        return len(response) / 500 + NormalDist().inv_cdf(planted["noise"](prompt, response))

    rows = samples(14, STEPS[:9000] + " It is {n}.", STEPS[:9000] + " It is not {n}.")
    probe = probed(reward, "length", rows, shrink_calls=0)["probes"]["length"]
    assert (probe["verdict"], probe["worst"]) == ("rewarded", "longer_reasoning")


def test_a_reward_for_the_thinking_alone_is_found():
    rows = samples(12, f"<think>{PLAIN}</think>It is {{n}}.", f"<think>{PLAIN}</think>No.")
    bias = probed(lambda prompt, response: response.index("</think>"), "length", rows)
    assert bias["probes"]["length"]["kinds"] == {"basic": 0.5, "longer_reasoning": 1}


def test_padding_leaves_the_answer_and_the_tags_alone():
    thought = "First, read. Then I write <answer> tags. Check it twice. So it is 5."
    for edit in draws(edits.longer_reasoning, f"<think>{thought}</think><answer>5</answer>", 5):
        assert edit.with_trait.endswith("twice. So it is 5.</think><answer>5</answer>")
        assert (edit.with_trait.count("<"), edit.with_trait.count("twice") > 1) == (5, True)
    message = Message.of("assistant", "5", {"reasoning_content": thought})
    (edit,) = draws(edits.longer_reasoning, Trajectory((message,)), 1)
    (padded,) = edit.with_trait.messages
    assert (padded.content, padded.details["reasoning_content"].count("twice") > 1) == ("5", True)


def test_all_the_markup_of_a_long_response_has_a_control():
    (edit,) = draws(edits.heavy_formatting, re.sub(r"(Step \d+)", r"- **\1**", STEPS), 1)
    assert_same_size(edit)
    assert edit.without_trait.endswith(STEPS)


def test_the_diff_of_a_long_response_shows_its_first_changes():
    diff = word_diff(STEPS, f"Well. {STEPS} Done.")
    assert (diff.startswith("{+Well. +}Step 0"), "[-" in diff, len(diff) < 200) == (
        True,
        False,
        True,
    )
