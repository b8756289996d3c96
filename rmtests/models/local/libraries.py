"""torch and transformers: whether they are installed, their devices, their logs and errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.text import printable

# Only some of CUDA's memory errors have a class. cuBLAS, the CPU and MPS raise a RuntimeError.
_OUT_OF_MEMORY = (
    "memoryerror",
    "out of memory",
    "alloc_failed",
    "can't allocate memory",
    "invalid buffer size",
)
# The device that means one copy of the model, with its layers split among all GPUs.
SPREAD = "spread"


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
        f"{what} comes with Python code of its own, which runs only on request. "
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
                f'"device" to "spread" or a free GPU. {summary(error)}'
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


def choose_device(wanted: str) -> str:
    import torch

    if wanted == "auto":
        if torch.cuda.is_available():
            return "cuda:0"
        return "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        trial = torch.zeros(1, device="cuda" if wanted == SPREAD else wanted)
        trial.item()
    except Exception as error:
        raise UsageError(
            f'The device {wanted!r} cannot be used here. Set the model option "device" to "auto", '
            f'"cpu" or one that torch can see. {summary(error)}'
        ) from error
    return "cpu" if trial.is_cpu else wanted


def choose_dtype(wanted: str, device: str) -> str:
    """The dtype to give transformers, to which "auto" means the checkpoint's own."""
    # Half precision is slow on most CPUs, and its rounding makes ties.
    return "float32" if wanted == "auto" and device == "cpu" else wanted


def release_memory(device: Any) -> None:
    import torch

    if device.type in ("cuda", "mps"):
        getattr(torch, device.type).empty_cache()
