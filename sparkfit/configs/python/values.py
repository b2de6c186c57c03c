"""Follows a Python program without running it, as far as its constants go.

It knows names, arithmetic, formatted strings, lists, dictionaries and the program's own functions.
Anything else is `Unknown`, and so is whatever depends on a condition that cannot be decided.
"""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import add, eq, floordiv, mod, mul, ne, sub, truediv
from typing import Any

from sparkfit.configs.text import MAX_VALUE_LENGTH, Budget, Partial, Text, Unknown, concat, pieces

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {ast.Eq: eq, ast.NotEq: ne, ast.Pow: pow}
_OPERATORS |= {ast.Add: add, ast.Sub: sub, ast.Mult: mul}
_OPERATORS |= {ast.Div: truediv, ast.FloorDiv: floordiv, ast.Mod: mod}
_BUILTINS: dict[str, Callable[..., Any]] = {"str": str, "int": int, "min": min, "max": max}
_WIDE = re.compile(r"[%:][^%{}]{0,9}(\d{3}|\*|\{)")  # a format that could build a huge string
_Scalar = str | int | float | None


@dataclass(eq=False)
class Table:
    """A dictionary or, for a subclass of `Follower`, another object that holds settings."""

    kind: str
    place: str
    made_in: Unknown | None  # the `Follower.doubt` under which it was made
    values: dict[str, "Value"] = field(default_factory=dict)
    unseen: Unknown | None = None  # why it may have other keys too


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef
    prefix: str


Value = _Scalar | Unknown | Partial | tuple["Value", ...] | Table | Function
Given = list[Value]  # a call's positional arguments
Named = dict[str, Value]


class Follower:
    """A subclass gives meaning to the calls and attributes that it knows."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        # Nested loops that have nothing to do with Spark must not use up the steps.
        self.reserve = budget.steps * 0.75
        self.names: dict[str, Value] = {"__name__": "__main__"}
        self.globals = self.names
        self.prefix = ""  # how places begin in the current file or cell
        self.doubt: Unknown | None = None  # why the current statement may not run
        self.strings: dict[str, str] = {}  # the place at which each literal was last met
        self.called: dict[Function, bool] = {}
        self.active: list[Function] = []
        self.returns: list[Value] = []

    def place(self, node: ast.AST) -> str:
        return f"{self.prefix}{getattr(node, 'lineno', 1)}"

    def unknown(self, node: ast.AST) -> Unknown:
        return Unknown(f"it is worked out at {self.place(node)} when the program runs")

    def table(self, kind: str, node: ast.AST) -> Table:
        return Table(kind, self.place(node), self.doubt)

    def store(self, table: Table, key: Value, value: Value, node: ast.AST) -> None:
        if isinstance(key, str):
            is_sure = self.doubt is None or self.doubt is table.made_in
            table.values[key] = value if is_sure else self.doubt
        else:
            table.unseen = self.unknown(node)

    def update(self, table: Table, source: Value, node: ast.AST) -> None:
        """Add the items of a table, or a list of pairs."""
        if isinstance(source, Table):
            table.unseen = table.unseen or source.unseen
            source = tuple(source.values.items())
        for pair in source if isinstance(source, tuple) else [None]:
            self.budget.spend(1)
            key, value = pair if isinstance(pair, tuple) and len(pair) == 2 else (None, None)
            self.store(table, key, value, node)

    def run(self, statements: Iterable[ast.stmt]) -> bool:
        """Follow the statements, and say whether they are sure to leave their block early."""
        return any(self.statement(each) for each in statements)

    def run_uncalled(self) -> None:
        """Follow each function that the program leaves for others to call."""
        while waiting := [function for function, done in self.called.items() if not done]:
            for function in waiting:
                self.doubt = Unknown(f"it depends on a call of {function.node.name}")
                if not self.called[function]:
                    self.enter(function, None, {})

    def statement(self, node: ast.stmt) -> bool:
        self.budget.spend(1)
        match node:
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, value=ast.expr() as value):
                self.assign(target, self.value(value))
            case ast.AugAssign(target, op, value):
                self.assign(target, self.operate(op, self.value(target), self.value(value), node))
            case ast.Delete(targets):
                for target in targets:
                    self.assign(target, self.unknown(node))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.names[node.name] = function = Function(node, self.prefix)
                self.called.setdefault(function, False)
            case ast.Return(value):
                self.returns.append(self.value(value) if value else None)
                return True
            case ast.If(test, body, orelse):
                if isinstance(condition := self.value(test), _Scalar):
                    return self.run(body if condition else orelse)
                return self.either(node, body, orelse)
            case ast.For(target, iterated, body):
                items = self.value(iterated)
                items = (items.unseen or tuple(items.values)) if isinstance(items, Table) else items
                jumps = any(isinstance(n, ast.Break | ast.Continue) for n in ast.walk(node))
                if isinstance(items, tuple) and not jumps and self.budget.steps > self.reserve:
                    return any(self.assign(target, item) or self.run(body) for item in items)
                self.repeat(node, body)
            case ast.While(_, body):
                self.repeat(node, body)
            case ast.Try(body, handlers, orelse, finalbody):
                self.either(node, [*body, *orelse], *(handler.body for handler in handlers))
                return self.run(finalbody)
            case ast.With(items, body):
                for item in items:
                    result = self.value(item.context_expr)
                    self.assign(item.optional_vars or ast.Tuple([]), result)
                return self.run(body)
            case ast.Match(_, cases):
                self.either(node, [], *(case.body for case in cases))
            case ast.ClassDef(body=body):
                self.run(body)
            case ast.Global(names) | ast.Nonlocal(names):
                self.globals.update(dict.fromkeys(names, self.unknown(node)))
            case ast.Import(names) | ast.ImportFrom(names=names):
                self.names.update({n.asname or n.name: self.unknown(node) for n in names})
            case ast.Expr(value):
                self.value(value)
        return isinstance(node, ast.Raise)

    def either(self, node: ast.stmt, *paths: Sequence[ast.stmt]) -> bool:
        """Follow each path. A name on which those that go on disagree is unknown afterwards."""
        outer, before, ends = self.doubt, dict(self.names), []
        cause = f"it depends on which way the program goes at {self.place(node)}"
        for path in paths:
            self.budget.spend(len(before) // 16)
            self.doubt = Unknown(cause)
            self.names.clear()
            self.names.update(before)
            if not self.run(path):
                ends.append(dict(self.names))
        self.doubt = outer
        for name in {name for end in ends for name in end}:
            self.names[name] = _agreed((end[name] for end in ends if name in end), Unknown(cause))
        return not ends

    def repeat(self, node: ast.stmt, body: Sequence[ast.stmt]) -> None:
        """Follow a loop of unknown length. What it assigns is unknown from its start."""
        for each in ast.walk(node):
            match each:
                case ast.Name(name, ast.Store()) if not isinstance(self.names.get(name), Table):
                    self.names[name] = self.unknown(node)
        self.either(node, body, [])

    def assign(self, target: ast.expr, value: Value) -> bool:
        match target:
            case ast.Name(name):
                self.names[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                if not isinstance(value, tuple) or len(value) != len(targets):
                    value = (self.unknown(target),) * len(targets)
                for each, item in zip(targets, value, strict=True):
                    self.assign(each, item)
            case ast.Subscript(owner, key):
                if isinstance(table := self.value(owner), Table):
                    self.store(table, self.value(key), value, target)
        return False

    def value(self, node: ast.expr) -> Value:
        self.budget.spend(1)
        match node:
            case ast.Constant(str(text)):
                self.strings[text] = self.place(node)
                return text
            case ast.Constant(int() | float() | None as constant):
                return constant if abs(constant or 0) < 2**63 else self.unknown(node)
            case ast.Name(name):
                return self.names.get(name, self.globals.get(name, self.unknown(node)))
            case ast.JoinedStr(parts):
                return self.bounded(concat(*(self.text(self.value(p), p) for p in parts)), node)
            case ast.FormattedValue(inner, -1 | 115, form):  # no conversion, or !s
                if form is None:
                    return self.text(self.value(inner), node)
                return self.format(f"{{:{self.value(form)}}}", [self.value(inner)], {}, node)
            case ast.UnaryOp(ast.USub(), operand):
                return self.operate(ast.Sub(), 0, self.value(operand), node)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.operate(op, self.value(left), self.value(right), node)
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self.value, items))
            case ast.Dict(names, values):
                table = self.table("dict", node)
                for key, each in zip(names, values, strict=True):
                    pair = ((self.value(key), self.value(each)),) if key else self.value(each)
                    self.update(table, pair, node)
                return table
            case ast.Subscript(owner, key):
                holder, index = self.value(owner), self.value(key)
                if isinstance(holder, Table) and isinstance(index, str) and not holder.unseen:
                    return holder.values.get(index, self.unknown(node))
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner), name, node)
            case ast.Call():
                return self.call(node)
            case ast.IfExp() | ast.BoolOp() | ast.Await():
                for child in ast.iter_child_nodes(node):
                    if isinstance(child, ast.expr):
                        self.either(ast.Expr(child, lineno=node.lineno), [ast.Expr(child)], [])
        return self.unknown(node)

    def text(self, value: Value, node: ast.AST) -> Text:
        if isinstance(value, _Scalar):
            return str(value)
        return value if isinstance(value, Unknown | Partial) else self.unknown(node)

    def bounded(self, value: Any, node: ast.AST) -> Value:
        if isinstance(value, str | Partial | Unknown):
            length = sum(len(str(piece)) for piece in pieces(value))
            self.budget.spend(length // 1024)
            return value if length <= MAX_VALUE_LENGTH else self.unknown(node)
        is_small = isinstance(value, int | float) and abs(value) < 2**63
        return value if is_small else self.unknown(node)

    def operate(self, op: ast.AST, left: Value, right: Value, node: ast.AST) -> Value:
        if isinstance(op, ast.Add) and any(isinstance(v, str | Partial) for v in (left, right)):
            return self.bounded(concat(self.text(left, node), self.text(right, node)), node)
        if isinstance(op, ast.BitOr) and isinstance(left, Table):
            table = self.table("dict", node)
            self.update(table, left, node)
            self.update(table, right, node)
            return table
        if isinstance(op, ast.Mod) and isinstance(left, str):
            operands = right if isinstance(right, tuple) else (right,)
            is_safe = all(isinstance(each, _Scalar) for each in operands) and not _WIDE.search(left)
        elif isinstance(op, ast.Eq | ast.NotEq):
            is_safe = isinstance(left, _Scalar) and isinstance(right, _Scalar)
        else:
            most = 64 if isinstance(op, ast.Pow) else 2**63
            is_safe = isinstance(right, int | float) and abs(right) <= most
            is_safe &= isinstance(left, int | float)
        with suppress(KeyError, ArithmeticError, TypeError, ValueError):
            if is_safe:
                return self.bounded(_OPERATORS[type(op)](left, right), node)
        return self.unknown(node)

    def format(self, form: str, given: Given, named: Named, node: ast.AST) -> Value:
        is_plain = not (_WIDE.search(form) or re.search(r"\{\w*[.\[]", form))
        with suppress(LookupError, TypeError, ValueError):
            if is_plain and all(isinstance(each, _Scalar) for each in (*given, *named.values())):
                return self.bounded(form.format(*given, **named), node)
        return concat(form.partition("{")[0], self.unknown(node))

    def attribute(self, owner: Value, name: str, node: ast.Attribute) -> Value:
        return self.unknown(node)

    def call(self, node: ast.Call) -> Value:
        function = node.func
        owner = self.value(function.value if isinstance(function, ast.Attribute) else function)
        given = [self.value(each) for each in node.args]
        named = {each.arg or "**": self.value(each.value) for each in node.keywords}
        name = getattr(function, "attr", None) or getattr(function, "id", "")
        if isinstance(owner, Function) and isinstance(function, ast.Name):
            is_plain = "**" not in named and not any(isinstance(a, ast.Starred) for a in node.args)
            return self.enter(owner, given if is_plain else None, named)
        match owner, name, given:
            case str(form), "format", _:
                return self.format(form, given, named, node)
            case str(separator), "join", [tuple(items)]:
                texts = [self.text(each, node) for each in items]
                return self.bounded(concat(*texts, separator=separator), node)
            case Table(kind="dict") as table, "items", []:
                pairs = tuple(table.values.items())
                return (*pairs, (table.unseen, table.unseen)) if table.unseen else pairs
            case Table(kind="dict") as table, "update", [source]:
                self.update(table, source, node)
            case Table(kind="dict") as table, "pop" | "setdefault", [key, *_]:
                self.store(table, key, self.unknown(node), node)
            case tuple(items), _, _ if isinstance(function, ast.Attribute):
                longer = (*items, *given) if name == "append" else self.unknown(node)
                self.assign(function.value, longer)
            case Unknown(), _, [*operands] if isinstance(function, ast.Name) and name in _BUILTINS:
                with suppress(ArithmeticError, TypeError, ValueError):
                    if all(isinstance(each, _Scalar) for each in operands):
                        return self.bounded(_BUILTINS[name](*operands), node)
            case _:
                return self.other(owner, name, given, named, node)
        return self.unknown(node)

    def other(self, owner: Value, name: str, given: Given, named: Named, node: ast.Call) -> Value:
        """Follow a call that is neither the program's own function nor a built-in one."""
        return self.unknown(node)

    def enter(self, function: Function, given: Given | None, named: Named) -> Value:
        """Follow a call. If `given` is None, nothing is known of the arguments."""
        self.called[function], signature = True, function.node.args
        if function in self.active:
            return self.unknown(function.node)
        outer = self.names, self.prefix, self.returns
        self.prefix = function.prefix
        positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        params = (each.arg for each in ast.walk(signature) if isinstance(each, ast.arg))
        names: Named = {p: Unknown(f"{p} is an argument of {function.node.name}") for p in params}
        if given is not None:
            defaults = zip(reversed(positional), reversed(signature.defaults), strict=False)
            names |= {name: self.value(default) for name, default in defaults}
            names |= dict(zip(positional, given, strict=False)) | named
        self.names, self.returns = names, []
        self.active.append(function)
        if not self.run(function.node.body):
            self.returns.append(None)
        self.active.pop()
        result = _agreed(self.returns or [None], self.unknown(function.node))
        self.names, self.prefix, self.returns = outer
        return result


def _agreed(values: Iterable[Value], otherwise: Value) -> Value:
    """The value that all of `values` are, or `otherwise` if they differ."""
    first, *others = values
    same = all(each is first or (isinstance(first, _Scalar) and each == first) for each in others)
    return first if same else otherwise
