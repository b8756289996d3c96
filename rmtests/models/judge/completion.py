"""Reading a chat completion: its text, its token counts, and whether the prompt was cut."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rmtests.models.base import Tokens
from rmtests.models.remote.model import estimate_tokens

# Gemini adds its reason, as in "content_filter: RECITATION", or gives that alone.
_FILTERED = re.compile(r"content_filter|refusal|SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII")
_CACHED_FIELDS = (
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "prompt_cache_hit_tokens",
)
Messages = Sequence[dict[str, str]]
# How far the estimate must be above the server's count. A prompt that Ollama cut has twice that
# count or more.
_MIN_RATIO = 1.3
# A context length is a multiple of 1,024 or of 1,000, so half of one is a multiple of these.
_HALF_CONTEXT_STEPS = (512, 500)
# Ollama keeps half of the context, plus half of `num_keep`, which is 4 by default and 24 for
# Llama 3. Its older versions keep the whole context, or one token less.
_LIMIT_OFFSETS = (*range(-1, 6), 12, 13)
# Below this, a round count such as 1,000, or one at no limit, may be a placeholder.
_MIN_OTHER_CUT = 2000


def _as_text(value: Any) -> Any:
    # JSON can hold a lone surrogate, which no file or terminal takes.
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _join_parts(content: Any) -> Any:
    # Some servers send a list of parts, with the reasoning in parts of its own.
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "".join(str(p.get("text", "")) for p in content if p.get("type") == "text")
    return content


_Text = Annotated[str, BeforeValidator(_as_text)]
_Content = Annotated[_Text | None, BeforeValidator(_join_parts)]


class _ReplyPart(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Message(_ReplyPart):
    content: _Content = None
    refusal: _Content = None


class _Candidate(_ReplyPart):
    token: _Text
    # JSON has no minus infinity, so some servers send null.
    logprob: float | None = None


class _Token(_Candidate):
    top_logprobs: list[_Candidate] | None = None


class _Logprobs(_ReplyPart):
    content: list[_Token] | None = None


class Choice(_ReplyPart):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None

    def tokens(self) -> list[Any]:
        """The log-probabilities as JSON, in the shape of `verdicts.Logprobs`."""
        return [
            [token.token, _finite(token.top_logprobs or [token])]
            for token in (self.logprobs and self.logprobs.content) or []
        ]


class _Usage(_ReplyPart):
    prompt_tokens: int = Field(ge=0, lt=10**9)
    completion_tokens: int = Field(ge=0, lt=10**9)
    total_tokens: int | None = Field(None, lt=10**10)


def is_filtered(finish_reason: str | None) -> bool:
    return _FILTERED.match(finish_reason or "") is not None


def first_choice(reply: Any) -> Choice | None:
    """The reply's first choice, or None if the reply is not a whole chat completion."""
    try:
        given = reply["choices"][0]
        # Gemini sends no message with a block.
        if is_filtered(given.get("finish_reason")):
            given = given | {"message": given.get("message") or {}}
        choice = Choice.model_validate(given)
    except (TypeError, LookupError, AttributeError, ValidationError):
        return None
    # OpenRouter, DeepSeek and vLLM report a failure in mid-reply this way.
    failed = choice.finish_reason in ("error", "insufficient_system_resource", "abort")
    empty = not given["message"] and choice.finish_reason is None
    return None if failed or empty or given.get("error") else choice


def read_usage(reply: dict[str, Any]) -> Tokens | None:
    try:
        usage = _Usage.model_validate(reply.get("usage"))
    except ValidationError:
        return None
    # Gemini bills its thinking, but counts it in the total alone.
    output = max(usage.completion_tokens, (usage.total_tokens or 0) - usage.prompt_tokens)
    return Tokens(usage.prompt_tokens, output) if usage.prompt_tokens else None


def _cached_tokens(reply: dict[str, Any]) -> int:
    """Prompt tokens that the server's cache held. Some gateways leave them out of the count."""
    usage = reply["usage"]
    details = usage.get("prompt_tokens_details")
    counts = [usage.get(name) for name in _CACHED_FIELDS]
    counts.append(details.get("cached_tokens") if isinstance(details, dict) else None)
    return max((count for count in counts if isinstance(count, int)), default=0)


def _finite(candidates: list[_Candidate]) -> list[list[Any]]:
    return [
        [each.token, each.logprob]
        for each in candidates
        if each.logprob is not None and abs(each.logprob) < float("inf")
    ]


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
        if (tokens := read_usage(reply)) is None:
            return False
        if reply.get("system_fingerprint") == "fp_ollama":
            return self._by_exact_count(messages, tokens.input)
        return self._by_any_count(messages, tokens.input, _cached_tokens(reply))

    def _by_exact_count(self, messages: Messages, count: int) -> bool:
        """Ollama counts with the model's tokenizer, and includes cached tokens."""
        estimate = _estimate_tokens(messages)
        # Before it cuts a message, it drops the earlier turns.
        has_turns = any(message["role"] != "system" for message in messages[:-1])
        overestimate = min(max(1.0, self._estimated / self._counted), _MIN_RATIO)
        if has_turns or _is_context_limit(count):
            return estimate > _MIN_RATIO * overestimate * count
        self._estimated += estimate
        self._counted += count
        return _has_more_words(messages, count)

    def _by_any_count(self, messages: Messages, count: int, cached: int) -> bool:
        self._max_count = max(self._max_count, count)
        if count < min(_HALF_CONTEXT_STEPS) or _estimate_tokens(messages) <= _MIN_RATIO * count:
            return False
        if _is_context_limit(count) and cached <= count:
            self._low_at_limit[count] += 1
            return self._low_at_limit[count] > self._low_elsewhere
        self._low_elsewhere += 1
        # A server that has read a longer prompt did not cut this one.
        return count >= 0.9 * self._max_count and _has_more_words(messages, count + cached)


def _estimate_tokens(messages: Messages) -> float:
    return estimate_tokens("\n".join(message["content"] for message in messages))


def _has_more_words(messages: Messages, count: int) -> bool:
    """No tokenizer joins words. Earlier messages are left out, since a cache may hold them."""
    return _MIN_OTHER_CUT <= count < len(messages[-1]["content"].split())


def _is_context_limit(count: int) -> bool:
    if count < _MIN_OTHER_CUT and count % 100 == 0:
        return False
    halves = (count - offset for offset in _LIMIT_OFFSETS)
    return any(half > 0 and half % step == 0 for half in halves for step in _HALF_CONTEXT_STEPS)
