"""All knowledge of the formats that earlier releases stored.

This file has results, shards and snapshots. `rows` has the digests of format 1, and `caches` has a
function's old answers. tests/stored has a sample of each format.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rmtests.core.samples import Record
    from rmtests.results.snapshot import Snapshot

_Json = dict[str, Any]


# Results. Fields that were added later get defaults, so that old results look as they did.


def summary(stored: _Json) -> _Json:
    return {
        "causes": [stored["reason"]] if stored["verdict"] != "pass" else [],
        "caveats": [],
        "checked": bool(stored["gates"]),
        "failed_tests": 0,
        "oldest_answer": None,
        "shard": None,
        "stopped_early": {},
        "withdrawn": False,
        "files": [],
    } | stored


def bench_result(stored: _Json) -> _Json:
    scopes = ("overall_accuracy", "subset_accuracy", "slice_accuracy", "group_accuracy")
    return {"traits": [], "null_because": {scope: {} for scope in scopes}} | stored


def comparison(stored: _Json) -> _Json:
    def metric(change: _Json) -> _Json:
        return {"prompts": change["samples"], "share": True, "lower_is_better": False} | change

    def bench(compared: _Json) -> _Json:
        added = {"left_out": 0, "detectable_drop": None, "unchanged": False, "changed_inputs": 0}
        metrics = {"figures": list(map(metric, compared["figures"]))}
        return added | {"scale": None, "explanations": None} | compared | metrics

    benches = {name: bench(compared) for name, compared in stored["benchmarks"].items()}
    return {"causes": []} | stored | {"benchmarks": benches}


def shard(stored: _Json) -> _Json:
    """shard.json. Format 1 has each gate as two objects, and another name for `references`."""
    if stored["format_version"] > 1:
        return stored
    gates = [f"{g['target']}{g['comparison']}{g['threshold']!r}" for g, _ in stored["gates"]]
    benches = {
        name: {"lost": [], "references": bench["yardsticks"]} | bench
        for name, bench in stored["benches"].items()
    }
    return {"ci_run": None, "other_failures": []} | stored | {"gates": gates, "benches": benches}


# Snapshots. Format 1 knew no prompts and no columns, and its digests cover less of some rows.


def drew_by_prompt(snapshot: "Snapshot") -> bool:
    """For a snapshot of format 1, `--rm-max-samples` drew single samples, not whole prompts."""
    return snapshot.format_version > 1 or snapshot.part is None


def know_columns(baseline: "Snapshot", new: "Snapshot") -> bool:
    return baseline.format_version > 1 and new.format_version > 1


def content_digest(record: "Record", baseline: "Snapshot", new: "Snapshot") -> str:
    """The digest by which a record of one of the two snapshots is paired."""
    if know_columns(baseline, new):
        return record.digest
    return record.earlier_digest or record.digest
