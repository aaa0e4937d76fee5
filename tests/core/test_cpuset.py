import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servepin import CpuSet, ServepinError

ids = st.frozensets(st.integers(0, 20) | st.integers(0, 8191), max_size=20)


@given(ids)
def test_lists_and_masks_round_trip(numbers):
    made = CpuSet(numbers)
    assert (list(made), len(made)) == (sorted(numbers), len(numbers))
    assert made.first == min(numbers, default=-1)
    assert CpuSet.parse(str(made)) == made
    bits = sum(1 << number for number in numbers)
    words = [f"{bits >> shift & 0xFFFFFFFF:x}" for shift in range(8160, -1, -32)]
    assert CpuSet.from_mask(",".join(words)) == made


@given(ids, ids)
def test_it_behaves_as_a_set(a, b):
    for combine in (operator.and_, operator.or_, operator.sub):
        assert set(combine(CpuSet(a), CpuSet(b))) == combine(a, b)
    for compare in (operator.le, operator.lt, operator.ge, operator.eq):
        assert compare(CpuSet(a), CpuSet(b)) == compare(a, b)


@pytest.mark.parametrize(
    ("text", "canonical"), [("", ""), (" 8 , 0 - 3\r\n", "0-3,8"), ("1,0,1-1,02", "0-2")]
)
def test_one_canonical_form(text, canonical):
    assert str(CpuSet.parse(text)) == canonical


@pytest.mark.parametrize(
    ("cause", "texts"),
    [
        ("neither an id nor a range", ["a", "-1", "1-", "1-2-3", "0,,1", "0 1", "1.5", "²", "0x1"]),
        ("past the largest id", ["8192", "0-99999999999", "9" * 5000]),
        ("reversed", ["3-1"]),
    ],
)
def test_refused_lists(cause, texts):
    for text in texts:
        with pytest.raises(ServepinError, match=cause):
            CpuSet.parse(text)


@pytest.mark.parametrize("text", ["xyz", "-1", "1" + ",0" * 256], ids=range(3))
def test_refused_masks(text):
    with pytest.raises(ServepinError, match="not a mask"):
        CpuSet.from_mask(text)


@given(st.text("0123456789-, \n²x", max_size=12))
def test_any_text_is_a_set_or_our_own_error(text):
    try:
        made = CpuSet.parse(text)
    except ServepinError:
        return
    assert bool(made) == bool(text.strip())
