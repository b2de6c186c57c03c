"""A shell script as a tree."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Text:
    text: str
    quoted: bool


@dataclass(frozen=True)
class Parameter:
    """`${name[index]<operator>operand}`. A form outside the subset has no name."""

    source: str
    quoted: bool
    name: str
    index: str | None = None
    operator: str = ""
    operand: "Word" = ()


@dataclass(frozen=True)
class Arithmetic:
    source: str
    quoted: bool
    expression: "Word"


@dataclass(frozen=True)
class Substitution:
    source: str
    quoted: bool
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
    """Also `&&`, `||` and `!`. A branch that is a bool runs nothing and gives that status."""

    line: int
    condition: "Node"
    then: "Node | bool"
    otherwise: "Node | bool"


@dataclass(frozen=True)
class Match:
    """The condition of one arm of a `case`."""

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


Part = Text | Parameter | Arithmetic | Substitution | Array
Word = tuple[Part, ...]
Node = Simple | Block | Subshell | If | Match | Loop | Function


def bare(word: Word) -> str:
    """The unquoted text that `word` starts with."""
    first = word[0] if word else None
    return first.text if isinstance(first, Text) and not first.quoted else ""
