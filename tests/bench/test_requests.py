"""Reading the requests, and comparing the answers."""

import json

import numpy as np
import pytest

from servepin import ServepinError
from servepin._bench.load import request_files
from servepin._bench.load.answers import differences
from servepin._bench.load.generator import ask
from servepin._bench.load.request_files import read_bodies
from servepin._bench.load.workload import Workload


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines_as_people_save_them(tmp_path, encoding):
    file = tmp_path / "Requests.JSONL"
    file.write_bytes('{"a": "é\u2028"}\r\n\r\n [2] \r\n'.encode(encoding))
    bodies = read_bodies(file)
    assert [body.data.decode() for body in bodies] == ['{"a": "é\u2028"}', "[2]"]
    assert bodies[1].source == f"line 3 of {file}"


def test_a_folder_gives_each_file_with_its_type(tmp_path):
    files = {
        "a.png": b"\xef\xbb\xbf\r\n",
        "b.json": b"\xef\xbb\xbf{}",
        "c": b"\0",
        ".DS_Store": b"x",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert [body[1:] for body in read_bodies(tmp_path)] == [
        (b"\xef\xbb\xbf\r\n", "image/png"),
        (b"{}", "application/json"),
        (b"\0", "application/octet-stream"),
    ]


def test_missing_empty_and_huge_data_are_refused(tmp_path, monkeypatch):
    with pytest.raises(ServepinError, match="holds no request"):
        read_bodies(tmp_path)
    with pytest.raises(ServepinError, match=r"Cannot read .*gone"):
        read_bodies(tmp_path / "gone")
    monkeypatch.setattr(request_files, "MAX_REQUESTS", 2)
    (tmp_path / "many.jsonl").write_text("1\n2\n3\n")
    with pytest.raises(ServepinError, match="or 2 requests"):
        read_bodies(tmp_path)


def test_headers_method_and_bodies_reach_the_server(running, tmp_path):
    (tmp_path / "r.jsonl").write_text("1\n2\n")
    headers = ["content-type: text/x", "Authorization:Bearer a:b"]
    endpoint = Workload(running.url, tmp_path / "r.jsonl", headers, "put", 30).endpoint()
    ask(endpoint, 3)
    ask(Workload(running.url, None, [], "", 30).endpoint())
    (method, sent, body), bare = map(json.loads, running.record.read_text().splitlines())
    assert (method, body, bare[0], bare[2]) == ("PUT", "2", "GET", "")
    assert (sent["content-type"], sent["authorization"]) == ("text/x", "Bearer a:b")


@pytest.mark.parametrize(
    ("url", "header", "method", "cause"),
    [
        ("127.0.0.1:8000/predict", "A: b", "", "not a URL"),
        ("http://127.0.0.1:99999/", "A: b", "", "not a URL"),
        ("ftp://127.0.0.1/", "A: b", "", "not a URL"),
        ("http://127.0.0.1/", "A b", "", "not a header"),
        ("http://127.0.0.1/", "A: b\r\nC: d", "", "not a header"),
        ("http://127.0.0.1/", "A: b", "GET /", "no HTTP method"),
        ("grpc://127.0.0.1:8001", "A: b", "", "needs a port, a model and data"),
    ],
)
def test_bad_flags_are_named(url, header, method, cause):
    with pytest.raises(ServepinError, match=cause):
        Workload(url, None, [header], method, 30)


@pytest.mark.parametrize(
    "text",
    ["{", "{}", '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "data": [1]}]}'],
)
def test_a_bad_grpc_request_is_named(tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(ServepinError, match=r"r\.json is not an inference request"):
        Workload("grpc://127.0.0.1:8001/m", tmp_path / "r.json", [], "", 30)


def test_a_password_is_not_shown():
    assert str(Workload("http://me:0k@127.0.0.1:{port}/", None, [], "", 30)) == (
        "http://127.0.0.1:{port}/"
    )


def floats(*values):
    return np.array(values, np.float32).tobytes()


@pytest.mark.parametrize(
    ("first", "second", "places"),
    [
        (b"[0.5, 1e-9]", b"[0.500001, -1e-9]\n", set()),
        (b"[0.5, 0.1]", b"[0.5, 0.11]", {"answer"}),
        (b'{"ids": [100000]}', b'{"ids": [100001]}', {"answer.ids[]"}),
        (b'{"a": 1}', b'{"a": 1, "b": 2}', {"answer.b"}),
        (b"[1.0]", b"[1.0, 1.0]", {"answer"}),
        (b"acat", b"bcat", {"answer"}),
        (b"7 cats", b"8 cats", {"answer"}),
        (floats(1, 2), floats(1.000001, 2), set()),
        (floats(1, 2), floats(1, 3), {"answer"}),
        (b'{"n": 2}' + floats(1, 2), b'{"n": 2}' + floats(1, 2.000001), set()),
        (b'{"n": 2}' + floats(1, 2), b'{"n": 2}' + floats(1, np.nan), {"answer"}),
    ],
)
def test_answers_differ_only_beyond_rounding(first, second, places):
    assert differences(first, second) == places
