import gc
import inspect
import os
import signal
import sys
import tempfile

import pytest
from _pytest.pytester import SysModulesSnapshot
from hypothesis import settings

from tests.support.fixtures import bench, function_calls, judge, no_waiting, perfect, server  # noqa: F401
from tests.support.forking import Forked
from tests.support.project import project  # noqa: F401
from tests.support.runs import SHARED_DATA, Runner

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the runs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


# Other packages' plugins would be over half of each pytest's start. The README's runs keep them.
UNUSED_PLUGINS = (
    *("anyio", "huggingface_hub", "hypothesispytest", "langsmith_plugin", "platformdirs"),
    "pytest_cov",
)
QUICK_START = " ".join(f"-p no:{name}" for name in UNUSED_PLUGINS)


def pytest_itemcollected(item):
    """A test that runs pytest or reads the public data is slow. `project` runs no pytest."""
    own = inspect.signature(item.function).parameters if hasattr(item, "function") else ()
    if {"rm", "pytester"} & {*own} or "shared_data" in getattr(item, "fixturenames", ()):
        item.add_marker("slow")


def pytest_collection_finish():
    # Or every full collection, in each forked model's process too, would go through all of torch.
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_real_provider(monkeypatch, tmp_path_factory):
    """No test may find a real key, or the downloads of whoever runs it."""
    for name in list(os.environ):
        if name.endswith("_API_KEY") or name.startswith(("OPENAI_", "RMTESTS_", "PYTEST_XDIST_")):
            monkeypatch.delenv(name)
    # With these, pytest or rmtests would write other output on a CI server than elsewhere.
    for name in ("CI", "BUILD_NUMBER", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RMTESTS_DATA_DIR", str(tmp_path_factory.mktemp("downloads")))
    monkeypatch.setenv("PYTEST_ADDOPTS", QUICK_START)


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def rm(pytester, monkeypatch):
    """Runs real pytest in an empty folder: `rm("--rm-model", "baseline:length", ...)`."""

    # pytester forgets every module that a run imported, and numpy cannot be imported twice.
    def forget_only_the_tests_own(_snapshot):
        scratch = (str(pytester.path.parent), tempfile.gettempdir() + os.sep + "pytest-of-")
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(scratch):
                del sys.modules[name]

    monkeypatch.setattr(SysModulesSnapshot, "restore", forget_only_the_tests_own)
    if sys.platform == "linux":
        monkeypatch.setattr("rmtests.plugin.model_process.launch", Forked)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("PYTEST_ADDOPTS", QUICK_START)  # pytester has just removed it.
    return Runner(pytester)
