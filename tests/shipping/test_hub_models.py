"""The classes of the published models, with tiny random weights."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_runs import check

from recursive import explain, freeze, script
from samples.hub.gpt2 import TextGenerator
from samples.hub.minilm import SentenceEncoder, erf

WIDTH, WORDS, CONTEXT = 8, 20, 12
TOKENS = np.array([[3, 1, 4, 1, 5], [9, 2, 6, 0, 0]])
MASK = np.sign(TOKENS)


def random_weights(tables, layers, outputs_axis):
    rng = np.random.default_rng(0)
    shapes = {f"{name}.weight": shape for name, shape in (tables | layers).items()}
    shapes |= {f"{name}.bias": shape[outputs_axis] for name, shape in layers.items()}
    return {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def encoder():
    sizes = {"word": WORDS, "position": CONTEXT, "token_type": 2}
    tables = {f"embeddings.{name}_embeddings": (size, WIDTH) for name, size in sizes.items()}
    layer = {
        **{f"attention.self.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")},
        "attention.output.dense": (WIDTH, WIDTH),
        "attention.output.LayerNorm": (WIDTH,),
        "intermediate.dense": (2 * WIDTH, WIDTH),
        "output.dense": (WIDTH, 2 * WIDTH),
        "output.LayerNorm": (WIDTH,),
    }
    layers = {f"encoder.layer.0.{name}": shape for name, shape in layer.items()}
    weights = random_weights(tables, layers | {"embeddings.LayerNorm": (WIDTH,)}, 0)
    config = {"num_attention_heads": 2, "num_hidden_layers": 1, "layer_norm_eps": 1e-12}
    return SentenceEncoder(config, weights)


def generator():
    tables = {"transformer.wte": (WORDS, WIDTH), "transformer.wpe": (CONTEXT, WIDTH)}
    block = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 2 * WIDTH),
        "mlp.c_proj": (2 * WIDTH, WIDTH),
    }
    layers = {f"transformer.h.0.{name}": shape for name, shape in block.items()}
    weights = random_weights(tables, layers | {"transformer.ln_f": (WIDTH,)}, -1)
    config = {"n_head": 2, "n_layer": 1, "n_positions": CONTEXT, "layer_norm_epsilon": 1e-5}
    return TextGenerator(config, weights)


def test_erf_is_as_good_as_it_says():
    x = np.linspace(-6, 6, 1001)
    assert_allclose(erf(x), [math.erf(value) for value in x], rtol=0, atol=1.5e-7)


def test_encoder_is_native_and_ignores_padding():
    model = encoder()
    vectors = script(model, require_native=True)(TOKENS, MASK)
    assert_allclose(vectors, model.forward(TOKENS, MASK), atol=1e-5, strict=True)
    assert_allclose(vectors[1:], model.forward(TOKENS[1:, :3], MASK[1:, :3]), atol=1e-5)


def test_generator_is_native_and_its_cache_changes_no_answer():
    model, prompt = generator(), TOKENS[0]
    fast = script(model)
    assert explain(fast, prompt, 6).fully_native
    tokens = fast(prompt, 6)
    assert_array_equal(tokens, model.forward(prompt, 6), strict=True)
    assert_allclose(fast.blocks[0].attention.keys, model.blocks[0].attention.keys, atol=1e-5)
    uncached = generator().feed(np.concatenate([prompt, tokens]))
    assert_allclose(model.feed(tokens[-1:]), uncached, atol=1e-5)
    with pytest.raises(ValueError, match="holds only 12 tokens"):
        fast(prompt, 9)
    assert fast.cached == CONTEXT


def test_freezing_leaves_only_the_cache():
    assert freeze(script(encoder())).state_dict() == {}
    state = freeze(script(generator())).state_dict()
    assert list(state) == ["blocks.0.attention.keys", "blocks.0.attention.values"]


def test_encoder_in_onnx_runtime():
    free = {"tokens": [0, 1], "mask": [0, 1]}
    check(encoder(), (TOKENS[:1, :3], MASK[:1, :3]), (TOKENS, MASK), dynamic_axes=free)


def test_generator_in_onnx_runtime():
    check(generator(), (TOKENS[0], 4), (TOKENS[1, :2], 6), dynamic_axes={"prompt": 0})
