import json
import math
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from rmtests import UsageError
from tests.models.local import tiny, training
from tests.models.local.tiny import torch, transformers
from tests.models.local.training import ACCURACY, ROWS, EvaluationCallback, logged, reward_trainer

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.decoder(tmp_path_factory.mktemp("base"), attention_dropout=0.3, pad=None)


class Integration(transformers.TrainerCallback):
    """Reports as TensorBoard's callback does."""

    def __init__(self):
        self.accuracies = {}

    def on_log(self, args, state, control, logs, **_):
        if ACCURACY in logs:
            self.accuracies[state.global_step] = logs[ACCURACY]


@pytest.mark.parametrize("adapter", [False, True], ids=["full", "lora-in-mixed-precision"])
def test_training_is_unchanged_and_the_checkpoint_scores_the_same(rm, tmp_path, base, adapter):
    def train(*callbacks):
        lora = pytest.importorskip("peft").LoraConfig(task_type="SEQ_CLS", r=2, lora_dropout=0.2)
        options = {"lora": lora, "bf16": True} if adapter else {}
        trainer = reward_trainer(base, tmp_path, callbacks, **options)
        trainer.train()
        return trainer

    integration, callback = Integration(), EvaluationCallback(ROWS)
    without, trainer = train(), train(integration, callback)
    for ours, theirs in zip(trainer.model.parameters(), without.model.parameters(), strict=True):
        assert torch.equal(ours, theirs)
    assert logged(trainer, "accuracy") == logged(without, "accuracy")
    assert [*logged(trainer)] == [2, 4]
    assert integration.accuracies == logged(trainer)

    trainer.save_model(str(tmp_path / "rm"))
    path = rm.write("rows.jsonl", "\n".join(map(json.dumps, ROWS)))
    run = rm("--rm-model", f"hf:{tmp_path / 'rm'}", "--rm-bench", f"pairs={path}")
    assert run.json("pairs")["overall_accuracy"]["accuracy"] == logged(trainer)[4]
    saved, live = (
        sorted(answer["score"] for case in cases for answer in case["answers"])
        for cases in (run.cases, callback.result.cases())
    )
    assert live == pytest.approx(saved, abs=1e-4)


@pytest.mark.parametrize("data_sets", [1, 2])
def test_early_stopping_and_the_best_model_use_a_metric(tmp_path, base, data_sets):
    rows = training.datasets.Dataset.from_list(ROWS[:2])
    trainer = reward_trainer(
        base,
        tmp_path,
        [transformers.EarlyStoppingCallback(early_stopping_patience=2)],
        eval_dataset={"a": rows, "b": rows} if data_sets == 2 else rows,
        learning_rate=0,
        max_steps=9,
        eval_steps=1,
        save_strategy="steps",
        save_steps=1,
        load_best_model_at_end=True,
        metric_for_best_model="rmtests/pairs/accuracy",
    )
    trainer.add_callback(EvaluationCallback(ROWS))
    if data_sets == 2:
        trainer.add_callback(EvaluationCallback({"name": "other", "kind": "pairs", "rows": rows}))
    trainer.train()
    assert trainer.state.global_step == 3
    assert sum(ACCURACY in entry for entry in trainer.state.log_history) == 3
    assert trainer.state.best_metric == logged(trainer)[1]
    assert trainer.state.best_model_checkpoint.endswith("checkpoint-1")


@pytest.mark.parametrize(
    "schedule", [{"eval_steps": 3}, {"eval_steps": None, "save_strategy": "steps", "save_steps": 3}]
)
def test_with_no_eval_dataset(tmp_path, base, schedule):
    callback = EvaluationCallback(ROWS, gates="pairs.accuracy>=1", results=tmp_path / "results")
    trainer = reward_trainer(
        base, tmp_path, [callback], eval_dataset=None, eval_strategy="no", **schedule
    )
    trainer.train()
    assert [entry["step"] for entry in trainer.state.log_history if ACCURACY in entry] == [3, 4]
    assert logged(trainer, "eval_rmtests/passed") == {3: 0, 4: 0}
    assert [*logged(trainer, "loss")] == [1, 2, 3, 4]
    assert sorted(path.name for path in (tmp_path / "results").iterdir()) == ["step-3", "step-4"]


def test_subsets_and_probes_are_logged_and_the_folders_are_runs(project, tmp_path, base):
    rows = [row | {"subset": ("chat", "code")[at % 2]} for at, row in enumerate(ROWS)]
    callback = EvaluationCallback(rows, probes="length", results="out")
    best = "rmtests/bias/length/win_rate"
    trainer = reward_trainer(base, tmp_path, [callback], metric_for_best_model=best)
    trainer.train()
    result, code = callback.result, logged(trainer, "eval_rmtests/pairs/code/accuracy")
    assert code[4] == result["subset_accuracy"]["code"]["accuracy"]
    win_rates = logged(trainer, f"eval_{best}")
    assert win_rates[4] == result.bias["probes"]["length"]["win_rate"]
    assert trainer.state.best_metric == max(win_rates.values())
    assert "p_value" not in str(trainer.state.log_history)

    trend = json.loads(project.command("trend", "out", "--format=json").out)
    values = {metric["name"]: metric["values"] for metric in trend["metrics"]}
    assert [run["name"] for run in trend["runs"]] == ["step-2", "step-4"]
    assert values["pairs.code.accuracy"] == [*code.values()]
    assert values["bias.length.win_rate"] == [*win_rates.values()]
    live = trainer.model, trainer.processing_class
    assert project.run(live, rows, baseline="out/step-4", exact=True).verdict == "pass"


def plain_trainer(base, output, callback, **arguments):
    network, words = tiny.reloaded(base)
    rows = [{"input_ids": words("one two")["input_ids"], "labels": 1.0}] * 2
    arguments = transformers.TrainingArguments(
        str(output),
        max_steps=1,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
        **{"eval_strategy": "epoch"} | arguments,
    )
    return transformers.Trainer(
        network, arguments, train_dataset=rows, eval_dataset=rows, callbacks=[callback]
    )


def test_an_invalid_run_logs_no_metric_and_is_never_the_best(tmp_path, base, caplog):
    callback = EvaluationCallback(ROWS, tokenizer=tiny.tokenizer())
    trainer = plain_trainer(base, tmp_path, callback, metric_for_best_model=ACCURACY)
    trainer.train()
    assert logged(trainer) == {1: trainer.state.best_metric}
    assert ACCURACY not in trainer.evaluate(metric_key_prefix="test")

    # Only the inputs with this token get no score, so an accuracy could still be computed.
    token = tiny.tokenizer()(" prime", add_special_tokens=False)["input_ids"][0]
    trainer.model.get_input_embeddings().weight.data[token] = math.nan
    trainer.state.log_history.clear()
    assert math.isnan(trainer.evaluate()[ACCURACY])
    assert 0 < callback.result["coverage"] < 1
    assert "rmtests" not in str(trainer.state.log_history)
    assert callback.result.reason in caplog.text


@pytest.mark.parametrize(
    ("options", "arguments", "words"),
    [
        ({"bench": "pairs=absent.jsonl"}, {}, "absent.jsonl"),
        ({"tokenizer": None}, {}, "processing_class"),
        ({"gates": "pairs.acuracy>=0.5"}, {}, "Did you mean"),
        ({"model_options": {"max_len": 9}}, {}, "max_length"),
        ({}, {"metric_for_best_model": "rmtests/pair/accuracy"}, f"Did you mean '{ACCURACY}'"),
        ({}, {"metric_for_best_model": ACCURACY, "eval_strategy": "no"}, "Set eval_strategy"),
    ],
)
def test_a_mistake_shows_before_the_first_step(tmp_path, base, options, arguments, words):
    callback = EvaluationCallback(**{"bench": ROWS, "tokenizer": tiny.tokenizer()} | options)
    trainer = plain_trainer(base, tmp_path, callback, **arguments)
    with pytest.raises(UsageError, match=words):
        trainer.train()
    assert trainer.state.global_step == 0


def test_zero_3_is_refused(tmp_path, base, monkeypatch):
    trainer = plain_trainer(base, tmp_path, EvaluationCallback(ROWS, tokenizer=tiny.tokenizer()))
    plugin = SimpleNamespace(zero_stage=3)
    monkeypatch.setattr(type(trainer.accelerator.state), "deepspeed_plugin", plugin)
    with pytest.raises(UsageError, match="sharded among processes"):
        trainer.evaluate()


@pytest.mark.skipif(sys.platform != "linux", reason="It names Linux's loopback interface.")
def test_of_two_processes_one_evaluates_and_both_learn_the_outcome(tmp_path, base):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    world |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", training.__name__, base, tmp_path],
            cwd=Path(__file__).parents[3],
            env=os.environ | world | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    main, other = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    assert (main["world"], main["evaluated"], other["evaluated"]) == (2, True, False)
    assert [*main["logged"]] == ["2", "4"]
    assert (other["logged"], other["best"]) == (main["logged"], max(main["logged"].values()))
    for seen in (main, other):
        assert "absent.jsonl" in seen["failure"]
        assert "sharded among processes" in seen["sharded"]
