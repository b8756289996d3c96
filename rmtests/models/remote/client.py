"""One POST of JSON through the openai SDK, with no retry. Slow to import."""

import asyncio
import json
import ssl
from typing import Any

import aiohttp
import httpx2
import openai

from rmtests.models.base import CallError, FatalError, RetryableError
from rmtests.models.remote.endpoint import OPENAI, Endpoint
from rmtests.models.remote.errors import parse_error, sanitize

MAX_BYTES = 32 * 2**20
_CONNECT_SECONDS = 20.0
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_CONNECTION_ERRORS = (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, OSError)


class _ThirdPartyClient(openai.AsyncOpenAI):
    """Leaves out OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        json_type = "application/json"
        return {"Accept": json_type, "Content-Type": json_type, "User-Agent": "rmtests"}


class Client:
    def __init__(self, endpoint: Endpoint, path: str, timeout: float) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._url = f"{endpoint.origin}{path}?{endpoint.url.query}".removesuffix("?")
        http = openai.DefaultAioHttpClient(
            # To aiohttp, 0 is no limit, and None is 100. The engine limits the calls in flight.
            limits=httpx2.Limits(max_connections=0, keepalive_expiry=4.0),
            follow_redirects=False,
            event_hooks={"response": [self._raise_for_status]},
        )
        is_gateway = endpoint.from_environment and endpoint.provider is None
        is_openai = endpoint.provider is OPENAI or is_gateway
        self._sdk = (openai.AsyncOpenAI if is_openai else _ThirdPartyClient)(
            api_key="unused",
            base_url=endpoint.origin,
            http_client=http,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=min(_CONNECT_SECONDS, timeout / 2)),
        )

    async def post(self, body: dict[str, Any]) -> Any:
        """The reply's JSON. Raises `ServerError` if the server sent one, else a `CallError`."""
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                data = await self._send(body)
        except _CONNECTION_ERRORS as error:
            raise self._connection_error(error, deadline.expired()) from None
        try:
            reply = json.loads(data)
        except RecursionError:
            raise CallError(f"{self._endpoint.name} sent JSON that is nested too deeply.") from None
        except ValueError:
            raise self.malformed("is not JSON") from None
        if isinstance(reply, dict) and reply.get("error"):
            raise parse_error(200, reply, {}, self._endpoint)
        return reply

    def malformed(self, how: str) -> RetryableError:
        return RetryableError(
            f"{self._endpoint.name} sent a reply that {how}. If this always happens, check that "
            "the base URL leads to the right kind of server.",
            maybe_billed=True,
        )

    async def close(self) -> None:
        await self._sdk.close()

    async def _send(self, body: dict[str, Any]) -> bytes:
        # The typed `create` would spend most of a call's CPU on checking and building models.
        response: Any = await self._sdk.post(
            self._url,
            cast_to=httpx2.Response,
            content=json.dumps(body).encode(),
            options={"headers": self._endpoint.credentials.headers},
            stream=True,
            stream_cls=openai.AsyncStream[Any],
        )
        return await self._read(response)

    async def _read(self, response: httpx2.Response) -> bytes:
        data = bytearray()
        try:
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > MAX_BYTES:
                    raise CallError(
                        f"{self._endpoint.name} sent a reply of over {MAX_BYTES // 2**20} MiB."
                    )
        finally:
            await response.aclose()
        return bytes(data)

    async def _raise_for_status(self, response: httpx2.Response) -> None:
        # Ahead of the SDK, which would read an error's body whatever its size.
        if response.is_success:
            return
        text = (await self._read(response)).decode(errors="replace")
        try:
            body = json.loads(text)
        except (ValueError, RecursionError):
            body = text
        raise parse_error(response.status_code, body, response.headers, self._endpoint)

    def _connection_error(self, error: BaseException, timed_out: bool) -> CallError:
        name = self._endpoint.name
        if timed_out:
            return RetryableError(
                f"{name} did not answer within {self._timeout:g} s. Raise the model option "
                "timeout, or lower --rm-concurrency.",
                maybe_billed=True,
            )
        causes = [error]
        while causes[-1].__cause__:
            causes.append(causes[-1].__cause__)
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            return FatalError(
                f"{name} has a TLS certificate that is not trusted. If the server is yours, set "
                "SSL_CERT_FILE to the file of its CA certificate."
            )
        if failed := next((c for c in causes if isinstance(c, _NOT_CONNECTED)), None):
            reason = sanitize(getattr(failed, "strerror", None) or "timed out", self._endpoint)
            return RetryableError(
                f"{name} cannot be reached ({reason}). Check the URL, and that the server is up.",
                unreachable=True,
            )
        return RetryableError(f"{name} dropped the connection.", maybe_billed=True)
