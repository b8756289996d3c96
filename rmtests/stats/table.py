"""Records as arrays: what each sample gives to a term, and what it could have given."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats.clusters import Clusters, Ints
from rmtests.stats.clusters import Floats as Floats
from rmtests.stats.metrics import Term

_MISSING = frozenset(outcome for outcome in Outcome if not outcome.measured)


class Column(NamedTuple):
    """A term's value for each of its samples, or NaN where a sample gives none."""

    # NaN if any cell of the sample is missing, also one that the term does not read.
    values: Floats
    # With the missing cells at their worst and at their best.
    worst: Floats
    best: Floats


class Table:
    """Records as arrays. A method's `members` are positions in `records`."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        self._columns: dict[object, tuple[Floats, Floats]] = {}

    @cached_property
    def complete(self) -> NDArray[np.bool_]:
        """For each sample, whether none of its cells is missing."""
        _, owners, missing = _flatten([record.grades for record in self.records])
        return np.asarray(np.bincount(owners[missing], minlength=len(self.records)) == 0)

    @cached_property
    def prompts(self) -> Ints:
        """For each sample, the position of the first sample with the same prompt."""
        first: dict[str, int] = {}
        numbered = enumerate(record.prompt for record in self.records)
        return np.array([first.setdefault(p, at) if p else at for at, p in numbered], int)

    def column(self, term: Term) -> Column:
        key = (None if term.cells is None else tuple(term.cells), term.measure, term.limits)
        if key not in self._columns:
            self._columns[key] = _worst_and_best(self.records, term)
        members = _as_array(term.members)
        worst, best = (side[members] for side in self._columns[key])
        return Column(np.where(self.complete[members], worst, np.nan), worst, best)

    def complete_members(self, members: Sequence[int]) -> Ints:
        positions = _as_array(members)
        return np.asarray(positions[self.complete[positions]])

    def count_complete(self, members: Sequence[int]) -> int:
        return len(self.complete_members(members))

    def count_prompts(self, members: Sequence[int]) -> int:
        """The number of distinct prompts among the complete members."""
        return Clusters(self.prompts[self.complete_members(members)]).count

    def prompts_of(self, members: Sequence[int]) -> Ints:
        return self.prompts.take(_as_array(members))

    def clusters(self, term: Term, values: Floats) -> Clusters:
        """The term's members by prompt, without those whose value is NaN."""
        return Clusters(self.prompts_of(term.members)[~np.isnan(values)])

    def canonical_order(self) -> Ints:
        """Each sample's rank by its content, which does not depend on the order of the rows."""
        keys = [record.prompt or record.digest for record in self.records]
        return np.argsort(np.argsort(keys, kind="stable"))


def _as_array(members: Sequence[int]) -> Ints:
    if isinstance(members, range):  # numpy would convert it number by number.
        return np.arange(members.start, members.stop, members.step)
    return np.asarray(members, dtype=int)


def _flatten(samples: Sequence[Sequence[Grade]]) -> tuple[list[Grade], Ints, NDArray[np.bool_]]:
    """All grades in one list, with the position of each one's sample and whether it is missing."""
    grades = list(chain.from_iterable(samples))
    owners = np.repeat(np.arange(len(samples)), np.fromiter(map(len, samples), int))
    return grades, owners, np.array([grade.outcome in _MISSING for grade in grades], bool)


def _worst_and_best(records: Sequence[Record], term: Term) -> tuple[Floats, Floats]:
    """Each record's mean over the term's cells, with its missing cells at each of the limits."""
    samples: Sequence[Sequence[Grade]] = [record.grades for record in records]
    if term.cells is not None:
        samples = [[grades[at] for at in term.cells] for grades in samples]
    grades, owners, missing = _flatten(samples)
    if term.measure is None:
        values = np.array([grade.credit for grade in grades], float)
    else:
        values = np.array([grade.measures.get(term.measure, np.nan) for grade in grades], float)
    known = ~(missing | np.isnan(values))
    counts, gaps = (np.bincount(owners[kind], minlength=len(records)) for kind in (known, missing))
    # Exact sums, so that the same values in other cells do not look like a change.
    flat, ends = values[known].tolist(), [0, *np.cumsum(counts).tolist()]
    totals = np.array([math.fsum(flat[start:end]) for start, end in pairwise(ends)])
    cells = np.where(counts + gaps > 0, counts + gaps, np.nan)
    if term.limits is None:
        cells[gaps > 0] = np.nan
    worst, best = term.limits or (0.0, 0.0)
    return (totals + gaps * worst) / cells, (totals + gaps * best) / cells
