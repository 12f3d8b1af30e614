"""Holds PyTorch's own test operators against eager, and counts those that leave a call to ATen.

Each runs on some of its OpInfo inputs, on the reference back end. It must give eager's values,
strides and aliases, or raise where eager raises.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import logging
import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import loopcast.torch

# Arguments by position and by name.
Call = tuple[tuple[Any, ...], dict[str, Any]]

# Eager reads or writes outside its tensors if these are given a bad index.
UNCHECKED = ("_unsafe", "lu_", "ldl_", "_segment", "max_unpool", "ctc_loss", "embedding_bag")
# From the best to the worst.
VERDICTS = ("skipped", "no work", "raises", "compiled", "ATen", "failed")


def is_unchecked(operator: Any) -> bool:
    return any(part in operator.name for part in UNCHECKED)


def tensors_in(value: Any) -> list[torch.Tensor]:
    leaves = tree_leaves(value)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.layout is torch.strided]


def changed(call: Call, change: Callable[[torch.Tensor], torch.Tensor]) -> Call:
    def visit(x: Any) -> Any:
        return tree_map_only(torch.Tensor, change, x) if tensors_in(x) else x

    return tuple(map(visit, call[0])), {name: visit(x) for name, x in call[1].items()}


def calls_of(samples: Iterable[Any]) -> list[Call]:
    return [((x.input, *x.args), x.kwargs) for x in itertools.islice(samples, 200)]


def spread(calls: Sequence[Call], most: int) -> list[Call]:
    count = min(most, len(calls))
    return [calls[(2 * i + 1) * len(calls) // (2 * count)] for i in range(count)]


def result_of(function: Callable[..., Any], call: Call) -> Any:
    """What it returns or raises."""
    torch.manual_seed(0)
    try:
        return function(*call[0], **call[1])
    except Exception as error:
        return error


def aliases(result: Any, call: Call) -> list[list[bool]]:
    """Whether each result shares memory with each argument."""
    given = [x.untyped_storage() for x in tensors_in(call)]
    return [[x.untyped_storage() is y for y in given] for x in tensors_in(result) if x.numel()]


def samples(operator: Any, dtype: torch.dtype) -> list[Call]:
    return calls_of(operator.sample_inputs("cpu", dtype))


def references(operator: Any, dtype: torch.dtype) -> list[Call]:
    has_any = operator.reference_inputs_func is not None
    calls = calls_of(operator.reference_inputs("cpu", dtype)) if has_any else []
    return [call for call in calls if all(x.numel() < 10_000 for x in tensors_in(call))]


def errors(operator: Any, _: torch.dtype) -> list[Call]:
    has_any = operator.error_inputs_func is not None
    return calls_of(x.sample_input for x in operator.error_inputs("cpu")) if has_any else []


def permuted(operator: Any, dtype: torch.dtype) -> list[Call]:
    """The samples of the highest rank, grown to 4-D if possible, channels-last and transposed."""

    def rank(call: Call) -> int:
        first = [x for x in tensors_in(call)[:1] if x.numel()]
        return min(sum(n > 1 for x in first for n in x.shape), 4)

    def grown(call: Call) -> Call:
        ndim = max((x.ndim for x in tensors_in(call)), default=4)
        extra = (2, 3, 2, 3)[ndim:]
        larger = changed(call, lambda x: x.expand(*extra, *x.shape) if x.ndim == ndim else x)
        fails = is_unchecked(operator) or isinstance(result_of(operator.op, larger), Exception)
        return call if fails else larger

    def innermost(dim: int, x: torch.Tensor) -> torch.Tensor:
        dim = min(dim, x.ndim - 2)
        return x.movedim(dim, -1).contiguous().movedim(-1, dim) if x.ndim > 1 else x

    calls = [grown(call) for call in samples(operator, dtype)]
    highest = max([2, *map(rank, calls)])
    chosen = [call for call in calls if rank(call) == highest]
    return [changed(call, functools.partial(innermost, dim)) for dim in (1, 2) for call in chosen]


def idle(operator: Any, dtype: torch.dtype) -> list[Call]:
    """The samples for which eager returns an argument, or a view or a copy of one."""

    def is_idle(call: Call) -> bool:
        result = result_of(operator.op, call)
        pairs = itertools.product(tensors_in(result), tensors_in(call)[:1])
        is_copy = any(x.numel() > 1 and x.dtype is y.dtype and x.equal(y) for x, y in pairs)
        return is_copy or any(map(any, aliases(result, call)))

    return list(filter(is_idle, samples(operator, dtype)))


def spoiled(operator: Any, dtype: torch.dtype) -> list[Call]:
    """Samples with one element changed, so that eager raises."""

    def variants(call: Call) -> Iterator[tuple[tuple[int, float], Call]]:
        for number, x in enumerate(tensors_in(call)):
            for value in (-1, 2, math.nan) if x.is_floating_point() else (-1, 0, 100):
                copy = changed(call, lambda x: x.clone(memory_format=torch.contiguous_format))
                with contextlib.suppress(RuntimeError, IndexError):
                    tensors_in(copy)[number].view(-1)[-1] = value
                    yield (number, value), copy

    if is_unchecked(operator):
        return []
    found = {
        change: copy
        for call in spread(samples(operator, dtype), 4)
        for change, copy in variants(call)
        if isinstance(result_of(operator.op, copy), Exception)
    }
    return list(found.values())


INPUTS = {f.__name__: f for f in (samples, references, errors, permuted, idle, spoiled)}


def compare(got: Any, want: Any, call: Call) -> None:
    if got is want is NotImplemented:
        return
    tolerance = 3e-2 if any(x.itemsize == 2 for x in tensors_in([call, want])) else 1e-4
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    assert aliases(got, call) == aliases(want, call), f"eager's aliases are {aliases(want, call)}"
    for ours, theirs in zip(tensors_in(got), tensors_in(want), strict=True):
        steps = zip(theirs.shape, ours.stride(), theirs.stride(), strict=True)
        is_same = not theirs.numel() or all(n == 1 or a == b for n, a, b in steps)
        assert is_same, f"the strides are {ours.stride()}, and eager's {theirs.stride()}"


def outcome(operator: Any, call: Call) -> tuple[str, str]:
    def function(*args: Any, **kwargs: Any) -> Any:
        return operator.op(*args, **kwargs)

    torch.compiler.reset()
    options: dict[str, Any] = {"backend": "reference", "random": "eager"}
    with loopcast.torch.report() as report:
        got = result_of(torch.compile(function, backend="loopcast", options=options), call)
    want = result_of(function, call)
    if isinstance(want, Exception):
        return ("raises", "") if isinstance(got, Exception) else ("failed", f"eager: {want!r}")
    if isinstance(got, Exception):
        return "failed", repr(got)
    try:
        compare(got, want, call)
    except (AssertionError, TypeError) as error:
        return "failed", str(error)
    if report.aten_calls:
        return "ATen", " ".join(sorted({call.operator for call in report.aten_calls}))
    return ("compiled", "") if report.regions else ("no work", "a view, or not traced by Dynamo")


def outcomes(operator: Any, given: argparse.Namespace) -> Iterator[tuple[str, str]]:
    is_undefined = operator.has_nondeterministic_output or "empty" in operator.name
    yield "skipped", "it has no such input with a definite result on the CPU"
    if not is_undefined and not operator.name.startswith(("jiterator", "resize")):
        torch.manual_seed(0)
        calls = INPUTS[given.inputs](operator, getattr(torch, given.dtype))
        yield from (outcome(operator, call) for call in spread(calls, given.most))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.torch_operators", description=__doc__
    )
    parser.add_argument("names", nargs="*", help="the operators; default: all")
    parser.add_argument("--dtype", default="float32", help="default: %(default)s")
    parser.add_argument("--inputs", default="samples", choices=INPUTS, help="default: %(default)s")
    parser.add_argument("--most", default=1, type=int, help="inputs for each operator; default: 1")
    given = parser.parse_args(argv)
    warnings.simplefilter("ignore")
    logging.disable()
    counts: Counter[str] = Counter()
    for operator in op_db:
        is_chosen = not given.names or operator.name in given.names
        if is_chosen and operator.supports_dtype(getattr(torch, given.dtype), "cpu"):
            found = list(dict.fromkeys(outcomes(operator, given)))
            counts[worst := max((verdict for verdict, _ in found), key=VERDICTS.index)] += 1
            for detail in (" ".join(text.split()) for verdict, text in found if verdict == worst):
                name = f"{operator.name} {operator.variant_test_name}"
                print(f"{worst:9}{name} {detail[:300]}", flush=True)
    print(", ".join(f"{verdict}: {count}" for verdict, count in counts.most_common()))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
