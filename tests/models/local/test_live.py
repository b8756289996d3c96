"""`evaluate((model, tokenizer), rows)` scores as the checkpoint does, and changes nothing."""

import random
from threading import get_ident

import numpy as np
import pytest

import rmtests
from tests.models.local import tiny
from tests.models.local.tiny import torch

ROWS = tiny.pairs(8)


def scores(model, rows=ROWS, **options):
    cases = rmtests.evaluate(model, rows, **options).cases()
    return [answer["score"] for case in cases for answer in case["answers"]]


@pytest.mark.parametrize("make", [tiny.decoder, tiny.encoder])
def test_a_live_model_in_training_scores_as_its_checkpoint(tmp_path, make):
    network, words = tiny.reloaded(make(tmp_path / "rm", attention_dropout=0.5))
    expected = scores(f"hf:{tmp_path / 'rm'}", cache=tmp_path / "cache")
    assert len({*expected}) == 2 * len(ROWS)
    assert scores((network.train(), words)) == pytest.approx(expected, abs=1e-5)


def test_a_live_policy_and_a_live_process_model(tmp_path):
    policy = tiny.decoder(tmp_path / "policy", "CausalLM")
    live = tiny.reloaded(policy, "CausalLM")
    with pytest.raises(rmtests.UsageError, match=r'no trained head.*"kind": "dpo"'):
        scores(live)
    expected = scores(f"dpo:{policy}", cache=tmp_path / "cache")
    assert scores({"model": live, "kind": "dpo"}) == pytest.approx(expected, abs=1e-5)

    prm, steps = (
        tiny.decoder(tmp_path / "prm", "TokenClassification"),
        [tiny.solution("a", "b", "c")],
    )
    model = tiny.loaded(tiny.reloaded(prm, "TokenClassification"))
    assert tiny.answers(model, steps) == tiny.answers(tiny.loaded(f"prm:{prm}"), steps)


def state_of(network, words):
    return {
        "modes": [module.training for module in network.modules()],
        "weights": [(p.data_ptr(), p.requires_grad, p.tolist()) for p in network.parameters()],
        "gradients": [p.grad is not None and p.grad.tolist() for p in network.parameters()],
        "config": dict(vars(network.config)),
        "tokenizer": (words.padding_side, words.chat_template, words.backend_tokenizer.to_str()),
        "random": (random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()),
        "grad mode": torch.is_grad_enabled(),
    }


def test_the_model_is_used_in_place_and_left_as_it_was(tmp_path):
    network, words = tiny.reloaded(tiny.decoder(tmp_path, pad="</s>"))
    network.train().model.layers[0].eval()
    network.config.pad_token_id, words.padding_side = None, "left"
    words(["one", "one two"], truncation=True, max_length=4, padding=True)
    network(torch.tensor([[5, 6]])).logits.sum().backward()
    seen = []
    # The hook draws a random number, as some layers do even in evaluation.
    network.register_forward_pre_hook(lambda own, _: seen.append((own, get_ident(), torch.rand(1))))
    (template := tmp_path / "other.jinja").write_text(tiny.TEMPLATE + "</s>")

    before = state_of(network, words)
    assert None not in scores({"model": (network, words), "chat_template": str(template)})
    assert state_of(network, words) == before
    assert {entry[:2] for entry in seen} == {(network, get_ident())}


def test_no_answer_is_reused_after_the_weights_change(tmp_path):
    live = tiny.reloaded(tiny.decoder(tmp_path / "rm"))
    options = {"cache": tmp_path / "cache", "version": "same"}
    before = scores(live, **options)
    live[0].score.weight.data *= -1
    assert scores(live, **options) == pytest.approx([-score for score in before])


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (lambda model, words: model, "with its tokenizer"),
        (lambda model, words: (words, model), "both from transformers"),
        (lambda model, words: (model, None), "both from transformers"),
        (lambda model, words: (model,), "A tuple must be"),
        (lambda model, words: (None, words), "A tuple must be"),
        (lambda model, words: {"model": (model, words), "device": "cpu"}, "option 'device'"),
        (lambda model, words: {"model": (model, words), "kind": "py"}, '"hf", "dpo" or "prm"'),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, given, words):
    with pytest.raises(rmtests.UsageError, match=words):
        scores(given(*tiny.reloaded(tiny.decoder(tmp_path))))


def test_weights_that_deepspeed_has_partitioned_are_refused(tmp_path):
    network, words = tiny.reloaded(tiny.decoder(tmp_path))
    network.score.weight.ds_id = 0
    with pytest.raises(rmtests.UsageError, match="sharded"):
        scores((network, words))


def test_the_result_says_what_the_template_left_out(tmp_path):
    rows = [row | {"tools": tiny.TOOLS} for row in ROWS[:2]]
    result = rmtests.evaluate(tiny.reloaded(tiny.decoder(tmp_path)), rows)
    assert any("leaves out some or all of the data's tools" in line for line in result.notices)
    assert "leaves out" in repr(result)
