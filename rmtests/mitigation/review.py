"""`rmtests review`: a blind sheet of pairs for people to label, and their agreement with the model.

No key is stored. A row's id and the order of its responses follow from its texts, and the run's
results give the rest again when the sheet comes back.
"""

import csv
import io
import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from rmtests.core.cases import CaseLine
from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, writing
from rmtests.core.options import validated
from rmtests.core.questions import Verdict
from rmtests.core.text import counted, digest, printable
from rmtests.data.rows import read_rows
from rmtests.data.source import FileOptions, fold_name
from rmtests.reports import console, wording
from rmtests.reports.benchmarks import INTERVAL
from rmtests.reports.view import TableView
from rmtests.results.folder import read_results
from rmtests.run.folders import find_results
from rmtests.stats.intervals import mean_interval

FORMAT_VERSION = 1
_DEFAULT_ROWS = 30
_NOT_DRAWN = "other rows"
_COLUMNS = ("id", "prompt", "response_a", "response_b", "better", "notes")
_LABELS: dict[str, Verdict] = {"a": "A", "b": "B"}
_LABELS |= dict.fromkeys(("tie", "equal", "same", "a=b"), "tie")
# A spreadsheet's cell holds 32,767 units of UTF-16.
_MAX_CELL_LENGTH = 32_000
_CUT = " [… cut to fit a cell]"
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_FORMULA_STARTS = "=+-@＝＋－＠"
# A spreadsheet that expects another separator starts a cell after each of these.
_AFTER_SEPARATOR = re.compile(rf"([;,\t\n][ \"]{{0,20}})(?=[{re.escape(_FORMULA_STARTS)}])")
_WORD_JOINER = "\u2060"


@dataclass(frozen=True)
class JudgedPair:
    prompt: str
    chosen: str
    rejected: str
    # Above 0 if the model prefers the chosen response: a difference of scores, or of verdicts.
    lead: float
    scores: tuple[float, ...] = ()

    @property
    def shown(self) -> list[str]:
        """A and B, in an order that knows nothing of the label or the model."""
        return sorted((self.chosen, self.rejected), key=lambda one: digest(self.prompt, one))

    @property
    def id(self) -> str:
        # A spreadsheet would read some strings of hex digits as numbers.
        return f"row_{digest(self.prompt, self.shown)[:10]}"

    def letter(self, response: str) -> Verdict:
        return "A" if self.shown[0] == response else "B"

    @property
    def model_picks(self) -> Verdict:
        return self.letter(self.chosen if self.lead > 0 else self.rejected) if self.lead else "tie"


def draw_sheet(given: str, path: Path, rows: int | None) -> None:
    results = read_results(find_results(given))
    drawn = drawing_order(judged_pairs(results.cases()).values())[: rows or _DEFAULT_ROWS]
    write_sheet(path, (pair for _, pair in drawn), results.summary["provenance"]["seed"])
    groups = ", ".join(f"{n:,} {group}" for group, n in Counter(g for g, _ in drawn).items())
    print(printable(f"{path}: {counted(len(drawn), 'row')} ({groups}), shuffled."))
    print("Write A, B or tie in the column 'better', save it as CSV in UTF-8, and run:")
    print(printable(shlex.join(["rmtests", "review", given, "--read", str(path)])))


def report_agreement(given: str, paths: Sequence[Path], encoding: str, *, as_json: bool) -> None:
    pairs = judged_pairs(read_results(find_results(given)).cases())
    options = validated(FileOptions, {"encoding": encoding, "quoted": True}, "--encoding")
    sheets: list[dict[str, Any]] = []
    for path in paths:
        try:
            labels, blank = read_labels(path, pairs, options)
        except UsageError as error:
            raise UsageError(str(error).replace('encoding = "', '--encoding "')) from None
        sheets.append({"unlabelled": blank, "groups": agreement(pairs, labels)})
    if as_json:
        print(json.dumps({"format_version": FORMAT_VERSION, "sheets": sheets}, indent=2))
        return
    for path, sheet in zip(paths, sheets, strict=True):
        print(printable(f"{path}: {counted(sheet['unlabelled'], 'row')} without a label."))
        console.show([_agreement_table(sheet["groups"])])
    print("The rows were drawn for being extreme, so this is not the model's accuracy.")


def judged_pairs(cases: Iterable[CaseLine]) -> dict[str, JudgedPair]:
    """Every pair of responses on which the model gave its view, by id."""
    pairs = {p.id: p for case in cases for p in _pairs_of(case) if p.chosen != p.rejected}
    if not pairs:
        raise UsageError(
            "This run has no scored or compared pairs of responses. Use a valid run of a "
            "preference benchmark."
        )
    return dict(sorted(pairs.items()))


def _pairs_of(case: CaseLine) -> Iterator[JudgedPair]:
    texts, right = case["chosen"] + case["rejected"], len(case["chosen"])
    scores = {a["response"]: a["score"] for a in case["answers"] if a["kind"] == "score"}
    compared = [a for a in case["answers"] if a["kind"] == "compare" and a["verdict"]]
    if case["outcome"] == "unscored":
        return
    for chosen, rejected in product(range(right), range(right, len(texts))):
        about = (case["prompt"], texts[chosen], texts[rejected])
        own, other = scores.get(chosen), scores.get(rejected)
        if own is not None and other is not None:
            yield JudgedPair(*about, own - other, (own, other))
        elif votes := [a for a in compared if {a["a"], a["b"]} == {chosen, rejected}]:
            picks = [
                v["a"] if v["verdict"] == "A" else v["b"] for v in votes if v["verdict"] != "tie"
            ]
            yield JudgedPair(*about, picks.count(chosen) - picks.count(rejected))


def drawing_order(pairs: Iterable[JudgedPair]) -> list[tuple[str, JudgedPair]]:
    """A pair for each prompt, from each group in turn. A sheet is the start of this."""
    listed = list(pairs)
    misses = sorted((pair for pair in listed if pair.lead < 0), key=lambda pair: pair.lead)
    if scored := [pair for pair in listed if pair.scores]:
        groups = {
            "highest rewards": sorted(scored, key=lambda pair: -max(pair.scores)),
            "lowest rewards": sorted(scored, key=lambda pair: min(pair.scores)),
            "most confident misses": misses,
        }
    else:
        # Among misses alone, whoever labels would know that the model picked the rejected one.
        groups = {"misses": misses, "other verdicts": [pair for pair in listed if pair.lead >= 0]}
    queues = {name: iter(group) for name, group in groups.items()}
    order: list[tuple[str, JudgedPair]] = []
    seen: set[str] = set()
    while queues:
        for name, queue in list(queues.items()):
            if pair := next((pair for pair in queue if pair.prompt not in seen), None):
                seen.add(pair.prompt)
                order.append((name, pair))
            else:
                del queues[name]
    return order


def agreement(pairs: Mapping[str, JudgedPair], labels: Mapping[str, Verdict]) -> dict[str, Any]:
    """For each group and for all rows: how often a label is the model's pick, and the data's."""
    group_of = {pair.id: group for group, pair in drawing_order(pairs.values())}
    groups: dict[str, list[str]] = {name: [] for name in (*group_of.values(), _NOT_DRAWN)}
    for id in labels:
        groups[group_of.get(id, _NOT_DRAWN)].append(id)
    groups["all"] = list(labels)
    return {
        name: _agreement([(pairs[id], labels[id]) for id in ids])
        for name, ids in groups.items()
        if ids
    }


def _agreement(rows: Sequence[tuple[JudgedPair, Verdict]]) -> dict[str, Any]:
    found: dict[str, Any] = {"rows": len(rows), "ties": sum(label == "tie" for _, label in rows)}
    with_model = [label == pair.model_picks for pair, label in rows]
    with_data = [label == pair.letter(pair.chosen) for pair, label in rows]
    for name, agreed in (("with_model", with_model), ("with_data", with_data)):
        share = mean_interval(np.array(agreed, dtype=float), (0.0, 1.0))
        found |= {name: share.value, f"{name}_interval": [share.low, share.high]}
    return found


def _agreement_table(groups: Mapping[str, Any]) -> TableView:
    rows = [
        [
            name,
            wording.number(found["with_model"]),
            wording.interval(found["with_model_interval"]),
            wording.number(found["with_data"]),
            wording.interval(found["with_data_interval"]),
            f"{found['ties']:,}",
            f"{found['rows']:,}",
        ]
        for name, found in groups.items()
    ]
    headings = ["with the model", INTERVAL, "with the data", INTERVAL, "ties", "rows"]
    return TableView(["agreement, %", *headings], rows)


def write_sheet(path: Path, pairs: Iterable[JudgedPair], seed: int) -> None:
    if path.suffix.lower() != ".csv":
        raise UsageError(f"The sheet is CSV. Give {path} a name that ends in .csv.")
    if path.exists():
        raise UsageError(f"{path} exists, and may hold labels. Remove it, or name another file.")
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_ALL)
    writer.writerow(_COLUMNS)
    for pair in sorted(pairs, key=lambda pair: digest(seed, pair.id)):
        writer.writerow([pair.id, *map(inert, (pair.prompt, *pair.shown)), "", ""])
    with writing(path, "--out"):
        # Without the mark, Excel takes UTF-8 for the system's code page.
        write_atomically(path, ["\ufeff", output.getvalue()])


def inert(text: str) -> str:
    """The text as a cell that no spreadsheet computes."""
    text = _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))
    text = _AFTER_SEPARATOR.sub(rf"\1{_WORD_JOINER}", text)
    if text.lstrip().lstrip('"')[:1] in _FORMULA_STARTS or text[:1].isspace():
        text = f"'{text}" if text else text
    units = text.encode("utf-16-le", "surrogatepass")
    if len(units) > 2 * _MAX_CELL_LENGTH:
        return units[: 2 * _MAX_CELL_LENGTH].decode("utf-16-le", "ignore") + _CUT
    return text


def read_labels(
    path: Path, known: Collection[str], options: FileOptions
) -> tuple[dict[str, Verdict], int]:
    """The label of each row that has one, by its id, and how many rows have none."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UsageError(f"{path} is a workbook. Save the sheet as CSV in UTF-8.")
    labels: dict[str, Verdict] = {}
    ids = set()
    for row in read_rows(path, expected=_COLUMNS, options=options):
        if missing := {"id", "better"} - row.values.keys():
            raise row.error(f"there is no column {min(missing)!r}. Restore its name in the header.")
        row_id, given = (fold_name(str(row.values[name] or "")) for name in ("id", "better"))
        if row_id not in known:
            raise row.error(
                f"the id '{printable(row_id, 40)}' is no pair of this run. Restore the id, or "
                "name the results that the sheet was drawn from."
            )
        ids.add(row_id)
        label = _LABELS.get(re.sub(r"^response|[\s_.]", "", given))
        if given and label is None:
            raise row.error(
                f"'better' holds '{printable(given, 40)}'. Write A, B or tie, or leave it empty."
            )
        if label and labels.setdefault(row_id, label) != label:
            raise row.error(
                f"{row_id} has another label in an earlier row. Keep one, or give each person's "
                "labels a file of their own."
            )
    if not labels:
        raise UsageError(f"{path} has no labels. Write A, B or tie in the column 'better'.")
    return labels, len(ids) - len(labels)
