"""Sentence embeddings from MiniLM: an ordinary FastAPI app, with no placement code."""

import os

import numpy as np
import onnxruntime
from fastapi import FastAPI
from huggingface_hub import hf_hub_download
from pydantic import BaseModel, Field
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.no_padding()
tokenizer.enable_truncation(256)
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
app = FastAPI()


class Query(BaseModel):
    text: str = Field(max_length=10_000)


@app.post("/embed")
def embed(query: Query):
    ids = np.array([tokenizer.encode(query.text).ids], dtype=np.int64)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    vector = session.run(None, feed)[0][0].mean(axis=0)
    return {"embedding": (vector / np.linalg.norm(vector)).tolist(), "pid": os.getpid()}
