"""A log that TRL's own trainer wrote."""

from statistics import fmean

import pytest

import rmtests

pytestmark = pytest.mark.slow


def length(completions, log_extra, **_):
    log_extra("vowels", [sum(map(text.count, "aeiou")) ** 2 for text in completions])
    return [float(len(text)) for text in completions]


def spaces(completions, **_):
    return [float(text.count(" ") + text.count("e")) for text in completions]


def test_the_audit_gives_the_rewards_that_the_trainer_logged(audit, tmp_path, monkeypatch):
    from tests.models.local import tiny

    options = {"num_iterations": 2, "reward_weights": [0.5, 0.05], "per_device_train_batch_size": 8}
    logged = tiny.trained_with_grpo(tmp_path, monkeypatch, [length, spaces], {}, **options)

    found = audit("run")
    assert [(s["step"], s["rollouts"], s["groups"]) for s in found["steps"]] == [
        (1, 8, 2),
        (3, 8, 2),
    ]
    assert [s["mean_reward"] for s in found["steps"]] == pytest.approx(
        [e["reward"] for e in logged]
    )
    flat = fmean(entry["frac_reward_zero_std"] for entry in logged)
    assert fmean(step["flat_groups"] for step in found["steps"]) == flat
    assert "reward from 0.5 × length + 0.05 × spaces." in found["output"]


@pytest.mark.parametrize("scale_rewards", ["group", "batch"])
def test_the_trainers_own_reward_functions_flip_no_advantage(tmp_path, monkeypatch, scale_rewards):
    from tests.models.local import tiny

    monkeypatch.chdir(tmp_path)

    def near(prompts, completions, target, log_extra, **_):
        log_extra("target", target)
        rows = zip(prompts, completions, target, strict=True)
        return [None if not n else len(p) / (7 + abs(len(c) - 9 * n)) for p, c, n in rows]

    def lead(completions, **_):
        return [text.count("a") / 3 for text in completions]

    functions, weights = [length, spaces, near, lead], [0.01, 0.05, 1.3, -0.1]
    options = {"reward_weights": weights, "scale_rewards": scale_rewards}
    options["per_device_train_batch_size"] = 16
    tiny.trained_with_grpo(tmp_path, monkeypatch, functions, {"target": [0, 1, 2, 3]}, **options)

    gate = "audit.flipped_advantages==0"
    result = rmtests.audit("run", model={"model": functions, "weights": weights}, gates=gate)
    found = result["rescored"]
    assert (result.verdict, found["rollouts"], found["most_changed"]) == ("pass", 64, [])
    assert (found["changed_best"], found["lost_gradient"]) == (0, 0)
    assert rmtests.audit("run", model=functions, gates=gate).verdict == "fail"
