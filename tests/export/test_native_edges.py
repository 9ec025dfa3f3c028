"""Exported C calls what the model holds, and keeps each platform's calling convention."""

import functools

import numpy as np
import pytest
from c_programs import Failed, Program, check, needs, run

from recursive import ExportError, script, to_native
from recursive.core.backends.c import static_checks
from recursive.core.backends.c.machines import machine_for

X = np.array([1.0, -2.0, 3.0])


def counter(weights):
    calls = 0

    def scaled(x, offset=0.5):
        nonlocal calls
        calls += 1
        return x * weights * calls + offset

    return scaled


class Base:
    GAIN, TABLE = 3.0, np.arange(3.0)

    @classmethod
    def amplified(cls, x):
        return cls.shifted(x) * cls.GAIN

    @staticmethod
    def shifted(x):
        return x + Base.TABLE


class Callables(Base):
    def __init__(self):
        self.activation = lambda x: np.maximum(x, self.GAIN)
        self.steps = [counter(X), functools.partial(counter(-X), offset=X), Base.amplified]
        self.named = {"own": self.amplified}

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return self.activation(self.amplified(x)) + self.named["own"](x) + type(self).shifted(x)


@needs("gcc")
def test_functions_in_attributes_and_methods_of_the_class(tmp_path):
    check(Callables(), [(X,), (-X,), (X,)], tmp_path, scripted=script(Callables()))


def test_a_method_that_can_only_fail_is_refused(monkeypatch, tmp_path):
    """Here because a guard on the state is wrongly taken to fail."""
    monkeypatch.setattr(static_checks, "_answer", lambda test, origins: False)
    with pytest.raises(ExportError, match="every call with arguments like the example's"):
        to_native(script(Callables()), tmp_path, X)
    assert not any(tmp_path.iterdir())


@needs("gcc")
def test_cases_that_native_code_leaves_to_numpy(tmp_path):
    def corners(x, p, m):
        few = x[1:][x[1:] > 0]
        padded = np.pad(x, 4, "reflect"), np.correlate(x[1:], m[0], "same")
        return x**p, few.mean(), m[:, ::5] + 1, np.linspace(0, 1, 1), np.median(x**p), padded

    m = np.eye(2, 3)
    with np.errstate(all="ignore"), pytest.warns(RuntimeWarning, match="empty"):
        check(corners, [(X, 2.0, m), (np.array([-np.inf, -1, -2]), 0.5, m)], tmp_path)


@needs("gcc")
def test_an_int_result_that_a_float_cannot_hold(tmp_path):
    program = Program(script(lambda n: n if n > 0 else 0.5), tmp_path, (3,))
    exact, *inexact = program([("forward", (n,)) for n in (2**60, 2**60 + 1, 2**63 - 1)])
    assert exact == [2.0**60] and all(isinstance(it, Failed) for it in inexact)


class Spreads:
    def __init__(self):
        self.flags = np.array([True, False, True, False])
        self.earlier = self.flags[:-1]

    def forward(self, flags, mask):
        flags[mask] = True

    def within(self):
        self.flags[1:][self.earlier] = True


@needs("gcc")
def test_a_mask_that_overlaps_its_target(tmp_path):
    fast = script(Spreads(), methods=["forward", "within"])
    with pytest.raises(ExportError, match="mask may overlap"):
        to_native(fast, tmp_path, {"within": ()})
    to_native(fast, tmp_path, (X > 0, X > 0))
    (tmp_path / "main.c").write_text("""
        #include "model.h"
        int main(void) {
            static model_state state;
            bool flags[6] = {1};
            model_init(&state);
            return !model_forward(&state, flags + 1, flags)
                || model_forward(&state, flags + 3, flags) || !flags[3];
        }
    """)
    run("gcc", "main.c", "model.o", "-lm", "-o", "main", cwd=tmp_path)
    run(tmp_path / "main")


def test_a_written_example_must_be_in_c_order(tmp_path):
    def poke(m):
        m.reshape(-1)[0] = 7

    with pytest.raises(ExportError, match="`m` is not in C order"):
        to_native(script(poke), tmp_path, np.zeros((2, 3), order="F"))


def mixes(x, narrow, scale, small, flag):
    y = np.hypot(x[0], x[1]) * scale + np.arctan2(x, narrow) % 0.3
    return y, np.fmod(narrow, np.float32(0.75)), small // 3 if flag else small


@pytest.mark.parametrize(
    ("target", "emulator"),
    [
        pytest.param(target, f"qemu-{qemu}", marks=needs(f"{target}-gcc", f"qemu-{qemu}"))
        for target, qemu in {
            "arm-linux-gnueabihf": "arm",
            "arm-linux-gnueabi": "arm",
            "riscv64-linux-gnu": "riscv64",
            "i686-linux-gnu": "i386",
            "powerpc64le-linux-gnu": "ppc64le",
            "mipsel-linux-gnu": "mipsel",
        }.items()
    ],
)
def test_floats_are_passed_as_the_platforms_compiler_does(target, emulator, tmp_path):
    calls = [(X * k, np.float32(1.25), 0.5, np.int8(-7), k > 1) for k in (1, 2)]
    tools = {"compiler": (f"{target}-gcc", "-static"), "runner": (emulator,)}
    check(mixes, calls, tmp_path, target=target, tolerance=1e-6, **tools)


@pytest.mark.parametrize(
    ("target", "abi"),
    [("riscv32imac-none-elf", "ilp32"), ("riscv32imafc-unknown-elf", "ilp32f")],
)
def test_bare_risc_v_is_spelled_with_its_extensions(target, abi, tmp_path):
    to_native(script(lambda x: x * 2), tmp_path, X, target=target)
    flags = (tmp_path / "model.o").read_bytes()[0x24]
    assert flags & 6 == {"ilp32": 0, "ilp32f": 2}[abi]


def test_mingw_gets_an_object_for_windows(tmp_path):
    to_native(script(lambda x: x * 2), tmp_path, X, target="x86_64-w64-mingw32")
    assert (tmp_path / "model.o").read_bytes()[:2] == b"\x64\x86"


@pytest.mark.parametrize(
    ("target", "cpu", "cause"),
    [
        ("riscv32-unknown-elf", None, "differ in how they pass floats"),
        ("riscv64-linux-gnu", "generic-rv64", "`generic-rv64` lacks them"),
        ("thumbv6m-none-eabihf", None, "not all of its CPUs have them"),
        ("thumbv7em-none-eabihf", "cortex-m3", "`cortex-m3` lacks them"),
        ("arm-linux-gnu", None, "calling convention is not known"),
        ("avr-none", None, "calling convention is not known"),
    ],
)
def test_a_target_whose_convention_is_in_doubt_is_refused(target, cpu, cause):
    with pytest.raises(ExportError, match=cause):
        machine_for(target, cpu)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@needs("gcc")
def test_the_median_of_what_may_be_nothing(tmp_path):
    check(lambda x: np.median(x[x > 0]), [(X,), (-abs(X),), (abs(X),)], tmp_path)
