"""Seeded fuzzing of the readers that we wrote, against the real ones where those can run."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ts.model_server import load_properties

from servepin import ServepinError
from servepin_torchserve import plugin
from servepin_torchserve.config import properties
from servepin_torchserve.config.archive import read_archive
from servepin_torchserve.config.model_config import read_model_config
from tests.plugin_torchserve import archives
from tests.plugin_torchserve.launches import LAUNCHER, TWO, codes

PIECES = [*"ab=:#! \t\f\\\\\n\n\ru0é", "\r\n", "\\\n", "\\u00e9", "\\t", "key", "$$"]


def random_files(folder, count):
    generator = random.Random(1)
    for number in range(count):
        text = "".join(generator.choices(PIECES, k=generator.randrange(25)))
        (folder / str(number)).write_bytes(text.encode())
        yield folder / str(number)


def damaged(data, generator):
    data = bytearray(data)
    for _ in range(generator.randint(1, 4)):
        at = generator.randrange(len(data) + 1)
        new = generator.choice([b"", b"\0", b"\xff", b"\\", b"{", b'"', b"9" * 30, b"-", b"\n"])
        data[at : at + generator.choice([0, 1, 1, 8])] = new
    return bytes(data)


@pytest.mark.slow
def test_properties_are_read_as_java_reads_them(tmp_path):
    if not shutil.which("javac"):
        pytest.skip("needs a JDK, to run Java source")
    files = list(random_files(tmp_path, 2000))
    command = ["java", Path(__file__).with_name("ShowProperties.java"), *files]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    assert len(lines) == len(files)
    for file, javas in zip(files, map(json.loads, lines)):
        ours = properties.read_properties(file)
        assert bool(ours.bad_escape) == (javas is None), file.read_bytes()
        if javas is not None:  # Java also makes an empty key of a lone backslash at the end
            assert {**ours.for_java, "": ""} == {**javas, "": ""}, file.read_bytes()


def test_properties_are_read_as_the_script_reads_them(tmp_path):
    for file in random_files(tmp_path, 300):
        assert properties.read_properties(file).for_script == load_properties(file)


@given(st.dictionaries(*[st.text(st.characters(max_codepoint=0xD7FF))] * 2, max_size=4))
def test_any_keys_and_values_survive_a_copy_and_stay_hidden_from_the_script(values):
    text = properties.format_properties(values, {"vmargs": "-Da=b \\"})
    assert properties.parse(text) == {"vmargs": "-Da=b ", **values}
    assert properties.parse_as_script(text) == {"vmargs": "-Da=b \\"}


@pytest.mark.parametrize("unit", ["\\", "a\\\n", "$$a", " "])
def test_a_large_file_of_one_pattern_is_read_in_linear_time(unit):
    """Quadratic time would take hours here, and so meet the time limit of every test."""
    for value in properties.parse("k=" + unit * 200_000).values():
        assert isinstance(properties.substitute(value, {}), str)


@pytest.mark.parametrize("name", ["m.mar", "m.tar.gz"])
def test_a_damaged_archive_is_read_or_refused_with_a_cause(tmp_path, name):
    generator, refused = random.Random(2), 0
    files = archives.members("m", config="minWorkers: 2\nmaxWorkers: 2\nservepin: {cores: 1}\n")
    whole = archives.write(tmp_path / name, files).read_bytes()
    for _ in range(150):
        member = generator.choice([None, "MAR-INF/MANIFEST.json", "model-config.yaml"])
        if member:
            archives.write(tmp_path / name, {**files, member: damaged(files[member], generator)})
        else:
            (tmp_path / name).write_bytes(damaged(whole, generator))
        try:
            read_model_config(read_archive(tmp_path / name).config, {})
        except ServepinError:
            refused += 1
    assert 0 < refused < 150


@pytest.mark.slow
@pytest.mark.extended
def test_a_damaged_config_never_makes_the_plugin_fail(site):
    generator = random.Random(3)
    whole = LAUNCHER + TWO + (
        "load_models=a=plain.mar,pinned.mar\nmodel_store=store\nnumber_of_gpu=$$NONE$$\n"
        "cpu_launcher_args=--core-list 0,1 --ncores-per-instance 1\nblacklist_env_vars=.*KEY\n"
        'models={"a": {"1.0": {"minWorkers": 2}}}\nmetrics_config=m.yaml\n'
    )  # fmt: skip
    site.flags, site.env["NONE"] = ["--ts-config", "config.properties"], "0"
    for _ in range(300):
        launch = site.set(damaged(whole.encode(), generator)).launch()
        try:
            plugin.servepin_check(launch)
        except ServepinError:
            continue
        assert "launch-unchecked" not in codes(site.run()), site.config_file.read_bytes()


KEYS = st.sampled_from(
    [
        "servepin",
        "Servepin",
        "allocator",
        "cores",
        "minWorkers",
        "maxWorkers",
        "torchrun",
        1,
        None,
        "parallelType",
        "nproc-per-node",
        "deviceType",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["tp", "cpu", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=150)
@given(st.dictionaries(KEYS, VALUES))
def test_any_model_config_gives_sound_counts(config):
    read = read_model_config(config, {})
    assert read.processes >= 1
    assert read.workers is None or 1 <= read.workers <= config["maxWorkers"]
