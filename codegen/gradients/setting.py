"""What all the parts of one derivative work with."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from loopcast.codegen.gradients.activity import Activity
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.slicing import Pause
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.extremes import Extremes


class Sizes(Protocol):
    """What the front end knows of sizes and loops. Each answer may become a guard."""

    extremes: Extremes

    def proves(self, index: Index) -> bool: ...
    def decides(self, index: Index) -> bool | None: ...


class Setting(NamedTuple):
    builder: GraphBuilder
    sizes: Sizes
    # On a CPU no sum may depend on the threads. A GPU adds atomically.
    is_for_cpu: bool
    level: Symbol
    is_nested: bool
    active: Activity

    def prepare_room(self, counts: Iterable[Index]) -> None:
        """See to it that tapes of these sizes can be made next."""
        if not self.is_for_cpu and any(self.sizes.extremes.highest(n) is None for n in counts):
            self.builder.external("the sizing of tapes", Pause(), [], [])
