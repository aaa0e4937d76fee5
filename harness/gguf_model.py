"""A small llama with seeded random weights, as a GGUF file, for llama.cpp and its bindings."""

import gguf
import numpy

HEAD_SIZE = 64


def write_gguf(path, *, width=256, layers=2, context=4096):
    """Write the model to `path`. Its vocabulary is printable ASCII, so every answer is text."""
    special = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL}
    special["</s>"] = gguf.TokenType.CONTROL
    single_bytes = {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(128)}
    letters = dict.fromkeys(["\u2581", *map(chr, range(33, 127))], gguf.TokenType.NORMAL)
    vocabulary = special | single_bytes | letters
    hidden, rng = 3 * width, numpy.random.default_rng(0)

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_block_count(layers)
    writer.add_head_count(width // HEAD_SIZE)
    writer.add_head_count_kv(width // HEAD_SIZE)
    writer.add_rope_dimension_count(HEAD_SIZE)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(vocabulary))
    writer.add_token_types(list(vocabulary.values()))
    writer.add_token_scores([0.0] * len(vocabulary))

    norms = ["output_norm"]
    matrices = dict.fromkeys(["token_embd", "output"], (len(vocabulary), width))
    for block in (f"blk.{layer}" for layer in range(layers)):
        norms += [f"{block}.attn_norm", f"{block}.ffn_norm"]
        matrices |= {f"{block}.attn_{part}": (width, width) for part in ("q", "k", "v", "output")}
        matrices |= {f"{block}.ffn_{part}": (hidden, width) for part in ("gate", "up")}
        matrices[f"{block}.ffn_down"] = (width, hidden)
    for name in norms:
        writer.add_tensor(f"{name}.weight", numpy.ones(width, numpy.float32))
    for name, shape in matrices.items():
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.05, shape).astype(numpy.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
