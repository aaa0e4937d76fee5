"""The user's URL, data, headers and method, checked and made into an endpoint."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from yarl import URL

from ..._base.findings import ServepinError
from ...console import missing_extra
from .endpoints import Endpoint, HttpEndpoint, HttpRequest
from .request_files import Body, read_bodies, request_files

PORT = "{port}"
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_EXAMPLES = "Give one such as http://127.0.0.1:8000/predict, or grpc://127.0.0.1:8001/MODEL."


class Workload:
    """The requests to send. `address` is the URL, with port 0 where it has `{port}`."""

    def __init__(
        self, url: str, data: Path | None, headers: Sequence[str], method: str, timeout: float
    ) -> None:
        self.has_port_placeholder = PORT in url
        self.address = _parse_url(url)
        self.bodies = read_bodies(data) if data else []
        self.files = request_files(data) if data else []
        given, method = dict(map(_parse_header, headers)), method or ("POST" if data else "GET")
        if not _TOKEN.fullmatch(method):
            raise ServepinError(f"{method!r} is no HTTP method.", "Give one such as POST.")
        if self.address.scheme.startswith("grpc"):
            self._endpoint: Endpoint = self._grpc(given, timeout)
        else:
            requests = [_http_request(body, given) for body in self.bodies]
            self._endpoint = HttpEndpoint(
                "", requests or [HttpRequest(None, given)], method.upper(), timeout
            )

    def _grpc(self, headers: dict[str, str], timeout: float) -> Endpoint:
        if not (self.address.port is not None and self.address.path.strip("/") and self.bodies):
            raise ServepinError(
                "A gRPC request needs a port, a model and data.",
                "Give --url grpc://127.0.0.1:8001/MODEL --data request.json.",
            )
        try:
            from .triton_grpc import GrpcEndpoint, infer_arguments
        except ImportError as error:
            raise missing_extra("bench,triton", error) from None
        return GrpcEndpoint("", list(map(infer_arguments, self.bodies)), headers, timeout)

    def endpoint(self, port: int | None = None) -> Endpoint:
        """The endpoint at the URL, or at another port of its host."""
        return self._endpoint.at(str(self.address.with_port(port) if port else self.address))

    def describe(self, number: int) -> str:
        return self.bodies[number].source if self.bodies else "a request with no body"

    def __str__(self) -> str:
        """The URL, without any password in it."""
        shown = str(self.address.with_user(None))
        return shown.replace(":0", f":{PORT}", 1) if self.has_port_placeholder else shown


def _parse_url(text: str) -> URL:
    try:
        url = URL(text.strip().replace(f":{PORT}", ":0"))
        if url.scheme in ("http", "https", "grpc", "grpcs") and url.host and "{" not in url.host:
            url.host.encode("idna")
            return url
    except ValueError as error:
        raise ServepinError(f"{text!r} is not a URL: {error}.", _EXAMPLES) from None
    raise ServepinError(f"{text!r} is not a URL that bench can call.", _EXAMPLES)


def _parse_header(text: str) -> tuple[str, str]:
    name, colon, value = (part.strip() for part in text.partition(":"))
    if not (colon and _TOKEN.fullmatch(name) and value.isprintable()):
        raise ServepinError(f"{text[:60]!r} is not a header.", "Write it as 'Name: value'.")
    return name, value


def _http_request(body: Body, headers: dict[str, str]) -> HttpRequest:
    if "content-type" in map(str.lower, headers):
        return HttpRequest(body.data, headers)
    return HttpRequest(body.data, {"Content-Type": body.content_type, **headers})
