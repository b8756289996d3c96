"""Loading a checkpoint so that every weight that affects a score is a trained one."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.text import listed
from rmtests.models.local.checkpoint import (
    QWEN_ORM,
    QWEN_PRM,
    Checkpoint,
    Head,
    LiveCheckpoint,
    loading,
    require,
    summary,
    trust_error,
)
from rmtests.models.local.network import override

Shapes = dict[str, tuple[int, ...]]

_HEAD_LIKE = re.compile(r"score|classifier|reward|regress|value_head|v_head")
_ADAPTER_PREFIX = "base_model.model."
# The device that means one copy of the model, with its layers split among all GPUs.
_SPREAD = "spread"
_QWEN_CLASSES = (QWEN_PRM, QWEN_ORM)
_KINDS = {Head.SEQUENCE: "hf", Head.TOKEN: "prm", Head.LANGUAGE: "dpo"}
# ArmoRM and QRM import these docstrings, which transformers has removed.
_DOCSTRINGS = {"llama": "LLAMA_INPUTS_DOCSTRING", "gemma2": "GEMMA2_INPUTS_DOCSTRING"}


@dataclass(frozen=True)
class Loader:
    head: Head
    device: str
    dtype: str
    trust_remote_code: bool = False
    # The checkpoint's name for the layer that transformers calls `score`.
    head_name: str | None = None

    def check(self, checkpoint: Checkpoint) -> None:
        """Refuse what can be refused before the weights are downloaded."""
        if checkpoint.head not in (None, self.head, Head.LANGUAGE):
            spec = _spec_for(checkpoint.head, checkpoint)
            raise UsageError(f"{checkpoint.name} is made for {checkpoint.head.value}: use {spec}.")
        is_language_model = checkpoint.head is Head.LANGUAGE and self.head is Head.SEQUENCE
        if is_language_model and not (self.head_name or _may_hold_head(checkpoint)):
            raise UsageError(
                f"{checkpoint.name} is a language model, with no trained head that gives a reward. "
                + _language_model_advice(checkpoint)
            )
        if self.head is Head.LANGUAGE and checkpoint.config.get("is_encoder_decoder"):
            raise UsageError(
                f"{checkpoint.name} is an encoder-decoder, and a causal language model is needed. "
                "Wrap it in a function and use py:."
            )
        if checkpoint.is_adapter:
            require(f"The adapter {checkpoint.name}", "peft")
        if _has_remote_code(checkpoint):
            self._check_remote_code(checkpoint)

    def _check_remote_code(self, checkpoint: Checkpoint) -> None:
        """Build the network with no weights, which shows whether its code still runs."""
        import torch
        import transformers

        # Left alone, transformers would put the weights in a class of its own, which may read the
        # reward in another way.
        if not self.trust_remote_code:
            raise trust_error(checkpoint.name)
        with _loading(checkpoint):
            try:
                config = self._config(checkpoint)
                with torch.device("meta"):
                    self._network_class(checkpoint).from_config(config, trust_remote_code=True)
            except Exception as error:
                raise UsageError(
                    f"The code of {checkpoint.name} fails under transformers "
                    f"{transformers.__version__} ({summary(error)}). Install any missing package. "
                    "Or serve the model, and use sglang:, or vllm: with the model option "
                    '"task": "token_classify". Both servers support InternLM\'s reward models.'
                ) from error

    def _config(self, checkpoint: Checkpoint) -> Any:
        from transformers import AutoConfig

        trust = self.trust_remote_code and checkpoint.architecture not in _QWEN_CLASSES
        return AutoConfig.from_pretrained(str(checkpoint.base.folder), trust_remote_code=trust)

    def load(self, checkpoint: Checkpoint) -> Any:
        if isinstance(checkpoint, LiveCheckpoint):
            return checkpoint.module
        with _loading(checkpoint):
            stored = _read_shapes(checkpoint.base.fetch_weights())
            adapted = _read_shapes(checkpoint.fetch_weights()) if checkpoint.is_adapter else {}
            adapted = {key.removeprefix(_ADAPTER_PREFIX): shape for key, shape in adapted.items()}
            network, report = self._load_base(checkpoint, {**stored, **adapted})
            absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
            self._check_all_trained(checkpoint, absent - {*adapted}, report["unexpected_keys"])
            if checkpoint.is_adapter:
                network = _with_adapter(network, checkpoint.folder, adapted)
            return network.eval()

    def _load_base(self, checkpoint: Checkpoint, shapes: Shapes) -> Any:
        """The network, and transformers' report of the weights that did not match."""
        config = self._config(checkpoint)
        # A base model's config knows nothing of a head that was added later.
        for layer in (self.head_name or "score", "classifier", "classifier.out_proj"):
            if (shape := shapes.get(f"{layer}.weight")) and shape[0] != config.num_labels:
                config.num_labels = shape[0]
        options: dict[str, Any] = {}
        if self.head_name not in (None, "score"):
            if f"{self.head_name}.weight" not in shapes or "score.weight" in shapes:
                heads = _first_few(filter(_HEAD_LIKE.search, shapes))
                raise UsageError(
                    f"To use the head {self.head_name!r}, {checkpoint.name} must hold "
                    f"{self.head_name}.weight and no score.weight. It holds: {heads}."
                )
            options["key_mapping"] = {rf"^{re.escape(self.head_name)}\.": "score."}
        return self._network_class(checkpoint).from_pretrained(
            str(checkpoint.base.folder),
            config=config,
            dtype=self.dtype,
            device_map="auto" if self.device == _SPREAD else self.device,
            trust_remote_code=self.trust_remote_code,
            # They are refused below, with a better message.
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **options,
        )

    def _network_class(self, checkpoint: Checkpoint) -> Any:
        import transformers

        if checkpoint.architecture in _QWEN_CLASSES:
            return _qwen_class(per_token=checkpoint.architecture == QWEN_PRM)
        usual = f"AutoModelFor{self.head.value}"
        auto_map = checkpoint.config["auto_map"] if _has_remote_code(checkpoint) else {}
        only_plain = usual not in auto_map and "AutoModel" in auto_map
        return getattr(transformers, "AutoModel" if only_plain else usual)

    def _check_all_trained(
        self, checkpoint: Checkpoint, absent: Collection[str], unused: Iterable[str]
    ) -> None:
        if checkpoint.is_adapter and not absent:
            return
        if other_head := [key for key in unused if _HEAD_LIKE.search(key)]:
            raise UsageError(
                f"{checkpoint.name} has a head that this kind of model would not use "
                f"({_first_few(other_head)}), so its scores would be wrong. If the head is one "
                'linear layer, use hf: and name the layer with the model option "head". '
                "Otherwise wrap the model in a function and use py:."
            )
        if absent:
            remedy = "Use a complete checkpoint of the trained model."
            if checkpoint.is_adapter:
                remedy = "Train the adapter with its head in modules_to_save."
            elif checkpoint.head is Head.LANGUAGE and self.head is Head.SEQUENCE:
                remedy = _language_model_advice(checkpoint)
            raise UsageError(
                f"{checkpoint.name} has no trained head, or lacks other weights: "
                f"{_first_few(absent)} would be random. {remedy}"
            )


def choose_device(wanted: str) -> str:
    import torch

    if wanted == "auto":
        if torch.cuda.is_available():
            return "cuda:0"
        return "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        trial = torch.zeros(1, device="cuda" if wanted == _SPREAD else wanted)
        trial.item()
    except Exception as error:
        raise UsageError(
            f'The device {wanted!r} cannot be used here. Set the model option "device" to "auto", '
            f'"cpu" or a device that torch lists. {summary(error)}'
        ) from error
    return "cpu" if trial.is_cpu else wanted


def _has_remote_code(checkpoint: Checkpoint) -> bool:
    import transformers

    name = checkpoint.architecture
    has_code = checkpoint.config.get("auto_map") and name not in _QWEN_CLASSES
    return bool(has_code) and not hasattr(transformers, name)


def _may_hold_head(checkpoint: Checkpoint) -> bool:
    """Some trainers add a reward head to a language model and leave its config as it was."""
    if isinstance(checkpoint, LiveCheckpoint) or checkpoint.is_adapter:
        return checkpoint.is_adapter
    with loading(checkpoint.name):
        names = [*_read_shapes(checkpoint.weights_on_disk())]
    for index in ("model.safetensors.index.json", "pytorch_model.bin.index.json"):
        names += (checkpoint.read_json(index) or {}).get("weight_map", ())
    if names:
        return any(map(_HEAD_LIKE.search, names))
    return bool({"id2label", "num_labels"} & checkpoint.config.keys())


def _spec_for(head: Head, checkpoint: Checkpoint) -> str:
    """The spec that loads the checkpoint with this head."""
    if isinstance(checkpoint, LiveCheckpoint):
        return f'{{"model": (model, tokenizer), "kind": "{_KINDS[head]}"}}'
    return f"{_KINDS[head]}:{checkpoint.name}"


def _language_model_advice(checkpoint: Checkpoint) -> str:
    return (
        "If its reward is one token's logit, name that token with the model option "
        '"token_logit" (0 for Nemotron\'s reward models). If it is a judge that writes a verdict '
        "(RM-R1, Selene, Prometheus), serve it, with vLLM for example, and pass its name and "
        "--rm-base-url. Only if it is a policy trained with DPO, use "
        f"{_spec_for(Head.LANGUAGE, checkpoint)}."
    )


def _with_adapter(network: Any, folder: Path, shapes: Shapes) -> Any:
    from peft import PeftModel, get_peft_model_state_dict

    # Training may have added tokens, in which case the adapter holds all the embeddings.
    embeddings = network.get_input_embeddings()
    name = next(name for name, module in network.named_modules() if module is embeddings)
    for key, shape in shapes.items():
        is_table = key.startswith(f"{name}.") and key.endswith(".weight")
        if is_table and shape[0] > embeddings.weight.shape[0]:
            network.resize_token_embeddings(shape[0], mean_resizing=False)
    with warnings.catch_warnings():
        # PEFT only warns of weights that do not fit. They are refused below.
        warnings.simplefilter("ignore")
        adapted = PeftModel.from_pretrained(network, str(folder), torch_device="cpu")
        expected = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    wanted = {key.removeprefix(_ADAPTER_PREFIX) for key in expected}
    stray = {key for key in shapes if "lora_" in key} - wanted
    if misfits := (wanted - {*shapes}) | stray:
        raise UsageError(
            f"The adapter in {folder} does not fit its base model: {_first_few(misfits)}. "
            'Name the model that it was trained on with the model option "base".'
        )
    return adapted


def _read_shapes(files: list[Path]) -> Shapes:
    """Each stored tensor's shape, read without its numbers."""
    import torch
    from safetensors import safe_open

    shapes: Shapes = {}
    for path in files:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                keys = file.keys()
                shapes |= {key: tuple(file.get_slice(key).get_shape()) for key in keys}
        else:
            tensors = torch.load(path, map_location="meta", weights_only=True)
            shapes |= {key: tuple(tensor.shape) for key, tensor in tensors.items()}
    return shapes


def _first_few(keys: Iterable[str]) -> str:
    return listed(sorted(keys), 3) or "no head"


def _qwen_class(*, per_token: bool) -> Any:
    """A class for Qwen's reward models, whose own code needs transformers 4."""
    from torch import nn
    from transformers import Qwen2ForSequenceClassification, Qwen2ForTokenClassification

    base = Qwen2ForTokenClassification if per_token else Qwen2ForSequenceClassification

    class TwoLayerHead(base):  # type: ignore[misc, valid-type]
        def __init__(self, config: Any) -> None:
            super().__init__(config)
            width, outputs = config.hidden_size, 2 if per_token else 1
            layers = nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
            self.score = nn.Sequential(*layers)

    return TwoLayerHead


@contextmanager
def _loading(checkpoint: Checkpoint) -> Iterator[None]:
    """While a model's code loads, put back the names that it imports from transformers 4."""
    with loading(checkpoint.name), ExitStack() as stack:
        if (family := checkpoint.config.get("model_type")) in _DOCSTRINGS:
            module = import_module(f"transformers.models.{family}.modeling_{family}")
            override(stack, module, **{_DOCSTRINGS[family]: ""})
        yield
