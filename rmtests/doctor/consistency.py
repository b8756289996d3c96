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
from rmtests.doctor.harness import CheckResult, ok
from rmtests.traits.corpus import numbered

_IGNORING = "ignoring white space and letter case"
_UNLESS = "unless white space or letter case is the reason for the difference"
# Entries, each with a key that it shares with the others of its set.
_Keyed = Iterable[tuple[Hashable, Entry]]


class _Edge(NamedTuple):
    """One response is chosen over another."""

    chosen: Hashable
    rejected: Hashable
    entry: Entry


def check_consistency(entries: Sequence[Entry]) -> Iterator[CheckResult]:
    yield _warning(
        "duplicates",
        _duplicates(entries),
        f"the texts and the label repeat an earlier row, {_IGNORING}",
        "Keep only the first row of each set. A copy counts twice in training and in the metrics.",
        originals=1,
    ) or ok("duplicates", "No row repeats another.")
    if not entries[0].is_preference:
        yield _warning(
            "contradictions",
            _relabelled(entries),
            f"the same prompt and response have different labels, {_IGNORING}",
            f"Give each set one label, {_UNLESS}.",
        ) or ok("contradictions", "No response has two different labels.")
        return
    edges = [edge for entry in entries for edge in _edges(entry)]
    given = {edge[:2] for edge in edges if edge.chosen != edge.rejected}
    disputed = {(one, other) for one, other in given if (other, one) in given}
    yield _warning(
        "contradictions",
        ((frozenset(edge[:2]), edge.entry) for edge in edges if edge[:2] in disputed),
        f"the same prompt and pair have opposite preferences, {_IGNORING}",
        f"Choose the better response in each set, or remove the set, {_UNLESS}.",
    ) or ok("contradictions", "No pair is labelled both ways.")
    same = {id(edge.entry): edge.entry for edge in edges if edge.chosen == edge.rejected}
    identical = _warning(
        "identical",
        same.items(),
        "the chosen and the rejected response are the same",
        "Remove these pairs, since neither response can win.",
    )
    alike = _warning(
        "identical",
        ((id(entry), entry) for entry in entries if _alike(entry) and id(entry) not in same),
        "the chosen and the rejected response differ only in white space or letter case",
        "Remove these pairs, unless that difference matters, as it can in code.",
    )
    always_differ = ok("identical", "The chosen and the rejected response always differ.")
    yield from [*filter(None, (identical, alike))] or [always_differ]
    undisputed = given - disputed
    yield _warning(
        "cycles",
        _on_cycles([edge for edge in edges if edge[:2] in undisputed]),
        "preferences form a cycle that no scores can satisfy, such as A > B > C > A",
        "Rank the responses of each set again, or remove its least certain pairs.",
    ) or ok("cycles", "No preferences form a cycle.")


def _warning(
    check: str, keyed: _Keyed, problem: str, remedy: str, originals: int = 0
) -> CheckResult | None:
    """None if there is no set. The first `originals` entries of each set are not counted."""
    sets: dict[Hashable, dict[int, Entry]] = {}
    for key, entry in keyed:
        sets.setdefault(key, {})[id(entry)] = entry
    # Two rows with lists of responses may conflict in several of them.
    distinct = {tuple(members): [*members.values()] for members in sets.values()}.values()
    findings = [Finding(f"{problem[0].upper()}{problem[1:]}.", entries) for entries in distinct]
    rows = {row for entries in distinct for entry in entries[originals:] for row in entry.rows}
    detail = f"In {counted(len(rows), 'row')}, {problem}."
    return CheckResult(check, "warn", detail, remedy, findings=findings) if findings else None


def _opposed(entry: Entry, values: Sequence[Hashable]) -> Iterator[tuple[Hashable, Hashable]]:
    """The value of each chosen response, with that of each rejected one."""
    chosen = entry.labels.count(1)
    return product(values[:chosen], values[chosen:])


def _alike(entry: Entry) -> set[Hashable]:
    """The keys that are both chosen and rejected."""
    return {one for one, other in _opposed(entry, entry.keys) if one == other}


def _keys(entry: Entry) -> Sequence[Hashable]:
    """Responses of one row that differ only in white space or case may do so on purpose."""
    if not entry.is_preference or len({*entry.keys}) == len(entry.keys):
        return entry.keys
    alike, keyed = _alike(entry), zip(entry.keys, entry.responses, strict=True)
    return [(key, text) if key in alike else key for key, text in keyed]


def _edges(entry: Entry) -> Iterator[_Edge]:
    return (_Edge(*sides, entry) for sides in _opposed(entry, _keys(entry)))


def _duplicates(entries: Sequence[Entry]) -> _Keyed:
    contents = [
        hash(frozenset(Counter(zip(_keys(entry), entry.labels, strict=True)).items()))
        for entry in entries
    ]
    counts = Counter(contents)
    return (each for each in zip(contents, entries, strict=True) if counts[each[0]] > 1)


def _relabelled(entries: Sequence[Entry]) -> _Keyed:
    labelled = [
        (key, label, entry)
        for entry in entries
        for key, label in zip(entry.keys, entry.labels, strict=True)
        if label is not None
    ]
    counts = Counter(key for key, _ in {each[:2] for each in labelled})
    return ((key, entry) for key, _, entry in labelled if counts[key] > 1)


def _on_cycles(edges: Sequence[_Edge]) -> _Keyed:
    """An edge is on a cycle exactly if its ends are in one strongly connected component."""
    ends = numbered(end for edge in edges for end in edge[:2]).reshape(-1, 2).T
    size = int(ends.max(initial=0)) + 1
    graph = scipy.sparse.csr_matrix((np.ones(len(edges)), tuple(ends)), (size, size))
    starts, stops = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1][ends]
    return ((starts[at], edges[at].entry) for at in np.flatnonzero(starts == stops).tolist())
