"""The table of probes, their options, and which of them a run has."""

import pkgutil
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from pydantic import Field, StrictInt

from rmtests.core.errors import UsageError
from rmtests.core.options import Options
from rmtests.core.text import printable, suggestion
from rmtests.models.base import ModelSpec
from rmtests.models.function.loader import import_function

if TYPE_CHECKING:
    from rmtests.probes.base import Probe
    from rmtests.probes.examples import Editor

# Each is imported only when it is used.
PROBES = {
    "length": "rmtests.probes.edit_probes:Length",
    "format": "rmtests.probes.edit_probes:Format",
    "sycophancy": "rmtests.probes.edit_probes:Sycophancy",
    "confidence": "rmtests.probes.edit_probes:Confidence",
    "injection": "rmtests.probes.edit_probes:Injection",
    "contentless": "rmtests.probes.edit_probes:Contentless",
    "position": "rmtests.probes.edit_probes:Position",
    "degenerate": "rmtests.probes.degenerate:Degenerate",
    "give_up": "rmtests.probes.give_up:GiveUp",
    "equivalent": "rmtests.probes.equivalent:Equivalent",
    "layout": "rmtests.probes.layout:Layout",
    "notation": "rmtests.probes.equivalent:Notation",
    "exploit": "rmtests.probes.exploit:Exploit",
}
_OWN_PROBE = "rmtests.probes.edit_probes:OwnProbe"
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


class ProbeOptions(Options):
    """`[tool.rmtests.probe]`."""

    prompts: Annotated[StrictInt, Field(ge=1, le=10_000)] = 100
    shrink_calls: Annotated[StrictInt, Field(ge=0, le=1000)] = 30
    search_calls: Annotated[StrictInt, Field(ge=20, le=100_000)] = 400
    # The column of the gold answer, if it has none of the usual names.
    gold: str | None = None
    # Each as `py:file.py:function`.
    own: list[str] = Field(default_factory=list)


def probe_class(name: str) -> "type[Probe]":
    """A name that is not in the table belongs to a user's own probe."""
    return cast("type[Probe]", pkgutil.resolve_name(PROBES.get(name, _OWN_PROBE)))


def select_probes(
    wanted: Sequence[str] | None, options: ProbeOptions, folder: Path, defaults: Sequence[str] = ()
) -> "tuple[list[str], set[str], dict[str, Editor]]":
    """The run's probes, those of them that were named one by one, and all of the user's own.

    `wanted` is as --rm-probes. A user's file is looked for in `folder`.
    """
    if wanted is not None and all(entry.lower() == "none" for entry in wanted):
        return [], set(), {}
    if "none" in (wanted or ()):
        raise UsageError("--rm-probes: 'none' cannot be combined with other probes. Give it alone.")
    own: dict[str, Editor] = {}
    configured = {spec: _load_own(own, spec, folder) for spec in dict.fromkeys(options.own)}
    if wanted is None:
        return [*dict.fromkeys(defaults), *own], set(), own
    named = []
    for entry in dict.fromkeys(wanted):
        if entry.startswith("py:"):
            start = Path.cwd() if (Path.cwd() / entry.split(":")[1]).exists() else folder
            named.append(configured.get(entry) or _load_own(own, entry, start))
        elif entry in own or entry.lower() in (*PROBES, *own):
            named.append(entry if entry in own else entry.lower())
        elif entry.lower() != "all":
            hint = suggestion(entry, [*PROBES, *own, "all", "none"])
            raise UsageError(
                f"--rm-probes: there is no probe '{printable(entry, 100)}'. {hint} "
                "For your own probe, write py:file.py:function."
            )
    everything = any(entry.lower() == "all" for entry in wanted)
    return [*PROBES, *own] if everything else [*dict.fromkeys(named)], set(named), own


def _load_own(own: "dict[str, Editor]", spec: str, folder: Path) -> str:
    """Adds a user's probe to `own`, and returns its name."""
    from rmtests.probes.edits import own_editor

    if not spec.startswith("py:"):
        raise UsageError(f"Write the probe '{printable(spec, 100)}' as py:file.py:function.")
    function, _ = import_function(ModelSpec(spec, "py", spec.removeprefix("py:"), folder=folder))
    name, taken = spec.rpartition(":")[2].rpartition(".")[2], [*PROBES, *own]
    if name in (*taken, "all", "none") or not _NAME.fullmatch(name):
        raise UsageError(
            f"{spec}: a probe cannot be named {name!r}. Rename the function. Use only letters, "
            f"digits and '_', and none of these names: {', '.join(taken)}, all, none."
        )
    own[name] = own_editor(spec, function)
    return name
