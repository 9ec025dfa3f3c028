"""A generic graph as readable Python, which the frontend reads back to the same behaviour.

The text is one `def`, without defaults, which belong to the function object. It means the same in
the function's own globals, once the graph's free variables have been added to those.
"""

from __future__ import annotations

import ast
import inspect
import keyword
import re
from collections.abc import Callable, Iterable, Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.analysis.queries import constant_of
from recursive.core.frontend import support
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ops import python
from recursive.core.support.errors import CompileError
from recursive.core.support.stack import deep_stack
from recursive.core.unparse import sugar, syntax
from recursive.core.unparse.name_table import NameTable
from recursive.core.unparse.statements import StatementBuilder
from recursive.core.unparse.writer import PythonWriter, carried, repeats

_NOTHING = "<unbound>"
"""Stands for `UNBOUND` until the move of it is dropped: in source, the variable is just not set."""


def code_of(graph: Graph) -> str:
    """Objects that source cannot spell or import appear as globals."""
    with deep_stack():
        return ast.unparse(definition_for(graph, NameTable(graph, {}))) + "\n"


def definition_for(graph: Graph, name_table: NameTable) -> ast.FunctionDef:
    """What `code_of` prints, at the lines of the graph's source."""
    cells = [CellVariable(name, is_global=True) for name in graph.free_variables]
    function = SourceWriter(name_table, graph, cells, set()).definition(identifier(graph.name))
    function.body[:0] = name_table.imports_for(function)
    return ast.fix_missing_locations(syntax.locate(function, graph.span))


@dataclass(frozen=True)
class CellVariable:
    """The variable that stands for a cell."""

    name: str
    is_global: bool = False
    is_boxed: bool = False
    """It holds a list of one item, because Python makes no new cell for each round of a loop."""


class _ReadableStatements(StatementBuilder):
    def __init__(
        self, graph: Graph, constant: Callable[[object], ast.expr], name_table: NameTable
    ) -> None:
        super().__init__(graph, constant)
        self._name_table = name_table
        self.renamed: dict[str, str] = {}
        """The variables that would hide a captured one."""

    def fresh_name(self) -> str:
        return self._name_table.fresh("")

    def name(self, value: Value) -> str:
        name = super().name(value)
        return self.renamed.get(name, name)

    def release(self) -> None:
        self.suite.spent.clear()  # emptying temporaries would only be noise here

    def folded(self, value: Value) -> ast.expr | None:
        return None if value in self.names else super().folded(value)

    def move(self, targets: Sequence[Value], sources: Iterable[ast.expr]) -> None:
        pairs = zip(targets, sources, strict=True)
        moves = {target: source for target, source in pairs if not syntax.is_name(source, _NOTHING)}
        super().move(list(moves), moves.values())


class SourceWriter(PythonWriter):
    def __init__(
        self, name_table: NameTable, graph: Graph, free: Sequence[CellVariable], outer: set[str]
    ) -> None:
        super().__init__(out := _ReadableStatements(graph, self.constant, name_table))
        self.name_table, self.outer = name_table, outer
        self.cells = dict(zip(graph.body.params, free, strict=False))
        self.locals = {*self.out.variables}
        self._globals: set[str] = set()
        self._nonlocals: set[str] = set()
        self._needs_local: set[str] = set()
        self._generators: dict[Value, ast.GeneratorExp] = {}
        captured = {cell.name for cell in free}
        self._renamed = out.renamed = {
            name: name_table.fresh(name) for name in self.locals & captured
        }
        for node in graph.body.walk():
            if node.op is python.CELL:
                self.locals.add(node.attrs.get("_variable", node.attrs["name"]))

    def definition(self, name: str) -> ast.FunctionDef:
        names = list(self.graph.signature.parameters)
        params = self.graph.body.params[len(self.cells) :]
        self.out.names.update(zip(params, names, strict=True))
        body = sugar.restore(self.function_body())
        unassigned = self._needs_local - sugar.bound_names(body) - {*names}
        declarations: list[ast.stmt] = [
            *([ast.Global(sorted(self._globals))] if self._globals else []),
            *([ast.Nonlocal(sorted(self._nonlocals))] if self._nonlocals else []),
            *(
                ast.AnnAssign(syntax.store(n), syntax.load("object"), None, 1)
                for n in sorted(unassigned)
            ),
        ]
        return syntax.function(name, syntax.parameters(self.graph.signature), declarations + body)

    # Constants

    def constant(self, value: object) -> ast.expr:
        if value is python.UNBOUND:
            return syntax.load(_NOTHING)
        if type(value) is tuple:
            return syntax.tuple_of(map(self.constant, value))
        if type(value) in (int, float, complex) and repr(value).startswith(("-", "(-0-")):
            assert isinstance(value, int | float | complex)
            return ast.UnaryOp(
                ast.USub(), ast.Constant(-value)
            )  # so `(-1) ** n` keeps its brackets
        if syntax.is_literal(value):
            return ast.Constant(value)  # type: ignore[arg-type]
        return syntax.load(self.name_table.name_for(value))

    def write_for(self, node: Node) -> None:
        for initial, param in zip(node.inputs[1:], carried(node), strict=True):
            if _is_unbound(initial):
                self.out.names[initial] = self.out.name(param)
        super().write_for(node)

    def write_constant(self, node: Node) -> None:
        if node.result.variable and _is_unbound(node.result):
            self.out.add(ast.Delete([ast.Name(self.out.name(node.result), ast.Del())]))
        else:
            super().write_constant(node)

    def write_check_bound(self, node: Node) -> None:
        (value,) = node.inputs
        self.out.names.setdefault(value, value.variable or node.attrs["name"])
        self._needs_local.add(self.out.name(value))
        self.out.add(ast.Expr(syntax.load(self.out.name(value))))

    # Globals and imports

    def express_global(self, node: Node) -> ast.expr:
        if (name := node.attrs["name"]) in self.outer:
            self._globals.add(name)
        return syntax.load(name)

    def express_globals(self, node: Node) -> ast.expr:
        return syntax.call(syntax.load("globals"))

    def write_set_global(self, node: Node) -> None:
        self._globals.add(name := node.attrs["name"])
        self.out.add(syntax.assign(name, self.out.operand(node.inputs[0])))

    def write_del_global(self, node: Node) -> None:
        self._globals.add(name := node.attrs["name"])
        self.out.add(ast.Delete([ast.Name(name, ast.Del())]))

    def write_import(self, node: Node) -> None:
        match self.name_table.for_import(node):
            case ast.expr() as value:
                return self.out.define(node.result, value)
            case ast.stmt() as failure:
                self.out.add(failure)
                return self.out.define(node.result, ast.Constant(None))
        module, level, member = python.imported_by(node)
        imported, name = member or module, self.out.name(node.result)
        names = [ast.alias(imported, None if name == imported else name)]
        self.out.add(ast.ImportFrom(module, names, level) if member else ast.Import(names))

    # Cells and closures

    def write_cell(self, node: Node) -> None:
        name = node.attrs.get("_variable", node.attrs["name"])
        name = self._renamed.get(name, name)
        users = self.out.users.get(node.result, ())
        if repeats(node) and any(user.op is python.CLOSURE for user in users):
            cell = CellVariable(self.name_table.fresh(f"{name}_box"), is_boxed=True)
            self.cells[node.result] = cell
            self.out.add(syntax.assign(cell.name, ast.List([ast.Constant(None)], ast.Load())))
            return
        self.cells[node.result] = CellVariable(name)
        self._needs_local.add(name)
        if node.inputs and not syntax.is_name(initial := self.out.operand(node.inputs[0]), name):
            self.out.add(syntax.assign(name, initial))

    def _contents(self, node: Node, use: ast.expr_context) -> ast.expr:
        cell = self.cells[node.inputs[0]]
        if cell.is_boxed:
            return ast.Subscript(syntax.load(cell.name), ast.Constant(0), use)
        if node.inputs[0].node is None and not isinstance(use, ast.Load):
            (self._globals if cell.is_global else self._nonlocals).add(cell.name)
        return ast.Name(cell.name, use)

    def write_cell_get(self, node: Node) -> None:
        self.out.define(node.result, self._contents(node, ast.Load()))

    def write_cell_set(self, node: Node) -> None:
        target, value = self._contents(node, ast.Store()), self.out.operand(node.inputs[1])
        is_already_set = node.inputs[1].variable and syntax.is_name(
            value, self.cells[node.inputs[0]].name
        )
        if (
            not is_already_set
        ):  # else the variable is a value as well as a cell, and has just been set
            self.out.add(ast.Assign([target], value))

    def write_cell_del(self, node: Node) -> None:
        assert node.parent
        previous = node.parent.nodes[node.parent.nodes.index(node) - 1]
        name = self.cells[node.inputs[0]].name
        if not any(_is_unbound(one) and self.out.name(one) == name for one in previous.results):
            self.out.add(ast.Delete([self._contents(node, ast.Del())]))

    def write_closure(self, node: Node) -> None:
        graph, result = node.attrs["graph"], node.result
        cells = [self.cells[value] for value in node.inputs[: len(graph.free_variables)]]
        defaults = self.out.operands(node.inputs[len(cells) :])
        inner = SourceWriter(self.name_table, graph, cells, self.outer | self.locals)
        function = inner.definition(graph.name)
        for name, text in graph.annotations.items():
            if text:
                _annotate(function, name, ast.Constant(text))
        if graph.doc is not None:
            function.body.insert(0, ast.Expr(ast.Constant(graph.doc)))
        for name, default in zip(node.attrs["defaults"], defaults, strict=True):
            if name.endswith(python.ANNOTATION):
                _annotate(function, name.removesuffix(python.ANNOTATION), default)
            elif graph.signature.parameters[name].kind is inspect.Parameter.KEYWORD_ONLY:
                position = [one.arg for one in function.args.kwonlyargs].index(name)
                function.args.kw_defaults[position] = default
            else:
                function.args.defaults.append(default)

        boxes = [cell.name for cell in cells if cell.is_boxed]
        if not boxes and (expression := sugar.as_expression(function)):
            if isinstance(expression, ast.GeneratorExp):
                self._generators[result] = expression
            else:
                self.out.define(result, expression)
            return
        if result.variable != graph.name or boxes:
            function.name = self.name_table.fresh(identifier(graph.name))
        statements: list[ast.stmt] = [function]
        made: ast.expr = syntax.load(function.name)
        if function.name != graph.name:
            title = ast.Attribute(made, "__name__", ast.Store())
            statements.append(ast.Assign([title], ast.Constant(graph.name)))
        if boxes:  # a factory's parameters hold on to this round's boxes
            factory, body = self.name_table.fresh("capture"), [*statements, ast.Return(made)]
            statements = [syntax.function(factory, syntax.positional(boxes), body)]
            made = syntax.call(syntax.load(factory), *map(syntax.load, boxes))
        for statement in statements:
            self.out.add(statement)
        self.out.define(result, made)

    def express_iter(self, node: Node, items: ast.expr) -> ast.expr:
        if any(call.inputs[0] in self._generators for call in self.out.users.get(node.result, ())):
            return items  # a generator expression takes `iter` of it by itself
        return super().express_iter(node, items)

    def write_call(self, node: Node) -> None:
        if generator := self._generators.get(node.inputs[0]):
            generator.generators[0].iter = self.out.operand(node.inputs[1])
            self.out.define(node.result, generator)
        else:
            super().write_call(node)

    # Strings, errors and dead ends

    def express_format(self, node: Node, value: ast.expr, spec: ast.expr | None = None) -> ast.expr:
        """Python 3.11 limits what a field may hold, so anything with quotes is named first."""
        is_plain = isinstance(spec, ast.Constant) and re.fullmatch(
            r"[\w <>=^+#.,%-]*", str(spec.value)
        )
        if spec and not is_plain:
            value, spec = self._named(value), self._named(spec)
        elif re.search(r"""['"{\\]|lambda|yield""", ast.unparse(value)):
            value = self._named(value)
        return super().express_format(node, value, spec)

    def _named(self, expression: ast.expr) -> ast.expr:
        self.out.add(syntax.assign(name := self.out.fresh_name(), expression))
        return syntax.load(name)

    def express_to_tuple(self, node: Node, items: ast.expr) -> ast.expr:
        return syntax.tuple_of([ast.Starred(items, ast.Load())])

    def handlers(self, block: Block) -> list[ast.ExceptHandler]:
        catches = self.name_table.name_for(support.catches)
        return [one for every in super().handlers(block) for one in sugar.clauses(every, catches)]

    def write_if(self, node: Node) -> None:
        super().write_if(node)
        if self.out.suite.statements:
            failure = self.name_table.name_for(AssertionError)
            self.out.suite.statements[-1] = sugar.as_assert(self.out.suite.statements[-1], failure)

    def write_precondition(self, node: Node) -> None:
        if check := self.name_table.for_precondition(node):
            self.out.add(ast.Expr(syntax.call(check)))

    def write_unsupported(self, node: Node) -> None:
        error = node.attrs["error"]
        arguments = (None, f"{error.span}: {error.message}", error.hint)
        self.out.add(
            ast.Raise(syntax.call(self.constant(CompileError), *map(self.constant, arguments)))
        )

    def write_raise(self, node: Node) -> None:
        if not _is_dead_end(node):
            super().write_raise(node)


def _annotate(function: ast.FunctionDef, name: str, annotation: ast.expr) -> None:
    if name == "return":
        function.returns = annotation
    for parameter in ast.iter_child_nodes(function.args):
        if isinstance(parameter, ast.arg) and parameter.arg == name:
            parameter.annotation = annotation


def _is_unbound(value: Value) -> bool:
    return constant_of(value) is python.UNBOUND


def _is_dead_end(jump: Node) -> bool:
    """Whether this `raise` only closes a block that control never gets to the end of."""
    assert jump.parent
    before = jump.parent.nodes[-2] if len(jump.parent.nodes) > 1 else jump.parent.owner
    return before is not None and (before.op is python.UNSUPPORTED or before.span is jump.span)


def identifier(name: str) -> str:
    name = name.strip("<>")
    return f"{name}_" if keyword.iskeyword(name) else name if name.isidentifier() else "function"
