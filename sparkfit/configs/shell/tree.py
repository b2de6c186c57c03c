"""The syntax tree of a shell script. A `Node` is a command, and a `Word` is a tuple of parts."""

from msgspec import Struct


class Plain(Struct, frozen=True):
    """Characters that stand for themselves."""

    text: str
    quoted: bool


class Expansion(Struct, frozen=True):
    """A part that starts with `$` or a backquote. `source` is its text, which messages quote.

    A form that sparkfit does not follow is a bare `Expansion`, and its value is unknown.
    """

    source: str
    quoted: bool


class Parameter(Expansion, frozen=True):
    """`${name[index]<operator>operand}`."""

    name: str
    index: str | None = None
    operator: str = ""
    operand: "Word" = ()


class Arithmetic(Expansion, frozen=True):
    expression: "Word"


class Substitution(Expansion, frozen=True):
    body: "Node"


class Array(Struct, frozen=True):
    items: tuple["Word", ...]


class Simple(Struct, frozen=True):
    line: int
    words: tuple["Word", ...]


class Group(Struct, frozen=True):
    commands: tuple["Node", ...]


class Subshell(Struct, frozen=True):
    body: "Node"


class If(Struct, frozen=True):
    """An `if`, `&&`, `||` or `!`. A branch that is a bool runs nothing and has that status."""

    line: int
    condition: "Node"
    then: "Node | bool"
    otherwise: "Node | bool"


class Match(Struct, frozen=True):
    """A test of a word against patterns: an arm of a `case`, or `[[ word == pattern ]]`."""

    subject: "Word"
    patterns: tuple["Word", ...]


class Loop(Struct, frozen=True):
    line: int
    variables: tuple[str, ...]
    body: "Node"


class Function(Struct, frozen=True):
    name: str
    body: "Node"


Part = Plain | Expansion | Array
Word = tuple[Part, ...]
Node = Simple | Group | Subshell | If | Match | Loop | Function


def bare(word: Word) -> str:
    """Return the unquoted text that `word` starts with, where bash looks for `NAME=`."""
    first = word[0] if word else None
    return first.text if isinstance(first, Plain) and not first.quoted else ""
