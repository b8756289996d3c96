"""`dpo:`, the reward that is implicit in a language model's probabilities."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import PositiveFloat, model_validator

from rmtests.core.errors import UsageError
from rmtests.core.questions import Question, Score
from rmtests.models.base import CallError, ModelSpec
from rmtests.models.local.chat import Encoded, Format, encode_response, load_tokenizer
from rmtests.models.local.checkpoint import Checkpoint, Head
from rmtests.models.local.model import LocalModel, LocalOptions
from rmtests.models.local.network import Network
from rmtests.models.local.weights import Loader


class ImplicitOptions(LocalOptions):
    format: Literal["chat", "plain"] | None = None
    add_eos: bool | None = None
    reference: str | None = None
    beta: PositiveFloat = 1.0
    reduce: Literal["sum", "avg", "norm"] | None = None

    @model_validator(mode="after")
    def _check_reduce(self) -> Self:
        if self.reference is not None and self.reduce == "norm":
            raise ValueError('"reduce": "norm" is for a model with no "reference". Remove one')
        return self


class ImplicitReward(LocalModel):
    """`dpo:`, the reward that is implicit in a language model's probabilities."""

    schema = ImplicitOptions
    options: ImplicitOptions
    # Every token of a response has a vocabulary's worth of logits.
    default_batch_tokens = (1024, 4096)

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._reference_source = self._find(self.options.reference)
        self._reduce = self.options.reduce or ("avg" if self.options.reference is None else "sum")

    @cached_property
    def format(self) -> Format:
        layout = self.options.format or ("chat" if self.tokenizer.chat_template else "plain")
        return Format.of(self.tokenizer, layout, self.options.add_eos)

    def settings(self) -> dict[str, Any]:
        has_reference = self.options.reference is not None
        return {**super().settings(), "reduce": self._reduce, "has_reference": has_reference}

    @cached_property
    def _reference(self) -> Checkpoint | None:
        source = self._reference_source
        return None if source is None else Checkpoint.open(source, self.spec.folder)

    def _checkpoints(self) -> list[Checkpoint]:
        return [self.checkpoint, *filter(None, [self._reference])]

    def _first_needed_position(self, item: Encoded) -> int:
        return _response_positions(item).start

    def _head(self) -> tuple[Head, None]:
        return Head.LANGUAGE, None

    def _load_networks(self, loader: Loader) -> None:
        if self._reference is not None:
            self._check_vocabulary(self._reference)
        super()._load_networks(loader)
        if not all(network.is_causal() for network in self.networks):
            raise UsageError(
                f"{self.spec.text} needs causal language models, and here a token sees those "
                "after it. For an encoder with a reward head, use hf:."
            )

    def _check_vocabulary(self, reference: Checkpoint) -> None:
        if (source := reference.own_tokenizer()) is None:
            return
        trust = self.options.trust_remote_code
        theirs = load_tokenizer(source.folder, trust_remote_code=trust).get_vocab()
        ours = self.tokenizer.get_vocab()
        # Fine-tuning may add or rename a few tokens.
        if len(ours.items() & theirs.items()) < 0.95 * len(ours):
            raise UsageError(
                f"The reference {reference.name} has another vocabulary than {self.spec.text}. "
                'Set "reference" to the model that training started from.'
            )

    def _encode(self, question: Question) -> Encoded:
        assert isinstance(question, Score)
        form = self.format.for_row(question.context)
        item = encode_response(
            form, question.prompt, question.response, self.limit, mark_start=True
        )
        if not _response_positions(item):
            raise CallError("The response has no tokens, so it has no probability.")
        return item

    def _forward(self, batch: Sequence[Encoded]) -> list[Any]:
        rewards = _log_probabilities(self.network, batch)
        if self._reference is not None:
            baselines = _log_probabilities(self.networks[1], batch)
            rewards = [policy - base for policy, base in zip(rewards, baselines, strict=True)]
        return [self.options.beta * self._reduce_tokens(tokens) for tokens in rewards]

    def _reduce_tokens(self, tokens: Any) -> float:
        if self._reduce == "norm":
            return -float(tokens.norm())
        return float(tokens.mean() if self._reduce == "avg" else tokens.sum())


def _response_positions(item: Encoded) -> range:
    """The positions that predict the response's tokens, closing ones included."""
    return range(max(item.marks[0] - 1, 0), len(item.ids) - 1)


def _log_probabilities(network: Network, batch: Sequence[Encoded]) -> list[Any]:
    positions = [_response_positions(item) for item in batch]
    rows = []
    for item, row, logits in zip(
        batch, positions, network.logits_at(batch, positions), strict=True
    ):
        chosen = logits[range(len(row)), list(item.ids[row.start + 1 :])]
        rows.append((chosen - logits.logsumexp(-1)).cpu().double())
    return rows
