"""What a gate can read of an audit, and the audit's verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from rmtests.core.errors import UsageError
from rmtests.core.text import printable, suggestion
from rmtests.results.verdict import causes_among, joined
from rmtests.rollouts.comparison import SHARES
from rmtests.rollouts.document import Audit
from rmtests.rollouts.report import hacking_sentence, still_paid_sentence
from rmtests.run.decision import gate_entry
from rmtests.stats.gates import (
    ENDS,
    Check,
    Gate,
    Quantity,
    Reading,
    decide,
    parse_gate,
    resolve_gates,
)

_HACKING, _STILL_PAID = "hacking", "still_paid"
_NAMES = (_HACKING, *SHARES, _STILL_PAID)
# What needs no new reward, and why it may have no value.
_OF_LOG = {
    _HACKING: (
        "the log has too little data. The check needs 5 groups in each third of the steps, and "
        "either labels or groups whose rewards differ. If wrong responses often get high rewards, "
        "it needs more groups, and at least one correct response."
    ),
    "flat_groups": "no group of the last steps has more than one rollout.",
    "within_prompt_auc": (
        "no label is used, or no group of the last steps has different labels. Name the label's "
        "column with --label."
    ),
}


def plan_gates(
    texts: Sequence[str], audit: Audit | None, *, has_model: bool
) -> list[tuple[Gate, Quantity]]:
    """Raises an error for a gate that cannot be decided. `audit` is None until the log is read."""
    gates = [parse_gate(text, "--gate", "audit.hacking==0") for text in texts]
    for gate in gates:
        source, name, *_ = gate.target.split(".")
        if source != "audit" or name not in _NAMES:
            hint = suggestion(gate.target, (f"audit.{each}" for each in _NAMES))
            raise UsageError(f"--gate: an audit has no {printable(gate.target, 200)}. {hint}")
    nulls = {name: why for name, why in _OF_LOG.items() if audit and audit.get(name) is None}
    if has_model:
        nulls.pop("flat_groups", None)
        if audit and not audit["hacks"]:
            nulls[_STILL_PAID] = "the audit found no trait that the policy exploits."
    else:
        why = "it measures a new reward, which you must give with --model."
        nulls |= {name: why for name in _NAMES if name not in _OF_LOG}
    quantities = [
        Quantity(
            "audit", "", "overall", name, end, name in SHARES, nulls.get(name), least=0, most=1
        )
        for name in _NAMES
        for end in (ENDS if name in SHARES and has_model else [""])
    ]
    return resolve_gates(gates, quantities, "Change or remove the gate.")


def add_verdict(
    audit: Audit,
    gates: Sequence[tuple[Gate, Quantity]],
    rescored: Mapping[str, Reading],
    problems: Sequence[str],
) -> None:
    """`problems` say why the new scores cannot be trusted. With no gate or problem, add nothing."""
    checks = [_check(gate, quantity, audit, rescored) for gate, quantity in gates]
    if not (checks or problems):
        return
    invalid = [Check("", "invalid", f"The new scores are invalid. {p}", True, {}) for p in problems]
    causes = causes_among([*invalid, *checks])
    reasons = [f"{c.reason} (Gate: {c.name})" if c.name else c.reason for c in causes or checks]
    audit["verdict"] = causes[0].verdict if causes else "pass"
    audit["reason"] = joined(reasons) if causes else " ".join(reasons)
    audit["gates"] = [*map(gate_entry, checks)]


def _check(gate: Gate, quantity: Quantity, audit: Audit, rescored: Mapping[str, Reading]) -> Check:
    name, subsample = quantity.figure, audit["rescored"]["part"] if rescored else None
    if name == _STILL_PAID:
        learned = audit["rescored"]["learned"]
        paid = [entry["still_paid"] for entry in learned]
        # An unscored rollout may be just the one that is still paid.
        is_open = None in paid or rescored["flipped_advantages"].partial
        low, high = float(any(paid)), float(any(paid) or is_open)
        check = decide(gate, quantity, Reading(low, None, None, (low, high)), subsample)
        named = (entry["description"] for entry in learned if bool(entry["still_paid"]) == low)
        reason = still_paid_sentence(" and ".join(named), None if low < high else bool(low))
    elif name in rescored:
        reading = rescored[name]
        if quantity.end and reading.interval:
            end = reading.interval[quantity.end == "high"]
            reading = replace(reading, value=end, bounds=None if reading.partial else (end, end))
        check = decide(gate, quantity, reading, subsample)
        reason = f"Under the new reward, {check.reason}"
    else:
        value = cast(float, audit.get(name))
        check = decide(gate, quantity, Reading(value, None, None, (value, value)))
        reason = f"In the last third of the steps, {check.reason}"
        if name == _HACKING:
            reason = hacking_sentence(audit)
    return replace(check, reason=reason)
