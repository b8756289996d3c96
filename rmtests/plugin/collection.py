"""Collecting test items: the cells of each benchmark, the probes and the gates.

PYTEST_DONT_REWRITE: nobody sees the explanation of the supplied test's assertion, and it is slow.
"""

import re
import types
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from rmtests.core.text import printable
from rmtests.plugin.fixtures import CellFixture, Link
from rmtests.plugin.misses import only_asserts_correct
from rmtests.settings import PROBES

_NODE_ID = "rmtests"
_SETUP_MODES = ("setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
_MODES_WITHOUT_TESTS = ("collectonly", "help", "version", "markers", "cacheshow", *_SETUP_MODES)


class SuppliedTests(pytest.Module):
    """A module that is made up on the spot, so that it needs no file in the user's project."""

    benches: Sequence[str] = ()

    @classmethod
    def make(cls, session: pytest.Session, benches: Sequence[str] = ()) -> "SuppliedTests":
        # As if in the rootdir, so that the hooks of its conftest.py see these tests too.
        path = session.config.rootpath
        module = cls.from_parent(session, path=path, name=_NODE_ID, nodeid=_NODE_ID)
        module.benches = benches
        return module

    def _getobj(self) -> types.ModuleType:
        module = types.ModuleType(_NODE_ID)
        for bench in self.benches:
            setattr(module, f"test_{re.sub(r'[^a-zA-Z0-9]', '_', bench)}", _one_line_test(bench))
        return module

    def funcnamefilter(self, name: str) -> bool:
        # Whatever the user's `python_functions` is.
        return name.startswith("test_")


def _one_line_test(bench: str) -> Callable[[CellFixture], None]:
    def test(cell: CellFixture) -> None:
        assert cell.correct

    return pytest.mark.rm_bench(bench)(test)


class SuppliedItem(pytest.Item):
    """A probe or a gate. It reports what has been measured or decided before it runs."""

    # A probe passes once it is measured. Only a gate makes a bias fail the run.
    probe: str | None = None
    failure: str | None = None

    @classmethod
    def of_probe(cls, parent: SuppliedTests, probe: str) -> "SuppliedItem":
        item = cls.from_parent(parent, name=f"test_probe[{_as_id(probe)}]")
        item.probe = probe
        return item

    @classmethod
    def of_gate(cls, parent: SuppliedTests, gate: str) -> "SuppliedItem":
        name = gate if gate.isidentifier() else f"gate[{_as_id(gate)}]"
        return cls.from_parent(parent, name=f"test_{name}")

    def reportinfo(self) -> tuple[str, int, str]:
        return _NODE_ID, 0, self.name

    def runtest(self) -> None:
        if self.failure is not None:
            pytest.fail(printable(self.failure), pytrace=False)


def _as_id(text: str) -> str:
    """Escaped as pytest escapes a parameter, so that it fits in the environment in any locale."""
    return text.encode("unicode_escape").decode("ascii")


def key_of(item: pytest.Item) -> tuple[str, str] | None:
    """The benchmark and the id of a cell's test, or `PROBES` and the name of a probe's."""
    if isinstance(item, SuppliedItem):
        return (PROBES, item.probe) if item.probe else None
    return (cell.bench, cell.id) if (cell := cell_of(item)) else None


def cell_of(item: pytest.Item) -> CellFixture | None:
    params: dict[str, Any] = getattr(getattr(item, "callspec", None), "params", {})
    cell = params.get("cell")
    return cell if isinstance(cell, CellFixture) else None


def named_files(config: pytest.Config) -> set[Path]:
    """The test files on the command line."""
    if config.args_source is not pytest.Config.ArgsSource.ARGS:
        return set()
    paths = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.args)
    return {path.resolve() for path in paths if path.is_file()}


def runs_no_tests(option: Any) -> bool:
    """Whether pytest was asked to show something, and to run no test."""
    return any(getattr(option, mode, False) for mode in _MODES_WITHOUT_TESTS)


def collection_failed(session: pytest.Session) -> bool:
    return bool(session.testsfailed and not session.config.option.continue_on_collection_errors)


class Collection:
    def __init__(self, config: pytest.Config, link: Link) -> None:
        self.plan: dict[str, Any] | None = None
        self._link = link
        self._named_files = named_files(config)
        self._only_single_tests = bool(self._named_files) and all("::" in a for a in config.args)
        self._named_benches: dict[str, None] = {}
        self._with_tests: set[str] = set()
        # The files whose tests use the run.
        self._files: set[str] = set()

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        bench = self._marked_bench(metafunc.definition)
        if bench is not None or "reward_model" in metafunc.fixturenames:
            self._files.add(str(metafunc.definition.path))
        if bench is None:
            return
        if "cell" not in metafunc.fixturenames:
            self._refuse(metafunc.definition, "takes no `cell`. Add that argument")
            return
        named = metafunc.definition.path.resolve() in self._named_files
        ids = self._link("cell_ids", bench, named) or []
        if ids:
            self._with_tests.add(bench)
        if ids and named:
            self._named_benches[bench] = None
        # A benchmark that does not run leaves one item with no cell, which is dropped below.
        cells: list[Any] = [CellFixture(bench, cell_id) for cell_id in ids] or [None]
        metafunc.parametrize("cell", cells, ids=ids or ["none"])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Our items are added before `-k`, `-m` and `--lf` choose among them."""
        named, files = list(self._named_benches), list(self._files)
        plan = self._link("plan", named, self._only_single_tests, files)
        if plan is None or any(self._has_absent_snapshots(item, plan) for item in items):
            self._link("spare_snapshots")
        items[:] = [] if plan is None else self._completed(session, items, plan)
        if wanted := session.config.option.rm_cell:
            self._keep_only(set(wanted), session.config, items)
        yield
        self.plan = plan  # Not if another plugin raised, as then nothing may be asked.

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        option = session.config.option
        if self.plan and not (runs_no_tests(option) or collection_failed(session)):
            self._select(session)
        if self.plan and option.collectonly:
            parent = SuppliedTests.make(session)
            session.items += [SuppliedItem.of_gate(parent, gate) for gate in self.plan["gates"]]
        self._link("collected", all(isinstance(i.parent, SuppliedTests) for i in session.items))

    def _select(self, session: pytest.Session) -> None:
        selected: dict[str, dict[str, None]] = {}
        tests = {}
        for item in session.items:
            if (key := key_of(item)) and not will_skip(item):
                selected.setdefault(key[0], {})[key[1]] = None
                if isinstance(item, pytest.Function):
                    tests[item.function] = key[0]
        asserted = sorted({b for test, b in tests.items() if not only_asserts_correct(test)})
        # Under `-x` and `--maxfail`, calls must not run far ahead of the tests that stop them.
        eager = not session.config.getoption("maxfail")
        self._link("select", {name: list(ids) for name, ids in selected.items()}, asserted, eager)

    def _has_absent_snapshots(self, item: pytest.Item, plan: dict[str, Any]) -> bool:
        """Whether it is a benchmark's test with snapshots, whose cells are not all in this run."""
        if "snapshot" not in getattr(item, "fixturenames", ()) or not self._marked_bench(item):
            return False
        return plan["partial"] or cell_of(item) is None

    def _completed(
        self, session: pytest.Session, items: list[pytest.Item], plan: dict[str, Any]
    ) -> list[pytest.Item]:
        kept: list[pytest.Item] = []
        redone = set()
        for item in items:
            if cell_of(item) or (bench := self._marked_bench(item)) is None:
                kept.append(item)
            elif bench in plan["with_cells"] and isinstance(item, pytest.Function):
                # It was collected before a later file chose its benchmark.
                test = (item.parent, item.originalname)
                kept += [] if test in redone else _collect_again(item)
                redone.add(test)
        lacking = [bench for bench in plan["with_cells"] if bench not in self._with_tests]
        supplied = SuppliedTests.make(session, lacking)
        if lacking:
            kept += session.genitems(supplied)
        if not self._only_single_tests:
            kept += [SuppliedItem.of_probe(supplied, probe) for probe in plan["probes"]]
        return kept

    def _keep_only(self, wanted: set[str], config: pytest.Config, items: list[pytest.Item]) -> None:
        ids = {item: cell.id for item in items if (cell := cell_of(item)) and cell.id in wanted}
        for unknown in sorted(wanted - set(ids.values())):
            hint = "To list its cells, run with --collect-only and without --rm-cell."
            self._link("refuse", f"--rm-cell: this run has no cell {unknown!r}. {hint}")
        config.hook.pytest_deselected(items=[item for item in items if item not in ids])
        items[:] = ids

    def _marked_bench(self, node: pytest.Item) -> str | None:
        if (marker := node.get_closest_marker("rm_bench")) is None:
            return None
        names = [*marker.args, *marker.kwargs.values()]
        if len(names) == 1 and isinstance(names[0], str):
            return names[0]
        self._refuse(node, 'must name one benchmark, as in rm_bench("rmbench")')
        return None

    def _refuse(self, node: pytest.Item, problem: str) -> None:
        self._link("refuse", f"{node.nodeid} is marked rm_bench, but {problem}.")


def will_skip(item: pytest.Item) -> bool:
    """Whether a mark keeps it from running, so that its answer need not be paid for."""
    try:
        if evaluate_skip_marks(item) is not None:
            return True
        xfail = evaluate_xfail_marks(item)
        return bool(xfail and not xfail.run and not item.config.option.runxfail)
    except pytest.fail.Exception:
        return True  # pytest reports the broken mark when it sets the item up.


def _collect_again(item: pytest.Function) -> list[pytest.Item]:
    function = getattr(item.parent.obj, item.originalname)  # type: ignore[union-attr]
    made = item.ihook.pytest_pycollect_makeitem(
        collector=item.parent, name=item.originalname, obj=function
    )
    return [new for new in made if cell_of(new)]
