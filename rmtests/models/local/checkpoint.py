"""A checkpoint in a folder, on the Hub or in memory: its files, config and load errors."""

import hashlib
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import copy, deepcopy
from enum import Enum
from fnmatch import fnmatch
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from uuid import uuid4

from rmtests.core.errors import UsageError
from rmtests.core.text import digest, printable
from rmtests.models.base import ModelSpec

_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py"]
# The first kind that a checkpoint has is the one that is loaded.
_WEIGHT_FILES = (["*.safetensors"], ["pytorch_model*.bin", "adapter_model.bin"])
_UNUSED_FILES = ["*/*", "consolidated*", "trainer_state.json", "*_results.json", "optimizer*"]
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SHA256 = re.compile(r"[0-9a-f]{64}")
_NO_LIMIT = 10**9
_LOADING_OPTIONS = {"revision", "base", "tokenizer", "trust_remote_code", "device", "dtype", "head"}
# Only some of CUDA's memory errors have a class. cuBLAS, the CPU and MPS raise a RuntimeError.
_OUT_OF_MEMORY = (
    "memoryerror",
    "out of memory",
    "alloc_failed",
    "can't allocate memory",
    "invalid buffer size",
)
SHARDED_WEIGHTS = (
    "The weights are sharded among processes (FSDP, DeepSpeed ZeRO-3 or tensor parallelism), "
    "so one process cannot run the model. Save a whole checkpoint, and evaluate hf:FOLDER."
)


class Head(Enum):
    """A network's kind of output. The value ends the name of its class in transformers."""

    SEQUENCE = "SequenceClassification"
    TOKEN = "TokenClassification"
    LANGUAGE = "CausalLM"


QWEN_PRM = "Qwen2ForProcessRewardModel"
QWEN_ORM = "Qwen2ForRewardModel"
_ADAPTER_HEADS = {"SEQ_CLS": Head.SEQUENCE, "TOKEN_CLS": Head.TOKEN, "CAUSAL_LM": Head.LANGUAGE}
_CLASS_ENDINGS = {
    **{head.value: head for head in Head},
    "LMHeadModel": Head.LANGUAGE,
    "ForConditionalGeneration": Head.LANGUAGE,
    QWEN_PRM: Head.TOKEN,
    QWEN_ORM: Head.SEQUENCE,
}


class Checkpoint:
    """Full weights or a PEFT adapter, in a folder or on the Hub. Nothing is read until needed."""

    def __init__(
        self, name: str, start: Path, revision: str | None = None, base: "Checkpoint | None" = None
    ) -> None:
        self.name, self._start, self._revision, self._named_base = name, start, revision, base
        path = start / Path(name).expanduser()
        self.local = path if path.is_dir() else None
        if self.local and revision is not None:
            raise UsageError(f'{name} is a folder, so it has no "revision". Remove the option.')
        if not self.local and (path.exists() or not _HUB_NAME.fullmatch(name)):
            problem = f"{name} is a file" if path.exists() else f"There is no folder {path}"
            raise UsageError(f"{problem}. Name a folder from save_pretrained, or a Hub model.")

    @cached_property
    def folder(self) -> Path:
        """The folder with the config and the tokenizer. The weights may not be there yet."""
        return self.local or self._download(_SMALL_FILES, self._revision)

    @cached_property
    def base(self) -> "Checkpoint":
        """The checkpoint with the full weights, which is this one unless it is an adapter."""
        if (adapter := self.read_json("adapter_config.json")) is None:
            if self._named_base:
                raise UsageError(f'{self.name} is not a PEFT adapter. Remove the option "base".')
            self._read_config()
            return self
        if self._named_base:
            return self._named_base
        remedy = 'Name the model that it was trained on with the model option "base".'
        if not (name := adapter.get("base_model_name_or_path")):
            raise UsageError(f"The adapter {self.name} names no base model. {remedy}")
        try:
            base = Checkpoint(name, self._start)
            base._revision = adapter.get("revision")
            base._read_config()
        except UsageError as error:
            raise UsageError(
                f"The base model of {self.name} is unusable. {error} {remedy}"
            ) from error
        return base

    @property
    def is_adapter(self) -> bool:
        return self.base is not self

    @property
    def parts(self) -> list["Checkpoint"]:
        return [self.base, self] if self.is_adapter else [self]

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.base._read_config()

    @property
    def architecture(self) -> str:
        return str((self.config.get("architectures") or [""])[0])

    @property
    def head(self) -> Head | None:
        """The kind of head, or None if the files do not say."""
        if (adapter := self.read_json("adapter_config.json")) is not None:
            return _ADAPTER_HEADS.get(adapter.get("task_type") or "")
        return _CLASS_ENDINGS.get(next(filter(self.architecture.endswith, _CLASS_ENDINGS), ""))

    def token_limit(self, wanted: int | None, tokenizer: Any) -> int:
        config = self.config.get("text_config") or self.config
        positions = config.get("max_position_embeddings") or config.get("n_positions") or _NO_LIMIT
        if any(family in config.get("model_type", "") for family in ("roberta", "mpnet")):
            # Their positions are counted from past the pad token's id.
            positions -= 2
        # Only absolute position embeddings set a hard limit.
        relative = any(key.startswith(("rope", "rotary", "relative_attention")) for key in config)
        if wanted is not None and wanted > positions and not relative:
            raise UsageError(
                f'{self.name} takes at most {positions} tokens. Lower "max_length" to that.'
            )
        return wanted or int(min(positions, tokenizer.model_max_length))

    def own_tokenizer(self) -> "Checkpoint | None":
        """The part that has a tokenizer. An adapter's comes first, since training used it."""
        for part in reversed(self.parts):
            if any(path.name.startswith(("tokenizer", "vocab")) for path in part.files()):
                return part
        return None

    def read_json(self, filename: str) -> dict[str, Any] | None:
        path = self.folder / filename
        if not path.is_file():
            return None
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(
                f"{path} cannot be read ({summary(error)}). Save or download the checkpoint again."
            ) from error

    def fetch_weights(self) -> list[Path]:
        for patterns in _WEIGHT_FILES:
            if self.local is None:
                # The folder is named after its commit, so a push in between cannot mix versions.
                self._download(patterns, self.folder.name)
            if found := self.files(patterns):
                return found
        raise UsageError(
            f"{self.name} holds no weights (*.safetensors or pytorch_model*.bin). "
            "Save the whole model there with save_pretrained, after merging any training shards."
        )

    def weights_on_disk(self) -> list[Path]:
        return next(filter(None, map(self.files, _WEIGHT_FILES)), [])

    def digest(self) -> str:
        """A digest that changes whenever the content does, and needs no download of weights."""
        if self.local is None:
            return digest(self.folder.name, content_digest(self.files()))
        return content_digest(self.files() + self.weights_on_disk())

    def files(self, patterns: list[str] = _SMALL_FILES) -> list[Path]:
        return sorted(
            path
            for path in self.folder.iterdir()
            if any(fnmatch(path.name, pattern) for pattern in patterns)
            and not any(fnmatch(path.name, pattern) for pattern in _UNUSED_FILES)
            and path.is_file()
        )

    def _read_config(self) -> dict[str, Any]:
        if (config := self.read_json("config.json")) is not None:
            return config
        inner = sorted(path.parent.name for path in self.folder.glob("*/*config.json"))
        hint = f", such as {Path(self.name, inner[-1])}" if inner else ""
        raise UsageError(
            f"{self.name} has no config.json or adapter_config.json, so it is not a checkpoint. "
            f"Name a folder that save_pretrained wrote{hint}."
        )

    def _download(self, patterns: list[str], revision: str | None) -> Path:
        from huggingface_hub import errors, snapshot_download

        # A progress bar is for a long wait, not for files that are small or already here.
        quick = patterns is _SMALL_FILES or self.weights_on_disk()
        wanted = {"allow_patterns": patterns, "ignore_patterns": _UNUSED_FILES}
        try:
            with _silence_logs() if quick else nullcontext():
                return Path(snapshot_download(self.name, revision=revision, **wanted))
        except errors.GatedRepoError as error:
            raise UsageError(
                f"{self.name} is gated. Accept its terms on its Hub page, then run "
                "`hf auth login` or set HF_TOKEN."
            ) from error
        except Exception as error:
            names = "name and the revision" if self._revision else "name"
            raise UsageError(
                f"{self.name} is neither a folder nor a model that could be downloaded from the "
                f"Hub. Check the {names}. For a private model, run `hf auth login` or set "
                f"HF_TOKEN. {summary(error.__cause__ or error)}"
            ) from error


class LiveCheckpoint(Checkpoint):
    """A model in memory, which has no files."""

    def __init__(self, spec: ModelSpec) -> None:
        from accelerate.utils import extract_model_from_parallel
        from torch import nn
        from transformers import PreTrainedModel, PreTrainedTokenizerBase

        if given := sorted(_LOADING_OPTIONS & spec.options.keys()):
            raise UsageError(f"A live model is loaded already. Remove the option {given[0]!r}.")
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
        self.name, self.local, self.base = type(inner).__name__, None, self
        self.module, self.device = module, str(inner.device)
        # A config still names the class that its weights were loaded from.
        self.config = {**inner.config.to_dict(), "architectures": [self.name], "auto_map": None}
        # Any call clears a fast tokenizer's truncation and padding.
        backend = getattr(tokenizer, "backend_tokenizer", None)
        has_settings = backend is not None and (backend.truncation or backend.padding)
        self.tokenizer = deepcopy(tokenizer) if has_settings else copy(tokenizer)
        # The weights may change at any time, so no two evaluations are of the same model.
        self._unique = uuid4().hex

    def read_json(self, filename: str) -> None:
        return None

    def fetch_weights(self) -> list[Path]:
        return []

    def files(self, patterns: list[str] = _SMALL_FILES) -> list[Path]:
        return []

    def digest(self) -> str:
        return self._unique


def without_adapter(module: Any) -> Any:
    return module.get_base_model() if hasattr(module, "get_base_model") else module


def _check_not_sharded(module: Any) -> None:
    """A forward pass would wait for the other processes for ever."""
    from transformers.integrations.fsdp import is_fsdp_managed_module

    partitioned = (hasattr(p, "ds_id") or hasattr(p, "placements") for p in module.parameters())
    if any(partitioned) or any(map(is_fsdp_managed_module, module.modules())):
        raise UsageError(SHARDED_WEIGHTS)


def content_digest(files: list[Path]) -> str:
    """A digest of the files' names and bytes, but not of their folder."""
    with ThreadPoolExecutor(8) as pool:
        hashes = list(pool.map(_hash, files))
    return digest([path.name for path in files], hashes)


def _hash(path: Path) -> str:
    # The Hub's cache names a large file after its SHA-256. A small one is read all the same, since
    # people do edit a cached config or template in place.
    target = path.resolve()
    if "blobs" in target.parts and _SHA256.fullmatch(target.name):
        return target.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require(purpose: str, *packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise UsageError(
            f"{purpose} needs {' and '.join(missing)}, from the extra `hf`. "
            'Install it with `pip install ".[hf]"` in a clone of rmtests.'
        )


def summary(error: BaseException) -> str:
    """A library's error on one line."""
    return printable(" ".join(f"{type(error).__name__}: {error}".split()), 400)


def is_out_of_memory(error: Exception) -> bool:
    text = f"{type(error).__name__} {error}".lower()
    return any(sign in text for sign in _OUT_OF_MEMORY)


def trust_error(what: str) -> UsageError:
    return UsageError(
        f"{what} has custom Python code, which runs only if you allow it. "
        'Read that code, then add the model option "trust_remote_code": true.'
    )


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Load with transformers, quietly. Whatever goes wrong becomes one message."""
    try:
        with _silence_logs():
            yield
    except UsageError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise trust_error(what) from error
        if is_out_of_memory(error):
            raise UsageError(
                f'{what} does not fit in memory. Set the model option "dtype" to "bfloat16", or '
                f'set "device" to "spread" to use all GPUs. {summary(error)}'
            ) from error
        raise UsageError(f"{what} could not be loaded. {summary(error)}") from error


@contextmanager
def _silence_logs() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
