"""The case browser's data: compressed, with each text once, and cut to a size that still opens.

static/store.js reads it.
"""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rmtests.core.cases import CaseLine, responses_of
from rmtests.core.messages import REASONING_FIELDS
from rmtests.reports.benchmarks import CHANGE, SCORES
from rmtests.reports.changes import cells_by_change
from rmtests.reports.kinds import BenchView
from rmtests.reports.summary import RunView
from rmtests.results.document import BenchComparison

# Past any of these, the least informative cases are left out.
MAX_BYTES = 14_000_000
MAX_CASES = 30_000
MAX_CHARACTERS = 100_000_000
# The report quotes the prompts of this many cells of each kind of change.
MAX_QUOTED_CELLS = 3

_MAX_TEXT_CHARACTERS = 200_000
# The browser unpacks only the blocks that hold something which it shows.
_CHARACTERS_PER_BLOCK = 200_000
_COMPRESSION_LEVEL = 3
# About what a row of the index, or an answer, takes beside its texts.
_BYTES_PER_ROW = 24
# A larger margin is too near the end of what a float can hold to be put on an axis.
_MAX_MARGIN = 1e100
# An answer with only these fields says nothing that the case's `scores` do not.
_SCORE_FIELDS = {"kind", "response", "score"}
# These fields of a case reach the browser unchanged.
_COPIED_FIELDS = ("label", "labels", "pass_fail", "criterion", "baseline", "credit")
_NOT_MISSES = ("correct", "unlabelled", "inapplicable")
_SPEAKER_FIELDS = ("role", "name", "tool_call_id")
_MAX_JSON_LINE = 80
# JSON in ASCII is faster to write, and can hold a lone surrogate.
_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=str).encode

# A part of a turn: its kind ("words", "reasoning", "call", "tools" or "field"), title and text.
_TurnPart = tuple[str, str, str]


def pack_cases(runs: Sequence[RunView]) -> "Pack":
    """Pack the cases, and give each benchmark its margins and the prompts that the report quotes.

    The cases are never held in memory, and are read only once if they all fit.
    """
    pack = Pack(runs)
    too_many = sum(run.cell_count for run in runs) > MAX_CASES
    ranks: list[tuple[int, int]] = []
    seen = Counter[object]()
    for bench, case in _cases(runs):
        if (margin := _margin(case)) is not None:
            bench.margins.append(margin)
        if case["id"] in pack.quoted:
            bench.keep_prompt(case)
        # Within a tier, each subset and outcome gets its turn.
        tier = pack.tier(bench, case)
        stratum = tier, bench, case["subset"], case["outcome"]
        seen[stratum] += 1
        ranks.append((tier, seen[stratum]))
        if not too_many:
            pack.add(bench, case, margin)
    if too_many:
        pack = _pack_best(runs, ranks, MAX_CASES)
    while pack.overflowed:
        pack = _pack_best(runs, ranks, len(pack.rows))
    pack.end_block()
    return pack


def browser_settings(runs: Sequence[RunView]) -> dict[str, object]:
    benches = [bench for run in runs for bench in run.benches.values()]
    return {
        "runs": {
            run.label: {
                "name": run.summary["name"],
                "command": run.summary["command"],
                "baseline": run.comparison["baseline"] if run.comparison else None,
                "benches": {name: _bench_settings(bench) for name, bench in run.benches.items()},
            }
            for run in runs
        },
        "kinds": {key: name for bench in benches for key, name in bench.FILTERS.items()},
    }


def _bench_settings(bench: BenchView) -> dict[str, object]:
    return {
        "threshold": bench.threshold,
        "subsetGroups": bench.prefix_groups(),
        "isGroup": bench.result["kind"] == "groups",
        "weights": [(part["name"], part["weight"]) for part in bench.result.get("components", ())],
    }


class Pack:
    """An index for the list and its filters, and blocks with the cases' answers and texts."""

    def __init__(self, runs: Sequence[RunView]) -> None:
        # The number of each block's first case and first text, and its content.
        self.blocks: list[tuple[int, int, str]] = []
        # The cases that are not in it, counted by run, benchmark and outcome.
        self.left_out: Counter[tuple[str, str, str]] = Counter()
        # Whether a case was added after a limit was reached.
        self.overflowed = False
        # The ids of the cells whose prompts the report quotes.
        self.quoted: set[str] = set()
        # Each cell's kind of change, and the Kind filters of the traits that it shows.
        self._changes: dict[tuple[BenchView, str], str] = {}
        self._traits: dict[tuple[BenchView, str], list[str]] = {}
        self._regressed: set[tuple[str, str]] = set()
        for run in runs:
            for name, bench in run.benches.items():
                self._mark_cells(bench, run.changes.get(name))
        # The index. Cases that the filters cannot tell apart share a class.
        self.rows: list[tuple[str, int, float | None]] = []
        self._classes: list[dict[str, object]] = []
        self._class_numbers: dict[object, int] = {}
        self._text_numbers: dict[str, int] = {}
        # The next block.
        self._details: list[dict[str, object]] = []
        self._texts: list[str] = []
        self._block_characters = self._characters = self._bytes = 0

    def index(self) -> str:
        return _compress({"classes": self._classes, "cases": self.rows})

    def tier(self, bench: BenchView, case: CaseLine) -> int:
        """0 for a case that regressed in any run or shows a trait, 1 for a miss, 2 for the rest."""
        is_first = bench.FIRST_FILTER and bench.FIRST_FILTER in bench.filters_of(case)
        cell = case["id"]
        if is_first or (bench.name, cell) in self._regressed or (bench, cell) in self._traits:
            return 0
        return 2 if case["outcome"] in _NOT_MISSES else 1

    def add(self, bench: BenchView, case: CaseLine, margin: float | None) -> None:
        is_too_large = self._bytes >= MAX_BYTES or self._characters >= MAX_CHARACTERS
        if is_too_large or len(self.rows) >= MAX_CASES:
            self.overflowed = True
            return
        self.rows.append((case["id"], self._class_number(bench, case), margin))
        self._details.append(self._detail(case))
        self._bytes += len(case["id"]) + _BYTES_PER_ROW
        self._block_characters += _BYTES_PER_ROW * len(case["answers"])
        if self._block_characters >= _CHARACTERS_PER_BLOCK:
            self.end_block()

    def end_block(self) -> None:
        content = _compress({"details": self._details, "texts": self._texts})
        first_text = len(self._text_numbers) - len(self._texts)
        self.blocks.append((len(self.rows) - len(self._details), first_text, content))
        self._bytes += len(content)
        self._characters += self._block_characters
        self._details, self._texts, self._block_characters = [], [], 0

    def _mark_cells(self, bench: BenchView, change: BenchComparison | None) -> None:
        effects = [(SCORES, effect) for effect in bench.result["traits"]]
        if change:
            effects += ((CHANGE, effect) for effect in change["explanations"] or ())
            self._regressed.update((bench.name, cell) for cell in change["broken"])
            for kind, cells in cells_by_change(change).items():
                self._changes.update(((bench, cell), kind) for cell in cells)
                self.quoted.update(cells[:MAX_QUOTED_CELLS])
        for explained, effect in effects:
            for cell in effect["cases"]:
                self._traits.setdefault((bench, cell), []).append(explained + effect["trait"])

    def _class_number(self, bench: BenchView, case: CaseLine) -> int:
        cell, subset, slices, outcome = case["id"], case["subset"], case["slices"], case["outcome"]
        change = self._changes.get((bench, cell), "")
        kinds = (*bench.filters_of(case), *self._traits.get((bench, cell), ()))
        key = bench, subset, tuple(slices.items()), outcome, change, kinds
        if (number := self._class_numbers.get(key)) is None:
            number = self._class_numbers[key] = len(self._classes)
            scope = {"run": bench.run, "bench": bench.name, "subset": subset, "slices": slices}
            result = {"outcome": outcome, "miss": outcome not in _NOT_MISSES, "change": change}
            priority = int(bench.FIRST_FILTER in kinds)
            self._classes.append({**scope, **result, "kinds": kinds, "priority": priority})
            self._bytes += len(repr(self._classes[-1]))
        return number

    def _detail(self, case: CaseLine) -> dict[str, object]:
        """The case with each text replaced by its number."""
        responses, answers = responses_of(case), []
        columns = case.get("columns", {}).items()
        trajectories = case.get("trajectories") or [None] * len(responses)
        detail: dict[str, object] = {
            "prompt": self._content(case["prompt"], case.get("messages"), case.get("tools")),
            "responses": list(map(self._content, responses, trajectories)),
            "columns": [[name, self._text_number(_as_text(value))] for name, value in columns],
            "chosen": len(case["chosen"]),
            "steps": list(map(self._text_number, case.get("steps", ()))),
            "error": self._text_number(case["error"]) if "error" in case else None,
        }
        # By text, because equal responses may have been scored only once.
        scores = {}
        for answer in case["answers"]:
            if "score" in answer:
                scores[responses[answer["response"]]] = answer["score"]
            if "reply" in answer:
                answers.append({**answer, "reply": self._text_number(answer["reply"])})
            elif not answer.keys() <= _SCORE_FIELDS:
                answers.append({**answer})
        detail["scores"], detail["answers"] = list(map(scores.get, responses)), answers
        return detail | {field: case.get(field) for field in _COPIED_FIELDS if field in case}

    def _content(
        self, text: str, messages: list[dict[str, Any]] | None, tools: list[Any] | None = None
    ) -> object:
        """A plain text's number, or the turns of a conversation."""
        if not messages:
            return self._text_number(text)
        return [
            [speaker, [[kind, title, self._text_number(words)] for kind, title, words in parts]]
            for speaker, parts in _turns(messages, tools)
        ]

    def _text_number(self, text: str) -> int:
        if (more := len(text) - _MAX_TEXT_CHARACTERS) > 0:
            text = f"{text[:_MAX_TEXT_CHARACTERS]}\n[{more:,} more characters are in cases.jsonl]"
        if (number := self._text_numbers.get(text)) is None:
            number = self._text_numbers[text] = len(self._text_numbers)
            self._texts.append(text)
            self._block_characters += len(text)
        return number


def _pack_best(runs: Sequence[RunView], ranks: Sequence[tuple[int, int]], room: int) -> Pack:
    """Packs a tenth fewer cases than `room`, since the best may be larger than the average."""
    best = set(sorted(range(len(ranks)), key=ranks.__getitem__)[: room * 9 // 10])
    pack = Pack(runs)
    for position, (bench, case) in enumerate(_cases(runs)):
        if position in best:
            pack.add(bench, case, _margin(case))
        else:
            pack.left_out[bench.run, bench.name, case["outcome"]] += 1
    return pack


def _cases(runs: Sequence[RunView]) -> Iterator[tuple[BenchView, CaseLine]]:
    return ((run.benches[case["bench"]], case) for run in runs for case in run.cases())


def _margin(case: CaseLine) -> float | None:
    """The lowest chosen score minus the highest rejected one, if every response has a score."""
    scores = [score for answer in case["answers"] if (score := answer.get("score")) is not None]
    chosen = len(case["chosen"])
    if not 0 < chosen < len(scores) == len(case["answers"]):
        return None
    margin = min(scores[:chosen]) - max(scores[chosen:])
    return margin if abs(margin) < _MAX_MARGIN else None


def _compress(value: object) -> str:
    return base64.b64encode(zlib.compress(_json(value).encode(), _COMPRESSION_LEVEL)).decode()


def _turns(
    messages: Sequence[Mapping[str, Any]], tools: Sequence[Any] | None
) -> Iterator[tuple[str, list[_TurnPart]]]:
    """Messages as the turns that the case browser draws, each with its speaker."""
    if tools:
        yield "tools", [("tools", _function_of(tool)[0], _as_text(tool)) for tool in tools]
    for message in messages:
        speaker = " · ".join(_as_text(message[key]) for key in _SPEAKER_FIELDS if message.get(key))
        yield speaker, list(_turn_parts(message))


def _turn_parts(message: Mapping[str, Any]) -> Iterator[_TurnPart]:
    for name, value in message.items():
        if name in REASONING_FIELDS:
            yield ("reasoning", "Reasoning", _as_text(value))
        elif name not in (*_SPEAKER_FIELDS, "content", "tool_calls"):
            yield ("field", name, _as_text(value))
    calls = message.get("tool_calls") or []
    if message["content"] or not calls:
        yield ("words", "", message["content"])
    for call in calls if isinstance(calls, list) else [calls]:
        name, function = _function_of(call)
        yield ("call", f"Calls {name}", _as_text(function.get("arguments", call)))


def _function_of(entry: object) -> tuple[str, Mapping[str, Any]]:
    """The name and fields of a tool or a call, with or without OpenAI's wrapper."""
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    fields = function if isinstance(function, dict) else {}
    return str(fields.get("name", "a tool")), fields


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= _MAX_JSON_LINE else json.dumps(value, ensure_ascii=False, indent=2)
