"""The names that a probe of your own may need. See docs/probes.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rmtests.probes.edits import with_opening
    from rmtests.probes.examples import Edit, Skip

__all__ = ["Edit", "Skip", "with_opening"]


def __getattr__(name: str) -> Any:
    # Every run imports this package, and a run without probes needs none of these.
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.edits"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
