"""Follows a script without running it, and lists the commands that it would run.

Where a condition cannot be decided, both paths are followed and their states are joined.
"""

import operator
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sparkfit.errors import UsageError
from sparkfit.shell import tree
from sparkfit.shell.expansion import Expander, matches
from sparkfit.shell.parser import parse_script
from sparkfit.shell.state import State, Value, Variable, doubt, join
from sparkfit.shell.text import Budget, fill, gap, is_known

Status = bool | None

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[.*\])?(\+?)=", re.ASCII)
_DECLARERS = {"export": "x", "readonly": "r", "declare": "", "typeset": "", "local": ""}
# Assumed: these set up tools, and hold no Spark settings.
_TOOL_SETUP = re.compile(
    r"(^|/)(activate|conda\.sh|\.bashrc|\.bash_profile|\.?profile)$|^/etc/prof"
)
_COMPARISONS = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


@dataclass(frozen=True)
class Command:
    origin: str
    words: tuple[str, ...]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Trace:
    """What a script would do. Its text may have gaps."""

    commands: tuple[Command, ...]
    variables: Mapping[str, str]
    used: frozenset[Path]  # the other scripts that it sources or runs


def trace(path: Path, scripts: Mapping[Path, str]) -> Trace:
    shell = _Shell(scripts, Budget(str(path)), path)
    try:
        shell.enter(path, shell.parse(path), ())
    except RecursionError:
        raise UsageError(
            f"{path} nests too deeply to read. Look for a file that sources itself, or a function "
            "or variable that refers to itself."
        ) from None
    return Trace(tuple(shell.commands), shell.state.scalars(), frozenset(shell.parsed) - {path})


def find_given(reference: str, beside: Path, given: Collection[Path]) -> Path | None:
    """The given file that a script's `reference` means: the one of that name."""
    known_end = Path(reference.rpartition("\0")[2].lstrip("/" * (not is_known(reference))))
    named = [path for path in given if path.name == known_end.name]
    if len(named) > 1:
        exact = [path for path in named if path.resolve() == (beside.parent / known_end).resolve()]
        if not exact:
            raise UsageError(f"{beside} could mean {' or '.join(map(str, named))}. Give only one.")
        return exact[0]
    return named[0] if named else None


class _Shell(Expander):
    def __init__(self, scripts: Mapping[Path, str], budget: Budget, path: Path) -> None:
        super().__init__(budget, self.subshell)
        self.scripts, self.path = scripts, path
        self.parsed: dict[Path, tree.Node] = {}
        self.commands: list[Command] = []
        self.in_function = False
        self.shadowed: dict[str, Variable | None] = {}  # by the current function's locals
        self.jumps: dict[str, list[State]] = {"return": [], "loop": []}

    def parse(self, path: Path) -> tree.Node:
        if path not in self.parsed:
            self.parsed[path] = parse_script(self.scripts[path], str(path), self.budget)
        return self.parsed[path]

    def fork(self) -> State:
        self.budget.spend(1 + len(self.state.variables) + len(self.state.functions))
        return self.state.copy()

    def run(self, node: tree.Node | bool) -> Status:
        self.budget.spend(1)
        if isinstance(node, bool):
            return node
        status: Status = None
        match None if self.state.ended else node:
            case tree.Simple(line, words):
                status = self.simple(f"{self.path}:{line}", words)
            case tree.Block(commands):
                for command in commands:
                    status = self.run(command)
            case tree.Subshell(body):
                self.subshell(body)
            case tree.If() as conditional:
                status = self.branch(conditional)
            case tree.Match(subject, patterns):
                text = self.text(subject)
                found = {matches(text, self.pattern(pattern)) for pattern in patterns}
                status = True if True in found else None if None in found else False
            case tree.Loop() as loop:
                self.loop(loop)
            case tree.Function(name, body):
                self.state.functions[name] = (self.path, body)
        return status

    def subshell(self, body: tree.Node) -> None:
        outer = self.fork(), self.jumps, self.shadowed
        self.jumps, self.shadowed = {"return": [], "loop": []}, {}
        self.run(body)
        self.state, self.jumps, self.shadowed = outer

    def branch(self, node: tree.If) -> Status:
        decided = self.run(node.condition)
        if decided is not None:
            return self.run(node.then if decided else node.otherwise)
        before = self.fork()
        first = self.run(node.then)
        taken, self.state = self.state, before
        second = self.run(node.otherwise)
        self.merge([taken, self.state], f"depends on the condition at {self.path}:{node.line}")
        return first if first == second else None

    def merge(self, states: list[State], cause: str) -> None:
        self.state = join(states, cause)
        for name, variable in self.state.variables.items():
            if variable and variable is not states[0].variables.get(name):
                self.budget.hold(" ".join(variable.items))

    def catching(self, jump: str, body: tree.Node, cause: str) -> Status:
        """Runs `body`, then joins in the states from which it jumped to its end."""
        outer, self.jumps[jump] = self.jumps[jump], []
        status = self.run(body)
        jumped, self.jumps[jump] = self.jumps[jump], outer
        if jumped:
            self.merge([self.state, *jumped], cause)
        return None if jumped else status

    def loop(self, node: tree.Loop) -> None:
        """Repeats the body until no more variables change, and keeps the last pass's commands."""
        cause = f"is set in the loop at {self.path}:{node.line}"
        for name in node.variables:
            self.assign(name, gap(f"{name} {cause}"))
        listed = len(self.commands)
        changed: set[str] = set()
        while True:
            del self.commands[listed:]
            before = self.fork()
            self.catching("loop", node.body, cause)
            self.merge([before, self.state], cause)
            now = {n for n, v in self.state.variables.items() if v != before.variables.get(n)}
            if now <= changed:
                return
            changed |= now

    def enter(self, path: Path, body: tree.Node, arguments: Iterable[str] | None) -> Status:
        """Runs a function or a file. With `arguments` None, it shares the caller's."""
        outer = self.path, self.shadowed
        self.path, self.shadowed = path, {}
        if arguments is not None:
            self.shadow("@")
            self.assign("@", tuple(arguments))
        status = self.catching("return", body, f"depends on an early return in {path}")
        self.restore(self.shadowed)
        self.path, self.shadowed = outer
        return status

    def shadow(self, name: str) -> None:
        if name not in self.shadowed:
            old = self.shadowed[name] = self.state.variables.get(name)
            self.state.variables[name] = Variable("", old.flags & {"x"}) if old else None

    def restore(self, saved: Mapping[str, Variable | None]) -> None:
        for name, variable in saved.items():
            self.state.variables[name] = variable
            if variable is None:
                del self.state.variables[name]

    def assignment(self, word: tree.Word, flags: str = "", local: bool = False) -> None:
        match = _ASSIGNMENT.match(tree.bare(word))
        assert match
        name, index, appends = match.groups()
        rest = (tree.Text(tree.bare(word)[match.end() :], False), *word[1:])
        value: Value
        if index:
            value = gap(f"an item of {name} is assigned by its index")
        elif isinstance(rest[-1], tree.Array):
            value = tuple(field for item in rest[-1].items for field in self.fields(item))
        else:
            value = self.text(rest)
        if local:
            self.shadow(name)
        if old := self.state.variables.get(name):
            if isinstance(value, tuple):
                value = (old.items if appends and old.value else ()) + value
            elif appends:
                value = f"{old.text}+({value})" if "i" in old.flags else old.text + value
        self.assign(name, value, frozenset(flags))

    def declare(self, builtin: str, words: Iterable[tree.Word]) -> None:
        flags = _DECLARERS[builtin]
        for word in words:
            local = not _DECLARERS[builtin] and "g" not in flags and self.in_function
            if _ASSIGNMENT.match(tree.bare(word)):
                self.assignment(word, flags, local)
                continue
            for field in self.fields(word):
                if field.startswith("-"):
                    flags += field[1:]
                elif _ASSIGNMENT.match(field):
                    self.assignment((tree.Text(field, False),), flags, local)
                elif field.isidentifier():
                    if local:
                        self.shadow(field)
                    self.flag(field, flags, unexport=builtin == "export" and "n" in flags)

    def flag(self, name: str, flags: str, unexport: bool) -> None:
        old = self.state.variables.get(name)
        if old:
            kept = old.flags - {"x"} if unexport else old.flags | set(flags)
            self.state.variables[name] = replace(old, flags=kept)
        elif flags:
            self.state.variables[name] = Variable(() if "a" in flags else "", frozenset(flags))

    def simple(self, origin: str, words: tuple[tree.Word, ...]) -> Status:
        count = 0
        while count < len(words) and _ASSIGNMENT.match(tree.bare(words[count])):
            count += 1
        prefixes, words = words[:count], words[count:]
        name = tree.bare(words[0]) if words else ""
        if name in _DECLARERS:
            self.declare(name, words[1:])
            return True
        if name == "[[":
            patterned = len(words) == 4 and tree.bare(words[2]) in ("=", "==", "!=")
            if patterned:
                found = matches(self.text(words[1]), self.pattern(words[3]))
                return None if found is None else found != (tree.bare(words[2]) == "!=")
            return self.test([self.text(word) for word in words[1:]])
        fields = [field for word in words for field in self.fields(word)]
        names = [tree.bare(word).partition("=")[0].rstrip("+") for word in prefixes]
        saved = {name: self.state.variables.get(name) for name in names}
        for word in prefixes:
            self.assignment(word, "x" if fields else "")
        if not fields:
            substitutes = any(isinstance(p, tree.Substitution) for w in prefixes for p in w)
            return None if substitutes else True
        status = self.execute(origin, fields[0], fields[1:])
        self.restore(saved)
        return status

    def execute(self, origin: str, name: str, arguments: list[str]) -> Status:
        if name in self.state.functions:
            outer, self.in_function = self.in_function, True
            status = self.enter(*self.state.functions[name], arguments)
            self.in_function = outer
            return status
        match [name, *arguments]:
            case [":" | "true" | "false" | "echo", *_]:
                return name != "false"
            case ["test", *operands] | ["[", *operands, "]"]:
                return self.test(operands)
            case ["let", *_, _]:
                value = [self.compute(argument, argument) for argument in arguments][-1]
                return value != "0" if is_known(value) else None
            case ["source" | ".", file, *rest]:
                return self.source(origin, file, rest)
            case ["exit" | "return" | "break" | "continue", *_]:
                if name != "exit":
                    self.jumps["return" if name == "return" else "loop"].append(self.fork())
                self.state.ended = True
            case ["unset", *names] if "-f" not in names:
                self.state.variables |= dict.fromkeys(filter(str.isidentifier, names))
            case ["shift", *_]:
                count = self.compute(arguments[0] if arguments else "1", "shift")
                items = self.value("@", "@") or ()
                self.assign("@", items[int(count) :] if is_known(count) else (count,))
            case ["set", "--", *rest]:
                self.assign("@", tuple(rest))
            case ["set", first, *rest] if (
                re.fullmatch(r"[-+]\w*a\w*", first) or "allexport" in rest
            ):
                self.state.export_all = first[0] == "-"
            case ["read" | "mapfile" | "readarray" | "getopts", *rest] | ["printf", "-v", *rest]:
                for target in filter(str.isidentifier, rest[:1] if name == "printf" else rest):
                    self.assign(target, gap(f"{target} is set by `{name}` at {origin}"))
            case _:
                self.external(origin, [name, *arguments])
        return None

    def external(self, origin: str, words: list[str]) -> None:
        if words[0] == "eval":
            for target in re.findall(r"\b([A-Za-z_]\w*+)\+?=", fill(" ".join(words), " ")):
                self.assign(target, gap(f"{target} is set by `eval` at {origin}"))
        outer = self.fork()
        self.commands.append(Command(origin, tuple(words), self.state.scalars("x")))
        while words[1:] and words[0] in ("exec", "nohup", "bash", "sh"):
            words = words[1:]
        if (child := find_given(words[0], self.path, self.scripts)) not in (None, self.path):
            assert child
            exported = outer.scalars("x").items()
            self.state = State({name: Variable(text, frozenset("x")) for name, text in exported})
            self.enter(child, self.parse(child), words[1:])
            self.state = outer

    def source(self, origin: str, file: str, arguments: list[str]) -> Status:
        if path := find_given(file, self.path, self.scripts):
            return self.enter(path, self.parse(path), arguments or None)
        if not _TOOL_SETUP.search(file):
            mark = gap(f"{origin} sources {fill(file, '...')}, which was not given")
            self.state.unseen = mark
            for name, variable in self.fork().variables.items():
                if variable and name not in ("@", "IFS"):
                    self.assign(name, doubt(variable.value, mark))
        return None

    def test(self, operands: list[str]) -> Status:
        match operands:
            case ["-f" | "-e" | "-r", file] if find_given(file, self.path, self.scripts):
                return True
            case ["!", _, *_]:
                status = self.test(operands[1:])
                return None if status is None else not status
            case _ if not all(map(is_known, operands)):
                return None
            case ["-z" | "-n" as option, text]:
                return bool(text) == (option == "-n")
            case [left, "=" | "==" | "!=" as symbol, right]:
                return (left == right) == (symbol != "!=")
            case [left, symbol, right] if symbol in _COMPARISONS:
                if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", side) for side in (left, right)):
                    return bool(_COMPARISONS[symbol](int(left), int(right)))
            case [text]:
                return bool(text)
        return None
