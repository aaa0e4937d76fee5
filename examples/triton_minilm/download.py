"""Copy MiniLM's ONNX export from Hugging Face into the current folder."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download


def download(folder: Path) -> Path:
    cached = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return shutil.copyfile(cached, folder / "minilm.onnx")


if __name__ == "__main__":
    print(download(Path()))
