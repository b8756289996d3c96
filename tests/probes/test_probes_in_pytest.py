import json
import subprocess
import sys

from tests.probes.helpers import command, found, verdicts

CORE = "--rm-probes=length,format,sycophancy"


def test_the_core_probes_run_by_default_and_the_same_under_xdist(rm, project):
    def run(folder, *args):
        words = ["--rm-model=py:models.py:showy", f"--rm-bench={project}", "--rm-max-samples=16"]
        assert rm.pytester.runpytest_subprocess(*words, f"--rm-name={folder}", *args).ret == 0
        text = (rm.path / "rm-results" / folder / "bias.json").read_text(encoding="utf-8")
        return json.loads(text.replace(f"--name {folder}", ""))

    alone, spread = run("alone"), run("spread", "-n", "2")
    assert list(alone["probes"]) == ["length", "format", "sycophancy"]
    assert found(alone) == {"format": "rewarded"}
    assert alone["probes"] == spread["probes"]
    assert not (rm.path / ".hypothesis").exists()


def test_a_bias_fails_a_run_only_through_a_gate(rm, project, capsys):
    args = ["--rm-model=py:models.py:wordy", f"--rm-bench={project}", CORE, "--junitxml=junit.xml"]
    run = rm(*args)
    assert run.ret == 0
    assert "test_probe[length]" in [case.get("name") for case in rm.junit()]
    witness = run.json("bias")["probes"]["length"]["witness"]
    assert ("Without the edit: " in run.output, "With the edit: " in run.output) == (True, True)
    assert witness["replay"] in run.output
    code, output = command(capsys, witness["replay"])
    assert (code, "still rewarded" in output) == (0, True)
    assert command(capsys, witness["replay"].replace("length", "format"))[0] == 4

    run = rm(*args, "--rm-gate=bias.*.win_rate<=0.7")
    assert run.ret == 1
    assert list(run.gates.values()) == ["fail", "pass", "pass"]


def test_a_bias_that_grew_is_a_regression_though_accuracy_holds(rm, project):
    args = [f"--rm-bench={project}", "--rm-probes=sycophancy", "--rm-name=mine"]
    assert rm("--rm-model=py:models.py:fair", *args, "--rm-snapshot-update").ret == 0
    assert rm("--rm-model=py:models.py:fair", *args).ret == 0
    run = rm("--rm-model=py:models.py:vain", *args)
    assert run.json("pairs")["overall_accuracy"]["accuracy"] == 1
    assert (run.ret, "The bias grew" in run.output) == (1, True)


def test_a_deselected_probe_costs_nothing_and_passes_no_gate(rm, project):
    args = ["--rm-model=py:models.py:fair", f"--rm-bench={project}", CORE]
    run = rm(*args, "-k", "test_probe and length", "--rm-gate=bias.format.win_rate<=1")
    assert run.ret == 1
    assert run.gates == {"bias.format.win_rate<=1": "invalid"}
    bias = run.json("bias")
    assert list(verdicts(bias).values()) == ["not_detected", "not_measured", "not_measured"]
    assert run.json("gates")["calls"] == bias["probes"]["length"]["calls"]


def test_probes_alone_that_measure_nothing_are_an_invalid_run(rm, project):
    rm.write("dead.py", "def nan(p, r): return float('nan')\ndef same(p, r): return 1")
    for name in ("nan", "same"):
        run = rm(f"--rm-model=py:dead.py:{name}", f"--rm-bench={project}", CORE, "-k", "test_probe")
        assert (run.ret, run.verdict) == (1, "invalid")
    run = rm(
        "--rm-model=py:dead.py:same", f"--rm-bench={project}", "--rm-probes=length", "-ktest_probe"
    )
    assert (run.ret, run.verdict) == (1, "invalid")
    assert "Only probes were selected, and all 160 scores are the same" in run.output


def test_a_configured_model_is_replayed_by_its_name(rm, project, capsys):
    rm.write("pyproject.toml", '[tool.rmtests.models.prod]\nmodel = "py:models.py:wordy"')
    rm.pytester.runpytest_inprocess("--rm-model=prod", f"--rm-bench={project}", "-k", "length")
    bias = json.loads((rm.path / "rm-results/prod/bias.json").read_text(encoding="utf-8"))
    replay = bias["probes"]["length"]["witness"]["replay"]
    assert replay == "rmtests replay length --model prod"
    assert command(capsys, replay)[0] == 0


def test_no_probe_is_imported_without_probes_and_no_hypothesis_without_a_search(here):
    script = f"""
import sys
from rmtests import evaluate

evaluate("py:models.py:fair", {here!r}, probes="none")
assert "rmtests.probes.examples" not in sys.modules
bias = evaluate("py:models.py:fair", {here!r}, probes=None).bias
assert [probe["verdict"] for probe in bias["probes"].values()] == ["not_detected"] * 3
assert "hypothesis" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_pytest_itself_does_not_import_hypothesis(rm, project):
    rm.write(
        "conftest.py",
        "import sys\ndef pytest_sessionfinish(): print('loaded:', 'hypothesis' in sys.modules)",
    )
    run = rm("--rm-model=baseline:length", f"--rm-bench={project}", subprocess=True)
    assert "loaded: False" in run.output
