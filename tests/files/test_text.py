import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servepin import ServepinError, decode_text, read_text
from servepin.files import encode_text

TEXT = "name=café\nworkers=2\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_as_people_save_it(tmp_path, encoding, newline):
    (tmp_path / "file").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(tmp_path / "file") == TEXT


def test_the_limit_is_exact(tmp_path):
    (tmp_path / "file").write_text("1234")
    assert read_text(tmp_path / "file", limit=4) == "1234"
    with pytest.raises(ServepinError, match="file is larger than the limit of 3 bytes"):
        read_text(tmp_path / "file", limit=3)


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_an_unreadable_file_is_named(tmp_path, name, cause):
    with pytest.raises(ServepinError, match=f"{tmp_path.name}.*{cause}"):
        read_text(tmp_path / name)


@given(st.sampled_from([b"", b"\xff\xfe", b"\xff\xfe\0\0", b"\r\0\r\0"]), st.binary(max_size=20))
def test_any_bytes_are_text_with_plain_newlines(start, rest):
    with contextlib.suppress(ServepinError):
        assert "\r" not in decode_text(start + rest, "file", limit=100)


@given(st.binary())
def test_a_stray_byte_comes_back_as_it_went_in_and_spoils_nothing_else(rest):
    data = "name=café ".encode() + b"\xe9\r\n" + rest
    text = decode_text(data, "file", limit=len(data), keep_line_ends=True)
    assert text.startswith("name=café ")
    assert encode_text(text) == data


def test_utf_16_that_is_cut_short_is_refused():
    with pytest.raises(ServepinError, match="file is not text"):
        decode_text(TEXT.encode("utf-16")[:-1], "file", limit=100)
