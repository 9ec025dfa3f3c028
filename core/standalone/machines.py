"""The CPU that an object file is for."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from recursive.core.errors import ExportError
from recursive.core.native import jit

_USUAL_CPUS = {"x86_64": "x86-64", "i386": "pentium4", "i686": "pentium4"}
_WITH_HARDWARE_FLOATS = {"thumbv7em": "cortex-m4", "thumbv8m.main": "cortex-m33"}
_STACK_BYTES, _BARE_STACK_BYTES = 8192, 512

# LLVM ends the process for some names that it does not know, and only prints a note for others.
_TRIAL = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
triple, cpu = sys.argv[1:]
machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu)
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
    cpu: str
    features: str
    vectors: jit.Target

    @property
    def is_bare(self) -> bool:
        """Whether it has no operating system."""
        return bool({"none", "elf"} & {*self.triple.split("-")}) and "linux" not in self.triple

    @property
    def stack_bytes(self) -> int:
        """For small arrays."""
        return _BARE_STACK_BYTES if self.is_bare else _STACK_BYTES

    def llvm(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu,
            features=self.features,
            reloc="static" if self.is_bare else "pic",
            codemodel="default",
        )


def machine_for(triple: str | None, cpu: str | None) -> Machine:
    own = llvm.get_process_triple()
    architecture = (triple or own).partition("-")[0]
    if cpu == "native":
        if architecture != own.partition("-")[0]:
            raise ExportError(f'`cpu="native"` is this machine\'s, which cannot run `{triple}`')
        features = llvm.get_host_cpu_features().flatten()
        return Machine(_normal(triple or own), llvm.get_host_cpu_name(), features, jit.host())
    name = cpu or _USUAL_CPUS.get(architecture, "")
    if not name and (triple or own).endswith("hf"):
        name = _WITH_HARDWARE_FLOATS.get(architecture, "")
    assembly = _try_out(_normal(triple or own), name) if triple or cpu else ""
    is_arm = architecture in ("aarch64", "arm64")
    width = 64 if "zmm" in assembly else 32 if "ymm" in assembly else 16
    vectors = jit.Target(width, 32 if is_arm or width == 64 else 16)
    machine = Machine(_normal(triple or own), name, "", vectors)
    if str(machine.llvm().target_data).startswith("E"):
        raise ExportError(f"`{triple}` is big-endian, and only little-endian targets are supported")
    return machine


def _normal(triple: str) -> str:
    """GCC's spelling has no vendor, and LLVM would take the system for one."""
    architecture, *rest = triple.split("-")
    has_no_vendor = len(rest) <= 2 and rest[:1] in (["linux"], ["none"])
    return "-".join([architecture, *["unknown"] * has_no_vendor, *rest])


def _try_out(triple: str, cpu: str) -> str:
    if "\0" in triple + cpu:
        raise ExportError("a target or a CPU has a null character in its name")
    command = [sys.executable, "-P", "-c", _TRIAL, triple, cpu]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if "not a recognized processor" in trial.stderr:
        raise ExportError(f"LLVM knows no CPU `{cpu}` for `{triple}`")
    if trial.returncode:
        cause = (trial.stderr.strip().splitlines() or ["it gave no reason"])[-1]
        raise ExportError(f"LLVM cannot compile for `{triple}`: {cause}")
    return trial.stdout
