"""The CPU that an object file is for."""

from __future__ import annotations

import re
import subprocess
import sys
from dataclasses import dataclass, replace
from typing import Any

import llvmlite.binding as llvm

from recursive.core.backends.c.platforms import Platform, platform_for
from recursive.core.backends.llvm import jit
from recursive.core.support.errors import ExportError

_STACK_BYTES, _BARE_STACK_BYTES = 8192, 512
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
    platform: Platform
    vectors: jit.Processor

    @property
    def stack_bytes(self) -> int:
        """How much of the stack small arrays may take."""
        return _BARE_STACK_BYTES if self.platform.is_bare else _STACK_BYTES

    def llvm(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        platform = self.platform
        return llvm.Target.from_triple(platform.triple).create_target_machine(
            cpu=platform.cpu,
            features=platform.features,
            reloc="static" if platform.is_bare else "pic",
            codemodel="default",
            abiname=platform.abi,
        )


def machine_for(triple: str | None, cpu: str | None) -> Machine:
    own = llvm.get_process_triple()
    architecture = (triple or own).partition("-")[0]
    if cpu == "native":
        if architecture != own.partition("-")[0]:
            raise ExportError(f'`cpu="native"` is this machine\'s, which cannot run `{triple}`')
        platform = platform_for(triple or own, llvm.get_host_cpu_name())
        features = llvm.get_host_cpu_features().flatten()
        return Machine(replace(platform, features=features), jit.host())
    platform = platform_for(triple or own, cpu)
    assembly = _try_out(platform) if triple or cpu else ""
    is_arm = architecture in ("aarch64", "arm64")
    width = 64 if "zmm" in assembly else 32 if "ymm" in assembly else 16
    machine = Machine(platform, jit.Processor(width, 32 if is_arm or width == 64 else 16))
    if str(machine.llvm().target_data).startswith("E"):
        raise ExportError(f"`{triple}` is big-endian, and only little-endian targets are supported")
    return machine


def _try_out(platform: Platform) -> str:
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
