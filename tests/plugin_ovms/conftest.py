import json
import shlex
import sys
from typing import NamedTuple

import jsonschema
import pytest

from servepin import read_machine
from servepin.hooks import Launch
from servepin_ovms import cli, plugin
from tests.conftest import SHARED
from tests.support.machines import write_machine


class Result(NamedTuple):
    """The outcome of `ovms-gen-config` or of a check. `report` is its JSON."""

    status: int
    report: dict
    out: str = ""
    err: str = ""

    def codes(self, *severities):
        return {f["code"] for f in self.report["findings"] if f["severity"] in severities}

    @property
    def problems(self):
        return self.codes("error", "warning")

    def finding(self, code):
        found = [f for f in self.report["findings"] if f["code"] == code]
        assert found, self.report["findings"]
        return found[0]

    def text(self, code):
        self.finding(code)
        found = [f for f in self.report["findings"] if f["code"] == code]
        return " ".join(f"{f['message']} {f['fix']}" for f in found)

    @property
    def checked(self):
        return "; ".join(self.report["checked"])

    @property
    def unchecked(self):
        return "; ".join(self.report["unchecked"])

    @property
    def models(self):
        entries = self.report["config"]["model_config_list"]
        return {entry["config"]["name"]: entry["config"] for entry in entries}

    @property
    def threads(self):
        return {n: int(m["plugin_config"]["INFERENCE_NUM_THREADS"]) for n, m in self.models.items()}

    def pool(self, name):
        return next(pool for pool in self.report["memory"] if pool["name"] == name)


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo").mkdir()
    return tmp_path / "repo"


@pytest.fixture
def generate(repo, monkeypatch, capsys):
    """Runs `ovms-gen-config` on `repo`. Each config is held against the server's own schema."""
    schema = SHARED / "ovms/config.schema.json"

    def run(*arguments, as_json=True):
        flags = ["--json"] if as_json else []
        monkeypatch.setattr(sys, "argv", ["ovms-gen-config", *map(str, [repo, *arguments, *flags])])
        with pytest.raises(SystemExit) as end:
            cli.main()
        out, err = capsys.readouterr()
        report = json.loads(out) if as_json and out else {}
        if report.get("config") and schema.exists():
            jsonschema.Draft4Validator(json.loads(schema.read_text())).validate(report["config"])
        return Result(end.value.code, report, out, err)

    return run


@pytest.fixture
def limits(tmp_path):
    """`limits(GPU=(total, max_allocation))` gives the generator's flags for such devices."""

    def write(**devices):
        keys = ("total_memory", "max_allocation", "discrete")
        content = {name.replace("_", "."): dict(zip(keys, v)) for name, v in devices.items()}
        (tmp_path / "limits.json").write_text(json.dumps(content))
        return "--device-limits", tmp_path / "limits.json"

    return write


@pytest.fixture
def cards(limits):
    """As `limits`, but gives the environment for a check."""
    return lambda **devices: {"SERVEPIN_OVMS_DEVICE_LIMITS": str(limits(**devices)[1])}


@pytest.fixture
def write_config(tmp_path):
    """Writes config.json with these entries, and gives the flags that serve it."""

    def write(*entries, path="config.json", **lists):
        document = {"model_config_list": [{"config": entry} for entry in entries], **lists}
        (tmp_path / path).write_text(json.dumps(document))
        return ["--config_path", path, "--port", "9000"]

    return write


@pytest.fixture
def launch(tmp_path):
    """Makes a launch in `tmp_path`. Keywords that are not Launch's describe the machine."""
    machines = {}

    def make(*arguments, program="/ovms/bin/ovms", env=None, version=None, **settings):
        fields = {
            key: settings.pop(key) for key in ("options", "container_paths") if key in settings
        }
        if (key := repr(settings)) not in machines:
            root = write_machine(tmp_path / f"machine{len(machines) or ''}", **settings)
            machines[key] = read_machine(root)
        words = [*shlex.split(program), *map(str, arguments)]
        fields |= {"cwd": tmp_path, "live": False, "server_version": version}
        return Launch.parse(words, env or {}, machines[key], **fields)

    return make


@pytest.fixture
def check(launch):
    def run(*arguments, **settings):
        report = plugin.servepin_check(launch(*arguments, **settings))
        findings = [finding.as_json() for finding in report.findings]
        fields = {"findings": findings, "checked": report.checked, "unchecked": report.unchecked}
        return Result(int(any(f["severity"] == "error" for f in findings)), fields)

    return run
