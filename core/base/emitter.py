"""A generic graph as code that runs, and that finds the compiled version of whatever it would call.

    a + b      becomes      operate(add, a, b) if type(a) in hooked or type(b) in hooked else a + b

but only once the program has met a class with `__add__` or `__radd__`, and likewise for the rest.
Objects known now are globals of the generated function, under names that no source could use.
"""

from __future__ import annotations

import ast
import builtins
import functools
from collections.abc import Callable, Sequence
from types import CellType, CodeType
from typing import TYPE_CHECKING, Any

from recursive.core.base import dispatch, tracebacks
from recursive.core.base.bindings import import_name, read_cell, unbound_variable
from recursive.core.base.loaded import Rerouted
from recursive.core.datamodel import hooks
from recursive.core.datamodel.hooks import Hook, Property, Read, Special, Write
from recursive.core.datamodel.objects import reads_mode
from recursive.core.datamodel.roles import Callback, Role
from recursive.core.datamodel.substitutes import hook_of
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.objects.directives import ScriptedObject
from recursive.core.objects.libraries import is_library_code, is_library_member
from recursive.core.objects.stored import stored_in
from recursive.core.ops import control, python
from recursive.core.ops.python import Operator
from recursive.core.support.errors import CompileError
from recursive.core.unparse import syntax
from recursive.core.unparse.statements import StatementBuilder, Suite
from recursive.core.unparse.writer import Argument, PythonWriter, repeats

if TYPE_CHECKING:
    from recursive.core.base.function import Emission

_CELL_ACCESS = (python.CELL_GET, python.CELL_SET, python.CELL_DEL)
_OVERHEADS = {python.GLOBAL: 40, python.CALL: 40, python.CLOSURE: 400}
_CLASS_TEST = 50
"""In nanoseconds, besides what `resolve` counts. They err on the side of the original."""
_CONVERSIONS = {None: hooks.FORMAT, "s": hooks.STR}
_HOOKS = {control.WITH: hooks.CONTEXT, python.GETITEM: hooks.ITEM}
_HOOKS |= dict.fromkeys([python.IN, python.NOT_IN], hooks.MEMBERSHIP)


class Emitter(PythonWriter):
    """Makes one code object."""

    uncatchable: Any = CompileError
    """The errors that no handler in the user's code gets to see."""
    import_name: Callable[..., object] = staticmethod(import_name)

    def __init__(self, emission: Emission, graph: Graph) -> None:
        super().__init__(StatementBuilder(graph, self.constant))
        self.emission, self.function = emission, emission.function
        self.callees = self.function.program.callees
        self._objects = self.callees.objects
        stored = stored_in(self.function.namespace)
        self._overhead = 0
        self.archive = id(stored.facts) if stored else None
        self.expected: dict[Value, object] = {}
        """The library object that each value is likely to be. Generated code checks that."""
        self.cell_variables: dict[Value, str] = {}
        """The cells that Python keeps for us, as variables. Others are explicit cell objects."""
        self.out.variables.update(graph.free_variables)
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
            self.out.names[param] = param.variable or name
        if cells:
            self.out.add(ast.Nonlocal(list(graph.free_variables)))
        for cell in cells:
            self._expose(cell)
        self.out.move(params, map(syntax.load, names))
        arguments = syntax.parameters(graph.signature)
        return self.compile(arguments, self.function_body(), graph.free_variables)

    def compile_flat(self) -> CodeType:
        """Code with one positional parameter for each of the body's."""
        self._choose_cell_variables()
        arguments = syntax.positional(self.distinct_names(self.graph.body.params))
        return self.compile(arguments, self.function_body())

    def distinct_names(self, params: Sequence[Value]) -> list[str]:
        """Names for `params`. Where several share a variable, only the first gets its name."""
        names: dict[str, None] = {}
        for param in params:
            if self.out.name(param) in names:
                self.out.names[param] = self.out.fresh_name()
            names[self.out.name(param)] = None
        return list(names)

    def compile(
        self, arguments: ast.arguments, body: list[ast.stmt], free: Sequence[str] = ()
    ) -> CodeType:
        source = self.function.graph  # tracebacks name the user's function, even for a part of it
        inner = syntax.function("<inner>", arguments, self.out.suite.statements + body)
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

    def write_nodes(self, nodes: Sequence[Node]) -> None:
        """A function or a loop starts by telling the meter what it costs over plain Python."""
        program, block = self.function.program, nodes[0].parent if nodes else None
        if not (program.is_metered and block) or self.archive:
            return super().write_nodes(nodes)
        outer, self._overhead = self._overhead, sum(_OVERHEADS.get(node.op, 0) for node in nodes)
        start = len(self.out.suite.statements)
        super().write_nodes(nodes)
        if not _is_repeated(block):
            outer += self._overhead // 2  # it may not run
        elif self._overhead:
            meter = self.reference(program.meter)
            spent = ast.Attribute(meter, "spent", ast.Store())
            charge = ast.AugAssign(spent, ast.Add(), ast.Constant(self._overhead))
            statement = ast.If(syntax.attribute(meter, "watchers"), [charge], [])
            self.out.suite.statements.insert(start, syntax.locate(statement, nodes[0].span))
        self._overhead = outer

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
        """An expression for the callable that `make` gives. `make` runs when it first does."""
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
        """A read of a global, which needs no call while the name stays in the same dict."""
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
        self.out.add(ast.Assign([target], self.out.operand(node.inputs[0])))

    def write_del_global(self, node: Node) -> None:
        self.out.add(ast.Expr(self.helper(self.function.bindings.delete, node.attrs["name"])))

    def express_import(self, node: Node) -> ast.expr:
        namespace = self.reference(self.function.namespace)
        return self.helper(self.import_name, namespace, *python.imported_by(node))

    def write_check_bound(self, node: Node) -> None:
        test = syntax.compare(
            self.out.operand(node.inputs[0]), "is", self.reference(python.UNBOUND)
        )
        error = self.helper(unbound_variable, node.attrs["name"], _is_free(node))
        self.out.add(ast.If(test, [ast.Raise(error)], []))

    # Operations that may call the user's special methods

    def condition(self, value: ast.expr) -> ast.expr:
        return value if _is_bool(value) else self.adapt(hooks.TRUTH, value)

    def iterable(self, value: ast.expr) -> ast.expr:
        return self.adapt(hooks.ITERATION, value)

    def receiver(self, node: Node, value: ast.expr) -> ast.expr:
        if node.op in (python.SETATTR, python.DELATTR):
            return self.adapt(Write(node.attrs["name"]), value)
        if node.op is python.FORMAT:
            return self.adapt(_CONVERSIONS.get(node.attrs["conversion"], hooks.REPR), value)
        return self.adapt(_HOOKS.get(node.op) or Special((f"__{node.op.name}__",)), value)

    def express_getattr(self, node: Node, owner: ast.expr) -> ast.expr:
        name = node.attrs["name"]
        if reads_mode(node):
            return self.helper(self._objects.read_mode, owner)
        if not (classes := self.concerned(Read(name))):
            return super().express_getattr(node, owner)
        first, again = self.hold(owner)
        hooked = self.helper(self._objects.read, again, name)
        if with_property := self.concerned(Property(name)):
            quick = syntax.call(self.helper(self._objects.getter, again, name), again)
            hooked = ast.IfExp(self.is_among(again, with_property), quick, hooked)
        return ast.IfExp(self.is_among(first, classes), hooked, syntax.attribute(again, name))

    # What a statement's heading held for a test must not live on through its body.

    def write_if(self, node: Node) -> None:
        count = len(self.out.suite.statements)
        super().write_if(node)
        added, spent = self.out.suite.statements[count:], self.out.suite.spent
        if spent and added and isinstance(statement := added[-1], ast.If):
            with self.out.inside(Suite(spent=spent)) as opening:
                self.out.release()
            statement.body[:0] = statement.orelse[:0] = opening.statements
            self.out.suite.spent = []

    def repeat(self, node: Node, items: ast.expr | None) -> None:
        if self.out.suite.spent and items and not isinstance(items, ast.Name):
            self.out.add(syntax.assign(name := self.out.fresh_name(), items))
            self.out.release()
            self.out.suite.spent, items = [name], syntax.load(name)
        super().repeat(node, items)

    # Operators

    def operate(self, op: Operator, left: ast.expr, right: ast.expr | None = None) -> ast.expr:
        if right is None:
            return super().operate(op, self.adapt(Special((op.method,)), left))
        if not (classes := self.concerned(hook_of(op))):
            return super().operate(op, left, right)
        test, left, right = self._either_among(classes, left, right)
        hooked = self.helper(self._objects.operate, op, left, right)
        return ast.IfExp(test, hooked, super().operate(op, left, right))

    def express_is(self, node: Node, left: ast.expr, right: ast.expr) -> ast.expr:
        is_constant = isinstance(left, ast.Constant) or isinstance(right, ast.Constant)
        if node.op in (python.IS, python.IS_NOT) and not is_constant:
            left, right = (self.adapt(Callback.IDENTIFIED, it) for it in (left, right))
        return super().express_is(node, left, right)

    express_is_not = express_is

    def augment(self, result: Value, op: Operator, left: ast.expr, right: ast.expr) -> None:
        augment = super().augment
        if not (classes := self.concerned(hook_of(op))):
            return augment(result, op, left, right)
        test, left, right = self._either_among(classes, left, right)
        hooked = self.helper(self._objects.operate, op, left, right)
        plain = self.statements(lambda: augment(result, op, left, right))
        self.out.add(ast.If(test, [syntax.assign(self.out.name(result), hooked)], plain))

    def _either_among(
        self, classes: set[type], left: ast.expr, right: ast.expr
    ) -> tuple[ast.expr, ast.expr, ast.expr]:
        """A test that evaluates both operands, and the expressions that read them again."""
        (left_first, left), (right_first, right) = self.hold(left), self.hold(right)
        one, other = self.is_among(left_first, classes), self.is_among(right_first, classes)
        if isinstance(left, ast.Constant) or isinstance(right, ast.Constant):
            return other if isinstance(left, ast.Constant) else one, left, right
        if right_first is right:
            return ast.BoolOp(ast.Or(), [one, other]), left, right
        return ast.BinOp(one, ast.BitOr(), other), left, right

    # Calls

    def call(self, node: Node, callee: ast.expr, arguments: list[Argument]) -> ast.expr:
        return dispatch.call(self, node.inputs[0], callee, self.spread(arguments))

    def spread(self, arguments: list[Argument]) -> list[Argument]:
        return [(key, self.iterable(value) if key == "*" else value) for key, value in arguments]

    def resolved(self, callee: ast.expr) -> ast.expr:
        return self.helper(self.callees.resolve, callee)

    # Tests of class

    def concerned(self, hook: Hook) -> set[type]:
        hook = Rerouted(hook, self.archive) if self.archive else hook
        return self.function.program.hierarchy.concerned(hook, self.emission)

    def adapt(self, role: Role, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Constant):
            return value
        if role is Callback.IDENTIFIED:
            first, again = self.hold(value)
            is_handle = self.helper(issubclass, self.helper(type, first), ScriptedObject)
            return ast.IfExp(is_handle, syntax.attribute(again, "__target__"), again)
        if isinstance(role, Callback):
            return self.helper(self.callees.adapt, role, value)
        if not (classes := self.concerned(role)):
            return value
        first, again = self.hold(value)
        proxy = self.helper(role.proxy, self._objects, again)
        return ast.IfExp(self.is_among(first, classes), proxy, again)

    def is_among(self, value: ast.expr, classes: set[type] | frozenset[type]) -> ast.expr:
        self._overhead += _CLASS_TEST
        return syntax.compare(self.helper(type, value), "in", self.reference(classes))

    def test_identity(self, value: ast.expr, expected: object) -> tuple[ast.expr, ast.expr]:
        """A test that `value` is the expected object, and an expression for it if that fails."""
        first, again = self.hold(value)
        return syntax.compare(first, "is", self.reference(expected)), again

    def hold(self, value: ast.expr) -> tuple[ast.expr, ast.expr]:
        """An expression that evaluates `value`, and one that gives the same object afterwards."""
        if isinstance(value, ast.Constant) or (
            isinstance(value, ast.Name) and value.id not in self.cell_variables.values()
        ):
            return value, value
        self.out.suite.spent.append(name := self.out.fresh_name())
        return ast.NamedExpr(syntax.store(name), value), syntax.load(name)

    # Cells and closures

    def _choose_cell_variables(self) -> None:
        for node in self.graph.body.walk():
            if node.op is python.CELL and not (repeats(node) and self._escapes(node.result)):
                self.cell_variables[node.result] = self._variable_for(node)

    def _variable_for(self, cell: Node) -> str:
        """The cell's own name, for Python's error messages, unless something else needs that."""
        name: str = cell.attrs["name"]
        sharers = [cell.result, *(v for v in cell.inputs if self.out.users[v] == [cell])]
        if self.out.variables[name] > sum(value.variable == name for value in sharers):
            return self.out.fresh_name()
        self.out.variables[name] += 1
        return name

    def _escapes(self, cell: Value) -> bool:
        users = self.out.users.get(cell, ())
        return any(user.op not in _CELL_ACCESS or _is_free(user) for user in users)

    def _expose(self, cell: Value) -> None:
        """Get hold of the cell object behind a variable, if anything needs it."""
        if self._escapes(cell):
            capture = ast.Lambda(syntax.positional([]), syntax.load(self.cell_variables[cell]))
            cells = syntax.attribute(capture, "__closure__")
            self.out.names[cell] = self.out.fresh_name()
            self.out.move([cell], [ast.Subscript(cells, ast.Constant(0), ast.Load())])

    def write_cell(self, node: Node) -> None:
        initial = self.out.operands(node.inputs)
        variable = self.cell_variables.get(node.result)
        if variable is None:
            self.out.names.setdefault(node.result, self.out.fresh_name())
            self.out.move(node.results, [self.helper(CellType, *initial)])
            return
        self.out.add(syntax.assign(variable, initial[0] if initial else ast.Constant(None)))
        if not initial:
            self.out.add(ast.Delete([ast.Name(variable, ast.Del())]))
        self._expose(node.result)

    def write_cell_get(self, node: Node) -> None:
        self.out.define(node.result, self._read_cell(node))

    def write_cell_set(self, node: Node) -> None:
        value = self.out.operand(node.inputs[1])
        self.out.add(ast.Assign([self._contents(node, ast.Store())], value))

    def write_cell_del(self, node: Node) -> None:
        self.out.add(ast.Expr(self._read_cell(node)))
        self.out.add(ast.Delete([self._contents(node, ast.Del())]))

    def _read_cell(self, node: Node) -> ast.expr:
        cell, name = node.inputs[0], node.attrs["name"]
        if cell in self.cell_variables and not _is_free(node):
            return syntax.load(self.cell_variables[cell])
        is_free = _is_free(node) or name in self.function.graph.free_variables
        return self.helper(read_cell, self.out.operand(cell), name, is_free)

    def _contents(self, node: Node, use: ast.expr_context) -> ast.expr:
        if variable := self.cell_variables.get(node.inputs[0]):
            return ast.Name(variable, use)
        return ast.Attribute(self.out.operand(node.inputs[0]), "cell_contents", use)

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
        run = syntax.attribute(self.reference(node.attrs["slot"]), "run")
        self.define_all(node.results, syntax.call(run, *self.out.operands(node.inputs)))

    def write_precondition(self, node: Node) -> None:
        check = syntax.attribute(self.reference(node.attrs["_conditions"]), "check")
        self.out.add(ast.Expr(syntax.call(check)))

    def write_unsupported(self, node: Node) -> None:
        self.out.add(ast.Expr(self.helper(tracebacks.refuse, node.attrs["error"])))

    # Python would not have raised a `CompileError`, so swallowing one would change the answer.

    def write_with(self, node: Node) -> None:
        super().write_with(node)
        statement = self.out.suite.statements[-1]
        assert isinstance(statement, ast.With)
        caught, kept = self.out.fresh_name(), self.out.fresh_name()
        keep = [syntax.assign(kept, syntax.load(caught)), ast.Raise()]
        handler = ast.ExceptHandler(self.reference(self.uncatchable), caught, keep)
        statement.body = [syntax.locate(ast.Try(statement.body, [handler], [], []), node.span)]
        reset = syntax.locate(syntax.assign(kept, ast.Constant(None)), node.span)
        self.out.suite.statements.insert(-1, reset)
        self.out.add(ast.If(syntax.load(kept), [ast.Raise(syntax.load(kept))], []))

    def handlers(self, block: Block) -> list[ast.ExceptHandler]:
        refusal = ast.ExceptHandler(self.reference(self.uncatchable), None, [ast.Raise()])
        handlers = super().handlers(block)
        return handlers and [refusal, *handlers]


def _is_repeated(block: Block) -> bool:
    owner = block.owner
    return not owner or (owner.op in control.GENERIC_LOOPS and block is owner.blocks[0])


def _is_bool(value: ast.expr) -> bool:
    """A comparison counts too, if it needed no dispatch."""
    match value:
        case ast.IfExp(body=body, orelse=orelse):
            return _is_bool(body) and _is_bool(orelse)
        case ast.BoolOp(values=values):
            return all(map(_is_bool, values))
    is_negation = isinstance(value, ast.UnaryOp) and isinstance(value.op, ast.Not)
    return is_negation or isinstance(value, ast.Compare | ast.Constant)


def _is_free(read: Node) -> bool:
    return bool(read.attrs.get("_is_free"))
