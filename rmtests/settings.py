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


class Flag(NamedTuple):
    # Without `--rm-`.
    name: str
    # None for a switch.
    metavar: str | None
    help: str
    repeatable: bool = False


def _option(
    metavar: str | None,
    help: str,
    default: Any = None,
    affects: Affects | None = None,
    **limits: Any,
) -> Any:
    """`limits` are those of `pydantic.Field`, such as `ge=1`."""
    metadata = {"flag": Flag("", metavar, help), "affects": affects, "limits": limits}
    return field(default=default, metadata=metadata)


def _repeatable(name: str, metavar: str, help: str, affects: Affects | None = None) -> Any:
    """The key is a list, and the flag has the singular `name`."""
    flag = Flag(name, metavar, f"{help} Repeatable.", repeatable=True)
    return field(default_factory=list, metadata={"flag": flag, "affects": affects})


def _switch(help: str, affects: Affects | None = None) -> Any:
    return _option(None, help, False, affects)


@dataclass(frozen=True)
class Settings:
    base_url: str | None = _option(
        "URL", "The model's server, with or without /v1.", affects="questions"
    )
    name: str | None = _option("NAME", "The name of its results and snapshot.")
    version: str | None = _option(
        "TEXT",
        "States which weights these are, so that stored answers can be reused.",
        affects="questions",
    )
    benches: list[str] = _repeatable(
        "bench", "NAME[=PATH|JSON]", "A benchmark to run. Default: rmbench.", "questions"
    )
    subsets: list[str] = _repeatable("subset", "NAME", "Run only this subset.", "questions")
    max_samples: int | None = _option(
        "N",
        "Run a seeded, stratified draw of N samples of each benchmark.",
        None,
        "questions",
        ge=1,
    )
    seed: int = _option(
        "N",
        "Seeds the draw, the order of responses and the probes. Default: 0.",
        0,
        "questions",
        ge=0,
    )
    # None: the default probes.
    probes: list[str] | None = _option(
        "LIST",
        "Probes, or all, or none. Default: length,format,sycophancy, or those of tasks.",
    )
    gates: list[str] = _repeatable("gate", "EXPR", "A threshold, such as 'rmbench.hard_acc>=0.5'.")
    skip_gates: list[str] = _repeatable(
        "skip-gate", "GLOB", "Leave out the configured gates that match.", "verdict"
    )
    min_coverage: float = _option(
        "X",
        "The run is invalid if fewer cells have a verdict. Default: 0.9.",
        0.9,
        "verdict",
        ge=0,
        le=1,
    )
    strict: bool = _switch("Each miss is a failed test.")
    baseline: str | None = _option(
        "NAME", "The snapshot, or the path of results, to compare with.", affects="verdict"
    )
    margin: float = _option(
        "X",
        "The drop from the baseline that is tolerated. Default: 0.02.",
        0.02,
        "verdict",
        ge=0,
        lt=1,
    )
    exact: bool = _switch("Any outcome that differs from the baseline's is a failure.", "verdict")
    inconclusive: Literal["auto", "pass", "fail"] = _option(
        "auto|pass|fail", "With fail, an inconclusive comparison exits with 1.", "auto", "verdict"
    )
    concurrency: int | None = _option(
        "N",
        "Calls in flight for the whole run. Default: 9 a worker, at least 32.",
        None,
        "calls",
        ge=1,
        le=10_000,
    )
    rpm: float | None = _option("N", "At most N calls a minute.", None, "calls", gt=0)
    max_calls: int | None = _option("N", "At most N calls, retries included.", None, "calls", ge=0)
    budget: float | None = _option("USD", "Spend at most this.", None, "calls", ge=0)
    dry_run: bool = _switch("Show the calls and the cost, and make none.")
    early_stop: bool = _switch("Stop paying once every gate is decided.")
    cache: str | None = _option(
        "DIR", "Where answers are kept. Default: .rmtests-cache.", affects="questions"
    )
    fresh: bool = _switch("Reuse no stored answer.")
    resume: bool = _switch("Reuse the answers of this model's last, unfinished run.")
    shard: str | None = _option("I/N", "Run part I of N, for `rmtests merge`.")
    replicas: bool = _switch("Give each xdist worker its own copy of the model.")
    results: str | None = _option("DIR", "Where results go. Default: rm-results/NAME.")
    # Tables of the config, which have no flag.
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    bench: dict[str, dict[str, Any]] = field(default_factory=dict)
    probe: dict[str, Any] = field(default_factory=dict)

    def affecting(self, *what: Affects) -> dict[str, Any]:
        chosen = (each for each in fields(self) if each.metadata.get("affects") in what)
        return {each.name: getattr(self, each.name) for each in chosen}


def _flag(key: str, flag: Flag) -> Flag:
    return flag._replace(name=flag.name or key.replace("_", "-"))


# By key.
SETTING_FLAGS: Mapping[str, Flag] = {
    each.name: _flag(each.name, each.metadata["flag"]) for each in fields(Settings) if each.metadata
}
# With the flags that are no keys of the config, so that a plain pytest never spends or records.
FLAGS: Mapping[str, Flag] = {
    "model": Flag(
        "model", "SPEC", "The model: a spec, a name from the config, or JSON. Turns rmtests on."
    ),
    **SETTING_FLAGS,
    "cells": Flag(
        "cell",
        "ID",
        "Select exactly this cell, as -k would, whatever characters its id has. Repeatable.",
        repeatable=True,
    ),
    "snapshot_update": Flag(
        "snapshot-update", None, "Record this run as a baseline. Other snapshots are left alone."
    ),
}
