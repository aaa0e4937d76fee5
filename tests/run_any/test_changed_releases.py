"""A private name that a release has changed means stock behaviour and one warning."""

from pathlib import Path

import pytest

from tests.run_any.support import servers
from tests.run_any.support.serving import gunicorn, python_in, stock_answer

pytestmark = pytest.mark.slow
CHANGED_RELEASE = Path(__file__).with_name("support") / "changed_release"


def extended(*values):
    return pytest.param(*values, marks=pytest.mark.extended)


def assert_warned_once(server, expected, processes):
    for _ in range(2):
        for answer in server.ask_until(bool, seconds=240).values():
            assert answer["answer"] == pytest.approx(expected, rel=1e-4)
    assert 1 <= server.log.count("[interface-changed]") <= processes, server.log
    assert "Traceback" not in server.log, server.log


@pytest.mark.parametrize(
    ("environment", "workload", "rename"),
    [
        ("models", "lightgbm", "lightgbm:_LIB"),
        ("models", "unknown", "gunicorn:init_process"),
        extended("models", "unknown", "gunicorn:handle_request"),
        extended("models", "sklearn_forest", "joblib:BatchedCalls"),
        extended("models", "sklearn_kmeans", "sklearn:_labels_inertia_threadpool_limit"),
        extended("side-pools", "numba", "numba:_load_threading_functions"),
        extended("side-pools", "numba", "numba:_set_num_threads"),
    ],
)
def test_in_a_library(serve, environment, workload, rename):
    python, env = python_in(environment), {"WORKLOAD": workload, "SERVEPIN_WORKERS": 1}
    server = serve(gunicorn(python), env={**env, "PYTHONPATH": CHANGED_RELEASE, "RENAME": rename})
    assert_warned_once(server, stock_answer(python, **env), processes=1)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("name", "rename", "processes"),
    [
        ("celery", "celery:pool_cls", 1),
        ("litserve", "litserve:_inference_workers_config_for_api", 1),
        ("litserve", "litserve:inference_worker", 4),
        ("bentoml", "_bentoml:ServiceAppFactory", 3),
        ("kserve", "kserve:DataPlane", 3),
        ("ray", "ray:get_user_method_info", 2),
    ],
)
def test_in_a_server(serve, tmp_path, name, rename, processes):
    """Each of the server's processes that needs the name warns once."""
    env = {"WORKLOAD": "unknown", "PYTHONPATH": CHANGED_RELEASE, "RENAME": rename}
    server = getattr(servers, f"start_{name}")(serve, tmp_path, env)
    assert_warned_once(server, stock_answer(python_in("servers"), WORKLOAD="unknown"), processes)
