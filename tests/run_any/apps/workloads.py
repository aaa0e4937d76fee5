"""One small model for each runtime. None of the programs in this folder knows of servepin.

Each function loads its model and returns a function that runs it. The models with a thread count
ask for four, as one that was trained on a larger machine does.
"""

import os
import pickle

import numpy


def _table(rows):
    features = numpy.random.default_rng(0).random((rows, 20))
    return features, features[:, 0] + features[:, 1] * features[:, 2] > 0.7


def _trained(estimator, method="predict_proba"):
    features, labels = _table(50_000)
    model = pickle.loads(pickle.dumps(estimator.fit(features[:500], labels[:500])))
    saved = pickle.dumps(model)

    def run():
        answer = getattr(model, method)(features)[:4]
        assert pickle.dumps(model) == saved
        return answer

    return run


def unknown():
    """A runtime that servepin does not know: OpenBLAS is sized, but it makes nothing join."""
    matrix = numpy.random.default_rng(0).random((400, 400))
    return lambda: (matrix @ matrix)[0, :4]


def no_model():
    return lambda: sum(range(10_000))


def xgboost():
    import xgboost

    return _trained(xgboost.XGBClassifier(n_estimators=10, n_jobs=4))


def xgboost_booster():
    import xgboost

    features, labels = _table(20_000)
    booster = xgboost.train({}, xgboost.DMatrix(features[:500], labels[:500]), 10)
    return lambda: booster.inplace_predict(features)[:4]


def lightgbm():
    import lightgbm

    features, labels = _table(5000)
    model = lightgbm.LGBMClassifier(n_estimators=30, n_jobs=1, verbose=-1).fit(features, labels)
    text = model.booster_.model_to_string()
    lightgbm.Booster(model_str=text)  # loading starts OpenMP's threads

    def run():
        answer = model.predict_proba(features, num_threads=int(os.environ.get("N_JOBS", 4)))
        assert model.booster_.model_to_string() == text
        return answer[:4]

    return run


def sklearn_boosting():
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return _trained(
        make_pipeline(StandardScaler(), HistGradientBoostingClassifier(max_iter=3, max_depth=3))
    )


def sklearn_kmeans():
    from sklearn.cluster import KMeans

    return _trained(KMeans(8, random_state=0), "predict")


def sklearn_forest():
    from sklearn.ensemble import RandomForestClassifier

    features, labels = _table(100_000)
    forest = RandomForestClassifier(24, n_jobs=4, random_state=0).fit(features[:500], labels[:500])

    def run():
        answer = forest.predict_proba(features)[:4]
        assert forest.n_jobs == 4
        return answer

    run.repeats = False  # each call starts new threads
    return run


def ctranslate2():
    import ctranslate2

    model = ctranslate2.Generator(os.environ["MODEL"], intra_threads=4)

    def run():
        assert model.model_is_loaded
        return model.score_batch([["t1", "t2"] * 24] * 16)[0].log_probs[:4]

    return run


def faster_whisper():
    import faster_whisper

    model = faster_whisper.WhisperModel(os.environ["MODEL"], device="cpu", compute_type="float32")
    tone = numpy.sin(numpy.arange(16_000, dtype="float32") / 10)

    def run():
        segments, _ = model.transcribe(tone, beam_size=1, temperature=0, max_new_tokens=3)
        return [token for segment in segments for token in segment.tokens]

    return run


def llama_cpp():
    import llama_cpp

    model = llama_cpp.Llama(os.environ["MODEL"], n_threads=4, verbose=False)

    def run():
        model.reset()
        text = model("hello " * 10, max_tokens=4, temperature=0)["choices"][0]["text"]
        assert model.__getstate__()["n_threads"] == 4
        return list(text.encode())

    return run


def tokenizers():
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(os.environ["MODEL"])
    if hasattr(tokenizer, "compile"):  # from release 1.0
        tokenizer = tokenizer.compile()
    texts = [f"the quick brown fox number {number} " * 40 for number in range(512)]
    return lambda: list(tokenizer.encode_batch(texts)[7].ids[:8])


def cv2():
    import cv2

    image = numpy.random.default_rng(0).random((1200, 1200), dtype="float32")
    return lambda: cv2.resize(image, (2000, 2000), interpolation=cv2.INTER_LANCZOS4)[0, :4]


def numba():
    import numba

    @numba.njit(parallel=True)
    def total(count):
        result = 0.0
        for index in numba.prange(count):
            result += numpy.sin(index)
        return result

    return lambda: total(1_000_000)


def polars():
    import polars

    values = numpy.random.default_rng(0).random(1_000_000)
    return lambda: polars.Series(values).sort()[:4].to_list()


def tensorflow():
    import tensorflow

    matrix = numpy.random.default_rng(0).random((600, 600), dtype="float32")
    return lambda: tensorflow.matmul(matrix, matrix).numpy()[0, :4]


def numexpr():
    import numexpr

    values = {"x": numpy.random.default_rng(0).random(1_000_000)}
    return lambda: numexpr.evaluate("sin(x) * exp(-x)", values)[:4]
