"""How often the intervals of raters, the true pass rate and groups cover, by simulation.

    python perf/raters_and_groups_simulation.py [PART ...] [--runs 1000]

Every interval and verdict comes from rmtests. The exit code is 1 if a target is missed.
"""

import itertools
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from labels_simulation import Sheet
from scipy import special
from simulation import (
    ROWS_FOR_TRUTH,
    argument_parser,
    coverage_rate,
    equal_judges_rates,
    print_rates,
)

from rmtests.benchmarks.base import BenchSpec
from rmtests.benchmarks.labels import Groups, LabelledResponses
from rmtests.core.questions import Abilities, Answer
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats import labels, raters
from rmtests.stats.estimates import Table, estimate, value_of
from rmtests.stats.labels import UNLABELLED, corrected_pass_rate
from rmtests.stats.metrics import scopes

ROWS_PER_PROMPT = (1, 5)
RATERS_ERROR, EPSILON = 0.4, 0.2
UNLABELLED_PER_LABELLED = 3
GROUP_SIZE, PROMPTS_IN_POOL = 8, 500


def records_of(tags, grades, rows_per_prompt):
    return [
        Record("", "", "", {}, own, graded, str(at // rows_per_prompt))
        for at, (own, graded) in enumerate(zip(tags, grades, strict=True))
    ]


@cache
def graded(label, answer):
    return (Grade(Outcome.TIE, float(label == answer), {"score": answer, "passed": answer}),)


@cache
def tagged(label, pass_fail=True, votes=()):
    tags = {labels.LABEL: labels.label_tag(label, pass_fail=pass_fail)}
    named = {f"r{number}": vote for number, vote in enumerate(votes)}
    return tags | {raters.VOTES: raters.votes_tag(named), raters.EPSILON: repr(EPSILON)}


def compared(what, draw, kind, truths, runs):
    return equal_judges_rates(what, draw, kind.metrics, truths, runs, kind.headline)


def draw_votes(sheet, rng):
    """Three raters and two judges see the same quality, each with an error of their own."""
    pass_fail, quality = sheet.failures is not None, sheet.normal(rng)

    def seen(error):
        value = quality + error * sheet.normal(rng)
        if pass_fail:
            return 1.0 * (value > special.ndtri(sheet.failures) * np.hypot(1, error))
        return np.clip(np.rint(3.5 + value), 1, 5)

    votes = np.transpose([seen(RATERS_ERROR) for _ in range(3)])
    agreed = (np.median if pass_fail else np.mean)(votes, axis=1).tolist()
    tags = [tagged(x, pass_fail, tuple(own)) for x, own in zip(agreed, votes.tolist(), strict=True)]
    judges = (map(graded, agreed, seen(sheet.error).tolist()) for _ in range(2))
    return [records_of(tags, grades, sheet.rows_per_prompt) for grades in judges]


def several_raters(args):
    for failures, error in ((0.1, 0.4), (0.5, 1.0), (None, 0.6)):
        sheet, rng = Sheet(ROWS_FOR_TRUTH, failures, 1, error), np.random.default_rng(1)
        table = Table(records := draw_votes(sheet, rng)[0])
        metrics = raters.rater_metrics(next(scopes(records)), records, pass_fail=bool(failures))
        truths = {metric.name: value_of(metric, table) for metric in metrics}
        for rows, rows_per_prompt in itertools.product(args.rows, ROWS_PER_PROMPT):
            small = replace(sheet, rows=rows, rows_per_prompt=rows_per_prompt)
            draw = partial(draw_votes, small, rng)
            yield from compared(small, draw, LabelledResponses, truths, args.runs)


def draw_verdicts(sheet, rng):
    """The labels, and a judge's verdicts. It errs on fails twice as often as on passes."""
    passes = sheet.normal(rng) > special.ndtri(sheet.failures)
    errs = sheet.normal(rng) < special.ndtri(sheet.error * (2 - passes))
    return (1.0 * passes).tolist(), (1.0 * (passes != errs)).tolist()


def corrected(tags, passed, rows_per_prompt, unlabelled):
    records = records_of(tags, map(graded, passed, passed), rows_per_prompt)
    metric = corrected_pass_rate(next(scopes(records)), records, unlabelled)
    return estimate(metric, Table(records)).interval


def true_pass_rate(unlabelled, args):
    """The sizes are those of the labelled rows. For "other", these were picked to fail by half."""
    settings = (0.1, 0.5), (0.02, 0.1), args.rows, ROWS_PER_PROMPT
    for failures, error, rows, rows_per_prompt in itertools.product(*settings):
        sheet, rng = Sheet(rows, failures, rows_per_prompt, error), np.random.default_rng(2)
        picked = sheet if unlabelled == "same" else replace(sheet, failures=0.5)
        traffic, hits = replace(sheet, rows=rows * UNLABELLED_PER_LABELLED), []
        for _ in range(args.runs):
            (known, passed), (_, others) = draw_verdicts(picked, rng), draw_verdicts(traffic, rng)
            tags = [*map(tagged, known), *[{UNLABELLED: unlabelled}] * traffic.rows]
            if ends := corrected(tags, passed + others, rows_per_prompt, unlabelled):
                hits.append(ends[0] <= 1 - failures <= ends[1])
        yield coverage_rate(f'{sheet}: coverage of "{unlabelled}"', hits, args.runs)


def pool_of_groups(sheet, rng):
    """For each prompt, the records of its groups under each of two judges."""
    level = sheet.normal(rng)[:, None]
    quality, *errors = rng.standard_normal((3, sheet.rows, GROUP_SIZE))
    quality = (level + quality) / 2**0.5
    known = np.clip(np.rint(3.5 + quality), 1, 5)
    known = 1.0 * (quality > special.ndtri(sheet.failures)) if sheet.failures else known
    responses = [f"response {number}" for number in range(GROUP_SIZE)]
    rows = [
        {"prompt": f"q{n}", "responses": responses, "labels": own}
        for n, own in enumerate(known.tolist())
    ]
    bench = Groups(BenchSpec("groups", "groups", {"rows": rows}, Path(), 0), Abilities(scores=True))
    samples, sizes = bench.load(), sheet.error * np.exp(sheet.normal(rng) / 2)[:, None]
    judges = [
        [
            (s.tags, (bench.grade(bench.cells(s)[0], [], [Answer(score=x) for x in scores]),))
            for s, scores in zip(samples, np.rint(quality + sizes * error).tolist(), strict=True)
        ]
        for error in errors
    ]
    step = sheet.rows_per_prompt
    return [[side[at : at + step] for side in judges] for at in range(0, sheet.rows, step)]


def draw_groups(pool, sheet, rng):
    """A coin says which judge is the old one on each prompt, so the two are equal."""
    count = sheet.rows // sheet.rows_per_prompt
    picks = list(zip(rng.integers(len(pool), size=count), rng.integers(2, size=count), strict=True))
    sides = ([group for at, coin in picks for group in pool[at][coin ^ side]] for side in (0, 1))
    return [records_of(*zip(*side, strict=True), sheet.rows_per_prompt) for side in sides]


def groups(args):
    """A row is a group. The truth is the value on a pool, from which prompts are drawn."""
    for failures, rows_per_prompt in itertools.product((0.1, 0.5, None), ROWS_PER_PROMPT):
        sheet = Sheet(PROMPTS_IN_POOL * rows_per_prompt, failures, rows_per_prompt, 0.7)
        pool = pool_of_groups(sheet, rng := np.random.default_rng(3))
        whole = [group for prompt in pool for side in prompt for group in side]
        table = Table(records_of(*zip(*whole, strict=True), 1))
        truths = {metric.name: value_of(metric, table) for metric in Groups.metrics(table.records)}
        for small in (replace(sheet, rows=rows) for rows in args.rows):
            draw = partial(draw_groups, pool, small, rng)
            yield from compared(f"Groups, {small}", draw, Groups, truths, args.runs)


PARTS = {part.__name__: part for part in (several_raters, groups)}
PARTS |= {kind: partial(true_pass_rate, kind) for kind in ("same", "other")}


def main():
    parser = argument_parser(PARTS, __doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[50, 200, 1000])
    args = parser.parse_args()
    return print_rates(PARTS, args.parts, args)


if __name__ == "__main__":
    sys.exit(main())
