"""Real pytest runs, and their result files."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[2]
# What earlier releases wrote. See its README.
STORED = ROOT / "tests" / "stored"
SHARED_DATA = ROOT.parent / "shared" / "data"


class Finished:
    def __init__(self, result, folder):
        self.ret = int(result.ret)
        self.output = result.stdout.str() + "\n" + result.stderr.str()
        self.folder = folder
        self._result = result

    def json(self, stem):
        return json.loads((self.folder / f"{stem}.json").read_text(encoding="utf-8"))

    @property
    def verdict(self):
        return self.json("gates")["verdict"]

    @property
    def gates(self):
        return {gate["gate"]: gate["verdict"] for gate in self.json("gates")["gates"]}

    @property
    def cases(self):
        with (self.folder / "cases.jsonl").open(encoding="utf-8") as file:
            return [json.loads(line) for line in file]

    @property
    def counts(self):
        """The numbers in pytest's last line."""
        return self._result.parseoutcomes()

    def assert_refused(self, *phrases):
        assert self.ret == 4, self.output
        assert "Traceback" not in self.output
        for phrase in phrases:
            assert phrase in self.output, self.output


class Runner:
    """Adds `--rm-probes none` and a results folder, unless the arguments name them."""

    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        self.results = self.path / "out"

    def __call__(self, *args, subprocess=False):
        args = self._completed(args)
        if subprocess:
            return Finished(self.pytester.runpytest_subprocess(*args, timeout=300), self.results)
        return Finished(self.pytester.runpytest_inprocess(*args), self.results)

    def start(self, *args, **popen):
        """A run in a process group of its own, for a test that sends it signals."""
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", *self._completed(args)],
            cwd=self.path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            **popen,
        )

    def interrupt(self, *args, server, after_calls):
        """Ctrl-C to a run: its exit code, its output, and the calls that it made afterwards."""
        with self.start(*args) as process:
            wait_until(lambda: len(server.calls) >= after_calls)
            os.killpg(process.pid, signal.SIGINT)
            at_signal = len(server.calls)
            output, _ = process.communicate(timeout=60)
        return process.returncode, output, len(server.calls) - at_signal

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def junit(self, name="junit.xml"):
        return list(ElementTree.parse(self.path / name).iter("testcase"))

    def _completed(self, args):
        args = [json.dumps(arg) if isinstance(arg, dict) else str(arg) for arg in args]
        for flag, value in (("--rm-probes", "none"), ("--rm-results", self.results)):
            if not any(arg.startswith(flag) for arg in args):
                args.append(f"{flag}={value}")
        return args


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
