"""All knowledge of the formats that earlier releases stored.

Readers pass what they read through this module, and the rest of the package sees only the current
format. tests/stored has a sample of each format.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rmtests.results.snapshot import Snapshot

_Json = dict[str, Any]


def summary(stored: _Json) -> _Json:
    """gates.json. The first files of format 1 lack these fields."""
    return {"shard": None, "stopped_early": {}} | stored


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


def drew_by_prompt(snapshot: "Snapshot") -> bool:
    """For a snapshot of format 1, `--rm-max-samples` drew single samples, not whole prompts."""
    return snapshot.format_version > 1 or snapshot.part is None
