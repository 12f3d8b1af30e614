"""Native code that takes a frequent call from its arguments to its result."""

from __future__ import annotations

import contextlib
import sys
import sysconfig
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from loopcast._calling.compiled import BoundCall
from loopcast.backends.cpu.forking import no_fork

if TYPE_CHECKING:  # these import llvmlite
    from loopcast._calling.shortcuts.c_api import NativeFunction
    from loopcast.backends.llvm.types import Operand

# What a shortcut returns for a call that it was not made for, having done nothing.
MISS = object()
# Takes the positional and the keyword arguments.
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]
# A call's leaves and its other objects, as the native code has them.
Found = tuple[Sequence["Operand"], Sequence["Operand"]]
# Writes the checks of a call's Python structure. The leaves themselves are checked for it.
CheckStructure = Callable[["NativeFunction"], Found]

# Making one takes about as long as the first number of calls in Python. The wait grows, in case
# the calls are so varied that it does not pay.
FIRST_WAIT, _LONGEST_WAIT = 128, 1 << 14
_MOST_SHORTCUTS = 8
# They know how objects lie in memory, and rely on the GIL while they look at them.
_IS_POSSIBLE = (
    sys.implementation.name == "cpython"
    and sys.maxsize == 2**63 - 1
    and sys.byteorder == "little"
    and not sysconfig.get_config_var("Py_GIL_DISABLED")
)


class NoShortcutError(Exception):
    """Calls like this one have to stay in Python."""


class Shortcuts:
    """The shortcuts of one function."""

    def __init__(self, patience: int = 1) -> None:
        self.newest_first: tuple[Shortcut, ...] = ()
        self._wait = self._calls_left = FIRST_WAIT * patience

    def count(self, call: BoundCall, check_structure: CheckStructure | None = None) -> None:
        """Count a call that goes through Python, and now and then make a shortcut for it.

        With no `check_structure`, the positional arguments are the leaves.
        """
        self._calls_left -= 1
        if self._calls_left > 0 or not _IS_POSSIBLE:
            return
        self._wait = self._calls_left = min(self._wait * 3 // 2, _LONGEST_WAIT)
        call.plan.trace.runner()  # a fork need not wait for the build
        # Some systems let no process execute memory that it has written.
        with no_fork(), contextlib.suppress(NoShortcutError, PermissionError):
            from loopcast._calling.shortcuts.making import make_shortcut

            shortcut = make_shortcut(call, check_structure)
            self.newest_first = (shortcut, *self.newest_first)[:_MOST_SHORTCUTS]
