"""A script's variables at one point, and what is left of them where two paths meet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sparkfit.shell.text import first_gap, gap, is_known
from sparkfit.shell.tree import Node

Value = str | tuple[str, ...]


@dataclass(frozen=True)
class Variable:
    value: Value
    flags: frozenset[str] = frozenset()  # the letters of `declare`: x, r, i, A

    @property
    def items(self) -> tuple[str, ...]:
        return (self.value,) if isinstance(self.value, str) else self.value

    @property
    def text(self) -> str:
        return self.items[0] if self.items else ""


@dataclass
class State:
    """`variables` has the arguments under "@", and None for a name that is known to be unset."""

    variables: dict[str, Variable | None] = field(default_factory=dict)
    functions: dict[str, tuple[Path, Node]] = field(default_factory=dict)
    unseen: str = ""  # a gap, once a file that was not given has been sourced
    export_all: bool = False
    ended: bool = False

    def copy(self) -> "State":
        return replace(self, variables=dict(self.variables), functions=dict(self.functions))

    def scalars(self, flag: str | None = None) -> dict[str, str]:
        return {
            name: variable.value
            for name, variable in self.variables.items()
            if variable and isinstance(variable.value, str) and flag in (None, *variable.flags)
        }


def join(states: Sequence[State], cause: str) -> State:
    """The state after any one of `states`: what they disagree on has a gap."""
    first, *others = [state for state in states if not state.ended] or states[:1]
    joined = first.copy()
    for other in others:
        joined.functions |= other.functions
        joined.unseen = joined.unseen or other.unseen
        for name in joined.variables | other.variables:
            ours, theirs = joined.variables.get(name), other.variables.get(name)
            if ours is not theirs and ours != theirs:
                mark = gap(f"{'an argument' if name == '@' else name} {cause}")
                joined.variables[name] = _either(ours or Variable(""), theirs or Variable(""), mark)
    return joined


def doubt(value: Value, mark: str) -> Value:
    """`value` with a gap before each word, so that options in it still show what they set."""
    if isinstance(value, str):
        return re.sub(r"(?<!\S)(?=[^\s\0])", mark, value) if value.strip() else mark
    return tuple(item if item.startswith("\0") else mark + item for item in value)


def _either(ours: Variable, theirs: Variable, mark: str) -> Variable:
    """Lists of options keep their common start, and the rest of both in doubt."""
    flags = ours.flags | theirs.flags
    scalar = isinstance(ours.value, str) and isinstance(theirs.value, str)
    left, right = (
        tuple(side.text.split()) if scalar else side.items if side.value else ()
        for side in (ours, theirs)
    )
    shared = 0
    while shared < min(len(left), len(right)) and left[shared] == right[shared]:
        shared += 1
    if not scalar or any(re.match(r"(\0\w*\0)*-\D", word) for word in left + right):
        while shared and left[shared - 1].startswith("-"):
            shared -= 1  # keep an option with each of its values
        words = (*left[:shared], *doubt(left[shared:] + right[shared:], mark))
        return Variable(" ".join(words) if scalar else words, flags)
    if left == right and left:
        return Variable(ours.value, flags)
    return Variable(mark if is_known(ours.text) else first_gap(ours.text), flags)
