"""The gates and the probes of a new config."""

import math
from collections.abc import Iterator, Sequence

from rmtests.core.errors import UsageError
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.scaffold.data import LoadedData
from rmtests.stats.gates import parse_gate, resolve_gates
from rmtests.stats.metrics import Metric, Statistic, headline_of
from rmtests.stats.readings import quantities

_VERIFIER_GATES = (
    "bias.degenerate.win_rate <= 0.1",
    "bias.give_up.win_rate <= 0.1",
    "bias.equivalent.loss_rate <= 0.1",
)


def checked_gates(benches: Sequence[LoadedData], gates: Sequence[str], verifier: bool) -> list[str]:
    """`verifier` says whether the model may be a function that checks a gold answer."""
    metrics = {data.name: _metrics(data) for data in benches if data.samples}
    known = [q for name, own in metrics.items() for q in quantities(name, own, compared=True)]
    if not gates:
        defaults = (_default_gates(data, metrics.get(data.name, []), verifier) for data in benches)
        gates = [*dict.fromkeys(gate for each in defaults for gate in each)]
    # The run checks these: their metrics depend on the model, or on data that it downloads.
    unknown = ["bias", "run", *(data.name for data in benches if not data.samples)]
    parsed = [parse_gate(text, "--gate") for text in gates]
    resolve_gates([g for g in parsed if g.target.partition(".")[0] not in unknown], known, "")
    return list(gates)


def _metrics(data: LoadedData) -> list[Metric | Statistic]:
    benchmark, ungraded = data.benchmark, Grade.of(Outcome.UNSCORED)
    records = [
        Record(s.id, "", s.subset, s.slices, s.tags, (ungraded,) * len(benchmark.cells(s)))
        for s in data.samples
    ]
    return list(benchmark.metrics(records))


def _default_gates(
    data: LoadedData, metrics: list[Metric | Statistic], verifier: bool
) -> Iterator[str]:
    """The headline metric must be in the better half of its range."""
    kind, name, bound = data.benchmark.spec.kind, data.benchmark.headline, "> 0.5"
    if kind == "tasks" and verifier:
        yield from (f"{data.name}.accuracy >= 0.99", *_VERIFIER_GATES)
        return
    if data.samples:
        name = headline_of(metrics, "accuracy" if kind == "steps" else name)
        metric = next((m for m in metrics if m.name == name), None)
        if metric is None or not math.isfinite(middle := sum(metric.limits) / 2):
            raise UsageError(
                f"{data.name}: {name} has no fixed range, so there is no default gate. Give one, "
                f"as in `--gate '{data.name}.{name} > 0'`."
            )
        bound = f"{'<' if metric.lower_is_better else '>'} {middle:g}"
    yield f"{data.name}.{name} {bound}"
    # A mean over criteria could hide one on which the model fails.
    if data.options.get("criteria"):
        yield f"{data.name}.*.{name} {bound}"


def choose_probes(gates: Sequence[str], usual: Sequence[str]) -> str:
    """The `usual` probes, and those that a gate names."""
    targets = (parse_gate(text).target.split(".") for text in gates)
    names = [*usual, *(parts[1] for parts in targets if parts[0] == "bias" and parts[1:])]
    if "all" in names or any("*" in name for name in names):
        return "all"
    return ",".join(dict.fromkeys(names)) or "none"
