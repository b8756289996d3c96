import sys

import pytest

from tests.benchmarks.conftest import _in_a_scratch_folder  # noqa: F401
from tests.benchmarks.rows import write


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def pairs(tmp_path):
    """Two pairs in which the chosen response is the longer, and holds the answer."""
    rows = [
        {"prompt": "2 + 2?", "chosen": "It is 4.", "rejected": "5", "answer": "4"},
        {"prompt": "3 + 5?", "chosen": "It is 8.", "rejected": "9", "answer": "8"},
    ]
    return f"pairs={write(tmp_path / 'pairs.jsonl', rows)}"
