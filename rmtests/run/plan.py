"""What was asked of a run. Whatever is wrong is a `UsageError` here, before the first call."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from rmtests import migrate
from rmtests.benchmarks.base import Benchmark
from rmtests.core.errors import UsageError
from rmtests.core.samples import with_blanks_named
from rmtests.core.text import suggestion
from rmtests.engine.limits import DEFAULT_CONCURRENCY, Limits, can_know_cost
from rmtests.engine.replicas import Replicated
from rmtests.models.base import Model, Reuse
from rmtests.models.combined import leaves, with_leaf
from rmtests.models.function.loader import watch_files
from rmtests.models.main_thread import MainThread
from rmtests.models.spec import ModelLike, build_model, check_distinguishes_criteria, parse_spec
from rmtests.registry import BENCHMARKS
from rmtests.results import store
from rmtests.run.benches import BenchPlan
from rmtests.run.choice import BenchChoice
from rmtests.run.config import Config
from rmtests.run.folders import results_folder, run_name
from rmtests.run.gates import GatePlan
from rmtests.run.probes import ProbeSuite
from rmtests.run.sampling import Draw, Shard, draw
from rmtests.stats.estimates import Table
from rmtests.stats.gates import COST, parse_gate

_CONCURRENCY_PER_WORKER = 9


class Plan:
    """The model and its settings at once. The benchmarks, probes and gates follow in `complete`.

    There are two steps because under pytest the test files may choose the benchmarks.
    """

    benches: dict[str, BenchPlan]
    probes: ProbeSuite
    checks: GatePlan

    def __init__(
        self,
        model: ModelLike,
        flags: Mapping[str, Any],
        config: Config,
        *,
        standalone: bool = False,
        workers: int = 0,
        remote_workers: bool = False,
        main: MainThread | None = None,
    ) -> None:
        """`flags` are by their keys in `settings.FLAGS`.

        A `standalone` run writes results and reads a baseline only if the flags name them.
        """
        self.typed_model, self.flags, self.config = model, dict(flags), config
        self._standalone = standalone
        # These three are not laid over the config's values.
        self._update = bool(self.flags.pop("snapshot_update", False))
        benches, gates = self.flags.pop("benches", None) or (), self.flags.pop("gates", None) or ()
        self.settings = settings = config.with_flags(self.flags)
        if settings.shard and settings.early_stop:
            raise UsageError(
                "--rm-early-stop cannot be used with --rm-shard, because a shard decides no gate. "
                "Remove --rm-early-stop."
            )
        self.shard = Shard.parse(settings.shard) if settings.shard else None
        # The thread on which the model is built, loaded and called.
        self.main = main or MainThread()
        self.model = self._build_model()
        # The model, or the part of it, of which each worker has a copy.
        self.replicated: Replicated | None = None
        if workers and (settings.replicas or remote_workers):
            self._replicate(workers)
        self.limits = self._limits(workers)
        self.name = run_name(settings.name, model, settings.models, self.model.spec.text)
        self.cache_folder = Path(settings.cache or config.folder / ".rmtests-cache")
        self.results_folder: Path | None = None
        if not standalone or settings.results is not None:
            self.results_folder = results_folder(settings.results, config.folder, self.name)
        self.choice = BenchChoice(benches, config, settings.seed)
        self._configured_gates = [parse_gate(text, config.where) for text in settings.gates]
        self._flagged_gates = list(map(parse_gate, gates))
        self.loaded: dict[str, BenchPlan] = {}
        self._known_subsets: list[str] = []

    @property
    def probe_names(self) -> list[str]:
        """Of several shards, the first runs the probes."""
        return [] if self.shard and self.shard.number > 1 else self.probes.names

    def load_bench(self, name: str) -> BenchPlan:
        """Read a benchmark's data, once, and draw its samples."""
        if name not in self.loaded:
            spec, settings = self.choice.spec(name), self.settings
            benchmark = BENCHMARKS.load(spec.kind)(spec, self.model.abilities)
            benchmark.check_model()
            if not (samples := with_blanks_named(benchmark.load())):
                raise UsageError(f"The benchmark {name} has no samples. Check its path.")
            self._known_subsets += dict.fromkeys(s.subset for s in samples if s.subset)
            by_prompt = self._draws_by_prompt(name)
            drawn = draw(
                name, samples, settings.subsets, settings.max_samples, settings.seed, by_prompt
            )
            drawn = self._without_seen(benchmark, drawn)
            self.loaded[name] = BenchPlan(benchmark, drawn, self.shard, self.model)
        return self.loaded[name]

    def complete(self, benches: Iterable[str] | None = None) -> Self:
        """Plan these benchmarks, by default those that the flags or the config name."""
        names = self.choice.default_names() if benches is None else benches
        self.benches = {name: self.load_bench(name) for name in names}
        self._check_subsets()
        if self.results_folder:
            self._check_results_folder(self.results_folder)
        self._check_data()
        samples = {name: bench.draw.samples for name, bench in self.benches.items()}
        thresholds = {n: b.benchmark.settings().get("threshold") for n, b in self.benches.items()}
        defaults = [name for b in self.benches.values() for name in b.benchmark.default_probes]
        self.probes = ProbeSuite(
            self.settings, self.config, self.model, samples, thresholds, defaults
        )
        self.checks = self._plan_checks()
        if self.checks.decides and self.settings.dry_run and not self.flags.get("dry_run"):
            raise UsageError(
                f"{self.config.where}: with dry_run = true every run exits with 0, and no gate is "
                "ever decided. Remove that line, and use --rm-dry-run for a dry run."
            )
        self._check_shard()
        return self

    def data_digests(self) -> dict[str, str]:
        return {name: bench.data_digest() for name, bench in self.benches.items()}

    def _without_seen(self, benchmark: Benchmark, drawn: Draw) -> Draw:
        spec, texts = benchmark.spec, self.model.own_texts()
        if not (texts or spec.trained_on):
            return drawn
        from rmtests.data import seen

        ids = seen.in_own_prompt(drawn.samples, texts, self.model.columns) if texts else set()
        if spec.trained_on:
            columns = spec.options.get("columns") or {}
            ids |= (trained := seen.in_training_data(drawn.samples, spec.trained_on, columns))
            if not trained:
                benchmark.notes.append("No prompt was found in the data that trained_on names.")
        if len(ids) == len(drawn.samples):
            where = "its training data or its prompt" if spec.trained_on else "its prompt"
            raise UsageError(
                f"{spec.name}: the model has seen every sample in {where}, so nothing is left to "
                "test it on. Use data that it has not seen."
            )
        return drawn.without_seen(ids)

    def _build_model(self) -> Model:
        spec = parse_spec(
            self.typed_model,
            named=self.settings.models,
            config_folder=self.config.folder,
            base_url=self.flags.get("base_url"),
            default_base_url=self.config.settings.base_url,
            seed=self.settings.seed,
        )
        if self.settings.version is not None and spec.kind in ("py", "penalised", "combined"):
            watch_files()
        return self.main.run(build_model, spec)

    def _replicate(self, workers: int) -> None:
        # A served model or a lookup gains nothing from copies, and a key should not travel.
        local = [m for m in leaves(self.model) if not m.remote and m.reuse is not Reuse.NEVER]
        if chosen := min(local, key=lambda model: model.spec.kind == "py", default=None):
            self.replicated = Replicated(chosen, workers, self.main)
            self.model = with_leaf(self.model, chosen, self.replicated)

    def _limits(self, workers: int) -> Limits:
        settings = self.settings
        wanted = settings.concurrency or max(DEFAULT_CONCURRENCY, _CONCURRENCY_PER_WORKER * workers)
        is_set = bool(settings.concurrency)
        limits = Limits(wanted, settings.rpm, settings.max_calls, settings.budget, is_set)
        return replace(limits, concurrency=max(map(limits.concurrency_of, leaves(self.model))))

    def _draws_by_prompt(self, bench: str) -> bool:
        """A run must draw as its baseline did, or their samples would not pair."""
        named = self.settings.baseline or (None if self._standalone else self.name)
        replaced = self._update and named == self.name
        if named and not replaced and self.settings.max_samples is not None:
            with suppress(UsageError):  # If that matters, planning the baseline says so.
                path = store.path_of(store.locate(named, self.config.folder), bench)
                return migrate.drew_by_prompt(store.read(path))
        return True

    def _plan_checks(self) -> GatePlan:
        checks = GatePlan(
            self.settings,
            self.config.folder,
            self.name,
            self.benches,
            update=self._update,
            flagged=self.flags.get("baseline") is not None,
            own_name=not self._standalone,
        )
        configured = self._configured_gates
        skipped = [gate for gate in configured if any(map(gate.matches, self.settings.skip_gates))]
        if checks.target and not checks.baseline:
            # The first baseline has nothing to change from. A flag's gate is still an error.
            skipped += [gate for gate in configured if gate.on_change and gate not in skipped]
        gates = [*(gate for gate in configured if gate not in skipped), *self._flagged_gates]
        # Looking up a price is slow, and only a gate on the cost needs it now.
        on_cost = any(gate.target.casefold() == COST.path for gate in gates)
        checks.set_gates(gates, self.probes.quantities(), not on_cost or can_know_cost(self.model))
        checks.skipped[:0] = map(str, skipped)
        return checks

    def _check_subsets(self) -> None:
        used = {name for bench in self.benches.values() for name in bench.draw.subsets_used}
        for name in self.settings.subsets:
            if name not in used:
                known = self._known_subsets
                hint = suggestion(name, known) if known else "Their data has no subsets."
                raise UsageError(f"--rm-subset: this run's benchmarks have no {name!r}. {hint}")

    def _check_results_folder(self, folder: Path) -> None:
        if self.cache_folder.resolve().is_relative_to(folder.resolve()):
            raise UsageError(
                f"The answer cache {self.cache_folder} is inside the results folder {folder}, "
                "which CI may publish or replace. Choose another folder with --rm-cache."
            )
        documents = (f"{stem}.json" for stem in (*self.benches, "gates", "bias"))
        names = ["", "cases.jsonl", "unanswered.jsonl", *documents]
        outputs = {(folder / name).resolve() for name in names}
        for spec in (bench.benchmark.spec for bench in self.benches.values()):
            if "path" in spec.options and (spec.folder / spec.options["path"]).resolve() in outputs:
                raise UsageError(
                    f"The results in {folder} would overwrite the data of {spec.name}, or be read "
                    "as data. Choose another folder with --rm-results."
                )

    def _check_data(self) -> None:
        for bench in self.benches.values():
            self.model.check_data(bench.benchmark.spec, bench.draw.samples)
            cells = (cell for cell in bench.cells.values() if cell.sample.context.criterion)
            asked = (question for cell in cells for question in bench.benchmark.questions(cell))
            self.main.run(check_distinguishes_criteria, self.model, bench.name, asked)

    def _check_shard(self) -> None:
        if not (self.shard and self.benches):
            return
        tables = [Table(bench.snapshot.records) for bench in self.benches.values()]
        prompts = max(len(set(table.prompts)) for table in tables)
        if self.shard.of > prompts:
            unit = "samples" if prompts == max(len(t.records) for t in tables) else "prompts"
            raise UsageError(
                f"--rm-shard {self.shard}: there are more shards than {unit} ({prompts:,}). "
                "Use fewer shards."
            )
