import pytest

from rmtests import UsageError
from rmtests.run.config import Config
from rmtests.settings import FLAGS

FAILING = (
    '[tool.rmtests]\nbenches = ["starter"]\nmax_samples = 5\ngates = ["starter.hard_acc >= 0.9"]\n'
)
LENGTH = "--rm-model=baseline:length"


def test_gates_add_up_and_other_flags_win(rm):
    rm.write("pyproject.toml", FAILING)
    run = rm(LENGTH, "--rm-gate=starter.easy_acc>=0.9", "--rm-max-samples=6")
    assert run.gates == {"starter.hard_acc>=0.9": "fail", "starter.easy_acc>=0.9": "pass"}
    assert run.json("starter")["overall_accuracy"]["total_samples"] == 6


def test_a_skipped_gate_is_listed_and_a_flags_gate_is_never_skipped(rm):
    rm.write("pyproject.toml", FAILING)
    run = rm(LENGTH, "--rm-skip-gate=starter.*", "--rm-gate=starter.easy_acc>=0.9")
    assert (run.ret, list(run.gates)) == (0, ["starter.easy_acc>=0.9"])
    assert "SKIPPED starter.hard_acc>=0.9" in run.output


@pytest.mark.parametrize("way", ["flag", "environment", "workers"])
def test_a_path_after_a_flag_does_not_move_the_rootdir(rm, tmp_path_factory, monkeypatch, way):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "pytest.ini").touch()
    (elsewhere / "conftest.py").write_text("raise RuntimeError('the wrong project')")
    addopts = '[tool.pytest.ini_options]\naddopts = "--rm-gate=starter.normal_acc>=0.99"\n'
    rm.write("pyproject.toml", FAILING + addopts)
    args = ["--rm-results", elsewhere, *(["-n2"] if way == "workers" else [])]
    if way == "environment":
        monkeypatch.setenv("PYTEST_ADDOPTS", f"--rm-cache {elsewhere}")
        args = []
    run = rm(LENGTH, *args, subprocess=True)
    assert (run.ret, run.counts["failed"]) == (1, 2)
    assert f"rootdir: {rm.path}\n" in run.output


def test_the_config_is_found_from_a_subfolder_with_its_own_ini(rm, monkeypatch, bench, perfect):
    bench()
    rm.write(
        "pyproject.toml",
        '[tool.rmtests]\nbenches = ["mine"]\ngates = ["mine.hard_acc < 0.5"]\n'
        '[tool.rmtests.models.prod]\nmodel = "py:reward.py:score"\n'
        '[tool.rmtests.bench.mine]\nkind = "rmbench"\npath = "data"\n',
    )
    monkeypatch.chdir(rm.write("sub/pytest.ini", "").parent)
    run = rm("--rm-model=prod")
    assert (run.ret, run.gates) == (1, {"mine.hard_acc<0.5": "fail"})
    assert run.json("mine")["name"] == "prod"


def test_a_config_saved_on_windows_is_read(rm, monkeypatch):
    monkeypatch.chdir(rm.write("sub/pytest.ini", "").parent)  # pytest itself refuses a BOM.
    (rm.path / "pyproject.toml").write_bytes(FAILING.replace("\n", "\r\n").encode("utf-8-sig"))
    assert rm(LENGTH).gates == {"starter.hard_acc>=0.9": "fail"}


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("[tool.rmtests]\ngatez = []", "Did you mean 'gates'"),
        ("[tool.rmtests]\ngates = [1]", "gates.0"),
        ("[tool.rmtests]\ngates = ['x']", "cannot read the gate"),
        ("[tool.rmtests]\ngate = 'a.b>1'\ngates = []", "two spellings"),
        ("[tool.rmtests]\nmin-coverage = true", "number"),
        ("[tool.rmtests]\nmodel = 'gpt-4o'", "never spends money"),
        ("[tool.rmtests]\nbenches = ['mine']", "no benchmark 'mine'"),
        ("[tool.rm-tests]\ngates = []", "Write [tool.rmtests]"),
        ("[tool.rmtests.models.a]\nmodel = 'x'\ngates = []", "Move it up"),
        (FAILING + "dry_run = true", "no gate is ever decided"),
        ("[rmtests]\ngates = []", "Write [tool.rmtests]"),
        ("[tool.rmtests]\ngates = [", "cannot be read"),
    ],
)
def test_a_wrong_config_is_refused(rm, monkeypatch, text, phrase):
    monkeypatch.chdir(rm.write("sub/pytest.ini", "").parent)
    rm.write("pyproject.toml", text)
    rm(LENGTH, "--rm-bench=starter").assert_refused("pyproject.toml", phrase)


def test_every_flag_but_the_model_and_the_selection_is_a_key():
    def is_key(name):
        try:
            Config().with_flags({name: [[None]]})
        except UsageError as error:
            return "is not a known key" not in str(error)
        return True

    others = {flag.name for flag in FLAGS.values() if not is_key(flag.name)}
    assert others == {"model", "cell", "snapshot-update"}


def test_the_config_beside_the_named_tests_is_not_dropped(rm):
    rm.write("pyproject.toml", "[tool.pytest.ini_options]\n")
    rm.write("evals/pyproject.toml", FAILING)
    rm.write("evals/test_e.py", "def test_e(): pass\n")
    run = rm(LENGTH, "evals")
    assert run.gates == {"starter.hard_acc>=0.9": "fail"}
    assert "config evals/pyproject.toml" in run.output
    rm.write("pyproject.toml", "[tool.rmtests]\n")
    rm(LENGTH, "evals").assert_refused("Both")


def test_the_command_that_repeats_a_run_has_each_flag_that_affects_its_questions(rm):
    flags = ["--rm-subset=code", "--rm-max-samples=3", "--rm-seed=7", "--rm-version=1"]
    run = rm(LENGTH, "--rm-bench=starter", "--rm-margin=0.1", *flags)
    command = run.json("gates")["command"]
    assert {*flags} <= {*command}
    assert "--rm-margin=0.1" not in command
