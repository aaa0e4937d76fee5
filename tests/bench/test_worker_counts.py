"""Setting the worker counts of TorchServe and Triton, without touching the user's files."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.processes import free_ports, report
from harness.torchserve import BIN
from harness.triton import triton_launch
from servepin import ServepinError, pbtxt, read_machine
from servepin._bench.load.endpoints import Rejected
from servepin._bench.load.generator import ask
from servepin._bench.load.workload import Workload
from servepin._bench.measurements import Candidate
from servepin._bench.servers.commands import ServerCommand
from servepin._bench.servers.running import Servers
from servepin.hooks import Launch, Report, Trial
from servepin_torchserve.launch.server import read_server
from servepin_torchserve.plugin import servepin_set_workers as set_torchserve_workers
from servepin_triton.plugin import servepin_set_workers as set_triton_workers
from tests.plugin_torchserve import archives

SERVED = Path(__file__).with_name("served")
OWN_COUNT = "minWorkers: 1\nmaxWorkers: 1\nnote: kept\n"
TRITON_CONFIG = """backend: "python"
input { name: "X" data_type: TYPE_FP32 dims: [2] }
output { name: "Y" data_type: TYPE_FP32 dims: [2] }
output { name: "PID" data_type: TYPE_INT64 dims: [1] }
"""
REQUEST = {"inputs": [{"name": "X", "datatype": "FP32", "shape": [2], "data": [1.5, 2]}]}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The user's folder, which is the current one."""
    (tmp_path / "home").mkdir()
    (tmp_path / "copies").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    return tmp_path / "home"


def set_workers(hook, home, words, url, workers=3, free_port=None):
    before, launch = contents(home), Launch.parse(words.split(), {}, read_machine())
    answer = hook(launch, Trial(workers, url, home.parent / "copies", free_port))
    assert contents(home) == before
    return answer


def add_archive(path, config=None):
    files = archives.members(path.name.partition(".")[0], "plain_function.py", config)
    archives.write(path, {**files, "plain_function.py": (SERVED / "handler.py").read_bytes()})


SNAPSHOT = {
    name: {"1.0": {"marName": f"{name}.mar", "minWorkers": 2, "maxWorkers": 2}} for name in "ab"
}


@pytest.mark.parametrize(
    ("archive", "config", "properties"),
    [
        ("a.mar", None, ""),
        ("a.mar", None, 'models={"a": {"1.0": {"minWorkers": 1, "maxWorkers": 1}}}'),
        ("a.mar", OWN_COUNT, f"model_snapshot={json.dumps({'models': SNAPSHOT})}"),
        ("a.mar", OWN_COUNT, ""),
        ("a.tar.gz", OWN_COUNT, ""),
        ("a", OWN_COUNT, ""),
    ],
    ids=["default", "models key", "snapshot", "in a .mar", "in a .tar.gz", "in a folder"],
)
def test_torchserve_wherever_the_count_comes_from(home, archive, config, properties):
    add_archive(home / "store" / archive, config)
    add_archive(home / "store/b.mar")
    (home / "config.properties").write_text(f"default_workers_per_model=2\n{properties}")
    words = "torchserve --start --ncs --models all --model-store store"
    answer = set_workers(set_torchserve_workers, home, words, "http://127.0.0.1:8080/predictions/a")
    models = read_server(answer.launch, Report()).models
    assert {model.name: model.workers for model in models} == {"a": 3, "b": 2}
    assert answer.port is None


def triton_repository(home, groups=""):
    (home / "models/m/1").mkdir(parents=True)
    (home / "models/m/1/model.py").write_bytes((SERVED / "model.py").read_bytes())
    (home / "models/m/config.pbtxt").write_text(TRITON_CONFIG + groups)


TWO_POLICIES = """instance_group [
  { kind: KIND_CPU host_policy: "p" },  # the first socket
  { kind: KIND_CPU count: 4 host_policy: "q" }
]"""


@pytest.mark.parametrize(
    ("groups", "workers", "expected"),
    [("", 3, [("", 3)]), (TWO_POLICIES, 3, [("p", 2), ("q", 1)]), (TWO_POLICIES, 1, [("p", 1)])],
)
def test_triton_spreads_the_count_over_an_ensembles_step(home, groups, workers, expected):
    triton_repository(home, groups)
    (home / "models/all/1").mkdir(parents=True)
    steps = 'platform: "ensemble" ensemble_scheduling { step { model_name: "m" } }'
    (home / "models/all/config.pbtxt").write_text(steps)
    words, url = "tritonserver --model-store models", "grpc://127.0.0.1:8001/all"
    launch = set_workers(set_triton_workers, home, words, url, workers).launch
    assert not launch.has_flag("--model-store")
    config = pbtxt.parse(Path(launch.flag("--model-repository"), "m/config.pbtxt").read_text())
    found = config.messages("instance_group")
    assert [(group.text("host_policy"), group.number("count")) for group in found] == expected


@pytest.mark.parametrize(
    ("hook", "words", "path"),
    [
        (set_triton_workers, "tritonserver --model-repository=models", "v2/models/{}/infer"),
        (set_torchserve_workers, "torchserve --model-store store --models m.mar", "predictions/{}"),
    ],
)
def test_a_wrong_model_is_named_and_a_wrong_port_is_not_hidden(home, hook, words, path):
    triton_repository(home)
    add_archive(home / "store/m.mar")
    url = f"http://127.0.0.1:1234/{path}"
    with pytest.raises(ServepinError, match=r"the model 'typo', but .*: m\."):
        set_workers(hook, home, words, url.format("typo"))
    assert set_workers(hook, home, words, url.format("m"), free_port=lambda: 5).port is None


def real_torchserve(home, monkeypatch):
    add_archive(home / "store/m.mar", OWN_COUNT)
    port = free_ports(1)[0]
    settings = f"inference_address=http://127.0.0.1:{port}\ndisable_system_metrics=true"
    (home / "config.properties").write_text(settings)
    command = [BIN / "torchserve", "--start", "--disable-token-auth", "--model-store", "store"]
    return f"http://127.0.0.1:{port}/predictions/m", [*command, "--models", "m.mar"]


def real_triton(home, monkeypatch):
    triton_repository(home)
    command, env, ports = triton_launch("models", home.parent)
    for name in ("PATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, env[name])
    return f"grpc://127.0.0.1:{ports[1]}/m", command


@contextlib.contextmanager
def started(home, url, command, workers):
    """Yields the endpoint, and the answers to requests that were sent several at a time."""
    (home / "r.json").write_text(json.dumps(REQUEST))
    before, workload = contents(home), Workload(url, home / "r.json", [], "", 60)
    servers = Servers(ServerCommand([*map(str, command)], workload), workload, 200)
    try:
        server = servers.start(Candidate("stock", workers))
        assert server.has_own_ports
        with ThreadPoolExecutor(6) as pool:
            answers = list(pool.map(lambda _: ask(server.endpoint), range(60)))
        yield server.endpoint, [server.endpoint.decode(answer) for answer in answers]
    finally:
        servers.stop_all()
    assert contents(home) == before


@pytest.mark.slow
def test_real_torchserve_runs_the_count_and_its_daemon_is_stopped(home, monkeypatch):
    with started(home, *real_torchserve(home, monkeypatch), workers=2) as (_, answers):
        said = {(each["pid"], each["note"]) for each in map(json.loads, answers)}
    assert [note for _, note in said] == ["kept", "kept"]
    assert not any(Path(f"/proc/{pid}").exists() for pid, _ in said)


@pytest.mark.slow
def test_real_triton_runs_the_count_and_answers_over_grpc(home, monkeypatch):
    with started(home, *real_triton(home, monkeypatch), workers=2) as (endpoint, answers):
        with pytest.raises(Rejected, match="unknown model") as caught:
            ask(endpoint.at(f"{endpoint.url}-typo"))
        assert caught.value.status in (404, 503)
    assert {tuple(each["Y"]) for each in answers} == {(3, 4)}
    pids = {each["PID"][0] for each in answers}
    assert len(pids) == 2
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)


@pytest.mark.extended
@pytest.mark.parametrize("real", [real_torchserve, real_triton])
def test_a_whole_run_recommends_a_command_that_passes_the_check(home, monkeypatch, real):
    url, command = real(home, monkeypatch)
    (home / "r.json").write_text(json.dumps(REQUEST))
    before = contents(home)
    flags = ["--url", url, "--data", "r.json", "--workers", "1,2", "--seconds", 10]
    status, outcome = report("bench", *flags, "--", *command)
    assert (status, contents(home)) == (0, before)
    assert len({(each["setting"], each["workers"]) for each in outcome["results"]}) == 6
    chosen = outcome["recommendation"]
    assert f"of {chosen['workers']} in" in chosen["advice"]
    words = [word for word in chosen["command"] if word not in ("servepin", "run", "--")]
    assert report("check", "--", *words)[0] == 0
