"""The platforms that C is exported for, each with the calling convention of its usual compiler.

LLVM's default for a triple is often not that one: it assumes no floating-point unit on Arm and
RISC-V, and then passes floats in integer registers. Nor does it understand every spelling that GCC
does. So a triple that is not known here is refused.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Platform:
    triple: str
    """As LLVM spells it."""
    cpu: str = ""
    features: str = ""
    abi: str = ""
    """LLVM's name for the calling convention, where the triple does not settle it."""

    @property
    def is_bare(self) -> bool:
        """Whether it has no operating system."""
        return bool({"none", "elf"} & {*self.triple.split("-")})

    @property
    def needs_fpu(self) -> bool:
        return self.triple.endswith("hf") or self.abi.endswith(("f", "d"))


def platform_for(given: str, cpu: str | None) -> Platform:
    """A `cpu` brings its own features, and leaves the calling convention as it is."""
    architecture, vendor, system = _parts(given)
    triple = f"{architecture}-{vendor}-{system}"
    if architecture.startswith("riscv"):
        return _riscv(architecture, vendor, system, cpu)
    abi = "lp64d" if architecture == "loongarch64" else ""
    if cpu:
        return Platform(triple, cpu, abi=abi)
    return Platform(triple, _look_up(_CPUS, triple), _look_up(_FEATURES, triple), abi)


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


def _riscv(architecture: str, vendor: str, system: str, cpu: str | None) -> Platform:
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
    return Platform(f"{base}-{vendor}-{system}", cpu or "", features, abi)
