"""The pytest plugin and its command line. Without `--rm-model` it imports nothing but its flags."""

import argparse
import os
import shlex
from collections.abc import Generator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import pytest

from rmtests.settings import FLAGS

if TYPE_CHECKING:
    from rmtests.plugin.fixtures import RewardModel

_NO_MODEL = "needs --rm-model"
_RESTARTS = pytest.StashKey[bool]()
_ADDOPTS = "PYTEST_ADDOPTS"
_WITH_VALUE = {f"--rm-{flag.name}" for flag in FLAGS.values() if flag.metavar}
# Flags of which a run has one, each with the command that compares several.
_ONE_PER_RUN = {"model": "rank", "baseline": "diff"}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rmtests", "reward models and LLM judges (rmtests)")
    for flag in FLAGS.values():
        kind: dict[str, Any] = {"action": "store_true"}
        if flag.metavar:
            kind = {"action": "append" if flag.repeatable else "store", "metavar": flag.metavar}
        group.addoption(f"--rm-{flag.name}", default=None, help=flag.help, **kind)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, args: list[str]
) -> Generator[None, None, None]:
    option = early_config.known_args_namespace
    typed = shlex.split(os.environ.get(_ADDOPTS, ""))
    typed += map(str, early_config.invocation_params.args)
    if any(flag in _WITH_VALUE and _may_be_path(flag, value) for flag, value in pairwise(typed)):
        # This start is given up, so it must load nothing from the wrong folder.
        early_config.stash[_RESTARTS] = option.noconftest = True
        args.clear()
    elif option.rm_model is not None and "PYTEST_XDIST_WORKER" not in os.environ:
        from rmtests.plugin.controller import withdraw_verdict

        withdraw_verdict(early_config, option)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """Start pytest again if the value of one of our flags may have moved its rootdir.

    pytest picks its rootdir and config before it knows our flags. So it reads the value in
    `--rm-results /some/dir` as a test path, and may drop the user's config with its gates.
    Written as `--rm-results=/some/dir` the value is harmless.
    """
    if _RESTARTS not in config.stash:
        return None
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        capture.stop_global_capturing()
    with pytest.MonkeyPatch.context() as patch:
        if _ADDOPTS in os.environ:
            patch.setenv(_ADDOPTS, shlex.join(_joined(shlex.split(os.environ[_ADDOPTS]))))
        invocation = config.invocation_params
        return pytest.main(_joined([*map(str, invocation.args)]), invocation.plugins)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "rm_bench(name): run the test once for each `cell` of this benchmark"
    )
    if config.option.rm_model is None:
        for flag in ("--rm-gate", "--rm-baseline", "--rm-snapshot-update"):
            if config.getoption(flag) is not None:
                raise pytest.UsageError(f"{flag} needs a model. Add --rm-model.")
    elif hasattr(config, "workerinput"):
        from rmtests.plugin.workers import register_worker

        register_worker(config, config.workerinput)
    elif not config.option.help:
        from rmtests.plugin.controller import Controller

        _refuse_repeats(config)
        config.pluginmanager.register(Controller(config), "rmtests-controller")


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.config.option.rm_model is None and item.get_closest_marker("rm_bench"):
        item.add_marker(pytest.mark.skip(reason=_NO_MODEL))


@pytest.fixture(scope="session")
def reward_model(pytestconfig: pytest.Config) -> "RewardModel":
    """The model of `--rm-model`, with `prefers(prompt, response, over=...)` and `score(...)`."""
    if pytestconfig.option.rm_model is None:
        pytest.skip(_NO_MODEL)
    from rmtests.plugin.fixtures import REWARD_MODEL

    return pytestconfig.stash[REWARD_MODEL]


def _refuse_repeats(config: pytest.Config) -> None:
    """Only the last would count. `addopts` is not read here, so a flag may still override it."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, fromfile_prefix_chars="@")
    for flag in _ONE_PER_RUN:
        parser.add_argument(f"--rm-{flag}", dest=flag, action="append", default=[])
    typed, _ = parser.parse_known_args([*map(str, config.invocation_params.args)])
    for flag, command in _ONE_PER_RUN.items():
        if len({*getattr(typed, flag)}) > 1:
            raise pytest.UsageError(
                f"--rm-{flag} is given more than once, but a run has one {flag}. Make a run for "
                f"each, and compare them with `rmtests {command}`."
            )


def _may_be_path(flag: str, value: str) -> bool:
    # `os.path.exists`, unlike `Path.exists`, takes a page of JSON without raising.
    exists = os.path.exists(value.partition("::")[0] or ".")  # noqa: PTH110
    # The folders of results and answers may be created before a worker starts.
    return not value.startswith("-") and (exists or flag in ("--rm-results", "--rm-cache"))


def _joined(args: Sequence[str]) -> list[str]:
    joined: list[str] = []
    for arg in args:
        if joined and joined[-1] in _WITH_VALUE and not arg.startswith("-"):
            joined[-1] += f"={arg}"
        else:
            joined.append(arg)
    return joined
