from dataclasses import replace

import pytest

from rmtests.extend import FirstError, Labels, Preference, Sample, user_turn

PROMPT = user_turn("q")


def test_chosen_and_rejected_are_short_for_a_preference():
    sample = Sample("1", PROMPT, ("a",), ("b", "c"))
    assert sample == Sample("1", PROMPT, responses=("a", "b", "c"), target=Preference(1))
    assert (sample.chosen, sample.rejected, sample.label) == (("a",), ("b", "c"), None)


def test_a_label_is_short_for_a_first_error():
    sample = Sample("1", PROMPT, steps=("a", "b"), label=1)
    assert (sample.target, sample.label, sample.chosen) == (FirstError(1), 1, ())


def test_a_short_form_beside_another_target_is_refused():
    with pytest.raises(TypeError, match="or `responses`"):
        replace(Sample("1", PROMPT, ("a",), ("b",)), chosen=("x", "y"))


@pytest.mark.parametrize(
    ("target", "sides"),
    [
        (Labels((0, None, 1)), (("c",), ("a",))),
        (Labels((1, 1, 1)), (("a", "b", "c"), ())),
        (Labels((2, 5, 3), pass_fail=False), (("b",), ("a",))),
        (Labels((2, 2, None), pass_fail=False), ((), ())),
    ],
)
def test_labels_say_which_responses_are_better(target, sides):
    sample = Sample("1", PROMPT, responses=("a", "b", "c"), target=target)
    assert (sample.chosen, sample.rejected) == sides


def test_the_target_is_part_of_the_digest():
    targets = [Preference(1), Preference(2), Labels((1, 0)), Labels((0, 1))]
    samples = [Sample("1", PROMPT, responses=("a", "b"), target=target) for target in targets]
    assert len({sample.content_digest() for sample in samples}) == len(targets)
    assert len({sample.prompt_digest() for sample in samples}) == 1
