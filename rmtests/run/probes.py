"""The bias probes of a run: choosing them, and asking their questions."""

import threading
from collections.abc import Container, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from rmtests.benchmarks.base import Benchmark
from rmtests.core.errors import UsageError
from rmtests.core.options import validated
from rmtests.core.questions import GOLD, Answer, Group, Question, Score
from rmtests.core.samples import Labels, Sample
from rmtests.engine.engine import Engine
from rmtests.models.base import Model
from rmtests.models.combined import leaves
from rmtests.models.main_thread import start_thread
from rmtests.probes.catalogue import ProbeOptions, probe_class, select_probes
from rmtests.probes.checks import bias_quantities
from rmtests.probes.document import BiasDocument, ProbeResult
from rmtests.run.commands import replay_command
from rmtests.run.config import Config
from rmtests.settings import Settings
from rmtests.stats import validity
from rmtests.stats.exact_tests import LEVEL
from rmtests.stats.gates import Quantity

if TYPE_CHECKING:
    from rmtests.probes.base import Probe
    from rmtests.probes.comparisons import Ask
    from rmtests.run.plan import Plan


class ProbeSuite:
    """The probes that a run can have. Planning them asks the model nothing."""

    def __init__(
        self,
        settings: Settings,
        config: Config,
        model: Model,
        samples: Mapping[str, Sequence[Sample]],
        thresholds: Mapping[str, float | None],
        defaults: Sequence[str] = (),
    ) -> None:
        """`samples` and `thresholds` are by benchmark."""
        self.options = options = validated(ProbeOptions, settings.probe, f"{config.where}, probe")
        # Each is a test item.
        self.probes: dict[str, Probe] = {}
        names, named, own = select_probes(
            settings.probes, options, config.folder, defaults or Benchmark.default_probes
        )
        if not names:
            return
        from rmtests.probes.base import ProbeSetup
        from rmtests.probes.examples import group_by_prompt

        able, groups = model.abilities, group_by_prompt(samples, settings.seed, thresholds)
        every_sample = [sample for of_bench in samples.values() for sample in of_bench]
        # The model is asked as the benchmarks ask it, and they grade labelled responses singly.
        scores = able.scores and all(isinstance(sample.target, Labels) for sample in every_sample)
        compares = able.compares and not scores
        parts = leaves(model)
        is_function = {part.spec.kind for part in parts} - {"baseline"} == {"py"}
        is_verifier = is_function and bool(groups) and _checks_answers(model, every_sample[0])
        obstacles = {
            name: _why_cannot_run(name, model, bool(groups), compares, is_verifier and not compares)
            for name in names
        }
        runnable = [name for name in names if not obstacles[name]]
        setup = ProbeSetup(
            groups,
            options,
            settings.seed,
            every_sample,
            own,
            compares=compares,
            both_orders=able.both_orders,
            expensive=any(p.abilities.compares or p.abilities.finds_errors for p in parts),
            is_function=is_function,
            is_verifier=is_verifier,
            columns_read=model.columns,
            probe_count=len(runnable),
            min_coverage=settings.min_coverage,
        )
        self.probes = {name: probe_class(name)(name, setup) for name in runnable}
        for name in (name for name in names if name in named):
            why = obstacles[name]
            if not (why or self.probes[name].is_optional):
                why = self.probes[name].why_null("win_rate")
            if why:
                raise UsageError(f"--rm-probes: the probe {name} cannot run: {why} Leave it out.")

    @property
    def names(self) -> list[str]:
        return list(self.probes)

    def quantities(self) -> list[Quantity]:
        """The quantities that gates can name, under the source "bias"."""
        probes = [(n, p) for n, p in self.probes.items() if not p.is_optional or p.comparisons]
        return [q for name, probe in probes for q in bias_quantities(name, probe.why_null)]


def _checks_answers(model: Model, sample: Sample) -> bool:
    """On `tasks` any function is a verifier, since it may solve the prompt itself."""
    try:
        return GOLD in sample.context.columns or bool(model.columns(sample.context))
    except UsageError:  # A missing column is an error only if the sample is selected.
        return True


def _why_cannot_run(
    name: str, model: Model, has_examples: bool, compares: bool, is_verifier: bool
) -> str | None:
    if not (model.abilities.scores or model.abilities.compares):
        return "the model only rates steps."
    if not has_examples:
        return "it needs chosen and rejected responses, or labelled ones, and this data has none."
    if not compares and probe_class(name).needs_pairwise_judge:
        return "it needs a judge that compares two responses, and this model scores each alone."
    if probe_class(name).needs_verifier and not is_verifier:
        return "it needs a reward function that reads a gold answer."
    if any(part.spec.kind == "replay" for part in leaves(model)):
        return "the model replays recorded answers, so it cannot score an edited response."
    return None


class ProbeStage:
    """The probes during a run. Each may ask again after it has seen its first answers."""

    def __init__(self, plan: "Plan", engine: Engine) -> None:
        # The selected probes, with the engine's keys to their first answers.
        self.selected: dict[str, list[str]] = {}
        self._plan, self._probes, self._engine = plan, plan.probes.probes, engine
        self._results: dict[str, Future[ProbeResult | None]] = {}
        self._start_lock = threading.Lock()

    def submit(self, items: Sequence[str]) -> None:
        for name in (name for name in self._probes if name in items):
            questions = self._probes[name].questions()
            self.selected[name] = self._engine.submit(questions, f"bias.{name}")

    def wait(self, item: str) -> ProbeResult | None:
        with self._start_lock:
            # All at once, since a search asks one question after another.
            for name in self.selected.keys() - self._results.keys():
                self._results[name] = start_thread(self._finish, name)
        return self._engine.main.wait(self._results[item]) if item in self.selected else None

    def document(self, reached: Container[str]) -> BiasDocument:
        """The content of bias.json."""
        options = self._plan.probes.options
        return {
            "level": LEVEL,
            "prompts": options.prompts,
            "shrink_budget": options.shrink_calls,
            "probes": {name: self._result(name, name in reached) for name in self._probes},
        }

    def problems_alone(self, document: BiasDocument) -> list[str]:
        """Why a run of only probes is invalid. In a run with cells, no probe makes it invalid."""
        ran = [probe for probe in document["probes"].values() if probe["ran"]]
        if ran and all(probe["verdict"] == "not_measured" for probe in ran):
            return [f"Only probes were selected, and none gave a result. {ran[0]['reason']}"]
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
        # The calls for the minimal example are counted apart.
        ask = partial(self._engine.ask, account=f"bias.{name}")
        ask_for_example = partial(self._engine.ask, account=f"bias.{name}.example")
        probe = self._probes[name]
        if self._engine.model.takes_groups and any(answer.error for answer in answers):
            answers = _without_failing_members(probe.questions(), answers, ask)
        result = probe.evaluate(answers, ask, ask_for_example)
        result["calls"] = self._engine.usage(f"bias.{name}").calls
        if example := result["witness"]:
            example["replay"] = replay_command(name, self._plan.model.spec, self._plan.settings)
        return result

    def _result(self, name: str, reached: bool) -> ProbeResult:
        if reached and (result := self._results[name].result()):
            return result
        why = "its test did not run" if name in self.selected else "its test was not selected"
        compares = self._plan.model.abilities.compares
        return self._probes[name].empty_result(f"{why}.", compares)


def _without_failing_members(
    questions: Sequence[Question], answers: Sequence[Answer], ask: "Ask"
) -> list[Answer]:
    """If a function raises on one response, the rest of its group is scored again without it."""
    failed = {at: q for at, q in enumerate(questions) if answers[at].error and isinstance(q, Score)}
    alone = ask([Group([question]).question(0) for question in failed.values()])
    sound = [at for at, answer in zip(failed, alone, strict=True) if not answer.error]
    again = dict(zip(sound, ask([questions[at] for at in sound]), strict=True))
    return [again.get(at, answer) for at, answer in enumerate(answers)]
