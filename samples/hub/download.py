"""Fetch models by name from Hugging Face. This needs the extra `hub`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Padding, Tokenizer


def config(name: str) -> Any:
    return json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())


def weights(name: str) -> dict[str, np.ndarray]:
    """Read-only, so that `script` and `replicate` share them and make no copy."""
    arrays = load_file(hf_hub_download(name, "model.safetensors"))
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def tokenizer(name: str) -> Any:
    return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()


def tokens_and_mask(name: str, sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Padded to the longest sentence."""
    encoded = tokenizer(name).encode_batch(sentences, padding=Padding())
    tokens = np.array([sentence.ids for sentence in encoded], np.int64)
    return tokens, np.array([sentence.attention_mask for sentence in encoded], np.int64)


def onnx_session(name: str) -> Any:
    path = hf_hub_download(name, "onnx/model.onnx")
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
