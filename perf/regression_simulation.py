"""How often the regression check, the intervals and early stopping are right, by simulation.

    python perf/regression_simulation.py [--runs 2000] [PART ...]

Every verdict, interval and stop comes from rmtests.stats. The exit code is 1 if a target is
missed. The first two lines say how alike the simulated checkpoints are.
"""

import itertools
import sys
from collections import defaultdict

import numpy as np
from checkpoints import SIZES, ArrayTable, Kinship, SharedPrompts, World, correlation_within_samples
from simulation import Rate, argument_parser, print_rates

from rmtests.benchmarks.steps import StepBenchmark
from rmtests.core.samples import Record
from rmtests.stats import sequential
from rmtests.stats.estimates import estimate, value_of
from rmtests.stats.gates import Gate, Quantity
from rmtests.stats.paired import compare
from rmtests.stats.regression import Family, Rules, check_regression

# Calls in flight: nine for each of 16 workers.
CONCURRENCY = 144
CELLS = 9


def everywhere(drop):
    return dict.fromkeys(SIZES, drop)


def in_code_alone(drop):
    """The other domains rise by as much as holds the overall metric."""
    rise = drop * SIZES["code"] / (sum(SIZES.values()) - SIZES["code"])
    return everywhere(-rise) | {"code": drop}


def judgements(runs, world, drops=None, seed=1):
    rng, family = np.random.default_rng(seed), Family(world.metrics, "overall_acc")
    chances = world.chances(), world.chances(drops)
    for _ in range(runs):
        yield check_regression(family, *map(ArrayTable, world.draw(rng, *chances)), Rules())


def false_alarms(runs):
    worlds = {
        "1,327 samples": World(),
        "100 samples": World(100),
        "30 samples": World(30),
        "1,327 samples, changes bunched in samples": World(kinship=Kinship(0.9, 0.05)),
    }
    for name, world in worlds.items():
        found = [(each.verdict, each.fails) for each in judgements(runs, world)]
        yield Rate.of(f"Equal models, {name}: fail", [v == "fail" for v, _ in found], at_most=0.05)
        yield Rate.of(f"Equal models, {name}: exit 1", [fails for _, fails in found])
        yield Rate.of(f"Equal models, {name}: pass", [v == "pass" for v, _ in found])


def power(runs):
    world = World()
    for where, drops, points, aim in (
        ("overall", everywhere, (2, 2.75, 3, 3.25, 4), 4),
        ("in code alone", in_code_alone, (7.5, 8, 8.5, 9, 10), 10),
    ):
        for size in points:
            verdicts = [each.verdict for each in judgements(runs, world, drops(size / 100))]
            name, target = f"A drop of {size} points {where}", 0.9 if size == aim else 0.0
            yield Rate.of(f"{name}: fail", [v == "fail" for v in verdicts], at_least=target)
            if where == "overall":
                yield Rate.of(f"{name}: pass", [v == "pass" for v in verdicts])
    bunched = World(kinship=Kinship(0.9, 0.05))
    for name, drops in (("4 overall", everywhere(0.04)), ("10 in code", in_code_alone(0.1))):
        caught = [each.verdict == "fail" for each in judgements(runs, bunched, drops)]
        yield Rate.of(f"A drop of {name}, changes bunched in samples: fail", caught)


def _covered(runs, metric, chances, draw):
    """Whether the new model's interval, and that of the change, hold the truth."""
    old, new = (value_of(metric, ArrayTable(each)) for each in chances)
    for _ in range(runs):
        tables = [ArrayTable(credits) for credits in draw()]
        low, high = estimate(metric, tables[1]).interval
        least, most = compare(metric, *tables).paired.interval()
        yield low <= new <= high, least <= new - old <= most


def _coverage_cases(rng, samples, accuracy):
    world = World(samples)
    chances = [world.chances(everywhere(f), everywhere(accuracy)) for f in (-0.01, 0)]
    named = {(metric.scope.name, metric.name): metric for metric in world.metrics}
    for place in (("", "overall_acc"), ("", "hard_acc"), ("leaderboard", "overall_acc")):
        yield (
            ".".join(filter(None, place)),
            named[place],
            chances,
            lambda: world.draw(rng, *chances),
        )

    tags = [{"error": ("yes", "no")[at % 2]} for at in range(samples)]
    steps = {
        f.name: f for f in StepBenchmark.metrics([Record("", "", "", {}, t, ()) for t in tags])
    }
    # The new model only ever loses a sample, which is the hardest case for a paired interval.
    lopsided = [np.full((samples, 1), p) for p in (min(1.0, accuracy + 0.1), accuracy)]

    def one_cell_each():
        luck = rng.random((samples, 1))
        return [(luck < chance).astype(float) for chance in lopsided]

    yield from ((name, steps[name], lopsided, one_cell_each) for name in ("accuracy", "f1"))


def coverage(runs, sizes=(30, 100, 1327), accuracies=(0.02, 0.5, 0.9, 0.98)):
    rng = np.random.default_rng(2)
    for samples in sizes:
        for accuracy in accuracies:
            for name, *case in _coverage_cases(rng, samples, accuracy):
                own, paired = zip(*_covered(runs, *case), strict=True)
                what = f"{name}, {samples:,} samples, at {accuracy:.0%}"
                yield Rate.of(f"Coverage of a metric: {what}", own, at_least=0.93)
                yield Rate.of(f"Coverage of a change: {what}", paired, at_least=0.93)


def _stop(planned, decide):
    """The first look's decision, or None at the end, and the share of the calls made by then."""
    samples = len(planned.complete)
    for look in sequential.looks(planned)[:-1]:
        if (decision := decide(look)) is not None:
            return decision, min(
                1.0, sequential.samples_to_request(look, CONCURRENCY, CELLS) / samples
            )
    return None, 1.0


def _gate_run(metric, table, distance):
    quantity = Quantity("rmbench", "", "overall", metric.name, share=True)
    gate = Gate(quantity.path, ">=", value_of(metric, table) - distance)
    watch = sequential.GateWatch({gate: quantity}, [metric], table, sequential.DISAGREEMENT)

    def decide(look):
        return watch.bounds[gate][0] >= gate.threshold if watch.decided(table.first(look)) else None

    passed, calls = _stop(table, decide)
    return passed is not None and passed != (distance >= 0), calls


def early_gates(runs, distances=(-10, -2, -0.1, 0.1, 5, 10, 20)):
    world, rng = World(), np.random.default_rng(3)
    chances = world.chances()
    for name, points in (("overall_acc", distances), ("hard_acc", (-10, 0.1, 10))):
        metric = next(m for m in world.metrics if (m.scope.name, m.name) == ("", name))
        for distance in points:
            # The order is drawn anew, since the guarantee is over the seed.
            orders = (rng.permutation(world.draw(rng, chances)[0]) for _ in range(runs))
            found = [_gate_run(metric, ArrayTable(credits), distance / 100) for credits in orders]
            wrong, calls = zip(*found, strict=True)
            what = f"Early stop, {name} {distance:+} points from its gate"
            yield Rate.of(f"{what}: calls", calls, at_most=0.2 if abs(distance) >= 10 else 1.0)
            yield Rate.of(f"{what}: disagrees", wrong, at_most=0.05)


def _regression_run(family, before, after):
    rules, sizes = Rules(), np.ones(len(before.prompts))
    watch = sequential.RegressionWatch(family, before, rules.margin, sequential.DISAGREEMENT, sizes)
    verdict, calls = _stop(before, lambda look: watch.verdict(after.first(look)))
    whole = check_regression(family, before, after, rules).verdict
    return verdict is not None and verdict != whole, calls


def early_regression(runs, drops=(10, 2, -10)):
    for drop in drops:
        found = []
        for run in range(runs):
            if run % 50 == 0:
                world, rng = World(seed=run), np.random.default_rng([4, run])
                family = Family(world.metrics, "overall_acc")
                chances = world.chances(everywhere(max(0, -drop) / 100))
                chances = chances, world.chances(everywhere(max(0, drop) / 100))
            found.append(_regression_run(family, *map(ArrayTable, world.draw(rng, *chances))))
        wrong, calls = zip(*found, strict=True)
        what = f"Early stop, {-drop:+} points from the baseline"
        yield Rate.of(f"{what}: calls", calls)
        yield Rate.of(f"{what}: disagrees", wrong, at_most=0.05)


PROMPT_SIZES = {
    "40 prompts of 16": [16] * 40,
    "40 prompts of 1 to 200": np.rint(np.geomspace(1, 200, 40)),
    "1 prompt of 300, 300 of 1": [300] + [1] * 300,
    "5 prompts of 100, 200 of 2": [100] * 5 + [2] * 200,
    "8 prompts of 50": [50] * 8,
}


def shared_prompts(runs, names=PROMPT_SIZES, accuracies=(0.5, 0.7, 0.95), likenesses=(1.0, 0.3)):
    """Equal models. The headline is pooled, and a second metric averages the four subsets."""
    for name, accuracy, alike in itertools.product(names, accuracies, likenesses):
        world, rng = SharedPrompts(PROMPT_SIZES[name], alike), np.random.default_rng(5)
        alarms, covered = [], defaultdict(list)
        for _ in range(runs):
            tables = world.tables(rng, accuracy, accuracy)
            judged = check_regression(Family(world.metrics, "accuracy"), *tables, Rules())
            alarms.append(judged.verdict == "fail")
            for found in judged.findings[:2]:
                low, high = estimate(found.metric, tables[1]).interval
                covered[found.metric.name].append(low <= accuracy <= high)
                low, high = found.paired.interval()
                covered[f"{found.metric.name}.change"].append(low <= 0 <= high)
        what = f"{name}, at {accuracy:.0%}, likeness {alike}"
        yield Rate.of(f"{what}: equal models fail", alarms, at_most=0.05)
        for metric, hits in covered.items():
            yield Rate.of(f"{what}: coverage of {metric}", hits, at_least=0.93)


def early_prompts(runs, distances=(-10, -0.1, 0.1, 10)):
    """The samples come in the order of a real early stop."""
    sizes, rng = np.rint(np.geomspace(1, 30, 400)), np.random.default_rng(6)
    for distance in distances:
        found = []
        for _ in range(runs):
            world = SharedPrompts(sizes[np.argsort(rng.exponential(1 / sizes))], 1.0)
            # Larger prompts are harder, so a bound that mistook their weight would be biased.
            (table,) = world.tables(rng, np.where(world.sizes > 8, 0.55, 0.9))
            found.append(_gate_run(world.metrics[0], table, distance / 100))
        wrong, calls = zip(*found, strict=True)
        what = f"Early stop, 400 prompts of 1 to 30, {distance:+} points from the gate"
        yield Rate.of(f"{what}: calls", calls)
        yield Rate.of(f"{what}: disagrees", wrong, at_most=0.05)


def likeness(old, new, domains):
    return (
        f"{np.mean(old != new):.1%} of cells differ; within a sample, outcomes correlate by "
        f"{correlation_within_samples(old, domains):.2f} and "
        f"{correlation_within_samples(new, domains):.2f}, and changes by "
        f"{correlation_within_samples(new - old, domains):.2f}"
    )


_PARTS = (
    false_alarms,
    power,
    coverage,
    shared_prompts,
    early_gates,
    early_prompts,
    early_regression,
)
PARTS = {part.__name__: part for part in _PARTS}


def main():
    args = argument_parser(PARTS, __doc__, runs=2000).parse_args()
    for name, kinship in (("Simulated", Kinship()), ("Bunched", Kinship(0.9, 0.05))):
        world = World(20_000, kinship)
        pair = world.draw(np.random.default_rng(0), world.chances(), world.chances())
        print(f"{name}: {likeness(*pair, world.domains)}")
    return print_rates(PARTS, args.parts, args.runs)


if __name__ == "__main__":
    sys.exit(main())
