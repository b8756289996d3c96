"""Numbers and settings as every report writes them."""

import json
from collections.abc import Sequence

NULL = "–"


def number(value: float | None, share: bool = True, *, unit: bool = False) -> str:
    """A share is a percentage. It has its sign only with `unit`."""
    if value is None:
        return NULL
    return f"{100 * value:.1f}{'%' if unit else ''}" if share else f"{value:.4g}"


def interval(ends: Sequence[float] | None, share: bool = True) -> str:
    return ("–" if share else " to ").join(number(end, share) for end in ends or ())


def dollars(amount: float) -> str:
    if amount >= 0.1 or not amount:
        return f"${amount:,.2f}"
    return f"${amount:.2g}" if amount >= 1e-4 else "<$0.0001"


def change(value: float | None, share: bool = True) -> str:
    """A change with its sign. A share's change is in percentage points."""
    if value is None:
        return NULL
    written = f"{100 * value:+.1f}" if share else f"{value:+.3g}"
    sign, digits = "−" if value < 0 else "+", written[1:]
    return sign + digits if float(digits) else digits


def p_value(value: float | None) -> str:
    if value is None:
        return NULL
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def out_of(valid: int, total: int) -> str:
    return f"{valid:,}" if valid == total else f"{valid:,}/{total:,}"


def setting(value: object) -> str:
    if value is None:
        return "not set"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
