"""Lower statements, and with them whole functions, to drafts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import libcst as cst

from recursive.core.frontend import support
from recursive.core.frontend.bindings import star_position
from recursive.core.frontend.literals import NOT_A_LITERAL, literal_value
from recursive.core.frontend.operators import op_of
from recursive.core.frontend.patterns import Patterns
from recursive.core.frontend.scopes import Draft
from recursive.core.frontend.syntax import spelling
from recursive.core.ir import Node, Value
from recursive.core.ops import control, python

_MOVE_IT = "move it to module level, or into a function marked `@ignore`"


class Statements(Patterns):
    _loop: Node | None = None
    """What `break` and `continue` refer to."""

    def function_draft(self, node: cst.FunctionDef) -> Draft:
        with self.function(node, spelling(node.name)) as draft:
            self.add_parameters(node.params)
            self._suite(node.body)
        return draft

    def _suite(self, node: cst.BaseSuite | cst.Else | cst.Finally | cst.If | None) -> None:
        if isinstance(node, cst.BaseSuite):
            for statement in node.body:
                self._statement(statement)
        elif isinstance(node, cst.If):
            self._statement(node)
        elif node:
            self._suite(node.body)

    def _statement(self, node: cst.CSTNode) -> None:
        match node:
            case cst.SimpleStatementLine():
                for statement in node.body:
                    self._statement(statement)
            case cst.Assign():
                self._assignment(node)
            case cst.Expr():
                if literal_value(node.value) is NOT_A_LITERAL:
                    self.expression(node.value)
            case cst.Return():
                self.emit(control.RETURN, node, self.optional(node, node.value))
            case cst.If():
                test = self.condition(node.test)
                self.branch(
                    node, test, lambda: self._suite(node.body), lambda: self._suite(node.orelse)
                )
            case cst.AugAssign():
                self._augmented_assignment(node)
            case cst.For():
                self._for(node)
            case cst.While():
                self._while(node)
            case cst.Break():
                self.emit(control.BREAK, node, target=self._loop)
            case cst.Continue():
                self.emit(control.CONTINUE, node, target=self._loop)
            case cst.Pass():
                pass
            case cst.AnnAssign():
                self._annotated_assignment(node)
            case cst.Raise():
                parts = (node.exc, node.cause.item if node.cause else None)
                self.emit(control.RAISE, node, *(self.expression(part) for part in parts if part))
            case cst.Assert():
                self._assert(node)
            case cst.Try():
                self._try(node)
            case cst.With():
                self._with(node, node.items)
            case cst.Match():
                self._cases(node.cases, self.expression(node.subject))
            case cst.FunctionDef():
                self._definition(node)
            case cst.Del():
                self._delete(node.target)
            case cst.Import():
                self._import(node)
            case cst.ImportFrom():
                self._import_from(node)
            case cst.Global() | cst.Nonlocal():
                names = self.scope.globals if isinstance(node, cst.Global) else self.scope.nonlocals
                names.update(self.syntax.identifier(item.name) for item in node.names)
            case _:
                self._refuse(node)

    def _refuse(self, node: cst.CSTNode) -> None:
        """Names that the statement binds are local all the same, on the paths that avoid it."""
        if isinstance(node, cst.ClassDef | cst.FunctionDef | cst.TypeAlias):
            self.scope.declare(self.syntax.identifier(node.name))
        match node:
            case cst.ClassDef():
                self.unsupported(node, "a class defined inside a function", _MOVE_IT)
            case cst.FunctionDef():
                what = "`async def`" if node.asynchronous else "a local generic function"
                self.unsupported(node, what, _MOVE_IT)
            case cst.TryStar():
                self.unsupported(node, "`except*`", "catch `ExceptionGroup` with a plain `except`")
                for part in (
                    node.body,
                    *(h.body for h in node.handlers),
                    node.orelse,
                    node.finalbody,
                ):
                    self._suite(part)
            case _:
                self.unsupported(node, "this statement", _MOVE_IT)

    # Assignments

    def _assignment(self, node: cst.Assign) -> None:
        match node.targets, node.value:
            case [cst.AssignTarget(target=cst.Tuple(elements=targets))], cst.Tuple(
                elements=sources
            ) if len(targets) == len(sources) and star_position([*targets, *sources]) is None:
                values = [self.expression(source.value) for source in sources]
                for element, value in zip(targets, values, strict=True):
                    self.assign(element.value, value)
            case _:
                value = self.expression(node.value)
                for target in node.targets:
                    self.assign(target.target, value)

    def _annotated_assignment(self, node: cst.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.expression(node.value))
        elif isinstance(node.target, cst.Name):
            self.scope.declare(self.syntax.identifier(node.target))
        elif isinstance(node.target, cst.Attribute | cst.Subscript):
            self.expression(node.target.value)

    def _augmented_assignment(self, node: cst.AugAssign) -> None:
        def updated(old: Value) -> Value:
            return self.value(op_of(node.operator), node, old, self.expression(node.value))

        match target := node.target:
            case cst.Attribute():
                owner, name = self.expression(target.value), self.syntax.identifier(target.attr)
                new = updated(self.value(python.GETATTR, target, owner, name=name))
                self.emit(python.SETATTR, target, owner, new, name=name)
            case cst.Subscript():
                container, key = self.expression(target.value), self.key(target)
                new = updated(self.value(python.GETITEM, target, container, key))
                self.emit(python.SETITEM, target, container, key, new)
            case _:
                self.assign(target, updated(self.expression(target)))

    def _delete(self, target: cst.BaseExpression) -> None:
        match target:
            case cst.Name():
                self.delete(target, self.syntax.identifier(target))
            case cst.Attribute():
                name = self.syntax.identifier(target.attr)
                self.emit(python.DELATTR, target, self.expression(target.value), name=name)
            case cst.Subscript():
                self.emit(python.DELITEM, target, self.expression(target.value), self.key(target))
            case cst.Tuple() | cst.List():
                for element in target.elements:
                    self._delete(element.value)

    def _definition(self, node: cst.FunctionDef) -> None:
        if node.asynchronous or node.type_parameters:
            return self._refuse(node)
        decorators = [(one.decorator, self.expression(one.decorator)) for one in node.decorators]
        function = self.closure(node, lambda: self.function_draft(node))
        for at, decorator in reversed(decorators):
            function = self.call(at, decorator, function)
        self.assign(node.name, function)

    def _import(self, node: cst.Import) -> None:
        for alias in node.names:
            path = self.syntax.mangle(spelling(alias.name))
            module = self.value(python.IMPORT, node, module=path, level=0, name=None)
            if alias.asname:
                self.assign(alias.asname.name, module)
                continue
            package = path.partition(".")[0]
            if package != path:
                module = self.value(python.IMPORT, node, module=package, level=0, name=None)
            self.store(node, package, module)

    def _import_from(self, node: cst.ImportFrom) -> None:
        assert not isinstance(node.names, cst.ImportStar), "Python allows it only at module level"
        path = self.syntax.mangle(spelling(node.module)) if node.module else ""
        for alias in node.names:
            name = self.syntax.mangle(spelling(alias.name))
            value = self.value(
                python.IMPORT, node, module=path, level=len(node.relative), name=name
            )
            self.assign(alias.asname.name if alias.asname else alias.name, value)

    # Control flow

    def _loop_body(self, node: cst.For | cst.While, loop: Node) -> None:
        outer, self._loop = self._loop, loop
        self._suite(node.body)
        self.emit(control.CONTINUE, node, target=loop)
        self._loop = outer

    def _for(self, node: cst.For) -> None:
        loop = self.emit(control.FOR, node, self.iterable(node.iter))
        with self.inside(loop) as body:
            self.assign(node.target, body.add_param())
            self._loop_body(node, loop)
        with self.inside(loop):
            self._suite(node.orelse)
            self.emit(control.END, node)

    def _while(self, node: cst.While) -> None:
        def leave() -> None:
            self._suite(node.orelse)
            self.emit(control.BREAK, node, target=loop)

        loop = self.emit(control.LOOP, node)
        with self.inside(loop):
            if node.orelse or literal_value(node.test) != 1:
                self.branch(node.test, self.condition(node.test), lambda: None, leave)
            self._loop_body(node, loop)

    def _assert(self, node: cst.Assert) -> None:
        def fail() -> None:
            message = [self.expression(node.msg)] if node.msg else []
            self.emit(control.RAISE, node, self.call(node, AssertionError, *message))

        if __debug__:
            self.branch(node, self.condition(node.test), lambda: None, fail)

    def _with(self, node: cst.With, items: Sequence[cst.WithItem]) -> None:
        if not items:
            return self._suite(node.body)
        with self.inside(self.emit(control.WITH, node, self.expression(items[0].item))) as body:
            entered = body.add_param()
            if items[0].asname:
                self.assign(items[0].asname.name, entered)
            self._with(node, items[1:])
            self.emit(control.END, node)

    def _try(self, node: cst.Try) -> None:
        self._protect(
            node,
            lambda: self._suite(node.body),
            node.handlers,
            node.orelse,
            lambda: self._suite(node.finalbody),
        )

    def _protect(
        self,
        at: cst.CSTNode,
        body: Callable[[], None],
        handlers: Sequence[cst.ExceptHandler],
        otherwise: cst.Else | None,
        cleanup: Callable[[], None],
    ) -> None:
        def handle() -> None:
            self._handlers(at, handlers, self.block.add_param())

        node = self.emit(control.TRY, at)
        for write in (body, handle, lambda: self._suite(otherwise), cleanup):
            with self.inside(node):
                write()
                self.emit(control.END, at)

    def _handlers(
        self, at: cst.CSTNode, handlers: Sequence[cst.ExceptHandler], exception: Value
    ) -> None:
        if not handlers:
            self.emit(control.RAISE, at)
        elif (handler := handlers[0]).type is None:
            self._suite(handler.body)
        else:
            classes = self.expression(handler.type)
            self.branch(
                handler,
                self.call(handler.type, support.catches, exception, classes),
                lambda: self._handler(handler, exception),
                lambda: self._handlers(at, handlers[1:], exception),
            )

    def _handler(self, node: cst.ExceptHandler, exception: Value) -> None:
        if not node.name:
            return self._suite(node.body)
        name = node.name.name

        def unbind() -> None:
            self.assign(name, self.constant(name, None))  # the body may have deleted it already
            self._delete(name)

        self.assign(name, exception)
        self._protect(node, lambda: self._suite(node.body), (), None, unbind)

    def _cases(self, cases: Sequence[cst.MatchCase], subject: Value) -> None:
        if not cases:
            return
        case = cases[0]
        test, captures = self.pattern(case.pattern, subject)

        def bind() -> None:
            for name, value in captures.items():
                self.store(case, name, value)

        def guarded(guard: cst.BaseExpression) -> Value:
            bind()
            return self.condition(guard)

        def body() -> None:
            if not case.guard:
                bind()
            self._suite(case.body)

        if (guard := case.guard) and test:
            test = self.choose(
                case, test, lambda: guarded(guard), lambda: self.constant(case, False)
            )
        elif guard:
            test = guarded(guard)
        if test is None:
            return body()
        self.branch(case, test, body, lambda: self._cases(cases[1:], subject))
