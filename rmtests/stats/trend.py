"""Many runs in order: the paired test between windows of runs, and where a drop began."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from rmtests.stats.estimates import Table
from rmtests.stats.intervals import TAIL, Floats, Ints
from rmtests.stats.metrics import Metric, Statistic
from rmtests.stats.paired import Differences, Paired, allowed_drop, compare, critical_z

# More runs would hardly lower the noise, and older ones may be far behind in training.
_POOLED_RUNS = 8
# The exact test needs at least this fraction of the z that the normal approximation needs.
_SCREEN = 0.8
_MAX_EXACT_TESTS = 100


class Drop(NamedTuple):
    """A drop between two windows of runs, given as positions in the history's `values`."""

    history: "History"
    # The two windows that differ beyond noise, and by how many standard errors.
    before: range
    after: range
    z: float

    def onset(self) -> int:
        """The least-squares step between the windows, among the values that are beyond the margin.

        Later runs help to place it: a run that was only unlucky is followed by good ones.
        """
        history, start, stop = self.history, self.before.start, self.after.stop
        gains = history.gains

        def fit(at: int) -> tuple[bool, float]:
            best = gains[start:at].max()
            allowed = allowed_drop(history.metric, history.margin, best)
            step = gains[start:at].mean() - gains[at:stop].mean()
            is_lower = bool(round(best - gains[at], 12) > allowed)
            return is_lower, float(step * np.sqrt((at - start) * (stop - at)))

        return max(range(start + 1, stop), key=fit)


class History:
    """One metric over the runs. Runs in a row with the same outcomes count as one.

    `tables` holds the same samples for each run, with every cell. `level` is for all its tests.
    """

    def __init__(
        self, metric: Metric | Statistic, tables: Mapping[int, Table], level: float, margin: float
    ) -> None:
        self.metric, self.tables, self.level, self.margin = metric, tables, level, margin
        # For each value, the runs that have it.
        self.runs: list[list[int]] = []
        steps: list[tuple[int, Paired]] = []
        for run, table in tables.items():
            # A statistic may be undefined for a baseline, and then an earlier run serves.
            for base in reversed(range(len(self.runs))):
                if paired := compare(metric, tables[self.runs[base][0]], table).paired:
                    break
            else:
                self.runs = self.runs if steps else [[run]]
                continue
            if base == len(self.runs) - 1 and not paired.by_prompt.differences.any():
                self.runs[-1].append(run)
            else:
                self.runs.append([run])
                steps.append((base, paired))
        self.values = np.array([p.baseline for _, p in steps[:1]] + [p.value for _, p in steps])
        self.gains = -self.values if metric.lower_is_better else self.values
        if steps:
            self._add_up(steps)

    def _add_up(self, steps: Sequence[tuple[int, Paired]]) -> None:
        """Sum what each prompt adds to the change since the first run, in a row for each value."""
        self._ids = np.unique(np.concatenate([paired.by_prompt.ids for _, paired in steps]))
        self._samples = max(paired.samples for _, paired in steps)
        self._weights = np.zeros(len(self._ids))
        self._differences, self._deviations = np.zeros((2, len(self.runs), len(self._ids)))
        for at, (base, paired) in enumerate(steps, 1):
            ids, differences, deviations, weights = paired.by_prompt
            own = np.searchsorted(self._ids, ids)
            self._weights[own] = weights
            for rows, step in ((self._differences, differences), (self._deviations, deviations)):
                rows[at] = rows[base]
                rows[at, own] += step

    def pooled(self, before: range, after: range) -> Paired:
        """The mean of some runs against the mean of others."""
        differences, deviations = (
            np.round(rows[after].mean(0) - rows[before].mean(0), 15)
            for rows in (self._differences, self._deviations)
        )
        baseline, value = (float(self.values[window].mean()) for window in (before, after))
        prompts = Differences(self._ids, differences, deviations, self._weights)
        return Paired(self.metric, baseline, value, self._samples, prompts)

    def is_worse(self, before: range, after: range, level: float, margin: float) -> bool:
        paired = self.pooled(before, after)
        if len(before) == len(after):
            return paired.is_worse(level, margin)
        # Between windows of unequal size, a prompt's difference is skewed, and random signs may
        # understate the noise. So the drop must also be rare if each prompt's runs are shuffled.
        spread = self._differences[[*before, *after]].var(0, ddof=1).sum()
        noise = float(np.sqrt(spread * (1 / len(before) + 1 / len(after))))
        return abs(paired.change) >= critical_z(level) * noise and paired.is_worse(level, margin)

    def strongest_drop(self, limit: int) -> Drop | None:
        """The clearest drop that is beyond the margin and noise, in the runs before `limit`."""
        count = sum(runs[0] < limit for runs in self.runs)
        if count < 2:
            return None
        windows, means, before, after, shares = _window_pairs(len(self.runs))
        rows = self._differences
        products, gains = means @ (rows @ rows.T) @ means.T, means @ self.gains
        squares = products[before, before] + products[after, after] - 2 * products[before, after]
        drops, levels = np.round(gains[before] - gains[after], 12), self.level * shares
        z = drops / np.sqrt(np.maximum(squares, 1e-30))
        in_time = np.array([window.stop <= count for window in windows])[after]
        beyond_margin = drops > allowed_drop(self.metric, self.margin, gains[before])
        likely = np.flatnonzero(in_time & beyond_margin)
        likely = likely[z[likely] >= -_SCREEN * scipy.special.ndtri(levels[likely])]
        # The tests that are furthest beyond their critical z go first.
        excess = z[likely] + scipy.special.ndtri(levels[likely])
        for at in likely[np.argsort(-excess, kind="stable")[:_MAX_EXACT_TESTS]]:
            drop = Drop(self, windows[before[at]], windows[after[at]], float(z[at]))
            if self.is_worse(drop.before, drop.after, levels[at], self.margin):
                return drop
        return None

    def still_worse(self, before: range, onset: int) -> list[int]:
        """The onset, and the later values that are shown to be worse than those `before`."""
        later = range(onset + 1, len(self.runs))
        level = TAIL / max(1, len(later))
        worse = (at for at in later if self.is_worse(before, range(at, at + 1), level, self.margin))
        return [onset, *worse]

    def has_recovered(self, before: range, worse: Sequence[int]) -> bool:
        """Whether the values after the `worse` ones rose beyond noise, to within the margin."""
        since = range(worse[-1] + 1, len(self.runs))
        if not since or self.pooled(before, since).dropped(self.margin):
            return False
        return any(self.is_worse(since, range(at, at + 1), TAIL / len(worse), 0) for at in worse)


def first_drop(histories: Iterable[History], limit: int) -> Drop | None:
    """The earliest drop before the run `limit`.

    The clearest drop has the surest onset. So that is placed first, and then only the runs before
    it are searched again (binary segmentation).
    """
    histories, first = list(histories), None
    while drops := [drop for history in histories if (drop := history.strongest_drop(limit))]:
        first = max(drops, key=lambda drop: drop.z)
        histories = [drop.history for drop in drops]
        limit = first.history.runs[first.onset()][0]
    return first


@cache
def _window_pairs(count: int) -> tuple[list[range], Floats, Ints, Ints, Floats]:
    """The windows, a matrix that takes their means, and each test's two windows and share.

    The shares add up to 1 (weighted Bonferroni). Half is for one run against those just before it,
    and a quarter for a lasting step. The rest is for a slow decline, in windows of 1, 2, 4 or more
    runs: the first against the last, and any two.
    """
    sizes = [2**power for power in range(count.bit_length() - 1)]
    recent = {at: range(max(0, at - _POOLED_RUNS), at) for at in range(1, count)}
    families = [
        (1 / 2, [(before, range(at, at + 1)) for at, before in recent.items()]),
        (1 / 4, [(b, range(at, min(count, at + _POOLED_RUNS))) for at, b in recent.items()]),
        (1 / 8, [(range(size), range(count - size, count)) for size in sizes]),
    ]
    grid = [range(at, min(count, at + n)) for n in sizes for at in range(0, count, n // 2 or 1)]
    windows = [*dict.fromkeys([*grid, *(w for _, tests in families for t in tests for w in t)])]
    position = {window: at for at, window in enumerate(windows)}
    starts, stops = np.array([(window.start, window.stop) for window in windows]).T
    in_grid = np.arange(len(windows)) < len({*grid})
    shares = (stops[:, None] <= starts) * np.outer(in_grid, in_grid) * 1.0
    shares /= 8 * shares.sum()
    for share, tests in families:
        for before, after in tests:
            shares[position[before], position[after]] += share / len(tests)
    inside = (starts[:, None] <= np.arange(count)) & (np.arange(count) < stops[:, None])
    befores, laters = np.nonzero(shares)
    return windows, inside / (stops - starts)[:, None], befores, laters, shares[befores, laters]
