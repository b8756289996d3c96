"""Endpoints: the hosted providers and their prices, other servers, and the key for each."""

import base64
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from rmtests.core.errors import UsageError
from rmtests.core.secrets import HIDDEN, SECRET_PARAMETER
from rmtests.core.text import digest
from rmtests.models.base import Price


@dataclass(frozen=True)
class Provider:
    name: str
    url: str
    # A pattern for its models' names. A name with a `:tag` is a local model's.
    models: str
    # The provider's id in genai-prices, if it is listed there.
    price_id: str | None = None
    # A pattern for its hosts, if it has more than the URL's.
    hosts: str | None = None

    @property
    def key_variable(self) -> str:
        return f"{self.name.upper()}_API_KEY"


OPENAI = Provider(
    "OpenAI",
    "https://api.openai.com/v1",
    r"ft:.+|(gpt-(?!oss)|chatgpt-|o\d+\b)[^:/]*",
    "openai",
    hosts=r"([a-z]{2}\.)?api\.openai\.com",
)
ANTHROPIC = Provider("Anthropic", "https://api.anthropic.com/v1", r"claude-[^:/]+", "anthropic")
DEEPSEEK = Provider("DeepSeek", "https://api.deepseek.com/v1", r"deepseek-[^:/]+", "deepseek")
DASHSCOPE = Provider(
    "DashScope",
    "https://dashscope.aliyuncs.com/compatible-mode/v1",
    r"(qwen|qwq)[^:/]*",
    # Anyone can rent other hosts under aliyuncs.com, such as a bucket's or a function's.
    hosts=r"((cn-hongkong\.)?dashscope(-intl|-us)?|([a-z0-9-]+\.){1,2}maas)\.aliyuncs\.com",
)
GEMINI = Provider(
    "Gemini", "https://generativelanguage.googleapis.com/v1beta/openai", r"gemini-[^:/]+", "google"
)
OPENROUTER = Provider(
    "OpenRouter", "https://openrouter.ai/api/v1", r"\w[\w.-]*/[^/]+", "openrouter"
)
PROVIDERS = (OPENAI, ANTHROPIC, DEEPSEEK, DASHSCOPE, GEMINI, OPENROUTER)


def provider_of_model(name: str) -> Provider | None:
    return next((each for each in PROVIDERS if re.fullmatch(each.models, name)), None)


def provider_of_url(url: SplitResult) -> Provider | None:
    # Without TLS, anyone on the network path could pose as the provider and read the key.
    host = (url.hostname or "") if url.scheme == "https" else ""
    for each in PROVIDERS:
        if re.fullmatch(each.hosts or re.escape(urlsplit(each.url).netloc), host):
            return each
    return None


def list_price(model: str, provider: Provider) -> Price | None:
    """The day's highest price in genai-prices, since a run may outlast a discount."""
    if provider.price_id is None:
        return None
    import genai_prices  # Slow to import.

    tokens = 1000  # Few enough to be below any tier for long prompts.
    usage = genai_prices.Usage(input_tokens=tokens, output_tokens=tokens)
    try:
        costs = [
            genai_prices.calc_price(
                usage,
                model,
                provider_id=provider.price_id,
                genai_request_timestamp=datetime.now(UTC).replace(hour=hour),
            )
            for hour in range(24)
        ]
    except LookupError:
        return None
    highest = max(costs, key=lambda cost: cost.total_price)
    # A model that is listed without prices is not free: its price is unknown.
    if not highest.total_price and not model.endswith(":free"):
        return None
    scale = 1_000_000 // tokens
    return Price(float(highest.input_price * scale), float(highest.output_price * scale))


_RMTESTS_VARIABLE = "RMTESTS_API_KEY"
_AZURE_VARIABLE = "AZURE_OPENAI_API_KEY"
_AZURE_HOST = re.compile(r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com")


@dataclass(frozen=True, repr=False)
class Credentials:
    headers: dict[str, str]
    secrets: tuple[str, ...]
    # Where the key came from, or None if there is none.
    source: str | None


@dataclass(frozen=True)
class Endpoint:
    url: SplitResult = field(repr=False)
    # The provider, if this is its own server.
    provider: Provider | None
    # Whether the URL is that of OPENAI_BASE_URL.
    from_environment: bool = False
    api_key_env: str | None = field(default=None, repr=False)

    @property
    def origin(self) -> str:
        """Scheme, host and port, with no credentials."""
        return f"{self.url.scheme}://{self.url.netloc.rpartition('@')[2]}"

    @property
    def name(self) -> str:
        if self.provider:
            return self.provider.name
        return f"The server at {self.origin}{' (OPENAI_BASE_URL)' if self.from_environment else ''}"

    @property
    def is_azure_deployment(self) -> bool:
        return "/openai/deployments/" in self.url.path

    def fingerprint(self) -> str:
        """A digest of the URL's query, which is never shown but may choose the model."""
        query = parse_qsl(self.url.query)
        return digest([pair for pair in query if not SECRET_PARAMETER.search(pair[0])])

    @cached_property
    def credentials(self) -> Credentials:
        in_url = [v for name, v in parse_qsl(self.url.query) if SECRET_PARAMETER.search(name)]
        if self.url.username is not None:
            secret = self.url.password or self.url.username
            pair = unquote(f"{self.url.username}:{self.url.password or ''}")
            token = base64.b64encode(pair.encode()).decode()
            secrets = (token, secret, unquote(secret), *in_url)
            return Credentials({"Authorization": f"Basic {token}"}, secrets, "the URL")
        for variable in self._key_variables():
            if key := _read_key(variable):
                headers = {"Authorization": f"Bearer {key}"}
                # An Entra ID token is a JWT, which Azure takes only as a bearer token.
                if self.is_azure_deployment and not key.startswith("eyJ"):
                    headers["api-key"] = key
                return Credentials(headers, (key, *in_url), _variable_name(variable))
        if self.api_key_env:
            raise UsageError(
                f"There is no key in {_variable_name(self.api_key_env)}. Set that environment "
                "variable. The option api_key_env takes a variable's name, not the key itself."
            )
        if self.provider:
            raise UsageError(
                f"{self.provider.key_variable} is not set. Set it to your {self.provider.name} "
                "key. If you serve the model yourself, give its URL with --rm-base-url."
            )
        return Credentials({"Authorization": "Bearer no-key"}, tuple(in_url), None)

    def _key_variables(self) -> list[str]:
        if self.api_key_env:
            return [self.api_key_env]
        from_sdk = [OPENAI.key_variable] if self.from_environment else []
        if self.provider is DASHSCOPE and not (self.url.hostname or "").startswith("dashscope"):
            # A workspace or a region has keys of its own, which a user may keep apart.
            return [DASHSCOPE.key_variable, *from_sdk, _RMTESTS_VARIABLE]
        if self.provider:
            return [self.provider.key_variable, *from_sdk]
        at_azure = self.url.scheme == "https" and _AZURE_HOST.fullmatch(self.url.hostname or "")
        return [*from_sdk, _RMTESTS_VARIABLE, *([_AZURE_VARIABLE] if at_azure else [])]


def find_endpoint(
    base_url: str | None, api_key_env: str | None, default_provider: Provider | None = None
) -> Endpoint | None:
    """The URL given, else OPENAI_BASE_URL, else the provider that the model's name picks."""
    if base_url is not None:
        url = _parse(base_url.strip(), "The base URL")
        return Endpoint(url, provider_of_url(url), api_key_env=api_key_env)
    if ambient := os.environ.get("OPENAI_BASE_URL", "").strip():
        url = _parse(ambient, "OPENAI_BASE_URL")
        provider = provider_of_url(url)
        # A gateway takes every name. One provider's own server cannot take another's model.
        if provider is not OPENAI or default_provider in (None, OPENAI):
            return Endpoint(url, provider, from_environment=True, api_key_env=api_key_env)
    if default_provider is None:
        return None
    return Endpoint(urlsplit(default_provider.url), default_provider, api_key_env=api_key_env)


def _parse(text: str, where: str) -> SplitResult:
    # The text is never quoted: it may hold a password.
    if HIDDEN in text:
        raise UsageError(
            f"{where} has {HIDDEN} in place of a key, because rmtests never stores keys. Give the "
            "whole URL with --rm-base-url, or with --base-url for an rmtests command."
        )
    with suppress(ValueError):
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        if usable and not url.fragment and text.isprintable() and " " not in text:
            return url._replace(path=url.path.rstrip("/"))
    raise UsageError(
        f"{where} is not a valid HTTP URL. Write it in full, as in http://localhost:8000/v1. If "
        "it has a password, percent-encode the special characters."
    )


def _read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(
            f"The key in {_variable_name(variable)} contains a line break or a character that is "
            "not ASCII. Copy the key again."
        )
    return key


def _variable_name(variable: str) -> str:
    # Anything unlike a variable's usual name may be a key, pasted in the wrong place.
    usual = re.fullmatch(r"[A-Z][A-Z0-9]{0,15}(_[A-Z0-9]{1,15})*", variable)
    return variable if usual else "the variable that api_key_env names"
