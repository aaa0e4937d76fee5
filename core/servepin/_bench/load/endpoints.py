"""Where requests go: the contract that the load generator relies on, and HTTP."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

import aiohttp
from yarl import URL

from ... import __version__

DEFAULT_TIMEOUT = 30.0
_QUOTED_BYTES = 300

Send = Callable[[int], Awaitable[bytes]]
"""Sends the request with this number, counting round the list, and returns the answer's body."""


class RequestFailed(Exception):
    """The request got no good answer. The message says why."""


class Unreachable(RequestFailed):
    """No connection could be made."""


class TimedOut(RequestFailed):
    """The answer did not come in time."""


class Rejected(RequestFailed):
    """The server answered with an error. `status` is HTTP's, or the nearest one for gRPC."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Endpoint(Protocol):
    """One model on one server, with the requests that it gets in rotation."""

    def at(self, url: str) -> Endpoint:
        """The same requests, sent to another address."""

    def connect(self) -> AbstractAsyncContextManager[Send]:
        """Connections for one turn. `Send` raises nothing but `RequestFailed`."""

    def decode(self, answer: bytes) -> object:
        """An answer in a form that `answers.differences` can compare."""


class HttpRequest(NamedTuple):
    body: bytes | None = None
    headers: Mapping[str, str] = {}


class HttpEndpoint(NamedTuple):
    """Any status outside 2xx is a failure. Redirects are not followed, and no proxy is used."""

    url: str
    requests: Sequence[HttpRequest]
    method: str = "POST"
    timeout: float = DEFAULT_TIMEOUT

    def at(self, url: str) -> HttpEndpoint:
        return self._replace(url=url)

    def decode(self, answer: bytes) -> object:
        return answer

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        url = URL(self.url)
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=self.timeout),
            headers={"User-Agent": f"servepin-bench/{__version__}"},
            skip_auto_headers=["Accept-Encoding"],
        )

        async def send(number: int) -> bytes:
            body, headers = self.requests[number % len(self.requests)]
            try:
                async with session.request(
                    self.method, url, data=body, headers=headers, allow_redirects=False
                ) as response:
                    answer = await response.read()
            except aiohttp.ClientConnectorError as error:
                raise Unreachable(str(error)) from None
            except asyncio.TimeoutError:
                raise TimedOut(f"no answer within {self.timeout:g} s") from None
            except (aiohttp.ClientError, OSError) as error:
                raise RequestFailed(str(error) or type(error).__name__) from None
            if not 200 <= response.status < 300:
                detail = response.headers.get("Location") or _quoted(answer)
                message = f"HTTP {response.status} {response.reason}: {detail}"
                raise Rejected(message.rstrip(": "), response.status)
            return answer

        async with session:
            yield send


def _quoted(answer: bytes) -> str:
    return " ".join(answer[:_QUOTED_BYTES].decode(errors="replace").split())
