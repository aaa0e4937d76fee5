"""Export all-MiniLM-L6-v2 as minilm.pt2 in the current directory."""

from pathlib import Path

import torch
from transformers import AutoModel


class Encoder(torch.nn.Module):
    """Returns a plain dict, so that Triton's Python needs torch and not transformers."""

    def __init__(self):
        super().__init__()
        self.bert = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def forward(self, input_ids, attention_mask, token_type_ids):
        output = self.bert(input_ids, attention_mask, token_type_ids)
        return {"last_hidden_state": output.last_hidden_state}


def export_model(output_directory: Path) -> Path:
    example_inputs = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in range(3))
    shape = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}  # batch size and tokens
    program = torch.export.export(Encoder().eval(), example_inputs, dynamic_shapes=[shape] * 3)
    torch.export.save(program, output_directory / "minilm.pt2")
    return output_directory / "minilm.pt2"


if __name__ == "__main__":
    print(export_model(Path()))
