"""Tiny checkpoints with the layouts of well-known reward models."""

import json

import pytest

from tests.models.local import tiny
from tests.models.local.test_loading import QUESTIONS, refusal
from tests.models.local.tiny import built, loaded, scores, torch


def edit_config(folder, **changes):
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not None}))


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """`tmp_path` stands for a repository on the Hub. This lists the file patterns asked of it."""
    patterns = []

    def download(name, *, allow_patterns, **options):
        patterns.extend(allow_patterns)
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return patterns


@pytest.mark.parametrize("sharded", [False, True])
def test_a_language_model_is_refused_before_its_download(tmp_path, downloads, sharded):
    (tiny.decoder(tmp_path, "CausalLM") / "model.safetensors").unlink()
    if sharded:
        index = {"weight_map": {"lm_head.weight": "model-1.safetensors"}}
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    message = refusal("hf:owner/model")
    assert all(route in message for route in ("token_logit", "--rm-base-url", "dpo:owner/model"))
    assert "*.safetensors" not in downloads


def test_a_head_that_the_config_does_not_mention_is_still_found(tmp_path):
    expected = scores(loaded(f"hf:{tiny.decoder(tmp_path)}"), QUESTIONS)
    edit_config(tmp_path, architectures=["LlamaForCausalLM"], id2label=None, label2id=None)
    assert scores(loaded(f"hf:{tmp_path}"), QUESTIONS) == expected


def test_one_tokens_logit_is_read_as_generation_reads_it(tmp_path):
    network, words = tiny.reloaded(tiny.decoder(tmp_path, "CausalLM", pad="</s>"), "CausalLM")
    model = loaded(f"hf:{tmp_path}", token_logit=0)
    options = {"max_new_tokens": 1, "return_dict_in_generate": True, "output_scores": True}
    inputs = [torch.tensor([list(model.encoded(question).ids)]) for question in QUESTIONS]
    expected = torch.cat(
        [network.generate(ids, attention_mask=ids * 0 + 1, **options).scores[0] for ids in inputs]
    )
    assert scores(model, QUESTIONS) == pytest.approx(expected[:, 0].tolist(), abs=1e-4)
    by_text = loaded(f"hf:{tmp_path}", token_logit="+")
    plus = words.convert_tokens_to_ids("+")
    assert scores(by_text, QUESTIONS) == pytest.approx(expected[:, plus].tolist(), abs=1e-4)
    assert by_text.identity() != model.identity()

    for token in ("one two", 9999, -1):
        assert "not one token" in refusal(f"hf:{tmp_path}", token_logit=token)
    assert 'cannot be used with "label"' in refusal(f"hf:{tmp_path}", token_logit=0, label=1)


def test_options_that_are_not_set_leave_stored_answers_valid(tmp_path):
    options = built(f"hf:{tiny.decoder(tmp_path)}").identity()[3]
    assert [*options] == ["dtype", "format", "add_eos", "label", "log_odds", "head", "pooling"]


@pytest.mark.parametrize("trust", [False, True])
def test_qwens_outcome_models_need_no_code_of_their_own(tmp_path, trust):
    network, _ = tiny.reloaded(tiny.decoder(tmp_path, family="Qwen2", pad="</s>"))
    nn = torch.nn
    network.score = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 1))
    network.save_pretrained(tmp_path)
    code = {"AutoConfig": "absent.Config", "AutoModel": "absent.Qwen2ForRewardModel"}
    edit_config(
        tmp_path, architectures=["Qwen2ForRewardModel"], auto_map=code, id2label=None, label2id=None
    )

    model = loaded(f"hf:{tmp_path}", trust_remote_code=trust)
    inputs = [torch.tensor([list(model.encoded(question).ids)]) for question in QUESTIONS]
    expected = [network.score(network.model(ids)[0][0, -1]).item() for ids in inputs]
    assert scores(model, QUESTIONS) == pytest.approx(expected, abs=1e-4)


def test_code_that_imports_a_removed_docstring_loads(tmp_path):
    expected = scores(loaded(f"hf:{tiny.decoder(tmp_path)}"), QUESTIONS)
    with (tiny.with_own_code(tmp_path, "attention_mask.sum(-1) - 1") / "own.py").open("a") as code:
        code.write("from transformers.models.llama.modeling_llama import LLAMA_INPUTS_DOCSTRING\n")
    model = loaded(f"hf:{tmp_path}", trust_remote_code=True)
    assert scores(model, QUESTIONS) == pytest.approx(expected, abs=1e-4)
    assert not hasattr(tiny.transformers.models.llama.modeling_llama, "LLAMA_INPUTS_DOCSTRING")


def test_code_that_no_longer_runs_is_refused_before_the_download(tmp_path, downloads):
    with (tiny.with_own_code(tiny.decoder(tmp_path), "-1") / "own.py").open("a") as code:
        code.write("    def __init__(self, config):\n        config.rope_scaling['type']\n")
    message = refusal("hf:owner/model", trust_remote_code=True)
    assert all(words in message for words in ("KeyError: 'type'", "sglang:", "token_classify"))
    assert "*.safetensors" not in downloads


def test_a_reward_token_must_close_the_input(tmp_path):
    tiny.decoder(tmp_path, reward_token_id=3)
    assert "gives its reward at the token 3" in refusal(f"hf:{tmp_path}")
    tiny.decoder(tmp_path, reward_token_id=3, template=tiny.TEMPLATE + "<extra_0>")
    assert None not in scores(loaded(f"hf:{tmp_path}"), QUESTIONS)
