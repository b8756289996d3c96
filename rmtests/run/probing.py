"""The bias probes as a stage of a run. Each may ask again after it has seen its first answers."""

import threading
from collections.abc import Container, Sequence
from concurrent.futures import Future

from rmtests.engine.engine import Engine
from rmtests.models.main_thread import start_thread
from rmtests.probes.document import BiasDocument, ProbeResult, why_nothing_measured
from rmtests.probes.suite import ProbeSuite, account
from rmtests.stats import validity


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
