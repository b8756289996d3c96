import json
import tomllib

import pytest

from rmtests import UsageError, evaluate
from tests.support.runs import ROOT

EXAMPLE = ROOT / "examples" / "extension"


def install(site, entry_points):
    """What `pip install -e` leaves: the package's entry points, in a folder on the path."""
    info = site / "example-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: example\nVersion: 0\n")
    lines = []
    for group, entries in entry_points.items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    return site


def test_the_example_adds_a_benchmark_and_a_kind_of_model(rm, monkeypatch):
    args = ("--rm-model", "calculator:4", "--rm-bench", 'sums={"per_subset": 30}')
    rm(*args).assert_refused("sums")

    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    monkeypatch.syspath_prepend(install(rm.path / "site", project["entry-points"]))
    monkeypatch.syspath_prepend(EXAMPLE)
    run = rm(*args, "--rm-gate", "sums.*.accuracy>=1")
    assert run.ret == 1, run.output
    assert run.gates == {"sums.short.accuracy>=1": "pass", "sums.long.accuracy>=1": "fail"}
    assert run.json("sums")["overall_accuracy"]["total_samples"] == 60


def test_a_broken_package_is_named(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install(tmp_path, {"rmtests.benchmarks": {"lost": "gone:Lost"}}))
    with pytest.raises(UsageError, match="'lost' could not be loaded from gone:Lost"):
        evaluate("baseline:length", "lost")


def test_an_extensions_samples_without_a_subset_are_under_a_star_gate(tmp_path, monkeypatch):
    (tmp_path / "partly.py").write_text(
        "from rmtests.extend import Benchmark, Context, Sample, user_turn\n"
        "class Partly(Benchmark):\n"
        "    title = 'Partly'\n"
        "    def load(self):\n"
        "        named = Sample('0', user_turn('q'), ('long',), ('x',), context=Context('chat'))\n"
        "        return [named, Sample('1', user_turn('q'), ('x',), ('long',))]\n"
    )
    entry_points = {"rmtests.benchmarks": {"partly": "partly:Partly"}}
    monkeypatch.syspath_prepend(install(tmp_path, entry_points))
    assert evaluate("baseline:length", "partly", gates="partly.*.accuracy>=1").verdict == "fail"


def test_an_extension_keeps_its_fields_in_a_merge(project, monkeypatch):
    project.rm.write(
        "counting.py",
        "from rmtests.extend import Benchmark, Metric, Sample, Term, scopes, user_turn\n"
        "class Counting(Benchmark):\n"
        "    title, rows = 'Counting', 0\n"
        "    def load(self):\n"
        "        self.rows = 4\n"
        "        return [Sample(n, user_turn(n), ('long',), ('x',)) for n in 'abcd']\n"
        "    @classmethod\n"
        "    def metrics(cls, records):\n"
        "        yield from super().metrics(records)\n"
        "        yield Metric(next(scopes(records)), 'first', [Term([0])])\n"
        "    def extend_result(self, result, records):\n"
        "        result.update(rows=self.rows, done=sum(r.complete for r in records))\n",
    )
    entry_points = {"rmtests.benchmarks": {"counting": "counting:Counting"}}
    monkeypatch.syspath_prepend(install(project.path, entry_points))
    for number in (1, 2):
        project.run("baseline:length", "counting", shard=f"{number}/2", results=f"s/{number}")
    assert project.command("merge", "s", "--results", "all").ret == 0
    merged = json.loads((project.path / "all" / "counting.json").read_bytes())
    assert (merged["rows"], merged["done"], merged["overall_accuracy"]["first"]) == (4, 4, 1)
