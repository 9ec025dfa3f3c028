"""Writes the function `calls`, which makes the arguments of each call."""

_LAYOUTS = ["C"] * 10 + ["F", "F", "strided", "strided", "reversed"]
_OVERLAPPING, _SEPARATE = ["x", "x[::-1]", "a[:, 0]"], ["x + 1", "x * x", "1 - x", "-x"]


def array(rng, shape, seed=""):
    return f"data({seed}{rng.randrange(99)}, {shape}, {_float(rng)!r}, {rng.choice(_LAYOUTS)!r})"


def _float(rng):
    return rng.choice(["float64", "float64", "float32"])


def calls(rng, route, integer):
    """Mostly the same kinds with new values, so that a plan runs on more than it was made for."""

    def layout(*rare):
        return "C" if route.is_export else rng.choice([*_LAYOUTS, *rare])

    choices = {
        "n": lambda: rng.choice([0, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 9, 19, 37]),
        "x": lambda: (_float(rng), layout("read-only")),
        "a": lambda: (_float(rng), layout("read-only", "broadcast")),
        "k": lambda: (rng.choice(["int64", "int64", "int32", "int8", "uint8"]), "C"),
        "y": lambda: rng.choice(_SEPARATE + _OVERLAPPING * (not route.is_export)),
        "i": lambda: rng.choice([0, 1, 2, 3] * 3 + [4, 5, -1, -2, 7] + huge),
        "f": lambda: rng.choice(["{}"] * 5 + ["np.float32({})", "np.float64({})", "int({})"]),
    }
    huge, alarms = ([2**62], [0, 0, 0, 1, 1, 2, 2, 3, 4, 6]) if route.has_side_exits else ([], [0])
    now = {name: choose() for name, choose in choices.items()}
    lines = ["def calls():", "    made = []"]
    for _ in range(rng.randint(4, 6)):
        for name, shape in [("x", now["n"]), ("a", f"({now['n']}, m)"), ("k", now["n"])]:
            dtype, order = now[name]
            lines.append(f"    {name} = data({rng.randrange(99)}, {shape}, {dtype!r}, {order!r})")
        real = now["f"].format(rng.randint(-8, 8) / 4)
        i, alarm = f"{integer}({choices['i']()})", f"np.int64({rng.choice(alarms)})"
        lines.append(f"    made.append((x, {now['y']}, a, k, {i}, {real}, {alarm}))")
        if route.name == "onnx" and rng.random() < 0.2:  # which makes the axis free
            now["n"] = choices["n"]()
        elif not route.is_export and rng.random() < 0.1:
            for name in rng.sample([*choices, "n", "n", "n"], 2):
                now[name] = choices[name]()
    return "\n".join([*lines, "    return made\n"])
