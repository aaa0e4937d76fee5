"""A tritonserver launch that a test builds up, checks, and changes as a user would."""

import shlex
import tempfile

from servepin import read_machine
from servepin.files import write_file
from servepin.hooks import Launch
from servepin_triton import plugin
from tests.plugin_triton.models import write_model
from tests.support.machines import write_machine


class TritonLaunch:
    """The repository `models` in `folder`, on an invented machine of two nodes of eight cores."""

    def __init__(self, folder):
        self.folder, self.repository = folder, folder / "models"
        self.repository.mkdir()
        self.flags, self.env, self.fields = ["--model-repository=models"], {}, {"live": False}
        self.on()

    def on(self, **limits):
        """Move to a machine with these limits."""
        root = tempfile.mkdtemp(dir=self.folder)
        self.machine = read_machine(write_machine(root, **{"nodes": 2, "cores": 8, **limits}))
        return self

    def add(self, config="", backend="python", name="m", script=None):
        """Add a model, and return its folder. A Python one is a PinnedModel by default."""
        script = script or ("reporter" if backend == "python" else None)
        return write_model(self.repository, name, config, script=script, backend=backend)

    def with_flags(self, flags):
        self.flags += shlex.split(flags)
        return self

    def with_policies(self, values):
        return self.with_flags(" ".join(f"--host-policy={value}" for value in values.split()))

    @property
    def launch(self):
        command = ("tritonserver", *self.flags)
        return Launch(command, self.env, self.machine, cwd=self.folder, **self.fields)

    def report(self):
        return plugin.servepin_check(self.launch)

    def findings(self):
        """Warnings and errors, by their codes without the prefix."""
        return by_code(each for each in self.report().findings if each.severity != "note")

    def mend(self):
        return plugin.servepin_mend(self.launch)

    def under_run(self):
        """Become the launch that `servepin run` starts, and return what it said of its changes."""
        mend = self.mend()
        self.flags, self.env = list(mend.command[1:]), {**self.env, **mend.env}
        return by_code(mend.findings)

    def fix(self):
        """Do as `servepin fix --yes` does, and return the names of the changed models."""
        edits = plugin.servepin_fix(self.launch)
        for edit in edits:
            write_file(edit.path, edit.text)
        return [edit.path.parent.name for edit in edits]


def by_code(findings):
    return {finding.code.removeprefix("triton-"): finding for finding in findings}
