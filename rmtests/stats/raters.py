"""How well several raters agree, and whether the model could stand in for one of them.

`Record.tags["votes"]` is `votes_tag(...)`. The other tags and measures are as in `stats.labels`.
"""

import json
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import scipy

from rmtests.core.samples import Outcome, Record
from rmtests.stats.estimates import Table
from rmtests.stats.intervals import TAIL, Clusters, Floats, mean_interval
from rmtests.stats.labels import PASSED, SCORE
from rmtests.stats.metrics import (
    CORRELATION,
    FRACTION,
    Bounds,
    Fit,
    Scope,
    Statistic,
    UndefinedError,
)
from rmtests.stats.scores import average_ranks

VOTES, EPSILON = "votes", "epsilon"
# Tags of a pair, on which a vote is 1 for the first response, 0 for the second and 0.5 for a tie:
# the vote that won, and a JSON list of the votes on other pairs, which no response won.
WINNER, LEFT_OUT = "winner", "left_out_votes"
_MIN_ITEMS = 30
_FALSE_DISCOVERY_RATE = 0.05
_TOO_FEW = f"no rater shares {_MIN_ITEMS} responses with other raters."


def votes_tag(votes: Mapping[str, float]) -> str:
    return json.dumps(votes, sort_keys=True)


def rater_metrics(scope: Scope, records: Sequence[Record], *, pass_fail: bool) -> list[Statistic]:
    """Krippendorff's alpha and the alt-test, over the samples that have two votes or more."""
    voted = replace(scope, members=[at for at in scope.members if len(_votes(records[at])) > 1])
    compared = replace(scope, members=[at for at in scope.members if _vote_lists(records[at])])
    no_pairs = None if compared.members else "no response was labelled by two or more raters."
    measure = PASSED if pass_fail else SCORE
    too_few = None if _testable_raters([records[at] for at in voted.members]) else _TOO_FEW
    alt_test = partial(Statistic, voted, limits=FRACTION, null_because=too_few)
    alpha = partial(krippendorff_alpha, ordinal=not pass_fail)
    advantage = partial(_advantage, measure=measure)
    winning_rate = partial(_winning_rate, measure=measure)
    return [
        Statistic(
            compared,
            "rater_alpha",
            alpha,
            limits=CORRELATION,
            null_because=no_pairs,
            # It does not depend on the model.
            bounds=lambda rows: (alpha(rows).value, alpha(rows).value),
        ),
        # It is a step function, so its change has no interval, and a snapshot keeps nothing for it.
        alt_test(
            "alt_test_winning_rate",
            winning_rate,
            partial(_winning_rate_interval, measure=measure),
            bounds=lambda rows: (winning_rate(rows), winning_rate(rows, if_missing=1)),
        ),
        alt_test(
            "alt_test_advantage",
            advantage,
            tested=True,
            measures=[measure],
            bounds=lambda rows: (advantage(rows).value, advantage(rows, if_missing=1).value),
        ),
    ]


def krippendorff_alpha(records: Sequence[Record], *, ordinal: bool) -> Fit:
    """Alpha with a squared distance: between votes of 0 and 1, or between ranks if ordinal."""
    by_record = list(map(_vote_lists, records))
    groups = [group for own in by_record for group in own]
    sizes = np.array([*map(len, groups)])
    votes, owner = np.concatenate(groups), np.repeat(np.arange(len(groups)), sizes)
    if votes.min() == votes.max():
        raise UndefinedError("all votes are the same.")
    places = average_ranks(votes) if ordinal else votes
    apart = places - (np.bincount(owner, places) / sizes)[owner]
    observed = np.bincount(owner, apart**2) * sizes / (sizes - 1)
    expected = np.bincount(owner, (places - places.mean()) ** 2) * len(votes) / (len(votes) - 1)
    ratio = observed.sum() / expected.sum()
    # One response moves alpha furthest if its raters give the two most distant labels.
    furthest = np.ptp(places) ** 2 * sizes / 4 / expected.sum()
    # That is rare, so the weight lies between that and a usual response's, as set by simulation.
    weights = np.cbrt(furthest**2 * sizes / len(votes))
    influence = (ratio * expected - observed) / expected.sum()
    record_of = np.repeat(np.arange(len(records)), [*map(len, by_record)])
    influence, weights = (np.bincount(record_of, x).astype(float) for x in (influence, weights))
    return Fit(1 - ratio, influence, weights)


def _vote_lists(record: Record) -> list[list[float]]:
    """The votes on each item that the record stands for, if there are two or more."""
    left_out = json.loads(record.tags[LEFT_OUT]) if LEFT_OUT in record.tags else ()
    return [votes for votes in ([*_votes(record).values()], *left_out) if len(votes) > 1]


def _votes(record: Record) -> Mapping[str, float]:
    return _parse_votes(record.tags.get(VOTES, "{}"))


_parse_votes: Callable[[str], Mapping[str, float]] = lru_cache(maxsize=4096)(json.loads)


def _testable_raters(records: Sequence[Record]) -> list[str]:
    items = Counter(rater for record in records for rater in _votes(record))
    return sorted(rater for rater, count in items.items() if count >= _MIN_ITEMS)


def _leads_by_rater(
    records: Sequence[Record], measure: str, if_missing: int = -1
) -> Iterator[tuple[list[int], Floats]]:
    """For each rater, the items that they rated, and the sign of the model's lead on each."""
    places: dict[str, list[int]] = {rater: [] for rater in _testable_raters(records)}
    if not places:
        raise UndefinedError(f"no rater shares {_MIN_ITEMS} scored responses with other raters.")
    for at, record in enumerate(records):
        for rater in _votes(record).keys() & places.keys():
            places[rater].append(at)
    for rater, items in places.items():
        rated = (records[at] for at in items)
        leads = [_lead(r, rater, measure) if r.complete else if_missing for r in rated]
        yield items, np.array(leads, float)


def _lead(record: Record, rater: str, measure: str) -> int:
    """1 if the model is closer to the other raters than this rater is, -1 if further, or else 0."""
    grade, winner = record.grades[0], record.tags.get(WINNER)
    answer = grade.measures.get(measure)
    if winner:
        picks = {Outcome.CORRECT: float(winner), Outcome.WRONG: 1 - float(winner), Outcome.TIE: 0.5}
        answer = picks.get(grade.outcome)
    return -1 if answer is None else _lead_of(answer, rater, record.tags[VOTES], bool(winner))


@lru_cache(maxsize=4096)
def _lead_of(answer: float, rater: str, tag: str, is_pair: bool) -> int:
    votes = _parse_votes(tag)
    others = [vote for name, vote in votes.items() if name != rater]
    # On votes of 0 and 1, the squared error counts the votes that differ. A tie differs from both.
    distance = operator.ne if is_pair else operator.sub
    own, model = (math.hypot(*(distance(x, v) for v in others)) for x in (votes[rater], answer))
    return 0 if math.isclose(own, model, rel_tol=1e-12) else 1 if model < own else -1


def _winning_rate(records: Sequence[Record], measure: str, if_missing: int = -1) -> float:
    """The fraction of raters whose lead over the model is shown to be under epsilon."""
    epsilon = float(records[0].tags[EPSILON])
    raters = _leads_by_rater(records, measure, if_missing)
    p_values = [_p_value(-leads, epsilon) for _, leads in raters]
    corrected = scipy.stats.false_discovery_control(p_values, method="by")
    return float(np.mean(corrected <= _FALSE_DISCOVERY_RATE))


def _p_value(leads: Floats, epsilon: float) -> float:
    if leads.min() == leads.max():
        return float(leads[0] >= epsilon)
    return float(scipy.stats.ttest_1samp(leads, epsilon, alternative="less").pvalue)


def _winning_rate_interval(records: Sequence[Record], measure: str) -> Bounds:
    """The fractions of raters whose lead is surely, and possibly, under epsilon.

    The published test takes items to be independent. Here the prompt is the unit.
    """
    epsilon, prompts = float(records[0].tags[EPSILON]), Table(records).prompts
    raters = _leads_by_rater(records, measure)
    ends = np.array([mean_interval(-leads, (-1, 1), Clusters(prompts[at])) for at, leads in raters])
    # Bonferroni's correction, so that all raters' intervals hold at once.
    stretch = scipy.special.ndtri(TAIL / len(ends)) / scipy.special.ndtri(TAIL)
    _, lows, highs = (ends[:, :1] + stretch * (ends - ends[:, :1])).T
    value = _winning_rate(records, measure)
    return min(value, np.mean(highs < epsilon)), max(value, np.mean(lows < epsilon))


def _advantage(records: Sequence[Record], measure: str, if_missing: int = -1) -> Fit:
    rates, influence, weights = [], np.zeros(len(records)), np.zeros(len(records))
    for items, leads in _leads_by_rater(records, measure, if_missing):
        rates.append(np.mean(wins := leads >= 0))
        influence[items] += (wins - rates[-1]) / len(items)
        weights[items] += 1 / len(items)
    return Fit(float(np.mean(rates)), influence / len(rates), weights / len(rates))
