"""Checks that the rows of a data set agree: duplicates, contradictions, equal sides and cycles.

White space and letter case make no difference. Each check takes linear time.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy

from rmtests.core.text import counted
from rmtests.doctor.entries import Entry, Finding
from rmtests.traits.corpus import numbered

_APART = "apart from white space and letter case"


class Verdict(NamedTuple):
    """The result of a check of data. It warns if it has findings."""

    check: str
    detail: str
    remedy: str = ""
    findings: Sequence[Finding] = ()
    is_skipped: bool = False


class _Edge(NamedTuple):
    """One response is chosen over another."""

    chosen: Hashable
    rejected: Hashable
    entry: Entry


def check_consistency(entries: Sequence[Entry]) -> Iterator[Verdict]:
    yield _check_duplicates(entries)
    if not entries[0].is_preference:
        yield _check_labels(entries)
        return
    edges = [edge for entry in entries for edge in _edges(entry)]
    given = {edge[:2] for edge in edges if edge.chosen != edge.rejected}
    disputed = {(one, other) for one, other in given if (other, one) in given}
    yield _check_contradictions([edge for edge in edges if edge[:2] in disputed])
    yield _check_identical(entries)
    undisputed = given - disputed
    yield _check_cycles([edge for edge in edges if edge[:2] in undisputed])


def _keys(entry: Entry) -> Sequence[Hashable]:
    """Responses of one row that differ only in white space or case may do so on purpose."""
    if not entry.is_preference or len({*entry.keys}) == len(entry.keys):
        return entry.keys
    alike = {one for one, other in _opposed(entry, entry.keys) if one == other}
    keyed = zip(entry.keys, entry.responses, strict=True)
    return [(key, text) if key in alike else key for key, text in keyed]


def _opposed(entry: Entry, values: Sequence[Hashable]) -> Iterator[tuple[Hashable, Hashable]]:
    """The value of each chosen response, with that of each rejected one."""
    chosen = entry.labels.count(1)
    return product(values[:chosen], values[chosen:])


def _edges(entry: Entry) -> Iterator[_Edge]:
    return (_Edge(*sides, entry) for sides in _opposed(entry, _keys(entry)))


def _gathered(keyed: Iterable[tuple[Hashable, Entry]]) -> list[list[Entry]]:
    """The distinct entries of each key."""
    sets: dict[Hashable, dict[int, Entry]] = {}
    for key, entry in keyed:
        sets.setdefault(key, {})[id(entry)] = entry
    return [[*entries.values()] for entries in sets.values()]


def _findings(check: str, problem: str, sets: Iterable[Sequence[Entry]]) -> list[Finding]:
    # Two rows with lists of responses may conflict in several of them.
    distinct = {tuple(map(id, entries)): entries for entries in sets}
    return [Finding(check, problem, entries) for entries in distinct.values()]


def _count_rows(findings: Iterable[Finding], first: int = 0) -> str:
    rows = {row for each in findings for entry in each.entries[first:] for row in entry.rows}
    return counted(len(rows), "row")


def _check_duplicates(entries: Sequence[Entry]) -> Verdict:
    contents = [
        hash(frozenset(Counter(zip(_keys(entry), entry.labels, strict=True)).items()))
        for entry in entries
    ]
    counts = Counter(contents)
    sets = _gathered(each for each in zip(contents, entries, strict=True) if counts[each[0]] > 1)
    if not (found := _findings("duplicates", "The same texts with the same label.", sets)):
        return Verdict("duplicates", "No row repeats another.")
    detail = f"An earlier row is repeated in {_count_rows(found, first=1)}, {_APART}."
    remedy = "Keep the first row of each set. A copy counts again in training and in the metrics."
    return Verdict("duplicates", detail, remedy, found)


def _check_labels(entries: Sequence[Entry]) -> Verdict:
    labelled = [
        (key, label, entry)
        for entry in entries
        for key, label in zip(entry.keys, entry.labels, strict=True)
        if label is not None
    ]
    counts = Counter(key for key, _ in {each[:2] for each in labelled})
    sets = _gathered((key, entry) for key, _, entry in labelled if counts[key] > 1)
    if not (found := _findings("contradictions", "The same response with another label.", sets)):
        return Verdict("contradictions", "No response has two different labels.")
    detail = (
        f"In {_count_rows(found)}, the same prompt and response, {_APART}, get different labels."
    )
    remedy = "Give each set one label, unless white space or letter case is why the labels differ."
    return Verdict("contradictions", detail, remedy, found)


def _check_contradictions(disputed: Sequence[_Edge]) -> Verdict:
    sets = _gathered((frozenset(edge[:2]), edge.entry) for edge in disputed)
    if not (found := _findings("contradictions", "The same pair with opposite labels.", sets)):
        return Verdict("contradictions", "No pair is labelled both ways.")
    detail = (
        f"In {_count_rows(found)}, the same prompt and pair, {_APART}, get opposite preferences."
    )
    remedy = (
        "Decide which response is better in each set, or remove the set. Keep it only if white "
        "space or letter case is why the labels differ."
    )
    return Verdict("contradictions", detail, remedy, found)


def _check_identical(entries: Sequence[Entry]) -> Verdict:
    same, alike = "are the same", "differ only in white space or letter case"
    found: dict[str, list[Finding]] = {same: [], alike: []}
    for entry in entries:
        if any(one == other for one, other in _opposed(entry, entry.keys)):
            how = same if any(edge.chosen == edge.rejected for edge in _edges(entry)) else alike
            found[how].append(Finding("identical", f"The responses {how}.", [entry]))
    remedies = {
        same: "Remove the pairs of equal responses, since neither can win.",
        alike: "Keep a pair that is about white space or letter case, as in code. Remove the rest.",
    }
    present = [how for how in found if found[how]]
    detail = " ".join(
        f"The chosen and the rejected response {how} in {_count_rows(found[how])}."
        for how in present
    )
    remedy = " ".join(remedies[how] for how in present)
    detail = detail or "The chosen and the rejected response always differ."
    return Verdict("identical", detail, remedy, found[same] + found[alike])


def _check_cycles(edges: Sequence[_Edge]) -> Verdict:
    """An edge is on a cycle exactly if its ends are in one strongly connected component."""
    ends = numbered(end for edge in edges for end in edge[:2]).reshape(-1, 2).T
    size = int(ends.max(initial=0)) + 1
    graph = scipy.sparse.csr_matrix((np.ones(len(edges)), tuple(ends)), (size, size))
    starts, stops = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1][ends]
    on_cycles = np.flatnonzero(starts == stops).tolist()
    sets = _gathered((starts[at], edges[at].entry) for at in on_cycles)
    if not (found := _findings("cycles", "These preferences form a cycle.", sets)):
        return Verdict("cycles", "No preferences form a cycle.")
    detail = (
        f"In {_count_rows(found)}, preferences form a cycle, such as A over B, B over C and C over "
        "A. No scores can satisfy them all."
    )
    remedy = "Rank the responses of each set again, or remove its least certain pairs."
    return Verdict("cycles", detail, remedy, found)
