"""The syntax tree of a shell script. A `Node` is a command, and a `Word` is a tuple of parts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plain:
    """Characters that stand for themselves."""

    text: str
    quoted: bool


@dataclass(frozen=True)
class Expansion:
    """A part that starts with `$` or a backquote. `source` is its text, which messages quote.

    A form that sparkfit does not follow is a bare `Expansion`, and its value is unknown.
    """

    source: str
    quoted: bool


@dataclass(frozen=True)
class Parameter(Expansion):
    """`${name[index]<operator>operand}`."""

    name: str
    index: str | None = None
    operator: str = ""
    operand: "Word" = ()


@dataclass(frozen=True)
class Arithmetic(Expansion):
    expression: "Word"


@dataclass(frozen=True)
class Substitution(Expansion):
    body: "Node"


@dataclass(frozen=True)
class Array:
    items: tuple["Word", ...]


@dataclass(frozen=True)
class Simple:
    line: int
    words: tuple["Word", ...]


@dataclass(frozen=True)
class Block:
    commands: tuple["Node", ...]


@dataclass(frozen=True)
class Subshell:
    body: "Node"


@dataclass(frozen=True)
class If:
    """An `if`, `&&`, `||` or `!`. A branch that is a bool runs nothing and has that status."""

    line: int
    condition: "Node"
    then: "Node | bool"
    otherwise: "Node | bool"


@dataclass(frozen=True)
class Match:
    """A test of a word against patterns: an arm of a `case`, or `[[ word == pattern ]]`."""

    subject: "Word"
    patterns: tuple["Word", ...]


@dataclass(frozen=True)
class Loop:
    line: int
    variables: tuple[str, ...]
    body: "Node"


@dataclass(frozen=True)
class Function:
    name: str
    body: "Node"


Part = Plain | Expansion | Array
Word = tuple[Part, ...]
Node = Simple | Block | Subshell | If | Match | Loop | Function


def bare(word: Word) -> str:
    """Return the unquoted text that `word` starts with, where bash looks for `NAME=`."""
    first = word[0] if word else None
    return first.text if isinstance(first, Plain) and not first.quoted else ""
