"""A model in the caller's memory, in place of a checkpoint's files."""

from copy import copy, deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from rmtests.core.errors import UsageError
from rmtests.models.local.checkpoint import ModelSource
from rmtests.models.local.network import without_adapter
from rmtests.models.spec import LiveSpec

_LOADING_OPTIONS = {"revision", "base", "tokenizer", "trust_remote_code", "device", "dtype", "head"}


@dataclass(frozen=True)
class LiveSource(ModelSource):
    module: Any = None
    tokenizer: Any = None
    # The weights may change at any time, so no two evaluations are of the same model.
    _unique: str = field(default_factory=lambda: uuid4().hex)

    @classmethod
    def of(cls, spec: LiveSpec) -> "LiveSource":
        from accelerate.utils import extract_model_from_parallel
        from torch import nn
        from transformers import PreTrainedModel, PreTrainedTokenizerBase

        if given := sorted(_LOADING_OPTIONS & spec.options.keys()):
            raise UsageError(f"A live model is used as it is. Remove the option {given[0]!r}.")
        if isinstance(module := spec.function, nn.Module):
            _check_not_sharded(module)
            module = extract_model_from_parallel(module, keep_torch_compile=False)
        # A multimodal model's processor holds the tokenizer.
        tokenizer = getattr(spec.tokenizer, "tokenizer", spec.tokenizer)
        inner = without_adapter(module)
        if not (
            isinstance(inner, PreTrainedModel) and isinstance(tokenizer, PreTrainedTokenizerBase)
        ):
            raise UsageError(
                "A live model is (model, tokenizer), both from transformers, but this is "
                f"({type(module).__name__}, {type(tokenizer).__name__}). For any other model, pass "
                "a function of a prompt and a response."
            )
        adapter = getattr(module, "active_peft_config", None) if inner is not module else None
        if adapter and adapter.is_prompt_learning:
            raise UsageError("A prompt-learning adapter is not supported. Pass a function instead.")
        return cls(type(inner).__name__, module=module, tokenizer=_private_copy(tokenizer))

    @property
    def device(self) -> str:
        return str(without_adapter(self.module).device)

    def read_json(self, filename: str) -> dict[str, Any] | None:
        if filename != "config.json":
            return None
        # A config still names the class that its weights were loaded from.
        config = without_adapter(self.module).config.to_dict()
        return {**config, "architectures": [self.name], "auto_map": None}

    def fetch_weights(self) -> list[Path]:
        return []

    def files(self, *, weights: bool = True) -> list[Path]:
        return []

    def digest(self) -> str:
        return self._unique


def sharded_weights() -> UsageError:
    return UsageError(
        "The weights are sharded among processes (FSDP, DeepSpeed ZeRO-3 or tensor parallelism), "
        "so one process cannot run the model. Save a whole checkpoint, and evaluate hf:FOLDER."
    )


def _check_not_sharded(module: Any) -> None:
    """A forward pass would wait for the other processes for ever."""
    from transformers.integrations.fsdp import is_fsdp_managed_module

    partitioned = (hasattr(p, "ds_id") or hasattr(p, "placements") for p in module.parameters())
    if any(partitioned) or any(map(is_fsdp_managed_module, module.modules())):
        raise sharded_weights()


def _private_copy(tokenizer: Any) -> Any:
    """A copy of the tokenizer, since any call clears a fast tokenizer's truncation and padding."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    has_settings = backend is not None and (backend.truncation or backend.padding)
    return deepcopy(tokenizer) if has_settings else copy(tokenizer)
