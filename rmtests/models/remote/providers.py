"""The hosted providers that a model's name or a URL can pick, and their list prices."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import SplitResult

from rmtests.models.base import Price


@dataclass(frozen=True)
class Provider:
    name: str
    url: str
    key_variable: str
    # Patterns for its models' names and its hosts. A name with a `:tag` is a local model's.
    models: str
    hosts: str
    # The provider's id in genai-prices, if it is listed there.
    price_id: str | None = None
    length_field: str = "max_tokens"


OPENAI = Provider(
    "OpenAI",
    "https://api.openai.com/v1",
    "OPENAI_API_KEY",
    r"ft:.+|(gpt-(?!oss)|chatgpt-|o\d+\b)[^:/]*",
    r"([a-z]{2}\.)?api\.openai\.com",
    "openai",
    "max_completion_tokens",
)
ANTHROPIC = Provider(
    "Anthropic",
    "https://api.anthropic.com/v1",
    "ANTHROPIC_API_KEY",
    r"claude-[^:/]+",
    r"api\.anthropic\.com",
    "anthropic",
)
DEEPSEEK = Provider(
    "DeepSeek",
    "https://api.deepseek.com/v1",
    "DEEPSEEK_API_KEY",
    r"deepseek-[^:/]+",
    r"api\.deepseek\.com",
    "deepseek",
)
DASHSCOPE = Provider(
    "DashScope",
    "https://dashscope.aliyuncs.com/compatible-mode/v1",
    "DASHSCOPE_API_KEY",
    r"(qwen|qwq)[^:/]*",
    # Anyone can rent other hosts under aliyuncs.com, such as a bucket's or a function's.
    r"((cn-hongkong\.)?dashscope(-intl|-us)?|([a-z0-9-]+\.){1,2}maas)\.aliyuncs\.com",
)
GEMINI = Provider(
    "Gemini",
    "https://generativelanguage.googleapis.com/v1beta/openai",
    "GEMINI_API_KEY",
    r"gemini-[^:/]+",
    r"generativelanguage\.googleapis\.com",
    "google",
)
OPENROUTER = Provider(
    "OpenRouter",
    "https://openrouter.ai/api/v1",
    "OPENROUTER_API_KEY",
    r"\w[\w.-]*/[^/]+",
    r"openrouter\.ai",
    "openrouter",
)
PROVIDERS = (OPENAI, ANTHROPIC, DEEPSEEK, DASHSCOPE, GEMINI, OPENROUTER)


def provider_of_model(name: str) -> Provider | None:
    return next((each for each in PROVIDERS if re.fullmatch(each.models, name)), None)


def provider_of_url(url: SplitResult) -> Provider | None:
    # Without TLS, anyone on the way could be answering, and would read the key.
    host = url.hostname if url.scheme == "https" else None
    return next((each for each in PROVIDERS if re.fullmatch(each.hosts, host or "")), None)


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
