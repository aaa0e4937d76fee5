"""Writes a small CTranslate2 decoder with seeded random weights: `python THIS FOLDER [WIDTH]`.

Run it with the Python of the environment "models". Its tokens are t0 to t60.
"""

import os
import sys

import numpy
from ctranslate2 import specs

TOKENS = ["<unk>", "<s>", "</s>", *(f"t{number}" for number in range(61))]


def write_model(folder, width=256):
    rng = numpy.random.default_rng(0)
    model = specs.TransformerDecoderModelSpec.from_config(num_layers=2, num_heads=8)
    decoder = model.decoder
    shapes = [(layer, (len(TOKENS), width)) for layer in (decoder.embeddings, decoder.projection)]
    norms = [decoder.layer_norm]
    for block in decoder.layer:
        shapes += zip(block.self_attention.linear, [(3 * width, width), (width, width)])
        shapes += [
            (block.ffn.linear_0, (4 * width, width)),
            (block.ffn.linear_1, (width, 4 * width)),
        ]
        norms += [block.self_attention.layer_norm, block.ffn.layer_norm]
    for layer, shape in shapes:
        layer.weight = rng.normal(0, 0.05, shape).astype("float32")
    for norm in norms:
        norm.gamma, norm.beta = numpy.ones(width, "float32"), numpy.zeros(width, "float32")
    model.register_vocabulary(TOKENS)
    model.validate()
    model.optimize()
    os.makedirs(folder)
    model.save(folder)


if __name__ == "__main__":
    write_model(sys.argv[1], *map(int, sys.argv[2:]))
