"""Embed sentences with the served MiniLM, and show how near each is to the first."""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tritonclient import http


def tokenize(sentences: list[str]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([each.ids for each in encoded], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encoded], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encoded], np.int64),
    }


def embed(address: str, inputs: dict[str, np.ndarray]) -> np.ndarray:
    """A unit vector for each sentence: the direction of its tokens' mean."""
    tensors = [
        http.InferInput(name, array.shape, "INT64").set_data_from_numpy(array)
        for name, array in inputs.items()
    ]
    with http.InferenceServerClient(address) as client:
        states = client.infer("minilm", tensors).as_numpy("last_hidden_state")
    sums = (states * inputs["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--address", default="127.0.0.1:8000")
    arguments = parser.parse_args()
    vectors = embed(arguments.address, tokenize(arguments.sentences))
    for sentence, vector in zip(arguments.sentences, vectors):
        print(f"{vector @ vectors[0]:5.2f}  {sentence}")
