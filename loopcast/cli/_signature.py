"""Reads a signature such as `i32[n,m], float, axis=-1`. Its syntax is that of a Python call."""

from __future__ import annotations

import ast
import keyword
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

from loopcast._signature import Argument, Signature
from loopcast._symbolic.limits import MOST_DIMENSIONS
from loopcast.codegen.dtypes import F16, F32, F64, I64, TENSOR_DTYPES, WEAK_FLOAT, WEAK_INT, DType
from loopcast.codegen.errors import ParseError

_DTYPES = {name: dtype for dtype in TENSOR_DTYPES for name in (dtype.name, dtype.numpy.name)}
_DTYPES |= {"fp16": F16, "fp32": F32, "fp64": F64, "half": F16, "single": F32, "double": F64}
_LIBRARY_PREFIX = re.compile(r"^(np|numpy|torch|ml_dtypes)\.(?=[a-z])")
_PYTHON_SCALARS = {"int": WEAK_INT, "float": WEAK_FLOAT}
_FORMS = "an array (f32[n,4]), a scalar (float, int, f32) or a literal (2.5, True, None)"


def parse_signature(text: str) -> Signature:
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    try:
        for item in _items(text):
            name, equals, value = (part.strip() for part in item.partition("="))
            if not (equals and name.isidentifier()):
                if kwargs:
                    raise ParseError(f"{item!r} has no name, but follows a keyword argument")
                args.append(_argument(item))
            elif name in kwargs:
                raise ParseError(f"{name} is given twice")
            else:
                kwargs[name] = _argument(value)
    except ParseError as error:
        raise ParseError(f"in the signature {text!r}: {error.cause}") from None
    return Signature(tuple(args), kwargs)


def _items(text: str) -> Iterator[str]:
    """The parts between the commas that are outside any brackets and quotes."""
    start, quote, closers = 0, "", []
    for at, character in enumerate(text):
        if quote or character in "'\"":
            quote = "" if character == quote else quote or character
        elif character in "[(":
            closers.append("]" if character == "[" else ")")
        elif character in "])" and (not closers or closers.pop() != character):
            raise ParseError(f"the {character!r} at column {at + 1} closes nothing")
        elif character == "," and not closers:
            yield text[start:at].strip()
            start = at + 1
    if quote or closers:
        raise ParseError(f"a closing {quote or closers[-1]!r} is missing")
    if last := text[start:].strip():
        yield last


def _argument(text: str) -> Any:
    if not text:
        raise ParseError(f"an argument is missing; write {_FORMS}")
    text = _LIBRARY_PREFIX.sub("", text)
    head, bracket, rest = (part.strip() for part in text.partition("["))
    if bracket and head.isidentifier():
        sizes, _, after = rest.partition("]")
        if after:
            raise ParseError(f"{text!r} goes on after its ']'; put a comma between arguments")
        return _array(_dtype(head), sizes)
    if text in ("inf", "+inf", "-inf", "nan"):
        return float(text)
    if text == "bool":
        raise ParseError(
            "a bool is always compiled in; write True or False, or bool[] for an array"
        )
    if text == "complex" or (text.lower() in _DTYPES and _dtype(text).is_complex):
        raise ParseError(
            "a complex scalar cannot be left open; write a literal (1+2j), or c128[] for an array"
        )
    if text.isidentifier() and not keyword.iskeyword(text):
        return Argument(_PYTHON_SCALARS.get(text) or _dtype(text))
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return ast.literal_eval(text)
    # Python's parser gives the last two for what is nested too deeply.
    except (SyntaxError, TypeError, ValueError, OverflowError, MemoryError, RecursionError):
        raise ParseError(f"{text!r} is not {_FORMS}") from None


def _dtype(name: str) -> DType:
    if name.lower() not in _DTYPES:
        known = ", ".join(dtype.name for dtype in TENSOR_DTYPES)
        raise ParseError(f"unknown dtype {name!r}; use one of {known}, or NumPy's name for it")
    return _DTYPES[name.lower()]


def _array(dtype: DType, sizes: str) -> Argument:
    shape = tuple(map(_size, sizes.strip().removesuffix(",").split(","))) if sizes.strip() else ()
    if len(shape) > MOST_DIMENSIONS:
        raise ParseError(f"an array has at most {MOST_DIMENSIONS} dimensions, not {len(shape)}")
    if math.prod(n or 1 for n in shape if isinstance(n, int)) * dtype.size > I64.highest:
        raise ParseError(f"no array can be as large as {dtype.name}[{sizes}]")
    return Argument(dtype, shape)


def _size(text: str) -> str | int:
    if (text := text.strip()).isidentifier():
        return text
    try:
        if (size := int(text)) >= 0:
            return size
    except ValueError:
        pass
    raise ParseError(f"{text!r} is not a size; write a name, or a number from 0 up")
