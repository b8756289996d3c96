"""A function is scored with its own code, as that is now."""

import importlib
import sys

import pytest

from rmtests import evaluate

LONGER = "def sign():\n    return +1\n"
SHORTER = "def sign():\n    return -1\n"
IMPORTS = {
    "at the top": "import own_util\nscore = lambda p, r: own_util.sign() * len(r)\n",
    "in the function": "def score(p, r):\n from own_util import sign\n return sign() * len(r)\n",
}


@pytest.fixture(autouse=True)
def _own_modules():
    yield
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def accuracy(spec, pairs, **options):
    return evaluate(spec, pairs, **options)["overall_accuracy"]["accuracy"]


@pytest.mark.parametrize("reward", IMPORTS.values(), ids=IMPORTS)
def test_two_folders_each_use_their_own_helper(tmp_path, pairs, reward):
    save(tmp_path / "v1", {"reward.py": reward, "own_util.py": LONGER})
    save(tmp_path / "v2", {"reward.py": reward, "own_util.py": SHORTER})
    found = [accuracy(f"py:{name}/reward.py:score", pairs) for name in ("v1", "v2", "v1")]
    assert found == [1, 0, 1]


def test_an_edited_module_is_imported_again(tmp_path, pairs):
    found = []
    for sign in "+-":
        save(tmp_path, {"own_rew.py": f"score = lambda p, r: {sign}len(r)"})
        found.append(accuracy("py:own_rew:score", pairs, version=sign))
    assert found == [1, 0]


def test_a_module_that_was_not_edited_keeps_its_state(tmp_path, pairs):
    save(tmp_path, {"own_rew.py": "SIGN = 1\nscore = lambda p, r: SIGN * len(r)"})
    assert accuracy("py:own_rew:score", pairs) == 1
    sys.modules["own_rew"].SIGN = -1
    assert accuracy("py:own_rew:score", pairs) == 0


@pytest.mark.parametrize("reward", IMPORTS.values(), ids=IMPORTS)
def test_an_edited_helper_is_seen_under_one_version(tmp_path, pairs, reward):
    save(tmp_path, {"reward.py": reward, "own_util.py": LONGER})
    evaluate("py:reward.py:score", pairs, version="1")
    assert evaluate("py:reward.py:score", pairs, version="1")["calls"] == 0
    save(tmp_path, {"own_util.py": SHORTER})
    assert accuracy("py:reward.py:score", pairs, version="1") == 0


def test_relative_imports_are_followed_to_any_depth(tmp_path, pairs):
    package = {
        "__init__.py": "",
        "rewards/main.py": "from . import near\nscore = lambda p, r: near.sign() * len(r)",
        "rewards/near.py": "from ..far import sign",
        "far.py": LONGER,
    }
    save(tmp_path / "own_pkg", package)
    assert accuracy("py:own_pkg.rewards.main:score", pairs, version="1") == 1
    save(tmp_path / "own_pkg", {"far.py": SHORTER})
    assert accuracy("py:own_pkg.rewards.main:score", pairs, version="1") == 0


def test_shards_with_different_helpers_are_not_merged(project):
    save(project.path, {"reward.py": IMPORTS["at the top"]})
    for number, helper in enumerate((LONGER, SHORTER), 1):
        save(project.path, {"own_util.py": helper})
        project.run("py:reward.py:score", shard=f"{number}/2", results=f"shards/{number}")
    merged = project.command("merge", "shards")
    assert merged.ret == 4
    assert "model's code" in merged.err


FIND_LIB = "sys.path.insert(0, str(Path(__file__).with_name('lib')))"
LATE = {
    "sys.path": [FIND_LIB, "import own_util", "sign = own_util.sign()"],
    "import_module": [FIND_LIB, "sign = importlib.import_module('own_' + 'util').sign()"],
    "by location": [
        "spec = importlib.util.spec_from_file_location('util', 'lib/own_util.py')",
        "spec.loader.exec_module(util := importlib.util.module_from_spec(spec))",
        "sign = util.sign()",
    ],
    "in a thread": [
        "with ThreadPoolExecutor() as pool:",
        "    sign = pool.submit(runpy.run_path, 'lib/own_util.py').result()['sign']()",
    ],
    "a script": [
        "command = [sys.executable, '-IS', 'lib/own_util.py']",
        "sign = int(subprocess.check_output(command))",
    ],
    "a data file": ["sign = int(Path('lib/sign.txt').read_text())"],
}


def late_reward(lines):
    top = "import importlib.util, runpy, subprocess, sys\nfrom pathlib import Path\n"
    top += "from concurrent.futures import ThreadPoolExecutor\nCALLS = []\n"
    log = ["CALLS.append(r)", "with open('calls.log', 'a+') as log: log.write(r)"]
    return top + "\n    ".join(["def score(p, r):", *log, *lines, "return sign * len(r)\n"])


def late_helper(sign):
    helper = f"def sign():\n    return {sign}1\nif __name__ == '__main__':\n    print(sign())\n"
    return {"lib/own_util.py": helper, "lib/sign.txt": f"{sign}1"}


@pytest.mark.parametrize("lines", LATE.values(), ids=LATE)
def test_a_file_that_only_a_call_finds_is_seen_under_one_version(tmp_path, pairs, lines):
    save(tmp_path, {"reward.py": late_reward(lines)})
    runs = []
    for sign in "++--+":
        save(tmp_path, late_helper(sign))
        runs.append(evaluate("py:reward.py:score", pairs, version="1"))
    assert [run["overall_accuracy"]["accuracy"] for run in runs] == [1, 1, 0, 0, 1]
    assert [run["calls"] for run in runs] == [4, 0, 4, 0, 0]
    assert "because of a change in lib/" in runs[2].notices[0]


@pytest.mark.parametrize(("sign", "expected"), [("+", (1, 1)), ("-", (4, 0))])
def test_a_run_is_resumed_only_by_the_same_code(tmp_path, pairs, sign, expected):
    save(tmp_path, {"reward.py": late_reward(LATE["sys.path"]), **late_helper("+")})
    evaluate("py:reward.py:score", pairs, max_calls=3)
    save(tmp_path, late_helper(sign))
    run = evaluate("py:reward.py:score", pairs, resume=True)
    assert (run["calls"], run["overall_accuracy"]["accuracy"]) == expected


def test_two_folders_each_find_their_own_helper_in_a_call(tmp_path, pairs):
    for name, sign in (("v1", "+"), ("v2", "-")):
        save(tmp_path / name, {"reward.py": late_reward(LATE["sys.path"]), **late_helper(sign)})
    assert [accuracy(f"py:{name}/reward.py:score", pairs) for name in ("v1", "v2")] == [1, 0]


def test_a_helper_that_was_loaded_before_the_run_is_seen(tmp_path, pairs):
    save(tmp_path, {"own_rew.py": late_reward(LATE["import_module"]), **late_helper("+")})
    sys.path.insert(0, str(tmp_path))
    score = importlib.import_module("own_rew").score
    score("", "")
    assert accuracy(score, pairs, version="1") == 1
    save(tmp_path, {"lib/own_util.py": f"{SHORTER}\n"})
    importlib.reload(sys.modules["own_util"])
    assert accuracy(score, pairs, version="1") == 0


def test_a_copy_of_the_project_uses_the_cache_whatever_else_is_there(tmp_path, pairs, monkeypatch):
    reward = late_reward([*LATE["by location"], "Path('.env').read_text()"])
    calls = []
    for name in ("first", "second"):
        others = {"other.py": f"{name} = 1", ".env": f"API_KEY={name}"}
        save(tmp_path / name, {"reward.py": reward, **late_helper("+"), **others})
        monkeypatch.chdir(tmp_path / name)
        calls.append(evaluate("py:reward.py:score", pairs, version="1", cache="../cache")["calls"])
    assert calls == [4, 0]


def test_a_global_from_the_environment_is_seen(tmp_path, pairs, monkeypatch):
    reward = "import os\nSIGN = int(os.environ['SIGN'])\nscore = lambda p, r: SIGN * len(r)"
    save(tmp_path, {"reward.py": reward})
    runs = []
    for sign in ("1", "-1"):
        monkeypatch.setenv("SIGN", sign)
        runs.append(evaluate("py:reward.py:score", pairs, version="1"))
    assert [run["overall_accuracy"]["accuracy"] for run in runs] == [1, 0]
    assert "a change in SIGN in reward.py" in runs[1].notices[0]
