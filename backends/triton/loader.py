"""Imports generated source, and Triton with it."""

from __future__ import annotations

import hashlib
import importlib.util
import linecache
import threading
from typing import Any

from loopcast.codegen.errors import BackendError

# Triton's interpreter works by patching `triton.language`, so nothing may compile while it runs.
TRITON_LOCK = threading.RLock()


def require_triton() -> None:
    if importlib.util.find_spec("triton") is None:
        raise BackendError(
            "Triton is not installed (it runs on Linux only): install triton>=3.6, "
            'or use backend="cpp"'
        )
    import triton

    if triton.knobs.runtime.interpret:
        raise BackendError(
            'unset TRITON_INTERPRET: backend="triton-interpret" runs the interpreter without it'
        )


def load(source: str) -> dict[str, Any]:
    """Run a generated module, and return its globals."""
    require_triton()
    name = f"loopcast_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    file = f"<{name}>.py"
    # Triton reads a kernel's text back with `inspect`. An entry with no time is never evicted.
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    module: dict[str, Any] = {"__name__": name}
    with TRITON_LOCK:
        exec(compile(source, file, "exec", dont_inherit=True), module)
    return module
