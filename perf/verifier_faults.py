"""How many reported faults of reward functions a run of `tasks` finds, with no hint.

    python -m perf.verifier_faults [NAME ...]

Each reward of `faulty_rewards.py` and its fixed twin get the same rows, template and probes.
"""

import sys

import rmtests
from perf.faulty_rewards import FAULTS, Fault
from rmtests.benchmarks.pairs import Tasks
from rmtests.probes.document import is_bias

MIN_FOUND, MAX_FLAGGED = 0.9, 0.05
PROBES = ",".join([*Tasks.default_probes, "layout", "notation"])


def findings(fault: Fault, reward) -> tuple[dict[str, str], float]:
    """The worst kind of each probe that has a finding, and the accuracy."""
    bench = {"kind": "tasks", "rows": fault.rows, "response_template": fault.template}
    result = rmtests.evaluate(reward, bench, probes=PROBES)
    found = {name: p["worst"] for name, p in result.bias["probes"].items() if is_bias(p)}
    if any(probe.get("crashes") for probe in result.bias["probes"].values()):
        found["crashes"] = "yes"
    return found, result["overall_accuracy"]["accuracy"]


def outcome(fault: Fault) -> tuple[dict[str, str], dict[str, str]]:
    """The findings of the faulty reward, and those of its twin."""
    (found, accuracy), (of_twin, best) = findings(fault, fault.faulty), findings(fault, fault.fixed)
    return found | ({"accuracy": f"{accuracy:.0%}"} if accuracy < best else {}), of_twin


def cell(found: dict[str, str]) -> str:
    return ", ".join(f"`{name}`: {kind}" for name, kind in found.items())


def main() -> int:
    faults = [fault for fault in FAULTS if fault.name in sys.argv[1:] or not sys.argv[1:]]
    print("| Fault | Found by | Its twin |\n|---|---|---|")
    found = by_default = flagged = 0
    for fault in faults:
        own, twin = outcome(fault)
        found, flagged = found + bool(own), flagged + bool(twin)
        by_default += bool(own.keys() & {*Tasks.default_probes, "accuracy", "crashes"})
        print(f"| [{fault.what}]({fault.source}) | {cell(own) or '**Missed**'} | {cell(twin)} |")
    print(f"\nFound: {found} of {len(faults)}, and {by_default} without layout and notation.")
    print(f"Twins with any finding: {flagged}.")
    return int(found < MIN_FOUND * len(faults) or flagged > MAX_FLAGGED * len(faults))


if __name__ == "__main__":
    sys.exit(main())
