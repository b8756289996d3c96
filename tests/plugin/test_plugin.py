import json
import shlex
import sys

import pytest

from rmtests.reports import console, pages
from rmtests.results.folder import read_results
from tests.support.runs import ROOT, STORED

MARKED = (
    "import pytest\n@pytest.mark.rm_bench('{0}')\ndef test_{1}(cell):\n    assert cell.correct\n"
)
HEAVY = ("numpy", "scipy", "openai", "pydantic", "rich", "torch", "rmtests.run")


def ids(run):
    return [line for line in run.output.splitlines() if "::" in line]


def test_unasked_it_skips_our_tests_writes_nothing_and_imports_nothing_heavy(rm):
    rm.write("pyproject.toml", "[tool.rmtests]\ngates = ['rmbench.hard_acc>=1']\n")
    rm.write(
        "test_a.py",
        MARKED.format("rmbench", "cells")
        + "def test_own(reward_model): assert False\n"
        + f"def test_light():\n    import sys\n    assert not set({HEAVY}) & set(sys.modules)\n",
    )
    result = rm.pytester.runpytest_subprocess("--strict-markers", "-p", "rmtests.plugin")
    result.assert_outcomes(passed=1, skipped=2)
    assert not (rm.path / "rm-results").exists()
    assert "rmtests:" not in result.stdout.str()


def test_a_first_run_in_an_empty_folder_warns_of_nothing(rm):
    result = rm.pytester.runpytest_subprocess("--rm-model=baseline:length", "--rm-bench=starter")
    assert (result.ret, result.errlines) == (0, [])
    assert "warning" not in result.stdout.str().lower()
    assert "rmtests: baseline:length on starter" in result.stdout.str()


def test_workers_import_nothing_heavy(rm, bench, judge):
    rm.write(
        "test_a.py",
        f"def test_light():\n    import sys\n    assert not set({HEAVY}) & set(sys.modules)\n",
    )
    assert rm(judge(), bench(1), "-n1").counts == {"passed": 10}


def test_collect_only_lists_cells_and_gates_without_a_key_or_a_call(rm, bench):
    run = rm("--rm-model=gpt-4o-mini", bench(1), "--rm-gate=rmbench.hard_acc>=0.5", "--co", "-q")
    assert run.ret == 0
    assert ids(run)[:2] == [
        "rmtests::test_rmbench[chat/0-normal-c0r0]",
        "rmtests::test_rmbench[chat/0-hard-c0r1]",
    ]
    assert ids(run)[9:] == ["rmtests::test_gate[rmbench.hard_acc>=0.5]"]
    assert not rm.results.exists()


def test_every_worker_count_gives_the_same_calls_and_files(rm, bench, server, judge):
    server.script = lambda call: "[[A]]" if (len(call.a) + int(call.b[-1])) % 3 else "[[B]]"

    def outcome(*workers):
        server.calls.clear()
        run = rm(judge(), bench(8, ("chat", "code")), "--rm-max-samples=6", *workers)
        result = run.json("rmbench")
        del result["provenance"]["created"]
        return run.counts, run.cases, result, sorted(call.text for call in server.calls)

    assert outcome() == outcome("-n4") == outcome("-n2", "--dist=worksteal")


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--rm-bench=rmbench=data", "test_b.py"], {"rmtests::test_rmbench"}),
        (["test_b.py"], {"test_b.py::test_b"}),
        (["sub", "test_b.py"], {"test_b.py::test_b", "sub/test_c.py::test_c"}),
        ([], {"rmtests::test_mine"}),
        (["test_plain.py"], {"rmtests::test_mine", "test_plain.py::test_plain"}),
        (["test_plain.py::test_plain"], {"test_plain.py::test_plain"}),
    ],
)
def test_which_benchmarks_run(rm, bench, args, expected):
    bench(1)
    rm.write(
        "pyproject.toml", '[tool.rmtests]\nbenches = [\'mine={"kind": "rmbench", "path": "data"}\']'
    )
    rm.write("test_b.py", MARKED.format("starter", "b"))
    rm.write("sub/test_c.py", MARKED.format("starter", "c"))
    rm.write("test_plain.py", "def test_plain(): pass")
    run = rm("--rm-model=baseline:length", "--co", "-q", *args)
    tests = {test.partition("[")[0] for test in ids(run)}
    assert tests - {"test_plain.py::test_plain"} == expected - {"test_plain.py::test_plain"}
    assert expected <= tests


def test_a_named_file_chooses_the_benchmark_under_xdist_too(rm, server, judge):
    rm.write("test_b.py", MARKED.format("starter", "b"))
    server.script = lambda call: "[[A]]"
    rm(judge(), "test_b.py", "-n2", "--rm-gate=rmbench.hard_acc>0").assert_refused(
        "not in this run"
    )
    assert not server.calls
    run = rm(judge(), "test_b.py::test_b[math/2-easy-c2r0]", "-n2")
    assert (run.ret, len(server.calls), run.cases[0]["id"]) == (0, 1, "math/2-easy-c2r0")


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        (MARKED.format("rmbnech", "a"), "Did you mean 'rmbench'"),
        (MARKED.format("starter", "a").replace("(cell)", "()"), "takes no `cell`"),
        (MARKED.format("starter", "a").replace("('starter')", ""), "must name one benchmark"),
    ],
)
def test_a_wrong_marker_is_refused(rm, source, phrase):
    rm.write("test_a.py", source)
    rm("--rm-model=baseline:length", "--rm-bench=starter").assert_refused(phrase)


def test_a_users_own_assertion_on_a_cell_is_a_real_failure(rm, bench):
    body = "assert cell.outcome != 'tie', cell.case['chosen']\n    assert cell.correct"
    rm.write("test_a.py", MARKED.format("rmbench", "a").replace("assert cell.correct", body))
    rm.write("r.py", "def score(prompt, response):\n    return int(response[-1])\n")
    run = rm("--rm-model=py:r.py:score", bench(1))
    assert (run.ret, run.verdict) == (1, "fail")
    assert run.counts == {"failed": 3, "passed": 3, "wrong": 3}


@pytest.mark.parametrize(
    "body",
    [
        "if not cell.correct:\n        assert 'hard' not in cell.id",
        "assert cell.correct or 'hard' not in cell.id",
    ],
)
def test_a_users_rule_about_misses_is_not_swallowed(rm, bench, body):
    rm.write("test_a.py", MARKED.format("rmbench", "a").replace("assert cell.correct", body))
    rm.write("r.py", "def score(prompt, response):\n    return int(response[-1])\n")
    run = rm("--rm-model=py:r.py:score", bench(1))
    assert (run.ret, run.counts) == (1, {"failed": 3, "passed": 3, "tie": 3})


@pytest.mark.parametrize(
    "test",
    [
        "@pytest.mark.xfail\ndef test_a(cell): assert cell.correct",
        "def test_a(cell): pass",
        "def test_a(cell):\n    assert (\n        cell.correct\n    ), cell",
    ],
)
def test_a_miss_is_a_miss_whatever_the_test_says(rm, bench, test):
    rm.write("test_a.py", f"import pytest\n@pytest.mark.rm_bench('rmbench')\n{test}\n")
    rm.write("r.py", "def score(prompt, response):\n    return int(response[-1])\n")
    lenient = rm("--rm-model=py:r.py:score", bench(1))
    assert (lenient.ret, lenient.counts["wrong"]) == (0, 3)
    strict = rm("--rm-model=py:r.py:score", bench(1), "--rm-strict")
    assert (strict.ret, strict.verdict, strict.counts["failed"]) == (1, "fail", 6)


def test_a_fixture_can_read_the_cell_at_teardown(rm, bench, perfect):
    fixture = "@pytest.fixture(autouse=True)\ndef after(cell):\n    yield\n    assert cell.subset\n"
    rm.write("test_a.py", MARKED.format("rmbench", "a") + fixture)
    assert rm(perfect, bench(1)).counts == {"passed": 9}


def test_output_that_is_not_utf_8_keeps_its_lines(rm, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    run = rm("--rm-model=baseline:length", "--rm-bench=starter", "-k=chat/1", subprocess=True)
    assert "\nVerdict: UNDECIDED" in run.output
    assert "\\u2500" not in run.output


def test_results_never_overwrite_the_data(rm, bench, perfect):
    bench()
    before = (rm.path / "data" / "total_dataset.json").rename(rm.path / "data" / "rmbench.json")
    content = before.read_text()
    run = rm(perfect, "--rm-bench=rmbench=data/rmbench.json", "--rm-results=data")
    run.assert_refused("would overwrite")
    assert before.read_text() == content


def test_a_secret_in_the_options_reaches_no_file(rm, bench, judge):
    assert rm(judge(extra_body={"api_key": "very-secret"}), bench(1)).ret == 0
    assert not [path.name for path in rm.results.iterdir() if "very-secret" in path.read_text()]


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_collection_error_costs_no_call(rm, bench, server, judge, workers):
    rm.write("test_a.py", "import nothing_like_it\n")
    assert (rm(judge(), bench(), workers).ret, server.calls) == (2, [])


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_the_reward_model_fixture_with_a_judge(rm, bench, server, judge, workers):
    script = server.script
    server.script = lambda call: "Hm." if call.question == "mumble" else script(call)
    rm.write(
        "test_own.py",
        "def test_yes(reward_model): assert reward_model.prefers('q', 'good', over='bad')\n"
        "def test_no(reward_model): assert not reward_model.prefers('q', 'bad', over='good')\n"
        "def test_mute(reward_model): assert not reward_model.prefers('mumble', 'a', over='b')\n",
    )
    run = rm(judge(), bench(1), workers)
    assert run.counts == {"passed": 11, "failed": 1}
    assert "test_mute - Failed: The judge gave no verdict" in run.output


def test_the_reward_model_fixture_with_a_function_of_messages(rm, bench):
    rm.write(
        "r.py",
        "async def score(messages):\n    return len(messages) + len(messages[-1]['content'])\n",
    )
    rm.write(
        "test_own.py",
        "def test_turns(reward_model):\n"
        "    turns = [{'role': 'system', 'content': 's'}, {'role': 'user', 'content': 'u'}]\n"
        "    assert reward_model.score(turns, 'abcd') == 7\n"
        "    assert not reward_model.prefers('q', 'ab', over='cd')\n",
    )
    run = rm("--rm-model=py:r.py:score", "test_own.py::test_turns")
    assert (run.ret, run.counts) == (0, {"passed": 1})


def test_results_go_under_the_models_name_and_replace_only_their_own_files(rm, bench):
    folder = rm.path / "rm-results" / "baseline-length"
    rm.write("rm-results/baseline-length/notes.json", "{}")
    for data in ("--rm-bench=starter", bench(1)):
        rm.pytester.runpytest("--rm-model=baseline:length", "--rm-probes=none", data)
    names = {path.name for path in folder.iterdir()}
    assert {"notes.json", "rmbench.json", "gates.json", "cases.jsonl"} <= names
    assert not [name for name in names if "starter" in name or name.endswith(".tmp")]
    assert json.loads((folder / "rmbench.json").read_text())["format_version"] == 1


def test_the_stored_command_reruns_a_cell(rm, bench, perfect):
    rm.write("pyproject.toml", "[tool.rmtests]\ngates = ['rmbench.hard_acc>=1']\n")
    first = rm(perfect, bench(9), "--rm-max-samples=3", "--rm-seed=4")
    command = shlex.split(shlex.join(first.json("gates")["command"]))
    rm.pytester.runpytest(*command[1:], "--rm-cell", first.cases[-1]["id"]).assert_outcomes(
        passed=1, deselected=26
    )
    assert len(first.cases) == 27


def test_this_repository_runs_benchmarks_with_a_model_and_tests_without(rm, monkeypatch):
    monkeypatch.chdir(ROOT)
    command = [sys.executable, "-m", "pytest", "--co", "-q", "-p", "no:cacheprovider"]
    listed = rm.pytester.run(
        *command, "--rm-model=baseline:length", "--rm-bench=starter", "--rm-probes=none"
    )
    assert "rmtests::test_regression" in listed.outlines
    files = {line.partition("::")[0] for line in listed.outlines if "::" in line}
    assert files == {"benchmarks/test_starter.py", "rmtests"}
    assert rm.pytester.run(*command, "benchmarks").ret == pytest.ExitCode.NO_TESTS_COLLECTED


def test_results_of_format_1_still_open():
    results = read_results(STORED / "format-1/project/results")
    assert results.summary["gates"][0]["gate"] == "rmbench.hard_acc>=0.5"
    assert results.benches["rmbench"]["overall_accuracy"]["hard_acc"] == 1
    assert [case["outcome"] for case in results.cases()] == ["correct"] * 9
    assert "Verdict: PASS" in console.render(pages.terminal_summary(results))


@pytest.mark.parametrize("mark", ["skip", "xfail(run=False)"])
def test_cells_and_probes_that_a_mark_keeps_from_running_are_not_paid_for(
    rm, bench, server, judge, mark
):
    rm.write(
        "conftest.py",
        "import pytest\ndef pytest_collection_modifyitems(items):\n"
        f"    for item in items[9:]:\n        item.add_marker(pytest.mark.{mark})\n",
    )
    run = rm(judge(), bench(), "--rm-probes=position")
    assert (len(server.calls), sum(run.counts.values())) == (9, 37)


@pytest.mark.parametrize("looks", ["--rm-dry-run", "--collect-only"])
def test_a_run_that_starts_no_worker_gives_no_warning_about_them(rm, bench, perfect, looks):
    run = rm(perfect, bench(), "-n2", "-Werror", looks, subprocess=True)
    assert run.ret == 0, run.output


def test_a_dry_run_says_that_only_a_functions_cost_is_unknown(rm, bench, perfect):
    unknown = "that cost is not known in advance"
    assert unknown in rm(perfect, bench(), "--rm-dry-run").output
    assert unknown not in rm("--rm-model=baseline:length", bench(), "--rm-dry-run").output


def test_a_forked_test_that_asks_the_model_fails_and_does_not_hang(rm, perfect):
    rm.write(
        "test_own.py",
        "import os, signal, pytest\n"
        "def test_forks(reward_model):\n"
        "    if (child := os.fork()) == 0:\n"
        "        signal.alarm(10)\n"
        "        try:\n"
        "            reward_model.score('q', 'good')\n"
        "        except pytest.fail.Exception as error:\n"
        "            os._exit('forked process' not in str(error))\n"
        "        os._exit(2)\n"
        "    assert os.waitpid(child, 0)[1] == 0\n",
    )
    assert rm(perfect, "test_own.py::test_forks", subprocess=True).counts["passed"] == 1


def test_the_reward_model_fixture_passes_tools_calls_and_reasoning(rm):
    rm.write(
        "r.py",
        "import json\ndef score(messages, tools):\n"
        "    json.dump([messages, tools], open('seen.json', 'w'))\n    return 1\n",
    )
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    tools = [{"type": "function", "function": {"name": "add"}}]
    messages = [
        {"role": "user", "content": "Add."},
        {"role": "assistant", "content": "", "tool_calls": [call], "reasoning_content": "Hm."},
        {"role": "tool", "content": "2"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]
    asking = f"reward_model.score({messages[:3]}, {messages[3]}, tools={tools})"
    rm.write("test_own.py", f"def test_own(reward_model): assert {asking} == 1")
    assert rm("--rm-model=py:r.py:score", "test_own.py::test_own").ret == 0
    assert json.loads((rm.path / "seen.json").read_text()) == [messages, tools]


def test_fixtures_are_torn_down_around_cells_that_get_no_answer(rm, project):
    fixture = "@pytest.fixture(scope='module', autouse=True)\ndef log():\n    yield\n"
    rm.write("test_a.py", MARKED.format("pairs", "a") + fixture + "    open('down', 'w').close()\n")
    rm.write("test_b.py", "import os\ndef test_b(): assert os.path.exists('down')\n")
    data = ("--rm-bench=pairs=pairs.jsonl", "--rm-gate=pairs.accuracy>=0.1", "--rm-early-stop")
    run = rm("--rm-model=baseline:length", *data)
    assert (run.ret, run.counts) == (0, {"passed": len(run.cases) + 2})
    assert len(run.cases) < 200


@pytest.mark.parametrize("order", ["as collected", "reversed later", "each cell twice"])
def test_each_test_gets_its_own_case_though_cases_are_fetched_ahead(rm, bench, order):
    twice = order == "each cell twice"
    rm.write(
        "conftest.py",
        "def pytest_runtestloop(session):\n"
        f"    if {order == 'reversed later'}: session.items.reverse()\n"
        "def pytest_collection_modifyitems(items):\n"
        "    items.sort(key=lambda item: item.callspec.params['cell'].id)\n",
    )
    rm.write(
        "test_a.py",
        f"import pytest\n@pytest.mark.parametrize('turn', range({1 + twice}))\n"
        "@pytest.mark.rm_bench('rmbench')\n"
        "def test_own(cell, turn):\n    assert cell.case['id'] == cell.id\n",
    )
    run = rm("--rm-model=baseline:length", bench(25), "--rm-probes=none")
    assert "failed" not in run.counts
    assert sum(run.counts.values()) == 25 * 9 * (1 + twice)
