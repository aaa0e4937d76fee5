"""The models, each with one input and one output, and their files, exported once into .cache."""

import functools
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.tables import progress

ROOT = Path(__file__).resolve().parents[3]
EXAMPLE = ROOT / "examples/torchserve_minilm"
PASSAGES = [
    "The ferry left the harbour an hour late because fog had settled over the bay, and the "
    "passengers spent the wait in the cafe on the quay. Once the wind rose and the coast came "
    "back into view, the captain promised to make up most of the time before they reached the "
    "first of the islands.",
    "To keep bread from going stale, store it whole in a cloth bag and cut slices only as you "
    "need them. A loaf that has dried out is not lost: sprinkle the crust with water and give it "
    "ten minutes in a hot oven, or tear it into a soup of tomatoes, garlic and oil.",
    "The library will close for repairs to its roof from the first Monday of March until the end "
    "of May. Books that fall due in that time may be kept without a fine, and a van will stop in "
    "the market square on Tuesdays and Fridays for anyone who wants to return or borrow some.",
]
# The type and shape of each model's input. `trees` is XGBoost's.
INPUTS = {
    "minilm": ("int64", (1, -1)),
    "resnet50": ("uint8", (1, 3, 224, 224)),
    "trees": ("float32", (1024, 32)),
}


class Model(NamedTuple):
    """With `random`, it has the named model's shape and random weights, and needs only torch."""

    name: str
    random: bool = False

    def __str__(self):
        return f"{self.name}-random" if self.random else self.name

    @classmethod
    def parse(cls, text):
        return cls(text.removesuffix("-random"), text.endswith("-random"))

    def path(self, kind):
        """`kind` is pt2, onnx, ct2 (CTranslate2) or ubj (XGBoost)."""
        return ROOT / ".cache/models" / str(self) / f"model.{kind}"

    def exported(self, kind):
        """The path, once the file is there."""
        path = self.path(kind)
        done = path.with_name(f"{kind}.done")
        if not done.exists():
            progress(f"exporting {self} as {path.name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            # In a child, so that the load generator has no torch threads of its own.
            command = [sys.executable, "-m", f"{__name__}.export", str(self), kind]
            child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
            if child.returncode:
                sys.exit(f"{child.stderr}\nCannot export {self}: see the traceback above.")
            done.touch()
        return path

    def tensor(self, body):
        dtype, shape = INPUTS[self.name]
        return np.frombuffer(bytearray(body), dtype).reshape(shape)


@functools.cache
def inputs(model):
    """The tensors that requests carry in rotation."""
    generator, (dtype, shape) = np.random.default_rng(0), INPUTS[model.name]
    if model.name == "resnet50":
        return [generator.integers(0, 256, shape, dtype)]
    if model.name == "trees":
        return [generator.standard_normal(shape, dtype)]
    if model.random:
        return [generator.integers(1, 30_000, (1, tokens)) for tokens in (58, 60, 62)]
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(model.exported("pt2").with_name("tokenizer.json")))
    tokenizer.no_padding()
    return [np.array([tokenizer.encode(text).ids]) for text in PASSAGES]
