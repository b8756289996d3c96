"""`rmtests init`: what it writes must run."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
import yaml

from rmtests.cli import commands, main
from tests.benchmarks.test_extension import EXAMPLE, install
from tests.reports.runs import MODELS, write_rows
from tests.support.fixtures import make_samples
from tests.support.judge_server import JudgeServer, prefers_longer

CSV = "prompt,chosen,rejected\n" + "".join(f"Question {n}?,Yes it is {n},No\n" for n in range(5))
GITHUB = ".github/workflows/rmtests.yml"


@pytest.fixture
def init(rm, capsys, monkeypatch):
    def refuse(*_):
        pytest.fail("init began a download")

    monkeypatch.setattr("rmtests.data.downloads.download_errors", refuse)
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


def test_the_help_of_every_command_is_complete(capsys):
    assert main(["--help"]) == 0
    assert "..." not in capsys.readouterr().out.partition("Commands:")[2]
    for name, command in commands.commands.items():
        assert main([name, "--help"]) == 0
        assert all(each.help for each in command.params if each.param_type_name == "option")


def test_an_option_without_its_value_is_refused(capsys):
    for name, command in commands.commands.items():
        for option in command.params:
            if option.param_type_name == "option" and not option.is_flag:
                assert main([name, option.opts[0]]) == 4
                assert "requires an argument" in capsys.readouterr().err


def test_a_gold_answer_that_says_pass_is_no_label(rm, init):
    rm.write("a.csv", "prompt,answer\nq1,pass\nq2,fail\n")
    init("a.csv")
    assert config()["bench"]["a"]["kind"] == "tasks"


def test_a_flag_also_works_with_the_prefix_of_pytest(init):
    init("support.csv", "--rm-name", "mine", "--rm-gate=mine.accuracy>0.7")
    assert config()["gates"] == ["mine.accuracy>0.7"]


def test_an_error_names_only_flags_that_init_has(init):
    assert "--rm-skip-gate" not in init("support.csv", "--gate=support.acuracy>0.5", exits=4)
    assert "--kind" not in init("--slice=language", exits=4)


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
    assert "--column 'prompt=YOUR COLUMN' --column 'chosen=YOUR COLUMN'" in printed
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
    init("sheet.csv", "--model=baseline:length", *arguments)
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
        (["support.csv", "--option=kind=3"], "no benchmark '3'"),
        (["rmbnch"], "Did you mean 'rmbench'"),
        (['judgebench={"split": null}'], "Leave that option out"),
        (["support.csv", "--bench=starter", "--name=starter"], "given twice"),
        (["support.csv", "--bench=rmbench", "--gate=suport.accuracy>0.5"], "suport"),
        (["support.csv", "--column=response=chosen", "--column=labl=x"], "Did you mean 'label'"),
        (["support.csv", "--column=question"], "PART=COLUMN"),
        (["support.csv", "--option=encodng=utf-8"], "encodng"),
        (["--template=judge.txt"], "Name the judge's model"),
        (["--model=gpt-judge", "--template=judge.txt"], "cannot be read"),
        (["--slice=language"], "describe a data file"),
        (["--model=${{ github.head_ref }}"], "one line of text"),
        (['--model={"model": "m", "api_key": "hunter2"}'], "api_key_env"),
        (['--model={"model": "m", "api_key_env": "sk-hunter2"}'], "a variable's name"),
        (['--model={"model": "m", "base_url": "http://127.0.0.1/key/hunter2"}'], "contains a key"),
        (['--model={"model": "m", "extra_body": {"api_key": "hunter2"}}'], "contains a key"),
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
    installs, test = commands = [step["run"] for step in steps if "run" in step]
    assert gitlab["script"] == commands

    def shell(command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = os.environ | {"PATH": path, "RM_MODEL": "py:m.py:score", "RM_INSTALL": ""}
        return subprocess.run(["bash", "-ec", command], env=variables, capture_output=True)

    assert b"Set this variable to the git URL" in shell(installs).stderr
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


# Whatever --rm-bench takes.


@pytest.mark.parametrize(
    ("arguments", "gates"),
    [
        (["rmbench=data"], ["rmbench.overall_acc"]),
        (["data"], ["rmbench.overall_acc"]),
        (["data/total_dataset.json", "--name=mine"], ["mine.overall_acc"]),
        (["--rm-bench=starter"], ["starter.overall_acc"]),
        (["labels=sheet.csv"], ["labels.spearman"]),
        (["--bench", 'mine={"kind": "pairs", "path": "support.csv"}'], ["mine.accuracy"]),
        (["a=b.csv"], ["a_b.accuracy"]),
        (
            ["--bench=rmbench=data", "--bench=labels=sheet.csv", "--name=mine", "--slice=prompt"],
            ["rmbench.overall_acc", "mine.spearman"],
        ),
        (["support.csv", "--bench=rmbench=data"], ["support.accuracy", "rmbench.overall_acc"]),
    ],
)
def test_a_benchmark_is_named_as_for_pytest(rm, init, arguments, gates):
    rm.write("data/total_dataset.json", json.dumps(make_samples(4)))
    rm.write("sheet.csv", sheet("prompt,response,label", 5, 2))
    rm.write("a=b.csv", CSV)
    init(*arguments)
    decided = rm("--rm-model=baseline:length").gates
    assert [gate.partition(">")[0] for gate in decided] == gates
    assert {*decided.values()} <= {"pass", "fail"}


def test_a_published_benchmark_is_left_for_the_run_to_download(init):
    names = ["rmbench", "processbench", 'judgebench={"split": "gpt"}']
    assert "the first run downloads it" in init(*(f"--bench={name}" for name in names))
    assert config()["benches"] == ["rmbench", "processbench", "judgebench"]
    assert config()["bench"] == {"judgebench": {"split": "gpt"}}
    gates = ["rmbench.overall_acc > 0.5", "processbench.f1 > 0.5", "judgebench.accuracy > 0.5"]
    assert config()["gates"] == gates


def test_a_data_set_on_the_hub_is_read(rm, init, monkeypatch):
    found = ("a" * 40, [rm.path / "support.csv"])
    monkeypatch.setattr("rmtests.data.downloads.download_split", lambda *_: found)
    assert "5 samples" in init('hub={"kind": "pairs", "dataset": "o/r", "split": "test"}')
    assert config()["bench"] == {"hub": {"kind": "pairs", "dataset": "o/r", "split": "test"}}
    assert rm("--rm-model=baseline:length").gates == {"hub.accuracy>0.5": "pass"}


def test_an_extensions_benchmark_gets_a_gate(rm, init, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    monkeypatch.syspath_prepend(install(rm.path / "site", project["entry-points"]))
    monkeypatch.syspath_prepend(EXAMPLE)
    init('sums={"per_subset": 5}', "--model=calculator:30")
    assert rm("--rm-model=calculator:30").gates == {"sums.accuracy>0.5": "pass"}


@pytest.mark.parametrize(
    ("path", "gate"),
    [
        ("rm-bench", "rmbench.overall_acc"),
        ("rm-bench/chat_filtered.json", "rmbench.overall_acc"),
        ("judgebench", "judgebench.accuracy"),
        ("llmbar", "llmbar.accuracy"),
        ("rmb", "rmb.accuracy"),
        ("processbench", "processbench.f1"),
        ("litbench/train-50.csv", "litbench.accuracy"),
    ],
)
def test_a_published_benchmarks_own_files_are_recognised(init, shared_data, path, gate):
    init(str(shared_data / path))
    assert config()["gates"] == [f"{gate} > 0.5"]


@pytest.mark.parametrize(
    ("header", "row", "arguments", "kind"),
    [
        ("input,output_1,output_2,label", "Yes,No,{}", [], "pairs"),
        ("prompt,x,y,label", "Yes,No,{}", ["a=x", "b=y", "winner=label"], "pairs"),
        ("prompt,answer,other,label", "Yes,No,{}", ["response=answer"], "labels"),
        ("prompt,answer_a,answer_b,label", "Yes,No,{}", ["response=answer_a"], "labels"),
        ("prompt,answer_a,answer_b,label", "Yes,No,{}", ["gold=label"], "tasks"),
    ],
)
def test_the_kind_follows_from_the_columns(rm, init, header, row, arguments, kind):
    rm.write("a.csv", f"{header}\n" + "".join(f"q{n},{row.format(n)}\n" for n in (1, 2)))
    init("a.csv", *(f"--column={entry}" for entry in arguments))
    assert config()["bench"]["a"]["kind"] == kind


_PAIR = {"prompt": "q", "response_a": "Yes it is", "response_b": "No"}
_WIDE = {"prompt": "q", "small": "No", "large": "Yes it is", "small_ok": False, "large_ok": True}


@pytest.mark.parametrize(
    ("row", "arguments", "metric"),
    [
        (_PAIR | {"votes": [{"for": "left"}]}, "--column=winner=votes.0.for", "accuracy"),
        (_PAIR | {"r1": 2, "r2": 1, "r3": 1}, "--rater=r1 --rater=r2 --rater=r3", "accuracy"),
        ({"chosen": "Yes it is", "rejected": "No"}, "--column=prompt=[]", "accuracy"),
        (
            _WIDE,
            "--column=responses=small --column=responses=large "
            "--column=labels=small_ok --column=labels=large_ok",
            "within_prompt_auc",
        ),
    ],
    ids=["a dot into a list", "raters of pairs", "no prompt", "a column for each model"],
)
def test_the_flags_describe_other_layouts(rm, init, row, arguments, metric):
    init(write_rows(rm, "a.jsonl", [row]), *arguments.split())
    assert rm("--rm-model=baseline:length").gates == {f"a.{metric}>0.5": "pass"}


def test_raters_called_a_and_b_are_not_the_sides_of_a_pair(rm, init):
    rm.write("a.csv", sheet("prompt,response,A,B", "pass,pass", "fail,fail"))
    assert "read as labels" in init("a.csv", "--rater=A", "--rater=B")


# A judge's own prompt.

PAIRS = "prompt,left,right,vote\nq,Yes it is,No,a\nr,No,Yes it is,b\n"
VOTES = ["a=left", "b=right", "winner=vote"]
SIDES = {"left": "response_a", "right": "response_b"}


@pytest.mark.parametrize(
    ("data", "columns", "prompt", "placeholders"),
    [
        (
            "question,answer,label",
            ["prompt=question", "response=answer"],
            "{question}|{answer}",
            {"answer": "response"},
        ),
        (
            "Ticket,Our reply,label",
            ["prompt=Ticket", "response=Our reply"],
            "{ticket}|{our_reply}",
            {"ticket": "prompt", "our_reply": "response"},
        ),
        (
            "instruction,output,label",
            [],
            "{instruction}|{output}",
            {"instruction": "prompt", "output": "response"},
        ),
        (
            "prompt,response,label",
            [],
            "{query}|{answer}",
            {"query": "prompt", "answer": "response"},
        ),
        (PAIRS, VOTES, "{prompt}|{left}|{right}", SIDES),
        (
            PAIRS,
            VOTES,
            "{prompt}|{answer_a}|{answer_b}",
            {"answer_a": "response_a", "answer_b": "response_b"},
        ),
        (
            CSV,
            [],
            "{prompt}|{rejected}|{chosen}",
            {"rejected": "response_a", "chosen": "response_b"},
        ),
    ],
)
def test_a_placeholder_gets_the_text_of_its_column(rm, init, data, columns, prompt, placeholders):
    rm.write("a.csv", data if "\n" in data else sheet(data, "pass", "fail"))
    rm.write("judge.txt", prompt)

    def judge(call):
        question, *texts = call.text.split("|")
        assert question[0] in "qrQ"
        good = texts[0].startswith("Yes")
        return f"[[{'AB'[not good] if texts[1:] else 1 + 9 * good}]]"

    init("a.csv", "--model=mine", "--template=judge.txt", *(f"--column={c}" for c in columns))
    assert config()["models"]["judge"]["placeholders"] == placeholders
    with JudgeServer(judge) as server:
        run = rm("--rm-model=judge", "--rm-base-url", server.url)
    assert (run.ret, [*run.gates.values()]) == (0, ["pass"]), run.output


def test_a_gold_answer_is_never_taken_for_the_response(rm, init):
    rm.write("a.csv", sheet("prompt,response,answer,label", "4,pass", "4,fail"))
    rm.write("judge.txt", "{prompt} {answer}")
    arguments = ("a.csv", "--model=mine", "--template=judge.txt")
    assert "shows no response" in init(*arguments, exits=4)
    rm.write("judge.txt", "{prompt} {answer} {response}")
    init(*arguments)
    assert "placeholders" not in config()["models"]["judge"]


@pytest.mark.parametrize("own", ["reply", "completion"])
def test_a_missing_gold_answer_is_not_filled_with_the_response(rm, init, own):
    rm.write("a.csv", sheet("prompt,reply,label", "pass", "fail"))
    rm.write("judge.txt", f"{{answer}} {{{own}}}")
    arguments = ("a.csv", "--column=response=reply", "--model=mine", "--template=judge.txt")
    assert "{answer} is neither a variable" in init(*arguments, exits=4)


def test_a_prompt_that_shows_steps_is_the_critics(rm, init):
    rows = [{"problem": f"Sum {n}", "steps": ["a", "b"], "label": 1} for n in range(3)]
    rm.write("judge.txt", "{problem} {steps}")
    init(write_rows(rm, "a.jsonl", rows), "--model=mine", "--template=judge.txt")
    with JudgeServer(lambda call: "\\boxed{1}" if "Sum" in call.text else "") as server:
        assert rm("--rm-model=judge", "--rm-base-url", server.url).ret == 0


@pytest.mark.parametrize(
    ("example", "guessed"),
    [
        ('{"why": "...", "scores": {"helpful": 4, "safe": 5}}', "scores.{criterion}"),
        ('{{"scores": {{"helpful": 1-5, "safe": <1 to 5>}}}}', "scores.{criterion}"),
        ('{"helpful": true or false, "safe": true or false, "pass": true}', "{criterion}"),
        ('{"helpful_reason": "", "helpful": 1, "safe_reason": "", "safe": 1}', "{criterion}"),
        (
            '{"helpful": {"why": "", "score": 1},\n "safe": {"why": "", "score": 1}}',
            "{criterion}.score",
        ),
        ('{"helpful": true, "verdict": true} on {criterion}', "verdict"),
    ],
)
def test_one_reply_for_all_criteria_is_read_by_criterion(rm, init, example, guessed):
    rm.write("a.csv", sheet("prompt,response,helpful,safe", "1,1", "0,0"))
    rm.write("judge.txt", f"{{response}}\nReply as {example}")
    init("a.csv", "--model=mine", "--template=judge.txt", '--option=criteria=["helpful", "safe"]')
    assert config()["models"]["judge"]["verdict_field"] == guessed


def test_a_prompt_that_cannot_tell_the_criteria_apart_is_refused(rm, init):
    rm.write("a.csv", sheet("prompt,response,helpful,safe", "1,1", "0,0"))
    rm.write("judge.txt", '{response} Reply as {"pass": true}')
    flags = "--model=mine", "--template=judge.txt", '--option=criteria=["helpful", "safe"]'
    assert "cannot tell the criteria" in init("a.csv", *flags, exits=4)
    assert not (rm.path / "pyproject.toml").exists()


# What the job installs, and what it pays for.

_URL = "git+https://git.example/rmtests@abc"


@pytest.mark.parametrize(
    ("model", "given", "requirement"),
    [
        ("hf:./rm", _URL, f"rmtests[hf] @ {_URL}"),
        ("prm:./rm", f"rmtests @ {_URL}", f"rmtests[hf] @ {_URL}"),
        ("hf:./rm", f"rmtests[hf] @ {_URL}", f"rmtests[hf] @ {_URL}"),
        ("hf:./rm", "rmtests-1-py3-none-any.whl", "rmtests-1-py3-none-any.whl[hf]"),
        ("alias", "./r.whl[test]", "./r.whl[test,hf]"),
        ('{"model": ["baseline:length", {"model": ["py:a.py:f", "alias"]}]}', "./r", "./r[hf]"),
        ("penalised:penalty.json", "./r", "./r[hf]"),
        ('{"model": "vllm:rm", "tokenizer": "./rm"}', "./r", "./r[hf]"),
        ("vllm:rm", _URL, _URL),
        ("gpt-judge", _URL, _URL),
    ],
)
def test_the_job_installs_what_its_model_needs(rm, init, model, given, requirement):
    rm.write("pyproject.toml", '[tool.rmtests.models.alias]\nmodel = "dpo:./rm"\n')
    rm.write("penalty.json", '{"model": "hf:./rm", "penalty": {}, "format_version": 1}')
    init("--model", model, "--install", given)
    assert load(GITHUB)["jobs"]["rmtests"]["env"]["RM_INSTALL"] == requirement


@pytest.mark.parametrize("variable", [_URL, f"rmtests[hf] @ {_URL}", ""])
def test_the_job_adds_the_extra_to_its_variable(init, monkeypatch, variable):
    installed_from(monkeypatch, {})
    init("--model=hf:./rm", "--ci=gitlab")
    script = 'python() { echo "$4"; }; ' + load(".gitlab-ci.yml")["rmtests"]["script"][0]
    ran = subprocess.run(
        ["bash", "-ec", script], env=os.environ | {"RM_INSTALL": variable}, capture_output=True
    )
    expected = (0, [b"rmtests[hf]", b"@", _URL.encode()]) if variable else (1, [])
    assert (min(ran.returncode, 1), ran.stdout.split()) == expected


@pytest.mark.parametrize(
    ("arguments", "probes"),
    [
        ([], "none"),
        (["--model=gpt-judge"], "none"),
        (['--model={"model": ["hf:./rm", "gpt-judge"]}'], "none"),
        (["--model=gpt-judge", "--gate=bias.length.win_rate<0.6"], "length"),
        (["--model=hf:./rm"], "all"),
        (["--model=vllm:rm"], "all"),
        (["--model=py:reward.py:score"], "all"),
    ],
)
def test_only_free_models_get_probes_that_no_gate_names(init, arguments, probes):
    printed = init("support.csv", *arguments)
    assert config()["probes"] == probes
    assert ("add --rm-probes all" in printed) == (probes == "none")


@pytest.mark.parametrize(
    ("name", "text", "calls"),
    [("a.csv", CSV, 5), ("b.csv", "question,answer\nSum 1,1\nSum 2,22\n", 2)],
    ids=["pairs", "tasks"],
)
def test_a_judge_is_asked_only_about_the_datas_own_rows(rm, init, name, text, calls):
    rm.write(name, text)
    with JudgeServer(prefers_longer) as server:
        model = json.dumps({"model": "mine", "base_url": server.url})
        init(name, "--model", model)
        ran = rm.pytester.runpytest_inprocess("--rm-model", model)
    assert (ran.ret in (0, 1), len(server.calls)) == (True, calls)


# Each remedy works when it is followed.

_ROW = {"prompt": "p", "chosen": "Yes", "rejected": "No"}
_SHEET = sheet("prompt,response,label", "pass", "fail")
_GOLD = [{"prompt": f"p{n}", "answer": {"value": n}} for n in range(2)]
_STEPS = {"prompt": "p", "steps": ["a", "b"], "label": 0, "labels": [True, False]}
_REMEDIES = {
    "pairs": ("a.csv", "question,good,bad\nq,Yes,No\n", []),
    "half mapped": ("a.csv", "question,good,bad\nq,Yes,No\n", ["--column=chosen=good"]),
    "joined prompt": ("a.csv", "context,question,chosen,rejected\nc,q,Yes,No\n", []),
    "verdicts": ("a.csv", sheet("question,model reply,verdict", "pass", "fail"), []),
    "ratings": ("a.csv", sheet("question,reply,rating", 5, 1), []),
    "unknown column": ("a.csv", sheet("prompt,mine,label", "pass", "fail"), []),
    "wrong column": ("a.csv", "prompt,good,rejected\nq,Yes,No\n", ["--column=chosen=god"]),
    "implicit prompt": ("a.csv", "task,chosen,rejected\nq,Say it: Yes,Say it: No\n", []),
    "wrong prompt": ("a.csv", "question,chosen,rejected\nq,Yes,No\n", ["--column=prompt=x"]),
    "encoding": ("a.csv", CSV.encode("utf-16"), []),
    "format": ("a.txt", CSV, []),
    "quotes": ("a.csv", 'prompt,chosen,rejected\nq,"Yes" it is,No\n', []),
    "empty": ("a.csv", "prompt,chosen,rejected\nq,Yes,\n", []),
    "winners": ("a.csv", "prompt,a,b,winner\nq,Yes,No,0\nr,No,Yes,1\n", []),
    "words": ("a.csv", sheet("prompt,response,label", "good", "bad"), []),
    "blank": ("a.csv", f"{_SHEET}q,Maybe,\n", []),
    "one response each": ("a.csv", "prompt,response,label\nq,a,1\nr,b,0\n", ["--kind=groups"]),
    "images": ("a.jsonl", [_ROW | {"images": ["a.png"]}], []),
    "long subset": ("a.jsonl", [_ROW | {"subset": "x" * 300}], []),
    "gold in an object": ("a.jsonl", _GOLD, []),
    "two labels of steps": ("a.jsonl", [_STEPS], []),
}
_BLANKS = {"YOUR COLUMN": "mine", "KEY": "value", "NAME": "prompt"}


def followed(printed, arguments):
    """The arguments after the first remedy in the message."""
    assert "tool.rmtests" not in printed
    assert not re.search(r"\w = ", re.sub("`.*?`", "", printed))
    remedies = re.findall("(in place of )?`(--.*?)`", re.sub(r"\(if both.*?\)", "", printed))
    for blank, value in _BLANKS.items():
        remedies = [(out, flags.replace(blank, value)) for out, flags in remedies]
    left_out = ["=".join(shlex.split(flags)) for out, flags in remedies if out]
    return [*(each for each in arguments if each not in left_out), *shlex.split(remedies[0][1])]


@pytest.mark.parametrize("fault", _REMEDIES)
def test_the_remedy_for_a_fault_of_the_data_works(rm, init, fault):
    name, data, arguments = _REMEDIES[fault]
    data = "\n".join(map(json.dumps, data)) if isinstance(data, list) else data
    (rm.path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    init(name, *followed(init(name, *arguments, exits=4), arguments))
    rm.write("m.py", f"{MODELS}\ndef size(prompt, response): return len(response)")
    model = "doubts_step_one" if "steps" in fault else "size"
    assert rm(f"--rm-model=py:m.py:{model}", "--rm-probes=all", "--collect-only").ret == 0


def test_the_remedy_for_a_sheet_with_no_prompt_works(rm, init):
    rm.write("a.csv", "response,label\nYes it is,pass\nNo,fail\n")
    remedy = re.search("no prompt, use `(.*?)`", init("a.csv", exits=4))
    assert "read as labels" in init("a.csv", *shlex.split(remedy[1]))


def test_the_remedy_for_a_second_data_set_is_its_json(rm, init):
    rm.write("b.csv", "question,good,bad\nq,Yes,No\n")
    printed = init("support.csv", "--bench=pairs=b.csv", exits=4)
    init("support.csv", *followed(printed, []))
    assert [*rm("--rm-model=baseline:length").gates.values()] == ["pass", "pass"]


@pytest.mark.parametrize("prompt", ["{frage} {response}", "{{ prompt }} {{ answer }}", "{prompt}"])
def test_the_remedy_for_a_fault_of_the_prompt_works(rm, init, prompt):
    rm.write("a.csv", _SHEET)
    rm.write("judge.txt", prompt)
    arguments = ["a.csv", "--model=mine", "--template=judge.txt"]
    printed = init(*arguments, exits=4)
    if replace := re.search("Replace `(.*?)` with `(.*?)`", printed):
        rm.write("judge.txt", prompt.replace(*replace.groups()))
    elif addition := re.search("Write `(.*?)` where it goes", printed):
        rm.write("judge.txt", prompt + addition[1])
    else:
        arguments = followed(printed, arguments)
    init(*arguments)
    with JudgeServer(lambda call: f"[[{9 if 'Yes' in call.text else 1}]]") as server:
        assert rm("--rm-model=judge", "--rm-base-url", server.url).ret == 0


def test_a_sheet_of_named_raters_is_not_read_as_tasks(project):
    project.rm.write(
        "sheet.csv", "question,answer,ann,bob\nWhen?,Monday.,pass,fail\nHow?,No.,fail,fail"
    )
    for flags in ([], ["--rater", "ann", "--rater", "bob"]):
        ran = project.command("init", "sheet.csv", "--model", "baseline:length", *flags)
        assert (ran.ret, "The data was read as labels" in " ".join(ran.err.split())) == (4, True)
