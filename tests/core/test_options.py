import pytest
from hypothesis import given
from hypothesis import strategies as st

from servepin import (
    CpuSet,
    Options,
    ServepinError,
    disabled,
    parse_options,
    read_options,
    thread_cap,
)

cpus = CpuSet.parse


@pytest.mark.parametrize(
    ("name", "spellings", "value"),
    [
        ("weight", [2, "2", " 2.0 "], 2.0),
        ("cores", [4, "4"], 4),
        ("cpus", ["0-2", [0, 1, 2], ["0-1", 2], range(3), cpus("0-2")], cpus("0-2")),
        ("node", [0, "0"], cpus("0")),
        ("gpu", [0, "0"], "0"),
        ("gpu", ["00000000:3B:00.0"], "00000000:3B:00.0"),
        ("gpu", ["MIG-GPU-5c89-85/1/0"], "MIG-GPU-5c89-85/1/0"),
        ("smt", [True, 1, "On", "YES", "true"], True),
        ("reserve", [1], 1),
        ("workers", ["4096"], 4096),
        ("pin", ["auto", "AUTO", None], None),
        ("pin", [False, "off"], False),
        ("lend", [0, "0", "no"], False),
        ("strict", ["on"], True),
    ],
)
def test_spellings(name, spellings, value):
    expected = Options(**{name: value})
    for spelling in spellings:
        assert parse_options({name: spelling}, {}) == expected
    variables = {f"SERVEPIN_{key.upper()}": text for key, text in expected.as_text().items()}
    assert parse_options({}, variables) == expected


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("weight", [0, -1, "nan", "inf", "1,5"]),
        ("cores", [0, 1.5, True, "all"]),
        ("cpus", ["", [], "0-99999999999", range(10**12), [[0]], {"a": 1}]),
        ("gpu", [-1, "cuda:0", "²", "9" * 5000, "GPU-"]),
        ("reserve", [-1]),
        ("workers", [0, 4097]),
        ("pin", ["maybe", 2]),
    ],
)
def test_a_bad_value_is_reported_and_left_out(name, values):
    for value in values:
        options, (finding,) = read_options({name: value, "smt": 1}, {}, source="model.yaml")
        assert (options, finding.code) == (Options(smt=True), "option-invalid")
        assert f"'{name}' in model.yaml" in finding.message


def test_the_environment_is_weakest():
    environ = {"SERVEPIN_CORES": "2", "SERVEPIN_WEIGHT": "3", "SERVEPIN_PIN": "on"}
    values = {" Cores": 4, "weight": None, "pin": "auto"}
    assert parse_options(values, {**environ, "SERVEPIN_CPUS": " "}) == Options(weight=3, cores=4)


def test_an_unknown_name_lists_the_known_ones():
    _, (finding,) = read_options({"core": 1, "allocator": "x"}, {}, also=("allocator",))
    assert finding.code == "option-unknown"
    assert all(name in finding.fix for name in (*Options._fields, "allocator"))


def test_a_bad_variable_is_named():
    with pytest.raises(ServepinError, match="SERVEPIN_LEND cannot be 'never'"):
        parse_options({}, {"SERVEPIN_LEND": "never"})


@given(st.sampled_from(Options._fields), st.text() | st.floats() | st.lists(st.integers()))
def test_any_value_is_read_back_or_reported(name, value):
    options, findings = read_options({name: value}, {})
    assert options == (Options() if findings else parse_options(options.as_text(), {}))


def test_thread_cap():
    caps = {"4": 4, " 4,2": 4, "0": None, "": None, "-1": None, "many": None, "²": None}
    assert {text: thread_cap({"OMP_NUM_THREADS": text}) for text in caps} == caps


def test_disabled():
    meanings = {"1": True, " TRUE": True, "0": False, "": False}
    assert {text: disabled({"SERVEPIN_DISABLE": text}) for text in meanings} == meanings
