"""How often `rmtests rank` calls one of twelve models worse than the best.

Run it with `python perf/rank_simulation.py [TRIALS]`. The exit code is 1 if equally good models
are told apart in more than 5% of the runs of any scenario.
"""

import sys
from typing import NamedTuple

import numpy as np

from rmtests.core.samples import Grade, Outcome, Record
from rmtests.results.ranking import LEVEL, places
from rmtests.stats.estimates import Table
from rmtests.stats.metrics import Metric, Scope, Term

MODELS = 12
GRADES = (Grade.of(Outcome.WRONG),), (Grade.of(Outcome.CORRECT),)


class Scenario(NamedTuple):
    name: str
    # The rows of each prompt.
    sizes: list[int]
    # The shares of the noise that all models have in common, and that a prompt's rows have.
    shared: float
    by_prompt: float
    # How much harder every sample is for the last model, in standard deviations.
    handicap: float = 0.0


SCENARIOS = [
    Scenario("100 prompts", [1] * 100, 0.0, 0.0),
    Scenario("1,000 prompts", [1] * 1000, 0.0, 0.0),
    Scenario("1,000 prompts, similar models", [1] * 1000, 0.8, 0.0),
    Scenario("40 prompts of 16 rows", [16] * 40, 0.2, 0.8),
    Scenario("200 prompts of 1 to 40 rows", [1] * 150 + [5] * 40 + [40] * 10, 0.2, 0.6),
    Scenario("1,000 prompts, similar models, one 5 points worse", [1] * 1000, 0.8, 0.0, 0.15),
]


def called_worse(scenario: Scenario, trials: int, seed: int = 0) -> float:
    """The share of runs in which any model is, or else the one with a handicap."""
    rng = np.random.default_rng(seed)
    prompt = np.repeat(np.arange(len(scenario.sizes)), scenario.sizes)
    rows = range(len(prompt))
    either = [[Record(str(i), "", "", {}, {}, g, str(prompt[i])) for g in GRADES] for i in rows]
    metric = Metric(Scope("overall", "", rows), "accuracy", [Term(rows)])
    weights = np.sqrt([scenario.shared, scenario.by_prompt])
    rest = np.sqrt(max(0.0, 1 - scenario.shared - scenario.by_prompt))
    count = 0
    for _ in range(trials):
        noise = weights[0] * rng.normal(size=len(rows)) + rest * rng.normal(
            size=(MODELS, len(rows))
        )
        noise += weights[1] * rng.normal(size=(MODELS, len(scenario.sizes)))[:, prompt]
        noise[-1] += scenario.handicap
        right = (noise < 0.67).tolist()
        tables = [Table([pair[ok] for pair, ok in zip(either, r, strict=True)]) for r in right]
        worse = {p.position for p in places(metric, tables) if p.is_worse}
        count += MODELS - 1 in worse if scenario.handicap else bool(worse)
    return count / trials


def main(trials: int) -> int:
    too_often = False
    for scenario in SCENARIOS:
        share = called_worse(scenario, trials)
        too_often |= share > LEVEL and not scenario.handicap
        print(f"{scenario.name}: {share:.1%} of {trials:,} runs", flush=True)
    return int(too_often)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 400))
