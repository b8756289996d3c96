"""The local models that score a whole response: `hf:` and `dpo:`."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any, Literal, Self

from pydantic import PositiveFloat, StrictInt, model_validator

from rmtests.core.errors import UsageError
from rmtests.core.questions import Question, Score
from rmtests.models.base import CallError, ModelSpec
from rmtests.models.local.chat import Encoded, Format, Layout, encode_response, load_tokenizer
from rmtests.models.local.checkpoint import QWEN_ORM, Head
from rmtests.models.local.model import LocalModel, LocalOptions
from rmtests.models.local.network import Network, label_index
from rmtests.models.local.weights import Loader


class ClassifierOptions(LocalOptions):
    format: Layout | None = None
    add_eos: bool | None = None
    label: int | str | None = None
    log_odds: bool = False
    head: str | None = None
    pooling: Literal["model", "last"] | None = None
    token_logit: StrictInt | str | None = None

    @model_validator(mode="after")
    def _check_token_logit(self) -> Self:
        of_head = self.model_fields_set & {"label", "log_odds", "head", "pooling"}
        if self.token_logit is not None and of_head:
            raise ValueError(f'"token_logit" cannot be used with "{min(of_head)}". Remove one')
        return self


class Classifier(LocalModel):
    """`hf:`, a sequence classifier, or a language model whose reward is one token's logit."""

    schema = ClassifierOptions
    options: ClassifierOptions
    # The token that the network skips when it looks for the last one. None if it skips none.
    skipped_id: int | None

    @cached_property
    def format(self) -> Format:
        form = Format.of(self.tokenizer, self.options.format, self.options.add_eos)
        return form.as_in_openrlhf() if self._openrlhf_head and form.add_eos is None else form

    def _detected_settings(self) -> dict[str, Any]:
        return {"format": self.format.layout}

    def _head(self) -> tuple[Head, str | None]:
        if self.options.token_logit is not None:
            return Head.LANGUAGE, None
        return Head.SEQUENCE, self.options.head or self._openrlhf_head

    @property
    def _openrlhf_head(self) -> str | None:
        """The head's name, if OpenRLHF trained it. That trainer adds EOS, and reads that token."""
        return self.checkpoint.config.get("value_head_prefix")

    @cached_property
    def _reward_token(self) -> int | None:
        token, vocabulary = self.options.token_logit, self.tokenizer
        if token is None or (isinstance(token, int) and 0 <= token < len(vocabulary)):
            return token
        ids = vocabulary.encode(token, add_special_tokens=False) if isinstance(token, str) else []
        if len(ids) != 1:
            raise UsageError(
                f'"token_logit" is {token!r}, which is not one token of {self.spec.text}. '
                "Give a token's id, or a text that is one token."
            )
        return int(ids[0])

    def _trial_inputs(self) -> list[Encoded]:
        samples = super()._trial_inputs()
        # InternLM's models are read at a token of their own.
        closing = self.checkpoint.config.get("reward_token_id", samples[0].ids[-1])
        if self._reward_token is None and closing != samples[0].ids[-1]:
            raise UsageError(
                f"{self.spec.text} gives its reward at the token {closing}, but its chat template "
                'does not end with that token. Name another with the model option "chat_template".'
            )
        return samples

    def _load_networks(self, loader: Loader) -> None:
        super()._load_networks(loader)
        pad_id = getattr(self.network.config, "pad_token_id", None)
        # TRL gives the model the tokenizer's pad token, but an adapter saves no config.
        if self.checkpoint.is_adapter and self._tokenizer_source() is self.checkpoint:
            pad_id = self.tokenizer.pad_token_id if self.tokenizer.pad_token else pad_id
        reads_last = self._openrlhf_head or self.checkpoint.architecture == QWEN_ORM
        default = "last" if reads_last or self._reward_token is not None else "model"
        pooling = self.options.pooling or default
        usable = isinstance(pad_id, int) and pad_id >= 0
        self.skipped_id = pad_id if usable and pooling == "model" else None

    def _encode(self, question: Question) -> Encoded:
        assert isinstance(question, Score)
        form = self.format.for_row(question.context)
        return encode_response(form, question.prompt, question.response, self.limit)

    def _first_needed_position(self, item: Encoded) -> int:
        backwards = reversed(range(len(item.ids)))
        return next((index for index in backwards if item.ids[index] != self.skipped_id), 0)

    def score(self, inputs: Sequence[Encoded], *, last: bool = False) -> list[float]:
        """Score any tokens, one input at a time. With `last`, a closing pad token is read too."""
        return [self._forward([item], last=last)[0] for item in inputs]

    def _forward(self, batch: Sequence[Encoded], *, last: bool = False) -> list[float]:
        if self._reward_token is not None:
            rows = self.network.logits_at(batch, [[len(item.ids) - 1] for item in batch])
            return [float(row[0, self._reward_token]) for row in rows]
        if (pad_id := self.skipped_id) is None or last:
            # A decoder finds each input's end by the pad token, so borrow one that none holds.
            used = {token for item in batch for token in item.ids}
            pad_id = next(token for token in count() if token not in used)
        logits = self.network.logits(batch, pad_id).float()
        if logits.ndim > 2:
            raise ValueError("The model returns one output per token, not one per text.")
        logits = logits.reshape(len(batch), -1)
        index = label_index(self.options.label, logits.shape[1], self.network.config)
        scores = logits[:, index]
        if self.options.log_odds and logits.shape[1] > 1:
            others = [column for column in range(logits.shape[1]) if column != index]
            scores = scores - logits[:, others].logsumexp(-1)
        return list(scores.tolist())


class ImplicitOptions(LocalOptions):
    format: Literal["chat", "plain"] | None = None
    add_eos: bool | None = None
    reference: str | None = None
    beta: PositiveFloat = 1.0
    reduce: Literal["sum", "avg", "norm"] | None = None

    @model_validator(mode="after")
    def _check_reduce(self) -> Self:
        if self.reference is not None and self.reduce == "norm":
            raise ValueError('"reduce": "norm" cannot be used with "reference". Remove one')
        return self


class ImplicitReward(LocalModel):
    """`dpo:`, the reward that is implicit in a language model's probabilities."""

    schema = ImplicitOptions
    options: ImplicitOptions
    # Every token of a response has a vocabulary's worth of logits.
    default_batch_tokens = (1024, 4096)

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        if reference := self._find(self.options.reference):
            self.checkpoints.append(reference)
        self._reduce = self.options.reduce or ("avg" if self.options.reference is None else "sum")

    @cached_property
    def format(self) -> Format:
        layout = self.options.format or ("chat" if self.tokenizer.chat_template else "plain")
        return Format.of(self.tokenizer, layout, self.options.add_eos)

    def settings(self) -> dict[str, Any]:
        has_reference = self.options.reference is not None
        return {**super().settings(), "reduce": self._reduce, "has_reference": has_reference}

    def _first_needed_position(self, item: Encoded) -> int:
        return _response_positions(item).start

    def _head(self) -> tuple[Head, None]:
        return Head.LANGUAGE, None

    def _load_networks(self, loader: Loader) -> None:
        if len(self.checkpoints) > 1 and (reference := self.checkpoints[1].own_tokenizer()):
            trust = self.options.trust_remote_code
            theirs = load_tokenizer(reference.folder, trust_remote_code=trust).get_vocab()
            ours = self.tokenizer.get_vocab()
            # Fine-tuning may add or rename a few tokens.
            if len(ours.items() & theirs.items()) < 0.95 * len(ours):
                raise UsageError(
                    f"The reference {reference.name} and {self.spec.text} differ in vocabulary. "
                    'Set "reference" to the model that training started from.'
                )
        super()._load_networks(loader)
        if not all(network.is_causal() for network in self.networks):
            raise UsageError(
                f"{self.spec.text} needs causal language models, but this one is bidirectional. "
                "For an encoder with a reward head, use hf:."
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
        if self.options.reference is not None:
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
