"""Write all-MiniLM-L6-v2 as model.pt2 and tokenizer.json: `python export.py DIRECTORY`."""

import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class SentenceEncoder(torch.nn.Module):
    """Token ids, padded with 0, to one unit vector for each sentence."""

    def __init__(self):
        super().__init__()
        self.bert = AutoModel.from_pretrained(NAME, attn_implementation="eager")

    def forward(self, ids):
        real = (ids != 0).float()
        mask = (real[:, None, None, :] - 1) * 1e9
        tokens = self.bert.encoder(self.bert.embeddings(ids), attention_mask=mask)[0]
        return torch.nn.functional.normalize((tokens * real[..., None]).sum(1))


def export(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(NAME, "tokenizer.json"), output_directory / "tokenizer.json")
    example_ids = torch.ones(2, 8, dtype=torch.long)
    shape = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}  # batch size and tokens
    program = torch.export.export(SentenceEncoder().eval(), (example_ids,), dynamic_shapes=[shape])
    torch.export.save(program, output_directory / "model.pt2")


if __name__ == "__main__":
    export(Path(sys.argv[1]))
