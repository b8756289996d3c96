import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmtests.models.base import CallError
from rmtests.models.local.chat import Encoded
from rmtests.models.local.network import BatchSplitter, batch_by_length

OUT_OF_MEMORY = [
    MemoryError(),
    RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("MPS backend out of memory"),
    RuntimeError("Invalid buffer size: 48.00 GiB"),
]


@settings(derandomize=True, database=None)
@given(
    st.lists(st.integers(0, 60), max_size=40),
    st.none() | st.integers(1, 200),
    st.none() | st.integers(1, 9),
    st.booleans(),
)
def test_every_input_is_in_one_batch_within_the_limits(lengths, tokens, size, pad):
    batches = list(batch_by_length(lengths, tokens=tokens, size=size, pad=pad))
    order = [index for batch in batches for index in batch]
    assert sorted(order) == list(range(len(lengths)))
    assert [lengths[index] for index in order] == sorted(lengths, reverse=True)
    for batch in batches:
        widths = [lengths[index] for index in batch]
        assert len(batch) == 1 or tokens is None or max(widths) * len(batch) <= tokens
        assert size is None or len(batch) <= size
        assert pad or len({*widths}) == 1


def test_batches_are_filled():
    assert list(batch_by_length([2, 5, 2, 5, 2], tokens=10, size=None)) == [[1, 3], [0, 2, 4]]


@pytest.mark.parametrize("error", OUT_OF_MEMORY, ids=str)
def test_out_of_memory_halves_this_batch_and_later_ones(error):
    sizes, releases = [], []

    def forward(batch):
        sizes.append(len(batch))
        if len(batch) > 2:
            raise error
        return [item.ids[0] for item in batch]

    runner = BatchSplitter(forward, lambda: releases.append(True))
    batch = [Encoded([n] * 10) for n in range(8)]
    assert runner.run(batch) == runner.run(batch) == list(range(8))
    assert sizes == [8, 4, 2, 2, 2, 2, 2, 2, 2, 2]
    assert len(releases) == 2


@pytest.mark.parametrize(
    ("error", "words"), [(MemoryError(), "max_length"), (IndexError("no row"), "no row")]
)
def test_an_input_that_fails_alone_costs_only_its_own_score(error, words):
    def forward(batch):
        if any(item.ids == [2] for item in batch):
            raise error
        return [item.ids[0] for item in batch]

    results = BatchSplitter(forward, lambda: None).run([Encoded([n]) for n in range(5)])
    fault = results.pop(2)
    assert results == [0, 1, 3, 4]
    assert isinstance(fault, CallError)
    assert words in str(fault)


def test_a_model_that_runs_out_of_memory_still_scores_everything(tmp_path):
    from tests.models.local import tiny

    model = tiny.loaded(f"hf:{tiny.decoder(tmp_path)}")
    questions = [tiny.score("one", "word " * count) for count in range(12)]
    expected = tiny.scores(model, questions)

    def allocate(_, args, inputs):
        if len(inputs["input_ids"]) > 3:
            # More than any machine can address, so that the allocator raises its own error.
            tiny.torch.empty(2**60, dtype=tiny.torch.uint8)

    model.network.module.register_forward_pre_hook(allocate, with_kwargs=True)
    assert tiny.scores(model, questions) == pytest.approx(expected, abs=1e-4)
    passes = tiny.count_passes(model)
    tiny.scores(model, questions[-4:])
    assert sum(rows for rows, _ in passes) == 4
