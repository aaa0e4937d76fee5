"""A model that TorchServe compiles (`pt2`) never compiles again because of its neighbours."""

import pytest

from harness.processes import thread_masks, wait_for
from harness.torchserve import TorchServe
from tests.plugin_torchserve import archives
from tests.plugin_torchserve.test_run_server import RUN

# The cheapest backend has the same guards as the default one, among them the thread count.
PT2 = "pt2:\n  compile:\n    enable: true\n    backend: aot_eager\n"


@pytest.mark.slow
@pytest.mark.extended
def test_a_compiled_model_serves_while_neighbours_join_lend_and_leave(store, two_cpus):
    archives.add(store, "compiled", "compiled.py", PT2, modelFile="network.py")
    answers = []

    def serve(name, times=10):
        answers.extend(server.predict(name) for _ in range(times))
        return answers[-1]

    with TorchServe(store, prefix=[*two_cpus, *RUN]) as server:
        [wide] = server.register("compiled", name="wide")
        assert serve("wide")["name"] == "wide"  # compiled while it had both cores

        [narrow] = server.register("compiled", name="narrow")
        wait_for(lambda: not thread_masks(wide) & thread_masks(narrow), what="a core for each")
        for _ in range(3):  # each is idle, and so lends its core, while the other serves
            serve("narrow", 30)
            serve("wide", 30)

        server.unregister("wide")
        wait_for(lambda: thread_masks(narrow) == {"0-1"}, what="the survivor to get both cores")
        serve("narrow")
        log = server.log()

    assert {answer["pid"] for answer in answers} == {wide, narrow}
    assert {(answer["graphs"], *answer["result"]) for answer in answers} == {(1, *expected())}
    assert "Invoking custom service failed" not in log


def expected():
    """The start of Network's answer to a row of ones, in plain Python."""
    row = [1] * 512
    for _ in range(8):
        row = [sum(x * ((i * 512 + j) % 3) for i, x in enumerate(row)) % 7 for j in range(512)]
    return row[:4]
