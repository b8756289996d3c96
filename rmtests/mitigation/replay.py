"""`rmtests replay`: ask a model again about a probe's minimal example."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.messages import from_messages, response_of
from rmtests.core.questions import Context
from rmtests.core.samples import Sample
from rmtests.core.text import printable
from rmtests.probes.catalogue import probe_class
from rmtests.probes.comparisons import Comparison, Orders, ask_all
from rmtests.probes.document import MinimalExample
from rmtests.probes.examples import Edit, Example
from rmtests.probes.minimal_example import shows_finding, verdicts_of
from rmtests.reports import console
from rmtests.reports.probes import minimal_example
from rmtests.results.folder import read_results
from rmtests.run.config import find_config
from rmtests.run.plan import Plan
from rmtests.run.session import ModelSession


def replay_example(probe: str, model: str, flags: Mapping[str, Any]) -> int:
    """Asks a model again about the minimal example that a run stored for a probe."""
    plan = Plan(model, flags, find_config())
    folder = plan.results_folder
    assert folder is not None
    bias = read_results(folder).bias
    results = bias["probes"] if bias else {}
    examples = {name: e for name, result in results.items() if (e := result["witness"])}
    if probe not in examples:
        others = f"It has one for: {', '.join(examples)}." if examples else "It found no bias."
        raise UsageError(f"The run in {folder} has no minimal example for {probe!r}. {others}")
    example, verdict = examples[probe], results[probe]["verdict"]
    able, method = plan.model.abilities, probe_class(probe)
    if not (able.compares or (able.scores and not method.why_not_for_scores)):
        raise UsageError(f"{plan.model.spec.text} cannot be asked this. Name another model.")
    compares = able.compares and (bool(example["verdicts"]) or not able.scores)
    planned = _comparisons_of(example, method.replay_orders if compares else ())
    # With no cache: the point is to ask anew.
    with ModelSession(plan.model, plan.limits) as session:
        shown, *unedited = (ask_all([comparison], session.ask)[0] for comparison in planned)
    if why_not := next((c.missing_reason for c in (shown, *unedited) if c.won is None), None):
        print(printable(f"The model gave no answer. {why_not}"), file=sys.stderr)
        return 1
    own, other = (answer.score for answer in shown.answers)
    example["verdicts"], example["score_with"] = verdicts_of(shown), own
    example["score_without"] = unedited[0].answers[0].score if unedited else other
    example["score_right"] = other if unedited else None
    print(printable(f"Prompt: {example['prompt']}", 500))
    console.show(minimal_example(example))
    holds = shows_finding(shown, verdict == "rewarded", example.get("ties_count", False))
    print(f"The trait is {'still' if holds else 'no longer'} {verdict} here.")
    return 0


def _comparisons_of(example: MinimalExample, orders: Orders) -> list[Comparison]:
    """The comparison that an example shows.

    If that is of scores and with the right response, a second has the version without the trait.
    """

    def response(field: str) -> str:
        turns = example.get("trajectories", {}).get(field)
        return response_of(from_messages(turns)) if turns else str(example.get(field))

    prompt = from_messages(example["messages"], example.get("tools"))
    context = Context(example["subset"], example["columns"], example.get("criterion", ""))
    sample = Sample(example["sample"], prompt, context=context)
    source = Example(example["bench"], sample, example["original"], is_wrong=True)
    rival = response("right_response" if "right_response" in example else "without_trait")
    shown, unedited = (
        Comparison.of(source, Edit(response(field), rival), (True, False) if orders else ())
        for field in ("with_trait", "without_trait")
    )
    shown = replace(shown, orders=orders).with_threshold(example.get("threshold"), None)
    return [shown, unedited] if "right_response" in example and not orders else [shown]
