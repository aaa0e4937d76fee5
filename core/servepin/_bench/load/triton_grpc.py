"""Triton's gRPC, through tritonclient. Requests are written as for its HTTP interface."""

from __future__ import annotations

import contextlib
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tritonclient.grpc import InferInput, InferRequestedOutput, InferResult, service_pb2
from tritonclient.grpc.aio import InferenceServerClient
from tritonclient.utils import InferenceServerException, triton_to_np_dtype
from yarl import URL

from ..._base.findings import ServepinError
from .endpoints import Rejected, RequestFailed, Send, TimedOut, Unreachable
from .request_files import Body

_CHANNEL = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # A shared connection would keep its growing pause between attempts from an earlier start.
    ("grpc.use_local_subchannel_pool", 1),
]
# Keys of a request's `parameters` that tritonclient takes as arguments of their own.
_OWN_ARGUMENTS = ("sequence_id", "sequence_start", "sequence_end", "priority", "timeout")


def infer_arguments(body: Body) -> dict[str, Any]:
    """The arguments of `infer` for one request in the JSON of the KServe v2 protocol."""
    try:
        request = json.loads(body.data)
        parameters = dict(request.get("parameters", {}))
        parameters.pop("binary_data_output", None)
        return {
            "inputs": [_input(described) for described in request["inputs"]],
            "outputs": [InferRequestedOutput(each["name"]) for each in request.get("outputs", ())],
            **{name: parameters.pop(name) for name in _OWN_ARGUMENTS if name in parameters},
            "parameters": parameters,
        }
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
        InferenceServerException,
    ) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise ServepinError(
            f"{body.source} is not an inference request: {cause}.",
            'Write it as {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], '
            '"data": [0.5, 1.5]}]}.',
        ) from None


def _input(described: Mapping[str, Any]) -> Any:
    dtype = triton_to_np_dtype(described["datatype"])
    if dtype is None:
        raise ValueError(f"{described['datatype']!r} is no datatype")
    tensor = InferInput(described["name"], described["shape"], described["datatype"])
    tensor.set_data_from_numpy(np.array(described["data"], dtype).reshape(described["shape"]))
    return tensor


class GrpcEndpoint(NamedTuple):
    """`url` is grpc://HOST:PORT/MODEL, perhaps with /VERSION, or the same with grpcs for TLS."""

    url: str
    requests: Sequence[Mapping[str, Any]]
    headers: Mapping[str, str]
    timeout: float

    def at(self, url: str) -> GrpcEndpoint:
        return self._replace(url=url)

    def decode(self, answer: bytes) -> object:
        response = service_pb2.ModelInferResponse.FromString(answer)
        result = InferResult(response)
        return {each.name: result.as_numpy(each.name).ravel().tolist() for each in response.outputs}

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        url = URL(self.url)
        model, _, version = url.path.strip("/").partition("/")
        host = f"[{url.host}]" if ":" in str(url.host) else url.host
        metadata = {name.lower(): value for name, value in self.headers.items()}

        async def send(number: int) -> bytes:
            try:
                result = await client.infer(
                    model,
                    model_version=version,
                    client_timeout=self.timeout,
                    headers=metadata,
                    **self.requests[number % len(self.requests)],
                )
            except InferenceServerException as error:
                raise self._failure(str(error.status()), str(error.message())) from None
            return bytes(result.get_response().SerializeToString())

        async with InferenceServerClient(
            f"{host}:{url.port}", ssl=url.scheme == "grpcs", channel_args=_CHANNEL
        ) as client:
            yield send

    def _failure(self, status: str, message: str) -> RequestFailed:
        status = status.removeprefix("StatusCode.")
        if status == "DEADLINE_EXCEEDED":
            return TimedOut(f"no answer within {self.timeout:g} s")
        if status == "UNAVAILABLE" and "failed to connect" in message:
            return Unreachable(message)
        nearest = {"UNAVAILABLE": 503, "NOT_FOUND": 404, "UNIMPLEMENTED": 404}.get(status, 400)
        return Rejected(f"gRPC {status}: {message}", nearest)
