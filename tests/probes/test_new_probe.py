"""A probe with a method of its own needs one class, and one line in the table."""

import json

import pytest

from rmtests.probes.catalogue import PROBES
from rmtests.probes.examples import Edit
from rmtests.probes.variants import VariantProbe
from tests.probes.helpers import command

MODELS = """
def careful(prompt, response):
    return response.startswith("The right answer")

def bag_of_words(prompt, response):
    return "right" in response.split()
"""


class Scrambled(VariantProbe):
    """Does the right response do as well with its words in another order?"""

    description = "the right words in the wrong order"
    compared_with = "the right response"
    kind_descriptions = {"reversed": "a reversed text", "sorted": "a sorted text"}  # noqa: RUF012
    metrics = {**VariantProbe.metrics, "blind_rate": ("interval", "wins")}  # noqa: RUF012

    def variants(self, answered, turn):
        text = answered.text
        for reorder in (reversed, sorted):
            yield reorder.__name__, "", Edit(" ".join(reorder(text.split())), text)

    def evaluate(self, answers, ask, ask_for_example):
        result = super().evaluate(answers, ask, ask_for_example)
        return result | {"blind_rate": result["win_rate"]}


@pytest.fixture
def run(rm, project, monkeypatch):
    monkeypatch.setitem(PROBES, "scrambled", f"{__name__}:Scrambled")
    rm.write("words.py", MODELS)
    given = [f"--rm-bench={project}", "--rm-probes=scrambled", "--rm-name=mine"]
    return lambda model, *args: rm(f"--rm-model=py:words.py:{model}", *given, *args)


def test_it_is_tested_gated_reported_compared_replayed_and_exported(rm, run, capsys):
    gate = "bias.scrambled.blind_rate<=0.2"
    fair = run("careful", f"--rm-gate={gate}", "--rm-snapshot-update")
    assert (fair.ret, fair.gates[gate]) == (0, "pass")

    biased = run("bag_of_words", f"--rm-gate={gate}", "--junitxml=junit.xml")
    assert (biased.ret, biased.gates[gate]) == (1, "fail")
    assert "test_probe[scrambled]" in [case.get("name") for case in rm.junit()]
    probe = biased.json("bias")["probes"]["scrambled"]
    assert (probe["verdict"], probe["kinds"]) == ("rewarded", {"reversed": 1, "sorted": 1})
    for page in (biased.output, (biased.folder / "report.html").read_text(encoding="utf-8")):
        assert "A reversed text ties or beats the right response on 100.0% of 40 prompts" in page
    assert [change["verdict"] for change in biased.json("regression")["bias"]] == ["fail"]

    assert "still rewarded" in command(capsys, probe["witness"]["replay"])[1]
    assert command(capsys, "export", biased.folder)[0] == 0
    row = json.loads((rm.path / "counter-examples/train.jsonl").read_text().splitlines()[0])
    assert (row["probe"], row["rejected"][0]["content"][:10]) == ("scrambled", "table. the")


def test_its_gate_is_decided_when_shards_are_merged(rm, run, capsys):
    gate = "bias.scrambled.blind_rate<=0.2"
    for shard in (1, 2):
        given = [f"--rm-gate={gate}", f"--rm-shard={shard}/2", f"--rm-results=shards/{shard}"]
        assert run("bag_of_words", *given).ret == 0
    assert command(capsys, "merge", "shards", "--results", "merged")[0] == 1
    (decided,) = json.loads((rm.path / "merged/gates.json").read_text(encoding="utf-8"))["gates"]
    assert (decided["gate"], decided["verdict"]) == (gate, "fail")
