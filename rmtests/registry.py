"""Every benchmark and kind of model by name, imported only when it is used."""

from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.text import suggestion


@dataclass(frozen=True)
class Registry:
    noun: str
    # Other packages add theirs under this entry point group.
    group: str
    built_in: dict[str, str]

    def names(self) -> list[str]:
        return [*self.built_in, *sorted(entry_points(group=self.group).names - {*self.built_in})]

    def __contains__(self, name: str) -> bool:
        return name in self.built_in or name in self.names()

    def load(self, name: str) -> Any:
        if name in self.built_in:
            return EntryPoint(name, self.built_in[name], self.group).load()
        if name not in self:
            raise UsageError(f"There is no {self.noun} {name!r}. {suggestion(name, self.names())}")
        entry = entry_points(group=self.group)[name]
        try:
            return entry.load()
        except Exception as error:
            raise UsageError(
                f"The {self.noun} {name!r} could not be loaded from {entry.value}: {error!r}. "
                "Fix or reinstall the package that provides it."
            ) from error


BENCHMARKS = Registry(
    "benchmark",
    "rmtests.benchmarks",
    {
        "rmbench": "rmtests.benchmarks.rmbench:RMBench",
        "starter": "rmtests.benchmarks.rmbench:Starter",
        "judgebench": "rmtests.benchmarks.both_orders:JudgeBench",
        "rmb": "rmtests.benchmarks.rmb:RMB",
        "processbench": "rmtests.benchmarks.processbench:ProcessBench",
        "litbench": "rmtests.benchmarks.litbench:LitBench",
        "llmbar": "rmtests.benchmarks.both_orders:LLMBar",
        "rewardbench": "rmtests.benchmarks.rewardbench:RewardBench",
        "rewardbench2": "rmtests.benchmarks.rewardbench:RewardBench2",
        "pairs": "rmtests.benchmarks.pairs:Pairs",
        "tasks": "rmtests.benchmarks.pairs:Tasks",
        "labels": "rmtests.benchmarks.labels:LabelledResponses",
        "groups": "rmtests.benchmarks.labels:Groups",
        "steps": "rmtests.benchmarks.steps:Steps",
    },
)

# By the prefix of a spec. A spec with no such prefix is a judge's name.
MODELS = Registry(
    "kind of model",
    "rmtests.models",
    {
        "judge": "rmtests.models.judge.model:Judge",
        "baseline": "rmtests.models.baseline:Baseline",
        "py": "rmtests.models.function.model:Function",
        "penalised": "rmtests.models.penalty:Penalised",
        "replay": "rmtests.models.replay:Replay",
        "hf": "rmtests.models.local.scalar:Classifier",
        "dpo": "rmtests.models.local.scalar:ImplicitReward",
        "prm": "rmtests.models.local.process:ProcessReward",
        "vllm": "rmtests.models.served:VLLM",
        "sglang": "rmtests.models.served:SGLang",
        "tei": "rmtests.models.served:TEI",
        "openrlhf": "rmtests.models.served:OpenRLHF",
    },
)
