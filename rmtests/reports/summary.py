"""A run or a diff from top to bottom, in the order that the terminal and Markdown share."""

from collections.abc import Iterator, Mapping

from rmtests.core.text import counted, listed
from rmtests.reports import changes, probes, wording
from rmtests.reports.benchmarks import (
    caveats,
    full_bench_section,
    headlines_table,
    short_bench_section,
    weakest_line,
)
from rmtests.reports.run import (
    RunView,
    gates_table,
    next_step,
    other_gates,
    run_warnings,
    skipped_gates,
    usage,
    verdict_lines,
)
from rmtests.reports.view import Block, Entry, Example, Note, Passage, Section, TableView, badge
from rmtests.results.document import Diff
from rmtests.results.folder import Results
from rmtests.results.ranking import Ranked, Ranking

# The rows of a table in the report and with `-v`.
MAX_ROWS = 100
# The rows of a table in a summary, from its longest version to its shortest.
_ROW_LIMITS = (24, 12, 8, 6, 5, 4, 3, 2, 1, 0)
_MAX_CHANGED_CELLS = 10
_MIN_CAUSES = 5
_MIN_ROWS_FOR_BENCH_SECTIONS = 4
_MAX_CELLS_WITH_ANSWERS = 3
_REPLY_END_CHARACTERS = 250


def short_versions(run: RunView) -> Iterator[list[Block]]:
    """Ever shorter summaries. A caller takes the first that fits, or else the last."""
    answers = [*_answers(run)]
    for max_rows in _ROW_LIMITS:
        yield [*_short_sections(run, max_rows), *answers, *_closing(run, max_rows)]


def full(run: RunView) -> Iterator[Block]:
    yield from (full_bench_section(bench, MAX_ROWS) for bench in run.benches.values())
    if len(run.benches) > 1:
        yield Section("", [headlines_table([*run.benches.values()], MAX_ROWS)])
    if run.comparison:
        yield changes.full_section(run.comparison, run.benches, MAX_ROWS, _MAX_CHANGED_CELLS)
    if run.probes:
        yield probes.full_section(run.probes)
    yield from _answers(run)
    yield from _closing(run, max(MAX_ROWS, len(run.summary["gates"])))


def diff(document: Diff, results: Mapping[str, Results], max_cells: int) -> Iterator[Block]:
    """`results` holds, by name, the sides that are not snapshots."""
    for comparison in document["comparisons"]:
        with_texts = results.get(comparison["name"]) or results.get(comparison["baseline"])
        benches = RunView(with_texts).benches if with_texts else {}
        yield changes.full_section(comparison, benches, MAX_ROWS, max_cells, table=False)
    yield from (Section("", [table]) for table in changes.side_by_side(document, MAX_ROWS))
    yield Note(["Verdict:", badge(document["verdict"]), ".", document["reason"]], one_line=True)


def _short_sections(run: RunView, max_rows: int) -> Iterator[Section]:
    benches = [*run.benches.values()]
    if max_rows >= _MIN_ROWS_FOR_BENCH_SECTIONS or (max_rows > 1 and len(benches) == 1):
        yield from (short_bench_section(bench, max_rows) for bench in benches)
    else:
        weakest = (note for bench in benches if max_rows for note in weakest_line(bench))
        warnings = (note for bench in benches for note in caveats(bench, 1))
        yield Section("", [headlines_table(benches, MAX_ROWS), *weakest, *warnings])
    if run.comparison:
        yield changes.short_section(run.comparison, run.benches, max_rows)
    if run.probes:
        yield probes.short_section(run.probes, max_rows)


def _answers(run: RunView) -> Iterator[Section]:
    """The model's answers in a run of a few cells, since `--rm-cell` is used to see them."""
    if run.cell_count > _MAX_CELLS_WITH_ANSWERS:
        return
    blocks: list[Block] = []
    for case in run.cases():
        outcome = Entry(case["outcome"], tone=case["outcome"])
        blocks.append(Note([Entry(case["id"], style="name"), "is", outcome, "."]))
        for answer in case["answers"]:
            blocks.append(Note(run.benches[case["bench"]].describe_answer(case, answer), "item"))
            if reply := answer.get("reply"):
                blocks.append(Example([Passage("The reply ends", reply[-_REPLY_END_CHARACTERS:])]))
    yield Section("", blocks)


def _closing(run: RunView, max_rows: int) -> Iterator[Block]:
    gates = other_gates(run.summary)
    yield Note(usage(run.summary))
    yield gates_table(gates[:max_rows], run)
    if rest := [gate["verdict"] for gate in gates[max_rows:]]:
        counts = ", ".join(f"{rest.count(each):,} {each}" for each in dict.fromkeys(rest))
        yield Note(f"Other gates: {counts}.")
    yield from skipped_gates(run.summary)
    yield from run_warnings(run, max(1, max_rows))
    yield from verdict_lines(run, max(_MIN_CAUSES, max_rows))
    yield from next_step(run)


def ranking(document: Ranking) -> Iterator[Block]:
    ranked, share = document["ranking"], document["share"]
    on = counted(document["samples"], "sample")
    if document["prompts"] < document["samples"]:
        on += f" of {counted(document['prompts'], 'prompt')}"
    if ranked:
        headings: list[str | Entry] = [
            "model",
            "against the best",
            Entry(document["headline"] + (", %" if share else ""), "95% interval"),
            "difference",
            "cost",
        ]
        rows = [_ranked_row(one, share, best=one is ranked[0]) for one in ranked]
        yield TableView(headings, rows, f"{document['benchmark']}, on {on}", text_columns=2)
    if len(ranked) > 1:
        yield Note(_ranking_sentence(ranked))
        yield Note(f"The tests are paired, and corrected for {len(ranked):,} models.", "dim")
    for one in document["unranked"]:
        yield Note(f"{one['name']} is not ranked. {one['reason']}", "warning")
    yield from (Note(note) for note in document["notes"])


def _ranked_row(one: Ranked, share: bool, *, best: bool) -> list[str | Entry]:
    return [
        Entry(one["name"], style="name"),
        "best" if best else "worse" if one["differs_from_best"] else "cannot be told apart",
        Entry(wording.number(one["value"], share), wording.interval(one["interval"], share)),
        "" if best else wording.change(one["difference"], share),
        wording.NULL if one["cost"] is None else wording.dollars(one["cost"]),
    ]


def _ranking_sentence(ranked: list[Ranked]) -> str:
    best, *others = ranked
    if alike := [one["name"] for one in others if not one["differs_from_best"]]:
        return f"{best['name']} comes first, but cannot be told from {listed(alike, 12)}."
    return f"{best['name']} is better than every other model."
