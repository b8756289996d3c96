"""An xdist worker's share of its machine: one of the GPUs, and some of the cores.

execnet runs this file in the worker ahead of pytest, since a library counts both only once, and a
conftest.py may import it. So it imports nothing of ours.
"""

import os
import shutil
import subprocess

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _take(place: int, sharing: int) -> None:
    for name in _THREAD_COUNTS:
        os.environ.setdefault(name, str(max(1, usable_cores() // sharing)))
    if gpus := _gpus():
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[place % len(gpus)]


def _gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return visible.replace(",", " ").split()
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    return listing.stdout.split() if listing.returncode == 0 else []


if __name__ == "__channelexec__":
    _take(*globals()["channel"].receive())
