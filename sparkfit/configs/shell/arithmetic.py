"""Bash's `$(( ))`: 64-bit integers that wrap, with division towards zero."""

import operator as op
import re
import string
from collections.abc import Callable

_TOKEN = re.compile(
    r"[0-9][\w#@]*|[A-Za-z_]\w*|\+\+(?=\s*[A-Za-z_])|--(?=\s*[A-Za-z_])"
    r"|(?<=\w)(?:\+\+|--)(?!\s*[\w(])|\*\*|<<=?|>>=?|&&|\|\||[-+*/%&|^<>=!]=|\S",
    re.ASCII,
)
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "%=", "<<=", ">>=", "&=", "|=", "^="}
_DIGITS = string.digits + string.ascii_letters + "@_"


class BadArithmetic(Exception):
    """Bash stops the command with this error."""


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


# The binary operators, from the lowest precedence to the highest.
_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": op.or_},
    {"^": op.xor},
    {"&": op.and_},
    {"==": op.eq, "!=": op.ne},
    {"<": op.lt, ">": op.gt, "<=": op.le, ">=": op.ge},
    {"<<": lambda left, by: left << (by % 64), ">>": lambda left, by: left >> (by % 64)},
    {"+": op.add, "-": op.sub},
    {"*": op.mul, "/": _quotient, "%": lambda left, by: left - by * _quotient(left, by)},
    {"**": lambda left, right: pow(left, right, 2**64)},
)
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS) for symbol in row}
_UNARY: dict[str, Callable[[int], int]] = {"-": op.neg, "+": op.pos, "!": op.not_, "~": op.invert}


def assigned_names(text: str) -> list[str]:
    """List the variables that evaluating `text` may change."""
    tokens = ["", *_TOKEN.findall(text), ""]
    return [
        name
        for before, name, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if name.isidentifier() and (after in _ASSIGNMENTS or {before, after} & {"++", "--"})
    ]


class Expression:
    """A parser that evaluates as it goes. It gets and sets variables through `read` and `write`.

    `live` is false inside an operand that `&&`, `||` or `?:` skips. Bash parses such an operand,
    but it neither assigns variables nor fails on a division by zero.
    """

    def __init__(self, text: str, read: Callable[[str], int], write: Callable[[str, str], None]):
        self.tokens = _TOKEN.findall(text)[::-1]  # The next one is last.
        self.read, self.write = read, write

    def evaluate(self) -> int:
        value = self.sequence(live=True) if self.tokens else 0
        self.expect("")
        return value

    def peek(self, ahead: int = 1) -> str:
        return self.tokens[-ahead] if len(self.tokens) >= ahead else ""

    def pop(self) -> str:
        return self.tokens.pop() if self.tokens else ""

    def expect(self, token: str) -> None:
        if (found := self.pop()) != token:
            raise _syntax_error(found)

    def store(self, name: str, value: int, live: bool) -> int:
        if live:
            self.write(name, str(_wrap(value)))
        return _wrap(value)

    def sequence(self, live: bool) -> int:
        value = self.assignment(live)
        while self.peek() == ",":
            self.pop()
            value = self.assignment(live)
        return value

    def assignment(self, live: bool) -> int:
        if not (self.peek().isidentifier() and self.peek(2) in _ASSIGNMENTS):
            return self.conditional(live)
        name, symbol = self.pop(), self.pop()[:-1]
        old = self.read(name) if symbol and live else 0
        value = self.assignment(live)
        return self.store(name, _apply(symbol, old, value, live) if symbol else value, live)

    def conditional(self, live: bool) -> int:
        condition = self.binary(0, live)
        if self.peek() != "?":
            return condition
        self.pop()
        then = self.sequence(live and bool(condition))
        self.expect(":")
        otherwise = self.conditional(live and not condition)
        return then if condition else otherwise

    def binary(self, lowest: int, live: bool) -> int:
        left = self.operand(live)
        while (level := _PRECEDENCE.get(self.peek(), -1)) >= lowest:
            symbol = self.pop()
            skipped = symbol == ("||" if left else "&&")
            right = self.binary(level if symbol == "**" else level + 1, live and not skipped)
            left = _apply(symbol, left, right, live)
        return left

    def operand(self, live: bool) -> int:
        token = self.pop()
        if token in _UNARY:
            return _wrap(_UNARY[token](self.operand(live)))
        if token == "(":
            value = self.sequence(live)
            self.expect(")")
            return value
        if token in ("++", "--"):
            name = self.pop()
            return self.store(name, (self.read(name) if live else 0) + int(token[0] + "1"), live)
        if token.isidentifier():
            value = self.read(token) if live else 0
            if self.peek() in ("++", "--"):
                self.store(token, value + int(self.pop()[0] + "1"), live)
            return value
        return _number(token)


def _apply(symbol: str, left: int, right: int, live: bool) -> int:
    if not live:
        return 0
    if symbol in ("/", "%") and right == 0:
        raise BadArithmetic("division by 0")
    if symbol == "**" and right < 0:
        raise BadArithmetic("an exponent below 0")
    return _wrap(_LEVELS[_PRECEDENCE[symbol]][symbol](left, right))


def _number(token: str) -> int:
    match = re.fullmatch(r"(?=[0-9])(?:([1-9][0-9]?)#|(0[xX])|(0))?([0-9A-Za-z@_]*)", token)
    if not match:
        raise _syntax_error(token)
    base = int(match[1]) if match[1] else 16 if match[2] else 8 if match[3] else 10
    value = 0
    for digit in match[4].lower() if base <= 36 else match[4]:
        if not _DIGITS.index(digit) < base <= len(_DIGITS):
            raise BadArithmetic(f"{token[:30]} is not a number in base {base}")
        value = _wrap(value * base + _DIGITS.index(digit))
    return value


def _syntax_error(token: str) -> BadArithmetic:
    if token == ".":
        return BadArithmetic("it has whole numbers only")
    return BadArithmetic(f"a syntax error at {token[:30]!r}" if token else "an operand is missing")


def _wrap(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63
