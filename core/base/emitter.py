"""A generic graph as code that runs: its constants, globals, cells and closures.

Objects known now are globals of the generated function, under names that no source could use.
"""

from __future__ import annotations

import ast
import builtins
import functools
import math
from collections.abc import Callable, Sequence
from types import CellType, CodeType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.base import runtime
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.objects.libraries import is_library
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError
from recursive.core.unparse import syntax
from recursive.core.unparse.writer import Writer

if TYPE_CHECKING:
    from recursive.core.base.function import Emission

_CELL_ACCESS = (python.CELL_GET, python.CELL_SET, python.CELL_DEL)


class Emitter(Writer):
    """Makes one code object. Nothing here knows about the user's classes: see `dispatch.py`."""

    uncatchable: Any = CompileError
    """The errors that no handler in the user's code gets to see."""

    def __init__(self, emission: Emission, graph: Graph) -> None:
        super().__init__(graph)
        self.emission, self.function = emission, emission.function
        self.expected: dict[Value, object] = {}
        """The library's modules and functions that names mean now. Code must test for them."""
        self.cell_variables: dict[Value, str] = {}
        """The cells that Python keeps for us, as variables. Others are explicit cell objects."""
        self.variables.update(graph.free_variables)
        for node in graph.body.walk():
            self._expect(node)

    def compile_direct(self) -> CodeType:
        """Code with the graph's own signature and free variables."""
        graph, count = self.graph, len(self.graph.free_variables)
        cells, params = graph.body.params[:count], graph.body.params[count:]
        self.cell_variables.update(zip(cells, graph.free_variables, strict=True))
        self._choose_cell_variables()
        names = list(graph.signature.parameters)
        for param, name in zip(params, names, strict=True):
            self.names[param] = param.variable or name
        if cells:
            self.add(ast.Nonlocal(list(graph.free_variables)))
        for cell in cells:
            self._expose(cell)
        self.move(params, map(syntax.load, names))
        arguments = syntax.parameters(graph.signature, names)
        return self.compile(arguments, self.function_body(), graph.free_variables)

    def compile_flat(self) -> CodeType:
        """Code with one positional parameter for each of the body's."""
        self._choose_cell_variables()
        arguments = syntax.positional(self.distinct_names(self.graph.body.params))
        return self.compile(arguments, self.function_body())

    def distinct_names(self, params: Sequence[Value]) -> list[str]:
        """Where several values claim one variable, the first has it."""
        names: dict[str, None] = {}
        for param in params:
            if self.name(param) in names:
                self.names[param] = self.fresh_name()
            names[self.name(param)] = None
        return list(names)

    def compile(
        self, arguments: ast.arguments, body: list[ast.stmt], free: Sequence[str] = ()
    ) -> CodeType:
        source = self.function.graph  # tracebacks name the user's function, even for a part of it
        inner = syntax.function("<inner>", arguments, self.suite.statements + body)
        outer = syntax.function("<outer>", syntax.positional(free), [inner])
        module = ast.Module([syntax.locate(outer, source.span)], [])
        try:
            code = compile(module, source.span.source.path, "exec", dont_inherit=True)
        except SyntaxError as error:
            if "nested" not in error.msg:
                raise
            message = "this function nests more loops, comprehensions and `try` blocks than fit"
            raise CompileError(source.span, message, "move the inner ones to a function") from None
        for _ in (outer, inner):
            (code,) = (constant for constant in code.co_consts if isinstance(constant, CodeType))
        return code.replace(co_name=source.name, co_qualname=source.qualified_name)

    # Constants and globals

    def constant(self, value: Any) -> ast.expr:
        if syntax.is_literal(value):
            return ast.Constant(value)
        return self.reference(value)

    def reference(self, value: object) -> ast.expr:
        return syntax.load(self.emission.name_for(value))

    def helper(self, fn: Callable[..., object], *arguments: object) -> ast.expr:
        """A call of `fn`, with expressions or constants."""
        given = (a if isinstance(a, ast.expr) else self.constant(a) for a in arguments)
        return syntax.call(self.reference(fn), *given)

    def on_first_use(self, make: Callable[[], object]) -> ast.expr:
        """An expression for the callable that `make` gives, which is not asked for it till then."""
        scope, name = self.emission.scope, self.emission.reserve()

        def link() -> object:
            scope[name] = made = make()
            return made

        is_missing = syntax.compare(syntax.load(name), "is", ast.Constant(None))
        return ast.IfExp(is_missing, self.helper(link), syntax.load(name))

    def _expect(self, node: Node) -> None:
        if node.op is python.GLOBAL:
            if is_library_code(found := self.function.bindings.peek(node.attrs["name"])):
                self.expected[node.result] = found
        elif node.op is python.GETATTR:
            owner, name = self.expected.get(node.inputs[0]), node.attrs["name"]
            if is_library_member(owner, name):
                self.expect_member(node.result, owner, name)

    def expect_member(self, result: Value, module: Any, name: str) -> None:
        self.expected[result] = vars(module)[name]

    def express_global(self, node: Node) -> ast.expr:
        bindings, name = self.function.bindings, node.attrs["name"]
        if bindings.is_fixed and name in bindings.scope_of(name):
            return self.reference(bindings.read(name))
        return self.look_up(name)

    def look_up(self, name: str) -> ast.expr:
        """A global, with no call if it is where it is now."""
        bindings, key = self.function.bindings, ast.Constant(name)
        scope = bindings.scope_of(name) if name in vars(builtins) else bindings.namespace
        place = "in" if scope is bindings.namespace else "not in"
        is_there = syntax.compare(key, place, self.reference(bindings.namespace))
        found = ast.Subscript(self.reference(scope), key, ast.Load())
        return ast.IfExp(is_there, found, self.helper(bindings.read, name))

    def express_globals(self, node: Node) -> ast.expr:
        return self.reference(self.function.namespace)

    def write_set_global(self, node: Node) -> None:
        name = ast.Constant(node.attrs["name"])
        target = ast.Subscript(self.express_globals(node), name, ast.Store())
        self.add(ast.Assign([target], self.operand(node.inputs[0])))

    def write_del_global(self, node: Node) -> None:
        self.add(ast.Expr(self.helper(self.function.bindings.delete, node.attrs["name"])))

    def express_import(self, node: Node) -> ast.expr:
        what = (node.attrs[key] for key in ("module", "level", "name"))
        return self.helper(runtime.import_name, self.express_globals(node), *what)

    def write_check_bound(self, node: Node) -> None:
        test = syntax.compare(self.operand(node.inputs[0]), "is", self.reference(python.UNBOUND))
        error = self.helper(runtime.unbound_variable, node.attrs["name"], _is_free(node))
        self.add(ast.If(test, [ast.Raise(error)], []))

    # Cells and closures

    def _choose_cell_variables(self) -> None:
        for node in self.graph.body.walk():
            if node.op is not python.CELL:
                continue
            # Python makes a variable's cell once for each call, not once for each iteration.
            repeats = any(owner.op in (control.FOR, control.LOOP) for owner in node.ancestors())
            if not (repeats and self._escapes(node.result)):
                self.cell_variables[node.result] = self._variable_for(node)

    def _variable_for(self, cell: Node) -> str:
        """The cell's own name, for Python's error messages, unless something else needs that."""
        name: str = cell.attrs["name"]
        sharers = [cell.result, *(v for v in cell.inputs if self.users[v] == [cell])]
        if self.variables[name] > sum(value.variable == name for value in sharers):
            return self.fresh_name()
        self.variables[name] += 1
        return name

    def _escapes(self, cell: Value) -> bool:
        users = self.users.get(cell, ())
        return any(user.op not in _CELL_ACCESS or _is_free(user) for user in users)

    def _expose(self, cell: Value) -> None:
        """Get hold of the cell object behind a variable, if anything needs it."""
        if self._escapes(cell):
            capture = ast.Lambda(syntax.positional([]), syntax.load(self.cell_variables[cell]))
            cells = syntax.attribute(capture, "__closure__")
            self.names[cell] = self.fresh_name()
            self.move([cell], [ast.Subscript(cells, ast.Constant(0), ast.Load())])

    def write_cell(self, node: Node) -> None:
        initial = self.operands(node.inputs)
        variable = self.cell_variables.get(node.result)
        if variable is None:
            self.names.setdefault(node.result, self.fresh_name())
            self.move(node.results, [self.helper(CellType, *initial)])
            return
        self.add(syntax.assign(variable, initial[0] if initial else ast.Constant(None)))
        if not initial:
            self.add(ast.Delete([ast.Name(variable, ast.Del())]))
        self._expose(node.result)

    def write_cell_get(self, node: Node) -> None:
        self.define(node.result, self._read_cell(node))

    def write_cell_set(self, node: Node) -> None:
        value = self.operand(node.inputs[1])
        self.add(ast.Assign([self._contents(node, ast.Store())], value))

    def write_cell_del(self, node: Node) -> None:
        self.add(ast.Expr(self._read_cell(node)))
        self.add(ast.Delete([self._contents(node, ast.Del())]))

    def _read_cell(self, node: Node) -> ast.expr:
        cell, name = node.inputs[0], node.attrs["name"]
        if cell in self.cell_variables and not _is_free(node):
            return syntax.load(self.cell_variables[cell])
        is_free = _is_free(node) or name in self.function.graph.free_variables
        return self.helper(runtime.read_cell, self.operand(cell), name, is_free)

    def _contents(self, node: Node, use: ast.expr_context) -> ast.expr:
        if variable := self.cell_variables.get(node.inputs[0]):
            return ast.Name(variable, use)
        return ast.Attribute(self.operand(node.inputs[0]), "cell_contents", use)

    def express_set(self, node: Node, *items: ast.expr) -> ast.expr:
        if "_folded" not in node.attrs:
            return super().express_set(node, *items)
        folded = self.reference(node.attrs["_folded"])
        return ast.Set([ast.Starred(folded, ast.Load())]) if node.attrs["_is_copied"] else folded

    def express_closure(self, node: Node, *inputs: ast.expr) -> ast.expr:
        graph, names = node.attrs["graph"], node.attrs["defaults"]
        count = len(graph.free_variables)
        defaults = ast.Dict([ast.Constant(name) for name in names], list(inputs[count:]))
        nested = functools.partial(self.function.nested, graph)
        instantiate = self.on_first_use(lambda: nested().instantiate)
        return syntax.call(instantiate, syntax.tuple_of(inputs[:count]), defaults)

    # Leaving the base tier

    def write_invoke(self, node: Node) -> None:
        run = syntax.attribute(self.reference(node.attrs["unit"]), "run")
        self.define_all(node.results, syntax.call(run, *self.operands(node.inputs)))

    def write_precondition(self, node: Node) -> None:
        check = syntax.attribute(self.reference(node.attrs["_conditions"]), "check")
        self.add(ast.Expr(syntax.call(check, *self.operands(node.inputs))))

    def write_unsupported(self, node: Node) -> None:
        self.add(ast.Expr(self.helper(runtime.refuse, node.attrs["error"])))

    # Python would not have raised a `CompileError`, so swallowing one would change the answer.

    def write_with(self, node: Node) -> None:
        super().write_with(node)
        statement = self.suite.statements[-1]
        assert isinstance(statement, ast.With)
        caught, kept = self.fresh_name(), self.fresh_name()
        keep = [syntax.assign(kept, syntax.load(caught)), ast.Raise()]
        handler = ast.ExceptHandler(self.reference(self.uncatchable), caught, keep)
        statement.body = [syntax.locate(ast.Try(statement.body, [handler], [], []), node.span)]
        reset = syntax.locate(syntax.assign(kept, ast.Constant(None)), node.span)
        self.suite.statements.insert(-1, reset)
        self.add(ast.If(syntax.load(kept), [ast.Raise(syntax.load(kept))], []))

    def handlers(self, block: Block) -> list[ast.ExceptHandler]:
        refusal = ast.ExceptHandler(self.reference(self.uncatchable), None, [ast.Raise()])
        handlers = super().handlers(block)
        return handlers and [refusal, *handlers]


def is_library_code(value: object) -> bool:
    """Whether this is a library's function, class or module."""
    is_bound = type(value) in (MethodType, functools.partial)  # it could hold the user's data
    return (callable(value) or type(value) is ModuleType) and not is_bound and is_library(value)


def is_library_member(owner: object, name: str) -> bool:
    """Whether this is a library's function, class, module or number, unlike `sys.stdout`."""
    if type(owner) is not ModuleType or name not in vars(owner) or not is_library(owner):
        return False
    member = vars(owner)[name]
    return callable(member) or type(member) is ModuleType or owner in (np, math)


def _is_free(read: Node) -> bool:
    return bool(read.attrs.get("_is_free"))
