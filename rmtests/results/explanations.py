"""Explanations from the cases' texts: the traits behind a result, and each case's baseline."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rmtests.core.cases import BaselineCase, CaseLine, responses_of
from rmtests.core.text import digest
from rmtests.results.comparison import Side
from rmtests.results.document import Comparison
from rmtests.results.folder import Results
from rmtests.results.pairing import PairedCell, pair, paired_cells
from rmtests.traits.analysis import TraitAnalysis
from rmtests.traits.corpus import Corpus

# By benchmark and id.
_Cells = Mapping[str, Mapping[str, PairedCell]]


def add_explanations(
    results: Results, baseline: Side | None, new: Side, counted: Mapping[str, Corpus]
) -> Results:
    """Fill in `traits` and `explanations`, and give each changed case its baseline's outcome.

    `counted` has the texts of the benchmarks whose traits were counted during the run.
    """
    comparison = results.regression
    cells = _measured_cells(baseline, new) if baseline and comparison else {}
    for name, result in results.benches.items():
        if not (new.problems or results.summary["shard"]):
            lines = (line for line in results.cases() if line["bench"] == name)
            analysis = TraitAnalysis.of(lines, counted.get(name))
            result["traits"] = analysis.paid_for()
            if comparison and name in cells:
                before = {id: cell.before.credit for id, cell in cells[name].items()}
                comparison["benchmarks"][name]["explanations"] = analysis.explain(before)
    return _with_baseline(results, baseline, cells) if baseline and cells else results


def explain_diff(comparison: Comparison, baseline: Side, new: Side) -> None:
    """Fill in `explanations`, from the texts of whichever side is a results folder."""
    if baseline.problems or new.problems or not (lines := new.cases or baseline.cases):
        return
    sides = (baseline, new) if new.cases else (new, baseline)
    for name, cells in _measured_cells(*sides).items():
        # For each id, the baseline's grade and then the new one.
        grades = {
            id: (cell.before, cell.after) if new.cases else (cell.after, cell.before)
            for id, cell in cells.items()
        }
        analysis = TraitAnalysis.of(
            {**line, "credit": grades[line["id"]][1].credit}
            for line in lines()
            if line["bench"] == name and line["id"] in grades
        )
        before = {id: old.credit for id, (old, _) in grades.items()}
        comparison["benchmarks"][name]["explanations"] = analysis.explain(before)


def _measured_cells(baseline: Side, new: Side) -> _Cells:
    return {
        name: {
            cell.id: cell
            for cell in paired_cells(pair(baseline.snapshots[name], now, baseline.name), now)
            if cell.after.outcome.measured
        }
        for name, now in new.snapshots.items()
        if name in baseline.snapshots
    }


def _with_baseline(results: Results, baseline: Side, cells: _Cells) -> Results:
    changed = {(name, id): c for name, each in cells.items() for id, c in each.items() if c.change}
    stored = baseline.cases() if baseline.cases and changed else ()
    scores = {_texts_digest(line): _scores(line) for line in stored}

    def cases() -> Iterator[CaseLine]:
        for line in results.cases():
            if cell := changed.get((line["bench"], line["id"])):
                before = cell.before
                line["baseline"] = BaselineCase(outcome=before.outcome.value, credit=before.credit)
                if found := scores.get(_texts_digest(line)):
                    line["baseline"]["scores"] = found
            yield line

    return replace(results, cases=cases)


def _texts_digest(line: CaseLine) -> str:
    """A digest of the case's texts. It finds the baseline's case, whose id may differ."""
    return digest(line["bench"], line["prompt"], line.get("criterion"), responses_of(line))


def _scores(line: CaseLine) -> list[float]:
    """The score of each response. Empty if any has none."""
    given = {a["response"]: a.get("score") for a in line["answers"] if "response" in a}
    scores = [given.get(place) for place in range(len(responses_of(line)))]
    return [] if None in scores else [score for score in scores if score is not None]
