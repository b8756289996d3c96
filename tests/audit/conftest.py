import json

import pytest

from rmtests import cli


@pytest.fixture
def audit(tmp_path, monkeypatch, capsys):
    """Runs `rmtests audit`, and gives audit.json with the output."""
    monkeypatch.chdir(tmp_path)

    def run(*args, code=0):
        capsys.readouterr()
        assert cli.main(["audit", *map(str, args), "--results", "out"]) == code
        output = " ".join("".join(capsys.readouterr()).split())
        found = {} if code else json.loads((tmp_path / "out" / "audit.json").read_bytes())
        return found | {"output": output}

    return run
