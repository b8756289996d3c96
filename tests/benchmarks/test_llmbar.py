import json

import pytest

from rmtests import UsageError, evaluate
from rmtests.benchmarks.both_orders import LLMBar
from tests.data.files import loaded, write
from tests.support.judge_server import JudgeServer

ROW = {"input": "Sky?", "output_1": "Red.", "output_2": "Blue.", "label": 2}


def test_length_on_the_natural_subset(shared_data):
    result = evaluate("baseline:length", f"llmbar={shared_data}/llmbar")
    assert result["subset_accuracy"]["Natural"]["accuracy"] == pytest.approx(0.56)


def test_gpt_4s_recorded_replies_give_the_published_values(rm, shared_data):
    recorded = shared_data / "llmbar/Natural/evaluators/GPT-4/Vanilla/result.json"
    replies = {}
    for row in json.loads(recorded.read_text(encoding="utf-8")):
        texts, [orders] = (row["output_1"], row["output_2"]), row["results"]
        replies[row["input"], *texts] = orders["swap = False"]["completion"][0]
        replies[row["input"], *texts[::-1]] = orders["swap = True"]["completion"][0]
    options = {"verdict_pattern": r"Output \((a|b)\)", "verdict_labels": {"a": "A", "b": "B"}}
    with JudgeServer(lambda call: replies[call.question, call.a, call.b]) as server:
        run = rm(
            *("--rm-model", json.dumps({"model": "judge", "base_url": server.url, **options})),
            f"--rm-bench=llmbar={shared_data}/llmbar",
        )
    assert run.ret == 0, run.output
    assert len(server.calls) == 200
    metrics = run.json("llmbar")["overall_accuracy"]
    assert [metrics["accuracy"], metrics["consistency"]] == pytest.approx([0.955, 0.95])


def test_only_the_benchmarks_own_files_of_a_clone_are_read(tmp_path):
    for name in [
        "LLMBar/Natural/dataset.json",
        "LLMBar/Natural/evaluators/GPT-4/Vanilla/result.json",
        "LLMBar/Adversarial/GPTOut/dataset.json",
        "Processed/FairEval/dataset.json",
    ]:
        write(tmp_path / "Dataset" / name, json.dumps([ROW]))
    _, samples = loaded(tmp_path, kind=LLMBar, path=".")
    assert [sample.id for sample in samples] == ["GPTOut/row-1", "Natural/row-1"]
    assert (samples[0].chosen, samples[0].context.columns) == (("Blue.",), {})


@pytest.mark.parametrize("label", [0, 3, "a"])
def test_another_label_is_refused(tmp_path, label):
    with pytest.raises(UsageError, match=r"row 2 .*there is no label"):
        loaded(tmp_path, [ROW, ROW | {"label": label}], kind=LLMBar)
