"""What must stay as it is in CTranslate2 and scikit-learn while servepin sizes them."""

import shutil

import pytest

from tests.plugin_onnxruntime.support.steering import until
from tests.run_any.support.serving import python_in

pytestmark = pytest.mark.slow


@pytest.fixture
def program(hooked):
    return hooked(python=python_in("models"))


def test_ctranslate2_narrows_by_loading_again_and_frees_the_first_load(
    program, neighbour, ctranslate2_model
):
    program.load_generator(ctranslate2_model)
    scores, tokens = program.score(), program.stream()
    neighbour()
    until(lambda: program.score() and not program.first_load_has_weights())
    assert program.score() == pytest.approx(scores, rel=1e-4)
    assert program.stream() == tokens
    until(lambda: program.unload_and_load() == [False, True])  # ignored while a batch ends
    assert program.in_child("score") == pytest.approx(scores, rel=1e-4)
    program.end()


def test_a_seeded_ctranslate2_model_is_not_loaded_again(program, neighbour, ctranslate2_model):
    program.load_generator(ctranslate2_model, seed=1)
    neighbour()
    until(lambda: program.score() and "random numbers" in program.findings())
    assert program.first_load_has_weights()


def test_a_forked_ctranslate2_model_whose_files_are_gone_fails_and_does_not_hang(
    program, ctranslate2_model, tmp_path
):
    program.load_generator(shutil.copytree(ctranslate2_model, tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    assert "before the fork" in program.in_child("score")
    assert "[pool-lost-in-fork]" in program.stderr
    assert program.score()


def test_ctranslate2_refuses_bad_arguments_itself(program, ctranslate2_model):
    assert program.refusal("absent") == "RuntimeError"
    assert program.refusal(ctranslate2_model, intra_threads="4") == "TypeError"
    assert program.refusal(ctranslate2_model, device="abacus") == "ValueError"
    assert "servepin:" not in program.stderr


def test_scikit_learn_is_marked_once_sized_and_never_saved_with_servepin(program, neighbour):
    program.fit()
    answer = program.classify()
    assert program.count_requests("classify") == 1
    assert "servepin" not in program.pickled_subclass()
    neighbour()
    until(lambda: program.helper_share("cluster") < 0.05)
    assert program.interrupt_predictions(60) == 60
    assert program.classify() == answer
