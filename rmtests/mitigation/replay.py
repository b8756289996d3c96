"""`rmtests replay`: ask a model again about a probe's minimal example."""

import sys
from collections.abc import Mapping
from typing import Any

from rmtests.core.text import printable
from rmtests.probes.minimal_example import Replay
from rmtests.reports import console
from rmtests.reports.probes import minimal_example
from rmtests.results.folder import read_results
from rmtests.run.config import find_config
from rmtests.run.plan import Plan
from rmtests.run.session import ModelSession


def replay_example(probe: str, model: str, flags: Mapping[str, Any]) -> int:
    plan = Plan(model, flags, find_config())
    folder = plan.results_folder
    assert folder is not None
    replay = Replay(probe, read_results(folder).bias, folder, plan.model)
    # With no cache: the point is to ask anew.
    with ModelSession(plan.model, plan.limits) as session:
        why_not = replay.ask(session.ask)
    if why_not:
        print(printable(f"The model gave no answer. {why_not}"), file=sys.stderr)
        return 1
    example = replay.new_example()
    print(printable(f"Prompt: {example['prompt']}", 500))
    console.show(minimal_example(example))
    print(f"The trait is {'still' if replay.still_holds() else 'no longer'} {replay.verdict} here.")
    return 0
