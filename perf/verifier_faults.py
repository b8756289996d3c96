"""How many reported faults of reward functions a run of `tasks` finds, with no hint.

    python -m perf.verifier_faults [NAME ...]

Each reward of `faulty_rewards.py` and its fixed twin get the same rows, template and probes.
"""

import sys
from collections import Counter

import rmtests
from perf.faulty_rewards import FAULTS, Fault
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


def main() -> int:
    faults = [fault for fault in FAULTS if fault.name in sys.argv[1:] or not sys.argv[1:]]
    print("| Fault | Found by | Its twin |\n|---|---|---|")
    counts = Counter[str]()
    for fault in faults:
        own, shared, other = outcome(fault)
        counts.update(
            found=bool(own),
            by_default=any(name in (*Tasks.default_probes, "accuracy") for name, _ in own),
            flagged=bool(shared),
            with_any=bool(shared | other),
        )
        found, twin = cell(own) or "**Missed**", cell(shared | other)
        print(f"| [{fault.what}]({fault.source}) | {found} | {twin} |")
    found, flagged, total = counts["found"], counts["flagged"], len(faults)
    print(f"\nFound: {found} of {total}, and {counts['by_default']} without layout and notation.")
    print(
        f"Twins with a finding of their faulty reward: {flagged}. With any: {counts['with_any']}."
    )
    return int(found < MIN_FOUND * total or flagged > MAX_FLAGGED * total)


if __name__ == "__main__":
    sys.exit(main())
