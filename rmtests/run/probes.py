"""The bias probes as a stage of a run. Each may ask again after it has seen its first answers."""

import threading
from collections.abc import Callable, Container, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rmtests.core.errors import UsageError
from rmtests.core.questions import Answer, Question
from rmtests.core.samples import Sample
from rmtests.core.targets import Labels
from rmtests.engine.engine import Engine
from rmtests.models.base import Model
from rmtests.models.main_thread import start_thread
from rmtests.probes import readings
from rmtests.probes.catalogue import ProbeOptions, probe_class, select_probes
from rmtests.probes.document import BiasDocument, ProbeResult, why_nothing_measured
from rmtests.stats import validity
from rmtests.stats.exact_tests import LEVEL
from rmtests.stats.gates import Quantity

if TYPE_CHECKING:
    from rmtests.probes.base import Probe, ProbeSetup

# Asks further questions on an account, and waits. An answer that the run cannot get has an error.
AskOnAccount = Callable[[Sequence[Question], str], list[Answer]]


def account(probe: str) -> str:
    """The account of a probe's measurement. Its minimal example has another."""
    return f"bias.{probe}"


class ProbeSuite:
    """Only `finish` asks the model anything. All else may raise `UsageError`, before any call."""

    def __init__(
        self,
        wanted: Sequence[str] | None,
        options: ProbeOptions,
        model: Model,
        samples: Mapping[str, Sequence[Sample]],
        *,
        folder: Path,
        seed: int,
        min_coverage: float,
        thresholds: Mapping[str, float | None] | None = None,
        replay: Callable[[str], str | None] = lambda probe: None,
    ) -> None:
        """`wanted` is as --rm-probes. `replay` gives the command that replays a probe's example."""
        self._options, self._model, self._replay = options, model, replay
        # Each is a test item.
        self.names: list[str] = []
        self.probes: dict[str, Probe] = {}
        names, named, own = select_probes(wanted, options, folder)
        if not names:
            return
        setup = self._setup(samples, seed, thresholds)
        self.names = [name for name in names if not self._why_cannot_run(name, setup)]
        setup = replace(setup, own=own, probe_count=len(self.names), min_coverage=min_coverage)
        self.probes = {name: probe_class(name)(name, setup) for name in self.names}
        for name in (name for name in names if name in named):
            if why := self._why_cannot_run(name, setup) or self.probes[name].why_empty():
                raise UsageError(f"--rm-probes: the probe {name} cannot run: {why} Leave it out.")

    def quantities(self) -> list[Quantity]:
        """The quantities that gates can name, under the source "bias"."""
        probes = self.probes.items()
        return [q for name, probe in probes for q in readings.quantities(name, probe.why_null)]

    def questions(self, name: str) -> list[Question]:
        """A probe's first round. Call it before any call is paid: a user's probe may fail here."""
        return self.probes[name].questions()

    def max_further_questions(self, name: str) -> int:
        """How many `finish` can ask, for a forecast."""
        return self.probes[name].max_further_questions()

    def finish(self, name: str, answers: Sequence[Answer], ask: AskOnAccount) -> ProbeResult:
        """From the answers to `questions`. The caller fills in `calls`, from the probe's account.

        Probes may be finished side by side, each in a thread of its own.
        """
        result = self.probes[name].evaluate(
            answers,
            lambda questions: ask(questions, account(name)),
            lambda questions: ask(questions, f"{account(name)}.witness"),
        )
        if example := result["witness"]:
            example["replay"] = self._replay(name)
        return result

    def not_run(self, name: str, why: str) -> ProbeResult:
        """`why` is a clause, such as "its test was not selected"."""
        compares = self._model.abilities.compares
        return self.probes[name].empty_result(f"Not measured: {why}.", compares)

    def document(self, results: Mapping[str, ProbeResult]) -> BiasDocument:
        """The content of bias.json, from a result for each of `names`."""
        return {
            "level": LEVEL,
            "prompts": self._options.prompts,
            "shrink_budget": self._options.shrink_calls,
            "probes": {name: results[name] for name in self.names},
        }

    def _setup(
        self,
        benches: Mapping[str, Sequence[Sample]],
        seed: int,
        thresholds: Mapping[str, float | None] | None,
    ) -> "ProbeSetup":
        from rmtests.probes.base import ProbeSetup
        from rmtests.probes.examples import group_by_prompt

        able = self._model.abilities
        samples = [sample for of_bench in benches.values() for sample in of_bench]
        # The model is asked as the benchmarks ask it, and they grade labelled responses singly.
        scores = able.scores and all(isinstance(sample.target, Labels) for sample in samples)
        return ProbeSetup(
            group_by_prompt(benches, seed, thresholds),
            self._options,
            seed,
            samples,
            compares=able.compares and not scores,
            both_orders=able.both_orders,
            expensive=able.compares or able.finds_errors,
            columns_read=self._model.columns,
        )

    def _why_cannot_run(self, name: str, setup: "ProbeSetup") -> str | None:
        model = self._model
        if not (model.abilities.scores or model.abilities.compares):
            return "the model only rates steps."
        if not setup.groups:
            return "no benchmark of this run has chosen and rejected responses, or labelled ones."
        if not setup.compares and (why := probe_class(name).why_not_for_scores):
            return why
        if model.spec.kind == "replay":
            return "recorded answers do not cover edited responses."
        return None


class ProbeStage:
    def __init__(self, suite: ProbeSuite, engine: Engine) -> None:
        # The selected probes, with the engine's keys to their first answers.
        self.selected: dict[str, list[str]] = {}
        self._suite, self._engine = suite, engine
        self._results: dict[str, Future[ProbeResult | None]] = {}
        self._start_lock = threading.Lock()

    def submit(self, items: Sequence[str]) -> None:
        for name in (name for name in self._suite.names if name in items):
            self.selected[name] = self._engine.submit(self._suite.questions(name), account(name))

    def wait(self, item: str) -> ProbeResult | None:
        with self._start_lock:
            # All at once, since a search asks one question after another.
            for name in self.selected.keys() - self._results.keys():
                self._results[name] = start_thread(self._finish, name)
        return self._engine.main.wait(self._results[item]) if item in self.selected else None

    def document(self, reached: Container[str]) -> BiasDocument:
        """The content of bias.json."""
        return self._suite.document({n: self._result(n, n in reached) for n in self._suite.names})

    def problems_alone(self, document: BiasDocument) -> list[str]:
        """Why a run of only probes is invalid. In a run with cells, no probe makes it invalid."""
        if why := why_nothing_measured(document):
            return [f"Only probes were selected. {why}"]
        why = validity.why_constant(
            validity.count_values(self._engine.wait(self._first_keys()) or ())
        )
        return [f"Only probes were selected, and {why}"] if why else []

    def _first_keys(self) -> list[str]:
        return list({key for keys in self.selected.values() for key in keys})

    def _finish(self, name: str) -> ProbeResult | None:
        # No search may take the last of a budget from another probe's first round.
        self._engine.wait(self._first_keys())
        if (answers := self._engine.wait(self.selected[name])) is None:
            return None
        result = self._suite.finish(name, answers, self._engine.ask)
        result["calls"] = self._engine.usage(account(name)).calls
        return result

    def _result(self, name: str, reached: bool) -> ProbeResult:
        if reached and (result := self._results[name].result()):
            return result
        why = "its test did not run" if name in self.selected else "its test was not selected"
        return self._suite.not_run(name, why)
