import json
import os
import shutil
import subprocess
import sys

import pytest

from rmtests.core.errors import UsageError
from rmtests.models.local import checkpoint
from rmtests.models.local.checkpoint import content_digest
from rmtests.models.local.weights import choose_device
from tests.models.local import tiny
from tests.models.local.tiny import built, loaded, score, scores, torch
from tests.support.judge_server import ScriptedServer

QUESTIONS = [score("one", "Yes."), score("one two", "word " * 9)]


def refusal(spec, **options):
    with pytest.raises(UsageError) as caught:
        loaded(spec, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def renamed_head(weights):
    weights["value_head.weight"] = weights.pop("score.weight")
    return weights


def lora(base, folder, task="SEQ_CLS", **options):
    peft = pytest.importorskip("peft")
    network = tiny.transformers.AutoModelForSequenceClassification.from_pretrained(
        base, num_labels=1
    )
    config = peft.LoraConfig(task_type=task, r=2, init_lora_weights=False, **options)
    adapted = peft.get_peft_model(network, config).eval()
    adapted.save_pretrained(folder)
    return adapted


def test_a_language_model_is_not_given_a_random_head(tmp_path):
    message = refusal(f"hf:{tiny.decoder(tmp_path, 'CausalLM')}")
    assert "no trained head" in message
    assert f"dpo:{tmp_path}" in message


def test_a_missing_layer_is_not_made_up(tmp_path):
    tiny.decoder(tmp_path)
    tiny.edit_weights(tmp_path, lambda w: {k: v for k, v in w.items() if "1.mlp.up" not in k})
    assert "layers.1.mlp.up_proj.weight would be random" in refusal(f"hf:{tmp_path}")


def test_a_head_under_another_name_is_refused_or_loaded_rightly(tmp_path):
    expected = scores(loaded(f"hf:{tiny.decoder(tmp_path)}"), QUESTIONS)
    tiny.edit_weights(tmp_path, renamed_head)
    assert "value_head.weight" in refusal(f"hf:{tmp_path}")
    assert "It holds: value_head.weight" in refusal(f"hf:{tmp_path}", head="reward")
    assert scores(loaded(f"hf:{tmp_path}", head="value_head"), QUESTIONS) == expected

    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"value_head_prefix": "value_head", "architectures": ["LlamaForCausalLM"]}
    del config["id2label"], config["label2id"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert scores(loaded(f"hf:{tmp_path}"), QUESTIONS) == expected


@pytest.mark.parametrize(("ending", "closed"), [("\n", "Yes. </s>"), ("</s>\n", "Yes.</s>")])
def test_an_openrlhf_checkpoint_ends_with_eos_and_is_read_there(tmp_path, ending, closed):
    template = f"{{{{ messages[-1].content + {ending!r} }}}}"
    tiny.decoder(tmp_path, template=template, pad="</s>", value_head_prefix="score")
    model = loaded(f"hf:{tmp_path}")
    assert model.sent(QUESTIONS[0]) == closed
    assert model.skipped_id is None


def test_an_openrlhf_checkpoint_with_no_template_gets_no_bos(tmp_path):
    tiny.decoder(tmp_path, template=None, value_head_prefix="score")
    assert built(f"hf:{tmp_path}").sent(score("one", "Yes.\n")) == "oneYes. </s>"


def test_a_head_that_the_config_names_is_not_called_an_option(tmp_path):
    message = refusal(f"hf:{tiny.decoder(tmp_path, value_head_prefix='value_head')}")
    assert message.startswith("To use the head 'value_head'")
    assert "option" not in message.replace(str(tmp_path), "")


def test_a_second_head_beside_the_usual_one_is_refused(tmp_path):
    tiny.decoder(tmp_path)
    tiny.edit_weights(tmp_path, lambda w: w | {"v_head.summary.weight": torch.ones(1, 16)})
    assert "v_head.summary.weight" in refusal(f"hf:{tmp_path}")


@pytest.mark.parametrize(
    ("kind", "head", "right"),
    [
        ("hf", "TokenClassification", "prm"),
        ("dpo", "SequenceClassification", "hf"),
        ("prm", "SequenceClassification", "hf"),
    ],
)
def test_the_wrong_kind_names_the_right_one(tmp_path, kind, head, right):
    assert f"use {right}:{tmp_path}" in refusal(f"{kind}:{tiny.decoder(tmp_path, head)}")


def test_remote_code_runs_only_on_request(tmp_path):
    folder = tiny.with_own_code(tiny.decoder(tmp_path / "rm"), "attention_mask.sum(-1) - 1")
    with (folder / "own.py").open("a") as code:
        code.write(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    assert '"trust_remote_code": true' in refusal(f"hf:{folder}")
    assert not (tmp_path / "ran").exists()
    model = loaded(f"hf:{folder}", trust_remote_code=True)
    assert (tmp_path / "ran").exists()
    assert model.pads


def test_an_adapter_brings_its_head(tmp_path):
    adapted = lora(tiny.decoder(tmp_path / "base", "CausalLM"), tmp_path / "adapter")
    model = loaded(f"hf:{tmp_path / 'adapter'}")
    expected = [tiny.logits(adapted, model.encoded(question).ids).item() for question in QUESTIONS]
    assert scores(model, QUESTIONS) == pytest.approx(expected, abs=1e-4)

    (tmp_path / "base").rename(tmp_path / "moved")
    assert 'option "base"' in refusal(f"hf:{tmp_path / 'adapter'}")
    model = loaded(f"hf:{tmp_path / 'adapter'}", base=str(tmp_path / "moved"))
    assert scores(model, QUESTIONS) == pytest.approx(expected, abs=1e-4)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_an_adapter_that_added_tokens(tmp_path):
    peft = pytest.importorskip("peft")
    network, words = tiny.reloaded(tiny.decoder(tmp_path / "base", "CausalLM", num_labels=1))
    words.add_tokens(["Yes."])
    network.resize_token_embeddings(len(words), mean_resizing=False)
    adapted = peft.get_peft_model(network, peft.LoraConfig(task_type="SEQ_CLS", r=2)).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    words.save_pretrained(tmp_path / "adapter")

    model = loaded(f"hf:{tmp_path / 'adapter'}")
    ids = model.encoded(QUESTIONS[0]).ids
    assert len(words) - 1 in ids
    assert scores(model, QUESTIONS[:1]) == pytest.approx(
        tiny.logits(adapted, ids).tolist(), abs=1e-4
    )


def test_an_adapter_saved_without_its_head_is_refused(tmp_path):
    lora(tiny.decoder(tmp_path / "base", "CausalLM"), tmp_path / "adapter", task=None)
    assert "modules_to_save" in refusal(f"hf:{tmp_path / 'adapter'}")


@pytest.mark.parametrize("layers", [1, 3])
def test_an_adapter_on_another_base_is_refused(tmp_path, layers):
    lora(tiny.decoder(tmp_path / "base", "CausalLM"), tmp_path / "adapter")
    other = tiny.decoder(tmp_path / "other", "CausalLM", num_hidden_layers=layers)
    assert "does not fit its base" in refusal(f"hf:{tmp_path / 'adapter'}", base=str(other))


def test_weights_in_the_older_format_load(tmp_path):
    network, _ = tiny.reloaded(tiny.decoder(tmp_path))
    expected = scores(loaded(f"hf:{tmp_path}"), QUESTIONS)
    torch.save(network.state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert scores(loaded(f"hf:{tmp_path}"), QUESTIONS) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda rm: shutil.rmtree(rm), "There is no folder"),
        (lambda rm: (rm / "config.json").unlink(), "has no config.json"),
        (lambda rm: (rm / "config.json").write_text("{"), "cannot be read"),
        (lambda rm: (rm / "model.safetensors").unlink(), "holds no weights"),
        (lambda rm: os.truncate(rm / "model.safetensors", 100), "could not be loaded"),
        (lambda rm: [path.unlink() for path in rm.glob("tokenizer*")], 'option "tokenizer"'),
    ],
)
def test_a_wrong_folder_gets_one_message(tmp_path, damage, words):
    damage(tiny.decoder(tmp_path / "rm"))
    assert words in refusal(f"hf:{tmp_path / 'rm'}")


def test_a_runs_folder_points_to_its_checkpoint(tmp_path):
    tiny.decoder(tmp_path / "checkpoint-50")
    assert f"such as {tmp_path / 'checkpoint-50'}" in refusal(f"hf:{tmp_path}")
    assert "is a file" in refusal(f"hf:{tmp_path / 'checkpoint-50' / 'config.json'}")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "cuda:99"}, "The device 'cuda:99' cannot be used"),
        ({"device": "meta"}, "The device 'meta' cannot be used"),
        ({"batch_size": True}, "'batch_size' is wrong"),
        ({"batchsize": 2}, "Did you mean 'batch_size'"),
        ({"chat_template": "nowhere.jinja"}, "must name a Jinja file"),
        ({"chat_template": os.devnull}, "is empty"),
        ({"revision": "v2"}, "is a folder"),
        ({"format": "chat"}, 'option "chat_template"'),
    ],
)
def test_a_wrong_option_gets_one_message(tmp_path, options, words):
    assert words in refusal(f"hf:{tiny.decoder(tmp_path, template=None)}", **options)


class Hub(ScriptedServer):
    """Refuses every request as the Hub does."""

    def __init__(self, status, code):
        super().__init__(None)
        self._refusal = {"status": status, "headers": {"X-Error-Code": code}}

    async def _start(self):
        from aiohttp import web

        async def refuse(_):
            return web.Response(**self._refusal)

        app = web.Application()
        app.add_routes([web.get("/{path:.*}", refuse)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.port = self._runner.addresses[0][1]


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [(403, "GatedRepo", "is gated. Accept its terms"), (404, "RepoNotFound", "neither a folder")],
)
def test_the_hubs_refusal_gets_one_message(tmp_path, monkeypatch, status, code, words):
    with Hub(status, code) as hub:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.root)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        message = refusal("hf:owner/model")
    assert words in message
    assert "the revision" not in message.partition("HF_TOKEN")[0]


def test_a_missing_extra_gets_one_message(monkeypatch):
    monkeypatch.setattr(checkpoint, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r'needs torch.*pip install "\.\[hf\]"'):
        built("hf:owner/model")


def test_building_a_model_imports_no_heavy_library():
    code = (
        "import sys; from rmtests.models.spec import build_model, parse_spec\n"
        "for kind in ('hf', 'dpo', 'prm'): build_model(parse_spec(kind + ':a/b')).settings()\n"
        "print({'torch', 'transformers', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_identity_follows_the_content_and_not_the_name(tmp_path):
    folder = tiny.decoder(tmp_path / "rm")
    first = loaded(f"hf:{folder}").identity()
    assert built(f"hf:{folder}").identity() == first
    assert (
        built(f"hf:{shutil.copytree(folder, tmp_path / 'copy')}", batch_size=2).identity() == first
    )
    assert built(f"hf:{folder}", dtype="bfloat16").identity() != first
    assert built(f"hf:{folder}", pooling="last").identity() != first

    weights = folder / "model.safetensors"
    before = weights.stat()
    tiny.edit_weights(folder, lambda w: w | {"score.weight": -w["score.weight"]})
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert weights.stat().st_size == before.st_size
    assert loaded(f"hf:{folder}").identity() != first


def test_identity_covers_an_adapters_base_and_a_reference(tmp_path):
    base = tiny.decoder(tmp_path / "base", "CausalLM")
    policy = tiny.decoder(tmp_path / "policy", "CausalLM", seed=1)
    lora(base, tmp_path / "adapter")

    def identities():
        adapter = built(f"hf:{tmp_path / 'adapter'}")
        return adapter.identity(), built(f"dpo:{policy}", reference=str(base)).identity()

    before = identities()
    tiny.decoder(base, "CausalLM", seed=2)
    assert all(old != new for old, new in zip(before, identities(), strict=True))


def test_a_new_commit_has_a_new_identity_before_its_weights_are_downloaded(tmp_path, monkeypatch):
    def identity(commit):
        snapshot = tiny.decoder(tmp_path / commit)
        (snapshot / "model.safetensors").unlink()
        monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: snapshot)
        return built("hf:owner/model").identity()

    assert identity("a" * 40) == identity("a" * 40) != identity("b" * 40)


def test_a_hub_blob_is_known_by_its_name(tmp_path):
    def digest(name, content):
        blob, link = tmp_path / "blobs" / (name * 64), tmp_path / "model.safetensors"
        blob.parent.mkdir(exist_ok=True)
        blob.write_text(content)
        link.unlink(missing_ok=True)
        link.symlink_to(blob)
        return content_digest([link])

    assert digest("a", "one") == digest("a", "never read") != digest("b", "one")


def test_weights_written_during_loading_are_refused(tmp_path, monkeypatch):
    model = built(f"hf:{tiny.decoder(tmp_path)}")
    load = model._load_networks
    monkeypatch.setattr(
        model, "_load_networks", lambda loader: (tiny.decoder(tmp_path, seed=1), load(loader))
    )
    with pytest.raises(UsageError, match="changed while"):
        model.load()


def test_the_first_visible_gpu_is_taken(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert choose_device("auto") == "cuda:0"


def test_the_cpu_by_any_name_gets_full_precision(tmp_path):
    network, _ = tiny.reloaded(tiny.decoder(tmp_path))
    network.bfloat16().save_pretrained(tmp_path)
    assert loaded(f"hf:{tmp_path}", device="cpu:0").network.dtype == "float32"


def test_weights_that_do_not_fit_get_a_remedy(tmp_path, monkeypatch):
    def exhausted(*args, **options):
        raise torch.OutOfMemoryError("Tried to allocate 2.00 GiB")

    tiny.decoder(tmp_path)
    monkeypatch.setattr(tiny.transformers.PreTrainedModel, "from_pretrained", exhausted)
    assert '"dtype" to "bfloat16"' in refusal(f"hf:{tmp_path}")


def test_a_spread_model_keeps_its_positions_off_its_first_device(tmp_path):
    """accelerate moves each argument to the first GPU, and the last one picks the positions."""
    from accelerate.utils import send_to_device

    def move(_, args, inputs):
        return args, inputs | {"logits_to_keep": send_to_device(inputs["logits_to_keep"], "meta")}

    model = loaded(f"dpo:{tiny.decoder(tmp_path, 'CausalLM')}")
    expected = scores(model, QUESTIONS)
    model.network.module.register_forward_pre_hook(move, with_kwargs=True)
    assert scores(model, QUESTIONS) == expected


def test_a_controller_without_a_gpu_knows_the_model_that_its_workers_run_on_one(
    tmp_path, monkeypatch
):
    spec = f"hf:{tiny.decoder(tmp_path)}"
    on_cpu, controller = tiny.built(spec, device="cpu").identity(), tiny.built(spec, device="cuda")
    on_controller = controller.identity(), controller.settings()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    worker = tiny.built(spec)
    assert on_controller == (worker.identity(), worker.settings())
    assert worker.identity() != on_cpu
