"""The base class of every model behind a server, and estimates of what a request costs."""

import json
import re
import threading
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from string import ascii_letters, digits, punctuation
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, JsonValue

from rmtests.core.errors import UsageError
from rmtests.core.options import Options, validated
from rmtests.core.questions import Question
from rmtests.core.secrets import hide_secret_fields, learn_secrets, public_url
from rmtests.core.text import printable
from rmtests.models.base import CallError, Model, ModelSpec, Price
from rmtests.models.remote.endpoint import Endpoint, Provider, find_endpoint
from rmtests.models.remote.errors import ServerError, classify

if TYPE_CHECKING:
    from rmtests.models.remote.client import Client

# For what a server's chat template adds, which may be a system prompt of its own.
_TEMPLATE_TOKENS = 512
# For `bytes.translate`. Each turns all but one kind of character into spaces.
_LETTERS = bytes(ord("a" if chr(byte) in ascii_letters else " ") for byte in range(256))
_DIGITS, _PUNCTUATION, _BEYOND_ASCII = (
    bytes(byte if byte in kind else ord(" ") for byte in range(256))
    for kind in (digits.encode(), punctuation.encode(), range(128, 256))
)
# Tokens per match, as tokenizers with large vocabularies count them.
_SCRIPT_RATES = [
    (re.compile(r"[\u3000-\u303f\u3100-\ud7af\uff00-\uffef]"), 0.7),  # Chinese and Korean
    (re.compile(r"[\u3040-\u30ff]"), 0.45),  # Kana
    (re.compile(r"[\x80-\u2fff]{1,6}"), 1.0),  # Other alphabets, and symbols
]


class PriceOptions(Options):
    """US dollars per million tokens."""

    input: float = Field(ge=0, strict=True)
    output: float = Field(ge=0, strict=True)


class RemoteOptions(Options):
    base_url: str | None = None
    api_key_env: str | None = Field(None, min_length=1)
    timeout: float = Field(300, gt=0, strict=True)
    max_retries: int = Field(Model.max_retries, ge=0, le=100, strict=True)
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    price: PriceOptions | None = None


class RemoteModel(Model):
    remote = True
    schema: ClassVar[type[RemoteOptions]]
    # Ends the error that says that no server is known.
    no_server_hint: ClassVar[str] = ""

    def __init__(self, spec: ModelSpec, default_provider: Provider | None = None) -> None:
        super().__init__(spec)
        options = validated(self.schema, spec.options, f"The model {printable(spec.text)}")
        self.options = options
        self.max_retries = options.max_retries
        self.endpoint = find_endpoint(options.base_url, options.api_key_env, default_provider)
        self._client: Client | None = None
        # `warm_up` may run in another thread while the first call is made.
        self._client_lock = threading.Lock()
        self._key_worked = False

    @abstractmethod
    def path(self, endpoint: Endpoint) -> str:
        """The path that is called."""

    @abstractmethod
    def body(self, question: Question) -> dict[str, Any]:
        """The body of a request for this question alone."""

    def sent(self, question: Question) -> str:
        return json.dumps(hide_secret_fields(self.body(question)), indent=2, ensure_ascii=False)

    def address(self) -> str | None:
        """The URL that is called, without its user and query. Its path may hold a key."""
        return self.endpoint.origin + self.path(self.endpoint) if self.endpoint else None

    def public_address(self) -> str | None:
        address = self.address()
        return address and public_url(address)

    def price(self) -> Price | None:
        given = self.options.price
        return Price(given.input, given.output) if given else None

    def load(self) -> None:
        if self.endpoint is None:
            raise UsageError(
                f"No server is known for {printable(self.spec.text)!r}. Give its URL with "
                f"--rm-base-url or the option base_url.{self.no_server_hint}"
            )
        # The variable that api_key_env names may have any name.
        learn_secrets({"api_keys": list(self.endpoint.credentials.secrets)})

    def warm_up(self) -> None:
        # An error, such as a wrong proxy variable, recurs in the first call and is reported there.
        with suppress(Exception):
            self.client()

    def client(self) -> "Client":
        """Made when first needed, since the imports and the certificates take most of a second."""
        with self._client_lock:
            if self._client is None:
                from rmtests.models.remote.client import Client

                assert self.endpoint is not None
                self._client = Client(self.endpoint, self.path(self.endpoint), self.options.timeout)
            return self._client

    async def post(self, body: dict[str, Any]) -> Any:
        try:
            reply = await self.client().post(body)
        except ServerError as error:
            raise self.classify_error(error, body) from None
        self._key_worked = True
        return reply

    def classify_error(self, error: ServerError, body: dict[str, Any]) -> CallError:
        assert self.endpoint is not None
        return classify(error, self.endpoint, self._key_worked)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.close()


def max_input_tokens(texts: Iterable[str]) -> int:
    """No tokenizer in use makes more than one token per byte."""
    return _TEMPLATE_TOKENS + sum(len(_utf8(text)) for text in texts)


def likely_input_tokens(texts: Iterable[str]) -> int:
    return sum(len(_utf8(text)) // 4 + 4 for text in texts)


def estimate_tokens(text: str) -> float:
    """Slower than `likely_input_tokens`, but also close for formulas and for other scripts."""
    # This runs for most calls, so `re` sees little text and finds few matches.
    data = _utf8(text)
    # A token holds up to nine letters, three digits, or a run of one punctuation mark.
    words = b" " + data.translate(_LETTERS)
    tokens: float = words.count(b" a")
    tokens += sum((len(long) - 1) // 9 for long in re.findall(b"a" * 10 + b"a*", words))
    tokens += sum((len(number) + 2) // 3 for number in data.translate(_DIGITS).split())
    marks = data.translate(_PUNCTUATION).split()
    repeated = re.findall(rb"(\S)(?=\1)", b" ".join(marks))
    tokens += 0.75 * (len(b"".join(marks)) - len(repeated))
    tokens += 0.6 * len(re.findall(r"\n\s*", text))
    other = b" ".join(data.translate(_BEYOND_ASCII).split()).decode(errors="surrogatepass")
    return tokens + sum(rate * len(pattern.findall(other)) for pattern, rate in _SCRIPT_RATES)


def _utf8(text: str) -> bytes:
    # A request's text is never altered, so it may hold a lone surrogate.
    return text.encode(errors="surrogatepass")
