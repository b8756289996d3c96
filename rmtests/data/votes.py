"""The votes of several raters, from a column for each rater or from a row for each vote."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import pydantic

from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation
from rmtests.core.samples import Review
from rmtests.data.columns import Fields
from rmtests.data.dataset import DataOptions, Dataset, RowInfo, as_name
from rmtests.data.source import fold_name

# By rater: the name of the label's column, and the value in it.
LabelCells = dict[str, tuple[str, Any]]
# In place of a rater's name: the final label, which is nobody's vote.
FINAL = ""
# A final label may be the raters' own mean, written with one decimal place.
_ROUNDING = 0.051


class RaterOptions(DataOptions):
    raters: list[str] = pydantic.Field(default_factory=list)

    @pydantic.field_validator("raters", "criteria", check_fields=False)
    @classmethod
    def _are_distinct(cls, names: list[str]) -> list[str]:
        if len({*map(fold_name, names)} - {""}) < len(names):
            raise ValueError("it should name each column once")
        return names

    @pydantic.model_validator(mode="after")
    def _has_one_layout(self) -> Self:
        if self.raters and self.row_per_vote:
            raise ValueError("Set `raters`, or the key `rater` in `columns`, but not both")
        return self

    @property
    def row_per_vote(self) -> bool:
        return bool(self.columns.get("rater"))

    @property
    def has_raters(self) -> bool:
        return bool(self.raters) or self.row_per_vote


class AltTestOptions(RaterOptions):
    # The lead that a rater may have over the model in the alternative annotator test.
    epsilon: float = pydantic.Field(default=0.2, ge=0, lt=1, strict=True)


class LabelPlace(NamedTuple):
    """Where a review writes a response's label."""

    # Among all rows of the data, from 0.
    row: int = 0
    # The keys that lead to the final label's cell. Empty if it has no cell of its own.
    keys: Sequence[str] = ()
    # Its criterion and its response, if its row may have several.
    name: str = ""


@dataclass(slots=True)
class Rated:
    """What people labelled: one response under one criterion, or a pair."""

    info: RowInfo
    prompt: Conversation
    texts: tuple[str, ...]
    # None if nobody labelled it, or if its raters are evenly split.
    label: float | None
    votes: dict[str, float]
    where: str
    group: str = ""
    place: LabelPlace = LabelPlace()  # noqa: RUF009
    review: Review = ""
    # The label that a review gave, if that has no cell of its own.
    reviewed_label: float | None = None
    # The places of its later rows, if each vote is a row.
    also_in: tuple[str, ...] = ()


_Rated = TypeVar("_Rated", bound=Rated)


class RatedDataset(Dataset):
    """Data whose labels may come from a final label, from the votes of raters, or from both."""

    _options: RaterOptions

    def __init__(
        self, name: str, folder: Path, options: RaterOptions, criteria: Sequence[str] = ()
    ) -> None:
        pairs = product(options.raters, ["", *criteria])
        votes = [column for pair in pairs for column in _vote_columns(*pair)]
        super().__init__(name, folder, options, [*votes, *criteria])
        self._unseen |= dict.fromkeys(options.raters, "raters")
        if options.raters:
            self._faults["overruled_votes"] = []

    @abstractmethod
    def consensus(self, votes: Collection[float]) -> float | None:
        """The label that one or more votes give. None for an even split."""

    def _take_final(self, fields: Fields, role: str, read_as: str) -> LabelCells:
        """The final label's cell, if any. A rater's column is a vote, even if called `label`."""
        name = fields.name_of(role) or ""
        is_vote = name in map(fold_name, self._options.raters) and name not in self._finder.reserved
        if not name or is_vote:
            return {}
        value = fields.take(role) if fields.listed(role) else fields.take_column(name, read_as)
        return {FINAL: (name, value)}

    def _take_votes(self, fields: Fields, criterion: str = "") -> LabelCells:
        cells = {}
        for rater in self._options.raters:
            if name := fields.first_of(map(fold_name, _vote_columns(rater, criterion))):
                cells[rater] = name, fields.take_column(name, "vote")
                self._unseen.pop(rater, None)
        return cells

    def _take_rater(self, fields: Fields) -> str:
        """Who voted, if each vote is a row. Call it once the row's labels are taken."""
        row = fields.row
        rater = as_name(fields.take("rater"), "rater", row) if self._options.row_per_vote else FINAL
        subset = fields.name_of("subset") or ""
        if fields.read_as.get(subset) in ("label", "labels", "vote", "rater"):
            raise row.error(
                f"{subset!r} cannot be the subset, because the model can read the subset and would "
                "see the labels. Put it in `slices` instead."
            )
        return rater

    def _with_labels(self, rows: list[_Rated]) -> list[_Rated]:
        """The items, each with a review's label, or else its final label, or else its votes'."""
        items = self._gather_votes(rows) if self._options.row_per_vote else rows
        for one in items:
            if one.reviewed_label is not None:
                one.label = one.reviewed_label
            voted = self.consensus(one.votes.values()) if one.votes else None
            if one.label is None:
                one.label = voted
            elif self._options.raters and voted is not None and abs(one.label - voted) > _ROUNDING:
                self._faults["overruled_votes"].append(one.info.id)
        return items

    def _gather_votes(self, rows: list[_Rated]) -> list[_Rated]:
        """Each item with all its votes, from a row for each vote."""
        # An id that is never repeated names the vote, and not the item.
        by_id = len({(one.info.id, one.texts) for one in rows}) < len(rows)
        gathered: dict[object, _Rated] = {}
        votes_so_far: Counter[object] = Counter()
        varying: set[str] = set()
        for one in rows:
            if one.label is not None:
                raise UsageError(f"{one.where}: the label has no rater. Add it, or remove the row.")
            context = one.info.context
            place = one.info.id if by_id else context.subset
            key = (place, one.group, context.criterion, one.prompt, one.texts)
            # A rater's second vote on the same texts is on a second copy of them.
            votes_so_far[key, *one.votes] += 1
            first = gathered.setdefault((key, votes_so_far[key, *one.votes]), one)
            first.votes |= one.votes
            if first is not one:
                first.also_in += (one.where,)
            varying |= differing_keys(first.info.context.columns, context.columns)
        # A column that differs between votes, such as a rater's comment, could leak the label.
        self._offered_columns -= varying
        for one in gathered.values():
            context = one.info.context
            columns = {name: cell for name, cell in context.columns.items() if name not in varying}
            one.info = one.info._replace(context=replace(context, columns=columns))
        return list(gathered.values())


def _vote_columns(rater: str, criterion: str) -> list[str]:
    """The names that the column of a rater's votes may have."""
    orders = ((criterion, rater), (rater, criterion))
    return [mark.join(order) for mark in "._" for order in orders] if criterion else [rater]


def differing_keys(one: Mapping[str, Any], other: Mapping[str, Any]) -> set[str]:
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}
