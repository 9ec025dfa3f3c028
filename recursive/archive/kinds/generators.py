"""Random generators. NumPy indexes with a state's positions unchecked, so they are checked here."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from recursive.archive.survey import Json, Survey, Unsavable
from recursive.archive.table import Fields, remakes

_MAX_SEED_WORDS = 1024
_ALGORITHMS: dict[str, Any] = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def _describe_seeds(survey: Survey, seeds: Any) -> Json:
    is_single = isinstance(seeds.entropy, (int, np.integer))
    try:
        entropy = [int(word) for word in ([seeds.entropy] if is_single else seeds.entropy)]
    except (TypeError, ValueError):
        raise Unsavable("a SeedSequence whose entropy is not a list of integers") from None
    return {
        "kind": "seeds",
        "entropy": entropy,
        "is_single": is_single,
        "spawn_key": [int(word) for word in seeds.spawn_key],
        "pool_size": seeds.pool_size,
        "spawned": seeds.n_children_spawned,
    }


@remakes("seeds")
def _seeds(fields: Fields) -> object:
    entropy = fields.plains("entropy", int)
    return np.random.SeedSequence(
        int(*entropy) if fields.flag("is_single") else entropy,
        spawn_key=fields.plains("spawn_key", int),
        pool_size=fields.integer("pool_size", _MAX_SEED_WORDS),
        n_children_spawned=fields.integer("spawned", 1 << 32),
    )


def _flat_state(bits: Any) -> dict[str, Any]:
    state = {**bits.state, **bits.state["state"]}
    return {
        key: np.asarray(value).tolist()
        for key, value in state.items()
        if not isinstance(value, (str, dict))
    }


def _describe_bits(survey: Survey, bits: Any) -> Json:
    seeds = bits.seed_seq
    return {
        "kind": "bits",
        "algorithm": type(bits).__name__,
        "seeds": survey.essential(seeds) if type(seeds) is np.random.SeedSequence else None,
        "words": _flat_state(bits),
    }


@remakes("bits")
def _bits(fields: Fields) -> object:
    cls, words = fields.choice("algorithm", _ALGORITHMS), fields.group("words")
    made = cls(fields.value("seeds", np.random.SeedSequence | None) or 0)
    state = made.state
    stops = {"pos": 625, "buffer_pos": 5, "has_uint32": 2, "uinteger": 1 << 32}
    for group in (state, state["state"]):
        for key, model in group.items():
            if isinstance(model, np.ndarray):
                group[key] = np.array(words.plains(key, int), model.dtype).reshape(model.shape)
            elif isinstance(model, int):
                group[key] = words.integer(key, stops.get(key, 1 << 128))
    # These would give zeros for ever, and rejection sampling would never end.
    inner = state["state"]
    if not inner.get("inc", 1) % 2 or (cls is np.random.MT19937 and not inner["key"][1:].any()):
        raise ValueError(f"its state is not one that {cls.__name__} can be in")
    made.state = state
    return made


def _describe_generator(survey: Survey, generator: np.random.Generator) -> Json:
    return {"kind": "generator", "bits": survey.essential(generator.bit_generator)}


@remakes("generator")
def _generator(fields: Fields) -> object:
    return np.random.Generator(fields.value("bits", tuple(_ALGORITHMS.values())))


def _describe_legacy(survey: Survey, generator: Any) -> Json:
    state = generator.get_state(legacy=False)
    return {
        "kind": "RandomState",
        "bits": survey.essential(generator._bit_generator),
        "gauss": survey.value(float(state["gauss"]) if state["has_gauss"] else None),
    }


@remakes("RandomState")
def _legacy(fields: Fields) -> object:
    made: Any = np.random.RandomState(fields.value("bits", tuple(_ALGORITHMS.values())))
    if (gauss := fields.value("gauss", float | None)) is not None:
        made.set_state({**made.get_state(legacy=False), "has_gauss": 1, "gauss": gauss})
    return made


def _describe_python(survey: Survey, generator: random.Random) -> Json:
    _, words, gauss = generator.getstate()
    return {"kind": "Random", "words": list(words), "gauss": survey.value(gauss)}


@remakes("Random")
def _python(fields: Fields) -> object:
    made, words = random.Random(0), fields.plains("words", int)
    if not any(word % (1 << 32) for word in words[1:-1]):
        raise ValueError("its state is not one that Random can be in")
    made.setstate((3, tuple(words), fields.value("gauss", float | None)))
    return made


DESCRIBERS = {
    **dict.fromkeys(_ALGORITHMS.values(), _describe_bits),
    np.random.SeedSequence: _describe_seeds,
    np.random.Generator: _describe_generator,
    np.random.RandomState: _describe_legacy,
    random.Random: _describe_python,
}
