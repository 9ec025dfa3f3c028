"""Lower statements, and with them whole functions."""

from __future__ import annotations
import __future__

import ast
import inspect
from collections.abc import Callable, Container, Sequence
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

import libcst as cst

from recursive.core.frontend import support
from recursive.core.frontend.builder import LONGEST_NESTED, DraftBuilder
from recursive.core.frontend.expressions import (
    assign,
    closure,
    condition,
    defaults_of,
    expression,
    iterable,
    lambda_draft,
    optional,
    place,
    star_position,
)
from recursive.core.frontend.literals import NOT_A_LITERAL, docstring_of, literal_value
from recursive.core.frontend.scopes import DELETE, LOAD, STORE, Draft, resolve_names
from recursive.core.frontend.source import Location
from recursive.core.frontend.ssa import convert_to_ssa
from recursive.core.frontend.syntax import Syntax, op_of, parameters_of, spelling
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError


def lower(
    location: Location,
    qualified_name: str,
    free_names: Sequence[str],
    module_names: Container[str],
    code: CodeType | None = None,
) -> Graph:
    """Run all the stages. `module_names` tells a module's own `eval` or `vars` from the builtin."""
    ir = DraftBuilder(Syntax(location, code), qualified_name, module_names)
    for name in free_names:
        ir.scope.declare(name)
    if isinstance(node := ir.syntax.function, cst.FunctionDef) and node.asynchronous:
        raise CompileError(
            location.span,
            f"`{qualified_name}` is an `async def`, which cannot be compiled",
            hint="script the functions that it calls, or mark it `@ignore`",
        )
    root = lambda_draft(ir, node) if isinstance(node, cst.Lambda) else _function_draft(ir, node)
    root.free = list(ir.scope.variables.values())
    resolve_names(ir.drafts)
    for draft in ir.drafts:
        convert_to_ssa(draft)
    return root.graph


def _function_draft(ir: DraftBuilder, node: cst.FunctionDef) -> Draft:
    with ir.function(node, spelling(node.name)) as draft:
        _suite(ir, node.body)
    return draft


def _suite(ir: DraftBuilder, node: cst.CSTNode | None) -> None:
    """Lower any number of statements."""
    match node:
        case cst.BaseSuite() | cst.SimpleStatementLine():
            for first, *joints in _joined(ir, node.body):
                if isinstance(first, cst.If):
                    _if(ir, [first, *joints])
                else:
                    _suite(ir, first)
        case cst.Else() | cst.Finally():
            _suite(ir, node.body)
        case cst.Assign():
            _assignment(ir, node)
        case cst.Expr():
            if literal_value(node.value) is NOT_A_LITERAL:
                expression(ir, node.value)
        case cst.Return():
            ir.emit(control.RETURN, node, optional(ir, node, node.value))
        case cst.AugAssign():
            access = place(ir, node.target)
            old, change = access(LOAD).add_result(), expression(ir, node.value)
            access(STORE, ir.value(op_of(type(node.operator)), node, old, change))
        case cst.For():
            _for(ir, node)
        case cst.While():
            _while(ir, node)
        case cst.Break() | cst.Continue():
            assert ir.loop
            jump = control.BREAK if isinstance(node, cst.Break) else control.CONTINUE
            ir.emit(jump, node, target=ir.loop)
        case cst.Pass() | None:
            pass
        case cst.AnnAssign(value=cst.BaseExpression() as value):
            assign(ir, node.target, expression(ir, value))
        case cst.AnnAssign(target=cst.Name() as name):
            ir.scope.declare(ir.syntax.identifier(name))
        case cst.AnnAssign(target=cst.Attribute(value=owner) | cst.Subscript(value=owner)):
            expression(ir, owner)
        case cst.Raise():
            parts = (node.exc, node.cause.item if node.cause else None)
            ir.emit(control.RAISE, node, *(expression(ir, part) for part in parts if part))
        case cst.Assert():
            _assert(ir, node)
        case cst.Try():
            body, otherwise, cleanup = (
                partial(_suite, ir, part) for part in (node.body, node.orelse, node.finalbody)
            )
            ir.attempt(node, body, partial(_handlers, ir, node, node.handlers), otherwise, cleanup)
        case cst.With():
            _with(ir, node, node.items)
        case cst.Match():
            subject = expression(ir, node.subject)
            _first_of(ir, [_case(ir, case, subject) for case in node.cases], lambda: None)
        case cst.FunctionDef(asynchronous=None, type_parameters=None):
            _definition(ir, node)
        case cst.Del():
            _delete(ir, node.target)
        case cst.Import():
            _import(ir, node)
        case cst.ImportFrom():
            _import_from(ir, node)
        case cst.Global() | cst.Nonlocal():
            names = ir.scope.globals if isinstance(node, cst.Global) else ir.scope.nonlocals
            names.update(ir.syntax.identifier(item.name) for item in node.names)
        case cst.TryStar():
            ir.unsupported(node, "`except*`", "catch `ExceptionGroup` with a plain `except`")
            for part in (node.body, *(h.body for h in node.handlers), node.orelse, node.finalbody):
                _suite(ir, part)  # for the names that they make local
        case cst.ClassDef():
            _refuse(ir, node, "a class defined inside a function")
        case cst.FunctionDef():
            _refuse(ir, node, "`async def`" if node.asynchronous else "a local generic function")
        case _:
            _refuse(ir, node, "this statement")


def _refuse(ir: DraftBuilder, node: cst.CSTNode, what: str) -> None:
    """Names that the statement binds are local all the same, on the paths that avoid it."""
    if isinstance(node, cst.ClassDef | cst.FunctionDef | cst.TypeAlias):
        ir.scope.declare(ir.syntax.identifier(node.name))
    ir.unsupported(node, what, "move it to module level, or into a function marked `@ignore`")


# Assignments


def _assignment(ir: DraftBuilder, node: cst.Assign) -> None:
    match node.targets, node.value:
        case [cst.AssignTarget(target=cst.Tuple(elements=targets))], cst.Tuple(
            elements=sources
        ) if len(targets) == len(sources) and star_position([*targets, *sources]) is None:
            values = [expression(ir, source.value) for source in sources]
            for element, value in zip(targets, values, strict=True):
                assign(ir, element.value, value)
        case _:
            value = expression(ir, node.value)
            for target in node.targets:
                assign(ir, target.target, value)


def _delete(ir: DraftBuilder, target: cst.BaseExpression) -> None:
    if isinstance(target, cst.Tuple | cst.List):
        for element in target.elements:
            _delete(ir, element.value)
    else:
        place(ir, target)(DELETE)


def _definition(ir: DraftBuilder, node: cst.FunctionDef) -> None:
    decorators = [(one.decorator, expression(ir, one.decorator)) for one in node.decorators]
    defaults, written = defaults_of(ir, node), _annotations(ir, node)
    values = {n + python.ANNOTATION: it for n, it in written.items() if isinstance(it, Value)}
    draft = _function_draft(ir, node)
    draft.graph.doc = docstring_of(node)
    draft.graph.annotations = {n: it if type(it) is str else None for n, it in written.items()}
    function = closure(ir, node, defaults | values, draft)
    for at, decorator in reversed(decorators):
        function = ir.call(at, decorator, function)
    assign(ir, node.name, function)


def _annotations(ir: DraftBuilder, node: cst.FunctionDef) -> dict[str, Value | str]:
    """In the order in which Python evaluates them."""
    parameters = parameters_of(node.params)
    parameters.sort(key=lambda it: it[1] is not inspect.Parameter.POSITIONAL_OR_KEYWORD)
    written = {ir.syntax.identifier(it.name): it.annotation for it, _ in parameters}
    written["return"] = node.returns
    return {name: _annotation(ir, it.annotation) for name, it in written.items() if it}


def _annotation(ir: DraftBuilder, node: cst.BaseExpression) -> Value | str:
    if (code := ir.syntax.code) is None or isinstance(node, cst.Yield):
        return expression(ir, node)
    tree = ast.parse(f"[{ir.syntax.text(node)}]", mode="eval")  # which may be starred
    text = ast.unparse(tree)[1:-1]
    if code.co_flags & __future__.annotations.compiler_flag:
        return ir.constant(node, text)
    names = {part.id for part in ast.walk(tree) if isinstance(part, ast.Name)}
    is_global = names and names.isdisjoint(ir.syntax.variable_names) and "__" not in text
    return text if is_global else expression(ir, node)


def _import(ir: DraftBuilder, node: cst.Import) -> None:
    for alias in node.names:
        path = ir.syntax.mangle(spelling(alias.name))
        module = ir.value(python.IMPORT, node, module=path, level=0)
        if alias.asname:
            assign(ir, alias.asname.name, module)
            continue
        package = path.partition(".")[0]
        if package != path:
            module = ir.value(python.IMPORT, node, module=package, level=0)
        ir.mention(STORE, node, package, module)


def _import_from(ir: DraftBuilder, node: cst.ImportFrom) -> None:
    assert not isinstance(node.names, cst.ImportStar), "Python allows it only at module level"
    path = ir.syntax.mangle(spelling(node.module)) if node.module else ""
    for alias in node.names:
        name = ir.syntax.mangle(spelling(alias.name))
        value = ir.value(python.IMPORT, node, module=path, level=len(node.relative), name=name)
        assign(ir, alias.asname.name if alias.asname else alias.name, value)


# Control flow


class _Clause(NamedTuple):
    """An `if`, an `elif` or a `case`. Its functions write its parts."""

    at: cst.CSTNode
    test: Callable[[], Value | None]
    """Gives None if the clause always applies."""
    body: Callable[[], None]


def _first_of(ir: DraftBuilder, clauses: Sequence[_Clause], otherwise: Callable[[], None]) -> None:
    """Run the first clause whose test holds."""
    if not clauses:
        return otherwise()
    at, test, body = clauses[0]
    if len(clauses) > LONGEST_NESTED:
        rest = partial(_first_of, ir, clauses[(half := len(clauses) // 2) :], otherwise)
        ir.branch(at, _any_of(ir, clauses[:half]), lambda: None, rest)
    elif (holds := test()) is None:
        body()
    else:
        ir.branch(at, holds, body, partial(_first_of, ir, clauses[1:], otherwise))


def _any_of(ir: DraftBuilder, clauses: Sequence[_Clause]) -> Value:
    """As `_first_of`, giving whether any ran."""
    at, test, body = clauses[0]
    if len(clauses) > LONGEST_NESTED:
        half = len(clauses) // 2
        holds, body, rest = _any_of(ir, clauses[:half]), lambda: None, clauses[half:]
    else:
        holds, rest = test() or ir.constant(at, True), clauses[1:]

    def run() -> Value:
        body()
        return ir.constant(at, True)

    return ir.choose(at, holds, run, lambda: _any_of(ir, rest) if rest else ir.constant(at, False))


def _joined(ir: DraftBuilder, statements: Sequence[cst.CSTNode]) -> list[list[Any]]:
    """Each statement, with the further pieces into which a long chain of `elif` has been cut."""
    groups: list[list[Any]] = []
    for statement in statements:
        if not (isinstance(statement, cst.If) and ir.syntax.is_joint(statement)):
            groups.append([])
        groups[-1].append(statement)
    return groups


def _if(ir: DraftBuilder, pieces: Sequence[cst.If]) -> None:
    chain = []
    for piece in pieces:
        chain.append(piece)
        while isinstance(last := chain[-1].orelse, cst.If):
            chain.append(last)
    clauses = [
        _Clause(it, partial(condition, ir, it.test), partial(_suite, ir, it.body)) for it in chain
    ]
    _first_of(ir, clauses, partial(_suite, ir, last))


def _loop_body(ir: DraftBuilder, node: cst.For | cst.While, loop: Node) -> None:
    outer, ir.loop = ir.loop, loop
    _suite(ir, node.body)
    ir.emit(control.CONTINUE, node, target=loop)
    ir.loop = outer


def _for(ir: DraftBuilder, node: cst.For) -> None:
    loop = ir.emit(control.FOR, node, iterable(ir, node.iter))
    with ir.inside(loop) as body:
        assign(ir, node.target, body.add_param())
        _loop_body(ir, node, loop)
    with ir.inside(loop):
        _suite(ir, node.orelse)
        ir.emit(control.END, node)


def _while(ir: DraftBuilder, node: cst.While) -> None:
    def leave() -> None:
        _suite(ir, node.orelse)
        ir.emit(control.BREAK, node, target=loop)

    loop = ir.emit(control.LOOP, node)
    with ir.inside(loop):
        if node.orelse or literal_value(node.test) != 1:
            ir.branch(node.test, condition(ir, node.test), lambda: None, leave)
        _loop_body(ir, node, loop)


def _assert(ir: DraftBuilder, node: cst.Assert) -> None:
    def fail() -> None:
        message = [expression(ir, node.msg)] if node.msg else []
        ir.emit(control.RAISE, node, ir.call(node, AssertionError, *message))

    if __debug__:
        ir.branch(node, condition(ir, node.test), lambda: None, fail)


def _with(ir: DraftBuilder, node: cst.With, items: Sequence[cst.WithItem]) -> None:
    if not items:
        return _suite(ir, node.body)
    with ir.inside(ir.emit(control.WITH, node, expression(ir, items[0].item))) as body:
        entered = body.add_param()
        if items[0].asname:
            assign(ir, items[0].asname.name, entered)
        _with(ir, node, items[1:])
        ir.emit(control.END, node)


def _handlers(
    ir: DraftBuilder, at: cst.CSTNode, handlers: Sequence[cst.ExceptHandler], exception: Value
) -> None:
    if not handlers:
        ir.emit(control.RAISE, at)
    elif (handler := handlers[0]).type is None:
        _suite(ir, handler.body)
    else:
        classes = expression(ir, handler.type)
        ir.branch(
            handler,
            ir.call(handler.type, support.catches, exception, classes),
            lambda: _handler(ir, handler, exception),
            lambda: _handlers(ir, at, handlers[1:], exception),
        )


def _handler(ir: DraftBuilder, node: cst.ExceptHandler, exception: Value) -> None:
    if not node.name:
        return _suite(ir, node.body)
    name = node.name.name

    def unbind() -> None:
        assign(ir, name, ir.constant(name, None))  # the body may have deleted it already
        _delete(ir, name)

    assign(ir, name, exception)
    ir.attempt(
        node, lambda: _suite(ir, node.body), lambda _: ir.emit(control.RAISE, node), cleanup=unbind
    )


def _case(ir: DraftBuilder, case: cst.MatchCase, subject: Value) -> _Clause:
    captures: dict[str, Value] = {}

    def bind() -> None:
        for name, value in captures.items():
            ir.mention(STORE, case, name, value)

    def guarded(guard: cst.BaseExpression) -> Value:
        bind()
        return condition(ir, guard)

    def test() -> Value | None:
        from recursive.core.frontend.patterns import match_pattern  # late: few programs need it

        fits, found = match_pattern(ir, case.pattern, subject)
        captures.update(found)
        if (guard := case.guard) and fits:
            return ir.choose(case, fits, lambda: guarded(guard), lambda: ir.constant(case, False))
        return guarded(guard) if guard else fits

    def body() -> None:
        if not case.guard:
            bind()
        _suite(ir, case.body)

    return _Clause(case, test, body)
