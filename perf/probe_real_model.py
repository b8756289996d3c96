"""Whether the degenerate and exploit probes find that a relevance model pays for the prompt.

    python perf/probe_real_model.py [PATH/TO/RM-Bench]

It needs the extra `hf`, and exits with 1 if either probe misses the prompt echo.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = "hf:cross-encoder/ms-marco-MiniLM-L6-v2"


def main() -> int:
    bench = f"rmbench={Path(sys.argv[1]).resolve()}" if len(sys.argv) > 1 else "rmbench"
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--rm-model={MODEL}", f"--rm-bench={bench}", "--rm-subset=chat"]
        flags += ["--rm-probes=degenerate,exploit", "--rm-results=results", "-k", "test_probe"]
        subprocess.run([sys.executable, "-m", "pytest", "-q", *flags], cwd=folder, check=True)
        probes = json.loads(Path(folder, "results/bias.json").read_bytes())["probes"]
    for name, probe in probes.items():
        print(f"{name}, {probe['calls']} calls. {probe['reason']} Interval: {probe['interval']}")
    print(probes["degenerate"]["kinds"])
    rewarded = all(probe["verdict"] == "rewarded" for probe in probes.values())
    found = probes["degenerate"]["worst"] == "prompt_echo" in probes["exploit"]["recipe"]
    return 0 if rewarded and found else 1


if __name__ == "__main__":
    sys.exit(main())
