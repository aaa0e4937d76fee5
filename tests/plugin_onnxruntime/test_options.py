import onnxruntime
import pytest

import servepin
from servepin import CpuSet, Placement
from servepin_onnxruntime import session_options
from tests.plugin_onnxruntime.support.steering import until

AFFINITIES = "session.intra_op_thread_affinities"


def placement(cpus, threads, pinned=True):
    return Placement(CpuSet.parse(cpus), CpuSet.parse("0"), threads, pinned)


def test_the_reported_cpuset_gets_16_threads_on_its_16_cores(shared):
    machine = servepin.read_machine(next((shared / "machines").glob("seed-dgx-a100*")))
    (alone,) = servepin.plan(machine.topology, [servepin.Request("", machine.limits)]).placements
    options = session_options(alone)
    helpers = [int(entry) - 1 for entry in options.get_session_config_entry(AFFINITIES).split(";")]
    assert options.intra_op_num_threads == 16
    assert [min(alone.cpus), *helpers] == list(range(48, 64))


@pytest.mark.parametrize("where", [placement("3", 1), placement("0-7", 2, pinned=False)])
def test_one_thread_or_a_floating_worker_binds_nothing(where):
    options = session_options(where)
    assert options.intra_op_num_threads == where.threads
    with pytest.raises(RuntimeError):
        options.get_session_config_entry(AFFINITIES)


@pytest.mark.parametrize(("asked", "width"), [(0, 4), (2, 2), (64, 4)])
def test_the_callers_count_is_a_cap_and_other_settings_stay(asked, width):
    given = onnxruntime.SessionOptions()
    given.intra_op_num_threads, given.logid = asked, "mine"
    given.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    given.add_session_config_entry("session.force_spinning_stop", "0")
    options = session_options(placement("4-7", 4), given)
    assert (options.intra_op_num_threads, options.inter_op_num_threads) == (width, 4)
    assert options.logid == "mine"
    assert options.get_session_config_entry("session.force_spinning_stop") == "0"


@pytest.mark.slow
def test_a_real_session_binds_its_helper_as_the_options_say(start, model):
    program = start()
    program.load_with_session_options(model, [0, 1])
    until(lambda: program.masks() == [[0, 1], [1]])


@pytest.mark.slow
def test_without_a_placement_the_process_joins(start, neighbour):
    neighbour()
    program = start()
    assert program.width_of_session_options() == 1
    assert program.masks() in ([[0]], [[1]])
