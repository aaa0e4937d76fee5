"""`servepin check` and `run --dry-run` in this process, for a folder and an invented machine."""

import tempfile
from pathlib import Path

from harness.torchserve import BIN
from servepin import read_machine
from servepin._launch import mending
from servepin.hooks import Launch
from tests.plugin_torchserve import archives
from tests.support.machines import write_files, write_machine

LAUNCHER = "cpu_launcher_enable=true\n"
ONE = "default_workers_per_model=1\n"
TWO = "default_workers_per_model=2\n"
METRICS = "model_metrics_auto_detect=true\n"


def codes(result):
    return {finding.code.removeprefix("torchserve-") for finding in result.findings}


def finding(result, code):
    [found] = [each for each in result.findings if each.code == f"torchserve-{code}"]
    return found


class Site:
    """A folder with a model store, and a command to start there. Tests change the attributes.

    The store holds plain.mar and pinned.mar. The machine has four cores unless `machine` says more.
    """

    def __init__(self, folder):
        self.folder, self.store = folder, folder / "store"
        self.config_file = folder / "config.properties"
        self.program = ["torchserve", "--start"]
        self.flags = ["--ncs", "--ts-config", "config.properties", "--model-store", "store"]
        self.models, self.env, self.machine = [], {"PATH": str(BIN)}, {}
        self.fields, self.machine_files = {}, {}
        self.add("plain")
        self.add("pinned", "pinned.py")
        self.set("")

    def add(self, name, handler="plain_class.py", config=None, **manifest):
        return archives.add(self.store, name, handler, config, **manifest)

    def set(self, config, models=None, **machine):
        self.config_file.write_bytes(config if isinstance(config, bytes) else config.encode())
        self.models = self.models if models is None else models.split()
        self.machine.update(machine)
        return self

    def append(self, line):
        self.set(self.config_file.read_bytes() + f"\n{line}\n".encode())

    def launch(self):
        root = write_machine(Path(tempfile.mkdtemp(dir=self.folder)), **self.machine)
        write_files(root, self.machine_files)
        words = [*self.program, *self.flags, *(["--models", *self.models] if self.models else [])]
        machine = read_machine(root)
        fields = {"cwd": self.folder, "live": False, **self.fields}
        return Launch.parse(words, self.env, machine, **fields)

    def check(self):
        return mending.check(self.launch())

    def run(self):
        return mending.mend(self.launch(), {})

    def workers(self):
        """Each model's worker count, as `check` lists it."""
        return {name: workers for name, (workers, _) in listed_models(self.check().checked).items()}


def listed_models(checked):
    """{name: (workers, threads or None)}, from the phrases of a report."""
    words = [phrase.split() for phrase in checked if phrase.startswith("model ")]
    return {
        each[1]: (int(each[3]), int(each[-2]) if each[-1].startswith("thread") else None)
        for each in words
    }
