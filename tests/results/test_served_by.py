import json

import pytest

from tests.support.fixtures import knows_best, sample_of
from tests.support.judge_server import JudgeServer, completion


@pytest.fixture
def serve(project):
    """Runs a judge on 40 pairs. `names(call)` gives the model and the fingerprint of a reply."""
    project.pairs(range(40))
    with JudgeServer() as server:

        def run(names, wrong=(), **options):
            def script(call):
                right = knows_best(call)
                flipped = "[[B]]" if right == "[[A]]" else "[[A]]"
                reply = completion(flipped if sample_of(call) in wrong else right)
                return reply | dict(zip(("model", "system_fingerprint"), names(call), strict=True))

            server.script = script
            price = {"input": 1, "output": 1}
            return project.run(
                {"model": "judge", "base_url": server.url, "price": price}, **options
            )

        yield run


def test_a_comparison_says_that_another_model_answered(project, serve):
    old = serve(lambda call: ("judge-0513", "fp_a"), name="prod", snapshot_update=True)
    assert old["provenance"]["served_by"] == [
        {"requested": "judge", "model": "judge-0513", "system_fingerprint": "fp_a"}
    ]
    new = serve(lambda call: ("judge-0806", "fp_b"), range(2), baseline="prod", results="new")
    said = "the baseline was served by judge-0513 (fp_a), and this run by judge-0806 (fp_b)."
    assert (new.verdict, said in new.reason) == ("inconclusive", True)
    assert new.regression["changed_settings"] == [
        {"setting": "served_by", "baseline": "judge-0513 (fp_a)", "value": "judge-0806 (fp_b)"}
    ]
    assert "Next: Pin the model version" in repr(new)
    assert "served_by, from judge-0513 (fp_a)" in project.command("diff", "prod", "new").out
    same_name = serve(lambda call: ("judge-0513", "fp_b"), baseline="prod")
    assert (same_name.verdict, "judge-0513 (fp_b)" in same_name.reason) == ("pass", True)
    recorded = serve(lambda call: ("judge-0806", None), name="prod", snapshot_update=True)
    assert "served by judge-0513 (fp_a), and now by judge-0806" in recorded.notices[-1]


@pytest.mark.parametrize("fingerprint", [lambda n: f"fp_{n}", lambda n: f"fp_{n % 2}"])
def test_fingerprints_that_change_from_call_to_call_are_no_news(project, serve, fingerprint):
    def names(call):
        return "judge-0513", fingerprint(call.number)

    serve(names, name="prod", snapshot_update=True)
    recorded = project.snapshot("prod").read_text()
    again = serve(names, baseline="prod", name="prod", snapshot_update=True)
    assert (again.regression["changed_settings"], again.reason) == ([], "The gate passed.")
    assert project.snapshot("prod").read_text() == recorded
    assert len(json.loads(recorded)["provenance"]["served_by"]) <= 2


def test_a_run_says_when_it_met_several_models_also_from_the_cache(serve):
    serve(lambda call: ("old", None), version="1", max_samples=10)
    mixed = serve(lambda call: ("new", None), version="1")
    assert "Several models answered as judge: new, old." in mixed.reason
    assert "Several" not in serve(lambda call: ("new", None), version="1", fresh=True).reason


def test_shards_add_up_their_models_and_costs(project, serve):
    for number in (1, 2):
        serve(lambda call, n=number: (f"v{n}", "fp"), shard=f"{number}/2", results=f"s/{number}")
    merged = project.command("merge", "s", "--results=whole")
    assert "Several models answered as judge: v1, v2." in merged.out
    cost = json.loads((project.path / "whole/pairs.json").read_text())["cost_per_1000_rows"]
    assert cost == pytest.approx(1000 * serve(lambda call: ("v1", "fp"))["cost"] / 40)


def test_a_servers_names_stay_short_text_without_keys(serve, monkeypatch):
    monkeypatch.setenv("RMTESTS_API_KEY", key := "sk-" + "a1B2" * 10)
    result = serve(lambda call: (f"\x1b[2J{key}{call.number}" + "x" * 9000, {"odd": 1}))
    entries = result["provenance"]["served_by"]
    assert max(len(entry["model"]) for entry in entries) < 300
    assert not any(text in json.dumps(entries) for text in (key, "\\u001b", "odd"))
    assert len(entries) <= 20
