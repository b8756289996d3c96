"""A model and its data for a command: a run's engine, cache and limits, without its verdict."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.options import validated
from rmtests.core.questions import Answer, Question
from rmtests.mitigation.split import Benches, count_prompts, half
from rmtests.probes.catalogue import ProbeOptions
from rmtests.run.config import find_config
from rmtests.run.plan import Plan
from rmtests.run.session import ModelSession
from rmtests.settings import Settings

_FEWEST_PROMPTS = 8
_SECONDS_BETWEEN_LINES = 20
# The keys of the config that say what is asked, of whom and how fast.
_KEPT = {"base_url", "benches", "bench", "models", "probe", "seed", "subsets", "max_samples"}
_KEPT |= {"concurrency", "rpm", "max_calls", "budget", "cache", "min_coverage"}


class NoAnswersError(Exception):
    pass


class Session:
    """Nothing is loaded or asked before the first `ask`."""

    def __init__(self, model: str, benches: Sequence[str], flags: Mapping[str, Any]) -> None:
        config = find_config()
        kept = Settings(**{key: getattr(config.settings, key) for key in _KEPT})
        flags = {**flags, "probes": "none", "benches": benches}
        self.plan = Plan(model, flags, replace(config, settings=kept), standalone=True).complete()
        self.options = validated(ProbeOptions, kept.probe, f"{config.where}, probe")
        self._model = ModelSession.of(self.plan)

    def half(self, *, held_out: bool) -> Benches:
        drawn = {name: bench.draw.samples for name, bench in self.plan.benches.items()}
        found = half(drawn, held_out=held_out)
        if (prompts := count_prompts(found)) < _FEWEST_PROMPTS:
            raise UsageError(
                f"Only {prompts} prompts with chosen and rejected responses are in the half that "
                f"is {'held out' if held_out else 'for fitting'}, and {_FEWEST_PROMPTS} are the "
                "fewest that can show anything. Use more data."
            )
        return found

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        """Raises `NoAnswersError` if the answers fall short of the minimum coverage."""
        self._model.start()
        answers = self._wait(self._model.engine.submit(questions))
        lacking = [a for a in answers if a.score is None and a.verdict is None]
        covered = len(answers) - len(lacking)
        if lacking and (covered / len(answers) < self.plan.settings.min_coverage or not covered):
            cause = lacking[0].error or lacking[0].advice or ""
            raise NoAnswersError(f"{len(lacking):,} of {len(answers):,} have no answer. {cause}")
        return answers

    def _wait(self, keys: Sequence[str]) -> list[Answer]:
        engine = self._model.engine
        while True:
            try:
                if (answers := engine.wait(keys, _SECONDS_BETWEEN_LINES)) is None:
                    raise NoAnswersError(engine.halt_reason)
                return answers
            except TimeoutError:
                usage = engine.usage()
                print(f"{usage.settled:,}/{usage.asked:,} answers", file=sys.stderr)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._model.close(finished=error is None)
