"""The helpers that a generated module defines if it uses them, and the names it cannot use."""

from __future__ import annotations

import keyword


def _on_device(name: str, result: str) -> tuple[str, str]:
    return name, f"@triton.jit\ndef {name}(a, b):\n    return {result}"


HELPERS = dict(
    [
        _on_device("combine_mul", "a * b"),
        _on_device("combine_and", "a & b"),
        _on_device("combine_or", "a | b"),
        _on_device("maximum", "tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)"),
        _on_device("minimum", "tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)"),
    ],
    floor_div='''\
@triton.jit
def floor_div(a, b):
    """Python's `a // b` for a positive b. Triton's is not safe on a negative a."""
    sign = tl.where(a < 0, -1, 0)
    return ((a ^ sign) // b) ^ sign''',
    floor_mod='''\
@triton.jit
def floor_mod(a, b):
    """Python's `a % b` for a positive b. Triton's is not safe on a negative a."""
    sign = tl.where(a < 0, -1, 0)
    return (((a ^ sign) % b) ^ sign) + (b & sign)''',
    copy_of='''\
@triton.jit
def copy_of(a):
    """A new value to the compiler, which then sees that a loop changes the variable it goes to."""
    return a''',
    as_computed='''\
@triton.jit
def as_computed(a):
    """Hides narrower sources from a float64 `tl.dot`: Triton 3.6 fails if it can see one."""
    return tl.sum(a[:, :, None], 2)''',
    place_in='''\
def place_in(workspace, start, size, dtype):
    """A temporary that takes `size` bytes of the workspace."""
    import torch

    return workspace[start : start + size].view(getattr(torch, dtype))''',
    can_describe='''\
def can_describe(*matrices):
    """Whether tensor descriptors can have these. If so, it tells Triton where to get memory."""
    import torch

    for tensor, offset, rows, columns, stride in matrices:
        size = tensor.element_size()
        if (tensor.data_ptr() + offset * size) % 16 or stride * size % 16:
            return False
        if not (0 < rows < 2**30 and 0 < columns <= stride < 2**30):
            return False
    triton.set_allocator(lambda size, *_: tensor.new_empty(size, dtype=torch.uint8))
    return True''',
    advance='''\
def advance(tensor, offset):
    """A pointer to a later element."""
    return tensor.as_strided((1,), (1,), tensor.storage_offset() + offset)''',
    read_element='''\
def read_element(tensor, offset):
    """One element, copied to the host. This waits for the kernels before it."""
    return tensor.as_strided((), (), tensor.storage_offset() + offset).item()''',
    check_index="""\
def check_index(index, size, axis, check):
    if not -size <= index < size:
        if axis is None:
            raise ValueError(f"a check failed (check {check})")
        cause = f"index {index} is out of bounds for axis {axis} with size {size}"
        raise IndexError(f"{cause} (check {check})")""",
)

_GLOBALS = {"triton", "tl", "libdevice", "OPTIONS", "described", *HELPERS}
_BUILTINS = {"range", "min", "max", "float", "getattr", "IndexError", "ValueError"}
# Triton binds a kernel's arguments in a function that it writes with the kernel's parameter names,
# and passes launch options to it by keyword.
_LAUNCH_WORDS = {
    *("backend", "options", "params", "specialization", "specialize_impl"),
    *("debug", "instrumentation_mode", "fpsan_homomorphic_casts", "sanitize_overflow"),
    "allow_flush_denorm",
    *("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion", "enable_reflect_ftz"),
}
RESERVED = frozenset({*keyword.kwlist, *_GLOBALS, *_BUILTINS, *_LAUNCH_WORDS})
