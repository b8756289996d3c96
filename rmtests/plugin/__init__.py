"""The pytest plugin. Without `--rm-model` it imports nothing but its flags."""

import os
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from rmtests.plugin import flags

if TYPE_CHECKING:
    from rmtests.plugin.fixtures import RewardModel

_NO_MODEL = "needs --rm-model"


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.add_flags(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, args: list[str]
) -> Generator[None, None, None]:
    option = early_config.known_args_namespace
    is_worker = "PYTEST_XDIST_WORKER" in os.environ
    if (
        not flags.prepare_restart(early_config, args)
        and option.rm_model is not None
        and not is_worker
    ):
        from rmtests.plugin.controller import withdraw_verdict

        withdraw_verdict(early_config, option)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    return flags.restart_if_prepared(config)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "rm_bench(name): run the test once for each `cell` of this benchmark"
    )
    if config.option.rm_model is None:
        flags.refuse_gates_without_model(config)
    elif hasattr(config, "workerinput"):
        _configure_worker(config, config.workerinput)
    elif not config.option.help:
        from rmtests.plugin.controller import register_controller

        flags.refuse_repeats(config)
        register_controller(config)


def _configure_worker(config: pytest.Config, given: dict[str, Any]) -> None:
    from rmtests.plugin.items import register_items
    from rmtests.plugin.model_process import ChannelLink

    register_items(config, ChannelLink(given["rmtests"]))
    if "rmtests_replica" in given:
        from rmtests.plugin.replicas import ReplicaFeeder

        config.pluginmanager.register(ReplicaFeeder(config, *given["rmtests_replica"]))


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.config.option.rm_model is None and item.get_closest_marker("rm_bench"):
        item.add_marker(pytest.mark.skip(reason=_NO_MODEL))


@pytest.fixture(scope="session")
def reward_model(pytestconfig: pytest.Config) -> "RewardModel":
    """The model of `--rm-model`, with `prefers(prompt, response, over=...)` and `score(...)`."""
    if pytestconfig.option.rm_model is None:
        pytest.skip(_NO_MODEL)
    from rmtests.plugin.fixtures import RewardModel
    from rmtests.plugin.model_process import LINK, LINKED_PROCESS

    return RewardModel(pytestconfig.stash[LINK], pytestconfig.stash[LINKED_PROCESS])
