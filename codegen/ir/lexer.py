"""Splits IR text into tokens, and gives the parser a cursor over them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from loopcast.codegen.errors import ParseError, Position

T = TypeVar("T")
_MOST_DIGITS = 308  # so that every integer converts to a float

_TOKEN = re.compile(
    r"""(?P<space>\s+|\#.*)
      | (?P<number>[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?)
      | (?P<name>[A-Za-z_][A-Za-z0-9_]*)
      | (?P<string>"(?:[^"\\]|\\.)*")
      | (?P<mark>//|[-+*%=:;,?<>(){}\[\]])
      | (?P<stray>.)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    position: Position


class Tokens:
    """A cursor over tokens. A line that has any ends in "\\n", and the text in an empty one."""

    def __init__(self, text: str, file: str) -> None:
        self._tokens: list[Token] = []
        self._at = 0
        position = Position(file, 1)
        for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
            matches = [m for m in _TOKEN.finditer(line) if m.lastgroup != "space"]
            if matches:
                position = Position(file, number, line.strip())
                self._tokens += [Token(str(m.lastgroup), m.group(), position) for m in matches]
                self._tokens.append(Token("mark", "\n", position))
        self._tokens.append(Token("end", "", position))

    @property
    def next(self) -> Token:
        return self._tokens[self._at]

    def peek(self, ahead: int = 1) -> Token:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)]

    def error(self, cause: str) -> ParseError:
        return ParseError(cause, self.next.position)

    def unexpected(self, wanted: str) -> ParseError:
        found = {"\n": "the end of the line", "": "the end of the text"}
        text = self.next.text
        return self.error(f"expected {wanted}, found {found.get(text, repr(text))}")

    def accept(self, text: str) -> bool:
        found = self.next.text == text
        self._at += found
        return found

    def expect(self, *texts: str) -> None:
        for text in texts:
            if not self.accept(text):
                raise self.unexpected("the end of the line" if text == "\n" else repr(text))

    def take(self, kind: str) -> str:
        if self.next.kind != kind:
            raise self.unexpected(f"a {kind}")
        self._at += 1
        return self._tokens[self._at - 1].text

    def integer(self) -> int:
        if not self.next.text.isdigit():
            raise self.unexpected("an integer")
        if len(self.next.text) > _MOST_DIGITS:
            raise self.error("the integer is too large")
        return int(self.take("number"))

    def string(self) -> str:
        try:
            return str(json.loads(self.take("string")))
        except json.JSONDecodeError as error:
            raise self.error(f"malformed string: {error.msg}") from None

    def separated(self, item: Callable[[], T], separator: str = ",") -> list[T]:
        items = [item()]
        while self.accept(separator):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        """A comma-separated list in brackets, which may run over several lines."""
        self.expect(brackets[0])
        items: list[T] = []
        self.accept("\n")
        while not self.accept(brackets[1]):
            items.append(item())
            more = self.accept(",")
            self.accept("\n")
            if not more and self.next.text != brackets[1]:
                raise self.unexpected(f"',' or {brackets[1]!r}")
        return items
