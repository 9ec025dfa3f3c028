"""The machines that C is exported for, each with the calling convention of its usual compiler.

LLVM's default for a triple is often not that one: it assumes no floating-point unit on Arm and
RISC-V, and then passes floats in integer registers. Nor does it understand every spelling that GCC
does. So a triple that is not known here is refused.
"""

from __future__ import annotations

import functools
import re
import subprocess
import sys
from dataclasses import replace

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.backends.llvm import capi, jit
from recursive.core.support.errors import ExportError

_UNIX = r"(linux(-(gnu|musl|android\d*))?|(free|net|open)bsd[\d.]*)"
_APPLE = r"(darwin|macosx?|ios)[\d.]*(-simulator)?"
_WINDOWS = r"windows(-(msvc[\d.]*|gnu))?"
_BARE = r"(none|elf|none-elf)"
_SYSTEMS = {
    r"x86_64|amd64": f"{_UNIX}|{_APPLE}|{_WINDOWS}|{_BARE}",
    r"i[3-6]86": f"{_UNIX}|{_WINDOWS}|{_BARE}",
    r"aarch64|arm64": f"{_UNIX}|{_APPLE}|{_WINDOWS}|{_BARE}",
    r"(arm|thumb)(v[\w.]+)?": r"(linux-(gnu|musl)|none-)?eabi(hf)?|linux-androideabi\d*",
    r"riscv(32|64)(g|im?a?(fd?)?)?c?": f"{_UNIX}|{_BARE}",
    r"(powerpc|ppc)64le|loongarch64": r"linux(-(gnu|musl))?",
    r"mipsel": r"linux-(gnu|musl)",
    r"wasm32": r"wasi(p\d)?|emscripten|unknown",
}
"""For each architecture, what may follow the vendor."""
_ALIASES = {"mingw32": "windows-gnu"}
_CPUS = {
    r"(x86_64|amd64)-.*": "x86-64",
    r"i[3-6]86-.*": "pentium4",
    r"arm-.*-linux-.*hf": "arm1176jzf-s",
    r"(arm|thumb)v7em-.*hf": "cortex-m4",
    r"(arm|thumb)v8m\.main-.*hf": "cortex-m33",
    r"(arm|thumb)v8\.1m\.main-.*hf": "cortex-m55",
}
_FEATURES = {
    r"armv6(l|k|kz)?-.*hf": "+vfp2",
    r"(arm|thumb)v7(a|l|r|ve)?-.*hf": "+vfp3d16",
    r"loongarch64-.*": "+d",
}
"""What every CPU of the platform has."""
_STACK_BYTES, _BARE_STACK_BYTES = 8192, 512
_PLAINEST_VECTORS = jit.Processor(16, 16)
_SOFT_FLOAT = re.compile(r"__aeabi_f(add|mul)|__(add|mul)sf3|target-abi")
"""Calls that stand in for a floating-point unit, or LLVM's note that it has dropped the ABI."""

# LLVM ends the process for some names that it does not know, and only prints a note for others.
_TRIAL = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
triple, cpu, features, abi = sys.argv[1:]
machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, abiname=abi)
module = llvm.parse_assembly('''
define void @trial(ptr %p) {
  %x = load <16 x float>, ptr %p
  %y = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  store <16 x float> %y, ptr %p
  ret void
}''')
machine.emit_object(module)
print(machine.emit_assembly(module))
"""


@dataclass(frozen=True)
class Machine:
    triple: str
    """As LLVM spells it."""
    cpu: str = ""
    features: str = ""
    abi: str = ""
    """LLVM's name for the calling convention, where the triple does not settle it."""
    vectors: jit.Processor = _PLAINEST_VECTORS

    @property
    def is_bare(self) -> bool:
        """Whether it has no operating system."""
        return bool({"none", "elf"} & {*self.triple.split("-")})

    @property
    def needs_fpu(self) -> bool:
        return self.triple.endswith("hf") or self.abi.endswith(("f", "d"))

    @property
    def stack_bytes(self) -> int:
        """How much of the stack small arrays may take."""
        return _BARE_STACK_BYTES if self.is_bare else _STACK_BYTES

    def llvm(self) -> capi.TargetMachine:
        """It is shared, so hold the compiler's lock while it generates code."""
        return _target_machine(
            self.triple,
            self.cpu,
            self.features,
            relocation="static" if self.is_bare else "pic",
            code_model="default",
            abi=self.abi,
        )


_target_machine = functools.cache(capi.TargetMachine)


def machine_for(triple: str | None, cpu: str | None) -> Machine:
    own, own_cpu, features = capi.host()
    architecture = (triple or own).partition("-")[0]
    if cpu == "native":
        if architecture != own.partition("-")[0]:
            raise ExportError(f'`cpu="native"` is this machine\'s, which cannot run `{triple}`')
        platform = _platform_for(triple or own, own_cpu)
        return replace(platform, features=features, vectors=jit.host())
    platform = _platform_for(triple or own, cpu)
    assembly = _try_out(platform) if triple or cpu else ""
    is_arm = architecture in ("aarch64", "arm64")
    width = 64 if "zmm" in assembly else 32 if "ymm" in assembly else 16
    machine = replace(platform, vectors=jit.Processor(width, 32 if is_arm or width == 64 else 16))
    if machine.llvm().data_layout.startswith("E"):
        raise ExportError(f"`{triple}` is big-endian, and only little-endian targets are supported")
    return machine


def _try_out(platform: Machine) -> str:
    """Gives the assembly of a small function."""
    triple, cpu = platform.triple, platform.cpu
    if "\0" in triple + cpu:
        raise ExportError("a target or a CPU has a null character in its name")
    command = [sys.executable, "-P", "-c", _TRIAL, triple, cpu, platform.features, platform.abi]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if "not a recognized processor" in trial.stderr:
        raise ExportError(f"LLVM knows no CPU `{cpu}` for `{triple}`")
    if trial.returncode:
        cause = (trial.stderr.strip().splitlines() or ["it gave no reason"])[-1]
        raise ExportError(f"LLVM cannot compile for `{triple}`: {cause}")
    if platform.needs_fpu and _SOFT_FLOAT.search(trial.stdout + trial.stderr):
        lacking = f"`{cpu}` lacks them" if cpu else "not all of its CPUs have them"
        raise ExportError(
            f"`{triple}` passes floats in floating-point registers, and {lacking}\n"
            "hint: name a `cpu` that has them, or a soft-float target"
        )
    return trial.stdout


def _platform_for(given: str, cpu: str | None) -> Machine:
    """A `cpu` brings its own features, and leaves the calling convention as it is."""
    architecture, vendor, system = _parts(given)
    triple = f"{architecture}-{vendor}-{system}"
    if architecture.startswith("riscv"):
        return _riscv(architecture, vendor, system, cpu)
    abi = "lp64d" if architecture == "loongarch64" else ""
    if cpu:
        return Machine(triple, cpu, abi=abi)
    return Machine(triple, _look_up(_CPUS, triple), _look_up(_FEATURES, triple), abi)


def _look_up(table: dict[str, str], text: str) -> str:
    return next((entry for pattern, entry in table.items() if re.fullmatch(pattern, text)), "")


def _parts(triple: str) -> tuple[str, str, str]:
    """GCC's spelling often has no vendor, and LLVM would take the system for one."""
    architecture, *rest = triple.split("-")
    rest = [_ALIASES.get(part, part) for part in rest]
    if systems := _look_up(_SYSTEMS, architecture):
        for vendor, *parts in (["unknown", *rest], rest or [""]):
            if re.fullmatch(systems, system := "-".join(parts)):
                return architecture, vendor, "none-" * system.startswith("eabi") + system
    raise ExportError(
        f"to_native cannot compile for `{triple}`: its calling convention is not known\n"
        "hint: spell it as `cc -dumpmachine` does; big-endian targets are not supported"
    )


def _riscv(architecture: str, vendor: str, system: str, cpu: str | None) -> Machine:
    """The extensions follow the width, as in `riscv32imafc`, and decide how floats are passed."""
    base, letters = architecture[:7], architecture[7:].replace("g", "imafd")
    if not letters and re.fullmatch(_BARE, system):
        raise ExportError(
            f"compilers for bare `{base}` differ in how they pass floats\nhint: name the"
            f" extensions as in `-march`, for instance `{base}imac-{system}` or `{base}gc-{system}`"
        )
    letters = letters or "imafdc"
    floats = "d" if "d" in letters else "f" * ("f" in letters)
    abi = ("lp64" if base == "riscv64" else "ilp32") + floats
    features = "" if cpu else ",".join(f"+{letter}" for letter in letters.removeprefix("i"))
    return Machine(f"{base}-{vendor}-{system}", cpu or "", features, abi)
