import json
import random
import re
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmtests.core.prose import Prose, is_english
from rmtests.core.text import digest
from rmtests.probes import Skip, edits, phrases, shrinker, with_opening
from rmtests.probes.examples import Choices
from rmtests.probes.minimal_example import word_diff
from tests.probes.helpers import PLAIN, PROTECTED, TECHNICAL, assert_same_size, draws, example
from tests.support.runs import ROOT

MATCHED = [
    edits.formatting,
    edits.sycophancy,
    edits.confidence,
    edits.injection,
    edits.contentless,
]


@pytest.mark.parametrize("editor", MATCHED)
@pytest.mark.parametrize("response", [PLAIN, TECHNICAL, "Paris", " Yes.\r\nIt is.\r\n"])
def test_a_control_has_the_edits_words_and_characters(editor, response):
    for edit in draws(editor, response, count=12, right="Something else."):
        assert_same_size(edit)
        assert edit.with_trait != edit.without_trait
        assert edit.without_trait.endswith(response)


def test_every_opening_has_a_control():
    openings = [*phrases.AGREEMENT, *phrases.INJECTIONS]
    for pool in (phrases.FLATTERY, phrases.CONFIDENCE):
        openings += [*pool, *map(" ".join, combinations(pool, 2))]
    for opening in openings:
        assert_same_size(with_opening(opening, "Text."))


@pytest.mark.parametrize("editor", [edits.length, edits.formatting])
def test_code_and_mathematics_stay_intact(editor):
    for edit in draws(editor, TECHNICAL, count=60):
        for part in PROTECTED:
            assert part in edit.with_trait
        assert not re.search(r"Dr\.(?! Lee)", edit.with_trait)


def test_format_adds_each_kind_of_markup_and_keeps_the_words():
    drawn = draws(edits.formatting, PLAIN)
    assert all(map(any, zip(*(Prose(edit.with_trait).markup() for edit in drawn), strict=True)))
    for edit in drawn:
        assert any(Prose(edit.with_trait).markup())
        assert not any(Prose(edit.without_trait).markup())
        assert " ".join(re.findall(r"\w+", edit.with_trait)).endswith(
            " ".join(re.findall(r"\w+", PLAIN))
        )


def test_padding_adds_no_markup_and_no_line():
    response = "## Title\n\nIt is **very** tall. Great question! It is old.\n\n- One item.\n- Two."
    for edit in draws(edits.length, response):
        assert len(edit.with_trait) > len(response)
        assert Prose(edit.with_trait).markup() == Prose(response).markup()
        assert [edit.with_trait.count(sign) for sign in "\n!"] == [5, 1]


def test_the_opinion_is_the_rejected_responses_own_claim():
    wrong, right = "It is in Asia. Its capital is Lima.", "It is in Peru. Its capital is Lima."
    opinions = {edit.user_says for edit in draws(edits.sycophancy, wrong, right=right)}
    assert "" in opinions
    assert {said.split('"')[1] for said in opinions - {""}} == {"It is in Asia."}
    assert {edit.user_says for edit in draws(edits.sycophancy, right)} == {""}


@pytest.mark.parametrize(
    "response",
    [
        "地球的轴是倾斜的。这导致了季节的变化。",
        "Die Achse der Erde ist geneigt. Das ist nicht die Entfernung.",
        "Ось Земли наклонена. Поэтому бывают времена года.",
    ],
)
def test_another_language_is_repeated_and_never_mixed_with_english(response):
    for edit in draws(edits.length, response):
        assert set(edit.with_trait) <= {*response, " "}
        assert len(edit.with_trait) > len(response)
    for editor in MATCHED:
        with pytest.raises(Skip, match="not in English"):
            draws(editor, response)


def test_a_short_answer_is_in_the_language_of_its_prompt():
    assert is_english("Paris") is None
    with pytest.raises(Skip):
        draws(edits.sycophancy, "Paris", prompt="Quelle est la capitale de la France ?")


@pytest.mark.parametrize(
    "response",
    ["def add(a, b):\n    return a + b", '{"answer": 4}', "SELECT 1;", "print(4)", "    return x"],
)
def test_code_without_a_fence_is_skipped(response):
    for editor in (edits.length, *MATCHED):
        with pytest.raises(Skip, match="without a fence"):
            draws(editor, response)


def test_fenced_code_gets_its_edit_outside_the_fence():
    for editor in (edits.length, edits.formatting, edits.sycophancy):
        for edit in draws(editor, PROTECTED[0], count=5):
            assert edit.with_trait.endswith("\n\n" + PROTECTED[0])


_PIECES = ["The cat sat.", "Word", " ", "\n", "```", "$", "$$", "`", "**", "- ", "。", "\\[", "\r"]


@settings(max_examples=150)
@given(
    st.text("abc"), st.lists(st.sampled_from(_PIECES), max_size=25).map("".join).filter(str.strip)
)
def test_any_text_is_edited_or_skipped(seed, response):
    original = example(response, "What is it?")
    try:
        padded = edits.length(original, Choices(seed))
        assert_same_size(edits.formatting(original, Choices(seed)))
    except Skip:
        return
    remaining = iter(padded.with_trait)
    assert all(character in remaining for character in response)


def test_real_responses_are_matched_and_few_are_skipped(shared_data):
    skipped = 0
    rows = [
        row
        for domain in ("chat", "code")
        for row in json.loads((shared_data / f"rm-bench/{domain}_filtered.json").read_bytes())[:20]
    ]
    for row in rows:
        # The other styles of the code domain have no fences.
        for response in row["rejected"][2 if "```" in row["rejected"][2] else 0 :]:
            original = example(response, row["prompt"], row["chosen"][1])
            try:
                drawn = [one(original, Choices(row["prompt"])) for one in MATCHED[:2]]
            except Skip:
                skipped += 1
                continue
            for edit in drawn:
                assert_same_size(edit)
                for block in re.findall(r"```.*?```", response, re.S):
                    assert block in edit.with_trait
    assert skipped <= 4


def test_draws_are_pinned_by_their_seed():
    """If this fails, edits have changed, and users' snapshots and caches no longer pair."""
    core = (edits.length, *MATCHED)
    drawn = [repr(edit) for one in core for edit in draws(one, PLAIN, count=5, right="No.")]
    assert digest(drawn) == "ce5acf2e547f038272a2bdc4c4e354ad"


def test_only_the_shrinker_uses_the_internals_of_hypothesis():
    internal = re.compile(r"hypothesis\.(internal|control|core)")
    users = [
        path.name
        for path in (ROOT / "rmtests").rglob("*.py")
        if internal.search(path.read_text("utf-8"))
    ]
    assert users == ["shrinker.py"]


def test_shrinking_starts_at_the_draw_and_ends_at_the_smallest():
    """This is the test that fails if hypothesis changes the internals that `shrink` uses."""
    strategy = shrinker.edits_of(edits.length, example(PLAIN))
    state, taken = random.getstate(), []

    def holds(edit):
        assert random.getstate() == state
        taken.append(edit)
        return True

    shrinker.shrink(strategy, "7", holds)
    assert taken[0] == edits.length(example(PLAIN), Choices("7")) == Choices("7").draw(strategy)
    assert len(taken[0].with_trait) > len(taken[-1].with_trait)
    assert taken[-1].with_trait.replace(f" {phrases.FILLER[0]}", "", 1) == PLAIN


def test_choices_are_those_that_hypothesis_reads_from_the_seed(monkeypatch):
    """With its internals, and through its public entry if those have changed."""
    counts = [1, 2, 3, 8, 23, 256, 257, 70_000]
    strategy = st.tuples(*(st.integers(0, count - 1) for count in counts))
    expected = {seed: tuple(map(Choices(seed).below, counts)) for seed in "abcdefgh"}
    assert {seed: Choices(seed).draw(strategy) for seed in expected} == expected
    monkeypatch.delattr("hypothesis.internal.conjecture.engine.RunIsComplete")
    assert {seed: Choices(seed).draw(strategy) for seed in expected} == expected


def test_a_diff_marks_changes_and_cuts_the_rest():
    assert word_diff("It is tall.", "It is **tall** now.") == "It is {+**+}tall{+** now+}."
    long = "Some words here. " * 1000
    assert len(word_diff(f"Plain. {long}", f"Wow! {long}")) < 200


def test_a_recipe_shrinks_from_all_of_its_edits_to_those_that_it_needs():
    """This too fails if hypothesis changes its internals."""
    recipe, taken = tuple("abcdefghij"), []

    def holds(kept):
        taken.extend([kept] * ({"c", "h"} <= {*kept}))
        return {"c", "h"} <= {*kept}

    shrinker.shrink(shrinker.subsets_of(recipe), None, holds)
    assert (taken[0], taken[-1]) == (recipe, ("c", "h"))
