"""Faults planted in a checkpoint, or in a loopback server that runs that same checkpoint."""

import pytest

from tests.models.local import tiny
from tests.support.served_servers import VLLMServer

pytestmark = pytest.mark.slow


def serving(folder, change=lambda ids: ids, *, after=lambda score: score, skip_pad=True):
    network, words = tiny.reloaded(folder)
    if not skip_pad:
        network.config.pad_token_id = None

    def reward(text):
        ids = words(text, add_special_tokens=False)["input_ids"]
        return after(tiny.logits(network, change(ids)).item())

    # Room for all but the doctor's long inputs, which would be slow.
    return VLLMServer(reward, tokenizer=words, limit=2000)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.decoder(tmp_path_factory.mktemp("rm"))


@pytest.mark.parametrize(
    ("kind", "head", "pad"),
    [
        ("hf", "SequenceClassification", "<pad>"),
        ("hf", "SequenceClassification", "</s>"),
        ("hf", "SequenceClassification", None),
        ("dpo", "CausalLM", None),
        ("prm", "TokenClassification", "<pad>"),
    ],
)
@pytest.mark.parametrize("max_length", [512, 2000])
def test_a_sound_checkpoint_passes(doctor, tmp_path, kind, head, pad, max_length):
    folder = tiny.decoder(tmp_path, head, pad=pad)
    report = doctor({"model": f"{kind}:{folder}", "max_length": max_length})
    assert report.code == 0, report.output
    assert {"tokens", "repeat", "batching", "padding", "ending", "truncation"} <= {
        *report.checks("ok")
    }
    assert "<s>=1 " in report.output
    assert ("EOS is also the pad token" in report.text) == (pad == "</s>")


def test_a_faithful_server_agrees_with_its_checkpoint(doctor, checkpoint):
    with serving(checkpoint) as server:
        report = doctor(f"hf:{checkpoint}", "--against", "vllm:rm", "--rm-base-url", server.url)
    assert report.code == 0, report.output
    assert "agree on 13 inputs" in report.text


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"change": lambda ids: [ids[0], *ids]}, "adds a second BOS"),
        ({"change": lambda ids: ids[1:]}, "leaves out BOS"),
        ({"change": lambda ids: ids[:-1]}, "leaves out the closing EOS"),
        ({"change": lambda ids: [*ids, ids[-1]]}, "adds a closing EOS"),
        ({"after": lambda score: 1 / (1 + 2.718281828**-score)}, "applies a sigmoid"),
        ({"after": lambda score: 2 * score + 1}, "multiplies each score by 2 and adds 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_of_a_disagreement_is_named(doctor, checkpoint, fault, cause):
    with serving(checkpoint, **fault) as server:
        report = doctor("vllm:rm", "--base-url", server.url, "--against", f"hf:{checkpoint}")
    report.assert_failed(["against"], f"vllm:rm {cause}")


def test_a_server_that_reads_at_eos_where_training_did_not(doctor, tmp_path):
    folder = tiny.decoder(tmp_path, pad="</s>")
    with serving(folder, skip_pad=False) as server:
        served = {"model": "vllm:rm", "base_url": server.url}
        report = doctor(served, "--against", f"hf:{folder}")
        fixed = doctor(served, "--against", {"model": f"hf:{folder}", "pooling": "last"})
    report.assert_failed(["against"], "reads the reward at the closing EOS")
    assert fixed.code == 0


def test_other_weights_get_no_made_up_cause(doctor, checkpoint, tmp_path):
    with serving(tiny.decoder(tmp_path, seed=1)) as server:
        report = doctor("vllm:rm", "--base-url", server.url, "--against", f"hf:{checkpoint}")
    report.assert_failed(["against"], "the same weights")
    assert "Likely cause" not in report.text


def test_the_inputs_that_disagree_are_shown(doctor, checkpoint, tmp_path):
    trimming = tmp_path / "trim.jinja"
    trimming.write_text(tiny.TEMPLATE.replace("turn.content", "turn.content | trim"))
    other = {"model": f"hf:{checkpoint}", "chat_template": str(trimming)}
    report = doctor(f"hf:{checkpoint}", "--against", other)
    report.assert_failed(["against"])
    (row,) = [line for line in report.output.splitlines() if line.endswith("differs")]
    assert "white space" in row


def test_a_template_that_writes_bos_twice(doctor, tmp_path):
    folder = tiny.decoder(tmp_path, template="{{ bos_token }}" + tiny.TEMPLATE)
    doctor(f"hf:{folder}").assert_failed(["tokens"], "starts with <s> twice")
    with serving(folder) as server:
        served = {"model": "vllm:rm", "base_url": server.url, "tokenizer": str(folder)}
        doctor(served).assert_failed(["tokens"], "starts with <s> twice")


def test_an_input_with_no_closing_eos(doctor, tmp_path):
    spec = f"hf:{tiny.decoder(tmp_path, template=None)}"
    report = doctor({"model": spec, "add_eos": False}, "--against", spec)
    report.assert_failed(["against"], "No EOS or other special token", "leaves out the closing EOS")


def test_a_reward_read_at_the_first_eos(doctor, checkpoint):
    """What looking for the first pad token does, once a single turn is spared."""

    def to_the_first_reply(ids):
        return ids[: [index for index, token in enumerate(ids) if token == ids[-1]][1] + 1]

    with serving(checkpoint, to_the_first_reply) as server:
        report = doctor("vllm:rm", "--base-url", server.url)
    report.assert_failed(["ending"], "the reward is read before the response")


def test_own_code_that_reads_the_padding(doctor, tmp_path):
    folder = tiny.with_own_code(tiny.decoder(tmp_path), "-1")
    report = doctor({"model": f"hf:{folder}", "trust_remote_code": True})
    assert "padding" in report.checks("warn")


def test_a_checkpoint_with_no_head_or_another(doctor, tmp_path):
    language_model = tiny.decoder(tmp_path / "lm", "CausalLM")
    doctor(f"hf:{language_model}").assert_failed(["load"], "no trained head")
    tiny.edit_weights(language_model, lambda w: w | {"value_head.weight": tiny.torch.ones(1, 16)})
    doctor(f"hf:{language_model}").assert_failed(["load"], "value_head.weight")


def test_a_policy_that_is_its_own_reference(doctor, tmp_path):
    folder = tiny.decoder(tmp_path, "CausalLM")
    report = doctor({"model": f"dpo:{folder}", "reference": str(folder)})
    report.assert_failed(["scores"], "Every response scores 0")
