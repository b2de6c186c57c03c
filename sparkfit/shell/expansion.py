"""Turns words into text as bash does, with a gap for whatever only a run could tell."""

import glob
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from sparkfit.shell import arithmetic, tree
from sparkfit.shell.state import State, Value, Variable
from sparkfit.shell.text import Budget, first_gap, gap, is_known, shorten
from sparkfit.shell.tree import Word

BASH_FAILS = "bash cannot compute"
_LONGEST_MATCHED = 1024  # trimming tries a pattern at every length

# Text and whether it is quoted; None separates the items of an array.
_Piece = tuple[str, bool] | None


class _Unknown(Exception):
    """Arithmetic met a gap, which is the argument."""


def matches(text: str, pattern: str) -> bool | None:
    """Whether a shell pattern matches; None if that is unknown or beyond `* ? [a-z]`."""
    if pattern == "*":
        return True
    if len(text + pattern) > _LONGEST_MATCHED or re.search(r"[\0\\(]|\[[:^]", pattern):
        return None
    return fnmatchcase(text, pattern) if is_known(text) else None


class Expander:
    def __init__(self, budget: Budget, substitute: Callable[[tree.Node], object]) -> None:
        self.state = State()
        self.budget = budget
        self.substitute = substitute

    def assign(self, name: str, value: Value, flags: frozenset[str] = frozenset()) -> None:
        old = self.state.variables.get(name) or Variable("")
        if "r" in old.flags:
            return
        flags |= old.flags | ({"x"} if self.state.export_all else set())
        if "i" in flags and isinstance(value, str) and is_known(value):
            value = self.compute(value, f"{name}={value}")
        if flags & set("Anlu"):
            value = gap(f"{name} is declared with an option that sparkfit does not follow")
        self.budget.hold(value if isinstance(value, str) else " ".join(value))
        self.state.variables[name] = Variable(value, flags)

    def text(self, word: Word) -> str:
        """`word` without splitting, as in an assignment."""
        pieces = self._pieces(word)
        return self.budget.hold("".join(piece[0] if piece else " " for piece in pieces))

    def pattern(self, word: Word) -> str:
        pieces = filter(None, self._pieces(word))
        return "".join(glob.escape(text) if quoted else text for text, quoted in pieces)

    def fields(self, word: Word) -> list[str]:
        """`word` as a command's arguments."""
        separators = self._separators()
        fields: list[str] = []
        is_open = False
        for piece in self._pieces(word, literal=True):
            if piece is None:
                is_open = False
                continue
            text, quoted = piece
            if quoted or not separators:
                chunks = [text]
            elif separators.isspace():
                chunks = re.split(f"[{separators}]+", text)
            elif set(text) & set(separators) or not is_known(separators):
                chunks = [gap("IFS is changed")]
            else:
                chunks = [text]
            for index, chunk in enumerate(chunks):
                is_open = is_open and not index
                if is_open:
                    fields[-1] = self.budget.hold(fields[-1] + chunk)
                elif chunk or quoted:
                    fields.append(self.budget.hold(chunk))
                    is_open = True
        return fields

    def compute(self, expression: str, source: str) -> str:
        try:
            return str(self._evaluate(expression))
        except _Unknown as unknown:
            result = str(unknown)
        except arithmetic.BadArithmetic as error:
            result = gap(f"{BASH_FAILS} {shorten(source)}: {error}")
        for name in arithmetic.assigned_names(expression):
            self.assign(name, result)
        return result

    def _evaluate(self, expression: str) -> int:
        def read(name: str) -> int:
            return self._evaluate("".join(self.value(name, None) or [self._unset(name)]))

        self.budget.spend(1 + len(expression))
        if not is_known(expression):
            raise _Unknown(first_gap(expression))
        if "[" in expression:
            raise _Unknown(gap("arrays in arithmetic are not followed"))
        return arithmetic.evaluate(expression, read, lambda name, to: self.assign(name, str(to)))

    def _separators(self) -> str:
        variable = self.state.variables.get("IFS")
        return variable.text if variable else " \t\n"

    def _pieces(self, word: Word, literal: bool = False) -> Iterator[_Piece]:
        """`literal` keeps the word's own text from being split; an operand's text is split."""
        for part in word:
            self.budget.spend(1)
            match part:
                case tree.Text():
                    yield part.text, part.quoted or literal
                case tree.Arithmetic():
                    yield self.compute(self.text(part.expression), part.source), part.quoted
                case tree.Substitution():
                    self.substitute(part.body)
                    yield gap(f"{shorten(part.source)} runs a command"), part.quoted
                case tree.Parameter():
                    yield from self._parameter(part)
                case tree.Array():
                    yield gap("an array is given where text belongs"), True

    def _parameter(self, part: tree.Parameter) -> Iterator[_Piece]:
        if not re.fullmatch(r"\w+|[@*]", part.name):
            yield gap(f"{shorten(part.source)} is beyond the shell that sparkfit reads"), True
            return
        items = self.value(part.name, part.index)
        action = part.operator.lstrip(":")
        text = " ".join(items or ())
        if action in ("-", "=", "+"):
            if first_gap(text) and first_gap(text) == text:  # it may be empty, or not
                if action == "+":
                    items = (text + self.text(part.operand),)
            elif (bool(text) if ":" in part.operator else bool(items)) == (action == "+"):
                if action != "=":
                    yield "", part.quoted
                    yield from self._pieces(part.operand)
                    return
                items = (self.text(part.operand),)
                self.assign(part.name, items[0])
            elif action == "+":
                items = ("",)
        if items is None:
            items = (self._unset(part.name),)
        elif action.startswith(("#", "%")):
            pattern = self.pattern(part.operand)
            items = tuple(self._trim(item, part, pattern) for item in items)
        if part.quoted and "*" in (part.name, part.index):
            items = (self._separators()[:1].join(items),)
        for index, item in enumerate(items):
            if index:
                yield None
            yield self.budget.hold(item), part.quoted

    def value(self, name: str, index: str | None) -> tuple[str, ...] | None:
        """The items that `${name[index]}` stands for; None if it is not set."""
        if name in ("0", "BASH_SOURCE"):
            return (gap("the script's own path depends on how it is run"),)
        if name in ("@", "*") or name.isdigit():
            name, index = "@", str(int(name[:9]) - 1) if name.isdigit() else "@"
        variable = self.state.variables.get(name)
        if variable is None:
            inherited = name not in self.state.variables
            if inherited and self.state.unseen:
                return (self.state.unseen,)
            return () if index in ("@", "*") and (name == "@" or not inherited) else None
        if index in ("@", "*"):
            return variable.items
        position = self.compute(re.sub(r"[${}]", "", index), index) if index else "0"
        if not is_known(position):
            return (position,)
        # An array's unknown item may stand for any number of them, so it hides the later ones.
        if name != "@" and (earlier := first_gap("".join(variable.items[: int(position)]))):
            return (earlier,)
        return variable.items[int(position) :][:1] or None

    def _unset(self, name: str) -> str:
        if name in self.state.variables:
            return ""
        if name.isdigit():
            return gap(f"${name} is an argument of the script")
        return gap(f"${name} is not set in the files given")

    def _trim(self, text: str, part: tree.Parameter, pattern: str) -> str:
        if matches(text, pattern) is None or not is_known(text):
            return first_gap(text + pattern) or gap(f"{shorten(part.source)} is too involved")
        self.budget.spend(len(text) * (1 + len(pattern) // 16))
        from_start = part.operator[0] == "#"
        lengths = range(len(text) + 1)
        for length in reversed(lengths) if part.operator[1:] else lengths:
            cut = length if from_start else len(text) - length
            if fnmatchcase(text[:cut] if from_start else text[cut:], pattern):
                return text[cut:] if from_start else text[:cut]
        return text
