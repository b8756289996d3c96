"""The traits behind a model's scores and behind a change, each with a link to its cases."""

from collections.abc import Iterator, Sequence

from rmtests.reports.view import Entry, Note, labelled
from rmtests.reports.views.kinds.base import BenchView
from rmtests.results.document import BenchComparison
from rmtests.traits.catalogue import TraitEffect

# What a list of effects explains, as the case browser's Kind filter names it.
SCORES, CHANGE = "paid for", "behind the change"


def paid_for(bench: BenchView, limit: int) -> Iterator[Note]:
    return _findings(bench.result.get("traits", [])[:limit], SCORES, bench)


def explanations(change: BenchComparison, bench: BenchView | None, limit: int) -> Iterator[Note]:
    effects = change.get("explanations")
    dropped = change["verdict"] != "pass" and change["broken"]
    if bench and dropped and effects == []:
        yield labelled("Why", "No trait of the texts, such as length or bold text, stands out.")
    yield from _findings((effects or [])[:limit], CHANGE, bench)


def filter_name(effect: TraitEffect, explained: str) -> str:
    return f"{explained}: {effect['trait']}"


def _findings(
    effects: Sequence[TraitEffect], explained: str, bench: BenchView | None
) -> Iterator[Note]:
    for effect in effects:
        link = bench.link(outcome="", kind=filter_name(effect, explained)) if bench else ""
        label = Entry("Why:" if explained == CHANGE else "Pays for:", style="strong")
        cases = Entry("See the cases", link=link) if link and effect["cases"] else None
        yield Note([label, effect["sentence"]], link=cases)
    if effects:
        probes = ",".join(dict.fromkeys(each["probe"] for each in effects if each["probe"]))
        test = f"--rm-probes={probes}" if probes else "a probe of your own"
        yield Note(f"That is an association, not proof of a cause. Test it with {test}.", "dim")
