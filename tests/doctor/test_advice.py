"""The doctor offers no fix that is in force already, or that cannot work for what it sees."""

import pytest

from tests.doctor.samples import cpus, judge, placed, server, team, worker

TORCH = {"/x/torch/lib/libtorch_cpu.so", "/x/torch/lib/libgomp.so.1"}
ORT = {"/x/onnxruntime/capi/onnxruntime_pybind11_state.cpython-311-x86_64-linux-gnu.so"}
OPENVINO = {"/x/openvino/libs/libopenvino.so.2651", "/x/numpy.libs/libopenblas64_p.so"}
LIBC = {"/lib/libc.so.6"}
RUN, OMP = "servepin run", "OMP_NUM_THREADS=1"


def fix_for(topology, *workers):
    (finding,) = judge(topology, server(*workers, mask="0-1"))
    assert finding.code in ("too-many-threads", "workers-stacked")
    return finding.fix


@pytest.mark.parametrize(
    ("process", "offered", "withheld"),
    [
        ({"libraries": TORCH}, [RUN, OMP], ["ORT_"]),
        ({"libraries": TORCH, "under_run": True}, [OMP], [RUN]),
        (
            {"libraries": TORCH, "variables": {"OMP_NUM_THREADS": "1"}},
            ["set_num_threads(1)"],
            [OMP],
        ),
        ({"libraries": TORCH, "variables": {"OMP_NUM_THREADS": "2"}}, [OMP], []),
        ({"libraries": ORT}, [RUN, "intra_op_num_threads=1"], [OMP]),
        ({"libraries": OPENVINO}, [RUN, "INFERENCE_NUM_THREADS=1"], [OMP]),
        ({"libraries": LIBC}, ["own pool to 1 thread"], [RUN, OMP]),
        ({"libraries": LIBC, "is_python": False}, ["own pool"], [RUN, OMP]),
        ({"libraries": {"/lib/libgomp.so.1"}}, [OMP], [RUN]),
        ({"libraries": LIBC, "is_python": False, "has_plugin": True}, [RUN], [OMP]),
    ],
    ids=lambda value: None if isinstance(value, dict) else ",".join(value),
)
def test_two_workers_of_two_threads_on_two_cores(topology, process, offered, withheld):
    fix = fix_for(topology, *(worker(team("0-1", 2, 0.5, 0.5), **process) for _ in range(2)))
    assert [words for words in offered + withheld if words in fix] == offered


@pytest.mark.parametrize(
    ("first", "second", "threads", "only"),
    [
        ({"ledger": "a"}, {"ledger": "b"}, 1, "SERVEPIN_DIR"),
        ({"chosen_cpus": cpus("0")}, {"chosen_cpus": cpus("0")}, 1, "`cpus` options"),
        ({}, {}, 2, "own pool"),
    ],
)
def test_placed_workers_are_told_only_the_cause_that_holds(topology, first, second, threads, only):
    share = 1 / (2 * threads)
    workers = [
        placed("0", team("0", threads, share, 1 - share), **each) for each in (first, second)
    ]
    fix = fix_for(topology, *workers)
    causes = ["SERVEPIN_DIR", "`cpus` options", "own pool", RUN, OMP]
    assert [words for words in causes if words in fix] == [only]


def test_bench_is_offered_where_the_number_of_workers_is_in_doubt(topology):
    too_many = fix_for(topology, *(worker(team("0-1", 1, 0.5, 0.5)) for _ in range(4)))
    assert too_many.startswith("Run at most 2 workers, or")
    busy = {0: 1.0, 1: 0.0, 2: 0.0, 3: 0.0}
    (too_few,) = judge(topology, server(worker(team("0-3")), mask="0-3", busy=busy))
    assert too_few.code == "cores-idle"
    assert all("servepin bench" in fix for fix in (too_many, too_few.fix))
