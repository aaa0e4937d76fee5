import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servepin import ServepinError
from servepin.files import load_yaml, parse_size


@pytest.mark.parametrize(
    ("size", "spellings"),
    [
        (16 << 30, ["16GiB", " 16 gib ", "16Gi", "16G", "16384MiB", "17179869184", "0.015625TiB"]),
        (1_500_000_000, ["1.5GB", "1.50 gb", "1500MB", "1500000000B"]),
    ],
)
def test_sizes_as_people_write_them(size, spellings):
    assert {parse_size(text) for text in spellings} == {size}


@pytest.mark.parametrize("text", ["", "GiB", "-1G", "1,5GB", "1.5", "1e9", "16GiBs", "9" * 5000])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ServepinError, match=r"is not a size.*16GiB"):
        parse_size(text)


@given(st.text("019.kKgGiIbB \u212a\u0663") | st.text())
def test_any_text_is_a_size_or_our_own_error(text):
    with contextlib.suppress(ServepinError):
        assert parse_size(text) >= 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\n\tb: 2", "line 2"),
        ("a: 1\n# caf\udce9", "line 2, holds .* not UTF-8"),
        ("a: 2024-13-45", "month"),
        ("a: !!python/name:os.system", "line 1"),
        ("- " * 3000, "not YAML"),
        ("a: &a [*a]", "expand to over"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "ex",
        ),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_bad_yaml_is_refused_with_its_cause(text, cause):
    with pytest.raises(ServepinError, match=f"file.yaml.*{cause}"):
        load_yaml(text, "file.yaml")


def test_aliases_within_the_limit_are_read():
    assert load_yaml("a: &a {b: 1}\nc: *a", "file") == {"a": {"b": 1}, "c": {"b": 1}}
