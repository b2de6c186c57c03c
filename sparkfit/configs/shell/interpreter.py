"""Follows a script without running it, and lists the commands that it would run.

Where a condition cannot be decided, both paths are followed and their states are merged.
"""

import operator
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.configs.shell import tree
from sparkfit.configs.shell.expansion import Expander, matches
from sparkfit.configs.shell.parser import parse_script
from sparkfit.configs.shell.state import State, Value, Variable, doubt, merge
from sparkfit.configs.shell.tree import Node
from sparkfit.configs.text import Budget, Text, Unknown, concat, fill, known_end, split_pair

Status = bool | None  # whether a command succeeds, or None if that is unknown
_Arguments = Iterable[Text] | None

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[.*\])?(\+?)=", re.ASCII)
_ALL_EXPORT = re.compile(r"[-+]\w*a\w*")
_DECLARERS = {"export": "x", "readonly": "r", "declare": "", "typeset": "", "local": ""}
# Assumed: these files only set up tools, so sourcing one leaves the script's variables known.
_TOOL_SETUP = r"(^|/)(activate|conda\.sh|\.bashrc|\.bash_profile|\.?profile)$|^/etc/prof"
_COMPARISONS = {f"-{op}": getattr(operator, op) for op in ("eq", "ne", "lt", "le", "gt", "ge")}


@dataclass(frozen=True)
class Command:
    """A program that the script would start, with its `file:line` and the exported variables."""

    origin: str
    words: tuple[Text, ...]
    environment: Mapping[str, Text]


@dataclass(frozen=True)
class Trace:
    """The commands that a script would run, and the variables that it would end with."""

    commands: tuple[Command, ...]
    variables: Mapping[str, Text]
    used: frozenset[Path]  # the other scripts that it sources or runs


def trace(path: Path, scripts: Mapping[Path, str]) -> Trace:
    """Follow the script at `path`. `scripts` has its text, and that of any that it may use."""
    shell = _Shell(scripts, Budget(str(path)), path)
    try:
        shell.enter(path, shell.parse(path), ())
    except RecursionError:
        cause = "a file that sources itself, or a function or variable that refers to itself"
        raise UsageError(f"{path} nests too deeply to read. Look for {cause}.") from None
    return Trace(tuple(shell.commands), shell.state.scalars(), frozenset(shell.parsed) - {path})


def find_given(reference: Text, beside: Path, given: Collection[Path]) -> Path | None:
    """Find the file among `given` that the script `beside` refers to.

    Files are matched by name, because the folder is often unknown or on another machine.
    """
    tail = Path(reference if isinstance(reference, str) else known_end(reference).lstrip("/"))
    named = [path for path in given if path.name == tail.name]
    exact = [p for p in named if not named[1:] or p.resolve() == (beside.parent / tail).resolve()]
    if named and not exact:
        raise UsageError(f"{beside} could mean {' or '.join(map(str, named))}. Give only one.")
    return exact[0] if exact else None


def _identifiers(words: Iterable[Text]) -> list[str]:
    return [word for word in words if isinstance(word, str) and word.isidentifier()]


class _Shell(Expander):
    def __init__(self, scripts: Mapping[Path, str], budget: Budget, path: Path) -> None:
        super().__init__(budget, self.subshell)
        self.scripts, self.path = scripts, path
        self.parsed: dict[Path, Node] = {}
        self.commands: list[Command] = []
        self.in_function = False
        # The outer values that the current function's locals hide, to restore when it returns.
        self.shadowed: dict[str, Variable | None] = {}
        # The states in which a path left the current function or loop early.
        self.jumps: dict[str, list[State]] = {"return": [], "loop": []}

    def parse(self, path: Path) -> Node:
        if path not in self.parsed:
            self.parsed[path] = parse_script(self.scripts[path], str(path), self.budget)
        return self.parsed[path]

    def fork(self) -> State:
        self.budget.spend(1 + len(self.state.variables) + len(self.state.functions))
        return self.state.copy()

    def run(self, node: Node | bool) -> Status:
        self.budget.spend(1)
        status: Status = None
        match None if self.state.ended else node:
            case bool(outcome):
                status = outcome
            case tree.Simple(line, words):
                status = self.simple(f"{self.path}:{line}", words)
            case tree.Group(commands):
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

    def subshell(self, body: Node) -> None:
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
        cause = f"depends on the condition at {self.path}:{node.line}"
        self.state = merge([taken, self.state], cause, self.budget)
        return first if first == second else None

    def catching(self, jump: str, body: Node, cause: str) -> Status:
        """Run `body`, then merge in the paths that left it early by `jump`."""
        outer, self.jumps[jump] = self.jumps[jump], []
        status = self.run(body)
        jumped, self.jumps[jump] = self.jumps[jump], outer
        if jumped:
            self.state = merge([self.state, *jumped], cause, self.budget)
        return None if jumped else status

    def loop(self, node: tree.Loop) -> None:
        """Repeat the body until no further variable changes, and keep the last pass's commands.

        The number of passes is unknown, so every variable that a pass changes ends up unknown.
        """
        cause = f"is set in the loop at {self.path}:{node.line}"
        for name in node.variables:
            self.assign(name, Unknown(f"{name} {cause}"))
        listed = len(self.commands)
        changed: set[str] = set()
        while True:
            del self.commands[listed:]
            before = self.fork()
            self.catching("loop", node.body, cause)
            self.state = merge([before, self.state], cause, self.budget)
            now = {n for n, v in self.state.variables.items() if v != before.variables.get(n)}
            if now <= changed:
                return
            changed |= now

    def enter(self, path: Path, body: Node, arguments: _Arguments, is_call: bool = False) -> Status:
        """Run a function or a file. If `arguments` is None, it sees the caller's arguments."""
        outer = self.path, self.shadowed, self.in_function
        self.path, self.shadowed, self.in_function = path, {}, self.in_function or is_call
        if arguments is not None:
            self.shadow("@")
            self.assign("@", tuple(arguments))
        status = self.catching("return", body, f"depends on an early return in {path}")
        self.restore(self.shadowed)
        self.path, self.shadowed, self.in_function = outer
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

    def assignment(self, word: tree.Word, flags: str, local: bool = False) -> None:
        """Carry out a word of the form `NAME=value` or `NAME=(items)`."""
        if isinstance(word[-1], tree.Array):
            value: Value = tuple(field for item in word[-1].items for field in self.fields(item))
        else:
            value = split_pair(self.text(word))[1] or ""
        self.store(tree.bare(word), value, flags, local)

    def store(self, target: str, value: Value, flags: str, local: bool) -> None:
        """Assign to `target`, which starts with `NAME=`, `NAME+=` or `NAME[index]=`."""
        name, index, appends = _ASSIGNMENT.findall(target)[0]
        if index:
            value = Unknown(f"an item of {name} is assigned by its index")
        if local:
            self.shadow(name)
        if appends and (old := self.state.variables.get(name)):
            if isinstance(value, tuple):
                value = (old.items if old.value else ()) + value
            else:
                value = concat(old.text, concat("+(", value, ")") if "i" in old.flags else value)
        self.assign(name, value, frozenset(flags))

    def declare(self, builtin: str, words: Iterable[tree.Word]) -> None:
        flags = _DECLARERS[builtin]
        for word in words:
            local = not _DECLARERS[builtin] and "g" not in flags and self.in_function
            if _ASSIGNMENT.match(tree.bare(word)):
                self.assignment(word, flags, local)
                continue
            for field in self.fields(word):
                text = fill(field, " ")
                if text.startswith("-"):
                    flags += text[1:]
                elif _ASSIGNMENT.match(text):
                    self.store(text, split_pair(field)[1] or "", flags, local)
                elif text.isidentifier():
                    if local:
                        self.shadow(text)
                    self.flag(text, flags, unexport=builtin == "export" and "n" in flags)

    def flag(self, name: str, flags: str, unexport: bool) -> None:
        """Carry out a declaration that has no value, such as `export NAME`."""
        if old := self.state.variables.get(name):
            kept = old.flags - {"x"} if unexport else old.flags | set(flags)
            self.state.variables[name] = Variable(old.value, kept)
        elif flags:
            self.state.variables[name] = Variable(() if "a" in flags else "", frozenset(flags))

    def simple(self, origin: str, words: tuple[tree.Word, ...]) -> Status:
        prefixes = list(takewhile(lambda word: _ASSIGNMENT.match(tree.bare(word)), words))
        words = words[len(prefixes) :]
        name = tree.bare(words[0]) if words else ""
        if name in _DECLARERS:
            self.declare(name, words[1:])
            return True
        if name == "[[":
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

    def execute(self, origin: str, name: Text, arguments: list[Text]) -> Status:
        if isinstance(name, str) and name in self.state.functions:
            return self.enter(*self.state.functions[name], arguments, is_call=True)
        match [name, *arguments]:
            case [":" | "true" | "false" | "echo", *_]:
                return name != "false"
            case ["test", *operands] | ["[", *operands, "]"]:
                return self.test(operands)
            case ["let", *_, _]:
                value = [self.compute(argument, fill(argument)) for argument in arguments][-1]
                return value != "0" if isinstance(value, str) else None
            case ["source" | ".", file, *rest]:
                return self.source(origin, file, rest)
            case ["exit" | "return" | "break" | "continue", *_]:
                if name != "exit":
                    self.jumps["return" if name == "return" else "loop"].append(self.fork())
                self.state.ended = True
            case ["unset", *names] if "-f" not in names:
                self.state.variables |= dict.fromkeys(_identifiers(names))
            case ["shift", *_]:
                count = self.compute(arguments[0] if arguments else "1", "shift")
                items = self.value("@", "@") or ()
                self.assign("@", items[int(count) :] if isinstance(count, str) else (count,))
            case ["set", "--", *rest]:
                self.assign("@", tuple(rest))
            case ["set", str(first), *rest] if _ALL_EXPORT.fullmatch(first) or "allexport" in rest:
                self.state.export_all = first[0] == "-"
            case ["read" | "mapfile" | "readarray" | "getopts", *rest] | ["printf", "-v", *rest]:
                for target in _identifiers(rest[:1] if name == "printf" else rest):
                    self.assign(target, Unknown(f"{target} is set by `{name}` at {origin}"))
            case _:
                self.external(origin, [name, *arguments])
        return None

    def external(self, origin: str, words: list[Text]) -> None:
        """Record a command. If it is a script that was given, follow it in a shell of its own."""
        if words[0] == "eval":
            for target in re.findall(r"\b([A-Za-z_]\w*+)\+?=", " ".join(map(fill, words))):
                self.assign(target, Unknown(f"{target} is set by `eval` at {origin}"))
        outer = self.fork()
        self.commands.append(Command(origin, tuple(words), self.state.scalars("x")))
        while words[1:] and words[0] in ("exec", "nohup", "bash", "sh"):
            words = words[1:]
        if (child := find_given(words[0], self.path, self.scripts)) and child != self.path:
            exported = outer.scalars("x").items()
            self.state = State({name: Variable(text, frozenset("x")) for name, text in exported})
            self.enter(child, self.parse(child), words[1:])
            self.state = outer

    def source(self, origin: str, file: Text, arguments: list[Text]) -> Status:
        """Follow a sourced file. One that was not given may have changed any variable."""
        if path := find_given(file, self.path, self.scripts):
            return self.enter(path, self.parse(path), arguments or None)
        shown = fill(file, "...")
        if not re.search(_TOOL_SETUP, shown):
            why = Unknown(f"{origin} sources {shown}, which was not given", "missing-file")
            self.state.unseen = why
            for name, variable in self.fork().variables.items():
                if variable and name not in ("@", "IFS"):
                    self.assign(name, doubt(variable.value, why))
        return None

    def test(self, operands: list[Text]) -> Status:
        """Decide `test` or `[ ]`. The `str()` patterns leave unknown operands undecided."""
        match operands:
            case ["-f" | "-e" | "-r", file] if find_given(file, self.path, self.scripts):
                return True
            case ["!", _, *_]:
                status = self.test(operands[1:])
                return None if status is None else not status
            case ["-z" | "-n" as option, str(text)]:
                return bool(text) == (option == "-n")
            case [str(left), "=" | "==" | "!=" as symbol, str(right)]:
                return (left == right) == (symbol != "!=")
            case [str(left), str(symbol), str(right)] if symbol in _COMPARISONS:
                if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", side) for side in (left, right)):
                    return bool(_COMPARISONS[symbol](int(left), int(right)))
            case [str(text)]:
                return bool(text)
        return None
