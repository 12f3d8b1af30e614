"""For other compilers: build, read, change and compile programs. See docs/guide/frontends.md."""

from loopcast import kernels as _kernels  # noqa: F401  (it registers the lowerings)
from loopcast.codegen.dtypes import DType
from loopcast.codegen.index import Compound, Index, Symbol
from loopcast.codegen.ir.nodes import (
    Apply,
    Block,
    Buffer,
    Call,
    Cast,
    CheckIndex,
    Const,
    For,
    Function,
    If,
    IndexValue,
    Kernel,
    Load,
    NonNegative,
    Op,
    Place,
    Program,
    Store,
    Value,
    While,
)
from loopcast.ir._graphs import GraphBuilder, Tensor
from loopcast.ir._loops import LoopBuilder, Operations, rewrite
from loopcast.ir._programs import compile, parse, source, text

__all__ = [
    "Apply",
    "Block",
    "Buffer",
    "Call",
    "Cast",
    "CheckIndex",
    "Compound",
    "Const",
    "DType",
    "For",
    "Function",
    "GraphBuilder",
    "If",
    "Index",
    "IndexValue",
    "Kernel",
    "Load",
    "LoopBuilder",
    "NonNegative",
    "Op",
    "Operations",
    "Place",
    "Program",
    "Store",
    "Symbol",
    "Tensor",
    "Value",
    "While",
    "compile",
    "parse",
    "rewrite",
    "source",
    "text",
]
