"""Where an exported source keeps its constant arrays. Equal ones are kept once."""

from __future__ import annotations

from loopcast._export import spelling
from loopcast._export.header import MARK
from loopcast._export.interface import c_prefix
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.operators import Array
from loopcast.codegen.targets import CACHE_LINE

# Code reaches a library's data by a signed 32-bit distance.
_MOST_BYTES = 2000 << 20


class Literals:
    """They are strings in the source."""

    def __init__(self) -> None:
        self._places: dict[bytes, str] = {}
        self.lines: list[str] = []
        self.pieces: list[bytes] = []

    def place(self, array: Array) -> str:
        """Keep a dense array's memory, and spell its address."""
        if (data := array.ravel("K").tobytes()) not in self._places:
            self._places[data] = self._add(data)
        return self._places[data]

    def _add(self, data: bytes) -> str:
        name = f"constant_{len(self._places)}"
        self.lines += ["", *spelling.constant(name, data)]
        return name


class Weights(Literals):
    """They are `pieces` of a file that the assembler includes, since a model has too many."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._symbol, self._size = f"{c_prefix(name)}_weights", 0
        self._add(f"{MARK}\n".encode())
        steps = ".pushsection .rodata", f".balign {CACHE_LINE}", f"{self._symbol}:"
        text = "\n".join([*steps, f'.incbin "{name}.weights"', ".popsection"])
        hidden = '__attribute__((visibility("hidden")))'
        self.lines += ["", f"asm({spelling.text(text)});"]
        self.lines += [f'extern "C" {hidden} const char {self._symbol}[];']

    def _add(self, data: bytes) -> str:
        start, padding = self._size, bytes(-len(data) % CACHE_LINE)
        self.pieces += data, padding
        self._size += len(data) + len(padding)
        if self._size > _MOST_BYTES:
            raise UnsupportedError(f"a library holds at most {_MOST_BYTES >> 20} MiB of weights")
        return f"{self._symbol} + {start}"
