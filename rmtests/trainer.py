"""Evaluating a model while transformers' `Trainer`, or one of TRL's, trains it."""

import inspect
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rmtests.api import Result, evaluate
from rmtests.core.errors import UsageError
from rmtests.core.text import suggestion
from rmtests.models.local.checkpoint import SHARDED_WEIGHTS, require, summary
from rmtests.probes.catalogue import probe_class

require("rmtests.trainer", "torch", "transformers", "accelerate")

from accelerate.utils import broadcast_object_list  # noqa: E402
from transformers import Trainer, TrainerCallback  # noqa: E402

__all__ = ["EvaluationCallback"]

_PREFIX = "eval_rmtests/"
# By full name. None if a metric is undefined, or the run was invalid.
_Metrics = dict[str, float | None]
_log = logging.getLogger(__name__)


class EvaluationCallback(TrainerCallback):  # type: ignore[misc]
    """Logs the metrics, subsets and probes under `eval_rmtests/` whenever the trainer evaluates.

    With no `eval_strategy`, it runs every `eval_steps` or else at each save, and at the end.
    `bench` and `options` are as for `rmtests.evaluate`. `model_options` are those of a live model.
    `tokenizer` is needed only if the trainer has no `processing_class`.
    """

    def __init__(
        self,
        bench: Any = "rmbench",
        *,
        tokenizer: Any = None,
        model_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        # The result of the latest evaluation. Only the main process has it.
        self.result: Result | None = None
        self._bench = list(bench) if isinstance(bench, Iterator) else bench
        self._tokenizer = tokenizer
        self._model_options = dict(model_options or {})
        self._options = options
        self._last_step: int | None = None

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._attach()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer, self._last_step = self._attach(), None
        _in_main_process(trainer, self._check_setup)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        if _is_main_evaluation(trainer := self._attach(), metrics):
            for name, value in self._report(trainer).items():
                # The trainer picks its best model from this very dict. NaN is never the best, but
                # a missing key would end the training.
                if value is not None or name == _best_metric(args):
                    metrics[name] = math.nan if value is None else value

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.eval_steps and state.global_step % state.eval_steps == 0:
            self._report_without_eval(args, state)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not args.eval_steps:
            self._report_without_eval(args, state)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._report_without_eval(args, state)

    def _attach(self) -> Any:
        """Go first among the trainer's callbacks, so that all the others see the metrics."""
        trainer = _calling_trainer()
        if _is_sharded(trainer):
            raise UsageError(SHARDED_WEIGHTS)
        # The loop over this list is at this callback, and goes on with those that were after it.
        callbacks = trainer.callback_handler.callbacks
        callbacks.insert(0, callbacks.pop(callbacks.index(self)))
        return trainer

    def _report_without_eval(self, args: Any, state: Any) -> None:
        if args.eval_strategy == "no" and state.global_step != self._last_step:
            self._report(self._attach())

    def _report(self, trainer: Any) -> _Metrics:
        self._last_step = trainer.state.global_step
        metrics: _Metrics = _in_main_process(trainer, self._measure)
        if known := {name: value for name, value in metrics.items() if value is not None}:
            # Not a subclass's `log`: TRL's would flush its running averages into this entry.
            Trainer.log(trainer, known)
        return metrics

    def _measure(self, trainer: Any) -> _Metrics:
        options, step = dict(self._options), trainer.state.global_step
        if options.get("results"):
            options["results"] = Path(options["results"], f"step-{step}")
        known = self.result.notices if self.result is not None else []
        self.result = result = self._evaluate(trainer, options)
        for notice in (notice for notice in result.notices if notice not in known):
            _log.warning("rmtests: %s", notice)
        if not result.passed:
            _log.warning("rmtests, step %d: %s. %s", step, result.verdict, result.reason)
        return dict.fromkeys(_metrics(result)) if result.verdict == "invalid" else _metrics(result)

    def _check_setup(self, trainer: Any) -> None:
        """Raise any mistake before the training starts, and not hours into it."""
        wanted = _best_metric(trainer.args)
        if wanted and trainer.args.eval_strategy == "no":
            raise UsageError(
                "The trainer reads metric_for_best_model only when it evaluates. Set "
                "eval_strategy, and give it an eval_dataset. A few rows are enough."
            )
        if sum(isinstance(one, type(self)) for one in trainer.callback_handler.callbacks) > 1:
            # The metric may belong to another of these callbacks.
            wanted = None
        options = self._options | {"results": None, "snapshot_update": False}
        with suppress(UsageError):
            names = _metrics(
                self._evaluate(trainer, options | {"max_samples": 2, "probes": "none"})
            )
            if wanted is None or wanted in names:
                return
        # Some metrics, gates and baselines need all the samples.
        names = _metrics(self._evaluate(trainer, options))
        if wanted and wanted not in names:
            raise UsageError(
                f"metric_for_best_model: there is no {wanted!r}. {suggestion(wanted, [*names])}"
            )

    def _evaluate(self, trainer: Any, options: Mapping[str, Any]) -> Result:
        tokenizer = trainer.processing_class if self._tokenizer is None else self._tokenizer
        if tokenizer is None:
            raise UsageError(
                "The trainer has no processing_class. Pass tokenizer= to the callback."
            )
        model = {**self._model_options, "model": (trainer.model, tokenizer)}
        return evaluate(model, self._bench, **options)


def _metrics(result: Result) -> _Metrics:
    """The run's metrics, named as in a gate but with a slash for each dot."""
    found: _Metrics = {"passed": float(result.passed)} if result.gates else {}
    for name, bench in result.benchmarks.items():
        subsets = bench["subset_accuracy"] | bench["group_accuracy"]
        scopes = {name: bench["overall_accuracy"]}
        scopes |= {f"{name}/{subset}": values for subset, values in subsets.items()}
        # A p-value says how much data there is, and not how good the model is.
        metrics = [metric for metric in bench["figures"] if metric != "p_value"]
        for path, values in scopes.items():
            found |= {f"{path}/{metric}": values[metric] for metric in metrics if metric in values}
    for name, probe in (result.bias["probes"] if result.bias else {}).items():
        found |= {f"bias/{name}/{metric}": probe[metric] for metric in probe_class(name).metrics}
    return {_PREFIX + path: value for path, value in found.items()}


def _best_metric(args: Any) -> str | None:
    """`metric_for_best_model` in full, if it is one of ours."""
    name = "eval_" + (args.metric_for_best_model or "").removeprefix("eval_")
    return name if name.startswith(_PREFIX) else None


def _calling_trainer() -> Any:
    """transformers hands a callback no trainer, and only the trainer can log."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(owner := frame.f_locals.get("self"), Trainer):
            return owner
    raise UsageError("EvaluationCallback works only in the `callbacks` of a Trainer.")


def _is_sharded(trainer: Any) -> bool:
    deepspeed = getattr(trainer.accelerator.state, "deepspeed_plugin", None)
    parallel = getattr(trainer.accelerator, "parallelism_config", None)
    return bool(
        trainer.args.fsdp
        or trainer.is_fsdp_enabled
        or (deepspeed and deepspeed.zero_stage == 3)
        or (parallel and parallel.non_data_parallel_size > 1)
    )


def _is_main_evaluation(trainer: Any, metrics: Mapping[str, Any]) -> bool:
    """False for an evaluation under another prefix, or of a second data set at the same step."""
    first = [*trainer.eval_dataset][:1] if isinstance(trainer.eval_dataset, dict) else []
    main = {"eval_runtime", *(f"eval_{name}_runtime" for name in first)}
    timed = {name for name in metrics if name.endswith("_runtime")}
    return not timed or bool(timed & main)


def _in_main_process(trainer: Any, work: Callable[[Any], Any]) -> Any:
    """Every process gets the outcome, a failure too, so that none is left waiting."""
    if not trainer.is_world_process_zero():
        value, failure = broadcast_object_list([None, None])
        if failure:
            raise RuntimeError(f"rmtests failed in the main process. {failure}")
        return value
    try:
        value = work(trainer)
    except Exception as error:
        broadcast_object_list([None, summary(error)])
        raise
    return broadcast_object_list([value, None])[0]
