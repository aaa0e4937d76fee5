"""For every finding, doing what its fix says leaves a launch with no warning and no error.

Each case makes a launch, yields to be given the finding, and then follows its fix: by the
fix's own words wherever those can be pasted.
"""

import errno
import re
import shlex
import shutil
import sys
import zipfile
from types import SimpleNamespace

import pytest

from servepin_triton import plugin
from servepin_triton.launch.checks import memory_policy
from servepin_triton.launch.mend import policies
from servepin_triton.worker import joining
from tests.plugin_triton.launches import by_code
from tests.plugin_triton.models import CLEAN_CONFIG, group, parameter, write_model

CASES = {}
DENIED = OSError(errno.EPERM, "Operation not permitted")


def case(*codes):
    def register(function):
        CASES.update(dict.fromkeys(codes, function))
        return function

    return register


def flags_in(fix):
    return [word.rstrip(".") for word in shlex.split(fix.replace("'s", "")) if word[:2] == "--"]


def edit(folder, old, new):
    file = folder / "config.pbtxt"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def pasting_flags(faulty):
    def follow(triton, monkeypatch):
        triton.add(group(1, "p"))
        finding = yield triton.on(cpuset="0-11", mems="0").with_policies(faulty)
        del triton.flags[-1]
        triton.flags += flags_in(finding.fix)[-2 if "joined" in finding.code else -1 :]

    return follow


CASES |= {
    "flag-malformed": pasting_flags("p,cpu-cores=0-3 p,cores=0-3"),
    "settings-joined": pasting_flags("p,numa-node=0,cpu-cores=0-3"),
    "cores-misread": pasting_flags("p,cpu-cores=0,4-7"),
    "flags-rewritten": pasting_flags("p,cpu-cores=5"),
    "value-invalid": pasting_flags("p,cpu-cores=a-b"),
    "value-cut-short": pasting_flags("p,numa-node=0,1"),
    "cores-outside-cpuset": pasting_flags("p,numa-node=0 p,cpu-cores=12-15"),
    "node-outside-cpuset": pasting_flags("p,numa-node=1"),
    "cores-off-node": pasting_flags("p,numa-node=0 p,cpu-cores=6-9"),
}


@case("cores-outside-mask")
def policy_outside_the_mask(triton, monkeypatch):
    monkeypatch.setattr(memory_policy, "memory_policy_denied", lambda: None)
    triton.add(group(1, "p"))
    triton.fields["live"] = True  # so CPUs beyond the mask are within reach
    finding = yield triton.on(mask="1").with_policies("p,cpu-cores=0-1")
    triton.flags[1:] = flags_in(finding.fix)


@case("setting-dropped")
def node_that_is_absent(triton, monkeypatch):
    triton.add(group(1, "p"))
    finding = yield triton.with_policies("p,numa-node=5")
    triton.flags[1] = "--host-policy=p,numa-node=" + re.search(r"within (\d)", finding.fix)[1]


@case("policy-undefined", "policy-unused")
def misspelt_policy(triton, monkeypatch):
    folder = triton.add(group(1, "fsat"))
    finding = yield triton.with_policies("fast,cpu-cores=0-3")
    edit(folder, 'host_policy: "fsat"', re.search(r'host_policy: "\w+"', finding.fix)[0])


@case("memory-policy-denied", "memory-binding-dropped", "policy-dropped")
def memory_policy_denied(triton, monkeypatch):
    monkeypatch.setattr(memory_policy, "memory_policy_denied", lambda: DENIED)
    monkeypatch.setattr(policies, "can_skip_memory_policy", lambda: False)
    triton.add(group(1, "p"), "fil")
    triton.fields["live"] = True
    finding = yield triton.with_policies("p,cpu-cores=0-0")
    assert "--cap-add SYS_NICE" in finding.fix
    monkeypatch.setattr(memory_policy, "memory_policy_denied", lambda: None)


@case("memory-policy-unknown")
def snapshot(triton, monkeypatch):
    monkeypatch.setattr(memory_policy, "memory_policy_denied", lambda: DENIED)
    monkeypatch.setattr(policies, "can_skip_memory_policy", lambda: True)
    triton.add(group(1, "p"))
    finding = yield triton.with_policies("p,cpu-cores=0-0")
    assert "`servepin run --`" in finding.fix
    triton.fields["live"] = True
    assert triton.mend().skip_memory_policy
    monkeypatch.setattr(memory_policy, "memory_policy_denied", lambda: None)  # the filter's doing


@case("python-unplaced")
def unplaced_script(triton, monkeypatch):
    triton.add(group(2), script="idle")
    assert "`servepin run --`" in (yield triton).fix
    triton.under_run()


@case("instances-exceed-cores")
def too_many_instances(triton, monkeypatch):
    folder = triton.add(group(9))
    finding = yield triton.on(quota=4)
    edit(folder, "count: 9", "count: " + re.search(r"to (\d+) in all", finding.fix)[1])


@case("pool-oversized", "options-ignored")
def capped_native_model(triton, monkeypatch):
    cap = parameter("servepin_cores", 2)
    folder = triton.add(group(2) + cap, "onnxruntime")
    finding = yield triton
    edit(folder, cap, finding.fix.partition(" set: ")[2])


@case("native-pool-sized")
def unsized_native_model(triton, monkeypatch):
    triton.add(group(2), "pytorch")
    assert "`servepin fix`" in (yield triton).fix
    triton.fix()


@case("thread-flag-ignored")
def count_without_the_global_pool(triton, monkeypatch):
    triton.add(group(1), "onnxruntime")
    finding = yield triton.with_flags("--backend-config=onnxruntime,intra_op_thread_count=4")
    triton.flags += flags_in(finding.fix)


@case("config-refused", "config-cut-short")
def config_from_an_old_editor(triton, monkeypatch):
    saved = CLEAN_CONFIG.replace("\n", "\r").encode("utf-8-sig")
    (triton.add() / "config.pbtxt").write_bytes(saved)
    assert "`servepin fix`" in (yield triton.with_policies("nowhere,cpu-cores=0-0")).fix
    triton.fix()


@case("config-unknown-field")
def misspelt_field(triton, monkeypatch):
    folder = triton.add("instance_group { cuont: 2 }")
    assert '"cuont"' in (yield triton).message
    edit(folder, "cuont", "count")


@case("config-unvalidated")
def without_the_extra(triton, monkeypatch):
    triton.add()
    with monkeypatch.context() as uninstalled:
        uninstalled.setitem(sys.modules, "tritonclient.grpc.model_config_pb2", None)
        assert "[triton]" in (yield triton).fix


@case("drop-in-ignored")
def drop_in_under_a_native_backend(triton, monkeypatch):
    folder = triton.add(group(1), "openvino", script="reporter")
    finding = yield triton
    edit(folder, 'backend: "openvino"', re.search(r'backend: "\w+"', finding.fix)[0])


@case("gpu-missing")
def gpu_group(triton, monkeypatch):
    folder = triton.add(group(kind="GPU"))
    edit(folder, "kind: KIND_GPU", re.search(r"kind: \w+", (yield triton).fix)[0])


@case("folder-not-a-model")
def hidden_folder(triton, monkeypatch):
    (triton.repository / ".git").mkdir()
    shutil.move(shlex.split((yield triton).fix)[1], triton.folder)


@case("load-model-invalid")
def startup_model_without_explicit_control(triton, monkeypatch):
    triton.add()
    finding = yield triton.with_flags("--load-model=m")
    triton.flags += flags_in(finding.fix)


@case("path-has-space")
def repository_with_a_space(triton, monkeypatch):
    triton.add()
    triton.repository.rename(triton.folder / "my models")
    triton.flags = ["--model-repository=my models"]
    assert "a link without spaces" in (yield triton).fix
    triton.repository.symlink_to("my models")
    triton.flags = ["--model-repository=models"]


@case("repository-missing", "repository-remote")
def repository_elsewhere(triton, monkeypatch):
    triton.add()
    triton.flags = ["--model-repository=s3://bucket", "--model-repository=absent"]
    assert "--model-repository" in (yield triton).fix
    triton.flags = ["--model-repository=models"]


@case("model-file-invalid")
def misname_pt2_archive(triton, monkeypatch):
    file = triton.folder / "source/model.pt"
    file.parent.mkdir()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model/models/model.json", "{}")
    directory = write_model(triton.repository, "m", group(1), file=file) / "1"
    assert "ends in .pt2" in (yield triton).fix
    (directory / "model.pt").rename(directory / "model.pt2")


def everything_said(triton):
    return by_code([*triton.report().findings, *triton.mend().findings])


@pytest.mark.slow
@pytest.mark.parametrize("code", list(CASES))
def test_following_the_fix_leaves_a_good_launch(triton, monkeypatch, code):
    steps = CASES[code](triton, monkeypatch)
    next(steps)
    with pytest.raises(StopIteration):
        steps.send(everything_said(triton)[code])
    assert code not in everything_said(triton)
    assert triton.findings() == {}


def test_an_instance_that_cannot_read_its_policy_follows_the_advised_parameter(monkeypatch):
    def unreadable():
        raise PermissionError

    monkeypatch.setattr(joining, "ServerProcess", unreadable)
    monkeypatch.setattr(joining.servepin, "join", lambda name, framework: framework)
    instance = SimpleNamespace(
        name="m_0", model="m", worker_name="m", groups=[], gpu=None, options={"cpus": "1"}
    )
    framework, _ = joining.join(instance)
    [finding] = framework.findings
    assert (finding.code, "servepin_cpus" in finding.fix) == ("triton-policy-unread", True)
    assert framework.settings["cpus"] == "1"


def test_no_finding_is_left_out():
    assert {f"triton-{code}" for code in (*CASES, "policy-unread")} == set(
        plugin.servepin_explain()
    )
