"""pytest's command line. The flags are those of `settings`, and `run.config` checks the values."""

import argparse
import os
import shlex
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pytest

from rmtests.settings import FLAGS

_RESTARTS = pytest.StashKey[bool]()
_ADDOPTS = "PYTEST_ADDOPTS"
_WITH_VALUE = {f"--rm-{flag.name}" for flag in FLAGS.values() if flag.metavar}
# Flags of which a run has one, each with the command that compares several.
_ONE_PER_RUN = {"model": "rank", "baseline": "diff"}
_MODES_WITHOUT_TESTS = (
    "collectonly",
    "setuponly",
    "setupplan",
    "showfixtures",
    "show_fixtures_per_test",
    "help",
    "version",
    "markers",
    "cacheshow",
)


def add_flags(parser: pytest.Parser) -> None:
    group = parser.getgroup("rmtests", "reward models and LLM judges (rmtests)")
    for flag in FLAGS.values():
        kind: dict[str, Any] = {"action": "store_true"}
        if flag.metavar:
            kind = {"action": "append" if flag.repeatable else "store", "metavar": flag.metavar}
        group.addoption(f"--rm-{flag.name}", default=None, help=flag.help, **kind)


def runs_no_tests(option: Any) -> bool:
    """Whether pytest was asked to show something, and to run no test."""
    return any(getattr(option, mode, False) for mode in _MODES_WITHOUT_TESTS)


def given(option: Any) -> dict[str, Any]:
    """The flags for `run.plan.Plan`, by their keys. One that was not given is None."""
    return {
        key: getattr(option, f"rm_{flag.name}".replace("-", "_"))
        for key, flag in FLAGS.items()
        if key not in ("model", "cells")
    }


def refuse_repeats(config: pytest.Config) -> None:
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


def refuse_gates_without_model(config: pytest.Config) -> None:
    for flag in ("gate", "baseline", "snapshot-update"):
        if getattr(config.option, f"rm_{flag}".replace("-", "_")) is not None:
            raise pytest.UsageError(
                f"--rm-{flag} needs a model, or nothing would be checked. Add --rm-model."
            )


def prepare_restart(early_config: pytest.Config, args: list[str]) -> bool:
    """Whether pytest will be started again, so that a flag's value does not move its rootdir.

    pytest picks its rootdir and config before it knows our flags. So it reads the value in
    `--rm-results /some/dir` as a test path, and may drop the user's config with its gates.
    Written as `--rm-results=/some/dir` the value is harmless.
    """
    invocation = early_config.invocation_params
    typed = [*shlex.split(os.environ.get(_ADDOPTS, "")), *map(str, invocation.args)]
    # A value that is no path yet may become one, such as a results folder, before a worker starts.
    if any(flag in _WITH_VALUE and _may_be_path(flag, value) for flag, value in pairwise(typed)):
        early_config.stash[_RESTARTS] = True
        # This start is given up, so it must load nothing from the wrong folder.
        early_config.known_args_namespace.noconftest = True
        args.clear()
    return _RESTARTS in early_config.stash


def restart_if_prepared(config: pytest.Config) -> int | None:
    if not config.stash.get(_RESTARTS, False):
        return None
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        capture.stop_global_capturing()
    with pytest.MonkeyPatch.context() as patch:
        if _ADDOPTS in os.environ:
            patch.setenv(_ADDOPTS, shlex.join(_joined(shlex.split(os.environ[_ADDOPTS]))))
        invocation = config.invocation_params
        return pytest.main(_joined([*map(str, invocation.args)]), invocation.plugins)


def _may_be_path(flag: str, value: str) -> bool:
    # `os.path.exists`, unlike `Path.exists`, takes a page of JSON without raising.
    exists = os.path.exists(value.partition("::")[0] or ".")  # noqa: PTH110
    return not value.startswith("-") and (exists or flag in ("--rm-results", "--rm-cache"))


def _joined(args: Sequence[str]) -> list[str]:
    joined: list[str] = []
    for arg in args:
        if joined and joined[-1] in _WITH_VALUE and not arg.startswith("-"):
            joined[-1] += f"={arg}"
        else:
            joined.append(arg)
    return joined
