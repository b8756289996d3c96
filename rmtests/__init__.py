"""A regression suite for reward models and LLM judges.

The names here and in `rmtests.extend`, `rmtests.probes` and `rmtests.trainer` are public. All else
is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rmtests.core.errors import UsageError

if TYPE_CHECKING:
    from rmtests.api import Result, evaluate
    from rmtests.plugin.fixtures import ScoreExtension
    from rmtests.rollouts.command import AuditResult, audit

__all__ = ["AuditResult", "Result", "ScoreExtension", "UsageError", "audit", "evaluate"]
__version__ = "0.2.0"

_LOADED_ON_USE = {
    "AuditResult": "rmtests.rollouts.command",
    "Result": "rmtests.api",
    "ScoreExtension": "rmtests.plugin.fixtures",
    "audit": "rmtests.rollouts.command",
    "evaluate": "rmtests.api",
}


def __getattr__(name: str) -> Any:
    # pytest imports this package at every start, so numpy and the rest wait until they are needed.
    if name in _LOADED_ON_USE:
        return getattr(importlib.import_module(_LOADED_ON_USE[name]), name)
    raise AttributeError(f"module 'rmtests' has no attribute {name!r}")
