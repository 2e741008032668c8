"""Splits program text into tokens, and says where in the text a fault lies."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn, TypeVar

from saturate.ir.errors import Error

T = TypeVar("T")

MAX_CHARACTERS = 1 << 30
MAX_TOKENS = 1 << 22  # about 150,000 ops
MAX_NESTING = 64
MAX_DIGITS = 400  # enough to write any float64 in full

_STRING = r'"[^"\\\r\n]*+(?:\\.[^"\\\r\n]*+)*+"'
_LABEL = rf"(?:{_STRING}|[A-Za-z0-9_]++)(?:\.[0-9]++)?"
_TOKEN = re.compile(
    rf"""(?P<newline>\r\n?|\n) | (?P<space>[^\S\r\n]++|\#[^\r\n]*+)
    | (?P<word>[A-Za-z_][A-Za-z0-9_]*+) | (?P<var>%{_LABEL}) | (?P<data>@{_LABEL})
    | (?P<hex>0[xX][0-9a-fA-F]++) | (?P<integer>[0-9]++(?![.eE]))
    | (?P<float>(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?) | (?P<axis>\$[0-9]++)
    | (?P<string>{_STRING}) | (?P<mark>->|>=|[-+*=,:()\[\]{{}}]) | (?P<other>.)""",
    re.VERBOSE,
)


class ParseError(Error, ValueError):
    """The text is not a valid program. `line` and `column` count from 1."""

    def __init__(self, cause: str, file: str | None, line: int, column: int) -> None:
        super().__init__(cause, file, line, column)
        self.cause, self.file, self.line, self.column = cause, file, line, column

    def __str__(self) -> str:
        place = f"line {self.line}, column {self.column}: {self.cause}"
        return f"{self.file}, {place}" if self.file else place


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    column: int

    @property
    def key(self) -> str | None:
        """A mark, or a word in lower case."""
        return self.text.lower() if self.kind in ("word", "mark") else None

    def __str__(self) -> str:
        return "the end of the text" if self.kind == "end" else repr(self.text[:40])


class Tokens:
    """A cursor over the tokens of a text."""

    def __init__(self, text: str, file: str | None) -> None:
        self.file, self.at, self._depth = file, 0, 0
        self.all: list[Token] = []
        if len(text) > MAX_CHARACTERS:
            raise ParseError(f"the text has more than {MAX_CHARACTERS} characters", file, 1, 1)
        line = 1
        start = int(text.startswith("\ufeff"))
        for match in _TOKEN.finditer(text, start):
            kind = match.lastgroup
            if kind == "newline":
                line, start = line + 1, match.end()
            elif kind != "space":
                token = Token(kind or "", match[0], line, match.start() - start + 1)
                self._check(token)
                self.all.append(token)
        self.all.append(Token("end", "", line, len(text) - start + 1))

    def _check(self, token: Token) -> None:
        if token.kind == "other":
            unclosed = token.text == '"'
            self.fail("this string has no end" if unclosed else f"unexpected {token}", token)
        if len(token.text) > MAX_DIGITS and token.kind in ("integer", "float", "hex", "axis"):
            self.fail(f"a number has at most {MAX_DIGITS} digits", token)
        if len(self.all) >= MAX_TOKENS:
            self.fail(f"the text has more than {MAX_TOKENS} tokens", token)

    def fail(self, cause: str, token: Token | None = None) -> NoReturn:
        token = token or self.peek()
        raise ParseError(cause, self.file, token.line, token.column) from None

    def expected(self, what: str) -> NoReturn:
        self.fail(f"expected {what}, but found {self.peek()}")

    def peek(self, ahead: int = 0) -> Token:
        return self.all[min(self.at + ahead, len(self.all) - 1)]

    def take(self, kind: str, what: str) -> Token:
        if self.peek().kind != kind:
            self.expected(what)
        return self.advance()

    def advance(self) -> Token:
        """The next token, whose kind the caller has already seen."""
        self.at += 1
        return self.all[self.at - 1]

    def accept(self, key: str) -> bool:
        found = self.peek().key == key
        self.at += found
        return found

    def expect(self, key: str) -> None:
        if not self.accept(key):
            self.expected(repr(key))

    def unquoted(self, text: str, token: Token) -> str:
        try:
            return json.loads(text, strict=False) if text.startswith('"') else text
        except ValueError:
            self.fail("this string has a bad escape; write a backslash as \\\\", token)

    def string(self) -> str:
        token = self.take("string", "a string")
        return self.unquoted(token.text, token)

    def name(self, what: str) -> str:
        return self.string() if self.peek().kind == "string" else self.take("word", what).text

    def label_name(self, token: Token) -> str | None:
        """The name in `%name` or `%name.2`; a bare number is no name."""
        stem = re.sub(r"\.[0-9]+$", "", token.text[1:])
        return None if stem.isdigit() else self.unquoted(stem, token)

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth >= MAX_NESTING:
            self.fail(f"brackets nest at most {MAX_NESTING} deep")
        self._depth += 1
        yield
        self._depth -= 1

    def items(self, brackets: str, item: Callable[[], T]) -> list[T]:
        """A list in brackets, with commas between its items and perhaps after the last."""
        found = []
        with self.nested():
            self.expect(brackets[0])
            while not self.accept(brackets[1]):
                found.append(item())
                if not self.accept(",") and self.peek().key != brackets[1]:
                    self.expected(f"',' or {brackets[1]!r}")
        return found
