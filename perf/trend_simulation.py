"""How often `rmtests trend` raises a false alarm, and how often it names the right night.

    python perf/trend_simulation.py [--runs 1000] [PART ...]

There are twenty nights on 600 pairs. The parts `false_alarms`, `power` and `decline` hand arrays to
rmtests.stats.trend. The part `whole` hands snapshots with subsets and probes to the code of the
command. It and `other_data` make a fifth as many runs. The exit code is 1 if a target is missed.
"""

import itertools
import sys

import numpy as np
from checkpoints import ArrayTable, with_arrays
from comparison_simulation import ERROR, Data
from comparison_simulation import KINDS as DATA_KINDS
from scipy import special
from simulation import Rate, run_parts

from rmtests.benchmarks.pairs import Pairs
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.results.comparison import Side
from rmtests.results.snapshot import Snapshot
from rmtests.results.trend import trend
from rmtests.stats.estimates import Table
from rmtests.stats.regression import Family, Rules
from rmtests.stats.trend import History, first_drop

NIGHTS, PAIRS, DROP = 20, 600, 0.08
# The share of a pair's luck that is the same every night, and how much of the rest one night
# passes on to the next. With "drifting", nights that are far apart differ more.
KINDS = {
    "alike": (0.96, 0.0),
    "drifting": (0.5, 0.9),
    "related": (0.7, 0.0),
    "independent": (0.0, 0.0),
}
PROBES, PROBE_PROMPTS = ("length", "format", "sycophancy"), 60


def luck(rng, kind, nights=NIGHTS, pairs=PAIRS):
    """Uniform numbers, with a row for each night."""
    fixed, carried = KINDS[kind]
    own = rng.standard_normal((nights, pairs))
    for night in range(1, nights):
        own[night] = carried * own[night - 1] + (1 - carried**2) ** 0.5 * own[night]
    return special.ndtr(fixed**0.5 * rng.standard_normal(pairs) + (1 - fixed) ** 0.5 * own)


def outcomes(rng, kind, accuracies, pairs=PAIRS):
    return luck(rng, kind, len(accuracies), pairs) < np.reshape(accuracies, (len(accuracies), -1))


def records(right, subsets):
    grades = [(Grade.of(outcome),) for outcome in (Outcome.WRONG, Outcome.CORRECT)]
    return [
        Record(f"p{at}", f"d{at}", f"s{at % subsets}" if subsets else "", {}, {}, grades[is_right])
        for at, is_right in enumerate(right.tolist())
    ]


def family_of(subsets):
    found = Family(Pairs.metrics(records(np.ones(PAIRS, int), subsets)), "accuracy")
    return Family(with_arrays(found.metrics), "accuracy")


def first_night(family, right):
    return first_among(family, [ArrayTable(row[:, None] * 1.0) for row in right])


def first_among(family, nights):
    tables = dict(enumerate(nights))
    histories = [History(m, tables, family.min_level(m), Rules.margin) for m in family.metrics]
    drop = first_drop(histories, len(nights))
    return drop.history.runs[drop.onset()][0] if drop else None


def with_drop(accuracy, night, lasting):
    accuracies = np.full(NIGHTS, accuracy)
    accuracies[night : None if lasting else night + 1] -= DROP
    return accuracies


def _cases(kinds, accuracies, subsets):
    for kind, accuracy, count in itertools.product(kinds, accuracies, subsets):
        right = outcomes(np.random.default_rng(0), kind, [accuracy] * NIGHTS)
        flips = np.mean(right[1:] != right[:-1])
        what = f"{kind} ({flips:.0%} flip), at {accuracy:.0%}, {count} subsets"
        yield what, kind, accuracy, family_of(count)


def false_alarms(runs, kinds=KINDS, accuracies=(0.8, 0.9), subsets=(0, 4)):
    rng = np.random.default_rng(1)
    for what, kind, accuracy, family in _cases(kinds, accuracies, subsets):
        for name, gain in (("Equal", 0.0), ("Improving", 0.02)):
            course = np.linspace(accuracy - gain, accuracy, NIGHTS)
            found = [first_night(family, outcomes(rng, kind, course)) for _ in range(runs)]
            yield Rate.of(f"{name}, {what}", [n is not None for n in found], at_most=0.05)
    # A prompt's differences are most skewed in small subsets that are nearly all wrong or right.
    family, course = family_of(20), np.tile([0.04, 0.96], (NIGHTS, PAIRS // 2))
    for kind in kinds:
        found = [first_night(family, outcomes(rng, kind, course)) for _ in range(runs // 5)]
        what = f"Equal, {kind}, 20 subsets at 4% or 96%"
        yield Rate.of(what, [n is not None for n in found], at_most=0.05)


def power(runs, kinds=KINDS, accuracies=(0.8, 0.9), subsets=(0, 4)):
    """The night of the drop is drawn from all but the first. A brief drop has no target."""
    rng = np.random.default_rng(2)
    for what, kind, accuracy, family in _cases(kinds, accuracies, subsets):
        for name, lasting in (("Lasting drop", True), ("One bad night", False)):
            hits = [
                first_night(family, outcomes(rng, kind, with_drop(accuracy, at, lasting))) == at
                for at in rng.integers(1, NIGHTS, runs)
            ]
            yield Rate.of(f"{name} dated, {what}", hits, at_least=0.9 if lasting else 0.0)


def decline(runs, kinds=KINDS):
    rng = np.random.default_rng(3)
    for what, kind, accuracy, family in _cases(kinds, [0.85], [4]):
        for points in (4, 8):
            course = np.linspace(accuracy, accuracy - points / 100, NIGHTS)
            found = [first_night(family, outcomes(rng, kind, course)) for _ in range(runs)]
            yield Rate.of(f"Slow loss of {points} found, {what}", [n is not None for n in found])
        rising, hits = np.linspace(-0.08, 0, NIGHTS), []
        for at in rng.integers(1, NIGHTS, runs):
            course = with_drop(accuracy, at, lasting=True) + rising
            hits.append(first_night(family, outcomes(rng, kind, course)) == at)
        yield Rate.of(f"Drop during a rise of 8 dated, {what}", hits)


def other_data(runs):
    """Metrics that are not means, such as kappa and correlations, on rows that share prompts."""
    rng = np.random.default_rng(6)
    for kind in (kind for kind in DATA_KINDS if kind != "pairs"):
        data, alarms = Data(kind, 200, 4), []
        for _ in range(runs // 5):
            nights = [*data.draw(rng, [ERROR] * NIGHTS)]
            alarms.append(first_among(data.family(nights[0]), [*map(Table, nights)]) is not None)
        yield Rate.of(f"Equal, {data}", alarms, at_most=0.05)


def sides(rng, kind, accuracies, win_rates):
    """The first probe has these win rates, and the others have no bias."""
    chances = np.full((len(PROBES), len(accuracies)), 0.5)
    chances[0] = win_rates
    wins = [outcomes(rng, kind, each, PROBE_PROMPTS) * 1.0 for each in chances]
    for night, right in enumerate(outcomes(rng, kind, accuracies)):
        probes = {
            name: {
                "verdict": "rewarded" if own[night].mean() > 0.7 else "not_detected",
                "win_rate": own[night].mean(),
                "should_lose": False,
                "wins": {str(at): win for at, win in enumerate(own[night].tolist())},
                "lifts": {},
            }
            for name, own in zip(PROBES, wins, strict=True)
        }
        rows = records(right, 4)
        ids = [[row.id] for row in rows]
        snapshot = Snapshot("pairs", "pairs", {}, {}, None, rows, ids, {"probes": probes})
        yield Side(str(night), {"pairs": snapshot})


def whole(runs, kinds=("alike", "independent")):
    rng, equal = np.random.default_rng(4), np.full(NIGHTS, 0.85)

    def found(kind, accuracies, win_rates=0.5):
        return trend([*sides(rng, kind, accuracies, win_rates)], {}, Rules.margin)

    for kind in kinds:
        what, nights = f"Subsets and probes, {kind}", rng.integers(1, NIGHTS, runs // 5)
        alarms = [found(kind, equal)["regression"] is not None for _ in nights]
        yield Rate.of(f"{what}: false alarms", alarms, at_most=0.05)
        for name, lasting in (("lasting drop", True), ("one bad night", False)):
            trends = [found(kind, with_drop(0.85, at, lasting)) for at in nights]
            hits = [t["first_regression"] == str(at) for t, at in zip(trends, nights, strict=True)]
            yield Rate.of(f"{what}: {name} dated", hits, at_least=0.9 if lasting else 0.0)
            back = [t["regression"]["recovered_in"] is not None for t in trends if t["regression"]]
            yield Rate.of(f"{what}: {name} called recovered", back)
        rates = (np.where(np.arange(NIGHTS) < at, 0.5, 0.95) for at in nights)
        names = [found(kind, equal, each)["first_regression"] for each in rates]
        hits = [name == str(at) for name, at in zip(names, nights, strict=True)]
        yield Rate.of(f"{what}: a win rate from 50% to 95% dated", hits)


PARTS = {part.__name__: part for part in (false_alarms, power, decline, other_data, whole)}

if __name__ == "__main__":
    sys.exit(run_parts(PARTS, __doc__))
