"""The events that `torch.profiler` gets for a native call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from torch._C._profiler import _RecordFunctionFast
from torch.autograd import profiler

from loopcast.backends.cpu.observing import observing


@contextlib.contextmanager
def profiling(call: str) -> Iterator[None]:
    """Record the block, if a profiler runs, and in it each kernel up to the start of the next."""
    if not profiler._is_profiler_enabled:
        yield
        return

    def start(name: str) -> None:
        kernel.close()
        kernel.enter_context(_RecordFunctionFast(f"loopcast::{name}"))

    with profiler.record_function(call), contextlib.ExitStack() as kernel, observing(start):
        yield
