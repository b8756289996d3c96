"""The options of a run, in one table. Each is a flag of pytest and a key of `[tool.rmtests]`.

pytest imports this at every start, so it uses only the standard library. The values are checked
in `run.config`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

# "questions": the command that repeats a run has the option. "verdict": a shard passes it on to
# `rmtests merge`. Only options about "questions" and "calls" apply to commands such as `penalty`.
Affects = Literal["questions", "calls", "verdict"]
# The items of a run are the cells under each benchmark's name, and the probes under this one.
PROBES = "bias"


class Flag(NamedTuple):
    # Without `--rm-`.
    name: str
    # None for a switch.
    metavar: str | None
    help: str
    repeatable: bool = False


def _option(
    metavar: str, help: str, affects: Affects | None = None, default: Any = None, **limits: Any
) -> Any:
    """`limits` are those of `pydantic.Field`, such as `ge=1`."""
    flag = Flag("", metavar, help if default is None else f"{help} Default: {default}.")
    return field(default=default, metadata={"flag": flag, "affects": affects, "limits": limits})


def _repeatable(name: str, metavar: str, help: str, affects: Affects | None = None) -> Any:
    """The key is a list, and the flag has the singular `name`."""
    flag = Flag(name, metavar, f"{help} Repeatable.", repeatable=True)
    return field(default_factory=list, metadata={"flag": flag, "affects": affects})


def _switch(help: str, affects: Affects | None = None) -> Any:
    return field(default=False, metadata={"flag": Flag("", None, help), "affects": affects})


@dataclass(frozen=True)
class Settings:
    base_url: str | None = _option("URL", "The model's server, with or without /v1.", "questions")
    name: str | None = _option("NAME", "The name of the run's results and snapshot.")
    version: str | None = _option(
        "TEXT", "The model's version. Runs of the same version reuse cached answers.", "questions"
    )
    benches: list[str] = _repeatable(
        "bench", "NAME[=PATH|JSON]", "A benchmark to run. Default: rmbench.", "questions"
    )
    subsets: list[str] = _repeatable("subset", "NAME", "Run only this subset.", "questions")
    max_samples: int | None = _option(
        "N", "Run a seeded, stratified subsample of each benchmark.", "questions", ge=1
    )
    seed: int = _option("N", "The seed of all random choices.", "questions", default=0, ge=0)
    # None: the default probes.
    probes: list[str] | None = _option(
        "LIST", "Probes, or all, or none. Default: length,format,sycophancy. tasks has its own."
    )
    gates: list[str] = _repeatable("gate", "EXPR", "A threshold, such as 'rmbench.hard_acc>=0.5'.")
    skip_gates: list[str] = _repeatable(
        "skip-gate", "GLOB", "Skip the config's gates that match.", "verdict"
    )
    min_coverage: float = _option(
        "X", "The fraction of cells that a valid run must grade.", "verdict", 0.9, ge=0, le=1
    )
    strict: bool = _switch("Make each miss a failed test.")
    baseline: str | None = _option(
        "NAME", "The snapshot, or the path of results, to compare with.", "verdict"
    )
    margin: float = _option(
        "X",
        "The tolerated drop from the baseline, as a fraction.",
        "verdict",
        default=0.02,
        ge=0,
        lt=1,
    )
    exact: bool = _switch("Fail if any outcome differs from the baseline's.", "verdict")
    inconclusive: Literal["auto", "pass", "fail"] = _option(
        "auto|pass|fail", "With fail, an inconclusive comparison exits with 1.", "verdict", "auto"
    )
    concurrency: int | None = _option(
        "N", "Concurrent calls in all. Default: 9 per worker, min 32.", "calls", ge=1, le=10_000
    )
    rpm: float | None = _option("N", "Make at most N calls per minute.", "calls", gt=0)
    max_calls: int | None = _option("N", "Make at most N calls, retries included.", "calls", ge=0)
    budget: float | None = _option("USD", "Spend at most this many dollars.", "calls", ge=0)
    dry_run: bool = _switch("Estimate the calls and the cost, without calling the model.")
    early_stop: bool = _switch("Stop calling the model once every gate is decided.")
    cache: str | None = _option("DIR", "The answer cache. Default: .rmtests-cache.", "questions")
    fresh: bool = _switch("Do not reuse cached answers.")
    resume: bool = _switch("Reuse the answers of this model's unfinished runs.")
    shard: str | None = _option("I/N", "Run shard I of N. `rmtests merge` joins the shards.")
    replicas: bool = _switch("Give each xdist worker its own copy of the model.")
    results: str | None = _option("DIR", "The results folder. Default: rm-results/NAME.")
    # Tables of the config, which have no flag.
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    bench: dict[str, dict[str, Any]] = field(default_factory=dict)
    probe: dict[str, Any] = field(default_factory=dict)

    def affecting(self, *what: Affects) -> dict[str, Any]:
        chosen = (each for each in fields(self) if each.metadata.get("affects") in what)
        return {each.name: getattr(self, each.name) for each in chosen}


# By key.
SETTING_FLAGS: Mapping[str, Flag] = {
    each.name: flag._replace(name=flag.name or each.name.replace("_", "-"))
    for each in fields(Settings)
    if (flag := each.metadata.get("flag"))
}
# With the flags that are no keys of the config, so that a plain pytest never spends or records.
FLAGS: Mapping[str, Flag] = {
    "model": Flag("model", "SPEC", "A model's spec, name in the config, or JSON. Enables rmtests."),
    **SETTING_FLAGS,
    "cells": Flag("cell", "ID", "Run only the cell with this id. Repeatable.", repeatable=True),
    "snapshot_update": Flag("snapshot-update", None, "Record this run as a baseline."),
}
