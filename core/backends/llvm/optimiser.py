"""LLVM's passes, and how many of them each module gets.

Kernels arrive vectorised and unrolled, with their invariants hoisted, and the code between them is
mostly guards and calls. A few passes make those as fast as the standard pipeline does, in a seventh
of its time. Only loops over scalars need the rest.

The time for one function grows faster than its length, in the code generator above all. So the
loops of a very long one move into functions of their own, and the rest is translated as it stands.
"""

from __future__ import annotations

from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

SPEED_LEVEL = 2
HOT = "hot"
"""The attribute of a function whose module gets all the passes."""
LONGEST_OPTIMISED = 10_000
"""Lines of one function."""


def optimise(text: str, machine: Any, *, fully: bool = False) -> Any:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=SPEED_LEVEL)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    is_hot = any(map(_is_hot, module.functions))
    if not fully and text.count("\n") > LONGEST_OPTIMISED and (long := _long_functions(module)):
        _run(_splitting_passes(is_hot), module, builder)
        for function in map(module.get_function, long | _long_functions(module)):
            function.add_function_attribute("noinline")
            function.add_function_attribute("optnone")
        builder = llvm.create_pass_builder(machine, options)
    _run(builder.getModulePassManager() if fully or is_hot else _few_passes(), module, builder)
    return module


def _run(passes: Any, module: Any, builder: Any) -> None:
    passes.run(module, builder)
    # llvmlite's own `close` finds a base's empty `_dispose` first, and leaks 170 kB each time.
    NewPassManager._dispose(passes)
    passes.detach()


def _long_functions(module: Any) -> set[str]:
    defined = (function for function in module.functions if not function.is_declaration)
    return {it.name for it in defined if str(it).count("\n") > LONGEST_OPTIMISED}


def _is_hot(function: Any) -> bool:
    return not function.is_declaration and HOT.encode() in b" ".join(function.attributes).split()


def _splitting_passes(has_hot_loops: bool) -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    if has_hot_loops:
        passes.add_loop_simplify_pass()
        passes.add_loop_extract_pass()
    return passes


def _few_passes() -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    return passes
