"""Whole pytest runs: tiny checkpoints for the bookkeeping, real models on the public data."""

import json

import pytest

import rmtests
from tests.models.local import tiny

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LANGUAGE_MODEL = "distilbert/distilgpt2"


def on_the_hub(name):
    try:
        tiny.built(f"hf:{name}").checkpoint.base.fetch_weights()
    except rmtests.UsageError as error:
        pytest.skip(f"it needs a download: {error}")
    return name


def pairs(rm, *rows):
    lines = [
        json.dumps(dict(zip(("prompt", "chosen", "rejected"), row, strict=True))) for row in rows
    ]
    return f"pairs={rm.write('pairs.jsonl', chr(10).join(lines))}"


def test_a_real_cross_encoder_on_rmbench(rm, shared_data):
    path = shared_data / "rm-bench" / "chat_filtered.json"
    spec = f"hf:{on_the_hub(CROSS_ENCODER)}"
    run = rm("--rm-model", spec, "--rm-bench", f"rmbench={path}", "--rm-max-samples", 2)
    assert run.ret == 0, run.output
    assert run.json("rmbench")["overall_accuracy"]["valid_samples"] == 2

    network, words = tiny.reloaded(CROSS_ENCODER)
    concise = [case for case in run.cases if case["id"].endswith("c0r0")]
    assert len(concise) == 2
    for case in concise:
        for text, answer in zip(case["chosen"] + case["rejected"], case["answers"], strict=True):
            pair = words(case["prompt"], text)
            alone = tiny.logits(network, pair["input_ids"], token_type_ids=pair["token_type_ids"])
            assert answer["score"] == pytest.approx(alone.item(), abs=1e-3)


def test_a_real_language_model_as_an_implicit_reward(rm, shared_data):
    path = shared_data / "rm-bench" / "chat_filtered.json"
    spec = {"model": f"dpo:{on_the_hub(LANGUAGE_MODEL)}", "max_length": 128}
    run = rm("--rm-model", spec, "--rm-bench", f"rmbench={path}", "--rm-max-samples", 1)
    assert run.ret == 0, run.output
    assert run.json("rmbench")["coverage"] == 1
    # For English, a small model's loss is a few nats a token. One token off, it is over 8.
    assert all(-6 < answer["score"] < -1 for case in run.cases for answer in case["answers"])


def test_a_real_language_model_on_processbench(rm, shared_data):
    path = shared_data / "processbench" / "gsm8k.json"
    spec = {"model": f"prm:{on_the_hub(LANGUAGE_MODEL)}", "convention": "math-shepherd"}
    run = rm("--rm-model", spec, "--rm-bench", f"processbench={path}", "--rm-max-samples", 2)
    assert run.ret == 0, run.output
    assert len(run.cases) == 2
    for case in run.cases:
        scores = case["answers"][0]["step_scores"]
        assert len({*scores}) == len(case["steps"])
        assert all(0 < score < 1 for score in scores)


def test_truncation_is_counted_and_never_a_silent_tie(rm):
    long = "a " * 600
    bench = pairs(rm, (long, "Yes.", "No."), ("one", long + "Yes.", long + "No."))
    run = rm("--rm-model", f"hf:{tiny.decoder(rm.path / 'rm')}", "--rm-bench", bench)
    long_prompt, long_responses = (case["outcome"] for case in run.cases)
    assert long_prompt in ("correct", "wrong")
    assert long_responses == "unscored"
    assert run.json("pairs")["truncated"] >= 3
    assert run.verdict == "invalid"


def test_the_weights_load_once_whatever_the_workers(rm):
    folder = tiny.with_own_code(tiny.decoder(rm.path / "rm"), "attention_mask.sum(-1) - 1")
    with (folder / "own.py").open("a") as code:
        code.write(
            "    @classmethod\n"
            "    def from_pretrained(cls, *args, **options):\n"
            f"        with open({str(rm.path / 'loads')!r}, 'a') as loads: loads.write('x')\n"
            "        return super().from_pretrained(*args, **options)\n"
        )
    bench = pairs(rm, *[(f"q{n}", "Yes.", "No.") for n in range(6)])
    spec = {"model": f"hf:{folder}", "trust_remote_code": True}
    # These random weights are below chance, which only a gate on a metric allows.
    gates = ["--rm-gate=pairs.valid_samples==6", "--rm-gate=pairs.accuracy>=0"]
    run = rm("--rm-model", spec, "--rm-bench", bench, "-n", 2, *gates)
    assert run.ret == 0, run.output
    assert (rm.path / "loads").read_text() == "x"


def test_the_cache_serves_the_same_weights_and_no_others(rm):
    bench, folder = pairs(rm, ("one", "Yes.", "No.")), tiny.decoder(rm.path / "rm")

    def evaluate():
        result = rmtests.evaluate(f"hf:{folder}", bench)
        return result["cached"], result["overall_accuracy"]["margin"]

    cached, margin = evaluate()
    assert cached == 0
    assert evaluate() == (2, margin)
    tiny.edit_weights(folder, lambda w: w | {"score.weight": -w["score.weight"]})
    assert evaluate() == (0, pytest.approx(-margin))


def test_a_dry_run_loads_no_weights(rm):
    folder = tiny.decoder(rm.path / "rm")
    (folder / "model.safetensors").write_text("not weights")
    run = rm("--rm-model", f"hf:{folder}", "--rm-bench", "starter", "--rm-dry-run")
    assert run.ret == 0, run.output


@pytest.mark.parametrize(
    ("kind", "head", "bench", "words"),
    [
        ("hf", "CausalLM", "starter", "no trained head"),
        ("prm", "TokenClassification", "starter", "only rates steps"),
        ("hf", "SequenceClassification", "steps=steps.jsonl", "steps"),
    ],
)
def test_a_model_that_cannot_do_the_benchmark_is_refused(rm, kind, head, bench, words):
    rm.write("steps.jsonl", '{"problem": "one", "steps": ["two"], "label": -1}')
    spec = f"{kind}:{tiny.decoder(rm.path / 'rm', head)}"
    rm("--rm-model", spec, "--rm-bench", bench).assert_refused(words)
