"""Forward passes of a network, in batches that waste little padding and fit in memory."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.text import common_prefix_length
from rmtests.models.base import CallError
from rmtests.models.local.chat import Encoded
from rmtests.models.local.checkpoint import is_out_of_memory, summary, without_adapter

# Cache layers that a pass replaces and never writes into, unlike a recurrent state.
_PLAIN_CACHES = {"DynamicLayer", "DynamicSlidingWindowLayer"}
_INPUT_TOO_LONG = 'Out of memory with a single input. Set a lower model option "max_length".'


class Network:
    """A torch module, which each forward pass leaves as it was."""

    def __init__(self, module: Any) -> None:
        self.module = module
        inner = without_adapter(module)
        if inner is not module and module.active_peft_config.is_prompt_learning:
            raise UsageError("Prompt-learning adapters are not supported. Use a py: function.")
        self.config = inner.config.get_text_config()
        self.device = inner.device
        self.dtype = str(inner.dtype).removeprefix("torch.")
        # The decoders of transformers never let padding on the right reach a real token.
        built_in = type(inner).__module__.startswith("transformers.")
        self.is_stock_decoder = built_in and (hasattr(inner, "score") or inner.can_generate())
        self._parameters = inspect.signature(inner.forward).parameters
        # transformers renamed it in the course of version 5.
        self._cache_name = "cache" if "cache" in self._parameters else "past_key_values"
        self._vocabulary_size = math.inf
        with suppress(AttributeError, NotImplementedError):
            self._vocabulary_size = len(inner.get_input_embeddings().weight)
        self._parts = list(module.modules())
        # Within `cached_prefix`: how many tokens every input shares, and their keys and values.
        self._shared, self._cache = 0, None

    @property
    def is_float32(self) -> bool:
        """Whether the network computes in float32, with no mixed precision."""
        import torch

        mixed = hasattr(self.module, "_original_forward") and self.device.type != "cpu"
        return self.dtype == "float32" and not (
            mixed or torch.is_autocast_enabled(self.device.type)
        )

    def logits(self, batch: Sequence[Encoded], pad_id: int | None = None, **options: Any) -> Any:
        """A classifier reads each input's last token that is not `pad_id`."""
        import torch

        output = self._output(batch, pad_id, **options)
        return output if isinstance(output, torch.Tensor) else getattr(output, "logits", output[0])

    def logits_at(self, batch: Sequence[Encoded], positions: Sequence[Sequence[int]]) -> Any:
        """For each input in turn, its logits at its own positions, in full precision."""
        positions = [[position - self._shared for position in row] for row in positions]
        if "logits_to_keep" in self._parameters:
            # A vocabulary's worth of numbers for every token is most of a language model's memory.
            kept = sorted({position for row in positions for position in row})
            # Not a tensor: a spread model would move it to its first GPU, and use it on its last.
            logits = self.logits(batch, logits_to_keep=kept)
            column = {position: index for index, position in enumerate(kept)}
            positions = [[column[position] for position in row] for row in positions]
        else:
            logits = self.logits(batch)
        return (logits[index, list(row)].float() for index, row in enumerate(positions))

    @contextmanager
    def cached_prefix(self, prefix: Sequence[int]) -> Iterator[None]:
        """Compute `prefix` once, for inputs that all begin with it and are read only after it."""
        brief = {"logits_to_keep": 1} if "logits_to_keep" in self._parameters else {}
        cache = self._output([Encoded(prefix)], None, use_cache=True, **brief)[self._cache_name]
        if not {type(layer).__name__ for layer in cache.layers} <= _PLAIN_CACHES:
            raise TypeError("Its cache cannot be shared.")
        self._shared, self._cache = len(prefix), cache
        try:
            yield
        finally:
            self._shared, self._cache = 0, None

    def can_share_prefix(self) -> bool:
        # These rotary embeddings change with the length of the whole input.
        rope = str(getattr(self.config, "rope_parameters", ""))
        by_length = "dynamic" in rope or "longrope" in rope
        return self.is_stock_decoder and not by_length and self.is_causal()

    def is_causal(self) -> bool:
        """Whether a token's output ignores all later tokens. No config says so reliably."""
        # A classifier is read at the third token when the last two count as padding.
        pooled = hasattr(without_adapter(self.module), "score")
        first, second = (
            self.logits([Encoded([5, 6, 7, last, last])], last if pooled else None)[0, :3].float()
            for last in (8, 9)
        )
        # A mixture of experts groups tokens by expert, so later tokens can change the rounding.
        noise = 1e-5 if self.is_float32 else 1e-2
        return bool((first - second).abs().max() <= noise * first.abs().max())

    def _output(self, batch: Sequence[Encoded], pad_id: int | None, **options: Any) -> Any:
        """Padding goes on the right, which leaves every real token at its unpadded position."""
        import torch

        width = max(len(item.ids) for item in batch)

        def padded(rows: Sequence[Sequence[int]], value: int = 0) -> Any:
            filled = [[*row, *[value] * (width - len(row))] for row in rows]
            return torch.tensor(filled, device=self.device)

        ids = padded([item.ids for item in batch], pad_id or 0)
        # On a GPU, one such lookup would make every later pass of the process fail too.
        if (highest := int(ids.max())) >= self._vocabulary_size:
            raise ValueError(f"The model has no embedding for the tokenizer's token {highest}.")
        options["input_ids"] = ids[:, self._shared :]
        options["attention_mask"] = padded([[1] * len(item.ids) for item in batch])
        if batch[0].types and "token_type_ids" in self._parameters:
            options["token_type_ids"] = padded([item.types for item in batch])
        if self._cache is not None:
            cache = copy(self._cache)
            cache.layers = [copy(layer) for layer in cache.layers]
            if len(batch) > 1:
                cache.batch_repeat_interleave(len(batch))
            options |= {self._cache_name: cache, "use_cache": True}
        with self._eval_mode(pad_id):
            return self.module(**options)

    @contextmanager
    def _eval_mode(self, pad_id: int | None) -> Iterator[None]:
        """The network may be in training, which must go on as if this pass had not happened."""
        import torch

        gpus = [self.device] if self.device.type == "cuda" else []
        # Not inference_mode: a tensor that the network keeps from it would break training.
        with torch.no_grad(), torch.random.fork_rng(gpus, device_type="cuda"), ExitStack() as stack:
            pad = {} if pad_id is None else {"pad_token_id": pad_id}
            override(stack, self.config, use_cache=False, **pad)
            # Not eval(): some adapters merge their weights in it, which rounds them.
            for part in self._parts:
                if part.training:
                    override(stack, part, training=False)
            # accelerate's mixed precision. On the CPU a saved checkpoint is scored without it.
            if self.device.type == "cpu" and "_original_forward" in vars(self.module):
                override(stack, self.module, forward=self.module._original_forward)
            yield


def override(stack: ExitStack, owner: Any, **values: Any) -> None:
    """Set attributes until the stack closes."""
    attributes = vars(owner)
    for name in values:
        if name in attributes:
            stack.callback(attributes.__setitem__, name, attributes[name])
        else:
            stack.callback(attributes.pop, name)
    attributes.update(values)


def label_index(label: int | str | None, outputs: int, config: Any) -> int:
    """The index of the head's output that is the reward."""
    names = [str((config.id2label or {}).get(index, index)) for index in range(outputs)]
    if label is None and outputs == 1:
        return 0
    if label in names:
        return names.index(str(label))
    if str(label).isdecimal() and int(str(label)) < outputs:
        return int(str(label))
    problem = f"has {outputs} outputs" if label is None else f"has no output {label!r}"
    choices = ", ".join(f"{index} or {name!r}" for index, name in enumerate(names[:20]))
    raise UsageError(
        f'The model {problem}. Choose the reward with the model option "label": {choices}.'
    )


def batch_by_length(
    lengths: Sequence[int], *, tokens: int | None, size: int | None, pad: bool = True
) -> Iterator[list[int]]:
    """Indices in batches of at most `size` inputs and `tokens` tokens, padding included.

    The longest come first, so that too little memory shows at the start of a run.
    """
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batch:
            width = lengths[batch[0]]
            over_budget = tokens is not None and width * (len(batch) + 1) > tokens
            if over_budget or len(batch) == size or (not pad and lengths[index] != width):
                yield batch
                batch = []
        batch.append(index)
    if batch:
        yield batch


def shared_prefix(batch: Sequence[Encoded], budget: int) -> int:
    """How many tokens all the inputs begin with, or 0 if computing them once would not pay.

    Sharing costs a pass and copies of the cache, and leaves the other passes smaller.
    """
    first, *others = (item.ids for item in batch)
    total = sum(len(item.ids) for item in batch)
    shared = min((common_prefix_length(first, ids) for ids in others), default=0)
    return shared if shared * len(others) >= max(budget / 4, total / 3) else 0


@dataclass
class BatchSplitter:
    """Runs a batch, in halves if it fails, so a failure costs only the input that caused it."""

    forward: Callable[[Sequence[Encoded]], list[Any]]
    release_memory: Callable[[], None]
    # Once memory has run out, later batches are split without trying.
    max_tokens: int | None = None

    def run(self, batch: Sequence[Encoded]) -> list[Any]:
        """A value or a `CallError` for each input."""
        tokens = len(batch) * max(len(item.ids) for item in batch)
        if len(batch) == 1 or self.max_tokens is None or tokens <= self.max_tokens:
            try:
                return self.forward(batch)
            except Exception as error:
                exhausted, cause = is_out_of_memory(error), summary(error)
            # Only out here has the traceback let go of the failed pass's tensors.
            if exhausted:
                self.release_memory()
            if len(batch) == 1:
                return [CallError(_INPUT_TOO_LONG if exhausted else f"The model failed. {cause}")]
            if exhausted:
                self.max_tokens = (tokens + tokens // len(batch)) // 2
        middle = (len(batch) + 1) // 2
        return self.run(batch[:middle]) + self.run(batch[middle:])
