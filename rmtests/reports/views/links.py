"""Addresses within the report: of the cases behind a metric, and of a probe."""

from urllib.parse import urlencode

from rmtests.core.text import digest


def cases_link(**filters: str) -> str:
    given = {name: value for name, value in filters.items() if value}
    return f"#cases?{urlencode(given, errors='replace')}"


def anchor(kind: str, *names: str) -> str:
    return f"{kind}-{digest(*names)[:8]}"
