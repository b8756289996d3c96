"""Real pytest runs under seeded mixes of faults, each followed by a rerun without them.

    python -m perf.fault_campaign [--scenarios 200] [--first 0] [--jobs 2]

The judge is just too weak for its gate, and transient faults fall mostly on the pairs that it gets
wrong, so a run that dropped failed calls would pass.
"""

import argparse
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from tests.support.judge_server import Drop, Hang, JudgeServer, Raw, Status

KEY = "sk-campaign-0123456789abcdef"
SAMPLES, CELLS, CONCURRENCY = 12, 108, 8
TIMEOUT_SECONDS = 240
ECHO = {"error": {"message": f"Bad request with Bearer {KEY}. [[A]]"}}
SERVER_FAULTS = {
    "429 storm": Status(429, ECHO, {"Retry-After": "0"}),
    "5xx": Status(503, ECHO, {"Retry-After": "0"}),
    "hang": Hang(60),
    "dropped": Drop(),
    "cut reply": Raw('{"choices": [{"message": {"content": "[[A]]'),
    "malformed": Raw(f"<html>{KEY} [[B]]</html>", "text/html"),
}
SIGNALS = ("ctrl-c", "sigterm", "kill controller", "kill worker")
EVENTS = (
    *SIGNALS,
    "key revoked",
    "full disk",
    "read-only",
    "damaged cache",
    "shared cache",
    "none",
)


def is_right(good: str, bad: str) -> bool:
    return zlib.crc32(f"{good}{bad}".encode()) % 10 < 6


ROWS = [
    {
        "id": f"chat/{n}",
        "prompt": f"question {n}",
        "chosen": [f"good {n} {style}" for style in range(3)],
        "rejected": [f"bad {n} {style}" for style in range(3)],
    }
    for n in range(SAMPLES)
]
TRUTH = sum(is_right(g, b) for r in ROWS for g in r["chosen"] for b in r["rejected"]) / CELLS


class Scenario:
    def __init__(self, seed: int, folder: Path) -> None:
        self.random = random.Random(seed)
        self.folder = folder
        self.event = EVENTS[seed % len(EVENTS)]
        self.faults = self.random.sample(sorted(SERVER_FAULTS), self.random.randint(1, 3))
        self.workers = 2 if self.event == "kill worker" or self.random.random() < 0.25 else 0
        self.snapshot = self.random.random() < 0.5
        # The last value strikes while the results are being written.
        self.strike_at = self.random.choice([1, 20, 50, 90, CELLS])
        self.faulty = True
        self.verdicts_sent = 0
        self.violations: list[str] = []
        (folder / "rows.json").write_text(json.dumps(ROWS))
        (folder / "conftest.py").write_text(
            "import os\ndef pytest_configure(config):\n    if hasattr(config, 'workerinput'):\n"
            "        open(f'{os.getpid()}.worker', 'w').close()\n"
        )

    def script(self, call):
        good, bad = sorted((call.a, call.b), reverse=True)
        if self.faulty and self.event == "key revoked" and self.verdicts_sent >= self.strike_at - 1:
            return Status(401, ECHO)
        if self.faulty and self.random.random() < (0.03 if is_right(good, bad) else 0.3):
            return SERVER_FAULTS[self.random.choice(self.faults)]
        self.verdicts_sent += 1
        return "[[A]]" if (call.a == good) == is_right(good, bad) else "[[B]]"

    def start(self, url: str, results: str, wrapper: tuple[str, ...] = ()) -> subprocess.Popen:
        model = {"model": "judge", "base_url": url, "max_retries": 1}
        if self.faulty and "hang" in self.faults:
            model["timeout"] = 1.5
        command = [*wrapper, sys.executable, "-m", "pytest", f"--rm-model={json.dumps(model)}"]
        command += ["--rm-bench=rmbench=rows.json", "--rm-probes=none", "--rm-version=1"]
        command += [f"--rm-gate=rmbench.overall_acc>={TRUTH + 0.001}", "--rm-min-coverage=0.3"]
        command += [
            f"--rm-concurrency={CONCURRENCY}",
            "--rm-cache=cache",
            f"--rm-results={results}",
        ]
        command += [f"-n{self.workers if self.faulty else 0}", f"--junitxml={results}.xml"]
        command += ["--rm-snapshot-update"] if self.snapshot else []
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=os.environ | {"RMTESTS_API_KEY": KEY},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def play(self) -> None:
        with JudgeServer(self.script, latency=0.01) as server:
            names = ["first", "twin"] if self.event == "shared cache" else ["first"]
            processes = [self.start(server.url, name, self.wrapper()) for name in names]
            if self.event in SIGNALS:
                self.strike(processes[0])
            for process, name in zip(processes, names, strict=True):
                self.finish(process, name)
            stored = self.check_cache()
            self.faulty, server.calls = False, []
            output = self.finish(self.start(server.url, "again"), "again")
            self.check_rerun(len(server.calls), stored, output)

    def wrapper(self) -> tuple[str, ...]:
        if self.event == "full disk":
            # With no bytecode written, since a cut .pyc would outlive the scenario.
            limit = f"--fsize={self.random.choice([2, 40, 100, 400]) * 1000}"
            return ("prlimit", limit, "env", "PYTHONDONTWRITEBYTECODE=1")
        if self.event == "read-only":
            (self.folder / self.random.choice(["cache", "first", "snapshots"])).mkdir(mode=0o555)
            # Root ignores a folder's mode unless it gives that power up.
            return ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
        return ()

    def strike(self, process: subprocess.Popen) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        last_seen, quiet_since = 0, time.monotonic()
        while self.verdicts_sent < self.strike_at and process.poll() is None:
            now = time.monotonic()
            if self.verdicts_sent != last_seen:
                last_seen, quiet_since = self.verdicts_sent, now
            if now > deadline or (last_seen > 90 and now - quiet_since > 0.5):
                break
            time.sleep(0.005)
        time.sleep(self.random.random() * (0.3 if self.strike_at == CELLS else 0.01))
        if process.poll() is not None:
            return
        with suppress(ProcessLookupError):
            if self.event == "ctrl-c":
                os.killpg(process.pid, signal.SIGINT)
            elif self.event == "kill worker":
                os.kill(int(min(self.folder.glob("*.worker")).stem), signal.SIGKILL)
            else:
                process.send_signal(signal.SIGTERM if self.event == "sigterm" else signal.SIGKILL)

    def finish(self, process: subprocess.Popen, results: str) -> str:
        try:
            # Workers hold the pipe too, so this returns only when every process has left.
            output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, _ = process.communicate()
            self.violations.append(f"{results}: a process hung")
        self.expect(process.returncode != 0, f"{results}: exit 0")
        self.expect(KEY not in output, f"{results}: the key is in the output")
        self.expect(
            "INTERNALERROR" not in output, f"{results}: an internal error\n{output[-3000:]}"
        )
        for path in self.folder.rglob("*"):
            with suppress(FileNotFoundError):  # A twin may still be running.
                if path.is_file():
                    self.check_file(path)
        return output

    def check_file(self, path: Path) -> None:
        content = path.read_bytes()
        self.expect(KEY.encode() not in content, f"the key is in {path.name}")
        top = path.relative_to(self.folder).parts[0]
        if (
            top not in ("first", "twin", "again", "snapshots")
            or "/." in f"/{path.relative_to(self.folder)}"
        ):
            return
        try:
            if path.suffix == ".json":
                document = json.loads(content)
                verdicts = [
                    document.get("verdict"),
                    *(
                        g["verdict"]
                        for g in document.get("gates", [])
                        if "overall_acc" in g["gate"]
                    ),
                ]
                self.expect(path.name != "gates.json" or "pass" not in verdicts, "a gate passed")
            elif path.suffix == ".jsonl":
                [json.loads(line) for line in content.splitlines()]
        except ValueError:
            self.violations.append(f"{path.name} is half written")
        ending = b"</html>" if path.suffix == ".html" else b""
        self.expect(content.rstrip().endswith(ending), f"{path.name} is half written")

    def check_cache(self) -> int | None:
        """How many answers are stored, or None if that is beside the point."""
        for name in ("cache", "snapshots"):
            with suppress(FileNotFoundError):
                (self.folder / name).chmod(0o755)
        file = self.folder / "cache" / "answers.sqlite"
        if self.event == "damaged cache":
            file.write_bytes(file.read_bytes().replace(b"[[B]]", b"[[A]]"))
            return None
        if not file.exists():
            return 0
        # A copy, so that it is the rerun that meets the cache as the fault left it.
        copy = shutil.copytree(file.parent, self.folder / "copy") / file.name
        with closing(sqlite3.connect(copy)) as db:
            try:
                (stored,) = db.execute("SELECT count(DISTINCT key) FROM answers").fetchone()
            except sqlite3.OperationalError:
                stored = 0
        if self.event not in ("full disk", "shared cache") and "hang" not in self.faults:
            lost = self.verdicts_sent - stored
            self.expect(lost <= CONCURRENCY, f"{lost} answers were lost")
        return stored

    def check_rerun(self, calls: int, stored: int | None, output: str) -> None:
        if stored is None:
            self.expect("set aside" in output and calls == CELLS, "a damaged cache was trusted")
        else:
            self.expect(calls == CELLS - stored, f"{calls} calls with {stored} answers stored")
        result = self.folder / "again" / "rmbench.json"
        found = json.loads(result.read_text())["overall_accuracy"] if result.exists() else {}
        right = abs((found.get("overall_acc") or 0) - TRUTH) < 1e-9
        self.expect(right, f"the rerun's figure is wrong\n{output[-3000:]}")

    def expect(self, condition: bool, violation: str) -> None:
        if not condition:
            self.violations.append(violation)


def play(seed: int) -> Scenario:
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(seed, Path(folder))
        scenario.play()
    for violation in scenario.violations:
        print(
            f"seed {seed} ({scenario.event}; {', '.join(scenario.faults)}): {violation}", flush=True
        )
    return scenario


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Or a background job would ignore it.
    with ThreadPoolExecutor(args.jobs) as pool:
        played = list(pool.map(play, range(args.first, args.first + args.scenarios)))
    for name, count in Counter(n for one in played for n in (one.event, *one.faults)).items():
        print(f"{name:<18}{count:>4}")
    broken = sum(bool(scenario.violations) for scenario in played)
    print(f"{len(played)} scenarios, each with a rerun; {broken} failed a check")
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
