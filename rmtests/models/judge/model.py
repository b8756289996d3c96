"""An LLM judge: its requests, and how they are adapted to each provider."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from rmtests.core.errors import UsageError
from rmtests.core.questions import ONLY_ROLLOUT, Abilities, Answer, Context, Question, Rollout
from rmtests.core.secrets import hide_secret_fields, hide_secrets
from rmtests.core.text import digest, printable
from rmtests.models.base import CallError, FatalError, ModelSpec, Price, Reply, Reuse, Tokens
from rmtests.models.judge.completion import Choice, TruncationDetector, first_choice, read_usage
from rmtests.models.judge.options import JudgeOptions
from rmtests.models.judge.prompts import Prompts
from rmtests.models.judge.reader import Reader
from rmtests.models.remote.endpoint import (
    ANTHROPIC,
    DEEPSEEK,
    OPENROUTER,
    Endpoint,
    Provider,
    list_price,
    provider_of_model,
)
from rmtests.models.remote.errors import RequestAdaptedError, ServerError
from rmtests.models.remote.model import RemoteModel, likely_input_tokens, max_input_tokens

_ROUTE = "/chat/completions"
# A hosted model may think at length. A server of one's own often has a short context.
_HOSTED_MAX_TOKENS = 4096
_SELF_HOSTED_MAX_TOKENS = 2048
_ONE_LETTER_MAX_TOKENS = 8
# DashScope and OpenAI's reasoning models give at most 5.
_MAX_TOP_LOGPROBS, _FEWER_TOP_LOGPROBS = 20, 5
_LIKELY_OUTPUT_TOKENS = {"pair": 200, "rating": 200, "stories": 500, "critic": 600}
_COMPRESSION = "context-compression"
# Left out by default, so that settings stay equal to those in older snapshots.
_SHOWN_IF_SET = {
    "verdict_field",
    "verdict_pattern",
    "verdict_labels",
    "repeats",
    "response_format",
    "placeholders",
}
# The name may have a gateway's prefix, as in "google/gemini-3-pro-preview".
_GEMINI = re.compile(r"(?:^|/)gemini-(?:(\d+(?:\.\d+)?)(-flash-lite)?|[a-z-]+-latest)")


class Judge(RemoteModel):
    schema = JudgeOptions
    options: JudgeOptions
    no_server_hint = (
        " Ollama's is http://localhost:11434. For a checkpoint or a function, start the spec with "
        "hf: or py:."
    )

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, provider_of_model(spec.target))
        options = self.options
        self._prompts = Prompts(options, spec.folder)
        self._reader = Reader(options, self._prompts)
        self._provider = self.endpoint.provider if self.endpoint else None
        self._length_field = self._provider.length_field if self._provider else "max_tokens"
        self._truncation = TruncationDetector()
        self._user_set_temperature = "temperature" in options.model_fields_set
        self._temperature_ignored = _ignores_temperature(
            spec.target, self._provider, options.extra_body
        )
        # Also set once the server rejects the default temperature.
        self._omits_temperature = self._temperature_ignored and not self._user_set_temperature
        self._top_logprobs_rejected = False
        self.reuse = Reuse.BY_NAME if self._provider else Reuse.BY_VERSION
        self.repeats = options.repeats
        self.abilities = Abilities(
            scores=True,
            compares=self._prompts.compares(),
            finds_errors=True,
            both_orders=options.order == "both",
            scale=self._reader.scale(),
            repeats=options.repeats,
            pairwise_prompt_only=self._prompts.is_custom("pair")
            and not self._prompts.is_custom("rating"),
        )
        if not self.abilities.compares and (options.order, options.verdict) != ("seeded", "text"):
            raise UsageError(
                "'order' and 'verdict' are for pairs, but this judge rates one response at a time. "
                "Remove them."
            )
        if options.verdict == "logprobs" and self._provider is ANTHROPIC:
            raise UsageError('Anthropic gives no logprobs. Remove verdict = "logprobs".')

    def path(self, endpoint: Endpoint) -> str:
        base = endpoint.url.path
        if base.endswith(_ROUTE):
            return base
        if endpoint.provider and urlsplit(endpoint.provider.url).path.startswith(base):
            return urlsplit(endpoint.provider.url).path + _ROUTE
        # The SDK takes OPENAI_BASE_URL as it is, so a path in it is already whole.
        whole = re.search(r"/v\d\w*(/|$)", base) or (base and endpoint.from_environment)
        return f"{base}{'' if whole or endpoint.is_azure_deployment else '/v1'}{_ROUTE}"

    def settings(self) -> dict[str, Any]:
        options = self.options
        shown = {
            "url": self.public_address(),
            "temperature": self._temperature(ONLY_ROLLOUT),
            "max_tokens": self._max_tokens(ONLY_ROLLOUT, self._asks_one_letter()),
            **options.model_dump(mode="json", include={"mode", "order", "verdict", "scale"}),
            "templates": self._prompts.digests(),
            "system": options.system and digest(options.system),
            "extra_body": hide_secret_fields(options.extra_body),
            **options.model_dump(mode="json", include=_SHOWN_IF_SET, exclude_defaults=True),
        }
        return shown | ({"temperature": None} if self._omits_temperature else {})

    def notices(self) -> list[str]:
        if not self._temperature_ignored or self.options.temperature is None:
            return []
        return [
            f"{printable(self.spec.target)} ignores the option temperature, so its answers may "
            "vary from run to run. Remove the option. DeepSeek follows it only with thinking off: "
            'extra_body = {thinking = {type = "disabled"}}.'
        ]

    def identity(self) -> Any:
        # All else is in each question's key, so a new prompt keeps the other answers valid.
        return [self.spec.target, self.address(), self.endpoint and self.endpoint.fingerprint()]

    def key(self, question: Question) -> Any:
        return [self._request(question), _rollout(question).index]

    def columns(self, context: Context) -> Mapping[str, Any]:
        return self._prompts.columns(context)

    async def call(self, questions: Sequence[Question]) -> list[Reply]:
        (question,) = questions
        body = self.body(question)
        reply = await self.post(body)
        choice = first_choice(reply)
        if choice is None:
            raise self.client().malformed("is not a whole chat completion")
        raw = self._raw(choice, self._reads_logprobs(question))
        if self._truncation.was_cut(body["messages"], reply):
            raw["truncated"] = True
        return [Reply(raw, read_usage(reply))]

    def read(self, question: Question, raw: Any) -> Answer:
        return self._reader.read(question, raw)

    def combined(self, answers: Sequence[Answer]) -> Answer:
        return self._reader.combined(answers) if len(answers) > 1 else answers[0]

    def classify_error(self, error: ServerError, body: dict[str, Any]) -> CallError:
        if "temperature" in body and error.rejects("temperature"):
            if self._user_set_temperature:
                return FatalError(
                    f"The server rejects this temperature: {error.message}. Remove the option."
                )
            self._omits_temperature = True
            return RequestAdaptedError("The server takes no temperature.")
        renamed = error.rejects("max_completion_tokens") and error.mentions("instead")
        if "max_tokens" in body and renamed:
            self._length_field = "max_completion_tokens"
            return RequestAdaptedError("The server wants max_completion_tokens.")
        if body.get("top_logprobs") == _MAX_TOP_LOGPROBS and error.mentions("top_logprobs"):
            self._top_logprobs_rejected = True
            return RequestAdaptedError("The server gives fewer top_logprobs.")
        if "response_format" in body and (
            error.mentions("response_format") or error.mentions("schema")
        ):
            return FatalError(
                f"The server rejects this response_format: {error.message}. Fix or remove it."
            )
        forbidden = error.status == 403 and "logprobs" in error.message
        if self.options.verdict == "logprobs" and (forbidden or error.mentions("logprobs")):
            return _no_logprobs(f"The server rejects logprobs: {error.message}.")
        return super().classify_error(error, body)

    def price(self) -> Price | None:
        return super().price() or self._list_price

    @cached_property
    def _list_price(self) -> Price | None:
        # Behind a gateway the name still tells the provider. But any "vendor/model" looks like
        # one of OpenRouter's.
        by_name = provider_of_model(self.spec.target)
        provider = self._provider or (None if by_name is OPENROUTER else by_name)
        return list_price(self.spec.target, provider) if provider else None

    def max_tokens(self, question: Question) -> Tokens | None:
        request = self._request(question)
        if "max_tokens" not in request:
            return None
        # Tools and schemas are billed as input.
        schemas = [self.options.extra_body, *filter(None, [self.options.response_format])]
        texts = [*_contents(request["messages"]), *map(json.dumps, schemas)]
        return Tokens(max_input_tokens(texts), request["max_tokens"])

    def likely_tokens(self, question: Question) -> Tokens:
        request = self._request(question)
        output = _LIKELY_OUTPUT_TOKENS[self._prompts.task(question)]
        return Tokens(
            likely_input_tokens(_contents(request["messages"])),
            min(output, request.get("max_tokens", output)),
        )

    def _request(self, question: Question) -> dict[str, Any]:
        """The request as it goes into the cache key, before it is adapted to this server."""
        rollout, logprobs = _rollout(question), self._reads_logprobs(question)
        is_custom = self._prompts.uses_custom_format(self._prompts.task(question))
        request = {
            "model": self.spec.target,
            "messages": self._prompts.messages(question),
            "temperature": self._temperature(rollout),
            "max_tokens": self._max_tokens(rollout, logprobs and self._asks_one_letter()),
            "response_format": self.options.response_format if is_custom else None,
            **({"logprobs": True, "top_logprobs": _MAX_TOP_LOGPROBS} if logprobs else {}),
        }
        given = {name: value for name, value in request.items() if value is not None}
        return given | self.options.extra_body

    def body(self, question: Question) -> dict[str, Any]:
        """The request, adapted to what this server has turned out to accept."""
        body = self._request(question)
        if self._omits_temperature:
            body.pop("temperature", None)
        if self._top_logprobs_rejected and "top_logprobs" in body:
            body["top_logprobs"] = _FEWER_TOP_LOGPROBS
        if "max_tokens" in body:
            body[self._length_field] = body.pop("max_tokens")
        if self._provider is OPENROUTER:
            body |= _without_compression(body)
        return body

    def _temperature(self, rollout: Rollout) -> float | None:
        if self._user_set_temperature:
            return self.options.temperature
        # An ignored temperature changes no answer, so it changes no key of the cache either.
        if _advises_default_temperature(self.spec.target) and not self._temperature_ignored:
            return None
        return rollout.temperature or 0.0

    def _max_tokens(self, rollout: Rollout, one_letter: bool) -> int | None:
        if "max_tokens" in self.options.model_fields_set:
            return self.options.max_tokens
        if one_letter:
            return _ONE_LETTER_MAX_TOKENS
        return rollout.max_tokens or (
            _HOSTED_MAX_TOKENS if self._provider else _SELF_HOSTED_MAX_TOKENS
        )

    def _asks_one_letter(self) -> bool:
        return self.options.verdict == "logprobs" and not self._prompts.is_custom("pair")

    def _reads_logprobs(self, question: Question) -> bool:
        return self.options.verdict == "logprobs" and self._prompts.task(question) == "pair"

    def _raw(self, choice: Choice, reads_logprobs: bool) -> dict[str, Any]:
        content = choice.message.content or ""
        logprobs = choice.tokens() if reads_logprobs else None
        if logprobs == [] and content:
            raise _no_logprobs("The server ignores the request for logprobs.")
        token_text = "".join(token for token, _ in logprobs or ())
        return {
            "content": content,
            "refusal": choice.message.refusal or None,
            "finish_reason": choice.finish_reason or None,
            # The engine would not find a secret that is token_text out in tokens.
            "logprobs": logprobs if hide_secrets(token_text) == token_text else None,
        }


def _rollout(question: Question) -> Rollout:
    return getattr(question, "rollout", ONLY_ROLLOUT)


def _contents(messages: list[dict[str, str]]) -> list[str]:
    return [message["content"] for message in messages]


def _without_compression(body: Mapping[str, Any]) -> dict[str, Any]:
    """By default OpenRouter drops the middle of a prompt that is too long for a small endpoint."""
    plugins = body.get("plugins") or []
    if not isinstance(plugins, list) or body.get("transforms"):
        return {}
    if any(isinstance(plugin, dict) and plugin.get("id") == _COMPRESSION for plugin in plugins):
        return {}
    return {"plugins": [*plugins, {"id": _COMPRESSION, "enabled": False}]}


def _no_logprobs(cause: str) -> FatalError:
    return FatalError(
        f'{cause} Remove verdict = "logprobs", or use a server that gives them, such as '
        "llama.cpp or vLLM."
    )


def _advises_default_temperature(name: str) -> bool:
    """Google says that from Gemini 3 on, a lower temperature can cause loops and worse answers."""
    found = _GEMINI.search(name)
    return found is not None and (found[1] is None or float(found[1]) >= 3)


def _ignores_temperature(
    name: str, provider: Provider | None, extra_body: Mapping[str, Any]
) -> bool:
    """Gemini from 3.5 Flash-Lite on, and DeepSeek's API while it thinks, which is its default."""
    if (found := _GEMINI.search(name)) and found[1]:
        return float(found[1]) > 3.5 or (found[1] == "3.5" and found[2] is not None)
    if provider is not DEEPSEEK or extra_body.get("reasoning_effort") == "none":
        return False
    thinking = extra_body.get("thinking")
    if isinstance(thinking, dict) and "type" in thinking:
        return bool(thinking["type"] != "disabled")
    return name != "deepseek-chat"
