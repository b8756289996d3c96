"""Gates: parse one, find the quantities that it names, and decide it."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from glob import escape
from typing import Any, Literal

from rmtests.core.errors import UsageError
from rmtests.core.text import counted, listed, printable, suggestion
from rmtests.stats.metrics import Bounds

Verdict = Literal["pass", "fail", "inconclusive", "invalid"]

FEW_SAMPLES = 30
ENDS: tuple[str, ...] = ("", "low", "high")
_MAX_GATE_CHARACTERS = 1000
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_CONDITION = re.compile(
    r"(>=|<=|==|>|<)\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,2})?)\s*(%?)$", re.A | re.I
)
_DIGITS = 12
_SKIP_CONFIGURED = "If the gate is in the config, --rm-skip-gate skips it."


@dataclass(frozen=True)
class Reading:
    """The value of a quantity in one run."""

    value: float | None
    interval: Bounds | None
    # None if the value is not estimated from samples, such as a cost.
    samples: int | None
    # The lowest and the highest value, over all outcomes of the missing cells.
    bounds: Bounds | None
    # Whether cells were missing.
    partial: bool = False
    # How many prompts the samples have, if they may share some.
    prompts: int | None = None
    # Why it has no value.
    null_because: str | None = None


@dataclass(frozen=True)
class Quantity:
    """Something that a gate can name: `rmbench` `.code` `.hard_acc` `.change` `.low`."""

    source: str
    scope: str
    # "overall", "subset", "slice" or "group". A lone `*` stands for the subsets.
    scope_kind: str
    # The metric's name.
    figure: str
    # "", "low" or "high".
    end: str = ""
    # Whether it lies between 0 and 1, and is shown as a percentage.
    share: bool = False
    # Why this run cannot give it.
    null_because: str | None = None
    # Whether it is the metric's paired change from the baseline.
    change: bool = False
    # The ends of its range.
    least: float = -math.inf
    most: float = math.inf

    @property
    def name(self) -> str:
        """The part of the path after the scope."""
        return ".".join(filter(None, (self.figure, "change" if self.change else "", self.end)))

    @property
    def path(self) -> str:
        return ".".join(filter(None, (self.source, self.scope, self.name)))


COST = Quantity("run", "", "overall", "cost")


@dataclass(frozen=True)
class Gate:
    target: str
    comparison: str
    threshold: float

    def __str__(self) -> str:
        return f"{self.target}{self.comparison}{self.threshold:.{_DIGITS}g}"

    @property
    def on_change(self) -> bool:
        return self.target.endswith((".change", ".change.low", ".change.high"))

    def matches(self, pattern: str) -> bool:
        """Whether a `--rm-skip-gate` glob names the gate, with or without its condition."""
        pattern = "".join(pattern.split())
        return any(fnmatchcase("".join(text.split()), pattern) for text in (self.target, str(self)))


@dataclass(frozen=True)
class Check:
    """The result of a gate, or of another check that can change the exit code."""

    name: str
    verdict: Verdict
    # One plain sentence.
    reason: str
    # Whether its test item fails. For an inconclusive check, a setting decides that.
    fails: bool
    # Further fields of its entry in gates.json.
    details: dict[str, Any]
    warning: str | None = None


def parse_gate(text: str, where: str = "--rm-gate", example: str = "rmbench.hard_acc>=0.5") -> Gate:
    found = _CONDITION.search(text.strip()) if len(text) <= _MAX_GATE_CHARACTERS else None
    target = text.strip()[: found.start()].strip() if found else ""
    if not found or "." not in target or target[-1] in "<>=!":
        raise UsageError(
            f"{where}: cannot read the gate '{printable(text, 200)}'. Write BENCHMARK.METRIC, an "
            f"operator (>=, <=, >, < or ==) and a number, all in quotes: '{example}'."
        )
    comparison, number, percent = found.groups()
    return Gate(target, comparison, float(number) / (100 if percent else 1))


def resolve_gates(
    gates: Iterable[Gate], quantities: Sequence[Quantity], remedy: str = _SKIP_CONFIGURED
) -> list[tuple[Gate, Quantity]]:
    """One gate for each quantity that they name. It is an error if the run cannot give one."""
    # Indexed, so that many gates on many slices take linear time. A subset comes before a group or
    # a slice that happens to have the same path.
    by_path = {quantity.path: [quantity] for quantity in reversed(quantities)}
    by_spelling: dict[str, list[Quantity]] = {}
    resolved: dict[Gate, Quantity] = {}
    for gate in gates:
        named = by_path.get(gate.target)
        if not named and "*" in gate.target:
            named = _globbed(gate.target, quantities)
        elif not named:
            by_spelling = by_spelling or _index_spellings(quantities)
            alike = by_spelling.get(_normalise(gate.target), [])
            named = alike if len(alike) == 1 else []
        if not named:
            raise _undecidable(gate, _why_unknown(gate.target, quantities), remedy)
        for quantity in named:
            if why := quantity.null_because:
                raise _undecidable(gate, f"{quantity.path} is null: {why}", remedy)
            _check_threshold(gate, quantity)
            resolved[replace(gate, target=quantity.path)] = quantity
    return list(resolved.items())


def _check_threshold(gate: Gate, quantity: Quantity) -> None:
    low, high = quantity.least, quantity.most
    if low <= gate.threshold <= high:
        return
    span = f"from {low:g} to {high:g}" if math.isfinite(high) else f"{low:g} or more"
    example = "For 2 points, write 0.02" if quantity.change else "For 55%, write 0.55"
    if not quantity.change and 1 < gate.threshold <= 100:
        example = f"For {gate.threshold:g}%, write {gate.threshold / 100:g}"
    remedy = example if high in (1, 2) else "Choose a threshold in that range"
    raise UsageError(
        f"The gate '{printable(str(gate))}' would give the same verdict for every model, because "
        f"{printable(quantity.path)} is {'a fraction' if quantity.share else 'always'} {span}. "
        f"{remedy}."
    )


def decide(gate: Gate, quantity: Quantity, reading: Reading, part: str | None = None) -> Check:
    """A gate passes or fails only if it would do so for all outcomes of the missing cells."""
    verdict = verdict_of(gate, reading.bounds)
    prompts = reading.samples if reading.prompts is None else reading.prompts
    unit = "samples" if prompts == reading.samples else "prompts"
    few = prompts is not None and prompts < FEW_SAMPLES and verdict != "invalid"
    reason = _reason(gate, quantity, reading, verdict)
    if prompts and unit == "prompts":
        reason += f" The {reading.samples:,} samples have {counted(prompts, 'distinct prompt')}."
    return Check(
        name=str(gate),
        verdict=verdict,
        reason=reason + (f" Subsample: {part}." if part else ""),
        fails=verdict != "pass",
        details={
            "figure": quantity.path,
            "benchmark": quantity.source,
            "scope": quantity.scope,
            "comparison": gate.comparison,
            "threshold": gate.threshold,
            "value": reading.value,
            "interval": reading.interval,
            "bounds": reading.bounds,
            "samples": reading.samples,
            "prompts": prompts,
            "share": quantity.share,
            "part": part,
        },
        warning=f"it is based on fewer than {FEW_SAMPLES} {unit} ({prompts})" if few else None,
    )


def verdict_of(gate: Gate, bounds: Bounds | None) -> Verdict:
    if bounds is None:
        return "invalid"
    low, high = (_snap(end, gate.threshold) for end in bounds)
    held = [_COMPARISONS[gate.comparison](end, gate.threshold) for end in (low, high)]
    if all(held):
        return "pass"
    return "invalid" if any(held) or low < gate.threshold < high else "fail"


def _snap(number: float, threshold: float) -> float:
    # A value such as 0.1 + 0.2 must equal the threshold 0.3. The tolerance is relative, since a
    # p-value or a margin may be far smaller than any fixed one.
    error = 10.0**-_DIGITS
    close = math.isclose(number, threshold, rel_tol=error, abs_tol=0 if threshold else error)
    return threshold if close else number


def format_near(number: float, gate: Gate) -> str:
    """The number in few digits, but enough to show on which side of the threshold it is."""
    number, digits = _snap(number, gate.threshold), max(3, len(f"{abs(number):.0f}"))
    while _side(float(f"{number:.{digits}g}"), gate) != _side(number, gate):
        digits += 1
    return f"{number:.{digits}g}"


def _side(number: float, gate: Gate) -> str:
    if number == gate.threshold:
        return "equal to"
    return "below" if number < gate.threshold else "above"


def _reason(gate: Gate, quantity: Quantity, reading: Reading, verdict: Verdict) -> str:
    def compared(number: float) -> str:
        side = _side(_snap(number, gate.threshold), gate)
        if side == "equal to":
            side = {">": "not above", "<": "not below"}.get(gate.comparison, side)
        return f"{format_near(number, gate)}, {side} {gate.threshold:.{_DIGITS}g}"

    def span(ends: Bounds) -> str:
        return " to ".join(format_near(end, gate) for end in ends)

    name, value, bounds = quantity.name, reading.value, reading.bounds
    if not reading.partial:
        if value is None:
            return f"{name} has no value: {reading.null_because or 'it was not measured.'}"
        if reading.interval and not quantity.end:
            return f"{name} is {compared(value)} (95% interval {span(reading.interval)})."
        return f"{name} is {compared(value)}."
    if value is None and verdict == "invalid":
        return f"{name} could not be measured, so the gate cannot be decided."
    found = "has no value" if value is None else f"is {format_near(value, gate)}"
    start = f"{name} {found} on the scored samples. With the unscored ones it"
    if bounds is None or verdict == "invalid":
        possible = span(bounds) if bounds else "anything"
        return f"{start} could be {possible}, so the gate cannot be decided."
    if _snap(bounds[1], gate.threshold) <= gate.threshold:
        return f"{start} is at most {compared(bounds[1])}."
    return f"{start} is at least {compared(bounds[0])}."


def _normalise(path: str) -> str:
    return re.sub(r"[\s_-]", "", path).casefold()


def _index_spellings(quantities: Sequence[Quantity]) -> dict[str, list[Quantity]]:
    """The quantities by normalised path, and a slice also by its path without the column."""
    found: dict[str, list[Quantity]] = {}
    for quantity in quantities:
        paths = [quantity.path]
        if quantity.scope_kind == "slice":
            paths.append(replace(quantity, scope=quantity.scope.partition(".")[2]).path)
        for spelling in set(map(_normalise, paths)):
            found.setdefault(spelling, []).append(quantity)
    return found


def _globbed(target: str, quantities: Sequence[Quantity]) -> list[Quantity]:
    """The subsets that match, or else the slices. A `*` never stands for a benchmark or metric."""
    found: dict[str, list[Quantity]] = {}
    for quantity in quantities:
        start, end = f"{quantity.source}.", f".{quantity.name}"
        if target.startswith(start) and target.endswith(end):
            pattern = "*".join(map(escape, target[len(start) : -len(end)].split("*")))
            if fnmatchcase(quantity.scope, pattern):
                found.setdefault(quantity.scope_kind, []).append(quantity)
    return found.get("subset") or found.get("slice", [])


def _why_unknown(target: str, quantities: Sequence[Quantity]) -> str:
    source = target.partition(".")[0]
    sources = list(dict.fromkeys(q.source for q in quantities if q.path != COST.path))
    if source not in sources and source == COST.source:
        return f"the only metric of the run itself is {COST.path}."
    if source not in sources and source == "bias":
        return "this run has no probes. Add the probe with --rm-probes."
    if source not in sources:
        running = ", ".join(sources) or "no benchmark"
        return f"{source} is not in this run, which has {running}. Add it with --rm-bench."
    own = [q for q in quantities if q.source == source and not q.end and not q.null_because]
    metrics = dict.fromkeys(quantity.figure for quantity in own)
    path = re.sub(r"(\.change)?(\.low|\.high)?$", "", target)
    if any(quantity.path == path for quantity in own):
        return f"{path} has no {target.removeprefix(path)}."
    if (metric := path.rpartition(".")[2]) not in metrics:
        return f"{source} has no such metric. {suggestion(metric, metrics)}"
    scopes = list(dict.fromkeys(quantity.scope for quantity in own if quantity.scope))
    known = f"results for {listed(scopes, 30)}" if scopes else "no subsets or slices"
    return f"{source} has no such metric in this run. It has {known}."


def _undecidable(gate: Gate, why: str, remedy: str) -> UsageError:
    return UsageError(printable(f"Cannot check the gate '{gate}': {why} {remedy}".strip()))
