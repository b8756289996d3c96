"""Classifying a server's errors: retry, give up on this input, or stop the run."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from string import punctuation
from typing import Any

from rmtests.core.secrets import HIDDEN, hide_secrets, is_placeholder
from rmtests.core.text import printable
from rmtests.models.base import CallError, FatalError, RetryableError
from rmtests.models.remote.endpoint import DASHSCOPE, Endpoint

_MAX_QUOTED = 300
_RETRY_IN = re.compile(r"Please retry in ([0-9]{1,6}(?:\.[0-9]{1,12})?)s")


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_NO_CREDIT = _any_of(
    r"insufficient[_ ](quota|balance|credits)",
    r"credit[_ ]balance",
    r"spend_limit_exceeded",
    r"billing_(hard_limit|not_active)",
    r"key limit exceeded",
    r"freetieronly",
    r"budget_exceeded",
    r"arrearage",
    r"specified api usage limits",
)
# Gemini's message is the same for every limit. Only the id in its details names the period.
_DAILY_QUOTA = re.compile(r"\bGenerate\w*PerDay")
# OpenRouter holds credit for each call in flight, and frees it when the call ends.
_CREDIT_IN_FLIGHT = _any_of(r"in_flight_budget", r"in-flight requests")
# OpenAI's 429, and Groq's 413, for one request that is larger than the limit of a whole minute.
_OVER_RATE_LIMIT = _any_of(r"request too large for")
_WRONG_KEY = _any_of(r"api[_ ]key[_ ](not valid|invalid|expired)", r"(invalid|valid)[_ ]api[_ ]key")
_NO_SUCH_MODEL = _any_of(
    r"model_not_found",
    r"\bmodel\b.{0,120}\b(not exist|not found|decommissioned)",
    r"(not a valid|invalid|unknown|supported api) model",
    r"server is pinned to",
)
_TOO_LONG = _any_of(
    r"context[_ ](length|size|window)",
    r"too (long|large|many tokens)",
    r"(maximum|max)[_ ](model[_ ])?len",
    r"input (length|token count)",
    r"must have less than",
)
_FLAGGED = _any_of(r"moderation", r"flagged", r"content[_ ](filter|policy)", r"inappropriate")
_NOT_SUPPORTED = _any_of(r"support", r"invalid (value|temp)", r"deprecated", r"must be", r"only be")
_WRONG_PARAMETER = _any_of(
    r"unsupported[_ ](parameter|value)",
    r"(unknown|unrecognized|unexpected)[_ ](parameter|request argument|field|name)",
    r"max_(completion_)?tokens is too large",
    r"enable_thinking",
)


@dataclass(eq=False)
class ServerError(Exception):
    """An error that a server sent in place of an answer, before it is classified."""

    status: int
    # On one line, cut short, and without secrets.
    message: str
    # The error's `code`, `type` and `param`, OpenRouter's `reason`, and Gemini's `quotaId`.
    codes: str
    retry_after: float | None = None

    def matches(self, pattern: re.Pattern[str]) -> bool:
        return pattern.search(f"{self.codes} {self.message}") is not None

    def mentions(self, words: str) -> bool:
        """Whether this is a "bad request" error that holds these words."""
        return self.status in (400, 422) and words in f"{self.codes} {self.message}".lower()

    def rejects(self, parameter: str) -> bool:
        """Whether the error is about this parameter, and does not just echo it from the input."""
        return self.mentions(parameter) and (
            parameter in self.codes or self.matches(_NOT_SUPPORTED)
        )


def parse_error(
    status: int, body: Any, headers: Mapping[str, str], endpoint: Endpoint
) -> ServerError:
    # Gemini wraps its error in a list.
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    fields = error if isinstance(error, dict) else {"message": error}
    message = fields.get("message") or fields.get("error") or fields.get("detail") or ""
    # OpenRouter says only "Provider returned error", and keeps the provider's words apart. In a
    # 429 they are about its own quota there, not the user's.
    metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    if status != 429 and metadata.get("raw"):
        message = f"{message}: {metadata['raw']}"
    named = [*map(fields.get, ("code", "type", "param")), metadata.get("reason")]
    codes = " ".join(str(code or "") for code in [*named, *_quota_ids(fields.get("details"))])
    # An error inside a 200 may carry the status that it stands for.
    if status < 300 and fields.get("code") in range(400, 600):
        status = int(fields["code"])
    wait = _retry_after(headers)
    # Gemini gives the wait in its message, not in a header.
    if wait is None and (found := _RETRY_IN.search(str(message))):
        wait = float(found[1])
    return ServerError(status, sanitize(str(message), endpoint), codes[:1000], wait)


def _quota_ids(details: Any) -> list[Any]:
    try:
        return [each.get("quotaId") for part in details for each in part.get("violations", ())]
    except (TypeError, AttributeError):
        return []


def sanitize(text: str, endpoint: Endpoint) -> str:
    """A server's text on one short line, with no secrets."""
    words = hide_secrets(text)[: 2 * _MAX_QUOTED].split()
    # In an error, even a plain word is the key if it was sent as one. Providers also echo a wrong
    # key with only its middle starred out.
    sent = {key for key in endpoint.credentials.secrets if len(key) > 3 and not is_placeholder(key)}
    line = " ".join(HIDDEN if "***" in w or w.strip(punctuation) in sent else w for w in words)
    return printable(line, _MAX_QUOTED).rstrip(".")


def classify(error: ServerError, endpoint: Endpoint, key_worked: bool = False) -> CallError:
    """`key_worked` says that an earlier call succeeded, so a 403 is not about the key."""
    status = error.status
    summary = f"{endpoint.name} answered {status}{': ' if error.message else ''}{error.message}."
    # DashScope gives OpenAI's billing code for a transient limit on tokens a minute.
    throttled = status == 429 and (endpoint.url.hostname or "").endswith(".aliyuncs.com")
    throttled |= status == 402 and error.matches(_CREDIT_IN_FLIGHT)
    if not throttled and (status == 402 or error.matches(_NO_CREDIT)):
        return FatalError(f"{summary} The quota is used up. Add credit to the account.")
    if error.matches(_DAILY_QUOTA):
        return FatalError(f"{summary} The daily quota is used up. Run again tomorrow.")
    if error.matches(_OVER_RATE_LIMIT):
        return CallError(
            f"{summary} This one request exceeds the account's limit of tokens per minute. Raise "
            "that limit, or for a judge set a lower max_tokens."
        )
    if throttled or status in (429, 529):
        return RetryableError(summary, throttled=True, retry_after=error.retry_after)
    if status < 300 or status in (408, 409, 424, 425) or (status >= 500 and status != 501):
        billed = status < 300 or status in (408, 504, 524)
        return RetryableError(summary, retry_after=error.retry_after, maybe_billed=billed)
    if status in (400, 403) and error.matches(_FLAGGED):
        return CallError(f"{summary} A content filter refused this input.")
    if status == 403 and key_worked and not error.matches(_WRONG_KEY):
        return CallError(f"{summary} Other calls work, so a firewall may block this input.")
    if remedy := _fatal_remedy(error, endpoint):
        return FatalError(f"{summary} {remedy}")
    if status == 413 or error.matches(_TOO_LONG):
        return CallError(
            f"{summary} The input is too long for the model's context. Raise the server's context "
            "length, or for a judge set a lower max_tokens."
        )
    return CallError(summary)


def _fatal_remedy(error: ServerError, endpoint: Endpoint) -> str | None:
    if 300 <= error.status < 400:
        return "A redirect is not followed, because it could leak the key. Give the final URL."
    if error.status == 407:
        return "The proxy requires a login. Check HTTP_PROXY, HTTPS_PROXY and NO_PROXY."
    if error.status in (401, 403) or error.matches(_WRONG_KEY):
        return _key_remedy(endpoint)
    if error.matches(_WRONG_PARAMETER):
        return "Change that parameter in the model's options. Extra parameters go in extra_body."
    if error.matches(_TOO_LONG):
        return None
    if error.status in (404, 405, 410, 501) or error.matches(_NO_SUCH_MODEL):
        return "Check the model's name and the base URL."
    return None


def _key_remedy(endpoint: Endpoint) -> str:
    if (source := endpoint.credentials.source) is None:
        return "No key was sent. Put one in RMTESTS_API_KEY, or name its variable with api_key_env."
    region = " and is for this URL's region" if endpoint.provider is DASHSCOPE else ""
    return f"Check that the key in {source} is correct{region}, and has access to this model."


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif ":" in value:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        else:
            seconds = float(value)
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
