"""Expands words as bash does. Whatever only running the script could tell becomes `Unknown`."""

import glob
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from sparkfit.configs.shell import arithmetic, tree
from sparkfit.configs.shell.state import State, Value, Variable
from sparkfit.configs.shell.tree import Word
from sparkfit.configs.text import Budget, Text, Unknown, concat, fill, first_unknown, shorten, split

_LONGEST_MATCHED = 1024  # `${A%pattern}` tries the pattern at every length, which is slow.

# A piece of a word, and whether it is quoted. None marks the boundary between an array's items.
_Piece = tuple[Text, bool] | None


class _UnknownOperand(Exception):
    """Stops arithmetic that needs an unknown value. Its argument is that `Unknown`."""


def matches(text: Text, pattern: Text) -> bool | None:
    """Match a shell pattern. Return None if either is unknown, or it uses more than `* ? [a-z]`."""
    if pattern == "*":
        return True
    if not (isinstance(text, str) and isinstance(pattern, str)):
        return None
    too_hard = len(text + pattern) > _LONGEST_MATCHED or re.search(r"[\\(]|\[[:^]", pattern)
    return None if too_hard else fnmatchcase(text, pattern)


class Expander:
    """Expands words against `state`. It hands the body of each `$(...)` to `substitute`."""

    def __init__(self, budget: Budget, substitute: Callable[[tree.Node], object]) -> None:
        self.state, self.budget, self.substitute = State(), budget, substitute

    def assign(self, name: str, value: Value, flags: frozenset[str] = frozenset()) -> None:
        old = self.state.variables.get(name) or Variable("")
        if "r" in old.flags:
            return
        flags |= old.flags | ({"x"} if self.state.export_all else set())
        if "i" in flags and isinstance(value, str):
            value = self.compute(value, f"{name}={value}")
        if flags & set("Anlu"):
            value = Unknown(f"{name} is declared with an option that sparkfit does not follow")
        variable = self.state.variables[name] = Variable(value, flags)
        self.budget.hold(concat(*variable.items, separator=" "))

    def text(self, word: Word) -> Text:
        """Expand `word` without splitting it, as in an assignment."""
        return self.budget.hold(concat(*(p[0] if p else " " for p in self._pieces(word))))

    def pattern(self, word: Word) -> Text:
        """Expand `word` into a pattern, in which quoted wildcards match only themselves."""
        parts = filter(None, self._pieces(word))
        return concat(*(glob.escape(t) if q and isinstance(t, str) else t for t, q in parts))

    def fields(self, word: Word) -> list[Text]:
        """Expand `word` and split it into a command's arguments."""
        fields: list[list[Text]] = [[]]  # A field that gets no chunk is dropped, but `""` is kept.
        for piece in self._pieces(word, literal=True):
            first, *rest = self._split(*piece) if piece else ("", "")
            if first or (piece and piece[1]):
                fields[-1].append(first)
            self.budget.spend(len(rest))
            fields += ([chunk] if chunk else [] for chunk in rest)
        return [self.budget.hold(concat(*chunks)) for chunks in fields if chunks]

    def _split(self, text: Text, quoted: bool) -> list[Text]:
        """Split at blanks. Where any other IFS would split the text, the result is unknown."""
        ifs = self._separators()
        if quoted or (isinstance(ifs, str) and set(ifs).isdisjoint(fill(text))):
            return [text]
        return split(text, f"[{ifs}]+") if fill(ifs, "?").isspace() else [Unknown("IFS is changed")]

    def compute(self, expression: Text, source: str) -> str | Unknown:
        """Evaluate arithmetic. If that fails, the variables that it assigns become unknown too."""
        try:
            return str(self._evaluate(expression))
        except _UnknownOperand as error:
            result: Unknown = error.args[0]
        except arithmetic.BadArithmetic as error:
            result = Unknown(f"bash cannot compute {shorten(source)}: {error}", "bad-arithmetic")
        for name in arithmetic.assigned_names(fill(expression, "?")):
            self.assign(name, result)
        return result

    def _evaluate(self, expression: Text) -> int:
        self.budget.spend(1 + len(fill(expression, "?")))
        if not isinstance(expression, str) or "[" in expression:
            why = first_unknown(expression) or Unknown("arrays in arithmetic are not followed")
            raise _UnknownOperand(why)
        return arithmetic.Expression(expression, self._read, self.assign).evaluate()

    def _read(self, name: str) -> int:
        """Bash evaluates a variable's text as an expression in turn."""
        return self._evaluate((self.value(name, None) or [self._unset(name)])[0])

    def _separators(self) -> Text:
        return (self.state.variables.get("IFS") or Variable(" \t\n")).text

    def _pieces(self, word: Word, literal: bool = False) -> Iterator[_Piece]:
        """Expand each part of `word`.

        With `literal`, text written in the word counts as quoted, as bash splits only the results
        of expansions. It is off for the `b c` of `${A:-b c}`, which is such a result.
        """
        for part in word:
            self.budget.spend(1)
            match part:
                case tree.Plain():
                    yield part.text, part.quoted or literal
                case tree.Arithmetic():
                    yield self.compute(self.text(part.expression), part.source), part.quoted
                case tree.Substitution():
                    self.substitute(part.body)
                    cause = f"{shorten(part.source)} runs a command"
                    yield Unknown(cause, source=part.source), part.quoted
                case tree.Parameter():
                    yield from self._parameter(part)
                case tree.Expansion():
                    cause = f"{shorten(part.source)} is beyond the shell that sparkfit reads"
                    yield Unknown(cause, source=part.source), True
                case tree.Array():
                    yield Unknown("an array is given where text belongs"), True

    def _parameter(self, part: tree.Parameter) -> Iterator[_Piece]:
        items = self.value(part.name, part.index)
        action = part.operator.lstrip(":")
        if action in ("-", "=", "+"):
            text = self.budget.hold(concat(*items or (), separator=" "))
            if isinstance(text, Unknown):  # It may be empty, so the operand may or may not apply.
                if action == "+":
                    items = (concat(text, self.text(part.operand)),)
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
            items = tuple(self._trim(item, pattern, part) for item in items)
        if part.quoted and "*" in (part.name, part.index):
            ifs = self._separators()
            items = (concat(*items, separator=ifs[:1] if isinstance(ifs, str) else ifs),)
        for index, item in enumerate(items):
            if index:
                yield None
            yield self.budget.hold(item), part.quoted

    def value(self, name: str, index: str | None) -> tuple[Text, ...] | None:
        """Return the items that `${name[index]}` stands for, or None if it is not set."""
        if name in ("0", "BASH_SOURCE"):
            return (Unknown("the script's own path depends on how it is run"),)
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
        if isinstance(position, Unknown):
            return (position,)
        # An unknown item may expand to any number of items, so later positions are unknown too.
        if name != "@" and (earlier := first_unknown(*variable.items[: int(position)])):
            return (earlier,)
        return variable.items[int(position) :][:1] or None

    def _unset(self, name: str) -> Text:
        """Return "" for a name that the script unset. Any other may be set from outside."""
        why = "is an argument of the script" if name.isdigit() else "is not set in the files given"
        return "" if name in self.state.variables else Unknown(f"${name} {why}", source=name)

    def _trim(self, text: Text, pattern: Text, part: tree.Parameter) -> Text:
        """Remove a prefix (`#`, `##`) or a suffix (`%`, `%%`) that matches `pattern`."""
        if not isinstance(text, str) or matches(text, pattern) is None:
            cause = f"{shorten(part.source)} is too involved"
            return first_unknown(text, pattern) or Unknown(cause)
        self.budget.spend(len(text) * (1 + len(fill(pattern)) // 16))
        from_start, longest = part.operator[0] == "#", len(part.operator) == 2
        for cut in sorted(range(len(text) + 1), reverse=from_start == longest):
            if matches(text[:cut] if from_start else text[cut:], pattern):
                return text[cut:] if from_start else text[:cut]
        return text
