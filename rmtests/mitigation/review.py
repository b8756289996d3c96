"""`rmtests review`: the command, and for pairs a blind sheet and its agreement with the model.

No key is stored. A row's id and the order of its responses follow from its texts, and the run's
results give the rest again when the sheet comes back.
"""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from rmtests.core.cases import CaseLine
from rmtests.core.errors import UsageError
from rmtests.core.options import validated
from rmtests.core.questions import Verdict
from rmtests.core.text import counted, digest, printable, printable_lines, suggestion
from rmtests.data.source import FileOptions, Row
from rmtests.mitigation import label_review
from rmtests.mitigation.sheets import FORMAT_VERSION, read_answers, write_sheet
from rmtests.reports import console, wording
from rmtests.reports.benchmarks import INTERVAL
from rmtests.reports.view import TableView
from rmtests.results.folder import Results, read_results
from rmtests.run.folders import find_results
from rmtests.stats.intervals import mean_interval

_DEFAULT_ROWS = 30
_NOT_DRAWN = "other rows"
_LABELS: dict[str, Verdict] = {"a": "A", "b": "B"}
_LABELS |= dict.fromkeys(("tie", "equal", "same", "a=b"), "tie")
_ALLOWED = "A, B or tie"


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
        """A and B, in an order that depends neither on the label nor on the model."""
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


def draw_sheet(given: str, bench: str | None, path: Path, rows: int | None) -> None:
    results, rows = read_results(find_results(given)), rows or _DEFAULT_ROWS
    if labelled := _labelled_bench(results, bench):
        drawn = label_review.draw_sheet(results, labelled, path, rows)
    else:
        drawn = _draw_pairs(results, bench, path, rows)
    print(printable_lines(f"{path}: {drawn}, save it as CSV in UTF-8, and run:"))
    words = ["rmtests", "review", given, *(["--bench", bench] if bench else [])]
    print(printable(shlex.join([*words, "--read", str(path)])))


def read_sheets(given: str, paths: Sequence[Path], flags: Mapping[str, Any]) -> None:
    results, bench = read_results(find_results(given)), flags["bench"]
    options = validated(FileOptions, {"encoding": flags["encoding"], "quoted": True}, "--encoding")
    if labelled := _labelled_bench(results, bench):
        files = {"data": flags["data"], "out": flags["out"]}
        found = label_review.read_sheets(results, labelled, paths, options, **files)
        lines = label_review.describe(found, results.benches[labelled])
        print(json.dumps(found, indent=2) if flags["as_json"] else "\n".join(lines))
        return
    if given_flag := next((f"--{name}" for name in ("out", "data") if flags[name]), None):
        raise UsageError(f"{given_flag} has no effect when a sheet of pairs is read. Remove it.")
    pairs = judged_pairs(_cases(results, bench))
    sheets: list[dict[str, Any]] = []
    for path in paths:
        labels, blank = read_answers(path, "better", pairs, _parse_verdict, options, _ALLOWED)
        sheets.append({"unlabelled": blank, "groups": agreement(pairs, labels)})
    if flags["as_json"]:
        print(json.dumps({"format_version": FORMAT_VERSION, "sheets": sheets}, indent=2))
        return
    for path, sheet in zip(paths, sheets, strict=True):
        print(printable(f"{path}: {counted(sheet['unlabelled'], 'row')} without a label."))
        console.show([_agreement_table(sheet["groups"])])
    print("These rows are extreme cases, so the agreement is not the model's accuracy.")


def _labelled_bench(results: Results, bench: str | None) -> str | None:
    """The benchmark of labels or groups to review. None for pairs, which are the default."""
    if bench and bench not in results.benches:
        raise UsageError(f"--bench: the run has no {bench!r}. {suggestion(bench, results.benches)}")
    names = [bench] if bench else list(results.benches)
    labelled = [name for name in names if results.benches[name]["kind"] in ("labels", "groups")]
    if len(labelled) < len(names):
        return None
    if len(labelled) > 1:
        raise UsageError(f"The run has {', '.join(labelled)}. Choose one with --bench.")
    return next(iter(labelled), None)


def _cases(results: Results, bench: str | None) -> Iterator[CaseLine]:
    return (case for case in results.cases() if bench in (None, case["bench"]))


def _draw_pairs(results: Results, bench: str | None, path: Path, rows: int) -> str:
    drawn = drawing_order(judged_pairs(_cases(results, bench)).values())[:rows]
    seed = results.summary["provenance"]["seed"]
    lines = [
        {"id": p.id, "prompt": p.prompt, "response_a": p.shown[0], "response_b": p.shown[1]}
        for p in sorted((pair for _, pair in drawn), key=lambda pair: digest(seed, pair.id))
    ]
    write_sheet(path, lines, "better")
    groups = ", ".join(f"{n:,} {group}" for group, n in Counter(g for g, _ in drawn).items())
    what = f"{counted(len(drawn), 'row')} ({groups}), shuffled."
    return f"{what}\nWrite {_ALLOWED} in the column 'better'"


def _parse_verdict(given: str, row: Row) -> Verdict | None:
    label = _LABELS.get(re.sub(r"^response|[\s_.]", "", given))
    if given and label is None:
        raise row.error(f"'better' is '{printable(given, 40)}'. Write {_ALLOWED}, or nothing.")
    return label


def judged_pairs(cases: Iterable[CaseLine]) -> dict[str, JudgedPair]:
    """Every pair of responses that the model scored or compared, by id."""
    pairs = {p.id: p for case in cases for p in _pairs_of(case) if p.chosen != p.rejected}
    if not pairs:
        raise UsageError(
            "This run has no scored or compared pairs of responses. Use a valid run of a "
            "preference benchmark, or choose its labels or groups with --bench."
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
            picks = [v["a" if v["verdict"] == "A" else "b"] for v in votes if v["verdict"] != "tie"]
            yield JudgedPair(*about, picks.count(chosen) - picks.count(rejected))


def drawing_order(pairs: Iterable[JudgedPair]) -> list[tuple[str, JudgedPair]]:
    """A pair for each prompt, from each group in turn. A sheet takes the first rows."""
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
            if pair := next((pair for pair in queue if (pair.prompt or pair.id) not in seen), None):
                seen.add(pair.prompt or pair.id)
                order.append((name, pair))
            else:
                del queues[name]
    return order


def agreement(pairs: Mapping[str, JudgedPair], labels: Mapping[str, Verdict]) -> dict[str, Any]:
    """For each group and for all rows: how often a label is the model's pick, and the data's."""
    group_of = {pair.id: group for group, pair in drawing_order(pairs.values())}
    rows: dict[str, list[tuple[JudgedPair, Verdict]]] = {
        name: [] for name in (*group_of.values(), _NOT_DRAWN, "all")
    }
    for id, label in labels.items():
        for name in (group_of.get(id, _NOT_DRAWN), "all"):
            rows[name].append((pairs[id], label))
    return {name: _agreement(own) for name, own in rows.items() if own}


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
