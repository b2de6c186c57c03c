"""A script's variables and functions, and how they are merged after an undecided condition."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from pathlib import Path

from sparkfit.configs.shell.tree import Node
from sparkfit.configs.text import Budget, Text, Unknown, concat, fill, first_unknown, pieces, split

Value = Text | tuple[Text, ...]  # A tuple is an array.


@dataclass(frozen=True)
class Variable:
    value: Value
    flags: frozenset[str] = frozenset()  # the letters of `declare`: x, r, i, A

    @property
    def items(self) -> tuple[Text, ...]:
        return self.value if isinstance(self.value, tuple) else (self.value,)

    @property
    def text(self) -> Text:
        """What `$NAME` gives, which for an array is its first item."""
        return self.items[0] if self.items else ""


@dataclass
class State:
    """What the shell holds at one point in a script. The arguments are an array named "@"."""

    # A name that is known to be unset maps to None. An absent one may come from the environment.
    variables: dict[str, Variable | None] = field(default_factory=dict)
    functions: dict[str, tuple[Path, Node]] = field(default_factory=dict)  # each file and body
    # Once the script sources a file that was not given, every absent variable has this value.
    unseen: Unknown | None = None
    export_all: bool = False  # whether `set -a` is on
    ended: bool = False  # whether this path has reached `exit`, `return`, `break` or `continue`

    def copy(self) -> "State":
        return replace(self, variables=dict(self.variables), functions=dict(self.functions))

    def scalars(self, flag: str | None = None) -> dict[str, Text]:
        """Return the variables that are not arrays, or only those of them that have `flag`."""
        return {
            name: each.value
            for name, each in self.variables.items()
            if each and not isinstance(each.value, tuple) and flag in (None, *each.flags)
        }


def merge(states: Sequence[State], cause: str, budget: Budget) -> State:
    """Combine alternative states. A variable on which they disagree is unknown for `cause`."""
    first, *others = [state for state in states if not state.ended] or states[:1]
    merged = first.copy()
    for other in others:
        merged.functions |= other.functions
        merged.unseen = merged.unseen or other.unseen
        for name in merged.variables | other.variables:
            ours, theirs = merged.variables.get(name), other.variables.get(name)
            if ours is not theirs and ours != theirs:
                why = Unknown(f"{'an argument' if name == '@' else name} {cause}")
                sides = ours or Variable(""), theirs or Variable("")
                either = Variable(_either(*sides, why), sides[0].flags | sides[1].flags)
                for variable in (*sides, either):
                    budget.hold(concat(*variable.items, separator=" "))
                merged.variables[name] = either
    return merged


def doubt(value: Value, why: Unknown) -> Value:
    """Put `why` before each word of `value`, to say that the word may or may not be there.

    The words are kept so that a finding can name the settings that doubtful options would set.
    """
    if isinstance(value, tuple):
        return tuple(_doubt_word(item, why) for item in value)
    # The empty words at either end keep its leading and trailing blanks, for a later `+=`.
    words = (word and _doubt_word(word, why) for word in split(value, r"\s+"))
    return concat(*words, separator=" ") if _words(value) else why


def split_doubt(word: Text) -> tuple[Text, Text]:
    """Return the doubt before a word, or "" if it has none, and the word without its doubt."""
    rest = dropwhile(lambda piece: isinstance(piece, Unknown), pieces(word))
    return first_unknown(pieces(word)[0]) or "", concat(*rest)


def _doubt_word(word: Text, why: Unknown) -> Text:
    return word if isinstance(pieces(word)[0], Unknown) else concat(why, word)


def _words(text: Text) -> tuple[Text, ...]:
    return tuple(filter(None, split(text, r"\s+")))


def _either(ours: Variable, theirs: Variable, why: Unknown) -> Value:
    """Return a value that stands for both variables.

    Scripts often add to a list of options under a condition. So an array, or a string that holds
    options, keeps the words that both sides start with, and only the rest is in doubt.
    """
    is_array = isinstance(ours.value, tuple) or isinstance(theirs.value, tuple)
    left, right = (
        side.items if is_array and side.value else _words(side.text) for side in (ours, theirs)
    )
    shared = [*(a == b for a, b in zip(left, right, strict=False)), False].index(False)
    if is_array or any(re.match(r" *-\D", fill(word, " ")) for word in left + right):
        while shared and fill(left[shared - 1], " ").startswith("-"):
            shared -= 1  # The option must be repeated before each side's value for it.
        words = (*left[:shared], *(_doubt_word(w, why) for w in left[shared:] + right[shared:]))
        return words if is_array else concat(*words, separator=" ")
    return ours.value if left and left == right else first_unknown(ours.text) or why
