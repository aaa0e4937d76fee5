"""The sentence-transformers example under `servepin run`, outside the checkout."""

import shutil

import numpy as np
import pytest

from harness.environments import NEWEST_PYTHON, ROOT, get_lock_file
from harness.processes import report, thread_masks, wait_for
from harness.python_servers import python_server
from tests.install.installation import Installation
from tests.run_any.support.serving import OUR_FAILURES

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples/fastapi_sentence_transformers"
SERVER = "uvicorn --workers 2 --timeout-worker-healthcheck 60 --port {port} app:app"
QUERY = {"texts": ["A cat sits.", "A kitten is sitting down.", "Rates fell."]}


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    installation = Installation(NEWEST_PYTHON, tmp_path_factory.mktemp("example"))
    constraint = ["--constraint", get_lock_file("newest-python")]
    installation.install_packages(*constraint, "sentence-transformers", "fastapi", "uvicorn")
    shutil.copy(EXAMPLE / "app.py", installation.directory)
    return installation


def test_example_has_no_placement_code_and_documents_tested_command():
    assert "servepin" not in (EXAMPLE / "app.py").read_text()
    assert SERVER.replace("--port {port} ", "") in (EXAMPLE / "README.md").read_text()


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_example_serves_on_disjoint_cores(request, installation, two_cpus, source):
    installation.install_packages(
        "--reinstall-package", "servepin", request.getfixturevalue(source)
    )
    run = [*two_cpus, installation.bin / "servepin", "run", "--"]
    command = [*run, *f"{installation.bin}/{SERVER}".split()]
    with python_server(command, cwd=installation.directory, path="/embed") as server:
        answers = server.ask_until(lambda latest: len(latest) == 2, 4, QUERY, seconds=240)
        wait_for(lambda: sorted(sorted(thread_masks(pid)) for pid in answers) == [["0"], ["1"]], 30)
        assert {worker["pid"] for worker in report("status")[1]["workers"]} == set(answers)
        assert not [failure for failure in OUR_FAILURES if failure in server.log], server.log
    for answer in answers.values():
        cat, kitten, rates = np.array(answer["embeddings"])
        assert cat @ kitten > 0.5 > cat @ rates
