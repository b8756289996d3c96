"""Which models a server named in its replies, and whether they changed between two runs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rmtests.core.text import listed, printable
from rmtests.results.document import ServedBy

# A provider may answer from a few configurations at once. More fingerprints than this, or ones
# that hardly repeat, say nothing about the model.
_MAX_FINGERPRINTS = 5
_MIN_REPLIES_PER_FINGERPRINT = 4
# A router may name another model in every reply.
_MAX_MODELS = 20
_MAX_NAMED = 3


def served_by(replies: Iterable[tuple[str, str | None, str | None]]) -> list[ServedBy]:
    """From the requested model, the `model` and the `system_fingerprint` of each reply."""
    counts: dict[tuple[str, str | None], Counter[str | None]] = {}
    for requested, model, fingerprint in replies:
        if model or fingerprint:
            counts.setdefault((requested, model), Counter())[fingerprint] += 1
    entries = []
    for requested, model in sorted(counts, key=lambda key: -counts[key].total())[:_MAX_MODELS]:
        seen = counts[requested, model]
        most = min(_MAX_FINGERPRINTS, max(1, seen.total() // _MIN_REPLIES_PER_FINGERPRINT))
        entries += [
            ServedBy(requested=requested, model=model, system_fingerprint=fingerprint)
            for fingerprint in (seen if len(seen) <= most else [None])
        ]
    return sorted(entries, key=str)


def merged(shards: Iterable[Sequence[ServedBy]]) -> list[ServedBy]:
    """Each shard has already dropped the fingerprints that did not repeat in it."""
    entries = (entry for shard in shards for entry in shard)
    replies = ((e["requested"], e["model"], e["system_fingerprint"]) for e in entries)
    return served_by([*replies] * _MIN_REPLIES_PER_FINGERPRINT)


def several_models(entries: Sequence[ServedBy]) -> Iterator[str]:
    for requested, own in _by_request(entries).items():
        if len(models := _models(own)) > 1:
            yield (
                f"Several models answered as {printable(requested, 80)}: "
                f"{listed(sorted(models), _MAX_NAMED)}. If some answers came from the cache, run "
                "again with --rm-fresh."
            )


def changes(old: Sequence[ServedBy], new: Sequence[ServedBy]) -> Iterator[tuple[str, str]]:
    """What answered then and now, for each name that both runs requested and that changed.

    A fingerprint counts only if both runs have some, and share none.
    """
    before = _by_request(old)
    for requested, now in _by_request(new).items():
        then = before.get(requested, [])
        models = _models(then), _models(now)
        prints = [{e["system_fingerprint"] for e in side} - {None} for side in (then, now)]
        has_other_model = all(models) and not models[1] <= models[0]
        if has_other_model or (all(prints) and prints[0].isdisjoint(prints[1])):
            yield _describe(then), _describe(now)


def _by_request(entries: Iterable[ServedBy]) -> Mapping[str, list[ServedBy]]:
    found: dict[str, list[ServedBy]] = {}
    for entry in entries:
        found.setdefault(entry["requested"], []).append(entry)
    return found


def _models(entries: Iterable[ServedBy]) -> set[str]:
    return {entry["model"] for entry in entries if entry["model"]}


def _describe(entries: Sequence[ServedBy]) -> str:
    names = (
        f"{e['model'] or e['requested']} ({e['system_fingerprint']})"
        if e["system_fingerprint"]
        else e["model"] or e["requested"]
        for e in entries
    )
    return listed([*names], _MAX_NAMED)
