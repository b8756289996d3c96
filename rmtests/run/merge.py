"""`rmtests merge`: decide a run that was made in shards."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.files import file_name
from rmtests.probes.checks import bias_quantities
from rmtests.results.folder import Results
from rmtests.results.withdrawal import RESULTS, SHARD, claim_folder, earlier_summary, withdraw
from rmtests.run.config import Config, find_config
from rmtests.run.decision import decide, write
from rmtests.run.gates import GatePlan
from rmtests.run.measurement import Run
from rmtests.run.shards import StoredShard, added_up, complete_set
from rmtests.stats.gates import parse_gate


def merge(
    given: Sequence[Path],
    results: str | None,
    gates: Sequence[str] | None,
    snapshot_update: bool | None,
    **flags: Any,
) -> tuple[Results, Path]:
    """The results of the whole run, and the folder that they were written to."""
    target = None if results is None else Path(results)
    folders = [found for folder in given for found in _shards_in(folder)]
    _withdraw_merged(folders, target)
    if target:
        claim_folder(target)
    config = find_config()
    shards = complete_set([StoredShard.read(folder) for folder in folders])
    run = added_up(shards)
    plan = _plan(run, shards, config, flags, update=bool(snapshot_update))
    texts = [*shards[0].file["gates"], *(gates or ())]
    probes = run.bias["probes"] if run.bias else {}
    of_probes = [quantity for probe in probes for quantity in bias_quantities(probe)]
    priced = run.usage["cost"] is not None
    plan.set_gates([parse_gate(text, "--gate") for text in texts], of_probes, priced)
    target = target or config.folder / RESULTS / file_name(run.heading["name"])
    write(target, merged := decide(run, plan), run, plan)
    return merged, target


def _shards_in(folder: Path) -> list[Path]:
    """CI puts each artifact that it downloads in a folder of its own."""
    if (folder / SHARD).exists():
        return [folder]
    return sorted(path.parent for path in folder.glob(f"*/{SHARD}")) or [folder]


def _withdraw_merged(shards: Sequence[Path], target: Path | None) -> None:
    """Withdraw the verdict of an earlier merge first, so that a refusal leaves no pass."""
    for each in [target] if target else _default_targets(shards):
        if any(each.resolve() == folder.resolve() for folder in shards):
            raise UsageError(f"The merge would replace the shard in {each}. Use another --results.")
        withdraw(each)


def withdraw_after_typo(arguments: Sequence[str]) -> None:
    """For a command line that cannot be parsed: withdraw the verdict that it was to replace."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    folders = [found for word in words if word[:1] != "-" for found in _shards_in(Path(word))]
    # The flag of the results may be the one that is mistyped.
    named = [
        value
        for flag, value in pairwise(words)
        if flag[:1] == "-" and get_close_matches(flag, ("--results", "--rm-results"), cutoff=0.75)
    ]
    shards = [folder for folder in folders if (folder / SHARD).exists()]
    _withdraw_merged(shards, Path(named[-1]) if named else None)


def _default_targets(shards: Sequence[Path]) -> list[Path]:
    config = find_config()
    stored = [name for folder in shards if (name := earlier_summary(folder).get("name"))]
    names = filter(None, stored or [config.settings.name])
    return [config.folder / RESULTS / file_name(str(name)) for name in names]


def _plan(
    run: Run, shards: Sequence[StoredShard], config: Config, flags: Mapping[str, Any], update: bool
) -> GatePlan:
    name = file_name(run.heading["name"])
    settings = Config().with_flags(shards[0].file["settings"])
    settings = Config(settings).with_flags(flags)
    expected = {bench for shard in shards for bench in shard.file["compared"]}
    # A baseline that the config does not name came from the shards' --rm-baseline.
    from_shards = bool(expected) and settings.baseline not in (None, config.settings.baseline)
    flagged = from_shards or flags.get("baseline") is not None
    plan = GatePlan(settings, config.folder, name, run.benches, update=update, flagged=flagged)
    if not (update or expected <= plan.compared.keys()):
        raise UsageError(
            f"The shards need the baseline snapshots/{name}, which is not in {config.folder}. "
            "Run `rmtests merge` in a checkout of the project."
        )
    plan.skipped = shards[0].results.summary["skipped_gates"]
    return plan
