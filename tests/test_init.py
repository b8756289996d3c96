"""`rmtests init`: what it writes must run."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
import yaml

from rmtests.cli import main
from tests.reports.runs import MODELS, write_rows

CSV = "prompt,chosen,rejected\n" + "".join(f"Question {n}?,Yes it is {n},No\n" for n in range(5))
GITHUB = ".github/workflows/rmtests.yml"


@pytest.fixture
def init(rm, capsys):
    rm.write("support.csv", CSV)

    def run(*arguments, exits=0):
        capsys.readouterr()
        code = main(["init", *arguments])
        printed = "".join(capsys.readouterr())
        assert code == exits, printed
        return printed

    return run


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def load(name):
    return yaml.safe_load(Path(name).read_text("utf-8"))


def installed_from(monkeypatch, origin):
    read = PathDistribution.read_text

    def read_text(self, name):
        return json.dumps(origin) if name == "direct_url.json" else read(self, name)

    monkeypatch.setattr(PathDistribution, "read_text", read_text)


def test_from_a_csv_to_a_gate_that_can_pass_and_fail(rm, init):
    assert "support: 5 samples" in init("support.csv")
    assert rm("--rm-model=baseline:length").gates == {"support.accuracy>0.5": "pass"}
    rm.write("short.py", "def score(prompt, response): return -len(response)")
    assert rm("--rm-model=py:short.py:score").ret == 1


def test_without_data_it_uses_the_starter_samples(rm, init):
    init("--gate", "starter.easy_acc >= 0.9")
    run = rm("--rm-model=baseline:length", "--rm-max-samples=5")
    assert run.gates == {"starter.easy_acc>=0.9": "pass"}


def test_other_columns_are_asked_for_and_then_mapped(rm, init):
    name = 'my "best" 😀 data.csv'
    rm.write(name, "Frage;Gut;Schlecht;Sprache\nWas?;Sehr gut;Nein\x20;de\n")
    before = files(rm.path)
    printed = init(name, exits=4)
    assert "the columns 'prompt', 'chosen' and 'rejected' are missing" in printed
    assert "--column PART=COLUMN" in printed
    assert files(rm.path) == before
    mapped = ("--column=prompt=Frage", "--column=chosen=Gut", "--column=rejected=Schlecht")
    init(name, *mapped, "--slice=Sprache", "--gate=my_best_data.de.accuracy>=1")
    assert list(rm("--rm-model=baseline:length").gates.values()) == ["pass"]


@pytest.mark.parametrize(
    ("row", "arguments", "phrase"),
    [
        ({"prompt": "p", "steps": ["a"], "label": 3}, [], "label 3 is out of range"),
        ({"steps": ["a"]}, [], "'prompt' and 'label' are missing"),
        ({"prompt": "p", "label": 0}, ["--column=steps=lines"], "'lines' is missing"),
        ({"prompt": "p", "chosen": "a"}, [], "'rejected' is missing"),
        ({"prompt": "p"}, ["--column=chosen=good"], "'good' and 'rejected' are missing"),
        ({"prompt": "p", "response": "r", "label": "meh"}, [], "--option 'label_values={good"),
        ({"prompt": "p", "response": "r", "label": "yes"}, [], "every label is pass"),
        ({"question": "p", "reply": "r", "verdict": "Pass"}, [], "'response' and 'label' are"),
    ],
)
def test_a_fault_is_told_for_the_kind_that_the_data_is_of(rm, init, row, arguments, phrase):
    assert phrase in init(write_rows(rm, "a.jsonl", [row]), *arguments, exits=4)


def test_a_remedy_that_needs_an_option_names_the_flag(rm, init):
    (rm.path / "a.csv").write_text(CSV, encoding="utf-16")
    printed = init("a.csv", exits=4)
    assert 'encoding = "utf-16" if it is UTF-16' in printed
    assert """--option 'encoding="utf-16"'""" in printed
    assert "5 samples" in init("a.csv", '--option=encoding="utf-16"')


def config():
    return tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["tool"]["rmtests"]


def sheet(header, good, bad):
    rows = (f"q{n // 2},{f'Yes it is,{good}' if n % 2 else f'No,{bad}'}\n" for n in range(8))
    return f"{header}\n{''.join(rows)}"


@pytest.mark.parametrize(
    ("text", "arguments", "gate", "options"),
    [
        (sheet("prompt,response,label", "PASS", "fail"), [], "balanced_accuracy > 0.5", {}),
        (sheet("prompt,completion,label", 5, 2), [], "spearman > 0", {}),
        (
            sheet("prompt,response,Rater 1,Rater 2,Label", "y,y,y", "n,y,n"),
            [],
            "balanced_accuracy > 0.5",
            {"raters": ["Rater 1", "Rater 2"], "columns": {"label": "Label"}},
        ),
        (
            sheet("prompt,response,ann,bo", "good,good", "n/a,bad"),
            ["--rater=ann", "--rater=bo", '--option=label_values={good=1, bad=0, "n/a"=""}'],
            "balanced_accuracy > 0.5",
            {"raters": ["ann", "bo"], "label_values": {"good": 1, "bad": 0, "n/a": ""}},
        ),
        (sheet("prompt,response,label", 1, 0), ["--kind=groups"], "within_prompt_auc > 0.5", {}),
        (
            'prompt,responses,labels\nq,"[""Yes"", ""No""]","[1, 0]"\n',
            [],
            "within_prompt_auc > 0.5",
            {},
        ),
    ],
    ids=["words", "a scale", "raters found", "raters named", "groups named", "groups found"],
)
def test_labelled_data_gets_a_gate_on_its_headline(rm, init, text, arguments, gate, options):
    rm.write("sheet.csv", text)
    init("sheet.csv", *arguments)
    kind = "groups" if "auc" in gate else "labels"
    assert config()["bench"]["sheet"] == {"kind": kind, "path": "sheet.csv", **options}
    assert (config()["gates"], config()["probes"]) == ([f"sheet.{gate}"], "all")


@pytest.mark.parametrize(
    ("prompt", "guessed"),
    [
        (
            '{response}? Say {"why": "...", "result": {"pass": true}}',
            {"verdict_field": "result.pass"},
        ),
        (
            '[{"role": "user", "content": "{response}? {\\"grade\\": \\"yes\\" or \\"no\\"}"}]',
            {"verdict_field": "grade", "verdict_labels": {"yes": 1, "no": 0}},
        ),
        ("Rate {response} as [[5]].", {}),
    ],
)
def test_a_judge_with_its_own_prompt_becomes_a_named_model(rm, init, prompt, guessed):
    rm.write("sheet.csv", sheet("prompt,response,label", "pass", "fail"))
    rm.write("judge.txt", prompt)
    for _ in range(2):
        printed = init("sheet.csv", "--model=claude-judge", "--template=judge.txt")
    assert "Merge" not in printed
    options = {"model": "claude-judge", "template": "judge.txt", **guessed}
    assert config()["models"] == {"judge": options}
    job = load(GITHUB)["jobs"]["rmtests"]
    assert job["env"]["RM_MODEL"] == "judge"
    assert any("ANTHROPIC_API_KEY" in step.get("env", {}) for step in job["steps"])


def test_steps_are_told_from_pairs(rm, init):
    rm.write("models.py", MODELS)
    rows = [{"prompt": f"Sum {n}", "steps": ["a", "b"], "label": 1} for n in range(3)]
    init(write_rows(rm, "maths.jsonl", rows))
    assert rm("--rm-model=py:models.py:doubts_step_one").gates == {"maths.accuracy>0.5": "pass"}


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("rmbench.csv", "my_rmbench"),
        ("pairs.csv", "pairs"),
        ("gates.csv", "pairs"),
        ("数据.csv", "pairs"),
    ],
)
def test_a_files_name_never_takes_a_name_that_is_in_use(rm, init, file, name):
    rm.write(file, CSV)
    init(file)
    assert rm("--rm-model=baseline:length").gates == {f"{name}.accuracy>0.5": "pass"}


@pytest.mark.parametrize(
    "start", [b"[tool.ruff]\nline-length = 99", b"\xef\xbb\xbf# caf\xc3\xa9\r\n[tool.ruff]\r\n"]
)
def test_a_pyproject_is_added_to(rm, init, start):
    (config := rm.path / "pyproject.toml").write_bytes(start)
    init("support.csv")
    assert config.read_bytes().startswith(start)
    assert tomllib.loads(config.read_text("utf-8-sig"))["tool"].keys() == {"ruff", "rmtests"}


def test_nothing_is_overwritten(rm, init):
    rm.write("pyproject.toml", '[tool.rmtests]\ngates = ["rmbench.hard_acc>=0.5"]\n')
    rm.write(GITHUB, "mine")
    rm.write(".gitignore", "mine")
    before = files(rm.path)
    assert "[tool.rmtests.bench.support]" in init("support.csv")
    assert files(rm.path) == before


@pytest.mark.parametrize("ci", ["github", "gitlab"])
def test_a_second_init_changes_nothing(rm, init, ci):
    init("support.csv", "--ci", ci)
    before = files(rm.path)
    assert "Merge" not in init("support.csv")
    assert files(rm.path) == before


def test_the_gates_of_a_folder_above_are_not_hidden(rm, init, monkeypatch):
    rm.write("pyproject.toml", '[tool.rmtests]\ngates = ["rmbench.hard_acc>=0.5"]\n')
    monkeypatch.chdir(rm.write("inner/support.csv", CSV).parent)
    assert 'path = "inner/support.csv"' in init("support.csv")
    assert not Path("pyproject.toml").exists()


def test_a_gitlab_pipeline_gets_a_file_to_include(rm, init):
    pipeline = rm.write(".gitlab-ci.yml", "build:\n  script: [make]\n")
    printed = init("support.csv")
    assert "- local: .gitlab/rmtests.yml" in printed
    assert "workflow:rules" in printed
    assert pipeline.read_text() == "build:\n  script: [make]\n"
    assert "rmtests" in load(".gitlab/rmtests.yml")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["missing.csv"], "missing.csv"),
        ([""], "DATA is empty"),
        (["support.csv", "--gate=support.acuracy>0.5"], "Did you mean 'accuracy'"),
        (["support.csv", "--name=a.b"], "cannot name a benchmark"),
        (["support.csv", "--column=question"], "PART=COLUMN"),
        (["support.csv", "--option=encodng=utf-8"], "encodng"),
        (["--template=judge.txt"], "Name the judge's model"),
        (["--model=gpt-judge", "--template=judge.txt"], "cannot be read"),
        (["--slice=language"], "describe a data file"),
        (["--model=${{ github.head_ref }}"], "one line of text"),
        (['--model={"model": "m", "api_key": "hunter2"}'], "api_key_env"),
        (['--model={"model": "m", "api_key_env": "sk-hunter2"}'], "a variable's name"),
        (['--model={"model": "m", "base_url": "http://127.0.0.1/key/hunter2"}'], "holds a key"),
        (['--model={"model": "m", "extra_body": {"api_key": "hunter2"}}'], "holds a key"),
        (["--install=git+https://hunter2@git.example/rmtests"], "credentials"),
    ],
)
def test_a_mistake_writes_nothing(rm, init, arguments, phrase):
    before = files(rm.path)
    printed = init(*arguments, exits=4)
    assert phrase in printed
    assert "hunter2" not in printed
    assert files(rm.path) == before


_GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123"}}
_UNSET = "${{ vars.RM_INSTALL }}"


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        (
            {"url": "https://git.example/r", **_GIT},
            "rmtests[hf] @ git+https://git.example/r@abc123",
        ),
        ({"url": "https://files.example/r.whl"}, "rmtests[hf] @ https://files.example/r.whl"),
        ({"url": "https://files.example/r.whl?signature=1"}, _UNSET),
        ({"url": "https://user:secret@git.example/r", **_GIT}, _UNSET),
        ({"url": "file:///home/r", **_GIT}, _UNSET),
        ({}, _UNSET),
    ],
)
def test_ci_installs_from_where_this_copy_came_from(init, monkeypatch, origin, requirement):
    installed_from(monkeypatch, origin)
    printed = init("--model=hf:./checkpoint")
    assert load(GITHUB)["jobs"]["rmtests"]["env"]["RM_INSTALL"] == requirement
    assert ("Set the CI variable RM_INSTALL" in printed) == (requirement == _UNSET)


@pytest.mark.parametrize(
    ("model", "secrets"),
    [
        ("claude-judge", ["ANTHROPIC_API_KEY"]),
        ('{"model": "gpt-judge", "base_url": "http://judge.example"}', ["RMTESTS_API_KEY"]),
        ('{"model": "vllm:rm", "api_key_env": "RM_KEY"}', ["RM_KEY"]),
        ("py:model.py:score", []),
    ],
)
def test_the_job_gets_only_the_key_of_its_model(init, model, secrets):
    init("--model", model)
    job = load(GITHUB)["jobs"]["rmtests"]
    assert job["env"]["RM_MODEL"] == model
    assert [name for step in job["steps"] for name in step.get("env", {})] == [*secrets, "HF_TOKEN"]


@pytest.mark.parametrize("arguments", [[], ['--model={"model": "gpt-judge"}', "--install=./r.whl"]])
def test_actionlint_accepts_the_workflow(rm, init, arguments):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on PATH")
    rm.write("requirements.txt", "numpy\n")
    init("support.csv", *arguments)
    checked = subprocess.run(["actionlint", GITHUB], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_the_workflows_command_makes_what_they_keep_and_publish(rm, init):
    rm.write("m.py", "def score(prompt, response): return len(response)")
    for ci in ("github", "gitlab"):
        init("support.csv", "--ci", ci, "--gate=support.accuracy<0.5")
    steps, gitlab = load(GITHUB)["jobs"]["rmtests"]["steps"], load(".gitlab-ci.yml")["rmtests"]
    install, test = commands = [step["run"] for step in steps if "run" in step]
    assert gitlab["script"] == commands

    def shell(command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = os.environ | {"PATH": path, "RM_MODEL": "py:m.py:score", "RM_INSTALL": ""}
        return subprocess.run(["bash", "-ec", command], env=variables, capture_output=True)

    assert b"Set this variable to the git URL" in shell(install).stderr
    assert shell(test).returncode == 1
    save, upload = steps[-2:]
    assert save["if"] == upload["if"] == "always()"
    assert gitlab["cache"]["when"] == gitlab["artifacts"]["when"] == "always"
    assert all(
        any(Path(kept).iterdir()) for kept in (save["with"]["path"], *gitlab["cache"]["paths"])
    )
    for published in (upload["with"]["path"], *gitlab["artifacts"]["paths"]):
        assert {"report.html", "junit.xml"} <= {path.name for path in Path(published).iterdir()}
    failed = [case for case in rm.junit(gitlab["artifacts"]["reports"]["junit"]) if len(case)]
    assert "test_gate[support.accuracy<0.5]" in [case.get("name") for case in failed]
