"""Narrow and wide sessions over one copy of the weights."""

import pytest
from huggingface_hub import hf_hub_download

from tests.plugin_onnxruntime.support.steering import until

pytestmark = pytest.mark.slow


@pytest.fixture
def serving(start, neighbour):
    """Starts a worker beside an idle one."""
    neighbour()

    def begin(path, settings=None, **env):
        program = start(**env)
        program.load(path, **settings or {})
        return program

    return begin


def test_minilm_borrows_for_under_15_percent_more_private_memory(serving):
    ours = serving(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    before = ours.private_kib()
    until(lambda: 2 in ours.requests())
    until(lambda: ours.helper_share() > 0.1)
    until(lambda: ours.private_kib() <= 1.15 * before)
    assert ours.stderr == ""


def test_in_a_loan_the_helper_has_the_lenders_core_and_the_caller_its_own(serving, model):
    ours = serving(model)

    def helper_is_away():
        ours.requests(1)
        (own,) = ours.masks([ours.process.pid])
        return len(own) == 1 and [1 - own[0]] in ours.masks(ours.native_threads())

    until(helper_is_away)


def test_loans_in_a_row_move_no_thread(serving, model):
    ours = serving(model)
    until(lambda: ours.loans_and_moves() == [10, 0] and len(ours.masks()) == 2)


@pytest.mark.parametrize("settings", [{}, {"logid": "mine"}], ids=["no options", "options"])
def test_workers_of_one_model_map_one_copy(serving, model, weights_cache, settings):
    for _ in range(2):
        ours = serving(model, settings)
        until(lambda ours=ours: ours.requests() and str(weights_cache) in ours.maps())
        (entry,) = weights_cache.iterdir()
        assert str(entry) in ours.maps()
        ours.end()


def test_a_copy_that_the_release_wrote_is_used(serving, model, weights_cache, released):
    old = serving(model, PYTHONPATH=released)
    until(
        lambda: old.requests() and f"{weights_cache}/" in old.maps() and "draft" not in old.maps()
    )
    old.end()
    (entry,) = weights_cache.iterdir()
    ours = serving(model, SERVEPIN_CACHE_MIB="0")  # so it can write none of its own
    until(lambda: ours.requests() and str(entry) in ours.maps())
    assert ours.stderr == ""


def test_a_worker_that_cannot_borrow_writes_nothing(serving, model, weights_cache):
    ours = serving(model, SERVEPIN_LEND="0")
    assert ours.requests(30) == [1]
    ours.end()
    assert not weights_cache.exists()


@pytest.mark.parametrize(
    "env", [{"SERVEPIN_CACHE_MIB": "1"}, {"SERVEPIN_CACHE_DIR": "/dev/null/x"}], ids=str
)
def test_without_a_cache_it_serves_and_says_so_once(serving, model, env):
    ours = serving(model, **env)
    until(lambda: ours.requests() and "weights-not-shared" in ours.findings())
    ours.advance_clock(3)
    ours.requests(20)
    ours.end()
    assert ours.stderr.count("[weights-not-shared]") == 1


def test_openvino_lends_and_does_not_borrow(start, model):
    owner, borrower = start(), start()
    owner.compile_with_openvino(model)
    borrower.load(model)
    until(lambda: owner.openvino_width() == 1)
    assert {owner.openvino_request() for _ in range(20)} == {1}
    until(lambda: 2 in borrower.requests())
