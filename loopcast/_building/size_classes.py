"""One build for each order of magnitude of the sizes that vary.

A GPU's blocks and grid have to suit the sizes: no one schedule serves both three long rows and a
million short ones.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable

from loopcast._building.runner import Run
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.passes.common.narrow_sizes import narrow_sizes

# A class reaches from above one of these up to the next.
_EDGES = (-1, 4, 16, 64, 256, 1024, 4096, 16384, 65536, 1 << 20, math.inf)


def by_size_class(program: ir.Program, build: Callable[[ir.Program], Run]) -> Run:
    buffers = [param for param in program.params if isinstance(param, ir.Buffer)]
    extents = {size.atom for buffer in buffers for size in buffer.shape or ()}
    sizes = {
        n: p for n, p in enumerate(program.params) if p in extents and not isinstance(p, ir.Buffer)
    }
    if not sizes:
        return build(program)

    @functools.cache
    def build_for(*classes: int) -> Run:
        bounds = ((_EDGES[number - 1] + 1, _EDGES[number]) for number in classes)
        return build(narrow_sizes(program, dict(zip(sizes.values(), bounds, strict=True))))

    @functools.lru_cache(1024)
    def choose(*numbers: int) -> Run:
        return build_for(*(bisect.bisect_left(_EDGES, number) for number in numbers))

    return lambda arguments: choose(*map(arguments.__getitem__, sizes))(arguments)
