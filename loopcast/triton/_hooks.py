"""What Triton has no interface for: NumPy arguments, and choosing a configuration by a rule.

These are installed when the driver is made, and change nothing for any other driver.
"""

from __future__ import annotations

import functools
import importlib
import math
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from triton.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Autotuner, driver

from loopcast.codegen.errors import InvalidTypeError


class _Resettable(np.ndarray[Any, Any]):
    """An array with the methods that `reset_to_zero` and `restore_value` call."""

    clone = np.ndarray.copy

    def copy_(self, source: Any) -> None:
        self[...] = source

    def zero_(self) -> None:
        self.fill(0)


@functools.cache
def install_hooks(ours: type) -> None:
    jit = importlib.import_module("triton.runtime.jit")
    make_binder, prune, bench = (
        jit.create_function_from_signature,
        Autotuner.prune_configs,
        Autotuner._bench,
    )

    def has_rule() -> bool:
        return isinstance(driver.active, ours) and os.environ.get("LOOPCAST_AUTOTUNE") != "1"

    def make_our_binder(*args: Any) -> Any:
        binder = make_binder(*args)
        if isinstance(driver.active, ours):
            names = binder.__globals__
            names["specialize_impl"] = _taking_arrays(names["specialize_impl"])
        return binder

    def prune_by_rule(tuner: Any, keywords: dict[str, Any]) -> Any:
        configs = prune(tuner, keywords)
        for given in (tuner.nargs, keywords) if isinstance(driver.active, ours) else ():
            given |= {n: x.view(_Resettable) for n, x in given.items() if isinstance(x, np.ndarray)}
        # With more than one left, Triton goes on to reset the arguments, as it does after tuning.
        return [_choose(tuner, configs, keywords)] * min(len(configs), 2) if has_rule() else configs

    def bench_unless_chosen(*args: Any, **keywords: Any) -> Any:
        return [0.0, 0.0, 0.0] if has_rule() else bench(*args, **keywords)

    def unload_unless_ours(kernel: Any) -> None:
        """Triton would give it to whichever driver is active by then."""
        if not isinstance(getattr(kernel, "function", None), bytes):
            unload(kernel)

    unload = getattr(CompiledKernel, "__del__", id)
    CompiledKernel.__del__ = unload_unless_ours
    jit.create_function_from_signature = make_our_binder  # type: ignore[attr-defined]
    Autotuner.prune_configs, Autotuner._bench = prune_by_rule, bench_unless_chosen


def _taking_arrays(specialise: Callable[..., Any]) -> Callable[..., Any]:
    """Describe an argument to Triton, with no regard to alignment, which would only add builds."""

    def described(x: Any) -> Any:
        if isinstance(x, np.ndarray):
            if not x.dtype.isnative:
                raise InvalidTypeError(f"an array of {x.dtype.str} has swapped bytes; use astype")
            return SimpleNamespace(dtype=x.dtype.name, data_ptr=int)
        items = map(described, x) if isinstance(x, tuple) else None
        return x if items is None else x._make(items) if hasattr(x, "_make") else tuple(items)

    def specialise_any(backend: Any, x: Any, is_const: bool, by_value: bool, _: bool) -> Any:
        if isinstance(x, (np.ndarray, tuple)):
            x = described(x)
        return specialise(backend, x, is_const, by_value, False)

    return specialise_any


def _choose(tuner: Any, configs: list[Any], keywords: dict[str, Any]) -> Any:
    """The configuration with the median block, or the nearest that passes its static assertions."""

    def block_size(config: Any) -> int:
        return math.prod(n for n in config.kwargs.values() if isinstance(n, int) and n > 0)

    sizes = sorted(set(map(block_size, configs)))
    median = sizes[len(sizes) // 2]
    ranked = sorted(configs, key=lambda config: abs(math.log(block_size(config) / median)))
    for config in ranked[:-1]:
        try:
            if config.pre_hook is None:  # which might change the arguments
                given = keywords | config.all_kwargs() | {"warmup": True}
                tuner.fn.run(*tuner.nargs.values(), **given)
        except CompileTimeAssertionFailure:
            continue
        return config
    return ranked[-1]
