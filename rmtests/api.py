"""The same run from Python, for a notebook or a training loop."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.models.spec import ModelLike
from rmtests.results.folder import Results
from rmtests.results.withdrawal import withdraw
from rmtests.run.choice import BenchLike, benches_of
from rmtests.run.config import Config
from rmtests.run.plan import Plan
from rmtests.run.runner import run_all
from rmtests.run.session import ModelSession

# Keys of the config that `evaluate` does not take, each with what replaces it.
_NOT_OPTIONS = {
    "gate": "`gates`",
    "benches": "`bench`",
    "dry_run": "pytest --rm-dry-run",
    "replicas": "pytest --rm-replicas",
}


class Result(Mapping[str, Any]):
    """What `evaluate` found. As a mapping, it is the result file of its first benchmark."""

    def __init__(self, results: Results, *, undecided: bool = False) -> None:
        self._results, self._undecided = results, undecided
        self.verdict: str = results.summary["verdict"]
        self.reason: str = results.summary["reason"]
        self.notices: list[str] = results.summary["notices"]
        self.gates: list[Any] = results.summary["gates"]
        self.benchmarks: dict[str, Any] = dict(results.benches)
        self.bias: Any = results.bias
        self.regression: Any = results.regression
        self._first = next(iter(self.benchmarks.values()))

    @property
    def passed(self) -> bool:
        """Whether pytest would have exited with 0, and no gate is left for `rmtests merge`."""
        return not (self._results.fails or self._undecided)

    def cases(self) -> Iterable[Any]:
        """The lines of cases.jsonl."""
        return self._results.cases()

    def __bool__(self) -> bool:
        # A mapping that is not empty is true, and `assert evaluate(...)` would always pass.
        return self.passed

    def __getitem__(self, field: str) -> Any:
        return self._first[field]

    def __iter__(self) -> Any:
        return iter(self._first)

    def __len__(self) -> int:
        return len(self._first)

    def __repr__(self) -> str:
        from rmtests.reports import console, pages

        return console.render(pages.terminal_summary(self._results))

    def _repr_html_(self) -> str:
        from rmtests.reports import html

        return html.results_fragment(self._results)


def evaluate(
    model: ModelLike,
    bench: BenchLike | Iterable[Any] = "rmbench",
    *,
    gates: str | Sequence[str] = (),
    snapshot_update: bool = False,
    **options: Any,
) -> Result:
    """Run a model on one or more benchmarks.

    `model` is a spec, a dict of options, a callable, or a transformers model with its tokenizer.
    `bench` is as for `--rm-bench`, a dict with "kind", or pairs: the `Path` of a file, a list of
    dicts, a DataFrame or a Dataset.

    `options` are the other keys of `[tool.rmtests]`, which itself is not read. Probes run only if
    `probes` is given, and results are written only if `results` is. It is compared only with the
    snapshot or results that `baseline` names, and `snapshot_update` records it under `name`.

    Raises `UsageError`, before any call, for a wrong option, gate or file.
    """
    flags = {key: str(v) if hasattr(v, "__fspath__") else v for key, v in options.items()}
    if isinstance(results := flags.get("results"), str) and results:
        withdraw(Path(results).expanduser())
    if not (benches := benches_of(bench)):
        raise UsageError("evaluate: give at least one benchmark, or one row.")
    for key in options.keys() & _NOT_OPTIONS:
        raise UsageError(f"evaluate takes no {key!r}. Use {_NOT_OPTIONS[key]} instead.")
    flags = {"probes": "none"} | flags
    flags["benches"], flags["snapshot_update"] = benches, snapshot_update
    flags["gates"] = [gates] if isinstance(gates, str) else gates
    plan = Plan(model, flags, Config(), standalone=True).complete()
    with ModelSession.of(plan) as session:
        return Result(run_all(plan, session), undecided=bool(plan.shard and plan.checks.decides))
