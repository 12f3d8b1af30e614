"""Splits the text of Triton IR into functions, blocks and statements.

Triton's own objects do not give every attribute, and its cache keeps only the text.
"""

from __future__ import annotations

import linecache
import re
from dataclasses import dataclass, field

from loopcast.codegen.errors import Position

NAME = r"%[\w$.\-]+(?:#\d+)?"
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_LOCATION = re.compile(r" ?\bloc\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)")
_STATEMENT = re.compile(r"(?:(%[^=]*) = )?([\w.]+|'\d+')(.*)")
_TRITONS_OWN = re.compile(r"[/\\]triton[/\\]language[/\\]")


@dataclass
class Block:
    """`header` has its parameters."""

    label: str = ""
    header: str = ""
    statements: list[Statement] = field(default_factory=list)


@dataclass
class Statement:
    """`text` is all that follows the op's name, with `'N'` for the Nth string of the module."""

    name: str
    results: list[str]
    text: str
    regions: list[list[Block]] = field(default_factory=list)
    position: Position | None = None


class Module:
    def __init__(self, text: str) -> None:
        self._numbers: dict[str, int] = {}
        lines = _STRING.sub(self._number, text).splitlines()
        self._strings = list(self._numbers)
        aliases = (line.partition(" = loc(") for line in lines if line.startswith("#loc"))
        self._locations = {name: rest[:-1] for name, _, rest in aliases}
        top = Statement("", [], "", [[Block()]])
        nest = [top]
        for line in map(str.strip, lines):
            if line and not line.startswith("#"):
                self._read(line.partition("  //")[0], nest)
        [module] = top.regions[0][0].statements
        self.functions = {callee(each): each for each in module.regions[0][0].statements}
        self.kernel = next(f for f in self.functions.values() if f.text.startswith(" public"))

    def _number(self, found: re.Match[str]) -> str:
        return f"'{self._numbers.setdefault(found[1], len(self._numbers))}'"

    def strings(self, text: str) -> list[str]:
        """The strings that a statement's text stands for."""
        return [_unescape(self._strings[int(number)]) for number in re.findall(r"'(\d+)'", text)]

    def _read(self, line: str, nest: list[Statement]) -> None:
        locations, line = _LOCATION.findall(line), _LOCATION.sub("", line)
        opens, statement = line.endswith("{"), nest[-1]
        blocks = statement.regions[-1]
        if line.startswith("^"):
            if not blocks[-1].statements:
                blocks.pop()
            blocks.append(Block(re.split(r"[(:]", line)[0], line))
            return
        if line.startswith("}"):
            nest.pop().text += "" if opens else line
        else:
            found = _STATEMENT.fullmatch(line)
            assert found, line
            name = "".join(self.strings(found[2])) or found[2]
            statement = Statement(name, _result_names(found[1] or ""), found[3])
            blocks[-1].statements.append(statement)
        if opens:
            statement.regions.append([Block()])
            nest.append(statement)
        elif locations:
            statement.position = self._position(locations[-1])

    def _position(self, location: str) -> Position | None:
        """The innermost line that is not Triton's own."""
        for alias, file, line in re.findall(r"(#loc\d*)|('\d+'):(\d+)", location):
            if alias and (found := self._position(self._locations[alias])):
                return found
            if file and not _TRITONS_OWN.search(path := self.strings(file)[0]):
                return Position(path, int(line), linecache.getline(path, int(line)).strip())
        return None


def callee(statement: Statement) -> str:
    return statement.text.partition("@")[2].partition("(")[0]


def _result_names(text: str) -> list[str]:
    names = []
    for name, count in re.findall(rf"({NAME})(?::(\d+))?", text):
        names += [f"{name}#{number}" for number in range(int(count))] if count else [name]
    return names


def _unescape(text: str) -> str:
    def byte(found: re.Match[bytes]) -> bytes:
        return bytes.fromhex(found[1].decode()) if found[1] else found[2]

    return re.sub(rb"\\(?:([0-9A-F]{2})|(.))", byte, text.encode()).decode(errors="replace")
