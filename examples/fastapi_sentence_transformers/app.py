"""Sentence embeddings with sentence-transformers: a plain FastAPI app, with no placement code."""

import os
from typing import Annotated

from fastapi import FastAPI
from pydantic import BaseModel, Field
from sentence_transformers import SentenceTransformer

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
app = FastAPI()


class Query(BaseModel):
    texts: list[Annotated[str, Field(max_length=10_000)]] = Field(min_length=1, max_length=256)


@app.post("/embed")
def embed_texts(query: Query):
    return {"embeddings": model.encode(query.texts).tolist(), "pid": os.getpid()}
