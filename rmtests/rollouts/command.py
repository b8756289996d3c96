"""`rmtests audit`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rmtests.rollouts import audit


def run_audit(path: str, flags: Mapping[str, Any]) -> int:
    columns = {role: flags[role] for role in ("label", "prompt", "response", "step", "group")}
    audit.run_audit(path, columns, flags["reward"], flags["results"] and Path(flags["results"]))
    return 0
