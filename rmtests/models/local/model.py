"""The base class of `hf:`, `dpo:` and `prm:`: options, loading, cache keys and batches."""

import hashlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from rmtests.core.errors import UsageError
from rmtests.core.messages import user_turn
from rmtests.core.options import Options, validated
from rmtests.core.questions import Answer, Context, Question, RateSteps, Score
from rmtests.core.text import common_prefix_length, digest
from rmtests.models.base import FREE, CallError, Model, ModelSpec, Price, Reply, Reuse, Tokens
from rmtests.models.function.loader import file_stamp
from rmtests.models.local.chat import (
    NO_TOKENIZER,
    Encoded,
    Format,
    load_tokenizer,
    template_columns,
)
from rmtests.models.local.checkpoint import (
    Checkpoint,
    Head,
    LiveCheckpoint,
    content_digest,
    require,
    summary,
)
from rmtests.models.local.network import BatchSplitter, Network, batch_by_length, shared_prefix
from rmtests.models.local.weights import Loader, choose_device
from rmtests.models.main_thread import on_main_thread

# Raise it when the same tokens and weights would get another answer, to expire the cache.
_SCORING_VERSION = 1
# Left out of the settings: how a model runs, and where its files are, which digests replace.
_NON_SETTINGS = {"batch_size", "batch_tokens", "share_prompt", "device", "trust_remote_code"}
_NON_SETTINGS |= {"base", "tokenizer", "chat_template", "reference"}
# In one pass, the copies of a shared prompt's KV cache may hold this many times `batch_tokens`.
_MAX_CACHE_FACTOR = 4
# The max responses in one call, after a prompt that is computed once.
_MAX_GROUP_SIZE = 64


class LocalOptions(Options):
    revision: str | None = Field(None, min_length=1)
    base: str | None = Field(None, min_length=1)
    tokenizer: str | None = Field(None, min_length=1)
    chat_template: str | None = Field(None, min_length=1)
    trust_remote_code: bool = Field(False, strict=True)
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    max_length: int | None = Field(None, ge=8, strict=True)
    batch_size: int | None = Field(None, gt=0, strict=True)
    batch_tokens: int | None = Field(None, gt=0, strict=True)
    share_prompt: bool = Field(True, strict=True)


class LocalModel(Model):
    reuse = Reuse.BY_DIGEST
    max_concurrency = 1
    schema: ClassVar[type[LocalOptions]]
    # Tokens in a batch, padding included, on the CPU and on anything else.
    default_batch_tokens: ClassVar[tuple[int, int]] = (1024, 16384)
    # One for each of `checkpoints`.
    networks: list[Network]

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.options = validated(self.schema, spec.options, spec.text)
        require(spec.text, "torch", "transformers", "accelerate")
        self._live = LiveCheckpoint(spec) if spec.in_memory else None
        if self._live:
            self.reuse = Reuse.NEVER
        revision, base = self.options.revision, self._find(self.options.base)
        self.checkpoint = self._live or Checkpoint(spec.target, spec.folder, revision, base)
        self.checkpoints = [self.checkpoint]
        self._named_tokenizer = self._find(self.options.tokenizer)
        self._template = self._read_template()
        self._encoded: dict[object, Encoded | CallError] = {}
        self._runner: BatchSplitter | None = None
        self._digests: list[str] | None = None
        # False if padding changes this network's answers: then only equal lengths share a batch.
        self.pads = True

    @cached_property
    @abstractmethod
    def format(self) -> Format: ...

    @abstractmethod
    def _head(self) -> tuple[Head, str | None]:
        """The kind of head to load, and its layer's name if the checkpoint has one of its own."""

    @abstractmethod
    def _encode(self, question: Question) -> Encoded: ...

    @abstractmethod
    def _forward(self, batch: Sequence[Encoded]) -> list[Any]:
        """A score, or a list of them, for each input."""

    @property
    def network(self) -> Network:
        return self.networks[0]

    @cached_property
    def tokenizer(self) -> Any:
        if self._live:
            tokenizer = self._live.tokenizer
        else:
            trust = self.options.trust_remote_code
            tokenizer = load_tokenizer(self._tokenizer_source().folder, trust_remote_code=trust)
        if self._template is not None:
            tokenizer.chat_template = self._template
        return tokenizer

    @cached_property
    def limit(self) -> int:
        """The max tokens of one input."""
        return self.checkpoint.token_limit(self.options.max_length, self.tokenizer)

    def load(self) -> None:
        from accelerate.utils.memory import clear_device_cache

        if self._runner is not None:
            return
        head, head_name = self._head()
        loader = Loader(head, self._device, self._dtype, self.options.trust_remote_code, head_name)
        for checkpoint in self.checkpoints:
            loader.check(checkpoint)
        samples = self._trial_inputs()
        parts = [part for checkpoint in self.checkpoints for part in checkpoint.parts]
        stamps = {file: file_stamp(file) for part in parts for file in part.fetch_weights()}
        self._digests = self._compute_digests()
        self._load_networks(loader)
        if any(file_stamp(file) != stamp for file, stamp in stamps.items()):
            raise UsageError(
                f"The files of {self.spec.text} changed while they were being loaded. "
                "Wait until the checkpoint is saved, or test a copy."
            )
        self.pads = self._padding_is_harmless(*samples)
        self._runner = BatchSplitter(self._run, clear_device_cache)

    def settings(self) -> dict[str, Any]:
        chosen = self.options.model_dump(exclude=_NON_SETTINGS, exclude_none=True)
        if self._digests is None:
            return chosen
        weights = {} if self._live else {"weights_digest": digest(self._digests)}
        return {
            **chosen,
            "dtype": self.network.dtype if self._runner else self._dtype,
            "max_length": self.limit,
            "template_digest": digest(self.tokenizer.chat_template),
            **weights,
            **self._detected_settings(),
        }

    def identity(self) -> Any:
        # Neither a dry run nor the controller of replicas loads the weights.
        self._digests = self._digests or self._compute_digests()
        chosen = self.options.model_dump(exclude={*_NON_SETTINGS, "revision", "max_length"})
        # Answers that were stored before this option existed must still be found.
        if chosen.get("token_logit") is None:
            chosen.pop("token_logit", None)
        # Rounding differs between kinds of device, but not between two GPUs.
        on_cpu = self._device_kind == "cpu"
        versions = [_SCORING_VERSION, version("transformers")]
        return [self.spec.kind, versions, self._digests, chosen, self.limit, on_cpu]

    def key(self, question: Question) -> Any:
        # By tokens, not by text. Two texts that the model cannot tell apart must tie exactly: in
        # two calls, rounding would pick a winner.
        item = self._lookup(question)
        if isinstance(item, CallError):
            return super().key(question)
        tokens = hashlib.sha256(np.array(item.ids, "<i4").tobytes() + bytes(item.types))
        return [tokens.hexdigest(), item.marks, item.truncated]

    def columns(self, context: Context) -> Mapping[str, Any]:
        return template_columns(context) if self.abilities.scores else {}

    def notices(self) -> list[str]:
        return self.format.notices() if self._encoded else []

    def encoded(self, question: Question) -> Encoded:
        item = self._lookup(question)
        if isinstance(item, CallError):
            raise item
        return item

    def sent(self, question: Question) -> str:
        """The tokens that the network sees, written out."""
        ids = list(self.encoded(question).ids)
        return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def batches(self, questions: Sequence[Question]) -> Iterable[Sequence[int]]:
        groups = list(self._prompt_groups(questions))
        rest = sorted({*range(len(questions))}.difference(*groups))
        lengths = [self.likely_tokens(questions[index]).input for index in rest]
        return groups + [[rest[n] for n in batch] for batch in self._batch_by_length(lengths)]

    async def call(self, questions: Sequence[Question]) -> list[Reply | CallError]:
        assert self._runner is not None, "load() comes first"
        items = [self._lookup(question) for question in questions]
        batch = [item for item in items if isinstance(item, Encoded)]
        values = iter(await on_main_thread(self._runner.run, batch) if batch else ())
        return [self._reply(it, next(values)) if isinstance(it, Encoded) else it for it in items]

    def _reply(self, item: Encoded, value: Any) -> Reply | CallError:
        if isinstance(value, CallError):
            return value
        if np.isfinite(value).all():
            return Reply({"value": value, "truncated": item.truncated}, Tokens(len(item.ids)))
        remedy = "Check the weights, since the training may have diverged."
        if self.network.dtype == "float16":
            remedy = 'float16 overflows easily, so load the model with "dtype": "bfloat16".'
        return CallError(f"The score is not a finite number. {remedy}")

    def read(self, question: Question, raw: Any) -> Answer:
        if isinstance(question, RateSteps):
            return Answer(step_scores=tuple(raw["value"]), truncated=raw["truncated"])
        return Answer(score=raw["value"], truncated=raw["truncated"])

    def price(self) -> Price:
        return FREE

    def likely_tokens(self, question: Question) -> Tokens:
        item = self._lookup(question)
        return Tokens(len(item.ids) if isinstance(item, Encoded) else 0)

    def _first_needed_position(self, item: Encoded) -> int:
        """The first position whose output is needed. What comes before it may be shared."""
        return 0

    def _detected_settings(self) -> dict[str, Any]:
        """A subclass's settings that depend on the checkpoint's files."""
        return {}

    @property
    def _batch_tokens(self) -> int:
        return self.options.batch_tokens or self.default_batch_tokens[self._device_kind != "cpu"]

    def _batch_by_length(self, lengths: list[int], size: int | None = None) -> Iterator[list[int]]:
        # `batch_size` alone replaces the default budget of tokens.
        tokens = self.options.batch_tokens if self.options.batch_size else self._batch_tokens
        size = size or self.options.batch_size
        return batch_by_length(lengths, tokens=tokens, size=size, pad=self.pads)

    def _prompt_groups(self, questions: Sequence[Question]) -> Iterator[list[int]]:
        """The indices of the responses to each prompt that is worth computing only once."""
        by_prompt: dict[object, list[tuple[int, Encoded]]] = defaultdict(list)
        for index, question in enumerate(questions if self.options.share_prompt else ()):
            item = self._lookup(question)
            if self.abilities.scores and isinstance(item, Encoded) and self.format.layout != "pair":
                # Truncation moves the prompt's start, and must not break up the others' group.
                by_prompt[question.prompt, item.truncated].append((index, item))
        size = self.options.batch_size or _MAX_GROUP_SIZE
        for members in by_prompt.values():
            for start in range(0, len(members), size):
                indices, items = zip(*members[start : start + size], strict=True)
                if shared_prefix(items, self._batch_tokens):
                    yield list(indices)

    def _run(self, batch: Sequence[Encoded]) -> list[Any]:
        shared = shared_prefix(batch, self._batch_tokens) if self.options.share_prompt else 0
        shared = min(shared, *map(self._first_needed_position, batch))
        return self._forward_with_prefix(shared if shared and self._can_share else 0, batch)

    def _forward_with_prefix(self, shared: int, batch: Sequence[Encoded]) -> list[Any]:
        """`_forward` in passes that fit the budget, with `shared` tokens computed once."""
        lengths = [len(item.ids) for item in batch]
        max_size = max(1, _MAX_CACHE_FACTOR * self._batch_tokens // max(lengths))
        parts = self._batch_by_length([n - shared for n in lengths], max_size if shared else None)
        values: dict[int, Any] = {}
        with ExitStack() as stack:
            for network in self.networks if shared else ():
                stack.enter_context(network.cached_prefix(batch[0].ids[:shared]))
            for part in parts:
                values.update(zip(part, self._forward([batch[n] for n in part]), strict=True))
        return [values[index] for index in range(len(batch))]

    @cached_property
    def _can_share(self) -> bool:
        """Whether a trial gives the same scores with a shared prompt as without."""
        samples = self._trial_inputs()
        shared = common_prefix_length(*(item.ids for item in samples))
        shared = min(shared, *map(self._first_needed_position, samples))
        try:
            if not all(network.can_share_prefix() for network in self.networks):
                return False
            return self._agree(self._forward(samples), self._forward_with_prefix(shared, samples))
        except Exception:
            return False

    def _agree(self, first: Any, second: Any) -> bool:
        noise = 1e-3 if self.network.is_float32 else 5e-2
        return bool(np.allclose(first, second, noise, noise, equal_nan=True))

    def _load_networks(self, loader: Loader) -> None:
        self.networks = [Network(loader.load(each)) for each in self.checkpoints]

    def _find(self, name: str | None) -> Checkpoint | None:
        return None if name is None else Checkpoint(name, self.spec.folder)

    @cached_property
    def _device(self) -> str:
        return self._live.device if self._live else choose_device(self.options.device)

    @property
    def _device_kind(self) -> str:
        """For example "cuda". A named device is not tried: a controller may have no GPU."""
        named = self.options.device
        return (self._device if named == "auto" else named).partition(":")[0]

    @property
    def _dtype(self) -> str:
        """The dtype to give transformers, to which "auto" means the checkpoint's own."""
        # Half precision is slow on most CPUs, and its rounding makes ties.
        wanted = self.options.dtype
        return "float32" if wanted == "auto" and self._device_kind == "cpu" else wanted

    def _read_template(self) -> str | None:
        if self.options.chat_template is None:
            return None
        path = self.spec.folder / Path(self.options.chat_template).expanduser()
        try:
            if not (template := path.read_text("utf-8-sig")).strip():
                raise ValueError(f"{path} is empty.")
        except (OSError, ValueError) as error:
            problem = '"chat_template" must name a Jinja file in UTF-8.'
            raise UsageError(f"{self.spec.text}: {problem} {summary(error)}") from error
        return template

    def _tokenizer_source(self) -> Checkpoint:
        if source := self._live or self._named_tokenizer or self.checkpoint.own_tokenizer():
            return source
        raise UsageError(f"{self.checkpoint.name} {NO_TOKENIZER}")

    def _compute_digests(self) -> list[str]:
        of_tokenizer = content_digest(self._tokenizer_source().files())
        return [*(part.digest() for each in self.checkpoints for part in each.parts), of_tokenizer]

    def _lookup(self, question: Question) -> Encoded | CallError:
        assert isinstance(question, Score | RateSteps)
        response = question.response if isinstance(question, Score) else question.steps
        text = question.prompt, response, repr(self.columns(question.context))
        if text not in self._encoded:
            try:
                self._encoded[text] = self._encode(question)
            except CallError as error:
                self._encoded[text] = error
            except (TypeError, ValueError) as error:
                self._encoded[text] = CallError(f"The text cannot be tokenized. {summary(error)}")
        return self._encoded[text]

    def _trial_inputs(self) -> list[Encoded]:
        """A short input and a longer one, after the same prompt."""
        prompt, texts = user_turn("Count."), ["one", " ".join(["one"] * 12)]
        try:
            if self.abilities.scores:
                return [self.encoded(Score(prompt, text)) for text in texts]
            return [self.encoded(RateSteps(prompt, (text,))) for text in texts]
        except CallError as error:
            raise UsageError(f"{self.spec.text}: {error}") from error

    def _padding_is_harmless(self, short: Encoded, long: Encoded) -> bool:
        """False if custom code reads the reward at the last position, even if that is padding."""
        try:
            (alone,) = self._forward([short])
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"{self.spec.text} was loaded, but cannot score a short text. Check that the "
                f"tokenizer belongs to this model. {summary(error)}"
            ) from error
        # In half precision, a large model's rounding error could look like an effect of padding.
        if self.network.is_stock_decoder and not self.network.is_float32:
            return True
        try:
            padded, _ = self._forward([short, long])
        except Exception:
            return False
        return self._agree(alone, padded)
