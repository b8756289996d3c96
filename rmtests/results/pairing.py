"""Pairing the samples of a baseline and a run by their content, and the cells that flipped."""

import shlex
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rmtests import migrate
from rmtests.core.errors import UsageError
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.core.text import counted, digest, listed, printable
from rmtests.results.snapshot import Snapshot
from rmtests.stats.gates import Verdict
from rmtests.stats.labels import PASSED
from rmtests.stats.metrics import Metric, Statistic

# The share of a run, and of each of its subsets and classes, that a baseline must have.
_MIN_COVERED = 0.9
# No drop in fewer samples is beyond noise, so a baseline that lacks only these hides none.
_MIN_TO_SHOW_DROP = 5
_NAMES_DIGITS = 4
_MAX_PARTS_NAMED = 3


def columns_digest(columns: Mapping[str, Any]) -> str:
    """`Record.columns`. Its start stands for the names, to tell an edit from another model."""
    return digest(sorted(columns))[:_NAMES_DIGITS] + digest(columns)[:8] if columns else ""


def pair(baseline: Snapshot, new: Snapshot, name: str) -> dict[int, Record]:
    """For each position in `new.records` that has one, the baseline's record under the new labels.

    Raises `UsageError` if the baseline, which is called `name`, lacks too many of them.
    """
    if baseline.kind != new.kind:
        raise UsageError(
            f"The benchmark {new.benchmark} has the kind {new.kind} here, but the kind "
            f"{baseline.kind} in the baseline {name}. {_remedy(name)}"
        )
    # With an edit in a column that the model reads, it is another sample.
    partners = {
        position: old
        for position, old in sorted(partners_of(baseline, new).items())
        if not _edited(old, new.records[position])
    }
    if lacks := _too_few(new, _unseen(baseline, new) - partners.keys()):
        raise UsageError(
            f"The baseline {name} does not cover this run of {new.benchmark}: it lacks {lacks}. "
            f"{_cause(baseline, new, partners)} {_remedy(name)}"
        )
    # What the baseline did not measure is no part of it.
    usable = {at: _relabelled(old, new.records[at]) for at, old in partners.items() if old.complete}
    if not usable:
        raise UsageError(
            f"The baseline {name} has cells missing in each of these samples of {new.benchmark}. "
            f"{_remedy(name)}"
        )
    return usable


def part_compared(baseline: Snapshot, new: Snapshot, paired: Collection[int]) -> str | None:
    """In words. None if every sample of both sides is paired."""
    if left_out := [r.id for at, r in enumerate(new.records) if at not in paired and r.applies]:
        why = "new, edited or unscored in the baseline"
        if baseline.seen:
            why = f"seen by the baseline's model, or {why}"
        return (
            f"{len(paired):,} of {counted(len(new.records), 'sample')}, with {len(left_out):,} "
            f"left out as {why}, such as "
            f"{printable(left_out[0], 60)!r}"
        )
    if len(paired) < sum(record.applies for record in baseline.records):
        return f"{len(paired):,} of the baseline's {counted(len(baseline.records), 'sample')}"
    return None


def shortfall(baseline: Snapshot, new: Snapshot, paired: Collection[int], name: str) -> str | None:
    """Sentences, if the baseline has no outcome for too many samples that the run has one for.

    `pair` cannot tell that before the run, since both models may fail on the same samples.
    """
    if dropped := [new.records[at].id for at in paired if not new.records[at].applies]:
        return (
            f"The function now returns None for {counted(len(dropped), 'sample')} that the "
            f"baseline scored, such as {printable(dropped[0], 60)!r}. If that is intended, remove "
            "those rows from the data."
        )
    measured = {at for at in _unseen(baseline, new) if new.records[at].complete}
    lacks = _too_few(new, measured.difference(paired))
    return lacks and f"The baseline has no outcome for {lacks}. {_remedy(name)}"


def _unseen(baseline: Snapshot, new: Snapshot) -> set[int]:
    """The positions of the samples that count. One that the baseline's model saw is no evidence."""
    seen = set(baseline.seen or ())
    return {at for at, record in enumerate(new.records) if record.digest not in seen}


def _too_few(new: Snapshot, lacking: Set[int]) -> str | None:
    """In words, the parts of the run in which the `lacking` samples could hide a drop."""
    found: dict[str, str] = {}
    for metric in new.metrics(new.records) if lacking else ():
        scope = metric.scope
        parts = [(scope.members, f" of {scope.name}" if scope.name else "")]
        if scope.kind == "overall":
            parts += [(term.members, f" that count for {metric.name}") for term in metric.terms]
        for members, where in parts if metric.tested else ():
            count = sum(position in lacking for position in members)
            if _could_hide_drop(count, len(members), scope.kind == "slice"):
                of = f"{count:,} of the {counted(len(members), 'sample')}"
                found.setdefault(f"{of} {scope.name}", of + where)
    return printable(listed([*found.values()], _MAX_PARTS_NAMED), 300) or None


def _could_hide_drop(lacking: int, samples: int, is_slice: bool) -> bool:
    """Slices are often many and small, so a few new rows must not be too many for one of them."""
    most, several = 2 * lacking > samples, lacking >= _MIN_TO_SHOW_DROP
    if is_slice:
        return most and several
    return most or (several and samples - lacking < _MIN_COVERED * samples)


def _cause(baseline: Snapshot, new: Snapshot, partners: Mapping[int, Record]) -> str:
    old_ids = {record.id for record in baseline.records} - {old.id for old in partners.values()}
    strangers = [r.id for position, r in enumerate(new.records) if position not in partners]
    if edited := [sample for sample in strangers if sample in old_ids]:
        return (
            f"The data changed in {counted(len(edited), 'sample')}, such as {edited[0]!r}: a text, "
            "a label, or a column that the model reads."
        )
    if baseline.part:
        return (
            f"It was recorded on {baseline.part}. Check that this run has the same --rm-subset, "
            "--rm-max-samples and --rm-seed."
        )
    return f"The data has new samples, such as {strangers[0]!r}."


def _remedy(name: str) -> str:
    return (
        "Run the model that you ship on this data, with --rm-name "
        f"{shlex.quote(Path(name).name)} --rm-snapshot-update, and then compare the new model "
        "again. Do not record the new model: it would be compared with itself."
    )


def changed_inputs(baseline: Snapshot, new: Snapshot, paired: Mapping[int, Record]) -> int:
    """How many paired samples are now read more fully, or with other columns."""
    columns_known = migrate.know_columns(baseline, new)
    return sum(
        old.digest != new.records[at].digest
        or (columns_known and old.columns != new.records[at].columns)
        for at, old in paired.items()
    )


def _relabelled(old: Record, new: Record) -> Record:
    """With what metrics group samples by, as that is now."""
    return replace(
        old, id=new.id, subset=new.subset, slices=new.slices, tags=new.tags, prompt=new.prompt
    )


def _edited(old: Record, new: Record) -> bool:
    return old.columns != new.columns and old.columns[:_NAMES_DIGITS] == new.columns[:_NAMES_DIGITS]


def partners_of(baseline: Snapshot, new: Snapshot) -> dict[int, Record]:
    """Of samples with equal content, those that also share columns or an id are paired first."""

    def key(record: Record, alike: tuple[str, ...]) -> tuple[str, ...]:
        content = migrate.content_digest(record, baseline, new)
        return (content, *(getattr(record, field) for field in alike))

    partners: dict[int, Record] = {}
    unused = list(baseline.records)
    for alike in (("columns", "id"), ("columns",), ("id",), ()):
        if not unused or len(partners) == len(new.records):
            break
        waiting: dict[tuple[str, ...], deque[Record]] = defaultdict(deque)
        for record in unused:
            waiting[key(record, alike)].append(record)
        for position, record in enumerate(new.records):
            if position not in partners and (found := waiting.get(key(record, alike))):
                partners[position] = found.popleft()
        unused = [record for left in waiting.values() for record in left]
    return partners


Change = Literal["regressed", "fixed", "altered"]


class PairedCell(NamedTuple):
    # As in the new run.
    id: str
    # Its sample's position among those that are paired, and its own in that sample.
    sample: int
    place: int
    before: Grade
    after: Grade

    @property
    def change(self) -> Change | None:
        """An "altered" cell has another outcome and the same credit, as when a tie turns wrong."""
        before, after = self.before, self.after
        if not after.outcome.measured:
            return None
        if after.credit != before.credit:
            return "regressed" if after.credit < before.credit else "fixed"
        # Without a label, another verdict is neither better nor worse.
        verdicts = {grade.measures.get(PASSED) for grade in (before, after)} - {None}
        flipped = after.outcome is Outcome.UNLABELLED and len(verdicts) > 1
        return "altered" if flipped or after.outcome is not before.outcome else None


def paired_cells(old: Mapping[int, Record], new: Snapshot) -> Iterator[PairedCell]:
    """`old` is from `pair`. If the rollouts differ in number, those that both have are paired."""
    for sample, (position, record) in enumerate(old.items()):
        cells = zip(
            new.cell_ids[position], record.grades, new.records[position].grades, strict=False
        )
        for place, (cell, before, after) in enumerate(cells):
            yield PairedCell(cell, sample, place, before, after)


def find_flips(
    cells: Iterator[PairedCell], worst: Metric | Statistic | None
) -> dict[Change, list[str]]:
    """The ids of the cells that changed. Those that the worst metric is made of come first."""
    behind = {at: term.cells for term in (worst.terms if worst else ()) for at in term.members}

    def is_behind(cell: PairedCell) -> bool:
        return cell.sample in behind and cell.place in (behind[cell.sample] or [cell.place])

    changed = sorted((cell for cell in cells if cell.change), key=is_behind, reverse=True)
    kinds: Sequence[Change] = ("regressed", "fixed", "altered")
    return {kind: [cell.id for cell in changed if cell.change == kind] for kind in kinds}


def exactly(flips: Mapping[Change, Sequence[str]], missing: int) -> tuple[Verdict, str]:
    if changed := sum(map(len, flips.values())):
        kinds = ", ".join(f"{len(ids):,} {kind}" for kind, ids in flips.items() if ids)
        return (
            "fail",
            f"{counted(changed, 'outcome')} changed ({kinds}), and --rm-exact allows none.",
        )
    if missing:
        return "invalid", f"{counted(missing, 'cell')} without an answer could hide a change."
    return "pass", "No result changed."
