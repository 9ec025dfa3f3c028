"""Values that cross from one LLVM function to another through words of memory."""

import numpy as np
from kernel_harness import Kernel

from recursive.annotations.types import BOOL, FLOAT, INT
from recursive.core.backends.llvm import pool
from recursive.core.backends.llvm.emit import F64, I64, Reg
from recursive.core.backends.llvm.values import Bundle, Junction


def test_a_task_uses_the_values_of_the_function_around_it():
    kernel, found = Kernel(), np.zeros(3)
    code, out = kernel.code, kernel.array(found, [3]).data
    factor, only_in_phi, is_wanted = kernel.scalar(0.5), kernel.scalar(7), kernel.scalar(True)
    with code.writing(task := pool.new_task(code)):
        (junction := Junction(code, [INT])).jump([only_in_phi])
        index, (offset,) = Reg(code, task.args[1], I64), junction.enter()
        (out + index).store(is_wanted.select((index + offset).cast(F64) * factor, 0))
        code.give()
    context = pool.capture(code, task)
    with code.range(0, 3) as i:
        code.run(task.name, context, i, code.null())
    kernel.run()
    assert found.tolist() == [3.5, 4.0, 4.5]


def test_a_bundle_loads_what_it_has_stored():
    kernel, found = Kernel(), np.zeros(3)
    bundle, out = Bundle(kernel.code, [BOOL, FLOAT, INT]), kernel.array(found, [3]).data
    words = kernel.code.stack(I64, len(bundle.part_types))
    bundle.store(words, [kernel.scalar(number) for number in (True, 2.5, -4)])
    for position, number in enumerate(bundle.load(words)):
        (out + position).store(number.cast(F64))
    kernel.run()
    assert found.tolist() == [1, 2.5, -4]
