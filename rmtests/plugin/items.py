"""Running the tests of cells and probes, and telling a miss from a failure of the user's own."""

from collections.abc import Generator, Mapping
from typing import Any

import pytest

from rmtests.core.text import printable
from rmtests.plugin.collection import Collection, SuppliedItem, cell_of, key_of, will_skip
from rmtests.plugin.fixtures import REWARD_MODEL, Link, RewardModel, allow_rounding
from rmtests.plugin.misses import is_plain_miss, miss_reason

# Attributes of a report. xdist can send only built-in types.
REPORT_KEY = "rm_key"
REPORT_MISS = "rm_miss"
REPORT_GATE = "rm_gate"

_UNANSWERED = pytest.StashKey[bool]()


def register_items(config: pytest.Config, link: Link) -> None:
    config.stash[REWARD_MODEL] = RewardModel(link)
    collection = Collection(config, link)
    config.pluginmanager.register(collection, "rmtests-collection")
    config.pluginmanager.register(Items(link, collection), "rmtests-items")


class Items:
    def __init__(self, link: Link, collection: Collection) -> None:
        self._link = link
        self._collection = collection
        # By benchmark, the cases that came with the last one that was asked for.
        self._cases: dict[str, dict[str, Any]] = {}

    @pytest.hookimpl(specname="pytest_runtest_protocol", wrapper=True, tryfirst=True)
    def pytest_runtest_protocol_waiting(self, item: pytest.Item) -> Generator[None, object, object]:
        """Wait for the item's answer here, where progress can be shown and no timeout runs."""
        if (cell := cell_of(item)) and not will_skip(item):
            cell._case = self._case(cell.bench, cell.id) or {}
            item.stash[_UNANSWERED] = not cell._case
        elif isinstance(item, SuppliedItem) and item.probe and not will_skip(item):
            finding = self._link("probe", item.probe)
            item.stash[_UNANSWERED] = not finding
            item.user_properties.append(("finding", printable(finding or "")))
        try:
            return (yield)
        finally:
            if cell:
                cell._case = {}  # The item lives until the session ends, and its texts need not.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """An item that will get no answer, as after a wrong key, is passed over unreported."""
        if not item.stash.get(_UNANSWERED, False):
            return None
        # Tear down the fixtures that the previous test kept for this one.
        item.session._setupstate.teardown_exact(nextitem)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        """A miss is caught before pytest sees it: a traceback for each would take minutes."""
        allow_rounding(pyfuncitem.funcargs)
        cell = cell_of(pyfuncitem)
        if cell and cell.outcome == "unscored":
            pytest.skip()
        try:
            return (yield)
        except AssertionError as error:
            if cell is None or cell.correct or not is_plain_miss(error, cell):
                raise
            return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when != "call":
            return report
        if key := key_of(item):
            setattr(report, REPORT_KEY, list(key))
        elif isinstance(item, SuppliedItem):
            setattr(report, REPORT_GATE, True)
        if (cell := cell_of(item)) and not cell.correct and not report.failed:
            self._report_miss(report, cell.case)
        return report

    def _case(self, bench: str, cell_id: str) -> Any:
        if cell_id not in self._cases.get(bench, ()):
            self._cases[bench] = self._link("cases", bench, cell_id) or {}
        return self._cases[bench].pop(cell_id, None)

    def _report_miss(self, report: pytest.TestReport, case: Mapping[str, Any]) -> None:
        """Report a miss, whatever the test asserted and whatever it is marked with."""
        setattr(report, REPORT_MISS, case["outcome"])
        vars(report).pop("wasxfail", None)
        if self._collection.plan and self._collection.plan["strict"]:
            report.outcome, report.longrepr = "failed", miss_reason(case)
        else:
            path, line, _ = report.location
            report.outcome, report.longrepr = "skipped", (path, line or 0, miss_reason(case))
