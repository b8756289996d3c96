"""An LLM judge: its requests, adapted to each provider, and the completions that come back."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from rmtests.core.errors import UsageError
from rmtests.core.questions import ONLY_ROLLOUT, Abilities, Answer, Context, Question, Rollout
from rmtests.core.secrets import hide_secret_fields, hide_secrets
from rmtests.core.text import digest, printable
from rmtests.models.base import (
    CallError,
    FatalError,
    ModelSpec,
    Price,
    Reply,
    RequestAdaptedError,
    Reuse,
    Tokens,
)
from rmtests.models.judge.prompts import JudgeOptions, Prompts, Task
from rmtests.models.judge.reader import FILTERED, Reader
from rmtests.models.remote.endpoint import (
    ANTHROPIC,
    DEEPSEEK,
    OPENAI,
    OPENROUTER,
    Endpoint,
    Provider,
    list_price,
    provider_of_model,
)
from rmtests.models.remote.errors import ServerError
from rmtests.models.remote.model import (
    RemoteModel,
    estimate_tokens,
    likely_input_tokens,
    max_input_tokens,
)

_ROUTE = "/chat/completions"
# A hosted model may reason at length. A self-hosted one often has a short context.
_HOSTED_MAX_TOKENS = 4096
_SELF_HOSTED_MAX_TOKENS = 2048
_ONE_WORD_MAX_TOKENS = 8
_MAX_NAME_LENGTH = 200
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
_WITHOUT_LOGPROBS = 'Remove verdict = "logprobs", or serve the model with vLLM or llama.cpp.'
_WRONG_SHAPE = (TypeError, ValueError, LookupError, AttributeError, OverflowError)
Messages = Sequence[dict[str, str]]


class Judge(RemoteModel):
    schema = JudgeOptions
    options: JudgeOptions
    no_server_hint = (
        " For Ollama, that is http://localhost:11434. If the model is a checkpoint or a function, "
        "put hf: or py: before its name."
    )

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, provider_of_model(spec.target))
        options = self.options
        self._prompts = Prompts(options, spec.folder)
        self._reader = Reader(options, self._prompts)
        self._provider = self.endpoint.provider if self.endpoint else None
        self._length_field = "max_completion_tokens" if self._provider is OPENAI else "max_tokens"
        custom = self._prompts.custom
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
            scale=self._reader.scale,
            repeats=options.repeats,
            pairwise_prompt_only="pair" in custom and "rating" not in custom,
        )
        if not self.abilities.compares and options.order != "seeded":
            raise UsageError(
                'order = "both" is for pairs, but this judge rates one response at a time. '
                "Remove the model option order."
            )
        if options.verdict == "logprobs" and self._provider is ANTHROPIC:
            raise UsageError('Anthropic returns no logprobs. Remove verdict = "logprobs".')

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
            "max_tokens": self._max_tokens(
                ONLY_ROLLOUT, "pair" if self.abilities.compares else "rating"
            ),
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
        remedy = "Remove the option."
        if self._provider is DEEPSEEK:
            remedy = 'To use it, turn thinking off: extra_body = {thinking = {type = "disabled"}}.'
        return [
            f"{printable(self.spec.target)} ignores the option temperature, so its answers may "
            f"vary from run to run. {remedy}"
        ]

    def identity(self) -> Any:
        # Everything else is in each question's key, so a new prompt keeps other answers valid.
        return [self.spec.target, self.address(), self.endpoint and self.endpoint.fingerprint()]

    def key(self, question: Question) -> Any:
        self._prompts.require_shown(question)
        return [self._request(question), getattr(question, "rollout", ONLY_ROLLOUT).index]

    def part_of_reply(self, question: Question) -> str:
        return self._reader.criterion_read(question)

    def own_texts(self) -> list[str]:
        return self._prompts.own_texts()

    def columns(self, context: Context) -> Mapping[str, Any]:
        return self._prompts.columns(context)

    async def call(self, questions: Sequence[Question]) -> list[Reply]:
        (question,) = questions
        body = self.body(question)
        reply = await self.post(body)
        raw = _read_choice(reply, with_logprobs=self._reads_logprobs(self._prompts.task(question)))
        if raw is None:
            raise self.client().malformed("is not a complete chat completion")
        if raw["logprobs"] == [] and raw["content"]:
            raise FatalError(f"The server returned no logprobs. {_WITHOUT_LOGPROBS}")
        # The engine would not find a secret that is spelled out in tokens.
        token_text = "".join(token for token, _ in raw["logprobs"] or ())
        if token_text and hide_secrets(token_text) != token_text:
            raw["logprobs"] = None
        if self._truncation.was_cut(body["messages"], reply):
            raw["truncated"] = True
        return [Reply(raw, _read_usage(reply), served_by=_served_by(reply))]

    def read(self, question: Question, raw: Any) -> Answer:
        return self._reader.read(question, raw)

    def combined(self, answers: Sequence[Answer]) -> Answer:
        return self._reader.combined(answers)

    def classify_error(self, error: ServerError, body: dict[str, Any]) -> CallError:
        if "temperature" in body and error.rejects("temperature"):
            if self._user_set_temperature:
                return _rejected("temperature", error, "Remove that model option.")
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
            return _rejected("response_format", error, "Fix or remove it.")
        forbidden = error.status == 403 and "logprobs" in error.message
        if self.options.verdict == "logprobs" and (forbidden or error.mentions("logprobs")):
            return _rejected("logprobs", error, _WITHOUT_LOGPROBS)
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

    def _reads_logprobs(self, task: Task) -> bool:
        return self.options.verdict == "logprobs" and task in ("pair", "rating")

    def _request(self, question: Question) -> dict[str, Any]:
        """The request as it goes into the cache key, before it is adapted to this server."""
        rollout = getattr(question, "rollout", ONLY_ROLLOUT)
        task = self._prompts.task(question)
        logprobs, is_custom = self._reads_logprobs(task), task in self._prompts.custom_format_tasks
        request = {
            "model": self.spec.target,
            "messages": self._prompts.messages(question),
            "temperature": self._temperature(rollout),
            "max_tokens": self._max_tokens(rollout, task),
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

    def _max_tokens(self, rollout: Rollout, task: Task) -> int | None:
        if "max_tokens" in self.options.model_fields_set:
            return self.options.max_tokens
        is_built_in = task not in self._prompts.custom
        if self._reads_logprobs(task) and is_built_in and not self.options.locates_verdict:
            return _ONE_WORD_MAX_TOKENS
        return rollout.max_tokens or (
            _HOSTED_MAX_TOKENS if self._provider else _SELF_HOSTED_MAX_TOKENS
        )


def _contents(messages: Messages) -> list[str]:
    return [message["content"] for message in messages]


def _without_compression(body: Mapping[str, Any]) -> dict[str, Any]:
    """By default OpenRouter drops the middle of a prompt that is too long for a small endpoint."""
    plugins = body.get("plugins") or []
    if not isinstance(plugins, list) or body.get("transforms"):
        return {}
    if any(isinstance(plugin, dict) and plugin.get("id") == _COMPRESSION for plugin in plugins):
        return {}
    return {"plugins": [*plugins, {"id": _COMPRESSION, "enabled": False}]}


def _rejected(parameter: str, error: ServerError, remedy: str) -> FatalError:
    return FatalError(f"The server rejects {parameter}: {error.message}. {remedy}")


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


def _read_choice(reply: Any, *, with_logprobs: bool) -> dict[str, Any] | None:
    """The stored part of the reply's first choice. None if the completion is incomplete."""
    try:
        choice = reply["choices"][0]
        finish_reason, message = _text(choice.get("finish_reason")), choice.get("message")
        if FILTERED.match(finish_reason):
            message = message or {}  # Gemini sends no message with a block.
        raw = {
            "content": _text(message.get("content")),
            "refusal": _text(message.get("refusal")) or None,
            "finish_reason": finish_reason or None,
            "logprobs": _logprobs(choice.get("logprobs") or {}) if with_logprobs else None,
        }
    except _WRONG_SHAPE:
        return None
    # OpenRouter, DeepSeek and vLLM report a failure in mid-reply this way.
    failed = finish_reason in ("error", "insufficient_system_resource", "abort")
    return None if failed or choice.get("error") or not (message or finish_reason) else raw


def _text(value: Any) -> str:
    # Some servers send a list of parts, with the reasoning in parts of its own.
    if isinstance(value, list):
        value = "".join(str(part.get("text", "")) for part in value if part.get("type") == "text")
    return "" if value is None else _without_surrogates(value)


def _without_surrogates(text: str) -> str:
    # JSON can hold a lone surrogate, which no file or terminal takes.
    return text.encode(errors="replace").decode()


def _logprobs(given: Any) -> list[Any]:
    """The log-probabilities as JSON, in the shape of `logprobs.Logprobs`."""
    tokens = []
    for token in given.get("content") or []:
        candidates = [
            [_without_surrogates(each["token"]), float(each["logprob"])]
            for each in token.get("top_logprobs") or [token]
            # JSON has no minus infinity, so some servers send null.
            if each.get("logprob") is not None and math.isfinite(float(each["logprob"]))
        ]
        tokens.append([_without_surrogates(token["token"]), candidates])
    return tokens


def _served_by(reply: dict[str, Any]) -> tuple[str | None, str | None]:
    model, fingerprint = (
        printable(hide_secrets(name), _MAX_NAME_LENGTH) if name and isinstance(name, str) else None
        for name in map(reply.get, ("model", "system_fingerprint"))
    )
    return model, fingerprint


def _read_usage(reply: dict[str, Any]) -> Tokens | None:
    try:
        usage = reply["usage"]
        prompt, output = int(usage["prompt_tokens"]), int(usage["completion_tokens"])
        total = int(usage.get("total_tokens") or 0)
    except _WRONG_SHAPE:
        return None
    plausible = 0 < prompt < 10**9 and 0 <= output < 10**9 and total < 10**10
    # Gemini bills its thinking, but counts it in the total alone.
    return Tokens(prompt, max(output, total - prompt)) if plausible else None


def _cached_tokens(usage: dict[str, Any]) -> int:
    """Prompt tokens that the server's cache held. Some gateways leave them out of the count."""
    details = usage.get("prompt_tokens_details")
    names = ("cache_read_input_tokens", "cache_creation_input_tokens", "prompt_cache_hit_tokens")
    counts = [usage.get(name) for name in names]
    counts.append(details.get("cached_tokens") if isinstance(details, dict) else None)
    return max((count for count in counts if isinstance(count, int)), default=0)


# How far the estimate must be above the server's count. A prompt that Ollama cut has twice that
# count or more.
_MIN_ESTIMATE_RATIO = 1.3
# A context length is a multiple of 1,024 or of 1,000, so half of one is a multiple of these.
_HALF_CONTEXT_STEPS = (512, 500)
# Ollama keeps half of the context, plus half of `num_keep`, which is 4 by default and 24 for
# Llama 3. Its older versions keep the whole context, or one token less.
_LIMIT_OFFSETS = (*range(-1, 6), 12, 13)
# Below this, a round count such as 1,000, or one at no limit, may be a placeholder.
_MIN_TRUSTED_COUNT = 2000


class TruncationDetector:
    """Tells from a reply's token count that the server silently cut the prompt.

    A cut prompt has a count at a context limit, well below what its text needs.
    A low count alone shows nothing: some servers only estimate it, or leave out a cached prefix.
    Such counts hit a limit only by chance, so a limit must be most of a server's low counts.
    """

    def __init__(self) -> None:
        self._low_at_limit: Counter[int] = Counter()
        self._low_elsewhere = 0
        self._max_count = 0
        # The estimates and the exact counts of prompts that were read whole.
        self._estimated = self._counted = 1.0

    def was_cut(self, messages: Messages, reply: dict[str, Any]) -> bool:
        if (tokens := _read_usage(reply)) is None:
            return False
        if reply.get("system_fingerprint") == "fp_ollama":
            return self._by_ollama_count(messages, tokens.input)
        return self._by_other_count(messages, tokens.input, reply["usage"])

    def _by_ollama_count(self, messages: Messages, count: int) -> bool:
        """Ollama counts with the model's tokenizer, and includes cached tokens."""
        estimate = _estimate_tokens(messages)
        # Before it cuts a message, it drops the earlier turns.
        has_turns = any(message["role"] != "system" for message in messages[:-1])
        overestimate = min(max(1.0, self._estimated / self._counted), _MIN_ESTIMATE_RATIO)
        if has_turns or _is_context_limit(count):
            return estimate > _MIN_ESTIMATE_RATIO * overestimate * count
        self._estimated += estimate
        self._counted += count
        return _has_more_words(messages, count)

    def _by_other_count(self, messages: Messages, count: int, usage: dict[str, Any]) -> bool:
        self._max_count = max(self._max_count, count)
        if (
            count < min(_HALF_CONTEXT_STEPS)
            or _estimate_tokens(messages) <= _MIN_ESTIMATE_RATIO * count
        ):
            return False
        cached = _cached_tokens(usage)
        if _is_context_limit(count) and cached <= count:
            self._low_at_limit[count] += 1
            return self._low_at_limit[count] > self._low_elsewhere
        self._low_elsewhere += 1
        # A server that has read a longer prompt did not cut this one.
        return count >= 0.9 * self._max_count and _has_more_words(messages, count + cached)


def _estimate_tokens(messages: Messages) -> float:
    return estimate_tokens("\n".join(_contents(messages)))


def _has_more_words(messages: Messages, count: int) -> bool:
    """Each word needs a token. Earlier messages are left out, since a cache may hold them."""
    return _MIN_TRUSTED_COUNT <= count < len(messages[-1]["content"].split())


def _is_context_limit(count: int) -> bool:
    if count < _MIN_TRUSTED_COUNT and count % 100 == 0:
        return False
    halves = (count - offset for offset in _LIMIT_OFFSETS)
    return any(half > 0 and half % step == 0 for half in halves for step in _HALF_CONTEXT_STEPS)
