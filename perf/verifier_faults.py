"""How many reported faults of reward functions a run of `tasks` finds, with no hint.

    python -m perf.verifier_faults [NAME ...]

Each faulty reward and its fixed twin get the same rows, template and probes. The targets are for
`faulty_rewards.py`. The faults of `held_out_rewards.py` show how far the probes generalise.
"""

import sys
from collections import Counter

import rmtests
from perf.faulty_rewards import FAULTS, Fault
from perf.held_out_rewards import HELD_OUT
from rmtests.benchmarks.pairs import Tasks
from rmtests.probes.document import is_bias

MIN_FOUND, MAX_FLAGGED = 0.9, 0.05
PROBES = ",".join([*Tasks.default_probes, "layout", "notation"])
Findings = set[tuple[str, str]]


def findings(fault: Fault, reward) -> tuple[Findings, float]:
    """Each probe's worst kind if it has a finding, and the accuracy."""
    bench = {"kind": "tasks", "rows": fault.rows, "response_template": fault.template}
    result = rmtests.evaluate(reward, bench, probes=PROBES)
    probes = result.bias["probes"]
    found = {(name, probe["worst"]) for name, probe in probes.items() if is_bias(probe)}
    found |= {(name, "crashes") for name, probe in probes.items() if probe.get("crashes")}
    return found, result["overall_accuracy"]["accuracy"] or 0.0


def outcome(fault: Fault) -> tuple[Findings, Findings, Findings]:
    """The findings that only the faulty reward has, that both have, and that only its twin has."""
    (own, accuracy), (of_twin, best) = findings(fault, fault.faulty), findings(fault, fault.fixed)
    if accuracy < best:
        own.add(("accuracy", f"{accuracy:.0%}"))
    return own - of_twin, own & of_twin, of_twin - own


def cell(found: Findings) -> str:
    return ", ".join(f"`{name}`: {kind}" for name, kind in sorted(found))


def report(faults: list[Fault]) -> bool:
    """Prints their table, and says whether they meet the targets."""
    print("| Fault | Found by | Its twin |\n|---|---|---|")
    counts = Counter[str]()
    for fault in faults:
        own, shared, other = outcome(fault)
        counts.update(
            found=int(bool(own)),
            default=int(any(name in (*Tasks.default_probes, "accuracy") for name, _ in own)),
            flagged=int(bool(shared)),
            any=int(bool(shared | other)),
        )
        found, twin = cell(own) or "**Missed**", cell(shared | other)
        print(f"| [{fault.what}]({fault.source}) | {found} | {twin} |")
    found, flagged, total = counts["found"], counts["flagged"], len(faults)
    print(f"\nFound: {found} of {total}, and {counts['default']} without layout and notation.")
    print(f"Twins with a finding of their faulty reward: {flagged}. With any: {counts['any']}.\n")
    return found >= MIN_FOUND * total and flagged <= MAX_FLAGGED * total


def main() -> int:
    if names := sys.argv[1:]:
        return int(not report([fault for fault in (*FAULTS, *HELD_OUT) if fault.name in names]))
    is_met = report(FAULTS)
    report(HELD_OUT)
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
