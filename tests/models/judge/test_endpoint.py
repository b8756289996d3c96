"""Providers' addresses are only worked out here. Calls go to loopback alone."""

import json

import pytest

from rmtests.core.errors import UsageError
from rmtests.models.base import FatalError
from rmtests.models.remote.endpoint import PROVIDERS
from tests.models.judge.helpers import PAIR, answer_of, model_of, result_of, through_the_engine
from tests.support.judge_server import JudgeServer, Status, completion

SECRET = "sk-0123456789abcdef"


@pytest.fixture
def every_key(monkeypatch):
    for provider in PROVIDERS:
        monkeypatch.setenv(provider.key_variable, f"secret-{provider.name}")
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, f"secret-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: secret-team")


def route(name, **options):
    model = model_of(name, **options)
    key = model.endpoint.credentials.headers["Authorization"].removeprefix("Bearer ")
    return model.address().removesuffix("/chat/completions"), key


@pytest.mark.usefixtures("every_key")
@pytest.mark.parametrize(
    ("name", "url", "owner"),
    [
        ("gpt-4o-mini", "api.openai.com/v1", "OpenAI"),
        ("o4-mini", "api.openai.com/v1", "OpenAI"),
        ("ft:gpt-4o-mini:team::1", "api.openai.com/v1", "OpenAI"),
        ("claude-sonnet-4-5", "api.anthropic.com/v1", "Anthropic"),
        ("deepseek-v4-flash", "api.deepseek.com/v1", "DeepSeek"),
        ("qwen-max", "dashscope.aliyuncs.com/compatible-mode/v1", "DashScope"),
        ("gemini-2.5-pro", "generativelanguage.googleapis.com/v1beta/openai", "Gemini"),
        ("qwen/qwen3-8b:free", "openrouter.ai/api/v1", "OpenRouter"),
    ],
)
def test_a_name_picks_its_provider(name, url, owner):
    assert route(name) == (f"https://{url}", f"secret-{owner}")


@pytest.mark.usefixtures("every_key")
@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://openrouter.ai/api", "secret-OpenRouter"),
        ("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "secret-DashScope"),
        ("https://ws-1.cn-beijing.maas.aliyuncs.com/compatible-mode/v1", "secret-DashScope"),
        ("https://trial.ap-southeast-1.maas.aliyuncs.com", "secret-DashScope"),
        ("https://cn-hongkong.dashscope.aliyuncs.com", "secret-DashScope"),
        ("http://ws-1.cn-beijing.maas.aliyuncs.com", "no-key"),
        ("https://ws-1.cn-beijing.maas.aliyuncs.com.example.com", "no-key"),
        ("https://ws-1.cn-beijing.notmaas.aliyuncs.com", "no-key"),
        ("https://maas.oss-cn-beijing.aliyuncs.com", "no-key"),
        ("https://dashscope.oss-cn-beijing.aliyuncs.com", "no-key"),
        ("https://1234.cn-beijing.pai-eas.aliyuncs.com", "no-key"),
        ("https://API.openai.com", "secret-OpenAI"),
        ("http://api.openai.com/v1", "no-key"),
        ("https://api.openai.com.example.com/v1", "no-key"),
        ("https://example.com/api.openai.com/v1", "no-key"),
    ],
)
def test_the_url_picks_the_key_whatever_the_name(url, key):
    assert route("gpt-4o", base_url=url)[1] == key


def test_a_dashscope_workspace_may_have_its_key_in_our_variable(monkeypatch):
    origin = "https://ws-1.cn-beijing.maas.aliyuncs.com"
    with pytest.raises(UsageError, match="DASHSCOPE_API_KEY is not set"):
        route("qwen-max", base_url=origin)
    monkeypatch.setenv("RMTESTS_API_KEY", SECRET)
    assert route("qwen-max", base_url=origin) == (f"{origin}/compatible-mode/v1", SECRET)


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("", "/v1"),
        ("/", "/v1"),
        ("/v1/", "/v1"),
        ("/judge", "/judge/v1"),
        ("/v1beta/openai/", "/v1beta/openai"),
        ("/deployments/one/chat/completions", "/deployments/one"),
    ],
)
def test_a_url_with_or_without_v1(typed, path):
    assert route("x", base_url=f"http://127.0.0.1{typed}")[0] == f"http://127.0.0.1{path}"


@pytest.mark.usefixtures("every_key")
@pytest.mark.parametrize("name", ["llama3:8b", "qwen3:8b", "deepseek-r1:7b", "gpt-oss-20b", "./a"])
def test_a_local_models_name_reaches_no_provider(name):
    with pytest.raises(UsageError, match=r"No server is known.*--rm-base-url"):
        model_of(name).load()


@pytest.mark.usefixtures("every_key")
def test_nothing_of_a_providers_goes_to_another_url(server, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: secret\nAuthorization: Bearer secret")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.root}/elsewhere")
    answer_of(model_of("gpt-4o-mini", server))
    assert "secret" not in str(list(server.calls[0].headers.items()))


@pytest.mark.usefixtures("every_key")
def test_openai_base_url_takes_every_name_with_openais_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.root)
    answer_of(model_of("claude-sonnet-4-5"))
    headers = server.calls[0].headers
    assert headers.getall("Authorization") == ["Bearer secret-OpenAI"]
    assert headers["X-Team"] == "secret-team"
    assert "Anthropic" not in str(list(headers.items()))


@pytest.mark.usefixtures("every_key")
def test_openai_base_url_at_a_provider(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.openai.com/v1")
    assert route("claude-sonnet-4-5") == ("https://api.anthropic.com/v1", "secret-Anthropic")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.deepseek.com")
    assert route("deepseek-v4-flash")[1] == "secret-DeepSeek"
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    assert route("deepseek-v4-flash")[1] == "secret-OpenAI"


def test_another_url_gets_the_named_variable_then_ours_then_a_placeholder(server, monkeypatch):
    answer_of(model_of(server=server))
    monkeypatch.setenv("RMTESTS_API_KEY", "ours\r\n")
    monkeypatch.setenv("JUDGE_KEY", "named")
    answer_of(model_of(server=server))
    answer_of(model_of(server=server, api_key_env="JUDGE_KEY"))
    sent = [call.headers["Authorization"] for call in server.calls]
    assert sent == ["Bearer no-key", "Bearer ours", "Bearer named"]


def test_a_missing_key_is_found_on_loading(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    monkeypatch.setenv("RMTESTS_API_KEY", SECRET)
    model = model_of("claude-sonnet-4-5")
    with pytest.raises(UsageError, match="ANTHROPIC_API_KEY is not set"):
        model.load()
    with pytest.raises(UsageError, match="no key in JUDGE_KEY"):
        model_of(base_url="http://127.0.0.1", api_key_env="JUDGE_KEY").load()


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "http://127.0.0.1", "api_key_env": SECRET},
        {"base_url": "http://127.0.0.1", "api_key_env": "BROKEN_KEY"},
        {"base_url": f"me:{SECRET}@127.0.0.1:8000"},
        {"base_url": f"http://me:{SECRET}/x@127.0.0.1"},
        {"base_url": ""},
    ],
)
def test_a_misplaced_key_is_refused_and_not_repeated(options, monkeypatch):
    monkeypatch.setenv("BROKEN_KEY", f"{SECRET}\n{SECRET}")
    with pytest.raises(UsageError) as raised:
        model_of(**options).load()
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "reply",
    [
        Status(401, {"error": {"message": f"Wrong key {SECRET}, or sk-0123***cdef"}}),
        Status(500, f"{'x' * 290} {SECRET}"),
        {"error": {"message": SECRET}},
        completion(f"{SECRET} [[A]]", logprobs=[(SECRET[:7], {}), (SECRET[7:], {})]),
        completion(None, refusal=SECRET),
    ],
)
def test_a_key_that_the_server_echoes_is_hidden(server, monkeypatch, reply):
    monkeypatch.setenv("RMTESTS_API_KEY", SECRET)
    server.script = lambda call: reply
    model = model_of(server=server, verdict="logprobs", max_retries=0)
    result = repr(through_the_engine(model, [PAIR]))
    assert "[hidden]" in result
    assert SECRET[:7] not in result


def test_tokens_that_spell_a_key_are_not_kept(server, monkeypatch):
    monkeypatch.setenv("RMTESTS_API_KEY", SECRET)
    server.script = lambda call: completion("A", logprobs=[(SECRET[:7], {}), (SECRET[7:], {})])
    assert result_of(model_of(server=server, verdict="logprobs")).raw["logprobs"] is None


@pytest.mark.parametrize(("key", "shown"), [("swordfish", "[hidden]"), ("EMPTY", "'EMPTY'")])
def test_a_word_is_hidden_in_an_error_if_it_was_sent_as_a_real_key(server, monkeypatch, key, shown):
    monkeypatch.setenv("RMTESTS_API_KEY", key)
    server.script = lambda call: Status(401, f"The key '{key}' is wrong")
    assert f"The key {shown} is wrong" in str(result_of(model_of(server=server)))


def test_a_stand_in_key_does_not_spoil_replies(server, monkeypatch):
    monkeypatch.setenv("RMTESTS_API_KEY", "B")
    assert answer_of(model_of(server=server)).verdict == "B"


def test_credentials_in_a_url_are_sent_and_never_shown(server):
    server.script = lambda call: Status(
        401, f"{call.path} {call.headers['Authorization']} p@ssword"
    )
    url = f"http://me:p%40ssword@127.0.0.1:{server.port}/v1?api-version=2&api-key={SECRET}"
    model = model_of(base_url=url)
    shown = json.dumps(
        [str(result_of(model)), model.settings(), model.identity(), model.sent(PAIR)]
    )
    assert server.calls[0].headers["Authorization"] == "Basic bWU6cEBzc3dvcmQ="
    assert server.calls[0].path == f"/v1/chat/completions?api-version=2&api-key={SECRET}"
    assert not [secret for secret in (SECRET, "ssword", "bWU6cEBzc3dvcmQ") if secret in shown]


def test_a_key_in_the_body_is_sent_and_never_shown(server):
    model = model_of(server=server, extra_body={"seed": 1, "upstream": {"api_key": SECRET}})
    answer_of(model)
    assert server.calls[0].body["upstream"] == {"api_key": SECRET}
    assert model.settings()["extra_body"] == {"seed": 1, "upstream": {"api_key": "[hidden]"}}
    assert SECRET not in model.sent(PAIR)


@pytest.mark.parametrize(
    "body",
    [
        {"api_keys": {"openai": SECRET}},
        {"credentials": SECRET},
        {"upstream": {"auth": [{"scheme": {"value": SECRET}}]}},
    ],
)
def test_a_key_inside_an_object_of_secrets_is_never_shown(server, body):
    model = model_of(server=server, extra_body=body)
    assert SECRET not in f"{model.settings()} {model.sent(PAIR)}"


def test_a_schema_with_a_field_named_pass_is_shown(server):
    body = {"guided_json": {"properties": {"pass": {"type": "boolean"}}}}
    assert model_of(server=server, extra_body=body).settings()["extra_body"] == body


def test_a_redirect_is_not_followed(server):
    with JudgeServer() as other:
        server.script = lambda call: Status(307, "", {"Location": f"{other.url}/chat/completions"})
        error = result_of(model_of(server=server))
    assert isinstance(error, FatalError)
    assert "redirect" in str(error)
    assert other.calls == []
