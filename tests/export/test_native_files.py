"""The header and the object file, with the tools that people build and check C with."""

import platform
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from c_programs import STRICT, check, needs, run

import recursive

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)


class Attention:
    """A cache that fills, a product that needs packing, and a list that a loop builds."""

    def __init__(self):
        self.keys, self.filled = np.zeros((6, 20), np.float32), 0
        self.weight = np.random.default_rng(1).standard_normal((20, 20), np.float32) / 4

    def forward(self, x):
        h, steps = x[0], []
        for row in x @ self.weight.T:
            steps.append(h := np.tanh(h + row))
        self.keys[self.filled % 6] = h
        self.filled += 1
        keys = self.keys[: min(self.filled, 6)]
        scores = np.exp(keys @ h / 4)
        return scores @ keys / scores.sum(), np.stack(steps)


CALLS = [(x,) for x in RNG.standard_normal((8, 18, 20), np.float32)]


@needs("gcc", "valgrind", "nm")
def test_clean_under_valgrind_with_no_heap_and_no_globals(tmp_path):
    check(Attention(), CALLS, tmp_path, runner=("valgrind", "--quiet", "--error-exitcode=9"))
    symbols = [line.split()[-2:] for line in run("nm", tmp_path / "model.o").decode().splitlines()]
    assert {name for kind, name in symbols if kind == "U"} <= {"memcpy", "memmove", "memset"}
    assert {kind for kind, _ in symbols} <= {"U", "T", "t", "r"}
    exported = {name for kind, name in symbols if kind == "T"}
    assert exported == {"model_init", "model_forward", "model_status_message"}


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_aarch64(tmp_path):
    tools = {"compiler": ("aarch64-linux-gnu-gcc", "-static"), "runner": ("qemu-aarch64",)}
    check(Attention(), CALLS, tmp_path, target="aarch64-linux-gnu", **tools)


@needs("arm-none-eabi-gcc", "qemu-arm")
def test_cortex_m_with_a_small_stack(tmp_path):
    """The emulator runs the same instructions on a larger core, with Linux's system calls."""
    flags = "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard"
    recursive.to_native(
        recursive.script(Attention()), tmp_path, CALLS[0], target="thumbv7em-none-eabihf"
    )
    (tmp_path / "main.c").write_text("""
        #include "model.h"
        static model_state state;
        static float x[18 * 20], mixed[20], steps[18 * 20];
        static int call(int number, int first, void *data, int size) {
            register int r0 __asm__("r0") = first, r2 __asm__("r2") = size;
            register void *r1 __asm__("r1") = data;
            __asm__ volatile("push {r7}; mov r7, %3; svc 0; pop {r7}"
                             : "+r"(r0) : "r"(r1), "r"(r2), "r"(number) : "memory");
            return r0;
        }
        void _start(void) {
            enum { EXIT = 1, READ = 3, WRITE = 4, MARK = 0x5A, DEPTH = 65536 };
            volatile char *top = __builtin_frame_address(0);
            int used = DEPTH;
            for (int i = 256; i <= DEPTH; i++) top[-i] = MARK;
            model_init(&state);
            while (call(READ, 0, x, sizeof x) > 0 && !model_forward(&state, x, mixed, steps))
                call(WRITE, 1, mixed, sizeof mixed);
            while (top[-used] == MARK) used--;
            call(WRITE, 1, &used, sizeof used);
            call(EXIT, 0, 0, 0);
        }
    """)
    linking = "-nostartfiles", "main.c", "model.o", "-lm", "-o", "main"
    run("arm-none-eabi-gcc", "-O1", "-Wall", "-Werror", *flags, *linking, cwd=tmp_path)
    reply = run("qemu-arm", "-cpu", "max", tmp_path / "main", input=np.array(CALLS).tobytes())
    model = Attention()
    expected = [model.forward(*args)[0] for args in CALLS]
    np.testing.assert_allclose(np.frombuffer(reply[:-4], "f4").reshape(8, 20), expected, atol=1e-5)
    assert int.from_bytes(reply[-4:], "little") < 4096


def scaled(x):
    return np.exp(x) * 2


@needs("gcc", "objdump")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names CPUs of x86-64")
def test_baseline_unless_a_cpu_is_named(tmp_path):
    def registers(**options):
        recursive.to_native(recursive.script(scaled), tmp_path, np.ones(64), **options)
        return set(re.findall(rb"%([xyz])mm", run("objdump", "-d", tmp_path / "model.o")))

    assert registers() == {b"x"}
    assert b"y" in registers(cpu="x86-64-v3")
    check(scaled, [(RNG.random(64),)], tmp_path, cpu="native")


def awkward(int, state, I, new, new_, größe, result):  # noqa: E741
    if int < 0:
        raise ValueError('100%s */ "odd" \\ ??/')
    return {"*/ #error /*": state + I + new + new_ + größe + result, "ends \\": int, "??/": 1}


def reverse(x):
    return x[::-1] + x, x[::-1]


@needs("g++", "gcc")
def test_cpp_two_models_awkward_names_and_one_buffer_for_in_and_out(tmp_path):
    recursive.to_native(recursive.script(awkward), tmp_path, (1, *[0.0] * 6), name="first")
    recursive.to_native(recursive.script(reverse), tmp_path, np.ones(99), name="second")
    (tmp_path / "plain.c").write_text(
        '#include <complex.h>\n#include "first.h"\n#include "first.h"\n'
    )
    run("gcc", *STRICT, "-fsyntax-only", "plain.c", cwd=tmp_path)
    (tmp_path / "main.cpp").write_text("""
        #include "first.h"
        #include "second.h"
        #include <cstdio>
        #include <initializer_list>
        int main() {
            first_state first;
            second_state second;
            double sum, x[99], y[99];
            int64_t a, b;
            first_init(&first), second_init(&second);
            for (int n : {-1, 1}) {
                int status = first_forward(&first, n, 1, 2, 3, 4, 5, 6, &sum, &a, &b);
                printf("%s\\n", first_status_message(status));
            }
            printf("%s\\n", first_status_message(-5));
            for (int i = 0; i < 99; i++) x[i] = i;
            second_forward(&second, x, x, y);
            printf("%g %g %g %g\\n", sum, x[0], x[98], y[98]);
        }
    """)
    objects = "first.o", "second.o"
    run("g++", "-Wall", "-Wextra", "-Werror", "main.cpp", *objects, "-o", "main", cwd=tmp_path)
    raised, *rest = run(tmp_path / "main").decode().splitlines()
    assert 'ValueError: 100%s */ "odd" \\ ??/' in raised
    assert rest == ["success", "not a status of this model", "21 98 98 0"]


@needs("make", "cc")
def test_sample(tmp_path):
    settings = f"PYTHON={sys.executable}", f"BUILD={tmp_path}"
    printed = run("make", "--silent", "-C", ROOT / "samples" / "c", *settings).decode()
    decibels = [float(number) for number in re.findall(r"([\d.]+) dB", printed)]
    assert len(decibels) == 5 and decibels == sorted(decibels) and decibels[-1] > 60


@needs("cc")
def test_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "export.md").read_text().partition("\n## C\n")[2]
    python, c, shell = re.findall(r"```\w+\n(.*?)```", page, re.S)[:3]
    Path("example.py").write_text(python)
    Path("main.c").write_text(c)
    runpy.run_path("example.py")
    assert run("sh", "-c", shell) == b"0.5 1 1.5\n"
