"""Running several models on the same data within one budget, for `rmtests rank --model`."""

import gc
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.files import file_name, short_path
from rmtests.core.text import counted, printable
from rmtests.engine.engine import Forecast
from rmtests.models.base import ModelSpec
from rmtests.models.combined import leaves
from rmtests.models.remote.endpoint import provider_of_model
from rmtests.models.spec import ModelLike, parse_spec
from rmtests.reports.wording import dollars
from rmtests.results.comparison import Side
from rmtests.results.diff import open_sides
from rmtests.results.ranking import metric_named
from rmtests.results.withdrawal import RESULTS, SUMMARY
from rmtests.run.config import Config
from rmtests.run.plan import Plan
from rmtests.run.runner import Runner, all_items, run_all
from rmtests.run.session import DRY_RUN, ModelSession
from rmtests.settings import PROBES

PAGE = "ranking.html"
# These options of a judge suit only its own server.
_OF_SERVER = ("base_url", "api_key_env", "extra_body")


@dataclass(frozen=True)
class Estimate:
    forecast: Forecast
    # As `--rm-dry-run` prints them.
    lines: Sequence[str]
    # A function's cost is known only once it has been called.
    has_function: bool


class Candidates:
    """Each model is checked when this is built, so that a wrong option or key costs no call."""

    def __init__(
        self,
        models: Sequence[str],
        judge: str | None,
        flags: Mapping[str, Any],
        config: Config,
        metric: str | None = None,
    ) -> None:
        self._config, self._flags = config, dict(flags)
        self.folder = Path(flags["results"] or config.folder / RESULTS / "rank")
        self._settings = settings = config.with_flags({**flags, "benches": None, "gates": None})
        gates = [*settings.gates, *(flags["gates"] or ())]
        if not (flags["probes"] or settings.baseline or any(PROBES in gate for gate in gates)):
            self._flags["probes"] = "none"  # Nothing in the ranking would read them.
        self._models = self._named(models, judge)
        with redirect_stdout(sys.stderr):
            self.estimates = {name: self._estimate(name, metric) for name in self._models}

    def dry_run(self) -> Iterator[str]:
        for name, estimate in self.estimates.items():
            yield f"{name}:"
            yield from (f"  {line}" for line in estimate.lines)
        forecasts = [estimate.forecast for estimate in self.estimates.values()]
        calls, cost = sum(f.calls for f in forecasts), sum(f.likely_cost for f in forecasts)
        priced = f" The models with a known price would cost about {dollars(cost)}." if cost else ""
        yield f"In all it would make {counted(calls, 'call')}.{priced}"
        if (budget := self._settings.budget) is not None and cost > budget:
            yield f"That is more than the budget of ${budget:g}, so some models may not finish."
        yield DRY_RUN

    def run(self) -> list[Side]:
        """The cheapest goes first, so that as many runs as possible finish within the budget."""
        budget, calls, sides = self._settings.budget, self._settings.max_calls, {}
        costs = {n: (e.has_function, e.forecast.likely_cost) for n, e in self.estimates.items()}
        for name in sorted(costs, key=costs.__getitem__):
            print(printable(f"Running {name}…"), file=sys.stderr)
            with redirect_stdout(sys.stderr):
                spent, made, latency = self._run(name, {"budget": budget, "max_calls": calls})
            gc.collect()  # A checkpoint's weights must be gone before the next one loads.
            budget = None if budget is None else max(0.0, budget - spent)
            calls = None if calls is None else calls - made
            (side,) = open_sides([str(self._folder_of(name))], self._config.folder, ())
            sides[name] = replace(side, name=name, latency=latency)
        return [sides[name] for name in self._models]

    def _run(self, name: str, limits: Mapping[str, Any]) -> tuple[float, int, float | None]:
        """Returns its cost, calls and latency, and keeps nothing that holds its weights."""
        plan = self._plan(name, limits)
        with ModelSession.of(plan) as session:
            run_all(plan, session)
            engine = session.engine
            return engine.budget.spent, engine.usage().calls, engine.latency()

    def _estimate(self, name: str, metric: str | None) -> Estimate:
        try:
            plan = self._plan(name, {"dry_run": True})
            for bench in [*plan.benches.values()][:1]:
                metric_named(bench.snapshot, bench.snapshot.records, metric)
            with ModelSession.of(plan) as session:
                runner = Runner(plan, session, all_items(plan))
                for lane in session.engine.lanes:
                    if lane.model.remote and not self._flags["dry_run"]:
                        lane.model.load()
                has_function = any(part.may_report_cost for part in leaves(plan.model))
                return Estimate(session.engine.forecast(), [*runner.forecast()], has_function)
        except UsageError as error:
            raise UsageError(f"{printable(name, 200)}: {error}") from None

    def _plan(self, name: str, flags: Mapping[str, Any]) -> Plan:
        own = {"name": file_name(name), "results": str(self._folder_of(name)), "dry_run": False}
        # A ranking needs every sample of every model.
        whole = replace(self._config.settings, early_stop=False, shard=None)
        config = replace(self._config, settings=whole)
        plan = Plan(self._models[name], self._flags | own | {**flags}, config, standalone=True)
        return plan.complete()

    def _folder_of(self, name: str) -> Path:
        return (self.folder / file_name(name)).absolute()

    def _named(self, models: Sequence[str], judge: str | None) -> dict[str, ModelLike]:
        own = self._spec(judge) if judge is not None else None
        if own and own.kind != "judge":
            text = printable(own.text, 200)
            raise UsageError(f"--judge: {text} is not an LLM judge. Pass it with --model instead.")
        named: dict[str, ModelLike] = {}
        for typed in dict.fromkeys([*([] if judge is None else [judge]), *models]):
            spec = self._spec(typed)
            name = first = typed if typed in self._settings.models else spec.text
            while file_name(name).casefold() in {file_name(each).casefold() for each in named}:
                name = f"{first} ({len(named) + 1})"
            shares = own and typed != judge and all(p.kind == "judge" for p in spec.parts or [spec])
            named[name] = _with_options_of(own, spec) if own and shares else typed
        return named

    def _spec(self, typed: str) -> ModelSpec:
        return parse_spec(typed, named=self._settings.models, config_folder=self._config.folder)


def earlier_runs(given: Sequence[str]) -> list[str]:
    """A ranking's folder stands for its runs, so that `rm-results/*` may include it."""
    names = []
    for name in (name for name in given if Path(name).name != PAGE):
        names += sorted(str(file.parent) for file in Path(name).glob(f"*/{SUMMARY}")) or [name]
    return names or list(given)


def _with_options_of(judge: ModelSpec, model: ModelSpec) -> dict[str, Any]:
    """The model with the judge's prompt and options. A key goes only to the judge's own server."""
    if model.parts:
        return {"model": [_with_options_of(judge, part) for part in model.parts], **model.options}
    same_provider = provider_of_model(judge.target) is provider_of_model(model.target)
    has_url = "base_url" in judge.options
    shares_server = "base_url" not in model.options and (has_url or same_provider)
    left_out = {"price", *(() if shares_server else _OF_SERVER)}
    if any(key.endswith("template") for key in model.options):
        left_out |= judge.options.keys() - _OF_SERVER  # They were made for another prompt.
    options = {key: value for key, value in _options(judge).items() if key not in left_out}
    return {"model": model.text} | options | _options(model)


def _options(spec: ModelSpec) -> dict[str, Any]:
    """With the paths of templates starting at the current folder."""
    return {
        key: short_path(spec.folder / Path(value).expanduser())
        if key.endswith("template") and isinstance(value, str)
        else value
        for key, value in spec.options.items()
    }
