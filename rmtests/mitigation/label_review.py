"""`rmtests review` on labelled responses: draw rows to check, and write the corrections.

A row's id follows from its texts, so the answers find their rows in the data with no stored key.
"""

import json
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from rmtests.benchmarks.base import BenchSpec
from rmtests.core.cases import CaseLine
from rmtests.core.errors import UsageError
from rmtests.core.files import short_path, writing
from rmtests.core.messages import prompt_text
from rmtests.core.questions import GOLD_NAMES, Abilities
from rmtests.core.samples import Review
from rmtests.core.secrets import hide_known_secrets
from rmtests.core.text import counted, digest, printable
from rmtests.data.cells import parse_json, parse_label
from rmtests.data.copies import as_file, put
from rmtests.data.labels import REVIEW_COLUMN, LabelDataset
from rmtests.data.rows import format_of
from rmtests.data.source import FileOptions, Row
from rmtests.data.votes import Rated
from rmtests.mitigation.sheets import FORMAT_VERSION, read_answers, write_sheet
from rmtests.registry import BENCHMARKS
from rmtests.results.folder import Results
from rmtests.run.config import find_config
from rmtests.stats.intervals import Floats
from rmtests.stats.scores import average_ranks

_DOUBTFUL, _UNLABELLED = "with a label that may be wrong", "without a label"
# A criterion with fewer labelled rows shares one fit with the other such criteria.
_MIN_ROWS_FOR_FIT = 20
_HUB_OPTIONS = ("dataset", "config", "split", "revision")


@dataclass
class Response:
    """One response under one criterion, with all that its rows say about it."""

    id: str
    case: CaseLine
    text: str
    score: float
    labels: list[float] = field(default_factory=list)
    # The raters' votes, or a row's label if it has none.
    votes: list[float] = field(default_factory=list)
    is_reviewed: bool = False


def row_id(prompt: str, response: str, criterion: str) -> str:
    # A spreadsheet would read some strings of hex digits as numbers.
    return f"row_{digest(hide_known_secrets([prompt, response, criterion]))[:10]}"


def scored_responses(cases: Iterable[CaseLine]) -> list[Response]:
    """Rows with the same texts are one response, so that their labels can contradict each other."""
    found: dict[str, Response] = {}
    for case in cases:
        for answer in case["answers"]:
            if (score := answer.get("score")) is None:
                continue
            at = answer["response"]
            text, label = case["responses"][at], case["labels"][at]
            id = row_id(case["prompt"], text, case.get("criterion", ""))
            one = found.setdefault(id, Response(id, case, text, score))
            own = [] if label is None else [label]
            one.labels += own
            one.votes += (case["votes"][at] if "votes" in case else None) or own
            one.is_reviewed |= bool(case.get("reviews") and case["reviews"][at])
    return list(found.values())


def drawing_order(
    responses: Sequence[Response], threshold: float | None, seed: int
) -> list[Response]:
    """Doubtful labels and rows without a label take turns. A sheet takes the first rows."""
    doubt: dict[str, float] = {}
    for part in _by_criterion([one for one in responses if one.labels]):
        doubt |= zip((one.id for one in part), _doubt(part), strict=True)
    shuffled = sorted(responses, key=lambda one: digest(seed, one.id))
    shuffled = [one for one in shuffled if not one.is_reviewed]
    doubtful = sorted((one for one in shuffled if one.labels), key=lambda one: -doubt[one.id])
    split = [one for one in shuffled if one.votes and not one.labels]
    unlabelled = [one for one in shuffled if not one.votes]
    if threshold is not None:
        # From both sides, since the verdict that is rare is the one that lacks labels.
        unlabelled.sort(key=lambda one: abs(one.score - threshold))
        sides = ([one for one in unlabelled if (one.score < threshold) == low] for low in (1, 0))
        unlabelled = _in_turn(*sides)
    return _in_turn(doubtful, split + unlabelled)


def _in_turn(*queues: Sequence[Response]) -> list[Response]:
    return [one for one in chain.from_iterable(zip_longest(*queues)) if one]


def _by_criterion(responses: Sequence[Response]) -> Iterable[list[Response]]:
    sizes = Counter(one.case.get("criterion") for one in responses)
    parts: dict[str | None, list[Response]] = {}
    for one in responses:
        name = one.case.get("criterion")
        parts.setdefault(name if sizes[name] >= _MIN_ROWS_FOR_FIT else None, []).append(one)
    return parts.values()


def _doubt(responses: Sequence[Response]) -> list[float]:
    """How far each label is from the mean of its votes and the model's, as a share of the range.

    The model's vote is the label that a linear fit on the rank of its score predicts. So a score
    needs no scale, and a model that agrees with few labels has little say.
    """
    labels = np.array([fmean(one.labels) for one in responses])
    ranks = average_ranks(np.array([one.score for one in responses]))
    # A model may be off for a whole prompt, so its errors on the prompt's other rows count too.
    prompts = [one.case.get("unit", one.case["prompt"]) for one in responses]
    numbers = {prompt: number for number, prompt in enumerate(prompts)}
    units = np.array([numbers[prompt] for prompt in prompts])
    errors = labels - _fitted(labels, ranks)
    of_others = (np.bincount(units, errors)[units] - errors) / np.bincount(units)[units]
    predicted = _fitted(labels, ranks, of_others)
    span = float(np.ptp(labels)) or 1.0
    return [
        round(max(abs(label - fmean([vote, *one.votes])) for label in one.labels) / span, 9)
        for one, vote in zip(responses, predicted, strict=True)
    ]


def _fitted(labels: Floats, *features: Floats) -> Floats:
    design = np.column_stack([np.ones(len(labels)), *features])
    return np.asarray(design @ np.linalg.lstsq(design, labels, rcond=None)[0])


def draw_sheet(results: Results, bench: str, path: Path, rows: int) -> str:
    """Writes the sheet, and returns a description of its rows."""
    result: Mapping[str, Any] = results.benches[bench]
    responses = scored_responses(case for case in results.cases() if case["bench"] == bench)
    provenance = result["provenance"]
    drawn = drawing_order(responses, result.get("threshold"), provenance["seed"])[:rows]
    if not drawn:
        raise UsageError(f"{bench} has no scored response left to review. Use a valid run.")
    # People need what a judge was shown. A function's columns may hold a model's own verdict.
    is_judge = "templates" in provenance["settings"] and result["kind"] == "labels"
    lines = []
    for one in drawn:
        given = one.case.get("columns", {}).items()
        shown = {name: cell for name, cell in given if is_judge or name in GOLD_NAMES}
        texts = {"prompt": one.case["prompt"], "response": one.text}
        texts |= {"criterion": one.case["criterion"]} if "criterion" in one.case else {}
        lines.append({"id": one.id} | texts | {k: v for k, v in shown.items() if k not in texts})
    write_sheet(path, lines, "label")
    kinds = Counter(_DOUBTFUL if one.labels else _UNLABELLED for one in drawn)
    labels = [label for one in responses for label in one.labels]
    words = "pass or fail"
    if not drawn[0].case["pass_fail"]:
        words = f"a number from {min(labels, default=0):g} to {max(labels, default=1):g}"
    of_kinds = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items())
    return (
        f"{counted(len(drawn), 'row')} ({of_kinds}), the most useful first.\n"
        f"Write {words} in the column 'label'"
    )


def read_sheets(
    results: Results,
    bench: str,
    sheets: Sequence[Path],
    options: FileOptions,
    *,
    data: Path | None,
    out: Path | None,
) -> dict[str, Any]:
    """Write a copy of the data with the answers in these sheets, and count what changed."""
    spec = _data_spec(results.benches[bench], data)
    dataset, responses = _load(spec)
    ids = [_id_of(one) for one in responses]
    answers, split = _answers(sheets, options, {*ids}, dataset)
    rows, counts = list(dataset.rows_as_saved()), Counter[str]()
    values = [dict(row.values) for row in rows]
    expected = []
    for id, one in zip(ids, responses, strict=True):
        expected.append((id, label := answers.get(id, one.label)))
        if id in answers and label is not None:
            review = _review_of(one, label)
            counts["settled" if one.votes and one.label is None else review] += 1
            at, spelled = one.place.row, dataset.spelling(one, label)
            values[at] = _with_answer(values[at], rows[at], one, spelled, review)
    path = out or _free_name(spec)
    if path.exists():
        raise UsageError(f"{path} exists, and is never overwritten. Give another --out.")
    _write_copy(path, values, spec, expected, semicolons=rows[0].decimal_comma)
    found = {review: counts[review] for review in ("confirmed", "corrected", "picked", "settled")}
    return {"format_version": FORMAT_VERSION, "copy": short_path(path), **found, "split": split}


def describe(found: Mapping[str, Any], result: Mapping[str, Any]) -> Iterator[str]:
    yield printable(
        f"{found['copy']}: {counted(found['corrected'], 'label')} corrected, "
        f"{found['confirmed']:,} confirmed and {found['picked']:,} new. The original is unchanged."
    )
    if found["settled"]:
        yield f"The review settled a tie between raters in {counted(found['settled'], 'row')}."
    if found["split"]:
        yield f"Left unchanged, since the sheets' votes tie: {counted(found['split'], 'row')}."
    name, options = result["benchmark"], _without(result["data_options"], ("path", *_HUB_OPTIONS))
    options |= {} if name == result["kind"] else {"kind": result["kind"]}
    is_known = not options or options.items() <= find_config().settings.bench.get(name, {}).items()
    value = found["copy"] if is_known else json.dumps(options | {"path": found["copy"]})
    flag = shlex.quote(f"{name}={value}")
    yield printable(
        f"To use the copy, set it as the path in the config, or run with --rm-bench {flag}. "
        f"Keep its column {REVIEW_COLUMN}. If you have a baseline, record it again with the "
        "baseline's model."
    )


def _data_spec(result: Mapping[str, Any], data: Path | None) -> BenchSpec:
    name, options = result["benchmark"], result.get("data_options")
    if options is None:
        raise UsageError("These results are from an older rmtests. Run the model again.")
    if data:
        options = _without(options, _HUB_OPTIONS) | {"path": str(data.absolute())}
    if not options.keys() & {"path", "dataset"}:
        raise UsageError(f"The rows of {name} came from Python. Save them, and add --data FILE.")
    return BenchSpec(name, result["kind"], options, find_config().folder)


def _without(options: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in keys}


def _load(spec: BenchSpec) -> tuple[LabelDataset, list[Rated]]:
    benchmark = BENCHMARKS.load(spec.kind)(spec, Abilities(scores=True))
    dataset: LabelDataset = benchmark.dataset_type(spec.name, spec.folder, benchmark.options)
    return dataset, dataset.read_responses()


def _id_of(one: Rated) -> str:
    return row_id(prompt_text(one.prompt), str(one.texts[0]), one.info.context.criterion)


def _answers(
    sheets: Sequence[Path], options: FileOptions, known: set[str], dataset: LabelDataset
) -> tuple[dict[str, float], int]:
    """Each row's label by all sheets, and the number of rows on which they are evenly split."""
    words = "pass or fail" if dataset.pass_fail else "a number"

    def parse(text: str, row: Row) -> float | None:
        label = parse_label(text, "label", row, dataset.label_values)
        if label is None:
            return None
        if label not in (0, 1) if dataset.pass_fail else type(label) is bool:
            raise row.error(f"'label' is '{printable(text, 40)}'. Write {words}, or nothing.")
        return float(label)

    votes: dict[str, list[float]] = {}
    for path in sheets:
        for id, label in read_answers(path, "label", known, parse, options, words)[0].items():
            votes.setdefault(id, []).append(label)
    settled = {id: final for id in votes if (final := dataset.consensus(votes[id])) is not None}
    return settled, len(votes) - len(settled)


def _review_of(one: Rated, label: float) -> Review:
    """A row that was once "picked" or "corrected" stays so in later reviews."""
    if one.review == "picked" or (one.label is None and not one.votes):
        return "picked"
    return "corrected" if label != one.label or one.review == "corrected" else "confirmed"


def _with_answer(values: dict[str, Any], row: Row, one: Rated, label: Any, review: Review) -> Any:
    """Writes the label to its column. Without one, it goes into the review's column."""
    place = one.place
    if place.keys:
        values = put(values, place.keys, label, row)
    mark = review if place.keys else f"{review}: {label}"
    if place.name:
        earlier = parse_json(values.get(REVIEW_COLUMN), row)
        marks = (earlier if isinstance(earlier, dict) else {}) | {place.name: mark}
        mark = json.dumps(marks, ensure_ascii=False)
    return put(values, [REVIEW_COLUMN], mark, row)


def _free_name(spec: BenchSpec) -> Path:
    """An unused name beside the original, which may be a copy, a folder or on the Hub."""
    source = spec.folder / Path(spec.options.get("path") or spec.name).expanduser()
    name = source.name.removesuffix(".gz")
    suffix = f".{format_of(Path(name)) or 'jsonl'}"
    stem = (Path(name).stem if format_of(source) else name).partition(".reviewed")[0]
    names = (f"{stem}.reviewed{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
    return next(path for path in map(source.with_name, names) if not path.exists())


def _write_copy(
    path: Path,
    rows: Sequence[dict[str, Any]],
    spec: BenchSpec,
    expected: Sequence[tuple[str, float | None]],
    *,
    semicolons: bool,
) -> None:
    """The copy is kept only if the data's own options read the same texts and the new labels."""
    options = _without(spec.options, (*_HUB_OPTIONS, "format"))
    file_options = FileOptions(**{k: options[k] for k in options.keys() & FileOptions.model_fields})
    draft = path.with_name(f".{path.name}").absolute()
    try:
        with writing(path, "--out"):
            draft.write_bytes(as_file(rows, path, file_options, semicolons=semicolons))
            copied = _load(BenchSpec(spec.name, spec.kind, options | {"path": draft}))[1]
            if [(_id_of(one), one.label) for one in copied] != expected:
                raise UsageError(
                    f"The format of {path} would change some rows. Set --out to a .jsonl file."
                )
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
