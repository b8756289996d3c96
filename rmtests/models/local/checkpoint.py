"""A checkpoint in a folder, on the Hub or in memory: its files, its digest and its config."""

import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy
from dataclasses import dataclass, field
from enum import Enum
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

from rmtests.core.errors import UsageError
from rmtests.core.text import digest
from rmtests.models.local.libraries import summary
from rmtests.models.local.network import without_adapter
from rmtests.models.spec import LiveSpec

_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py"]
# The first kind that a checkpoint has is the one that is loaded.
_WEIGHT_FILES = (["*.safetensors"], ["pytorch_model*.bin", "adapter_model.bin"])
_UNUSED_FILES = ["*/*", "consolidated*", "trainer_state.json", "*_results.json", "optimizer*"]
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class ModelSource:
    """A folder, or a repository on the Hub."""

    name: str
    local: Path | None = None
    revision: str | None = None

    @classmethod
    def find(cls, name: str, start: Path, revision: str | None = None) -> "ModelSource":
        """Tell a folder from a Hub name, without the network."""
        path = start / Path(name).expanduser()
        if path.is_dir():
            if revision is not None:
                raise UsageError(f'{name} is a folder, so it has no "revision". Remove the option.')
            return cls(name, path)
        if path.exists():
            raise UsageError(f"{name} is a file. Name the folder that holds the checkpoint.")
        if not _HUB_NAME.fullmatch(name):
            raise UsageError(
                f"There is no folder {path}. Name one that save_pretrained wrote, or a model on "
                "the Hub as owner/name."
            )
        return cls(name, None, revision)

    @cached_property
    def folder(self) -> Path:
        """The folder with the config and the tokenizer. The weights may not be there yet."""
        return self.local or self._download(_SMALL_FILES, self.revision)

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
            if found := self._matching(patterns):
                return found
        raise UsageError(
            f"{self.name} holds no weights (*.safetensors or pytorch_model*.bin). "
            "Save the model there with save_pretrained; a sharded training state must be merged."
        )

    def files(self, *, weights: bool = True) -> list[Path]:
        """The files on disk that loading may read."""
        return self._matching(_SMALL_FILES) + (self.weights_on_disk() if weights else [])

    def weights_on_disk(self) -> list[Path]:
        return next(filter(None, map(self._matching, _WEIGHT_FILES)), [])

    def digest(self) -> str:
        """A digest that changes whenever the content does, and needs no download of weights."""
        if self.local is None:
            return digest(self.folder.name, content_digest(self.files(weights=False)))
        return content_digest(self.files())

    def _matching(self, patterns: list[str]) -> list[Path]:
        return sorted(
            path
            for path in self.folder.iterdir()
            if any(fnmatch(path.name, pattern) for pattern in patterns)
            and not any(fnmatch(path.name, pattern) for pattern in _UNUSED_FILES)
            and path.is_file()
        )

    def _download(self, patterns: list[str], revision: str | None) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import tqdm

        class Silent(tqdm):  # type: ignore[misc]
            def __init__(self, *args: Any, **options: Any) -> None:
                super().__init__(*args, **{**options, "disable": True})

        # A progress bar is for a long wait, not for files that are small or already here.
        quick = patterns is _SMALL_FILES or bool(self.weights_on_disk())
        try:
            return Path(
                snapshot_download(
                    self.name,
                    revision=revision,
                    allow_patterns=patterns,
                    ignore_patterns=_UNUSED_FILES,
                    tqdm_class=Silent if quick else None,
                )
            )
        except Exception as error:
            raise UsageError(self._download_error(error)) from error

    def _download_error(self, error: Exception) -> str:
        from huggingface_hub import errors

        if isinstance(error, errors.GatedRepoError):
            return (
                f"{self.name} is gated. Accept its terms on its Hub page, then run "
                "`hf auth login` or set HF_TOKEN."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return f"{self.name} has no revision {self.revision!r}. Name a branch, tag or commit."
        if isinstance(error, errors.RepositoryNotFoundError):
            return (
                f"{self.name} is neither a folder here nor a model on the Hub. Check the name; "
                "for a private model, run `hf auth login` or set HF_TOKEN."
            )
        return (
            f"{self.name} is not a folder here, and could not be downloaded from the Hub. Check "
            "the name, the network and HF_TOKEN, or name a folder. "
            + summary(error.__cause__ or error)
        )


def content_digest(files: list[Path]) -> str:
    """A digest of the files' names and bytes, but not of their folder."""
    with ThreadPoolExecutor(8) as pool:
        hashes = list(pool.map(_hash, files))
    return digest([path.name for path in files], hashes)


def file_stamps(files: list[Path]) -> list[tuple[int, int]]:
    """Sizes and times, which change when any of the files is written."""
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]


def _hash(path: Path) -> str:
    # The Hub's cache names a large file after its SHA-256. A small one is read all the same, since
    # people do edit a cached config or template in place.
    target = path.resolve()
    if "blobs" in target.parts and _SHA256.fullmatch(target.name):
        return target.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Head(Enum):
    """A network's kind of output. The value ends the name of its class in transformers."""

    SEQUENCE = "SequenceClassification"
    TOKEN = "TokenClassification"
    LANGUAGE = "CausalLM"


QWEN_PRM = "Qwen2ForProcessRewardModel"
QWEN_ORM = "Qwen2ForRewardModel"
_NO_LIMIT = 10**9
_ADAPTER_HEADS = {"SEQ_CLS": Head.SEQUENCE, "TOKEN_CLS": Head.TOKEN, "CAUSAL_LM": Head.LANGUAGE}
_CLASS_ENDINGS = {
    **{head.value: head for head in Head},
    "LMHeadModel": Head.LANGUAGE,
    "ForConditionalGeneration": Head.LANGUAGE,
    QWEN_PRM: Head.TOKEN,
    QWEN_ORM: Head.SEQUENCE,
}


@dataclass(frozen=True)
class Checkpoint:
    """Full weights, with or without a PEFT adapter on top."""

    base: ModelSource
    adapter: ModelSource | None
    config: dict[str, Any]
    # None if the files do not say.
    head: Head | None

    @classmethod
    def open(
        cls, source: ModelSource, start: Path, base: ModelSource | None = None
    ) -> "Checkpoint":
        adapter_config = source.read_json("adapter_config.json")
        if adapter_config is None:
            if base is not None:
                raise UsageError(f'{source.name} is not a PEFT adapter. Remove the option "base".')
            config = _config_of(source)
            return cls(source, None, config, _declared_head(config))
        base = base or _base_of(source, adapter_config, start)
        head = _ADAPTER_HEADS.get(adapter_config.get("task_type") or "")
        return cls(base, source, _config_of(base), head)

    @property
    def name(self) -> str:
        return (self.adapter or self.base).name

    @property
    def sources(self) -> list[ModelSource]:
        return [self.base] if self.adapter is None else [self.base, self.adapter]

    @property
    def architecture(self) -> str:
        return _architecture(self.config)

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

    def own_tokenizer(self) -> ModelSource | None:
        """The source that has a tokenizer. An adapter's comes first, since training used it."""
        for source in reversed(self.sources):
            if any(path.name.startswith(("tokenizer", "vocab")) for path in source.files()):
                return source
        return None


def _architecture(config: dict[str, Any]) -> str:
    return str((config.get("architectures") or [""])[0])


def _declared_head(config: dict[str, Any]) -> Head | None:
    name = _architecture(config)
    return next((head for end, head in _CLASS_ENDINGS.items() if name.endswith(end)), None)


def _config_of(source: ModelSource) -> dict[str, Any]:
    if (config := source.read_json("config.json")) is not None:
        return config
    inner = sorted(path.parent.name for path in source.folder.glob("*/*config.json"))
    hint = f", such as {Path(source.name, inner[-1])}" if inner else ""
    raise UsageError(
        f"{source.name} has no config.json or adapter_config.json, so it is not a checkpoint. "
        f"Name a folder that save_pretrained wrote{hint}."
    )


def _base_of(adapter: ModelSource, adapter_config: dict[str, Any], start: Path) -> ModelSource:
    name = adapter_config.get("base_model_name_or_path") or ""
    remedy = 'Name the model that it was trained on with the model option "base".'
    if not name:
        raise UsageError(f"The adapter {adapter.name} names no base model. {remedy}")
    try:
        base = ModelSource.find(name, start)
        if base.local is None:
            base = ModelSource(name, None, adapter_config.get("revision"))
        _config_of(base)
    except UsageError as error:
        raise UsageError(f"The base of the adapter {adapter.name}: {error} {remedy}") from error
    return base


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


def sharded_weights_error() -> UsageError:
    return UsageError(
        "The weights are sharded among processes (FSDP, DeepSpeed ZeRO-3 or tensor parallelism), "
        "so one process cannot run the model. Save a whole checkpoint, and evaluate hf:FOLDER."
    )


def _check_not_sharded(module: Any) -> None:
    """A forward pass would wait for the other processes for ever."""
    from transformers.integrations.fsdp import is_fsdp_managed_module

    partitioned = (hasattr(p, "ds_id") or hasattr(p, "placements") for p in module.parameters())
    if any(partitioned) or any(map(is_fsdp_managed_module, module.modules())):
        raise sharded_weights_error()


def _private_copy(tokenizer: Any) -> Any:
    """A copy of the tokenizer, since any call clears a fast tokenizer's truncation and padding."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    has_settings = backend is not None and (backend.truncation or backend.padding)
    return deepcopy(tokenizer) if has_settings else copy(tokenizer)
