"""Our reading and our output, held against the code of the official wheel."""

import shlex
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from servepin import CpuSet, read_machine
from servepin_vllm.config.architectures import DECODERS, ENCODERS
from servepin_vllm.config.binding import parse_groups
from servepin_vllm.config.flags import FLAGS, SPELLINGS, read_flags
from servepin_vllm.launch.derive import derive
from servepin_vllm.launch.settings import read_settings
from servepin_vllm.launch.stock import bound_groups
from tests.plugin_vllm.launches import (
    BIND,
    CACHE,
    NODES,
    Refusal,
    findings,
    launch,
    machine,
    mended,
    write_model,
)
from tests.support.machines import GIB

# Our keys, by the names under which vLLM's parser keeps the flags.
KEYS = {
    "tensor_parallel_size": "tp",
    "pipeline_parallel_size": "pp",
    "prefill_context_parallel_size": "pcp",
    "data_parallel_size": "dp",
    "data_parallel_size_local": "dp_local",
    "nnodes": "hosts",
    "kv_cache_memory_bytes": "cache",
    "gpu_memory_utilization": "utilization",
    "model_tag": "model",
}
CPU = {"VLLM_TARGET_DEVICE": "cpu"}
pytestmark = pytest.mark.slow
LARGE = machine(cores=32)


def assert_vllm_gets_the_plan(vllm, start):
    planned = derive(read_settings(start), start).groups
    final = mended(start)
    flags = vllm("parse", arguments=final.command[2:])
    ranks = flags.get("tensor_parallel_size", 1) * flags.get("pipeline_parallel_size", 1)
    bound = vllm("bind", env=final.env, ranks=ranks, replicas=flags.get("data_parallel_size", 1))
    assert bound["groups"] == [list(group) for group in planned]
    assert bound["threads"] == [len(planned[0])] * len(planned)
    assert len(final.env[NODES].split(",")) == len(planned)
    assert CpuSet.union(planned) <= start.machine.limits.cpus
    return findings(final)


@pytest.fixture(scope="module")
def snapshot_machines(shared):
    """The machine of each snapshot, by file name."""
    snapshots = sorted((shared / "machines").glob("*.tar.gz"))
    assert snapshots
    return {snapshot.name: read_machine(snapshot) for snapshot in snapshots}


@pytest.mark.parametrize(
    ("flags", "config"),
    [
        pytest.param("", {}, id="nothing set"),
        # The test on invented machines covers these sizes too.
        pytest.param("", {"num_attention_heads": 9}, id="nine heads", marks=pytest.mark.extended),
        pytest.param("-tp 2", {}, id="two ranks", marks=pytest.mark.extended),
        pytest.param("-dp 2", {}, id="two replicas", marks=pytest.mark.extended),
    ],
)
def test_vllm_parses_what_we_generate_for_every_snapshot(vllm, snapshot_machines, flags, config):
    write_model(**config)
    for name, host in snapshot_machines.items():
        left = assert_vllm_gets_the_plan(vllm, launch(flags, CPU, host))
        assert set(left) <= {"idle-nodes", "remote-memory", "no-front-end-core"}, name
        assert flags or "no-front-end-core" not in left, name


@settings(max_examples=40)
@given(
    nodes=st.integers(1, 6),
    cores=st.integers(4, 9),
    smt=st.integers(1, 2),
    flags=st.sampled_from(["", "-tp 2", "-pp 2", "-dp 3", "-tp 2 -dp 2"]),
    heads=st.sampled_from([2, 12, 14, 32]),
)
def test_vllm_parses_what_we_generate_for_invented_machines(vllm, nodes, cores, smt, flags, heads):
    write_model(num_attention_heads=heads)
    start = launch(flags, CPU, machine(nodes=nodes, cores=cores, smt=smt))
    assert set(assert_vllm_gets_the_plan(vllm, start)) <= {"idle-nodes", "no-front-end-core"}


number = st.integers(0, 70).map(str) | st.sampled_from([" 3 ", "+4", "1_0", "07", "\u0663"])
piece = number | st.tuples(number, number).map("-".join)
junk = st.sampled_from(["", "all", "AUTO", "0-7:2", "^1", "0 1", "-1", "1-", "1-2-3", " "])
group = st.lists(st.one_of(*[piece] * 9, junk), min_size=1, max_size=3).map(",".join)


@settings(max_examples=400)
@given(st.lists(group, min_size=1, max_size=4).map("|".join) | st.text("012,-| ", max_size=4))
def test_we_read_a_binding_as_vllm_does(vllm, text):
    try:
        theirs = vllm("bind", env={BIND: text}, ranks=text.count("|") + 1)["groups"]
    except Refusal:
        assert "bad-variable" in findings(launch(env={BIND: text}, on=LARGE))
    else:
        assert [list(group) for group in parse_groups(text)] == theirs


@given(groups=st.integers(1, 9), tp=st.integers(1, 2), pp=st.integers(1, 2), dp=st.integers(1, 2))
def test_we_count_groups_as_vllm_does(vllm, groups, tp, pp, dp):
    env = {BIND: "|".join(map(str, range(groups)))}
    found = findings(launch(f"-tp {tp} -pp {pp} -dp {dp}", env, LARGE))
    try:
        used = len(vllm("bind", env=env, ranks=tp * pp, replicas=dp)["groups"])
    except Refusal:
        used = None
    assert ("missing-groups" in found) == (used is None)
    assert ("surplus-groups" in found) == (used is not None and used < groups)


@settings(max_examples=80)
@given(
    mask=st.sets(st.integers(0, 17), min_size=1).map(CpuSet),
    tp=st.integers(1, 4),
    env=st.fixed_dictionaries(
        {},
        optional={
            NODES: st.sampled_from(["", "1", "2,0", "1,1,7"]),
            "VLLM_CPU_NUM_OF_RESERVED_CPU": st.integers(0, 7).map(str),
        },
    ),
)
def test_we_foresee_what_auto_does(vllm, mask, tp, env):
    host = machine(nodes=3, cores=3, mask=mask)
    start = launch(f"-tp {tp}", env, host)
    cores = enumerate(host.topology.cores)
    cpus = [(cpu, index, core.node) for index, core in cores for cpu in core.cpus & mask]
    try:
        theirs = vllm("bind", env=env, ranks=tp, cpus=cpus, nodes=[0, 1, 2])["groups"]
    except Refusal:
        assert "too-few-nodes" in findings(start)
    else:
        assert list(map(list, bound_groups(read_settings(start), host))) == theirs


def test_we_know_which_architectures_allow_a_pipeline(vllm):
    theirs = vllm("allows_pipeline", architectures=[*DECODERS, *ENCODERS])
    assert theirs == {**dict.fromkeys(DECODERS, True), **dict.fromkeys(ENCODERS, False)}


@pytest.mark.parametrize(("limit", "weights"), [(32, 15), (32, 4), (64, 15), (8, 3)])
def test_vllm_has_room_for_the_cache_that_we_derive_in_a_cgroup(vllm, limit, weights):
    write_model(weights=weights * GIB)
    pod = machine(nodes=1, node_memory=256 * GIB, memory_limit=limit * GIB)
    derived = int(mended(launch(on=pod)).env[CACHE]) * GIB
    loaded_and_cached = 2 * weights * GIB
    allowed = vllm("available", node=256 * GIB, limit=limit * GIB, usage=loaded_and_cached)
    assert 0 < derived < allowed == (limit - 2 * weights) * GIB


def test_we_take_exactly_the_prefixes_that_vllm_takes(vllm):
    for key, (_, names) in FLAGS.items():
        for name in names.replace("[", "").replace("]", "").split():
            prefixes = [name[:end] for end in range(2, len(name) + 1)]
            meanings = vllm("meanings", spellings=prefixes)
            theirs = [word for word, flags in zip(prefixes, meanings) if flags == meanings[-1]]
            assert [word for word in prefixes if SPELLINGS.get(word) == key] == theirs


@st.composite
def flag(draw):
    key = draw(st.sampled_from(sorted(set(KEYS.values()) - {"model"})))
    name = draw(st.sampled_from([word for word in SPELLINGS if SPELLINGS[word] == key]))
    name = name[:2] + name[2:].replace("-", draw(st.sampled_from("-_")))
    values = {"cache": ["4G", "4g", "1.5k", "4096", "1.5G"], "utilization": ["0.5", "1", "x"]}
    value = draw(st.sampled_from(values.get(key, ["1", "2", "3", "4", "08", " 2", "two"])))
    # Whether `-t=2` passes depends on Python's version.
    joined = name not in ("-t", "-pc") and draw(st.booleans())
    return [f"{name}={value}"] if joined else [name, value]


others = st.sampled_from(
    [
        "--port 8000",
        "--enforce-eager",
        "--max_num_seqs=2048",
        "--chat-template '-tp 7'",
        "-dcp 2",
        "--compilation-config.mode 0",
        "-n2",
        "-tp2",
        "--tp 2",
        "--Tensor-Parallel-Size 2",
    ]
).map(shlex.split)
config = st.dictionaries(
    st.sampled_from(["tensor-parallel-size", "pipeline_parallel_size", "tensor", "tp"]),
    st.integers(1, 4) | st.sampled_from(["2", [3], True, False, None, 2.0]),
    max_size=2,
)


@settings(max_examples=400)
@given(st.lists(flag() | others, max_size=4), st.none() | config, st.integers(0, 4))
def test_we_read_flags_as_vllm_does(vllm, flags, in_file, place):
    if in_file is not None:
        Path("my config.yaml").write_text(yaml.safe_dump(in_file))
        flags.insert(place, ["--config", str(Path("my config.yaml").absolute())])
    flags.insert(place if in_file is None else 0, ["org/model"])
    arguments = [word for words in flags for word in words]
    ours = read_flags(arguments, Path)
    try:
        theirs = vllm("parse", arguments=arguments)
    except Refusal:
        assert ours.faults
    else:
        assert ours[:2] == ({KEYS[name]: theirs[name] for name in KEYS if name in theirs}, [])


def test_a_config_after_an_equals_sign_is_unread_until_run_mends_it(vllm, tmp_path):
    (tmp_path / "serve.yaml").write_text("tensor-parallel-size: 4")
    start = launch(shlex.quote(f"--config={tmp_path}/serve.yaml"))
    assert "tensor_parallel_size" not in vllm("parse", arguments=start.command[2:])
    assert findings(start)["config-unread"].severity == "error"
    final = mended(start)
    assert vllm("parse", arguments=final.command[2:])["tensor_parallel_size"] == 4
    assert len(parse_groups(final.env[BIND])) == 4


TEXT = "# modèle\ntensor-parallel-size: 2\nport: 8000\n"
SAVED = {
    "plain": ("a.yaml", TEXT.encode()),
    "crlf": ("a.yml", TEXT.replace("\n", "\r\n").encode()),
    "cr": ("a.yaml", TEXT.replace("\n", "\r").encode()),
    "bom": ("a.yaml", TEXT.encode("utf-8-sig")),
    "spaces": ("a b.yaml", b"---\n  tensor_parallel_size :  '2'  \n\n"),
    "utf-16": ("a.yaml", TEXT.encode("utf-16")),
    "upper-case name": ("A.YAML", TEXT.encode()),
    "upper-case key": ("a.yaml", TEXT.upper().encode()),
    "short key": ("a.yaml", b"tp: 2"),
    "key with its dashes": ("a.yaml", b"--tensor-parallel-size: 2"),
}


@pytest.mark.parametrize(("name", "data"), SAVED.values(), ids=SAVED)
def test_a_config_reads_as_people_save_it_and_we_say_when_vllm_would_refuse(
    vllm, tmp_path, name, data
):
    (tmp_path / name).write_bytes(data)
    arguments = ["model", "--config", str(tmp_path / name)]
    ours = read_flags(arguments, Path)
    assert ours.values["tp"] == 2
    if ours.faults:
        with pytest.raises(Refusal):
            vllm("parse", arguments=arguments)
    else:
        assert vllm("parse", arguments=arguments)["tensor_parallel_size"] == 2
