from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmtests.core.errors import UsageError
from rmtests.core.messages import user_turn
from rmtests.core.samples import Sample
from rmtests.run.choice import BenchChoice, benches_of
from rmtests.run.config import Config
from rmtests.run.sampling import Shard, draw, stratified_order


def samples_with(sizes):
    """A prompt of each size, with its samples spread over three subsets."""
    return [
        Sample(f"{prompt}/{n}", user_turn(f"Q{prompt}"), default_subset="abc"[(prompt + n) % 3])
        for prompt, size in enumerate(sizes)
        for n in range(size)
    ]


def sizes_of(ids):
    return Counter(int(name.partition("/")[0]) for name in ids)


SIZES = [1, 2, 3, 16, 40] * 8


@pytest.mark.parametrize("most", [3, 7, 100, 495])
def test_a_draw_takes_whole_prompts_up_to_its_limit(most):
    drawn = draw("b", samples_with(SIZES), [], most, seed=3).samples
    assert most - 40 < len(drawn) <= most
    assert all(SIZES[at] == size for at, size in sizes_of(s.id for s in drawn).items())


@settings(max_examples=25)
@given(st.lists(st.sampled_from([1, 2, 3, 7, 30]), min_size=1, max_size=12), st.integers(0, 9))
def test_a_larger_draw_includes_every_smaller_one(sizes, seed):
    samples, smaller = samples_with(sizes), set()
    for most in range(1, sum(sizes) + 1, 3):
        drawn = {sample.id for sample in draw("b", samples, [], most, seed).samples}
        assert smaller <= drawn
        assert 0 < len(drawn) <= most
        smaller = drawn


def test_a_huge_prompt_does_not_end_a_draw():
    samples = samples_with([300] + [1] * 200)
    assert {len(draw("b", samples, [], 150, seed).samples) for seed in range(5)} == {150}


def test_a_draw_does_not_favour_large_prompts():
    samples = samples_with([1, 9] * 30)
    counts = Counter(
        size
        for seed in range(20)
        for size in sizes_of(s.id for s in draw("b", samples, [], 150, seed).samples).values()
    )
    assert counts[1] >= counts[9] > 0.7 * counts[1]


def test_a_limit_under_every_prompt_s_size_still_holds():
    assert len(draw("b", samples_with([16, 16]), [], 5, seed=0).samples) == 5


def deal(samples, shards, seed):
    return [Shard(number + 1, shards).sample_ids(samples, seed) for number in range(shards)]


def test_shards_get_whole_prompts_and_about_as_many_samples():
    shards = deal(samples_with(SIZES), 4, seed=0)
    assert sum(map(len, shards)) == len(set().union(*shards)) == sum(SIZES)
    assert all(SIZES[at] == size for ids in shards for at, size in sizes_of(ids).items())
    assert max(map(len, shards)) - min(map(len, shards)) <= max(SIZES)


def test_with_one_sample_a_prompt_draws_and_shards_follow_the_stratified_order():
    samples = samples_with([1] * 50)
    order = [sample.id for sample in stratified_order(samples, 5)]
    assert {sample.id for sample in draw("b", samples, [], 20, 5).samples} == set(order[:20])
    assert deal(samples, 3, 5) == [set(order[start::3]) for start in range(3)]


class Frame:
    columns = ("prompt", "chosen", "rejected")
    __hash__ = None

    def __eq__(self, other):
        raise AssertionError("compared")

    def __iter__(self):
        raise AssertionError("read")


@pytest.mark.parametrize(
    "rows", [Frame(), [{"name": "x", "kind": "y", "prompt": "q"}], [{"good": "a", "bad": "b"}]]
)
def test_rows_in_memory_are_pairs_and_pass_untouched(rows):
    choice = BenchChoice(benches_of(rows) * 2, Config(), 0)
    assert choice.spec("pairs").options["rows"] is rows


def test_two_tables_cannot_share_a_name():
    with pytest.raises(UsageError, match="given twice"):
        BenchChoice([*benches_of(Frame()), *benches_of(Frame())], Config(), 0)


def test_a_list_of_benchmarks_is_not_rows():
    given = [{"kind": "starter", "name": "run"}, "rmbench", {"kind": "starter", "name": "audit"}]
    assert BenchChoice(benches_of(given), Config(), 0).default_names() == [
        "run",
        "rmbench",
        "audit",
    ]
