"""The settings that take turns: servepin, and the peers that it is held against."""

import functools
from typing import NamedTuple

import servepin

OURS = "servepin"
PEERS = {
    "stock": "the server's defaults",
    "one-thread": "a worker for each core, with OMP_NUM_THREADS=1",
    "split": "the cores divided among the workers, where that gives each several threads",
    "wide": "one worker with all cores",
    "passive": "OMP_WAIT_POLICY=PASSIVE, or ONNX Runtime without spinning",
    "pinned": "the cores divided among the workers, and each pinned to its share by hand",
    "native": "TorchServe's own launcher, or Triton's host policies",
}


class Setting(NamedTuple):
    """How one server is started. `threads` is for each worker, and 0 leaves the default."""

    name: str
    workers: int
    threads: int = 0
    servepin: bool = False
    passive: bool = False
    pinned: bool = False
    native: bool = False
    variables: tuple = ()

    def environment(self, ledger):
        env = {
            "SERVEPIN_DIR": str(ledger),
            "SERVEPIN_DISABLE": str(int(not self.servepin)),
            "TOKENIZERS_PARALLELISM": "false",
        }
        if self.threads:
            env["OMP_NUM_THREADS"] = env["ORT_INTRA_OP_NUM_THREADS"] = str(self.threads)
        if self.passive:
            env.update(OMP_WAIT_POLICY="PASSIVE", BENCHMARK_NO_SPINNING="1")
        return {**env, **dict(self.variables)}


@functools.cache
def cores():
    """One CPU of each allowed core."""
    machine = servepin.read_machine()
    return [core.cpus.first for core in machine.topology.cores_in(machine.limits.cpus)]


def equal_shares(count):
    size = len(cores()) // count
    return [cores()[index * size : (index + 1) * size] for index in range(count)]


def peers_for_one_model(server, workers):
    share = len(cores()) // workers
    peers = [
        Setting("stock", workers),
        Setting("one-thread", len(cores()), threads=1),
        Setting("wide", 1),
        Setting("passive", workers, passive=True),
    ]
    if share > 1:
        peers.append(Setting("split", workers, threads=share))
    if share:
        peers.append(Setting("pinned", workers, threads=share, pinned=True))
    if share and server in ("torchserve", "triton"):
        peers.append(Setting("native", workers, native=True))
    return peers


def peers_for_three_models():
    """No pin can suit every pair of busy workers, so none is tried."""
    peers = [Setting("stock", 1), Setting("one-thread", 1, 1), Setting("passive", 1, passive=True)]
    if (half := len(cores()) // 2) > 1:
        peers.append(Setting("split", 1, threads=half))
    return peers


def peers_for_one_core_each():
    return [Setting("one-thread", 1, threads=1), Setting("pinned", 1, threads=1, pinned=True)]


def peers_under_quota():
    """A quota between one and two CPUs leaves the choice of one thread or two."""
    return [
        Setting("one-thread", 1, threads=1),
        Setting("wide", 1, threads=2),
        Setting("passive", 1, threads=2, passive=True),
    ]
