"""Script the published models, and check them: `python -m samples.hub [name ...]`."""

import functools
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import recursive
from samples.hub import download, pretrained
from samples.hub.elsewhere import run_elsewhere
from samples.hub.gpt2 import TextGenerator
from samples.hub.minilm import SentenceEncoder, mean_pool

SENTENCES = [
    "The cat is asleep on the windowsill.",
    "A kitten naps in the sun by the window.",
    "Interest rates rose again this quarter, and markets fell.",
]
PROMPT = "The first thing to know about compilers is"
NEW_TOKENS = 24
TOLERANCE = 1e-4
"""Of the largest value. Sums in float32 depend on their order."""


def show(label: str, text: object) -> None:
    print(f"  {label:<34}{text}", flush=True)


def show_time(label: str, run: Callable[[], object]) -> None:
    show(label, f"{1e3 * min(timeit.repeat(run, number=1, repeat=7)):.1f} ms")


def agrees(label: str, actual: np.ndarray, expected: np.ndarray) -> bool:
    if expected.dtype.kind == "f":
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        is_close, detail = bool(error < TOLERANCE), f"error {error:.1e}"
    else:
        is_close = np.array_equal(actual, expected)
        detail = f"{np.sum(actual == expected)} of {expected.size} equal"
    show(label, f"{'yes' if is_close else 'NO'}, {detail}")
    return is_close


def compare(model: Any, fast: Any, *args: Any) -> bool:
    """Agreement with plain Python, here and from an archive, and the times of both."""
    start = time.perf_counter()
    actual = fast(*args)
    show("first call, which compiles", f"{time.perf_counter() - start:.1f} s")
    report = recursive.explain(fast, *args)
    show("native", "fully" if report.fully_native else f"not fully\n{report}")
    show_time("NumPy", lambda: model.forward(*args))
    show_time("scripted", lambda: fast(*args))
    expected = model.forward(*args)
    here = agrees("agrees with NumPy", actual, expected)
    frozen = recursive.freeze(fast)
    here &= agrees("agrees, frozen", frozen(*args), expected)
    show_time("frozen", lambda: frozen(*args))
    return agrees("agrees, loaded in a new process", run_elsewhere(fast, *args), expected) and here


def exported(model: Any, fast: Any, tokens: np.ndarray, mask: np.ndarray) -> bool:
    """Our own ONNX model, made from one short sentence and run on them all."""
    free = {0: "sentences", 1: "tokens"}
    with tempfile.TemporaryDirectory() as folder:
        path, example = f"{folder}/model.onnx", (tokens[:1, :4], mask[:1, :4])
        recursive.to_onnx(fast, path, example, dynamic_axes={"tokens": free, "mask": free})
        onnx.checker.check_model(path, full_check=True)
        files = sorted(Path(folder).iterdir())
        show("to_onnx", ", ".join(f"{f.name} {f.stat().st_size / 1e6:.2f} MB" for f in files))
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        run = functools.partial(session.run, None, {"tokens": tokens, "mask": mask})
        show_time("exported, in ONNX Runtime", run)
        return agrees("agrees, exported", run()[0], model.forward(tokens, mask))


def embeddings() -> bool:
    print(name := pretrained.MINILM)
    tokens, mask = download.tokens_and_mask(name, SENTENCES)
    model = SentenceEncoder(download.config(name), download.weights(name))
    fast = recursive.script(model)
    is_right = compare(model, fast, tokens, mask)
    vectors = fast.forward(tokens, mask)

    session = download.onnx_session("Xenova/all-MiniLM-L6-v2")
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}

    def reference() -> np.ndarray:
        return mean_pool(session.run(None, inputs)[0], mask)

    is_right &= agrees("agrees with ONNX Runtime", vectors, reference())
    show_time("ONNX Runtime", reference)
    is_right &= exported(model, fast, tokens, mask)
    for sentence, similarity in zip(SENTENCES, vectors @ vectors[0], strict=True):
        print(f"  {similarity:5.2f}  {sentence}")
    return is_right


def generation() -> bool:
    print(name := pretrained.GPT2)
    tokenizer = download.tokenizer(name)
    prompt = np.array(tokenizer.encode(PROMPT).ids, np.int64)

    model = TextGenerator(download.config(name), download.weights(name))
    fast = recursive.script(model)
    is_right = compare(model, fast, prompt, NEW_TOKENS)
    tokens = fast.forward(prompt, NEW_TOKENS)

    model.cached = 0
    uncached = model.feed(np.concatenate([prompt, tokens]))
    is_right &= agrees("logits agree with no cache", fast.feed(tokens[-1:]), uncached)
    print(f"  {PROMPT + tokenizer.decode(tokens.tolist())!r}")
    return is_right


DEMOS = {"embeddings": embeddings, "generation": generation}


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in DEMOS]:
        print(f"no model `{unknown[0]}`; there are {', '.join(DEMOS)}", file=sys.stderr)
        return 2
    disagreeing = [name for name in names or DEMOS if not DEMOS[name]()]
    return 1 if disagreeing else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
