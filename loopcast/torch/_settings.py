"""The options of the back end, checked."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from loopcast._options import Options, checked_flag, one_of
from loopcast._symbolic.plugin import lowerings_of
from loopcast.codegen.dtypes import DType
from loopcast.torch._lowerings import LOWERINGS, Lowering
from loopcast.torch._tensors import DTYPES

_DEFAULTS: dict[str, Any] = {
    "backend": "auto",
    "promotion": "torch",
    "math": "exact",
    "threads": None,
    "autotune": False,
    "plugins": (),
    "fallback": True,
    "random": "fused",
    "freeze": False,
}


class Settings(NamedTuple):
    """All that a graph depends on besides its nodes. A backward graph gets its forward's."""

    options: Options
    allows_aten: bool
    fuses_random: bool
    default_float: DType
    freezes: bool = False

    def lowering(self, operator: Any) -> Lowering | None:
        """Find an operator's lowering: a plug-in's, or else loopcast's own."""
        if (own := lowerings_of(self.options.plugins).get(operator)) is not None:
            return Lowering(own)
        return LOWERINGS.get(operator)

    @staticmethod
    def checked(given: Mapping[str, Any]) -> Settings:
        for name in given:
            one_of("option", name, _DEFAULTS)
        chosen = {**_DEFAULTS, **given}
        # The graph has been traced with PyTorch's dtypes, so no other policy could apply.
        promotion = one_of("promotion", chosen["promotion"], ["torch"])
        return Settings(
            Options.checked(
                chosen["backend"],
                promotion,
                chosen["math"],
                chosen["threads"],
                chosen["plugins"],
                chosen["autotune"],
            ),
            checked_flag("fallback", chosen["fallback"]),
            one_of("random", chosen["random"], ["fused", "eager"]) == "fused",
            DTYPES[torch.get_default_dtype()],
            checked_flag("freeze", chosen["freeze"]),
        )
