import json
import re

import pytest

from rmtests.cli import main


class Report:
    def __init__(self, code, output):
        self.code = code
        self.output = output
        self.text = " ".join(output.split())
        self.findings = re.findall(r"^  (ok|warn|FAIL|skip) +(\w+)", output, re.MULTILINE)

    def checks(self, status):
        return [check for found, check in self.findings if found == status]

    def assert_failed(self, checks, *phrases):
        assert (self.code, self.checks("FAIL")) == (1, checks), self.output
        for phrase in phrases:
            assert phrase in self.text, self.output


@pytest.fixture
def doctor(capsys, tmp_path, monkeypatch):
    """Runs `rmtests doctor` in an empty folder. A dict is passed as JSON."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        capsys.readouterr()
        code = main(["doctor", *(json.dumps(a) if isinstance(a, dict) else str(a) for a in args)])
        report = Report(code, "".join(capsys.readouterr()))
        assert "Traceback" not in report.output
        assert report.output.count("Remedy:") == len(report.checks("FAIL") + report.checks("warn"))
        return report

    return run
