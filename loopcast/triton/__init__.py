"""Runs `@triton.jit` kernels on the CPU. docs/guide/triton.md explains it."""

__all__ = ["activate"]


def activate() -> None:
    """Have Triton launch every kernel through loopcast, as TRITON_DEFAULT_BACKEND=loopcast does."""
    from loopcast.codegen.errors import BackendError

    try:
        from triton.backends import Backend, backends
        from triton.runtime import driver
    except ImportError as error:
        raise BackendError(f"this needs Triton 3.6 or newer ({error})") from error
    from loopcast.triton._entry_point.compiler import LoopcastBackend
    from loopcast.triton._entry_point.driver import LoopcastDriver

    backends.setdefault("loopcast", Backend(LoopcastBackend, LoopcastDriver))
    driver.set_active(LoopcastDriver())
