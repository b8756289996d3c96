import json
from pathlib import Path

import pytest

from rmtests import cli
from tests.benchmarks.conftest import _in_a_scratch_folder  # noqa: F401


@pytest.fixture
def audit(capsys):
    """Runs `rmtests audit`, and gives audit.json with the output."""

    def run(*args, code=0, written=True):
        capsys.readouterr()
        assert cli.main(["audit", *map(str, args), "--results", "out"]) == code
        output = " ".join("".join(capsys.readouterr()).split())
        found = json.loads(Path("out/audit.json").read_bytes()) if written and code != 4 else {}
        return found | {"output": output}

    return run
