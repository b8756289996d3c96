"""A project's own snapshots beside ours, and scores that are pinned in them."""

import pytest

from rmtests.plugin.fixtures import ScoreExtension

LENGTH = ("--rm-model=baseline:length", "--rm-bench=starter", "--rm-max-samples=2", "--rm-name=m")
OWN = "def test_own(snapshot):\n    assert snapshot == 1\n"


def amber(**entries):
    lines = (f"# name: {name}\n  {value}\n# ---\n" for name, value in entries.items())
    return "# serializer version: 1\n" + "".join(lines)


@pytest.mark.parametrize(
    "entries", [{"test_own": 2}, {"test_gone": 2, "test_own": 1}], ids=["failing", "unused"]
)
def test_recording_a_baseline_neither_rewrites_nor_excuses_the_projects_own(rm, entries):
    rm.write("test_own.py", OWN)
    file = rm.write("__snapshots__/test_own.ambr", amber(**entries))
    assert rm(*LENGTH, "--rm-snapshot-update").ret == 1
    assert file.read_text() == amber(**entries)
    assert (rm.path / "snapshots" / "m" / "starter.json").exists()


def test_snapshots_of_cells_outside_the_run_are_not_unused(rm):
    rm.write(
        "test_own.py",
        "import pytest\n@pytest.mark.rm_bench('starter')\n"
        "def test_cell(cell, snapshot):\n    assert cell.outcome == snapshot\n",
    )
    assert rm(*LENGTH, "--snapshot-update").ret == 0
    assert not (rm.path / "snapshots").exists()
    file = rm.path / "__snapshots__" / "test_own.ambr"
    recorded = file.read_text()
    assert rm(*LENGTH, "--snapshot-update", "--rm-max-samples=1", "--rm-name=small").ret == 0
    assert file.read_text() == recorded


def test_a_pinned_score_allows_rounding_and_no_more(rm, monkeypatch):
    rm.write("r.py", "import os\ndef score(p, r): return len(r) + float(os.environ['OFF'])")
    rm.write(
        "test_own.py",
        "import os\n"
        "def test_pinned(reward_model, snapshot):\n"
        "    assert reward_model.score('q', 'four') == snapshot\n"
        "def test_other(snapshot):\n"
        "    assert 4 + float(os.environ['OFF']) == snapshot\n",
    )

    def failed(off, *flags):
        monkeypatch.setenv("OFF", off)
        tests = ("test_own.py::test_pinned", "test_own.py::test_other")
        lines = rm("--rm-model=py:r.py:score", *tests, *flags).output.splitlines()
        return [line.split()[1].partition("::")[2] for line in lines if line.startswith("FAILED")]

    assert failed("0", "--snapshot-update") == []
    assert failed("0.03") == ["test_other"]
    assert failed("0.2") == ["test_pinned", "test_other"]


@pytest.mark.parametrize(
    ("old", "new", "matches"),
    [
        ([1.0, -2.5e-07], [1.005, 3e-07], True),
        ({"a": 100.0}, {"a": 100.9}, True),
        ({"a": 100.0}, {"a": 102.0}, False),
        ({"a": 1.0}, {"b": 1.0}, False),
        ([1.0], [1.0, 1.0], False),
        (1000, 1001, False),
        ("version 1.001", "version 1.002", False),
        (1.0, float("nan"), False),
    ],
)
def test_only_floats_have_a_tolerance(old, new, matches):
    extension = ScoreExtension()
    old, new = extension.serialize(old), extension.serialize(new)
    assert extension.matches(serialized_data=new, snapshot_data=old) == matches


def test_the_tolerance_can_be_set():
    for absolute, matches in ((0.5, True), (0.1, False)):
        extension = ScoreExtension.within(absolute=absolute)()
        assert extension.matches(serialized_data="1.0", snapshot_data="1.3") == matches
