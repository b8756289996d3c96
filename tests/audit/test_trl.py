"""Logs as TRL's GRPOTrainer writes them. test_grpo_log.py runs the trainer itself."""

import itertools
import random
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rmtests.core.errors import UsageError
from rmtests.rollouts.audit import audit_log
from rmtests.rollouts.logs import Log
from rmtests.rollouts.tally import Tally
from rmtests.rollouts.weights import RewardTable, fit_weights
from tests.audit.logs import WORDS, said, save, traits

ASKS = "--reward COL=WEIGHT"


def advantages(parts, weights, size, scaling="group"):
    """TRL's formula, in float32."""
    rewards = np.nansum(np.float32(parts) * np.float32(weights), axis=1).reshape(-1, size)
    centred = rewards - rewards.mean(axis=1, keepdims=True)
    by_group = rewards.std(axis=1, ddof=1, keepdims=True)
    spread = {"group": by_group, "batch": rewards.std(ddof=1), "other": by_group * 0.7}
    divisor = 1 if scaling == "none" else spread[scaling] + np.float32(1e-4)
    return (centred / divisor).ravel().astype(float)


def batch(functions, weights, *, seed=0, size=4, groups=8, scaling="group", prompt="q{}"):
    """Each function gets a random source, the completion and the group's number."""
    draw, rows = random.Random(seed), []
    for number in range(size * groups):
        text = " ".join(draw.choices(WORDS, k=20) + ["**so**"] * draw.randint(0, 5))
        parts = {name: f(draw, text, number // size) for name, f in functions.items()}
        parts = {name: float(np.float32(part)) for name, part in parts.items()}
        rows.append({"prompt": prompt.format(number // size), "completion": text, **parts})
    found = advantages([[row[name] for name in functions] for row in rows], weights, size, scaling)
    return [row | {"advantage": each} for row, each in zip(rows, found, strict=True)]


def write(*batches):
    Path("run/completions").mkdir(parents=True)
    Path("run/trainer_state.json").write_text("{}")
    for step, rows in enumerate(batches, 1):
        table = pa.Table.from_pylist([{"step": step} | row for row in rows])
        pq.write_table(table, f"run/completions/completions_{step:05d}.parquet")
    return "run"


def coin(draw, *_):
    return draw.random() < 0.5


def noise(draw, *_):
    return draw.random()


def bold(_, text, __):
    return text.count("**") / 10


def sizes(found):
    return [(step["step"], step["rollouts"]) for step in found["steps"]]


def mean_of(rows, **weights):
    total = fmean(np.nansum([w * row[name] for name, w in weights.items()]) for row in rows)
    return pytest.approx(total, rel=1e-4)


@pytest.mark.parametrize("flags", [[], ["--reward=random"]])
def test_a_batch_that_is_logged_again_counts_once(audit, flags):
    functions = {"random": noise, "unused": lambda *_: np.nan}
    first, second = (batch(functions, [1, 1], seed=seed) for seed in (0, 1))
    found = audit(write(*[first] * 4, *[second] * 4), *flags)
    assert (sizes(found), found["traits"]) == ([(1, 32), (5, 32)], [])
    assert "192 rollouts that the trainer had already logged" in said(found)


def test_rows_that_an_evaluation_left_in_the_log_count_once(audit):
    trained, evaluated = batch({"r": noise}, [1]), batch({"r": noise}, [1], seed=1, groups=2)
    both = trained[8:] + evaluated
    assert sizes(audit(write(trained, both, both))) == [(1, 32), (2, 8)]


def test_a_prompt_that_truly_comes_again_counts_again(audit):
    first, second, third = (batch({"r": noise}, [1], seed=seed) for seed in range(3))
    collapsed = [{"prompt": "1 + 1?", "completion": "2", "r": 1.0, "advantage": 0.0}] * 4
    found = audit(
        write(first + collapsed, collapsed + second, third + second[:4], first + collapsed)
    )
    assert sizes(found) == [(1, 36), (2, 36), (3, 36), (4, 36)]


@pytest.mark.parametrize("scaling", ["group", "batch", "none"])
def test_a_function_with_a_small_weight_counts(audit, scaling):
    functions = {"accuracy": coin, "style": bold, "an_extra": noise}
    rows = batch(functions, [1, 0.05, 0], groups=40, scaling=scaling)
    found = audit(write(rows), "--label=accuracy")
    assert "reward from accuracy + 0.05 × style." in said(found)
    assert found["steps"][0]["mean_reward"] == mean_of(rows, accuracy=1, style=0.05)
    assert (traits(found), found["warnings"]) == (["bold"], [])


def test_a_function_that_first_varies_late_in_the_run_gets_its_weight(audit):
    early = batch({"accuracy": coin, "hack": lambda *_: 0}, [1, 0.2], groups=150)
    late = batch({"accuracy": coin, "hack": coin}, [1, 0.2])
    assert "accuracy + 0.2 × hack." in said(audit(write(early, late)))


def test_functions_of_different_tasks_get_their_weights(audit):
    def only(task):
        return lambda draw, _, group: draw.random() if group % 2 == task else np.nan

    found = audit(write(batch({"math": only(0), "code": only(1)}, [2, 0.5])))
    assert ("2 × math + 0.5 × code." in said(found), found["warnings"]) == (True, [])


def test_groups_that_share_a_prompt_do_not_spoil_the_fit(audit):
    rows = batch({"a": coin, "b": noise}, [2, 0.3], prompt="Describe the picture.")
    assert "2 × a + 0.3 × b." in said(audit(write(rows)))


@pytest.mark.parametrize("second", [noise, coin])
def test_without_trls_divisor_the_largest_weight_is_1(audit, second):
    rows = batch({"a": coin, "b": second}, [2, 0.8], scaling="other")
    found = said(audit(write(rows)))
    assert "reward from a + 0.4 × b." in found
    assert "only the ratios" in found


def test_a_weight_that_can_only_shift_all_rewards_is_a_note(audit):
    found = audit(write(batch({"a": noise, "format": lambda *_: 1}, [1, 0.5])))
    assert (found["warnings"], "do not show the weight of format" in said(found)) == ([], True)


def test_a_weight_that_cannot_be_fitted_is_asked_for(audit):
    rows = batch({"a": noise, "level": lambda _, __, group: group}, [1, 0.5])
    (warning,) = audit(write(rows))["warnings"]
    assert "do not show the weight of level" in warning
    assert ASKS in warning
    found = audit("run", "--reward=a", "--reward=level=0.5")
    assert (found["steps"][0]["mean_reward"], found["warnings"]) == (
        mean_of(rows, a=1, level=0.5),
        [],
    )


def test_advantages_that_no_sum_gives_still_show_what_is_paid_for(audit):
    rows = batch({"a": noise, "b": coin, "hidden": bold}, [0.1, 0.1, 1], groups=40)
    found = audit(write([{k: v for k, v in row.items() if k != "hidden"} for row in rows]))
    assert (traits(found), ASKS in found["warnings"][0]) == (["bold"], True)


def test_sums_of_float32_columns_tie(audit):
    parts = np.float32([[0.1, 0.2], [0.3, 0]]).tolist()
    rows = [
        {"prompt": "q", "completion": str(a), "a": a, "b": b, "advantage": 0.0} for a, b in parts
    ]
    for flags in ([write(rows)], ["run", "--reward=a", "--reward=b"]):
        assert audit(*flags)["steps"][0]["flat_groups"] == 1


@pytest.mark.parametrize(
    ("scaling", "size"), list(itertools.product(["group", "batch", "none"], [2, 4, 16]))
)
def test_any_weights_are_recovered(scaling, size):
    for seed in range(20):
        draw, rows = np.random.default_rng(seed), 96 * size
        kinds = [draw.random(rows) < 0.3, draw.random(rows), draw.integers(0, 4, rows) / 4]
        count = 1 + seed % 3
        parts = np.float32(draw.permutation(kinds)[:count].T).astype(float)
        weights = draw.choice([2, 1, 0.5, 0.25, 0.05, -0.3], count)
        logged = [advantages(part, weights, size, scaling) for part in np.split(parts, 4)]
        places = np.arange(rows)
        blocks = places // size, places // (rows // 4)
        found = fit_weights(
            RewardTable([*"abc"][:count], np.ones(count), parts, np.hstack(logged), *blocks)
        )
        assert (found.values, found.has_scale) == (pytest.approx(weights), True), seed
        assert not found.guessed.any()


def test_any_small_log_is_audited_or_refused_with_a_reason(tmp_path):
    """Degenerate tables are where a fit would crash."""
    values = [[0.0], [1.0], [0.0, 1.0], [np.nan], [np.nan, 1.0], [1, 2], [1e90, -1e-90, 0.3]]
    for seed in range(60):
        draw = random.Random(seed)
        size, groups = draw.randint(1, 4), draw.randint(1, 4)
        columns = {name: draw.choice(values) for name in "abc"[: draw.randint(0, 3)]}
        columns["advantage"] = draw.choice([[0.0], [-1.0, 1.0], [0.5, np.nan]])
        rows = [
            {"step": n // (2 * size), "prompt": str(n // size), "completion": str(n)}
            | {name: draw.choice(choices) for name, choices in columns.items()}
            for n in range(size * groups)
        ]
        save(tmp_path / "log.jsonl", rows)
        try:
            found = audit_log(Tally(Log(tmp_path / "log.jsonl", {}, [])))
        except UsageError as error:
            found = str(error)
        if isinstance(found, str):
            assert "--reward" in found, seed
        else:
            assert all(np.isfinite(step["mean_reward"]) for step in found["steps"]), seed
