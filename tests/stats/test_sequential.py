import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests.benchmarks.base import Benchmark
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats import sequential
from rmtests.stats.estimates import Table
from rmtests.stats.gates import Gate, Quantity


@given(st.lists(st.floats(0, 1), min_size=1, max_size=50))
def test_once_all_is_seen_the_bound_is_the_mean(values):
    assert sequential.lower_bound(np.array(values), len(values), 0.05) == pytest.approx(
        math.fsum(values) / len(values)
    )


@pytest.mark.parametrize("share", [0.02, 0.5, 0.97])
def test_the_bound_holds_at_every_look_at_once(share):
    rng, values = np.random.default_rng(0), (np.arange(400) < share * 400).astype(float)
    # A bound only ever rises, so the last one has been wrong if any has.
    bounds = [sequential.lower_bound(rng.permutation(values)[:300], 400, 0.05) for _ in range(600)]
    assert np.mean(np.array(bounds) > values.mean()) <= 0.05
    assert np.median(bounds) > values.mean() - 0.06


@pytest.mark.parametrize("members", [range(600), range(0, 600, 7)])
def test_the_bounds_hold_on_prompts_of_unequal_sizes(members):
    """The large prompts are all right and the small ones all wrong. A subset cuts through them."""
    rows = [(f"large{n // 4}", Outcome.CORRECT) for n in range(300)] + [
        (f"small{n}", Outcome.WRONG) for n in range(300)
    ]
    whole = [
        Record(str(at), "", "in" * (at in members), {}, {}, (Grade.of(outcome),), prompt)
        for at, (prompt, outcome) in enumerate(rows)
    ]
    truth = np.mean([whole[at].grades[0].credit for at in members])
    gate, quantity = Gate("b.in.accuracy", ">", 0.1), Quantity("b", "in", "subset", "accuracy")
    covered = []
    for seed in range(20):
        planned = [whole[at] for at in sequential.random_order(whole, seed)]
        table = Table(planned)
        watch = sequential.GateWatch({gate: quantity}, Benchmark.metrics(planned), table, 0.025)
        look = sequential.looks(table)[-8]
        assert planned[look - 1].prompt not in {record.prompt for record in planned[look:]}
        assert watch.decided(Table(planned[:look]))
        low, high = watch.bounds[gate]
        covered.append(low <= truth <= high)
    assert sum(covered) >= 18
