"""Starting a server for every setting, so that all are up at once and can take turns."""

import contextlib
import importlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks import IN_MEMORY
from benchmarks.serving.settings import Setting, equal_shares
from benchmarks.tables import progress
from harness.cgroups import ChildCgroup
from harness.processes import report
from servepin._bench.load.answers import differences
from servepin._bench.load.generator import ask, closed_loop

# Each server's module under `servers`.
SERVERS = {
    "torchserve": "torchserve",
    "triton": "triton",
    "onnxruntime": "processes",
    "exported": "processes",
    "eager": "processes",
    "xgboost": "processes",
    "ctranslate2": "processes",
}
_WARM_UP_ANSWERS = 3  # for each of two clients a worker


class Layout(NamedTuple):
    """What each setting starts: `copies` of the server, with a ledger and `models` each."""

    models: int = 1
    copies: int = 1
    quota: float = 0.0


@dataclass
class Deployment:
    """One setting's running servers. `last_used` is when its latest turn ended."""

    setting: Setting
    endpoints: list
    pids: list
    ledgers: list
    last_used: float = 0.0

    def placed_workers(self):
        """How many of its workers are in a ledger."""
        statuses = (report("status", env={"SERVEPIN_DIR": path})[1] for path in self.ledgers)
        return sum(worker["pid"] in self.pids for each in statuses for worker in each["workers"])


@contextlib.contextmanager
def deployed(server, model, settings, layout):
    """Yields each setting's `Deployment` by name, once all are warm and answer alike."""
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="servepin-")))
        running, expected = {}, None
        for setting in settings:
            progress(f"starting {server} with {model}: {setting.name}")
            deployment = _start(stack, server, model, setting, layout, root)
            closed_loop(deployment.endpoints, 2 * setting.workers, 0, lead_in=_WARM_UP_ANSWERS)
            if setting.pinned:
                _pin_by_hand(deployment.pids)
            answer = ask(deployment.endpoints[0])
            expected = expected or answer
            assert not differences(expected, answer), f"{setting.name} gives another answer"
            running[setting.name] = deployment
        yield running


def _start(stack, server, model, setting, layout, root):
    deploy = importlib.import_module(f"{__package__}.servers.{SERVERS[server]}").deploy
    deployment = Deployment(setting, [], [], [])
    names = [f"model{index}" for index in range(layout.models)]
    for _ in range(layout.copies):
        folder = Path(tempfile.mkdtemp(dir=root))
        ledger = stack.enter_context(tempfile.TemporaryDirectory(dir=IN_MEMORY))
        (folder / "ledger").symlink_to(ledger)
        prefix = stack.enter_context(ChildCgroup(quota=layout.quota)).prefix if layout.quota else ()
        endpoints, pids = stack.enter_context(deploy(server, setting, model, names, folder, prefix))
        deployment.endpoints += endpoints
        deployment.pids += pids
        deployment.ledgers.append(ledger)
    return deployment


def _pin_by_hand(pids):
    for pid, cpus in zip(pids, equal_shares(len(pids))):
        for thread in os.listdir(f"/proc/{pid}/task"):
            os.sched_setaffinity(int(thread), cpus)
