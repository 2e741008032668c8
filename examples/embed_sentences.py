"""Embed sentences with all-MiniLM-L6-v2, and find the one that is closest to a question.

    pip install '.[onnx]' huggingface_hub 'tokenizers>=1'
    python examples/embed_sentences.py ["A question of your own?"]

The first run downloads the model (90 MB) and compiles it. Later runs load both from disk.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import saturate

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Knead the dough, let it rise overnight and bake it in a hot oven.",
    "The compiler merges neighbouring loops so that data stays in the cache.",
    "Swallows fly south when the days grow shorter.",
    "The night train to Vienna leaves from platform four.",
]


def load():
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    return tokenizer, saturate.optimize(hf_hub_download(MODEL, "onnx/model.onnx"))


def embed(tokenizer, encoder, sentences):
    """One unit vector for each sentence: the mean of the states of its tokens."""
    encodings = tokenizer.encode_batch(sentences)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    longest = mask.sum(1).max()  # the tokenizer pads further than it needs to
    ids, mask = ids[:, :longest], mask[:, :longest]
    states = encoder(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    total = (states * mask[:, :, None]).sum(1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


if __name__ == "__main__":
    question = " ".join(sys.argv[1:]) or "How do I make bread?"
    asked, *known = embed(*load(), [question, *SENTENCES])
    print(question)
    for similarity, sentence in sorted(zip(known @ asked, SENTENCES, strict=True), reverse=True):
        print(f"{similarity:6.2f}  {sentence}")
