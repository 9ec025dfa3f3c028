"""An optional base class for models. It is compiled as the user's own classes are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike, DTypeLike

from recursive.core.objects.arrays import Array
from recursive.core.support.errors import ArgumentError, CompileError
from recursive.markers import Attribute, Buffer, Parameter
from recursive.slots import EAGER_MODULES, SLOTS_ATTRIBUTE, Kind, Slots, slots_of, unwrap
from recursive.state import tree
from recursive.state_dict import IncompatibleKeys, astype, load_state_dict, state_dict

T = TypeVar("T")


class Module:
    """A callable model that knows its parameters, buffers and submodules.

    class Linear(Module):
        def __init__(self, weight):
            super().__init__()
            self.weight = Parameter(weight)

        def forward(self, x):
            return x @ self.weight
    """

    forward: Callable[..., Any]
    _module_slots: Slots | None

    def __init__(self) -> None:
        self._module_slots = None  # made on demand, so that native code can construct a module
        self.training = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if type(value) in (Attribute, Buffer, Parameter) and not _holds(self, name, value):
            value = _slots(self, name).note(type(self), name, value)
        super().__setattr__(name, value)

    def register_parameter(self, name: str, array: ArrayLike | None) -> None:
        setattr(self, checked_name(name), array if type(array) is Parameter else Parameter(array))
        _slots(self, name).register(name, Kind.PARAMETER)

    def register_buffer(self, name: str, array: ArrayLike | None, persistent: bool = True) -> None:
        """A buffer that is not `persistent` is left out of `state_dict`."""
        setattr(self, checked_name(name), array if type(array) is Buffer else Buffer(array))
        _slots(self, name).register(name, Kind.BUFFER, persistent)

    def add_module(self, name: str, module: object) -> None:
        setattr(self, checked_name(name), module)

    def train(self: T, mode: bool = True) -> T:
        """Set `training` on this module and on all below it."""
        tree.set_training(self, mode)
        return self

    def eval(self: T) -> T:
        tree.set_training(self, False)
        return self

    def named_parameters(self: object) -> Iterator[tuple[str, Array]]:
        return iter(tree.list_parameters(self))

    def parameters(self: object) -> Iterator[Array]:
        return (array for _, array in tree.list_parameters(self))

    def named_buffers(self: object) -> Iterator[tuple[str, Array]]:
        return tree.named_arrays(self, Kind.BUFFER)

    def buffers(self: object) -> Iterator[Array]:
        return (array for _, array in tree.named_arrays(self, Kind.BUFFER))

    def named_children(self) -> Iterator[tuple[str, Any]]:
        return tree.named_children(self)

    def children(self) -> Iterator[Any]:
        return (child for _, child in tree.named_children(self))

    def named_modules(self) -> Iterator[tuple[str, Any]]:
        return tree.named_modules(self)

    def modules(self) -> Iterator[Any]:
        return tree.modules(self)

    def apply(self, fn: Callable[[Any], object]) -> Self:
        for module in tree.children_first(self):
            fn(module)
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        astype(self, dtype)
        return self

    def state_dict(self: object) -> dict[str, Array]:
        """The parameters and buffers by dotted name. Only one not in C order is a copy."""
        return state_dict(self)

    def load_state_dict(
        self: object, state: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers: all of them or, on an error, none."""
        return load_state_dict(self, state, strict)

    def __repr__(self) -> str:
        return tree.format_tree(self)


def uninitialised(cls: type, where: str) -> CompileError:
    message = f"{where}: {cls.__name__} is a Module, but Module.__init__ has not run"
    return CompileError(
        None, message, f"call `super().__init__()` first in {cls.__name__}.__init__"
    )


def _holds(module: Module, name: str, value: object) -> bool:
    """As after `self.weight -= step`. Then there is nothing to note, and the code is native."""
    is_computed = hasattr(type(module), name) or hasattr(type(module), "__getattr__")
    return not is_computed and getattr(module, name, None) is value


def _slots(module: Module, name: str) -> Slots:
    namespace = vars(unwrap(module))
    if SLOTS_ATTRIBUTE not in namespace:
        raise uninitialised(type(module), f"{type(module).__name__}.{name}")
    namespace[SLOTS_ATTRIBUTE] = slots = slots_of(module)
    with suppress(TypeError):  # a subclass of `tuple` has no weak references
        EAGER_MODULES[id(module)] = module
    return slots


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not name or "." in name:
        raise ArgumentError(f"expected a name with no dot in it, found {name!r}")
    return name
