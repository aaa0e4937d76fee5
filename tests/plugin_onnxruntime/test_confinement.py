"""The reported bug, and its cure, on the newest release and the oldest for Python 3.9."""

import shutil
import subprocess

import pytest

from tests.plugin_onnxruntime.releases import install_old_release
from tests.plugin_onnxruntime.support.steering import until

pytestmark = pytest.mark.slow

FAILURE = "pthread_setaffinity_np failed"


@pytest.fixture(scope="module")
def six_cpus(tmp_path_factory):
    """Before 1.14 the default width is half the CPU count, so two CPUs get no pool at all."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path_factory.mktemp("nprocs") / "six.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=b"int get_nprocs(void) { return 6; }", check=True)
    return str(library)


@pytest.fixture(params=["newest", "1.14", "1.7"])
def release(request, two_cpus):
    if request.param == "newest":
        return {}
    faked = {"LD_PRELOAD": request.getfixturevalue("six_cpus")} if request.param == "1.7" else {}
    return install_old_release(request.param) | faked


def test_the_plain_session_leaves_taskset_and_ours_stays(start, release, model):
    plain, ours = (start(["taskset", "-c", "0"], **release) for _ in range(2))
    plain.load(model, "onnxruntime")
    ours.load(model)
    until(lambda: any(0 not in mask for mask in plain.masks()))
    assert ours.masks() == [[0]]
    assert ours.stderr == ""


def test_the_plain_session_fails_to_pin_in_a_cpuset_and_ours_is_quiet(
    cgroup, start, release, model
):
    raises = "LD_PRELOAD" in release  # an exception there, and a log line from 1.13
    cpu = int(raises)  # not the CPU that the release pins its first thread to
    prefix = cgroup(cpus=cpu).prefix
    plain, ours = start(prefix, **release), start(prefix, **release)
    if raises:
        with pytest.raises(AssertionError, match=FAILURE):
            plain.load(model, "onnxruntime")
    else:
        plain.load(model, "onnxruntime")
        until(lambda: FAILURE in plain.stderr)
    ours.load(model)
    assert ours.masks() == [[cpu]]
    assert ours.stderr == ""


def test_the_width_follows_the_plan_and_bindings_survive(start, release, model, neighbour):
    ours = start(SERVEPIN_LEND="0", **release)
    ours.load(model)
    wide = len(ours.native_threads())
    ours.bind()
    until(lambda: ours.helper_share() > 0.1)
    neighbour()
    until(lambda: ours.width() == 1)
    until(lambda: ours.helper_share("run_bound") < 0.02)
    ours.unbind()
    until(lambda: len(ours.native_threads()) == wide - 1)
    assert ours.masks() in ([[0]], [[1]])
    assert ours.stderr == ""


def test_a_quota_sizes_the_pool_and_pins_nothing(cgroup, start, model, two_cpus):
    ours = start([*cgroup(quota=1).prefix, *two_cpus])
    ours.load(model)
    until(lambda: ours.helper_share() < 0.02)
    assert ours.masks() == [[0, 1]]
