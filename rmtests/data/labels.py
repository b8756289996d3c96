"""Reading labelled responses: one by one for `labels`, or gathered by prompt for `groups`."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Literal, NamedTuple, cast, get_args

import pydantic

from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation
from rmtests.core.questions import Context
from rmtests.core.samples import Labels, Review, Sample
from rmtests.core.text import counted, printable
from rmtests.data.cells import (
    PASS_OR_FAIL,
    Label,
    is_blank,
    is_empty,
    normalise_word,
    parse_json,
    parse_label,
    require_text,
)
from rmtests.data.columns import ABSENT, COMMON_ROLES, Fields, Header, Layout, as_json, as_list
from rmtests.data.dataset import Categories, RowInfo, as_name
from rmtests.data.exchanges import NO_PROMPT, full_prompt, missing_roles, read_exchange
from rmtests.data.source import Row, fold_name
from rmtests.data.votes import (
    FINAL,
    AltTestOptions,
    LabelCells,
    LabelPlace,
    Rated,
    RatedDataset,
    RaterOptions,
    differing_keys,
)

# `rmtests review` adds it to its copy of the data.
REVIEW_COLUMN = "rm_review"
LABEL_ROLES = {
    **COMMON_ROLES,
    "response": ("response", "completion", "output", "messages", "conversations"),
    "responses": ("responses", "completions"),
    "label": ("label", "kto_tag"),
    "labels": ("labels",),
    "rubric": ("rubric", "rubrics"),
    "criterion": ("criterion",),
    "rater": (),
    "group": (),
    "review": (REVIEW_COLUMN,),
}


def has_response_list(header: Header) -> bool:
    is_found = header.has("responses") and not header.is_mapped("response")
    return is_found or header.is_mapped("responses")


_LIST = Layout("a list of responses", has_response_list)
LABEL_LAYOUTS = (_LIST, Layout("one response"))

_UNLABELLED_ADVICE = (
    ' To keep unlabelled rows and estimate their pass rate, set unlabelled = "same" if the '
    'labelled rows are a random sample of the same data, or "other" if they were selected.'
)
# A response's number in a list, or its column, or "" if it is the row's only one.
_Key = int | str
_REVIEW_FAULTS = {"corrected": "corrected_labels", "picked": "picked_rows"}
_RUBRIC_NAME_KEYS = ("criterion", "name", "text")
_RUBRIC_LABEL_KEYS = ("label", "met", "criteria_met", "pass", "score")


class GroupOptions(RaterOptions):
    criteria: list[str] = pydantic.Field(default_factory=list)
    # The meaning of the user's own words. "" is a blank.
    label_values: dict[str, Label] = pydantic.Field(default_factory=dict)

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


class LabelOptions(GroupOptions, AltTestOptions):
    threshold: float | None = pydantic.Field(default=None, strict=True)
    unlabelled: Literal["same", "other"] | None = None


class _Criterion(NamedTuple):
    """A row's labels under one criterion, whose name is "" if the data has none."""

    name: str
    cells: LabelCells
    # Its place in the row's own rubric, from 1.
    item: int = 0


class _CriteriaDataset(RatedDataset):
    """Finds a row's labels by criterion, and takes them all out so that none reaches the model."""

    _options: GroupOptions

    def __init__(self, name: str, folder: Path, options: GroupOptions) -> None:
        super().__init__(name, folder, options, options.criteria)
        self._criteria = {fold_name(name): name for name in options.criteria}
        self._unseen |= dict.fromkeys(options.criteria, "criteria")
        # The place of the first row with a labelled rubric of its own, and of the first without.
        self._first_rows: dict[bool, str] = {}

    def _take_labels(self, fields: Fields) -> list[_Criterion]:
        final: LabelCells = {}
        for role in sorted(("label", "labels"), key=lambda role: not fields.mapping.get(role)):
            final = self._take_final(fields, role, "label") | final
        if self._needs_rubric(fields, final):
            return _rubric_criteria(fields)
        criterion = self._row_criterion(fields)
        if criterion or not self._criteria:
            return [_Criterion(criterion, final | self._take_votes(fields))]
        found = list(self._take_criteria(fields, final))
        return found or [_Criterion(self._options.criteria[0], {})]

    def _needs_rubric(self, fields: Fields, final: LabelCells) -> bool:
        """Whether the row's labels are those in its own rubric, since nothing else gives any."""
        has_others = final or self._options.raters or self._options.has_criteria
        items = [] if has_others else _rubric_items(fields.peek("rubric"), fields.row)
        is_labelled = any(key in item for item in items for key in _RUBRIC_LABEL_KEYS)
        self._first_rows.setdefault(is_labelled, fields.row.where)
        if len(self._first_rows) > 1:
            raise UsageError(
                f"{self._first_rows[False]}: it has no rubric with labels, but "
                f'{self._first_rows[True]} has one. Add one such as [{{"criterion": "…", "met": '
                "true}], with null for a missing label, or remove the row."
            )
        return is_labelled

    def _row_criterion(self, fields: Fields) -> str:
        """The criterion of a sheet that has a row for each."""
        given = as_name(fields.read("criterion"), fields.name_of("criterion") or "", fields.row)
        if given and self._criteria and fold_name(given) not in self._criteria:
            raise fields.row.error(
                f"the criterion '{printable(given, 60)}' is not in `criteria`. Add it there, or "
                "remove the row."
            )
        if criterion := self._criteria.get(fold_name(given)):
            self._unseen.pop(criterion, None)
        return criterion or given

    def _take_criteria(self, fields: Fields, final: LabelCells) -> Iterator[_Criterion]:
        """A criterion's labels are in its own column, in its raters' columns, or in a rubric."""
        rubric = None
        for name, criterion in self._criteria.items():
            cells, value = self._take_votes(fields, criterion), fields.lookup(name)
            holds_votes = cells and isinstance(parse_json(value, fields.row), dict)
            if value is not ABSENT and not holds_votes:
                cells[FINAL] = name, fields.take_column(name, "criterion")
            elif not cells:
                rubric = _take_rubric(fields, final) if rubric is None else rubric
                cells = {FINAL: (criterion, rubric[name])} if name in rubric else {}
            if cells:
                self._unseen.pop(criterion, None)
                yield _Criterion(self._short_name(criterion, fields), cells)

    def _short_name(self, criterion: str, fields: Fields) -> str:
        """`scores.overall` is the criterion `overall`, unless another has the same ending."""
        parent, _, key = fold_name(criterion).rpartition(".")
        is_key = parent and isinstance(parse_json(fields.lookup(parent), fields.row), dict)
        is_short = is_key and sum(name.rpartition(".")[2] == key for name in self._criteria) == 1
        return criterion.rpartition(".")[2] if is_short else criterion


class LabelDataset(_CriteriaDataset):
    """A sample for each response and criterion."""

    roles, layouts = LABEL_ROLES, LABEL_LAYOUTS
    is_grouped: ClassVar[bool] = False

    def __init__(self, name: str, folder: Path, options: GroupOptions) -> None:
        super().__init__(name, folder, options)
        self._allows_blanks = isinstance(options, LabelOptions) and bool(options.unlabelled)
        remedy = "Name the column criterion, and remove it from `columns`."
        self._criterion_names = Categories("criterion", remedy)
        # The place of the first word for pass or fail, and of the first number beyond 0 and 1.
        self._first_word = self._first_number = ""
        # A cell that holds each label, by its column and by none, for a review to spell it alike.
        self._spellings: dict[tuple[str, float], Any] = {}
        self.label_values = options.label_values
        lists = (options.columns.get(role) for role in ("responses", "labels"))
        if len({len(names) for names in lists if isinstance(names, list)}) > 1:
            raise self._error(
                "`responses` and `labels` have different numbers of columns. Name one label column "
                "for each response column, in the same order."
            )

    @property
    def pass_fail(self) -> bool:
        return not self._first_number

    def _read_samples(self) -> list[Sample]:
        responses = self.read_responses()
        if split := sum(one.label is None and bool(one.votes) for one in responses):
            self._notes.append(
                f"Evenly split votes: {counted(split, 'response')}. These have no label, and count "
                "only in the raters' metrics. To use them, add a column `label`."
            )
        return [self._sample([one], one.info) for one in responses]

    def _sample(self, members: list[Rated], info: RowInfo) -> Sample:
        votes = tuple(one.votes for one in members) if self._options.has_raters else ()
        reviews = tuple(one.review for one in members)
        labels = tuple(one.label for one in members)
        target = Labels(labels, self.pass_fail, votes, reviews if any(reviews) else ())
        texts = tuple(one.texts[0] for one in members)
        sample = info.sample(members[0].prompt, responses=texts, target=target)
        return self._with_unit(sample, members[0].group)

    def read_responses(self) -> list[Rated]:
        rows = enumerate(self._rows())
        responses = self._with_labels([one for row in rows for one in self._responses_in(*row)])
        for one in responses:
            if fault := _REVIEW_FAULTS.get(one.review):
                self._faults[fault].append(one.info.id)
            if one.label is None and not (one.votes or self._allows_blanks):
                raise UsageError(
                    f"{one.where}: the label{_for_criterion(one.info.context.criterion)} is blank. "
                    f"Fill it in, or remove the row.{'' if self.is_grouped else _UNLABELLED_ADVICE}"
                )
        if not responses:
            raise self._error("every response is blank. Check the columns in `responses`.")
        self._check_classes(responses)
        return responses

    def _responses_in(self, number: int, fields: Fields) -> Iterator[Rated]:
        row, by_criterion = fields.row, self._take_labels(fields)
        given = self._take_responses(fields, any(criterion.cells for criterion in by_criterion))
        prompt, texts = read_exchange(fields, given)
        prompt, rater = full_prompt(fields, prompt), self._take_rater(fields)
        group, rubric = self._group(fields, prompt), _rubric_without_verdicts(fields)
        marks = parse_json(fields.take("review"), row) if fields.name_of("review") else None
        row_info = self._row_info(fields, rubric)
        scored: dict[str, str] = {}
        for criterion in by_criterion:
            info = self._with_criterion(row_info, criterion, row)
            by_response = _cells_by_response(criterion.cells, len(texts), fields).items()
            for what, text, (key, cells) in zip(given, texts, by_response, strict=True):
                votes = self._parse_labels(cells, row, rater)
                if self._is_unanswered(fields, key, text, bool(votes)):
                    continue
                scored[what] = text
                # A list is one group, whose id is the row's.
                own = info._replace(id=f"{info.id}/{key}") if key and not self.is_grouped else info
                one = Rated(own, prompt, (text,), votes.pop(FINAL, None), votes, row.where, group)
                one.place = self._place(fields, number, criterion, cells, key)
                mark = marks.get(one.place.name) if isinstance(marks, dict) else marks
                if not is_empty(mark):
                    one.review, one.reviewed_label = self._parse_review(str(mark), row)
                yield one
        self._check_not_empty(row_info.id, scored, row.where)
        if len(scored) < len(given):
            self._faults["unanswered_rows"].append(row_info.id)

    def _take_responses(self, fields: Fields, has_labels: bool) -> dict[str, Any]:
        """Each response, under the name that an error gives it."""
        is_list, options = fields.header.layout is _LIST, self._options
        missing = fields.missing("responses" if is_list else "response")
        if not (has_labels or self._allows_blanks or options.raters or options.criteria):
            missing.append("labels" if is_list else "label")
        if missing:
            has_prompt = not is_list and isinstance(fields.peek("response"), list)
            raise fields.missing_error(missing if has_prompt else missing_roles(fields, missing))
        return take_response_list(fields) if is_list else {"the response": fields.take("response")}

    def _group(self, fields: Fields, prompt: Conversation) -> str:
        """The name of the row's group, or "" if only its prompt can show that."""
        if fields.mapping.get("group"):
            if (column := fields.name_of("group")) is None:
                raise fields.missing_error(["group"])
            if name := as_name(fields.read("group"), column, fields.row):
                return name
            raise fields.row.error(f"{column!r} is blank. Fill in the group, or remove the row.")
        if fields.header.layout is _LIST:
            return fields.default_id
        if self.is_grouped and self._finder.lacks_prompt and prompt[-1:] == NO_PROMPT:
            raise fields.row.error(
                'the responses cannot be grouped without a prompt. Add group = "YOUR COLUMN" to '
                "`columns`, or run the data as `labels`."
            )
        return ""

    def _is_unanswered(self, fields: Fields, column: _Key, text: str, has_label: bool) -> bool:
        """Whether one model's response and its labels are blank, in a column for each model."""
        if not fields.listed("responses"):
            return False
        if has_label and fields.lookup(str(column)) is ABSENT and not self._options.allow_empty:
            raise fields.missing_error(["responses"], ", though it has a label")
        return is_blank(text) and not has_label

    def _place(
        self, fields: Fields, row: int, criterion: _Criterion, cells: LabelCells, response: _Key
    ) -> LabelPlace:
        name = "/".join(map(str, filter(None, (criterion.item or criterion.name, response))))
        column, keys = fold_name(cells[FINAL][0]) if FINAL in cells else "", []
        if self._options.row_per_vote or criterion.item:
            pass  # The column holds a vote, or a whole rubric.
        elif column in fields.read_as:
            keys = column.split(".") + ([str(response - 1)] if isinstance(response, int) else [])
        elif not name and fields.lookup("label") is ABSENT and "label" not in fields.mapping:
            keys = ["label"]
        return LabelPlace(row, keys, name)

    def _parse_review(self, mark: str, row: Row) -> tuple[Review, float | None]:
        word, _, label = (part.strip() for part in mark.partition(":"))
        if word.casefold() not in get_args(Review):
            raise row.error(
                f"{REVIEW_COLUMN!r} holds '{printable(mark, 60)}', which `rmtests review` did not "
                "write. Write confirmed, corrected or picked, or leave it empty."
            )
        labels = self._parse_labels({FINAL: (REVIEW_COLUMN, label)}, row, "")
        return cast(Review, word.casefold()), labels.get(FINAL)

    def spelling(self, one: Rated, label: float) -> Any:
        """The label as the data writes it, if it has that label anywhere."""
        known = (self._spellings.get((column, label)) for column in (".".join(one.place.keys), ""))
        return next(
            (cell for cell in known if cell is not None), int(label) if label % 1 == 0 else label
        )

    def _parse_labels(self, cells: LabelCells, row: Row, rater: str) -> dict[str, float]:
        """The labels that are not blank, by rater."""
        labels: dict[str, float] = {}
        for who, (column, value) in cells.items():
            try:
                label = parse_label(value, column, row, self._options.label_values)
            except UsageError as error:
                example = 'label_values = {good = "pass", bad = "fail", "n/a" = ""}'
                raise UsageError(f"{error} To use your own words, set {example}.") from None
            if label is None:
                continue
            labels[who or rater] = float(label)
            if (column, label) not in self._spellings:
                self._spellings[column, label] = value
                self._spellings.setdefault(("", label), value)
            if isinstance(label, bool):
                self._first_word = self._first_word or row.where
            elif label not in (0, 1):
                self._first_number = self._first_number or row.where
        if self._first_word and self._first_number:
            raise row.error(
                f"the labels are pass or fail in {self._first_word}, but on a scale in "
                f"{self._first_number}. Use one kind of label, or split the data in two."
            )
        return labels

    def _with_criterion(self, info: RowInfo, of_row: _Criterion, row: Row) -> RowInfo:
        """Add the criterion. One from the options is the subset, and the data's subset a slice."""
        criterion = of_row.name
        if not criterion:
            return info
        id, context, slices = info
        subset = context.subset
        if self._options.has_criteria:
            slices = slices | {"subset": subset} if subset else slices
            subset = self._criterion_names.add(criterion, row)
            id = f"{subset[:50]}/{id}"
        elif of_row.item:
            id = f"{id}/{of_row.item}"
        columns = {**context.columns, "criterion": criterion}
        return RowInfo(id, Context(subset, columns, criterion), slices)

    def consensus(self, votes: Collection[float]) -> float | None:
        """The raters' majority, or their mean on a scale. None for an even split."""
        mean = fmean(votes)
        if not self.pass_fail:
            return mean
        return None if mean == 0.5 else float(mean > 0.5)

    def _check_classes(self, responses: list[Rated]) -> None:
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
                "one class only, a model with a constant score would look perfect. Add rows with "
                "another label, or check the label column."
            )


def take_response_list(fields: Fields) -> dict[str, Any]:
    """Each response, under the name that an error gives it."""
    values = as_list(fields.take("responses"), "responses", '["One…", "Another…"]', fields.row)
    names = map(repr, fields.listed("responses") or range(1, len(values) + 1))
    return {f"response {name}": value for name, value in zip(names, values, strict=True)}


def _for_criterion(criterion: str) -> str:
    return f" for {criterion!r}" if criterion else ""


def _cells_by_response(cells: LabelCells, responses: int, fields: Fields) -> dict[_Key, LabelCells]:
    """Each response's label cells. For a list of responses, each cell holds a list of labels."""
    if fields.header.layout is not _LIST:
        return {"": cells}
    keys = fields.listed("responses") or range(1, responses + 1)
    by_response: dict[_Key, LabelCells] = {key: {} for key in keys}
    row, listed = fields.row, fields.listed("labels")
    for rater, (column, value) in cells.items():
        labels = as_list(value, "labels", "[1, 0]", row)
        if len(labels) != responses:
            raise row.error(
                f"the row has {counted(responses, 'response')}, but {column!r} has "
                f"{counted(len(labels), 'label')}. Give one label for each response."
            )
        for at, (own, label) in enumerate(zip(by_response.values(), labels, strict=True)):
            own[rater] = listed[at] if column in listed else column, label
    return by_response


def _take_rubric(fields: Fields, final: LabelCells) -> dict[str, Any]:
    """Labels by criterion, from an object, or from a list of objects that each name one."""
    value = parse_json(final[FINAL][1], fields.row) if final else None
    if not isinstance(value, list | dict) and fields.name_of("rubric"):
        value = parse_json(fields.take("rubric"), fields.row)
    if isinstance(value, list):
        value = dict(map(_name_and_label, _rubric_items(value, fields.row)))
    return {fold_name(str(k)): v for k, v in value.items()} if isinstance(value, dict) else {}


def _rubric_items(value: Any, row: Row) -> list[dict[str, Any]]:
    value = parse_json(value, row)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _name_and_label(item: dict[str, Any]) -> tuple[str, Any]:
    names = (name for name in map(item.get, _RUBRIC_NAME_KEYS) if isinstance(name, str))
    labels = (label for label in map(item.get, _RUBRIC_LABEL_KEYS) if label is not None)
    return next(names, ""), next(labels, None)


def _rubric_criteria(fields: Fields) -> list[_Criterion]:
    """The criteria of a row that has a rubric of its own."""
    row, column, found = fields.row, fields.name_of("rubric") or "", []
    for number, item in enumerate(parse_json(fields.take("rubric"), row), 1):
        name, label = _name_and_label(item if isinstance(item, dict) else {})
        what = f"item {number} of {column!r}"
        if is_blank(require_text(name, what, row)):
            raise row.error(
                f'{what} has no criterion. Write it as {{"criterion": "…", "met": true}}.'
            )
        found.append(_Criterion(name.strip(), {FINAL: (column, label)}, number))
    return found


def _rubric_without_verdicts(fields: Fields) -> dict[str, Any]:
    """Where other columns give the labels, a model may read the rubric, but not what was met."""
    if (name := fields.name_of("rubric")) is None or name in fields.read_as:
        return {}
    items = _rubric_items(fields.lookup(name), fields.row)
    kept = [{k: v for k, v in item.items() if not _is_verdict(k, v)} for item in items]
    if kept == items:
        return {}
    fields.take_column(name, "rubric without its labels")
    return {name.rpartition(".")[2]: as_json(kept)}


def _is_verdict(key: str, value: Any) -> bool:
    """Whether this is an item's label. `label` may hold its text, and `score` its points."""
    is_number = key != "score" and not isinstance(value, str)
    return key in _RUBRIC_LABEL_KEYS and (is_number or normalise_word(value) in PASS_OR_FAIL)


@dataclass(frozen=True, slots=True)
class GroupContext(Context):
    """A group's context, whose columns are those on which all of its rows agree."""

    # The context of each response's own row.
    by_response: tuple[Context, ...] = ()


class GroupDataset(LabelDataset):
    """A sample for each group and criterion, with a `GroupContext`."""

    is_grouped = True

    def _read_samples(self) -> list[Sample]:
        groups: dict[object, list[Rated]] = {}
        for one in self.read_responses():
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
            note = f"Only one response, so nothing to rank: {counted(alone, 'group')}."
            self._notes.append(note)
        return [self._sample(members, self._group_info(members)) for members in groups.values()]

    def _group_info(self, members: list[Rated]) -> RowInfo:
        id, first, slices = members[0].info
        if self._options.columns.get("group"):
            id = "/".join(filter(None, [first.subset[:50], members[0].group]))
        contexts = tuple(one.info.context for one in members)
        varying = {key for own in contexts for key in differing_keys(first.columns, own.columns)}
        shared = {name: cell for name, cell in first.columns.items() if name not in varying}
        return RowInfo(id, GroupContext(first.subset, shared, first.criterion, contexts), slices)


def _member_problem(one: Rated, first: Rated) -> str | None:
    if one.label is None:
        return "the raters are evenly split. Add a final label in a column `label`"
    if one.prompt != first.prompt:
        return f"its group has another prompt in {first.where}. Give each prompt its own group"
    if columns := differing_keys(one.info.slices, first.info.slices):
        return (
            f"{min(columns)!r} has another value in {first.where}, which is in the same group. "
            "Slice by a column that is the same for a whole group"
        )
    return None
