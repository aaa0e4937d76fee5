import contextlib
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.onnx_chain import write_model
from harness.python_servers import SERVEPIN_RUN, NoNamespace, python_server
from tests.plugin_onnxruntime.support.steering import steered_program
from tests.run_any.support.serving import APPS, python_in

PROGRAM = Path(__file__).with_name("support") / "program.py"


@pytest.fixture(autouse=True)
def weights_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVEPIN_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "chain.onnx")


@pytest.fixture
def hooked(two_cpus):
    """Starts support/program.py under `servepin run`, on two cores and with lending off."""
    with contextlib.ExitStack() as stack:

        def start(*prefix, **env):
            command = [*two_cpus, *SERVEPIN_RUN, *prefix]
            options = {"program": PROGRAM, "SERVEPIN_LEND": "0", **env}
            return stack.enter_context(steered_program(command, **options))

        yield start


@pytest.fixture
def neighbour(hooked):
    """Starts an idle worker."""

    def start():
        program = hooked()
        program.join()
        return program

    return start


@pytest.fixture
def serve(two_cpus):
    """Starts a server on two cores: under `servepin run`, unless it is to be `stock`.

    Lending is off unless a test asks for it, so that masks and widths hold still.
    """
    with contextlib.ExitStack() as stack:

        def start_server(command, *, stock=False, cwd=APPS, env=None, **options):
            env = {"SERVEPIN_LEND": "0", **{name: str(v) for name, v in (env or {}).items()}}
            command = [*two_cpus, *([] if stock else SERVEPIN_RUN), *command]
            try:
                return stack.enter_context(python_server(command, cwd=cwd, env=env, **options))
            except NoNamespace as error:
                return pytest.skip(str(error))

        start_server.stop_all = stack.close
        yield start_server


@pytest.fixture(scope="session")
def ctranslate2_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ctranslate2") / "model"
    maker = find_spec("harness.ctranslate2_model").origin
    subprocess.run([python_in("models"), "-P", maker, folder], check=True)
    return folder
