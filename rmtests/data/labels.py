"""Reading labelled responses: one by one for `labels`, or gathered by prompt for `groups`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import pydantic

from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation
from rmtests.core.questions import Context
from rmtests.core.samples import Labels, Sample
from rmtests.core.text import counted, printable
from rmtests.data.cells import Label, normalise_word, parse_json, parse_label
from rmtests.data.columns import ABSENT, COMMON_ROLES, Fields, Header, Layout, Roles, as_list
from rmtests.data.dataset import Categories, DataOptions, Dataset, RowInfo, as_name
from rmtests.data.exchanges import full_prompt, missing_roles, read_exchange
from rmtests.data.source import Row, fold_name

LABEL_ROLES: Roles = {
    **COMMON_ROLES,
    "response": ("response", "completion", "output", "messages", "conversations"),
    "responses": ("responses", "completions"),
    "label": ("label", "kto_tag"),
    "labels": ("labels",),
    "rubric": ("rubric", "rubrics"),
    "criterion": ("criterion",),
    "rater": (),
    "group": (),
}


def has_response_list(header: Header) -> bool:
    is_found = header.has("responses") and not header.is_mapped("response")
    return is_found or header.is_mapped("responses")


_LIST = Layout("a list of responses", has_response_list)
LABEL_LAYOUTS = (_LIST, Layout("one response"))

# By rater: the name of the label's column, and the value in it.
_LabelCells = dict[str, tuple[str, Any]]
# In place of a rater's name: the final label, which is nobody's vote.
_FINAL = ""
# A final label may be the raters' own mean, written with one decimal place.
_ROUNDING = 0.051
_UNLABELLED_ADVICE = (
    ' To estimate the pass rate of such rows, set unlabelled = "same" if the labelled rows are a '
    'random draw of the same traffic, or "other" if they were picked.'
)
_RUBRIC_NAME_KEYS = ("criterion", "name", "text")
_RUBRIC_LABEL_KEYS = ("label", "met", "criteria_met", "pass", "score")


class GroupOptions(DataOptions):
    raters: list[str] = pydantic.Field(default_factory=list)
    criteria: list[str] = pydantic.Field(default_factory=list)
    # The meaning of the user's own words. "" is a blank.
    label_values: dict[str, Label] = pydantic.Field(default_factory=dict)

    @pydantic.field_validator("raters", "criteria")
    @classmethod
    def _are_distinct(cls, names: list[str]) -> list[str]:
        if len({*map(fold_name, names)} - {""}) < len(names):
            raise ValueError("it should name each column once")
        return names

    @pydantic.field_validator("label_values", mode="before")
    @classmethod
    def _as_labels(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        place = Row({}, 0, "label_values")
        return {
            normalise_word(word): parse_label(means, str(word), place)
            for word, means in given.items()
        }

    @property
    def has_criteria(self) -> bool:
        return bool(self.criteria or self.columns.get("criterion"))


class LabelOptions(GroupOptions):
    unlabelled: Literal["same", "other"] | None = None


@dataclass(slots=True)
class _Response:
    """One response under one criterion."""

    info: RowInfo
    prompt: Conversation
    text: str
    # None if nobody labelled it, or if its raters are evenly split.
    label: float | None
    votes: dict[str, float]
    group: str
    where: str


class LabelDataset(Dataset):
    """A sample for each response and criterion."""

    roles, layouts = LABEL_ROLES, LABEL_LAYOUTS

    def __init__(self, name: str, folder: Path, options: GroupOptions) -> None:
        super().__init__(name, folder, options, [*options.raters, *options.criteria])
        self._options = options
        self._label_columns = _LabelColumns(options)
        self._allows_blanks = isinstance(options, LabelOptions) and bool(options.unlabelled)
        self._needs_label = not (self._allows_blanks or options.raters or options.criteria)
        self._row_per_vote = bool(options.columns.get("rater"))
        self._criteria = Categories("criterion", "Remove `criterion` from `columns`.")
        # The place of the first word for pass or fail, and of the first number beyond 0 and 1.
        self._first_word = self._first_number = ""
        if options.raters and self._row_per_vote:
            raise self._error(
                "give `raters`, a column for each, or `rater` in `columns`, a row for each vote, "
                "and not both."
            )

    @property
    def pass_fail(self) -> bool:
        return not self._first_number

    def _read_samples(self) -> list[Sample]:
        responses = self._read_responses()
        if split := sum(one.label is None and bool(one.votes) for one in responses):
            self._notes.append(
                f"Evenly split votes: {counted(split, 'response')} without a label, counted only "
                "in the metrics of raters. A column `label` settles them."
            )
        return [self._sample([one], one.info) for one in responses]

    def _sample(self, members: list[_Response], info: RowInfo) -> Sample:
        has_raters = self._options.raters or self._row_per_vote
        votes = tuple(one.votes for one in members) if has_raters else ()
        return Sample(
            info.id,
            members[0].prompt,
            context=info.context,
            slices=info.slices,
            responses=tuple(one.text for one in members),
            target=Labels(tuple(one.label for one in members), self.pass_fail, votes),
        )

    def _read_responses(self) -> list[_Response]:
        responses: list[_Response] = []
        for fields in self._rows():
            responses += self._responses_in(fields)
        if unseen := list(self._label_columns.unseen):
            remedy = "Name only these in `raters` and `criteria`."
            raise fields.absence_error(unseen, " from every row", remedy)
        if self._row_per_vote:
            responses = _gather_votes(responses)
        overruled = []
        for one in responses:
            voted = self._consensus(one)
            if one.label is None and not (one.votes or self._allows_blanks):
                advice = _UNLABELLED_ADVICE if isinstance(self._options, LabelOptions) else ""
                raise UsageError(
                    f"{one.where}: the label{_for_criterion(one.info.context.criterion)} is blank. "
                    f"Fill it in, or remove the row.{advice}"
                )
            if one.label is None:
                one.label = voted
            elif voted is not None and abs(one.label - voted) > _ROUNDING:
                overruled.append(one.info.id)
        if self._options.raters:
            self._faults["overruled_votes"] = overruled
        self._check_classes(responses)
        return responses

    def _responses_in(self, fields: Fields) -> Iterator[_Response]:
        row, is_list = fields.row, fields.header.layout is _LIST
        by_criterion = self._label_columns.take(fields)
        missing = fields.missing("responses" if is_list else "response")
        if self._needs_label and not any(cells for _, cells in by_criterion):
            missing.append("labels" if is_list else "label")
        if missing:
            has_prompt = not is_list and isinstance(fields.peek("response"), list)
            raise fields.missing_error(missing if has_prompt else missing_roles(fields, missing))
        given = take_response_list(fields) if is_list else {"the response": fields.take("response")}
        prompt, texts = read_exchange(fields, given)
        prompt = full_prompt(fields, prompt)
        rater = as_name(fields.take("rater"), "rater", row) if self._row_per_vote else ""
        group = _group_name(fields) or (fields.default_id if is_list else "")
        if fields.read_as.get(fields.name_of("subset") or "") in ("label", "vote", "rater"):
            raise row.error("the model is told the subset. Put this column in `slices`.")
        row_info = self._row_info(fields)
        self._check_not_empty(row_info.id, dict(zip(given, texts, strict=True)), row)
        for criterion, cells in by_criterion:
            info = self._with_criterion(row_info, criterion, row)
            by_response = _split_label_lists(cells, len(texts), row) if is_list else [cells]
            for number, (text, own_cells) in enumerate(zip(texts, by_response, strict=True), 1):
                votes = self._parse_labels(own_cells, row, rater)
                label = votes.pop(_FINAL, None)
                # A list is one group, whose id is the row's.
                is_numbered = is_list and isinstance(self._options, LabelOptions)
                own = info._replace(id=f"{info.id}/{number}") if is_numbered else info
                yield _Response(own, prompt, text, label, votes, group, row.where)

    def _parse_labels(self, cells: _LabelCells, row: Row, rater: str) -> dict[str, float]:
        """The labels that are not blank, by rater."""
        labels: dict[str, float] = {}
        for who, (column, value) in cells.items():
            try:
                label = parse_label(value, column, row, self._options.label_values)
            except UsageError as error:
                example = 'label_values = {good = "pass", bad = "fail", "n/a" = ""}'
                raise UsageError(f"{error} Or say what your words mean: {example}.") from None
            if label is None:
                continue
            labels[who or rater] = float(label)
            if isinstance(label, bool):
                self._first_word = self._first_word or row.where
            elif label not in (0, 1):
                self._first_number = self._first_number or row.where
        if self._row_per_vote and _FINAL in labels:
            raise row.error("the label has no rater. Fill that in, or remove the row.")
        if self._first_word and self._first_number:
            raise row.error(
                f"labels are pass or fail in {self._first_word}, and on a scale in "
                f"{self._first_number}. Use one kind, or run each as a data set of its own."
            )
        return labels

    def _with_criterion(self, info: RowInfo, criterion: str, row: Row) -> RowInfo:
        """The criterion is the subset, and so a subset that the data names becomes a slice."""
        if not criterion:
            return info
        id, context, slices = info
        subset = context.subset
        if self._options.has_criteria:
            slices = slices | {"subset": subset} if subset else slices
            subset = self._criteria.add(criterion, row)
            id = f"{subset[:50]}/{id}"
        columns = {**context.columns, "criterion": criterion}
        return RowInfo(id, Context(subset, columns, criterion), slices)

    def _consensus(self, one: _Response) -> float | None:
        """The raters' majority, or their mean on a scale. None for an even split."""
        if not one.votes:
            return None
        mean = fmean(one.votes.values())
        if not self.pass_fail:
            return mean
        return None if mean == 0.5 else float(mean > 0.5)

    def _check_classes(self, responses: list[_Response]) -> None:
        classes: dict[str, set[float | None]] = {}
        for one in responses:
            criterion = one.info.context.criterion if self._options.has_criteria else ""
            classes.setdefault(criterion, set()).add(one.label)
        for criterion, labels in classes.items():
            if len(known := [label for label in labels if label is not None]) > 1:
                continue
            shown = [("fail", "pass")[int(x)] if self.pass_fail else f"{x:g}" for x in known]
            raise self._error(
                f"every label{_for_criterion(criterion)} is {shown[0] if shown else 'blank'}. With "
                "one class only, a model that gives every response the same score could not be "
                "told from a good one. Add rows with another label, or check that this is the "
                "right column."
            )


def take_response_list(fields: Fields) -> dict[str, Any]:
    """Each response, under the name that an error gives it."""
    values = as_list(fields.take("responses"), "responses", '["One…", "Another…"]', fields.row)
    return {f"response {number}": value for number, value in enumerate(values, 1)}


def _for_criterion(criterion: str) -> str:
    return f" for {criterion!r}" if criterion else ""


def _group_name(fields: Fields) -> str:
    if not fields.mapping.get("group"):
        return ""
    if (column := fields.name_of("group")) is None:
        raise fields.missing_error(["group"])
    if name := as_name(fields.read("group"), column, fields.row):
        return name
    raise fields.row.error(f"the group in {column!r} is blank. Fill it in, or remove the row.")


def _split_label_lists(cells: _LabelCells, responses: int, row: Row) -> list[_LabelCells]:
    """The cells of each response, from cells that hold a list with a label for each."""
    by_response: list[_LabelCells] = [{} for _ in range(responses)]
    for rater, (column, value) in cells.items():
        labels = as_list(value, "labels", "[1, 0]", row)
        if len(labels) != responses:
            raise row.error(
                f"the row has {counted(responses, 'response')}, and {column!r} has "
                f"{counted(len(labels), 'label')}. Give one label for each response."
            )
        for own, label in zip(by_response, labels, strict=True):
            own[rater] = column, label
    return by_response


def _gather_votes(rows: list[_Response]) -> list[_Response]:
    """Each response with all its votes, from a row for each vote."""
    # An id that is never repeated names the vote, and not the response.
    by_id = len({(one.info.id, one.text) for one in rows}) < len(rows)
    gathered: dict[object, _Response] = {}
    votes_so_far: Counter[object] = Counter()
    varying: set[str] = set()
    for one in rows:
        context = one.info.context
        place = one.info.id if by_id else context.subset
        key = (place, one.group, context.criterion, one.prompt, one.text)
        # A rater's second vote on the same texts is on a second copy of them.
        votes_so_far[key, *one.votes] += 1
        first = gathered.setdefault((key, votes_so_far[key, *one.votes]), one)
        first.votes |= one.votes
        varying |= _differing_keys(first.info.context.columns, context.columns)
    # A column that differs between votes, such as a rater's comment, could give the label away.
    for one in gathered.values():
        context = one.info.context
        columns = {name: cell for name, cell in context.columns.items() if name not in varying}
        one.info = one.info._replace(context=replace(context, columns=columns))
    return list(gathered.values())


def _differing_keys(one: Mapping[str, Any], other: Mapping[str, Any]) -> set[str]:
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}


class _LabelColumns:
    """Finds a row's labels, and takes them all out of it so that none reaches the model."""

    def __init__(self, options: GroupOptions) -> None:
        self._raters = options.raters
        self._criteria = {fold_name(name): name for name in options.criteria}
        # The raters and criteria that no row has had so far.
        self.unseen = dict.fromkeys([*options.raters, *options.criteria])

    def take(self, fields: Fields) -> list[tuple[str, _LabelCells]]:
        """Each criterion that the row has, or "" if there are none, with its labels."""
        final = self._take_final(fields)
        criterion = self._row_criterion(fields)
        if criterion or not self._criteria:
            return [(criterion, final | self._take_votes(fields, ""))]
        found = list(self._take_criteria(fields, final))
        return found or [(next(iter(self._criteria.values())), {})]

    def _take_final(self, fields: Fields) -> _LabelCells:
        roles = sorted(("label", "labels"), key=lambda role: not fields.mapping.get(role))
        # A rater's column may be called `label` too. It is then one vote, and not the final label.
        votes = {*map(fold_name, self._raters)} - fields.header.finder.reserved
        names = [name for role in roles if (name := fields.name_of(role)) and name not in votes]
        cells = [(name, fields.take_column(name, "label")) for name in names]
        return {_FINAL: cells[0]} if cells else {}

    def _row_criterion(self, fields: Fields) -> str:
        """The criterion of a sheet that has a row for each."""
        if (name := fields.name_of("criterion")) is None:
            return ""
        given = as_name(fields.read("criterion"), name, fields.row)
        if given and self._criteria and fold_name(given) not in self._criteria:
            raise fields.row.error(
                f"the criterion '{printable(given, 60)}' is not in `criteria`. Add it there, or "
                "remove the row."
            )
        criterion = self._criteria.get(fold_name(given), given)
        self.unseen.pop(criterion, None)
        return criterion

    def _take_votes(self, fields: Fields, criterion: str) -> _LabelCells:
        cells = {}
        for rater in self._raters:
            names = [rater]
            if criterion:
                orders = ((criterion, rater), (rater, criterion))
                names = [mark.join(order) for mark in "._" for order in orders]
            if name := fields.first_of(map(fold_name, names)):
                cells[rater] = name, fields.take_column(name, "vote")
                self.unseen.pop(rater, None)
        return cells

    def _take_criteria(
        self, fields: Fields, final: _LabelCells
    ) -> Iterator[tuple[str, _LabelCells]]:
        rubric = None
        for name, criterion in self._criteria.items():
            cells, value = self._take_votes(fields, criterion), fields.lookup(name)
            if value is not ABSENT and not (cells and isinstance(value, dict)):
                cells[_FINAL] = name, fields.take_column(name, "criterion")
            elif not cells:
                rubric = _take_rubric(fields, final) if rubric is None else rubric
                cells = {_FINAL: (criterion, rubric[name])} if name in rubric else {}
            if cells:
                self.unseen.pop(criterion, None)
                yield self._short_name(criterion, fields), cells

    def _short_name(self, criterion: str, fields: Fields) -> str:
        """`scores.overall` is the criterion `overall`, unless another has the same ending."""
        parent, _, key = fold_name(criterion).rpartition(".")
        same_ending = sum(name.rpartition(".")[2] == key for name in self._criteria)
        is_key = parent and same_ending == 1 and isinstance(fields.lookup(parent), dict)
        return criterion.rpartition(".")[2] if is_key else criterion


def _take_rubric(fields: Fields, final: _LabelCells) -> dict[str, Any]:
    """Labels by criterion, from an object, or from a list of objects that each name one."""
    value = parse_json(final[_FINAL][1], fields.row) if final else None
    if not isinstance(value, list | dict) and fields.name_of("rubric"):
        value = parse_json(fields.take("rubric"), fields.row)
    if isinstance(value, list):
        items, value = [item for item in value if isinstance(item, dict)], {}
        for item in items:
            names = (name for name in map(item.get, _RUBRIC_NAME_KEYS) if isinstance(name, str))
            labels = (label for label in map(item.get, _RUBRIC_LABEL_KEYS) if label is not None)
            value[next(names, None)] = next(labels, None)
    return {fold_name(str(k)): v for k, v in value.items()} if isinstance(value, dict) else {}


@dataclass(frozen=True, slots=True)
class GroupContext(Context):
    """A group's context, whose columns are those on which all of its rows agree."""

    # The context of each response's own row.
    by_response: tuple[Context, ...] = ()


class GroupDataset(LabelDataset):
    """A sample for each group and criterion, with a `GroupContext`."""

    def _read_samples(self) -> list[Sample]:
        groups: dict[object, list[_Response]] = {}
        for one in self._read_responses():
            key = (one.info.context.subset, one.info.context.criterion, one.group or one.prompt)
            groups.setdefault(key, []).append(one)
            if problem := _member_problem(one, groups[key][0]):
                raise UsageError(f"{one.where}: {problem}.")
        alone = sum(len(members) == 1 for members in groups.values())
        if alone == len(groups):
            raise self._error(
                "no prompt has more than one response. Add some, or run the data as `labels`."
            )
        if alone:
            note = f"{counted(alone, 'group')} with one response, and so nothing to rank."
            self._notes.append(note)
        return [self._sample(members, self._group_info(members)) for members in groups.values()]

    def _group_info(self, members: list[_Response]) -> RowInfo:
        id, first, slices = members[0].info
        if self._options.columns.get("group"):
            id = "/".join(filter(None, [first.subset[:50], members[0].group]))
        contexts = tuple(one.info.context for one in members)
        varying = {key for own in contexts for key in _differing_keys(first.columns, own.columns)}
        shared = {name: cell for name, cell in first.columns.items() if name not in varying}
        return RowInfo(id, GroupContext(first.subset, shared, first.criterion, contexts), slices)


def _member_problem(one: _Response, first: _Response) -> str | None:
    if one.label is None:
        return "the raters are evenly split. Settle it in a column `label`, or remove the row"
    if one.prompt != first.prompt:
        return f"its group has another prompt in {first.where}. Give each prompt a group of its own"
    if columns := _differing_keys(one.info.slices, first.info.slices):
        return (
            f"{min(columns)!r} has another value in {first.where}, which is in the same group. "
            "Slice by a column that is the same for a whole group"
        )
    return None
